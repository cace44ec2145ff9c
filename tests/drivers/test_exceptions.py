"""Whatever the user's code or lash-py raises, each job gets one answer, and no other is harmed."""

import asyncio
import contextlib
import gc
import logging
import socket
import sys
import time

import anyio
import pytest
import trio

from lash_drivers import (
    Agent,
    AsyncToolContext,
    Hooks,
    Host,
    Performer,
    ToolContext,
    ToolError,
    Work,
    tool,
)
from lash_drivers import asyncio as on_asyncio
from lash_drivers.testing import FunctionModel, ScriptedTurn
from lash_py import Policy, ToolCall, TurnFailed, effects, events
from lash_py.machine import machine
from tests.support.behaviour import outcomes, scripted
from tests.support.drivers import PATIENCE, Driver, start

CALL = ScriptedTurn().tool_call("work").text("Done.")


class Forwarding(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


class ForwardingToolError(ToolError):
    def __init__(self):
        pass

    def __getattribute__(self, name):
        if name.startswith("retry"):
            raise KeyError(name)
        return super().__getattribute__(name)


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


class Odd(BaseException):
    pass


FAULTS = [
    *(Forwarding, ForwardingToolError, Unprintable, Odd, SystemExit, GeneratorExit),
    *(
        asyncio.CancelledError,
        StopAsyncIteration,
        lambda: BaseExceptionGroup("", [GeneratorExit()]),
    ),
]


def raising(fault, awaited):
    def plain(*_):
        raise fault()

    async def later(*_):
        await anyio.lowlevel.checkpoint()
        raise fault()

    return later if awaited else plain


def as_tool(fn):
    def plain():
        fn()

    async def awaited():
        await fn()

    return tool(awaited if asyncio.iscoroutinefunction(fn) else plain, name="work")


@pytest.fixture(autouse=True)
def printed_log():
    logger, handler = logging.getLogger("lash_drivers"), logging.StreamHandler()
    logger.addHandler(handler)
    yield
    logger.removeHandler(handler)


@pytest.mark.parametrize("awaited", [False, True])
def test_every_exception_of_a_tool_is_its_result(anywhere, awaited):
    for fault in FAULTS:
        runtime = anywhere.runtime(scripted(CALL, tools=[as_tool(raising(fault, awaited))]))
        session = runtime.session()
        assert (session.run("Go.").text, outcomes(session)) == ("Done.", ["failed"]), fault


@pytest.mark.parametrize("fault", [Forwarding, SystemExit, GeneratorExit])
@pytest.mark.parametrize("awaited", [False, True])
def test_an_exception_anywhere_else_has_its_answer_too(anywhere, fault, awaited):
    fails, work = raising(fault, awaited), tool(lambda: "ok", name="work")
    with pytest.raises(TurnFailed):
        anywhere.runtime(Agent(FunctionModel(fails))).session().run("Go.")
    for settings, outcome in [
        ({"hooks": Hooks(before_tool=fails)}, "denied"),
        ({"hooks": Hooks(after_tool=fails)}, "denied"),
        ({"hooks": Hooks(after_turn=fails)}, "ok"),
        ({"on_question": fails, "policy": Policy(ask=["work"])}, "denied"),
    ]:
        session = anywhere.runtime(scripted(CALL, tools=[work], **settings)).session()
        assert (session.run("Go.").text, outcomes(session)) == ("Done.", [outcome])


def test_a_cancel_callback_that_exits_stops_nothing(anywhere):
    @tool(timeout=0.01)
    def work(ctx: ToolContext) -> None:
        ctx.on_cancel(sys.exit)
        ctx.wait_cancelled()

    session = anywhere.session(scripted(CALL, tools=[work]))
    assert (session.run("Go.").text, outcomes(session)) == ("Done.", ["timeout"])


async def exit_in_a_task():
    async def child():
        sys.exit(2)

    await asyncio.create_task(child())


async def exit_in_a_callback():
    asyncio.get_running_loop().call_soon(sys.exit)
    await asyncio.sleep(0)
    raise RuntimeError


async def cancel_every_task():
    for task in asyncio.all_tasks():
        task.cancel()
    await asyncio.sleep(0)


@pytest.mark.parametrize("fn", [exit_in_a_task, exit_in_a_callback, cancel_every_task])
def test_the_helper_loop_outlives_what_a_tool_does_on_it(lash_sync_runtime, fn):
    runtime = lash_sync_runtime(scripted(CALL, tools=[tool(fn, name="work")]))
    for session in runtime.session(), runtime.session():
        assert (session.run("Go.").text, outcomes(session)) == ("Done.", ["failed"])


async def in_a_task(throw):
    await asyncio.create_task(asyncio.to_thread(throw))


async def in_a_group(throw):
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio.to_thread(throw))


