"""A chat API on the loopback interface, in a process of its own so that its CPU is not counted."""

from __future__ import annotations

import json
import sys

from benchmarks.speed.work import WORD, Work
from tests.support import model_server
from tests.support.model_server import ModelServer, Reply, Request


def main(rounds: int, deltas: int) -> None:
    work = Work(rounds=rounds)

    def respond(request: Request) -> Reply:
        messages = json.loads(request.body)["messages"]
        request.body = b""
        results = [each["content"] for each in messages if each["role"] == "tool"]
        calls = work.calls_after(results[-1] if results else None)
        assert len(results) == (calls[0][1] if calls else rounds), "the history is not whole"
        return Reply([WORD] * deltas, [("add", {"a": n, "b": 1}) for _, n in calls])

    # A reply goes out in one write, so that what is measured is the client and not the scheduler.
    model_server._Handler.wbufsize = 1 << 16
    with ModelServer(respond=respond) as server:
        print(server.url, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
