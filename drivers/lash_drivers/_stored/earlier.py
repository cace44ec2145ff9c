"""Leaving in the store the records that a session does not need in order to go on.

They are fetched from deep inside whatever first wants them, on its thread. `instead_of_fetching`
lets a thread that holds a session's lock step out of it first: see `guarded.py`.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeGuard
from weakref import WeakSet

from lash_drivers._base.log import log
from lash_drivers._base.waiting import Signal
from lash_drivers.stores import MemoryStore, RecentStore, Saved, Store
from lash_py import SessionNotFound, StoreError, journal

_FEW = 4  # sessions, whose records take less time to fetch than a collection does


class _Detour(threading.local):
    take: Callable[[], None] | None = None


_detour = _Detour()


@contextmanager
def instead_of_fetching(take: Callable[[], None] | None) -> Iterator[None]:
    """On this thread, have `take` called for earlier records. It must read them, or raise."""
    before, _detour.take = _detour.take, take
    try:
        yield
    finally:
        _detour.take = before


class _Earlier:
    """Fetches all of one session's records, once. Whatever may yet need them refers to this."""

    def __init__(self, load: Callable[[str], Saved], session_id: str, nonce: str) -> None:
        self._load = load
        self.session_id = session_id
        self._nonce = nonce
        self._was_fetched = False
        self._records: Sequence[bytes] | None = None

    def _fetch(self) -> Sequence[bytes]:
        saved = self._load(self.session_id)
        if saved.info.nonce != self._nonce:
            raise SessionNotFound(f"the session {self.session_id!r} has been deleted")
        self._was_fetched = True
        return saved.records

    def keep(self) -> None:
        if not self._was_fetched:
            self._records = self._fetch()

    def __call__(self) -> Sequence[bytes]:
        if (take := _detour.take) is None:
            return self._fetch() if self._records is None else self._records
        with instead_of_fetching(None):
            take()
        return ()  # the journal has them by now


class Opener:
    """Opens sessions with only their recent records, where the store can give just those.

    `is_on_loop` says whether the caller is on an event loop that runs the runtime's async code.
    Code there that asks for the rest without awaiting it stops the loop. It would do so on every
    request, so from then on the rest is fetched as each session is opened, and left undecoded.
    """

    def __init__(self, store: Store, is_on_loop: Callable[[], bool]) -> None:
        self._store = store
        self.is_on_loop = is_on_loop
        self._has_stopped_loop = False
        self._recent = store if _can_skip(store) else None
        self._lock = threading.RLock()
        self._unread: WeakSet[_Earlier] = WeakSet()

    def leave_to_parent(self) -> None:
        self._lock = threading.RLock()

    def open(self, session_id: str) -> tuple[Saved, journal.Journal]:
        if self._recent is None or self._has_stopped_loop:
            return open_whole(self._store, session_id)
        saved = self._recent.load_recent(session_id, journal.first_needed)
        earlier = _Earlier(self._load, session_id, saved.info.nonce)
        with self._lock:
            self._unread.add(earlier)
        opened = journal.Journal.open(saved.checkpoint, saved.records, saved.tail, earlier=earlier)
        return saved, opened

    def _load(self, session_id: str) -> Saved:
        if not (self._store.blocking and self.is_on_loop()):
            return self._store.load(session_id)
        if not self._has_stopped_loop:
            self._has_stopped_loop = True
            log.warning(
                "the event loop waits for the earlier history of session %r, so this runtime will "
                "fetch all of each session that it opens. To avoid both, first `await "
                "session.refresh(history=True)`, or in a tool or a hook `await ctx.load_history()`",
                session_id,
            )
        # A store that blocks is promised a thread with no loop. Django's ORM refuses any other.
        loaded: Signal[Saved] = Signal()
        reader = threading.Thread(
            target=loaded.capture, args=(self._store.load, session_id), daemon=True
        )
        try:
            reader.start()
        except RuntimeError:  # it was refused, and those that might come free may need this loop
            return self._store.load(session_id)
        reader.join()
        return loaded.result()

    def close(self) -> None:
        if isinstance(self._store, MemoryStore):  # it can be read once it is closed
            return
        if len(self._unread) > _FEW:
            gc.collect()  # a session that has run is in a cycle, and would seem to be in use
        self.keep(None)

    def keep(self, session_id: str | None) -> None:
        """Fetch what a handle or a history may yet ask for, before its session goes, or all do."""
        with self._lock:
            unread = [each for each in self._unread if session_id in (None, each.session_id)]
        for each in unread:
            try:
                each.keep()
            except SessionNotFound:  # whoever asks will be told
                pass
            except StoreError:  # a store that is away would make each wait out its time-out
                return


def open_whole(store: Store, session_id: str) -> tuple[Saved, journal.Journal]:
    saved = store.load(session_id)
    return saved, journal.Journal.open(saved.checkpoint, saved.records, saved.tail)


def _can_skip(store: Store) -> TypeGuard[RecentStore]:
    """A wrapper or subclass that changes `load`, perhaps to decrypt, must not be gone around."""
    for cls in type(store).__mro__:
        if "load" in vars(cls) or "load_recent" in vars(cls):
            return "load_recent" in vars(cls) and "load" not in getattr(store, "__dict__", ())
    return False
