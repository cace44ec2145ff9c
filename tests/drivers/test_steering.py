"""Input that arrives while a turn is running."""

from lash_drivers import Agent
from lash_drivers.testing import FunctionModel, ScriptedTurn
from lash_py import Notice, TurnResult
from tests.support.behaviour import echo, scripted, texts
from tests.support.drivers import PATIENCE, start

HOLD = ScriptedTurn().tool_call("hold")


def test_a_prompt_during_a_turn_gets_a_turn_of_its_own(anywhere, gate):
    session = anywhere.session(
        scripted(HOLD.text("one"), ScriptedTurn().text("two"), tools=[gate.hold])
    )
    first = start(session.run, "first")
    gate.reached()
    with session.stream("second") as second:
        gate.open()
        list(second)
    assert (first.result(PATIENCE).text, second.result.text) == ("one", "two")
    assert texts(session.messages) == ["first", "", "released", "one", "second", "two"]


def test_a_steering_prompt_and_a_trigger_join_before_the_next_model_call(anywhere, gate):
    agent = scripted(HOLD.text("both"), tools=[gate.hold])
    session = anywhere.session(agent)
    first = start(session.run, "first")
    gate.reached()
    session.trigger("news")
    with session.stream("also", steer=True) as second:
        gate.open()
        list(second)
    assert first.result(PATIENCE) == second.result
    _, request = agent.model.requests
    assert texts(request.messages) == ["first", "", "released", "news", "also"]


def test_a_steering_prompt_during_the_final_reply_reopens_the_turn(anywhere, gate):
    session = anywhere.session(Agent(FunctionModel(lambda request: gate.hold() and echo(request))))
    with session.stream("first") as steps:
        reading = start(list, steps)
        gate.reached()
        session.send("one more thing", steer=True)
        gate.open()
        endings = [step for step in reading.result(PATIENCE) if isinstance(step.item, TurnResult)]
    assert [step.item.text for step in endings] == ["one more thing"]


def test_a_trigger_starts_a_turn_if_none_is_running(anywhere):
    session = anywhere.session(Agent(FunctionModel(echo)))
    session.trigger("The build is red.")
    assert session.wait_idle(timeout=PATIENCE)
    assert session.messages[0] == Notice("The build is red.", kind="trigger")
    assert session.resume().text == "The build is red."


def test_concurrent_runs_each_get_their_own_result(anywhere):
    session = anywhere.session(Agent(FunctionModel(echo)))
    runs = [start(session.run, str(n)) for n in range(12)]
    assert [run.result(PATIENCE).text for run in runs] == [str(n) for n in range(12)]


def test_a_prompt_whose_key_was_seen_gets_the_same_result_and_starts_nothing(anywhere):
    session = anywhere.session(Agent(FunctionModel(echo)))
    assert session.run("first", key="k") == session.run("a retry", key="k")
    assert len(session.messages) == 2


def test_sessions_never_hold_each_other_up(concurrent, gate):
    def model(request):
        return (request.messages[-1].text == "quick" or gate.hold()) and echo(request)

    runtime = concurrent.runtime(Agent(FunctionModel(model)))
    runtime.session("slow").send("slow")
    gate.reached()
    assert runtime.session("quick").run("quick").text == "quick"
