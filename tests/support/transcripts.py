"""One small conversation in each format, builders for more, and the way to the real traffic."""

import json
from pathlib import Path

import pytest

from lash_py import AssistantMessage, ToolResult

DATA = Path(__file__).resolve().parents[2].parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real traffic is not here")

PNG = b"\x89PNG\r\n\x1a\n not much of an image"


def user(content):
    return {"role": "user", "content": content}


def system(content):
    return {"role": "system", "content": content}


def call(id, name="weather", arguments="{}"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def assistant(content=None, *calls):
    return {"role": "assistant", "content": content} | ({"tool_calls": [*calls]} if calls else {})


def result(id, content="ok"):
    return {"role": "tool", "tool_call_id": id, "content": content}


CHAT = {
    "messages": [
        system("Be brief."),
        user("Weather in Zürich and Oslo?"),
        assistant(
            "Looking.",
            call("a", arguments='{"city":"Zürich"}'),
            call("b", arguments='{"city":"Oslo"}'),
        ),
        result("b", "snow"),
        result("a", "sun ☀"),
        assistant("Sun, and snow."),
    ]
}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        user([{"type": "input_text", "text": "Weather in Zürich and Oslo?"}]),
        {"type": "message", **assistant([{"type": "output_text", "text": "Looking."}])},
        {
            "type": "function_call",
            "call_id": "a",
            **call("", arguments='{"city":"Zürich"}')["function"],
        },
        {
            "type": "function_call",
            "call_id": "b",
            **call("", arguments='{"city":"Oslo"}')["function"],
        },
        {"type": "function_call_output", "call_id": "b", "output": "snow"},
        {"type": "function_call_output", "call_id": "a", "output": "sun ☀"},
        assistant("Sun, and snow."),
    ],
}
ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        user("Weather in Zürich and Oslo?"),
        assistant(
            [
                {"type": "text", "text": "Looking."},
                {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Zürich"}},
                {"type": "tool_use", "id": "b", "name": "weather", "input": {"city": "Oslo"}},
            ]
        ),
        user(
            [
                {"type": "tool_result", "tool_use_id": "b", "content": "snow"},
                {
                    "type": "tool_result",
                    "tool_use_id": "a",
                    "content": [{"type": "text", "text": "sun ☀"}],
                },
            ]
        ),
        assistant("Sun, and snow."),
    ],
}
BODIES = {"openai-chat": CHAT, "openai-responses": RESPONSES, "anthropic": ANTHROPIC}
GIST = [
    ("UserMessage", "Weather in Zürich and Oslo?"),
    (
        "AssistantMessage",
        "Looking.",
        ("weather", {"city": "Zürich"}),
        ("weather", {"city": "Oslo"}),
    ),
    ("ToolResult", "sun ☀"),
    ("ToolResult", "snow"),
    ("AssistantMessage", "Sun, and snow."),
]


def gist(messages):
    """Give the roles, texts, calls and results, and check that each result is its call's."""
    said, owed = [], []
    for message in messages:
        calls = message.calls if isinstance(message, AssistantMessage) else ()
        owed += [each.id for each in calls]
        if isinstance(message, ToolResult):
            assert message.call_id == owed.pop(0)
        shown = [(each.name, each.parse()) for each in calls]
        said.append((type(message).__name__, message.text, *shown))
    return said


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def real_requests():
    """Yield each real request with the name of its format."""
    for format in BODIES:
        for line in (DATA / "requests" / f"{format}.jsonl").read_bytes().splitlines():
            yield format, json.loads(line)["request"]
