"""Turns that end with a value."""

import dataclasses
import datetime

import pytest

from lash_drivers import Hooks, MemoryStore, ToolContext
from lash_drivers.testing import ScriptedTurn
from lash_py import Deny, Notice, Policy, TurnFailed, replay
from tests.support.behaviour import add, outcomes, results, scripted


@dataclasses.dataclass
class Booking:
    seats: int
    day: datetime.date


BOOKING = Booking(2, datetime.date(2030, 1, 31))
FINISH = "finish", {"seats": 2, "day": "2030-01-31"}


def test_wrong_arguments_go_back_and_right_ones_become_the_type_under_any_policy(anywhere):
    turn = ScriptedTurn().tool_call("finish", {"seats": "two"}).tool_call(*FINISH)
    agent, store = scripted(turn, output=Booking, policy=Policy.deny_all()), MemoryStore()
    session = anywhere.session(agent, store=store)
    assert session.run("go").output == BOOKING
    assert all(name in results(session)[0].text for name in ("seats", "day"))
    assert anywhere.session(agent, store=store).resume().output == BOOKING
    assert replay(session.recording()).ok


@pytest.mark.parametrize(
    ("kind", "value"), [(int, 0), (bool, False), (list[str], []), (str | None, None)]
)
def test_an_output_need_not_be_a_record_or_true(driver, kind, value):
    turn = ScriptedTurn().tool_call("finish", {"value": value})
    result = driver.session(scripted(turn, output=kind)).run("go")
    assert (result.status, result.output) == ("completed", value)


def test_a_model_that_ends_in_prose_is_reminded_twice_and_then_the_turn_fails(anywhere):
    session = anywhere.session(scripted(ScriptedTurn().text("Two seats."), output=Booking))
    with pytest.raises(TurnFailed, match="finish"):
        session.run("go")
    assert sum(isinstance(each, Notice) for each in session.messages) == 2


def test_a_hook_sees_the_typed_output_and_can_send_it_back(anywhere):
    hooks = Hooks(before_answer=lambda ctx, result: result.output.seats < 9 or Deny("too many"))
    turn = ScriptedTurn().tool_call("finish", FINISH[1] | {"seats": 99}).tool_call(*FINISH)
    assert anywhere.session(scripted(turn, output=Booking, hooks=hooks)).run("go").output == BOOKING


def test_any_tool_can_end_the_turn_once_its_siblings_are_recorded(anywhere):
    def book(fits: bool, ctx: ToolContext) -> str:
        ctx.finish(BOOKING if fits else "not a booking")
        return "booked"

    turn = ScriptedTurn().tool_call("book", {"fits": False})
    turn = turn.tool_calls(("book", {"fits": True}), ("add", {"a": 1, "b": 1}))
    session = anywhere.session(agent := scripted(turn, tools=[book, add], output=Booking))
    assert session.run("go").output == BOOKING
    assert (outcomes(session), len(agent.model.requests)) == (["failed", "booked", "2"], 2)
