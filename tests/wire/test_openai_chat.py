"""The Chat Completions codec."""

import re

import pytest

from lash_py import (
    AssistantMessage,
    Attachment,
    Delta,
    Opaque,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from lash_py.wire import openai_chat as chat
from tests.support.codecs import decode, encode, outcome, sse


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def piece(index=None, id=None, name=None, arguments=None, **more):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": id, "function": function, **more}])


def read(*events, **options):
    return outcome(chat, sse(*events, "[DONE]"), **options)


A, B = '{"a":1}', '{"b":2}'
CALLS = {
    "interleaved": (
        [(0, "x", "f", ""), (1, "y", "g", '{"b"'), (0, None, None, A), (1, None, None, ":2}")],
        [("f", A), ("g", B)],
    ),
    "interleaved by id alone": (
        [(None, "x", "f", '{"a"'), (None, "y", "g", B), (None, "x", None, ":1}")],
        [("f", A), ("g", B)],
    ),
    "all at index 0": (
        [(0, "x", "f", ""), (0, None, None, A), (0, "y", "f", ""), (0, None, None, B)],
        [("f", A), ("f", B)],
    ),
    "no index": ([(None, "x", "f", A), (None, "y", "f", B)], [("f", A), ("f", B)]),
    "no index and no id": ([(None, None, "f", A), (None, "", "f", B)], [("f", A), ("f", B)]),
    "the same call twice": ([(0, None, "f", A), (0, None, "f", A)], [("f", A), ("f", A)]),
    "no id, names apart from arguments": (
        [(0, None, "f", ""), (0, None, None, A), (0, None, "f", ""), (0, None, None, B)],
        [("f", A), ("f", B)],
    ),
    "one id for all": ([(0, "x", "f", A), (1, "x", "f", A)], [("f", A), ("f", A)]),
    "a new id on every fragment": (
        [(0, "x", "f", ""), (0, "y", None, '{"a":'), (0, "z", "", A), (0, "w", None, "}")],
        [("f", '{"a":{"a":1}}')],
    ),
    "a new id and the name on every fragment": (
        [(0, "x", "f", ""), (0, "y", "f", '{"a"'), (0, "z", "f", ":1}")],
        [("f", A)],
    ),
    "a late name": ([(0, "x", None, '{"a"'), (0, None, "f", ":1}")], [("f", A)]),
    "late names, all at index 0": (
        [(0, "x", None, A), (0, None, "f", None), (0, "y", None, B), (0, None, "g", None)],
        [("f", A), ("g", B)],
    ),
    "a repeated name": (
        [(0, "x", "f", '{"a"'), (0, "x", "f", ":1}"), (0, "x", "f", "")],
        [("f", A)],
    ),
    "a closing repeat": (
        [(0, "x", "f", '{"a"'), (0, None, None, ":1}"), (0, "x", "f", A)],
        [("f", A)],
    ),
    "a stand-in first": ([(0, "x", "f", "{}"), (0, None, None, A)], [("f", A)]),
    "empty arguments": ([(0, "x", "f", ""), (0, "y", "f", None)], [("f", ""), ("f", "")]),
    "an object": ([(0, "x", "f", {"a": 1}), (0, "y", "f", {})], [("f", A), ("f", "{}")]),
    "braces in a string": (
        [(0, "x", "f", '{"a":"\\'), (0, "y", "f", '"}'), (0, "z", "f", '{"}')],
        [("f", '{"a":"\\"}{"}')],
    ),
    "an empty fragment": ([(0, "x", "f", A), (1, "", "", "")], [("f", A)]),
}


@pytest.mark.parametrize(("fragments", "calls"), CALLS.values(), ids=CALLS)
def test_fragments_make_the_right_calls(fragments, calls):
    reply = read(*(piece(*fragment) for fragment in fragments), chunk("stop"))
    assert [(call.name, call.arguments) for call in reply.calls] == calls
    assert reply.finish == "stop"


def test_a_name_on_each_of_many_fragments_does_not_rescan_the_arguments():
    fragments = [piece(0, f"id{n}", "f", '{"a":' + " " * 200) for n in range(10_000)]
    assert len(read(*fragments).calls) == 1


def test_deltas_count_calls_from_zero_whatever_the_server_calls_them():
    body = sse(chunk(reasoning="hm"), piece(5, "x", "f", A), piece(5, "y", "f", B), "[DONE]")
    assert decode(chat, body)[1] == [
        Delta("hm", kind="thinking"),
        Delta(A, kind="arguments"),
        Delta(B, kind="arguments", index=1),
    ]


def test_empty_and_null_fields_mean_absent():
    reply = read(
        {"choices": [], "error": None},
        {"choices": [{}]},
        chunk("", content=None, refusal="", function_call="", tool_calls=None),
        chunk(content=[{"type": "text", "text": "a"}, "b"], function_call={"name": ""}),
    )
    assert reply == AssistantMessage("ab", provider="openai-chat")


@pytest.mark.parametrize(
    ("event", "finish"),
    [
        (chunk("length", content="No"), "length"),
        (chunk("content_filter", content="No"), "content_filter"),
        (chunk("stop", refusal="No"), "refusal"),
        (chunk("eos", content="No"), "stop"),
    ],
)
def test_the_caller_sees_why_a_reply_ended(event, finish):
    assert (read(event).finish, read(event).text) == (finish, "No")


def test_a_cut_off_call_is_the_last_part_of_a_reply_that_ended_for_length():
    reply = read(piece(0, "x", "f", '{"a'), chunk("length", content="late"))
    assert (reply.finish, reply.parts[-1]) == ("length", ToolCall("f", '{"a', "x"))


def test_a_stream_needs_a_finish_reason_or_done_unless_told_otherwise():
    body = sse(chunk("", content="a"))
    assert (outcome(chat, body).kind, outcome(chat, body).retryable) == ("connection", True)
    assert outcome(chat, body, require_finish=False).text == "a"


def test_an_error_counts_even_after_the_finish_reason():
    assert read(chunk("stop", content="a"), {"error": {"message": "No"}}).message == "No"
    assert read(chunk("error", content="a")).kind == "server"
    assert read(chunk("model_context_window_exceeded")).kind == "overflow"


@pytest.mark.parametrize(
    ("events", "usage"),
    [
        ([{"usage": {}}], None),
        (
            [
                {"usage": {"prompt_tokens": 7, "completion_tokens": 1}},
                {"usage": {"prompt_tokens": None, "completion_tokens": 3}},
            ],
            Usage(7, 3),
        ),
        ([{"x_groq": {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}}], Usage(7, 3)),
        (
            [{"usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 30}}],
            Usage(7, 23, reasoning_tokens=20),
        ),
        (
            [{"usage": {"prompt_tokens": 7, "prompt_cache_hit_tokens": 4}}],
            Usage(7, cached_tokens=4),
        ),
    ],
)
def test_usage_is_counted_wherever_it_is_reported(events, usage):
    assert read(chunk(content="a"), *events).usage == usage


SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
THOUGHTS = [
    {"reasoning": "hm"},
    {"reasoning_content": "hm"},
    {"reasoning": "hm", "reasoning_details": [{"type": "reasoning.encrypted", "data": "hm"}]},
    SIGNED,
    {
        "content": [
            {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]},
            {"type": "text", "text": "a"},
        ]
    },
]


@pytest.mark.parametrize("thought", THOUGHTS)
def test_thinking_goes_back_as_it_came_to_its_provider_alone(thought):
    message = {"role": "assistant", "content": "a"} | thought
    reply = outcome(chat, {"choices": [{"message": message}]}, provider="one")
    assert chat.write_messages([reply], provider="one") == [message]
    assert chat.write_messages([reply], provider="two") == [{"role": "assistant", "content": "a"}]


def test_streamed_reasoning_details_are_joined_with_their_signature():
    kind = {"type": "reasoning.text", "index": 0}
    encrypted = {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    pieces = [kind | {"text": "h"}, kind | {"text": "m"}, kind | {"signature": "s"}, encrypted]
    reply = read(*(chunk(reasoning_details=[detail]) for detail in pieces), chunk(content="a"))
    [message] = chat.write_messages([reply])
    assert message["reasoning_details"] == [kind | {"text": "hm", "signature": "s"}, encrypted]


def test_a_call_that_is_no_function_call_is_opaque_and_goes_back_answered():
    start = {"index": 0, "id": "x", "type": "custom", "custom": {"name": "sql", "input": "SEL"}}
    reply = read(
        chunk(tool_calls=[start]), chunk(tool_calls=[{"index": 0, "custom": {"input": "ECT"}}])
    )
    assert [type(part) for part in reply.parts] == [Opaque]
    said, answer = chat.write_messages([reply])
    custom = {"name": "sql", "input": "SELECT"}
    assert said["tool_calls"] == [{"id": "x", "type": "custom", "custom": custom}]
    assert answer["tool_call_id"] == "x"


def in_dialect(name, messages, **options):
    return encode(chat, messages, provider=name, dialect=chat.DIALECTS[name], **options)


TURN = [
    UserMessage("go"),
    AssistantMessage([ToolCall("f", A, "toolu_1", id="c1")], provider="anthropic"),
    ToolResult("c1", "done"),
    UserMessage("and?"),
]


def test_gemini_gets_its_own_signature_back_and_a_placeholder_on_the_calls_of_others():
    own = read(piece(0, "x", "f", A, **SIGNED), provider="gemini")
    messages = in_dialect("gemini", [*TURN, own])["messages"]
    first, second = (m["tool_calls"][0]["extra_content"] for m in messages if "tool_calls" in m)
    assert first == {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert second == SIGNED["extra_content"]


@pytest.mark.parametrize("between", [[], [AssistantMessage([], finish="cancelled")]])
def test_mistral_gets_short_ids_and_no_prompt_straight_after_a_result(between):
    body = in_dialect("mistral", [*TURN[:3], *between, TURN[3]])
    roles = [message["role"] for message in body["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]
    assert re.fullmatch("[A-Za-z0-9]{9}", body["messages"][2]["tool_call_id"])
    assert "stream_options" not in body


def test_deepseek_gets_an_empty_reasoning_content():
    assert in_dialect("deepseek", TURN)["messages"][1]["reasoning_content"] == ""


def test_the_token_limit_has_the_name_that_the_server_knows():
    limit = {"settings": {"max_tokens": 5}}
    assert in_dialect("openai-chat", TURN, **limit)["max_completion_tokens"] == 5
    assert in_dialect("ollama", TURN, **limit)["max_tokens"] == 5


def test_the_images_of_results_follow_all_the_results_in_a_user_message():
    image = Attachment.of(b"png", "image/png")
    history = [
        AssistantMessage([ToolCall("f", id="c1"), ToolCall("f", id="c2")]),
        ToolResult("c1", ["Look:", image]),
        ToolResult("c2", "No such file", error="failed"),
    ]
    _, first, second, files = chat.write_messages(history, {image.sha256: b"png"})
    assert first["content"].startswith("Look:")
    assert second["content"] == "Error: No such file"
    assert first["tool_call_id"] in files["content"][0]["text"]
    assert files["content"][1]["image_url"] == {"url": "data:image/png;base64,cG5n"}
