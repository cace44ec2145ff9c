"""Every driver behind the sync driver's API, so that one test body runs on them all.

An async runtime lives on an event loop in a thread of its own. Each call goes to that loop, and
the test's thread waits for it. `start(fn, *args)` runs a blocking call in the background.
"""

import contextlib
import importlib
import inspect
from concurrent.futures import Future
from threading import Thread

from anyio.from_thread import start_blocking_portal

from lash_drivers import sync

DRIVERS = ["sync", "trio", "asyncio"]
PATIENCE = 20  # seconds after which a wait is taken for a hang


def start(fn, *args, **options):
    """Call `fn` on a thread, and give the future of its outcome."""
    future = Future()

    def run():
        try:
            future.set_result(fn(*args, **options))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def until(steps, kind, where=lambda item: True):
    """Read steps up to the first whose item is a `kind` that meets `where`, and give the item."""
    return next(step.item for step in steps if isinstance(step.item, kind) and where(step.item))


class Blocking:
    """Makes an async runtime, session, stream or subscription look like the sync one."""

    def __init__(self, portal, inner):
        self._portal = portal
        self.inner = inner

    def _call(self, fn, *args, **options):
        async def call():
            value = fn(*args, **options)
            return await value if inspect.isawaitable(value) else value

        value = self._portal.call(call)
        is_async = type(value).__name__ in ("AsyncSession", "AsyncStream", "AsyncSubscription")
        return Blocking(self._portal, value) if is_async else value

    def __getattr__(self, name):
        value = getattr(self.inner, name)
        if not inspect.ismethod(value):
            return value
        return lambda *args, **options: self._call(value, *args, **options)

    def __enter__(self):
        self._call(self.inner.__aenter__)
        return self

    def __exit__(self, *exception):
        self._call(self.inner.__aexit__, *exception)

    def __iter__(self):
        return self

    def __next__(self):
        if (step := self._call(anext, self.inner, None)) is None:
            raise StopIteration
        return step


class BlockingRuntime(Blocking):
    def __init__(self, backend, agent, options):
        module = importlib.import_module(f"lash_drivers.{backend}")
        with contextlib.ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal(backend))
            runtime = portal.wrap_async_context_manager(module.Runtime(agent, **options))
            super().__init__(portal, stack.enter_context(runtime))
            self._stack = stack.pop_all()

    def close(self):
        self._stack.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class Driver:
    """Opens runtimes of one driver, and closes those that the test leaves open."""

    def __init__(self, name):
        self.name = name
        self._runtimes = []

    def runtime(self, agent, **options):
        if self.name == "sync":
            runtime = sync.Runtime(agent, **options)
        else:
            runtime = BlockingRuntime(self.name, agent, options)
        self._runtimes.append(runtime)
        return runtime

    def session(self, agent, id="s", **options):
        """Open a runtime with these options, and a session in it."""
        return self.runtime(agent, **options).session(id)

    def close(self):
        for runtime in reversed(self._runtimes):
            runtime.close()
