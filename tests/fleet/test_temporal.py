"""Clients and workers, with a real Temporal server between them."""

import asyncio
import functools
import os
import signal
import time
from contextlib import ExitStack, contextmanager

import attrs
import pytest
from temporalio.client import Client as TemporalClient
from temporalio.client import WorkflowExecutionStatus

from lash_drivers import Agent, StoredMachine, StoredSession
from lash_drivers.stores import open_store
from lash_drivers.temporal import Client, TemporalUnavailable, Worker
from lash_drivers.testing import ScriptedModel, ScriptedTurn
from lash_py import ConfigError, ToolResult, events
from lash_py.testing import check_recording
from tests.support.fleet import charges, is_waiting, let_go, prompts, running
from tests.support.postgres import query

pytestmark = pytest.mark.services


@pytest.fixture
def where(temporal, postgres_url):
    """The options of a client or a worker, with a task queue for this test alone."""
    return {"store": postgres_url, "temporal": temporal, "task_queue": os.urandom(4).hex()}


def on_asyncio(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


async def eventually(condition, patience=100):
    deadline = time.monotonic() + patience
    while True:
        value = condition()
        if await value if asyncio.iscoroutine(value) else value:
            return
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.02)


async def workflow_of(where, session_id):
    client = await TemporalClient.connect(where["temporal"])
    return client.get_workflow_handle(f"{where['task_queue']}/{session_id}")


async def has_ended(workflow):
    return (await workflow.describe()).status is WorkflowExecutionStatus.COMPLETED


@contextmanager
def worker_process(where, folder, *options, pause=0.0):
    """Run `lash-py worker`. It has a file `log` of what it says."""
    file, log = folder / "fleet_agent.py", folder / f"worker-{os.urandom(4).hex()}.log"
    if not file.exists():
        file.write_text(
            "from tests.support.fleet import make_agent\n"
            f"agent = make_agent({str(folder)!r}, pause={pause})\n"
        )
    named = [f"--{name.replace('_', '-')}={value}" for name, value in where.items()]
    with (
        log.open("w") as said,
        running("-m", "lash_drivers.cli", "worker", file, *named, *options, stderr=said) as child,
    ):
        child.log = log
        yield child


@on_asyncio
async def test_a_client_has_the_sessions_methods(agent, where, tmp_path):
    async with Worker(agent, **where), Client(agent, **where) as client:
        session = await client.session("s", metadata={"user": "u1"})
        assert (await session.run("look", key="k")).text == "did look"
        assert (await session.run("look", key="k")).text == "did look"
        async with session.stream("agent_run") as steps:
            assert len({step.run_id async for step in steps}) == 2
        await session.send("wait")
        await eventually(lambda: is_waiting(tmp_path))
        await session.cancel()
        assert (await session.resume()).status == "cancelled"
        assert (await session.set_goal("finish")).objective == "finish"
        assert await session.wait_idle()
        assert session.goal.status == "complete"
        assert prompts(session) == ["look", "agent_run", "wait"]
        assert [each.id for each in await client.sessions(metadata={"user": "u1"})] == ["s"]
        with pytest.raises(ConfigError, match="workers"):
            await session.configure(agent.replace(instructions="other"))
        check_recording(await session.recording())


@attrs.frozen
class Report:
    total: int


@on_asyncio
async def test_only_workers_run_the_agents_code(where):
    def agent_with(instructions):
        model = ScriptedModel(ScriptedTurn().tool_call("finish", {"total": 3}))
        return Agent(model, instructions=instructions, output=Report)

    theirs, ours = agent_with(lambda metadata, deps: deps), agent_with(lambda *_: 1 / 0)
    async with (
        Worker(theirs, deps=lambda session_id, metadata: f"serve {metadata['user']}", **where),
        Client(ours, **where) as client,
    ):
        session = await client.session("\0" + "é" * 500, metadata={"user": "ann"})
        assert (await session.run("go")).output == Report(3)
    assert [request.instructions for request in theirs.model.requests] == ["serve ann"]
    assert not ours.model.requests


