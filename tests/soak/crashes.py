"""Simulate a busy agent under every fault, until it has crashed ten thousand times.

Usage: python -m tests.soak.crashes [--crashes N] [--seed FIRST] [--jobs N]
"""

import argparse
import itertools
import logging
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from attrs import evolve

from lash_drivers.testing import EVERY_FAULT, FaultKind, SimulationFailed, simulate
from tests.support.workload import answer, busy_agent, run_twice

BATCH = 50


def survive(seed):
    """Count a simulation's faults and events, or describe its failure and save its recording."""
    logging.disable(logging.CRITICAL)
    acts = []
    try:
        simulation = simulate(
            busy_agent(seed),
            ["First.", "Second."],
            seed=seed,
            faults=evolve(EVERY_FAULT, crashes=(0.1, 0.25, 0.5)[seed // 3 % 3], limit=30),
            answer=answer if seed % 7 else None,
            deps=lambda *_: lambda *act: acts.append(act),
            check=lambda _: not run_twice(acts),
        )
    except SimulationFailed as failure:
        with tempfile.NamedTemporaryFile(prefix="soak-", suffix=".jsonl", delete=False) as file:
            file.writelines(failure.recording.dump())
        return f"The simulation failed {failure}\nOpen it with: lash-py view {file.name}"
    counts = Counter(fault.kind for fault in simulation.faults)
    return counts + Counter(simulations=1, events=len(simulation.recording.entries))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crashes", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="the first simulation's seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    started, counts, seeds = time.monotonic(), Counter(), itertools.count(options.seed)
    with ProcessPoolExecutor(options.jobs) as pool:
        while counts[FaultKind.CRASH] < options.crashes:
            for outcome in pool.map(survive, itertools.islice(seeds, BATCH)):
                if isinstance(outcome, str):
                    return outcome
                counts += outcome
    print(", ".join(f"{kind} {count:,}" for kind, count in counts.most_common()))
    print(f"{time.monotonic() - started:.0f} s: no invariant broken, nothing run twice")
    return 0


if __name__ == "__main__":
    sys.exit(main())
