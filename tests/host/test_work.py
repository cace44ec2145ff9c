"""The user's code comes out as `Work`, and the loop chooses where and when it runs."""

import threading

import anyio
import pytest

from lash_drivers import (
    Agent,
    AsyncToolContext,
    Hooks,
    Host,
    RuntimeClosed,
    ToolContext,
    Work,
    tool,
)
from lash_drivers.testing import FunctionModel, ScriptedModel, ScriptedTurn
from lash_py import (
    AssistantMessage,
    ConfigError,
    Limits,
    Policy,
    ProtocolError,
    Retry,
    ToolCall,
    effects,
    events,
    replay,
)
from tests.support.behaviour import Gate, add, outcomes, scripted
from tests.support.drivers import PATIENCE, start

CALL = ScriptedTurn().tool_call("work").text("Done.")


def test_work_says_what_it_is_for(loop):
    seen = Hooks(
        before_turn=lambda ctx, prompt: None,
        before_tool=lambda ctx, call: None,
        before_answer=lambda ctx, result: None,
        after_turn=lambda ctx, result: None,
    )
    agent = scripted(
        ScriptedTurn().tool_call("add", {"a": 1, "b": 2}).text("3"),
        tools=[add],
        hooks=seen,
        instructions=lambda metadata, deps: "Add.",
        policy=Policy(ask=["add"]),
        on_question=lambda question: True,
    )
    looping = loop(agent)
    assert looping.run("Go.").text == "3"
    model = "model", agent.model.name
    assert looping.work == [
        *[("setup", "agent"), ("hook", "before_turn"), model, ("hook", "before_tool")],
        *[("question", "on_question"), ("tool", "add"), model, ("hook", "before_answer")],
        ("hook", "after_turn"),
    ]
    assert replay(looping.host.recording()).ok


def test_a_host_starts_no_thread(loop, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda self: pytest.fail("a thread started"))
    work = tool(lambda: "ok", name="work", timeout=5)
    assert loop(scripted(CALL, tools=[work])).run("Go.").text == "Done."


def test_work_that_was_aborted_before_it_started_does_nothing(loop):
    ran = []
    looping = loop(scripted(CALL, tools=[tool(lambda: ran.append(1), name="work")]), held=["tool"])
    looping.send("Go.")
    looping.settle()
    looping.send(events.TurnCancelled())
    (held,) = looping.held
    held.run()
    anyio.run(held.run_async)
    assert (held.cancelled, ran, looping.result().status) == (True, [], "cancelled")


def test_work_runs_once_however_often_it_is_run(loop):
    ran = []
    looping = loop(scripted(CALL, tools=[tool(lambda: ran.append(1), name="work")]), held=["tool"])
    looping.send("Go.")
    looping.settle()
    for _ in range(2):
        looping.held[0].run()
    assert (looping.result().text, ran) == ("Done.", [1])


def test_a_result_that_came_before_a_cancel_is_kept(loop):
    looping = loop(scripted(CALL, tools=[tool(lambda: "paid", name="work")]), held=["tool"])
    looping.send("Go.")
    looping.settle()
    looping.held[0].run()
    looping.send(events.TurnCancelled())
    assert outcomes(looping.host) == ["paid"]


@pytest.mark.parametrize("fault", [RuntimeError("no"), SystemExit(1)])
def test_a_fault_in_a_tool_is_its_result(loop, fault):
    def work():
        raise fault

    looping = loop(scripted(CALL, tools=[work]))
    assert (looping.run("Go.").text, outcomes(looping.host)) == ("Done.", ["failed"])


def test_ctrl_c_in_a_tool_is_raised_and_leaves_no_call_unanswered(loop):
    def work():
        raise KeyboardInterrupt

    looping = loop(scripted(CALL, tools=[work]))
    with pytest.raises(KeyboardInterrupt):
        looping.run("Go.")
    assert (looping.result().text, outcomes(looping.host)) == ("Done.", ["interrupted"])


