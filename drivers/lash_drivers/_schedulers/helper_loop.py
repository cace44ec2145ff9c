"""The asyncio loop, on a thread of its own, on which the sync driver runs async tools."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

import sniffio

from lash_drivers._base.errors import RuntimeClosed
from lash_drivers._base.log import log
from lash_drivers._base.waiting import Signal
from lash_drivers._schedulers.asyncio_loop import GRACE_SECONDS, AsyncioLoop
from lash_drivers._schedulers.pool import RETRY_SECONDS, Pool, threads
from lash_py import ConfigError

T = TypeVar("T")

_START_SECONDS = 30.0
_SHARED_THREAD = (
    "async code needs a thread of its own for its loop, and this one already runs a loop. Under "
    "gevent, patch with `thread=False`, or make the tools and hooks plain functions"
)


class _DaemonExecutor(ThreadPoolExecutor):
    """For tools' `asyncio.to_thread`. The usual executor's threads are joined at exit."""

    def __init__(self) -> None:
        super().__init__()
        self._pool = Pool()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        self._pool.run(run)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.close()


class HelperLoop:
    """`run_on_thread` is given the function that runs the loop until it closes."""

    PATIENCE = GRACE_SECONDS + 1

    def __init__(self, run_on_thread: Callable[[Callable[[], None]], object]) -> None:
        self._closing: Signal[None] = Signal()
        started: Future[AsyncioLoop] = Future()
        run_on_thread(partial(self._serve, started))
        end = time.monotonic() + _START_SECONDS
        while not wait([started], RETRY_SECONDS).done:
            if time.monotonic() >= end:
                self._closing.set()
                raise ConfigError("the system has no thread for the loop that runs async code")
            threads.retry()  # under a `Host`, or with no workers, nobody else asks again
        self.io = started.result()

    def _serve(self, started: Future[AsyncioLoop]) -> None:
        async def main() -> None:
            asyncio.get_running_loop().set_default_executor(_DaemonExecutor())
            started.set_result(io := AsyncioLoop())
            while not self._closing.done:  # a tool may cancel every task that it finds
                with contextlib.suppress(asyncio.CancelledError):
                    await io.wait(self._closing)
            await io.close()

        if asyncio._get_running_loop() is not None:
            started.set_exception(ConfigError(_SHARED_THREAD))
            return
        # Tools get their caller's context variables, in which anyio may have named trio.
        sniffio.thread_local.name = "asyncio"
        try:
            with asyncio.Runner() as runner:
                task = runner.get_loop().create_task(main())
                while not task.done():
                    # asyncio lets these two out of a tool's own task or callback, and stops.
                    try:
                        runner.get_loop().run_until_complete(task)
                    except (SystemExit, KeyboardInterrupt):
                        log.exception("a task or a callback of an async tool raised")
        finally:
            sniffio.thread_local.name = None

    def start(
        self, fn: Callable[[], Awaitable[Any]], context: Context, stop: Signal[None] | None
    ) -> Signal[Any]:
        """Run `fn` as a task that `stop` cancels, and give the signal for its outcome."""
        outcome: Signal[Any] = Signal()

        async def run(cancel: Callable[[], object]) -> None:
            try:
                if stop is not None:
                    stop.watch(partial(self.io.on_loop, cancel))
                    if stop.done:
                        raise asyncio.CancelledError
                outcome.set(await fn())
            except BaseException as error:
                outcome.set(error=closed() if self._closing.done else error)
            if os.getpid() != pid:  # the tool forked, and the loop's sockets are the parent's
                os._exit(
                    int(
                        outcome.error is not None
                        and getattr(outcome.error, "code", 1) not in (0, None)
                    )
                )

        pid = os.getpid()
        closed = RuntimeClosed if stop is None else asyncio.CancelledError  # a caller, or a job
        self._closing.watch(end := lambda: outcome.set(error=closed()))
        outcome.watch(lambda: self._closing.unwatch(end))
        self.io.call_soon(partial(context.run, self.io.spawn, run))
        return outcome

    def close(self) -> None:
        self._closing.set()
