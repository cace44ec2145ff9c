"""The statements that change the SQL stores. Each function runs in its caller's transaction."""

from __future__ import annotations

import hashlib
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from lash_drivers.stores import _reads, _rules
from lash_drivers.stores._database import Connection, chunks, marks
from lash_drivers.stores._protocol import Commit, Row
from lash_drivers.stores._rules import encode
from lash_drivers.stores._schema import SPAN
from lash_py import Question, StoreError, journal, jsonio, to_data

Placed: TypeAlias = tuple[int, int, bytes, bytes]
"""A row as the journal's columns hold it."""


def placed(key: int, rows: Sequence[Row]) -> list[Placed]:
    """Encode rows, which is best done before a transaction starts."""
    if rows and not 0 <= rows[-1].index < SPAN:
        raise StoreError(f"a session's rows are numbered from 0 to {SPAN - 1}")
    return [(key * SPAN + row.index, row.steps, _records(row), row.entry) for row in rows]


def _records(row: Row) -> bytes:
    return row.abridged if isinstance(row, journal.Row) else row.records


def append(db: Connection, rows: Sequence[Placed]) -> None:
    for some in chunks(rows):
        sql = f"INSERT INTO lash_journal VALUES {marks(some, '(?,?,?,?)')}"
        db.execute(sql, [value for row in some for value in row])


def create(
    db: Connection,
    session_id: str,
    nonce: str,
    metadata: Mapping[str, Any],
    first: Commit,
    for_update: str,
) -> None:
    name, time = encode(session_id), float(first.time)
    added = db.execute(
        "INSERT INTO lash_sessions (id, nonce, status, created_at, updated_at, metadata) "
        "VALUES (?, ?, 'idle', ?, ?, ?) ON CONFLICT (id) DO NOTHING",
        (name, encode(nonce), time, time, jsonio.dumps(metadata)),
    )
    if not added.rowcount:
        raise _rules.exists(session_id)
    for label in _rules.labels(metadata):
        db.execute("INSERT INTO lash_labels VALUES (?, ?)", (label, name))
    key = _reads.key_of(db, session_id)
    append(db, placed(key, first.rows))
    update(db, session_id, key, first.rows[-1].index, first, for_update)


def update(
    db: Connection, session_id: str, key: int, head: int, commit: Commit, for_update: str
) -> None:
    """Write all of a commit but its rows, the last of which is `head`."""
    name = encode(session_id)
    if commit.checkpoint is not None:
        db.execute(
            "INSERT INTO lash_checkpoints VALUES (?, ?, ?) "
            "ON CONFLICT (session) DO UPDATE SET head = excluded.head, data = excluded.data",
            (key, head, commit.checkpoint),
        )
    if commit.status is not None:
        sql = "UPDATE lash_sessions SET status = ?, updated_at = ? WHERE key = ?"
        db.execute(sql, (str(commit.status), float(commit.time), key))
    elif commit.checkpoint is not None:
        sql = "UPDATE lash_sessions SET updated_at = ? WHERE key = ?"
        db.execute(sql, (float(commit.time), key))
    if commit.due is not None:
        sql = "UPDATE lash_sessions SET due_at = ? WHERE key = ?"
        db.execute(sql, (float(commit.due[0]) if commit.due else None, key))
    if commit.goals:
        db.execute(
            "INSERT INTO lash_goals VALUES (?, ?) "
            "ON CONFLICT (session_id) DO UPDATE SET data = excluded.data",
            (name, _json(commit.goals[0])),
        )
    elif commit.goals is not None:
        db.execute("DELETE FROM lash_goals WHERE session_id = ?", (name,))
    for task in commit.tasks or ():
        # By digest, since a tool may choose a task's id, and an index entry has a greatest size.
        db.execute(
            "INSERT INTO lash_tasks (session, digest, data) VALUES (?, ?, ?) "
            "ON CONFLICT (session, digest) DO UPDATE SET data = excluded.data",
            (key, hashlib.sha256(encode(task.id)).digest()[:16], _json(task)),
        )
    if commit.questions is not None:
        _list_questions(db, name, commit.questions, commit.questions_before)
    if commit.blobs:
        for sha256, data in sorted(commit.blobs.items()):
            keep_blob(db, key, sha256, data, for_update)
    if commit.taken is not None:
        sql = "DELETE FROM lash_inbox WHERE session_id = ? AND number <= ?"
        db.execute(sql, (name, commit.taken))