@on_asyncio
async def test_a_session_that_waits_for_an_answer_holds_no_worker(agent, where):
    async with Worker(agent, max_sessions=1, **where), Client(agent, **where) as client:
        session = await client.session("s")
        (question,) = (await session.run("risky")).questions
        await eventually(functools.partial(has_ended, await workflow_of(where, "s")))
        assert (await (await client.session()).run("look")).text == "did look"
        await session.answer(question.id, True)
        assert (await session.resume()).text == "did risky"


@on_asyncio
async def test_no_conversation_passes_through_temporal(agent, where):
    prompt = "confidential " * 250_000  # more than a payload may hold
    async with Worker(agent, **where), Client(agent, **where) as client:
        assert (await (await client.session("s")).run(prompt)).text == f"did {prompt}"
        workflow = await workflow_of(where, "s")
        await eventually(functools.partial(has_ended, workflow))
    history = b"".join(each.SerializeToString() for each in (await workflow.fetch_history()).events)
    assert b'"s"' in history
    assert b"confidential" not in history


@on_asyncio
async def test_a_letter_that_no_signal_follows_is_not_stranded(agent, where):
    async with Worker(agent, sweep_every=0.2, **where), Client(agent, **where) as client:
        session = await client.session("s")
        await session.run("first")
        await eventually(functools.partial(has_ended, await workflow_of(where, "s")))
        StoredSession(client.store, "s").post(events.Prompted("unsignalled"))
        assert await session.wait_idle(timeout=60)
        assert session.messages[-1].text == "did unsignalled"


@on_asyncio
async def test_a_client_can_hand_over_what_another_runtime_left(agent, where):
    with StoredMachine(where["store"], "s", agent.spec) as stored:
        stored.handle(events.Prompted("look"), 1.0)
    async with Client(agent, **where) as client:
        assert await client.resume_abandoned() == ["s"]
        assert await client.resume_abandoned() == []
        async with Worker(agent, **where):
            assert (await (await client.session("s")).resume()).text == "did look"


@on_asyncio
async def test_the_workflow_of_a_deleted_session_ends(agent, where):
    async with Client(agent, **where) as client:
        await (await client.session("s")).send("look")
        await client.delete("s")
    async with Worker(agent, **where):
        await eventually(functools.partial(has_ended, await workflow_of(where, "s")))


@on_asyncio
async def test_a_long_history_continues_as_new_and_interrupts_nothing(agent, where, tmp_path):
    async with Worker(agent, **where), Client(agent, **where) as client:
        session = await client.session("s")
        await session.send("wait")
        await eventually(lambda: is_waiting(tmp_path))
        workflow, sent = await workflow_of(where, "s"), ["wait"]
        first = (await workflow.describe()).run_id
        while (await workflow.describe()).run_id == first:
            sent.append(str(len(sent)))
            await session.send(sent[-1])
        let_go(tmp_path)
        assert await session.wait_idle(timeout=60)
        await eventually(functools.partial(has_ended, workflow))
        assert prompts(session) == sent
        entries = (await session.recording()).entries
        assert not any(isinstance(entry.event, events.Recovered) for entry in entries)


@on_asyncio
async def test_sigterm_lets_a_session_come_to_rest(agent, where, tmp_path):
    with worker_process(where, tmp_path, "--grace=100") as worker:
        async with Client(agent, **where) as client:
            session = await client.session("s")
            await session.send("wait")
            await eventually(lambda: is_waiting(tmp_path, worker.pid))
            worker.terminate()
            await eventually(lambda: "Stopping" in worker.log.read_text())
            let_go(tmp_path)
            assert await session.wait_idle(timeout=60)
            assert session.messages[-2].text == str(worker.pid)
        assert worker.wait(60) == 0
    assert "Traceback" not in worker.log.read_text()


