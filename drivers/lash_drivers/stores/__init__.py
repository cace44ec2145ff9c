"""Where sessions are kept: in memory, in a SQLite file, in PostgreSQL, or in your own `Store`."""

from lash_drivers.stores._memory import MemoryStore
from lash_drivers.stores._open import open_store
from lash_drivers.stores._postgres import PostgresStore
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
from lash_drivers.stores._sqlite import SqliteStore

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
