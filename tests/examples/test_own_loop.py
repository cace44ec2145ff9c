import json
import threading
import time

import pytest
from starlette.testclient import TestClient

from examples.own_loop import frame_loop, selectors_loop, service
from lash_drivers import Agent, StoredMachine
from lash_drivers.testing import FunctionModel, ScriptedModel, ScriptedTurn
from lash_py import AssistantMessage, Limits, ToolResult, events, replay
from tests.support.drivers import PATIENCE
from tests.support.model_server import ModelServer, Raw, Reply


def run_selectors(server, store, prompt, show=lambda loop, text: None, **settings):
    agent = Agent("llamacpp:any", tools=[selectors_loop.add], **settings)
    with StoredMachine(store, "chat", agent.spec) as stored:
        loop = selectors_loop.Loop(agent, stored, server.url, "any", lambda text: show(loop, text))
        result = loop.run(prompt)
        assert replay(stored.session.recording()).ok
        return result, list(stored.machine.messages)


def test_the_selectors_loop_streams_calls_and_retries(tmp_path):
    busy = Raw(429, {"error": {"message": "slow down"}}, {"retry-after-ms": "1"})
    shown = []
    with ModelServer(
        busy, Reply(calls=[("add", {"a": 2, "b": 3})]), Reply(["It is ", "5"])
    ) as server:
        result, messages = run_selectors(
            server, tmp_path / "s.db", "2 + 3?", lambda loop, text: shown.append(text)
        )
    assert (result.text, shown) == ("It is 5", ["It is ", "5"])
    assert [each.text for each in messages if isinstance(each, ToolResult)] == ["5"]


def test_the_selectors_loop_cancels_in_mid_stream(tmp_path):
    with ModelServer(Reply(["So far", " and never"], stall_after=1)) as server:
        result, _ = run_selectors(server, tmp_path / "s.db", "Go", lambda loop, text: loop.cancel())
        server.wait_for_hangup()
    assert (result.status, result.text) == ("cancelled", "So far")


def test_the_selectors_loop_keeps_a_time_limit(tmp_path):
    with ModelServer(Reply("never", stall_after=0)) as server:
        result, _ = run_selectors(server, tmp_path / "s.db", "Go", limits=Limits(max_seconds=0.05))
    assert result.status == "limited"


def test_the_selectors_loop_finishes_a_turn_that_was_cut_short(tmp_path):
    def crash(loop, text):
        raise KeyboardInterrupt

    with ModelServer(Reply("lost"), Reply("found")) as server:
        with pytest.raises(KeyboardInterrupt):
            run_selectors(server, tmp_path / "s.db", "Go", crash)
        result, messages = run_selectors(server, tmp_path / "s.db", None)
    assert [each.text for each in messages] == ["Go", "found"] == ["Go", result.text]


def play(game, until):
    end = time.monotonic() + PATIENCE
    while not until() and time.monotonic() < end:
        game.frame()


def test_the_frame_loop_saves_and_loads_in_mid_turn(capsys):
    frame_loop.main()
    assert capsys.readouterr().out.splitlines() == [
        "Saved and loaded in mid-turn, at x=3.",
        "Here is the well. (x=7)",
    ]


def test_frames_go_on_while_the_model_thinks():
    release = threading.Event()
    model = FunctionModel(lambda request: release.wait(PATIENCE) and AssistantMessage("Hello."))
    game = frame_loop.Game(Agent(model))
    game.inbox.put(events.Prompted("Hi"))
    play(game, lambda: game.clock > 1)
    assert not game.said
    release.set()
    play(game, lambda: game.said)
    assert game.said[0].text == "Hello."


def test_the_frame_loop_runs_tools_on_its_own_thread():
    def where() -> int:
        return threading.get_ident()

    game = frame_loop.Game(Agent(ScriptedModel(ScriptedTurn().tool_call("where")), tools=[where]))
    game.inbox.put(events.Prompted("Where?"))
    play(game, lambda: game.said)
    assert game.machine.messages[2].text == str(threading.get_ident())


def sent_events(response):
    return [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: ")]


def test_the_service_takes_an_approval_after_a_restart(tmp_path):
    with TestClient(service.make_app(service.agent, tmp_path / "s.db")) as client:
        *steps, result = sent_events(
            client.post("/sessions/ada/prompts", json={"text": "Refund 7"})
        )
    assert result["status"] == "waiting"
    assert [step["item"]["type"] for step in steps] == [
        *("user", "delta", "assistant", "tool_call", "question")
    ]
    url = f"/sessions/ada/answers/{result['questions'][0]['id']}"
    with TestClient(service.make_app(service.agent, tmp_path / "s.db")) as client:
        assert client.post(url, json="no").status_code == 400
        assert client.post("/sessions/nobody/answers/q1", json=True).status_code == 404
        assert sent_events(client.post(url, json=True))[-1]["text"] == "Done."
