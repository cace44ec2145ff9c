"""The clients under each driver, against a server on the loopback interface."""

import json

import httpx2
import pytest

from lash_drivers import Agent
from lash_drivers.models import Anthropic, OpenAIChat
from lash_py import Limits, Retry, Retrying, TurnFailed
from tests.support.drivers import PATIENCE, until
from tests.support.model_server import EVERY_CLIENT, ModelServer, Raw, Reply
from tests.support.ways import dripping

AT_ONCE = Limits(model_retry=Retry(2, delay=0))


@pytest.mark.slow
@pytest.mark.parametrize("api", EVERY_CLIENT)
@pytest.mark.parametrize("fault", [{"stall_after": 1}, {"cut_after": 1}], ids=["stall", "cut"])
def test_a_reply_that_breaks_off_is_asked_for_again(driver, api, fault):
    with ModelServer(Reply(["Ha", "lf"], **fault), Reply("Whole")) as server:
        agent = Agent(server.client(api, idle_timeout=0.3), limits=AT_ONCE)
        assert driver.session(agent).run("Hello").text == "Whole"
    assert server.requests[0].body == server.requests[1].body


def test_a_rate_limit_is_retried_after_the_servers_delay(anywhere):
    never = Limits(model_retry=Retry(2, delay=3600, max_delay=3600))
    with ModelServer(Raw(429, headers={"retry-after-ms": 10}), Reply("Hi")) as server:
        assert anywhere.session(Agent(server.client(), limits=never)).run("Hello").text == "Hi"


def test_sessions_that_got_one_retry_after_come_back_apart_and_no_earlier(anywhere):
    delays = []
    with ModelServer(respond=lambda _: Raw(429, headers={"retry-after": 30})) as server:
        runtime = anywhere.runtime(Agent(server.client()))
        for session in map(runtime.session, "abc"):
            with session.stream("Hello") as steps:
                delays.append(until(steps, Retrying).delay)
    assert (len(set(delays)), min(delays) >= 30) == (3, True)


def test_the_extra_grows_while_a_server_keeps_asking_for_one_pause(anywhere):
    limits = Limits(model_retry=Retry(6, delay=0.001))
    with ModelServer(*[Raw(429, headers={"retry-after-ms": 1})] * 5, Reply("Hi")) as server:
        session = anywhere.session(Agent(server.client(), limits=limits))
        with session.stream("Hello") as steps:
            delays = [step.item.delay for step in steps if isinstance(step.item, Retrying)]
    assert (steps.result.text, len(delays)) == ("Hi", 5)
    assert 0.001 <= delays[0] < delays[2] < delays[4]


def test_keep_alives_do_not_keep_a_turn_from_failing_at_the_timeout(anywhere):
    with dripping(b"HTTP/1.1 200 OK\r\n\r\n", b": keep-alive\n\n") as host:
        model = OpenAIChat("m", base_url=f"http://{host}", timeout=0.1)
        with pytest.raises(TurnFailed, match=r"timeout of 0\.1 s"):
            anywhere.session(Agent(model, limits=AT_ONCE)).run("Hello")


@pytest.mark.slow
def test_an_error_whose_body_never_ends_fails_the_turn_by_its_status(anywhere):
    with dripping(b"HTTP/1.1 401 Refused\r\n\r\n", b".") as host:
        model = OpenAIChat("m", base_url=f"http://{host}", timeout=0.5)
        with pytest.raises(TurnFailed) as failure:
            anywhere.session(Agent(model)).run("Hello")
    assert failure.value.result.error.kind == "auth"


@pytest.mark.slow
def test_a_reply_over_the_size_limit_is_cut_off_and_neither_retried_nor_stored(anywhere, tmp_path):
    with ModelServer(Reply(["x" * 2**20] * 70, stall_after=70), Reply("Hi")) as server:
        agent = Agent(server.client(idle_timeout=PATIENCE), limits=AT_ONCE)
        session = anywhere.session(agent, store=tmp_path / "s.db")
        with pytest.raises(TurnFailed, match="reply is larger than 64 MiB"):
            session.run("Hello")
        assert server.wait_for_hangup() == 1
        assert session.run("Again").text == "Hi"
    assert sum(each.stat().st_size for each in tmp_path.iterdir()) < 2**20


def test_a_secret_in_the_address_reaches_neither_the_log_nor_the_store(anywhere, caplog, tmp_path):
    caplog.set_level(1)
    with ModelServer(respond=lambda request: Raw(401, {"error": request.path})) as server:
        url = server.url.replace("//", "//ada:SECRET-password@") + "?key=SECRET-in-the-query"
        session = anywhere.session(Agent(OpenAIChat("m", base_url=url)), store=tmp_path / "s.db")
        with pytest.raises(TurnFailed) as failure:
            session.run("Hello")
    assert "SECRET" in server.requests[0].path
    assert "SECRET" not in f"{caplog.text} {failure.value}"
    assert not any(b"SECRET" in each.read_bytes() for each in tmp_path.iterdir())


@pytest.mark.parametrize("deltas", [0, 1], ids=["before the headers", "in a read"])
def test_a_cancel_closes_the_connection_and_the_session_goes_on(driver, deltas):
    with ModelServer(Reply(["a", "b"], stall_after=deltas), Reply("Hi")) as server:
        session = driver.session(Agent(server.client()))
        session.send("Hello")
        server.wait_for_stall()
        session.cancel()
        assert server.wait_for_hangup() == 1
        assert session.run("Hello").text == "Hi"


def test_a_tool_gets_its_arguments_under_the_names_of_its_own_schema(driver):
    got = []

    def measure(größe: int) -> str:
        got.append(größe)
        return "Noted."

    def serve(request):
        [key] = json.loads(request.content)["tools"][0]["input_schema"]["properties"]
        assert key.isascii()
        call = {"type": "tool_use", "id": "x", "name": "measure", "input": {key: 7}}
        return httpx2.Response(
            200, json={"content": "Done." if got else [call], "stop_reason": "x"}
        )

    with httpx2.Client(transport=httpx2.MockTransport(serve)) as http:
        model = Anthropic("m", base_url="http://127.0.0.1:9", http_client=http)
        assert driver.session(Agent(model, tools=[measure])).run("Hello").text == "Done."
    assert got == [7]
