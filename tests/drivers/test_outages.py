"""The store is away: results are kept, callers are not held, and nothing false shows."""

import contextlib
import threading

import anyio
import pytest

from lash_drivers import Agent, MemoryStore, StoredMachine, StoreError, ToolContext, tool
from lash_drivers import asyncio as on_asyncio
from lash_drivers import trio as on_trio
from lash_drivers.testing import FunctionModel, ScriptedModel, ScriptedTurn
from lash_py import AssistantMessage, Outage, SessionBusy, ToolResult, TurnResult, events, replay
from tests.support.behaviour import Gate, outcomes, scripted, texts
from tests.support.drivers import PATIENCE, start, until
from tests.support.scripts import writer

PAY = ScriptedTurn().tool_call("pay").text("Done.")
RUNTIMES = {"asyncio": on_asyncio.Runtime, "trio": on_trio.Runtime}


class Flaky(MemoryStore):
    """While it is `away`, a commit fails: after it has been written, if it is `forgetful`."""

    blocking = True

    def __init__(self):
        super().__init__()
        self.away = self.forgetful = False
        self.error = StoreError("the store is away")
        self.stall = None

    def commit(self, lease, commit):
        if self.stall:
            self.stall.hold()
        if self.forgetful or not self.away:
            super().commit(lease, commit)
        if self.away:
            self.away = not self.forgetful
            raise self.error


class Small(Flaky):
    def commit(self, lease, commit):
        if any(len(row.entry + row.records) > 1 << 20 for row in commit.rows):
            raise StoreError("too big")
        super().commit(lease, commit)


def payer(store, paid):
    def pay() -> str:
        paid.append(1)
        store.away = len(paid) == 1
        return "receipt"

    return scripted(PAY, tools=[pay])


@pytest.mark.slow
@pytest.mark.parametrize("forgetful", [False, True])
def test_a_result_is_kept_and_the_turn_goes_on_by_itself(anywhere, forgetful):
    store, paid = Flaky(), []
    store.forgetful = forgetful
    session = anywhere.session(payer(store, paid), store=store)
    with session.subscribe() as steps:
        with pytest.raises(StoreError, match="away"):
            session.run("Pay.")
        assert until(steps, Outage) == Outage("the store is away")
        store.away = False
        until(steps, Outage, lambda outage: outage.is_over)
        assert until(steps, TurnResult).text == "Done."
    assert (outcomes(session), paid) == (["receipt"], [1])
    assert replay(session.recording()).ok


@pytest.mark.not_on_host("a Host has no subscriptions")
def test_a_live_subscriber_who_comes_in_an_outage_gets_what_was_kept(anywhere):
    store = Flaky()
    session = anywhere.session(payer(store, []), store=store)
    with pytest.raises(StoreError):
        session.run("Pay.")
    with session.subscribe(live=True) as steps:
        store.away = False
        assert until(steps, ToolResult | TurnResult).text == "receipt"


def test_calls_that_run_through_an_outage_keep_their_results_and_their_requests(concurrent, gate):
    def fail() -> str:
        gate.reached()
        store.away = True
        return "first"

    def slow(ctx: ToolContext) -> str:
        gate.hold()
        return f"{ctx.state} {ctx.complete('?').text}"

    store, turn = Flaky(), ScriptedTurn().tool_calls(("fail", {}), ("slow", {})).text("Done.")
    agent = Agent(ScriptedModel(turn, completions=["asked"]), tools=[fail, slow])
    session = concurrent.session(agent, store=store)
    with pytest.raises(StoreError):
        session.run("Go.")
    gate.open()
    store.away = False
    assert (session.resume().text, outcomes(session)) == ("Done.", ["first", "{} asked"])


def test_a_lease_that_lapsed_with_no_heir_loses_nothing(anywhere):
    class Lapsing(Flaky):
        def commit(self, lease, commit):
            if self.away:
                self.away = False
                self.release(lease)
            super().commit(lease, commit)

    store, paid = Lapsing(), []
    session = anywhere.session(payer(store, paid), store=store)
    assert (session.run("Pay.").text, outcomes(session), paid) == ("Done.", ["receipt"], [1])


