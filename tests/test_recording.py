import json

import pytest

from lash_py import (
    AgentSpec,
    AssistantMessage,
    FormatError,
    Machine,
    Recorder,
    Recording,
    ToolCall,
    ToolSpec,
    events,
)


def test_a_reference_to_a_value_of_the_wrong_kind_is_damage():
    recorder = Recorder(Machine(AgentSpec(tools=[ToolSpec("add")]), session_id="s"))
    call_model = recorder.handle(events.Prompted("go"), 0)[-1]
    recorder.handle(events.ModelReplied(call_model.id, AssistantMessage([ToolCall("add")])), 0)
    *lines, last = map(json.loads, recorder.recording().dumps().splitlines())
    last["effects"][-1]["call"] = [0]  # the reply, rather than its call
    with pytest.raises(FormatError, match="line 3: call_tool: its call refers to a"):
        Recording.loads("\n".join(map(json.dumps, [*lines, last])))
