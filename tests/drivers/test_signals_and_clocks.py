"""A signal handler can close or cancel wherever it lands, and time-outs ignore the wall clock."""

import asyncio
import contextlib
import gc
import importlib
import os
import signal
import sys
import time
from functools import partial

import anyio
import pytest
import trio

from lash_drivers import (
    Agent,
    Host,
    Performer,
    RuntimeClosed,
    SqliteStore,
    StoredSession,
    ToolContext,
    Work,
    tool,
)
from lash_drivers._schedulers import handlers
from lash_drivers.sync import Runtime
from lash_drivers.testing import FunctionModel, ScriptedTurn
from lash_py import AssistantMessage, Limits, ToolCall, effects, events, replay
from tests.support.behaviour import outcomes, scripted, texts
from tests.support.drivers import PATIENCE


@pytest.fixture
def signalling(tmp_path, monkeypatch):
    """Gives a store whose next write is interrupted, with its locks taken, by this handler."""

    def make(handler):
        store = SqliteStore(tmp_path / "s.db")
        real = store._write_all

        def write(db, batch):
            store._write_all = real
            signal.raise_signal(signal.SIGTERM)
            return real(db, batch)

        store._write_all = write
        signal.signal(signal.SIGTERM, lambda *_: handler())
        return stores.append(store) or store

    monkeypatch.setattr(handlers, "_PATIENCE", 0.01)
    before, stores = signal.getsignal(signal.SIGTERM), []
    yield make
    signal.signal(signal.SIGTERM, before)
    stores[0].close()


@pytest.mark.parametrize("workers", [None, 0])
def test_a_handler_can_close_the_runtime_in_the_middle_of_a_commit(signalling, gate, workers):
    store = signalling(lambda: runtime.close())
    agent = Agent(FunctionModel(lambda request: AssistantMessage([ToolCall("unknown")])))
    agent = agent.replace(limits=Limits(max_model_calls=None))
    with Runtime(agent, store=store, workers=workers) as runtime, pytest.raises(RuntimeClosed):
        runtime.session("s").run("Go.")
    store.release(store.acquire("s"))
    assert replay(StoredSession(store, "s").recording()).ok


def test_a_handler_can_close_a_host_in_the_middle_of_a_commit(signalling):
    store = signalling(lambda: host.close())
    with Host(scripted(), store=store, session_id="s") as host:
        host.send(events.Prompted("Go."), now=0)
    store.release(store.acquire("s"))
    assert texts(StoredSession(store, "s").machine.messages) == ["Go."]


@pytest.mark.skipif(os.name == "nt", reason="an event loop gets no SIGTERM there")
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_loop_that_gets_the_signal_in_a_commit_can_leave_its_block(
    backend, tmp_path, gate, lash_sync_runtime
):
    class Signalling(SqliteStore):
        def commit(self, lease, commit):
            if not signalled:
                signalled.append(os.kill(os.getpid(), signal.SIGTERM))
                gate.hold()
            super().commit(lease, commit)

    async def main():
        with anyio.open_signal_receiver(signal.SIGTERM) as signals:
            module = importlib.import_module(f"lash_drivers.{backend}")
            runtime = module.Runtime(agent, store=store)
            async with anyio.create_task_group() as group, runtime:
                group.start_soon(run, await runtime.session("s"))
                await anext(signals)
                gate.open()

    async def run(session):
        with contextlib.suppress(RuntimeClosed):
            await session.run("Go.")

    agent, signalled = scripted(ScriptedTurn().text("Done.")), []
    with Signalling(tmp_path / "s.db") as store:
        anyio.run(main, backend=backend)
    session = lash_sync_runtime(agent, store=tmp_path / "s.db").session("s")
    assert session.wait_idle(timeout=PATIENCE)
    assert texts(session.messages) == ["Go.", "Done."]


def test_a_handler_can_cancel_in_the_middle_of_a_commit(signalling, gate):
    store = signalling(lambda: session.cancel())
    with Runtime(
        scripted(ScriptedTurn().tool_call("hold"), tools=[gate.hold]), store=store
    ) as runtime:
        session = runtime.session()
        assert session.run("Go.").status == "cancelled"


def stop(number, frame):
    sys.exit(7)


def stop_once(*_):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise SystemExit(7)


def stop_without_arguments(number, frame):
    del number, frame
    sys.exit(7)


class Service:
    def stop(self, code, number, _):
        for _ in range(2):
            gc.collect(0)
        sys.exit(code)


def with_no_workers(agent, store):
    with Runtime(agent, store=store, workers=0) as runtime:
        (session := runtime.session("s")).send("Go.")
        session.wait_idle()


def on_a_host(agent, store):
    with Host(agent, store=store, session_id="s") as host:
        host.send(events.Prompted("Go."), now=0)
        while polled := host.poll(now=0):
            for work in (each for each in polled if type(each) is Work):
                work.run()


def on_a_loop(backend, agent, store):
    async def main():
        module = importlib.import_module(f"lash_drivers.{backend}")
        async with module.Runtime(agent, store=store) as runtime:
            await (session := await runtime.session("s")).send("Go.")
            await session.wait_idle()

    asyncio.run(main()) if backend == "asyncio" else trio.run(main)


def pay() -> None:
    signal.raise_signal(signal.SIGTERM)


