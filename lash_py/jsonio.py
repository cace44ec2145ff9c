"""JSON that survives any text, so that a live value and its stored form are always equal.

Use it when you write a store or a driver. Models and file names do produce lone surrogates, which
most JSON libraries refuse. Here they are written as escapes, and read back as they were.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any, NoReturn

import msgspec

from lash_py._errors import FormatError, ProtocolError

__all__ = ["MAX_DEPTH", "clean_text", "dumps", "dumps_text", "loads", "normalize", "unfenced"]

MAX_DEPTH = 128
"""How deep a value given to `normalize` may nest."""

_MAX_INT_BITS = 4096  # far below the size at which Python refuses to print an integer
_SEQUENCES, _MAPPINGS = (list, tuple), (dict, Mapping)  # a dict is told sooner than by the ABC
# msgspec refuses lone surrogates, so those rare documents go through the standard library.
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_FENCE = re.compile(r"(`{3,}|~{3,})[ \t]*(json)?", re.IGNORECASE)
_SPLIT_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def dumps(value: Any) -> bytes:
    """Write plain data as compact UTF-8 JSON."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":")).encode("ascii")


def dumps_text(value: Any) -> str:
    """Write plain data as compact JSON text."""
    return dumps(value).decode()


def unfenced(text: str) -> str:
    """Take the white space off a text, and any Markdown fence for JSON, even one still open.

    It is for those who write a driver, to read a reply as an output just as the machine does.
    """
    text = text.strip()
    opening = _FENCE.match(text)
    return text[opening.end() :].rstrip(opening[1][0]).strip() if opening else text


def loads(data: bytes | str) -> Any:
    """Read one JSON document, or raise `FormatError`."""
    try:
        try:
            return _decode(data)
        except (msgspec.DecodeError, UnicodeEncodeError) as error:
            if isinstance(error, msgspec.DecodeError):
                raw = data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data
                if not _SURROGATE_ESCAPE.search(raw):
                    raise
            text = data if isinstance(data, str) else bytes(data).decode()
            return json.loads(text, parse_constant=_refuse_constant, parse_float=_finite)
    except RecursionError:
        raise FormatError("JSON is nested too deep") from None
    except (ValueError, msgspec.DecodeError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise FormatError(f"not valid JSON: {cause}") from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError("a number is out of range")
    return number


def clean_text(text: str) -> str:
    """Give `text` as JSON would give it back, or raise `ProtocolError` if it is not text.

    The only change is that two halves of a surrogate pair become one character.
    """
    if type(text) is not str:
        if not isinstance(text, str):
            raise ProtocolError(f"expected text, got {type(text).__name__}")
        text = str.__str__(text)
    if text.isascii() or not _SPLIT_PAIR.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def normalize(value: Any) -> Any:
    """Copy `value` as JSON would give it back, or raise `ProtocolError` if JSON cannot hold it.

    Tuples become lists, and NaN and the infinities become None.
    """
    return {} if type(value) is dict and not value else _normalize(value, MAX_DEPTH)


def _normalize(value: Any, room: int) -> Any:
    if value is None or isinstance(value, bool) or (type(value) is str and value.isascii()):
        return value
    if isinstance(value, Enum):
        return _normalize(value.value, room)
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, int):
        if value.bit_length() > _MAX_INT_BITS:
            raise ProtocolError("an integer is too large for JSON")
        return int(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if not room:
        raise ProtocolError(f"a JSON value may nest at most {MAX_DEPTH} deep")
    if isinstance(value, _SEQUENCES):
        return [_normalize(item, room - 1) for item in value]
    if isinstance(value, _MAPPINGS):
        if not all(isinstance(key, str) for key in value):
            raise ProtocolError("the keys of a JSON object must be text")
        return {clean_text(key): _normalize(item, room - 1) for key, item in value.items()}
    raise ProtocolError(f"JSON cannot hold a value of type {type(value).__name__}")
