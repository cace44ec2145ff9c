"""Going through a store for the sessions that have work but no process, and carrying them on."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from functools import partial

from lash_drivers._base.errors import RuntimeClosed
from lash_drivers._base.log import log
from lash_drivers._base.waiting import Io, Signal
from lash_drivers._sessions.aside import run_aside
from lash_drivers._sessions.live import LiveSession
from lash_drivers._sessions.registry import Registry
from lash_py import SessionBusy, SessionNotFound

# An agent function may be slow for one tenant. So each session to resume has these seconds to
# itself before the next begins, and the last are waited for only so long. They go on all the same.
_HEAD_START, _LONGEST_WAIT = 0.1, 10.0


async def abandoned(registry: Registry, io: Io) -> AsyncIterator[str]:
    """Yield the id of each session that has work or mail, but no holder."""
    after = None
    while page := await registry.offload(io, partial(registry.store.abandoned, after=after)):
        for session_id in page:
            yield session_id
        after = page[-1]


async def overdue(registry: Registry, io: Io) -> AsyncIterator[str]:
    """Yield the id of each session whose time has come."""
    waker, now, after = registry.get_waker(), registry.services.scheduler.now(), None
    while page := await registry.offload(io, waker.overdue, now, after):
        for _, session_id in page:
            yield session_id
        after = page[-1]


async def resume_all(registry: Registry, io: Io) -> list[str]:
    """Carry on the sessions that are abandoned or overdue, and give their ids."""
    scheduler = registry.services.scheduler
    registry.follow_wall_clock()
    resumed: dict[str, None] = {}
    slow: list[Signal[None]] = []

    async def attempt(resume: Callable[[LiveSession], bool], session_id: str, io: Io) -> None:
        try:
            if await registry.once_prepared(io, session_id, resume):
                resumed[session_id] = None
        except RuntimeClosed:
            raise
        except (SessionNotFound, SessionBusy):
            pass
        except Exception:
            log.exception("could not resume the session %r", session_id)

    for listed, resume in (abandoned, LiveSession.take_up), (overdue, LiveSession.ring):
        async for session_id in listed(registry, io):
            if not registry.chooses_agents:
                await attempt(resume, session_id, io)
                continue
            done = run_aside(scheduler, partial(attempt, resume, session_id))
            if not await io.wait(done, _HEAD_START):
                slow.append(done)
    end = scheduler.now() + _LONGEST_WAIT
    for done in slow:
        await io.wait(done, max(end - scheduler.now(), 0.0))
    registry.services.check_open()
    return list(resumed)
