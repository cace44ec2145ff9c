"""Replacing older history with a summary: when, what stays, and what happens if it fails."""

import pytest

from lash_drivers import Agent, TurnFailed
from lash_drivers.testing import FunctionModel, ScriptedModel, ScriptedTurn
from lash_py import (
    AssistantMessage,
    Compaction,
    ModelError,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    replay,
)
from tests.support.drivers import PATIENCE, start
from tests.support.puppets import Puppet, begin, conclude, echo, notices, subagent


class Small:
    """A model whose context holds `room` characters. It makes `rounds` pairs of calls a turn."""

    name = "small"

    def __init__(self, room=10**9, rounds=0):
        self.room, self.rounds = room, rounds
        self.turns, self.summaries, self.overflows = [], [], 0

    def reply(self, request, context):
        if sum(len(each.text) for each in request.messages) > self.room:
            self.overflows += 1
            return ModelError("overflow", "prompt is too long")
        if request.purpose == "compaction":
            self.summaries.append(request)
            return AssistantMessage(f"summary {len(self.summaries)}", Usage(5, 1))
        self.turns.append(request)
        if request.call_number > self.rounds:
            return AssistantMessage("ok")
        call = ToolCall("echo", f'{{"text": "{"x" * 300}"}}')
        return AssistantMessage((Thinking("hm"), call, call))


def chat(count, size=400):
    """Give a history of `count` exchanges."""
    asked = (UserMessage(f"question {n} ".ljust(size, ".")) for n in range(count))
    return [each for question in asked for each in (question, AssistantMessage("answer"))]


def seeded(driver, model, history, **settings):
    return driver.runtime(Agent(model, **settings)).session("s", history=history)


def test_past_the_threshold_the_run_goes_on_with_a_summary_and_the_recent_messages(driver):
    model, history = Small(), chat(10)
    compaction = Compaction(threshold=1000, keep_tokens=150, prompt="Sum it up.")
    session = seeded(driver, model, history, compaction=compaction)
    result = session.run("next")
    (request,) = model.turns
    summary, *recent = request.messages
    assert (summary.kind, summary.text.endswith("summary 1")) == ("summary", True)
    assert recent[-3:] == [*history[-2:], UserMessage("next")] and len(recent) < 6
    (asked,) = model.summaries
    assert (asked.instructions, asked.tools) == ("Sum it up.", ())
    assert "question 0" in asked.messages[0].text and "question 9" not in asked.messages[0].text
    assert result.usage == session.usage_by_source["compaction"] == Usage(5, 1)


def test_the_threshold_goes_by_the_tokens_that_the_model_reported(driver):
    _, model, _ = begin(driver, compaction=Compaction(threshold=1000))
    model.usage = Usage(900, 1)
    model.call("echo")
    model.usage = Usage(1001, 1)
    model.start("echo")
    assert model.request.purpose == "compaction"


def test_on_request_another_model_summarises_and_the_store_keeps_everything(driver, tmp_path):
    model, writer = Small(), ScriptedModel(completions=["in short"])
    agent, history = Agent(model, compaction_model=writer), chat(4)
    session = driver.runtime(agent, store=tmp_path / "a.db").session("s", history=history)
    session.run("before")
    assert session.compact().text == "in short"
    driver.close()

    session = driver.session(agent, store=tmp_path / "a.db")
    session.run("after")
    before, after = model.turns
    assert "in short" in after.messages[0].text and history[0] not in after.messages
    assert after.generation > before.generation
    assert list(session.messages[: len(history)]) == history
    assert replay(session.recording()).ok


def test_with_nothing_to_summarise_a_request_does_nothing(driver):
    model = Small()
    assert driver.session(Agent(model)).compact().text == ""
    assert not model.summaries


@pytest.mark.parametrize("keep_tokens", [0, 100, 250, 400])
def test_it_never_cuts_between_thinking_calls_and_their_results(driver, keep_tokens):
    model = Small(rounds=8)
    compaction = Compaction(threshold=800, keep_tokens=keep_tokens)
    assert driver.session(Agent(model, tools=[echo], compaction=compaction)).run("go").text == "ok"
    assert model.summaries
    for request in model.turns:
        replies = [each for each in request.messages if isinstance(each, AssistantMessage)]
        results = [each.call_id for each in request.messages if isinstance(each, ToolResult)]
        assert [call.id for reply in replies for call in reply.calls] == results
        assert all(reply.parts[0] == Thinking("hm") for reply in replies)