async def in_a_callback(throw):
    asyncio.get_running_loop().call_soon(throw)
    await asyncio.sleep(0)


class Neighbours:
    """Two sessions on the user's loop. While one's call runs, the other's stops the loop."""

    def __init__(self, where, fault, store):
        async def work(ctx: AsyncToolContext) -> str:
            self.calls.append(ctx.session_id)
            if ctx.session_id == "guilty":
                await where(raising(fault, awaited=False))
            else:
                self._began.set()
                await self._over.wait()
            return "ok"

        self.agent, self.store, self.calls = scripted(CALL, tools=[work]), store, []
        self._began, self._over = asyncio.Event(), asyncio.Event()

    async def main(self):
        async with on_asyncio.Runtime(self.agent, store=self.store) as runtime:
            sessions = [await runtime.session(each) for each in ("innocent", "guilty")]
            await sessions[0].send("Go.")
            await self._began.wait()
            await sessions[1].send("Go.")
            assert await sessions[1].wait_idle(timeout=PATIENCE)
            self._over.set()
            assert await sessions[0].wait_idle(timeout=PATIENCE)
            return [outcomes(each) for each in sessions]


async def in_a_gather(throw):
    await asyncio.gather(asyncio.sleep(0), in_a_task(throw))


async def in_an_anyio_group(throw):
    async with anyio.create_task_group() as group:
        group.start_soon(asyncio.to_thread, throw)


async def in_a_task_made_by_hand(throw):
    await asyncio.Task(asyncio.to_thread(throw))


@pytest.fixture(params=["asyncio", "uvloop", "own factory"])
def runner(request):
    module = pytest.importorskip("uvloop") if request.param == "uvloop" else asyncio
    with asyncio.Runner(loop_factory=module.new_event_loop) as runner:
        if request.param == "own factory":
            runner.get_loop().set_task_factory(
                lambda loop, coro, **options: asyncio.Task(coro, loop=loop, **options)
            )
        yield runner


@pytest.mark.parametrize(
    "where", [in_a_task, in_a_group, in_a_gather, in_an_anyio_group, in_a_task_made_by_hand]
)
def test_an_exit_in_a_tool_s_child_task_is_its_result_on_the_user_s_loop(runner, where):
    assert runner.run(Neighbours(where, SystemExit, None).main()) == [["ok"], ["failed"]]


CALLBACKS = {
    "soon": lambda loop, fn, _: loop.call_soon(fn),
    "later": lambda loop, fn, _: loop.call_later(0.001, fn),
    "by keyword": lambda loop, fn, _: loop.call_later(delay=0.001, callback=fn),
    "at": lambda loop, fn, _: loop.call_at(loop.time(), fn),
    "from a thread": lambda loop, fn, _: loop.create_task(
        asyncio.to_thread(loop.call_soon_threadsafe, fn)
    ),
    "when done": lambda loop, fn, _: loop.create_task(asyncio.sleep(0)).add_done_callback(fn),
    "reader": lambda loop, fn, ready: loop.add_reader(ready, fn),
    "writer": lambda loop, fn, ready: loop.add_writer(ready, fn),
}


