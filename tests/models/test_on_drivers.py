"""The clients under each driver, against a server on the loopback interface."""

import importlib
import inspect
from contextlib import AsyncExitStack

import anyio
import pytest

from lash_drivers import Agent
from lash_py import Limits, Retry
from tests.support.model_server import CLIENTS, ModelServer, Raw, Reply

AT_ONCE = Limits(model_retry=Retry(2, delay=0))


async def done(value):
    return await value if inspect.isawaitable(value) else value


@pytest.fixture(params=["sync", "trio", "asyncio"])
def drive(request):
    """Run `body(session)` on one driver."""
    driver = request.param

    async def main(agent, body):
        runtime = importlib.import_module(f"lash_drivers.{driver}").Runtime(agent)
        async with AsyncExitStack() as stack:
            enter = stack.enter_context if driver == "sync" else stack.enter_async_context
            runtime = await done(enter(runtime))
            return await done(body(await done(runtime.session())))

    backend = "trio" if driver == "trio" else "asyncio"
    return lambda agent, body: anyio.run(main, agent, body, backend=backend)


def greet(session):
    return session.run("Hello")


@pytest.mark.parametrize("api", CLIENTS)
@pytest.mark.parametrize("fault", [{"stall_after": 1}, {"cut_after": 1}], ids=["stall", "cut"])
def test_a_reply_that_breaks_off_is_asked_for_again(drive, api, fault):
    with ModelServer(Reply(["Ha", "lf"], **fault), Reply("Whole")) as server:
        agent = Agent(server.client(api, idle_timeout=0.3), limits=AT_ONCE)
        assert drive(agent, greet).text == "Whole"
    assert server.requests[0].body == server.requests[1].body


def test_a_rate_limit_is_retried_after_the_servers_delay(drive):
    never = Limits(model_retry=Retry(2, delay=3600, max_delay=3600))
    with ModelServer(Raw(429, headers={"retry-after-ms": 10}), Reply("Hi")) as server:
        assert drive(Agent(server.client(), limits=never), greet).text == "Hi"


@pytest.mark.parametrize("deltas", [0, 1], ids=["before the headers", "in a read"])
def test_a_cancel_closes_the_connection_and_the_session_goes_on(drive, deltas):
    async def body(session):
        await done(session.send("Hello"))
        await anyio.to_thread.run_sync(server.wait_for_stall)
        await done(session.cancel())
        assert await anyio.to_thread.run_sync(server.wait_for_hangup) == 1
        return await done(greet(session))

    with ModelServer(Reply(["a", "b"], stall_after=deltas), Reply("Hi")) as server:
        assert drive(Agent(server.client()), body).text == "Hi"
