"""A stored session, read without holding it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lash_drivers.stores import Row, Store
from lash_py import (
    Attachment,
    FormatError,
    Machine,
    ProtocolError,
    Recording,
    SessionNotFound,
    Step,
    StoreError,
    events,
    journal,
    jsonio,
    to_data,
)

_PAGE = 512


class StoredSession:
    """A stored session, as anybody may see it without holding it. Opening writes nothing."""

    def __init__(self, store: Store, session_id: str) -> None:
        self.store = store
        self.id = session_id
        self._load()

    def _load(self) -> None:
        saved = self.store.load(self.id)
        try:
            opened = journal.Journal.open(saved.checkpoint, saved.records, saved.tail)
        except FormatError as error:
            raise StoreError(f"the session {self.id!r} cannot be opened: {error}") from error
        self._adopt(opened, saved.info.metadata)

    def _adopt(self, opened: journal.Journal, metadata: dict[str, Any]) -> None:
        self._journal = opened
        self._stale = False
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
        if self._stale or nonce != self._journal.machine.nonce:
            self._load()
        elif head > self.head:
            self._stale = True  # until the rows are known to have matched
            if self._journal.unsaved or head - self.head > _PAGE:
                self._load()
                return
            rows = self.store.rows(self.id, self.head + 1, _PAGE)
            if self._journal.follow(rows) < len(rows):
                self._load()
            self._stale = False

    def rows(self, start: int = 0) -> Iterator[Row]:
        """Yield the journal's rows from index `start`, a page at a time."""
        while page := self.store.rows(self.id, start, _PAGE):
            yield from page
            start += len(page)

    def steps(self, start: int = 0) -> Iterator[Step]:
        """Yield the steps that have been committed, from index `start`."""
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
        """Leave a host's event in the inbox, for whoever holds or next runs the session.

        It is first checked against `machine`, unless earlier letters could change the outcome.
        """
        if not self.store.inbox(self.id):
            self.machine.validate(event)
        return self.store.post(self.id, jsonio.dumps(to_data(event)))