@pytest.mark.parametrize("how", CALLBACKS)
def test_an_exit_in_a_tool_s_callback_is_only_logged_on_the_user_s_loop(runner, caplog, how):
    async def where(throw):
        def callback(*_):
            called.set()
            throw()

        loop, called = asyncio.get_running_loop(), asyncio.Event()
        ready, other = socket.socketpair()
        with ready, other:
            other.send(b"x")
            CALLBACKS[how](loop, callback, ready)
            await called.wait()
            loop.remove_reader(ready)
            loop.remove_writer(ready)

    assert runner.run(Neighbours(where, SystemExit, None).main()) == [["ok"], ["ok"]]
    assert "a task or a callback of an async tool raised" in caplog.text


def test_an_exit_in_a_child_task_of_a_host_s_work_is_its_result():
    async def main():
        with Host(scripted(CALL, tools=[tool(exit_in_a_task, name="work")])) as host:
            host.send(events.Prompted("Go."), 0)
            while polled := host.poll(0):
                await asyncio.gather(*(each.run_async() for each in polled if type(each) is Work))
            return outcomes(host)

    assert asyncio.run(main()) == ["failed"]


def test_the_user_s_own_task_still_exits():
    async def main():
        async with on_asyncio.Runtime(scripted(CALL)):
            await exit_in_a_task()

    with pytest.raises(SystemExit):
        asyncio.run(main())
    gc.collect()  # asyncio logs a task that raised as it is collected, which no other test expects


def test_the_user_s_own_callback_still_exits():
    async def main():
        async with on_asyncio.Runtime(scripted(CALL)):
            await exit_in_a_callback()

    with pytest.raises(SystemExit):
        asyncio.run(main())


def test_a_task_that_has_awaited_a_performer_still_exits():
    async def work() -> None:
        await asyncio.sleep(0)

    async def main():
        with Performer(scripted(CALL, tools=[work])) as does:
            await does.perform_async(effects.CallTool(1, ToolCall("work")))
        sys.exit(3)

    with pytest.raises(SystemExit, match="3"):
        asyncio.run(main())


def test_a_plain_tool_can_exit_from_a_loop_and_a_runtime_of_its_own(lash_sync_runtime):
    async def main():
        async with on_asyncio.Runtime(scripted(CALL)):
            await asyncio.sleep(0)
        sys.exit(3)

    work = tool(lambda: asyncio.run(main()), name="work")
    session = lash_sync_runtime(scripted(CALL, tools=[work])).session()
    assert start(session.run, "Go.").result(PATIENCE).text == "Done."
    assert outcomes(session) == ["failed"]


def test_a_tool_s_task_that_outlives_its_runtime_stops_no_loop():
    async def work() -> None:
        left.append(asyncio.create_task(exit_when(closed)))

    async def exit_when(event):
        await event.wait()
        sys.exit(2)

    async def main():
        async with on_asyncio.Runtime(scripted(CALL, tools=[work])) as runtime:
            await (await runtime.session()).run("Go.")
        closed.set()
        await asyncio.wait(left)
        return left[0].exception().code

    left, closed = [], asyncio.Event()
    assert asyncio.run(main()) == 2


def test_asyncio_s_reports_name_a_tool_s_callback_and_not_its_guard(lash_asyncio_runtime):
    async def work() -> str:
        return repr(asyncio.get_running_loop().call_soon(time.monotonic))

    session = lash_asyncio_runtime(scripted(CALL, tools=[work])).session()
    session.run("Go.")
    assert "monotonic()" in session.messages[2].text


