"""Running all jobs in order, on whichever thread is waiting for a result.

`_changed` guards the two lists, since other threads may bring jobs, and a job runs outside it. A
job that waits runs the others inside its wait, so it goes on only when the one above it has ended.
Were the oldest job always next, every session's waits would pile up until the stack overflowed. So
from a certain depth the newest is next, which is likely what the wait on top needs. Deeper still, a
job that only sleeps starts nothing more.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from lash_drivers._base.waiting import Signal, drive
from lash_drivers._schedulers import ctrl_c
from lash_drivers._schedulers.clock import SteadyClock
from lash_drivers._schedulers.pool import threads
from lash_drivers._schedulers.threads import BlockingIo
from lash_drivers._work import job as jobs
from lash_drivers._work.job import Job

_MOST_IN_ORDER = 8  # jobs under way, one inside another's wait
_MOST_ASLEEP = 32  # each takes some 22 of Python's 1,000 frames


class InlineScheduler(BlockingIo):
    """It is its own `Io`: to wait is to run jobs. A subclass may pick them in another order."""

    def __init__(self) -> None:
        super().__init__()
        self.io = self
        self._steady = SteadyClock(time.monotonic)
        self.now = self._steady.now
        self._reset()

    def _after_fork(self, *, child: bool) -> None:
        super()._after_fork(child=child)
        if child:
            self._reset()

    def _reset(self) -> None:
        self.ready: deque[Job] = deque()
        self.timers: list[Job] = []
        self._under_way: set[Job] = set()
        self._changed = threading.Condition()
        self._poll: Callable[[], None] | None = None
        self._interval = self._next_poll = float("inf")

    def follow_wall_clock(self, may_move: Callable[[], bool]) -> None:
        self._next_poll += self._steady.follow(may_move)

    def attach(self) -> None:
        pass

    def repeat(self, fn: Callable[[], None], seconds: float) -> None:
        self._poll, self._interval, self._next_poll = fn, seconds, self.now() + seconds

    def start(self, job: Job) -> None:
        with self._changed:
            (self.ready if job.deadline is None else self.timers).append(job)
            self._changed.notify_all()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    async def wait(self, signal: Signal[Any], timeout: float | None = None) -> bool:
        job = jobs.current.get()
        if job is not None and timeout is not None and len(self._under_way) >= _MOST_ASLEEP:
            return ctrl_c.held(self._work_until, signal, timeout, lambda: job.session.has_requests)
        return signal.done or ctrl_c.held(self._work_until, signal, timeout, lambda: True)

    async def call(self, fn: Callable[..., Any], is_async: bool, *args: Any) -> Any:
        return await super().call(fn, True, *args) if is_async else ctrl_c.allowed(fn, *args)

    async def _wait_for_helper(self, outcome: Signal[Any]) -> None:
        # Other jobs keep their order behind an async tool, unless it is waiting for them.
        job = jobs.current.get()
        ctrl_c.held(
            self._work_until, outcome, None, lambda: job is None or job.session.has_requests
        )

    def _work_until(
        self, signal: Signal[Any], timeout: float | None, may_run: Callable[[], bool]
    ) -> bool:
        end = float("inf") if timeout is None else self.now() + timeout
        signal.watch(wake := self._wake)
        try:
            while not signal.done:
                ctrl_c.raise_if_come()
                if self._poll is not None and self.now() >= self._next_poll:
                    self._next_poll = self.now() + self._interval
                    self._poll()
                if threads.starved:  # async code needs a thread for the store, and this one is free
                    threads.help_out()
                with self._changed:
                    if signal.done:
                        break
                    job = self._due_timer() or (self.pick() if may_run() else None)
                    if job is None:
                        if self.now() >= end:
                            return False
                        deadlines = [each.deadline or 0.0 for each in self.timers]
                        ctrl_c.allowed(self.sleep_until, min(end, self._next_poll, *deadlines))
                if job is not None:
                    self.run(job)
                    if self.now() >= end:
                        return signal.done
            return True
        finally:
            signal.unwatch(wake)

    def _due_timer(self) -> Job | None:
        if self.timers:
            self.timers = [each for each in self.timers if not each.stop.done]
            first = min(self.timers, key=lambda each: each.deadline or 0.0, default=None)
            if first is not None and (first.deadline or 0.0) <= self.now():
                self.timers.remove(first)
                return first
        return None

    def pick(self) -> Job | None:
        if not self.ready:
            return None
        return self.ready.pop() if len(self._under_way) > _MOST_IN_ORDER else self.ready.popleft()

    def sleep_until(self, moment: float) -> None:
        """Wait until `moment`, or until another thread brings a job or sets the signal."""
        self._changed.wait(min(max(moment - self.now(), 0.0), 0.5))

    def run(self, job: Job) -> None:
        """Run a job. If Ctrl-C cuts it short, it is put back, in case no cancel takes it."""
        try:
            self._under_way.add(job)
            job.new_context().run(drive, job.run(self, chain=False))
        except BaseException:
            job.settle_for_less()
            self.start(job)
            raise
        finally:
            self._under_way.discard(job)
