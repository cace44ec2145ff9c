"""Threads, and what happens when the system refuses one.

They are daemons, so that a hung tool keeps no process alive. All pools draw on the same idle
threads, under one lock, and no code of a caller's runs under it.

A refusal is no error. The work stays queued, its pool is *starved*, and three things end that:

- A thread that finishes takes the work of starved pools before its own pool's.
- `retry` tries the system again. Each scheduler calls it from time to time.
- If every working thread is waiting for other work, none will finish. Then one of them, a *spare*,
  runs queued work inside its wait. It cannot go on until that ends, so it takes what waits for
  nothing if there is any, and otherwise its own session's newest, which is likely what it needs.
"""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context
from enum import IntEnum
from typing import Any, TypeAlias

from attrs import frozen

from lash_drivers._base.forks import ForkAware
from lash_drivers._base.log import log
from lash_drivers._work.job import Job
from lash_py import effects

Gate: TypeAlias = "queue.SimpleQueue[_Errand | None]"
_Errand: TypeAlias = "tuple[Pool, Callable[[], object]]"

RETRY_SECONDS = 0.1
_IDLE_SECONDS = 10.0
_MOST_NESTED = 4  # waits, beyond which a spare takes no other session's work that may wait too


class Need(IntEnum):
    """What a pool's work is like. When threads are short, a lower one comes first."""

    RESIDENT = 0  # it keeps its thread until closing, so no spare can take it
    BRIEF = 1  # the library's own, which waits for no other work
    LEAF = 2  # it may be slow, but waits for no other work either
    ANY = 3


@frozen
class Waiter:
    """A job whose thread is waiting. It `is_stuck` if only other jobs can end that."""

    owner: object
    is_stuck: Callable[[], bool]
    depth: int = 0


class Pool:
    """Work for threads, which are made as they are needed, up to `limit` at once."""

    def __init__(self, limit: int | None = None, need: Need = Need.ANY) -> None:
        self.limit = limit
        self.need = need
        self.queue: deque[tuple[Callable[[], object], object]] = deque()
        self.working = 0
        self.is_closed = False
        self.era = threads.era

    @property
    def has_work(self) -> bool:
        return bool(self.queue) and (self.limit is None or self.working < self.limit)

    def run(self, fn: Callable[[], object], owner: object = None) -> None:
        threads.submit(self, fn, owner)

    def close(self) -> None:
        """End the threads that this pool has left idle. Work that comes later still runs."""
        threads.close(self)


