"""What the machine says of a run, and what follows when its tools or its parent task change."""

from attrs import evolve

from lash_py import (
    AgentSpec,
    Allow,
    AssistantMessage,
    Machine,
    Policy,
    ToolCall,
    ToolResult,
    ToolSpec,
    effects,
    events,
    requests,
)


def play(machine, *happenings):
    """Send events, and give the effects of the last."""
    return [machine.handle(event, 0) for event in happenings][-1]


def calling(id, *names):
    return events.ModelReplied(id, AssistantMessage([ToolCall(name, "{}") for name in names]))


def test_a_run_has_the_key_of_the_prompt_that_begins_its_turn():
    machine = Machine(AgentSpec(gates=["prompt"]), session_id="s")
    keys = []
    for event in (
        events.Prompted("one", key="a"),
        events.Checked(1, Allow()),
        events.Prompted("steer", key="b", steer=True),
        events.TurnCancelled(),
        events.Triggered("news"),
    ):
        play(machine, event)
        keys.append(Machine.restore(machine.snapshot()).run().key)
    assert keys == ["a", "a", "a", None, None]


def test_a_cancel_withdraws_the_offer_to_resume_a_run_under_the_task():
    job = ToolSpec("job", background=True, repeatable=True)
    machine = Machine(AgentSpec(tools=[job], subagents=[AgentSpec(name="helper")]), session_id="s")
    start = events.Requested("t1", requests.StartRun("helper", "dig"))
    play(machine, events.Prompted("go"), calling(1, "job"), start, events.Recovered())
    (question,) = machine.questions
    play(machine, events.TaskCancelled("t1"))
    assert not machine.questions
    assert play(machine, events.Answered(question.id, True)) == []
    assert [task.status for task in machine.tasks] == ["cancelled", "stopped"]


def test_a_held_call_is_settled_as_soon_as_its_tool_is_withdrawn():
    spec = AgentSpec(tools=[ToolSpec("slow"), ToolSpec("serial", serial=True)])
    machine = Machine(spec, session_id="s")
    withdraw = events.Requested(2, requests.OfferTools(withdraw=["serial"]))
    made = play(machine, events.Prompted("go"), calling(1, "slow", "serial"), withdraw)
    items = [effect.item for effect in made if isinstance(effect, effects.Publish)]
    assert [item.error for item in items if isinstance(item, ToolResult)] == ["unknown_tool"]


def test_tools_that_were_put_on_offer_follow_a_new_spec():
    machine = Machine(AgentSpec(tools=[ToolSpec("changed"), ToolSpec("gone")]), session_id="s")
    offer = [ToolSpec("changed", guidance="Use it."), ToolSpec("gone"), ToolSpec("found")]
    *_, asked = play(
        machine,
        events.Prompted("go"),
        calling(1, "gone"),
        events.Requested(2, requests.OfferTools(offer=offer)),
        events.Configured(AgentSpec(tools=[ToolSpec("changed", "New words.")])),
        events.ToolFinished(2, "done"),
    )
    changed = ToolSpec("changed", "New words.", guidance="Use it.")
    assert asked.request.tools == (changed, ToolSpec("found"))


def test_each_call_is_judged_afresh_though_its_tools_last_one_started_at_once():
    spec = AgentSpec(tools=[ToolSpec("pay")])
    machine = Machine(spec, session_id="s")
    calls = [ToolCall("pay", arguments) for arguments in ("{}", "[1]", "{'a': 1}", "{}")]
    made = play(machine, events.Prompted("go"), events.ModelReplied(1, AssistantMessage(calls)))
    started = [each for each in made if isinstance(each, effects.CallTool)]
    assert [each.call.parse() for each in started] == [{}, {"a": 1}, {}]

    play(machine, events.Configured(evolve(spec, policy=Policy(ask=["pay"]))))
    play(machine, *(events.ToolFinished(each.id, "paid") for each in started))
    play(machine, calling(machine.pending[0].id, "pay"))
    play(machine, events.Checked(machine.pending[0].id, Allow()))
    assert ([each.kind for each in machine.questions], machine.pending) == (["approval"], [])
