"""A connection to a SQLite store that stays sound when the process loses SQLite's locks.

SQLite takes POSIX locks, and a process loses those whenever any of its code closes the file: a
tool that searches the folder is enough. Other processes then take themselves to be alone. So on
Linux, a connection doubles the locks that matter with locks of its own open files. They are on
the bytes that SQLite's file format names, so every other program's SQLite heeds them.

| While it | it holds            | or else another process could                                  |
|----------|---------------------|----------------------------------------------------------------|
| is open  | SHARED, ATTACHED    | remove the log, or empty its index, as the last or first user  |
| writes   | WRITER, CHECKPOINT  | write over the same part of the log                            |
| folds    | WRITER              | restart the log while it is being copied into the file         |
| rereads  | FILE_READER         | copy newer pages into the file, under the reader               |

These locks also exclude this process's own SQLite, which shapes the rest:

- WRITER can be doubled only once SQLite has it, by making SQLite's lock a shared one and sharing
  it. If the log's header is the same afterwards as before, nobody wrote in between.
- Shared locks do not exclude each other, so writing and folding also take TURN, a byte of our own.
- SQLite can neither fold the log in after a commit nor remove it on closing. That is done here.
- A read takes no lock at first, which would starve the folding. It is repeated if pages moved.

No write here ever overlaps a checkpoint, whoever runs the other. That overlap is what SQLite's
WAL-reset fault needs (wal.html, "The WAL-Reset Bug").

Nothing here waits for a lock. It raises `Busy`, and the caller sleeps where a fork can pass.
"""

from __future__ import annotations

import errno
import os
import sqlite3
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from lash_drivers._base.forks import ForkAware
from lash_drivers.stores import _byte_locks as locks
from lash_drivers.stores._database import Connection
from lash_drivers.stores._sqlite_pages import zero_gaps
from lash_py import StoreError

T = TypeVar("T")

_PENDING, _SHARED = (0x4000_0000, 512), (0x4000_0002, 510)  # in the file; the first spans both
_TURN, _WRITER, _FILE_READER, _ATTACHED = 119, 120, 123, 128  # in the -shm
_HEADER = struct.Struct("=8xI4xII8x8s56xI28xI")

_FOLD_AT = 1000  # pages in the log, as SQLite has it
_LOG_BYTES = 16 << 20  # what the log shrinks back to after a very large commit
_LOG_RESERVE = 256 << 10


class Busy(sqlite3.OperationalError):
    """Another connection is in the way, for now."""

    sqlite_errorcode = sqlite3.SQLITE_BUSY

    def __init__(self) -> None:
        super().__init__("database is locked")


def is_busy(error: Exception) -> bool:
    """Whether another connection's lock was the cause."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def is_full(error: BaseException | None) -> bool:
    """Whether a file could not grow. SQLite reports a quota or a size limit as a failed write."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    code = getattr(error, "sqlite_errorcode", 0)
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


def connect(path: str, access: str) -> sqlite3.Connection:
    """Open an existing file, with `access` as the query of its URI."""
    uri = Path(path).as_uri()
    if not uri.startswith("file:///"):  # SQLite wants a Windows share's host as part of the path
        uri = uri.replace("file://", "file:////", 1)
    return sqlite3.connect(
        f"{uri}?{access}", uri=True, timeout=0, isolation_level=None, check_same_thread=False
    )


def pragma(db: Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchall()[0][0])


class _Log(NamedTuple):
    """From the header of the log's index. `salt` changes each time that the log restarts."""

    commits: int
    frames: int
    file_pages: int
    salt: bytes
    folded: int
    folding: int


class _Descriptors(ForkAware):
    """The process's descriptors of stores' files.

    To close one would drop the locks of a connection that the program has opened itself. So they
    are put by for the next user, and closed when the store has no index, and hence no connection.
    """

    def __init__(self) -> None:
        self.inherited: set[str] = set()
        self._all: set[int] = set()
        self._spare: dict[int, tuple[str, int]] = {}
        self._watch_forks()

    def open(self, path: str, flags: int) -> int:
        for fd, (_, its_flags) in self._spare.copy().items():
            with suppress(OSError):
                fits = its_flags == flags and os.path.samestat(os.fstat(fd), os.stat(path))
                if fits and self._spare.pop(fd, None) is not None:
                    return fd
        self._all.add(fd := os.open(path, flags))
        return fd

    def put_by(self, fd: int, store: str, flags: int) -> None:
        self._spare[fd] = store, flags
        for each, (its_store, _) in self._spare.copy().items():
            with suppress(OSError):
                unused = not os.path.exists(its_store + "-shm") or not os.fstat(each).st_nlink
                if unused and self._spare.pop(each, None) is not None:
                    self._all.discard(each)
                    os.close(each)

    def _after_fork(self, *, child: bool) -> None:
        if child:
            self._spare.clear()
            while self._all:
                os.close(self._all.pop())


