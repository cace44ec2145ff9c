"""What the three decoders share: framing, limits and errors."""

import calendar
import json
from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lash_py import AssistantMessage, ModelError
from lash_py.wire import openai_chat
from tests.support.codecs import CODECS, decode, outcome, sse

every_codec = pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
MIB = 1024 * 1024


def said(text, finish=None):
    return {"choices": [{"delta": {"content": text}, "finish_reason": finish}]}


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_stream_reads_the_same_wherever_it_is_split(newline):
    text = "a\u2028b\u2029c\x85é😀"
    body = (
        b"\xef\xbb\xbf"
        + sse(said(text))
        + b'data:{"choices":\ndata: [{"delta":{"content":"!"}}]}\n\n'
    )
    body = (body + sse("[DONE]")).replace(b"\n", newline)
    for cuts in (range(len(body)), *([at] for at in range(len(body)))):
        reply, deltas = decode(openai_chat, body, cuts=cuts)
        assert (reply.text, [delta.text for delta in deltas]) == (text + "!", [text, "!"])


def test_comments_keep_alives_and_unknown_events_are_skipped():
    noise = (
        b": hi\n\nretry: 5\nid: 1\n\ndata:\n\ndata: ping\n\nevent: x\ndata: {oops\n\ndata: null\n\n"
    )
    assert outcome(openai_chat, noise + sse(said("a"), {"new": 1}, said("b", "stop"))).text == "ab"


def test_a_last_event_needs_no_blank_line():
    assert outcome(openai_chat, sse(said("a", "stop")).strip()).text == "a"


def test_a_damaged_event_fails_the_reply_rather_than_leaving_a_hole():
    error = outcome(openai_chat, sse(said("a"), '{"choices": [{"del', said("c", "stop")))
    assert (error.kind, error.retryable) == ("server", True)


def test_a_stream_that_is_cut_inside_an_event_is_a_broken_connection():
    body = sse(said("a"), said("b"))[:-9]
    assert outcome(openai_chat, body, require_finish=False).kind == "connection"


def test_halves_of_a_surrogate_pair_join_and_bad_bytes_are_replaced():
    body = sse(json.dumps(said("\ud83d")), json.dumps(said("\ude00")), said("X", "stop"))
    assert outcome(openai_chat, body.replace(b"X", b"\xff")).text == "😀\ufffd"


@every_codec
@pytest.mark.parametrize(
    "body", [b"", b"<html>Log in</html>", b"{}", b"[]", b'{"choices": []}', b'{"a', sse("[DONE]")]
)
def test_a_200_that_is_no_reply_is_an_error(codec, body):
    error = outcome(codec, body)
    assert isinstance(error, ModelError)
    assert b"Log in" not in body or "Log in" in error.message


