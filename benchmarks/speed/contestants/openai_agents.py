"""The OpenAI Agents SDK, with tracing off. Like pydantic-ai, it is fastest with async tools."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

import agents
from openai import AsyncOpenAI
from openai.types import responses as r

from benchmarks.speed.work import ANSWER, PROMPT, WORD, Work, arguments

IMPORT = "from agents import Agent, Runner, function_tool"


def _message(text: str) -> r.ResponseOutputMessage:
    content = [r.ResponseOutputText(type="output_text", text=text, annotations=[])]
    return r.ResponseOutputMessage(
        id="m", type="message", role="assistant", status="completed", content=content
    )


def setup(work: Work) -> Callable[[], list[str]]:
    class Scripted(agents.Model):
        async def get_response(
            self, system_instructions: Any, input: Any, *_: Any, **__: Any
        ) -> Any:
            if work.sessions > 1:
                await asyncio.sleep(0)
            calls = [
                r.ResponseFunctionToolCall(
                    type="function_call", call_id=id, name="add", arguments=arguments(n)
                )
                for id, n in work.calls_after(input[-1].get("output"))
            ]
            return agents.ModelResponse(calls or [_message(ANSWER)], agents.Usage(), None)

        async def stream_response(self, *_: Any, **__: Any) -> Any:
            place = {"item_id": "m", "output_index": 0, "content_index": 0, "logprobs": []}
            for n in range(work.deltas):
                yield r.ResponseTextDeltaEvent(
                    type="response.output_text.delta", delta=WORD, sequence_number=n, **place
                )
            whole = r.Response.model_construct(id="r", output=[_message(WORD * work.deltas)])
            yield r.ResponseCompletedEvent.model_construct(
                type="response.completed", response=whole
            )

    agents.set_tracing_disabled(True)
    model: Any = Scripted()
    if work.http:
        model = agents.OpenAIChatCompletionsModel(
            "m", AsyncOpenAI(base_url=work.url, api_key="none")
        )
    agent = agents.Agent("a", model=model, tools=[agents.function_tool(work.tool(awaited=True))])
    ids = map(str, range(10**9))

    async def one() -> str:
        session = agents.SQLiteSession(next(ids), work.path) if work.sqlite else None
        if not work.deltas:
            return (
                await agents.Runner.run(agent, PROMPT, max_turns=10**6, session=session)
            ).final_output
        result = agents.Runner.run_streamed(agent, PROMPT, max_turns=10**6)
        async for event in result.stream_events():
            data = getattr(event, "data", None)
            work.deltas_seen += isinstance(data, r.ResponseTextDeltaEvent) and bool(data.delta)
        return result.final_output

    return work.run_all(one)  # `run_sync` is this, on a loop of its own
