"""Few threads, or none to be had: work waits for one, runs once, and every turn ends."""

import threading
from collections import Counter

import anyio
import pytest

from lash_drivers import (
    Agent,
    AsyncToolContext,
    Host,
    MemoryStore,
    StoredMachine,
    ToolContext,
    Work,
    sync,
    tool,
)
from lash_drivers import asyncio as on_asyncio
from lash_drivers import trio as on_trio
from lash_drivers._schedulers import slots
from lash_drivers.testing import FunctionModel
from lash_py import AssistantMessage, ConfigError, ToolCall, events
from tests.support.behaviour import outcomes
from tests.support.drivers import PATIENCE
from tests.support.loop import Loop

RUNTIMES = {"asyncio": on_asyncio.Runtime, "trio": on_trio.Runtime}


def shop(fn):
    def reply(request):
        is_prompt = request.messages[-1].text == "Pay."
        return AssistantMessage([ToolCall("pay", "{}")] if is_prompt else "Done.")

    return Agent(FunctionModel(reply), tools=[tool(fn, name="pay")])


@pytest.fixture
def allow(monkeypatch):
    """Has the system refuse a thread beyond so many more."""

    def limit(count):
        real, started = threading.Thread.start, []

        def start(thread):
            if sum(each.is_alive() for each in started) >= count:
                raise RuntimeError("can't start new thread")
            real(thread)
            started.append(thread)

        monkeypatch.setattr(threading.Thread, "start", start)

    return limit


def tools(paid):
    def plain(ctx: ToolContext) -> str:
        paid[ctx.session_id] += 1
        return "paid"

    def waiting(ctx: ToolContext) -> str:
        ctx.complete("May I?")
        return plain(ctx)

    async def awaiting(ctx: AsyncToolContext) -> str:
        await ctx.complete("May I?")
        return plain(ctx)

    def delegating(ctx: ToolContext) -> str:
        if ctx.task is not None:
            return waiting(ctx)
        with ctx.start_run("agent", "Pay.") as child:
            child.result()
        return "paid"

    return {"delegating": delegating, "plain": plain, "waiting": waiting, "awaiting": awaiting}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "waiting", "awaiting", "delegating"])
@pytest.mark.parametrize(("threads", "workers"), [(2, None), (4, None), (6, None), (1, 0)])
def test_with_threads_refused_each_sync_call_runs_once(allow, tmp_path, kind, threads, workers):
    allow(threads)
    agent = shop(tools(paid := Counter())[kind])
    with sync.Runtime(agent, store=tmp_path / "s.db", workers=workers) as runtime:
        sessions = [runtime.session() for _ in range(24)]
        for session in sessions:
            session.send("Pay.")
        assert [session.resume().text for session in sessions] == ["Done."] * 24
        assert [outcomes(session) for session in sessions] == [["paid"]] * 24
    assert set(paid.values()) == {1}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "waiting", "delegating"])
@pytest.mark.parametrize("backend", RUNTIMES)
def test_with_threads_refused_each_async_call_runs_once(allow, tmp_path, kind, backend):
    async def main():
        async with RUNTIMES[backend](agent, store=tmp_path / "s.db") as runtime:
            sessions = [await runtime.session() for _ in range(24)]
            async with anyio.create_task_group() as group:
                for session in sessions:
                    group.start_soon(session.run, "Pay.")
            return [outcomes(session) for session in sessions]

    agent = shop(tools(paid := Counter())[kind])
    allow(3)
    assert anyio.run(main, backend=backend) == [["paid"]] * 24
    assert set(paid.values()) == {1}


@pytest.mark.slow
@pytest.mark.parametrize("backend", RUNTIMES)
def test_with_threads_refused_each_call_that_a_host_hands_out_runs_once(allow, backend):
    async def serve(host):
        with host:
            host.send(events.Prompted("Pay."), now=0)
            while not host.is_idle:
                for item in host.poll(now=0):
                    if isinstance(item, Work):
                        await item.run_async()

    async def main():
        async with anyio.create_task_group() as group:
            for host in hosts:
                group.start_soon(serve, host)

    agent = shop(tools(paid := Counter())["plain"])
    hosts = [Host(agent) for _ in range(24)]
    allow(2)
    anyio.run(main, backend=backend)
    assert ([outcomes(host) for host in hosts], set(paid.values())) == ([["paid"]] * 24, {1})


