"""Going on in a successor run, through `continue_as` and `ctx.hand_off`."""

from lash_drivers import Agent
from lash_drivers.testing import ScriptedModel
from lash_py import Limits, Policy, Usage, replay
from tests.support.drivers import PATIENCE, start
from tests.support.puppets import Jobs, Puppet, begin, conclude, refusal, settle, statuses, subagent


def test_the_successor_has_a_fresh_history_and_the_caller_gets_its_answer(driver):
    session, model, _ = begin(driver, None, model=Puppet(usage=(10, 1)), hand_off=True)
    running = start(session.run, "go")
    model.start("continue_as", prompt="part two")
    request = model.request
    assert [each.text for each in request.messages] == ["part two"]
    assert (request.run_id, request.agent_id, request.turn) == ("r2", "agent", 2)
    model.say("done")
    result = running.result(PATIENCE)
    assert (result.text, result.usage, session.id) == ("done", Usage(20, 2), "s")
    assert [each.text for each in session.messages] == ["part two", "done"]
    assert session.history("r1")[0].text == "go"
    assert replay(session.recording()).ok


def test_the_model_has_the_tool_only_where_the_agent_enables_it(driver):
    model = ScriptedModel()
    driver.session(Agent(model, tasks=True)).run("go")
    assert "continue_as" not in [each.name for each in model.requests[0].tools]


def test_another_agent_takes_over_the_session_for_good(driver, tmp_path):
    heir, billing = subagent("billing")
    settings = {"store": tmp_path / "a.db", "subagents": [billing], "policy": Policy(deny=["echo"])}
    session, model, jobs = begin(driver, **settings)
    model.start("work", name="call")
    jobs["call"].state["plan"] = "gold"
    assert jobs["call"].hand_off("a refund", agent="billing") == "r2"
    assert heir.request.turn == 1
    assert heir.call("echo").error == "denied"
    heir.say()
    settle(session)
    driver.close()

    session, _, _ = begin(driver, "thanks", **settings)
    assert (heir.request.turn, heir.request.messages[0].text) == (2, "a refund")
    assert session.state == {"plan": "gold"}


def test_kept_tasks_move_with_their_descendants_and_the_rest_are_cancelled(driver):
    session, model, jobs = begin(driver, hand_off=True)
    model.call("background", name="kept")
    model.call("background", name="dropped")
    jobs.spawn("kept", "below")
    model.start("continue_as", prompt="part two", keep=["t1"])
    (listed,) = model.news
    assert "t1" in listed and "t2" not in listed
    assert statuses(session) == {"t1": "running", "t2": "cancelled", "below": "running"}
    assert [task.parent for task in session.tasks] == ["r2", "r1", "t1"]
    conclude(session, model)
    jobs.finish("below", "moved")
    assert "moved" in model.news[0]
    assert model.call("cancel_task", target={"relation": "child", "name": "t1"})["cancelled_count"]


def test_if_a_check_fails_nothing_changes(driver):
    jobs = Jobs()
    child, helper = subagent("helper", jobs)
    session, model, _ = begin(driver, jobs=jobs, subagents=[helper], hand_off=True)
    model.call("background", name="a")
    model.call("agent_run", agent_id="helper", prompt="dig", background=True)
    child.start("work", name="call")
    before = session.tasks
    assert refusal(jobs["call"].hand_off, "next", keep=["t1"]) == "task_not_found"
    assert refusal(jobs["a"].hand_off, "next") == "not_in_a_call"
    assert "task_not_found" in model.call("continue_as", prompt="next", keep=["t1", "t9"]).text
    assert "unknown_agent" in model.call("continue_as", prompt="next", agent_id="nobody").text
    assert (session.tasks, model.request.run_id) == (before, "r1")


def test_a_sub_agent_can_hand_off_and_its_parent_gets_the_successors_answer(driver):
    child, helper = subagent("helper", hand_off=True)
    _, model, _ = begin(driver, subagents=[helper])
    model.start("agent_run", agent_id="helper", prompt="dig")
    child.start("continue_as", prompt="dig deeper")
    assert [each.text for each in child.request.messages] == ["dig deeper"]
    child.say("gold")
    assert (model.results[0]["run_id"], model.results[0]["assistant"]) == ("t1", "gold")


def test_a_kept_run_survives_the_cancel_of_the_sub_agent_that_waited_for_it(driver):
    leaf, inner = subagent("inner")
    child, helper = subagent("helper", subagents=[inner])
    session, model, _ = begin(driver, subagents=[helper], hand_off=True)
    model.call("agent_run", agent_id="helper", prompt="dig", background=True)
    child.start("agent_run", agent_id="inner", prompt="dig")
    assert leaf.request
    model.start("continue_as", prompt="part two", keep=["t2"])
    conclude(session, model)
    assert statuses(session) == {"t1": "cancelled", "t2": "running"}
    leaf.say("gold")
    assert "gold" in model.news[0]


def test_a_task_that_is_kept_along_with_its_owner_stays_with_that_owner(driver):
    jobs = Jobs()
    child, helper = subagent("helper", jobs)
    session, model, _ = begin(driver, subagents=[helper], hand_off=True)
    model.call("agent_run", agent_id="helper", prompt="build", background=True)
    child.call("background", name="build")
    conclude(session, child)
    model.start("continue_as", prompt="part two", keep=["t1", "t2"])
    conclude(session, model)
    assert [task.parent for task in session.tasks] == ["r2", "t1"]
    jobs.finish("build")
    child.say("built")
    assert "built" in model.news[0]


def test_the_goal_stays_and_the_successor_is_told_of_it(driver):
    session, model, _ = begin(driver, None, goals=True, hand_off=True)
    goal = session.set_goal("Tidy up")
    model.start("continue_as", prompt="part two")
    assert "Tidy up" in model.news[0]
    done = model.call("update_goal", status="complete")["goal"]
    assert (done["goal_id"], done["status"]) == (goal.goal_id, "complete")


def test_hand_offs_cannot_go_on_for_ever(driver):
    _, model, _ = begin(driver, hand_off=True, limits=Limits(max_auto_turns=1))
    model.start("continue_as", prompt="again")
    assert "too_many_turns" in model.call("continue_as", prompt="again").text
