"""Getting a session ready to run: its agent, its deps, and the spec that follows from them.

All three come from the user's code, which may be slow or may fail, so it runs under none of the
session's locks. Several callers may therefore run it at once: the first deps to come are kept, and
a spec is kept only if the agent that it describes is still the session's.

The results go where they are read. Jobs read the session's `compiled` and `deps`, and the `Writer`
records its `spec` before the next event.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from lash_drivers._agent import pins
from lash_drivers._agent.compiled import CompiledAgent
from lash_drivers._base.waiting import Io
from lash_drivers._sessions.services import Description, Services
from lash_drivers._sessions.writer import Writer
from lash_py import AgentSpec, SessionBusy, StoreError


class Subject(Protocol):
    """The session that is set up."""

    id: str
    compiled: CompiledAgent
    deps: Any

    @property
    def metadata(self) -> Mapping[str, Any]: ...


class Setup:
    """That of a session whose agent is given. `tenants.py` has the one that asks a function.

    - `house`: the runtime's own agent.
    - `retired`: agents that have been replaced, but whose jobs may still run.
    """

    def __init__(self, session: Subject, services: Services) -> None:
        self.house = session.compiled
        self._session = session
        self._services = services
        self._instructions: Mapping[str, str] = {}

    def start_afresh(self, writer: Writer) -> None:
        """Have nothing built, as at first and in a forked child."""
        self.has_deps = False
        self.retired: tuple[CompiledAgent, ...] = ()
        self._writer = writer
        writer.fits = self._fits

    def _fits(self, pin: str) -> bool:
        return pins.fits(pin, self._session.compiled, self.house)

    @property
    def has_own_agent(self) -> bool:
        """Whether the agent is settled. If not, a function chooses it, and a fork's too."""
        return True

    @property
    def awaits_agent(self) -> bool:
        """Whether a function that chooses the agent has yet to answer."""
        return False

    @property
    def is_ready(self) -> bool:
        """Whether `prepare` would call none of the user's code, unless it is `afresh`."""
        if self.has_deps and self._writer.spec is not None:
            return True
        return self._services.deps is None and self._session.compiled.is_static

    def keep_agent(self) -> object:
        """Give what keeps the agent open for as long as it is referred to: see `tenants.py`."""

    async def prepare(self, io: Io, *, afresh: bool) -> None:
        """Build the deps and the spec. For a new prompt, the spec is built `afresh`."""
        session, services = self._session, self._services
        services.check_open()
        if not self.has_deps:
            deps = await services.make_deps(io, session.id, session.metadata)
            if not self.has_deps:
                session.deps, self.has_deps, self._writer.spec = deps, True, None
        if self._writer.spec is None or (afresh and not session.compiled.is_static):
            agent = session.compiled
            described = await services.describe(io, agent, session.metadata, session.deps)
            if agent is session.compiled:
                self._describe_as(described)

    def prepare_with(self, deps: Any, described: Description) -> None:
        """Take the deps and the spec with which the session was made, unless it has its own."""
        if not self.has_deps:
            self._session.deps, self.has_deps = deps, True
            self._describe_as(described)

    def _describe_as(self, described: Description) -> None:
        self._instructions, self._writer.spec = described.instructions, described.spec

    def changed_spec(self, agent: CompiledAgent) -> AgentSpec | None:
        """Give the agent's spec, if its providers' tools are not those last described."""
        spec = agent.spec(self._instructions)
        return None if spec is self._writer.spec else spec

    # Within a change to the session

    def record(self, agent: CompiledAgent, spec: AgentSpec) -> None:
        if agent is self._session.compiled:
            self._writer.spec = spec
            self._writer.record_spec()

    def configure(self, agent: CompiledAgent, described: Description, pin: str) -> None:
        session, writer = self._session, self._writer
        before = session.compiled, self._instructions, writer.spec
        session.compiled = agent
        self._describe_as(described)
        try:
            if not writer.configure(pin):
                raise SessionBusy(f"another process is running {session.id!r} with its own agent")
        except StoreError:
            session.compiled, self._instructions, writer.spec = before
            raise

    def release_retired(self) -> None:
        retired, self.retired = self.retired, ()
        for agent in retired:
            self._services.resources.release(agent)