_process = _Descriptors()


class Link:
    """A connection, which opens on first use. This one leaves all locking to SQLite."""

    def __init__(self, path: str, access: str, *settings: str) -> None:
        if path in _process.inherited:
            raise StoreError(
                f"this process cannot use {path}: it was forked during a transaction that had "
                "stalled, and SQLite's state cannot be carried across a fork"
            )
        self._path = path
        self._access = access
        self._settings = (
            *settings,
            "fullfsync = ON",  # on macOS a plain fsync stops at the drive's cache
            f"journal_size_limit = {_LOG_BYTES}",
        )
        self._db: sqlite3.Connection | None = None
        self._ready = False

    def read(self, work: Callable[[Connection], T], *, snapshot: bool = False) -> T:
        db = self._open()
        if not snapshot:
            return work(db)
        db.execute("BEGIN")
        result = work(db)
        db.execute("COMMIT")
        return result

    def write(self, work: Callable[[Connection], T]) -> T:
        db = self._open()
        db.execute("BEGIN IMMEDIATE")
        result = work(db)
        db.execute("COMMIT")
        return result

    def fold(self) -> None:
        """Copy all of the log into the file, so that the next write starts the log again."""
        [(busy, frames, folded)] = self._open().execute("PRAGMA wal_checkpoint").fetchall()
        if busy or folded < frames:
            raise Busy

    def empty_log(self) -> None:
        """Leave nothing in the log of what has been written."""
        if pragma(self._open(), "wal_checkpoint(TRUNCATE)"):
            raise Busy

    def recover(self) -> bool:
        if self._db is None or not self._ready:
            return False
        try:
            self._db.rollback()
        except sqlite3.Error:
            return False
        return True

    def disown(self) -> None:
        # SQLite's record of the process's locks is shared by all connections to the file.
        _process.inherited.add(self._path)

    def close(self) -> None:
        self._ready = False
        if self._db is not None:
            self._db.close()
            self._db = None

    def _open(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = connect(self._path, self._access)
            for setting in self._settings:
                self._db.execute(f"PRAGMA {setting}").fetchall()
            self._ready = True
        return self._db


class _GuardedLink(Link):
    """A connection with locks of its own. After a failure, `recover` lets go of them."""

    _file: int | None = None
    _index: int | None = None

    def read(self, work: Callable[[Connection], T], *, snapshot: bool = False) -> T:
        db = self._open()
        if self._index is None:
            return super().read(work, snapshot=snapshot)
        before = self._log()
        try:
            result = super().read(work, snapshot=snapshot)
            if not self._moved(before):
                return result
        except Exception:
            if not self._moved(before):
                raise
            db.rollback()
        _need(locks.share(self._index, _FILE_READER))
        db.execute("PRAGMA shrink_memory")  # forget the pages that were read
        result = super().read(work, snapshot=snapshot)
        self._let_go()
        return result

    def write(self, work: Callable[[Connection], T]) -> T:
        self._open()
        if self._index is None:
            return super().write(work)
        result, before = self._commit(work)
        self._let_go()
        if before.frames >= _FOLD_AT and self._log().frames >= _FOLD_AT:
            with suppress(sqlite3.Error, OSError):
                self.fold()
            self._let_go()
        return result

    def fold(self) -> None:
        self._open()
        if self._index is None:
            return super().fold()
        self._fold()
        return self._let_go()

    def empty_log(self) -> None:
        db = self._open()
        if self._index is None:
            return super().empty_log()
        # A checkpoint that truncates relies on SQLite's locks. A write that restarts the log
        # with no room allowed has the same effect, under ours.
        self._fold()
        locks.unlock(self._index, _WRITER)
        try:
            db.execute("PRAGMA journal_size_limit = 0").fetchall()
            _, before = self._commit(_touch)
        finally:
            db.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}").fetchall()
        restarted = not before.frames or self._log().salt != before.salt
        self._reserve_log()
        self._let_go()
        return _need(restarted)

    def recover(self) -> bool:
        fit = super().recover()
        if fit:
            self._let_go()
        return fit

    def close(self) -> None:
        tidy = self._index is not None and self._access == "mode=rw"
        if tidy and self.recover():
            with suppress(sqlite3.Error, OSError):
                self.fold()
        if self._file is not None and self._index is None:
            locks.unlock(self._file, *_PENDING)  # it never opened, so SQLite must tidy up
        super().close()
        if self._file is not None and tidy and locks.lock(self._file, *_PENDING):
            with suppress(OSError, struct.error):  # no other connection is open, or can open
                if (log := self._log()).folded == log.frames and os.fstat(self._file).st_nlink:
                    os.unlink(self._path + "-shm")
                    os.unlink(self._path + "-wal")
        for fd in (self._index, self._file):
            if fd is not None:
                locks.unlock(fd, 0, 0)
        index, file, self._index, self._file = self._index, self._file, None, None
        if index is not None:
            _process.put_by(index, self._path, self._flags())
        if file is not None:
            _process.put_by(file, self._path, self._flags())

    def _flags(self) -> int:
        return os.O_RDWR if self._access == "mode=rw" else os.O_RDONLY

    def _open(self) -> sqlite3.Connection:
        if self._db is not None:
            return self._db
        self._file = _process.open(self._path, self._flags())
        _need(locks.share(self._file, *_SHARED))
        db = super()._open()
        self._ready = False
        pragma(db, "user_version")  # the first read opens the log
        if db.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
            self._index = _process.open(self._path + "-shm", self._flags())
            _need(locks.share(self._index, _ATTACHED))
            db.execute("PRAGMA wal_autocheckpoint = 0").fetchall()
        else:
            locks.unlock(self._file, *_SHARED)
        self._ready = True
        return db

    def _commit(self, work: Callable[[Connection], T]) -> tuple[T, _Log]:
        """Write, and keep the locks. Also give the log as it was before."""
        db, index, file = self._open(), self._index, self._file
        assert index is not None
        assert file is not None
        _need(locks.lock(index, _TURN))
        before = self._log()
        try:
            db.execute("BEGIN IMMEDIATE")
            _need(locks.downgrade(index, _WRITER) and locks.share(index, _WRITER, 2))
            _need(self._log() == before)
        except BaseException:
            # Nothing is written yet. A rollback would trust the lock: it would trim the index
            # under another writer, and take up the new header while keeping its stale pages.
            db.commit()
            raise
        if before.frames <= 1 or before.folded == before.frames:
            self._reserve_log()
        result = work(db)
        # With room in the file for all that is in the log, a full disk cannot stop the folding.
        if (pages := pragma(db, "page_count")) > before.file_pages:
            size, wanted = os.fstat(file).st_size, pages * pragma(db, "page_size")
            if wanted > size:
                os.posix_fallocate(file, size, wanted - size)
        db.execute("COMMIT")
        return result, before

    def _fold(self) -> None:
        """Fold, and keep the locks."""
        assert self._index is not None
        assert self._file is not None
        _need(locks.lock(self._index, _TURN) and locks.share(self._index, _WRITER))
        super().fold()
        log = self._log()
        _need(log.folded == log.frames)
        if log.frames:
            zero_gaps(self._file, self._index, log.frames)

    def _reserve_log(self) -> None:
        """Keep room in the log to delete a session with, once the disk is full."""
        with suppress(OSError), open(self._path + "-wal", "r+b", buffering=0) as log:
            os.posix_fallocate(log.fileno(), 0, _LOG_RESERVE)

    def _log(self) -> _Log:
        assert self._index is not None
        return _Log(*_HEADER.unpack(os.pread(self._index, _HEADER.size, 0)))

    def _moved(self, before: _Log) -> bool:
        now = self._log()
        return now.salt != before.salt or now.folding != before.folding

    def _let_go(self) -> None:
        if self._index is not None:
            locks.unlock(self._index, _TURN, _ATTACHED - _TURN)


def link(path: str, access: str, *settings: str) -> Link:
    """Make the soundest connection that the system allows. `settings` are pragmas."""
    guarded = locks.OPEN_FILE_LOCKS and access != "immutable=1"
    return (_GuardedLink if guarded else Link)(path, access, *settings)


def _need(granted: bool) -> None:
    if not granted:
        raise Busy


def _touch(db: Connection) -> None:
    db.execute(f"PRAGMA user_version = {pragma(db, 'user_version')}")
