"""Work that belongs to no turn, and goes on whether or not its caller still waits.

A thread that has entered the user's code cannot be called back. So a caller that has a time-out
does not set its session up itself: a job does, and the caller only waits for that.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import cast

from lash_drivers._base.errors import RuntimeClosed
from lash_drivers._base.log import log
from lash_drivers._base.waiting import Io, Signal
from lash_drivers._schedulers.protocol import Scheduler
from lash_drivers._sessions.live import LiveSession
from lash_drivers._sessions.services import Services
from lash_drivers._work import job as jobs
from lash_drivers._work.job import Chore, Job, JobSession, through
from lash_py import SessionNotFound


class _NoSession:
    """What a scheduler needs of a job's session, for the jobs that belong to none."""

    id = ""
    blocks = is_backlog = has_requests = False

    def __init__(self, scheduler: Scheduler, context: Context | None) -> None:
        self.start = scheduler.start
        self.context = context

    def deliver(self, *_: object) -> None: ...


def start_at(
    scheduler: Scheduler,
    work: Callable[[Job[Chore], Io], Awaitable[None]],
    at: float,
    context: Context | None = None,
) -> Job[Chore]:
    # As a timer, it is outside the bound on workers: one of those may be what it is to stop.
    job = Job(cast(JobSession, _NoSession(scheduler, context)), None, Chore("setup", "wake"), work)
    job.deadline = at
    scheduler.start(job)
    return job


def run_aside(
    scheduler: Scheduler, work: Callable[[Io], Awaitable[None]], context: Context | None = None
) -> Signal[None]:
    """Start work that calls the user's code as no job, and give the signal of its end."""
    done: Signal[None] = Signal()

    async def run(job: Job[Chore], io: Io) -> None:
        jobs.current.set(None)
        job.at_end(done.set)
        with suppress(RuntimeClosed):
            await work(io)

    start_at(scheduler, run, scheduler.now(), context)
    return done


class _Attempt(Signal[None]):
    """The outcome of a setup. If it `is_left`, it owes a caller the carrying on of the work."""

    is_left = False


class SetupsAside:
    """At most one for each session, so that a caller who polls does not pile up threads.

    It needs no lock. A caller marks the attempt and then looks at its outcome, and the job sets the
    outcome and then looks at the mark, so one of them carries the work on.
    """

    def __init__(self, services: Services) -> None:
        self._services = services
        self._attempts: dict[LiveSession, _Attempt] = {}

    async def prepare(self, io: Io, live: LiveSession, patience: float, *, carry_on: bool) -> bool:
        """Set a session up, and say whether that was in time. What the setup raises is raised.

        If it is late, then with `carry_on` its end takes up the work that no process is running.
        """
        attempt = self._attempts.setdefault(live, new := _Attempt())
        self._services.check_open()  # only now, so that `stop` cannot have missed it
        if attempt is new:
            run_aside(self._services.scheduler, partial(self._run, live, new), copy_context())
        if not await io.wait(attempt, patience) and carry_on:
            attempt.is_left = True
        if is_done := attempt.done:
            attempt.result()
        return is_done

    async def _run(self, live: LiveSession, attempt: _Attempt, io: Io) -> None:
        kept, failure = live.setup.keep_agent(), None  # noqa: F841 (until the work has begun)
        try:
            await live.setup.prepare(io, afresh=False)
        except BaseException as error:
            failure = error
        del self._attempts[live]
        attempt.set(error=failure)
        if failure is not None and io.is_interrupt(failure):
            raise failure
        if not attempt.is_left or self._services.closed:
            return
        if failure is not None:
            log.error("the session %r could not be set up", live.id, exc_info=failure)
            return
        with suppress(SessionNotFound):
            await through(live, io, live.take_over)

    def stop(self) -> None:
        for attempt in self._attempts.copy().values():
            attempt.set(error=RuntimeClosed())
