"""Stress the sync driver: many sessions, meddled with from other threads, switching very often.

Usage: python -m tests.soak.threads [--rounds N] [--seed FIRST]
"""

import argparse
import contextlib
import logging
import sys
import tempfile
import threading
import time
from collections import Counter
from logging.handlers import BufferingHandler
from pathlib import Path
from random import Random

from lash_drivers import MemoryStore, StoredSession
from lash_drivers.sync import Runtime
from lash_py import LimitError, TurnFailed, effects, events, replay
from lash_py.testing import check_recording
from tests.support.drivers import PATIENCE, start
from tests.support.workload import answer, busy_agent, run_twice


@contextlib.contextmanager
def switching_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


@contextlib.contextmanager
def nothing_logged():
    """A worker's exception reaches no caller, only the log."""
    handler, logger = BufferingHandler(sys.maxsize), logging.getLogger("lash_drivers")
    handler.setLevel(logging.ERROR)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
    assert not handler.buffer, logging.Formatter().format(handler.buffer[0])


def converse(session):
    """Give each key's result, and the indexes of the steps that were streamed."""
    results = {}
    for key in "first", "second":
        try:
            with session.stream(key, key=key) as steps:
                indexes = [step.index for step in steps if step.index is not None]
            assert not indexes or indexes == list(range(indexes[0], indexes[-1] + 1)), indexes
            results[key] = steps.result
        except TurnFailed as failure:
            results[key] = failure.result
    return results


def meddle(runtime, ids, random, over):
    """Give the session and the key of each prompt that was sent."""
    sent = []
    while not over.wait(random.uniform(0, 0.004)):
        session = runtime.session(random.choice(ids))
        for question in session.questions:
            session.answer(question.id, answer(question))
        move = random.randrange(20) if len(sent) < 2 * len(ids) else None
        if move == 0:
            session.cancel(keep_tasks=random.random() < 0.5)
        elif move == 1 and session.tasks:
            session.cancel_task(random.choice(session.tasks).id)
        elif move == 2:
            with contextlib.suppress(LimitError):
                session.trigger("News.")
        elif move in (3, 4, 5):
            sent.append((session.id, f"steer-{random.random()}"))
            session.send("Rather this.", steer=True, key=sent[-1][1])
    return sent


def settle(session):
    deadline = time.monotonic() + 3 * PATIENCE
    while not session.wait_idle(timeout=0.01):
        assert time.monotonic() < deadline, f"{session.id} is stuck"
        for question in session.questions:
            session.answer(question.id, answer(question))


def stress(seed, *, sessions, store=None, workers=None):
    """Run one round, check every session, and count the events by kind."""
    acts, over, ids = [], threading.Event(), [f"s{number}" for number in range(sessions)]
    deps = lambda *_: lambda *act: acts.append(act)  # noqa: E731
    runtime = Runtime(busy_agent(seed), store=store, deps=deps, workers=workers, cache=2)
    with nothing_logged(), runtime:
        with switching_often():
            callers = [start(converse, runtime.session(each)) for each in ids]
            meddlers = [start(meddle, runtime, ids, Random(f"{seed} {n}"), over) for n in range(3)]
            try:
                results = [each.result(3 * PATIENCE) for each in callers]
            finally:
                over.set()
            sent = [prompt for each in meddlers for prompt in each.result(PATIENCE)]
            for each in ids:
                settle(runtime.session(each))
        counts = Counter(sessions=sessions)
        for session_id, given in zip(ids, results, strict=True):
            stored = StoredSession(runtime.store, session_id)
            check_recording(recording := stored.recording())
            assert replay(recording).divergence is None
            assert stored.machine.messages == runtime.session(session_id).messages
            returned = {
                key: effect.result
                for entry in recording.entries
                for effect in entry.effects
                if isinstance(effect, effects.Return)
                for key in effect.keys
            }
            assert given.items() <= returned.items(), "a caller got a result that is not its own"
            assert {key for to, key in sent if to == session_id} <= returned.keys()
            assert not any(isinstance(each.event, events.Recovered) for each in recording.entries)
            counts.update(type(each.event).__name__ for each in recording.entries)
    assert not run_twice(acts)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0, help="the first round's seed")
    options = parser.parse_args()
    started, counts = time.monotonic(), Counter()
    for seed in range(options.seed, options.seed + options.rounds):
        random = Random(seed)
        with tempfile.TemporaryDirectory(prefix="soak-") as folder:
            store = random.choice([None, MemoryStore(), Path(folder) / "sessions.db"])
            counts += stress(seed, sessions=16, store=store, workers=random.choice([None, 1, 4]))
    sessions = counts.pop("sessions")
    print(", ".join(f"{kind} {count:,}" for kind, count in counts.most_common()))
    print(
        f"{counts.total():,} events in {sessions:,} sessions, "
        f"in {time.monotonic() - started:.0f} s: no invariant broken"
    )


if __name__ == "__main__":
    sys.exit(main())
