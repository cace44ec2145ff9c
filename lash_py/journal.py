"""A machine's history as rows of bytes: what a store keeps, and how a session is opened from it.

This module is for those who write a driver. `lash_drivers.StoredMachine` puts it together with a
store, so use it directly only to keep sessions somewhere that is not a `Store`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from lash_py._archive import abridged
from lash_py._archive.abridged import FEW_QUESTIONS, questions_of, since_after
from lash_py._archive.entry import read_effects_alone, read_entry, steps_in, write_entry
from lash_py._archive.events import is_change, read_event
from lash_py._archive.recaps import Recap, Recapper, archive_from, read_archive
from lash_py._archive.records import Archive, Record
from lash_py._archive.rows import (
    FirstRow,
    Row,
    WrittenRow,
    as_kept,
    let_abridge,
    parts_of_records,
    records_in,
    since_of,
    unabridged,
)
from lash_py._archive.rows import Stored as Stored
from lash_py._data.formats import damaged, stamp, up_to_date
from lash_py._data.plain import from_data, to_data
from lash_py._errors import FormatError, ProtocolError
from lash_py._values.making import unchecked
from lash_py._values.model import Delta
from lash_py._values.rules import NEWEST, Rule
from lash_py._values.session import Question, Step, TurnResult
from lash_py.effects import CallModel, Effect, Publish
from lash_py.events import Event, ModelStreamed, RulesChanged, Salvaged
from lash_py.jsonio import dumps, loads
from lash_py.machine import salvage, snapshot, tree
from lash_py.machine.answers import note_delta
from lash_py.machine.machine import TRANSIENT, Machine, begin, unwrap, validate_under, wrap
from lash_py.machine.view import View

__all__ = ["Journal", "Row", "View", "first_needed", "read_effects", "read_steps", "unabridged"]

# A session is stored at three grains, so that neither a commit nor an opening grows with it.
#
# - Each event is a row: its entry, and the records that it added to the archive.
# - A checkpoint is the live state after some row. It refers to the archive and copies none of it.
#   Opening replays the rows after it, and compares what they give with what was stored.
# - A recap is as much of the archive as it takes to go on. It rides in the records of a row that
#   has a checkpoint, and each later checkpoint names that row. Opening reads from there on.
#
# Checkpoints and recaps are only short cuts. When they are taken can change without a `Rule`.

CHECKPOINT_EVERY = 256
RECAP_AFTER = 32 * 1024
"""The bytes that a recap must spare an opening, at least."""

_step = unchecked(Step)


def first_needed(checkpoint: bytes) -> int:
    """Give the index of the first row whose records it takes to open a session at `checkpoint`.

    A driver passes this function to `RecentStore.load_recent`.
    """
    row = up_to_date(loads(checkpoint), "checkpoint").get("recap_row", 0)
    if type(row) is not int or row < 0:
        raise FormatError("the checkpoint names no row for its recap")
    return row


class Journal:
    """A machine whose events become rows.

    Store `first_row()` when the session is made. Then `append` each event, and commit its rows,
    with a `checkpoint` if one is due, before you start its effects. `Journal.open` brings the
    session back.

    - `machine`: the machine. Send it events only through `append`.
    - `head`: the index of the last row.
    - `steps`: how many steps the session had published by that row.
    - `unsaved`: a list of any row that opening made. Begin the first commit with it, and empty the
      list.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.head = 0
        self.steps = 0
        self.unsaved: list[Row] = []
        self._state = unwrap(machine)
        self._checkpointed = 0
        self._asked = 0  # how many questions there had been by then
        self._due = False
        self._since = 0  # the row from which the next result can be rebuilt, if it is abridged
        self._recapper: Recapper | None = None
        self._recap_row = 0
        self._recapped = 0  # what the archive had `spent` by that row
        self._recap_after = RECAP_AFTER

    def first_row(self) -> Stored:
        """Give row 0 of a new session. Its `entry` is also the first checkpoint."""
        return FirstRow(self.checkpoint(), self._state.archive.records[:])

    @property
    def questions(self) -> tuple[Question, ...]:
        """The open questions. Unlike the machine's list, it is the same tuple until they change."""
        return self._state.open_questions()

    def view(self) -> View:
        """Give a picture of the session as it is now, to show while later rows are uncommitted."""
        return View(self._state)

    @property
    def is_from_recap(self) -> bool:
        """Whether it was opened from a recap, and so reads earlier records when they are wanted."""
        return not isinstance(self._state.archive.records, list)

    def read_earlier(self) -> None:
        """Fetch and decode now the records before the recap, unless that has been done.

        It changes nothing that the machine shows, so any thread may call it at any time.
        """
        next(iter(self._state.archive.records))

    def append(
        self, event: Event, now: float, *, move_up: bool = True
    ) -> tuple[list[Effect], list[Row]]:
        """Handle an event, and give its effects and the rows to commit before they start.

        A delta or progress makes no row, until another event depends on it. An event that the
        machine refuses raises `ProtocolError`, and changes nothing.

        - `move_up`: first move a session that is under older rules up to the newest, in a row of
          its own. Turn it off to go on under the session's own rules, as a replay does.
        """
        s, kind = self._state, type(event)
        if kind is RulesChanged:
            return self._change_rules(event, now)
        rows: list[Row] = []
        if s.rules != NEWEST and move_up and kind not in TRANSIENT:
            validate_under(self.machine, NEWEST, event)  # a refusal must leave no move behind
            _, rows = self._change_rules(RulesChanged(), now)
        records = s.archive.records
        before, root_id = len(records), s.root_id  # a hand-off changes the root
        last = s.archive.last_result
        effects = self.machine.handle(event, now)
        if kind in TRANSIENT:
            return effects, rows
        for earlier in s.relied_on:
            self.head += 1
            rows.append(Row(self.head, self.steps, now, earlier, (), (), s.archive))
        rows.append(self._row(now, event, effects, range(before, len(records)), root_id))
        if self._since or (s.questions and len(s.questions) > FEW_QUESTIONS):
            self._let_abridge(rows[-1], last)
        if s.archive.changed_at > before:
            rows[-1] = WrittenRow(rows[-1])
        return effects, rows

    def _let_abridge(self, row: Row, last: TurnResult[Any] | None) -> None:
        if self._state.follows(Rule.CHANGES_ARE_ARCHIVED):
            self._since = let_abridge(row, self._since, last)

    def stream(self, effect_id: int, delta: Delta) -> Step | None:
        """Do as `append` with a `ModelStreamed`, and give its step, if it has one.

        A reply has hundreds of deltas, and this makes no event or effect for them.
        """
        s = self._state
        pending = s.pending.get(effect_id)
        if pending and type(pending.effect) is CallModel and isinstance(delta, Delta):
            run = note_delta(s, effect_id, pending, delta)
            return None if run is None else _step(None, run.id, run.turns, delta)
        self.machine.validate(ModelStreamed(effect_id, delta))  # it is wrong, or else late
        return None

    def _change_rules(self, event: Event, now: float) -> tuple[list[Effect], list[Row]]:
        records = self._state.archive.records
        before = len(records)
        effects = self.machine.handle(event, now)
        # With a checkpoint in the same commit, an earlier release sees at once that it is too old.
        self._due, added = True, range(before, len(records))
        return effects, [self._row(now, event, effects, added, self._state.root_id)]

    def _row(
        self, now: float, event: Event, effects: list[Effect], added: range, root_id: str
    ) -> Row:
        s = self._state
        for effect in effects:
            if type(effect) is Publish:
                self.steps += 1
                if type(effect.item) is TurnResult and effect.run_id == root_id:
                    self._due = True
        self.head += 1
        return Row(self.head, self.steps, now, event, effects, added, s.archive, s.blobs or None)

    @property
    def checkpoint_due(self) -> bool:
        """Whether a turn has ended, the rules have changed, all is at rest, or much has passed."""
        s, since = self._state, self.head - self._checkpointed
        if self._due:
            return since > 0
        if not s.pending:
            return since > 0 and not (s.questions and self._may_rest_without(since))
        # A checkpoint costs as much as what is live, so a big one is taken less often.
        if since < CHECKPOINT_EVERY or since < len(s.pending) + len(s.tasks):
            return False
        # A call takes a row, and its batch is soon gone. One that has taken two each is lasting.
        return since >= 2 * self._calls_in_batches()

    def _may_rest_without(self, since: int) -> bool:
        """Each answer comes to rest, so where a checkpoint is big, many answers share one."""
        s = self._state
        size = max(self._calls_in_batches(), len(s.questions))  # it has the answered calls too
        to_replay = since + s.question_count - self._asked  # one row may ask any number
        return size > FEW_QUESTIONS and 2 * to_replay < size

    def _calls_in_batches(self) -> int:
        count = 0
        for run in self._state.runs.values():  # a big batch asks at each call, so no generator
            if run.turn and run.turn.batch:
                count += len(run.turn.batch.calls)
        return count

    @property
    def is_checkpointed(self) -> bool:
        """Whether the last checkpoint covers every row."""
        return self.head == self._checkpointed

    def checkpoint(self, rows: list[Row] | None = None) -> bytes:
        """Give the live state after the last row, as JSON, and count it as stored.

        - `rows`: the list that `append` gave, if those rows are to be committed with this
          checkpoint. When a recap is due, the last one in the list is replaced by one that has it.
          Without `rows`, no recap is ever written, and opening reads every record.
        """
        archive = self._state.archive
        if rows and archive.spent - self._recapped >= self._recap_after:
            self._recap(rows)
        self._checkpointed, self._due = self.head, False
        self._since = 0  # so that no reader has far to go back
        self._asked = self._state.question_count
        position = {"head": self.head, "steps": self.steps, "count": len(archive.records)}
        if self._recap_row or self._recap_after != RECAP_AFTER:
            position |= {"recap_row": self._recap_row, "recap_after": self._recap_after}
        return dumps({**stamp("checkpoint"), **position, **snapshot.write_live(self._state)})

    def _recap(self, rows: list[Row]) -> None:
        """Write one only if it spares as much as it takes, so recaps never outgrow the rest."""
        s, row = self._state, rows[-1]
        self._recapper = self._recapper or Recapper(s.archive)
        offers = {run.id: run.offer for run in s.runs.values()}
        recap = to_data(self._recapper.recap(offers, s.agents, tree.RECENT))
        data = dumps({"records": records_in(row.records), "row": row.index, "recap": recap})
        if len(data) > s.archive.spent - self._recapped:
            self._recap_after = len(data) * 3 // 2
        else:
            rows[-1] = WrittenRow(row, data)
            self._note_recap(row.index, data)

    def _note_recap(self, index: int, data: bytes) -> None:
        self._recap_row, self._recapped = index, self._state.archive.spent
        self._recap_after = max(RECAP_AFTER, len(data))

    @classmethod
    def open(
        cls,
        checkpoint: bytes,
        records: Iterable[bytes],
        tail: Sequence[Stored],
        *,
        earlier: Callable[[], Iterable[bytes]] | None = None,
    ) -> Journal:
        """Rebuild a session from what is stored of it, or raise `FormatError`.

        - `checkpoint`: its latest checkpoint.
        - `records`: the `records` of the rows up to that, in order.
        - `tail`: the rows after it, each with its `index`, `steps`, `entry` and `records`.
        - `earlier`: a function that gives the `records` of every row. With it, `records` may start
          at the row that `first_needed` gives. It is called only if something asks for what came
          before.

        The tail replays under the rules that wrote it. If it gives other effects all the same, the
        turn fails: recorded results are kept, open calls become `interrupted`, and `unsaved` has
        the row that says so.
        """
        records = list(records)
        journal = cls._at(checkpoint, records, earlier)
        matched = journal.follow(tail)
        if matched < len(tail):
            journal = cls._at(checkpoint, records, earlier)
            journal.follow(tail[:matched])
            journal._salvage(tail[matched:])
        return journal

    @classmethod
    def _at(
        cls, checkpoint: bytes, records: list[bytes], earlier: Callable[[], Iterable[bytes]] | None
    ) -> Journal:
        data = up_to_date(loads(checkpoint), "checkpoint")
        recap_row, recapper = data.get("recap_row", 0), None

        def read_records() -> Archive:
            nonlocal recapper
            if not recap_row:
                return read_archive(each for row in records for each in records_in(row))
            recap, later = _since_recap(recap_row, records)
            fetch = earlier or records.copy
            archive = archive_from(recap, lambda: _up_to_recap(recap_row, fetch()))
            recapper = Recapper(archive, recap.prints)
            return read_archive(later, archive)

        with damaged("the stored session"):
            journal = cls(wrap(snapshot.read_live(data, read_records)))
            if (count := len(journal._state.archive.records)) != data.get("count", count):
                raise FormatError("the session's records do not match its checkpoint")
            journal._recapper, journal._recap_row = recapper, recap_row
            journal._recap_after = int(data.get("recap_after", RECAP_AFTER))
            journal.head = journal._checkpointed = data["head"]
            journal.steps, journal._asked = data["steps"], journal._state.question_count
        return journal

    def follow(self, rows: Sequence[Stored]) -> int:
        """Replay rows that another writer has added, and count those that matched.

        If that is not all of them, this journal is spoilt, and the session must be opened again.
        """
        archive = self._state.archive
        for count, row in enumerate(rows):
            data, before = loads(row.entry), len(archive.records)
            kept = as_kept(row)
            since, last = since_of(kept), archive.last_result
            with damaged("the journal"):
                stored, recap = parts_of_records(kept)
                changes = [from_data(each, Record) for each in stored if is_change(each)]
                event, time = read_event(data["event"], changes, archive), data["time"]
            try:
                effects = self.machine.handle(event, time)
            except ProtocolError:
                return count
            if type(event) not in TRANSIENT:
                added = archive.records[before:]
                ours = dumps(write_entry(time, event, effects, added, archive))
                written = (
                    abridged.write(added, questions_of(last)) if since else map(to_data, added)
                )
                if loads(ours) != data or loads(dumps(list(written))) != stored:
                    return count
                self._since = since_after(since or self._since, row.index, added)
            if recap is not None:
                self._note_recap(row.index, row.records)
            self.head, self.steps = row.index, row.steps
        return len(rows)

    def _salvage(self, rows: Sequence[Stored]) -> None:
        s = self._state
        lost = [
            read_entry(row.index, loads(row.entry), records_in(row.records), s.archive)
            for row in rows
        ]
        self.head, self.steps, self._since = rows[-1].index, rows[-1].steps, 0
        before = len(s.archive.records)
        begin(s)
        s.now = lost[-1].time
        salvage.salvage(s, lost)
        s.awake.clear()
        if s.values != s.archive.values:
            s.set_values(s.values)
        event = Salvaged(rows[0].index)
        added = range(before, len(s.archive.records))
        self.unsaved = [self._row(s.now, event, s.out, added, s.root_id)]
        self._due = True


def _up_to_recap(index: int, records: Iterable[bytes]) -> Iterator[Any]:
    for added, recap in map(parts_of_records, records):
        yield from added
        if recap is not None and recap[0] == index:
            return


def _since_recap(index: int, records: Sequence[bytes]) -> tuple[Recap, list[Any]]:
    """Find the recap of row `index`, and give it with the records after it, as plain data."""
    later: list[list[Any]] = []
    for data in reversed(records):
        added, recap = parts_of_records(data)
        if recap is not None and recap[0] == index:
            return from_data(recap[1], Recap), [each for row in reversed(later) for each in row]
        later.append(added)
    raise FormatError(f"the session has lost the recap of row {index}")


def read_effects(row: Stored) -> list[Effect]:
    """Give a stored row's effects, less its model calls, without opening the session."""
    if row.index == 0:
        return []
    return read_effects_alone(loads(row.entry), records_in(row.records))


def read_steps(row: Stored) -> list[Step]:
    """Give a stored row's steps, without opening the session."""
    effects = read_effects(row)
    return steps_in(effects, row.steps - sum(type(effect) is Publish for effect in effects))
