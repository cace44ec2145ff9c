"""Approvals and external tools: what only the host can answer."""

import pytest

from lash_drivers import MemoryStore, external_tool, tool
from lash_drivers.testing import ScriptedTurn
from lash_py import Approve, Policy, ProtocolError, Refuse, replay
from tests.support.behaviour import add, outcomes, results, scripted, texts
from tests.support.drivers import PATIENCE, start


def pay(amount: int) -> str:
    return f"paid {amount}"


def paying(*amounts):
    return ScriptedTurn().tool_calls(*[("pay", {"amount": amount}) for amount in amounts])


def payer(*turns, tools=(pay, add), **settings):
    return scripted(*turns, tools=tools, policy=Policy(ask=["pay"]), **settings)


def test_only_a_valid_call_is_asked_about_and_its_siblings_run_meanwhile(anywhere):
    calls = ("pay", {"amount": "lots"}), ("pay", {"amount": 5}), ("add", {"a": 1, "b": 1})
    session = anywhere.session(payer(ScriptedTurn().tool_calls(*calls).text("done")))
    with session.stream("go") as steps:
        assert "2" in [getattr(step.item, "text", None) for step in steps]
    (question,) = steps.result.questions
    assert (steps.result.status, session.questions) == ("waiting", [question])
    assert question.call == session.messages[1].calls[1]
    session.answer(question.id, True)
    assert session.resume().text == "done"
    assert outcomes(session) == ["invalid_arguments", "paid 5", "2"]
    assert replay(session.recording()).ok


def test_answers_come_in_any_order_and_can_edit_or_refuse(anywhere):
    session = anywhere.session(payer(paying(1, 2, 3, 4)))
    asked = {each.call.parse()["amount"]: each.id for each in session.run("go").questions}
    session.answer(asked[4], Approve(arguments={"amount": "lots"}))
    session.answer(asked[2], Refuse("over budget"))
    session.answer(asked[3], Approve(arguments={"amount": 30}))
    session.answer(asked[1], False)
    assert session.resume().status == "completed"
    assert outcomes(session) == ["denied", "denied", "paid 30", "invalid_arguments"]
    assert "over budget" in results(session)[1].text


def test_an_answer_can_allow_the_tool_for_the_rest_of_the_session(anywhere):
    agent, store = payer(paying(1), paying(2)), MemoryStore()
    session = anywhere.session(agent, store=store)
    session.answer(session.run("go").questions[0].id, Approve(remember=True))
    session.resume()
    assert anywhere.session(agent, store=store).run("again").status == "completed"
    assert anywhere.session(agent, "other", store=store).run("go").status == "waiting"


def test_a_second_answer_never_runs_the_call_twice(driver, tmp_path):
    paid = []
    agent = payer(ScriptedTurn().tool_call("pay"), tools=[tool(lambda: paid.append(1), name="pay")])
    sessions = [driver.session(agent, store=tmp_path / "a.db") for _ in range(2)]
    (question,) = sessions[0].run("go").questions
    for answering in [start(each.answer, question.id, True) for each in sessions * 2]:
        answering.result(PATIENCE)
    assert sessions[0].wait_idle(timeout=PATIENCE)
    assert paid == [1]


def test_a_wrong_answer_is_an_error_and_approves_nothing(anywhere):
    session = anywhere.session(payer(paying(1)))
    (question,) = session.run("go").questions
    for value in "no", "yes", 1, None, {"approved": True}:
        with pytest.raises(ProtocolError, match="takes True, False"):
            session.answer(question.id, value)
    with pytest.raises(ProtocolError, match="q99"):
        session.answer("q99", True)
    assert session.questions == [question]


def test_a_prompt_queues_behind_a_question_and_is_told_to_wait(anywhere):
    session = anywhere.session(payer(paying(1).text("one"), ScriptedTurn().text("two")))
    (question,) = session.run("first").questions
    assert session.run("second").questions == (question,)
    session.answer(question.id, True)
    assert session.wait_idle(timeout=PATIENCE)
    assert texts(session.messages)[-3:] == ["one", "second", "two"]


def test_a_steering_prompt_refuses_the_open_approvals(anywhere):
    session = anywhere.session(payer(paying(1).text("As you wish.")))
    session.run("go")
    assert session.run("No, stop.", steer=True).text == "As you wish."
    assert (outcomes(session), session.questions) == (["denied"], [])


def test_a_cancel_withdraws_the_questions(anywhere):
    session = anywhere.session(payer(paying(1)))
    (question,) = session.run("go").questions
    session.cancel()
    session.answer(question.id, True)
    assert (outcomes(session), session.is_idle) == (["cancelled"], True)


def by_amount(question):
    return {1: True, 2: False, 3: "yes"}[question.call.parse()["amount"]]


async def by_amount_awaited(question):
    return by_amount(question)


@pytest.mark.parametrize("handler", [by_amount, by_amount_awaited])
def test_a_handler_answers_in_place_and_refuses_if_it_breaks(anywhere, handler):
    session = anywhere.session(payer(paying(1, 2, 3, 4), on_question=handler))
    assert session.run("go").status == "completed"
    assert outcomes(session) == ["paid 1", "denied", "denied", "denied"]


def test_a_cancel_does_not_wait_for_a_handler(concurrent, gate):
    session = concurrent.session(payer(paying(1), on_question=lambda _: bool(gate.hold())))
    running = start(session.run, "go")
    gate.reached()
    session.cancel()
    assert running.result(PATIENCE).status == "cancelled"


def test_an_external_call_is_a_question_whose_answer_is_its_result(anywhere):
    locate = external_tool("locate", "Find the user.", {"required": ["why"]})
    turn = ScriptedTurn().tool_calls(("locate", {}), ("locate", {"why": "weather"}))
    session = anywhere.session(scripted(turn, tools=[locate]))
    (question,) = session.run("go").questions
    session.answer(question.id, {"city": "Oslo"})
    session.resume()
    assert outcomes(session) == ["invalid_arguments", '{"city":"Oslo"}']
