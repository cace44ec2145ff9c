"""Keeping a `sys.exit()` in a tool's child task or callback from stopping the user's asyncio loop.

asyncio raises `SystemExit` out of the loop itself, which ends every session on it, and has no hook
for that. But each callback, and each step of a task however it was made, is handed to the loop
through one of a few methods, with the context variables that say whether a job began it. So those
methods are wrapped, on this one loop. They stay so, since a tool's task can outlive its runtime.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeAlias

from lash_drivers._base.log import log
from lash_drivers._base.shutdown import is_shutdown
from lash_drivers._work.job import Job, current

Schedule: TypeAlias = Callable[..., Any]
Owners: TypeAlias = tuple[None, Job | None]
"""Those who may stop a loop: code outside any job, and the plain tool, if any, that runs it."""


def contain(loop: asyncio.AbstractEventLoop) -> None:
    own = vars(loop)
    if "_lash_contains_exits" not in own:
        own["_lash_contains_exits"] = True
        owners = (None, current.get())
        for name in "call_soon", "call_soon_threadsafe":
            own[name] = _guard_first(getattr(loop, name), owners)
        for name in "call_later", "call_at", "add_reader", "add_writer":
            own[name] = _guard_second(getattr(loop, name), owners)


def _guard_first(schedule: Schedule, owners: Owners) -> Schedule:
    def guarded(callback: Any, *args: object, context: Context | None = None) -> Any:
        if (current.get() if context is None else context.get(current)) not in owners:
            callback = _Contained(callback, owners)
        return schedule(callback, *args, context=context)

    return guarded


def _guard_second(schedule: Schedule, owners: Owners) -> Schedule:
    def guarded(*args: Any, **options: Any) -> Any:
        context = options.get("context")
        if (current.get() if context is None else context.get(current)) not in owners:
            if len(args) > 1:
                args = (args[0], _Contained(args[1], owners), *args[2:])
            elif "callback" in options:
                options["callback"] = _Contained(options["callback"], owners)
        return schedule(*args, **options)

    return guarded


class _Contained:
    """A job's callback. A task that exits has the exception by now, for whoever awaits it."""

    __slots__ = ("_callback", "_owners")

    def __init__(self, callback: Callable[..., object], owners: Owners) -> None:
        self._callback = callback
        self._owners = owners

    def __call__(self, *args: object) -> None:
        try:
            self._callback(*args)
        except SystemExit as error:
            # A task that awaits a `Performer` is its caller's again once the job is over.
            if current.get() in self._owners or is_shutdown(error):
                raise
            log.exception("a task or a callback of an async tool raised")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._callback, name)  # asyncio's reports name the callback, or its task
