"""One pass through the main features, on every driver and store."""

import threading

import attrs
import pytest

from lash_drivers import Agent, AsyncToolContext, Hooks, ToolContext, tool
from lash_drivers.sync import Runtime
from lash_drivers.testing import ScriptedModel, ScriptedTurn
from lash_py import Policy, ToolCall, ToolResult, replay
from tests.support.drivers import PATIENCE, start, until


@tool
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return None if request.param == "memory" else tmp_path / "agent.db"


def results(session):
    return [each for each in session.messages if isinstance(each, ToolResult)]


def test_a_turn_goes_from_prompt_to_answer(driver, store):
    turn = ScriptedTurn().tool_call("add", {"a": 2, "b": 3}).text("It is ").text("5")
    session = driver.session(
        Agent(ScriptedModel(turn.with_usage(10, 20)), tools=[add]), store=store
    )
    with session.stream("2 + 3?") as stream:
        kinds = [type(step.item).__name__ for step in stream]
    assert " ".join(kinds) == (
        "UserMessage AssistantMessage ToolCall ToolResult Delta Delta AssistantMessage TurnResult"
    )
    assert (stream.result.text, stream.result.usage.total_tokens) == ("It is 5", 30)
    assert replay(session.recording()).ok


def test_a_cancel_returns_while_a_tool_hangs(driver, store):
    release = threading.Event()

    def hang() -> None:
        release.wait(PATIENCE)

    model = ScriptedModel(ScriptedTurn().tool_call("hang"), ScriptedTurn().text("again"))
    session = driver.session(Agent(model, tools=[hang]), store=store)
    with session.subscribe() as steps:
        running = start(session.run, "go")
        until(steps, ToolCall)
    session.cancel()
    assert running.result(PATIENCE).status == "cancelled"
    assert session.run("more").text == "again"
    release.set()


def test_an_approval_is_answered_by_another_runtime(driver, tmp_path):
    model = ScriptedModel(ScriptedTurn().tool_call("add", {"a": 1, "b": 1}).text("2"))
    agent = Agent(model, tools=[add], policy=Policy(ask=["add"]))
    first = driver.session(agent, store=tmp_path / "agent.db")
    (question,) = first.run("go").questions
    second = driver.session(agent, store=tmp_path / "agent.db")
    second.answer(question.id, True)
    assert second.resume().text == "2"
    assert [each.text for each in results(first)] == ["2"]


@attrs.frozen
class Report:
    total: int


def busy_agent(seen):
    async def study(ctx: AsyncToolContext) -> str:
        ctx.state["studied"] = True
        async with await ctx.start_run("helper", "count") as child:
            first = await child.result()
        return f"{first.text} {(await ctx.complete('hello')).text}"

    def compute(ctx: ToolContext) -> int:
        return ctx.wait_task(ctx.spawn(lambda n: n * 2, 21)).result

    helper = Agent(ScriptedModel(ScriptedTurn().text("counted")), name="helper")
    calls = ("study", {}), ("compute", {}), ("agent_run", {"agent_id": "helper", "prompt": "x"})
    turn = ScriptedTurn().tool_calls(*calls).tool_call("finish", {"total": 42})
    hooks = Hooks(
        after_tool=lambda ctx, call, result: seen.append(call.name),
        after_turn=lambda ctx, result: seen.append(result.output),
    )
    model = ScriptedModel(turn, completions=["hi"])
    return Agent(model, tools=[study, compute], subagents=[helper], output=Report, hooks=hooks)


def check_busy(session, seen):
    assert session.run("go").output == Report(42)
    assert [each.text for each in results(session)][:2] == ["counted hi", "42"]
    assert set(seen) == {"study", "compute", "agent_run", "finish", Report(42)}
    assert session.state == {"studied": True}
    assert session.is_idle
    assert replay(session.recording()).ok


def test_tools_use_their_contexts(driver, store):
    seen = []
    check_busy(driver.session(busy_agent(seen), store=store), seen)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_few_workers_are_enough(workers, store):
    seen = []
    with Runtime(busy_agent(seen), workers=workers, store=store) as runtime:
        check_busy(runtime.session(), seen)
