"""A store in PostgreSQL. psycopg is imported when the first one is opened."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lash_drivers._base.extras import needs_extra
from lash_drivers.stores._sql import SqlStore
from lash_py import ConfigError

if TYPE_CHECKING:
    from lash_drivers.stores._postgres_leases import Hold  # noqa: F401 (named in a base class)


class PostgresStore(SqlStore["Hold"]):
    """A `Store` in a PostgreSQL database, for workers on any number of machines.

    It needs the `postgres` extra. It is also a `TimedStore` and a `RecentStore`. As a context
    manager, it closes.

    - `url`: `postgresql://USER:PASSWORD@HOST:PORT/DATABASE`. The `lash_*` tables go in the
      connection's current schema. Errors, logs and `repr` never show the password.
    - `read_only`: refuse every write, and a database with no store. Only such a store stays
      connected to a standby. If the URL's own `target_session_attrs` allows one, any other store
      drops each such connection when it tries to write on it.
    - `create`: make the tables if they are missing.
    - `max_connections`: all that it ever opens, at least 2. One is kept for its heartbeat.
    - `lease_seconds`: how long this worker may be silent before others can take its sessions.
    - `timeout`: the seconds that one call may wait in all, for its turn, a lock, or a server that
      is away or silent. A call that is queued or unanswered gets 0.1 s more, and one second at the
      least. It cannot cut short the lookup of a host's name.

    After a `fork`, the child is a worker of its own, with none of its parent's leases or
    connections. The text of a deleted session stays on the server until that vacuums the rows and
    recycles its log.
    """

    remote = True

    def __init__(
        self,
        url: str,
        *,
        read_only: bool = False,
        create: bool = True,
        max_connections: int = 10,
        lease_seconds: float = 5.0,
        timeout: float = 30.0,
    ) -> None:
        if max_connections < 2:
            raise ConfigError("max_connections must be at least 2: one is for the heartbeat")
        for name, seconds in (("lease_seconds", lease_seconds), ("timeout", timeout)):
            if not 0 < seconds <= 86_400:
                raise ConfigError(f"{name} must be above 0 and at most 86400, not {seconds!r}")
        with needs_extra("postgres"):
            from lash_drivers.stores._postgres_database import Postgres
            from lash_drivers.stores._postgres_leases import Leases

        database = Postgres(url, max_connections, lease_seconds, timeout, read_only=read_only)
        try:
            database.prepare(create=create)
        except BaseException:
            database.close()
            raise
        leases = Leases(database, lease_seconds, timeout)
        super().__init__(database.name, database, leases, timeout, read_only=read_only)
