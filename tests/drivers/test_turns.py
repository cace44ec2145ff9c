"""A turn's loop, its calls, and what the model is told when one goes wrong."""

import sys
import threading

import anyio
import pytest

from lash_drivers import Agent, ToolError
from lash_drivers.testing import FunctionModel, ScriptedTurn
from lash_py import (
    AssistantMessage,
    Limits,
    ProtocolError,
    ToolCall,
    ToolRaised,
    ToolResult,
    TurnFailed,
    Usage,
    replay,
)
from tests.support.behaviour import add, echo, outcomes, results, scripted, texts
from tests.support.drivers import PATIENCE, until


def test_a_turn_goes_on_until_a_reply_has_no_calls(anywhere):
    turn = ScriptedTurn().tool_call("add", {"a": 2, "b": 3}).tool_call("add", {"a": 5, "b": 1})
    session = anywhere.session(scripted(turn.text("6").with_usage(10, 20), tools=[add]))
    result = session.run("2 + 3 + 1?")
    assert (result.status, result.text, result.usage) == ("completed", "6", Usage(10, 20))
    assert texts(session.messages) == ["2 + 3 + 1?", "", "5", "", "6", "6"]
    assert session.is_idle
    assert replay(session.recording()).ok


def test_an_empty_reply_ends_the_turn_and_is_never_sent_back(anywhere):
    agent = scripted(ScriptedTurn(), ScriptedTurn().text("Sorry."))
    session = anywhere.session(agent)
    result = session.run("Hello?")
    assert (result.status, result.text) == ("completed", "")
    session.run("Anyone?")
    assert texts(agent.model.requests[-1].messages) == ["Hello?", "Anyone?"]


def test_results_are_committed_as_they_come_and_kept_in_call_order(concurrent, gate):
    turn = ScriptedTurn().tool_calls(("hold", {}), ("add", {"a": 1, "b": 1}))
    session = concurrent.session(scripted(turn, tools=[gate.hold, add]))
    with session.stream("go") as steps:
        assert until(steps, ToolResult).text == "2"
        gate.open()
        list(steps)
    assert outcomes(session) == ["released", "2"]


def test_calls_run_in_parallel_up_to_the_limit(concurrent):
    pair, running, peaks = threading.Barrier(2), [], []

    def work() -> None:
        running.append(1)
        pair.wait(PATIENCE)
        peaks.append(len(running))
        running.pop()

    turn = ScriptedTurn().tool_calls(*[("work", {})] * 6)
    agent = scripted(turn, tools=[work], limits=Limits(max_parallel_calls=2))
    concurrent.session(agent).run("go")
    assert (len(peaks), max(peaks)) == (6, 2)


def test_call_ids_are_unique_whatever_the_provider_sends(anywhere):
    calls = [ToolCall("add", '{"a": 1, "b": 1}', given) for given in ("same", "same", "")]
    session = anywhere.session(scripted(ScriptedTurn().tool_calls(*calls), tools=[add]))
    session.run("go")
    made = session.messages[1].calls
    assert [call.provider_id for call in made] == ["same", "same", ""]
    assert len({call.id for call in made}) == 3
    assert [each.call_id for each in results(session)] == [call.id for call in made]


def test_a_bad_call_tells_the_model_what_to_mend_and_the_turn_goes_on(anywhere):
    def ping() -> str:
        return "pong"

    calls = ("nope", {}), ("add", "[1, 2]"), ("add", '{"a": '), ("add", {"a": "1"}), ("ping", "")
    turn = ScriptedTurn().tool_calls(*calls).text("done")
    session = anywhere.session(scripted(turn, tools=[add, ping]))
    assert session.run("go").text == "done"
    assert outcomes(session) == ["unknown_tool", *["invalid_arguments"] * 3, "pong"]
    unknown, _, _, unfit, _ = texts(results(session))
    assert unknown == "Unknown tool: nope"
    assert "- a: expected an integer" in unfit
    assert "- b: missing" in unfit


def test_the_host_sees_a_traceback_and_the_model_does_not(anywhere):
    def crash() -> None:
        raise KeyError("city")

    agent = scripted(ScriptedTurn().tool_call("crash").text("done"), tools=[crash])
    session = anywhere.session(agent)
    with session.stream("go") as steps:
        assert "in crash" in until(steps, ToolRaised).traceback
        list(steps)
    assert texts(agent.model.requests[-1].messages)[-1] == "KeyError: 'city'"


def test_no_way_of_failing_in_a_tool_stops_the_turn(anywhere):
    class Unprintable(ToolError):
        def __str__(self):
            raise RuntimeError

    errors = [
        SystemExit(2),
        StopIteration(),
        ExceptionGroup("many", [ValueError("one")]),
        Unprintable("?"),
        ToolError("wait", retryable=True, retry_after=float("nan")),
        ToolError("wait", retryable=True, retry_after=-1),
        ToolError("wait", retryable=True, retry_after="soon"),
    ]

    def plain(n: int) -> None:
        raise errors[n]

    async def awaited() -> None:
        await anyio.lowlevel.checkpoint()
        sys.exit(2)

    def unsendable() -> object:
        return object()

    calls = [
        *(("plain", {"n": n}) for n in range(len(errors))),
        ("awaited", {}),
        ("unsendable", {}),
    ]
    turn = ScriptedTurn().tool_calls(*calls).text("done")
    session = anywhere.session(scripted(turn, tools=[plain, awaited, unsendable]))
    assert session.run("go").text == "done"
    assert outcomes(session) == ["failed"] * len(calls)


def test_arguments_cut_off_by_the_token_limit_never_run(anywhere):
    ran = []

    def write(text: str = "") -> None:
        ran.append(text)

    cut = [AssistantMessage([ToolCall("write", text)], finish="length") for text in ('{"te', "")]
    replies = iter([*cut, AssistantMessage("done")])
    session = anywhere.session(Agent(FunctionModel(lambda _: next(replies)), tools=[write]))
    session.run("go")
    assert (ran, outcomes(session)) == ([], ["invalid_arguments"] * 2)


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: None])
def test_a_model_that_breaks_fails_only_its_turn(anywhere, fault):
    model = FunctionModel(lambda request: fault() if request.turn == 1 else echo(request))
    session = anywhere.session(Agent(model))
    with pytest.raises(TurnFailed, match=r"ZeroDivisionError|not NoneType"):
        session.run("first")
    assert session.run("second").text == "second"


@pytest.mark.parametrize("prompt", [None, 5, {"role": "user"}, b"bytes"])
def test_a_prompt_of_the_wrong_type_is_refused(driver, prompt):
    session = driver.session(scripted())
    with pytest.raises(ProtocolError, match="cannot hold"):
        session.run(prompt)
    assert not session.messages
