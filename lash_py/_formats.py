"""The names and versions of what lash-py stores."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lash_py._errors import FormatError

VERSION = 1
"""Shared by snapshots, checkpoints and recordings, which hold the same records.

A field that is left out means its default, so a released default never changes. When this number
rises, `check_format` is where older data is brought up to date.
"""

_WRONG_SHAPE = LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError


def stamp(kind: str) -> dict[str, Any]:
    return {"format": f"lash-py/{kind}", "version": VERSION}


def check_format(data: Any, kind: str) -> None:
    if not isinstance(data, dict) or data.get("format") != f"lash-py/{kind}":
        raise FormatError(f"this is not a lash-py {kind}")
    version = data.get("version")
    if type(version) is not int or version < 1:
        raise FormatError(f"this {kind} has no valid format version")
    if version > VERSION:
        raise FormatError(
            f"this {kind} has format version {version}, and this lash-py reads up to {VERSION}: "
            "upgrade lash-py"
        )


@contextmanager
def damaged(what: str) -> Iterator[None]:
    """Turn whatever reading data of the wrong shape raises into a `FormatError`."""
    try:
        yield
    except FormatError:
        raise
    except _WRONG_SHAPE as error:
        raise FormatError(f"{what} is damaged ({type(error).__name__}: {error})") from None
