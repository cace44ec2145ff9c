"""A time-out, a cancel and a close hold while the code that sets a session up hangs."""

import asyncio
import contextvars
import threading

import anyio
import pytest

from lash_drivers import (
    Agent,
    Hooks,
    MemoryStore,
    RuntimeClosed,
    StoredMachine,
    ToolProvider,
    sync,
)
from lash_drivers import asyncio as on_asyncio
from lash_drivers import trio as on_trio
from lash_drivers._api import session as api
from lash_drivers.testing import FunctionModel
from lash_py import TurnResult, events
from tests.support.behaviour import echo, texts
from tests.support.drivers import PATIENCE, start, until

RUNTIMES = {"asyncio": on_asyncio.Runtime, "trio": on_trio.Runtime}
ECHO = Agent(FunctionModel(echo))
runtimes_only = pytest.mark.not_on_host("a setup is work that its loop runs")


class Provider(ToolProvider):
    def __init__(self, open=int, list=int):
        self.open, self._list = open, list

    def manifests(self):
        self._list()
        return ()

    def contract(self, name): ...

    def execute(self, name, arguments, context): ...


def awaiting(hold):
    async def deps(*_):
        await anyio.to_thread.run_sync(hold, abandon_on_cancel=True)

    return {"agent": ECHO, "deps": deps}


HANGS = {
    "agent": lambda hold: {"agent": lambda *_: hold() and ECHO},
    "deps": lambda hold: {"agent": ECHO, "deps": lambda *_: hold()},
    "async deps": awaiting,
    "instructions": lambda hold: {"agent": ECHO.replace(instructions=lambda *_: hold())},
    "open": lambda hold: {"agent": ECHO.replace(tools=[Provider(open=hold)])},
    "list": lambda hold: {"agent": ECHO.replace(tools=[Provider(list=hold)])},
}


@pytest.fixture(params=list(HANGS))
def hanging(request, gate, monkeypatch):
    """A runtime's arguments. The store's session `s` has a turn that nobody is running."""
    monkeypatch.setattr(api, "GRACE", 0.05)
    return HANGS[request.param](gate.hold) | {"store": unfinished()}


def unfinished(kind=MemoryStore):
    with StoredMachine(store := kind(), "s", ECHO.spec) as stored:
        stored.handle(events.Prompted("Hi."), now=0)
    return store


def promptly(fn, *args, **options):
    return start(fn, *args, **options).result(PATIENCE)


def test_wait_idle_keeps_its_time_out_and_the_turn_goes_on_afterwards(driver, hanging, gate):
    session = driver.runtime(**hanging).session("s")
    assert not promptly(session.wait_idle, timeout=0.01)
    gate.reached()
    with session.subscribe() as steps:
        gate.open()
        assert promptly(until, steps, TurnResult).text == "Hi."


def test_callers_that_time_out_share_one_setup(driver, gate, monkeypatch):
    monkeypatch.setattr(api, "GRACE", 0.01)
    asked = []
    runtime = driver.runtime(ECHO, store=unfinished(), deps=lambda *_: asked.append(gate.hold()))
    session = runtime.session("s")
    assert not any(promptly(session.wait_idle, timeout=0) for _ in range(3))
    gate.open()
    assert (session.wait_idle(timeout=PATIENCE), asked) == (True, ["released"])


@runtimes_only
def test_an_idle_session_is_found_idle(driver, hanging):
    with StoredMachine(hanging["store"], "idle", ECHO.spec):
        pass
    assert promptly(driver.runtime(**hanging).session("idle").wait_idle, timeout=0)


@runtimes_only
def test_a_cancel_takes_effect(driver, hanging, gate):
    session = driver.runtime(**hanging).session("s")
    promptly(session.cancel)
    assert session.is_idle
    gate.open()
    assert session.wait_idle(timeout=PATIENCE)
    assert "Hi." not in texts(session.messages)[1:]


@runtimes_only
def test_no_hook_runs_without_its_deps(driver, gate, monkeypatch):
    monkeypatch.setattr(api, "GRACE", 0.01)
    seen = []
    agent = ECHO.replace(hooks=Hooks(after_turn=lambda ctx, result: seen.append(ctx.deps)))
    session = driver.runtime(agent, store=unfinished(), deps=lambda *_: gate.hold()).session("s")
    promptly(session.cancel)
    gate.open()
    session.run("Again.")
    assert seen == ["released"]


def test_a_close_releases_wait_idle_and_leaves_the_turn_resumable(driver, hanging, gate):
    with driver.runtime(**hanging) as runtime:
        waiting = start(runtime.session("s").wait_idle, timeout=2 * PATIENCE)
        gate.reached()
    assert isinstance(waiting.exception(PATIENCE), RuntimeClosed)
    assert driver.session(ECHO, store=hanging["store"]).resume().text == "Hi."


@pytest.mark.parametrize("backend", RUNTIMES)
def test_a_caller_s_own_deadline_holds_and_its_prompt_never_runs(backend, hanging, gate):
    async def main():
        async with RUNTIMES[backend](**hanging) as runtime:
            session = await runtime.session("s")
            for call in session.wait_idle, lambda: session.run("Late."), runtime.session:
                with anyio.move_on_after(0.01) as scope:
                    await call()
                assert scope.cancelled_caught
            gate.open()
            assert await session.wait_idle()
            return texts(session.messages)

    assert promptly(anyio.run, main, backend=backend) == ["Hi.", "Hi."]


@pytest.mark.parametrize("workers", [None, 0])
def test_a_close_cuts_an_async_setup_short_for_a_blocking_caller(workers):
    async def deps(*_):
        began.set()
        await asyncio.Event().wait()

    began = threading.Event()
    with sync.Runtime(ECHO, store=unfinished(), deps=deps, workers=workers) as runtime:
        running = start(runtime.session("s").run, "Again.")
        assert began.wait(PATIENCE)
    assert isinstance(running.exception(PATIENCE), RuntimeClosed)


@runtimes_only
def test_wait_idle_lends_a_setup_its_variables_and_raises_its_error(driver):
    def deps(*_):
        raise LookupError(user.get())

    (user := contextvars.ContextVar("user")).set("ada")
    session = driver.runtime(ECHO, store=unfinished(), deps=deps).session("s")
    for _ in range(2):
        with pytest.raises(LookupError, match="ada"):
            session.wait_idle(timeout=PATIENCE)


def test_with_no_workers_a_setup_stays_on_the_caller_s_thread():
    ran = []

    def deps(*_):
        ran.append(threading.current_thread())

    with sync.Runtime(ECHO, store=unfinished(), deps=deps, workers=0) as runtime:
        assert runtime.session("s").wait_idle(timeout=PATIENCE)
    assert ran == [threading.current_thread()]


def test_a_setup_that_ends_in_the_middle_of_a_cancel_still_serves_its_caller(gate):
    class Store(MemoryStore):
        def commit(self, lease, commit):
            if threading.current_thread() is canceller:
                gate.open()
                assert is_set_up.wait(PATIENCE)
            super().commit(lease, commit)

        def get_blob(self, *args):  # a prompt's attachments are checked once its setup is over
            is_set_up.set()
            return super().get_blob(*args)

    canceller, is_set_up = None, threading.Event()
    with sync.Runtime(lambda *_: gate.hold() and ECHO, store=unfinished(Store)) as runtime:
        session = runtime.session("s")
        prompt = ["Again.", session.attach(b"x", "text/plain")]
        is_set_up.clear()
        running = start(session.run, prompt)
        gate.reached()
        canceller = threading.current_thread()
        session.cancel()
        assert running.result(PATIENCE).status == "completed"
