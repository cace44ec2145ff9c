"""Agno, with telemetry off."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from agno.agent import Agent
from agno.metrics import MessageMetrics
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.run.agent import RunContentEvent

from benchmarks.speed.work import ANSWER, PROMPT, WORD, Work, arguments

IMPORT = "from agno.agent import Agent; from agno.models.openai import OpenAIResponses"


def setup(work: Work) -> Callable[[], list[str]]:
    class Scripted(Model):
        def invoke(self, messages: Any, **_: Any) -> ModelResponse:
            last = messages[-1]
            calls = [
                {
                    "id": id,
                    "type": "function",
                    "function": {"name": "add", "arguments": arguments(n)},
                }
                for id, n in work.calls_after(last.content if last.role == "tool" else None)
            ]
            reply = ModelResponse(role="assistant", content=None if calls else ANSWER)
            reply.tool_calls = calls
            reply.response_usage = MessageMetrics(input_tokens=10, output_tokens=5, total_tokens=15)
            return reply

        async def ainvoke(self, messages: Any, **_: Any) -> ModelResponse:
            if work.sessions > 1:
                await asyncio.sleep(0)
            return self.invoke(messages)

        def invoke_stream(self, **_: Any) -> Any:
            for _n in range(work.deltas):
                yield ModelResponse(role="assistant", content=WORD)

        async def ainvoke_stream(self, **_: Any) -> Any:
            for each in self.invoke_stream():
                yield each

        def _parse_provider_response(self, response: Any, **_: Any) -> Any:
            return response

        _parse_provider_response_delta = _parse_provider_response

    model, storage = Scripted(id="scripted"), {}
    if work.http:
        from agno.models.openai import OpenAIChat

        model = OpenAIChat(id="m", base_url=work.url, api_key="none")
    if work.sqlite:
        from agno.db.sqlite import SqliteDb

        storage = {"db": SqliteDb(db_file=work.path), "checkpoint": "tool-batch"}
    tool = work.tool(awaited=work.mode != "sync")
    agent = Agent(model=model, tools=[tool], telemetry=False, **storage)
    ids = map(str, range(10**9))

    def text_of(events: list[Any]) -> str:
        texts = [
            each.content for each in events if isinstance(each, RunContentEvent) and each.content
        ]
        work.deltas_seen += len(texts)
        return "".join(texts)

    def run() -> list[str]:
        if work.deltas:
            return [text_of(list(agent.run(PROMPT, stream=True, session_id=next(ids))))]
        return [agent.run(PROMPT, session_id=next(ids)).content]

    async def one() -> str:
        if work.deltas:
            return text_of([e async for e in agent.arun(PROMPT, stream=True, session_id=next(ids))])
        return (await agent.arun(PROMPT, session_id=next(ids))).content

    return run if work.mode == "sync" else work.run_all(one)
