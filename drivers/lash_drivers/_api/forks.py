"""Making a new stored session from a point in another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from attrs import asdict, evolve, frozen

from lash_drivers._agent.agent import Agent, compile_agent
from lash_drivers._base.waiting import Io
from lash_drivers._sessions.live import LiveSession
from lash_drivers._sessions.registry import Registry
from lash_drivers._stored.ids import id_or_new, new_nonce
from lash_drivers._stored.ledger import Ledger, blobs_named_in
from lash_drivers.models import Model
from lash_drivers.stores import Store
from lash_py import AgentSpec, Machine, Recording, events, fork, rewind


@frozen
class Point:
    """Where to fork, as `rewind` takes it. With nothing set, that is the end."""

    at: int | None = None
    turn: int | None = None
    after_turn: int | None = None

    def within(self, recording: Recording) -> Machine:
        return rewind(recording, **asdict(self))


def store_fork(
    store: Store,
    session_id: str | None,
    source: Machine,
    *,
    spec: AgentSpec | None,
    metadata: Mapping[str, Any],
    read_blob: Callable[[str], bytes | None],
    now: float,
) -> Ledger:
    """Create the session that goes on from `source`, with another `spec` if there is one."""
    session_id = id_or_new(session_id)
    machine = fork(source, session_id=session_id, nonce=new_nonce())
    if spec is not None:
        machine.handle(events.Configured(spec), now)
    blobs = blobs_named_in(machine.snapshot(), read_blob)
    return Ledger(store, session_id).create(machine, metadata, blobs, now)


async def fork_live(
    registry: Registry,
    live: LiveSession,
    io: Io,
    session_id: str | None,
    point: Point,
    agent: Agent[Any] | None,
    model: str | Model | None,
) -> LiveSession:
    registry.services.check_open()
    kept = live.setup.keep_agent()  # noqa: F841 (until the fork has retained what it shares)
    if agent is None and model is not None and not live.setup.has_own_agent:
        await live.setup.prepare(io, afresh=False)
    own = live.compiled if live.setup.has_own_agent or model is not None else registry.compiled
    member = own if agent is None else compile_agent(agent)
    if model is not None:
        member = compile_agent(member.agent.replace(model=model))
    registry.check_may_run(member)

    def create() -> Ledger:
        if point == Point():  # the present needs no replay, so it outlasts a change of library
            live.refresh()
            source = Machine.restore(live.look(Machine.snapshot))
        else:
            source = point.within(live.ledger.recording())
        # Like any session's, its spec is recorded when it first runs. Its pin cannot wait.
        is_same = agent is None and model is None
        pin = live.look(lambda now: now.spec.pinned) if is_same else registry.pin_for(live, member)
        return store_fork(
            registry.store,
            session_id,
            source,
            spec=None if pin == source.spec.pinned else evolve(source.spec, pinned=pin),
            metadata=live.metadata,
            read_blob=partial(registry.store.get_blob, live.id),
            now=registry.services.scheduler.now(),
        )

    return registry.adopt(await io.blocking(create), member)
