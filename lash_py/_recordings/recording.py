"""Recordings: a journal, exported as JSON Lines that stand alone."""

from __future__ import annotations

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs
from attrs import field, frozen

from lash_py._archive.entry import Entry, read_entry, write_entry
from lash_py._archive.recaps import read_archive
from lash_py._archive.rows import Stored, records_in
from lash_py._data.formats import damaged, stamp, up_to_date
from lash_py._data.plain import to_data
from lash_py._errors import FormatError
from lash_py._recordings import redaction, rewrite
from lash_py._recordings.calls import RecordedCall, calls_in
from lash_py._values.history import History
from lash_py._values.messages import Attachment
from lash_py.effects import Effect
from lash_py.events import Event
from lash_py.journal import Journal
from lash_py.jsonio import dumps, loads
from lash_py.machine import Machine

_HEADER_KEYS = "format", "version", "metadata", "start"
_ENTRY_KEYS = "index", "time", "event", "effects", "records"


@frozen
class Recording:
    """A session's journal, exported: a snapshot, and then each event with its time and effects.

    It holds the whole conversation and no API key, and replays with nothing else at hand. As a file
    it is JSON Lines: a header with the format's version, the metadata and the snapshot; a line for
    each attachment, with its bytes in base64; and a line for each entry. The header and the entries
    have checksums.

    - `start`: the snapshot that it starts from.
    - `entries`: what happened after that, in order.
    - `blobs`: the attachments' bytes, by SHA-256.
    - `metadata`: the session's.
    - `lines`: each entry's line number by its index, if it was read from text.
    - `altered`: the numbers of the lines that did not match their checksums.
    """

    start: Mapping[str, Any] = field(repr=False)
    entries: tuple[Entry, ...] = field(default=(), converter=tuple[Entry, ...], repr=False)
    blobs: Mapping[str, bytes] = field(factory=dict, kw_only=True, repr=False)
    metadata: Mapping[str, Any] = field(factory=dict, kw_only=True)
    lines: Mapping[int, int] = field(factory=dict, kw_only=True, eq=False, repr=False)
    altered: tuple[int, ...] = field(default=(), kw_only=True, eq=False, repr=False)

    def dump(self) -> Iterator[bytes]:
        """Yield the lines, each with its newline: a header, the attachments, then the entries."""
        yield _sealed({**stamp("recording"), "metadata": self.metadata, "start": self.start})
        for sha256, blob in self.blobs.items():
            yield dumps({"blob": sha256, "data": base64.b64encode(blob).decode()}) + b"\n"
        archive = read_archive(self.start["records"])
        for entry in self.entries:
            for record in entry.records:
                archive.add(record)
            data = write_entry(entry.time, entry.event, entry.effects, entry.records, archive)
            records = [to_data(record) for record in entry.records]
            yield _sealed({"index": entry.index, **data, "records": records})

    def dumps(self) -> str:
        """Give the whole recording as text."""
        return b"".join(self.dump()).decode()

    def calls(self) -> list[RecordedCall]:
        """List the calls of models and tools, in the order in which they began."""
        return calls_in(Machine.restore(self.start), self.entries)

    def redact(self, secret: str | re.Pattern[str] | Callable[[str], str]) -> Recording:
        """Give a copy without the secrets, which still replays.

        `secret` is a regular expression, whose matches become `REDACTED`, or a function that gives
        any text back without its secrets.

            recording.redact(r"sk-[A-Za-z0-9]+")

        The snapshot, the events, the metadata and the attachments are redacted, and a new machine
        makes the rest again. So results are clipped, and history is summarised, from text that is
        already clean. If shorter or longer text would change when history is compacted, each secret
        becomes filler of its own size instead. A recording that does not replay, before or after,
        raises `FormatError`.

        - In JSON, such as arguments, results and state, `secret` sees each key and string without
          its escapes, and each `"key": value` pair. The JSON stays valid, and a number that matches
          becomes 0.
        - Other text is also searched with its backslash and percent escapes undone. Base64 and
          other encodings are not undone.
        - A reply in several parts or deltas is searched as a whole. Thinking that changes loses its
          signature.
        - Where text was clipped, shortened with an ellipsis or cancelled, the piece of a secret at
          the cut is removed too, if the recording has that secret whole elsewhere.
        - An attachment that is not UTF-8 text is replaced whole if its type is `text/*` or its
          bytes match. Otherwise it stays, so a secret that an image or a PDF shows is not found.
        - The library's own words and ids are never changed.
        """
        done, metadata = redaction.redact(
            self.start, self.entries, self.blobs, self.metadata, secret
        )
        return with_its_blobs(Recording(done.start, done.entries, metadata=metadata), done.blobs)

    def rename_tools(self, names: Mapping[str, str]) -> Recording:
        """Give the recording as if its tools had always had new names.

        `names` maps old names to new ones. Each tool stays under the policy that its old name had.
        What was recorded under the new names stays as it is, so one mapping serves a store with
        sessions of both kinds. It raises `FormatError` if the result does not replay.
        """
        done = rewrite.rename_tools(self.start, self.entries, names)
        blobs = {**self.blobs, **done.blobs}
        return attrs.evolve(self, start=done.start, entries=done.entries, blobs=blobs)

    @classmethod
    def loads(cls, text: str | bytes) -> Recording:
        """Read a recording from text, or raise `FormatError` with the line and the cause."""

        def values() -> Iterator[tuple[int, Any]]:
            data = text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text
            for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
                if line.strip():
                    try:
                        yield number, loads(line)
                    except FormatError as error:
                        raise FormatError(f"line {number}: {error}") from None

        return cls.parse(values())

    @classmethod
    def parse(cls, values: Iterable[tuple[int, Any]]) -> Recording:
        """Read a recording from its JSON values, each with the number of its line."""
        reader = _Reader()
        for number, value in values:
            try:
                with damaged("the line"):
                    reader.take(number, value)
            except FormatError as error:
                raise FormatError(f"line {number}: {error}") from None
        if reader.header is None:
            raise FormatError("this is not a lash-py recording: it is empty")
        return cls(
            reader.header["start"],
            tuple(reader.entries),
            blobs=reader.blobs,
            metadata=reader.header.get("metadata", {}),
            lines=reader.lines,
            altered=tuple(reader.altered),
        )

    @classmethod
    def from_rows(
        cls,
        rows: Iterable[Stored],
        read_blob: Callable[[str], bytes | None],
        *,
        metadata: Mapping[str, Any] | None = None,
    ) -> Recording:
        """Export a stored journal, given all its rows from row 0."""
        rest = iter(rows)
        first = next(rest)
        start = Journal.open(first.entry, [first.records], ()).machine.snapshot()
        archive = read_archive(start["records"])
        entries, wanted = [], dict.fromkeys(_attachments(archive.records[:]))
        for row in rest:
            text, records = row.entry, row.records
            entries.append(
                entry := read_entry(row.index, loads(text), records_in(records), archive)
            )
            if b'"sha256"' in text or b'"sha256"' in records:  # few do, and the search is slow
                wanted |= dict.fromkeys(_attachments([entry.records, entry.event]))
        blobs = {sha256: blob for sha256 in wanted if (blob := read_blob(sha256)) is not None}
        return cls(start, tuple(entries), blobs=blobs, metadata=dict(metadata or {}))


