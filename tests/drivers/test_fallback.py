"""Moving on to an agent's next model."""

import pytest

from lash_drivers import Agent, ToolContext, TurnFailed
from lash_drivers.testing import FunctionModel, ScriptedModel, ScriptedTurn
from lash_py import AssistantMessage, Limits, ModelError, Retry, Retrying, UserMessage, replay
from tests.support.drivers import start
from tests.support.puppets import Puppet, begin, echo

TWICE = Limits(model_retry=Retry(2, delay=0))


def failing(kind, name="first"):
    return FunctionModel(lambda request: ModelError(kind, f"{name} is down"), name=name)


def named(session):
    return [each.model for each in session.messages if isinstance(each, AssistantMessage)]


@pytest.mark.parametrize(("kind", "tries"), [("server", 2), ("rate_limit", 2), ("quota", 1)])
def test_the_next_model_answers_when_retries_or_quota_run_out(driver, kind, tries):
    second = ScriptedModel(ScriptedTurn().text("hello"), name="second")
    session = driver.session(Agent([failing(kind), second], limits=TWICE))
    with session.stream("go") as stream:
        failures = [step.item.error.kind for step in stream if isinstance(step.item, Retrying)]
    assert (failures, stream.result.text, named(session)) == ([kind] * tries, "hello", ["second"])
    assert replay(session.recording()).ok


@pytest.mark.parametrize("kind", ["auth", "invalid_request"])
def test_a_mistake_in_the_set_up_is_not_hidden_by_the_next_model(driver, kind):
    second = ScriptedModel()
    with pytest.raises(TurnFailed, match="first is down"):
        driver.session(Agent([failing(kind), second])).run("go")
    assert not second.requests


def test_each_model_gets_its_own_retries_and_the_last_error_fails_the_turn(driver):
    agent = Agent([failing("server"), failing("server", "second")], limits=TWICE)
    with driver.session(agent).stream("go") as stream:
        retries = []
        with pytest.raises(TurnFailed, match="second is down"):
            retries.extend(s.item.error.message for s in stream if isinstance(s.item, Retrying))
            stream.result  # noqa: B018
    assert retries == ["first is down", "first is down", "second is down"]


def test_a_turn_stays_with_the_fallback_and_the_next_starts_with_the_first_model(driver):
    first = ScriptedModel(ScriptedTurn().fail("quota"), ScriptedTurn().text("back"), name="first")
    second = ScriptedModel(ScriptedTurn().tool_call("echo").text("done"), name="second")
    session = driver.session(Agent([first, second], tools=[echo]))
    assert [session.run(prompt).text for prompt in ("one", "two")] == ["done", "back"]
    assert named(session) == ["second", "second", "first"]


def test_a_turn_is_still_with_the_fallback_after_a_restart(driver, tmp_path):
    second = Puppet("second")
    settings = {"model": [failing("quota"), second], "store": tmp_path / "a.db"}
    begin(driver, **settings)
    assert second.request.model_index == 1
    driver.close()
    first = Puppet("first")
    session, _, _ = begin(driver, None, **settings | {"model": [first, second]})
    start(session.resume)
    assert second.request.model_index == 1 and not first.requests


def test_summaries_and_direct_completions_fall_back_too(driver):
    def ask(ctx: ToolContext) -> str:
        reply = ctx.complete("a question")
        return f"{reply.text}, by {reply.model}"

    turn = ScriptedTurn().tool_call("ask")
    second = ScriptedModel(turn, completions=["a summary", "an answer"], name="second")
    runtime = driver.runtime(Agent([failing("quota"), second], tools=[ask]))
    session = runtime.session("s", history=[UserMessage("hi"), AssistantMessage("hello")])
    assert session.compact().text == "a summary"
    session.run("go")
    assert session.messages[-1].text == "an answer, by second"
    assert replay(session.recording()).ok


def test_a_goal_is_usage_limited_only_when_every_quota_has_run_out(driver):
    second = Puppet("second")
    session, _, _ = begin(driver, None, model=[failing("quota"), second], goals=True)
    session.set_goal("Tidy up")
    assert second.call("get_goal")["goal"]["status"] == "active"
    second.fail("quota")
    with pytest.raises(TurnFailed):
        session.resume()
    assert session.goal.status == "usage_limited"
