"""After `os.fork`, a runtime starts afresh, and touches nothing of its parent's."""

import asyncio
import os
import pickle
import signal
import threading
import traceback

import anyio
import pytest
import trio

from lash_drivers import Agent, SqliteStore, StoredSession, ToolContext, ToolProvider, sync, tool
from lash_drivers import asyncio as on_asyncio
from lash_drivers import trio as on_trio
from lash_drivers.testing import FunctionModel
from lash_py import AssistantMessage, ConfigError, ToolCall, ToolResult, events
from tests.support.behaviour import outcomes
from tests.support.drivers import PATIENCE, start
from tests.support.loop import Loop
from tests.support.model_server import ModelServer, Reply
from tests.support.postgres import query

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


def in_a_child(fn):
    """Fork, and give what `fn` gives there."""
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            os.write(writing, pickle.dumps(fn()))
        except BaseException:
            os.write(writing, pickle.dumps(traceback.format_exc()))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        data = pipe.read()
    os.waitpid(pid, 0)
    return pickle.loads(data) if data else "it hung"


def caller(*tools):
    """Make an agent that calls the tool that its prompt names, and repeats the result."""

    def reply(request):
        last = request.messages[-1]
        is_result = isinstance(last, ToolResult)
        return AssistantMessage(
            str(last.error or last.text) if is_result else [ToolCall(last.text)]
        )

    return Agent(FunctionModel(reply), tools=tools)


def plain(ctx: ToolContext) -> bool:
    return ctx.deps == os.getpid()


async def awaited() -> bool:
    return True


@tool(timeout=0.01)
def hang(ctx: ToolContext) -> None:
    ctx.wait_cancelled()


def pid(session_id, metadata):
    return os.getpid()


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"workers": 0}], ids=str)
@pytest.mark.parametrize("stored", [False, True])
def test_a_used_runtime_and_its_sessions_work_in_the_child(tmp_path, options, stored):
    prompts = ["plain", "awaited", *["hang"] * (options != {"workers": 0})]
    store = tmp_path / "s.db" if stored else None
    with sync.Runtime(caller(plain, awaited, hang), store=store, deps=pid, **options) as runtime:

        def use(session):
            return [session.run(each).text for each in prompts]

        old = runtime.session()
        expected = use(old)
        assert in_a_child(lambda: [use(old), use(runtime.session()), runtime.close()]) == [
            *(expected, expected, None)
        ]
        assert use(old) == expected == ["true", "true", "timeout"][: len(prompts)]


def test_a_child_leaves_the_parent_s_work_to_the_parent_and_can_cancel_it(tmp_path, gate):
    with sync.Runtime(caller(gate.hold), store=tmp_path / "s.db") as runtime:
        kept, cancelled = runtime.session(), runtime.session()
        running = [start(each.run, "hold") for each in (kept, cancelled)]
        gate.reached(2)

        def child():
            cancelled.cancel()
            resumed = runtime.resume_abandoned()
            runtime.close()
            return resumed

        assert in_a_child(child) == []
        assert running[1].result(PATIENCE).status == "cancelled"
        gate.open()
        assert (running[0].result(PATIENCE).text, outcomes(kept)) == ("released", ["released"])


def test_with_no_workers_a_child_does_not_run_the_work_that_the_parent_has_queued(tmp_path):
    def reply(request):
        asked.append(request.messages[0].text)
        return AssistantMessage("Done.")

    asked = []
    with sync.Runtime(Agent(FunctionModel(reply)), store=tmp_path / "s.db", workers=0) as runtime:
        (queued := runtime.session()).send("parent")
        assert in_a_child(lambda: runtime.session().run("child") and asked) == ["child"]
        assert (queued.resume().text, asked) == ("Done.", ["parent"])


LOOPS = [(on_asyncio, lambda fn: asyncio.run(fn())), (on_trio, trio.run)]


