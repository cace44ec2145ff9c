"""What version 2 stored still opens, whole, and can be carried on.

The files in `v2/` are never made again. Each holds the same session, under rules 2. It has noted
two invoices and had a third taken back by a rewind. It has run a sub-agent, been compacted and had
its instructions changed, and a hook has revised each of its requests. It stops in its fifth turn,
with a reminder set, and a script that waits for an approval and for a call in flight.

The store was copied while it was held, so that turn is in the rows after its checkpoint.

`questions.db` is apart: a session that has had three of its 70 approvals, in abridged rows.
"""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from lash_drivers import Agent, Hooks, Host, StoredSession, ToolContext, Work, tool
from lash_drivers.files import load_recording
from lash_drivers.models import Price
from lash_drivers.stores import open_store
from lash_drivers.testing import FunctionModel, ScriptedModel, ScriptedTurn, replay_agent
from lash_py import (
    AssistantMessage,
    Compaction,
    Machine,
    Notice,
    Policy,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    effects,
    events,
    journal,
    one_turn,
    replay,
)

V2 = Path(__file__).with_name("v2")
STOPPED = 1_700_000_600.0
DUE = 1_700_086_400.0
TERMS = "It is payable within thirty days of the date on which it was sent. " * 3
CODE = """
import asyncio
cents = await price(invoice=7) + await price(invoice=8)
await asyncio.gather(pay(cents=cents), look_up())
"""


@tool
def note(ctx: ToolContext, text: str) -> str:
    """Keep a note."""
    ctx.state["notes"] = [*ctx.state.get("notes", []), {"text": text, "terms": TERMS}]
    return "Noted."


@tool
def price(invoice: int) -> int:
    """Give an invoice's sum in cents."""
    return invoice * 100


@tool
def pay(cents: int) -> str:
    """Pay the supplier."""
    return f"Paid {cents}."


@tool(repeatable=True)
def look_up() -> str:
    """Find the supplier's address."""
    return "1 High Street"


def clerk(request):
    match request.messages[-1]:
        case _ if request.purpose == "compaction":
            said = "Invoices 7 and 8 are noted."
        case UserMessage(text=text) if text.startswith("Note"):
            said = [ToolCall("note", json.dumps({"text": text.split()[2]}))]
        case UserMessage(text="Audit them."):
            said = [ToolCall("agent_run", '{"agent_id": "auditor", "prompt": "Audit 7 and 8."}')]
        case UserMessage(text="Pay them."):
            said = [ToolCall("run_script", json.dumps({"code": CODE}))]
        case Notice():
            said = "I have asked for the receipt."
        case _:
            said = "Done."
    return AssistantMessage(said, Usage(1000, 100, cache_write_tokens=200))


def be_brief(ctx, request):
    return request.replace(instructions=f"{request.instructions}\nBe brief.")


AGENT = Agent(
    FunctionModel(clerk, name="clerk"),
    name="clerk",
    instructions="Settle invoices. Pay none twice.",
    tools=[note, price, pay, look_up],
    subagents=[
        Agent(
            FunctionModel(lambda _: AssistantMessage("Audited.", Usage(10, 2)), name="auditor"),
            name="auditor",
        )
    ],
    policy=Policy(ask=["pay"]),
    hooks=Hooks(before_model=be_brief),
    compaction=Compaction(keep_tokens=0),
    prices={"*": Price(input=3, output=15)},
    scripts=True,
)

WAGES = [("pay", {"cents": cents}) for cents in range(1, 71)]
PAYROLL = Agent(
    ScriptedModel(ScriptedTurn().tool_calls(*WAGES).text("Paid.")),
    tools=[pay],
    policy=Policy(ask=["pay"]),
)


def check_as_stored(session):
    assert [(each.number, each.key) for each in session.turns] == [
        (1, "k1"),
        (3, "k3"),
        (4, "k4"),
        (5, "k5"),
    ]
    assert session.messages[0].text == "Note invoice 7 \x00\ud800 é"
    assert [each.kind for each in session.messages if isinstance(each, Notice)] == ["summary"]
    assert len(session.messages) == 15
    assert session.state == {"notes": [{"text": each, "terms": TERMS} for each in "78"]}
    assert [(task.id, task.status, task.result, task.due_at) for task in session.tasks] == [
        ("t1", "completed", "Audited.", None),
        ("t2", "running", None, DUE),
    ]
    assert session.history("t1")[0].author == "clerk"
    assert [(each.id, each.call.parse()) for each in session.questions] == [("q1", {"cents": 1500})]
    assert (session.usage.total_tokens, session.cost) == (11_012, Decimal("0.04506"))
    assert not session.is_idle


def check_paid(session):
    results = {each.name: each.text for each in session.messages if isinstance(each, ToolResult)}
    assert json.loads(results["run_script"]) == ["Paid 1500.", "1 High Street"]


