"""A prompt that is sent again under its key, after an approval, gets what comes next."""

from contextlib import ExitStack

import pytest

from lash_drivers import StoredMachine, tool
from lash_drivers.testing import ScriptedTurn
from lash_py import Policy, events
from lash_py.testing import check_recording
from tests.support.behaviour import scripted


def paying(gate, times=1):
    @tool(repeatable=True)
    def pay() -> str:
        return gate.hold()

    turn = ScriptedTurn()
    for _ in range(times):
        turn = turn.tool_call("pay")
    return scripted(turn.text("Paid."), tools=[pay], policy=Policy(ask=["pay"]))


def approved(session, gate):
    session.answer(session.run("Pay.", key="k").questions[0].id, True)
    gate.reached()
    return session


def retried(session, gate):
    """Send the prompt again while the approved call is held, and give its result."""
    with session.stream("Pay.", key="k") as stream:
        gate.open()
        list(stream)
    return stream.result


def test_a_retry_waits_for_the_approved_work(driver, gate):
    session = approved(driver.session(paying(gate)), gate)
    assert retried(session, gate).text == "Paid."
    assert [each.text for each in session.messages].count("Pay.") == 1
    check_recording(session.recording())


@pytest.mark.parametrize(("times", "text", "asked"), [(1, "Paid.", []), (2, "", ["q2"])])
def test_a_retry_straight_after_the_answer_gets_what_came_of_it(anywhere, gate, times, text, asked):
    gate.open()
    session = anywhere.session(paying(gate, times))
    session.answer(session.run("Pay.", key="k").questions[0].id, True)
    result = session.run("Pay.", key="k")
    assert (result.text, [each.id for each in result.questions]) == (text, asked)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_retry_gets_the_question_that_came_next(driver, gate, is_late):
    session = approved(driver.session(paying(gate, 2)), gate)
    if is_late:
        gate.open()
        session.resume()
    assert [each.id for each in retried(session, gate).questions] == ["q2"]


def test_a_retry_after_a_restart_takes_the_work_up(driver, gate, tmp_path):
    agent, store = paying(gate), tmp_path / "a.db"
    question = driver.runtime(agent, store=store).session("s").run("Pay.", key="k").questions[0]
    driver.close()
    with StoredMachine(store, "s", agent.spec) as stored:
        stored.handle(events.Answered(question.id, True), 0.0)
    assert retried(driver.runtime(agent, store=store).session("s"), gate).text == "Paid."


def test_a_retry_waits_for_work_that_another_runtime_is_doing(driver, gate, tmp_path):
    agent, store = paying(gate), tmp_path / "a.db"
    approved(driver.runtime(agent, store=store).session("s"), gate)
    assert retried(driver.runtime(agent, store=store).session("s"), gate).text == "Paid."


@pytest.mark.slow
def test_a_retry_comes_after_an_answer_that_is_still_in_the_inbox(driver, gate, tmp_path):
    agent, store = paying(gate), tmp_path / "a.db"
    session = driver.runtime(agent, store=store).session("s")
    question = session.run("Pay.", key="k").questions[0]
    with ExitStack() as holder:
        holder.enter_context(StoredMachine(store, "s", agent.spec))
        session.answer(question.id, True)
        with session.stream("Pay.", key="k") as stream:
            holder.close()
            gate.open()
            list(stream)
    assert stream.result.text == "Paid."


def test_a_retry_through_the_inbox_with_no_answer_is_told_to_wait_again(driver, gate, tmp_path):
    agent, store = paying(gate), tmp_path / "a.db"
    session = driver.runtime(agent, store=store).session("s")
    first = session.run("Pay.", key="k")
    with StoredMachine(store, "s", agent.spec) as holder, session.stream("Pay.", key="k") as stream:
        holder.take_mail(0.0)
        list(stream)
    assert stream.result == first
