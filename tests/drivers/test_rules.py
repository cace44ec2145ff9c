"""Sessions under older rules, on every driver."""

import pytest

from lash_drivers import Agent, ToolContext, tool
from lash_drivers.files import save_recording
from lash_drivers.stores import Commit, open_store
from lash_drivers.testing import FunctionModel, recorded_session, replay_agent
from lash_py import AssistantMessage, Machine, Recording, ToolCall, events, replay
from lash_py.journal import Journal


@tool
def lock(ctx: ToolContext) -> str:
    """Switch `wipe` off."""
    ctx.set_availability("wipe", "off")
    return "Locked."


@tool
def wipe() -> str:
    """Wipe the disk."""
    return "Wiped."


def obey(request):
    """Call the tool that the prompt names, and then repeat its result."""
    text = request.messages[-1].text
    return AssistantMessage([ToolCall(text, "{}")] if request.call_number == 1 else text)


AGENT = Agent(FunctionModel(obey), tools=[lock, wipe])
RENAMED = AGENT.replace(name="support")


@pytest.fixture
def old_store(tmp_path):
    """A store with the session `s`, which is under rules 1."""
    row = Journal(Machine(AGENT.spec, session_id="s", nonce="n", rules=1)).first_row()
    store = open_store(tmp_path / "old.db")
    store.create("s", "n", {}, Commit([row], 0.0, checkpoint=row.entry))
    store.close()
    return tmp_path / "old.db"


def moves(recording):
    return [each.index for each in recording.entries if isinstance(each.event, events.RulesChanged)]


def test_a_tool_stays_off_when_its_agent_is_renamed(anywhere):
    session = anywhere.runtime(AGENT).session()
    session.run("lock")
    session.configure(RENAMED)
    assert session.run("wipe").text == "Unknown tool: wipe"
    assert moves(session.recording()) == []


def test_an_older_session_moves_up_at_its_first_write_and_others_follow(driver, old_store):
    writer, other = (
        driver.runtime(each, store=old_store).session("s") for each in (AGENT, RENAMED)
    )
    assert writer.recording().entries == ()
    writer.run("lock")
    assert other.run("wipe").text == "Unknown tool: wipe"
    recording = other.recording()
    assert (Machine.restore(recording.start).rules, moves(recording)) == (1, [1])
    assert replay(recording).ok


def test_a_recording_that_moves_up_can_be_replayed_as_a_test(driver, old_store, tmp_path):
    session = driver.runtime(AGENT, store=old_store).session("s")
    session.run("lock")
    recording = Recording.loads(session.recording().dumps())
    replay_agent(recording, AGENT, run_tools=True).check()
    save_recording(recording, path := tmp_path / "moved.jsonl")
    with recorded_session(path, AGENT) as played:
        assert played.run("lock").text == "Locked."
