"""Sessions whose agents a function chooses, and for how long each agent is kept.

A function may build a new agent for every session, with providers and connections of its own, so
these must be closed when the session goes out of use, and never before. The session itself cannot
tell when that is: it is full of cycles, and lingers until the collector next runs.

So the agent is held by a `Tenancy`, which is in no cycle and ends as its last reference goes. Its
holders are the user's handles, the session for as long as it has work, and the list of those most
recently used. Code that prepares a session with no handle holds it too, until the work has begun.
A session that outlives its tenancy asks the function again.
"""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import Any

from lash_drivers._agent.choice import UNCHOSEN, AgentFunction, choose
from lash_drivers._agent.compiled import CompiledAgent
from lash_drivers._base.waiting import Io, Signal
from lash_drivers._sessions.live import Keeper, LiveSession
from lash_drivers._sessions.resources import Resources
from lash_drivers._sessions.services import Description, Services
from lash_drivers._sessions.setup import Setup
from lash_drivers._sessions.writer import Writer
from lash_drivers._stored.ledger import Ledger
from lash_drivers._work.job import Job, Spawned, through
from lash_py import SessionNotFound, TurnResult
from lash_py.requests import Request, Spawn


class Tenancy:
    """One `retain` of an agent. It may end on any thread and under any lock, so it leaves word."""

    def __init__(self, ended: deque[CompiledAgent]) -> None:
        self.agents: list[CompiledAgent] = []  # one, once it has been chosen
        self._ended = ended

    def end(self) -> None:
        agents, self.agents = self.agents, []
        self._ended += agents

    __del__ = end


class Tenants:
    """A runtime's function, and the tenancies of the last `size` sessions that were used."""

    def __init__(self, function: AgentFunction[Any], resources: Resources, size: int) -> None:
        self.lock = threading.Lock()
        self._function = function
        self._resources = resources
        self._size = size
        self._recent: OrderedDict[Tenancy, None] = OrderedDict()
        self._ended: deque[CompiledAgent] = deque()

    def vacant(self) -> Tenancy:
        return Tenancy(self._ended)

    async def choose(self, io: Io, session_id: str, metadata: Mapping[str, Any]) -> Tenancy:
        agent, tenancy = await choose(self._function, io, session_id, metadata), self.vacant()
        self._resources.retain(agent)
        tenancy.agents.append(agent)
        return tenancy

    def touch(self, tenancy: Tenancy) -> None:
        with self.lock:
            self._recent[tenancy] = None
            self._recent.move_to_end(tenancy)
            if len(self._recent) > self._size:
                self._recent.popitem(last=False)

    def release_ended(self) -> bool:
        """Release the agents of the tenancies that have ended, and say whether a sweep is owed."""
        with self.lock:
            while self._ended:
                self._resources.release(self._ended.popleft())
        return self._resources.has_unused

    def clear(self) -> None:
        with self.lock:
            self._recent.clear()
            self._ended.clear()


