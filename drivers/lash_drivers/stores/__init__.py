"""Where sessions are kept: in memory, in a SQLite file, in PostgreSQL, or in your own `Store`."""

from importlib import import_module
from typing import TYPE_CHECKING

from lash_drivers.stores._memory import MemoryStore
from lash_drivers.stores._open import open_store
from lash_drivers.stores._protocol import (
    Commit,
    Lease,
    Letter,
    RecentStore,
    Row,
    Saved,
    SessionInfo,
    SessionStatus,
    Store,
    StoredRow,
    TimedStore,
)

__all__ = [
    "Commit",
    "Lease",
    "Letter",
    "MemoryStore",
    "PostgresStore",
    "RecentStore",
    "Row",
    "Saved",
    "SessionInfo",
    "SessionStatus",
    "SqliteStore",
    "Store",
    "StoredRow",
    "TimedStore",
    "open_store",
]

if TYPE_CHECKING:
    from lash_drivers.stores._postgres import PostgresStore
    from lash_drivers.stores._sqlite import SqliteStore
else:
    _HOMES = {"PostgresStore": "_postgres", "SqliteStore": "_sqlite"}  # imported on first use

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
