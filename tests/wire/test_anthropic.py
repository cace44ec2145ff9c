"""The codec of Anthropic's Messages API."""

import pytest

from lash_py import AssistantMessage, Notice, Purpose, ToolCall, ToolResult, Usage, UserMessage
from lash_py.wire import anthropic, openai_chat
from tests.support.codecs import decode, encode, outcome, sse

THINKING = {"type": "thinking", "thinking": "hm", "signature": "c2ln"}
REDACTED = {"type": "redacted_thinking", "data": "c2ln"}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"q": 1}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
TEXT = {"type": "text", "text": "Yes"}
CITED = TEXT | {"citations": [{"type": "web_search_result_location", "url": "u"}]}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "f", "input": {"a": 1}}
HI = UserMessage("Hi")


def reply_of(*blocks, **message):
    return outcome(anthropic, {"content": list(blocks), "stop_reason": "end_turn", **message})


def stream(*blocks, reason="end_turn"):
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 7}}}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
    usage = {"input_tokens": None, "output_tokens": 3}
    return sse(*events, {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage})


def arguments(text):
    return {"type": "input_json_delta", "partial_json": text}


def sent(history, **options):
    return [message["content"] for message in encode(anthropic, history, **options)["messages"]]


def test_streamed_blocks_go_back_as_they_were_meant():
    body = stream(
        [
            {"type": "thinking", "thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": "hm"},
            {"type": "signature_delta", "signature": "c2ln"},
        ],
        [REDACTED],
        [SEARCH | {"input": {}}, arguments('{"q"'), arguments(":1}")],
        [FOUND],
        [
            {"type": "text", "text": ""},
            {"type": "citations_delta", "citation": CITED["citations"][0]},
            {"type": "text_delta", "text": "Yes"},
        ],
        [CALL | {"input": {}}, arguments(""), arguments('{"a":1}')],
    )
    reply, deltas = decode(anthropic, body)
    assert sent([HI, reply])[1] == [THINKING, REDACTED, SEARCH, FOUND, CITED, CALL]
    assert [delta.kind for delta in deltas] == ["thinking", "answer", "arguments"]
    assert reply.usage == Usage(7, 3)


def test_another_provider_gets_only_the_text():
    reply = reply_of(THINKING, REDACTED, SEARCH, FOUND, CITED)
    assert sent([HI, reply], provider="other")[1] == [TEXT]


def test_thinking_that_was_signed_under_another_prefix_is_left_out():
    history = [HI, reply_of(THINKING, REDACTED, TEXT), HI, reply_of(THINKING, TEXT)]
    assert sent(history, request={"inherited": 3})[1::2] == [[TEXT], [THINKING, TEXT]]
    assert sent(history, request={"purpose": Purpose.COMPACTION})[1::2] == [[TEXT], [TEXT]]


def test_a_pause_goes_back_whole_unless_the_turn_was_left():
    paused = reply_of(TEXT, SEARCH, stop_reason="pause_turn")
    assert paused.finish == "pause"
    assert sent([HI, paused])[1:] == [[TEXT, SEARCH]]
    assert sent([HI, paused, reply_of(FOUND, TEXT), HI])[1:3] == [[TEXT, SEARCH], [FOUND, TEXT]]
    assert sent([HI, paused, HI])[1] == [TEXT]


def test_another_provider_is_asked_to_continue_a_pause():
    body = encode(openai_chat, [HI, reply_of(TEXT, SEARCH, stop_reason="pause_turn")])
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "user"]


def test_a_cut_off_call_is_kept_as_it_was_cut_and_a_server_side_one_is_not():
    reply = outcome(anthropic, stream([CALL, arguments('{"a')], reason="max_tokens"))
    assert (reply.finish, reply.parts[-1].arguments) == ("length", '{"a')
    assert sent([HI, reply])[1][0]["input"] == {"invalid_json": '{"a'}
    assert outcome(anthropic, stream([SEARCH, arguments('{"q')], reason="max_tokens")).parts == ()


def test_a_reply_of_thinking_alone_is_not_sent():
    assert len(sent([HI, reply_of(THINKING, stop_reason="max_tokens")])) == 1


