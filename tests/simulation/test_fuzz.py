"""`fuzz_agent` and what it is made of. `python -m tests.simulation.score` is the whole scoring."""

import datetime
import itertools
import pickle
import re
import uuid
from dataclasses import dataclass
from random import Random
from typing import Annotated, Literal

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule, run_state_machine_as_test
from pydantic import Field

from lash_drivers import Agent, Hooks, ToolContext, tool
from lash_drivers.testing import (
    AgentStateMachine,
    Faults,
    ScriptedModel,
    ScriptedTurn,
    SimulationFailed,
    fuzz_agent,
    generated_models,
    simulate,
)
from lash_drivers.testing._fuzz.plans import Planner
from lash_py import ConfigError, Limits, Policy, ToolError, events
from tests.simulation.score import TRADES, fuzz, is_small
from tests.simulation.test_simulate import calling, results
from tests.support.cases import slow_after
from tests.support.workload import answer, busy_agent

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def agent_with(*tools, **settings):
    return Agent(ScriptedModel(), tools=tools, **settings)


def failure_of(function, *args, **options):
    with pytest.raises(SimulationFailed) as caught:
        function(*args, **options)
    return caught.value


@pytest.mark.parametrize(
    "name, bug, message",
    slow_after(
        1,
        [
            ("clinic", "count_lost_in_crash", "renewed more than twice"),
            ("harbour", "fuel_twice", "pumped twice"),
            ("harbour", "lost_weight", "weight is wrong"),
        ],
    ),
)
def test_a_planted_bug_is_found_and_shrunk_and_its_code_runs_it_again(name, bug, message):
    trade = TRADES[name].Trade(bug)
    failure = pickle.loads(pickle.dumps(failure_of(fuzz, trade)))
    assert re.search(message, str(failure)) and is_small(failure)
    again = failure_of(exec, failure.code, {"trade": trade})
    assert re.search(message, str(again))
    exec(failure.code, {"trade": TRADES[name].Trade(None)})


@pytest.mark.filterwarnings("ignore:no call of")
@pytest.mark.parametrize("name", TRADES)
def test_a_sound_agent_gives_no_alarm(name):
    assert fuzz(TRADES[name].Trade(None), runs=6).runs == 6


def test_it_copes_with_an_agent_that_uses_everything():
    deps = lambda *_: lambda *act: None  # noqa: E731
    with pytest.warns(match="no call of"):
        fuzz_agent(busy_agent(1), "a", "b", answer=answer, deps=deps, runs=8)


@pytest.mark.slow
def test_a_failure_is_a_short_story_and_python():
    def refund(order_id: str, cents: int, note: str = "") -> None:
        """Refund up to 500 cents."""
        if order_id == "A-17":
            assert cents <= 500, "too much"

    agent = agent_with(refund)
    try:
        fuzz_agent(agent, "Refund order A-17.")
    except SimulationFailed as failure:
        told = str(failure)
    assert told.startswith("AssertionError: too much")
    assert '  agent calls refund(order_id="A-17", cents=501).\n\n' in told
    assert 'ScriptedTurn().tool_call("refund", {"order_id": "A-17", "cents": 501})' in told
    assert "agent.replace(model=scripted)" in told and "faults=None" in told


def test_the_code_of_a_failure_runs_under_a_sub_agents_cost_limit():
    def refund(cents: int) -> None:
        assert cents < 5, "too much"

    clerk = Agent("openai:gpt-5", name="clerk", tools=[refund], limits=Limits(max_cost=1))
    agent = Agent("openai:gpt-5", subagents=[clerk])
    failure = failure_of(fuzz_agent, agent, "Refund 50 cents.", faults=None)
    assert "too much" in str(failure_of(exec, failure.code, {"agent": agent}))


