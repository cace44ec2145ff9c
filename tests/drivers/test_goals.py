"""A goal's record, the tools and methods that change it, and how it goes on and stops."""

import pytest

from lash_drivers import Agent
from lash_drivers.stores import SqliteStore
from lash_drivers.testing import ScriptedModel, ScriptedTurn
from lash_py import Goal, GoalError, Limits, Policy, Usage, replay
from tests.support.drivers import PATIENCE, start
from tests.support.puppets import Puppet, begin, conclude, echo, notices, settle, subagent


def pursue(driver, objective="Tidy up", budget=None, **settings):
    """Begin a session whose first turn is the goal's."""
    session, model, jobs = begin(driver, None, goals=True, **settings)
    session.set_goal(objective, budget)
    return session, model, jobs


def test_the_objective_is_trimmed_and_bounded_and_a_budget_is_above_zero(driver):
    session, model, _ = begin(driver, goals=True)
    for objective, budget in (" \n", None), ("x" * 4001, None), ("x", 0), ("x", -1), ("x", 1.5):
        with pytest.raises(GoalError):
            session.set_goal(objective, budget)
    assert "1 to 4,000 characters" in model.call("create_goal", objective=" ").text
    assert session.goal is None
    goal = session.set_goal(f" {'é' * 4000}\n", 5)
    assert (goal.session_id, goal.objective, goal.token_budget) == ("s", "é" * 4000, 5)
    assert (goal.status, goal.tokens_used, goal.time_used_seconds) == ("active", 0, 0)
    assert goal.created_at == goal.updated_at > 0


def test_each_change_is_a_step_that_names_the_turn_and_the_store_lists_it(driver, tmp_path):
    turns = (
        ScriptedTurn().tool_call("create_goal", {"objective": "Tidy up"}).text("begun"),
        ScriptedTurn().tool_call("update_goal", {"status": "complete"}).text("done"),
    )
    session = driver.session(Agent(ScriptedModel(*turns), goals=True), store=tmp_path / "a.db")
    with session.stream("go") as stream:
        changes = [(s.turn, s.item.status) for s in stream if isinstance(s.item, Goal)]
    assert (changes[0], changes[-1]) == ((1, "active"), (2, "complete"))
    store = SqliteStore(tmp_path / "a.db")
    assert list(store.goals()) == [session.goal]
    session.clear_goal()
    assert (session.goal, list(store.goals())) == (None, [])
    store.close()


def test_only_a_root_agent_with_goals_has_the_tools(driver):
    child, helper = subagent("helper", goals=True)
    _, model, _ = pursue(driver, subagents=[helper])
    model.start("agent_run", agent_id="helper", prompt="look")
    _, plain, _ = begin(driver)
    for caller in child, plain:
        assert not any("goal" in each.name for each in caller.request.tools)
        assert caller.call("update_goal", status="complete").error == "unknown_tool"


@pytest.mark.parametrize("status", ["active", "paused", "blocked", "usage_limited"])
def test_create_goal_leaves_an_unfinished_goal_untouched(driver, status):
    session, model, _ = pursue(driver)
    before = session.update_goal(status=status)
    assert "unfinished goal" in model.call("create_goal", objective="Another").text
    goal = session.goal
    assert (goal.goal_id, goal.objective, goal.status) == (before.goal_id, "Tidy up", status)


def test_create_goal_replaces_a_complete_goal_with_counters_at_zero(driver):
    _, model, _ = begin(driver, goals=True, model=Puppet(usage=(10, 1)))
    assert model.call("get_goal") == {"goal": None}
    model.call("create_goal", objective="First")
    first = model.call("update_goal", status="complete")["goal"]
    second = model.call("create_goal", objective="Second")["goal"]
    assert (first["status"], first["tokens_used"]) == ("complete", 11)
    assert (second["status"], second["tokens_used"]) == ("active", 0)
    assert first["goal_id"] != second["goal_id"]


