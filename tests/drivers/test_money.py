"""What replies cost, and the limits and budgets that follow from it."""

import decimal
import subprocess
import sys
from decimal import Decimal

import pytest

from lash_drivers import Agent, ToolContext
from lash_drivers.models import Price
from lash_drivers.sync import Runtime
from lash_drivers.testing import ScriptedModel, ScriptedTurn, replay_agent, simulate
from lash_py import (
    AssistantMessage,
    Compaction,
    ConfigError,
    GoalError,
    Limits,
    ModelError,
    Retry,
    ToolCall,
    Usage,
    replay,
)
from tests.support.drivers import start
from tests.support.model_server import ModelServer, Reply
from tests.support.puppets import Puppet

DIME = {"*": Price(1000, 0)}  # for 100 tokens in
USED = Usage(100, 5)


class Replies:
    """Gives each of `replies` in turn, and then the last one for ever."""

    def __init__(self, *replies, name="m", usage=USED):
        self.name, self._usage, self._replies = name, usage, list(replies)

    def reply(self, request, context):
        given = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        if isinstance(given, ModelError):
            context.report(self._usage)
            return given
        return AssistantMessage([given] if isinstance(given, ToolCall) else given, self._usage)


def work() -> str:
    return "ok"


def cost_of(model, usage, **settings):
    with Runtime(Agent(Replies("Hi.", name=model, usage=usage), **settings)) as runtime:
        return runtime.session().run("Hi.").cost


def test_a_turn_ends_at_its_cost_limit_and_the_sums_are_exact(driver):
    agent = Agent(Replies(ToolCall("work")), tools=[work], prices=DIME, limits=Limits(max_cost=0.3))
    session = driver.runtime(agent).session("s")
    result = session.run("Go.")
    assert (result.status, result.cost) == ("limited", Decimal("0.4"))
    assert "cost limit of $0.30" in result.reason
    session.run("Again.")
    assert session.cost == Decimal("0.8")
    assert session.messages[1].usage.cost == Decimal("0.1")


@pytest.mark.parametrize(("limit", "status"), [(1, "completed"), (0.1, "limited")])
def test_a_script_whose_every_reply_has_a_usage_can_test_a_cost_limit(limit, status):
    turn = ScriptedTurn().tool_call("work").text("Done.").with_usage(100, 5, per_reply=True)
    agent = Agent(ScriptedModel(turn), tools=[work], prices=DIME, limits=Limits(max_cost=limit))
    with Runtime(agent) as runtime:
        result = runtime.session().run("Go.")
    assert (result.status, result.cost) == (status, Decimal("0.2"))


def test_a_hand_off_does_not_start_the_cost_limit_afresh(driver):
    def pass_on(ctx: ToolContext) -> None:
        ctx.hand_off("Go on.")

    model, limits = Replies(ToolCall("pass_on")), Limits(max_cost=0.3)
    session = driver.session(Agent(model, tools=[pass_on], prices=DIME, limits=limits))
    for prompt in "Go.", "Again.":
        result = session.run(prompt)
        assert (result.status, result.cost) == ("limited", Decimal("0.4"))


def test_cost_covers_sub_agents_completions_summaries_fallbacks_and_failures(driver):
    def ask(ctx: ToolContext) -> str:
        return ctx.complete("Well?", source="asking").text

    delegate = ToolCall("agent_run", '{"agent_id": "clerk", "prompt": "Go."}')
    agent = Agent(
        [Replies(ModelError("quota"), name="first"), Replies(delegate, "Done.", name="second")],
        subagents=[
            Agent(Replies(ToolCall("ask"), "Yes.", name="small"), name="clerk", tools=[ask])
        ],
        compaction=Compaction(keep_tokens=0),
        compaction_model=Replies("In short.", name="brief"),
        prices={"small": Price(10, 0), **DIME},
    )
    session = driver.runtime(agent).session("s")
    assert session.run("Go.").cost == Decimal("0.303")
    assert session.compact().cost == Decimal("0.1")
    costs = {name: str(each.cost) for name, each in session.usage_by_model.items()}
    assert costs == {"first": "0.1", "second": "0.2", "small": "0.003", "brief": "0.1"}
    assert session.usage_by_source["asking"].cost == Decimal("0.001")
    assert session.cost == Decimal("0.403")