class TenantSetup(Setup):
    """The session holds no lease, and so runs nothing, until it has its own agent."""

    _session: TenantSession

    def __init__(self, session: TenantSession, tenants: Tenants, services: Services) -> None:
        super().__init__(session, services)
        self.tenancy = weakref.ref(tenants.vacant())
        self._tenants = tenants
        self._is_configured = False
        self._answered_refusal: TurnResult[Any] | None = None

    def start_afresh(self, writer: Writer) -> None:
        super().start_afresh(writer)
        writer.may_hold, writer.chooses = False, True

    @property
    def has_own_agent(self) -> bool:
        return self._is_configured

    @property
    def awaits_agent(self) -> bool:
        return not (self._is_configured or self.keep_agent().agents)

    @property
    def is_ready(self) -> bool:
        must_ask = self.awaits_agent or (not self._is_configured and self._has_new_refusal())
        return not must_ask and super().is_ready

    def keep_agent(self) -> Tenancy:
        with self._tenants.lock:
            if (tenancy := self.tenancy()) is None:
                self.tenancy = weakref.ref(tenancy := self._tenants.vacant())
            return tenancy

    def move_in(self, chosen: Tenancy) -> None:
        """Take over a tenancy's agent, unless another caller has been quicker."""
        tenancy = self.keep_agent()
        with self._tenants.lock:
            if not (tenancy.agents or self._is_configured):
                self._writer.may_hold, self._writer.spec = False, None
                self._session.compiled = chosen.agents[0]
                tenancy.agents, chosen.agents = chosen.agents, []
        self._tenants.touch(tenancy)

    async def prepare(self, io: Io, *, afresh: bool) -> None:
        self._services.check_open()
        tenancy = self.keep_agent()
        if not (tenancy.agents or self._is_configured):
            self.move_in(await self._tenants.choose(io, self._session.id, self._session.metadata))
            self._answered_refusal = self._refusal()
        elif not self._is_configured and self._has_new_refusal():
            await self._choose_again(io, tenancy)
        self._tenants.touch(tenancy)
        await super().prepare(io, afresh=afresh)
        self._writer.may_hold = self._services.wake_worker is None

    def _refusal(self) -> TurnResult[Any] | None:
        """Give the last result, if the model's server turned the key away."""
        last = self._session.look(lambda machine: machine.result())
        return last if last and last.error and last.error.kind == "auth" else None

    def _has_new_refusal(self) -> bool:
        refusal = self._refusal()
        is_new = refusal is not None and refusal is not self._answered_refusal
        return is_new and not self._session.is_busy

    async def _choose_again(self, io: Io, tenancy: Tenancy) -> None:
        """The key may have been rotated since the function was asked."""

        def swap() -> None:
            if self._has_new_refusal() and not self._is_configured:
                self._answered_refusal, self._session.compiled = self._refusal(), chosen.agents[0]
                self._describe_as(described)
                tenancy.agents, chosen.agents = chosen.agents, tenancy.agents
            chosen.end()

        session = self._session
        chosen = await self._tenants.choose(io, session.id, session.metadata)
        described = await self._services.describe(
            io, chosen.agents[0], session.metadata, session.deps
        )
        await through(session, io, session._change, swap)

    def configure(self, agent: CompiledAgent, described: Description, pin: str) -> None:
        super().configure(agent, described, pin)
        self._is_configured = True


class TenantSession(LiveSession):
    """It holds its tenancy for as long as it has work."""

    setup: TenantSetup

    def __init__(
        self, ledger: Ledger, tenants: Tenants, services: Services, keeper: Keeper
    ) -> None:
        self._tenants = tenants
        self._kept: Tenancy | None = None
        self._has_outside_task = False  # whose handle may bring work at any time
        super().__init__(ledger, UNCHOSEN, services, keeper)

    def _new_setup(self) -> TenantSetup:
        return TenantSetup(self, self._tenants, self._services)

    def tidy(self) -> None:
        """Have what other sessions have left unused closed, with no caller waiting for that."""
        self._change(lambda: None)

    def ask(
        self, job: Job, request: Request, spawned: Spawned | None, response: Signal[Any]
    ) -> None:
        self._has_outside_task |= isinstance(request, Spawn) and request.outside
        super().ask(job, request, spawned, response)

    def _settle(self, chain: bool) -> Job | None:
        if self._depth:
            return None
        self._kept = self.setup.tenancy()  # before any job starts
        if self._tenants.release_ended():
            self._sweep_soon()
        following = super()._settle(chain)
        has_work = self._table.is_busy or self.is_held or self._commits.stoppage is not None
        if not (has_work or self.is_awaited or self._has_outside_task):
            self._kept = None
        return following

    def end(self, error: SessionNotFound) -> None:
        with self._order:
            super().end(error)
            self.setup.keep_agent().end()
            self._tenants.release_ended()
