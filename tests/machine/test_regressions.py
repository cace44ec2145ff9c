"""Faults that generated sessions or a review found, each as a short session that shows it."""

from types import SimpleNamespace

import pytest
from attrs import evolve

from lash_py import (
    AgentSpec,
    Allow,
    AssistantMessage,
    ErrorKind,
    Machine,
    Policy,
    ProtocolError,
    Scripts,
    Task,
    ToolResult,
    ToolSpec,
    TurnResult,
    TurnStatus,
    UserMessage,
    effects,
    events,
    from_data,
    requests,
    to_data,
)
from lash_py.journal import Journal
from lash_py.jsonio import dumps, loads
from tests.support.by_hand import ByHand, call

HELPER = AgentSpec(name="helper", tools=[ToolSpec("pay")])
SPEC = AgentSpec(tools=[ToolSpec("add")], subagents=[HELPER], hand_off=True)


def salvaged(session, *, at):
    """Open a session's journal as a version would that differs at entry `at`."""
    recording = session.recorder.recording()
    journal = Journal(Machine.restore(recording.start))
    first, tail = journal.first_row(), []
    for entry in recording.entries:
        (row,) = journal.append(entry.event, entry.time)[1]
        data = loads(row.entry)
        data["effects"] += [{"type": "abort", "id": 0}] * (row.index == at)
        stored = {"index": row.index, "steps": row.steps, "records": row.records}
        tail.append(SimpleNamespace(entry=dumps(data), **stored))
    return Journal.open(first.entry, [first.records], tail)


def returns(journal):
    return [each for each in journal.unsaved[0].effects if isinstance(each, effects.Return)]


def test_statuses_and_kinds_are_restored_as_enums():
    # cattrs gives a StrEnum the hook of `str`, unless it is told otherwise.
    assert from_data(to_data(TurnResult(TurnStatus.FAILED))).status is TurnStatus.FAILED


def test_a_salvage_keeps_a_hand_off():
    s = ByHand(SPEC)
    s.prompt()
    s.reply(call("continue_as", prompt="carry on", agent_id="helper"))
    root = salvaged(s, at=2).machine.run()
    assert (root.id, root.agent_id, root.bound_by) == ("r2", "helper", ("agent",))


def test_a_salvage_keeps_a_renamed_agent():
    s = ByHand(SPEC)
    s.prompt()
    s.send(events.Configured(evolve(SPEC, name="renamed")))
    assert salvaged(s, at=1).machine.run().agent_id == "renamed"


def test_a_salvage_keeps_a_tool_withdrawn():
    s = ByHand(SPEC)
    s.prompt()
    s.reply(call("add"))
    s.ask(s.newest(effects.CallTool).id, requests.OfferTools(withdraw=["add"]))
    assert salvaged(s, at=2).machine.overrides("agent") == {"add": "off"}


def test_a_salvage_releases_a_caller_whose_prompt_had_no_turn_yet():
    s = ByHand(AgentSpec(gates=["prompt"]))
    s.prompt(key="k")
    (released,) = returns(salvaged(s, at=1))
    assert (released.keys, released.result.status) == (("k",), TurnStatus.FAILED)


def test_a_salvage_does_not_end_again_a_turn_that_had_ended():
    s = ByHand(SPEC)
    s.prompt(key="k")
    s.reply("done")
    journal = salvaged(s, at=2)
    assert not returns(journal)
    assert journal.machine.result().status is TurnStatus.COMPLETED


def test_a_salvage_takes_in_neither_a_repeated_prompt_nor_a_withdrawn_one():
    s = ByHand(SPEC)
    s.prompt("first", key="a")
    s.reply("done")
    s.prompt("second", key="b")
    s.prompt("first", key="a")
    s.prompt("withdrawn", key="c")
    s.send(events.TurnCancelled(key="c"))
    assert [m.text for m in salvaged(s, at=3).machine.messages] == ["first", "done", "second"]


def test_a_goal_goes_on_after_a_salvage_of_a_held_session():
    s = ByHand(AgentSpec(gates=["prompt"]))
    s.send(events.TurnCancelled(keep_tasks=True))
    s.prompt(key="k")
    s.send(events.GoalSet("work"))
    machine = salvaged(s, at=2).machine
    machine.handle(events.Recovered(), 0)
    assert machine.pending


def test_a_resumed_run_is_bound_by_its_owner_under_a_new_name():
    s = ByHand(SPEC)
    s.prompt()
    s.reply(call("agent_run", agent_id="helper", prompt="help", background=True))
    s.reply(call("agent_stop", run_id="t1"), run="r1")
    s.send(events.Configured(evolve(SPEC, name="renamed", policy=Policy(deny=["pay"]))))
    s.reply(call("agent_run", run_id="t1"))
    s.reply(call("pay"))
    result = s.machine.history("t1")[-1]
    assert isinstance(result, ToolResult) and result.error is ErrorKind.DENIED


@pytest.mark.parametrize("task_id", ["r1", "r2", ""])
def test_a_live_task_cannot_take_the_id_of_a_run(task_id):
    with pytest.raises(ProtocolError, match="cannot be a task's id"):
        Machine(SPEC, session_id="s").handle(events.Recovered([Task(task_id)]), 0)


def test_a_malformed_request_is_refused_before_it_can_half_apply():
    with pytest.raises(ProtocolError, match="writes"):
        requests.HandOff("carry on", writes={"cart": []})
    with pytest.raises(ProtocolError, match="offer"):
        requests.OfferTools(offer=["add"])


def test_a_child_run_of_the_root_agent_follows_it_to_a_new_name_and_policy():
    s = ByHand(SPEC)
    s.prompt()
    s.reply(call("add"))
    s.ask(s.newest(effects.CallTool).id, requests.StartRun("agent", "help"))
    s.send(events.Configured(evolve(SPEC, name="renamed", policy=Policy(deny=["add"]))))
    s.reply(call("add"), run="t1")
    assert s.machine.history("t1")[-1].error is ErrorKind.DENIED


def test_a_salvage_ends_a_turn_that_only_a_hooks_completion_had_shown():
    s = ByHand(AgentSpec(gates=["prompt"]))
    s.prompt("left unscreened")
    s.send(events.TurnCancelled())
    s.prompt("next")
    s.send(events.Checked(s.newest(effects.Check).id, Allow()))
    s.ask(s.newest(effects.Check).id, requests.Complete([UserMessage("is this safe?")]))
    machine = salvaged(s, at=4).machine
    assert (machine.run().turn, machine.result().status) == (1, TurnStatus.FAILED)


@pytest.mark.parametrize(
    "stop",
    [
        call("cancel_task", target={"relation": "child", "name": "t1"}),
        call("agent_stop", run_id="t1"),
    ],
)
def test_a_script_can_stop_the_sub_agent_that_it_is_waiting_for(stop):
    spec = evolve(SPEC, tools=[ToolSpec("consult", agent_id="helper")], scripts=Scripts())
    machine = Machine(spec, session_id="s")
    machine.handle(events.Prompted("go"), 0)
    machine.handle(events.ModelReplied(1, AssistantMessage([call("run_script", code="...")])), 0)
    calls = [call("consult", prompt="pay"), stop]
    machine.handle(events.ScriptRan(2, calls=calls), 0)

    assert machine.task("t1").status in ("cancelled", "stopped")
    result = machine.messages[-1]
    assert (result.name, result.error is None) == ("run_script", False)
    assert f"{stop.name}({stop.arguments}): The call started" in result.text
    assert [type(each) for each in machine.pending] == [effects.CallModel]
