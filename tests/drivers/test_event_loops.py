"""No store is read on an event loop, and no loop waits for a thread that reads one."""

import logging
import shutil
import threading
from functools import partial, partialmethod

import anyio
import httpx2
import pytest

from lash_drivers import Agent, AsyncToolContext, Host, Performer, StoredMachine, Work, sync
from lash_drivers import asyncio as on_asyncio
from lash_drivers import trio as on_trio
from lash_drivers._schedulers.running import is_on_a_loop
from lash_drivers.stores import Commit, RecentStore, SqliteStore, Store, TimedStore
from lash_drivers.testing import FunctionModel
from lash_drivers.web import ChatApp
from lash_py import (
    AssistantMessage,
    Attachment,
    Compaction,
    Delta,
    Outage,
    Progress,
    ProtocolError,
    Purpose,
    StoreError,
    ToolCall,
    ToolResult,
    UserMessage,
    effects,
    events,
    journal,
    jsonio,
    to_data,
)
from tests.support.drivers import PATIENCE

WORDS = "word " * 100
TURNS = 20
RUNTIMES = {"asyncio": on_asyncio.Runtime, "trio": on_trio.Runtime}


class Watched:
    """A store that notes each method that is called on a loop. `before` has hooks, by method."""

    blocking, remote = True, False

    def __init__(self, path):
        self._inner = SqliteStore(path, synchronous="OFF")
        self.on_loop, self.calls, self.before = [], [], {}

    def _call(self, name, *args, **options):
        self.calls.append(name)
        if is_on_a_loop():
            self.on_loop.append(name)
        self.before.get(name, lambda: None)()
        return getattr(self._inner, name)(*args, **options)

    # From Python 3.12, `isinstance` does not find a protocol's methods through `__getattr__`.
    for _name in {*dir(Store), *dir(RecentStore), *dir(TimedStore)}:
        if not _name.startswith("_"):
            vars()[_name] = partialmethod(_call, _name)

    def hold_up_load(self):
        """Give an event that is set when `load` is called, and one that lets it go on."""
        reached, go = threading.Event(), threading.Event()

        def wait():
            reached.set()
            assert go.wait(PATIENCE), "the loop was stopped"

        self.before["load"] = wait
        return reached, go


def reply(request):
    last = request.messages[-1]
    if request.purpose is Purpose.COMPACTION or isinstance(last, ToolResult):
        return AssistantMessage(last.text[:500])
    if last.text.startswith("call "):
        return AssistantMessage([ToolCall(last.text.split()[1])])
    if last.text == "delegate":
        return AssistantMessage([ToolCall("agent_run", '{"agent_id": "helper", "prompt": "hi"}')])
    return AssistantMessage(WORDS)


def make_agent(*tools, model=None):
    return Agent(
        model or FunctionModel(reply),
        tools=tools,
        subagents=[Agent(FunctionModel(reply), name="helper")],
        compaction=Compaction(threshold=3000),
    )


