"""A row of the journal, and the bytes of its records: whole, abridged, or with a recap."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from lash_py._archive import abridged
from lash_py._archive.entry import Entry, write_entry
from lash_py._archive.records import Archive, Record, Returned
from lash_py._data.formats import damaged
from lash_py._data.plain import to_data
from lash_py._values.session import Question, TurnResult
from lash_py.effects import Effect
from lash_py.events import Event
from lash_py.jsonio import dumps, loads

_ABRIDGED = b'{"since":'  # how abridged records begin
_PARTS = "index", "steps", "entry", "records"


class Stored(Protocol):
    """A row as a store gives it back."""

    @property
    def index(self) -> int: ...
    @property
    def steps(self) -> int: ...
    @property
    def entry(self) -> bytes: ...
    @property
    def records(self) -> bytes: ...


class Row:
    """A new row of the journal, as `Journal.append` makes it.

    A store keeps its `index`, `steps`, `entry` and `records`. The bytes are made only when they are
    asked for. Do not make one yourself: `added` and `archive` are the journal's own.

    - `index`: its number. Row 0 is the session's first state.
    - `steps`: how many steps the session has published, those of this row included.
    - `time`, `event`, `effects`: the event, when it was handled, and what followed.
    - `blobs`: attachments that the machine made, by SHA-256, to store with the row; or None.
    """

    __slots__ = (
        "_added",
        "_archive",
        "_base",
        "blobs",
        "effects",
        "event",
        "index",
        "steps",
        "time",
    )

    def __init__(
        self,
        index: int,
        steps: int,
        time: float,
        event: Event,
        effects: Sequence[Effect],
        added: Sequence[Record] | range,
        archive: Archive,
        blobs: Mapping[str, bytes] | None = None,
    ) -> None:
        self.index = index
        self.steps = steps
        self.time = time
        self.event = event
        self.effects = effects
        self.blobs = blobs
        self._added = added
        self._archive = archive
        self._base: tuple[int, tuple[Question, ...]] | None = None  # `since`, and what it follows

    @property
    def entry(self) -> bytes:
        """The event, its time and its effects, as JSON."""
        return dumps(
            write_entry(self.time, self.event, self.effects, self._records(), self._archive)
        )

    @property
    def records(self) -> bytes:
        """What the event added to the archive, as JSON; empty if nothing."""
        return write_records(self._records())

    @property
    def abridged(self) -> bytes:
        """`records`, but a result with many questions has only what has changed since the last.

        A store may keep this in place of `records`, if it reads its rows back with `unabridged`.
        `Journal.open` takes either form as its `records`.
        """
        if self._base is None:
            return self.records
        since, last = self._base
        return dumps({"since": since, "records": abridged.write(self._records(), last)})

    def as_entry(self) -> Entry:
        """Give the row as a recording holds it."""
        effects, records = tuple(self.effects), tuple(self._records())
        return Entry(self.index, self.time, self.event, effects, records=records)

    def _records(self) -> Sequence[Record]:
        # A `MemoryStore` keeps every row, and the garbage collector visits a list but not a range.
        if isinstance(added := self._added, range):
            return self._archive.records[added.start : added.stop]
        return added


def let_abridge(row: Row, since: int, last: TurnResult[Any] | None) -> int:
    """Have a row's result abridged against `last` if it can be, and give the next row's `since`."""
    added = row._records()
    after = abridged.since_after(since, row.index, added)
    if since and after == since and Returned in map(type, added):
        row._base = since, abridged.questions_of(last)
    return after


class WrittenRow(Row):
    """A row whose bytes cannot wait: they refer to the archive of their moment, or recap it."""

    __slots__ = ("_entry", "_recapped")

    def __init__(self, row: Row, recapped: bytes = b"") -> None:
        for name in Row.__slots__:
            setattr(self, name, getattr(row, name))
        self._entry, self._recapped = row.entry, recapped
        if recapped:
            self._base = None

    @property
    def entry(self) -> bytes:
        return self._entry

    @property
    def records(self) -> bytes:
        return self._recapped or super().records


class _Chain:
    """The records of rows in order, of which the first has its results whole."""

    def __init__(self, records: list[bytes]) -> None:
        self.records = records
        self._reached: tuple[int, tuple[Any, ...]] = 0, ()  # so that rows in order cost one step

    def whole(self, place: int) -> bytes:
        done, last = reached if (reached := self._reached)[0] <= place else (0, ())
        with damaged("the journal"):
            for data in self.records[done : place + 1]:
                records, last = abridged.expand(records_in(data), last)
        self._reached = place + 1, last
        return dumps(records)


class _AbridgedRow:
    """A stored row whose records are made whole when they are asked for."""

    __slots__ = ("_chain", "_place", "abridged", "entry", "index", "steps")

    def __init__(self, row: Stored, chain: _Chain, place: int) -> None:
        self.index, self.steps, self.entry = row.index, row.steps, row.entry
        self.abridged, self._chain, self._place = row.records, chain, place

    @property
    def records(self) -> bytes:
        return self._chain.whole(self._place)

    def __eq__(self, other: object) -> bool:
        """It is a value, as are the rows beside it, whatever class their store gives them."""
        return all(getattr(self, name) == getattr(other, name, None) for name in _PARTS)

    def __hash__(self) -> int:
        return hash((self.index, self.steps, self.entry))


def unabridged(
    rows: Sequence[Stored], read: Callable[[int, int], Sequence[Stored]]
) -> list[Stored]:
    """Give rows that were stored with `Row.abridged` their whole `records` back.

    - `rows`: consecutive rows, just as they were stored.
    - `read`: gives more such rows, from an index and up to a limit. It is called at once or never.
    """
    found = list(rows)
    if places := [place for place, row in enumerate(rows) if row.records.startswith(_ABRIDGED)]:
        since = min(min(since_of(rows[place].records), rows[place].index) for place in places)
        earlier = read(since, rows[0].index - since) if since < rows[0].index else ()
        skip = max(since - rows[0].index, 0)
        chain = _Chain([row.records for row in (*earlier, *rows[skip:])])
        for place in places:
            found[place] = _AbridgedRow(rows[place], chain, len(earlier) + place - skip)
    return found


def as_kept(row: Stored) -> bytes:
    """Give a stored row's records in the form in which its store has them."""
    return row.abridged if type(row) is _AbridgedRow else row.records


def since_of(records: bytes) -> int:
    """Give the row that abridged records go back to; 0 if they are whole, or if that is damaged."""
    if not records.startswith(_ABRIDGED):
        return 0
    digits = records[len(_ABRIDGED) : len(_ABRIDGED) + 20].partition(b",")[0]
    return int(digits) if digits.isdigit() else 0


class FirstRow:
    __slots__ = ("_added", "entry")
    index = steps = 0

    def __init__(self, entry: bytes, added: Sequence[Record]) -> None:
        self.entry = entry
        self._added = added

    @property
    def records(self) -> bytes:
        return write_records(self._added)


def write_records(records: Sequence[Record]) -> bytes:
    return dumps([to_data(record) for record in records]) if records else b""


def records_in(data: bytes) -> Any:
    return parts_of_records(data)[0]


def parts_of_records(data: bytes) -> tuple[Any, Any]:
    """Give a row's records, and its recap with the row's index if it has one, as plain data."""
    read = loads(data) if data else []
    if type(read) is not dict:
        return read, None
    with damaged("the journal"):
        return read["records"], None if "since" in read else (read["row"], read["recap"])
