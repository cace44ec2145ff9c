"""Measures lash-py beside its peers, and prints Markdown tables: `make bench`.

With `--small`, it runs only lash-py and the floor, once and at a small size.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

from benchmarks.speed import growth

PEERS = {
    "agno": "agno",
    "pydantic_ai": "pydantic-ai-slim",
    "openai_agents": "openai-agents",
    "langgraph": "langgraph",
}
QUIET = {"AGNO_TELEMETRY": "false", "LANGSMITH_TRACING": "false", "PYDANTIC_AI_NO_BANNER": "1"}
CACHED = {"PYTHONDONTWRITEBYTECODE": ""}  # or an import would be timed with its compilation
SMALL = {"rounds": 3, "width": 40, "sessions": 10, "deltas": 5}


@dataclass
class Row:
    """A line of the table. A peer's figure is the best of its `peer_modes`."""

    title: str
    work: dict[str, Any]
    modes: tuple[str, ...]
    peer_modes: tuple[str, ...]
    target: float
    figure: str = "wall"
    floor: bool = False


ALL, EITHER = ("sync", "trio", "asyncio"), ("sync", "asyncio")
SESSIONS = {"rounds": 5, "sessions": 1000}
ROWS = [
    Row("100 round trips", {"rounds": 100}, ("sync",), ("sync",), 6, floor=True),
    Row("100 round trips", {"rounds": 100}, ("trio", "asyncio"), ("asyncio",), 3),
    Row("On SQLite", {"rounds": 100, "sqlite": True}, ("sync",), ("sync",), 6, floor=True),
    Row(
        "Over HTTP, client CPU",
        {"rounds": 100, "http": True, "deltas": 50, "padding": 2000},
        ALL,
        EITHER,
        10,
        figure="cpu",
        floor=True,
    ),
    Row("1,000 parallel calls", {"rounds": 1, "width": 1000}, ALL, EITHER, 3),
    Row("10,000 deltas", {"deltas": 10_000}, ALL, EITHER, 2),
    Row("1,000 sessions, CPU", SESSIONS, ("asyncio",), ("asyncio",), 3, figure="cpu"),
    Row("1,000 sessions, KiB each", SESSIONS, ("asyncio",), ("asyncio",), 1, figure="kib"),
    Row("Import", {}, ("sync",), ("sync",), 3),
]


@cache
def _measure(name: str, settings: str, seconds: float) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.speed.measure", name, settings, str(seconds)]
    return json.loads(
        subprocess.check_output(command, env=os.environ | QUIET | CACHED).splitlines()[-1]
    )


def figure(name: str, row: Row, mode: str, small: bool) -> float:
    work = {
        key: min(value, SMALL[key]) if small and key in SMALL else value
        for key, value in row.work.items()
    }
    settings = json.dumps(work and {**work, "mode": mode})
    return _measure(name, settings, 0 if small else 1.5)[row.figure]


def peer_figure(name: str, row: Row) -> float | None:
    if name == "pydantic_ai" and row.work.get("sqlite"):
        return None  # it has no store of its own
    only_async = name in ("pydantic_ai", "openai_agents") and len(row.peer_modes) > 1
    return min(figure(name, row, mode, False) for mode in row.peer_modes[only_async:])


def show(*cells: object) -> None:
    def text(cell: object) -> str:
        return f"{cell:,.{int(cell < 10)}f}" if isinstance(cell, float) else str(cell or "")

    print("| " + " | ".join(map(text, cells)) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--only", default="", help="only the rows whose title holds this text")
    parser.add_argument("--chart", help="draw cost against history length in this file")
    options = parser.parse_args()
    peers = {} if options.small or options.no_peers else PEERS

    versions = ", ".join(f"{name} {version(name)}" for name in ("lash-py", *peers.values()))
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {versions}\n")
    show("Work, µs per unit", "Driver", "lash-py", *peers.values(), "Floor", "Lead", "Target")
    show(*["---"] * (len(peers) + 6))
    for row in [row for row in ROWS if options.only in row.title]:
        others = [peer_figure(name, row) for name in peers]
        best = min(filter(None, others), default=None)
        floor = figure("floor", row, "sync", options.small) if row.floor else None
        for mode in row.modes:
            ours = figure("lash", row, mode, options.small)
            lead = best and f"{best / ours:.1f}x"
            show(row.title, mode, ours, *others, floor, lead, f"{row.target}x")
    print(f"\nThe bare machine: {figure('machine', ROWS[0], 'sync', options.small):.0f} µs\n")
    if not options.only:
        growth.report(show, small=options.small)
    if options.chart:
        growth.draw(options.chart, peers, lambda *given: _measure(*given)["wall"])


if __name__ == "__main__":
    main()
