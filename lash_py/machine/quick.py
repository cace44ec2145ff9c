"""Constructors that skip a record's checks, for the records that every round trip makes."""

from lash_py import _archive, _messages, _model, effects
from lash_py._fields import unchecked

said = unchecked(_archive.Said)
tool_call = unchecked(_messages.ToolCall)
assistant_message = unchecked(_messages.AssistantMessage)
tool_result = unchecked(_messages.ToolResult)
model_request = unchecked(_model.ModelRequest)
call_model = unchecked(effects.CallModel)
call_tool = unchecked(effects.CallTool)
publish = unchecked(effects.Publish)
