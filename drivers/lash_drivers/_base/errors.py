"""The exceptions that only drivers raise."""

from __future__ import annotations

from lash_py import LashError


class RuntimeClosed(LashError, RuntimeError):
    """The runtime or the `Host` has closed. Unfinished work is in the store, to be resumed."""

    def __str__(self) -> str:
        return "the runtime is closed: use its sessions inside its `with` block, or open another"


class WouldDeadlock(LashError, RuntimeError):
    """A tool or hook tried to wait for the very turn, or the very loop, that is waiting for it."""


class Escaped(Exception):
    """Carries what a thread raised, and an event loop would take for a cancel or exit."""


class Unanswered(Exception):
    """A second base for a `ToolError`: the call was sent elsewhere, and its outcome is unknown."""
