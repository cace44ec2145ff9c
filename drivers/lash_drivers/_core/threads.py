"""Waiting and running jobs with threads: daemons, so that a hung tool keeps no process alive."""

from __future__ import annotations

import heapq
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from lash_drivers._core import job as jobs
from lash_drivers._core.job import Job
from lash_drivers._core.waiting import Io, Signal, drive
from lash_drivers._log import log

if TYPE_CHECKING:
    from lash_drivers._core.helper_loop import HelperLoop

T = TypeVar("T")

_IDLE_SECONDS = 10.0


class Pool:
    """Threads that are made as they are needed, up to `limit` at work at once."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit
        self.queue: deque[Callable[[], object]] = deque()
        self._lock = threading.Lock()
        self._idle: dict[threading.Thread, tuple[Any, list[Any]]] = {}
        self._working = 0
        self._closed = False

    def run(self, fn: Callable[[], object]) -> None:
        with self._lock:
            self.queue.append(fn)
            self._dispatch()

    def excuse(self, change: int) -> None:
        """Count a thread that is stuck, or only waits for other jobs, as not at work."""
        with self._lock:
            self._working -= change
            self._dispatch()

    def _dispatch(self) -> None:
        while self.queue and (self.limit is None or self._working < self.limit):
            if self._idle:
                wake, box = self._idle.popitem()[1]
                box.append(self.queue.popleft())
                wake.release()
            else:
                box = [self.queue[0]]
                threading.Thread(
                    target=self._work, args=(box,), name="lash-py", daemon=True
                ).start()
                self.queue.popleft()
            self._working += 1

    def _work(self, box: list[Any]) -> None:
        me, wake = threading.current_thread(), threading.Lock()
        wake.acquire()
        while box:
            try:
                box.pop()()
            except BaseException:
                log.exception("a worker failed")
            with self._lock:
                self._working -= 1
                if self._closed and not self.queue:
                    return
                self._idle[me] = wake, box
                self._dispatch()
            if not wake.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    if self._idle.pop(me, None):
                        return
                wake.acquire()  # work was handed over just as the time ran out

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, {}
        for thread, (wake, _) in idle.items():
            wake.release()
            thread.join()


class Ticker:
    """A thread that calls a function every so often."""

    def __init__(self) -> None:
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, fn: Callable[[], None], seconds: float) -> None:
        def tick() -> None:
            while not self._stop.wait(seconds):
                fn()

        self._thread = threading.Thread(target=tick, name="lash-py poll", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()


def context_of(job: Job) -> Context:
    return job.link.context.copy() if job.link.context is not None else Context()


class BlockingIo:
    """Waits by blocking the thread. Async code runs on one helper loop, started on first need."""

    is_async = False

    def __init__(self, pool: Pool | None = None) -> None:
        self._pool = pool if pool is not None and pool.limit is not None else None
        self._helper: HelperLoop | None = None
        self._lock = threading.Lock()

    @property
    def helper(self) -> HelperLoop:
        with self._lock:
            if self._helper is None:
                from lash_drivers._core.helper_loop import HelperLoop

                self._helper = HelperLoop()
            return self._helper

    async def wait(self, signal: Signal[Any], timeout: float | None = None) -> bool:
        if signal.done:
            return True
        gate = threading.Lock()
        gate.acquire()
        signal.watch(release := gate.release)
        pool = self._pool if jobs.current.get() else None
        if pool:
            pool.excuse(1)
        try:
            if timeout is not None:
                return gate.acquire(timeout=min(max(timeout, 0), threading.TIMEOUT_MAX))
            while not gate.acquire(timeout=0.5):  # on Windows, only a timed wait sees Ctrl-C
                pass
            return True
        finally:
            signal.unwatch(release)
            if pool:
                pool.excuse(-1)

    async def call(self, fn: Callable[..., Any], is_async: bool, *args: Any) -> Any:
        if not is_async:
            return fn(*args)
        job = jobs.current.get()
        outcome = self.helper.start(partial(fn, *args), copy_context(), job.stop if job else None)
        await self._wait_for_helper(outcome)
        return outcome.result()

    async def _wait_for_helper(self, outcome: Signal[Any]) -> None:
        await self.wait(outcome)

    async def blocking(self, fn: Callable[..., T], *args: Any) -> T:
        return fn(*args)

    def is_interrupt(self, error: BaseException, job: Job) -> bool:
        return False

    def close(self) -> None:
        if self._helper is not None:
            self._helper.close()


class ThreadScheduler:
    """Runs jobs on pooled threads, and timers on one more."""

    def __init__(self, workers: int | None) -> None:
        self._pool = Pool(workers)
        self._timer_pool = Pool()  # with no limit, since a time-out is what frees a worker
        self.io = BlockingIo(self._pool)
        self._ticker = Ticker()
        self._timers: list[tuple[float, int, Job]] = []
        self._stopped_timers = 0
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._clock: threading.Thread | None = None
        self._closed = False

    now = staticmethod(time.time)

    def io_for(self, is_async: bool) -> Io:
        return self.io.helper.io if is_async else self.io

    def repeat(self, fn: Callable[[], None], seconds: float) -> None:
        self._ticker.start(fn, seconds)

    def start(self, job: Job) -> None:
        if job.deadline is None:
            self._run(job)
            return
        with self._changed:
            heapq.heappush(self._timers, (job.deadline, next(self._order), job))
            if self._clock is None:
                self._clock = threading.Thread(
                    target=self._tick, name="lash-py timers", daemon=True
                )
                self._clock.start()
            elif self._timers[0][2] is job:
                self._changed.notify()
        job.stop.watch(self._sweep)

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
                wait = self._timers[0][0] - self.now() if self._timers else 60.0
                if wait > 0:
                    self._changed.wait(min(wait, 60.0))
                else:
                    self._timer_pool.run(partial(self._fire, heapq.heappop(self._timers)[2]))

    def _fire(self, job: Job) -> None:
        drive(job.run(self.io, chain=False))

    def _run(self, job: Job) -> None:
        self._pool.run(partial(self._work, job))

    def _work(self, job: Job | None) -> None:
        while job is not None:
            if self._pool.limit is None:
                job = context_of(job).run(drive, job.run(self.io))
            else:
                job = context_of(job).run(self._work_in_turn, job)

    def _work_in_turn(self, job: Job) -> Job | None:
        """Run a job under a limit on workers. Once it is aborted, it no longer counts."""
        over: Signal[bool] = Signal()
        job.stop.watch(lambda: over.set(True))
        over.watch(lambda: self._pool.excuse(over.value))
        try:
            return drive(job.run(self.io, chain=not self._pool.queue))
        finally:
            over.set(False)
            self._pool.excuse(-over.value)

    def close(self) -> None:
        self._ticker.close()
        with self._changed:
            self._closed = True
            self._changed.notify()
        if self._clock is not None:
            self._clock.join()
        self.io.close()
        self._timer_pool.close()
        self._pool.close()
