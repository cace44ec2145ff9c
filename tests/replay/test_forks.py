"""Forks, and recordings of one turn."""

import attrs
import pytest

from lash_drivers import Agent, Hooks, ToolContext
from lash_drivers.sync import Runtime
from lash_drivers.testing import Faults, ScriptedModel, ScriptedTurn, replay_agent, simulate
from lash_py import (
    Attachment,
    ConfigError,
    FormatError,
    Policy,
    Recording,
    SessionExists,
    ToolResult,
    events,
    fork,
    one_turn,
    replay,
    rewind,
)
from tests.support.shop import add, adding, record, shop

AGENT = Agent(adding("one", "two", "three"), tools=[add])


@pytest.fixture(params=["memory", "sqlite"])
def runtime(request, driver, tmp_path):
    return driver.runtime(AGENT, store=None if request.param == "memory" else tmp_path / "s.db")


@pytest.fixture
def session(runtime):
    session = runtime.session("s", metadata={"tenant": "acme"})
    session.run("first")
    session.run("second")
    return session


def calls(session):
    return [each.call_id for each in session.messages if isinstance(each, ToolResult)]


def test_a_fork_goes_its_own_way_with_new_call_ids(session):
    before = session.recording()
    twin = session.fork("twin")
    assert (twin.id, twin.metadata, twin.messages) == ("twin", session.metadata, session.messages)
    assert twin.run("third").text == "three"
    assert session.recording() == before
    session.run("third")
    assert calls(twin)[:2] == calls(session)[:2] and calls(twin)[2] != calls(session)[2]
    assert replay(twin.recording()).ok and replay_agent(twin.recording(), AGENT)


def test_a_turn_can_be_tried_again_on_another_model(runtime, session):
    other = ScriptedModel(ScriptedTurn(), ScriptedTurn().text("better"), name="other")
    twin = session.fork(turn=-1, model=other)
    assert twin.messages[-1].text == "second" and not twin.is_idle
    assert runtime.session(twin.id).messages == twin.messages and other.requests == []
    assert twin.resume().text == "better"
    assert session.run("third").text == "three"
    assert twin.fork(turn=2).resume().text == "better"


def test_a_fork_can_have_another_agent(session):
    model = ScriptedModel(ScriptedTurn(), ScriptedTurn().text("aye"))
    twin = session.fork(after_turn=1, agent=Agent(model, name="pirate", instructions="Arr."))
    assert twin.is_idle and twin.run("ahoy").text == "aye"
    assert (model.requests[0].instructions, len(model.requests[0].messages)) == ("Arr.", 5)


def test_a_call_in_flight_is_interrupted_as_after_a_crash(session):
    twin = session.fork(at=2)
    assert twin.resume().text == "one"
    assert twin.messages[2].error == "interrupted"
    assert replay(twin.recording()).ok


def test_a_sweep_leaves_a_fork_alone_until_it_has_been_resumed(tmp_path):
    with Runtime(AGENT, store=tmp_path / "s.db", workers=0) as runtime:
        session = runtime.session("s")
        session.run("first")
        twin = session.fork("twin", turn=1)
        assert runtime.resume_abandoned() == []
        twin.trigger("Go on.")  # and with no workers, nothing more happens before the close
    with Runtime(AGENT, store=tmp_path / "s.db") as runtime:
        assert runtime.resume_abandoned() == ["twin"]


def test_a_point_that_is_not_there_makes_no_session(runtime, session):
    points = [{"at": 99}, {"at": -1}, {"at": "2"}, {"turn": 0}, {"turn": 3}, {"turn": -3}]
    for point in [*points, {"at": 1, "turn": 1}, {"id": ""}, {"agent": "x"}]:
        with pytest.raises(ConfigError):
            session.fork(**point)
    with pytest.raises(SessionExists):
        session.fork("s")
    assert [each.id for each in runtime.sessions()] == ["s"]


def test_attachments_come_along_even_from_the_state(driver):
    def keep(ctx: ToolContext) -> None:
        ctx.state["kept"] = ctx.attach(b"kept", "text/plain").sha256

    runtime = driver.runtime(Agent(ScriptedModel(ScriptedTurn().tool_call("keep")), tools=[keep]))
    session = runtime.session("s")
    picture = session.attach(b"picture", "image/png")
    session.run(["Look.", picture])
    twin = session.fork(after_turn=1)
    runtime.delete("s")
    assert twin.read(picture) == b"picture"
    assert twin.read(Attachment.of(b"kept", "text/plain")) == b"kept"


