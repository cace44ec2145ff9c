"""A runtime's sessions: opening, finding and deleting them, and which agent each one has.

Its `_lock` guards only `_configured` and the making of the waker. A session may call in while it
holds its own locks, so nothing that is done under this one reaches a session or the store.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from attrs import evolve

from lash_drivers._agent import pins
from lash_drivers._agent.agent import Agent, compile_agent
from lash_drivers._agent.choice import AgentSource, split
from lash_drivers._agent.compiled import CompiledAgent
from lash_drivers._base.arity import check_deps
from lash_drivers._base.forks import ForkAware
from lash_drivers._base.log import log
from lash_drivers._base.waiting import Io, Signal
from lash_drivers._schedulers.protocol import Scheduler
from lash_drivers._schedulers.running import is_on_a_loop
from lash_drivers._sessions.aside import SetupsAside
from lash_drivers._sessions.cache import SessionCache
from lash_drivers._sessions.live import LiveSession
from lash_drivers._sessions.poller import Poller
from lash_drivers._sessions.probation import Probation
from lash_drivers._sessions.services import DepsFactory, Services
from lash_drivers._sessions.tenants import Tenancy, Tenants, TenantSession
from lash_drivers._sessions.waker import Waker
from lash_drivers._stored.earlier import Opener
from lash_drivers._stored.ids import check_id, id_or_new
from lash_drivers._stored.ledger import Ledger, StoreLike, check_metadata, open_ledger
from lash_drivers._stored.listing import Period
from lash_drivers._stored.purge import PAUSE, Purge
from lash_drivers._work import job
from lash_drivers._work.job import through
from lash_drivers.stores import open_store
from lash_py import (
    ConfigError,
    Message,
    SessionBusy,
    SessionExists,
    SessionNotFound,
    StoreError,
    events,
    jsonio,
)

T = TypeVar("T")


def _is_on_loop(scheduler: Scheduler) -> bool:
    """A blocking runtime's callers may wait, wherever they are. Its async tools have a loop."""
    return is_on_a_loop() and (scheduler.io.is_async or job.current.get() is not None)


