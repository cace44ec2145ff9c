"""What a driver needs of a store. A store keeps bytes in order, and knows nothing of turns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import StrEnum
from typing import Any, Protocol, runtime_checkable

from attrs import define, field, frozen

from lash_py import Goal, Question, Task


class Row(Protocol):
    """One place in a session's journal. Rows are numbered from 0, without gaps.

    A row never changes. Its bytes are made when they are first read, so a store that lives in
    memory can keep the row itself and never pay for them.
    """

    @property
    def index(self) -> int:
        """The row's number."""

    @property
    def steps(self) -> int:
        """How many steps the session has published, those of this row included."""

    @property
    def entry(self) -> bytes:
        """The event, its time and its effects, as JSON. In row 0, the session's first state."""

    @property
    def records(self) -> bytes:
        """The messages, specs and finished tasks that the event added, as JSON; often empty."""


@frozen
class StoredRow:
    """A `Row` as a store reads it back.

    - `index`: the row's number.
    - `steps`: how many steps the session has published, those of this row included.
    - `entry`, `records`: the row's bytes, just as they were committed.
    """

    index: int
    steps: int
    entry: bytes
    records: bytes


class SessionStatus(StrEnum):
    """What a stored session is doing, as listings show it.

    - `working`: it has work in flight, or had when its process died.
    - `waiting`: it is at rest, and waits for an answer, for outside work or for a time.
    - `idle`: it has nothing left to do.
    """

    WORKING = "working"
    WAITING = "waiting"
    IDLE = "idle"


@define
class Commit:
    """What one event writes: all of it or none. An optional field that is None is unchanged.

    - `rows`: the next rows of the journal. There may be none.
    - `time`: when it was made, which is the session's `updated_at` if it has a checkpoint or a
      status.
    - `checkpoint`: the live state after the journal's last row. It replaces the one before.
    - `status`: the session's status.
    - `goals`: the session's goal, as a sequence of one, or of none to remove it.
    - `tasks`: tasks to add, or to replace by id.
    - `questions`: all the questions that are now open.
    - `blobs`: attachments to keep, by SHA-256.
    - `taken`: remove the inbox's letters up to this number.
    - `due`: when the session must next be woken, as a sequence of one, or of none for never. Only a
      `TimedStore` keeps it.
    - `questions_before`: the questions that the store lists until this commit, if that is known. A
      store may ignore it, or use it to write only the difference.
    """

    rows: Sequence[Row]
    time: float
    checkpoint: bytes | None = field(default=None, kw_only=True)
    status: SessionStatus | None = field(default=None, kw_only=True)
    goals: Sequence[Goal] | None = field(default=None, kw_only=True)
    tasks: Sequence[Task] | None = field(default=None, kw_only=True)
    questions: Sequence[Question] | None = field(default=None, kw_only=True)
    blobs: Mapping[str, bytes] | None = field(default=None, kw_only=True)
    taken: int | None = field(default=None, kw_only=True)
    due: Sequence[float] | None = field(default=None, kw_only=True)
    questions_before: Sequence[Question] | None = field(default=None, kw_only=True)


@frozen(kw_only=True)
class SessionInfo:
    """A session as a listing shows it.

    - `id`: its id.
    - `nonce`: a random text that tells it from an earlier, deleted session of the same id.
    - `metadata`: the JSON that it was made with.
    - `status`: what it is doing.
    - `head`: the index of its journal's last row.
    - `created_at`: when it was made, in seconds since the epoch.
    - `updated_at`: the time of its last commit that had a checkpoint or a status.
    """

    id: str
    nonce: str
    metadata: dict[str, Any]
    status: SessionStatus
    head: int
    created_at: float
    updated_at: float


@frozen(kw_only=True)
class Lease:
    """The right to write a session, which `Store.acquire` grants.

    - `session_id`, `nonce`: the session's.
    - `token`: a text of the store's own, by which it knows this lease from every other.
    - `head`: the index of the last row, when the lease was granted.
    - `has_mail`: whether the inbox had any letter then.
    """

    session_id: str
    nonce: str
    token: str
    head: int
    has_mail: bool


@frozen(kw_only=True)
class Saved:
    """One consistent reading of a session: enough to open it.

    - `info`: the session's description.
    - `checkpoint`: its latest checkpoint.
    - `records`: the `records` of the rows up to that, in order. Empty ones may be left out.
      Those that the store keeps as `lash_py.journal.Row.abridged` may be given in that form, as
      SQLite and PostgreSQL do. To copy or check a journal, read it with `Store.rows`.
    - `tail`: the rows after it.
    """

    info: SessionInfo
    checkpoint: bytes
    records: Sequence[bytes]
    tail: Sequence[Row]


@frozen
class Letter:
    """An event that waits in a session's inbox, for whoever holds the session next.

    - `number`: its place in the inbox. Within a session, numbers only rise.
    - `event`: the event, as JSON.
    """

    number: int
    event: bytes


