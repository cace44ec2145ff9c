"""What the packages that are built on a runtime may do to one, beyond its public methods."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Protocol

from lash_drivers._api.runtime import AsyncRuntime
from lash_drivers._sessions import resuming
from lash_drivers._sessions.services import Services
from lash_drivers._sessions.watching import Watcher
from lash_drivers._work.job import through
from lash_py import Machine, SessionBusy


class Watchable(Protocol):
    """A runtime of any driver, or a `Host`."""

    @property
    def _services(self) -> Services: ...


def watcher_of(runtime: Watchable) -> Watcher | None:
    return runtime._services.watcher


def set_watcher(runtime: Watchable, watcher: Watcher) -> None:
    runtime._services.watcher = watcher


async def abandoned(runtime: AsyncRuntime[Any]) -> AsyncIterator[str]:
    """Yield the id of each session that has work or mail but no holder, or that is overdue."""
    for listed in resuming.abandoned, resuming.overdue:
        async for session_id in listed(runtime._registry, runtime._io):
            yield session_id


async def run_to_rest(runtime: AsyncRuntime[Any], session_id: str) -> float | None:
    """Wait until a session has nothing pending or due, and run it unless a live process does.

    Give the seconds until it is next due, if it ever is.
    """
    now = runtime._services.scheduler.now

    def seconds_left(machine: Machine) -> float | None:
        return None if machine.due_at is None else machine.due_at - now()

    def is_due(machine: Machine) -> bool:
        return machine.due_at is not None and machine.due_at <= now()

    runtime._registry.follow_wall_clock()
    live = await runtime._registry.session(runtime._io, session_id)
    kept = live.setup.keep_agent()  # noqa: F841
    await live.setup.prepare(runtime._io, afresh=True)
    if live.look(is_due):
        with suppress(SessionBusy):
            await through(live, runtime._io, live.ring)
    await live.wait_until(runtime._io, lambda machine: machine.is_at_rest and not is_due(machine))
    return live.look(seconds_left)
