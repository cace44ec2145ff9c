"""Changing a session's agent, and starting one from a history."""

import pytest

from lash_drivers import Agent, MemoryStore, tool
from lash_drivers.testing import FunctionModel, ScriptedModel, ScriptedTurn
from lash_py import ConfigError, Policy, SessionExists, SessionNotFound, events
from lash_py.wire.transcripts import read_conversation
from tests.support.behaviour import add, echo, outcomes, scripted, texts
from tests.support.drivers import PATIENCE, start

ADD = "add", {"a": 1, "b": 1}


def configured(session):
    return [
        e.event.spec for e in session.recording().entries if isinstance(e.event, events.Configured)
    ]


def test_a_new_agent_applies_to_the_next_model_call_and_to_calls_not_started(anywhere, gate):
    def send() -> None: ...

    turn = ScriptedTurn().tool_calls(("hold", {}), ADD, ("send", {}))
    session = anywhere.session(scripted(turn, tools=[tool(gate.hold, serial=True), add, send]))
    running = start(session.run, "go")
    gate.reached()
    model = FunctionModel(lambda request: request.instructions)
    new = Agent(model, instructions="New.", tools=[send], policy=Policy(deny=["send"]))
    session.configure(new)
    gate.open()
    assert running.result(PATIENCE).text == "New."
    assert outcomes(session) == ["released", "unknown_tool", "denied"]
    assert configured(session) == [new.spec]


def test_a_changed_agent_is_recorded_when_the_session_goes_on(anywhere):
    store, model = MemoryStore(), FunctionModel(lambda request: request.instructions)
    for instructions in "Old.", "Old.", "New.":
        session = anywhere.session(Agent(model, instructions=instructions), store=store)
        assert configured(session) == []
        assert session.run("go").text == instructions
    assert [spec.instructions for spec in configured(session)] == ["New."]


def test_an_approval_does_not_outrank_a_policy_that_has_since_been_tightened(anywhere):
    store, agent = MemoryStore(), scripted(ScriptedTurn().tool_call(*ADD), tools=[add])
    before = anywhere.session(agent.replace(policy=Policy(ask=["add"])), store=store)
    (question,) = before.run("go").questions
    after = anywhere.session(agent.replace(policy=Policy.deny_all()), store=store)
    after.answer(question.id, True)
    after.resume()
    assert outcomes(after) == ["denied"]


def test_a_session_starts_from_a_transcript_and_nothing_runs(anywhere):
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    chat = [{"role": "user", "content": "Add."}, {"role": "assistant", "tool_calls": [call]}]
    history = read_conversation({"messages": chat}).history()
    agent = scripted(ScriptedTurn().text("Where were we?"), tools=[add])
    runtime = anywhere.runtime(agent)
    session = runtime.session("old", history=history)
    assert (outcomes(session), session.is_idle, agent.model.requests) == (["interrupted"], True, [])
    assert session.run("Hello?").text == "Where were we?"
    assert texts(agent.model.requests[0].messages)[::3] == ["Add.", "Hello?"]
    with pytest.raises(SessionExists, match="old"):
        runtime.session("old", history=history)


def test_a_session_is_not_made_unless_that_is_wanted(anywhere):
    with pytest.raises(SessionNotFound, match="typo"):
        anywhere.runtime(scripted()).session("typo", create=False)


def test_no_text_makes_a_commit_fail(driver, tmp_path):
    agent, text = Agent(FunctionModel(echo)), "nul \0, lone \ud800, astral \U0001f600"
    live = driver.runtime(agent, store=tmp_path / "a.db").session(text, metadata={text: text})
    assert live.run(text).text.startswith("nul \0, lone ")
    again = driver.runtime(agent, store=tmp_path / "a.db").session(text, create=False)
    assert (again.messages, again.metadata) == (live.messages, live.metadata)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"tools": add}, r"tools=\[\.\.\.\]"),
        ({"tools": [add, tool(lambda: 1, name="add")]}, "add"),
        ({"tools": [tool(lambda: 1, name="finish")]}, "built-in"),
        ({"tools": [tool(lambda: 1, name="search_tools")]}, "built-in"),
        ({"hooks": [print]}, "Hooks"),
        ({"hooks": print}, "Hooks"),
        ({"policy": "ask"}, "Policy"),
        ({"instructions": None}, "instructions"),
        ({"name": None}, "name"),
        ({"goals": "no"}, "goals"),
        ({"on_question": True}, "on_question"),
        ({"output": Agent}, "Agent"),
    ],
)
def test_an_agent_that_cannot_work_is_refused_when_it_is_made(settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Agent(ScriptedModel(), **settings)


def test_replacing_the_model_reaches_sub_agents_and_leaves_the_original():
    agent, stand_in = scripted(subagents=[scripted(name="helper")]), ScriptedModel()
    for copy, changed in [
        (agent.replace(model=stand_in), [True, True]),
        (agent.replace(model=stand_in, deep=False), [True, False]),
        (agent.replace(model={"helper": stand_in}), [False, True]),
        (agent, [False, False]),
    ]:
        assert [each.model is stand_in for each in (copy, *copy.subagents)] == changed
    for wrong in {"modle": stand_in}, {"model": {"nobody": stand_in}}, {"tools": add}:
        with pytest.raises(ConfigError):
            agent.replace(**wrong)