def test_what_was_kept_is_dropped_if_another_writer_has_taken_the_session(anywhere):
    class Partitioned(Flaky):
        def acquire(self, session_id):
            if self.away and threading.current_thread() is not heir:
                raise SessionBusy("unreachable")
            return super().acquire(session_id)

    store, paid, heir = Partitioned(), [], None
    agent = payer(store, paid)
    session = anywhere.session(agent, store=store)
    with pytest.raises(StoreError):
        session.run("Pay.")
    heir = threading.current_thread()
    with StoredMachine(store, "s") as stored:
        store.away = False
        stored.handle(events.Recovered(), now=0)
    assert (session.resume().text, outcomes(session), paid) == ("Done.", ["interrupted"], [1])


def test_a_prompt_that_was_refused_does_not_run_later(anywhere):
    store = Flaky()
    session = anywhere.session(scripted(ScriptedTurn().text("Hi.")), store=store)
    store.away = True
    with pytest.raises(StoreError):
        session.run("Refused.")
    store.away = False
    session.run("Again.")
    assert texts(session.messages) == ["Again.", "Hi."]


def test_a_cancel_that_the_store_refused_still_stops_the_turn(anywhere):
    store, paid = Flaky(), []
    twice = ScriptedTurn().tool_call("pay").tool_call("pay").text("Done.")
    session = anywhere.session(payer(store, paid).replace(model=ScriptedModel(twice)), store=store)
    for call in lambda: session.run("Pay."), session.cancel:
        with pytest.raises(StoreError):
            call()
    store.away = False
    assert (session.resume().status, outcomes(session), paid) == ("cancelled", ["receipt"], [1])


@pytest.mark.not_on_host("a host closes on the thread that commits")
def test_a_call_that_the_closing_made_fail_is_interrupted(concurrent, gate):
    def pay(ctx: ToolContext) -> None:
        gate.hold()
        runtime._services.closed = True  # as when a close has yet to reach this session
        ctx.on_cancel(stopped.set)
        ctx.complete("?")

    store, stopped = Flaky(), threading.Event()
    runtime = concurrent.runtime(agent := scripted(PAY, tools=[pay]), store=store)
    runtime.session("s").send("Pay.")
    gate.open()
    assert stopped.wait(PATIENCE)
    runtime.close()
    session = concurrent.session(agent, store=store)
    assert (session.resume().text, outcomes(session)) == ("Done.", ["interrupted"])


def test_closing_commits_what_was_kept(anywhere):
    store, paid = Flaky(), []
    runtime = anywhere.runtime(agent := payer(store, paid), store=store)
    with pytest.raises(StoreError):
        runtime.session("s").run("Pay.")
    store.away = False
    runtime.close()
    assert outcomes(anywhere.session(agent, store=store)) == ["receipt"]


@pytest.mark.slow
def test_a_result_that_the_store_will_never_take_becomes_a_failure(anywhere):
    def pay(ctx: ToolContext) -> None:
        ctx.state["blob"] = "x" * (9 << 20)

    session = anywhere.session(scripted(PAY, tools=[pay]), store=Small())
    with pytest.raises(StoreError):
        session.run("Pay.")
    for _ in range(2):
        with pytest.raises(StoreError):
            session.resume()
        if session.is_idle or outcomes(session):
            break
    assert session.wait_idle(timeout=PATIENCE)
    assert "too big" in session.messages[2].text


@pytest.mark.slow
def test_a_script_cannot_repeat_a_call_whose_result_the_store_refused(concurrent):
    paid = []

    def pay(ctx: ToolContext) -> None:
        paid.append(1)
        ctx.state["blob"] = "x" * (9 << 20) * (len(paid) == 1)

    code = "for _ in range(3):\n  try: await pay()\n  except Exception: pass"
    session = concurrent.session(writer(code, tools=[pay]), store=Small())
    with pytest.raises(StoreError):
        session.run("Pay.")
    for _ in range(2):
        with contextlib.suppress(StoreError):
            session.resume()
    assert session.wait_idle(timeout=PATIENCE)
    assert (paid, session.messages[2].error) == ([1], "interrupted")


