"""A long session opens from its latest recap, and the rest is there for whoever asks."""

import itertools
import json
import pickle
import sys
from contextlib import ExitStack

import pytest

from lash_drivers import Agent, StoredSession, ToolContext
from lash_drivers.stores import MemoryStore, SqliteStore, open_store
from lash_drivers.sync import Runtime
from lash_drivers.testing import FunctionModel
from lash_py import (
    AssistantMessage,
    Compaction,
    FormatError,
    ProtocolError,
    Purpose,
    SessionNotFound,
    StoreError,
    ToolCall,
    journal,
    replay,
)
from lash_py.testing import random_walk
from tests.support.postgres import postgres  # noqa: F401

WORDS = "word " * 100
CLOCK = itertools.count()


def add(ctx: ToolContext) -> str:
    """Count a turn."""
    ctx.state["count"] = ctx.state.get("count", 0) + 1
    return "ok"


def reply(request):
    if request.purpose is Purpose.COMPACTION or not request.messages[-1].text.startswith("go"):
        return AssistantMessage(WORDS)
    delegation = ToolCall("agent_run", '{"agent_id": "helper", "prompt": "help"}')
    return AssistantMessage(
        [ToolCall("add"), *[delegation] * ("help" in request.messages[-1].text)]
    )


def make_agent():
    model = FunctionModel(reply)
    return Agent(
        model,
        tools=[add],
        instructions=lambda metadata, deps: f"{WORDS} It is {next(CLOCK)}.",
        subagents=[Agent(model, name="helper")],
        compaction=Compaction(threshold=3000),
    )


def fill(store, turns, name="s"):
    with Runtime(make_agent(), store=store, workers=0) as runtime:
        session = runtime.session(name)
        for number in range(turns):
            session.run(f"go {number} {WORDS}" + " help" * (number < 3), key=f"k{number}")
        return list(session.messages)


@pytest.fixture(autouse=True)
def _recap_early(monkeypatch):
    monkeypatch.setattr(journal, "RECAP_AFTER", 2000)