def test_the_model_can_only_complete_or_block_and_never_set_a_budget(driver):
    session, model, _ = pursue(driver, budget=100)
    for name, arguments in [
        ("update_goal", {"status": "paused"}),
        ("update_goal", {"status": "active"}),
        ("update_goal", {"status": "blocked", "token_budget": 999}),
        ("create_goal", {"objective": "x", "token_budget": 999}),
    ]:
        assert model.call(name, **arguments).error == "invalid_arguments"
    model.call("update_goal", status="blocked")
    model.say("I need you")
    assert settle(session).text == "I need you"
    assert (session.goal.status, session.goal.token_budget) == ("blocked", 100)


def test_the_model_never_completes_a_goal_that_it_has_not_read(driver):
    session, model, _ = begin(driver, goals=True)

    def complete():
        return model.call("update_goal", status="complete")

    assert "There is no goal" in complete().text
    for change in (
        lambda: session.set_goal("First"),
        lambda: session.set_goal("Second"),
        lambda: session.update_goal(objective="Third"),
    ):
        change()
        assert "Call `get_goal` first" in complete().text
        assert session.goal.objective in model.news[0]
        model.call("get_goal")
    session.update_goal(token_budget=500)
    assert complete()["goal"]["status"] == "complete"


def test_what_one_turn_has_read_does_not_count_for_the_next(driver):
    session, model, _ = pursue(driver)
    session.send("a question")
    model.say()
    assert "Call `get_goal` first" in model.call("update_goal", status="complete").text


def test_the_hosts_edit_keeps_id_and_usage_and_can_expect_an_id(driver):
    session, model, _ = begin(driver, goals=True, model=Puppet(usage=(10, 1)))
    with pytest.raises(GoalError, match="no goal"):
        session.update_goal(status="paused")
    first = session.set_goal("First", 100)
    model.call("echo")
    edited = session.update_goal(objective="Better", expected_goal_id=first.goal_id)
    assert (edited.goal_id, edited.tokens_used, edited.token_budget) == (first.goal_id, 11, 100)
    assert session.update_goal(token_budget=None).token_budget is None
    session.set_goal("Second")
    with pytest.raises(GoalError, match=first.goal_id):
        session.update_goal(objective="Stale", expected_goal_id=first.goal_id)
    assert (session.goal.objective, session.goal.tokens_used) == ("Second", 0)


def test_run_returns_when_the_goal_stops_with_the_last_text_and_all_the_usage(driver):
    turns = [
        ScriptedTurn().tool_call("create_goal", {"objective": "Tidy </objective>"}).text("one"),
        ScriptedTurn().tool_call("echo").text("two"),
        ScriptedTurn().tool_call("update_goal", {"status": "complete"}).text("three"),
    ]
    model = ScriptedModel(*(turn.with_usage(10, 1) for turn in turns), strict=True)
    session = driver.session(Agent(model, tools=[echo], goals=True))
    result = session.run("go")
    assert (result.text, result.usage, session.goal.status) == ("three", Usage(30, 3), "complete")
    notice, _ = notices(session.messages, "goal")
    assert "the user's data" in notice and "evidence" in notice
    assert notice.count("</objective>") == 1
    assert replay(session.recording()).ok


def test_the_goal_goes_on_after_a_limited_turn_and_gives_the_budget_left(driver):
    limits = Limits(max_model_calls=1)
    _, model, _ = pursue(driver, budget=100, model=Puppet(usage=(10, 1)), limits=limits)
    model.call("echo")
    model.say("out of calls")
    assert model.request.turn == 2 and "78 of 100" in model.news[0]


def test_queued_prompts_go_first(driver):
    session, model, _ = pursue(driver)
    session.send("a question")
    model.say()
    assert (model.request.messages[-1].text, model.news) == ("a question", [])
    model.say()
    assert "Tidy up" in model.news[0]


