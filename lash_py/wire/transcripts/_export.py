"""Writing a conversation as a request body, with the codecs' own writers."""

from __future__ import annotations

from attrs import evolve

from lash_py._errors import FormatError
from lash_py._messages import ToolCall
from lash_py._spec import ToolSpec
from lash_py.wire import anthropic, openai_chat, openai_responses
from lash_py.wire._content import call_arguments, call_name
from lash_py.wire._data import Json
from lash_py.wire.transcripts._containers import check_format
from lash_py.wire.transcripts._conversation import Conversation
from lash_py.wire.transcripts._detect import CHAT, RESPONSES


def export(conversation: Conversation, format: str) -> Json:
    """Give the body of a request that holds the conversation: all but the model and its settings.

    It is what lash-py would send. So thinking and opaque blocks appear only in the format that
    they came in, a notice is a marked user message, and calls are `sendable`.
    """
    check_format(format)
    messages, blobs = conversation.messages, conversation.blobs
    instructions = conversation.instructions
    body: Json
    if format == CHAT:
        system = [{"role": "system", "content": instructions}] if instructions else []
        body = {"messages": system + openai_chat.write_messages(messages, blobs)}
    elif format == RESPONSES:
        body = {"instructions": instructions} if instructions else {}
        body["input"] = openai_responses.write_messages(messages, blobs)
    else:
        body = {"system": instructions} if instructions else {}
        body["messages"] = anthropic.write_messages(messages, blobs)
    if conversation.tools:
        body["tools"] = [_tool(tool, format) for tool in conversation.tools]
    return body


def sendable(call: ToolCall) -> ToolCall:
    """Give a call in a form that can be run and sent, whatever its model made up.

    What a name cannot hold becomes `_`, and arguments that are not a JSON object are wrapped in
    one, as `{"invalid_json": text}`.
    """
    try:
        is_empty = not call.parse()
    except FormatError:
        is_empty = False
    arguments = call.arguments if is_empty else call_arguments(call)
    return evolve(call, name=call_name(call), arguments=arguments)


def _tool(tool: ToolSpec, format: str) -> Json:
    about = {"name": tool.name, "description": tool.description}
    if format == CHAT:
        return {"type": "function", "function": about | {"parameters": tool.schema}}
    if format == RESPONSES:
        return {"type": "function", **about, "parameters": tool.schema, "strict": False}
    return about | {"input_schema": tool.schema}