@pytest.mark.not_on_host("the adapter reads on the thread that is committing")
def test_properties_show_nothing_that_is_not_committed(anywhere, gate):
    def reply(request):
        store.stall = gate
        return AssistantMessage("Refund approved.")

    store = Flaky()
    session = anywhere.session(Agent(FunctionModel(reply)), store=store)
    running = start(session.run, "Refund?")
    gate.reached()
    assert (texts(session.messages), session.is_idle) == (["Refund?"], False)
    store.away = True
    gate.open()
    with pytest.raises(StoreError):
        running.result(PATIENCE)
    assert (texts(session.messages), session.is_idle) == (["Refund?"], False)


def test_properties_do_not_show_a_result_that_is_only_kept(anywhere):
    store = Flaky()
    session = anywhere.session(payer(store, []), store=store)
    with pytest.raises(StoreError):
        session.run("Pay.")
    assert (outcomes(session), session.is_idle) == ([], False)


@pytest.mark.slow
@pytest.mark.parametrize("backend", RUNTIMES)
def test_a_cancelled_caller_leaves_a_stuck_store_and_its_turn_is_cancelled(backend, gate):
    async def main():
        async with RUNTIMES[backend](scripted(ScriptedTurn().text("Hi.")), store=store) as runtime:
            session = await runtime.session()
            store.stall = gate
            async with anyio.create_task_group() as group:
                group.start_soon(session.run, "Go.")
                await anyio.to_thread.run_sync(gate.reached)
                group.cancel_scope.cancel()
            gate.open()  # so the caller came back while the commit was still held
            assert (await session.resume()).status in ("cancelled", "completed")
            assert texts(session.messages)[0] == "Go."

    store = Flaky()
    anyio.run(main, backend=backend)


@pytest.mark.slow
@pytest.mark.not_on_host("a loop waits for its own commits")
def test_wait_idle_keeps_its_time_out_while_the_store_is_stuck(concurrent, gate):
    store = Flaky()
    session = concurrent.session(scripted(ScriptedTurn().text("Hi.")), store=store)
    store.stall = gate
    sending = start(session.send, "Go.")
    gate.reached()
    assert not session.wait_idle(timeout=0.01)
    gate.open()
    sending.result(PATIENCE)


@pytest.mark.parametrize("backend", RUNTIMES)
def test_no_store_is_used_on_the_event_loop(backend):
    class Watched(MemoryStore):
        blocking = True

        def __getattribute__(self, name):
            if name in ("get_blob", "info", "load", "rows", "commit", "inbox"):
                users.add(threading.current_thread())
            return super().__getattribute__(name)

    class Reader:
        name = "reader"

        def reply(self, request, context): ...

        async def reply_async(self, request, context):
            return AssistantMessage(context.read(request.messages[0].parts[0]).decode())

    async def main():
        async with RUNTIMES[backend](Agent(Reader()), store=Watched()) as runtime:
            session = await runtime.session()
            users.clear()
            await session.run([await session.attach(b"seen", "image/png")])
            return session.messages[-1].text

    users = set()
    assert anyio.run(main, backend=backend) == "seen"
    assert users and threading.current_thread() not in users


@pytest.mark.not_on_host("the loop has the threads")
def test_a_call_that_had_not_begun_at_a_close_runs_after_it(driver):
    store, gate = MemoryStore(), Gate()
    turn = ScriptedTurn().tool_calls(("hold", {}), ("hold", {})).text("Done.")
    agent = scripted(turn, tools=[tool(gate.hold)])
    runtime = driver.runtime(agent, store=store, workers=1)
    runtime.session("s").send("Go.")
    gate.reached()
    runtime.close()
    gate.open()
    session = driver.session(agent, store=store)
    assert session.resume().text == "Done."
    assert sorted(outcomes(session)) == ["interrupted", "released"]
