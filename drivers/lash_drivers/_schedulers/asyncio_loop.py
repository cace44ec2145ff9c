"""asyncio's way to start, stop and wait."""

from __future__ import annotations

import asyncio
import contextlib
import math
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from threading import get_ident
from typing import Any

from lash_drivers._base.shutdown import is_shutdown
from lash_drivers._base.waiting import Nap, Signal
from lash_drivers._schedulers import exits
from lash_drivers._schedulers.loops import Loop, is_being_collected
from lash_py import ConfigError

GRACE_SECONDS = 2.0
"""How long closing waits for async tools that do not give in to their cancellation."""


class AsyncioLoop(Loop):
    def _bind(self) -> Callable[[], float]:
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise ConfigError(
                "this runtime needs asyncio; under trio, use lash_drivers.trio"
            ) from None
        self._tasks: set[asyncio.Task[None]] = set()
        exits.contain(self._loop)
        return self._loop.time

    def is_current(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def call_soon(self, fn: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(fn)

    def spawn(self, work: Callable[[Callable[[], object]], Awaitable[None]]) -> None:
        async def run() -> None:
            if has_factory:  # an eager task would run inside a commit
                await asyncio.sleep(0)
            await work(task.cancel)

        has_factory = self._loop.get_task_factory() is not None
        task = self._loop.create_task(run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def wait(self, signal: Signal[Any], timeout: float | None = None) -> bool:
        if signal.done:
            return True
        future = self._loop.create_future()
        signal.watch(wake := partial(self._wake, future))
        timer = None if timeout is None else self._loop.call_later(timeout, wake)
        try:
            await future
        finally:
            signal.unwatch(wake)
            if timer is not None:
                timer.cancel()
        return signal.done

    def nap(self) -> Nap:
        future = self._loop.create_future()
        return partial(self._wake, future), future

    def _wake(self, future: asyncio.Future[None]) -> None:
        if get_ident() != self._thread:
            self.call_soon(partial(_resolve, future))
        elif not future.done():
            future.set_result(None)

    async def wait_shielded(
        self, signal: Signal[Any], grace: float | None = None, timeout: float | None = None
    ) -> None:
        cancelled = None
        end = None if timeout is None else self.now() + timeout
        # anyio, if the caller uses it, would cancel again on every pass of the loop.
        anyio = sys.modules.get("anyio")
        while not signal.done and (end is None or self.now() < end):
            try:
                with (
                    anyio.CancelScope(shield=True)
                    if anyio and cancelled
                    else contextlib.nullcontext()
                ):
                    await self.wait_for_thread(signal, None if end is None else end - self.now())
            except asyncio.CancelledError as error:
                if grace is not None and cancelled is None:
                    end = min(self.now() + grace, end or math.inf)
                cancelled = error
        if cancelled is not None:
            raise cancelled

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def is_interrupt(self, error: BaseException) -> bool:
        if isinstance(error, asyncio.CancelledError):  # a tool may raise one of its own
            task = asyncio.current_task()
            return task is None or task.cancelling() > 0
        return _has_shutdown(error) or is_being_collected(error)

    def _is_stray(self, error: BaseException) -> bool:
        # Any code can cancel any task, and a loop that Ctrl-C has stopped may be run again.
        return isinstance(error, asyncio.CancelledError) or _has_shutdown(error)

    async def open(self) -> None:
        pass

    async def join(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=GRACE_SECONDS)


def _has_shutdown(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):  # anyio's task groups wrap even these
        return error.subgroup(is_shutdown) is not None
    return is_shutdown(error)


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