@pytest.mark.parametrize(("module", "run"), LOOPS)
def test_a_child_s_loop_leaves_the_parent_s_work_too(tmp_path, gate, module, run):
    async def main():
        async with module.Runtime(caller(gate.hold), store=tmp_path / "s.db") as runtime:
            kept, cancelled = await runtime.session(), await runtime.session()
            for each in kept, cancelled:
                await each.send("hold")
            await anyio.to_thread.run_sync(gate.reached, 2)

            async def child():
                await cancelled.cancel()
                return await runtime.resume_abandoned()

            assert start(in_a_child, lambda: run(child)).result(2 * PATIENCE) == []
            assert await cancelled.wait_idle(timeout=PATIENCE)
            gate.open()
            assert await kept.wait_idle(timeout=PATIENCE)
            return outcomes(kept), outcomes(cancelled)

    assert run(main) == (["released"], ["cancelled"])


def test_a_child_s_host_leaves_the_parent_s_work_too(tmp_path):
    paid = []
    agent = caller(tool(lambda: paid.append("paid") or True, name="pay"))
    looping = Loop(agent, store=tmp_path / "s.db", held=["tool"])

    def child():
        looping.work.clear()
        looping.poll()
        looping.held[0].run()
        looping.poll()
        looping.host.close()
        return looping.work + paid

    with looping.host:
        looping.send("pay")
        looping.settle()
        assert in_a_child(child) == []
        looping.held[0].run()
        assert (looping.result().text, outcomes(looping.host)) == ("true", ["true"])


class Noting(ToolProvider):
    def __init__(self, noted):
        self.noted = noted

    def manifests(self):
        return ()

    def contract(self, name): ...

    def execute(self, name, arguments, context): ...

    def open(self):
        self.noted.append("open")

    def close(self):
        self.noted.append("close")


@pytest.mark.parametrize("workers", [None, 0])
def test_a_child_opens_providers_for_itself_and_closes_only_those(workers):
    noted = []
    with sync.Runtime(caller(Noting(noted), awaited), workers=workers) as runtime:
        (session := runtime.session()).run("awaited")
        assert in_a_child(lambda: runtime.close() or noted) == ["open"]
        both = in_a_child(lambda: (session.run("awaited"), runtime.close()) and noted)
        assert both == ["open", "open", "close"]


@pytest.mark.parametrize(("module", "run"), LOOPS)
def test_a_child_s_loop_opens_providers_for_itself(module, run):
    async def main():
        async with module.Runtime(caller(Noting(noted), awaited)) as runtime:
            session = await runtime.session()

            async def child():
                return await session.run("awaited") and noted

            return start(in_a_child, lambda: run(child)).result(2 * PATIENCE)

    noted = []
    assert (run(main), noted) == (["open", "open"], ["open", "close"])


def test_a_child_s_host_opens_providers_for_itself_and_closes_only_those():
    looping = Loop(caller(Noting(noted := []), awaited))
    with looping.host as host:
        looping.run("awaited")
        assert in_a_child(lambda: host.close() or noted) == ["open"]
        both = in_a_child(lambda: (looping.run("awaited"), host.close()) and noted)
        assert both == ["open", "open", "close"]


@pytest.mark.parametrize(("module", "run"), LOOPS)
def test_an_async_runtime_moves_to_the_child_s_loop(tmp_path, module, run):
    async def main():
        agent = caller(plain, awaited, hang)
        async with module.Runtime(agent, store=tmp_path / "s.db", deps=pid) as runtime:
            session = await runtime.session()

            async def use():
                return [(await session.run(each)).text for each in ("plain", "awaited", "hang")]

            expected = await use()
            # The thread of a running loop cannot start another, so the fork is from a second one.
            forking = start(in_a_child, lambda: run(use))
            assert forking.result(2 * PATIENCE) == expected == await use()

    run(main)


def test_a_host_works_in_the_child(tmp_path):
    looping = Loop(caller(plain, awaited), store=tmp_path / "s.db", deps=pid)

    def use():
        return [looping.run(each).text for each in ("plain", "awaited")]

    with looping.host:
        assert use() == in_a_child(use) == ["true", "true"]


