"""The Responses codec."""

import json

import pytest

from lash_py import ModelRequest, ToolResult, ToolSpec, Usage, UserMessage
from lash_py.wire import Settings
from lash_py.wire import openai_responses as responses
from tests.support.codecs import decode, encode, outcome, sse

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
MESSAGE = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": t, "annotations": []} for t in ("One ", "moment")],
}
CALL = {
    "type": "function_call",
    "id": "fc_1",
    "call_id": "call_1",
    "name": "f",
    "namespace": "crm",
    "arguments": "{}",
}
SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def ending(status="completed", **response):
    return event(status, response={"status": status, "output": [], **response})


def reply_of(*items, **response):
    return outcome(responses, {"status": "completed", "output": list(items), **response})


def test_items_go_back_as_they_came_and_commentary_is_text():
    reply = reply_of(REASONING, SEARCH, MESSAGE, CALL)
    assert reply.text == "One moment"
    assert responses.write_messages([reply]) == [REASONING, SEARCH, MESSAGE, CALL]


def test_another_provider_gets_only_the_text_and_the_calls():
    sent = responses.write_messages([reply_of(REASONING, SEARCH, MESSAGE, CALL)], provider="other")
    assert [item["type"] for item in sent] == ["message", "message", "function_call"]
    assert not any({"id", "phase", "namespace"} & item.keys() for item in sent)


def test_reasoning_never_goes_back_without_the_item_that_followed_it():
    assert responses.write_messages([reply_of(MESSAGE, REASONING, REASONING)]) == [MESSAGE]
    unanswered = {"type": "computer_call", "id": "cu_1", "call_id": "call_9"}
    assert responses.write_messages([reply_of(REASONING, unanswered)]) == []


def test_reasoning_that_only_the_server_could_look_up_is_left_out_with_the_ids_that_need_it():
    sent = responses.write_messages(
        [reply_of(REASONING | {"encrypted_content": None}, MESSAGE, CALL)]
    )
    assert [item.get("id") for item in sent] == [None, None]
    assert (sent[0]["content"], sent[0]["phase"]) == ("One moment", "commentary")


def test_reasoning_that_never_came_whole_is_not_sent_back():
    body = sse(
        event("output_item.added", item=REASONING),
        event("reasoning_summary_text.delta", delta="hm"),
        event("output_text.delta", delta="Hi"),
        ending(),
    )
    reply = outcome(responses, body)
    assert [part.text for part in reply.parts] == ["hm", "Hi"]
    assert [item["type"] for item in responses.write_messages([reply])] == ["message"]


def test_a_custom_call_is_opaque_and_gets_exactly_one_output():
    custom = {"type": "custom_tool_call", "call_id": "call_9", "name": "sql", "input": "SELECT"}
    reply = reply_of(custom)
    assert reply.calls == ()
    for history in ([reply], [reply, ToolResult("call_9", "1")]):
        said, heard = responses.write_messages(history)
        assert (said, heard["type"], heard["call_id"]) == (
            custom,
            "custom_tool_call_output",
            "call_9",
        )


@pytest.mark.parametrize("with_done", [True, False])
def test_events_need_no_output_index_and_the_final_event_no_output(with_done):
    calls = [{"type": "function_call", "call_id": id, "name": "f"} for id in "xy"]
    body = sse(
        event("output_text.delta", delta="Hi"),
        event("output_item.added", item=calls[0]),
        event("function_call_arguments.delta", delta='{"a":1}'),
        event("output_item.added", item=calls[1]),
        event("function_call_arguments.delta", item_id="y", delta='{"b":2}'),
        *[event("output_item.done", item=call) for call in calls if with_done],
        ending(usage={"input_tokens": 7, "output_tokens": 3}),
    )
    reply, deltas = decode(responses, body)
    assert [(c.provider_id, c.parse()) for c in reply.calls] == [("x", {"a": 1}), ("y", {"b": 2})]
    assert (reply.text, reply.usage) == ("Hi", Usage(7, 3))
    assert [delta.index for delta in deltas] == [0, 0, 1]


def test_items_that_only_come_whole_are_all_kept():
    done = [event("output_item.done", item=CALL | {"id": id, "call_id": id}) for id in "xy"]
    reply = outcome(responses, sse(*done, ending()))
    assert ([call.provider_id for call in reply.calls], reply.usage) == (["x", "y"], None)


@pytest.mark.parametrize(
    ("reason", "finish"), [("max_output_tokens", "length"), ("content_filter", "content_filter")]
)
def test_an_incomplete_response_says_why(reason, finish):
    body = sse(
        event("output_item.added", item=CALL | {"arguments": ""}),
        event("function_call_arguments.delta", delta='{"a'),
        ending("incomplete", incomplete_details={"reason": reason}),
    )
    reply = outcome(responses, body)
    assert (reply.finish, reply.parts[-1].arguments) == (finish, '{"a')


def test_a_refusal_is_a_finish_reason_with_its_text():
    reply = reply_of(MESSAGE | {"content": [{"type": "refusal", "refusal": "No"}]})
    assert (reply.finish, reply.text) == ("refusal", "No")


def test_a_failed_or_unfinished_response_is_an_error():
    failed = ending("failed", error={"code": "context_length_exceeded", "message": "Too long"})
    assert outcome(responses, sse(failed)).kind == "overflow"
    assert "queued" in reply_of(status="queued").message
    cut = sse(event("output_text.delta", delta="Hi"), "[DONE]")
    assert outcome(responses, cut).kind == "connection"
    assert outcome(responses, cut, require_finish=False).text == "Hi"


def test_a_request_is_stateless_and_states_strict():
    body = encode(responses, [UserMessage("Hi")], request={"tools": [ToolSpec("f")]})
    assert (body["store"], body["tools"][0]["strict"]) == (False, False)
    assert body["include"] == ["reasoning.encrypted_content"]


def test_a_model_that_never_reasons_is_not_asked_for_its_reasoning():
    assert "include" not in json.loads(responses.Encoder(Settings("gpt-4o")).encode(ModelRequest()))