def test_the_goal_tasks_and_questions_of_a_fork_are_listed(driver, tmp_path):
    def order(ctx: ToolContext) -> None:
        ctx.register_task("delivery")

    turn = ScriptedTurn().tool_call("order").tool_call("add", {"a": 1, "b": 1}).text("done")
    agent = Agent(ScriptedModel(turn), tools=[order, add], policy=Policy(ask="add"))
    runtime = driver.runtime(agent, store=tmp_path / "s.db")
    session = runtime.session("s")
    session.set_goal("Order.")
    (question,) = session.resume().questions
    twin = session.fork("twin")
    assert twin.goal == attrs.evolve(session.goal, session_id="twin")
    assert runtime.store.goal("twin") == twin.goal
    assert [task.name for task in runtime.store.tasks("twin")] == ["delivery"]
    assert ("twin", question) in runtime.questions()
    assert [each.id for each in runtime.sessions(status="waiting")] == ["s", "twin"]
    twin.clear_goal()
    twin.answer(question.id, True)
    assert twin.resume().text == "done"
    assert session.questions == [question] and session.goal.status == "active"


def test_a_busy_session_can_be_forked_at_every_event():
    recording = simulate(shop(), "Order.", "Go on.", faults=Faults(), answer=True).recording
    for at in range(len(recording.entries) + 1):
        twin = fork(rewind(recording, at=at), session_id="twin", nonce="n")
        assert twin.goal is None or twin.goal.session_id == "twin"
        twin.handle(events.Recovered(), 0.0)
        assert twin.is_idle or twin.pending or twin.questions


def test_one_turn_stands_on_its_own(session):
    alone = Recording.loads(session.recording(turn=2).dumps())
    assert [each.index for each in alone.entries] == [5, 6, 7, 8]
    assert replay(alone).machine.messages == session.messages
    assert replay_agent(alone, AGENT, run_tools=True).result.text == "two"
    assert one_turn(alone, 2) == alone == session.recording(turn=-1)
    assert session.recording(turn=1).entries == session.recording().entries[:4]


def test_one_turn_begins_before_its_prompt_is_screened():
    agent = AGENT.replace(hooks=Hooks(before_turn=lambda _, prompt: prompt.text.upper()))
    alone = one_turn(record(agent, "first", "second"), 2)
    assert alone.entries[0].event.content == "second"
    assert "SECOND" in replay_agent(alone, AGENT).difference.recorded


def test_one_turn_leaves_out_later_attachments():
    with Runtime(AGENT) as runtime:
        session = runtime.session()
        for data in b"early", b"late":
            session.run([session.attach(data, "text/plain")])
        assert list(session.recording(turn=1).blobs.values()) == [b"early"]
        assert len(session.recording(turn=2).blobs) == 2


def test_turns_are_the_roots_and_count_on_through_a_hand_off():
    heir = Agent(
        ScriptedModel(ScriptedTurn().text("heir"), ScriptedTurn().text("last")), name="heir"
    )
    turn = (
        ScriptedTurn()
        .tool_call("agent_run", {"agent_id": "heir", "prompt": "Help."})
        .tool_call("continue_as", {"agent_id": "heir", "prompt": "Take over."})
    )
    recording = record(Agent(ScriptedModel(turn), subagents=[heir], hand_off=True), "a", "b")
    assert rewind(recording, after_turn=2).result().text == "heir"
    assert rewind(one_turn(recording, 3), after_turn=3).result().text == "last"


def test_a_turn_that_has_not_ended_has_no_end_to_go_to():
    recording = record(AGENT.replace(policy=Policy(ask="add")), "go")
    assert one_turn(recording, 1).entries == recording.entries
    with pytest.raises(ConfigError, match="has not ended"):
        rewind(recording, after_turn=1)


def test_a_past_that_no_longer_replays_is_refused():
    recording = record(AGENT, "first", "second")
    first, *rest = recording.entries
    changed = attrs.evolve(first, event=events.Prompted("other", key=first.event.key))
    with pytest.raises(FormatError, match="does not replay"):
        one_turn(attrs.evolve(recording, entries=[changed, *rest]), 2)