class Registry(ForkAware):
    """It is its sessions' `Keeper`. See `Runtime` for `wake_all`, `Services` for `wake_worker`."""

    def __init__(
        self,
        agent: AgentSource[Any],
        scheduler: Scheduler,
        *,
        store: StoreLike,
        deps: DepsFactory | None,
        cache: int,
        wake_all: bool = True,
        wake_worker: Callable[[str], None] | None = None,
    ) -> None:
        check_deps(deps)
        self.compiled, function = split(agent)
        self._cache = SessionCache(cache, self._make_live)
        # Agents other than the runtime's, by a session's id and then its nonce: another process
        # may delete a session and make it again. Each is retained once.
        self._configured: dict[str, dict[str, CompiledAgent]] = {}
        self._lock = threading.Lock()
        self.store = open_store(store)
        self._opener = Opener(self.store, partial(_is_on_loop, scheduler))
        self._wakes_all = wake_all and wake_worker is None
        self._owns_store = self.store is not store
        self.services = Services(
            scheduler=scheduler,
            deps=deps,
            has_inbox=store is not None,
            blocks=self.store.blocking or wake_worker is not None,
            wake_worker=wake_worker,
        )
        self._resources = self.services.resources
        self._resources.retain(self.compiled)
        self._tenants = None if function is None else Tenants(function, self._resources, cache)
        self._start_afresh()
        self._watch_forks()

    def _start_afresh(self) -> None:
        services = self.services
        probation = services.probation = Probation(services.scheduler.now)
        store = self.store if services.has_inbox else None
        self._poller = Poller(store, services.scheduler, probation)
        self.track = self._poller.track
        self.follow_wall_clock = self._poller.follow_wall_clock
        self.setups = SetupsAside(services)
        self._waker: Waker | None = None
        if store is not None:
            self.get_waker()

    def _after_fork(self, *, child: bool) -> None:
        """A child keeps its handles on sessions, but not the parent's leases, work or callers."""
        if child:
            self.services.is_forked = True
            self._resources.leave_to_parent()
            self._cache.leave_to_parent()
            self._opener.leave_to_parent()
            if self._tenants is not None:
                self._tenants.lock = threading.Lock()
            self._lock = threading.Lock()
            self._start_afresh()
            for live in self._cache.all():
                live.leave_to_parent()

    async def offload(self, io: Io, fn: Callable[..., T], *args: Any) -> T:
        """Call something that uses the store, off the event loop if that blocks."""
        self.services.check_open()
        if not self.services.blocks:
            return fn(*args)
        try:
            return (await io.for_caller(partial(fn, *args))).result()
        except StoreError:
            self.services.check_open()  # the store may have been closed under it
            raise

    # Opening

    async def session(
        self,
        io: Io,
        session_id: str | None,
        *,
        metadata: Mapping[str, Any] | None = None,
        history: Iterable[Message] | None = None,
        blobs: Mapping[str, bytes] | None = None,
        create: bool = False,
    ) -> LiveSession:
        services = self.services
        services.check_open()
        check_metadata(metadata)
        if isinstance(history, str | Mapping) or not isinstance(history, Iterable | None):
            raise ConfigError(
                f"history must be a list of messages, not {type(history).__name__}; "
                "lash_py.wire.transcripts reads other tools' conversations"
            )
        if not isinstance(blobs, Mapping | None):
            raise ConfigError("blobs must map each attachment's SHA-256 to its bytes")
        is_new = session_id is None
        session_id = id_or_new(session_id)
        found = None if is_new else await self._find_and_tidy(io, session_id)
        if found is not None and history is not None:
            raise SessionExists(f"the session {session_id!r} exists, so it cannot take a history")
        if found is not None:
            return found
        if not create:
            raise SessionNotFound(f"the store has no session {session_id!r}")
        make = partial(open_ledger, metadata=metadata, history=history, blobs=blobs)
        if self._tenants is None:
            return await self._create(io, session_id, metadata or {}, make, None)
        chosen = await self._tenants.choose(io, session_id, metadata or {})
        try:
            return await self._create(io, session_id, metadata or {}, make, chosen)
        except Exception:
            chosen.end()
            self._tenants.release_ended()
            await self._resources.sweep(io)
            raise

    async def _create(
        self,
        io: Io,
        session_id: str,
        metadata: Mapping[str, Any],
        make: Callable[..., Ledger],
        chosen: Tenancy | None,
    ) -> LiveSession:
        services, agent = self.services, chosen.agents[0] if chosen else self.compiled
        deps = await services.make_deps(io, session_id, metadata)
        described = await services.describe(io, agent, metadata, deps)
        spec = described.spec
        if chosen and services.wake_worker is None:
            spec = evolve(spec, pinned=pins.CHOSEN)
        ledger = await self.offload(
            io, lambda: make(self.store, session_id, spec, now=services.scheduler.now())
        )
        live = self._cache.adopt(ledger)
        kept = live.setup.keep_agent()  # noqa: F841 (until the caller has its handle)
        # Another process may have made it first, with other metadata.
        if jsonio.dumps(live.metadata) != jsonio.dumps(jsonio.normalize(metadata)):
            return live
        if chosen and isinstance(live, TenantSession):
            live.setup.move_in(chosen)
        if live.compiled is agent:
            live.setup.prepare_with(deps, described)
        if self._tenants and self._tenants.release_ended() and isinstance(live, TenantSession):
            await through(live, io, live.tidy)
        return live

    async def _find_and_tidy(self, io: Io, session_id: str) -> LiveSession | None:
        """Find a session, and let go of the agent of one that another process has deleted."""
        known = self._nonces(session_id)  # first, since one that is made meanwhile is not stale
        found = await self.offload(io, self._find, session_id)
        for nonce in known:
            if found is None or nonce != found.ledger.nonce:
                self._forget_agent(session_id, nonce)
                await self._resources.sweep(io)
        return found

    def _find(self, session_id: str) -> LiveSession | None:
        if (live := self._cache.get(session_id)) is not None:
            try:
                live.refresh()
                return self._cache.adopt(live.ledger)
            except SessionNotFound:
                pass  # but there may be a new one of the same id
        try:
            return self._cache.adopt(Ledger(self.store, session_id, self._opener).open())
        except SessionNotFound:
            return None

    def _make_live(self, ledger: Ledger) -> LiveSession:
        agent = self._configured.get(ledger.id, {}).get(ledger.nonce, self.compiled)
        if self._tenants is not None and agent is self.compiled:
            return TenantSession(ledger, self._tenants, self.services, self)
        live = LiveSession(ledger, agent, self.services, self)
        live.setup.house = self.compiled
        return live

    # Sessions with agents of their own

    @property
    def chooses_agents(self) -> bool:
        """Whether a function gives each session its agent."""
        return self._tenants is not None

    def check_may_run(self, agent: CompiledAgent) -> None:
        if self.services.wake_worker is not None and agent is not self.compiled:
            raise ConfigError("the workers choose the agent: restart them with the new one")

    def pin_for(self, live: LiveSession, agent: CompiledAgent) -> str:
        """Give what to store as a session gets `agent`, so that ours never takes its place."""
        before = live.look(lambda machine: machine.spec.pinned)
        return pins.repin(before, agent, self.compiled, salt=live.ledger.nonce)

    def adopt(self, ledger: Ledger, agent: CompiledAgent) -> LiveSession:
        """Give the live form of a new session, which is loaded with `agent` from now on."""
        self._assign(ledger, agent)
        return self._cache.adopt(ledger)

    def _assign(self, ledger: Ledger, agent: CompiledAgent) -> CompiledAgent | None:
        """Give a session its agent. Give the one that it had, if that is owed a release."""
        before = self._unassign(ledger.id, ledger.nonce)
        if agent is not self.compiled:
            self._resources.retain(agent)
            with self._lock:
                self._configured.setdefault(ledger.id, {})[ledger.nonce] = agent
        return before

    def _unassign(self, session_id: str, nonce: str) -> CompiledAgent | None:
        with self._lock:
            agents = self._configured.get(session_id, {})
            agent = agents.pop(nonce, None)
            if not agents:
                self._configured.pop(session_id, None)
            return agent

    def _nonces(self, session_id: str) -> list[str]:
        with self._lock:
            return list(self._configured.get(session_id, ()))

    async def configure(self, io: Io, live: LiveSession, agent: Agent[Any]) -> None:
        def switch() -> None:
            live.configure(compiled, described, self.pin_for(live, compiled))
            if before := self._assign(live.ledger, compiled):
                live.retire(before)

        await live.setup.prepare(io, afresh=False)
        self.check_may_run(compiled := compile_agent(agent))
        self._resources.retain(compiled)  # so that its providers are closed if this fails
        try:
            described = await self.services.describe(io, compiled, live.metadata, live.deps)
            await through(live, io, switch)
        except Exception:
            self._resources.release(compiled)
            await self._resources.sweep(io)
            raise
        except BaseException:  # a cancel can await nothing, and leaves it to the next sweep
            self._resources.release(compiled)
            raise
        self._resources.release(compiled)
        await self._resources.sweep(io)

    # As a `Keeper`

    def evict(self, live: LiveSession) -> None:
        self._cache.evict(live)
        self._forget_agent(live.id, live.ledger.nonce)

    def _forget_agent(self, session_id: str, nonce: str) -> None:
        if agent := self._unassign(session_id, nonce):
            self._resources.release(agent)

    async def delete(self, io: Io, session_id: str) -> None:
        await self.offload(io, self._delete, check_id(session_id))
        await self._resources.sweep(io)

    def _delete(self, session_id: str) -> None:
        live, known = self._cache.get(session_id), self._nonces(session_id)
        self._opener.keep(session_id)
        self.store.delete(session_id)
        if live is not None:
            live.end(SessionNotFound(f"the session {session_id!r} has been deleted"))
        for nonce in known:
            self._forget_agent(session_id, nonce)

    async def purge(
        self, io: Io, metadata: Mapping[str, Any] | None, period: Period, timeout: float
    ) -> list[str]:
        purge = Purge(
            self.store, metadata, period, timeout, delete=self._delete, cancel_here=self._cancel
        )
        while await self.offload(io, purge.take_page):
            await self._resources.sweep(io)
            await io.wait(Signal(), 0)  # a store in memory would hold up a loop to the end
        while await self.offload(io, purge.retry, self.services.scheduler.now()):
            await io.wait(Signal(), PAUSE)
        await self._resources.sweep(io)
        return sorted(purge.deleted)

    def _cancel(self, session_id: str) -> bool:
        """Cancel a session if it has work here, such as a job or an outside task's callback."""
        live = self._cache.get(session_id)
        if live is None or not live.is_busy:
            return False
        live.submit(events.TurnCancelled())
        return True

    # Sessions that are due

    def get_waker(self) -> Waker:
        """A runtime with a store of its own needs none until one of its sessions sets an alarm."""
        with self._lock:
            if self._waker is None:
                poller, scheduler = self._poller, self.services.scheduler
                self._waker = Waker(
                    self.store, scheduler, self.wake, poller.attended, wakes_all=self._wakes_all
                )
                if self.services.wake_worker is None:
                    poller.look = self._waker.look
            return self._waker

    def start_waking(self) -> None:
        """Look for due sessions from now on. Call it once the scheduler can run jobs."""
        if self.services.has_inbox and self._wakes_all:
            self._poller.start()

    def expect(self, session_id: str, at: float | None) -> None:
        if not self.services.closed:
            self.get_waker().expect(session_id, at)
            self._poller.start()

    async def wake(self, io: Io, session_id: str) -> bool:
        """Do what is due in a session, and say whether anything was."""
        return await self.once_prepared(io, session_id, LiveSession.ring)

    async def once_prepared(
        self, io: Io, session_id: str, do: Callable[[LiveSession], bool]
    ) -> bool:
        """Open a session and set it up, as a caller would, and then do something to it."""
        live = await self.session(io, session_id)
        kept = live.setup.keep_agent()  # noqa: F841 (until the work has begun)
        await live.setup.prepare(io, afresh=False)
        return await through(live, io, do, live)

    # Closing

    def stop(self) -> None:
        """Stop all work, and leave it resumable."""
        self.services.closed = True
        self.setups.stop()
        store_answers = True
        for live in self._cache.all():
            try:
                live.close(checkpoint=store_answers)
            except StoreError as error:  # the journal is whole without the checkpoint
                log.warning("session %r could not write its last checkpoint: %s", live.id, error)
                # A store that is away would make every session wait out its time-out.
                store_answers &= isinstance(error, SessionBusy)

    def close(self) -> None:
        """Close the providers, the models' connections and a store that the runtime opened."""
        self._cache.clear()
        self._poller.clear()
        self._configured = {}
        if self._tenants is not None:
            self._tenants.clear()
        try:
            self._opener.close()
            self._resources.close()
        finally:
            if self._owns_store:
                self.store.close()
