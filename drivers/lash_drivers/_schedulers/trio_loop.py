"""trio's way to start, stop and wait."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from typing import Any

import trio

from lash_drivers._base.log import log
from lash_drivers._base.shutdown import is_shutdown
from lash_drivers._base.waiting import Nap, Signal
from lash_drivers._schedulers.loops import Loop, is_being_collected
from lash_drivers._schedulers.pool import threads
from lash_py import ConfigError


def _passes(error: BaseException) -> bool:
    return isinstance(error, trio.Cancelled) or is_shutdown(error)


class TrioLoop(Loop):
    def _bind(self) -> Callable[[], float]:
        try:
            self._token = trio.lowlevel.current_trio_token()
        except RuntimeError:
            raise ConfigError(
                "this runtime needs trio; under asyncio, use lash_drivers.asyncio"
            ) from None
        self._threads = trio.CapacityLimiter(math.inf)  # sessions never hold each other up
        self._stack = contextlib.AsyncExitStack()
        self._nursery: trio.Nursery | None = None
        return trio.lowlevel.current_clock().current_time

    def is_current(self) -> bool:
        return trio.lowlevel.in_trio_run() and trio.lowlevel.current_trio_token() is self._token

    def call_soon(self, fn: Callable[[], object]) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(fn)

    def spawn(self, work: Callable[[Callable[[], object]], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                with trio.CancelScope() as scope:
                    await work(scope.cancel)
            except BaseExceptionGroup as group:  # what a tool raised while it was being cancelled
                passing, others = group.split(_passes)
                if others:
                    log.error("an aborted job raised", exc_info=others)
                if passing:
                    raise passing from None

        if self._nursery is not None:
            self._nursery.start_soon(run, name="lash-py")
        else:  # after a fork, the runtime's block is the parent's
            trio.lowlevel.spawn_system_task(run, name="lash-py", context=copy_context())

    async def wait(self, signal: Signal[Any], timeout: float | None = None) -> bool:
        if signal.done:
            return True
        event = trio.Event()
        signal.watch(callback := partial(self.on_loop, event.set))
        try:
            with (
                contextlib.nullcontext() if timeout is None else trio.move_on_after(max(timeout, 0))
            ):
                await event.wait()
        finally:
            signal.unwatch(callback)
        return signal.done

    def nap(self) -> Nap:
        event = trio.Event()
        return partial(self.on_loop, event.set), event.wait()

    async def wait_shielded(
        self, signal: Signal[Any], grace: float | None = None, timeout: float | None = None
    ) -> None:
        # These bounds are on a thread's work, so a test's virtual clock must not cut them short.
        end = math.inf if timeout is None else time.monotonic() + timeout
        with trio.CancelScope(shield=True) if grace is None else contextlib.nullcontext():
            try:
                await self._wait_until(signal, end)
            except trio.Cancelled:
                with trio.CancelScope(shield=True):
                    await self._wait_until(signal, min(end, time.monotonic() + (grace or 0.0)))
                if not signal.done:  # otherwise the next checkpoint raises it again
                    raise

    async def _wait_until(self, signal: Signal[Any], end: float) -> None:
        while not signal.done and (left := end - time.monotonic()) > 0:
            await self.wait_for_thread(signal, None if left == math.inf else left)

    async def sleep(self, seconds: float) -> None:
        await trio.sleep(seconds)

    async def in_thread(self, fn: Callable[[], object]) -> None:
        try:  # on one of trio's threads, a tool can use `trio.from_thread`
            await trio.to_thread.run_sync(fn, abandon_on_cancel=True, limiter=self._threads)
        except RuntimeError:  # it was refused, since `fn` raises nothing
            await super().in_thread(fn)

    def _ask_for_threads(self) -> None:
        threads.retry()
        with contextlib.suppress(RuntimeError):  # trio's idle threads may be all that there are
            if threads.starved:
                trio.lowlevel.start_thread_soon(threads.help_out, lambda _: None)

    def is_interrupt(self, error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup):
            return error.subgroup(_passes) is not None
        return _passes(error) or is_being_collected(error)

    async def open(self) -> None:
        nursery = self._nursery = await self._stack.enter_async_context(trio.open_nursery())
        self._stack.callback(nursery.cancel_scope.cancel)

    async def join(self) -> None:
        # The block's own exception is not shown to the nursery, which would wrap it in a group.
        try:
            await self._stack.aclose()
        except BaseExceptionGroup as group:
            error: BaseException | None = group.subgroup(is_shutdown)
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            if error is not None:
                raise error from None
            raise
