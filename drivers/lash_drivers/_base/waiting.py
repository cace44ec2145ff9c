"""Waiting, written once for blocking and async use.

The drivers' core is coroutines that wait only through an `Io`. Under trio and asyncio they really
suspend. The sync driver's `Io` blocks instead, so `drive` runs them with no event loop.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from lash_drivers._base.log import log
from lash_drivers._base.shutdown import is_shutdown

T = TypeVar("T")

GRACE = 1.0
"""The seconds for which a caller that is leaving still waits, so that a sound store can finish."""


class Signal(Generic[T]):
    """A value or an exception that comes once, from any thread, to waiters on any driver."""

    __slots__ = ("_callbacks", "done", "error", "value")

    def __init__(self) -> None:
        self._callbacks: list[Callable[[], object]] = []
        self.done = False
        self.value: Any = None
        self.error: BaseException | None = None

    def set(self, value: T | None = None, error: BaseException | None = None) -> None:
        if not self.done:
            self.value, self.error, self.done = value, error, True
            self._fire()

    def watch(self, callback: Callable[[], object]) -> None:
        """Have `callback` called once this is set, which may be now."""
        self._callbacks.append(callback)
        if self.done:
            self._fire()

    def unwatch(self, callback: Callable[[], object]) -> None:
        if not self.done:
            try:  # noqa: SIM105 (this is on every wait's path)
                self._callbacks.remove(callback)
            except ValueError:
                pass

    def _fire(self) -> None:
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)  # atomic, so each is called once with no lock
            except IndexError:
                return
            try:
                callback()
            except BaseException as error:
                if is_shutdown(error):
                    self._fire()  # the others are owed their call
                    raise
                log.exception("a callback failed")

    def result(self) -> T:
        if self.error is not None:
            raise self.error
        value: T = self.value
        return value

    def capture(self, fn: Callable[..., T], *args: Any) -> None:
        """Set this to the outcome of a call."""
        try:
            value = fn(*args)
        except BaseException as error:
            self.set(error=error)
        else:
            self.set(value)


class Io(Protocol):
    """How the current thread or task waits.

    A reader waits for each delta, so an `Io` may also have a cheaper way to do that. Its `nap()`
    gives a `Nap` for less than `signal_nap` takes. Its `doze(watch)` gives `watch` a `Wake`, and
    blocks until that is called; or else it does nothing.
    """

    is_async: bool

    async def wait(self, signal: Signal[Any], timeout: float | None = None) -> bool:
        """Wait for a signal, and say whether it came."""

    async def call(self, fn: Callable[..., Any], is_async: bool, *args: Any) -> Any:
        """Run the user's code, which may block or hang."""

    async def blocking(self, fn: Callable[..., T], *args: Any) -> T:
        """Run the library's own blocking code to its end, even if the caller is cancelled."""

    async def for_caller(self, fn: Callable[[], T], patience: float | None = None) -> Signal[T]:
        """Do as `blocking` for a caller, who may leave: after `patience`, or soon after a cancel.

        The work goes on all the same. The outcome is not `done` if the caller has left it.
        """

    def for_code(self, is_async: bool) -> Io:
        """Give the way in which the user's code waits, once `call` is running it."""

    def is_interrupt(self, error: BaseException) -> bool:
        """Say whether an exception stops a job's worker, rather than being the job's failure."""


Wake: TypeAlias = Callable[[], object]
"""What any thread may call to end a wait."""

Nap: TypeAlias = tuple[Wake, Awaitable[object]]
"""A wait, after what ends it."""


def signal_nap(io: Io) -> Nap:
    woken: Signal[None] = Signal()
    return woken.set, io.wait(woken)


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose `Io` blocks, so that it never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        value: T = stop.value
        return value
    coroutine.close()
    raise AssertionError("a coroutine suspended under a blocking Io")
