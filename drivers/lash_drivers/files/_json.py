"""From lines to JSON values: one a line or pretty-printed, and only one in memory at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from lash_drivers.files._text import CutShort
from lash_py import FormatError
from lash_py.jsonio import loads

MAX_SIZE = 256 * 1024 * 1024
"""The most characters in one JSON value: a line, or a whole pretty-printed document."""

MAX_DEPTH = 200
"""How deep JSON in a file may nest."""

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_FILLER = re.compile(rf'(?:{_STRING}|[^"\[\]{{}}]++)++')
_STEP = {"[": 1, "{": 1, "]": -1, "}": -1}
_CONSTANT = re.compile(rf"{_STRING}|(NaN|-?Infinity)")
_WHOLE_STRINGS = re.compile(rf'(?:{_STRING}|[^"]++)*+')


def read_values(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with the number of the line on which it starts."""
    held: list[str] = []
    start = size = depth = 0
    last = ""  # the value's latest character, spaces aside
    one_a_line = False
    for number, line in lines:
        if (size := size + len(line)) > MAX_SIZE:
            raise FormatError(
                f"line {start if held else number}: one JSON value may have at most "
                f"{MAX_SIZE >> 20} MiB; write many conversations as JSON Lines, one a line"
            )
        if not held:
            if not line.strip(" \t\n\0"):
                size = 0
                continue
            start = number
        elif line[:1] == "{" and (one_a_line or last not in ",[:"):
            raise FormatError(f"line {start}: not valid JSON: the value is never closed")
        held.append(line)
        last = line.rstrip()[-1:] or last
        closed = _WHOLE_STRINGS.match(line)
        assert closed is not None
        depth = _descend(depth, closed[0], number)
        if closed.end() < len(line):  # a string is open at the end of the line
            if depth > 0 and not any(rest.strip() for _, rest in lines):
                break
            raise _malformed("".join(held), start)
        if depth <= 0:
            value = _parse("".join(held), start)
            one_a_line = len(held) == 1
            held, size, depth = [], 0, 0
            yield start, value
    if held:
        raise CutShort(f"line {start}: not valid JSON: the file ends before the value does")


def _descend(depth: int, text: str, number: int) -> int:
    """Follow the brackets of `text`, whose strings are whole, and give the depth at its end."""
    level = depth
    for level in accumulate(map(_STEP.__getitem__, _FILLER.sub("", text)), initial=depth):
        if level > MAX_DEPTH:
            raise FormatError(f"line {number}: JSON may nest at most {MAX_DEPTH} deep")
    return level


def _parse(text: str, start: int) -> Any:
    try:
        return loads(text)
    except FormatError as error:
        raise _malformed(text, start, str(error)) from None


def _malformed(text: str, start: int, cause: str = "not valid JSON") -> FormatError:
    """Find the line and column of a fault, which only the slower parser reports."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        what = error.msg.removesuffix(" at").removesuffix(" starting")
        if text[error.pos : error.pos + 1] == "\n" and "control" in what:
            what = "a string is still open"
        return FormatError(
            f"line {start + error.lineno - 1}: not valid JSON: "
            f"{what[0].lower()}{what[1:]} at column {error.colno}"
        )
    except (ValueError, RecursionError):
        return FormatError(f"line {start}: {cause}")
    if found := next((each for each in _CONSTANT.finditer(text) if each[1]), None):
        start += text.count("\n", 0, found.start())
        cause = f"not valid JSON: {found[1]} is not a JSON value; write null"
    return FormatError(f"line {start}: {cause}")
