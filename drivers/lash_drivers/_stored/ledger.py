"""Writing a stored session: its lease, and one commit for each event.

The machine handles an event first, and the store is written afterwards. So between the two the
machine is ahead of what is durable, and three things keep anybody from acting on that:

- `handle` gives out the effects only once the commit has returned.
- Meanwhile readers get `shown`, a view from before the event: see `guarded.py`.
- A machine cannot take an event back. If the commit fails, the ledger gives up its lease and is
  stale: the next reading opens the session anew. A commit can fail and be written all the same, so
  it is kept as `unconfirmed`, for the writer to look for with `has_stored`.

Others may write while this ledger has no lease, so `acquire` first catches up with the store.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from attrs import frozen

from lash_drivers._base.log import log
from lash_drivers._stored.earlier import Opener
from lash_drivers._stored.guarded import GuardedSession
from lash_drivers._stored.ids import new_nonce
from lash_drivers._stored.session import read_letter
from lash_drivers.stores import Commit, Lease, Letter, MemoryStore, Row, SessionStatus, Store
from lash_py import (
    AgentSpec,
    Attachment,
    ConfigError,
    Content,
    Delta,
    FormatError,
    Machine,
    Message,
    ProtocolError,
    Question,
    SessionBusy,
    SessionExists,
    SessionNotFound,
    Step,
    StoreError,
    Task,
    effects,
    events,
    journal,
    jsonio,
)

StoreLike = str | os.PathLike[str] | Store | None

# What a store lists:
_LISTED = frozenset({effects.UpdateTask, effects.UpdateGoal, effects.Ask, effects.SetAlarm})
_WORKING = SessionStatus.WORKING
_SHA256 = re.compile(rb"\b[0-9a-f]{64}\b")


def status_of(machine: Machine) -> SessionStatus:
    if not machine.is_at_rest:
        return _WORKING
    is_idle = machine.is_idle and machine.due_at is None
    return SessionStatus.IDLE if is_idle else SessionStatus.WAITING


@frozen
class Unconfirmed:
    """A commit that failed, and may have been written all the same. `row` is its last."""

    row: journal.Row
    event: events.Event
    made: list[effects.Effect]

    @property
    def size(self) -> int:
        return len(self.row.entry) + len(self.row.records)


class Ledger(GuardedSession):
    """A stored session that can be held and written. One thread at a time may write.

    Once the session has been deleted, a new one of the same id is not taken for it.
    """

    def __init__(self, store: Store, session_id: str, opener: Opener | None = None) -> None:
        super().__init__(store, session_id, opener)
        self.lease: Lease | None = None
        self.unconfirmed: Unconfirmed | None = None
        self.stored_head = 0
        """The last row that this writer knows to be stored."""
        # A commit to memory is instant and cannot fail, so nobody could see the machine ahead.
        self._is_instant = type(store) is MemoryStore
        self._unreleased: Lease | None = None
        self._is_open = False
        self._questions: Sequence[Question] | None = None  # as the store lists them, if known
        self._status: SessionStatus | None = None

    def open(self) -> Self:
        self._load()
        return self

    def create(
        self, machine: Machine, metadata: Mapping[str, Any], blobs: Mapping[str, bytes], now: float
    ) -> Self:
        check_metadata(metadata)
        plain, opened = jsonio.normalize(metadata), journal.Journal(machine)
        row = opened.first_row()
        first = Commit(
            [row],
            now,
            checkpoint=row.entry,
            # A fork may have effects pending, but is not abandoned: it waits to be resumed.
            status=SessionStatus.IDLE if machine.is_idle else SessionStatus.WAITING,
            goals=[machine.goal] if machine.goal else None,
            tasks=machine.tasks or None,
            questions=machine.questions or None,
            blobs=blobs or None,
        )
        self.store.create(self.id, machine.nonce, plain, first)
        self._adopt(opened, plain)
        return self

    def _adopt(self, opened: journal.Journal, metadata: dict[str, Any]) -> None:
        if self._is_open and opened.machine.nonce != self.nonce:
            raise SessionNotFound(f"the session {self.id!r} has been deleted; open the new one")
        super()._adopt(opened, metadata)
        self._is_open = True

    def _page(self, start: int) -> Sequence[Row]:
        if page := super()._page(start):
            self._check_exists()
        return page

    def attach(self, data: bytes, media_type: str, *, name: str = "") -> Attachment:
        self._check_exists()
        return super().attach(data, media_type, name=name)

    def read(self, attachment: Attachment) -> bytes:
        try:
            data = super().read(attachment)
        except ProtocolError:
            self._check_exists()
            raise
        self._check_exists()
        return data

    def _check_exists(self) -> None:
        """The store goes by id alone, and that may have passed to a session that was made since."""
        info = self.store.info(self.id)
        if info is None or info.nonce != self.nonce:
            raise SessionNotFound(f"the session {self.id!r} has been deleted")

    # Holding and writing

    @property
    def step_count(self) -> int:
        """How many steps have been committed."""
        unsaved = (effect for row in self._journal.unsaved for effect in row.effects)
        return self._journal.steps - sum(type(effect) is effects.Publish for effect in unsaved)

    def acquire(self) -> Lease:
        if self._unreleased is not None:
            self.store.release(self._unreleased)
            self._unreleased = None
        lease = self.store.acquire(self.id)
        try:
            self._catch_up(lease.nonce, lease.head)
            machine = self._journal.machine
            self._questions = self._journal.questions
            self._status = status_of(machine) if lease.head else None  # see `create`
            self.lease, self.stored_head = lease, lease.head
        except BaseException:
            self.lease = None
            self.store.release(lease)
            raise
        return lease

    def release(self) -> None:
        lease, self.lease = self.lease, None
        if lease is not None:
            try:
                self.store.release(lease)
            except StoreError as error:  # it lapses, or goes when the store closes
                log.warning("could not let go of the session %r: %s", self.id, error)
                self._unreleased = lease

    def leave_to_parent(self) -> None:
        """In a child: the lease is the parent's, and a thread of its may have been in mid-event."""
        is_whole = self._unlock_in_child()
        if self.lease is not None or not is_whole:
            if is_whole and not (self._stale or self._is_instant):
                self.shown = self.shown or self._journal.view()
            self._stale = True
        self.lease = self._unreleased = None

    def check_attachments(self, content: Content) -> None:
        """Refuse a reference to bytes that are not stored: every later request would fail on it."""
        for part in () if isinstance(content, str) else content:
            if isinstance(part, Attachment):
                self.read(part)

    def handle_unstored(self, event: events.Event) -> list[effects.Effect]:
        """Handle progress or usage, which is not stored. The caller holds `lock`."""
        return self._journal.machine.handle(event, 0.0)

    def stream(self, effect_id: int, delta: Delta) -> Step | None:
        """Do as `handle_unstored`, for a delta."""
        return self._journal.stream(effect_id, delta)

    def handle(
        self, event: events.Event, now: float, taken: int | None = None
    ) -> list[effects.Effect]:
        """Handle an event and commit it. After any failure but a refusal, the lease is gone."""
        book, commit = self._journal, None
        head = book.head
        try:
            with self.lock:
                if not self._is_instant:
                    self.shown = book.view()
                if self._has_unread:
                    made, rows = self._pausing(book.append, event, now)
                else:  # a call less, for nearly every event
                    made, rows = book.append(event, now)
                if book.unsaved:
                    made = [*book.unsaved[0].effects, *made]
                    rows, book.unsaved = [*book.unsaved, *rows], []
                    self._status = self._questions = None  # the listing is from before the salvage
                commit = self._commit_for(rows, made, now) if rows else Commit((), now)
            if rows or taken is not None:
                commit.taken = taken
                self._write(commit)
        except BaseException as error:
            if isinstance(error, ProtocolError) and book.head == head:
                self.shown = None
                raise
            self._stale = True
            self.unconfirmed = Unconfirmed(rows[-1], event, made) if commit and rows else None
            self.release()
            raise
        self.shown, self.stored_head = None, book.head
        return made

    def has_stored(self, row: journal.Row) -> bool:
        """Say whether the store has this very row."""
        return any(each.entry == row.entry for each in self.store.rows(self.id, row.index, 1))

    def ended_cleanly(self) -> bool:
        """Say whether the last writer closed, which leaves a checkpoint, or was cut off."""
        if self._has_followed and not self._journal.is_checkpointed:
            self._load()  # rows can be followed, but checkpoints cannot
        return self._journal.is_checkpointed

    def _commit_for(
        self, rows: list[journal.Row], made: list[effects.Effect], now: float
    ) -> Commit:
        book, machine = self._journal, self._journal.machine
        commit = Commit(rows, now)
        is_listed = not _LISTED.isdisjoint(map(type, made))
        if is_listed:
            _list_in(commit, made)
        may_ask = is_listed or self._questions != ()
        if may_ask and (questions := book.questions) is not self._questions:
            commit.questions_before = self._questions
            commit.questions, self._questions = list(questions), questions
        if (status := status_of(machine)) is not self._status:
            commit.status = self._status = status
        if book.checkpoint_due:
            commit.checkpoint = self._pausing(book.checkpoint, rows)
        commit.blobs = rows[-1].blobs
        return commit

    def _write(self, commit: Commit) -> None:
        if self.lease is None:
            raise SessionBusy(f"this writer does not hold the session {self.id!r}")
        try:
            self.store.commit(self.lease, commit)
        except StoreError:
            raise
        except Exception as error:
            raise StoreError(f"the store failed to commit: {error!r}") from error

    def take_mail(
        self, now: float, letters: Sequence[Letter] | None = None
    ) -> Iterator[tuple[events.Event, list[effects.Effect]]]:
        """Handle the inbox in order. Each letter leaves it in the commit that applies it."""
        for letter in self.store.inbox(self.id) if letters is None else letters:
            try:
                event = read_letter(letter)
                made = self.handle(event, now, letter.number)
            except (FormatError, ProtocolError) as error:
                self.discard_mail(letter.number, now)
                log.warning("session %r refused a posted event: %s", self.id, error)
            else:
                yield event, made

    def discard_mail(self, last: int, now: float) -> None:
        """Remove the letters up to the number `last`, without applying them."""
        self._write(Commit((), now, taken=last))

    @property
    def is_dormant(self) -> bool:
        """Whether it is a copy with an alarm, of which the store is not told until it is held."""
        return not self.head and self.machine.due_at is not None

    def record_due(self, now: float) -> float | None:
        """Tell the store when the session is due, and give that."""
        at = self.machine.due_at
        self._write(Commit((), now, due=[] if at is None else [at]))
        return at

    def checkpoint(self, now: float) -> None:
        """Write a checkpoint, if one is owed."""
        if self.lease and not self._journal.is_checkpointed and not self._journal.unsaved:
            with self.lock:
                commit = Commit((), now, checkpoint=self._journal.checkpoint())
            self._write(commit)

    def close(self, now: float) -> None:
        try:
            self.checkpoint(now)
        finally:
            self.release()


