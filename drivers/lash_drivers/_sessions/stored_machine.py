"""A stored session for somebody's own loop."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from lash_drivers._stored.ids import check_id
from lash_drivers._stored.ledger import Ledger, StoreLike, open_ledger
from lash_drivers._stored.session import StoredSession
from lash_drivers.stores import Store, open_store
from lash_py import (
    AgentSpec,
    ConfigError,
    Machine,
    Message,
    SessionBusy,
    effects,
    events,
)


class StoredMachine:
    """A session of a store, held for your own loop: `handle` commits before it returns.

        with StoredMachine("agent.db", "s1", agent.spec) as stored:
            todo = stored.handle(events.Recovered(), now=time.time())

    - `store`: a path for SQLite, a `postgresql://` URL, or a `Store`, which stays yours to close.
    - `session_id`: the session to hold.
    - `spec`: with one, the session is made if need be, and a spec that has changed is recorded
      before the first event. Without, the session must exist.
    - `metadata`, `history`: what a new session begins with.

    You are the session's one writer for as long as the block lasts. Entering raises `SessionBusy`
    if another holds it.
    """

    def __init__(
        self,
        store: StoreLike,
        session_id: str,
        spec: AgentSpec | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        history: Iterable[Message] | None = None,
    ) -> None:
        if spec is not None and not isinstance(spec, AgentSpec):
            raise ConfigError(
                f"a StoredMachine takes an AgentSpec, such as agent.spec, not {spec!r}"
            )
        self._target, self._id, self._spec = store, check_id(session_id), spec
        self._metadata, self._history = metadata, history
        self._ledger: Ledger | None = None
        self._is_configured = False

    def __enter__(self) -> Self:
        store = open_store(self._target, create=self._spec is not None)
        try:
            ledger = open_ledger(
                store,
                self._id,
                self._spec,
                metadata=self._metadata,
                history=self._history,
                blobs=None,
                now=time.time(),
            )
            ledger.acquire()
        except BaseException:
            self._close(store)
            raise
        self._ledger, self._history, self._is_configured = ledger, None, False
        return self

    def __exit__(self, *_: object) -> None:
        ledger, self._ledger = self._open, None
        try:
            ledger.close(time.time())
        finally:
            self._close(ledger.store)

    def _close(self, store: Store) -> None:
        if store is not self._target:
            store.close()

    @property
    def _open(self) -> Ledger:
        if self._ledger is None:
            raise ConfigError("a StoredMachine holds its session only inside its `with` block")
        return self._ledger

    @property
    def session(self) -> StoredSession:
        """The session's metadata, attachments, steps and recording."""
        return self._open

    @property
    def machine(self) -> Machine:
        """The machine as of the last commit, to read from. Send events through `handle`."""
        return self._open.machine

    def handle(self, event: events.Event, now: float) -> list[effects.Effect]:
        """Do as `Machine.handle` does, and commit before giving the effects.

        After a `StoreError` the machine is back at its last commit, and the session must be opened
        again before it takes another event.
        """
        self.machine.validate(event)
        return self._prepare(now) + self._open.handle(event, now)

    def take_mail(self, now: float) -> list[effects.Effect]:
        """Handle the events that other processes have posted, each once, and give their effects."""
        made = self._prepare(now)
        return made + [effect for _, caused in self._open.take_mail(now) for effect in caused]

    def _prepare(self, now: float) -> list[effects.Effect]:
        ledger, spec = self._open, self._spec
        if ledger.lease is None:
            raise SessionBusy(
                f"a commit to {self._id!r} has failed, so this writer no longer holds it: "
                "open it again, and send it Recovered()"
            )
        if ledger.is_dormant:
            ledger.record_due(now)
        made = []
        if not self._is_configured and spec is not None and spec != ledger.machine.spec:
            made = ledger.handle(events.Configured(spec), now)
        self._is_configured = True
        return made
