"""Jobs that are kept until somebody else's loop comes for them, on that loop's clock."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from lash_drivers._base.errors import WouldDeadlock
from lash_drivers._base.waiting import Io, Signal
from lash_drivers._schedulers.threads import BlockingIo
from lash_drivers._work.job import Job

T = TypeVar("T")


class PolledScheduler(BlockingIo):
    """It is its own `Io`. `time` is the last that the loop has told it."""

    def __init__(self) -> None:
        super().__init__()
        self.io = self
        self.time = 0.0
        self.ready: list[Job] = []
        self._timers: list[tuple[float, int, Job]] = []
        self._order = itertools.count()

    def now(self) -> float:
        return self.time

    def follow_wall_clock(self, may_move: Callable[[], bool]) -> None:
        pass

    def attach(self) -> None:
        pass

    def _after_fork(self, *, child: bool) -> None:
        super()._after_fork(child=child)
        if child:
            self.ready, self._timers = [], []

    def repeat(self, fn: Callable[[], None], seconds: float) -> None:
        raise NotImplementedError("the loop decides when the store is looked at")

    def start(self, job: Job) -> None:
        if job.deadline is None:
            self.ready.append(job)
        else:
            heapq.heappush(self._timers, (job.deadline, next(self._order), job))

    def take_ready(self) -> list[Job]:
        ready, self.ready = self.ready, []
        return [job for job in ready if not job.stop.done]

    def next_deadline(self) -> float | None:
        while self._timers and self._timers[0][2].stop.done:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    def take_due_timer(self) -> Job | None:
        deadline = self.next_deadline()
        return None if deadline is None or deadline > self.time else heapq.heappop(self._timers)[2]


class LoopHoldingIo:
    """The `Io` of a job that runs on the loop's own thread, and so stops the loop until it `ends`.

    Meanwhile nothing else in the session can move, so a wait with no time-out would never end.
    """

    def __init__(self, inner: Io, ends: Signal[None]) -> None:
        self.is_async = inner.is_async
        self._inner = inner
        self._ends = ends

    async def wait(self, signal: Signal[Any], timeout: float | None = None) -> bool:
        if timeout is None and not (signal.done or self._ends.done):
            raise WouldDeadlock(
                "this work runs on the thread that polls its Host, and waits for what only a poll "
                "can bring: run it on another thread, or with `await work.run_async()`"
            )
        return await self._inner.wait(signal, timeout)

    async def call(self, fn: Callable[..., Any], is_async: bool, *args: Any) -> Any:
        return await self._inner.call(fn, is_async, *args)

    async def blocking(self, fn: Callable[..., T], *args: Any) -> T:
        return await self._inner.blocking(fn, *args)

    async def for_caller(self, fn: Callable[[], T], patience: float | None = None) -> Signal[T]:
        return await self._inner.for_caller(fn, patience)

    def for_code(self, is_async: bool) -> Io:
        return LoopHoldingIo(self._inner.for_code(is_async), self._ends)

    def is_interrupt(self, error: BaseException) -> bool:
        return self._inner.is_interrupt(error)