@runtime_checkable
class Store(Protocol):
    """What a runtime needs of a place to keep sessions. Implement it to use another database.

    Rows, checkpoints and letters are bytes to a store. Write goals, tasks and questions with
    `lash_py.to_data` and `lash_py.jsonio`. `lash_drivers.testing.conformance.StoreConformance`
    tests the contract, and `TimedStore` and `RecentStore` are optional additions to it.

    Every method blocks, is safe from any thread, and fails as `StoreError`. One that is given the
    id of no session raises `SessionNotFound`, unless it says otherwise. Any text may be in an id or
    a value, NUL and lone surrogates included. Ids are ordered as Python orders text, and a
    session's may be up to 1,024 bytes of UTF-8.
    """

    @property
    def blocking(self) -> bool:
        """Whether a write waits for a disk or a network, and so must stay off an event loop."""

    @property
    def remote(self) -> bool:
        """Whether a read waits for a network too."""

    def create(
        self, session_id: str, nonce: str, metadata: Mapping[str, Any], first: Commit
    ) -> None:
        """Make a session from a commit with row 0 and a checkpoint, or raise `SessionExists`.

        Nobody holds it yet. It is idle unless the commit has a status.
        """

    def delete(self, session_id: str) -> None:
        """Remove a session and all that is only its own, or raise `SessionBusy` if it is held."""

    def acquire(self, session_id: str) -> Lease:
        """Become the session's one writer, or raise `SessionBusy`. A dead holder is no obstacle."""

    def commit(self, lease: Lease, commit: Commit) -> None:
        """Write atomically and durably, or raise `SessionBusy` if the lease is no longer good.

        Rows that are not numbered on from the head are refused with `StoreError`.
        """

    def release(self, lease: Lease) -> None:
        """Give up a lease. One that is already lost or released is no error."""

    def info(self, session_id: str) -> SessionInfo | None:
        """Describe a session, or give None if there is none."""

    def infos(self, session_ids: Collection[str]) -> Sequence[SessionInfo]:
        """Describe those of these sessions that exist, in any order."""

    def load(self, session_id: str) -> Saved:
        """Read what it takes to open a session. This writes nothing."""

    def rows(self, session_id: str, start: int, limit: int) -> Sequence[Row]:
        """Read up to `limit` rows, from index `start`."""

    def row_of_step(self, session_id: str, step: int) -> int:
        """Give the index of the first row whose `steps` is above `step`, or else `head + 1`."""

    def post(self, session_id: str, event: bytes) -> int:
        """Add a letter to the inbox, with no lease, and give its number."""

    def inbox(self, session_id: str) -> Sequence[Letter]:
        """Read the letters that no commit has taken, in order; none if there is no session."""

    def with_mail(self, session_ids: Collection[str]) -> Collection[str]:
        """Pick out the sessions whose inbox is not empty."""

    def put_blob(self, session_id: str, sha256: str, data: bytes) -> None:
        """Keep an attachment for a session, with no lease. Equal bytes are stored once."""

    def get_blob(self, session_id: str, sha256: str) -> bytes | None:
        """Give an attachment of this session, or None."""

    def sessions(
        self,
        *,
        metadata: Mapping[str, Any] | None = None,
        status: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> Sequence[SessionInfo]:
        """List a page of sessions in id order, past the id `after`.

        Only those are listed that have `status`, and all the given `metadata`. Whole top-level
        values are compared, as JSON: `1` equals `1.0`, and differs from `true` and `"1"`.
        """

    def abandoned(self, *, after: str | None = None, limit: int = 100) -> Sequence[str]:
        """List a page of ids, in order, of sessions that are working or have mail but no holder."""

    def goal(self, session_id: str) -> Goal | None:
        """Give a session's goal, without opening the session."""

    def goals(self, *, after: str | None = None, limit: int = 100) -> Sequence[Goal]:
        """List a page of goals in the order of their sessions, past the session id `after`."""

    def tasks(self, session_id: str) -> Sequence[Task]:
        """List a session's tasks in the order in which they were first written."""

    def questions(
        self, *, after: tuple[str, str] | None = None, limit: int = 100
    ) -> Sequence[tuple[str, Question]]:
        """List a page of open questions with their session ids, past (session id, question id)."""

    def close(self) -> None:
        """Release every lease and connection. Closing twice is no error."""


@runtime_checkable
class RecentStore(Store, Protocol):
    """A store that can leave out old records, so that a long session opens as fast as a short one.

    A runtime uses `load_recent` only if the class that defines it also defines `load`, or inherits
    it. So a wrapper that only forwards it, or a subclass that overrides `load` alone, perhaps to
    decrypt, is never gone around.
    """

    def load_recent(self, session_id: str, first: Callable[[bytes], int]) -> Saved:
        """Do as `load`, with only the records of the rows from index `first(checkpoint)` on."""


@runtime_checkable
class TimedStore(Store, Protocol):
    """A store that also keeps `Commit.due`, so that no process has to remember who is due when.

    With any other store, a runtime finds the times by opening each `waiting` session, and keeps
    them in memory.
    """

    def due(
        self, *, after: tuple[float, str] | None = None, limit: int = 100
    ) -> Sequence[tuple[float, str]]:
        """List a page of (time, session id) in that order, past `after`, whether held or not.

        Every open runtime asks for the first page twice a second, so it must come from an index.
        """
