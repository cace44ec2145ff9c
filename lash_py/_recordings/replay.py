"""Feeding a recording's events to a new machine, and finding the first effect that differs."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from attrs import field, fields, frozen, has

from lash_py._archive.entry import Entry, same_effect
from lash_py._errors import ConfigError, ProtocolError
from lash_py._recordings.recording import Recording
from lash_py._values.history import History
from lash_py.machine.machine import TRANSIENT, Machine, unwrap

_SHOWN = 160


@frozen(kw_only=True)
class Divergence:
    """The first place at which `replay` differs from the recording.

    - `index`: the entry's index, or 0 for the header.
    - `line`: its line, if the recording was read from text.
    - `what`: the difference, in words.
    - `expected`, `actual`: what was recorded, and what the machine gave. Either is None where there
      was nothing.
    """

    index: int
    line: int | None
    what: str
    expected: Any = None
    actual: Any = None

    def __str__(self) -> str:
        place = f"entry {self.index}" if self.line is None else f"line {self.line}"
        if self.expected is None and self.actual is None:
            return f"{place}: {self.what}"
        path, *sides = _parting(self.expected, self.actual)
        expected, actual = _excerpts(*map(repr, sides))
        what = f"{self.what} in {path}" if path else self.what
        return f"{place}: {what}\n  expected: {expected}\n  actual:   {actual}"

    @property
    def path(self) -> str:
        """The first field in which the two differ, such as `Publish.item.content`; or empty."""
        return _parting(self.expected, self.actual)[0]


def _parting(a: Any, b: Any) -> tuple[str, Any, Any]:
    """Go down into two values for as long as they are alike enough, and give the path there."""
    name, path = type(a).__name__, ""
    while step := next((each for each in _members(a, b) if each[1] != each[2]), None):
        path, a, b = path + step[0], step[1], step[2]
    return path and name + path, a, b


def _members(a: Any, b: Any) -> Iterable[tuple[str, Any, Any]]:
    if type(a) is not type(b):
        return ()
    if isinstance(a, list | tuple | History):
        return ((f"[{i}]", x, y) for i, (x, y) in enumerate(zip_longest(a, b)))
    if isinstance(a, dict):
        return ((f"[{key!r}]", a.get(key), b.get(key)) for key in a | b)
    names = [each.name for each in fields(type(a)) if each.eq] if has(type(a)) else []
    return ((f".{name}", getattr(a, name), getattr(b, name)) for name in names)


def _excerpts(a: str, b: str) -> tuple[str, ...]:
    """Cut two long texts down to the place where they part."""
    same = next((i for i, (x, y) in enumerate(zip_longest(a, b)) if x != y), 0)
    start = max(0, same - _SHOWN // 2) if max(len(a), len(b)) > _SHOWN else 0
    return tuple(
        "..." * bool(start) + text[start : start + _SHOWN] + "..." * (len(text) > start + _SHOWN)
        for text in (a, b)
    )


@frozen
class Replay:
    """The outcome of `replay`.

    - `machine`: the session where the replay stopped.
    - `entries`: how many entries replayed as they were recorded.
    - `divergence`: the first difference, or None.
    """

    machine: Machine = field(repr=False)
    entries: int
    divergence: Divergence | None

    @property
    def ok(self) -> bool:
        """Whether every effect was as recorded."""
        return self.divergence is None


def replay(recording: Recording) -> Replay:
    """Feed a recording's events to a new machine, and compare the effects with the recorded ones.

    It does no IO and runs none of your code. So it tells you whether the recording is intact, and
    whether lash-py still decides as it did. To test your agent against a recording, use
    `replay_agent`.
    """
    if not isinstance(recording, Recording):
        raise ConfigError(
            f"replay takes a Recording, not {type(recording).__name__}: "
            "read a file with lash_drivers.files.load_recording"
        )
    machine = Machine.restore(recording.start)
    altered = set(recording.altered)
    changed = "this line has been changed since it was recorded"
    for count, entry in enumerate(recording.entries):
        line = recording.lines.get(entry.index)
        if found := difference(machine, entry):
            what, expected, actual = found
            at = Divergence(
                index=entry.index, line=line, what=what, expected=expected, actual=actual
            )
            return Replay(machine, count, at)
        if line in altered:
            return Replay(machine, count, Divergence(index=entry.index, line=line, what=changed))
    header = Divergence(index=0, line=min(altered), what=changed) if altered else None
    return Replay(machine, len(recording.entries), header)


def difference(machine: Machine, entry: Entry) -> tuple[str, Any, Any] | None:
    records = unwrap(machine).archive.records
    before = len(records)
    try:
        effects = machine.handle(entry.event, entry.time)
    except ProtocolError as error:
        return f"the machine refuses the event: {error}", None, None
    if type(entry.event) in TRANSIENT:
        return None
    cause = type(entry.event).__name__
    for number, (expected, actual) in enumerate(zip_longest(entry.effects, effects), 1):
        if not same_effect(expected, actual):
            return f"effect {number} of {cause} differs", expected, actual
    for stored, made in zip_longest(entry.records, records[before:]):
        if stored != made:
            return f"what {cause} adds to the session differs", stored, made
    return None