def test_a_return_waits_for_the_observers(loop):
    agent = scripted(ScriptedTurn().text("Hi."), hooks=Hooks(after_turn=lambda ctx, result: None))
    looping = loop(agent, held=["after_turn"])
    looping.send("Go.")
    looping.settle()
    assert not looping.returns
    looping.held[0].run()
    assert looping.result().text == "Hi."


def complete(ctx: ToolContext) -> str:
    return ctx.complete("Sum up.").text


async def complete_async(ctx: AsyncToolContext) -> str:
    return (await ctx.complete("Sum up.")).text


def wait_for_a_task(ctx: ToolContext) -> str:
    return ctx.wait_task(ctx.spawn(lambda: "Short.")).result


def read_a_child(ctx: ToolContext) -> str:
    with ctx.start_run("agent", "Sum up.") as child:
        return list(child)[-1].item.text


def waiting_agent(fn):
    def reply(request):
        text = request.messages[-1].text
        return AssistantMessage([ToolCall("work", "{}")] if text == "Go." else "Short.")

    return Agent(FunctionModel(reply), tools=[tool(fn, name="work")])


@pytest.mark.parametrize("fn", [complete, complete_async, wait_for_a_task, read_a_child])
def test_a_wait_on_the_polling_thread_is_refused_and_on_another_works(loop, fn):
    here, elsewhere = loop(waiting_agent(fn)), loop(waiting_agent(fn), threaded=["tool"])
    here.run("Go.")
    elsewhere.run("Go.")
    assert "thread that polls" in here.host.messages[2].text
    assert outcomes(elsewhere.host) == ["Short."]


def test_a_request_that_needs_no_wait_works_on_the_polling_thread(loop):
    def work(ctx: ToolContext) -> str:
        ctx.set_availability("add", "off")
        return ctx.spawn(lambda: 7).id

    looping = loop(scripted(CALL, tools=[work, add]))
    looping.run("Go.")
    looping.settle()
    assert (outcomes(looping.host), looping.host.tasks[0].result) == (["t1"], 7)


def test_timers_keep_to_the_loop_s_clock(loop):
    limits = Limits(model_retry=Retry(2, delay=10))
    looping = loop(scripted(ScriptedTurn().fail().text("Done."), limits=limits))
    assert looping.host.deadline is None
    looping.send("Go.")
    assert looping.host.deadline == looping.now
    looping.settle()
    looping.now = looping.host.deadline - 0.001
    looping.poll()
    assert 101 < looping.now < 120 and not looping.woken.is_set()
    looping.now = looping.host.deadline
    looping.poll()
    assert (looping.result().text, looping.host.deadline) == ("Done.", None)


def test_an_answer_is_committed_at_the_time_of_the_poll_that_finds_it(loop):
    looping = loop(scripted(CALL, tools=[tool(lambda: 1, name="work", timeout=5)]), held=["model"])
    looping.send("Go.")
    looping.settle()
    looping.held.pop().run()
    looping.now += 60
    looping.settle()
    assert outcomes(looping.host) == ["1"]


def test_an_outside_task_ends_from_any_thread(loop):
    handles = []

    def work(ctx: ToolContext) -> None:
        handles.append(ctx.register_task())

    looping = loop(scripted(CALL, ScriptedTurn().text("Seen."), tools=[work]))
    looping.run("Go.")
    start(handles[0].complete, "built").result(PATIENCE)
    assert (looping.result().text, looping.host.tasks[0].result) == ("Seen.", "built")


def test_closing_releases_a_tool_that_waits_for_a_response(loop):
    gate, ended = Gate(), []

    def work(ctx: ToolContext) -> None:
        gate.hold()
        try:
            ctx.complete("?")
        except Exception as error:
            ended.append(error)

    looping = loop(scripted(CALL, tools=[work]), held=["tool"])
    looping.send("Go.")
    looping.settle()
    running = start(looping.held[0].run)
    gate.reached()
    looping.host.close()
    gate.open()
    running.result(PATIENCE)
    assert len(ended) == 1
    with pytest.raises(RuntimeClosed):
        looping.poll()