@pytest.mark.parametrize("where", [in_a_callback, in_a_task])
def test_a_ctrl_c_that_ends_the_user_s_loop_leaves_each_turn_resumable(
    lash_sync_runtime, tmp_path, where
):
    both = Neighbours(where, KeyboardInterrupt, tmp_path / "s.db")
    with pytest.raises(KeyboardInterrupt):
        asyncio.run(both.main())
    runtime = lash_sync_runtime(both.agent, store=both.store)
    for session in map(runtime.session, ["innocent", "guilty"]):
        assert (session.resume().text, outcomes(session)) == ("Done.", ["interrupted"])
    assert both.calls == ["innocent", "guilty"]


@pytest.mark.parametrize("where", [in_a_task, in_a_group, in_an_anyio_group, in_a_callback])
def test_on_a_loop_that_is_run_again_after_ctrl_c_each_call_gets_its_answer(where):
    both = Neighbours(where, KeyboardInterrupt, None)
    with asyncio.Runner() as runner:
        main = runner.get_loop().create_task(both.main())
        while not main.done():
            with contextlib.suppress(KeyboardInterrupt):
                runner.get_loop().run_until_complete(main)
    gc.collect()  # asyncio logs a task that raised as it is collected, which no other test expects
    innocent, guilty = main.result()
    assert (innocent, len(guilty), both.calls) == (["ok"], 1, ["innocent", "guilty"])


@pytest.mark.parametrize("fault", [SystemExit, GeneratorExit, Odd])
def test_what_a_trio_tool_s_child_raises_is_the_tool_s_result(lash_trio_runtime, fault):
    async def work() -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(raising(fault, awaited=True))

    runtime = lash_trio_runtime(scripted(CALL, tools=[work]))
    for session in runtime.session(), runtime.session():
        assert (session.run("Go.").text, outcomes(session)) == ("Done.", ["failed"])


@pytest.mark.parametrize("where", [in_a_task, in_a_group, in_a_callback])
@pytest.mark.parametrize(
    ("name", "fault"), [("sync", SystemExit), ("sync", KeyboardInterrupt), ("host", SystemExit)]
)
def test_no_child_of_a_tool_stops_a_loop_of_the_library_s(name, where, fault):
    async def work() -> None:
        await where(raising(fault, awaited=False))

    with contextlib.closing(Driver(name)) as driver:
        runtime = driver.runtime(scripted(CALL, tools=[work]))
        for session in runtime.session(), runtime.session():
            assert start(session.run, "Go.").result(PATIENCE).text == "Done."
            assert len(outcomes(session)) == 1


async def cancel_own_task(*_):
    asyncio.current_task().cancel()
    await asyncio.sleep(0)


def test_a_worker_that_is_cancelled_by_mistake_leaves_its_job_answered(lash_asyncio_runtime):
    session = lash_asyncio_runtime(scripted(CALL, tools=[as_tool(cancel_own_task)])).session()
    assert (session.run("Go.").text, outcomes(session)) == ("Done.", ["interrupted"])
    with pytest.raises(TurnFailed):
        lash_asyncio_runtime(Agent(FunctionModel(cancel_own_task))).session().run("Go.")


def test_what_a_trio_tool_raises_as_it_is_cancelled_harms_no_other_session(lash_trio_runtime):
    async def child():
        try:
            await anyio.sleep_forever()
        finally:
            raise Odd

    @tool(timeout=0.01)
    async def work() -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(child)
            nursery.start_soon(trio.sleep_forever)

    runtime = lash_trio_runtime(scripted(CALL, tools=[work]))
    assert [runtime.session().run("Go.").text for _ in range(2)] == ["Done."] * 2


def test_an_answer_on_which_the_machine_fails_is_replaced_by_a_failure(anywhere, monkeypatch):
    def break_on(state, event):
        raise RuntimeError("a fault in lash-py")

    finished = machine.events.ToolFinished
    monkeypatch.setitem(machine._HANDLERS, finished, (None, break_on))
    session = anywhere.session(scripted(CALL, tools=[tool(lambda: "ok", name="work")]))
    assert (session.run("Go.").text, outcomes(session)) == ("Done.", ["failed"])
    assert "ran, but" in session.messages[2].text
