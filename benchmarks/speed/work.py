"""The work that every contestant does, and the check that it was all done."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

PROMPT = "Count."
ANSWER = "Done."
WORD = "word "


@dataclass
class Work:
    """Each of `sessions` has one turn of `rounds` replies with `width` calls, and then an answer.

    A call is `add(n, 1)`, so a result tells the model how far the turn has come.
    """

    mode: str = "sync"  # or asyncio, or trio
    rounds: int = 0
    width: int = 1
    sessions: int = 1
    deltas: int = 0  # of each reply that is streamed
    padding: int = 0  # bytes added to each result
    http: bool = False
    sqlite: bool = False
    url: str = ""
    path: str = ""
    sums: list[int] = field(default_factory=list)
    deltas_seen: int = 0
    on_call: Callable[[], object] | None = None

    def calls_after(self, result: str | None) -> list[tuple[str, int]]:
        """Give the next reply's calls, as an id and the first argument, after this last result."""
        done = 0 if result is None else -(-int(result.split(" ", 1)[0]) // self.width)
        first = done * self.width
        return (
            [(f"c{n}", n) for n in range(first, first + self.width)] if done < self.rounds else []
        )

    def tool(self, *, awaited: bool) -> Callable[..., Any]:
        padding, record, on_call = " " + "x" * self.padding, self.sums.append, self.on_call

        def add(a: int, b: int) -> str:
            """Add two integers."""
            record(a + b)
            if on_call:
                on_call()
            return f"{a + b}{padding}"

        plain = add
        if awaited:

            async def add(a: int, b: int) -> str:  # type: ignore[misc]
                """Add two integers."""
                return plain(a, b)

        return add

    def run_all(self, one: Callable[[], Coroutine[Any, Any, str]]) -> Callable[[], list[str]]:
        """Make the function that runs every session at once, under asyncio."""
        import asyncio

        async def main() -> list[str]:
            return await asyncio.gather(*(one() for _ in range(self.sessions)))

        loop = asyncio.new_event_loop()
        return lambda: loop.run_until_complete(main())

    def check(self, answers: list[str]) -> None:
        text = WORD * self.deltas if self.deltas else ANSWER
        assert len(answers) == self.sessions
        assert all(each.strip().endswith(text.strip()) for each in answers), answers[0][:200]
        wanted = sorted([*range(1, self.rounds * self.width + 1)] * self.sessions)
        assert sorted(self.sums) == wanted, f"{len(self.sums)} calls ran, not {len(wanted)}"
        replies = self.rounds + 1 if self.http else 1
        assert self.deltas_seen == self.deltas * replies, f"{self.deltas_seen} deltas came"
        self.sums.clear()
        self.deltas_seen = 0

    @property
    def units(self) -> int:
        return self.rounds * self.width * self.sessions or self.deltas


def arguments(n: int) -> str:
    return f'{{"a": {n}, "b": 1}}'
