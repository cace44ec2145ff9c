"""An agent that uses most features at once, for replays, forks and traces."""

import attrs

from lash_drivers import Agent, ToolContext, ToolError, external_tool, tool
from lash_drivers.sync import Runtime
from lash_drivers.testing import FunctionModel, ScriptedModel, ScriptedTurn
from lash_py import Compaction, Policy, Purpose


@tool
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def never(request):
    raise AssertionError("a replay has called the model")


NO_MODEL = FunctionModel(never, name="another")


def adding(*texts):
    """Give a model whose every turn adds 2 and 3, and then says the next of `texts`."""
    turns = [ScriptedTurn().tool_call("add", {"a": 2, "b": 3}).text(text) for text in texts]
    return ScriptedModel(*turns)


def record(agent, *prompts, **options):
    with Runtime(agent, workers=0, **options) as runtime:
        session = runtime.session("s", metadata={"tenant": "acme"})
        for prompt in prompts:
            session.run(prompt)
        return session.recording()


@tool(timeout=30, repeatable=True, retry=2)
def price(item: str) -> int:
    """Give an item's price."""
    return len(item)


@tool(retry=2)
def stock(ctx: ToolContext) -> str:
    """Look in the warehouse, which answers the second time."""
    if ctx.attempt == 1:
        raise ToolError("busy", retryable=True)
    return "plenty"


@tool
def pay(amount: int, ctx: ToolContext) -> str:
    """Pay."""
    ctx.state["paid"] = amount
    return "paid"


@tool(background=True, timeout=60)
def ship(ctx: ToolContext) -> str:
    """Ship the order."""
    ctx.report("packed")
    return "shipped"


@tool
def review(ctx: ToolContext) -> str:
    """Have the order looked over."""
    task = ctx.spawn(lambda: "counted", name="count")
    with ctx.start_run("clerk", "Look it over.") as clerk:
        opinion = clerk.result().text
    return f"{opinion} {ctx.wait_task(task).result} {ctx.complete('In a word?').text}"


@attrs.define
class Receipt:
    total: int


class _Shopper(ScriptedModel):
    def reply(self, request, context):
        if request.purpose is Purpose.TURN:
            return super().reply(request, context)
        return FunctionModel(lambda _: "fine").reply(request, context)


def shop():
    clerk = Agent(
        ScriptedModel(
            ScriptedTurn().tool_call("price", {"item": "tea"}).text("All is well.").with_usage(5, 1)
        ),
        name="clerk",
        tools=[price],
    )
    delegate = {"agent_id": "clerk", "prompt": "Check."}
    model = _Shopper(
        ScriptedTurn()
        .tool_calls(("price", {"item": "milk"}), ("stock", {}), ("agent_run", delegate))
        .tool_calls(("pay", {"amount": 4}), ("price", {"item": 7}), ("no_such", {}))
        .tool_calls(("ship", {}), ("agent_run", delegate | {"background": True}))
        .tool_calls(("review", {}), ("sign", {}))
        .text("Ordered.")
        .with_usage(900, 20),
        ScriptedTurn().tool_call("create_goal", {"objective": "Tidy up."}).text("On it."),
        ScriptedTurn().tool_call("update_goal", {"status": "complete"}).text("Tidy."),
    )
    return Agent(
        model,
        instructions="Keep shop.",
        tools=[price, stock, pay, ship, review, external_tool("sign", "Get a signature.")],
        subagents=[clerk],
        policy=Policy(ask="pay"),
        goals=True,
        compaction=Compaction(threshold=800, keep_tokens=20),
    )