def around_a_fork(name, agent, prompt, store):
    """Run a prompt in one session before a fork, in the child, and after it. Give the results."""

    def use(run):
        return [run(), in_a_child(run), run()]

    async def main():
        async with module.Runtime(agent, store=store) as runtime:
            session = await runtime.session("s")

            async def run():
                return told(await session.run(prompt))

            before = await run()
            forking = start(in_a_child, lambda: run_loop(run))
            return [before, await anyio.to_thread.run_sync(forking.result), await run()]

    def told(result):
        return result.text or result.status

    def on_host():
        looping.send(prompt, key=(key := os.urandom(8).hex()))
        while not (ours := [each for each in looping.returns if key in each.keys]):
            looping.woken.wait(0.01)  # its deadline, to look for mail, is on the test's clock
            looping.now += 1
            looping.poll()
        return told(ours[0].result)

    if name == "host":
        looping = Loop(agent, store=store, session_id="s", threaded=["tool"])
        with looping.host:
            return use(on_host)
    if name in ("sync", "inline"):
        with sync.Runtime(agent, store=store, workers=0 if name == "inline" else None) as runtime:
            session = runtime.session("s")
            return use(lambda: told(session.run(prompt)))
    module, run_loop = LOOPS[name == "trio"]
    return run_loop(main)


every_driver = pytest.mark.parametrize("name", ["sync", "inline", "asyncio", "trio", "host"])


@every_driver
def test_a_child_s_turn_has_its_own_connection_to_the_model(name):
    with ModelServer(respond=lambda request: Reply(str(request.connection))) as server:
        assert around_a_fork(name, Agent(server.client()), "Hello", None) == ["1", "2", "1"]


@pytest.mark.slow
@every_driver
def test_a_child_s_turn_hears_a_cancel_that_comes_through_the_store(name, tmp_path):
    def wait(ctx: ToolContext) -> None:
        with SqliteStore(path) as store:
            StoredSession(store, "s").post(events.TurnCancelled())
        ctx.wait_cancelled(PATIENCE / 2)

    path = tmp_path / "s.db"
    assert around_a_fork(name, caller(wait), "wait", path) == ["cancelled"] * 3


@pytest.mark.services
@every_driver
def test_a_child_s_turn_is_another_worker_s_on_postgresql(name, postgres_url):
    def holder() -> str:
        """Give the worker that holds the session, if it has a connection under that name."""
        sql = "SELECT holder FROM lash_sessions JOIN pg_stat_activity ON application_name = holder"
        return query(postgres_url, sql)[0][0]

    before, child, after = around_a_fork(name, caller(holder), "holder", postgres_url)
    assert before == after != child
    assert before.startswith("lash-py") and child.startswith("lash-py")


READERS = {
    "stream": lambda session: session.stream("wait"),
    "subscription": lambda session: session.subscribe(),
    "from the store": lambda session: session.subscribe(start=0),
    "live": lambda session: session.subscribe(start=0, live=True),
}


def waiter():
    """Give an agent whose tool waits, and the event that it waits for."""
    go = threading.Event()

    def wait() -> bool:
        return go.wait(2 * PATIENCE)

    return caller(wait), go


@pytest.mark.parametrize("reader", READERS)
def test_the_parent_s_steps_are_refused_in_the_child_and_its_turn_goes_on(tmp_path, reader):
    agent, go = waiter()
    with sync.Runtime(agent, store=tmp_path / "s.db") as runtime:
        session = runtime.session()
        with READERS[reader](session) as steps:

            def read():
                with pytest.raises(ConfigError, match="forked this one"):
                    list(steps)
                steps.__exit__(None, None, None)

            outcome = in_a_child(read)
            go.set()
            assert outcome is None
            if reader == "stream":
                assert list(steps)
                assert steps.result.text == "true"


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(("module", "run"), LOOPS)
def test_the_parent_s_steps_are_refused_on_the_child_s_loop(tmp_path, module, run, reader):
    async def main():
        agent, go = waiter()
        async with module.Runtime(agent, store=tmp_path / "s.db") as runtime:
            session = await runtime.session()
            async with READERS[reader](session) as steps:

                async def read():
                    with pytest.raises(ConfigError, match="forked this one"):
                        await anext(steps)
                    await steps.__aexit__(None, None, None)

                outcome = start(in_a_child, lambda: run(read)).result(2 * PATIENCE)
                go.set()
                assert outcome is None

    run(main)
