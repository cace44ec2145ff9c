"""Waking the sessions that are due, for a runtime that keeps nothing for each of them.

The store lists sessions by the time at which they are due. A *look* reads the head of that list,
starts a job for each session whose time has come, and sets the runtime's one timer for the next.
There is a look when that timer fires, and every half second for what other processes have set.

Nothing here decides that an alarm rings. Any number of processes may wake one session: the lease
lets one in, and its commit both rings the alarm and moves the session's place in the list.

A store that has no such list is read through once, and the list is then kept here.

`_lock` guards the timer, the sessions being woken, their retries and that list. The store is never
read under it, since a commit takes it to say when its session is next due.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import cast

from attrs import frozen

from lash_drivers._base.errors import RuntimeClosed
from lash_drivers._base.log import log
from lash_drivers._base.waiting import Io
from lash_drivers._schedulers.protocol import Scheduler
from lash_drivers._sessions.aside import start_at
from lash_drivers._stored.session import StoredSession
from lash_drivers._work import job as jobs
from lash_drivers._work.job import Chore, Job
from lash_drivers.stores import SessionStatus, Store, TimedStore
from lash_drivers.stores._due import DueList
from lash_py import SessionBusy, SessionNotFound, StoreError

MOST_AT_ONCE = 16
"""How many sessions are being opened at one time. Their turns then run like any others."""

_PAGE = 2 * MOST_AT_ONCE
_FIRST_DELAY, _LONGEST_DELAY = 0.5, 60.0

Due = tuple[float, str]


@frozen
class _Retry:
    """A session that has been tried for the time `at`, in case it is still listed for that."""

    at: float
    delay: float
    next_try: float

    def is_stale(self, now: float) -> bool:
        # A failing session may wait long for a place. Were its delay forgotten meanwhile, it would
        # never back off, and those at the head of the list would keep the rest from being woken.
        return now >= self.next_try + (_LONGEST_DELAY if self.delay > _FIRST_DELAY else self.delay)


class Waker:
    """Any thread may call it.

    - `wake`: a method that opens a session and rings its alarm. It is held weakly, so that a
      timer does not keep a runtime alive.
    - `attended`: lists the sessions that are at work or awaited here.
    - `wakes_all`: whether to wake the rest of the store's, too.
    """

    def __init__(
        self,
        store: Store,
        scheduler: Scheduler,
        wake: Callable[[Io, str], Awaitable[object]],
        attended: Callable[[], list[Due]],
        *,
        wakes_all: bool,
    ) -> None:
        self._store = store
        self._timed = store if isinstance(store, TimedStore) else None
        self._scheduler = scheduler
        self._wake = weakref.WeakMethod(wake)
        self._attended = attended
        self._wakes_all = wakes_all
        self._lock = threading.RLock()
        self._timer: Job[Chore] | None = None
        self._waking: set[str] = set()
        self._is_behind = False  # more are due than are being woken
        self._retries: dict[str, _Retry] = {}
        # For a store that is no `TimedStore`:
        self._known = DueList()
        self._read: dict[str, tuple[str, int]] | None = None  # each session's nonce and head

    def expect(self, session_id: str, at: float | None) -> None:
        """Take note of the time that a session has just committed, or been found to have."""
        with self._lock:
            if self._timed is None:
                self._known.set(session_id, at if self._wakes_all else None)
            if at is not None:
                self._set_timer(at)

    def look(self) -> None:
        """Start to wake the sessions that are due. It blocks on the store."""
        now = self._scheduler.now()
        if self._wakes_all:
            if self._timed is None and self._read is None:
                self._read_through()
            self._start_on(self._listed(), now)
        if not (self._wakes_all and self._timed):
            self._start_on(iter(sorted(self._attended())), now)
        with self._lock:  # these are no longer listed
            self._retries = {k: each for k, each in self._retries.items() if not each.is_stale(now)}

    def overdue(self, now: float, after: Due | None) -> list[Due]:
        """List a page of the sessions that are due by `now`. It blocks on the store."""
        if self._timed is None and after is None:
            self._read_through()
        return [each for each in self._page(after) if each[0] <= now]

    # The list

    def _page(self, after: Due | None) -> list[Due]:
        if self._timed is not None:
            return list(self._timed.due(after=after, limit=_PAGE))
        with self._lock:
            return self._known.page(after, _PAGE)

    def _listed(self) -> Iterator[Due]:
        yield from (page := self._page(None))
        while len(page) == _PAGE:
            yield from (page := self._page(page[-1]))

    def _read_through(self) -> None:
        """Open each waiting session that has changed since it was last read, for its time."""
        before, read, after = self._read or {}, {}, None
        while page := self._store.sessions(status=SessionStatus.WAITING, after=after):
            for info in page:
                read[info.id] = info.nonce, info.head
                if info.head and read[info.id] != before.get(info.id):  # a new fork is not due
                    self._learn(info.id)
            after = page[-1].id
        if not self._wakes_all:  # or else each is taken off the list when it is woken
            for session_id in before.keys() - read.keys():
                self.expect(session_id, None)
        self._read = read

    def _learn(self, session_id: str) -> None:
        try:
            at = StoredSession(self._store, session_id).machine.due_at
        except StoreError as error:
            log.warning("could not read when the session %r is due: %s", session_id, error)
            return
        with self._lock:
            # A commit here may have overtaken the reading, and to wake too early does no harm.
            known = self._known.get(session_id)
            if not self._wakes_all or known is None or (at is not None and at < known):
                self._known.set(session_id, at)

    # The jobs

    def _start_on(self, listed: Iterator[Due], now: float) -> None:
        for at, session_id in listed:
            with self._lock:
                retry = self._retries.get(session_id)
                if at > now:
                    self._set_timer(at)
                    return
                if len(self._waking) >= MOST_AT_ONCE:
                    self._is_behind = True
                    return
                if retry is not None and retry.at == at and now < retry.next_try:
                    self._set_timer(retry.next_try)
                elif session_id not in self._waking:
                    self._waking.add(session_id)
                    start_at(self._scheduler, partial(self._wake_one, session_id, at), now)

    def _set_timer(self, at: float) -> None:
        if (timer := self._timer) is None or at < cast(float, timer.deadline):
            self._timer = start_at(self._scheduler, self._on_timer, at)
            if timer is not None:
                timer.stop.set()

    async def _on_timer(self, job: Job[Chore], io: Io) -> None:
        with self._lock:
            if self._timer is job:
                self._timer = None
        with suppress(StoreError):  # the poller's next look reports it
            if self._store.blocking:
                await io.blocking(self.look)
            else:
                self.look()

    async def _wake_one(self, session_id: str, at: float, job: Job[Chore], io: Io) -> None:
        jobs.current.set(None)  # the user's code that opens a session is part of no job
        delay = _FIRST_DELAY
        try:
            if (wake := self._wake()) is not None:
                await wake(io, session_id)
        except RuntimeClosed:
            return
        except SessionNotFound:
            self.expect(session_id, None)
        except SessionBusy:
            pass  # its holder rings it, unless that has died
        except BaseException as error:  # even `SystemExit`, or it would keep its place for good
            if io.is_interrupt(error):
                with self._lock:
                    self._waking.discard(session_id)
                raise
            last = self._retries.get(session_id)
            delay = min(2 * (last.delay if last and last.at == at else delay), _LONGEST_DELAY)
            log.exception("could not wake the session %r; trying again in %g s", session_id, delay)
        self._end(session_id, at, delay)

    def _end(self, session_id: str, at: float, delay: float) -> None:
        now = self._scheduler.now()
        with self._lock:
            self._waking.discard(session_id)
            self._retries[session_id] = _Retry(at, delay, now + delay)
            # Its next time may have come, and been passed over, while it was being woken.
            if not self._is_behind or len(self._waking) <= MOST_AT_ONCE // 2:
                self._is_behind = False
                self._set_timer(now)