@pytest.fixture(scope="module")
def long_session(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "agent.db"
    with pytest.MonkeyPatch.context() as patch, SqliteStore(path, synchronous="OFF") as store:
        patch.setattr(journal, "RECAP_AFTER", 2000)
        with sync.Runtime(make_agent(), store=store, workers=0) as runtime:
            session = runtime.session("s")
            session.run("delegate", key="k0")
            for number in range(1, TURNS):
                session.run(f"{number} {WORDS}", key=f"k{number}")
        assert journal.first_needed(store.load("s").checkpoint)
    return path


@pytest.fixture
def store(long_session, tmp_path):
    watched = Watched(shutil.copy(long_session, tmp_path / "agent.db"))
    yield watched
    watched.close()


@pytest.fixture(params=list(RUNTIMES))
def on_cold(request, store):
    """Runs an async function with the long session, in a runtime that has just been opened."""

    def run(use, agent=None):
        async def main():
            async with RUNTIMES[request.param](agent or make_agent(), store=store) as runtime:
                return await use(await runtime.session("s"), runtime)

        return anyio.run(main, backend=request.param)

    return run


def away():
    raise StoreError("away")


async def arrival(event):
    assert await anyio.to_thread.run_sync(event.wait, PATIENCE)


async def first_step(session, **options):
    async with session.subscribe(start=0, **options) as steps:
        return await anext(steps)


async def streamed(session, key):
    async with session.stream("again", key=key) as steps:
        return [step async for step in steps]


METHODS = {
    "an old key": lambda session, _: session.run("again", key="k1"),
    "an old key, streamed": lambda session, _: streamed(session, "k1"),
    "an old key, retried": lambda session, _: session.retry(key="k1"),
    "rewind": lambda session, _: session.rewind(turn=2),
    "fork": lambda session, _: session.fork(),
    "fork at a turn": lambda session, _: session.fork(turn=2),
    "recording": lambda session, _: session.recording(turn=2),
    "compact": lambda session, _: session.compact(),
    "schedule": lambda session, _: session.schedule("later", after=1000),
    "cancel_task": lambda session, _: session.cancel_task("t1"),
    "cancel": lambda session, _: session.cancel(),
    "wait_idle": lambda session, _: session.wait_idle(),
    "attach": lambda session, _: session.attach(b"x", "text/plain"),
    "subscribe": lambda session, _: first_step(session),
    "subscribe live": lambda session, _: first_step(session, live=True),
    "refresh": lambda session, _: session.refresh(history=True),
    "sessions": lambda _, runtime: runtime.sessions(),
    "resume_abandoned": lambda _, runtime: runtime.resume_abandoned(),
    "delete": lambda _, runtime: runtime.delete("s"),
}


@pytest.mark.parametrize("method", METHODS)
def test_no_method_uses_the_store_on_the_loop(on_cold, store, method):
    on_cold(METHODS[method])
    assert store.on_loop == []


def test_a_cold_request_leaves_the_earlier_history_in_the_store(on_cold, store):
    async def use(session, _):
        await session.run("hello")
        await session.refresh()
        return session.messages[-1].text, list(store.calls)

    text, calls = on_cold(use)
    assert text == WORDS
    assert "load" not in calls


def read_all(session):
    run_id = session.tasks[0].run_id
    return len(session.turns), session.messages[0].text, session.history(run_id)[0].text


def test_after_a_refresh_with_history_no_property_touches_the_store(on_cold, store, caplog):
    async def use(session, _):
        await session.refresh(history=True)
        store.calls.clear()
        return read_all(session), {"load", "info", "rows"} & set(store.calls)

    assert on_cold(use) == ((TURNS, "delegate", "hi"), set())
    assert not caplog.records


def test_the_history_stays_read_when_the_session_has_to_be_opened_again(on_cold, store):
    async def use(session, _):
        await session.refresh(history=True)
        store.before["commit"] = away
        with pytest.raises(StoreError):
            await session.run("lost")
        during = read_all(session)
        store.before.clear()
        await session.run("hello")
        return during[0], read_all(session)[0]

    assert on_cold(use) == (TURNS, TURNS + 1)
    assert store.on_loop == []


def test_the_sync_driver_refreshes_with_the_same_words(store):
    with sync.Runtime(make_agent(), store=store) as runtime:
        (session := runtime.session("s")).refresh(history=True)
        assert store.calls.count("load") == 1
        assert read_all(session) == (TURNS, "delegate", "hi")
        assert store.calls.count("load") == 1


def test_a_property_that_must_wait_for_the_history_is_right_and_warns_once(on_cold, store, caplog):
    async def use(session, _):
        store.before["load"] = away
        with pytest.raises(StoreError):
            session.messages[0]
        store.before.clear()
        return read_all(session)

    assert on_cold(use) == (TURNS, "delegate", "hi")
    assert (store.calls.count("load"), store.on_loop) == (2, [])
    (warning,) = [each for each in caplog.records if each.levelno == logging.WARNING]
    assert "await session.refresh(history=True)" in warning.getMessage()


def test_once_a_property_has_had_to_wait_sessions_are_fetched_whole_as_they_open(on_cold, store):
    async def use(session, runtime):
        read_all(session)
        other = await runtime.session("other")
        store.before["load"] = away
        return read_all(other)

    saved = store.load("s")
    first = Commit(store.rows("s", 0, 10_000), 0, checkpoint=saved.checkpoint)
    store.create("other", saved.info.nonce, {}, first)
    assert on_cold(use) == (TURNS, "delegate", "hi")
    assert store.on_loop == []


def test_a_property_that_is_refused_a_thread_is_still_right(on_cold, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    async def use(session, _):
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            return read_all(session)

    assert on_cold(use) == (TURNS, "delegate", "hi")


def test_a_property_that_reads_holds_up_no_turn(store):
    with sync.Runtime(make_agent(), store=store) as runtime:
        session, (reached, go) = runtime.session("s"), store.hold_up_load()
        reader = threading.Thread(target=lambda: session.turns)
        reader.start()
        assert reached.wait(PATIENCE)
        assert session.run("hello").text == WORDS
        assert reader.is_alive()
        go.set()
        reader.join()
        assert len(session.turns) == TURNS + 1


@pytest.mark.parametrize("method", ["an old key", "an old key, retried", "rewind", "fork"])
def test_the_loop_goes_on_while_a_thread_reads_the_earlier_history(on_cold, store, method):
    async def use(session, runtime):
        reached, go = store.hold_up_load()
        async with anyio.create_task_group() as group:
            group.start_soon(METHODS[method], session, runtime)
            await arrival(reached)
            session.subscribe(live=True).close()
            seen = session.is_idle, session.messages[-1].text
            go.set()
        return seen

    assert on_cold(use) == (True, WORDS)


@pytest.mark.parametrize("method", ["an old key", "an old key, retried", "rewind"])
def test_only_its_caller_waits_for_the_earlier_history_or_gets_its_error(on_cold, store, method):
    reached, go = store.hold_up_load()
    wait = store.before["load"]
    store.before["load"] = lambda: (wait(), away())

    async def hang() -> None:
        await anyio.sleep_forever()

    async def ask(session):
        with pytest.raises(StoreError):
            await METHODS[method](session, None)

    async def use(session, _):
        async with session.stream("call hang") as steps, anyio.create_task_group() as group:
            group.start_soon(ask, session)
            await arrival(reached)
            await session.cancel()
            go.set()
            items = [step.item async for step in steps]
        assert not any(isinstance(each, Outage) for each in items)
        return steps.result.status, (await session.run("hello")).text, store.calls.count("load")

    assert on_cold(use, make_agent(hang)) == ("cancelled", WORDS, 1)


def test_a_key_that_met_an_outage_makes_no_later_turn_read_the_history(on_cold, store, monkeypatch):
    monkeypatch.setattr(journal, "RECAP_AFTER", 2000)

    async def use(session, _):
        for number in range(TURNS):
            await session.run(WORDS, key=f"new{number}")
        store.before.update(load=away, commit=away)
        with pytest.raises(StoreError):
            await session.run("lost")
        store.before["acquire"] = away
        with pytest.raises(StoreError):
            await session.run("again", key="new0")
        store.before = {"load": away}
        await session.run("hello")
        return store.calls.count("load")

    assert on_cold(use) == 0


def post_an_old_key(store):
    store.post("s", jsonio.dumps(to_data(events.Prompted("again", key="k1"))))


def test_deltas_and_progress_outlast_an_event_that_waits_for_the_earlier_history(on_cold, store):
    reached, go = store.hold_up_load()
    began = threading.Event()

    class Slow:
        name = "slow"

        def reply(self, request, ctx):
            raise AssertionError

        async def reply_async(self, request, ctx):
            if request.messages[-1].text != "speak":
                return reply(request)
            began.set()
            await arrival(reached)
            ctx.emit(Delta("meanwhile"))
            go.set()
            return AssistantMessage("meanwhile")

    async def work(ctx: AsyncToolContext) -> int:
        began.set()
        await arrival(reached)
        ctx.progress("meanwhile")
        ctx.state["turn"] = ctx.turn
        go.set()
        return len(ctx.inputs)

    async def use(prompt, session, _):
        async with session.stream(prompt) as steps:
            await arrival(began)
            await anyio.to_thread.run_sync(post_an_old_key, store)
            items = [step.item async for step in steps]
        old = await session.run("again", key="k1")
        return old.text, [each.text for each in items if isinstance(each, Delta | Progress)]

    for prompt in "speak", "call work":
        for each in reached, go, began:
            each.clear()
        assert on_cold(partial(use, prompt), make_agent(work, model=Slow())) == (
            WORDS,
            ["meanwhile"],
        )
    assert store.on_loop == []


async def pass_on(ctx: AsyncToolContext) -> str:
    return await ctx.hand_off("hello", history=True)


def test_an_event_can_want_the_earlier_history_half_way_here_or_in_another_process(on_cold, store):
    async def use(session, runtime):
        async with type(runtime)(make_agent(pass_on), store=store) as other:
            follower = await other.session("s")
            for act in partial(session.run, "call pass_on"), follower.refresh:
                reached, go = store.hold_up_load()
                async with anyio.create_task_group() as group:
                    group.start_soon(act)
                    await arrival(reached)
                    for each in session, follower:
                        each.subscribe(live=True).close()
                        assert each.usage is not None
                    go.set()
            return follower.messages == session.messages, session.messages[0].text

    assert on_cold(use, make_agent(pass_on)) == (True, "delegate")
    assert store.on_loop == []


def test_a_model_hears_of_a_lost_attachment_with_no_reading_on_the_loop(on_cold, store):
    class Reader:
        name = "reader"

        def reply(self, request, ctx):
            raise AssertionError

        async def reply_async(self, request, ctx):
            with pytest.raises(ProtocolError, match="no attachment"):
                ctx.read(lost)
            return AssistantMessage("gone")

    async def use(_, runtime):
        session = await runtime.session(history=[UserMessage([lost]), AssistantMessage("seen")])
        return (await session.run("again")).text

    lost = Attachment.of(b"lost", "image/png")
    assert on_cold(use, make_agent(model=Reader())) == "gone"
    assert store.on_loop == []


async def oldest(ctx: AsyncToolContext) -> str:
    await ctx.load_history()
    return ctx.messages()[0].text + ctx.messages(ctx.tasks[0].id)[0].text


async def careless(ctx: AsyncToolContext) -> str:
    return ctx.messages()[0].text + ctx.messages(ctx.tasks[0].id)[0].text


@pytest.mark.parametrize("name", ["oldest", "careless"])
def test_an_async_tool_has_the_history_read_off_its_loop(driver, store, caplog, name):
    session = driver.session(make_agent(oldest, careless), store=store)
    assert session.run(f"call {name}").text == "delegatehi"
    assert store.on_loop == []
    has_waited = name == "careless" and driver.name != "host"  # a host opens sessions whole
    assert ("await ctx.load_history()" in caplog.text) == has_waited


def test_the_web_app_neither_reads_nor_glances_on_the_loop(on_cold, store, caplog):
    async def use(session, _):
        transport = httpx2.ASGITransport(ChatApp(lambda request, thread_id: session))
        message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "hello"}]}
        async with httpx2.AsyncClient(transport=transport, base_url="http://app") as client:
            posted = await client.post("/chat", json={"id": "s", "messages": [message]})
            resumed = await client.get("/chat/s/stream")
            listed = await client.get("/chat/s/messages")
        return posted.status_code, resumed.status_code, len(listed.json())

    assert on_cold(use) == (200, 200, 2 * TURNS + 2)
    assert store.on_loop == []
    assert not caplog.records


