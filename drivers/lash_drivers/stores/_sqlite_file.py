"""Recognising, making and upgrading a SQLite store's file.

An existing file is only ever opened through SQLite: on POSIX, closing a descriptor of our own
would drop the locks of every connection that the process has to it.
"""

from __future__ import annotations

import os
import sqlite3
import stat
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from lash_drivers.stores import _schema
from lash_py import StoreError

APPLICATION_ID = int.from_bytes(b"lash")

_creating = threading.Lock()


def connect(path: str, access: str, timeout: float) -> sqlite3.Connection:
    """Open an existing file, with `access` as the query of its URI."""
    uri = Path(path).as_uri()
    if not uri.startswith("file:///"):  # SQLite wants a Windows share's host as part of the path
        uri = uri.replace("file://", "file:////", 1)
    return sqlite3.connect(
        f"{uri}?{access}",
        uri=True,
        timeout=timeout,
        isolation_level=None,
        check_same_thread=False,
    )


def reading_access(path: str) -> str:
    """Choose how to open a store so as to leave its folder as it was."""
    if os.path.exists(path + "-wal"):
        return "mode=ro"  # which never folds the log into the file
    if os.access(path, os.W_OK) and os.access(os.path.dirname(path), os.W_OK):
        return "mode=rw"  # SQLite makes side files even to read, and only this mode removes them
    return "immutable=1"


def is_busy(error: sqlite3.Error) -> bool:
    """Whether another connection's lock was the cause."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def prepare(path: str, *, read_only: bool, create: bool, timeout: float) -> None:
    """See that `path` is a store of today's format, or refuse it without touching it."""
    if create and not read_only:
        _create_empty(path)
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        raise StoreError(f"there is no lash-py store at {path}") from None
    if not stat.S_ISREG(found.st_mode):
        kind = "a folder" if stat.S_ISDIR(found.st_mode) else "not a regular file"
        raise StoreError(f"{path} is not a lash-py store: it is {kind}")

    version = _version(path, timeout) if found.st_size else 0
    outdated = _schema.needs_upgrade(path, version, read_only=read_only, create=create)
    if read_only:
        return
    if not found.st_size:
        os.chmod(path, 0o600)  # SQLite gives its side files the same mode
    with closing(connect(path, "mode=rw", timeout)) as db:
        if outdated:
            _upgrade(db, path)
        # Only now, so that the application id is in the file itself, where `_version` looks.
        _use_wal(db, path, timeout)


def _create_empty(path: str) -> None:
    try:
        with _creating, suppress(FileExistsError):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except (FileNotFoundError, NotADirectoryError):
        folder = os.path.dirname(path)
        raise StoreError(f"cannot make the store {path}: there is no folder {folder}") from None


def _version(path: str, timeout: float) -> int:
    # An immutable file gets no lock, no side file and no recovery, so a stranger's stays as it is.
    with closing(connect(path, "immutable=1", timeout)) as db:
        try:
            db.execute("PRAGMA writable_schema = ON")  # read the header of a half-written file too
            ours = _pragma(db, "application_id") == APPLICATION_ID
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.OperationalError):
                raise
            ours = False
        if not ours:
            raise _not_a_store(path)
        _schema.refuse_newer(path, _pragma(db, "user_version"))
    with closing(connect(path, reading_access(path), timeout)) as db:
        return _pragma(db, "user_version")  # the log may hold a later one


def _upgrade(db: sqlite3.Connection, path: str) -> None:
    db.execute("BEGIN IMMEDIATE")
    version = _pragma(db, "user_version")  # another process may have come first
    if _pragma(db, "application_id") != APPLICATION_ID and _pragma(db, "schema_version"):
        raise _not_a_store(path)
    if _schema.needs_upgrade(path, version, read_only=False, create=True):
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {_schema.upgrade(db, 'sqlite', version)}")
    db.execute("COMMIT")


def _use_wal(db: sqlite3.Connection, path: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:
        try:
            [(mode,)] = db.execute("PRAGMA journal_mode = WAL").fetchall()
            break
        except sqlite3.OperationalError as error:  # this statement does not wait for a lock
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    if mode != "wal":
        raise StoreError(f"{path} cannot have a write-ahead log: keep it on a local disk")


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchall()[0][0])


def _not_a_store(path: str) -> StoreError:
    return StoreError(f"{path} is not a lash-py store; it was left as it is")