async def pay_async() -> None:
    pay()


async def pay_in_a_child() -> None:
    async with anyio.create_task_group() as group:
        group.start_soon(pay_async)


@pytest.mark.parametrize(
    "handler",
    [
        stop,
        stop_once,
        partial(lambda code, *_: sys.exit(code), 7),
        stop_without_arguments,
        partial(Service().stop, 7),
    ],
)
@pytest.mark.parametrize(
    ("serve", "fn"),
    [
        (with_no_workers, pay),
        (on_a_host, pay),
        *(
            (partial(on_a_loop, backend), fn)
            for backend in ("asyncio", "trio")
            for fn in (pay_async, pay_in_a_child)
        ),
    ],
)
def test_a_handler_s_exit_that_lands_in_a_tool_ends_the_process_and_not_just_the_call(
    lash_sync_runtime, tmp_path, handler, serve, fn
):
    agent = scripted(ScriptedTurn().tool_call("pay").text("Done."), tools=[tool(fn, name="pay")])
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(SystemExit, match="7"):
            serve(agent, tmp_path / "s.db")
    finally:
        signal.signal(signal.SIGTERM, before)
    gc.collect()  # asyncio logs a task that raised as it is collected, which no other test expects
    session = lash_sync_runtime(agent, store=tmp_path / "s.db").session("s")
    assert session.wait_idle(timeout=PATIENCE)
    assert (texts(session.messages)[-1], outcomes(session)) == ("Done.", ["interrupted"])


@pytest.mark.parametrize(
    ("handler", "arguments"), [(stop, (0, None)), (lambda *_: sys.exit(7), ())]
)
def test_a_tool_that_calls_a_handler_itself_fails_only_its_call(
    lash_sync_runtime, handler, arguments
):
    work = tool(lambda: handler(*arguments), name="work")
    agent = scripted(ScriptedTurn().tool_call("work").text("Done."), tools=[work])
    session = lash_sync_runtime(agent, workers=0).session()
    before = signal.signal(signal.SIGTERM, handler)
    try:
        assert (session.run("Go.").text, outcomes(session)) == ("Done.", ["failed"])
    finally:
        signal.signal(signal.SIGTERM, before)


def logged(fn):
    return lambda *args: fn(*args)


def die(message):
    caller = sys._getframe(1)
    sys.exit(f"line {caller.f_lineno}: {message}")


@pytest.mark.parametrize("exits", [die, logged(sys.exit)])
def test_so_does_an_exit_that_only_looks_like_a_handler_s(lash_sync_runtime, exits):
    work = tool(lambda: exits("no such file"), name="work")
    agent = scripted(ScriptedTurn().tool_call("work").text("Done."), tools=[work])
    session = lash_sync_runtime(agent, workers=0).session()
    before = signal.signal(signal.SIGTERM, logged(stop))
    try:
        assert (session.run("Go.").text, outcomes(session)) == ("Done.", ["failed"])
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(
    ("handler", "error"), [(stop, SystemExit), (signal.default_int_handler, KeyboardInterrupt)]
)
def test_a_performer_lets_a_signal_through_too(handler, error):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with Performer(scripted(tools=[pay])) as does, pytest.raises(error):
            does.perform(effects.CallTool(1, ToolCall("pay")))
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.not_on_host("its clock is its loop's")
@pytest.mark.parametrize(
    ("step", "timeout", "outcome"), [(-3600, 0.05, "timeout"), (3600, 600, "null")]
)
def test_a_step_of_the_wall_clock_moves_no_time_out(
    concurrent, gate, monkeypatch, step, timeout, outcome
):
    def work() -> None:
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + step)
        if outcome == "timeout":
            gate.hold()

    turn = ScriptedTurn().tool_calls(("work", {}), ("wake", {})).text("Done.")
    wake = tool(lambda: None, name="wake", timeout=300, serial=True)  # a new timer wakes the clock
    session = concurrent.session(scripted(turn, tools=[tool(work, timeout=timeout), wake]))
    session.send("Go.")
    assert session.wait_idle(timeout=PATIENCE)
    assert outcomes(session) == [outcome, "null"]


@pytest.mark.parametrize(
    ("step", "timeout", "outcome"), [(-3600, 0.05, "timeout"), (3600, 600, "null")]
)
def test_nor_does_it_with_no_workers(lash_sync_runtime, monkeypatch, step, timeout, outcome):
    def work(ctx: ToolContext) -> None:
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + step)
        ctx.wait_cancelled(PATIENCE if outcome == "timeout" else 0)  # timers fire only in a wait

    turn = ScriptedTurn().tool_call("work").text("Done.")
    agent = scripted(turn, tools=[tool(work, timeout=timeout)])
    session = lash_sync_runtime(agent, workers=0).session()
    assert (session.run("Go.").text, outcomes(session)) == ("Done.", [outcome])


def test_with_no_workers_wait_idle_returns_between_jobs_when_its_time_is_up():
    model = FunctionModel(lambda request: AssistantMessage([ToolCall("unknown")]))
    with Runtime(Agent(model, limits=Limits(max_model_calls=None)), workers=0) as runtime:
        session = runtime.session()
        session.send("Never end.")
        assert not session.wait_idle(timeout=0.01)