def check_reminded(session):
    assert "Ask for the receipt." in session.messages[-2].text
    assert session.messages[-1].text == "I have asked for the receipt."
    assert [task.status for task in session.tasks] == ["completed", "completed"]
    assert session.is_idle


def settle(host, now):
    """Do all the work that a host has at this time, and name the tools that were run."""
    called = []
    while polled := host.poll(now):
        for work in (each for each in polled if isinstance(each, Work)):
            called += [work.name] if work.kind == "tool" else []
            work.run()
    return called


def read(name):
    return json.loads((V2 / name).read_bytes())


@pytest.fixture
def store(tmp_path):
    return shutil.copy(V2 / "store.db", tmp_path)


def test_the_store_opens_whole(store):
    with open_store(store, read_only=True) as opened:
        session = StoredSession(opened, "invoices")
        check_as_stored(session.machine)
        assert session.metadata == {"team": "accounts"}
        assert session.read(session.machine.messages[0].parts[1]) == b"%PDF-1.7"
        assert session.recording() == load_recording(V2 / "recording.jsonl")
        assert session.machine.snapshot() == read("snapshot.json")

        assert opened.due() == [(DUE, "invoices")]
        assert opened.tasks("invoices") == session.machine.tasks
        assert [question for _, question in opened.questions()] == session.machine.questions
        saved = opened.load("invoices")
        assert saved.tail
        assert journal.first_needed(saved.checkpoint) > 0


def test_a_runtime_finishes_the_script_and_the_overdue_reminder(driver, store):
    session = driver.runtime(AGENT, store=store).session("invoices", create=False)
    session.answer("q1", True)
    session.wait_idle()
    check_paid(session)
    check_reminded(session)

    recording = session.recording()
    assert not any(isinstance(each.event, events.Salvaged) for each in recording.entries)
    assert replay(recording).ok


def test_the_recording_replays_under_rules_2():
    recording = load_recording(V2 / "recording.jsonl")
    assert (list(recording.blobs.values()), recording.altered) == ([b"%PDF-1.7"], ())
    outcome = replay(recording)
    assert (outcome.divergence, outcome.machine.rules) == (None, 2)
    check_as_stored(outcome.machine)


def test_the_last_turn_replays_against_the_agent():
    replay_agent(one_turn(load_recording(V2 / "recording.jsonl"), -1), AGENT).check()


def test_reading_the_snapshot_leaves_it_as_it_is():
    machine = Machine.restore(read("snapshot.json"))
    check_as_stored(machine)
    assert machine.snapshot() == read("snapshot.json")


OPENERS = {
    "store": lambda store: Host(AGENT, store=store, session_id="invoices"),
    "snapshot": lambda _: Host.restore(AGENT, read("snapshot.json")),
    "host": lambda _: Host.restore(AGENT, read("host.json")),
    "recording": lambda _: Host.restore(
        AGENT, replay(load_recording(V2 / "recording.jsonl")).machine.snapshot()
    ),
}


@pytest.mark.parametrize("kind", OPENERS)
def test_the_script_waits_for_its_approval_and_the_reminder_for_its_time(kind, store):
    with OPENERS[kind](store) as host:
        check_as_stored(host)
        assert settle(host, STOPPED) == ["look_up"]
        host.send(events.Answered("q1", True), STOPPED)
        assert settle(host, STOPPED) == ["pay"]
        check_paid(host)

        settle(host, DUE - 1)
        assert (host.messages[-1].text, host.is_idle) == ("Done.", False)
        settle(host, DUE)
        check_reminded(host)


@pytest.mark.parametrize("kind", OPENERS)
def test_a_rewind_brings_back_the_state_that_was_stored_by_change(kind, store):
    with OPENERS[kind](store) as host:
        host.send(events.RewindRequested(3), STOPPED)
        settle(host, STOPPED)
        assert host.state == {"notes": [{"text": "7", "terms": TERMS}]}
        assert (len(host.messages), list(host.questions)) == (4, [])


def test_abridged_rows_open_whole_and_their_turn_finishes(driver, tmp_path):
    store = shutil.copy(V2 / "questions.db", tmp_path)
    with open_store(store, read_only=True) as opened:
        made = (
            each for row in opened.rows("payroll", 0, 999) for each in journal.read_effects(row)
        )
        waits = [each.result.questions for each in made if isinstance(each, effects.Return)]
    assert [len(each) for each in waits] == [70, 69, 68, 67]

    session = driver.runtime(PAYROLL, store=store).session("payroll", create=False)
    assert tuple(session.questions) == waits[-1]
    for question in waits[-1]:
        session.answer(question.id, True)
    assert session.resume().text == "Paid."
    paid = [each.text for each in session.messages if isinstance(each, ToolResult)]
    assert paid == [f"Paid {cents}." for cents in range(1, 71)]
    assert replay(session.recording()).ok
