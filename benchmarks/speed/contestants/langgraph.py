"""LangGraph through `create_agent`, with tracing off, and a checkpointer only on SQLite."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from benchmarks.speed.work import ANSWER, PROMPT, WORD, Work

IMPORT = "from langchain.agents import create_agent; import langchain_openai"


def setup(work: Work) -> Callable[[], list[str]]:
    class Scripted(BaseChatModel):
        @property
        def _llm_type(self) -> str:
            return "scripted"

        def bind_tools(self, tools: Any, **_: Any) -> Any:
            return self

        def _generate(self, messages: Any, *_: Any, **__: Any) -> ChatResult:
            last = messages[-1]
            calls = [
                {"id": id, "name": "add", "args": {"a": n, "b": 1}}
                for id, n in work.calls_after(
                    last.content if isinstance(last, ToolMessage) else None
                )
            ]
            reply = AIMessage("" if calls else ANSWER, tool_calls=calls)
            return ChatResult(generations=[ChatGeneration(message=reply)])

        async def _agenerate(self, messages: Any, *_: Any, **__: Any) -> ChatResult:
            if work.sessions > 1:
                await asyncio.sleep(0)
            return self._generate(messages)

        def _stream(self, *_: Any, **__: Any) -> Any:
            for _n in range(work.deltas):
                yield ChatGenerationChunk(message=AIMessageChunk(WORD))

        async def _astream(self, *_: Any, **__: Any) -> Any:
            for each in self._stream():
                yield each

    model: Any = Scripted()
    saver, options = None, {}
    if work.http:
        from langchain_openai import ChatOpenAI

        model = ChatOpenAI(model="m", base_url=work.url, api_key="none")
    if work.sqlite:
        from langgraph.checkpoint.sqlite import SqliteSaver

        database = sqlite3.connect(work.path, check_same_thread=False)
        database.execute("PRAGMA synchronous=FULL")
        saver, options = SqliteSaver(database), {"durability": "sync"}
    graph = create_agent(model, [work.tool(awaited=work.mode != "sync")], checkpointer=saver)
    ids = map(str, range(10**9))

    def inputs() -> Any:
        config = {"recursion_limit": 10**6, "configurable": {"thread_id": next(ids)}}
        return {"messages": [("user", PROMPT)]}, config

    def text_of(pairs: list[Any]) -> str:
        texts = [
            each.content for each, _ in pairs if isinstance(each, AIMessageChunk) and each.content
        ]
        work.deltas_seen += len(texts)
        return "".join(texts)

    def run() -> list[str]:
        if work.deltas:
            return [text_of(list(graph.stream(*inputs(), stream_mode="messages")))]
        return [graph.invoke(*inputs(), **options)["messages"][-1].content]

    async def one() -> str:
        if work.deltas:
            return text_of(
                [each async for each in graph.astream(*inputs(), stream_mode="messages")]
            )
        return (await graph.ainvoke(*inputs()))["messages"][-1].content

    return run if work.mode == "sync" else work.run_all(one)
