"""What a listing, an answer or an export costs does not grow with what it leaves alone."""

import gc
import sqlite3
import sys

from lash_drivers import Agent, MemoryStore, SqliteStore, StoredSession, tool
from lash_drivers.stores import _reads, _rules, _writes
from lash_drivers.sync import Runtime
from lash_drivers.testing import FunctionModel, ScriptedModel, ScriptedTurn
from lash_py import AssistantMessage, Policy


def test_a_listing_by_two_keys_walks_the_narrow_one(tmp_path):
    with (
        SqliteStore(tmp_path / "a.db", synchronous="OFF") as store,
        Runtime(Agent(ScriptedModel()), store=store) as runtime,
    ):
        for number in range(600):
            runtime.session(f"s{number}", metadata={"tenant": "acme", "user": number})
    db, steps = sqlite3.connect(tmp_path / "a.db"), []
    db.set_progress_handler(lambda: steps.append(1), 100)
    for number in range(590, 600):
        steps.clear()
        labels = _rules.labels({"tenant": "acme", "user": number})
        assert [each.id for each in _reads.sessions(db, labels, None, None, 9)] == [f"s{number}"]
        assert len(steps) < 20
    db.close()


def test_an_answer_writes_no_other_question_again(tmp_path, monkeypatch):
    model = ScriptedModel(ScriptedTurn().tool_calls(*[("pay", {})] * 30))
    agent = Agent(model, tools=[tool(lambda: "paid", name="pay")], policy=Policy(ask=["pay"]))
    with SqliteStore(tmp_path / "a.db") as store, Runtime(agent, store=store) as runtime:
        session = runtime.session("s")
        first, *rest = session.run("Pay.").questions
        written, write = [], _writes._json
        monkeypatch.setattr(_writes, "_json", lambda value: written.append(value) or write(value))
        session.answer(first.id, True)
        session.resume()
        assert written == []
        assert {question.id for _, question in store.questions()} == {each.id for each in rest}


def cost_of_exporting(turns):
    """Give the calls made for each turn, and the objects that the collector has to visit."""
    store, calls = MemoryStore(), 0
    with Runtime(
        Agent(FunctionModel(lambda _: AssistantMessage("Hello."))), store=store
    ) as runtime:
        session = runtime.session("s")
        for _ in range(turns):
            session.run("Hi.")
    stored = StoredSession(store, "s")
    stored.recording().dumps()

    def count(frame, event, arg):
        nonlocal calls
        calls += 1

    gc.collect()
    before = len(gc.get_objects())
    sys.setprofile(count)
    try:
        (recording := stored.recording()).dumps()
    finally:
        sys.setprofile(None)
    gc.collect()
    return calls / turns, (len(gc.get_objects()) - before) / len(recording.entries)


def test_an_export_does_as_much_for_each_turn_of_a_long_session_as_of_a_short_one():
    short, long = cost_of_exporting(30), cost_of_exporting(300)
    assert long[0] <= short[0]
    assert long[1] < 16