def test_a_cancelled_reply_counts_what_it_was_billed_and_replays(driver):
    model = Puppet()
    session = driver.runtime(Agent(model, prices=DIME)).session("s")
    running = start(session.run, "Go.")
    model._next().context.report(USED)
    session.cancel()
    assert running.result().cost == session.cost == Decimal("0.1")
    assert replay(session.recording()).machine.cost == Decimal("0.1")
    assert replay_agent(session.recording(), Agent(Puppet(), prices=DIME)).ok


def test_a_stream_that_breaks_counts_the_input_that_the_provider_had_reported(driver):
    script = Reply(["a", "b"], usage=(100, 5), cut_after=1), Reply("Done.", usage=(100, 5))
    with ModelServer(*script) as server:
        limits = Limits(model_retry=Retry(2, delay=0))
        agent = Agent(server.client("anthropic"), prices=DIME, limits=limits)
        assert driver.runtime(agent).session("s").run("Go.").cost == Decimal("0.2")


def test_cost_survives_a_restart_and_a_fork_knows_its_own(tmp_path):
    agent = Agent(Replies("Hi."), prices=DIME)
    with Runtime(agent, store=tmp_path / "db") as runtime:
        runtime.session("s").run("Hi.")
    with Runtime(agent.replace(prices={"m": Price(2000, 0)}), store=tmp_path / "db") as runtime:
        fork = runtime.session("s").fork("f")
        assert (fork.cost, fork.own_usage) == (Decimal("0.1"), Usage())
        fork.run("Hi.")
    with Runtime(agent, store=tmp_path / "db") as runtime:
        fork = runtime.session("f")
        assert (fork.cost, fork.own_usage.cost) == (Decimal("0.3"), Decimal("0.2"))
        assert fork.usage_by_model == {"m": Usage(200, 10)}
        assert runtime.session("s").own_usage == USED


@pytest.mark.parametrize("usage", [USED, None])
@pytest.mark.parametrize("root_is_priced", [True, False])
def test_one_reply_of_unknown_cost_makes_the_sums_unknown(usage, root_is_priced):
    root, clerk = (USED, usage) if root_is_priced else (usage, USED)
    delegate = ToolCall("agent_run", '{"agent_id": "clerk", "prompt": "Go."}')
    agent = Agent(
        Replies(delegate, "Done.", name="root", usage=root),
        subagents=[Agent(Replies("Yes.", name="clerk", usage=clerk), name="clerk")],
        prices={"root" if root_is_priced else "clerk": Price(1, 1)},
    )
    with Runtime(agent) as runtime:
        session = runtime.session()
        assert session.cost == 0
        assert session.run("Go.").cost is session.cost is None


def test_a_limit_is_refused_unless_every_model_under_it_has_a_price():
    settings = {"prices": {"m": Price(1, 1)}, "limits": Limits(max_cost=1)}
    priced, other = Replies("Hi."), Replies("Hi.", name="other")
    for model, more in [
        ([priced, other], {}),
        (priced, {"compaction_model": other}),
        (priced, {"subagents": [Agent(other, name="clerk")]}),
    ]:
        with pytest.raises(ConfigError, match=r"cannot be enforced.*'other'"):
            Agent(model, **settings, **more)
    agent = Agent(priced, **settings)
    assert agent.replace(model=other, prices=DIME).limits.max_cost == 1
    assert agent.replace(model=other, limits=Limits()).model is other
    assert simulate(agent, "Hi.", faults=None).results[0].status == "completed"


