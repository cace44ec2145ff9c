"""A store in one SQLite file."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Sequence
from typing import TypeVar

from lash_drivers.stores import _sqlite_file
from lash_drivers.stores._database import Connection, Unavailable
from lash_drivers.stores._file_locks import FileLock, FileLocks
from lash_drivers.stores._pool import Pool
from lash_drivers.stores._sql import SqlStore, Write
from lash_py import ConfigError, StoreError

T = TypeVar("T")

_SYNCHRONOUS = ("OFF", "NORMAL", "FULL", "EXTRA")
# Early releases of Python 3.12 warn of numbered placeholders, so the place is given twice.
_APPEND = """INSERT INTO lash_journal SELECT ?, ?, ?, ?
    WHERE EXISTS (SELECT 1 FROM lash_journal WHERE place = ? - 1) ON CONFLICT DO NOTHING"""
_READERS = 4
_LOG_BYTES = 16 << 20  # what the log shrinks back to after a very large commit


class SqliteStore(SqlStore[FileLock]):
    """A `Store` in a file, which any number of processes on one machine can share.

    - `synchronous`: SQLite's setting. With `"FULL"` a commit outlasts a power cut. With
      `"NORMAL"` it outlasts the process, and is much faster.
    - `read_only`: never write, and refuse a missing file. `create`: make a missing file.
    - `timeout`: the seconds to wait for another connection's write lock.
    """

    remote = False

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        synchronous: str = "FULL",
        read_only: bool = False,
        create: bool = True,
        timeout: float = 10.0,
    ) -> None:
        given, level = os.fsdecode(path), str(synchronous).upper()
        if given in ("", ":memory:") or "\0" in given:
            raise ConfigError(f"{given!r} names no file; for a store in memory, use MemoryStore()")
        if level not in _SYNCHRONOUS:
            choices = ", ".join(_SYNCHRONOUS)
            raise ConfigError(f"synchronous must be one of {choices}, not {synchronous!r}")
        if not 0 <= timeout <= 86_400:
            raise ConfigError(f"timeout must be from 0 to 86400 seconds, not {timeout!r}")
        real = os.path.realpath(os.path.expanduser(given))
        try:
            _sqlite_file.prepare(real, read_only=read_only, create=create, timeout=timeout)
            mode = os.stat(real).st_mode & 0o666
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"cannot open the store {real}: {cause}") from error
        self._sqlite = _Sqlite(real, level, timeout, read_only=read_only)
        super().__init__(real, self._sqlite, FileLocks(real + "-lock", mode), read_only=read_only)

    def _write_batch(self, batch: Sequence[Write[FileLock]]) -> Sequence[StoreError | None]:
        # Most commits are one row, alone: one statement checks its place and writes it.
        write = batch[0]
        if len(batch) == 1 and write.is_one_row() and write.hold.is_good():
            values = *write.rows[0], write.rows[0][0]
            appended = self._sqlite.run(lambda db: db.execute(_APPEND, values).rowcount)
            if appended:
                return [None]
        return super()._write_batch(batch)


class _Sqlite:
    """The `Database`: one connection that writes, and a few that read and so never wait for it."""

    for_update = ""  # a write transaction has the whole file

    def __init__(self, path: str, synchronous: str, timeout: float, *, read_only: bool) -> None:
        def reader() -> sqlite3.Connection:
            access = _sqlite_file.reading_access(path) if read_only else "mode=rw"
            db = _sqlite_file.connect(path, access, timeout)
            db.execute("PRAGMA query_only = ON")
            db.execute("PRAGMA fullfsync = ON")  # whichever closes last folds the log in
            return db

        def writer() -> sqlite3.Connection:
            db = _sqlite_file.connect(path, "mode=rw", timeout)
            db.execute(f"PRAGMA synchronous = {synchronous}")
            db.execute("PRAGMA fullfsync = ON")  # on macOS a plain fsync stops at the drive's cache
            db.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
            return db

        self._path = path
        wait = max(timeout, 10)  # for this process's own threads, which do not linger
        self._readers = Pool(path, reader, _roll_back, size=_READERS, timeout=wait)
        self._writer = Pool(path, writer, _roll_back, size=1, timeout=wait)

    def read(self, work: Callable[[Connection], T], *, snapshot: bool = False) -> T:
        try:
            return self._readers.run(_within("BEGIN", work) if snapshot else work)
        except (sqlite3.Error, OverflowError) as error:
            raise StoreError(f"cannot read {self._path}: {error}") from error

    def write(self, work: Callable[[Connection], T]) -> T:
        return self.run(_within("BEGIN IMMEDIATE", work))

    def run(self, work: Callable[[Connection], T]) -> T:
        """Write with each statement as a transaction of its own."""
        try:
            return self._writer.run(work)
        except (sqlite3.Error, OverflowError) as error:
            busy = isinstance(error, sqlite3.Error) and _sqlite_file.is_busy(error)
            kind = Unavailable if busy else StoreError
            raise kind(f"cannot write to {self._path}: {error}") from error

    def close(self) -> None:
        self._readers.close()
        self._writer.close()


def _within(begin: str, work: Callable[[Connection], T]) -> Callable[[Connection], T]:
    def transaction(db: Connection) -> T:
        db.execute(begin)
        result = work(db)
        db.execute("COMMIT")
        return result

    return transaction


def _roll_back(db: sqlite3.Connection) -> bool:
    try:
        db.rollback()
    except sqlite3.Error:
        return False
    return True
