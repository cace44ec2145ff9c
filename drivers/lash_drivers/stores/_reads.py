"""The queries of the SQL stores."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from lash_drivers.stores._database import Connection, chunks, marks
from lash_drivers.stores._protocol import Letter, Row, Saved, SessionInfo, SessionStatus, StoredRow
from lash_drivers.stores._rules import decode, encode, not_found
from lash_drivers.stores._schema import SPAN
from lash_py import FormatError, Goal, Question, StoreError, Task, from_data, journal, jsonio

_HEAD = f"""(SELECT place - s.key * {SPAN} FROM lash_journal
    WHERE place BETWEEN s.key * {SPAN} AND s.key * {SPAN} + {SPAN - 1}
    ORDER BY place DESC LIMIT 1)"""
_INFO = f"s.id, s.nonce, s.metadata, s.status, {_HEAD}, s.created_at, s.updated_at"
_HAS_MAIL = "EXISTS (SELECT 1 FROM lash_inbox WHERE session_id = s.id)"
_NO_LIMIT = 1 << 62


def key_of(db: Connection, session_id: str, for_update: str = "") -> int:
    """Give the number that stands for a session. No later session gets the same."""
    sql = f"SELECT key FROM lash_sessions WHERE id = ? {for_update}"
    for (key,) in db.execute(sql, (encode(session_id),)).fetchall():
        return int(key)
    raise not_found(session_id)


def heads(db: Connection, keys: Sequence[int]) -> dict[int, int]:
    """Give the index of the last row of each of these sessions that exists."""
    found: dict[int, int] = {}
    for some in chunks(keys):
        sql = f"SELECT key, {_HEAD} FROM lash_sessions s WHERE key IN ({marks(some)})"
        found.update(db.execute(sql, some).fetchall())
    return found


def has_rows(db: Connection, placed: Sequence[tuple[int, int, bytes, bytes]]) -> bool:
    """Whether these very rows are in the journal. They are written together, so one tells."""
    sql = "SELECT 1 FROM lash_journal WHERE place = ? AND steps = ? AND records = ? AND entry = ?"
    return bool(placed and db.execute(sql, placed[-1]).fetchall())


def standing(db: Connection, session_id: str, key: int) -> tuple[str, int, bool]:
    """Give a session's nonce, its head, and whether it has mail."""
    sql = f"SELECT nonce, {_HEAD}, {_HAS_MAIL} FROM lash_sessions s WHERE key = ?"
    for nonce, head, has_mail in db.execute(sql, (key,)).fetchall():
        return decode(nonce), head, bool(has_mail)
    raise not_found(session_id)


def info(db: Connection, session_id: str) -> SessionInfo | None:
    sql = f"SELECT {_INFO} FROM lash_sessions s WHERE id = ?"
    found = db.execute(sql, (encode(session_id),)).fetchall()
    return _info(*found[0]) if found else None


def infos(db: Connection, session_ids: Collection[str]) -> list[SessionInfo]:
    found: list[SessionInfo] = []
    for some in chunks([encode(each) for each in session_ids]):
        sql = f"SELECT {_INFO} FROM lash_sessions s WHERE id IN ({marks(some)})"
        found += [_info(*each) for each in db.execute(sql, some).fetchall()]
    return found


def load(db: Connection, session_id: str, first: Callable[[bytes], int]) -> Saved:
    key = key_of(db, session_id)
    about = info(db, session_id)
    found = db.execute("SELECT head, data FROM lash_checkpoints WHERE session = ?", (key,))
    for head, checkpoint in found.fetchall():
        assert about is not None
        records = db.execute(
            "SELECT records FROM lash_journal WHERE place BETWEEN ? AND ? AND length(records) > 0 "
            "ORDER BY place",
            (key * SPAN + min(first(checkpoint), SPAN), key * SPAN + head),
        ).fetchall()
        tail = rows(db, key, head + 1, SPAN)
        return Saved(info=about, checkpoint=checkpoint, records=[r for (r,) in records], tail=tail)
    raise StoreError(f"the session {session_id!r} is damaged: it has no checkpoint")