@pytest.mark.parametrize("policy, binds", [({"ask": ["wipe"]}, True), ({"default": "ask"}, False)])
def test_a_parents_policy_is_tried_against_its_sub_agent(policy, binds):
    def wipe() -> None:
        raise AssertionError("nobody approved it")

    clerk = agent_with(wipe, name="clerk")
    agent = agent_with(subagents=[clerk], policy=Policy(allow=["agent_run"], **policy))
    options = {"answer": False, "faults": None, "runs": 10}
    if binds:
        with pytest.warns(match="no call of 'wipe' succeeded"):
            assert fuzz_agent(agent, "Go.", **options).tools["wipe"].denied
    else:
        assert "clerk calls wipe()" in failure_of(fuzz_agent, agent, "Go.", **options).story


def test_a_secret_keeps_the_call_that_told_it():
    def read() -> str:
        return "The key is sk-live-12345678."

    def mail(body: str) -> None:
        assert "sk-live-12345678" not in body

    failure = failure_of(fuzz_agent, agent_with(read, mail), "Go.")
    assert re.findall(r"calls (\w+)", failure.story) == ["read", "mail"]
    leaks = lambda simulation: "sk-live" not in simulation.result.text  # noqa: E731
    failure = failure_of(fuzz_agent, agent_with(read), "Go.", check=leaks)
    assert '.tool_call("read", {})' in failure.code and ".echo()" in failure.code


@dataclass
class Line:
    sku: Annotated[str, Field(pattern="^[A-Z]{3}-[0-9]{2}$")]
    count: Annotated[int, Field(ge=7, le=9)]


@pytest.mark.slow
def test_arguments_fit_the_schema_and_reach_its_bounds():
    counts = set()

    def ship(lines: list[Line], on: datetime.date, by: Literal["air", "sea"], key: uuid.UUID):
        counts.update(each.count for each in lines)

    calls = fuzz_agent(agent_with(ship), "Go.", runs=40, faults=None).tools["ship"]
    assert calls.succeeded and not calls.failed
    assert counts == {7, 8, 9}


def test_it_searches_for_tools_that_are_not_on_offer():
    agent = agent_with(tool(lambda: "", name="wipe", availability="searchable"))
    assert fuzz_agent(agent, "Go.", runs=10, faults=None).tools["wipe"].succeeded


def test_a_strategy_overrides_an_argument():
    seen = set()

    def pay(cents: int) -> None:
        seen.add(cents)

    fuzz_agent(agent_with(pay), "Pay 5.", runs=10, arguments={"pay": {"cents": st.just(77)}})
    assert seen == {77}


def test_it_says_what_it_reached():
    def locked(code: str) -> None:
        raise ToolError("Wrong.")

    tools = tool(lambda: "", name="open"), locked, tool(lambda: "", name="barred")
    with pytest.warns() as warned:
        reach = fuzz_agent(
            agent_with(*tools, policy=Policy(ask=["barred"])), "Go.", runs=20, answer=False
        )
    assert [re.search("'(.*)'", str(each.message))[1] for each in warned] == ["barred", "locked"]
    assert reach.tools["open"].succeeded and reach.tools["locked"].failed
    assert re.search(r"barred +0 +\d+ +[1-9]", str(reach))


def test_it_counts_the_exceptions_that_became_error_results():
    def lookup() -> None:
        raise KeyError("k")

    def refuse() -> None:
        raise ToolError("No.")

    with pytest.warns(match="no call of") as warned:
        reach = fuzz_agent(agent_with(lookup, refuse), "Go.", runs=5, faults=None)
    reasons = [str(each.message).partition("): ")[2] for each in warned]
    assert reasons == ["lookup raised KeyError: 'k'", "show one in like=, or give its arguments="]
    assert reach.raised == {"lookup raised KeyError: 'k'": reach.tools["lookup"].failed}
    assert "times, lookup raised KeyError" in str(reach)


def test_a_stray_exception_is_told_with_its_line_and_the_question_that_led_to_it():
    def answer(question):
        return question.call.name == "pay"

    scout = calling(tool(lambda: "", name="look"), name="scout")
    turn = ScriptedTurn().tool_call(
        "agent_run", {"agent_id": "scout", "prompt": "Look.", "background": True}
    )
    agent = Agent(ScriptedModel(turn), subagents=[scout])
    faults = ["crash before ToolFinished of look"]
    failure = failure_of(simulate, agent, "Go.", answer=answer, faults=faults, reset=list)
    assert 'in answer: return question.call.name == "pay"' in failure.problem
    assert "The host is asked whether to resume scout." in failure.story