@pytest.fixture
def refused_at_first(monkeypatch):
    def start(thread):
        if thread.name == "lash-py" and next(refusals, False):
            raise RuntimeError("can't start new thread")
        real(thread)

    real, refusals = threading.Thread.start, iter([True] * 3)
    monkeypatch.setattr(threading.Thread, "start", start)


@pytest.mark.slow
def test_an_async_tool_waits_for_a_thread_that_is_refused_at_first(anywhere, refused_at_first):
    session = anywhere.session(shop(tools(paid := Counter())["awaiting"]))
    assert (session.run("Pay.").text, outcomes(session), paid) == ("Done.", ["paid"], {"s": 1})


def test_so_does_one_that_a_host_s_loop_runs_itself(refused_at_first):
    async def pay() -> str:
        return "paid"

    looping = Loop(shop(pay))
    with looping.host as host:
        assert (looping.run("Pay.").text, outcomes(host)) == ("Done.", ["paid"])


class Crowd:
    """A tool that counts how many are in it at once, and lets them go when it is `full`."""

    def __init__(self, full):
        self.most, self._inside = 0, 0
        self._barrier, self._lock = threading.Barrier(full), threading.Lock()

    def enter(self) -> None:
        with self._lock:
            self._inside += 1
            self.most = max(self.most, self._inside)
        self._barrier.wait(PATIENCE)
        with self._lock:
            self._inside -= 1


@pytest.mark.not_on_host("the loop has the threads")
def test_workers_bounds_the_threads_at_work(driver):
    runtime = driver.runtime(shop((crowd := Crowd(2)).enter), workers=2)
    sessions = [runtime.session() for _ in range(8)]
    for session in sessions:
        session.send("Pay.")
    assert all(session.wait_idle(timeout=PATIENCE) for session in sessions)
    assert ([outcomes(each) for each in sessions], crowd.most) == ([["null"]] * 8, 2)


@pytest.mark.not_on_host("the loop has the threads")
def test_one_worker_that_waits_for_other_work_does_not_keep_it_out(driver):
    session = driver.session(shop(tools(Counter())["waiting"]), workers=1)
    assert (session.run("Pay.").text, outcomes(session)) == ("Done.", ["paid"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["waiting", "awaiting", "delegating"])
def test_with_no_workers_the_waits_of_many_sessions_do_not_overflow_the_stack(kind):
    with sync.Runtime(shop(tools(paid := Counter())[kind]), workers=0) as runtime:
        sessions = [runtime.session() for _ in range(200)]
        for session in sessions:
            session.send("Pay.")
        assert all(session.wait_idle(timeout=PATIENCE) for session in sessions)
        assert [outcomes(session) for session in sessions] == [["paid"]] * 200
    assert set(paid.values()) == {1}


def test_with_no_workers_nor_do_many_tools_that_sleep():
    def pay(ctx: ToolContext) -> str:
        ctx.wait_cancelled(0.001)
        return "paid"

    with sync.Runtime(shop(pay), workers=0) as runtime:
        sessions = [runtime.session() for _ in range(100)]
        for session in sessions:
            session.send("Pay.")
        assert all(session.wait_idle(timeout=PATIENCE) for session in sessions)
        assert [outcomes(session) for session in sessions] == [["paid"]] * 100


@pytest.mark.parametrize("backend", RUNTIMES)
def test_an_event_loop_cannot_do_with_no_workers(backend):
    with pytest.raises(ConfigError, match="workers"):
        RUNTIMES[backend](shop(lambda: 1), workers=0)


@pytest.mark.not_on_host("a host has one session")
def test_abandoned_sessions_are_resumed_on_a_bounded_number_of_threads(driver, monkeypatch):
    monkeypatch.setattr(slots, "BACKLOG_WORKERS", 3)
    agent, store = shop((crowd := Crowd(3)).enter), MemoryStore()
    for number in range(12):
        with StoredMachine(store, f"s{number}", agent.spec) as stored:
            stored.handle(events.Prompted("Pay."), now=0)
    runtime = driver.runtime(agent, store=store)
    resumed = runtime.resume_abandoned()
    assert all(runtime.session(each).wait_idle(timeout=PATIENCE) for each in resumed)
    assert (len(resumed), crowd.most) == (12, 3)