def post(db: Connection, session_id: str, event: bytes) -> int:
    # The count locks the session's row, so letters become visible in the order of their numbers.
    name = encode(session_id)
    sql = "UPDATE lash_sessions SET letters = letters + 1 WHERE id = ?"
    if not db.execute(sql, (name,)).rowcount:
        raise _rules.not_found(session_id)
    [(number,)] = db.execute("SELECT letters FROM lash_sessions WHERE id = ?", (name,)).fetchall()
    db.execute("INSERT INTO lash_inbox VALUES (?, ?, ?)", (name, number, event))
    return int(number)


def keep_blob(db: Connection, key: int, sha256: str, data: bytes, for_update: str) -> None:
    name = encode(sha256)
    while not _lock_blob(db, name, for_update):
        db.execute("INSERT INTO lash_blobs VALUES (?, ?) ON CONFLICT DO NOTHING", (name, data))
    db.execute("INSERT INTO lash_blob_users VALUES (?, ?) ON CONFLICT DO NOTHING", (key, name))


def delete(db: Connection, session_id: str, key: int, for_update: str) -> None:
    unlist(db, session_id, key)
    for table in ("lash_checkpoints", "lash_tasks"):
        db.execute(f"DELETE FROM {table} WHERE session = ?", (key,))
    drop_blobs(db, key, for_update)
    sql = "DELETE FROM lash_journal WHERE place >= ? AND place < ?"
    db.execute(sql, (key * SPAN, (key + 1) * SPAN))


def unlist(db: Connection, session_id: str, key: int) -> None:
    """Remove all that leads to a session. What is left has only its key, which is never reused."""
    name = encode(session_id)
    about = _reads.info(db, session_id)
    for label in _rules.labels(about.metadata if about else {}):
        db.execute("DELETE FROM lash_labels WHERE label = ? AND session_id = ?", (label, name))
    for table in ("lash_inbox", "lash_goals", "lash_questions"):
        db.execute(f"DELETE FROM {table} WHERE session_id = ?", (name,))
    db.execute("DELETE FROM lash_sessions WHERE key = ?", (key,))


def _list_questions(
    db: Connection, name: bytes, questions: Sequence[Question], before: Sequence[Question] | None
) -> None:
    """Write only what has changed, so that an answer costs no more when many others are open."""
    if before is None:
        db.execute("DELETE FROM lash_questions WHERE session_id = ?", (name,))
    changed = _middles(tuple(before or ()), tuple(questions))
    old, new = ({id(each): each for each in some} for some in changed)
    for gone in old.keys() - new.keys():
        sql = "DELETE FROM lash_questions WHERE session_id = ? AND id = ?"
        db.execute(sql, (name, encode(old[gone].id)))
    for added in new.keys() - old.keys():
        sql = (
            "INSERT INTO lash_questions VALUES (?, ?, ?) "
            "ON CONFLICT (session_id, id) DO UPDATE SET data = excluded.data"
        )
        db.execute(sql, (name, encode(new[added].id), _json(new[added])))


def _middles(old: Sequence[Question], new: Sequence[Question]) -> list[Sequence[Question]]:
    """Leave out what both begin and end with. Halving only guesses how much, so that is checked."""
    both = range(min(len(old), len(new)))
    head = bisect_left(both, True, key=lambda at: old[at] is not new[at])
    tail = bisect_left(both[: len(both) - head], True, key=lambda at: old[~at] is not new[~at])
    if old[:head] == new[:head] and old[len(old) - tail :] == new[len(new) - tail :]:
        return [each[head : len(each) - tail] for each in (old, new)]
    return [old, new]


def drop_blobs(db: Connection, key: int, for_update: str, limit: int | None = None) -> int:
    """Take attachments from a session, remove those that no other has, and say how many it lost."""
    sql = "SELECT sha256 FROM lash_blob_users WHERE session = ? ORDER BY sha256"
    blobs = db.execute(sql, (key,)).fetchall()[:limit]
    for (sha256,) in blobs:
        db.execute("DELETE FROM lash_blob_users WHERE session = ? AND sha256 = ?", (key, sha256))
        _lock_blob(db, sha256, for_update)
        db.execute(
            "DELETE FROM lash_blobs WHERE sha256 = ? "
            "AND NOT EXISTS (SELECT 1 FROM lash_blob_users WHERE sha256 = ?)",
            (sha256, sha256),
        )
    return len(blobs)


def _lock_blob(db: Connection, sha256: bytes, for_update: str) -> bool:
    """Keep a blob from gaining a user while it loses its last one, and say whether it exists."""
    sql = f"SELECT 1 FROM lash_blobs WHERE sha256 = ? {for_update}"
    return bool(db.execute(sql, (sha256,)).fetchall())


def _json(value: object) -> bytes:
    return jsonio.dumps(to_data(value))