@pytest.fixture(params=["memory", "sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def store(request, tmp_path):
    if request.param == "postgres":
        opened = open_store(request.getfixturevalue("postgres").new_database())
    else:
        opened = open_store(None if request.param == "memory" else tmp_path / "agent.db")
    yield opened
    opened.close()


class Counting(MemoryStore):
    """Counts the bytes of records that it has given out."""

    given = 0

    def load_recent(self, session_id, first):
        saved = super().load_recent(session_id, first)
        self.given += sum(map(len, saved.records))
        return saved


@pytest.mark.slow
def test_a_request_reads_and_runs_as_much_late_in_a_session_as_early():
    def worst(turns):
        fill(store := Counting(), turns)
        costs = []
        for number in range(12):  # from one recap to the next
            with Runtime(make_agent(), store=store, workers=0) as runtime:
                store.given, calls, before = 0, itertools.count(), sys.getprofile()
                sys.setprofile(lambda *_, calls=calls: next(calls))
                try:
                    runtime.session("s").run(f"go on {WORDS}", key=f"new{number}")
                finally:
                    sys.setprofile(before)
                costs.append((store.given, next(calls)))
        return [max(each) for each in zip(*costs[1:], strict=True)]

    (early_bytes, early_calls), (late_bytes, late_calls) = worst(30), worst(150)
    assert late_bytes < early_bytes * 1.5
    assert late_calls < early_calls * 1.5


def test_all_that_a_recap_leaves_out_is_there_when_it_is_asked_for(store):
    said = fill(store, 30)
    assert journal.first_needed(store.load("s").checkpoint) > 60
    with ExitStack() as stack:

        def opened():
            return stack.enter_context(Runtime(make_agent(), store=store, workers=0)).session("s")

        assert opened().messages == said
        assert pickle.loads(pickle.dumps(opened().messages)) == said
        assert [each.key for each in opened().turns] == [f"k{n}" for n in range(30)]
        first = opened().tasks[0]
        assert [each.text for each in opened().history(first.run_id)] == ["help", WORDS]
        assert opened().run("go again", key="k1").text == WORDS
        assert opened().state == {"count": 30}
        opened().rewind(turn=3)
        opened().run("go on")
        assert opened().state == {"count": 3}
        assert opened().messages[:10] == said[:10]
        assert len(opened().turns) == 3
    assert replay(StoredSession(store, "s").recording()).ok


def test_a_history_outlasts_the_runtime_and_the_session(tmp_path):
    path = tmp_path / "agent.db"
    said, _ = fill(path, 20), fill(path, 20, "other")
    with Runtime(make_agent(), store=path, workers=0) as runtime:
        session, deleted = runtime.session("s"), runtime.session("other").messages
        runtime.delete("other")
    assert session.messages == said
    assert deleted[0] == said[0]


@pytest.mark.slow
def test_closing_fetches_nothing_for_sessions_that_nobody_holds(tmp_path, monkeypatch):
    store, names, loaded = SqliteStore(tmp_path / "agent.db", synchronous="OFF"), "abcdef", []
    for name in names:
        fill(store, 20, name)
    with store, Runtime(make_agent(), store=store, workers=0) as runtime:
        for name in names:
            assert journal.first_needed(store.load(name).checkpoint)
            runtime.session(name).run("hi")
        monkeypatch.setattr(store, "load", loaded.append)
    assert loaded == []


def test_closing_waits_only_once_for_a_store_that_is_away(tmp_path, monkeypatch):
    store, tried = SqliteStore(tmp_path / "agent.db", synchronous="OFF"), []

    def away(session_id):
        tried.append(session_id)
        raise StoreError("the store is away")

    fill(store, 20, "a"), fill(store, 20, "b")
    with store, Runtime(make_agent(), store=store, workers=0) as runtime:
        held = runtime.session("a"), runtime.session("b")
        monkeypatch.setattr(store, "load", away)
    assert len(tried) == 1 < len(held)


def test_a_new_session_of_the_same_id_is_not_taken_for_the_earlier_history():
    fill(store := MemoryStore(), 20)
    with Runtime(make_agent(), store=store, workers=0) as runtime:
        messages = runtime.session("s").messages
        store.delete("s")
        fill(store, 20)
        with pytest.raises(SessionNotFound, match="has been deleted"):
            messages[0]


def test_a_deleted_session_s_handle_does_not_reach_the_attachments_of_the_next(driver, store):
    old = driver.session(make_agent(), store=store)
    gone = old.attach(b"old", "text/plain")
    store.delete("s")
    new = driver.session(make_agent(), store=store)
    secret = new.attach(b"new", "text/plain")
    for file in secret, gone:
        with pytest.raises(SessionNotFound):
            old.read(file)
    with pytest.raises(SessionNotFound):
        old.attach(b"old", "text/plain")
    with pytest.raises(ProtocolError, match="no attachment"):
        new.read(gone)


def test_a_store_that_changes_what_it_loads_is_not_gone_around():
    class Own(MemoryStore):
        loads = 0

        def load(self, session_id):
            self.loads += 1
            return super().load(session_id)

    said = fill(store := Own(), 20)
    with Runtime(make_agent(), store=store, workers=0) as runtime:
        store.loads = 0
        session = runtime.session("s")
        assert store.loads == 1
        assert (session.messages, store.loads) == (said, 1)


def test_a_reader_follows_rows_that_have_a_recap():
    fill(store := MemoryStore(), 1)
    reader = StoredSession(store, "s")
    machine = reader.machine
    with Runtime(make_agent(), store=store, workers=0) as runtime:
        for _ in range(20):
            runtime.session("s").run(f"go {WORDS}")
    reader.refresh()
    assert journal.first_needed(store.load("s").checkpoint)
    assert reader.machine is machine
    assert machine.snapshot() == StoredSession(store, "s").machine.snapshot()
    assert [step.index for step in reader.steps()] == list(range(store.rows("s", 0, 999)[-1].steps))


@pytest.mark.slow
def test_random_walks_go_on_from_a_recap_at_any_checkpoint(monkeypatch):
    checkpoint, recaps = journal.Journal.checkpoint, []

    def with_recap(self, rows=None):
        self._recapped = -(10**9)
        recaps.append(journal.first_needed(data := checkpoint(self, rows)))
        return data

    monkeypatch.setattr(journal.Journal, "checkpoint", with_recap)
    for seed in range(6):
        random_walk(seed)
    assert sum(map(bool, recaps)) > 20


@pytest.mark.parametrize("value", [-1, 3, 10**30])
@pytest.mark.parametrize("field", ["count", "offer_count", "length"])
def test_a_recap_whose_counts_are_wrong_is_refused(field, value):
    fill(store := MemoryStore(), 20)
    saved = store.load("s")
    records = [json.loads(each) for each in saved.records]
    recap = [each for each in records if type(each) is dict][-1]["recap"]
    (recap["runs"]["r1"] if field == "length" else recap)[field] = value
    damaged = [json.dumps(each).encode() for each in records]
    with pytest.raises(FormatError):
        list(journal.Journal.open(saved.checkpoint, damaged, saved.tail).machine.messages)


def test_damage_is_found_when_its_part_is_read():
    fill(store := MemoryStore(), 20)
    saved = store.load("s")
    first, _, *rest = saved.records
    for records in [first, *rest], [first, b'[{"type": "said"}]', *rest]:
        machine = journal.Journal.open(saved.checkpoint, records, saved.tail).machine
        assert machine.state == {"count": 20}
        with pytest.raises(FormatError):
            list(machine.messages)
    without = [each for each in saved.records if b'"recap"' not in each]
    with pytest.raises(FormatError, match="lost the recap"):
        journal.Journal.open(saved.checkpoint, without, saved.tail)
