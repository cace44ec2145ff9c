"""Deleting from a SQLite store on a full disk.

To overwrite a session in one transaction takes as much log as the session is large. Here it goes
in steps that each fit the log's reserve. The first makes it vanish, whole. Its checkpoint goes
last, and so marks the remains if the process dies before then.
"""

from __future__ import annotations

from collections.abc import Iterator

from lash_drivers.stores import _writes
from lash_drivers.stores._database import Connection
from lash_drivers.stores._schema import SPAN
from lash_drivers.stores._sqlite_link import pragma

_STEP = 16  # rows or pages
_REMAINS = """SELECT session FROM lash_checkpoints
    WHERE session NOT IN (SELECT key FROM lash_sessions) LIMIT 1"""


def remove_some(db: Connection) -> bool:
    """Remove a little of what deleted sessions have left, and say whether there was any."""
    for (key,) in db.execute(_REMAINS).fetchall():
        return any(_removals(db, key))
    return False


def _removals(db: Connection, key: int) -> Iterator[int]:
    some = f"SELECT place FROM lash_journal WHERE place >= ? AND place < ? LIMIT {_STEP}"
    sql = f"DELETE FROM lash_journal WHERE place IN ({some})"
    yield db.execute(sql, (key * SPAN, (key + 1) * SPAN)).rowcount
    some = f"SELECT number FROM lash_tasks WHERE session = ? LIMIT {_STEP}"
    yield db.execute(f"DELETE FROM lash_tasks WHERE number IN ({some})", (key,)).rowcount
    yield _writes.drop_blobs(db, key, "", limit=1)
    yield db.execute("DELETE FROM lash_checkpoints WHERE session = ?", (key,)).rowcount


def blank_some(db: Connection) -> bool:
    """Fill some free pages with rows of zeros, at places that no session has, if any are left."""
    if not (free := pragma(db, "freelist_count")):
        return False
    page = pragma(db, "page_size")
    pages = min(free - 4, _STEP)  # the tree itself may need a few
    # A quarter of a page stays in the tree, so that the rest fills its overflow pages exactly.
    # SQLite leaves the end of a part-filled one as it was.
    db.execute(
        "INSERT INTO lash_journal SELECT min(min(place), 0) - 1, 0, x'', zeroblob(?) "
        "FROM (SELECT min(place) AS place FROM lash_journal UNION ALL SELECT 0)",
        (pages * (page - 4) + page // 4 if pages > 0 else page * 3 // 4,),
    )
    return True


def free_some(db: Connection) -> bool:
    """Give back some of the pages that `blank_some` filled, if any are left."""
    some = f"SELECT place FROM lash_journal WHERE place < 0 LIMIT {_STEP}"
    return db.execute(f"DELETE FROM lash_journal WHERE place IN ({some})").rowcount > 0
