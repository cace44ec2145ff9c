"""Events for a session that another runtime is running."""

import itertools
import threading

import pytest

from lash_drivers import Agent, StoredMachine, StoredSession, ToolContext
from lash_drivers.stores import open_store
from lash_drivers.sync import Runtime
from lash_drivers.testing import ScriptedModel, ScriptedTurn
from lash_py import GoalError, SessionBusy, StoreError, ToolCall, events
from lash_py.testing import check_recording
from tests.support.drivers import PATIENCE, start, until
from tests.support.fleet import Tapped, eventually, is_waiting, let_go, prompts


@pytest.fixture
def busy(driver, agent, target, tmp_path):
    """The session, in a runtime that is in the middle of a tool call."""
    session = driver.session(agent, store=target)
    session.send("wait", key="first")
    eventually(lambda: is_waiting(tmp_path))
    return session


@pytest.fixture
def other(driver, agent, target, busy):
    return driver.session(agent, store=target)


def test_prompts_keep_their_order_whichever_runtime_takes_them(busy, other, tmp_path):
    for number in range(8):
        (other if number % 2 else busy).send(str(number))
    last = start(other.run, "last")
    let_go(tmp_path)
    assert last.result(PATIENCE).text == "did last"
    assert prompts(other) == ["wait", *"01234567", "last"]
    check_recording(other.recording())


def test_a_cancel_reaches_a_holder_that_is_committing_nothing(busy, other):
    waiting = start(busy.run, "wait", key="first")
    other.cancel()
    assert waiting.result(PATIENCE).status == "cancelled"
    assert other.wait_idle(timeout=PATIENCE)


def test_a_retried_prompt_starts_no_second_turn(busy, other, tmp_path):
    other.send("once", key="k")
    retries = [start(each.run, "once", key="k") for each in (busy, other, other)]
    let_go(tmp_path)
    assert {each.result(PATIENCE).text for each in retries} == {"did once"}
    assert other.run("once", key="k").text == "did once"
    assert prompts(other) == ["wait", "once"]


def test_a_goal_edit_gives_the_goal_as_its_holder_made_it(busy, other):
    with pytest.raises(GoalError):
        other.update_goal(objective="there is none yet")
    made = other.set_goal("first")
    edited = other.update_goal(objective="second", status="paused")
    assert (edited.goal_id, edited.objective, edited.status) == (made.goal_id, "second", "paused")
    assert busy.goal.objective == "second"


def test_a_letter_is_checked_against_the_letters_before_it(agent, store):
    with StoredMachine(store, "s", agent.spec) as holder:
        sender = StoredSession(store, "s")
        sender.post(events.GoalSet("first"))
        sender.post(events.GoalEdited(objective="second"))
        with pytest.raises(GoalError):
            sender.post(events.GoalSet(""))
        holder.take_mail(1.0)
        assert holder.machine.goal.objective == "second"


def test_an_answer_goes_to_the_runtime_that_is_running_other_calls(driver, agent, target, tmp_path):
    script = ScriptedTurn().tool_calls(("wait", {}), ("risky", {})).text("both")
    agent = agent.replace(model=ScriptedModel(script))
    driver.session(agent, store=target).send("go")
    runtime = driver.runtime(agent, store=target)
    ((session_id, question),) = eventually(runtime.questions)
    session = runtime.session(session_id)
    session.answer(question.id, True)
    eventually(lambda: not runtime.questions())
    let_go(tmp_path)
    assert session.resume().text == "both"
    assert session.messages[-2].text == "done"


def test_a_damaged_letter_does_not_hold_up_the_next(agent, store):
    with Runtime(agent, store=store) as runtime:
        session = runtime.session("s")
        store.post("s", b"\xff not an event")
        assert session.run("next").text == "did next"
    assert not store.inbox("s")