def with_its_blobs(bare: Recording, blobs: Mapping[str, bytes]) -> Recording:
    """Give a recording those of `blobs` that it mentions."""
    text = bare.dumps() if blobs else ""
    return attrs.evolve(bare, blobs={sha: blob for sha, blob in blobs.items() if sha in text})


class _Reader:
    def __init__(self) -> None:
        self.header: dict[str, Any] | None = None
        self.entries: list[Entry] = []
        self.blobs: dict[str, bytes] = {}
        self.lines: dict[int, int] = {}
        self.altered: list[int] = []

    def take(self, number: int, value: Any) -> None:
        if self.header is None:
            header = up_to_date(value, "recording")
            start = header["start"] = up_to_date(header["start"], "snapshot")
            Machine.restore(start)
            if not isinstance(header.get("metadata", {}), dict):
                raise FormatError("its metadata is not a JSON object")
            self.header, self.archive = header, read_archive(start["records"])
            self._verify(number, value, _HEADER_KEYS)
        elif "blob" in value:
            blob = self.blobs[value["blob"]] = base64.b64decode(value["data"], validate=True)
            if hashlib.sha256(blob).hexdigest() != value["blob"]:
                raise FormatError("an attachment does not match its SHA-256")
        else:
            index = value["index"]
            if type(index) is not int:
                raise FormatError("the entry's index is not a whole number")
            if self.entries and index != self.entries[-1].index + 1:
                raise FormatError(f"entry {index} cannot follow entry {self.entries[-1].index}")
            self.entries.append(read_entry(index, value, value["records"], self.archive))
            self.lines[index] = number
            self._verify(number, value, _ENTRY_KEYS)

    def _verify(self, number: int, value: dict[str, Any], keys: tuple[str, ...]) -> None:
        if "sum" in value and value["sum"] != _checksum({k: value[k] for k in keys if k in value}):
            self.altered.append(number)


def _checksum(data: dict[str, Any]) -> str:
    """Sum a line's content, whatever its spacing, escapes and order of keys."""
    return f"{zlib.crc32(json.dumps(data, sort_keys=True).encode()):08x}"


def _sealed(data: dict[str, Any]) -> bytes:
    return dumps({**data, "sum": _checksum(data)}) + b"\n"


def _attachments(value: Any) -> Iterator[str]:
    if isinstance(value, Attachment):
        yield value.sha256
    elif isinstance(value, list | tuple | History):
        for each in value:
            yield from _attachments(each)
    elif attrs.has(type(value)):
        for each in attrs.fields(type(value)):
            yield from _attachments(getattr(value, each.name))


class Recorder:
    """Records a machine that you drive yourself.

    Send every event through `Recorder.handle`, in place of `Machine.handle`. The attribute
    `machine` is the machine that it was given.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._start = machine.snapshot()
        self._journal = Journal(machine)
        self._entries: list[Entry] = []
        self._blobs: dict[str, bytes] = {}

    def handle(self, event: Event, now: float) -> list[Effect]:
        """Do as `Machine.handle` does, and keep the entry."""
        effects, rows = self._journal.append(event, now, move_up=False)
        for row in rows:
            self._entries.append(row.as_entry())
            self._blobs.update(row.blobs or {})
        return effects

    def recording(self, *, blobs: Mapping[str, bytes] | None = None) -> Recording:
        """Give all that has happened so far, with the `blobs` that its attachments refer to."""
        return Recording(self._start, tuple(self._entries), blobs={**self._blobs, **(blobs or {})})
