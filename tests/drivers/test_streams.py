"""Streams, which lose nothing, and subscribers, which never slow a turn."""

import pytest

from lash_drivers import Agent
from lash_drivers.testing import FunctionModel, ScriptedTurn
from lash_py import AssistantMessage, ConfigError, Delta, Missed, TurnFailed, TurnResult
from tests.support.behaviour import add, scripted
from tests.support.drivers import PATIENCE

WORDS = [f"{n} " for n in range(1000)]


def talkative(request):
    yield from map(Delta, WORDS)
    yield AssistantMessage("".join(WORDS))


def test_a_stream_has_every_step_in_order(anywhere):
    turn = ScriptedTurn().tool_call("add", {"a": 2, "b": 3}).text("It is ").text("5")
    with anywhere.session(scripted(turn, tools=[add])).stream("2 + 3?") as steps:
        assert [(step.index, type(step.item).__name__) for step in steps] == [
            *enumerate(["UserMessage", "AssistantMessage", "ToolCall", "ToolResult"]),
            *[(None, "Delta")] * 2,
            *enumerate(["AssistantMessage", "TurnResult"], 4),
        ]
    assert steps.result.text == "It is 5"


def test_a_stream_loses_nothing_and_a_slow_subscriber_is_told_what_it_missed(driver):
    session = driver.session(Agent(FunctionModel(talkative)))
    with session.subscribe() as slow, session.stream("go") as steps:
        assert session.wait_idle(timeout=PATIENCE)
        everything = list(steps)
    assert [step.item.text for step in everything[1:-2]] == WORDS
    first, *rest = slow
    assert (first.item, rest) == (Missed(len(everything) - 256), everything[-256:])


def test_a_stream_ends_with_its_own_turn(anywhere, gate):
    session = anywhere.session(scripted(ScriptedTurn().tool_call("hold"), tools=[gate.hold]))
    with session.stream("first") as steps:
        session.send("second")
        gate.open()
        *_, last = steps
    assert (type(last.item), last.turn) == (TurnResult, 1)


def test_subscribers_all_get_the_same_steps(anywhere):
    runtime = anywhere.runtime(scripted(ScriptedTurn().text("hi")))
    session = runtime.session()
    subscribers = [session.subscribe() for _ in range(3)]
    with session.stream("go") as steps:
        everything = list(steps)
    for subscriber in subscribers:
        subscriber.close()
    assert [list(each) for each in subscribers] == [everything] * 3


def test_a_subscriber_can_start_from_any_committed_step(anywhere):
    session = anywhere.session(scripted(ScriptedTurn().text("one"), ScriptedTurn().text("two")))
    session.run("first")
    with session.subscribe(start=1) as steps:
        assert next(steps).item.text == "one"
        session.run("second")
        assert [next(steps).index for _ in range(4)] == [2, 3, 4, 5]


def test_a_stream_of_a_failed_turn_raises_after_its_steps(anywhere):
    session, seen = anywhere.session(scripted(ScriptedTurn().fail("auth"))), []
    with pytest.raises(TurnFailed), session.stream("go") as steps:
        seen.extend(steps)
    assert seen[-1].item.status == "failed"


def test_a_stream_that_is_misused_says_how_to_use_it(driver, gate):
    session = driver.session(scripted(ScriptedTurn().tool_call("hold"), tools=[gate.hold]))
    with pytest.raises(ConfigError, match="enter the stream first"):
        next(session.stream("go"))
    with session.stream("go") as steps, pytest.raises(ConfigError, match="no result yet"):
        steps.result  # noqa: B018