def test_another_runtimes_cancel_calls_back_an_outside_task(driver, target):
    cancelled = threading.Event()

    def export(ctx: ToolContext) -> str:
        return ctx.register_task("export", on_cancel=cancelled.set).id

    agent = Agent(ScriptedModel(ScriptedTurn().tool_call("export")), tools=[export])
    driver.runtime(agent, store=target, cache=0).session("s").run("go")
    other = driver.session(agent, store=target)
    assert other.cancel_task(other.tasks[0].id).status == "accepted"
    assert cancelled.wait(PATIENCE)


def test_a_sender_that_leaves_at_any_moment_of_the_holders_turn_is_served(agent, target, store):
    """The letter comes before each of the holder's calls of the store in turn."""
    for moment in itertools.count():
        name, calls, sent = f"s{moment}", itertools.count(), []

        def before(method, name=name, calls=calls, sent=sent, moment=moment):
            if method not in ("create", "load") and next(calls) == moment:
                with Runtime(agent, store=target, workers=0) as sender:
                    sender.session(name).send("letter")
                sent.append(method)

        with Runtime(agent, store=Tapped(store, before=before), workers=0) as holder:
            session = holder.session(name)
            session.run("own")
            if not sent:
                break
            # A letter that came after the release was its sender's to run, and that has gone.
            is_senders = sent == ["with_mail"] and not store.inbox(name)
            assert is_senders or store.abandoned() == []
            assert session.wait_idle(timeout=PATIENCE)
            assert sorted(prompts(session)) == ["letter", "own"]
    assert moment >= 5


@pytest.mark.parametrize("side", ["before", "after"])
def test_each_letter_counts_once_at_whichever_commit_the_holder_dies(agent, target, store, side):
    for fatal in itertools.count(1):
        name = f"s{fatal}"
        with StoredMachine(store, name, agent.spec) as stored:
            for text in "abc":
                stored.session.post(events.Prompted(text))

        def die(method, fatal=fatal):
            if method == "commit" and doomed.calls["commit"] >= fatal:  # noqa: B023
                raise StoreError("it has died")

        with open_store(target) as own:
            doomed = Tapped(own, **{side: die})
            with Runtime(agent, store=doomed, workers=0) as holder:
                try:
                    holder.session(name).wait_idle()
                    break
                except StoreError:
                    pass
        with Runtime(agent, store=store, workers=0) as heir:
            session = heir.session(name)
            assert session.wait_idle(timeout=PATIENCE)
            assert prompts(session) == ["a", "b", "c"]
            check_recording(session.recording())
    assert fatal > 6


@pytest.mark.parametrize("fatal", [1, 3])
def test_a_caller_outlasts_a_lease_that_is_lost_before_or_in_its_turn(driver, agent, store, fatal):
    def lose(method):
        if method == "commit" and tapped.calls["commit"] == fatal:
            raise SessionBusy("the lease has run out")

    tapped = Tapped(store, before=lose)
    session = driver.session(agent, store=tapped)
    assert session.run("look").text == "did look"
    assert prompts(session) == ["look"]


def test_a_store_that_honours_no_lease_is_an_error_and_not_a_hang(agent, store):
    def lose(method):
        if method == "commit":
            raise SessionBusy("the lease has run out")

    with Runtime(agent, store=Tapped(store, before=lose)) as runtime, pytest.raises(SessionBusy):
        runtime.session("s").run("look")


def test_a_stream_shows_the_steps_that_the_holder_commits(busy, other, tmp_path):
    with other.stream("look") as steps:
        other.send("next")
        let_go(tmp_path)
        assert until(steps, ToolCall).name == "look"
        *_, last = steps
    assert last.item.text == steps.result.text == "did look"


def test_a_caller_that_leaves_withdraws_only_its_own_prompt(busy, other, tmp_path):
    with other.stream("withdrawn"):
        pass
    other.send("kept")
    busy.send("last")
    let_go(tmp_path)
    assert other.wait_idle(timeout=PATIENCE)
    assert prompts(other) == ["wait", "kept", "last"]
