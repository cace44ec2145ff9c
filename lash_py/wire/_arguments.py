"""Putting one call's arguments together from the fragments of a stream.

A fragment is meant to add to those before it. Some servers restate all the arguments so far in
each one, and some send them once more at the end.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from attrs import Factory, define

from lash_py._errors import FormatError
from lash_py._values.messages import Part, ToolCall
from lash_py.jsonio import dumps, loads
from lash_py.wire._data import Json

_TOKEN = re.compile(r'\\.?|["{}]', re.DOTALL)
_BRACE_AS_KEY = re.compile(r'\{"\s*(:|\Z)')  # after `{"`, this is the end of the key "{"


@define
class _Reading:
    """JSON text that grows. Each piece is scanned at most once, and only on demand."""

    pieces: list[str] = Factory(list)
    length: int = 0
    _scanned: int = 0
    _depth: int = 0
    _quoted: bool = False
    _escaped: bool = False

    def add(self, piece: str) -> None:
        if piece:
            self.pieces.append(piece)
            self.length += len(piece)

    def begins(self, text: str) -> bool:
        """Say whether `text` restates all of this."""
        if not 0 < self.length <= len(text) or text[0] != "{" or not text.startswith(self.text()):
            return False
        return self.text() != '{"' or not _BRACE_AS_KEY.match(text)

    def text(self) -> str:
        return "".join(self.pieces)

    def is_closed(self) -> bool:
        for piece in self.pieces[self._scanned :]:
            start, self._escaped = int(self._escaped), False
            for token in _TOKEN.findall(piece, start):
                if token == '"':
                    self._quoted = not self._quoted
                elif token == "\\":
                    self._escaped = True
                elif not self._quoted:
                    self._depth += (token == "{") - (token == "}")
        self._scanned = len(self.pieces)
        return bool(self.pieces) and self._depth <= 0 and not self._quoted

    def awaits_value(self) -> bool:
        return not (self.is_closed() or self._quoted) and self.pieces[-1].rstrip()[-1:] in ":,["

    def admits_brace(self) -> bool:
        return self.awaits_value() or self._quoted


class Arguments:
    """The arguments of one call.

    After `{"a":`, the fragment `{"a":1}` may be a restatement or a nested object. So both readings
    are kept, and the literal one wins if it turns out to be JSON.
    """

    def __init__(self) -> None:
        self._literal = _Reading()
        self._likely = self._literal
        self._may_be_nested = True

    def __bool__(self) -> bool:
        return bool(self._literal.pieces)

    def add(self, fragment: str) -> str:
        """Take a fragment, and return what seems to be new in it."""
        new = fragment = fragment if self else fragment.lstrip()
        if self._likely.begins(fragment):
            if self._likely is self._literal:
                self._likely = _Reading(list(self._literal.pieces), self._literal.length)
            self._may_be_nested = self._may_be_nested and self._literal.awaits_value()
            new = fragment[self._likely.length :]
        elif self.is_in_doubt() and fragment.strip():
            self._likely = self._literal  # a server that restates does so every time
        if self._likely is not self._literal:
            self._likely.add(new)
        self._literal.add(fragment)
        return new

    def is_closed(self) -> bool:
        """Say whether the object has ended."""
        if self.is_in_doubt() and self._literal.is_closed():
            self._may_be_nested = False
            if _parsed(self._literal.text()) is not None:
                self._likely = self._literal
        return self._likely.is_closed()

    def admits_object(self) -> bool:
        """Say whether `{` can come next."""
        return self._likely.admits_brace()

    def text(self) -> str:
        literal = self._literal.text()
        if self._likely is self._literal or _parsed(literal) is not None:
            return literal
        return self._likely.text()

    def is_in_doubt(self) -> bool:
        """Say whether only the next fragment can tell a restatement from a nested object."""
        return self._may_be_nested and self._likely is not self._literal


def joined(fragments: Iterable[str]) -> str:
    """Give the arguments that are made of `fragments`, which are known to be of one call."""
    said = [Arguments()]
    for fragment in fragments:
        if fragment.lstrip()[:1] == "{" and said[-1].is_closed():
            said.append(Arguments())
        said[-1].add(fragment)
    text, *later = (each.text() for each in said)
    for again in later:
        text = restated(text, again) or text + again
    return text


def restated(old: str, new: str) -> str | None:
    """Give the fuller text if `new` says `old` again, or more, or was cut while saying it."""
    before, after = _parsed(old), _parsed(new)
    if before == {} and after != {}:  # a stand-in for the arguments that then began
        return new
    if after == {} and before is not None:  # the same stand-in, from a server that sends it last
        return old
    if after is None:
        return old if "".join(old.split()).startswith("".join(new.split())) else None
    if before is None or not all(key in after and _same(before[key], after[key]) for key in before):
        return None
    return new if len(after) > len(before) else old


def each_call_once(parts: Iterable[Part]) -> tuple[Part, ...]:
    """Leave out the repeats of a call, in a format that gives each call an id of its own."""
    kept: list[Part] = []
    seen: dict[tuple[str, str], tuple[int, ToolCall]] = {}
    for part in parts:
        if type(part) is ToolCall and part.provider_id:
            key = part.provider_id, part.name
            if key in seen:
                place, first = seen[key]
                if fuller := restated(first.arguments or "{}", part.arguments or "{}"):
                    if fuller == part.arguments:
                        kept[place], seen[key] = part, (place, part)
                    continue
            seen[key] = len(kept), part
        kept.append(part)
    return tuple(kept)


def _same(one: object, other: object) -> bool:
    return one == other and len(dumps(one)) == len(dumps(other))  # in Python, True == 1


def _parsed(text: str) -> Json | None:
    try:
        value = loads(text)
    except FormatError:
        return None
    return value if type(value) is dict else None
