"""One session in this process: the way in for its callers, its jobs and the poller.

Theory of operation
-------------------

A session has no thread of its own. Whoever has news for it (a caller, a finished job, the poller)
makes the *change* on its own thread, in three parts:

1. The `Writer` gets the lease, and the `Committer` gives the machine the event and commits it.
2. The `JobTable` and the `Audience` take note of its effects. Nothing starts yet.
3. `_settle` lets go of the lease if no job is left, then starts and stops jobs, and last gives
   callers their results. So a caller that has its result finds the session free for another
   process, and work that one batch of letters both causes and cancels never starts.

Three things guard it, and are taken in this order:

- `_order` makes changes happen one after another, so that effects are carried out in the order of
  their commits. Without it a cancel could overtake the start of the call that it cancels. It is
  held while the store is written, which may take seconds, so an event loop never waits for it
  when the store blocks: it hands the change to a thread (`through`), or gives up (`peek`).
- The *lease*, which the store grants, says that no other process writes. It is held only while
  there are jobs, and every commit proves it, so a process that froze cannot write over its heir.
- `ledger.lock` guards the machine itself, for as long as one event or one reading takes, and
  never across IO. So properties, `look` and deltas are safe on an event loop. The poller's lock
  and a listener's come after it, and nothing is called under those.

Stopping a job calls its `on_cancel` callbacks, which are the user's and may bring an event of
their own. So `_order` is re-entrant, and `_depth` leaves the settling to the outermost change.

An answer is committed only if its job is still in the table. A job that was aborted, or that
belonged to a lease since lost, finds itself gone, and its answer is dropped unread.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping
from contextvars import Context
from functools import partial
from typing import Any, Protocol, TypeVar

from lash_drivers._agent.compiled import CompiledAgent
from lash_drivers._base.errors import RuntimeClosed
from lash_drivers._base.log import log
from lash_drivers._base.waiting import GRACE, Io, Signal
from lash_drivers._sessions.audience import Audience, Caller, Condition
from lash_drivers._sessions.commits import Committer
from lash_drivers._sessions.services import Description, Services
from lash_drivers._sessions.setup import Setup
from lash_drivers._sessions.variables import Variables
from lash_drivers._sessions.view import Visible
from lash_drivers._sessions.writer import Writer
from lash_drivers._stored.ledger import Ledger
from lash_drivers._work.job import Chore, Job, Key, Spawned
from lash_drivers._work.listeners import Listener, Sink
from lash_drivers._work.prefetch import Prefetched
from lash_drivers._work.table import JobTable
from lash_drivers.stores import SessionInfo
from lash_py import (
    AgentSpec,
    Attachment,
    ConfigError,
    ContextError,
    Delta,
    LashError,
    Machine,
    ProtocolError,
    SessionNotFound,
    Step,
    StoreError,
    backdate,
    effects,
    events,
)
from lash_py.requests import Request

T = TypeVar("T")

_PEEK_SECONDS = 0.01


class Keeper(Protocol):
    """Whatever keeps sessions in memory."""

    def track(self, live: LiveSession) -> None:
        """Take note that the session may have come into use, or gone out of it."""

    def evict(self, live: LiveSession) -> None:
        """Forget a session that has been deleted."""

    def expect(self, session_id: str, at: float | None) -> None:
        """Take note of when a session is next due."""


class LiveSession:
    """A `JobSession` and a `WatchedSession`. A later session of the same id is another one."""

    def __init__(
        self, ledger: Ledger, compiled: CompiledAgent, services: Services, keeper: Keeper
    ) -> None:
        self.ledger = ledger
        self.id = ledger.id
        self.compiled = compiled
        self.blocks = self.store_blocks = services.blocks
        self.deps: Any = None
        self._services = services
        self._keeper = keeper
        self.setup = self._new_setup()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.is_backlog = False
        self.prefetched = Prefetched()
        self._variables = Variables()
        self._table = JobTable(self)
        audience = self._audience = self._new_audience()
        now = self._services.scheduler.now
        self._commits = Committer(self.ledger, self._table, audience, now, self._carry_out)
        self._writer = Writer(self.ledger, self._table, audience, self._services, self._commits)
        self._writer.may_recover = self._may_recover
        self.setup.start_afresh(self._writer)
        self._order = threading.RLock()
        self._depth = 0

    def _new_setup(self) -> Setup:
        return Setup(self, self._services)

    def _new_audience(self) -> Audience:
        return Audience(self.ledger, self._track)

    def leave_to_parent(self) -> None:
        """In a child: the jobs, the callers and the deps are the parent's."""
        self.ledger.leave_to_parent()
        self._audience.leave_to_parent()
        self._start_afresh()

    def _track(self) -> None:
        self._keeper.track(self)

    # What can be told of it

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self.ledger.metadata

    @property
    def machine(self) -> Machine:
        return self.ledger.machine

    def look(self, fn: Callable[[Machine], T]) -> T:
        return self.ledger.look(fn)

    def see(self, fn: Callable[[Visible], T]) -> T:
        """Do as `look`, but at nothing that has not been committed."""
        return self.ledger.see(fn)

    def read_earlier(self) -> None:
        self.ledger.read_earlier()

    def shown_steps(self) -> int:
        """Count the steps of what `see` shows. The machine's own count may be a commit ahead."""
        ledger = self.ledger
        return self.look(lambda _: self._audience.told if ledger.shown else ledger.step_count)

    @property
    def is_held(self) -> bool:
        return self.ledger.lease is not None

    @property
    def is_closed(self) -> bool:
        return self._services.closed

    @property
    def is_working(self) -> bool:
        return bool(self._table.jobs)

    @property
    def is_busy(self) -> bool:
        return self._table.is_busy

    @property
    def has_posted(self) -> bool:
        return bool(self._audience.awaited_letter)

    @property
    def is_awaited(self) -> bool:
        """Whether anybody here needs the session to move on, whoever has to run it."""
        return bool(
            self._audience.awaited_letter or self._audience.callers or self._audience.watches
        )

    @property
    def is_in_use(self) -> bool:
        is_busy = self._table.is_busy or self._commits.stoppage is not None
        return is_busy or self.is_awaited or bool(self._audience.listeners.all)

    def is_behind(self, info: SessionInfo) -> bool:
        return self._writer.is_behind(info)

    def is_running(self, job: Job) -> bool:
        return self._table.is_running(job)

    def job(self, key: Key) -> Job | None:
        return self._table.jobs.get(key)

    def caller_context(self, key: str | None) -> Context | None:
        return self._variables.queued.get(key or "", self._variables.current)

    # Another agent

    def configure(self, agent: CompiledAgent, described: Description, pin: str) -> None:
        self._change(self.setup.configure, agent, described, pin)

    def retire(self, agent: CompiledAgent) -> None:
        """Release an agent that the session no longer has, once none of its jobs is left."""
        with self._order:
            self.setup.retired += (agent,)
            if not self._table.jobs:
                self.setup.release_retired()

    # Events from the host

    def note_caller(self, event: events.Event) -> None:
        """Call this on the caller's own thread or task, before its event is submitted."""
        self.is_backlog = False
        self._variables.note(event, is_working=bool(self._table.jobs))

    def submit(self, event: events.Event) -> None:
        self._change(self._writer.submit, event)

    def backdate(self, event: events.RewindRequested) -> events.RewindRequested:
        """Give a rewind what it needs to reach a turn that ran under rules 1."""
        self.refresh()
        try:
            self.look(lambda machine: machine.validate(event))
        except ProtocolError:
            return backdate(event, self.ledger.recording())
        return event

    def stop_anyway(self, event: events.Event) -> bool:
        """Commit an event though the session lacks its agent, if no work can come of that."""

        def stop() -> bool:
            if event != events.TurnCancelled():
                self._writer.refresh()
                has_work = not self.machine.is_at_rest or self.ledger.store.inbox(self.id)
                if has_work or not _only_stops(event):
                    return False
            self._writer.submit_without_agent(event)
            if not self.setup.has_deps:  # a hook would find none
                self._table.withdraw_observers()
            return True

        return self._change(stop)

    def is_found_idle(self) -> bool:
        """Say whether it is idle and has no mail, by reading alone: that needs no setup."""
        has_mail = self._services.has_inbox and self.ledger.store.inbox(self.id)
        self.refresh()  # only now, since its holder may just have taken a letter
        return not has_mail and self.look(lambda machine: machine.is_idle)

    def answer(self, event: events.Answered) -> bool:
        return self._change(self._writer.answer, event)

    def submit_and_look(self, event: events.Event, fn: Callable[[Machine], T]) -> T:
        """Commit an event, and read the machine before any of the work that it starts."""

        def submit() -> T:
            self._writer.submit(event)
            return self.look(fn)

        return self._change(submit)

    def submit_for(self, event: events.Event, key: str, caller: Caller) -> None:
        """Commit an event, and have `caller` set by the `Return` for `key`."""

        def submit() -> None:
            if not caller.has_left:
                self._writer.submit(event)
                self._audience.expect(key, caller)

        self._change(submit)

    def abandon(self, key: str, caller: Caller, cancel: bool) -> None:
        """A caller has stopped waiting. Unless others wait under its key, cancel its work."""

        def abandon() -> None:
            try:
                is_alone = all(each is caller for each in self._audience.callers.get(key, ()))
                if cancel and is_alone and caller.is_expected and not caller.decided.done:
                    self._writer.submit(events.TurnCancelled(key=key))
            finally:
                self._audience.forget(key, caller)

        try:
            self._change(abandon)
        except LashError as error:  # the exception that made it stop matters more
            if caller.is_expected:  # or else it had no turn
                log.warning("could not cancel an abandoned turn of session %r: %s", self.id, error)

    async def wait_until(self, io: Io, condition: Condition, timeout: float | None = None) -> bool:
        """Wait until the letters now in the inbox are taken and `condition` holds, or time is up.

        Meanwhile, carry on the session's work if nobody else does.
        """
        reached: Signal[None] = Signal()

        def watch() -> None:
            self._writer.attend(await_mail=True)
            if not has_left:
                self._audience.watches[reached] = condition

        now = self._services.scheduler.now
        has_left, end = False, None if timeout is None else now() + timeout
        try:
            if not self.blocks:
                self._change(watch)
            else:
                patience = None if timeout is None else max(timeout, GRACE)
                (await io.for_caller(partial(self._change, watch), patience)).result()
                timeout = None if end is None else max(end - now(), 0.0)
            await io.wait(reached, timeout)
        finally:
            has_left = True
            self._audience.watches.pop(reached, None)
            self._track()
        reached.result()
        return reached.done

    # As a `JobSession`

    @property
    def context(self) -> Context | None:
        return self._variables.current

    @property
    def has_requests(self) -> bool:
        return self._table.has_requests

    def check_known(self, what: str) -> None:
        pass

    def look_for(self, job: Job, what: str, fn: Callable[[Machine], T]) -> T:
        def read(machine: Machine) -> T:  # a reading that is given up and made again counts once
            try:
                value = fn(machine)
            except LashError:
                job.note_read(what, self.ledger.head)
                raise
            job.note_read(what, self.ledger.head)
            return value

        return self.ledger.look(read)

    def attach(self, data: bytes, media_type: str, name: str) -> Attachment:
        return self.ledger.attach(data, media_type, name=name)

    def read(self, attachment: Attachment) -> bytes:
        if not isinstance(attachment, Attachment):
            raise ConfigError(f"read takes an Attachment, not {type(attachment).__name__}")
        return self.ledger.read(attachment)

    def start(self, job: Job) -> None:
        if not self._services.closed:
            self._services.scheduler.start(job)

    def note_alarm(self, at: float | None) -> None:
        self._keeper.expect(self.id, at)

    def emit(self, event: events.ModelStreamed | events.ToolProgressed) -> None:
        with self.ledger.lock:
            if self.ledger.is_paused:
                self.ledger.postpone(self.emit, event)
            elif event.id in self._table.jobs:
                self._audience.listeners.show(self.ledger.handle_unstored(event))

    def stream(self, effect_id: int, delta: Delta) -> None:
        ledger = self.ledger
        with ledger.lock:
            if ledger.is_paused:
                ledger.postpone(self.stream, effect_id, delta)
                return
            job = self._table.jobs.get(effect_id)
            if job and (step := ledger.stream(effect_id, delta)):
                for listener in self._audience.listeners.all:
                    listener.push(step)
                if job.said is None:  # only now: one who fell behind at this delta lacks it
                    job.said = []
                job.said.append(step)

    def unfinished_replies(self) -> list[tuple[Job, list[Step]]]:
        """Give what each reply that is streaming has published. The caller holds `ledger.lock`."""
        # A cancelled job stays in the table for a moment after its text has become a step.
        pending = self.ledger.latest.pending
        jobs = (self.job(each.id) for each in pending if type(each) is effects.CallModel)
        return [(job, job.said) for job in jobs if job and job.said]

    def join(self, sink: Sink) -> None:
        self._audience.listeners.join(sink)
        if self._services.closed:
            sink.close()
        self._track()

    def leave(self, sink: Sink) -> None:
        self._audience.listeners.drop(sink)

    def listen(self, limit: int | None) -> Listener:
        listener = self._audience.listeners.add(limit)
        if self._services.closed:
            listener.close()
        self._track()
        return listener

    def report(self, event: events.Event) -> None:
        self.submit(event)

    def on_task_cancel(self, task_id: str, callback: Callable[[], Any] | None) -> None:
        if callback is None:
            self._table.unwatch_task(task_id)
        else:
            self._change(self._table.watch_task, task_id, callback)

    def sync_tools(self) -> None:
        agent = self.compiled
        if (spec := self.setup.changed_spec(agent)) is not None:
            self._record_tools(agent, spec)

    def _record_tools(self, agent: CompiledAgent, spec: AgentSpec) -> None:
        def record() -> None:
            if self.is_held:
                self.setup.record(agent, spec)

        with contextlib.suppress(StoreError):  # the next prompt records them
            self._change(record)

    def ask(
        self, job: Job, request: Request, spawned: Spawned | None, response: Signal[Any]
    ) -> None:
        def ask() -> None:
            if job.key is None or not self._table.is_running(job):
                raise ContextError(
                    "current_task_unavailable", "the call or task that asked has ended"
                )
            ticket = self._table.open_ticket(response, spawned)
            try:
                self._answer(events.Requested(job.key, request, ticket=ticket, reads=job.reads))
            except BaseException:
                self._table.drop_ticket(ticket)
                raise

        try:
            self._change(ask)
        except RuntimeClosed:
            job.stop.set()  # whatever it makes of this error is no result
            raise

    def deliver(self, job: Job, event: events.Event | None, chain: bool) -> Job | None:
        with self._order:
            if self._services.closed:
                # The closing may be why it failed, so it is left to be recovered as interrupted.
                if job.stop.done or isinstance(event, events.ToolFailed | events.TaskFailed):
                    return None
                chain = False
            if not self._table.finish(job):
                return None
            self._depth += 1
            try:
                if event is not None:
                    self._answer(event, job.effect)
            except Exception as error:  # its effect must not wait for ever for an answer
                log.exception("session %r could not go on", self.id)
                self._commits.give_up(error)
            finally:
                self._depth -= 1
                following = self._settle(chain)
            return following

    def _answer(self, event: events.Event, effect: object = None) -> None:
        commits = self._commits
        commits.answer(event, effect)
        if commits.stoppage is not None and commits.stoppage.error is None:
            self._writer.try_again()  # nobody has been told, since it may pass at once

    # Other processes

    def refresh(self) -> None:
        """Take in what other writers have committed."""
        if not (self.is_held or self._services.closed or self._commits.stoppage):
            self._change(self._writer.refresh)

    def peek(self) -> None:
        """Do as `refresh`, for an event loop: not behind a change that may be waiting to write."""
        if not self.is_held and self._order.acquire(timeout=_PEEK_SECONDS):
            try:
                self.refresh()
            finally:
                self._order.release()

    def poll(self, *, take_over: bool = False) -> None:
        """Look at the store, for mail if we hold the session, and otherwise for news."""

        def poll() -> None:
            if (stoppage := self._commits.stoppage) is not None:
                if self._services.scheduler.now() >= stoppage.next_try:
                    self._writer.try_again()
            elif take_over or self.has_posted or self.is_held:
                self._writer.attend(take_over=take_over and self.is_awaited)
            else:
                self._writer.refresh()

        self._change(poll)

    def take_over(self) -> bool:
        """Carry on the session's work and mail, unless somebody holds it, and say whether we do."""
        return self._change(lambda: not self.is_held and self._writer.hold())

    def take_up(self) -> bool:
        """Do as `take_over`, as one of many. A suspect that must wait its turn counts as taken."""
        self.is_backlog = not self.is_held
        probation = self._services.probation
        return self.take_over() or (probation is not None and probation.is_waiting(self))

    def ring(self) -> bool:
        """Do what is due, and say whether anything was. `SessionBusy` leaves that to the holder."""
        if not (self.is_held or self.is_awaited):
            self.is_backlog = True  # a great many may be due at once
        return self._change(self._writer.ring)

    # As a `Suspect`

    def _may_recover(self) -> bool:
        return self._services.probation is None or self._services.probation.admit(self)

    @property
    def is_suspect(self) -> bool:
        return self.is_held and self.look(lambda machine: machine.crashes > 0)

    def acquit(self) -> None:
        with contextlib.suppress(StoreError):  # a journal that ends in a checkpoint shows no crash
            self._change(self.ledger.checkpoint, self._services.scheduler.now())

    # The parts of a change

    def _change(self, fn: Callable[..., T], *args: Any) -> T:
        """Do something to the session while nobody else can, and then start what that caused."""
        with self._order:
            if self._services.closed:
                raise RuntimeClosed
            self._depth += 1
            try:
                return fn(*args)
            except SessionNotFound as error:
                self.end(error)
                raise
            finally:
                self._depth -= 1
                self._settle(False)

    def _carry_out(self, event: events.Event, made: list[effects.Effect]) -> None:
        self._audience.tell(made)
        self._table.note(made)
        if type(event) is events.TurnCancelled:
            self._table.observers.clear()  # a cancel returns at once, even past a hook that hangs
        if (watcher := self._services.watcher) is not None:
            try:
                watcher(self, event, made)
            except Exception:
                log.exception("the watcher of session %r raised", self.id)

    def _settle(self, chain: bool) -> Job | None:
        if self._depth:
            return None
        table, audience, ledger = self._table, self._audience, self.ledger
        if self._variables.queued and ledger.lease is not None:
            self._variables.follow(ledger, is_working=bool(table.jobs))
        if not table.jobs:
            self._come_to_rest()
        following = table.flush(chain)
        # Callers wait for observers, so that a hook has run by the time that `run` returns.
        if audience.is_owed and not table.observers:
            audience.give_results()
            if audience.watches and not (self.has_posted or self._commits.stoppage):
                audience.check_watches()
        if following is None:  # or else it was in use, and still is
            self._keeper.track(self)
        return following

    def _come_to_rest(self) -> None:
        self.prefetched.clear()
        if self.setup.retired:
            self.setup.release_retired()
            self._sweep_soon()
        if self.is_held:
            self._depth += 1
            try:
                self._writer.let_go()
            finally:
                self._depth -= 1

    def _sweep_soon(self) -> None:
        resources = self._services.resources
        if resources.has_unused:
            self._table.add_chore(Chore("setup", "close"), lambda job, io: resources.sweep(io))

    # Ending

    def end(self, error: SessionNotFound) -> None:
        """The session has been deleted: tell everyone who waits or listens."""
        with self._order:
            self._commits.give_up(error)
            self._keeper.evict(self)
            self._fall_silent()
            if self._depth:  # another process deleted it, so no caller here is going to sweep
                self._sweep_soon()
            self._track()

    def close(self, *, checkpoint: bool) -> None:
        """Stop the work where it stands, so that it can be resumed."""
        with self._order:
            try:
                if checkpoint:
                    self._wind_up()
                    self.ledger.close(self._services.scheduler.now())
                else:
                    self.ledger.release()
            finally:
                self._table.stop_all(error := RuntimeClosed())
                self._audience.fail(error)
                self._fall_silent()

    def _wind_up(self) -> None:
        """Commit what only this process knows: answers that it has kept, and what never began."""
        self._depth += 1  # nothing more is to start
        if self._commits.stoppage is not None and self._commits.stoppage.kept:
            self._writer.hold()
        if self.is_held and (keys := self._table.withdraw_unstarted()):
            self._commits.apply(events.Unstarted(keys))

    def _fall_silent(self) -> None:
        self._table.unwatch_all()
        self._audience.listeners.close()


def _only_stops(event: events.Event) -> bool:
    if isinstance(event, events.TurnCancelled):
        return event.key is None  # or else the next prompt would begin
    return isinstance(event, events.RewindRequested | events.GoalCleared)