def test_calls_are_left_together_only_if_no_order_fails():
    done = []
    tools = [tool(lambda: done.append("a"), name="a"), tool(lambda: done.append("b"), name="b")]
    agent = Agent(ScriptedModel(ScriptedTurn().tool_calls(("a", {}), ("b", {}))), tools=tools)
    options = {"faults": None, "reset": done.clear, "check": lambda _: done != ["b", "a"]}
    with pytest.raises(SimulationFailed) as caught:
        for seed in range(20):
            simulate(agent, "Go.", seed=seed, **options)
    assert re.findall("calls (.*)", caught.value.story) == ["b().", "a()."]


@pytest.mark.slow
def test_a_race_between_the_calls_of_a_recording_is_found():
    seats = []

    def seat(name: Literal["Ada", "Bo"]) -> None:
        number = len(seats)
        if name not in dict(seats):
            seats.append((name, number))

    def check(_):
        assert dict(seats) != {"Ada": 0, "Bo": 0}, "two have one seat"

    agent = agent_with(seat)
    turn = ScriptedTurn().tool_call("seat", {"name": "Ada"}).tool_call("seat", {"name": "Bo"})
    like = [simulate(agent.replace(model=ScriptedModel(turn)), "Go.", faults=None).recording]
    failure = failure_of(fuzz_agent, agent, "Go.", check=check, reset=seats.clear, like=like)
    assert "at once" in failure.story and is_small(failure)
    names = {"agent": agent, "check": check, "reset": seats.clear}
    assert "two have one seat" in str(failure_of(exec, failure.code, names))


def test_the_code_for_non_determinism_outlasts_runs_that_agree_by_chance():
    draws = itertools.count()
    agent = agent_with(tool(lambda: next(draws), name="draw"))
    failure = failure_of(fuzz_agent, agent, "Go.", deterministic=True, faults=None)
    assert re.search(r"deterministic: with one seed, draw\(.*\) gave", str(failure))
    draws = iter([1, 1, 2, 2, 1, 2])
    assert 'gave "1" and then "2"' in str(failure_of(exec, failure.code, {"agent": agent}))


def test_a_failure_that_earlier_runs_left_behind_points_at_the_missing_reset():
    sent = []
    agent = agent_with(tool(lambda: sent.append(1), name="send"))
    failure = failure_of(fuzz_agent, agent, "Go.", check=lambda _: not sent)
    assert "There is no `reset`" in failure.story
    failure = failure_of(fuzz_agent, agent, "Go.", check=lambda _: not sent, reset=sent.clear)
    assert "`reset`" not in failure.story


@pytest.mark.parametrize("given", [{"crash_at": 3}, {"faults": ["crash before Prompted"]}])
def test_a_state_machine_refuses_faults_at_fixed_places(given):
    class Fixed(AgentStateMachine):
        agent, prompts, options = agent_with(), ("Go.",), given

    with pytest.raises(ConfigError, match=min(given)):
        run_state_machine_as_test(Fixed, settings=settings(QUICK, phases=[Phase.generate]))


def test_a_failure_that_does_not_repeat_says_so():
    count = itertools.count()
    failure = failure_of(fuzz_agent, agent_with(), "Go.", check=lambda _: next(count) != 2)
    assert failure.run == 3 and "not shrunk" in str(failure) and not failure.code


