"""What a goal is charged in tokens and time, and what happens when its budget is spent."""

import pytest

from lash_drivers import Agent
from lash_drivers.testing import FunctionModel
from lash_py import (
    AgentSpec,
    AssistantMessage,
    GoalError,
    Machine,
    ToolCall,
    ToolSpec,
    Usage,
    events,
)
from tests.support.drivers import PATIENCE, start
from tests.support.puppets import (
    Puppet,
    begin,
    conclude,
    echo,
    notices,
    settle,
    statuses,
    subagent,
)


def pursue(driver, budget=None, **settings):
    """Begin work on a goal, with replies that cost 10 tokens each."""
    session, model, jobs = begin(driver, None, goals=True, model=Puppet(usage=(9, 1)), **settings)
    session.set_goal("Tidy up", budget)
    return session, model, jobs


def test_tokens_are_uncached_input_plus_output_from_creation_to_the_end_of_the_last_turn(driver):
    session, model, _ = begin(driver, goals=True)
    model.usage = Usage(100, 3, cached_tokens=93)
    model.call("echo")
    assert model.call("create_goal", objective="Tidy up")["goal"]["tokens_used"] == 0
    assert model.call("get_goal")["goal"]["tokens_used"] == 10
    assert model.call("update_goal", status="complete")["goal"]["tokens_used"] == 20
    conclude(session, model)
    session.send("something else")
    conclude(session, model)
    assert session.goal.tokens_used == 30


def test_sub_agents_direct_completions_and_compaction_are_charged(driver):
    child, helper = subagent("helper", usage=(99, 1))
    session, model, jobs = pursue(driver, subagents=[helper])
    model.start("agent_run", agent_id="helper", prompt="look")
    child.say()
    model.start("work", name="call")
    completing = start(jobs["call"].complete, "a question")
    model.say()
    completing.result(PATIENCE)
    jobs.finish("call")
    model.fail("overflow")
    while model.request.purpose == "compaction":
        model.say("a summary")
    assert session.usage_by_source.keys() == {"agent", "helper", "completion", "compaction"}
    assert session.goal.tokens_used == session.usage.total_tokens


def test_a_paused_goal_is_charged_for_the_running_turn_and_no_later_one(driver):
    session, model, _ = pursue(driver)
    session.update_goal(status="paused")
    conclude(session, model)
    session.send("something else")
    conclude(session, model)
    assert session.goal.tokens_used == 10


def test_time_counts_only_while_a_turn_works():
    spec = AgentSpec(tools=[ToolSpec("ask", external=True)], goals=True)
    machine = Machine(spec, session_id="s")

    def at(now, event):
        machine.handle(event, now)
        return machine.goal.time_used_seconds

    def reply(*parts):
        return events.ModelReplied(machine.pending[0].id, AssistantMessage(parts, Usage(1, 1)))

    at(100, events.GoalSet("Ship it"))
    assert at(103, reply(ToolCall("ask", "{}"))) == 3
    at(500, events.Answered("q1", "yes"))  # it was waiting for an answer
    machine = Machine.restore(machine.snapshot())
    at(900, events.Recovered())  # it was down
    assert at(902, reply()) == 5
    assert at(800, reply()) == 5  # the clock stepped back
    assert at(801, events.TurnCancelled()) == 6
    assert at(2000, events.GoalEdited(status="active")) == 6  # it was idle


def test_the_drivers_clock_reaches_the_goal(driver):
    _, model, _ = pursue(driver)
    first, second = (model.call("get_goal")["goal"]["time_used_seconds"] for _ in range(2))
    assert 0 <= first <= second and second > 0


def test_a_spent_budget_gives_one_notice_and_at_most_three_more_model_calls(driver):
    requests = []

    def stubborn(request):
        requests.append(request)
        return AssistantMessage((ToolCall("echo", "{}"),), Usage(9, 1))

    session = driver.session(Agent(FunctionModel(stubborn), tools=[echo], goals=True))
    session.set_goal("Tidy up", 20)
    assert session.resume().status == "limited"
    assert (len(requests), requests[-1].tool_choice) == (5, "none")
    assert (session.goal.status, session.goal.tokens_used) == ("budget_limited", 50)
    _, wrap_up = notices(session.messages)
    assert "wrap up" in wrap_up


def test_the_reply_that_spends_the_budget_limits_the_goal_which_can_still_complete(driver):
    session, model, _ = pursue(driver, 10)
    assert model.call("get_goal")["goal"]["status"] == "budget_limited"
    assert "not blocked" in model.call("update_goal", status="blocked").text
    assert model.call("update_goal", status="complete")["goal"]["status"] == "complete"
    model.say("all done")
    assert (settle(session).text, session.goal.tokens_used) == ("all done", 40)


def test_a_spent_budget_stops_background_delegations_and_refuses_new_ones(driver):
    child, helper = subagent("helper", usage=(99, 1))
    session, model, _ = pursue(driver, 100, subagents=[helper])
    model.call("agent_run", agent_id="helper", prompt="dig", background=True)
    conclude(session, model)
    child.start("echo")
    stopped, wrap_up = model.news
    assert "t1 (helper) is now stopped" in stopped and "wrap up" in wrap_up
    assert statuses(session) == {"t1": "stopped"}
    assert "budget_spent" in model.call("agent_run", run_id="t1", background=True).text


def test_a_task_that_ends_after_the_wrap_up_buys_no_more_model_calls(driver):
    session, model, jobs = pursue(driver, 10)
    model.call("background", name="build")
    conclude(session, model)
    jobs.finish("build", "built")
    assert session.is_idle
    session.send("any news?")
    assert "built" in model.news[0]


def test_a_foreground_sub_agent_wraps_up_too(driver):
    child, helper = subagent("helper", usage=(99, 1))
    _, model, _ = pursue(driver, 100, subagents=[helper])
    model.start("agent_run", agent_id="helper", prompt="dig")
    child.call("echo")
    assert "wrap up" in child.news[0]
    child.say("half done")
    assert model.results[0]["assistant"] == "half done" and "wrap up" in model.news[0]


def test_a_limited_goal_is_active_again_only_if_the_host_asks_and_the_budget_allows(driver):
    session, model, _ = pursue(driver, 10)
    model.say()
    model.say("wrapped up")
    assert settle(session).text == "wrapped up"
    session.cancel()
    for status in "paused", "blocked", "active":
        with pytest.raises(GoalError):
            session.update_goal(status=status)
    assert session.update_goal(token_budget=100).status == "budget_limited"
    assert session.is_idle
    session.update_goal(status="active")
    assert "80 of 100" in model.news[0]


def test_lowering_the_budget_to_what_is_used_limits_the_goal(driver):
    session, model, _ = pursue(driver, 100)
    model.call("echo")
    assert session.update_goal(token_budget=11).status == "active"
    assert session.update_goal(token_budget=10).status == "budget_limited"
    model.say()
    assert "wrap up" in model.news[0]


def test_clearing_the_goal_lifts_the_bound_on_a_turn_that_was_wrapping_up(driver):
    session, model, _ = pursue(driver, 10)
    model.call("echo")
    session.clear_goal()
    for _ in range(4):
        assert model.call("echo", text="on") == "on"
        assert model.request.tool_choice == "auto"


def test_a_turn_is_not_told_to_wrap_up_if_the_budget_is_raised_in_time(driver):
    session, model, _ = pursue(driver, 100)
    model.call("echo")
    session.update_goal(token_budget=10)
    session.update_goal(token_budget=100, status="active")
    model.call("echo")
    assert not model.news