def test_the_goal_waits_for_the_agents_tasks_but_not_for_a_daemon(driver):
    session, model, jobs = pursue(driver)
    model.call("daemon", name="server")
    model.say()
    assert model.request.turn == 2
    model.call("background", name="build")
    conclude(session, model)
    jobs.finish("build", "built")
    task, goal = model.news
    assert (model.request.turn, "built" in task, "Tidy up" in goal) == (3, True, True)


def test_resume_returns_when_an_answer_is_needed(driver):
    session, model, _ = pursue(driver, policy=Policy(ask=["echo"]))
    model.start("echo")
    assert (session.resume().status, session.goal.status) == ("waiting", "active")


def test_a_cancel_pauses_the_goal_and_the_host_starts_it_again(driver):
    session, model, _ = pursue(driver)
    assert model.request
    session.cancel()
    assert (session.goal.status, session.resume().status) == ("paused", "cancelled")
    session.update_goal(status="active")
    assert (model.request.turn, session.goal.reason) == (2, "")


@pytest.mark.parametrize("stop", ["pause", "clear"])
def test_a_goal_that_the_host_stops_lets_the_turn_finish_and_starts_no_other(driver, stop):
    session, model, _ = pursue(driver)
    session.update_goal(status="paused") if stop == "pause" else session.clear_goal()
    model.say("last words")
    assert settle(session).text == "last words"


@pytest.mark.parametrize(("kind", "status"), [("quota", "usage_limited"), ("auth", "blocked")])
def test_a_failed_turn_stops_the_goal_and_stores_why(driver, kind, status):
    session, model, _ = pursue(driver)
    model.fail(kind, "the server's words")
    assert session.wait_idle(timeout=PATIENCE)
    assert session.goal.status == status and "the server's words" in session.goal.reason


def test_three_automatic_turns_with_no_successful_ordinary_call_block_the_goal(driver):
    idle = ScriptedTurn().tool_calls(("get_goal", {}), ("echo", {"text": []})).text("hm")
    model = ScriptedModel(idle, idle, ScriptedTurn().tool_call("echo"), *[idle] * 9)
    session = driver.session(Agent(model, tools=[echo], goals=True))
    session.set_goal("Tidy up")
    session.resume()
    assert (session.goal.status, model.requests[-1].turn) == ("blocked", 6)
    assert "no successful tool call" in session.goal.reason


def test_the_limit_of_automatic_turns_pauses_the_goal(driver):
    model = ScriptedModel(*[ScriptedTurn().tool_call("echo").text("more")] * 9)
    session = driver.session(Agent(model, tools=[echo], limits=Limits(max_auto_turns=4)))
    session.set_goal("Tidy up")
    assert session.resume().text == "more"
    assert (session.goal.status, model.requests[-1].turn) == ("paused", 4)
    assert "limit of 4 turns" in session.goal.reason


@pytest.mark.parametrize(("busy", "status"), [(False, "blocked"), (True, "paused")])
def test_an_active_goal_goes_on_after_a_restart_with_its_counts(driver, tmp_path, busy, status):
    settings = {"store": tmp_path / "a.db", "limits": Limits(max_auto_turns=3)}
    _, model, _ = pursue(driver, **settings)
    for _ in range(2):
        if busy:
            model.call("echo")
        model.say()
    assert model.request.turn == 3
    driver.close()

    session, model, _ = begin(driver, None, goals=True, **settings)
    resuming = start(session.resume)
    model.say("third")
    assert (resuming.result(PATIENCE).text, session.goal.status) == ("third", status)


def test_a_goal_that_has_gone_since_a_compaction_is_not_restated(driver):
    session, model, _ = pursue(driver)
    session.update_goal(status="paused")
    conclude(session, model)
    compacting = start(session.compact)
    model.say("a summary")
    compacting.result(PATIENCE)
    session.clear_goal()
    session.send("something else")
    assert "Tidy up" not in "".join(model.news)