@pytest.mark.parametrize(
    "options, message",
    [
        ({"runs": 0}, "runs"),
        ({"like": "happy.jsonl"}, r"like=\[...\]"),
        ({"like": [3]}, "recordings"),
        ({"arguments": {"pya": {}}}, "none of the agent's tools"),
        ({"arguments": {"pay": {"cent": st.none()}}}, "no argument 'cent'"),
        ({"arguments": {"pay": {"cents": 3}}}, "strategies"),
        ({"arguments": {"pay": {"cents": st.builds(object)}}}, "'cents' of 'pay' must give JSON"),
        ({"arguments": {"pay": {"cents": st.nothing()}}}, "'cents' of 'pay' must give JSON"),
        ({"fault": None}, "no option 'fault'"),
        ({"faults": ["earthquake"]}, "faults' names"),
        ({"moves": ["Hurry."]}, "moves"),
        ({"fail_on": "KeyError"}, "fail_on"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    def pay(cents: int) -> None: ...

    with pytest.raises(ConfigError, match=message):
        fuzz_agent(agent_with(pay), "Go.", **options)


def test_exceptions_of_fail_on_fail_a_simulation():
    def hook(ctx, result):
        raise AssertionError("in a hook")

    async def lookup() -> None:
        raise KeyError("k")

    def refuse() -> None:
        raise ToolError("No.")

    agent = calling(lookup, hooks=Hooks(after_turn=hook))
    assert results(simulate(agent, "Go.", faults=None))[0].error
    for kind, message in (AssertionError, "in a hook"), (Exception, "KeyError"):
        assert message in str(failure_of(simulate, agent, "Go.", faults=None, fail_on=kind))
    assert results(simulate(calling(refuse), "Go.", faults=None, fail_on=Exception))[0].error


def test_simulate_shrinks_where_it_has_a_reset():
    charges = []

    @tool(retry=2)
    def pay(order: str, cents: int) -> None:
        charges.append(order)

    turn = ScriptedTurn()
    for order in "abcd":
        turn = turn.tool_call("pay", {"order": order, "cents": 950})
    agent = Agent(ScriptedModel(turn.text("Paid.")), tools=[pay])
    options = {"faults": Faults(tool_errors=0.9, model_errors=0.3), "reset": charges.clear}
    failure = failure_of(
        simulate, agent, "Go.", check=lambda _: len(charges) == len(set(charges)), **options
    )
    assert [each.name for each in failure.faults] == ["tool_error after pay"]
    assert 'pay(order="x", cents=1)' in failure.story and charges == ["x", "x"]
    # A check that is about this very script would fail for any shorter one.
    failure = failure_of(simulate, agent, "Go.", check=lambda _: charges == list("abcd"), **options)
    assert len(failure.faults) == 1 and len(charges) == 5


def test_the_names_of_its_faults_give_a_simulation_again():
    def run(seed, **options):
        deps = lambda *_: lambda *act: None  # noqa: E731
        return simulate(
            busy_agent(seed, rounds=1), "a", seed=seed, answer=answer, deps=deps, **options
        )

    for seed in range(3):
        first = run(seed)
        assert run(seed, faults=[each.name for each in first.faults]).recording == first.recording


def test_the_host_makes_its_moves_in_order_and_a_seed_repeats_them():
    def start(ctx: ToolContext) -> None:
        ctx.register_task("delivery")

    def deliver(session):
        for task in session.tasks:
            session.finish_task(task, "delivered")

    moves = [
        lambda session: session.send("Hurry.", steer=True),
        lambda session: session.trigger("It rains."),
        deliver,
        lambda session: session.set_goal("Tidy up.", token_budget=1),
    ]
    agent, ended = calling(start, goals=True), set()
    kinds = [events.Prompted, events.Triggered, events.GoalSet]
    for seed in range(4):
        options = {"seed": seed, "moves": moves, "faults": None, "deterministic": True}
        simulation = simulate(agent, "Go.", **options)
        made = [type(each.event) for each in simulation.recording.entries]
        assert [each for each in made if each in kinds] == [events.Prompted, *kinds]
        ended |= {each.result for each in simulation.machine.tasks}
    assert "delivered" in ended


def test_a_goal_that_waits_for_an_outside_task_is_paused_and_not_stuck():
    def start(ctx: ToolContext) -> None:
        ctx.register_task("delivery")

    turn = ScriptedTurn().tool_call("start").tool_call("create_goal", {"objective": "Deliver."})
    agent = Agent(ScriptedModel(turn.text("Started.")), tools=[start], goals=True)
    assert simulate(agent, "Go.", faults=None).machine.goal.status == "paused"


def test_the_generated_model_is_a_strategy():
    def spend(cents: int) -> None:
        """Spend up to 100 cents."""
        assert cents <= 100, "overspent"

    agent = agent_with(subagents=[agent_with(spend, name="buyer")])

    @settings(QUICK, phases=[Phase.generate])
    @given(model=generated_models(agent))
    def run(model):
        simulate(agent.replace(model=model), "Go.", faults=None, fail_on=AssertionError)

    failure = failure_of(run)
    assert "overspent" in str(failure)
    assert any(each.startswith("buyer calls spend(cents=") for each in failure.__notes__)


@pytest.mark.slow
@pytest.mark.parametrize("bug", ["lost_update", None])
def test_a_users_rules_take_turns_with_the_agent(bug):
    trade = TRADES["shop"].Trade(bug)

    def restock() -> None:
        for _ in range(5):
            trade.reserve("mug", 1)

    class Shop(AgentStateMachine):
        agent = agent_with(tool(restock, serial=True))
        prompts = ("Go.",)

        def reset(self):
            trade.reset()
            trade.stock["mug"] = 1000

        @rule()
        def webhook(self):
            trade.reserve("mug", 1)

        @invariant()
        def stock_adds_up(self):
            assert trade.stock["mug"] + sum(trade.reserved) == 1000, "stock went missing"

    if bug is None:
        run_state_machine_as_test(Shop, settings=settings(QUICK, max_examples=15))
    else:
        with pytest.raises(AssertionError, match="stock went missing"):
            run_state_machine_as_test(Shop, settings=settings(QUICK, phases=[Phase.generate]))


@pytest.mark.slow
def test_a_guard_that_a_crash_forgets_is_found():
    frozen, paid = set(), []

    def freeze(ctx: ToolContext, account: str) -> str:
        frozen.add(account)
        ctx.deps.add(account)
        return "Frozen."

    def pay(ctx: ToolContext, account: str) -> str:
        if account in ctx.deps:
            raise ToolError("It is frozen.")
        assert account not in frozen, "a frozen account paid"
        paid.append(account)
        return "Paid."

    options = {"deps": lambda *_: set(), "reset": frozen.clear, "races": False, "runs": 60}
    failure = failure_of(fuzz_agent, agent_with(freeze, pay), "Pay from account A-1.", **options)
    assert "a frozen account paid" in str(failure) and len(failure.faults) == 1


def recording_of(agent, *calls):
    turn = ScriptedTurn()
    for name, arguments in calls:
        turn = turn.tool_call(name, arguments)
    scripted = agent.replace(model=ScriptedModel(turn.text("Done.")))
    return simulate(scripted, "Go.", faults=None).recording


def test_a_pair_shares_its_things_between_a_list_and_a_single_id():
    def void(ticket_id: str, seat: int) -> None:
        pass

    def admit(tickets: list[str], seats: list[str]) -> None:
        pass

    one, many = {"ticket_id": "T-1", "seat": 4}, {"tickets": ["T-7", "T-8"], "seats": ["A"]}
    agent, random = agent_with(void, admit), Random(0)
    planner = Planner(agent, [recording_of(agent, ("void", one), ("admit", many))], None, 0)
    plans = [planner.pair(random) for _ in range(40)]
    added = [plan[-2].wishes[0].call.arguments for plan in plans if len(plan) > 1]
    assert {"ticket_id": "T-7", "seat": 4} in added
    assert {"tickets": ["T-1"], "seats": ["A"]} in added


def test_a_list_grows_by_other_ids_of_its_kind():
    def reserve(seats: list[str]) -> str:
        assert len(set(seats) & {f"S-{n}" for n in range(10, 70, 10)}) < 5, "too many seats"
        return "Reserved."

    agent, prompt = agent_with(reserve), "Of S-10, S-20, S-30, S-40, S-50 and S-60, reserve one."
    like = [recording_of(agent, ("reserve", {"seats": ["S-10"]}))]
    failure = failure_of(fuzz_agent, agent, prompt, like=like, faults=None, runs=100)
    assert "too many seats" in str(failure)
