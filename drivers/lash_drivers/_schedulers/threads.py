"""The sync driver's way to run jobs: pooled threads, and one loop for async code.

A job has a thread of the pool from its start to its answer, and that thread then runs the next job
if the answer caused just one. For async code it waits while the helper loop runs the coroutine.

`_changed` guards the heap of timers. The thread that watches it commits nothing itself: it hands
a timer that is due to `_errands`, so that one slow commit does not hold up every other time-out.
"""

from __future__ import annotations

import heapq
import itertools
import queue
import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from lash_drivers._base.forks import ForkAware
from lash_drivers._base.shutdown import is_shutdown
from lash_drivers._base.waiting import Io, Signal, Wake, drive
from lash_drivers._schedulers import slots
from lash_drivers._schedulers.blocking import PlainIo
from lash_drivers._schedulers.clock import SteadyClock, Ticker
from lash_drivers._schedulers.pool import Gate, JobPools, Need, Pool, Resident, threads
from lash_drivers._schedulers.slots import Bounds, Slot
from lash_drivers._work import job as jobs
from lash_drivers._work.job import Job

if TYPE_CHECKING:
    from lash_drivers._schedulers.helper_loop import HelperLoop

_RETRY_SECONDS = 0.5


class BlockingIo(PlainIo, ForkAware):
    """Waits by blocking the thread. Async code runs on one helper loop, started on first need."""

    def __init__(self, errands: Pool | None = None) -> None:
        super().__init__(errands)
        self._forget_helper()
        self._watch_forks()

    def _forget_helper(self) -> None:
        self._helper: HelperLoop | None = None
        self._helper_thread: Resident | None = None
        self._for_helper_thread: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._lock = threading.RLock()

    def _after_fork(self, *, child: bool) -> None:
        if child:
            self._forget_helper()

    def reserve_helper(self) -> None:
        """Get the helper loop's thread now. Once jobs have all there are, it would never come."""
        with self._lock:
            if self._helper_thread is None:
                given = self._for_helper_thread
                self._helper_thread = Resident("async tools", lambda: given.get()())

    @property
    def helper(self) -> HelperLoop:
        with self._lock:
            if self._helper is None:
                from lash_drivers._schedulers.helper_loop import HelperLoop

                self.reserve_helper()
                try:
                    self._helper = HelperLoop(self._for_helper_thread.put)
                except BaseException:
                    self._helper_thread, self._for_helper_thread = None, queue.SimpleQueue()
                    raise
            return self._helper

    async def call(self, fn: Callable[..., Any], is_async: bool, *args: Any) -> Any:
        if not is_async:
            return fn(*args)
        job = jobs.current.get()
        outcome = self.helper.start(partial(fn, *args), copy_context(), job.stop if job else None)
        await self._wait_for_helper(outcome)
        return outcome.result()

    def for_code(self, is_async: bool) -> Io:
        return self.helper.io if is_async else self

    def is_interrupt(self, error: BaseException) -> bool:
        return is_shutdown(error)

    async def _wait_for_helper(self, outcome: Signal[Any]) -> None:
        job = jobs.current.get()
        self._block(outcome, None, lambda: job is not None and job.session.has_requests)

    def wind_up(self) -> None:
        if self._helper is not None:
            self._helper.close()
        self._for_helper_thread.put(lambda: None)

    def close(self) -> None:
        self.wind_up()
        if self._helper_thread is not None:
            self._helper_thread.join(self._helper.PATIENCE if self._helper else None)


class _ThreadIo(BlockingIo):
    """Where jobs have threads of their own, a reader has nothing to do while it waits."""

    def doze(self, watch: Callable[[Wake], None]) -> None:
        if not jobs.current.get():  # a job must `wait`, which gives up its slot meanwhile
            gate: Gate = queue.SimpleQueue()
            watch(partial(gate.put, None))
            threads.wait_as_spare(gate, None)

    def is_interrupt(self, error: BaseException) -> bool:
        return False  # no signal lands on a worker, so the job's own code has raised it


class ThreadScheduler(ForkAware):
    """Runs jobs on pooled threads, and timers on one more."""

    def __init__(self, workers: int | None) -> None:
        self._steady = SteadyClock(time.monotonic)
        self.now = self._steady.now
        self._workers = workers
        self._pool = JobPools()
        self._errands = Pool(need=Need.BRIEF)  # outside the bounds: a time-out frees a worker
        self.io = _ThreadIo(self._errands)
        self._closed = False
        self._reset()
        self._watch_forks()
        self.attach()

    def _reset(self) -> None:
        self._bounds = Bounds(self._workers)
        self._ticker = Ticker()
        self._timers: list[tuple[float, int, Job]] = []
        self._stopped_timers = 0
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._clock: Resident | None = None

    def _after_fork(self, *, child: bool) -> None:
        if child:
            self._reset()

    def follow_wall_clock(self, may_move: Callable[[], bool]) -> None:
        self._steady.follow(may_move)

    def attach(self) -> None:
        with self._changed:
            if self._clock is None:
                self._clock = Resident("timers", self._tick)
                self.io.reserve_helper()

    def repeat(self, fn: Callable[[], None], seconds: float) -> None:
        self._ticker.start(fn, seconds)

    def start(self, job: Job) -> None:
        if job.deadline is not None:
            with self._changed:
                heapq.heappush(self._timers, (job.deadline, next(self._order), job))
                if self._timers[0][2] is job:
                    self._changed.notify()
            job.stop.watch(self._sweep)
        elif bound := self._bounds.of(job):
            bound.enter(lambda slot: self._pool.run(partial(self._work_in, slot, job), job))
        else:
            self._pool.run(partial(self._work, job), job)

    def _sweep(self) -> None:
        """Most timers are aborted long before they are due, and must not pile up until then."""
        with self._changed:
            self._stopped_timers += 1
            if self._stopped_timers * 2 > len(self._timers):
                self._timers = sorted(each for each in self._timers if not each[2].stop.done)
                self._stopped_timers = 0

    def _tick(self) -> None:
        with self._changed:
            while not self._closed:
                wait = self._timers[0][0] - self.now() if self._timers else _RETRY_SECONDS
                if wait > 0:
                    self._changed.wait(min(wait, _RETRY_SECONDS))
                    threads.retry()
                else:
                    self._errands.run(partial(self._fire, heapq.heappop(self._timers)[2]))

    def _fire(self, job: Job) -> None:
        job.new_context().run(drive, job.run(self.io, chain=False))

    def _work(self, job: Job | None) -> None:
        chain = not threads.depth  # a thread that is only lent has its own job to go back to
        while job is not None:
            job = job.new_context().run(drive, job.run(self.io, chain=chain))

    def _work_in(self, slot: Slot, job: Job | None) -> None:
        """Run jobs within a bound, for as long as none is queuing for it."""
        try:
            while job is not None:
                job.stop.watch(slot.step_out)
                context, bound = job.new_context(), self._bounds.of(job)
                context.run(slots.current.set, slot)
                chain = not (threads.depth or (bound and bound.queue))
                job = context.run(drive, job.run(self.io, chain=chain))
        finally:
            slot.step_out()

    def wind_up(self) -> None:
        """Have the threads end, without waiting. The garbage collector calls this, anywhere."""
        self._closed, self._ticker.is_wanted = True, False
        self.io.wind_up()

    def close(self) -> None:
        self._ticker.close()
        with self._changed:
            self._closed = True
            self._changed.notify()
        if self._clock is not None:
            self._clock.join()
        self.io.close()
        self._errands.close()
        self._pool.close()
