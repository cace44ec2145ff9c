"""Delegation through `agent_run`, `agent_stop` and `agent_output`."""

import attrs
import pytest

from lash_drivers import Hooks
from lash_py import AssistantMessage as Reply
from lash_py import Deny, Limits, Policy, Text, ToolCall, TurnResult, Usage, replay
from tests.support.puppets import (
    Jobs,
    Puppet,
    begin,
    conclude,
    notices,
    settle,
    statuses,
    subagent,
)


def delegate(model, agent_id="helper", **arguments):
    model.start("agent_run", agent_id=agent_id, prompt="look", **arguments)


def test_a_foreground_call_waits_for_the_answer_of_a_run_with_its_own_history(driver):
    child, helper = subagent("helper", description="Looks things up.", instructions="Be brief.")
    session, model, _ = begin(driver, subagents=[helper])
    offered = {each.name: each.description for each in model.request.tools}
    assert "helper: Looks things up." in offered["agent_run"]
    delegate(model)
    assert [each.text for each in child.request.messages] == ["look"]
    assert child.request.instructions == "Be brief."
    assert "agent_run" not in [each.name for each in child.request.tools]
    child.say("found")
    assert model.results == [
        {
            "run_id": "t1",
            "agent_id": "helper",
            "status": "completed",
            "assistant": "found",
            "error": None,
        }
    ]
    assert not model.news
    assert (session.tasks[0].agent_id, session.tasks[0].result) == ("helper", "found")


def test_several_run_in_parallel_and_their_results_keep_the_calls_order(driver):
    (first, one), (second, two) = subagent("one"), subagent("two")
    _, model, _ = begin(driver, subagents=[one, two])
    model.start_all(*[("agent_run", {"agent_id": id, "prompt": "look"}) for id in ("one", "two")])
    assert first.request and second.request
    second.say("2")
    first.say("1")
    assert [each["assistant"] for each in model.results] == ["1", "2"]


def test_a_background_run_can_be_read_and_its_answer_comes_as_a_notice(driver):
    child, helper = subagent("helper")
    session, model, _ = begin(driver, subagents=[helper])
    delegate(model, background=True)
    assert model.results[0]["status"] == "running"
    child.give(Reply((Text("so far"), ToolCall("echo", "{}"))))
    assert child.results == [""]
    assert model.call("agent_output", run_id="t1")["assistant"] == "so far"
    conclude(session, model)
    child.say("found")
    (notice,) = model.news
    assert "t1 (helper) is now completed" in notice and "found" in notice


@attrs.frozen
class Count:
    total: int


def test_a_typed_output_comes_back_as_json(driver):
    child, helper = subagent("helper", output=Count)
    _, model, _ = begin(driver, subagents=[helper])
    delegate(model)
    child.start("finish", total=3)
    assert model.results[0]["assistant"] == {"total": 3}


def test_an_unknown_agent_or_somebody_elses_run_is_an_error(driver):
    _, inner = subagent("inner")
    child, helper = subagent("helper", subagents=[inner])
    _, model, _ = begin(driver, subagents=[helper])
    assert "there are helper" in model.call("agent_run", agent_id="inner", prompt="x").text
    assert model.call("agent_run", agent_id="helper").error == "invalid_arguments"
    delegate(model, background=True)
    delegate(child, "inner", background=True)
    assert child.results[0]["run_id"] == "t2"
    model.call("background", name="plain")
    for name in "agent_run", "agent_stop", "agent_output":
        for caller, run_id in (model, "t2"), (model, "t3"), (child, "t1"):
            assert "run_not_found" in caller.call(name, run_id=run_id).text


def test_ancestors_lists_and_tool_hooks_bind_but_their_default_does_not(driver):
    def guard(ctx, call):
        return Deny("a secret") if "secret" in call.arguments else None

    def redact(ctx, call, result):
        return result.text.replace("token", "***")

    leaf, inner = subagent("inner", policy=Policy(allow=["background", "work"]))
    child, helper = subagent("helper", subagents=[inner])
    policy = Policy(allow=["agent_run"], deny=["back*"], ask=["work"], default="deny")
    hooks = Hooks(before_tool=guard, after_tool=redact)
    session, model, _ = begin(driver, subagents=[helper], policy=policy, hooks=hooks)
    delegate(model)
    delegate(child, "inner")
    assert leaf.call("echo", text="a token") == "a ***"
    assert leaf.call("echo", text="secret").error == "denied"
    assert leaf.call("background", name="a").error == "denied"
    leaf.start("work", name="a")
    (question,) = session.resume().questions
    assert (question.agent_id, question.run_id, question.call.name) == ("inner", "t2", "work")


def test_a_sub_agent_has_its_own_limits(driver):
    child, helper = subagent("helper", limits=Limits(max_model_calls=1))
    _, model, _ = begin(driver, subagents=[helper])
    delegate(model)
    child.call("echo")
    assert child.request.tool_choice == "none"
    child.say("partly done")
    (report,) = model.results
    assert report["assistant"] == "partly done" and "limit of 1 model calls" in report["error"]
    assert model.request.tool_choice == "auto"