class _Threads(ForkAware):
    def __init__(self) -> None:
        self.era = 0  # the forks so far: a pool's queue from an earlier era is its parent's
        self._reset()
        self._watch_forks()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[Gate, tuple[threading.Thread, Pool]] = {}
        self._spares: dict[Gate, Waiter | None] = {}  # None for a user's own thread
        self._busy = 0  # errands under way, residents aside
        self._buried = 0  # those of them that are waiting beneath another
        self._nested = threading.local()
        self.starved: dict[Pool, None] = {}

    def _after_fork(self, *, child: bool) -> None:
        if child:
            self.era += 1
            self._reset()

    def submit(self, pool: Pool, fn: Callable[[], object], owner: object) -> None:
        with self._lock:
            if pool.era != self.era:
                pool.queue, pool.working, pool.era = deque(), 0, self.era
            pool.queue.append((fn, owner))
            self._dispatch(pool)

    def retry(self) -> None:
        if self.starved:
            with self._lock:
                self._dispatch(None)

    def _dispatch(self, pool: Pool | None) -> None:
        if not self.starved and (pool is None or self._staff(pool)):
            return
        if pool is not None:
            self.starved[pool] = None
        for each in sorted(self.starved, key=lambda each: each.need):
            if self._staff(each) or self._lend_spare(each):
                del self.starved[each]

    def _staff(self, pool: Pool) -> bool:
        """Find threads for a pool's work, and say whether there were enough."""
        while pool.has_work:
            if self._idle:
                gate = self._idle.popitem()[0]
            else:
                gate = queue.SimpleQueue()
                try:
                    threading.Thread(
                        target=self._work, args=(gate,), name="lash-py", daemon=True
                    ).start()
                except (RuntimeError, MemoryError):
                    return False
            self._hand(gate, pool, pool.queue.popleft()[0])
        return True

    def _lend_spare(self, pool: Pool) -> bool:
        """If no thread is going to finish, give a waiting one some work. Say if none is left."""
        spares = {gate: x for gate, x in self._spares.copy().items() if gate.empty()}
        is_brief = pool.need is Need.BRIEF  # it delays no spare for long, so any job's will do
        jobs = {gate: x for gate, x in spares.items() if x and (is_brief or x.is_stuck())}
        will_finish = len(jobs) + self._buried < self._busy
        if pool.need is Need.RESIDENT or (will_finish and not (is_brief and jobs)):
            return False
        gates = list(jobs) or [gate for gate, waiter in spares.items() if waiter is None]
        place = len(pool.queue) - 1
        if jobs and pool.need is Need.ANY:
            by_owner = {waiter.owner: gate for gate, waiter in jobs.items()}
            own = (n for n in range(place, -1, -1) if pool.queue[n][1] in by_owner)
            place = next(own, place)
            gate = by_owner.get(pool.queue[place][1])
            gates = [gate] if gate else [g for g, x in jobs.items() if x.depth < _MOST_NESTED]
        for gate in reversed(gates):
            if self._spares.pop(gate, False) is not False:
                self._buried += bool(jobs)
                self._hand(gate, pool, pool.queue[place][0])
                del pool.queue[place]
                break
        return not pool.has_work

    def _hand(self, gate: Gate, pool: Pool, fn: Callable[[], object]) -> None:
        pool.working += 1
        self._busy += pool.need is not Need.RESIDENT
        gate.put((pool, fn))

    def help_out(self) -> None:
        """Do starved pools' work on a thread of somebody else's, for as long as there is any."""
        gate: Gate = queue.SimpleQueue()
        while self._take_starved(gate) and (errand := gate.get()):
            self._run_nested(errand, 0, buries=False)

    def _take_starved(self, gate: Gate) -> bool:
        with self._lock:
            for pool in sorted(self.starved, key=lambda each: each.need):
                if pool.need is not Need.RESIDENT and pool.has_work:
                    self._hand(gate, pool, pool.queue.popleft()[0])
                    return True
            return False

    def _work(self, gate: Gate) -> None:
        me, era = threading.current_thread(), self.era
        while errand := self._next(gate):
            pool = errand[0]
            _attempt(errand[1])
            del errand  # an idle thread must keep no session alive
            if era != self.era:  # the errand forked, and this is the child
                return
            with self._lock:
                self._idle[gate] = me, pool
                self._finish(pool)
                if pool.is_closed and gate in self._idle:
                    del self._idle[gate]
                    return

    def _next(self, gate: Gate) -> _Errand | None:
        try:
            return gate.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with self._lock:  # work may have been handed over just as the time ran out
                self._idle.pop(gate, None)
                return None if gate.empty() else gate.get()

    def _finish(self, pool: Pool) -> None:
        pool.working -= 1
        self._busy -= pool.need is not Need.RESIDENT
        self._dispatch(pool)

    @property
    def depth(self) -> int:
        """How many waits this thread's work is nested in."""
        return getattr(self._nested, "depth", 0)

    def wait_as_spare(self, gate: Gate, waiter: Waiter | None) -> None:
        """Block until `gate` is given None."""
        # On Windows only a timed wait sees Ctrl-C. Workers must not poll: a thousand of them
        # waking together would leave no time for any work.
        timeout = 0.5 if threading.get_ident() == threading.main_thread().ident else None
        while True:
            self._spares[gate] = waiter
            got: list[Any] = []
            try:
                if self.starved:
                    self.retry()
                got.append(gate.get(timeout=timeout))
            except queue.Empty:
                pass
            finally:
                if self._spares.pop(gate, False) is False:
                    while not any(got):  # an errand is on its way
                        got.append(gate.get())
                    errand = next(filter(None, got))
                    self._run_nested(errand, self.depth, buries=waiter is not None)
            if None in got:
                return

    def _run_nested(self, errand: _Errand, depth: int, *, buries: bool) -> None:
        self._nested.depth = depth + 1
        try:
            Context().run(_attempt, errand[1])
        finally:
            self._nested.depth = depth
            with self._lock:
                self._buried -= buries
                self._finish(errand[0])

    def close(self, pool: Pool) -> None:
        with self._lock:
            pool.is_closed = True
            idle = {gate: thread for gate, (thread, last) in self._idle.items() if last is pool}
            for gate in idle:
                del self._idle[gate]
        for gate, thread in idle.items():
            gate.put(None)
            thread.join()


def _attempt(fn: Callable[[], object]) -> None:
    try:
        fn()
    except BaseException:
        log.exception("a worker failed")


threads = _Threads()


class JobPools:
    """Threads for jobs. A model waits for no other job, so it has a pool of its own."""

    def __init__(self) -> None:
        self._models, self._others = Pool(need=Need.LEAF), Pool()

    def run(self, fn: Callable[[], object], job: Job | None) -> None:
        is_model = job is not None and type(job.effect) is effects.CallModel
        (self._models if is_model else self._others).run(fn, job and job.session)

    def close(self) -> None:
        self._models.close()
        self._others.close()


class Resident:
    """One long piece of work with a thread to itself, which it gets before any job does."""

    def __init__(self, name: str, fn: Callable[[], object]) -> None:
        self._thread: threading.Thread | None = None
        pool = Pool(need=Need.RESIDENT)
        pool.is_closed = True  # so that the thread ends with the work
        self._has_ended = threading.Event()

        def run() -> None:
            thread = self._thread = threading.current_thread()
            thread.name = f"lash-py {name}"
            try:
                fn()
            finally:
                thread.name = "lash-py"
                self._has_ended.set()

        pool.run(run)
        self._pool = pool

    def join(self, timeout: float | None = None) -> None:
        """Wait for the work, which has been told to end, unless it never got its thread."""
        if self._pool.queue or self._thread is threading.current_thread():
            return
        if self._has_ended.wait(timeout) and self._thread and not threads.starved:
            self._thread.join(RETRY_SECONDS)
