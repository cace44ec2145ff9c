"""Sessions' ids, and the nonces that tell apart two things of the same id."""

from __future__ import annotations

import os

from lash_py import ConfigError, jsonio


def new_nonce() -> str:
    return os.urandom(6).hex()


def id_or_new(session_id: str | None) -> str:
    return os.urandom(12).hex() if session_id is None else check_id(session_id)


def check_id(session_id: str) -> str:
    if not isinstance(session_id, str) or not session_id:
        raise ConfigError(f"a session's id must be text that is not empty, not {session_id!r}")
    return jsonio.clean_text(session_id)