def _list_in(commit: Commit, made: list[effects.Effect]) -> None:
    tasks: dict[str, Task] = {}
    for effect in made:
        if type(effect) is effects.UpdateTask:
            tasks[effect.task.id] = effect.task
        elif type(effect) is effects.UpdateGoal:
            commit.goals = [effect.goal] if effect.goal else []
        elif type(effect) is effects.SetAlarm:
            commit.due = [] if effect.at is None else [effect.at]
    commit.tasks = list(tasks.values()) or None


def open_ledger(
    store: Store,
    session_id: str,
    spec: AgentSpec | None,
    *,
    metadata: Mapping[str, Any] | None,
    history: Iterable[Message] | None,
    blobs: Mapping[str, bytes] | None,
    now: float,
) -> Ledger:
    """Create a session if there is a spec and no session yet; otherwise open it."""
    if spec is not None:
        machine = Machine(spec, session_id=session_id, nonce=new_nonce(), history=history or ())
        try:
            return Ledger(store, session_id).create(machine, metadata or {}, blobs or {}, now)
        except SessionExists:
            if history is not None:
                raise
    return Ledger(store, session_id).open()


def blobs_named_in(data: Any, read: Callable[[str], bytes | None]) -> dict[str, bytes]:
    """Fetch the attachments that JSON data names. In tools' state, a name is just text."""
    named = {each.decode() for each in _SHA256.findall(jsonio.dumps(data))}
    return {sha256: blob for sha256 in sorted(named) if (blob := read(sha256)) is not None}


def check_metadata(metadata: object) -> None:
    if not isinstance(metadata, Mapping | None):
        raise ConfigError(f"metadata must be a JSON object, not {type(metadata).__name__}")