def test_going_too_deep_is_an_error_for_the_agent_that_asked(driver):
    _, inner = subagent("inner")
    child, helper = subagent("helper", subagents=[inner])
    _, model, _ = begin(driver, subagents=[helper], limits=Limits(max_depth=1))
    delegate(model)
    assert "too_deep" in child.call("agent_run", agent_id="inner", prompt="x").text


def test_fork_context_passes_on_the_visible_text_only(driver):
    child, helper = subagent("helper")
    _, model, _ = begin(driver, "the question", subagents=[helper])
    model.give(Reply((Text("let me see"), ToolCall("echo", '{"text": "a result"}'))))
    delegate(model, fork_context=True)
    assert [each.parts for each in child.request.messages] == [
        (Text("the question"),),
        (Text("let me see"),),
        (Text("look"),),
    ]


def test_a_sub_agent_finishes_only_when_its_own_tasks_have(driver):
    jobs = Jobs()
    child, helper = subagent("helper", jobs)
    session, model, _ = begin(driver, subagents=[helper])
    delegate(model)
    child.call("background", name="build")
    conclude(session, child, "building")
    assert session.tasks[0].status == "running"
    jobs.finish("build", "built")
    assert "built" in child.news[0]
    child.say("all built")
    assert model.results[0]["assistant"] == "all built"
    assert not model.news


def test_if_a_sub_agent_fails_its_tasks_end_and_the_parent_goes_on(driver):
    child, helper = subagent("helper")
    session, model, _ = begin(driver, subagents=[helper])
    delegate(model)
    child.call("background", name="a")
    child.fail("auth", "bad key")
    assert (model.results[0]["status"], model.results[0]["error"]) == ("failed", "auth: bad key")
    model.say("I will do it myself")
    assert settle(session).status == "completed"
    assert statuses(session) == {"t1": "failed", "t2": "cancelled"}


def test_a_stopped_run_keeps_its_history_and_resumes_without_its_earlier_answers(driver):
    jobs = Jobs()
    _, inner = subagent("inner")
    child, helper = subagent("helper", jobs, subagents=[inner])
    session, model, _ = begin(driver, subagents=[helper])
    delegate(model, background=True)
    delegate(child, "inner", background=True)
    child.start("work", name="dig")
    digging = jobs["dig"]
    assert model.call("agent_stop", run_id="t1")["status"] == "stopped"
    assert statuses(session) == {"t1": "stopped", "t2": "stopped"}
    assert digging.cancelled and not model.news

    model.start("agent_run", run_id="t1", prompt="try again")
    assert child.results[0].error == "cancelled"
    first, *_, last = child.request.messages
    assert (first.text, last.text) == ("look", "try again")
    child.say("found")
    assert model.results[0]["assistant"] == "found"
    assert (session.tasks[0].launches, session.tasks[1].status) == (2, "stopped")
    assert replay(session.recording()).ok


def test_a_run_that_is_not_stopped_is_only_reported(driver):
    child, helper = subagent("helper")
    session, model, _ = begin(driver, subagents=[helper])
    delegate(model, background=True)
    assert model.call("agent_run", run_id="t1", prompt="more")["status"] == "running"
    conclude(session, child, "found")
    for name in "agent_run", "agent_stop":
        report = model.call(name, run_id="t1")
        assert (report["status"], report["assistant"]) == ("completed", "found")
    assert len(child.requests) == 1
    assert not notices(session.messages)


def test_its_steps_are_on_the_stream_and_its_usage_adds_up(driver):
    child, helper = subagent("helper", usage=(10, 1))
    session, model, _ = begin(driver, None, model=Puppet(usage=(100, 2)), subagents=[helper])
    with session.stream("go") as stream:
        delegate(model)
        child.say("found")
        model.say("done")
        ends = [(s.run_id, s.item.text) for s in stream if isinstance(s.item, TurnResult)]
    assert ends == [("t1", "found"), ("r1", "done")]
    assert stream.result.usage == session.usage == Usage(210, 5)
    assert session.usage_by_source["helper"] == Usage(10, 1)


@pytest.mark.parametrize("background", [False, True])
def test_a_question_from_any_depth_reaches_the_host_also_after_a_restart(
    driver, tmp_path, background
):
    leaf, inner = subagent("inner", policy=Policy(ask=["echo"]))
    child, helper = subagent("helper", subagents=[inner])
    settings = {"store": tmp_path / "agent.db", "subagents": [helper]}
    session, model, _ = begin(driver, **settings)
    delegate(model, background=background)
    if background:
        conclude(session, model)
    delegate(child, "inner")
    leaf.start("echo", text="approved")
    assert session.resume().status == "waiting"
    driver.close()

    session, model, _ = begin(driver, None, **settings)
    (question,) = session.resume().questions
    session.answer(question.id, True)
    assert leaf.results == ["approved"]
    for each in leaf, child, model:
        each.say("done")
    assert settle(session).text == "done"
    assert set(statuses(session).values()) == {"completed"}
