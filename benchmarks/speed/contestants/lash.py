"""lash-py with its defaults: arguments are validated, and every event is journalled."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.speed.work import ANSWER, PROMPT, WORD, Work, arguments
from lash_drivers import Agent, sync
from lash_drivers.models import OpenAIChat
from lash_drivers.testing import FunctionModel
from lash_py import (
    AssistantMessage,
    Delta,
    DeltaKind,
    Limits,
    ModelRequest,
    Step,
    ToolCall,
    ToolResult,
    Usage,
)

IMPORT = "import lash_drivers.sync; from lash_drivers.testing import ScriptedModel"


def make_agent(work: Work) -> Agent:
    def reply(request: ModelRequest) -> AssistantMessage:
        last = request.messages[-1]
        calls = work.calls_after(last.text if isinstance(last, ToolResult) else None)
        parts = [ToolCall("add", arguments(n), id) for id, n in calls]
        return AssistantMessage(parts or ANSWER, Usage(10, 5))

    async def reply_async(request: ModelRequest) -> AssistantMessage:
        if work.sessions > 1:
            await asyncio.sleep(0)
        return reply(request)

    def stream(request: ModelRequest) -> Iterator[Delta | AssistantMessage]:
        for _ in range(work.deltas):
            yield Delta(WORD)
        yield AssistantMessage(WORD * work.deltas)

    async def stream_async(request: ModelRequest) -> Any:
        for item in stream(request):
            yield item

    awaited = work.mode != "sync"
    functions = (stream, stream_async) if work.deltas else (reply, reply_async)
    model = OpenAIChat("m", base_url=work.url) if work.http else FunctionModel(functions[awaited])
    return Agent(model, tools=[work.tool(awaited=awaited)], limits=Limits(max_model_calls=None))


def setup(work: Work) -> Callable[[], list[str]]:
    agent, store = make_agent(work), work.path or None

    def see(step: Step) -> None:
        work.deltas_seen += isinstance(step.item, Delta) and step.item.kind is DeltaKind.ANSWER

    def run_sync() -> list[str]:
        session = runtime.session()
        if not work.deltas:
            return [session.run(PROMPT).text]
        with session.stream(PROMPT) as steps:
            for step in steps:
                see(step)
        return [steps.result.text]

    async def one(runtime: Any) -> str:
        session = await runtime.session()
        if not work.deltas:
            return (await session.run(PROMPT)).text
        async with session.stream(PROMPT) as steps:
            async for step in steps:
                see(step)
        return steps.result.text

    async def run_asyncio() -> list[str]:
        async with Runtime(agent, store=store) as runtime:
            return await asyncio.gather(*(one(runtime) for _ in range(work.sessions)))

    async def run_trio() -> list[str]:
        async with Runtime(agent, store=store) as runtime:
            return [await one(runtime)]

    if work.mode == "sync":
        runtime = sync.Runtime(agent, store=store)
        return run_sync
    if work.mode == "trio":
        import trio

        from lash_drivers.trio import Runtime

        return lambda: trio.run(run_trio)
    from lash_drivers.asyncio import Runtime

    loop = asyncio.new_event_loop()
    return lambda: loop.run_until_complete(run_asyncio())
