"""A stored session whose machine any thread may read, while one thread changes it.

`lock` guards the machine. An event loop takes it, so it is never held while the store is waited
for. But a session that was opened from a recap may want its earlier records at any point, with the
lock held. So:

- A reading is given up, and is made again once they have been read.
- An event cannot be, so it is *paused*, and the lock is let go. Threads that want the machine wait
  for the event to end, and deltas and progress are postponed until then. A loop cannot wait, and
  its jobs read the machine as the event has left it so far. An old key and a rewind from the inbox
  pause before they have changed anything. A caller here has the records read before its event.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from lash_drivers._stored.earlier import Opener, instead_of_fetching, open_whole
from lash_drivers._stored.session import StoredSession
from lash_drivers.stores import Row, Saved, Store
from lash_py import Machine, journal

T = TypeVar("T")


class _Unread(BaseException):
    """Ends a reading that wants the earlier records. Nothing on its way may take it for a fault."""


def _give_up() -> None:
    raise _Unread


class GuardedSession(StoredSession):
    """It reads nothing as it is made. With an `opener`, it leaves earlier records in the store."""

    def __init__(self, store: Store, session_id: str, opener: Opener | None) -> None:
        self.store, self.id = store, session_id
        self._opener = opener
        self.lock = threading.RLock()
        self.shown: journal.View | None = None
        """The session as of its last commit, for as long as the machine is ahead of that."""
        self.is_paused = False
        self._pause = threading.RLock()  # held from an event's pause to its end
        self._postponed: list[Callable[[], None]] = []
        self._has_unread = self._wants_earlier = False

    def _unlock_in_child(self) -> bool:
        """After a fork, make the locks anew, and say whether no thread was in mid-event."""
        is_whole = not self.is_paused and self.lock.acquire(blocking=False)
        self.lock, self._pause = threading.RLock(), threading.RLock()
        self.is_paused, self._postponed = False, []
        return is_whole

    def _read(self) -> tuple[Saved, journal.Journal]:
        if self._opener and not self._wants_earlier:
            return self._opener.open(self.id)
        saved, opened = open_whole(self.store, self.id)
        if self._wants_earlier:
            opened.read_earlier()
        return saved, opened

    def _adopt(self, opened: journal.Journal, metadata: dict[str, Any]) -> None:
        with self.lock:
            super()._adopt(opened, metadata)
            self.shown = None
            self._has_unread = bool(self._opener) and self.store.blocking and opened.is_from_recap

    def _replay(self, rows: Sequence[Row]) -> bool:
        self.shown = self._journal.view()  # it stands until a spoilt machine is replaced
        if matched := self._pausing(super()._replay, rows):
            self.shown = None
        return matched

    # Reading

    @property
    def latest(self) -> Machine:
        """The machine, for running work. After a failed commit it is one event ahead."""
        return self.machine if self.shown is None else self._journal.machine

    def look(self, fn: Callable[[Machine], T]) -> T:
        """Read from `latest`. `fn` may be called twice."""
        with self.lock:
            if not (self._has_unread or self._stale or self.is_paused):
                return fn(self._journal.machine)
        return self._look_with_care(lambda: fn(self.latest), in_a_pause=self._is_on_loop())

    def see(self, fn: Callable[[Machine | journal.View], T]) -> T:
        """Do as `look`, but at nothing that has not been committed."""
        return self._look_with_care(lambda: fn(self.shown or self.machine), in_a_pause=True)

    def _look_with_care(self, read: Callable[[], T], *, in_a_pause: bool) -> T:
        while True:
            with contextlib.suppress(_Unread):
                with self.lock:
                    if in_a_pause or not self.is_paused:
                        if not self._has_unread:
                            return read()
                        with instead_of_fetching(_give_up):
                            return read()
                with self._pause:  # if it is paused even so, a signal handler has got in above it
                    in_a_pause = self.is_paused
                continue
            self.read_earlier()

    def _is_on_loop(self) -> bool:
        return self._opener is not None and self._opener.is_on_loop()

    def is_old_key(self, key: str) -> bool:
        """Say whether a key's result is among earlier records that nothing has read yet."""
        if not self._has_unread:
            return False
        with self.lock, instead_of_fetching(_give_up):
            try:
                if not self.is_paused:  # or else they are being read
                    self._journal.machine.result(key)
            except _Unread:
                return True
        return False

    def read_earlier(self) -> None:
        """Read what a recap has left out, with no lock, and from now on open the session whole."""
        (book := self._journal).read_earlier()
        with self.lock:
            self._wants_earlier = True
            self._has_unread &= book is not self._journal

    # Changing

    def postpone(self, fn: Callable[..., None], *args: Any) -> None:
        """Have `fn` called under `lock`, once the event that `is_paused` has ended."""
        self._postponed.append(partial(fn, *args))

    def _pausing(self, fn: Callable[..., T], *args: Any) -> T:
        """Change the machine. The caller holds `lock`, which is let go for any earlier records."""
        if not self._has_unread:
            return fn(*args)
        try:
            with instead_of_fetching(self._read_in_a_pause):
                return fn(*args)
        finally:
            if self.is_paused:
                postponed, self.is_paused, self._postponed = self._postponed, False, []
                self._pause.release()
                for call in postponed:
                    call()

    def _read_in_a_pause(self) -> None:
        if not self.is_paused:
            self._pause.acquire()
            self.is_paused = True
        self.lock.release()
        try:
            self.read_earlier()
        finally:
            self.lock.acquire()
