"""Doing an agent's work outside any runtime: in one's own loop, and in a unit test."""

from collections import deque

import anyio
import pytest

from lash_drivers import Agent, AsyncToolContext, Performer, ToolContext, tool
from lash_drivers.testing import AsyncMockContext, MockContext, ScriptedModel, ScriptedTurn
from lash_py import ConfigError, Machine, ToolCall, ToolResult, effects, events


def add(a: int, b: int) -> int:
    return a + b


async def double(n: int) -> int:
    await anyio.lowlevel.checkpoint()
    return 2 * n


def agent_and_machine():
    calls = ("add", {"a": 2, "b": 3}), ("double", {"n": 4}), ("add", {"a": "2"})
    agent = Agent(ScriptedModel(ScriptedTurn().tool_calls(*calls).text("ok")), tools=[add, double])
    return agent, Machine(agent.spec, session_id="s")


def outcomes(machine):
    return [each.error or each.text for each in machine.messages if isinstance(each, ToolResult)]


def test_a_performer_answers_effects_on_the_calling_thread():
    agent, machine = agent_and_machine()
    todo = deque(machine.handle(events.Prompted("go"), 0))
    with Performer(agent) as performer:
        while todo:
            if isinstance(effect := todo.popleft(), effects.CallModel | effects.CallTool):
                todo += machine.handle(performer.perform(effect), 0)
    assert outcomes(machine) == ["5", "8", "invalid_arguments"]
    assert machine.result().text == "ok"


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_a_performer_answers_effects_under_an_event_loop(backend):
    agent, machine = agent_and_machine()

    async def main():
        todo, performer = deque(machine.handle(events.Prompted("go"), 0)), Performer(agent, machine)
        while todo:
            if isinstance(effect := todo.popleft(), effects.CallModel | effects.CallTool):
                todo += machine.handle(await performer.perform_async(effect), 0)

    anyio.run(main, backend=backend)
    assert outcomes(machine) == ["5", "8", "invalid_arguments"]


def test_a_request_with_nowhere_to_go_fails_its_call():
    def ask(ctx: ToolContext) -> str:
        return ctx.complete("hello").text

    performer = Performer(Agent(ScriptedModel(), tools=[ask]))
    assert "`send`" in performer.perform(effects.CallTool(1, ToolCall("ask"))).message


def test_an_outside_task_s_async_callback_hears_of_its_cancel():
    heard = []

    async def stop():
        heard.append("stopped")

    def book(ctx: ToolContext) -> str:
        return ctx.register_task(on_cancel=stop).id

    def send(event):
        for effect in machine.handle(event, 0):
            performer.notice(effect)
            if isinstance(effect, effects.CallModel | effects.CallTool):
                send(performer.perform(effect))

    agent = Agent(ScriptedModel(ScriptedTurn().tool_call("book")), tools=[book])
    machine = Machine(agent.spec, session_id="s")
    with Performer(agent, machine, send=send) as performer:
        send(events.Prompted("go"))
        send(events.TaskCancelled("t1"))
    assert heard == ["stopped"]


def test_a_timer_is_the_loops_to_carry_out():
    with pytest.raises(ConfigError, match="StartTimer"):
        Performer(Agent(ScriptedModel())).perform(effects.StartTimer(1, 0.0))


@tool
def shop(ctx: ToolContext, item: str) -> str:
    ctx.state["cart"].append(item)
    ctx.progress("added")
    price = ctx.wait_task(ctx.spawn(len, item)).result
    ctx.finish({"price": price})
    return f"{ctx.deps}/{ctx.metadata['user']}/{ctx.inputs['shop']}: {ctx.complete(item).text}"


def test_a_mock_context_serves_a_tool_with_no_runtime():
    ctx = MockContext(
        deps="db",
        metadata={"user": "u"},
        inputs={"shop": "s"},
        state={"cart": ["tea"]},
        completions=["Good choice."],
        tool="shop",
    )
    assert shop(ctx, "milk") == "db/u/s: Good choice."
    assert ctx.state == {"cart": ["tea", "milk"]}
    assert [each.text for each in ctx.progress_reports] == ["added"]
    assert ctx.output == {"price": 4}
    assert ctx.idempotency_key == f"lash-tool:mock:{ctx.call_id}:shop"
    assert ctx.read(ctx.attach(b"x", "image/png")) == b"x"


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_an_async_mock_context_can_be_cancelled(backend):
    async def summarise(ctx: AsyncToolContext) -> str:
        return (await ctx.complete("long")).text

    async def main():
        ctx = AsyncMockContext(completions=["short"])
        assert await summarise(ctx) == "short"
        assert not await ctx.wait_cancelled(0)
        ctx.cancel()
        assert await ctx.wait_cancelled()

    anyio.run(main, backend=backend)
