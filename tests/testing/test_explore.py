"""`explore` tries every order, merges equal states, and says whether it saw them all."""

import pytest

from lash_py import (
    AgentSpec,
    AssistantMessage,
    ConfigError,
    ModelError,
    Policy,
    ToolResult,
    ToolSpec,
    effects,
    events,
    replay,
)
from lash_py.testing import explore
from tests.support.by_hand import call

TOOLS = [ToolSpec("a"), ToolSpec("b"), ToolSpec("c"), ToolSpec("build", background=True)]
SPEC = AgentSpec(tools=TOOLS, subagents=[AgentSpec(name="helper")])


def calling(*calls):
    def model(request):
        first = (request.run_id, request.turn, request.call_number) == ("r1", 1, 1)
        return AssistantMessage(calls if first else "done")

    return model


def test_results_in_any_order_merge_into_one_state_for_each_subset():
    found = explore(SPEC, "go", calling(*map(call, "abc")), cancels=0, crashes=0)
    # The start, the prompt, the 2^3 subsets of results, and the answer.
    assert (found.states, found.complete, found.endings) == (11, True, {"completed": 1})
    assert found.steps == 2 + 3 * 2**2 + 1


def test_a_cancel_and_a_crash_are_tried_at_every_point():
    errors = set()

    def note(machine):
        errors.update((m.name, m.error) for m in machine.messages if isinstance(m, ToolResult))

    found = explore(SPEC, "go", calling(call("a"), call("b")), invariant=note)
    assert found.complete and set(found.endings) == {"completed", "cancelled"}
    assert errors == {(name, kind) for name in "ab" for kind in (None, "cancelled", "interrupted")}


def test_a_task_a_delegation_and_an_approval_keep_the_invariants_in_every_order():
    spec = AgentSpec(tools=TOOLS, subagents=SPEC.subagents, policy=Policy(ask=["a"]))
    delegate = call("agent_run", agent_id="helper", prompt="help")
    found = explore(spec, "go", calling(call("a"), call("build"), delegate), crashes=0)
    assert found.complete and found.states > 100


def test_a_search_that_is_cut_short_says_so():
    found = explore(SPEC, "go", calling(*map(call, "abc")), max_states=20)
    assert (found.states, found.complete) == (20, False)


def test_a_broken_invariant_comes_with_a_shortest_recording():
    def b_never_ends_before_a(machine):
        assert [each.call.name for each in machine.pending if hasattr(each, "call")] != ["a"]

    with pytest.raises(AssertionError) as caught:
        explore(SPEC, "go", calling(call("a"), call("b")), invariant=b_never_ends_before_a)
    recording = caught.value.recording
    kinds = [type(entry.event) for entry in recording.entries]
    assert kinds == [events.Prompted, events.ModelReplied, events.ToolFinished]
    assert replay(recording).ok


def test_later_inputs_come_at_every_point():
    places = set()

    def note(machine):
        places.update(i for i, message in enumerate(machine.messages) if message.text == "also")

    inputs = ["go", events.Prompted("also", steer=True)]
    explore(SPEC, inputs, calling(call("a")), invariant=note, cancels=0, crashes=0)
    assert places == {3, 4}  # after the result, or after the answer


def test_the_user_decides_what_tools_and_models_answer():
    def answers(to):
        if isinstance(to, effects.CallTool) and to.call.name == "a":
            return [events.ToolFinished(to.id, "fine"), events.ToolFailed(to.id, "broken")]
        return None

    def model(request):
        if request.call_number == 1:
            return AssistantMessage([call("a"), call("b")])
        assert request.messages[-1].text == "B"
        return ModelError("auth") if request.messages[-2].error else AssistantMessage("done")

    options = {"answers": answers, "tool": lambda call: call.name.upper()}
    found = explore(SPEC, "go", model, cancels=0, crashes=0, **options)
    assert found.endings == {"completed": 1, "failed": 1}


def test_bounds_that_cannot_work_are_refused():
    with pytest.raises(ConfigError, match="max_states"):
        explore(SPEC, "go", calling(), max_states=0)
