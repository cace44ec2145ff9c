"""One blocking face for the three drivers, so that each command is written once.

An async driver's loop runs on a thread of its own. The main thread is then free to read the
keyboard, and Ctrl-C means the same under every driver.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from lash_drivers import Agent
from lash_drivers.stores import Store
from lash_py import Step, TurnResult

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal


class Driver:
    """The sync driver. Sessions are typed `Any`, since each driver has its own class."""

    def __init__(self, name: str) -> None:
        self._runtime = import_module(f"lash_drivers.{name}").Runtime

    def runtime(self, agent: Agent[Any], store: Store) -> AbstractContextManager[Any]:
        runtime: AbstractContextManager[Any] = self._runtime(agent, store=store)
        return runtime

    def call(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Call a method of a runtime or a session, from any thread but the loop's."""
        return method(*args, **options)

    def follow(self, stream: Callable[[], Any], on_step: Callable[[Step], None]) -> TurnResult[Any]:
        """Open a stream, pass on its steps and give its result. An exception abandons it."""
        with stream() as steps:
            for step in steps:
                on_step(step)
        result: TurnResult[Any] = steps.result
        return result


class _AsyncDriver(Driver):
    def __init__(self, name: str, portal: BlockingPortal) -> None:
        super().__init__(name)
        self._portal = portal

    def runtime(self, agent: Agent[Any], store: Store) -> AbstractContextManager[Any]:
        return self._portal.wrap_async_context_manager(self._runtime(agent, store=store))

    def call(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return self._portal.call(partial(method, *args, **options))

    def follow(self, stream: Callable[[], Any], on_step: Callable[[Step], None]) -> TurnResult[Any]:
        async def read() -> TurnResult[Any]:
            async with stream() as steps:
                async for step in steps:
                    on_step(step)
            result: TurnResult[Any] = steps.result
            return result

        reading = self._portal.start_task_soon(read)
        try:
            return cast(TurnResult[Any], reading.result())
        finally:
            reading.cancel()


@contextmanager
def open_driver(name: str) -> Iterator[Driver]:
    if name == "sync":
        yield Driver(name)
        return
    from anyio.from_thread import start_blocking_portal

    with start_blocking_portal(name) as portal:
        yield _AsyncDriver(name, portal)
