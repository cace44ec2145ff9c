"""A snapshot whose parts do not fit is refused when it is read, not at some later event."""

import pytest

from lash_py import (
    AgentSpec,
    AssistantMessage,
    FormatError,
    Machine,
    ToolCall,
    ToolSpec,
    events,
)


def busy_snapshot():
    tools = [ToolSpec("run"), ToolSpec("ask", external=True)]
    machine = Machine(AgentSpec(tools=tools, subagents=[AgentSpec(name="scout")]), session_id="s")
    machine.handle(events.Prompted("Go."), 1.0)
    delegate = ToolCall("agent_run", '{"agent_id":"scout","prompt":"Look."}')
    reply = AssistantMessage([ToolCall("run", "{}"), ToolCall("ask", "{}"), delegate])
    machine.handle(events.ModelReplied(machine.pending[0].id, reply), 2.0)
    return machine.snapshot()


CALLS = "state.runs.r1.turn.batch.calls"


@pytest.mark.parametrize(
    "path, value",
    [
        (f"{CALLS}.0.status", "done"),
        (f"{CALLS}.1.question_id", ""),
        (f"{CALLS}.1.question_id", "q5"),
        ("state.questions.q1.index", 7),
        ("pending.2.2", 7),
        ("state.tasks.t1.owner", "t1"),
        ("state.runs.r1.foreground", True),
        ("state.effect_count", 1),
        ("state.tasks.t1.parent", "nobody"),
        ("state.uptime", 10**400),
    ],
    ids=lambda each: str(each)[-20:],
)
def test_a_part_that_does_not_fit_is_refused(path, value):
    place = snapshot = busy_snapshot()
    Machine.restore(snapshot)
    *steps, last = path.split(".")
    for step in steps:
        place = place[int(step) if isinstance(place, list) else step]
    place[int(last) if isinstance(place, list) else last] = value
    with pytest.raises(FormatError):
        Machine.restore(snapshot)