@on_asyncio
async def test_what_outlasts_the_grace_goes_to_another_worker(agent, where, tmp_path):
    with worker_process(where, tmp_path, "--grace=0") as worker:
        async with Client(agent, **where) as client:
            session = await client.session("s")
            await session.send("charge wait")
            await eventually(lambda: is_waiting(tmp_path, worker.pid))
            worker.terminate()
            assert worker.wait(60) == 0
            let_go(tmp_path)
            async with Worker(agent, **where):
                assert await session.wait_idle(timeout=60)
    assert session.messages[-2].text == str(os.getpid())
    assert list(charges(tmp_path).values()) == [1]


@on_asyncio
async def test_a_namespace_that_does_not_exist_is_named(agent, where):
    for kind in Client, Worker:
        with pytest.raises(TemporalUnavailable, match="elsewhere"):
            async with kind(agent, namespace="elsewhere", **where):
                pass


@pytest.mark.timeout(600)
@on_asyncio
async def test_every_session_finishes_while_workers_are_killed_and_frozen(agent, where, tmp_path):
    count, prompt = 200, "charge look agent_run charge risky"

    async def converse(number):
        await asyncio.sleep(number * 0.02)
        session = await client.session(f"s{number}")
        (question,) = (await session.run(prompt)).questions
        await session.answer(question.id, True)
        assert (await session.resume()).text == f"did {prompt}"
        await session.set_goal("finish")
        assert await session.wait_idle()
        return session

    async def catch_at_work(worker):
        """Freeze a worker at a moment when it holds sessions that are at work, and list them."""
        sql = (
            "SELECT id FROM lash_sessions WHERE status = 'working' "
            f"AND holder LIKE 'lash-py {worker.pid} %'"
        )
        while True:
            await eventually(lambda: asyncio.to_thread(query, where["store"], sql))
            worker.send_signal(signal.SIGSTOP)
            if held := await asyncio.to_thread(query, where["store"], sql):
                return sql, held
            worker.send_signal(signal.SIGCONT)

    async def upset():
        await eventually(lambda: len(charges(tmp_path)) >= 40)
        sql, _ = await catch_at_work(frozen := workers[0])
        for more in 60, 160:
            await eventually(lambda more=more: len(charges(tmp_path)) >= 40 + more)
            await catch_at_work(victim := workers.pop(1))
            victim.kill()
            workers.append(hire())

        async def are_taken():
            return not await asyncio.to_thread(query, where["store"], sql)

        await eventually(are_taken)
        frozen.send_signal(signal.SIGCONT)

    with ExitStack() as stack:

        def hire():
            worker = worker_process(where, tmp_path, "--max-sessions=30", pause=0.2)
            return stack.enter_context(worker)

        workers = [hire() for _ in range(3)]
        await eventually(lambda: all("ready" in each.log.read_text() for each in workers))
        async with Client(agent, **where) as client:
            *sessions, _ = await asyncio.gather(*map(converse, range(count)), upset())
            recordings = [await session.recording() for session in sessions]
        for worker in workers:
            worker.terminate()
        assert [worker.wait(60) for worker in workers] == [0] * 3

    ran, recovered = charges(tmp_path), 0
    assert set(ran.values()) == {1}
    for session, recording in zip(sessions, recordings, strict=True):
        check_recording(recording)
        assert session.goal.status == "complete"
        assert prompts(session) == [prompt]
        (helper,) = session.tasks
        for each in (*session.messages, *session.history(helper.run_id)):
            if isinstance(each, ToolResult) and each.name == "charge" and each.error is None:
                assert f"{session.id} {each.call_id}" in ran
        recovered += any(isinstance(entry.event, events.Recovered) for entry in recording.entries)
    assert recovered >= 3
    with open_store(where["store"]) as store:
        assert len(store.sessions(status="idle", limit=1000)) == count
