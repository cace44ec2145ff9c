"""A Starlette service: steps as server-sent events, and approvals in a later request.

    pip install starlette uvicorn
    python examples/own_loop/service.py 8000

    curl -N localhost:8000/sessions/ada/prompts -d '{"text": "Refund order 7."}'
    curl -N localhost:8000/sessions/ada/answers/q1 -d 'true'

Restart it between the two, or run several on one store: the store has all the state. It has no
authentication, so it listens on the loopback interface only.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from lash_drivers import Agent, tool
from lash_drivers.asyncio import Runtime, Stream
from lash_drivers.testing import ScriptedModel, ScriptedTurn
from lash_py import (
    FormatError,
    Policy,
    ProtocolError,
    SessionNotFound,
    Step,
    TurnFailed,
    jsonio,
    to_data,
)


@tool
def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


script = ScriptedTurn().text("One moment.").tool_call("refund", {"order": 7}).text("Done.")
agent = Agent(ScriptedModel(script), tools=[refund], policy=Policy(ask=["refund"]))


def event(name: str, value: Any) -> bytes:
    index = value.index if isinstance(value, Step) else None
    id_line = b"" if index is None else b"id: %d\n" % index
    return b"event: %s\n%sdata: %s\n\n" % (name.encode(), id_line, jsonio.dumps(to_data(value)))


def respond(chunks: AsyncIterator[bytes]) -> Response:
    return StreamingResponse(chunks, media_type="text/event-stream")


async def until_result(stream: Stream[Any]) -> AsyncIterator[bytes]:
    try:
        async with stream:
            async for step in stream:
                yield event("step", step)
        yield event("result", stream.result)
    except TurnFailed as failure:
        yield event("result", failure.result)


async def prompt(request: Request) -> Response:
    body = jsonio.loads(await request.body())
    if not isinstance(body, dict) or not isinstance(body.get("text"), str):
        raise FormatError('the body must be {"text": "..."}')
    session = await request.state.runtime.session(request.path_params["id"])
    # With the key, a retried request joins the first. With `detach`, a dropped one cancels nothing.
    key = request.headers.get("idempotency-key")
    return respond(until_result(session.stream(body["text"], key=key, detach=True)))


async def answer(request: Request) -> Response:
    session = await request.state.runtime.session(request.path_params["id"], create=False)
    await session.answer(request.path_params["question"], jsonio.loads(await request.body()))
    return respond(until_result(session.stream(detach=True)))


async def steps(request: Request) -> Response:
    """Follow every committed step. A browser that reconnects goes on where it left off."""
    session = await request.state.runtime.session(request.path_params["id"], create=False)
    last = request.headers.get("last-event-id", "")

    async def follow() -> AsyncIterator[bytes]:
        async with session.subscribe(start=int(last) + 1 if last.isdecimal() else 0) as found:
            async for step in found:
                yield event("step", step)

    return respond(follow())


async def refuse(request: Request, error: Exception) -> Response:
    return JSONResponse({"error": str(error)}, 404 if isinstance(error, SessionNotFound) else 400)


def make_app(agent: Agent, store: str) -> Starlette:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Any]]:
        async with Runtime(agent, store=store) as runtime:
            await runtime.resume_abandoned()  # turns that the last process did not finish
            yield {"runtime": runtime}

    routes = [
        Route("/sessions/{id}/prompts", prompt, methods=["POST"]),
        Route("/sessions/{id}/answers/{question}", answer, methods=["POST"]),
        Route("/sessions/{id}/steps", steps),
    ]
    handlers = dict.fromkeys([FormatError, ProtocolError, SessionNotFound], refuse)
    return Starlette(routes=routes, lifespan=lifespan, exception_handlers=handlers)


if __name__ == "__main__":
    uvicorn.run(make_app(agent, "service.db"), host="127.0.0.1", port=int(sys.argv[1]))
