"""A session that is recorded once and replayed afterwards."""

import pytest

from lash_drivers import Agent, ToolContext, TurnFailed
from lash_drivers.testing import (
    RecordingMissing,
    ReplayDiffers,
    ScriptedModel,
    ScriptedTurn,
    recorded_session,
)
from lash_py import GoalError, Policy, ToolCall
from tests.support.drivers import PATIENCE, until
from tests.support.shop import NO_MODEL, Receipt, add, adding, shop

AGENT = Agent(adding("one", "two"), tools=[add])


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    return tmp_path / "recordings" / "test.jsonl"


def both_ways(path, agent, scenario):
    """Give what the scenario gives, once it has given the same when replayed."""
    with recorded_session(path, agent) as session:
        live = scenario(session)
    saved = path.read_bytes()
    with recorded_session(path, agent.replace(model=NO_MODEL)) as session:
        assert scenario(session) == live
    assert path.read_bytes() == saved
    return live


def test_a_test_sees_the_same_when_it_is_replayed(path):
    def scenario(session):
        picture = session.attach(b"picture", "image/png")
        first = session.run(["Look.", picture], key="k"), list(session.messages)
        assert session.run(["Look.", picture], key="k") == first[0]
        with session.stream("again") as stream:
            steps = [step for step in stream if step.index is not None]
        with pytest.raises(GoalError):
            session.update_goal(objective="There is none.")
        return first, steps, stream.result, session.id, session.read(picture), session.recording()

    assert both_ways(path, AGENT, scenario)[2].text == "two"


def test_questions_tasks_and_goals_go_the_same_way(path):
    def scenario(session):
        result = session.run("Order.")
        while result.status == "waiting":
            session.answer(result.questions[0].id, True)
            result = session.resume()
        session.wait_idle()
        return result.text, session.state, session.tasks, session.goal, session.usage

    assert both_ways(path, shop(), scenario)[1] == {"paid": 4}


def test_outputs_failures_and_a_change_of_agent_go_the_same_way(path):
    model = ScriptedModel(
        ScriptedTurn().fail("auth"), ScriptedTurn().tool_call("finish", {"total": 4})
    )

    def scenario(session):
        with pytest.raises(TurnFailed):
            session.run("first")
        session.configure(Agent(model, output=Receipt))
        return session.run("second").output

    assert both_ways(path, Agent(model), scenario) == Receipt(4)


def test_a_cancel_goes_the_same_way(path):
    def scenario(session):
        session.run("go")
        session.cancel()
        return session.resume().status

    assert both_ways(path, AGENT.replace(policy=Policy(ask="add")), scenario) == "cancelled"


def test_a_stream_that_is_left_early_goes_the_same_way(path):
    def add(a: int, b: int, ctx: ToolContext) -> None:
        ctx.wait_cancelled(PATIENCE)

    def scenario(session):
        with session.stream("go") as stream:
            until(stream, ToolCall)
        return stream.result.status

    assert both_ways(path, AGENT.replace(tools=[add]), scenario) == "cancelled"


@pytest.mark.parametrize(
    ("agent", "prompts", "what"),
    [
        (AGENT.replace(instructions="New."), ["a"], "instructions"),
        (AGENT, ["b"], "what the test sends"),
        (AGENT, ["a", "b"], "what the test sends"),
        (AGENT, [], "what the test sends"),
    ],
)
def test_a_change_in_the_agent_or_the_test_fails_it(path, agent, prompts, what):
    with recorded_session(path, AGENT) as session:
        session.run("a")
    with pytest.raises(ReplayDiffers, match=what), recorded_session(path, agent) as session:
        for prompt in prompts:
            session.run(prompt)


def test_a_failing_test_leaves_the_old_recording(path):
    with recorded_session(path, AGENT) as session:
        session.run("a")
    saved = path.read_bytes()
    with pytest.raises(KeyError), recorded_session(path, AGENT, record=True) as session:
        raise KeyError(session.run("b"))
    assert path.read_bytes() == saved


def test_in_ci_a_missing_recording_fails(path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    with pytest.raises(RecordingMissing, match=r"test\.jsonl"), recorded_session(path, AGENT):
        pass
    assert not path.exists()