def test_a_goal_stops_at_its_budget_in_money(driver):
    session = driver.runtime(Agent(Replies(ToolCall("work")), tools=[work], prices=DIME)).session()
    assert session.set_goal("Tidy up", cost_budget="0.25").cost_used == 0
    assert "budget of $0.25 was spent" in session.resume().reason
    assert (session.goal.status, session.goal.cost_used) == ("budget_limited", Decimal("0.6"))
    assert session.update_goal(token_budget=None).cost_budget == Decimal("0.25")
    assert session.update_goal(cost_budget=None).cost_budget is None


def test_a_budget_in_money_is_refused_with_no_price(driver):
    session = driver.runtime(Agent(Replies("Hi."))).session()
    with pytest.raises(GoalError, match="price of 'm' is unknown"):
        session.set_goal("Tidy up", cost_budget=1)
    assert session.goal is None


@pytest.mark.parametrize("amount", [-1, True, "a lot", float("nan"), "Infinity", 1e30, [1]])
def test_what_is_no_amount_is_refused(amount):
    with pytest.raises(ConfigError, match="max_cost must be an amount"):
        Limits(max_cost=amount)
    with pytest.raises(ConfigError, match="a price is dollars"):
        Price(amount, 1)


def test_each_kind_of_token_has_its_price_whatever_the_decimal_context():
    usage = Usage(1111, 7, cached_tokens=100, cache_write_tokens=11, cache_write_1h_tokens=1)
    with decimal.localcontext(prec=2):
        cost = Price(3, 15, cached=0.3, cache_write=3.75, cache_write_1h=6)(usage)
        twice = Usage(1, cost=cost) + Usage(1, cost=cost)
    assert (cost, twice.cost) == (Decimal("0.0031785"), Decimal("0.006357"))
    assert cost_of("anthropic:claude-sonnet-4-5", usage) == cost


def test_the_bundled_prices_serve_known_models_and_yield_to_the_users():
    assert cost_of("openai:gpt-4o", Usage(1000, 100)) == Decimal("0.0035")
    assert cost_of("anthropic:claude-3-5-haiku", Usage(1000, 100)) == Decimal("0.0012")
    assert cost_of("openai:gpt-4o", USED, prices=DIME) == Decimal("0.1")
    for unknown in "openai:no-such-model", "ollama:gpt-4o", "gpt-4o", "openrouter:openrouter/auto":
        assert cost_of(unknown, USED) is None


def test_a_price_that_raises_loses_only_the_cost(caplog):
    assert cost_of("m", USED, prices={"m": lambda usage: 1 / 0}) is None
    assert "could not be worked out" in caplog.text


@pytest.mark.slow
def test_without_the_extra_a_session_replays_to_its_cost_and_a_limit_says_what_to_install(tmp_path):
    with Runtime(Agent(Replies("Hi.", name="openai:gpt-4o", usage=Usage(1000, 100)))) as runtime:
        (session := runtime.session()).run("Hi.")
        (tmp_path / "s.jsonl").write_text(session.recording().dumps())
    program = """
import sys
sys.modules["genai_prices"] = None
from lash_drivers import Agent
from lash_py import Limits, Recording, replay
print(replay(Recording.loads(open(sys.argv[1]).read())).machine.cost)
Agent("openai:gpt-4o", limits=Limits(max_cost=1))
"""
    command = [sys.executable, "-c", program, tmp_path / "s.jsonl"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "0.0035\n"
    assert 'pip install ".[prices]"' in done.stderr


def test_a_price_under_a_name_without_its_prefix_is_warned_of():
    with pytest.warns(UserWarning, match="'gpt-5', which is not used.*'openai:gpt-5'") as caught:
        Agent("openai:gpt-5", prices={"gpt-5": Price(1, 1)})
    assert caught[0].filename == __file__


def test_dollars_given_as_a_token_budget_are_pointed_to_cost_budget(driver):
    session = driver.session(Agent(ScriptedModel()))
    with pytest.raises(GoalError, match="cost_budget="):
        session.set_goal("Survey the field.", 0.5)
