"""What a runtime is made of: its store, its sessions, and its watch on other processes."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from lash_drivers._agent import Agent, Outfit, outfit
from lash_drivers._core.link import through
from lash_drivers._core.live import LiveSession
from lash_drivers._core.waiting import Io, Scheduler
from lash_drivers._errors import RuntimeClosed
from lash_drivers._ledger import Ledger, StoreLike, check_id, open_ledger
from lash_drivers._log import log
from lash_drivers.models import Model
from lash_drivers.stores import open_store
from lash_drivers.tools import is_async
from lash_py import (
    AgentSpec,
    ConfigError,
    LashError,
    Message,
    SessionExists,
    SessionNotFound,
    StoreError,
    effects,
    events,
    jsonio,
)

T = TypeVar("T")

POLL_SECONDS = 0.1

DepsFactory = Callable[[str, Mapping[str, Any]], Any]
Watcher = Callable[[LiveSession, events.Event, list[effects.Effect]], None]


class Hub:
    def __init__(
        self,
        agent: Agent[Any],
        scheduler: Scheduler,
        *,
        store: StoreLike,
        deps: DepsFactory | None,
        cache: int,
    ) -> None:
        if deps is not None and not callable(deps):
            raise ConfigError("deps must be a function of a session's id and metadata")
        self.outfit = outfit(agent)
        self.scheduler = scheduler
        self.store = open_store(store)
        self.is_shared = store is not None
        self.closed = False
        self.watchers: list[Watcher] = []
        self.cancel_callbacks: dict[str, dict[str, Callable[[], Any]]] = {}
        self._owns_store = self.store is not store
        self._deps = deps
        self._cache_size = cache
        self._lock = threading.RLock()
        self._sessions: WeakValueDictionary[str, LiveSession] = WeakValueDictionary()
        self._recent: OrderedDict[str, LiveSession] = OrderedDict()
        self._busy: dict[str, LiveSession] = {}
        self._configured: dict[str, Outfit] = {}
        self._opened: dict[Outfit, None] = {}
        self._polling = False

    def check_open(self) -> None:
        if self.closed:
            raise RuntimeClosed

    async def offload(self, io: Io, fn: Callable[..., T], *args: Any) -> T:
        self.check_open()
        return await io.blocking(fn, *args) if self.store.blocking else fn(*args)

    # Sessions

    async def session(
        self,
        io: Io,
        session_id: str | None,
        *,
        metadata: Mapping[str, Any] | None,
        history: Iterable[Message] | None,
        blobs: Mapping[str, bytes] | None,
        create: bool,
    ) -> LiveSession:
        self.check_open()
        is_new = session_id is None
        session_id = os.urandom(12).hex() if session_id is None else check_id(session_id)
        found = None if is_new else await self.offload(io, self._find, session_id)
        if found is not None and history is not None:
            raise SessionExists(f"the session {session_id!r} exists, so it cannot take a history")
        if found is not None:
            return found
        if not create:
            raise SessionNotFound(f"the store has no session {session_id!r}")
        deps = await self._make_deps(io, session_id, metadata or {})
        instructions, spec = await self.describe(io, self.outfit, metadata or {}, deps)

        def make() -> Ledger:
            now = self.scheduler.now()
            return open_ledger(
                self.store,
                session_id,
                spec,
                metadata=metadata,
                history=history,
                blobs=blobs,
                now=now,
            )

        live = self.adopt(await self.offload(io, make))
        if not live.has_deps and live.metadata == jsonio.normalize(metadata or {}):
            live.deps, live.has_deps = deps, True
            live.instructions, live.spec = instructions, spec
        return live

    def _find(self, session_id: str) -> LiveSession | None:
        try:
            if (live := self._sessions.get(session_id)) is None:
                return self.adopt(Ledger(self.store, session_id).open())
            nonce = live.ledger.machine.nonce
            live.refresh()
            live.has_deps &= nonce == live.ledger.machine.nonce
            return self.adopt(live.ledger)
        except SessionNotFound:
            self._evict(session_id)
            return None

    def adopt(self, ledger: Ledger, member: Outfit | None = None) -> LiveSession:
        """Give the one live form of a session, and count it as recently used."""
        with self._lock:
            if member is not None:
                self._configured[ledger.id] = member
            live = self._sessions.get(ledger.id)
            if live is None:
                live = LiveSession(self, ledger, self._configured.get(ledger.id, self.outfit))
                self._sessions[ledger.id] = live
            self._recent[ledger.id] = live
            self._recent.move_to_end(ledger.id)
            if len(self._recent) > self._cache_size:
                self._recent.popitem(last=False)
            return live

    def _evict(self, session_id: str) -> None:
        with self._lock:
            for table in self._sessions, self._recent, self._configured, self.cancel_callbacks:
                table.pop(session_id, None)

    def delete(self, session_id: str) -> None:
        self.store.delete(check_id(session_id))
        if live := self._sessions.get(session_id):
            live.fail_waiters(SessionNotFound(f"the session {session_id!r} has been deleted"))
            live.dispatcher.close_listeners()
        self._evict(session_id)

    # Getting a session ready to run

    async def prepare(self, io: Io, live: LiveSession, *, afresh: bool) -> None:
        """Build a session's deps and spec. For a new prompt, the spec is built `afresh`."""
        self.check_open()
        if not live.has_deps:
            deps = await self._make_deps(io, live.id, live.metadata)
            if not live.has_deps:
                live.deps, live.has_deps, live.spec = deps, True, None
        if live.spec is None or (afresh and not live.outfit.is_static):
            member = live.outfit
            described = await self.describe(io, member, live.metadata, live.deps)
            if member is live.outfit:
                live.instructions, live.spec = described

    async def configure(self, io: Io, live: LiveSession, agent: Agent[Any]) -> None:
        await self.prepare(io, live, afresh=False)
        member = outfit(agent)
        described = await self.describe(io, member, live.metadata, live.deps)
        await through(live, io, live.configure, member, *described)
        self.adopt(live.ledger, member)

    async def _make_deps(self, io: Io, session_id: str, metadata: Mapping[str, Any]) -> Any:
        if self._deps is None:
            return None
        return await io.call(
            self._deps, is_async(self._deps), session_id, jsonio.normalize(metadata)
        )

    async def describe(
        self, io: Io, member: Outfit, metadata: Mapping[str, Any], deps: Any
    ) -> tuple[dict[str, str], AgentSpec]:
        def build() -> tuple[dict[str, str], AgentSpec]:
            self._open(member)
            instructions = member.instruct(jsonio.normalize(metadata), deps)
            return instructions, member.spec(instructions)

        return build() if member.is_static else await io.call(build, False)

    def _open(self, member: Outfit) -> None:
        for each in member.team.values():
            with self._lock:
                self.check_open()
                if each not in self._opened:
                    each.catalog.open()
                    self._opened[each] = None

    # Other processes

    def track(self, live: LiveSession) -> None:
        """Keep a session, and poll the store for it, for as long as it is in use."""
        if live.id in self._busy:
            if live.dispatcher.jobs:
                return
        elif not (live.dispatcher.is_busy or live.has_posted):
            return
        with self._lock:
            if not (live.dispatcher.is_busy or live.has_posted):
                self._busy.pop(live.id, None)
                return
            self._busy[live.id] = live
            if self.is_shared and not self._polling:
                self._polling = True
                self.scheduler.repeat(self._poll, POLL_SECONDS)

    def _poll(self) -> None:
        with self._lock:
            sessions = list(self._busy.values())
        held = {live.id for live in sessions if live.ledger.lease is not None}
        try:
            mail = self.store.with_mail(held) if held else ()
        except StoreError as error:
            log.warning("could not look for mail: %s", error)
            return
        for live in sessions:
            try:
                if live.id in mail or live.id not in held:
                    live.poll()
            except RuntimeClosed:
                return
            except SessionNotFound as error:
                with contextlib.suppress(LashError):
                    live.fail_waiters(error)
                live.dispatcher.close_listeners()
            except Exception:
                log.exception("could not poll the session %r", live.id)

    def tell_watchers(self, live: LiveSession, event: events.Event, made: list[Any]) -> None:
        for watcher in self.watchers:
            try:
                watcher(live, event, made)
            except Exception:
                log.exception("a watcher of session %r raised", live.id)

    async def resume_abandoned(self, io: Io) -> list[str]:
        resumed, after = [], None
        while page := await self.offload(io, lambda last: self.store.abandoned(after=last), after):
            for session_id in page:
                try:
                    if live := await self.offload(io, self._find, session_id):
                        await self.prepare(io, live, afresh=False)
                        resumed += [session_id] * await through(live, io, live.take_over)
                except RuntimeClosed:
                    raise
                except Exception:
                    log.exception("could not resume the session %r", session_id)
            after = page[-1]
        return resumed

    # Closing

    def stop(self) -> None:
        """Stop all work, and leave it resumable."""
        with self._lock:
            self.closed = True
            sessions = list(self._sessions.values())
        for live in sessions:
            live.close()

    @property
    def has_providers(self) -> bool:
        return any(each.catalog.dynamic for each in self._opened)

    def models(self) -> list[Model]:
        members = [each.agent for each in self._opened]
        models = [
            *(m for each in self._opened for m in each.models),
            *(a.compaction_model for a in members),
        ]
        return list({id(model): model for model in models if model is not None}.values())

    def close(self) -> None:
        """Close the providers, the models' connections and a store that the runtime opened."""
        with contextlib.ExitStack() as stack:
            if self._owns_store:
                stack.callback(self.store.close)
            for model in self.models():
                if hasattr(model, "close"):
                    stack.callback(model.close)
            for member in self._opened:
                stack.callback(member.catalog.close)
            self._opened = {}
            self._recent.clear()
            self._busy.clear()