def test_a_refusal_is_a_finish_reason_and_a_full_window_an_overflow():
    assert reply_of(stop_reason="refusal").finish == "refusal"
    assert reply_of(TEXT, stop_reason="model_context_window_exceeded").kind == "overflow"


def test_a_stream_without_a_stop_reason_is_a_broken_connection():
    assert outcome(anthropic, stream([TEXT], reason=None)).kind == "connection"


@pytest.mark.parametrize(
    ("kinds", "times"),
    [
        ([], 1),
        (["message"], 1),
        (["compaction", "message"], 2),
        (["message", "fallback_message"], 2),
    ],
)
def test_usage_includes_the_cache_and_the_iterations_that_the_top_level_leaves_out(kinds, times):
    counts = {
        "input_tokens": 1,
        "cache_read_input_tokens": 2,
        "cache_creation_input_tokens": 4,
        "output_tokens": 3,
    }
    reply = reply_of(TEXT, usage=counts | {"iterations": [counts | {"type": k} for k in kinds]})
    assert reply.usage == Usage(7 * times, 3 * times, cached_tokens=2 * times)


def test_results_come_first_in_one_user_message():
    calls = AssistantMessage([ToolCall("f", id="c1"), ToolCall("f", id="c2")])
    results = [ToolResult("c1", " "), ToolResult("c2", "", error="denied")]
    _, _, heard = sent([HI, calls, *results, Notice("Hurry"), HI])
    assert [block["type"] for block in heard] == ["tool_result", "tool_result", "text", "text"]
    assert "content" not in heard[0]
    assert (heard[1]["content"], heard[1]["is_error"]) == ("denied", True)


def test_max_tokens_has_a_default_that_leaves_room_beyond_the_thinking():
    thinking = {"extra_body": {"thinking": {"type": "enabled", "budget_tokens": 20_000}}}
    assert encode(anthropic, [HI])["max_tokens"] == 16_384
    assert encode(anthropic, [HI], settings=thinking)["max_tokens"] == 36_384


def test_prompt_caching_is_on_by_default():
    request = {"instructions": "Be brief."}
    body = encode(anthropic, [HI], request=request)
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" not in str(encode(anthropic, [HI], request=request, cache=False))


BOX = {"container": {"id": "container_1", "expires_at": "2026-01-01T00:00:00Z"}}
CODE = {"type": "server_tool_use", "id": "srvtoolu_2", "name": "code_execution", "input": {}}
FROM_CODE = CALL | {"caller": {"type": "code_execution_20250825", "tool_id": "srvtoolu_2"}}
ANSWERED = ToolResult("toolu_1", "ok")


def test_a_container_goes_back_while_its_turn_lasts_and_is_no_block():
    reply = reply_of(CODE, FROM_CODE, **BOX)
    body = encode(anthropic, [HI, reply, ANSWERED])
    assert body["container"] == "container_1"
    assert body["messages"][1]["content"] == [CODE, FROM_CODE]
    assert "container" not in encode(anthropic, [HI, reply, ANSWERED, reply_of(TEXT, **BOX), HI])
    assert "container" not in encode(anthropic, [HI, reply, ANSWERED], provider="elsewhere")


def test_a_streamed_container_joins_the_users_skills_after_a_pause():
    delta = {"type": "message_delta", "delta": BOX}
    reply = outcome(anthropic, stream([CODE], reason="pause_turn") + sse(delta))
    settings = {"extra_body": {"container": {"skills": []}}}
    body = encode(anthropic, [HI, reply], settings=settings)
    assert body["container"] == {"id": "container_1", "skills": []}


def test_steering_beside_results_leaves_no_server_side_call_unanswered():
    body = encode(anthropic, [HI, reply_of(SEARCH, FOUND, CODE, FROM_CODE, **BOX), ANSWERED, HI])
    assert body["messages"][1]["content"] == [SEARCH, FOUND, CALL]
    assert "container" not in body


def test_streamed_arguments_may_be_an_object():
    reply = outcome(anthropic, stream([CALL | {"input": {}}, arguments({"a": 1})]))
    assert reply.calls[0].parse() == {"a": 1}


def test_a_bodys_content_may_be_text_or_null():
    assert reply_of(content="Yes").text == "Yes"
    assert reply_of(content=None, stop_reason="refusal").finish == "refusal"
