"""Take generated sessions through a million events, with every invariant checked at each.

Usage: python -m tests.soak.events [--events N] [--seed FIRST] [--jobs N]
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from lash_py import effects
from lash_py.testing import random_walk

BATCH = 200


def walk(seed):
    """Count a session's events by kind, or describe its failure and save its recording."""
    # Restoring and reopening cost as much as the session is long, so most sessions are short.
    steps = 250 if seed % 50 == 0 else (40, 60, 100)[seed % 3]
    try:
        recording = random_walk(seed, steps=steps)
    except Exception as error:
        report = f"random_walk({seed}, steps={steps}) failed:\n{traceback.format_exc()}"
        with tempfile.NamedTemporaryFile(prefix="soak-", suffix=".jsonl", delete=False) as file:
            file.writelines(error.recording.dump())
        return f"{report}Open it with: lash-py replay {file.name}"
    kinds = Counter(type(entry.event).__name__ for entry in recording.entries)
    caused = [effect for entry in recording.entries for effect in entry.effects]
    tasks = {each.task.id for each in caused if isinstance(each, effects.UpdateTask)}
    return kinds, len(tasks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0, help="the first session's seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    started, kinds, sessions, tasks = time.monotonic(), Counter(), 0, 0
    seeds = itertools.count(options.seed)
    with ProcessPoolExecutor(options.jobs) as pool:
        while kinds.total() < options.events:
            for outcome in pool.map(walk, itertools.islice(seeds, BATCH), chunksize=10):
                if isinstance(outcome, str):
                    return outcome
                kinds += outcome[0]
                sessions, tasks = sessions + 1, tasks + outcome[1]
            print(f"{kinds.total():,} events", file=sys.stderr, flush=True)
    print(", ".join(f"{kind} {count:,}" for kind, count in kinds.most_common()))
    print(
        f"{kinds.total():,} events in {sessions:,} sessions with {tasks:,} tasks, "
        f"in {time.monotonic() - started:.0f} s: no invariant broken"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
