"""Kill a process at random moments while it runs a busy agent on SQLite, and check what is left.

Usage: python -m tests.soak.kills [--kills N] [--seed N]

The victim appends to a log each side effect that it has, and each commit that the store has
acknowledged. Both must agree with the store once a last process has finished the work.
"""

import argparse
import contextlib
import multiprocessing
import os
import sqlite3
import sys
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path
from random import Random

from lash_drivers import SqliteStore, StoredSession
from lash_drivers.testing import DRIVERS, Driver
from lash_py import effects, events, replay
from lash_py.testing import check_recording
from tests.support.drivers import PATIENCE
from tests.support.workload import answer, busy_agent, run_twice

SESSIONS = 3
KILLS_PER_FILE = 5
# A victim makes some commits, however slow the machine, and is killed some seconds later.
MOST_COMMITS, MOST_SECONDS = 60, 0.01


class Log:
    """Each line is one write, so a kill leaves it whole or absent."""

    def __init__(self, folder):
        self.fd = os.open(folder / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def __call__(self, *words):
        os.write(self.fd, " ".join(map(str, words)).encode() + b"\n")


class LoggingStore(SqliteStore):
    def __init__(self, path, log, on_commit):
        super().__init__(path)
        self.log, self.on_commit = log, on_commit

    def commit(self, lease, commit):
        super().commit(lease, commit)
        for row in commit.rows:
            self.log("commit", lease.session_id, row.index, zlib.crc32(row.entry + row.records))
        self.on_commit()


def work(folder, seed, driver, under_way, endless):
    """Carry on whatever the last process left, and with `endless` keep making more."""
    log = Log(folder)
    store = LoggingStore(folder / "sessions.db", log, under_way.release)
    deps = lambda *_: lambda *act: log("act", *act)  # noqa: E731
    with contextlib.closing(store), contextlib.closing(Driver(driver)) as opened:
        runtime = opened.runtime(busy_agent(seed), store=store, deps=deps)
        runtime.resume_abandoned()
        sessions = [runtime.session(each.id) for each in runtime.sessions(limit=10_000)]
        while True:
            while endless and sum(not each.is_idle for each in sessions) < SESSIONS:
                sessions.append(session := runtime.session(f"s{len(sessions)}"))
                for prompt in "First.", "Second.":
                    session.send(prompt, key=prompt)
            if not (busy := [each for each in sessions if not each.is_idle]) and not endless:
                return
            for session in busy:
                for question in session.questions:
                    session.answer(question.id, answer(question))
                session.wait_idle(timeout=0.002)


def check(folder):
    """Raise unless the store and the log agree, and count what they hold."""
    logged = [line.split() for line in (folder / "log").read_text().splitlines()]
    acts = [tuple(words[1:]) for words in logged if words[0] == "act"]
    assert not run_twice(acts), f"these ran twice: {run_twice(acts)}"
    sums, started, counts = {}, set(), Counter(acts=len(acts))
    with contextlib.closing(SqliteStore(folder / "sessions.db", read_only=True)) as store:
        for info in store.sessions(limit=10_000):
            stored = StoredSession(store, info.id)
            for row in stored.rows():
                sums[info.id, str(row.index)] = str(zlib.crc32(row.entry + row.records))
            check_recording(recording := stored.recording())
            assert replay(recording).divergence is None, f"{info.id} does not replay"
            assert stored.machine.is_idle, f"{info.id} never finished"
            calls = [_call_of(effect) for entry in recording.entries for effect in entry.effects]
            started |= {f"lash-tool:{info.id}:{c.id}:{c.name}" for c in calls if c is not None}
            recoveries = sum(isinstance(e.event, events.Recovered) for e in recording.entries)
            counts += Counter(sessions=1, events=len(recording.entries), recoveries=recoveries)
    lost = [w for w in logged if w[0] == "commit" and sums.get((w[1], w[2])) != w[3]]
    assert not lost, f"these commits were lost: {lost}"
    early = {key for _, key in acts} - started
    assert not early, f"these ran with no commit: {early}"
    with contextlib.closing(sqlite3.connect(folder / "sessions.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
    return counts


def _call_of(effect):
    if isinstance(effect, effects.SpawnTask):
        return effect.task.call
    return effect.call if isinstance(effect, effects.CallTool) else None


def _context():
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")  # a victim then starts with no imports
    context.set_forkserver_preload(
        ["tests.support.workload", "lash_py.testing", "lash_drivers.trio", "lash_drivers.asyncio"]
    )
    return context


def kill_repeatedly(folder, seed, kills):
    """Kill `kills` processes on one file, and then let one more finish their work."""
    context, random = _context(), Random(seed)
    for life in range(kills + 1):
        is_victim, under_way = life < kills, context.Semaphore(0)
        arguments = folder, seed, random.choice(DRIVERS), under_way, is_victim
        process = context.Process(target=work, args=arguments)
        process.start()
        try:
            if is_victim:
                for _ in range(random.randint(1, MOST_COMMITS)):
                    assert under_way.acquire(timeout=3 * PATIENCE), "the victim has stopped"
                process.join(random.uniform(0, MOST_SECONDS))
            else:
                process.join(3 * PATIENCE)
            assert process.exitcode == (None if is_victim else 0), f"exit code {process.exitcode}"
        finally:
            process.kill()
            process.join()
    return check(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    started, counts = time.monotonic(), Counter()
    for seed, done in enumerate(range(0, options.kills, KILLS_PER_FILE), options.seed):
        kills = min(KILLS_PER_FILE, options.kills - done)
        with tempfile.TemporaryDirectory(prefix="soak-") as folder:
            counts += kill_repeatedly(Path(folder), seed, kills) + Counter(kills=kills)
    print(", ".join(f"{kind} {count:,}" for kind, count in counts.most_common()))
    print(f"{time.monotonic() - started:.0f} s: nothing broken, lost, run early or run twice")


if __name__ == "__main__":
    sys.exit(main())
