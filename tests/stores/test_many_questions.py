"""Among many open questions, an answer costs no more, and every reader still gets them all."""

import json
import sqlite3
import sys
import threading
from contextlib import closing

import pytest

from lash_drivers import Agent, MemoryStore, SqliteStore, StoredSession, ToolContext
from lash_drivers.stores import StoredRow
from lash_drivers.sync import Runtime
from lash_drivers.testing import FunctionModel
from lash_py import (
    AssistantMessage,
    FormatError,
    Policy,
    Recording,
    ToolCall,
    ToolResult,
    effects,
    journal,
    replay,
)
from lash_py.testing import check_recording


class Scales(MemoryStore):
    """Counts the checkpoints that it is given."""

    checkpoints = 0

    def commit(self, lease, commit):
        self.checkpoints += commit.checkpoint is not None
        super().commit(lease, commit)


def pay(to: str) -> str:
    return "paid"


def asking(count, pay=pay):
    calls = AssistantMessage([ToolCall("pay", f'{{"to": "secret-{n}"}}') for n in range(count)])
    model = FunctionModel(lambda r: calls if r.call_number == 1 else AssistantMessage("Done."))
    return Agent(model, tools=[pay], policy=Policy(ask=["pay"]))


def answer(session, questions):
    """Answer each in turn, and give the results that followed."""
    return [session.answer(each.id, True) and session.resume() for each in questions]


def answered(count, answers):
    store = Scales()
    with Runtime(asking(count), store=store, workers=0) as runtime:
        session = runtime.session("s")
        questions = session.run("Pay.").questions
        store.checkpoints = 0
        answer(session, questions[:answers])
    return store, questions[answers:]


def returns_in(made):
    return [each.result for each in made if type(each) is effects.Return]


def test_many_answers_share_a_checkpoint():
    (few, _), (many, _) = answered(100, 35), answered(300, 105)
    assert few.checkpoints == many.checkpoints == 2


def test_a_few_dozen_questions_are_checkpointed_at_each_rest():
    store, left = answered(64, 3)
    assert store.checkpoints == 3 and not store.load("s").tail
    *_, last = StoredSession(store, "s").rows()
    assert returns_in(journal.read_effects(last))[0].questions == left


def test_the_last_answers_of_a_wide_reply_share_a_checkpoint_too():
    (before, _), (store, left) = answered(200, 136), answered(200, 199)
    assert store.checkpoints - before.checkpoints <= 2
    with Runtime(asking(200), store=store, workers=0) as runtime:
        assert answer(runtime.session("s"), left)[0].text == "Done."
    assert not store.load("s").tail


