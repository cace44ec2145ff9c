"""A runtime's session, as users call it. The sync driver wraps this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

from lash_drivers._agent.agent import Agent, OutputT
from lash_drivers._api import forks
from lash_drivers._api.commands import SessionCommands, reminder_set_by
from lash_drivers._api.streams import AsyncStream, AsyncSubscription, ResultWait
from lash_drivers._base.errors import WouldDeadlock
from lash_drivers._base.misuse import check_loop, must_await
from lash_drivers._base.waiting import GRACE
from lash_drivers._schedulers.inline import InlineScheduler
from lash_drivers._schedulers.loops import Loop
from lash_drivers._sessions.audience import Keyed
from lash_drivers._sessions.followers import Follower, LiveFollower
from lash_drivers._sessions.live import LiveSession
from lash_drivers._sessions.registry import Registry
from lash_drivers._sessions.tenants import TenantSession
from lash_drivers._sessions.view import Visible
from lash_drivers._work import job
from lash_drivers._work.listeners import SUBSCRIBER_BUFFER
from lash_drivers.models import Model
from lash_py import (
    Attachment,
    ConfigError,
    Goal,
    GoalError,
    Machine,
    ProtocolError,
    Recording,
    Rewound,
    Task,
    TurnResult,
    TurnStatus,
    effects,
    events,
    one_turn,
)

T = TypeVar("T")


class AsyncSession(SessionCommands[OutputT]):
    """One conversation, from `Runtime.session`.

    Use it on the event loop on which its runtime was started. It uses the store only on
    other threads. Its properties are not awaited, so await `refresh(history=True)` before you read
    them, and none of them touches the store. Without that, they can stop the loop in two ways:

    - The first use of what a long session has left in the store, such as `turns`, `tasks` or a
      message that a summary has replaced, waits while a thread fetches it. The runtime then logs
      a warning, and fetches the whole of each session that it opens afterwards.
    - With SQLite, each waits for up to 0.1 seconds while a thread looks for other processes'
      commits. With PostgreSQL, it shows those only after a `refresh`.

    A caller that is cancelled waits at most a second more for the store. If the store is away, its
    turn is cancelled once that is back.
    """

    def __init__(self, registry: Registry, live: LiveSession) -> None:
        self._registry = registry
        self._services = registry.services
        self._live = live
        self._tenancy = live.setup.keep_agent()
        self._io = registry.services.scheduler.io
        self._glances = not registry.store.remote  # a loop must not wait for a network

    def _look(self, fn: Callable[[Machine], T]) -> T:
        self._catch_up()
        return self._live.look(fn)

    def _see(self, fn: Callable[[Visible], T]) -> T:
        self._catch_up()
        return self._live.see(fn)

    def _catch_up(self) -> None:
        live, io, store = self._live, self._io, self._registry.store
        if not self._services.has_inbox or live.is_held or live.is_closed:
            return
        if not isinstance(io, Loop):
            live.refresh()
        elif not store.blocking:
            live.peek()
        elif self._glances:  # or else the last reading stands
            io.glance(live.peek)

    async def _look_back(self, fn: Callable[[Machine], T]) -> T:
        return await self._store(self._live.look, fn)

    def _identity(self) -> tuple[str, Mapping[str, Any]]:
        return self._live.id, self._live.metadata

    async def wait_idle(self, *, timeout: float | None = None) -> bool:
        """Wait until there is no turn, question or running task, and say whether that came."""
        if not isinstance(timeout, int | float | None):
            raise ConfigError(f"timeout must be a number of seconds or None, not {timeout!r}")
        self._refuse_deadlock("wait_idle", tasks_too=True)
        self._check_caller()
        live, now = self._live, self._services.scheduler.now
        if timeout is None or live.setup.is_ready:
            await live.setup.prepare(self._io, afresh=False)
        else:
            end = now() + timeout
            if not await self._ready_within(max(timeout, GRACE), carry_on=True):
                return bool((await self._io.for_caller(live.is_found_idle, GRACE)).result())
            timeout = max(end - now(), 0.0)
        return await live.wait_until(self._io, lambda machine: machine.is_idle, timeout)

    def subscribe(self, *, start: int | None = None, live: bool = False) -> AsyncSubscription:
        """Listen to the session's steps, until the subscription or the runtime closes."""
        self._services.check_open()
        if start is None and not live:
            return AsyncSubscription(self._live.listen(SUBSCRIBER_BUFFER), self._io)
        if start is not None and (type(start) is not int or start < 0):
            raise ConfigError(f"start must be a step's index, from 0, not {start!r}")
        if start is None or live:
            return AsyncSubscription(LiveFollower(self._live, start), self._io)
        return AsyncSubscription(Follower(self._live, start), self._io)

    async def configure(self, agent: Agent[Any]) -> None:
        """Go on with another agent, from the next model call, for as long as this runtime lasts."""
        await self._registry.configure(self._io, self._live, agent)

    @must_await
    async def attach(self, data: bytes, media_type: str, *, name: str = "") -> Attachment:
        """Store bytes with the session, for a prompt to carry."""
        return await self._store(self._live.attach, data, media_type, name)

    @must_await
    async def read(self, attachment: Attachment) -> bytes:
        """Give the bytes of one of the session's attachments."""
        return await self._store(self._live.read, attachment)

    @must_await
    async def recording(self, *, turn: int | None = None) -> Recording:
        """Export all that has been committed, with its attachments, or just one `turn` of it."""
        whole = await self._store(self._live.ledger.recording)
        return whole if turn is None else await self._io.blocking(one_turn, whole, turn)

    @must_await
    async def fork(
        self,
        id: str | None = None,
        *,
        at: int | None = None,
        turn: int | None = None,
        after_turn: int | None = None,
        agent: Agent[Any] | None = None,
        model: str | Model | None = None,
    ) -> AsyncSession[Any]:
        """Copy the session into a new one, which does nothing until it is resumed or prompted."""
        point = forks.Point(at, turn, after_turn)
        live = await forks.fork_live(self._registry, self._live, self._io, id, point, agent, model)
        return AsyncSession(self._registry, live)

    async def refresh(self, *, history: bool = False) -> None:
        """Take in what other processes have committed.

        - `history`: also read and decode, off the event loop, what a long session has left in the
          store. It is read once, and kept for as long as the runtime keeps the session loaded. From
          then on no property of this object touches the store, even with SQLite: each shows what
          this runtime commits at once, and what other processes commit after the next `refresh`.
          If the session is deleted, they go on showing it as it last was, and the methods raise.
        """
        await self._store(self._live.refresh)
        if history:
            (await self._io.for_caller(self._live.read_earlier)).result()
            self._glances = False

    async def _store(self, fn: Callable[..., T], *args: Any) -> T:
        return await self._registry.offload(self._io, fn, *args)

    def _check_caller(self) -> None:
        self._services.check_open()
        check_loop(self._io)

    async def _ready_within(self, patience: float, *, carry_on: bool) -> bool:
        """Set the session up, unless the user's code takes too long, and say which."""
        if isinstance(self._io, InlineScheduler):  # there is no other thread to leave it on
            await self._live.setup.prepare(self._io, afresh=False)
            return True
        setups = self._registry.setups
        return await setups.prepare(self._io, self._live, patience, carry_on=carry_on)

    async def _before(self, event: events.Event) -> None:
        self._check_caller()
        await self._live.setup.prepare(self._io, afresh=isinstance(event, events.Prompted))
        key = event.key if isinstance(event, events.Prompted | events.RetryRequested) else None
        if key is not None and self._live.ledger.is_old_key(key):
            # Within the event, this would hold up the running turn, and a failure would be its too.
            await self._store(self._live.read_earlier)
        if isinstance(event, events.Prompted) and not isinstance(event.content, str):
            await self._store(self._live.ledger.check_attachments, event.content)
        elif isinstance(event, events.RetryRequested):
            await self.refresh()
            await self._look_back(partial(_check_retry, event))
        self._live.note_caller(event)
        self._registry.follow_wall_clock()

    async def _submit(self, event: events.Event) -> None:
        if isinstance(event, events.RewindRequested):
            event = await self._store(self._live.backdate, event)
        setup = self._live.setup
        is_cancel = isinstance(event, events.TurnCancelled) and event == events.TurnCancelled()
        if is_cancel and not (setup.is_ready or await self._may_wait_for_setup()):
            await self._stop_anyway(event)
            return
        try:
            await self._before(event)
        except Exception:
            if not (isinstance(self._live, TenantSession) and await self._stop_anyway(event)):
                raise
            return
        try:
            await self._store(self._live.submit, event)
        except ConfigError:  # it is pinned to other models
            if not await self._stop_anyway(event):
                raise

    async def _may_wait_for_setup(self) -> bool:
        """A cancel needs the setup only for the hooks that observe it, so it soon does without."""
        self._check_caller()
        if self._live.setup.awaits_agent:
            return False
        try:
            return await self._ready_within(GRACE, carry_on=False)
        except Exception:
            if isinstance(self._live, TenantSession):
                return False
            raise

    async def _stop_anyway(self, event: events.Event) -> bool:
        return await self._store(self._live.stop_anyway, event)

    async def _answer(self, event: events.Answered) -> bool:
        await self._before(event)
        return await self._store(self._live.answer, event)

    async def _run(self, event: Keyed) -> TurnResult[Any]:
        return await self._wait_for(event).run()

    def _stream(self, event: Keyed, *, detach: bool) -> AsyncStream[OutputT]:
        return AsyncStream(self._wait_for(event), detach=detach, is_shared=self._services.has_inbox)

    def _wait_for(self, event: Keyed) -> ResultWait:
        self._refuse_deadlock("run, stream, resume, retry or compact", tasks_too=False)
        return ResultWait(self._live, self._io, event, self._before)

    async def _edit_goal(self, event: events.Event) -> Goal:
        await self._before(event)
        self._live.compiled.pricing.admit(event)  # only now has a function chosen the agent
        goal: Goal | None = await self._store(self._live.submit_and_look, event, _goal_of)
        if self._live.has_posted:
            await self._until_taken()
            goal = self._live.look(_goal_of)
        if goal is None:
            raise GoalError("the goal was cleared by another process")
        return goal

    async def _schedule(self, event: events.Scheduled) -> Task:
        live, tasks_of = self._live, attrgetter("tasks")
        await self._before(event)
        known = {task.id for task in await self._look_back(tasks_of)}
        tasks = await self._store(live.submit_and_look, event, tasks_of)
        if live.has_posted or len(tasks) == len(known):
            await self._until_taken()
            tasks = await self._look_back(tasks_of)
        return reminder_set_by(event, (task for task in tasks if task.id not in known))

    async def _rewind(self, event: events.RewindRequested) -> Rewound:
        await self._submit(event)
        if self._live.has_posted:
            await self._until_taken()
        return await self._look_back(partial(_outcome_of, event))

    async def _until_taken(self) -> None:
        """Wait for the process that holds the session to apply what is in its inbox."""
        await self._live.wait_until(self._io, lambda machine: True)

    def _refuse_deadlock(self, what: str, *, tasks_too: bool) -> None:
        caller = job.current.get()
        if (
            caller is None
            or caller.stop.done
            or not isinstance(home := caller.session, LiveSession)
        ):
            return
        # Another runtime on the same store has its own object for the same session.
        if (home.id, home.ledger.nonce) != (self._live.id, self._live.ledger.nonce):
            return
        if home.is_running(caller) and (
            tasks_too or not isinstance(caller.effect, effects.SpawnTask)
        ):
            raise WouldDeadlock(
                f"a tool or hook cannot call {what} on its own session, which is waiting for it: "
                "use session.send(), ctx.complete() or ctx.start_run()"
            )


def _check_retry(event: events.RetryRequested, machine: Machine) -> None:
    last = machine.result()
    is_done = machine.is_idle and (last is None or last.status is TurnStatus.COMPLETED)
    if is_done and machine.result(event.key or "") is None:
        raise ProtocolError(
            "there is no failed, cancelled or limited turn to retry; "
            "for another answer, rewind(turn=-1) and send the prompt again; "
            "a prompt that before_turn refused began no turn, so send it again with no rewind"
        )


def _outcome_of(event: events.RewindRequested, machine: Machine) -> Rewound:
    if (rewound := machine.rewound(event.key or "")) is None:
        machine.validate(event)
        raise ProtocolError(f"the process that runs the session found no turn {event.turn}")
    return rewound


def _goal_of(machine: Machine) -> Goal | None:
    return machine.goal
