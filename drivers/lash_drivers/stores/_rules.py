"""The checks and refusals that are the same in every store."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from lash_drivers.stores._protocol import Commit, Row, SessionStatus
from lash_py import ConfigError, SessionBusy, SessionExists, SessionNotFound, StoreError, jsonio

MAX_ID_BYTES = 1024  # well within what PostgreSQL can index


def encode(text: str) -> bytes:
    """Give any text as bytes that sort as the text does."""
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    """Undo `encode`."""
    return data.decode("utf-8", "surrogatepass")


def not_found(session_id: str) -> SessionNotFound:
    return SessionNotFound(f"there is no session {session_id!r}")


def exists(session_id: str) -> SessionExists:
    return SessionExists(f"the session {session_id!r} already exists")


def busy(session_id: str) -> SessionBusy:
    return SessionBusy(f"another writer holds the session {session_id!r}")


def lost(session_id: str) -> SessionBusy:
    return SessionBusy(f"this writer no longer holds the session {session_id!r}; open it again")


def check_rows(session_id: str, rows: Sequence[Row], expected: int) -> None:
    """Refuse rows that are not numbered on from `expected`."""
    for row in rows:
        if row.index != expected:
            raise StoreError(
                f"the session {session_id!r} needs row {expected} next, not row {row.index}"
            )
        expected += 1


def check_new(session_id: str, first: Commit) -> None:
    """Refuse what cannot start a session."""
    if len(encode(session_id)) > MAX_ID_BYTES:
        raise StoreError(f"a session id may be at most {MAX_ID_BYTES} bytes long")
    if not first.rows or first.checkpoint is None:
        raise StoreError("a session's first commit needs row 0 and a checkpoint")
    check_rows(session_id, first.rows, 0)


def known_status(status: str) -> SessionStatus:
    """Refuse a status that no session can have, which would else list nothing in silence."""
    try:
        return SessionStatus(status)
    except ValueError:
        choices = ", ".join(SessionStatus)
        raise ConfigError(f"a session's status is one of {choices}, not {status!r}") from None


def labels(metadata: Mapping[str, Any]) -> set[bytes]:
    """Give a digest of each item, equal for items that are equal as JSON. These are stored."""
    return {
        hashlib.sha256(_canonical(list(item)).encode()).digest()[:16]
        for item in jsonio.normalize(metadata).items()
    }


def _canonical(value: Any) -> str:
    # Not JSON, whose spelling of text and numbers could change with a library's version.
    match value:
        case dict():
            return "{" + ",".join(_canonical([key, value[key]]) for key in sorted(value)) + "}"
        case list():
            return "[" + ",".join(map(_canonical, value)) + "]"
        case str():
            return "s" + encode(value).hex()
        case float():
            return str(int(value)) if value.is_integer() else value.hex()
        case _:
            return str(value)