async def keep(ctx: AsyncToolContext):
    file = await ctx.attach(b"kept", "text/plain")
    assert await ctx.read(file) == b"kept"
    return [await oldest(ctx), file]


@pytest.mark.parametrize("backend", list(RUNTIMES))
def test_work_that_a_host_hands_to_a_loop_uses_the_store_on_threads(store, backend):
    with Host(make_agent(keep), store=store, session_id="s") as host:
        host.send(events.Prompted("call keep", key="new"), now=0.0)
        while todo := [each for each in host.poll(now=0.0) if isinstance(each, Work)]:
            for work in todo:
                anyio.run(work.run_async, backend=backend)
        assert host.messages[-1].text.startswith("delegatehi")
    assert store.on_loop == []


@pytest.mark.parametrize("backend", list(RUNTIMES))
def test_a_performer_on_a_loop_uses_the_store_on_threads(store, backend):
    agent = make_agent(keep)
    with StoredMachine(store, "s", agent.spec) as stored, Performer(agent, stored) as performer:
        todo = stored.handle(events.Prompted("call keep"), 0.0)
        while todo:
            if isinstance(effect := todo.pop(0), effects.CallModel | effects.CallTool):
                todo += stored.handle(
                    anyio.run(performer.perform_async, effect, backend=backend), 0.0
                )
        assert stored.machine.messages[-1].text.startswith("delegatehi")
    assert store.on_loop == []