async def serve(host, woken, on_work):
    async with anyio.create_task_group() as group:
        while True:
            for item in host.poll(anyio.current_time()):
                match item:
                    case Work():
                        group.start_soon(on_work, item)
                    case effects.Return(result=result):
                        return result
            while not woken.is_set():
                await anyio.lowlevel.checkpoint()
            woken.clear()


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("fn", [complete, complete_async])
def test_work_can_be_awaited_on_the_polling_loop(backend, fn):
    async def main():
        async with Host(waiting_agent(fn), wake=(woken := threading.Event()).set) as host:
            host.send(events.Prompted("Go."), anyio.current_time())
            await serve(host, woken, Work.run_async)
            return outcomes(host)

    assert anyio.run(main, backend=backend) == ["Short."]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("fault", [SystemExit, GeneratorExit])
@pytest.mark.parametrize("awaited", [False, True])
def test_an_exit_in_awaited_work_is_its_result_and_stops_no_loop(backend, fault, awaited):
    def plain() -> None:
        raise fault

    async def later() -> None:
        await anyio.lowlevel.checkpoint()
        raise fault

    async def main():
        agent = scripted(CALL, tools=[tool(later if awaited else plain, name="work")])
        async with Host(agent, wake=(woken := threading.Event()).set) as host:
            host.send(events.Prompted("Go."), anyio.current_time())
            await serve(host, woken, Work.run_async)
            return outcomes(host)

    assert anyio.run(main, backend=backend) == ["failed"]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize(("by", "outcome"), [("host", "cancelled"), ("loop", "interrupted")])
def test_a_cancel_stops_awaited_work_and_its_call_has_a_result(backend, by, outcome):
    async def main():
        async def work():
            if by == "host":
                host.send(events.TurnCancelled(), anyio.current_time())
            else:
                scopes[-1].cancel()
            await anyio.sleep_forever()

        async def run(item):
            with anyio.CancelScope() as scope:
                scopes.append(scope)
                await item.run_async()

        scopes, woken = [], threading.Event()
        with Host(scripted(CALL, tools=[work]), wake=woken.set) as host:
            host.send(events.Prompted("Go."), anyio.current_time())
            await serve(host, woken, run)
            return outcomes(host)

    assert anyio.run(main, backend=backend) == [outcome]


@pytest.mark.parametrize(
    "event", ["Hi.", events.Recovered(), events.TimerFired(1), events.TaskCancelled("t9")]
)
def test_an_event_that_is_not_the_loop_s_to_send_is_refused(loop, event):
    with pytest.raises(ProtocolError):
        loop(scripted()).host.send(event, now=0)


def test_a_time_or_a_wake_that_is_none_is_refused():
    with pytest.raises(ConfigError, match="wake"):
        Host(scripted(), wake=anyio.sleep_forever)
    with pytest.raises(ProtocolError, match="now"), Host(scripted()) as host:
        host.poll(now=None)


def test_closing_waits_for_a_wake_that_is_under_way():
    inside, may_return, order = threading.Event(), threading.Event(), []

    def wake():
        if threading.current_thread() is not threading.main_thread():
            inside.set()
            may_return.wait(PATIENCE)
            order.append("woke")

    host = Host(Agent(ScriptedModel(ScriptedTurn().text("Hi."))), wake=wake)
    host.send(events.Prompted("Hi."), now=0)
    works = []
    while not (works and works[-1].kind == "model"):
        for work in works:
            work.run()
        works = [each for each in host.poll(now=0) if isinstance(each, Work)]
    threading.Thread(target=works[-1].run).start()
    assert inside.wait(PATIENCE)
    threading.Timer(0.05, may_return.set).start()
    host.close()
    assert order == ["woke"]
