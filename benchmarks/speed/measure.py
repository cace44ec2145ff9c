"""One contestant at one piece of work, in a process of its own. It prints its figures as JSON."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks.speed.work import Work

MOST_RUNS = 40
FEW_SESSIONS = 50


def measure(name: str, work: Work, seconds: float) -> dict[str, float]:
    """Give the best µs per unit, of wall time and of CPU: a busy host only ever adds to them."""
    with contextlib.ExitStack() as stack:
        if work.sqlite:  # beside the checkout, since a temporary folder may be in memory
            folder = tempfile.TemporaryDirectory(
                dir=".", prefix=".bench", ignore_cleanup_errors=True
            )
            work.path = str(Path(stack.enter_context(folder), "store.db"))
        if work.http:
            command = ["-m", "benchmarks.speed.server", str(work.rounds), str(work.deltas)]
            server = subprocess.Popen([sys.executable, *command], stdin=-1, stdout=-1, text=True)
            work.url = stack.enter_context(server).stdout.readline().strip()
        run = importlib.import_module(f"benchmarks.speed.contestants.{name}").setup(work)
        sessions, work.sessions = work.sessions, min(work.sessions, FEW_SESSIONS)
        work.check(run())
        figures = {}
        if sessions > 1:  # tracing allocations is slow, so it is done with the few
            gc.collect()
            tracemalloc.start()
            work.check(run())
            figures["kib"] = tracemalloc.get_traced_memory()[1] / work.sessions / 1024
            tracemalloc.stop()
        work.sessions, walls, cpus = sessions, [], []
        while not walls or (sum(walls) < seconds and len(walls) < MOST_RUNS):
            gc.collect()
            wall, cpu = time.perf_counter(), time.process_time()
            answers = run()
            walls.append(time.perf_counter() - wall)
            cpus.append(time.process_time() - cpu)
            work.check(answers)
        figures |= {"wall": min(walls) / work.units * 1e6, "cpu": min(cpus) / work.units * 1e6}
        return figures


def measure_import(name: str, runs: int) -> dict[str, float]:
    statement = importlib.import_module(f"benchmarks.speed.contestants.{name}").IMPORT
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(runs)]
    return {"wall": min(times) * 1e6}


if __name__ == "__main__":
    contestant, settings, budget = sys.argv[1], json.loads(sys.argv[2]), float(sys.argv[3])
    if settings:
        print(json.dumps(measure(contestant, Work(**settings), budget)))
    else:
        print(json.dumps(measure_import(contestant, 3 if budget else 1)))
