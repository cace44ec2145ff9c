"""Sub-agents' runs that a tool or a task drives through its context."""

import attrs

from lash_drivers import Agent, AsyncToolContext
from lash_drivers.testing import ScriptedModel, ScriptedTurn
from lash_py import Delta, Policy, TurnResult
from tests.support.drivers import PATIENCE, start
from tests.support.puppets import begin, conclude, refusal, settle, statuses, subagent


def in_a_call(driver, **settings):
    """Give a session, its model, the model of its `helper`, and the jobs, with `call` running."""
    child, helper = subagent("helper", **settings)
    session, model, jobs = begin(driver, subagents=[helper])
    model.start("work", name="call")
    return session, model, child, jobs


def test_a_tool_awaits_a_turn_gives_another_and_closes_the_run(driver):
    session, model, child, jobs = in_a_call(driver)
    with jobs["call"].start_run("helper", "one", name="aide") as run:
        child.say("1")
        assert run.result().text == "1"
        assert statuses(session) == {"aide": "running"}
        run.send("two")
        assert [each.text for each in child.request.messages] == ["one", "1", "two"]
        child.say("2")
        assert run.result().text == "2"
    assert (session.tasks[0].status, session.tasks[0].result) == ("completed", "2")
    assert refusal(run.send, "three") == "run_closed"
    jobs.finish("call")
    assert not model.news


@attrs.frozen
class Count:
    total: int


def test_an_async_tool_streams_a_turn_and_gets_its_typed_output(driver):
    seen = []

    async def ask(ctx: AsyncToolContext):
        async with await ctx.start_run("helper", "count") as run:
            seen.extend([step.item async for step in run])
            seen.append((await run.result()).output)

    turn = ScriptedTurn().text("Counting").tool_call("finish", {"total": 3}).with_usage(10, 1)
    helper = Agent(ScriptedModel(turn), name="helper", output=Count)
    agent = Agent(ScriptedModel(ScriptedTurn().tool_call("ask")), tools=[ask], subagents=[helper])
    assert driver.session(agent).run("go").usage.total_tokens == 11
    assert Delta("Counting") in seen
    assert isinstance(seen[-2], TurnResult) and seen[-1] == Count(3)


def test_a_tool_cancels_a_child_run_and_all_under_it(driver):
    session, _, child, jobs = in_a_call(driver)
    run = jobs["call"].start_run("helper", "dig")
    child.call("background", name="a")
    waiting = start(run.result)
    assert run.cancel().cancelled_count == 2
    assert waiting.result(PATIENCE).status == "cancelled"
    assert set(statuses(session).values()) == {"cancelled"}


def test_a_failed_turn_is_a_result_and_the_run_can_have_another(driver):
    _, _, child, jobs = in_a_call(driver)
    run = jobs["call"].start_run("helper", "one")
    child.fail("auth")
    assert run.result().status == "failed"
    run.send("two")
    child.say("2")
    assert run.result().text == "2"


def test_a_run_that_its_tool_leaves_at_work_finishes_in_the_background(driver):
    session, model, child, jobs = in_a_call(driver)
    jobs["call"].start_run("helper", "dig")
    jobs.finish("call")
    conclude(session, model)
    child.say("gold")
    assert "gold" in model.news[0]


def test_a_run_is_cancelled_with_the_call_that_holds_it(driver):
    session, _, _, jobs = in_a_call(driver)
    jobs["call"].start_run("helper", "dig")
    session.cancel(keep_tasks=True)
    assert settle(session).status == "cancelled"
    assert statuses(session) == {"t1": "cancelled"}


def test_a_task_can_start_a_run_under_itself(driver):
    session, _, child, jobs = in_a_call(driver)
    jobs.spawn("call", "task")
    run = jobs["task"].start_run("helper", "dig", fork_context=True)
    assert [each.text for each in child.request.messages] == ["go", "dig"]
    child.say("gold")
    assert run.result().text == "gold"
    assert session.tasks[1].parent == "t1"
    assert refusal(jobs["task"].start_run, "nobody", "dig") == "unknown_agent"


def test_a_child_runs_question_makes_the_turn_wait(driver):
    session, _, child, jobs = in_a_call(driver, policy=Policy(ask=["echo"]))
    waiting = start(jobs["call"].start_run("helper", "ask").result)
    child.start("echo", text="approved")
    (question,) = session.resume().questions
    session.answer(question.id, True)
    child.say(child.results[0])
    assert waiting.result(PATIENCE).text == "approved"