@every_codec
@pytest.mark.parametrize(
    ("status", "start", "piece"),
    [
        (200, b"data: ", b"x"),
        (200, b"", b"data: " + b"x" * 1017 + b"\n"),
        (200, b"{", b" "),
        (500, b"", b"x"),
    ],
    ids=["line", "lines", "body", "error"],
)
def test_more_than_64_mib_is_refused_without_waiting_for_the_end(codec, status, start, piece):
    decoder, chunk = codec.Decoder(status=status), piece * (MIB // len(piece))
    decoder.feed(start)
    for _ in range(63):
        decoder.feed(chunk)
    assert not decoder.failed
    decoder.feed(chunk * 2)
    assert decoder.failed
    assert "64 MiB" in decoder.close().message
    assert not decoder.close().retryable


@every_codec
@pytest.mark.parametrize("prefix", [b"", b'{"a":', b"data: ", b'data: {"a":'])
def test_json_that_is_nested_too_deep_is_a_clear_error(codec, prefix):
    error = outcome(codec, prefix + b"[" * 100_000 + b"\n\n")
    assert "too deep" in error.message
    assert not error.retryable


def test_a_long_line_in_small_pieces_is_read():
    # A parser that scanned or copied its buffer for each piece would run into the time limit.
    body = sse(said("x" * 10 * MIB, "stop"))
    assert len(decode(openai_chat, body, cuts=range(0, len(body), 100))[0].text) == 10 * MIB


def nested(**error):
    return {"error": error}


@every_codec
@pytest.mark.parametrize(
    ("status", "body", "kind", "retryable"),
    [
        (429, nested(message="Rate limit reached", code="rate_limit_exceeded"), "rate_limit", True),
        (429, nested(message="Per minute: reduce the length of the messages"), "rate_limit", True),
        (
            429,
            [nested(message="You exceeded your current quota", status="RESOURCE_EXHAUSTED")],
            "rate_limit",
            True,
        ),
        (429, nested(message="x", code="insufficient_quota"), "quota", False),
        (429, nested(message="x", type="insufficient_quota", code=None), "quota", False),
        (429, nested(message="You have reached your monthly spend limit"), "quota", False),
        (400, nested(message="x", type="billing_error"), "quota", False),
        (400, nested(message="Your credit balance is too low"), "quota", False),
        (402, b"Pay up", "quota", False),
        (400, nested(message="x", code="context_length_exceeded"), "overflow", False),
        (400, nested(message="prompt is too long: 9 tokens > 8"), "overflow", False),
        (400, nested(message="x", type="exceed_context_size_error"), "overflow", False),
        (
            400,
            {"object": "error", "message": "This model's maximum context length is 8"},
            "overflow",
            False,
        ),
        (400, [nested(message="The input token count (9) exceeds the maximum")], "overflow", False),
        (500, b"the request exceeds the available context size", "overflow", False),
        (
            400,
            nested(
                message="Provider returned error",
                metadata={"raw": '{"error": "prompt is too long"}'},
            ),
            "overflow",
            False,
        ),
        (413, b"<h1>Too large</h1>", "overflow", False),
        (401, {"message": "Unauthorized"}, "auth", False),
        (403, b"", "auth", False),
        (400, [nested(message="API key not valid.")], "auth", False),
        (404, {"error": "no such model"}, "invalid_request", False),
        (422, {"detail": [{"msg": "Extra inputs are not permitted"}]}, "invalid_request", False),
        (400, nested(message="x", code="tool_use_failed"), "server", True),
        (408, b"", "server", True),
        (409, b"null", "server", True),
        (502, b"<html>Bad gateway \xff</html>", "server", True),
        (529, nested(message="Overloaded", type="overloaded_error"), "server", True),
        (200, nested(message="x", code=429), "rate_limit", True),
        (200, sse({"type": "error", "error": {"type": "overloaded_error"}}), "server", True),
        (200, sse({"type": "error", "code": "rate_limit_exceeded"}), "rate_limit", True),
        (200, sse(nested(type="invalid_request_error", code="insufficient_quota")), "quota", False),
        (200, sse(nested(type="invalid_request_error")), "invalid_request", False),
        (200, b"event: error\ndata: it broke\n\n", "server", True),
    ],
)
def test_a_failure_is_classified_by_its_body(codec, status, body, kind, retryable):
    error = outcome(codec, body, status=status)
    assert (error.kind, error.retryable, error.status) == (kind, retryable, status)


@pytest.mark.parametrize(
    "body",
    [b"No.", {"message": "No."}, {"error": "No."}, [nested(message="No.")], {"detail": "No."}],
)
def test_the_servers_message_is_kept(body):
    assert outcome(openai_chat, body, status=400).message == "No."


@pytest.mark.parametrize(
    ("headers", "delay"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "86400"}, 120),
        ({"retry-after": "-1"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
def test_a_delay_is_read_from_the_headers_up_to_two_minutes(headers, delay):
    assert outcome(openai_chat, b"", status=429, headers=headers).retry_after == delay


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(1, 1600))
def test_a_date_is_measured_against_the_servers_clock_across_the_end_of_any_month(month):
    midnight = calendar.timegm((1970 + month // 12, month % 12 + 1, 1, 0, 0, 0))
    dates = {"date": midnight - 10, "retry-after": midnight + 20}
    headers = {name: formatdate(at, usegmt=True) for name, at in dates.items()}
    assert outcome(openai_chat, b"", status=503, headers=headers).retry_after == 30


def test_x_should_retry_overrides_the_status():
    assert outcome(openai_chat, b"", status=400, headers={"X-Should-Retry": "true"}).retryable
    assert not outcome(openai_chat, b"", status=500, headers={"x-should-retry": "false"}).retryable


SAMPLES = {
    "openai-chat": [
        {
            "choices": [
                {
                    "index": 0,
                    "finish_reason": "stop",
                    "delta": {
                        "content": [
                            {"type": "text", "text": "a"},
                            {"type": "thinking", "thinking": []},
                        ],
                        "reasoning_details": [{"type": "reasoning.text", "text": "a", "index": 0}],
                        "tool_calls": [
                            {"index": 0, "id": "a", "function": {"name": "f", "arguments": "{}"}},
                            {"index": 1, "id": "b", "type": "custom", "custom": {"input": "x"}},
                        ],
                    },
                }
            ],
            "usage": {"prompt_tokens": 1, "prompt_tokens_details": {"cached_tokens": 1}},
        },
    ]
    * 2,
    "openai-responses": [
        {"type": "response.output_item.added", "output_index": 0, "item": {"type": "message"}},
        {"type": "response.output_text.delta", "output_index": 0, "item_id": "a", "delta": "a"},
        {
            "type": "response.output_item.done",
            "item": {"type": "reasoning", "summary": [{"text": "a"}]},
        },
        {
            "type": "response.output_item.done",
            "item": {"type": "message", "id": "m", "content": [{"text": "a"}]},
        },
        {
            "type": "response.completed",
            "response": {"status": "completed", "output": [], "usage": {"input_tokens": 1}},
        },
    ],
    "anthropic": [
        {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 1}}},
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "text", "citations": []},
        },
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "citations_delta", "citation": {}},
        },
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"iterations": [{"type": "a"}]},
        },
    ],
}


def mutations(value):
    """Yield copies of `value` in which one field, at any depth, is of another type."""
    yield from (None, "", "x", -1, 1.5, True, [], [None], [[]], {}, {"a": {}})
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: changed} for changed in mutations(item))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from ([*value[:at], changed, *value[at + 1 :]] for changed in mutations(item))


@pytest.mark.parametrize("api", CODECS)
def test_no_field_of_the_wrong_type_makes_a_decoder_raise_or_a_reply_unsendable(api):
    codec = CODECS[api]
    assert isinstance(outcome(codec, sse(*SAMPLES[api])), AssistantMessage)
    for events in mutations(SAMPLES[api]):
        reply = outcome(codec, sse(*events) if isinstance(events, list) else events)
        if not isinstance(reply, ModelError):
            assert all(isinstance(item, dict) for item in codec.write_messages([reply]))