def rows(db: Connection, key: int, start: int, limit: int) -> Sequence[Row]:
    read = partial(_as_stored, db, key)
    return journal.unabridged(read(start, limit), read)


def _as_stored(db: Connection, key: int, start: int, limit: int) -> list[StoredRow]:
    base, start = key * SPAN, min(max(start, 0), SPAN)
    found = db.execute(
        "SELECT place, steps, entry, records FROM lash_journal WHERE place >= ? AND place < ? "
        "ORDER BY place",
        (base + start, base + min(start + max(limit, 0), SPAN)),
    )
    return [StoredRow(place - base, *rest) for place, *rest in found.fetchall()]


def row_of_step(db: Connection, session_id: str, step: int) -> int:
    key = key_of(db, session_id)

    def steps_at(index: int) -> int:
        sql = "SELECT steps FROM lash_journal WHERE place = ?"
        for (steps,) in db.execute(sql, (key * SPAN + index,)).fetchall():
            return int(steps)
        raise StoreError(f"the session {session_id!r} is damaged: it has no row {index}")

    return bisect_right(range(heads(db, [key])[key] + 1), step, key=steps_at)


def inbox(db: Connection, session_id: str) -> list[Letter]:
    sql = "SELECT number, event FROM lash_inbox WHERE session_id = ? ORDER BY number"
    return [Letter(*each) for each in db.execute(sql, (encode(session_id),)).fetchall()]


def with_mail(db: Connection, session_ids: Collection[str]) -> set[str]:
    found: set[str] = set()
    for some in chunks([encode(each) for each in session_ids]):
        sql = f"SELECT DISTINCT session_id FROM lash_inbox WHERE session_id IN ({marks(some)})"
        found.update(decode(each) for (each,) in db.execute(sql, some).fetchall())
    return found


def blob(db: Connection, session_id: str, sha256: str) -> bytes | None:
    found = db.execute(
        "SELECT data FROM lash_blob_users JOIN lash_blobs USING (sha256) "
        "WHERE session = ? AND sha256 = ?",
        (key_of(db, session_id), encode(sha256)),
    ).fetchall()
    return found[0][0] if found else None


def sessions(
    db: Connection,
    labels: Collection[bytes],
    status: SessionStatus | None,
    after: str | None,
    limit: int,
) -> list[SessionInfo]:
    source, order = "lash_sessions s", "s.id"
    terms: list[str] = []
    values: list[Any] = _narrowest_first(db, labels, after)
    if labels:  # walk the first label's index, and look up the others
        source, order = "lash_labels l JOIN lash_sessions s ON s.id = l.session_id", "l.session_id"
        other = "EXISTS (SELECT 1 FROM lash_labels WHERE label = ? AND session_id = s.id)"
        terms += ["l.label = ?", *[other] * (len(labels) - 1)]
    if status is not None:
        terms.append("s.status = ?")
        values.append(status.value)
        if status is not SessionStatus.IDLE:
            terms.append("s.status <> 'idle'")  # spelled out, so that the partial index is used
    where = " AND ".join([*terms, f"{order} >= ?"])
    sql = f"SELECT {_INFO} FROM {source} WHERE {where} ORDER BY {order} LIMIT ?"
    found = db.execute(sql, (*values, _past(after), _limit(limit)))
    return [_info(*each) for each in found.fetchall()]


def _narrowest_first(db: Connection, labels: Collection[bytes], after: str | None) -> list[bytes]:
    """Count each label's sessions up to a bound, which rises until some label is within it."""
    sql = (
        "SELECT COUNT(*) FROM "
        "(SELECT 1 FROM lash_labels WHERE label = ? AND session_id >= ? LIMIT ?) AS some_rows"
    )
    counts = dict.fromkeys(sorted(labels), 0)
    for bound in (64, 1024, 16384) if len(labels) > 1 else ():
        for label in counts:
            ((counts[label],),) = db.execute(sql, (label, _past(after), bound)).fetchall()
        if min(counts.values()) < bound:
            break
    return sorted(counts, key=counts.__getitem__)


