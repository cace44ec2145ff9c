"""Whose context variables a session's work sees."""

from __future__ import annotations

from contextvars import Context, copy_context
from typing import Any

from lash_drivers._stored.ledger import Ledger
from lash_py import TurnResult, events


class Variables:
    """A turn runs in the context of its prompt's caller, however long that prompt has queued.

    Any other input that sets a resting session going brings its own caller's context.
    """

    __slots__ = ("current", "queued")

    def __init__(self) -> None:
        self.current: Context | None = None
        self.queued: dict[str, Context] = {}

    def note(self, event: events.Event, *, is_working: bool) -> None:
        """Call this on the caller's own thread or task, before its event is handled."""
        if not is_working:
            self.current = copy_context()
        if isinstance(event, events.Prompted | events.RetryRequested) and event.key is not None:
            self.queued[event.key] = copy_context()

    def follow(self, ledger: Ledger, *, is_working: bool) -> None:
        """Call this before new work starts. It must not fail, so it reads no earlier history."""
        machine = ledger.machine
        if (root := machine.run()) and root.key in self.queued:
            self.current = self.queued.pop(root.key)
        if not is_working:  # prompts that steered, were withdrawn or ran elsewhere
            for key in list(self.queued):
                if ledger.is_old_key(key) or _is_over(machine.result(key)):
                    del self.queued[key]


def _is_over(result: TurnResult[Any] | None) -> bool:
    return result is not None and result.status != "waiting"