def test_an_overflow_is_cured_by_summary_requests_that_fit_and_miss_nothing(driver):
    model = Small(room=5000)
    session = seeded(driver, model, chat(100), compaction=Compaction(keep_tokens=200))
    assert session.run("next").text == "ok"
    asked = [request.messages[0].text for request in model.summaries]
    read = "".join(asked + [each.text for each in model.turns[0].messages])
    assert all(read.count(f"question {n} ") == 1 for n in range(100))
    assert all(f"summary {n}\n" in text for n, text in enumerate(asked[1:], 1))


def test_a_result_too_large_for_the_context_is_summarised_in_the_end(driver):
    def huge() -> str:
        return "x" * 50_000

    def think(request):
        if sum(len(each.text) for each in request.messages) > 5000:
            return ModelError("overflow")
        first = request.purpose == "turn" and request.call_number == 1
        return AssistantMessage((ToolCall("huge", "{}"),)) if first else "fits"

    assert driver.session(Agent(FunctionModel(think), tools=[huge])).run("go").text == "fits"


def test_an_overflow_that_cannot_be_cured_fails_clearly_and_the_session_goes_on(driver):
    model = Small(room=5000)
    session = seeded(driver, model, chat(2))
    with pytest.raises(TurnFailed, match=r"compaction cannot.*prompt is too long") as failure:
        session.run("x" * 6000)
    assert failure.value.result.error.kind == "overflow" and model.overflows <= 3
    assert session.run("something shorter").text == "ok"


@pytest.mark.parametrize(
    "outcome",
    [ModelError("auth"), AssistantMessage(" "), AssistantMessage("No.", finish="refusal")],
    ids=["error", "empty", "refusal"],
)
def test_a_failed_compaction_changes_nothing(driver, outcome):
    model = ScriptedModel(ScriptedTurn().text("ok"), completions=[outcome] * 2)
    history = chat(10)
    session = seeded(driver, model, history, compaction=Compaction(threshold=1000))
    with pytest.raises(TurnFailed, match="could not be summarised"):
        session.compact()
    session.run("next")
    assert list(model.requests[-1].messages) == [*history, UserMessage("next")]


def test_a_compaction_that_is_cancelled_half_way_changes_nothing(driver):
    model, history = Puppet(), chat(40)
    session = seeded(driver, model, history, compaction=Compaction(threshold=1000))
    compacting = start(session.compact)
    model.say("the first piece")
    assert model.request.purpose == "compaction"
    session.cancel()
    assert compacting.result(PATIENCE).status == "cancelled"
    session.configure(Agent(model))
    session.send("next")
    assert list(model.request.messages) == [*history, UserMessage("next")]


def test_the_goal_and_the_live_tasks_are_restated(driver):
    session, model, jobs = begin(driver, None, goals=True)
    session.set_goal("Tidy up")
    for name in "ab":
        model.call("background", name=name)
    jobs.spawn("a", "below")
    jobs.finish("a")
    model.call("echo")
    model.fail("overflow")
    while model.request.purpose == "compaction":
        model.say("a summary")
    *_, goal, tasks = notices(model.request.messages)
    assert "Tidy up" in goal
    assert ["t1" in tasks, "t2" in tasks, "t3" in tasks] == [False, True, True]
    assert model.call("update_goal", status="complete")["goal"]["status"] == "complete"


def test_a_prompt_that_comes_meanwhile_follows_the_summary(driver):
    model = Puppet()
    session = seeded(driver, model, chat(4))
    start(session.compact)
    assert model.request.purpose == "compaction"
    session.send("next")
    model.say("a summary")
    first, *_, last = model.request.messages
    assert (first.kind, last.text) == ("summary", "next")


def test_a_sub_agent_compacts_its_own_history(driver):
    child, helper = subagent("helper")
    session, model, _ = begin(driver, subagents=[helper])
    model.start("agent_run", agent_id="helper", prompt="dig")
    child.call("echo")
    child.fail("overflow")
    child.say("a summary")
    assert child.request.messages[0].kind == "summary"
    conclude(session, child)
    assert model.request.messages[0].text == "go"
