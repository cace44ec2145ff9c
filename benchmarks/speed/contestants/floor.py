"""The same work written by hand, with nothing else in it."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable
from typing import Any

from benchmarks.speed.work import ANSWER, PROMPT, Work, arguments


def setup(work: Work) -> Callable[[], list[str]]:
    add = work.tool(awaited=False)
    if work.sqlite:
        database = sqlite3.connect(work.path, isolation_level=None)
        database.execute("PRAGMA journal_mode=WAL")
        database.execute("PRAGMA synchronous=FULL")
        database.execute("CREATE TABLE messages (id INTEGER PRIMARY KEY, body TEXT)")
    if work.http:
        import httpx2

        client = httpx2.Client()

    def scripted(messages: list[Any]) -> dict[str, Any]:
        last = messages[-1]
        calls = [
            {"id": id, "type": "function", "function": {"name": "add", "arguments": arguments(n)}}
            for id, n in work.calls_after(last["content"] if last["role"] == "tool" else None)
        ]
        return {"role": "assistant", "content": "" if calls else ANSWER, "tool_calls": calls}

    def over_http(messages: list[Any]) -> dict[str, Any]:
        texts, calls, body = [], [], {"model": "m", "stream": True, "messages": messages}
        with client.stream("POST", f"{work.url}/chat/completions", json=body) as response:
            for line in response.iter_lines():
                for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else ():
                    calls += choice["delta"].get("tool_calls", ())
                    if text := choice["delta"].get("content"):
                        texts.append(text)
        work.deltas_seen += len(texts)
        return {"role": "assistant", "content": "".join(texts), "tool_calls": calls}

    def run() -> list[str]:
        messages: list[Any] = []

        def keep(message: dict[str, Any]) -> None:
            messages.append(message)
            if work.sqlite:
                database.execute("INSERT INTO messages (body) VALUES (?)", [json.dumps(message)])

        keep({"role": "user", "content": PROMPT})
        while True:
            keep(reply := over_http(messages) if work.http else scripted(messages))
            if not reply["tool_calls"]:
                return [reply["content"]]
            for call in reply["tool_calls"]:
                result = add(**json.loads(call["function"]["arguments"]))
                keep({"role": "tool", "tool_call_id": call["id"], "content": result})

    return run
