"""From what a user gives as `store=` to a store."""

from __future__ import annotations

import os
import re

from lash_drivers.stores._memory import MemoryStore
from lash_drivers.stores._postgres import PostgresStore
from lash_drivers.stores._protocol import Store
from lash_drivers.stores._sqlite import SqliteStore
from lash_py import ConfigError

# One slash is enough, since `Path` folds two into one. One letter is a Windows drive.
_MEANT_FOR_A_SERVER = re.compile(r"^\s*[A-Za-z][\w+.:-]+:/|(^|\s)(password|dbname)\s*=")


def open_store(
    target: str | os.PathLike[str] | Store | None, *, read_only: bool = False, create: bool = True
) -> Store:
    """Open the store that `target` names, as a runtime does with its `store=`. Close it when done.

    - `target`: the path of a SQLite file, or a `postgresql://` URL. None gives a new `MemoryStore`,
      and a `Store` is given back as it is.
    - `read_only`: refuse every write. A store of an older format is read as it is, and not
      upgraded.
    - `create`: make the store if it is missing. Without it, or with `read_only`, a missing store is
      a `StoreError`. So is a missing folder or database, always.
    """
    if target is None:
        return MemoryStore()
    if isinstance(target, str) and target.startswith(("postgresql://", "postgres://")):
        return PostgresStore(target, read_only=read_only, create=create)
    if isinstance(target, str | os.PathLike):
        if _MEANT_FOR_A_SERVER.search(os.fsdecode(target)):
            # It may hold a password, so it is not repeated.
            raise ConfigError(
                "a store's address must be a plain file path, or a string that starts with "
                "postgresql://"
            )
        return SqliteStore(target, read_only=read_only, create=create)
    if isinstance(target, type) or not isinstance(target, Store):
        given = (
            f"the class {target.__name__}" if isinstance(target, type) else type(target).__name__
        )
        raise ConfigError(f"a store is a path, a postgresql:// URL or a Store object, not {given}")
    return target