@pytest.mark.slow
def test_a_cold_opening_has_every_question_and_a_bounded_tail(tmp_path):
    agent = asking(200)
    with SqliteStore(tmp_path / "a.db", synchronous="OFF") as store:
        with Runtime(agent, store=store, workers=0) as runtime:
            left = list(runtime.session("s").run("Pay.").questions)
        assert not store.load("s").tail
        while left:
            with Runtime(agent, store=store, workers=0) as runtime:
                session = runtime.session("s")
                assert list(session.questions) == left
                for _ in range(25):
                    [result] = answer(session, [left.pop(len(left) // 3)])
                    assert list(result.questions) == left
            assert len(store.load("s").tail) < 100
        assert result.text == "Done."


def test_a_row_alone_gives_the_whole_result():
    store, left = answered(80, 1)
    *_, last = StoredSession(store, "s").rows()
    assert returns_in(journal.read_effects(last))[0].questions == left


def test_a_stream_in_another_runtime_ends_with_all_the_questions(tmp_path):
    may_pay, path = threading.Event(), tmp_path / "a.db"

    def pay(to: str) -> str:
        may_pay.wait()
        return "paid"

    agent = asking(80, pay)
    with Runtime(agent, store=path) as holder, Runtime(agent, store=path) as other:
        questions = holder.session("s").run("Pay.").questions
        holder.session("s").answer(questions[0].id, True)
        with other.session("s").stream() as stream:
            may_pay.set()
            steps = list(stream)
        assert [each.item.text for each in steps if type(each.item) is ToolResult] == ["paid"]
        assert stream.result.questions == questions[1:]


def test_a_recording_stands_alone_and_can_be_redacted():
    store, left = answered(80, 5)
    stored = StoredSession(store, "s")
    recording = Recording.loads(stored.recording().dumps())
    assert returns_in(recording.entries[-1].effects)[0].questions == left
    check_recording(recording)
    for whole in recording, Recording(stored.machine.snapshot()):
        hidden = Recording.loads(whole.redact(r"secret-\d+").dumps())
        assert "secret-" not in hidden.dumps()
        replayed = replay(hidden)
        assert replayed.divergence is None
        assert [each.id for each in replayed.machine.result().questions] == [q.id for q in left]


def test_a_salvage_keeps_the_results_of_answers_since_the_checkpoint():
    store, _ = answered(80, 3)
    saved = store.load("s")
    first, *rest = saved.tail
    entry = json.dumps(json.loads(first.entry) | {"effects": []}).encode()
    stray = StoredRow(first.index, first.steps, entry, first.records)
    opened = journal.Journal.open(saved.checkpoint, saved.records, [stray, *rest])
    assert opened.unsaved and opened.machine.result().status == "failed"
    assert [each.text for each in opened.machine.messages].count("paid") == 3


def cost_of_an_answer(count, path):
    """Give the bytes that SQLite's journal gains for an answer, and the lines of Python run."""

    def pay(ctx: ToolContext, to: str) -> str:
        ctx.state["last"] = to
        return "paid"

    def size():
        with closing(sqlite3.connect(path)) as db:
            sql = "SELECT sum(length(entry) + length(records)) FROM lash_journal"
            return db.execute(sql).fetchone()[0]

    def trace(frame, event, arg):
        nonlocal lines
        lines += 1
        return trace

    lines, tracer = 0, sys.gettrace()
    with Runtime(asking(count, pay), store=path, workers=0) as runtime:
        session = runtime.session("s")
        questions = session.run("Pay.").questions[:: count // 10]
        answer(session, questions[:2])
        before = size()
        sys.settrace(trace)
        try:
            answer(session, questions[:1:-1])
        finally:
            sys.settrace(tracer)
        return (size() - before) / 8, lines / 8


def test_an_answer_costs_as_much_among_a_thousand_as_among_a_hundred(tmp_path):
    few, many = (cost_of_an_answer(count, tmp_path / f"{count}.db") for count in (100, 1000))
    assert many[0] < 1.1 * few[0] < 2000
    assert many[1] < 1.2 * few[1]


class Copying(SqliteStore):
    """Keeps each row's bytes as any other store would be given them."""

    def __init__(self, path):
        super().__init__(path, synchronous="OFF")
        self.given = {}

    def commit(self, lease, commit):
        self.given |= {row.index: row.records for row in commit.rows}
        super().commit(lease, commit)


def check_rows(store):
    for index, records in store.given.items():
        [row] = store.rows("s", index, 1)
        assert StoredRow(index, row.steps, row.entry, records) == row
        assert {row} == set(store.rows("s", index, 1))
    backwards = reversed(store.rows("s", 1, len(store.given)))
    assert {row.index: row.records for row in backwards} == store.given
    assert all(row.records == store.given[row.index] for row in store.load("s").tail)


@pytest.mark.parametrize("recap_after", [journal.RECAP_AFTER, 0])
def test_sqlite_gives_back_whole_what_it_keeps_abridged(tmp_path, monkeypatch, recap_after):
    monkeypatch.setattr(journal, "RECAP_AFTER", recap_after)
    agent = asking(90)
    with Copying(tmp_path / "a.db") as store:
        with Runtime(agent, store=store) as one, Runtime(agent, store=store) as other:
            left = list(one.session("s").run("Pay.").questions)
            for turn in range(30):  # across a checkpoint, and down to a few
                session = (one if turn % 3 else other).session("s")
                [result] = answer(session, [left.pop(turn * 7 % len(left))])
                assert list(result.questions) == left
                if turn % 10 == 3:
                    assert StoredSession(store, "s").machine.result() == result
        check_rows(store)
        assert [each for _, each in store.questions()] == sorted(left, key=lambda each: each.id)
        stored = StoredSession(store, "s")
        assert '"kept"' not in stored.recording().dumps()
        replayed = replay(stored.recording())
        assert replayed.ok and replayed.machine.snapshot() == stored.machine.snapshot()


def test_results_after_a_rewind_are_read_back_whole(tmp_path):
    calls = AssistantMessage([ToolCall("pay", f'{{"to": "{n}"}}') for n in range(80)])
    agent = asking(0).replace(model=FunctionModel(lambda request: calls))
    with Copying(tmp_path / "a.db") as store, Runtime(agent, store=store, workers=0) as runtime:
        session = runtime.session("s")
        answer(session, session.run("Pay.").questions[:3])
        session.rewind(turn=1)
        *_, result = answer(session, session.run("Pay again.").questions[5:8])
        check_rows(store)
        assert StoredSession(store, "s").machine.result() == result


@pytest.mark.parametrize("wrong", ['"kept":[[0,999]]', '"kept":[0]', '"kept":7'])
def test_an_abridged_result_that_does_not_fit_is_damage(tmp_path, wrong):
    with Runtime(asking(80), store=tmp_path / "a.db", workers=0) as runtime:
        session = runtime.session("s")
        answer(session, session.run("Pay.").questions[:2])
    with closing(sqlite3.connect(tmp_path / "a.db")) as db, db:
        changed = "CAST(replace(CAST(records AS TEXT), '\"kept\":[[1,79]]', ?) AS BLOB)"
        db.execute(f"UPDATE lash_journal SET records = {changed}", [wrong])
    with SqliteStore(tmp_path / "a.db") as store, pytest.raises(FormatError):
        journal.read_effects(store.rows("s", 0, 99)[-1])