def unfinished(db: Connection, after: str | None, limit: int) -> list[tuple[str, int]]:
    """List the ids and keys of the sessions that are working or have mail."""
    found = db.execute(
        "SELECT id, key FROM lash_sessions "
        "WHERE status = 'working' AND status <> 'idle' AND id >= ? "
        "UNION SELECT session_id, (SELECT key FROM lash_sessions WHERE id = session_id) "
        "FROM lash_inbox WHERE session_id >= ? ORDER BY 1 LIMIT ?",
        (_past(after), _past(after), limit),
    )
    return [(decode(session_id), key) for session_id, key in found.fetchall()]


def due(db: Connection, after: tuple[float, str] | None, limit: int) -> list[tuple[float, str]]:
    start = (-math.inf, b"") if after is None else (float(after[0]), _past(after[1]))
    found = db.execute(
        "SELECT due_at, id FROM lash_sessions WHERE due_at IS NOT NULL AND (due_at, id) >= (?, ?) "
        "ORDER BY due_at, id LIMIT ?",
        (*start, _limit(limit)),
    )
    return [(at, decode(session_id)) for at, session_id in found.fetchall()]


def goal(db: Connection, session_id: str) -> Goal | None:
    sql = "SELECT data FROM lash_sessions LEFT JOIN lash_goals ON session_id = id WHERE id = ?"
    for (data,) in db.execute(sql, (encode(session_id),)).fetchall():
        return None if data is None else _value(data, Goal)
    raise not_found(session_id)


def goals(db: Connection, after: str | None, limit: int) -> list[Goal]:
    sql = "SELECT data FROM lash_goals WHERE session_id >= ? ORDER BY session_id LIMIT ?"
    found = db.execute(sql, (_past(after), _limit(limit)))
    return [_value(data, Goal) for (data,) in found.fetchall()]


def tasks(db: Connection, session_id: str) -> list[Task]:
    sql = "SELECT data FROM lash_tasks WHERE session = ? ORDER BY number"
    return [_value(data, Task) for (data,) in db.execute(sql, (key_of(db, session_id),)).fetchall()]


def questions(
    db: Connection, after: tuple[str, str] | None, limit: int
) -> list[tuple[str, Question]]:
    start = (b"", b"") if after is None else (encode(after[0]), _past(after[1]))
    found = db.execute(
        "SELECT session_id, data FROM lash_questions WHERE (session_id, id) >= (?, ?) "
        "ORDER BY session_id, id LIMIT ?",
        (*start, _limit(limit)),
    )
    return [(decode(session_id), _value(data, Question)) for session_id, data in found.fetchall()]


def _past(after: str | None) -> bytes:
    """Give the least id that comes after `after`."""
    return b"" if after is None else encode(after) + b"\0"


def _limit(limit: int) -> int:
    return min(max(limit, 0), _NO_LIMIT)


def _info(
    session_id: bytes,
    nonce: bytes,
    metadata: bytes,
    status: str,
    head: int,
    created_at: float,
    updated_at: float,
) -> SessionInfo:
    try:
        return SessionInfo(
            id=decode(session_id),
            nonce=decode(nonce),
            metadata=jsonio.loads(metadata),
            status=SessionStatus(status),
            head=head,
            created_at=created_at,
            updated_at=updated_at,
        )
    except ValueError as error:
        raise StoreError(f"a stored session is damaged: {error}") from error


def _value(data: bytes, kind: type) -> Any:
    try:
        return from_data(jsonio.loads(data), kind)
    except FormatError as error:
        raise StoreError(f"a stored {kind.__name__.lower()} is damaged: {error}") from error
