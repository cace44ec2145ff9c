"""An agent that uses every feature at random, for the simulator, the thread stress and the kills.

Its model is a function of the request alone, so it carries on in a new process. Each side effect
is reported to `ctx.deps`, a function of the tool's name and its idempotency key.
"""

import asyncio
from collections import Counter
from random import Random

from lash_drivers import Agent, AsyncToolContext, Hooks, ToolContext, ToolError, external_tool, tool
from lash_drivers.testing import FunctionModel
from lash_py import (
    AssistantMessage,
    Delta,
    Limits,
    Policy,
    Purpose,
    QuestionKind,
    Retry,
    Text,
    ToolCall,
    Usage,
    jsonio,
)

UNREPEATABLE = {"write", "write_async", "deploy", "build", "slow_write"}


def act(ctx, name):
    ctx.deps(name, ctx.idempotency_key)
    return "done"


@tool(repeatable=True)
def read(ctx: ToolContext) -> str:
    ctx.progress("reading")
    return act(ctx, "read")


@tool
def write(ctx: ToolContext) -> str:
    ctx.state["writes"] = ctx.state.get("writes", 0) + 1
    return act(ctx, "write")


@tool
async def write_async(ctx: AsyncToolContext) -> str:
    await asyncio.sleep(0)
    return act(ctx, "write_async") + (await ctx.complete("Sum up.")).text


@tool(timeout=30)
def slow_write(ctx: ToolContext) -> str:
    ctx.wait_cancelled(0.001)
    return act(ctx, "slow_write")


@tool(serial=True)
def deploy(ctx: ToolContext) -> str:
    return act(ctx, "deploy")


@tool(retry=Retry(3, delay=0.001), timeout=60, repeatable=True)
def flaky(ctx: ToolContext) -> str:
    if ctx.attempt == 1:
        raise ToolError("try again", retryable=True)
    return act(ctx, "flaky")


@tool(background=True)
def build(ctx: ToolContext) -> str:
    ctx.report("half way")
    ctx.wait_cancelled(0.003)
    return act(ctx, "build")


def linger(ctx: ToolContext) -> None:
    ctx.wait_cancelled(0.01)


@tool
def fan_out(ctx: ToolContext) -> list[str]:
    tasks = [ctx.spawn(str.upper, text) for text in "ab"]
    ctx.cancel_task(ctx.spawn(linger))
    return [ctx.wait_task(task).status for task in tasks]


@tool
def consult(ctx: ToolContext) -> str:
    with ctx.start_run("helper", "Advise me.") as child:
        return child.result().text


TOOLS = [read, write, write_async, slow_write, deploy, flaky, build, fan_out]
_PLAIN = [(each.manifest.name, {}) for each in TOOLS] + [("ask_user", {}), ("no_such_tool", {})]
_ROOT_ONLY = [
    ("agent_run", {"agent_id": "helper", "prompt": "Help."}),
    ("agent_run", {"agent_id": "helper", "prompt": "Help.", "background": True}),
    ("consult", {}),
    ("create_goal", {"objective": "Finish."}),
    ("list_tasks", {}),
]


def busy_agent(seed, rounds=2):
    def reply(request):
        dice = Random(f"{seed} {request.run_id} {request.turn} {request.call_number}")
        is_root = request.agent_id == "agent"
        calls = []
        if request.purpose is Purpose.TURN and request.turn <= 4 and request.call_number <= rounds:
            calls = dice.choices(
                _PLAIN + _ROOT_ONLY * is_root, k=dice.randint(is_root, 2 + is_root)
            )
        elif request.purpose is Purpose.TURN and is_root and request.call_number == 1:
            calls = [("update_goal", {"status": "complete"})]
        yield Delta("Working.")
        parts = [ToolCall(name, jsonio.dumps_text(arguments)) for name, arguments in calls]
        yield AssistantMessage([Text("Working."), *parts], Usage(10, 2))

    tools = [*TOOLS, external_tool("ask_user", "Ask the user.")]
    shared = {
        "policy": Policy(ask=["deploy"]),
        "limits": Limits(max_seconds=600, model_retry=Retry(3, delay=0.001)),
    }
    hooks = Hooks(before_tool=lambda ctx, call: None, after_turn=lambda ctx, result: None)
    return Agent(
        FunctionModel(reply),
        tools=[*tools, consult],
        subagents=[Agent(FunctionModel(reply), name="helper", tools=tools, **shared)],
        hooks=hooks if seed % 3 == 0 else None,
        on_question=answer if seed % 5 == 0 else None,
        goals=True,
        **shared,
    )


def answer(question):
    return "Yes." if question.kind is QuestionKind.EXTERNAL else Random(question.id).random() < 0.8


def run_twice(acts):
    """Pick out the unrepeatable calls that ran more than once."""
    return [act for act, count in Counter(acts).items() if count > 1 and act[0] in UNREPEATABLE]
