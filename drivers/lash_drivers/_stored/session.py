"""A stored session, read without holding it."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from lash_drivers._stored.answers import dated
from lash_drivers._stored.earlier import open_whole
from lash_drivers.stores import Letter, Row, Saved, Store
from lash_py import (
    Attachment,
    ConfigError,
    FormatError,
    Machine,
    ProtocolError,
    Recording,
    SessionNotFound,
    Step,
    StoreError,
    events,
    from_data,
    journal,
    jsonio,
    to_data,
)

_PAGE = 512


class StoredSession:
    """A stored session, read with no agent and without holding it. Opening writes nothing.

    Use it in a dashboard or an export, while any other process runs the session.

        with SqliteStore("agent.db", read_only=True) as store:
            print(StoredSession(store, "s1").machine.messages[-1].text)

    - `store`: an open store, which stays yours to close.
    - `session_id`: the session's id, which is kept as `id`. If there is no such session,
      `SessionNotFound` is raised, and if it is damaged or of a newer format, `StoreError`.

    Its `metadata` is the JSON that the session was made with.
    """

    def __init__(self, store: Store, session_id: str) -> None:
        if isinstance(store, str | os.PathLike):
            raise ConfigError("a StoredSession takes an open store: give it open_store(path)")
        self.store = store
        self.id = session_id
        self.lock = threading.RLock()
        self._load()

    def _load(self) -> None:
        try:
            saved, opened = self._read()
        except FormatError as error:
            raise StoreError(f"the session {self.id!r} cannot be opened: {error}") from error
        self._adopt(opened, saved.info.metadata)

    def _read(self) -> tuple[Saved, journal.Journal]:
        return open_whole(self.store, self.id)

    def _adopt(self, opened: journal.Journal, metadata: dict[str, Any]) -> None:
        with self.lock:
            self._journal = opened
            self._stale = self._has_followed = False
            self.nonce = opened.machine.nonce
            self.metadata = metadata

    @property
    def machine(self) -> Machine:
        """The session as of the last reading. Do not send it events."""
        if self._stale:
            self._load()
        return self._journal.machine

    @property
    def head(self) -> int:
        """The index of the last stored row that `machine` reflects."""
        return self._journal.head - len(self._journal.unsaved)

    def refresh(self) -> None:
        """Bring `machine` up to the store's last commit."""
        info = self.store.info(self.id)
        if info is None:
            raise SessionNotFound(f"the session {self.id!r} has been deleted")
        self._catch_up(info.nonce, info.head)

    def _catch_up(self, nonce: str, head: int) -> None:
        behind = head - self.head
        is_same = not self._stale and nonce == self.nonce
        if is_same and not behind:
            return
        may_follow = is_same and 0 < behind <= _PAGE and not self._journal.unsaved
        if not (may_follow and self._follow()):
            self._load()

    def _follow(self) -> bool:
        """Replay the next rows, and say whether they matched."""
        rows = self.store.rows(self.id, self.head + 1, _PAGE)
        with self.lock:
            return self._replay(rows)

    def _replay(self, rows: Sequence[Row]) -> bool:
        self._stale = self._has_followed = True  # it stays stale if this raises
        self._stale = self._journal.follow(rows) < len(rows)
        return not self._stale

    def rows(self, start: int = 0) -> Iterator[Row]:
        """Yield the journal's rows from index `start`, a page at a time."""
        while page := self._page(start):
            yield from page
            start += len(page)

    def _page(self, start: int) -> Sequence[Row]:
        return self.store.rows(self.id, start, _PAGE)

    def steps(self, start: int = 0) -> Iterator[Step]:
        """Yield the steps that have been committed, from the step of index `start`."""
        for row in self.rows(self.store.row_of_step(self.id, start)):
            yield from (step for step in journal.read_steps(row) if (step.index or 0) >= start)

    def recording(self) -> Recording:
        """Export the whole journal, with its attachments."""
        return Recording.from_rows(
            self.rows(), lambda sha256: self.store.get_blob(self.id, sha256), metadata=self.metadata
        )

    def attach(self, data: bytes, media_type: str, *, name: str = "") -> Attachment:
        """Store bytes, and give the reference by which a prompt or a result can hold them."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise ProtocolError(f"an attachment is made of bytes, not {type(data).__name__}")
        attachment = Attachment.of(data := bytes(data), media_type, name=name)
        self.store.put_blob(self.id, attachment.sha256, data)
        return attachment

    def read(self, attachment: Attachment) -> bytes:
        """Give the bytes of one of the session's attachments."""
        data = self.store.get_blob(self.id, attachment.sha256)
        if data is None:
            raise ProtocolError(
                f"the session has no attachment {attachment.sha256[:12]}: store it with attach()"
            )
        return data

    def post(self, event: events.Event) -> int:
        """Leave a host's event in the inbox, and give the letter's number.

        Whoever holds or next runs the session takes it. An event that the session would refuse,
        once it has taken the earlier letters, raises `ProtocolError` instead.
        """
        self.refresh()
        try:
            self.machine.validate(event)
        except ProtocolError:
            self._foresee().validate(event)
        if isinstance(event, events.Answered):
            event = dated(self.machine.questions, event, time.time())
        return self.store.post(self.id, jsonio.dumps(to_data(event)))

    def _foresee(self) -> Machine:
        """Give the machine as it will be when the inbox has been taken."""
        letters, before = self.store.inbox(self.id), None
        while letters != before:  # a letter that was taken meanwhile must not count twice
            self.refresh()
            letters, before = self.store.inbox(self.id), letters
        return after(self.machine, letters)


def will_count(reader: StoredSession, answer: events.Answered) -> bool:
    """Say whether an answer, sent with a nonce since `reader` last read, finds its question open.

    The inbox has one order, so this is known before the answer is taken. Only the holder can
    still get in ahead of it: with a time-out, or with a cancel that it already had in hand.
    """
    mark, ahead = answer.nonce.encode(), None
    while True:
        letters, before = reader.store.inbox(reader.id), ahead
        ahead = list(takewhile(lambda each: mark not in each.event, letters))
        if ahead == before and ahead != list(letters):  # none was taken while rows were read
            return is_open(after(reader.machine, ahead), answer)
        for row in reader.rows(reader.head + 1):
            if mark in row.entry or not reader._journal.follow([row]):
                return is_open(reader.machine, answer)
        if ahead == list(letters):  # it is in neither place, so it was discarded
            return False


def is_open(machine: Machine, answer: events.Answered) -> bool:
    return machine.question(answer.question_id) is not None


def read_letter(letter: Letter) -> events.Event:
    event: events.Event = from_data(jsonio.loads(letter.event), events.Event)
    return event


def after(machine: Machine, letters: Sequence[Letter]) -> Machine:
    """Give the machine as it would be after these letters, and leave it as it is."""
    if not letters:
        return machine
    copy = Machine.restore(machine.snapshot())
    for letter in letters:
        with contextlib.suppress(FormatError, ProtocolError):
            copy.handle(read_letter(letter), 0.0)
    return copy
