"""The models that tests are written with."""

import pytest

from lash_drivers import Agent, MemoryStore
from lash_drivers.testing import FunctionModel, ScriptedModel, ScriptedTurn
from lash_py import AssistantMessage, ConfigError, Delta, TurnFailed, Usage
from tests.support.behaviour import add, scripted


def test_turns_play_in_order_from_the_request_alone_and_then_are_empty(driver):
    first = ScriptedTurn().tool_call("add", {"a": 2, "b": 3}).text("5").with_usage(10, 20)
    store, said = MemoryStore(), []
    for _ in range(3):  # a new model each time, as in a new process
        session = driver.session(
            scripted(first, ScriptedTurn().text("b"), tools=[add]), store=store
        )
        said.append(session.run("go").text)
    assert (said, session.usage) == (["5", "b", ""], Usage(10, 20))


def test_a_strict_script_fails_past_its_end(driver):
    session = driver.session(Agent(ScriptedModel(ScriptedTurn().text("a"), strict=True)))
    session.run("go")
    with pytest.raises(TurnFailed, match="no reply 1 in turn 2"):
        session.run("again")


def test_parallel_calls_are_one_argument_each():
    with pytest.raises(ConfigError, match="pair"):
        ScriptedTurn().tool_calls([("a", {}), ("b", {})])


def streams(*items):
    def plain(request):
        yield from items

    async def awaited(request):
        for item in items:
            yield item

    return [plain, awaited]


@pytest.mark.parametrize("fn", streams(Delta("Hel"), Delta("lo"), AssistantMessage("Hello")))
def test_a_function_yields_deltas_and_then_its_reply(driver, fn):
    with driver.session(Agent(FunctionModel(fn))).stream("go") as steps:
        assert [step.item.text for step in steps] == ["go", "Hel", "lo", "Hello", "Hello"]


@pytest.mark.parametrize("fn", streams("Hel", "lo") + streams(Delta("Hello")))
def test_a_function_that_yields_no_reply_is_an_error_and_not_a_short_answer(driver, fn):
    with pytest.raises(TurnFailed, match="FunctionModel's function must"):
        driver.session(Agent(FunctionModel(fn))).run("go")
