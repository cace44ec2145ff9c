"""pydantic-ai, which is fastest with an async model and tools, even in `run_sync`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from pydantic_ai import Agent, UsageLimits
from pydantic_ai import messages as m
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from benchmarks.speed.work import ANSWER, PROMPT, WORD, Work, arguments

IMPORT = "from pydantic_ai import Agent; import pydantic_ai.models.openai"


def setup(work: Work) -> Callable[[], list[str]]:
    async def reply(messages: Any, info: Any) -> m.ModelResponse:
        if work.sessions > 1:
            await asyncio.sleep(0)
        last = messages[-1].parts[-1]
        calls = work.calls_after(last.content if isinstance(last, m.ToolReturnPart) else None)
        parts: Any = [m.ToolCallPart("add", arguments(n), id) for id, n in calls]
        # With no usage, FunctionModel would estimate it by reading the whole history.
        usage = RequestUsage(input_tokens=10, output_tokens=5)
        return m.ModelResponse(parts or [m.TextPart(ANSWER)], usage=usage)

    async def stream(messages: Any, info: Any) -> Any:
        for _ in range(work.deltas):
            yield WORD

    async def count(context: Any, events: Any) -> None:
        async for event in events:
            part = getattr(event, "delta", None) or getattr(event, "part", None)
            started = isinstance(event, m.PartStartEvent) and isinstance(part, m.TextPart)
            work.deltas_seen += isinstance(part, m.TextPartDelta) or bool(started and part.content)

    model: Any = FunctionModel(reply, stream_function=stream)
    if work.http:
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=work.url, api_key="none"))
    agent = Agent(model, tools=[work.tool(awaited=True)])
    options: Any = {"usage_limits": UsageLimits(request_limit=None)}
    if work.deltas:
        options["event_stream_handler"] = count

    async def one() -> str:
        return (await agent.run(PROMPT, **options)).output

    if work.mode == "sync":
        return lambda: [agent.run_sync(PROMPT, **options).output]
    return work.run_all(one)
