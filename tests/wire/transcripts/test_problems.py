"""What a provider would refuse is named by position, and nothing else is."""

import copy

import pytest

from lash_py.wire.transcripts import read_conversation
from tests.support.transcripts import (
    BODIES,
    assistant,
    call,
    needs_data,
    real_requests,
    result,
    system,
    user,
)

ASK = [user("Go"), assistant(None, call("a"))]


def problems(data, **options):
    return [(each.kind, each.position) for each in read_conversation(data, **options).problems]


@pytest.mark.parametrize(
    ("messages", "found"),
    [
        (ASK, [("call_without_result", "[1]")]),
        ([*ASK, result("b")], [("call_without_result", "[1]"), ("result_without_call", "[2]")]),
        ([*ASK, result("a"), result("a")], [("duplicate_result", "[3]")]),
        ([*ASK, system("Psst"), result("a")], [("between_call_and_result", "[2]")]),
        ([*ASK, assistant("Hm"), result("a")], [("between_call_and_result", "[2]")]),
        ([*ASK, user("?"), assistant("Hm"), result("a")], [("result_after_next_reply", "[2]")]),
        ([*ASK, result("a"), assistant("Hm"), result("a")], [("result_without_call", "[4]")]),
        ([assistant(None, call("a", arguments="{")), result("a")], [("invalid_arguments", "[0]")]),
        ([assistant(None, call("a", arguments="[]")), result("a")], [("invalid_arguments", "[0]")]),
        ([assistant(None, call("a", arguments="")), result("a"), user("And?")], []),
        ([*ASK, result("a"), assistant(None, call("a")), result("a")], []),
    ],
)
def test_damage_is_named_by_its_position(messages, found):
    assert problems(messages) == found


def test_a_request_that_continues_on_the_server_is_not_damage_but_can_have_some():
    output = {"type": "function_call_output", "call_id": "a", "output": "ok"}
    body = {"input": [output], "previous_response_id": "resp_1"}
    assert read_conversation(body).held_by_server == "resp_1"
    assert problems(body) == []
    assert problems(body | {"previous_response_id": None}) == [("result_without_call", "input[0]")]
    body["input"].append({"type": "function_call", "call_id": "b", "name": "f", "arguments": ""})
    assert problems(body) == [("call_without_result", "input[1]")]


def _last(body, *kinds):
    """Find the list that holds the last call or result of a request, and its index there."""
    items = body.get("messages") or body["input"]
    holders = [items]
    holders += [item.get(key) for item in items for key in ("content", "tool_calls")]
    return [
        (holder, index)
        for holder in holders
        if isinstance(holder, list)
        for index, each in enumerate(holder)
        if each.get("type") in kinds or each.get("role") in kinds
    ][-1]


def _plant(body, kind):
    body = copy.deepcopy(body)
    results, at = _last(body, "tool", "tool_result", "function_call_output")
    calls, index = _last(body, "function", "tool_use", "function_call")
    if kind == "call_without_result":
        del results[at]
    elif kind == "result_without_call":
        del calls[index]
    elif kind == "duplicate_result":
        results.insert(at, results[at])
    elif kind == "between_call_and_result":
        is_block = "tool_use_id" in results[at]
        results.insert(at, {"type": "text", "text": "Wait"} if is_block else user("Wait"))
    else:
        holder = calls[index].get("function", calls[index])
        holder["input" if "input" in holder else "arguments"] = '{"cut": '
    return body


KINDS = [
    "call_without_result",
    "result_without_call",
    "duplicate_result",
    "between_call_and_result",
    "invalid_arguments",
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("format", BODIES)
def test_each_kind_of_damage_is_found_in_each_format(format, kind):
    assert [found for found, _ in problems(_plant(BODIES[format], kind))] == [kind]


@needs_data
def test_real_requests_pass_and_one_is_held_by_the_server():
    found = [(format, read_conversation(body)) for format, body in real_requests()]
    assert len(found) == 103
    assert all(each.format == format and not each.problems for format, each in found)
    assert sum(bool(each.held_by_server) for _, each in found) == 1


@needs_data
@pytest.mark.parametrize("kind", KINDS)
def test_damage_planted_in_real_requests_is_found(kind):
    planted = 0
    for _, body in real_requests():
        if any(getattr(each, "calls", ()) for each in read_conversation(body).messages):
            assert {found for found, _ in problems(_plant(body, kind))} == {kind}
            planted += 1
    assert planted == 101
