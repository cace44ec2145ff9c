"""A session that changes only when its loop tells it the time.

A runtime's job commits its own answer. Here that would be at the time of the last poll, which may
be long past, and a time-out that it set would fire early. So whatever a job has to say is put on
`_said`, the loop is woken, and the next poll commits it. The exception is a job that is running on
the loop's own thread: no poll can come until it ends, so its requests are committed at once.

Instructions, deps and providers' lists are the user's code, so they too come from a job, the
*setup*. An event that needs them waits in the store's inbox, where it is as safe as in the journal,
and later events queue behind it.
"""

from __future__ import annotations

import contextlib
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from lash_drivers._agent.choice import UNCHOSEN, AgentFunction, choose
from lash_drivers._agent.compiled import CompiledAgent
from lash_drivers._base.forks import ForkAware
from lash_drivers._base.log import log
from lash_drivers._base.waiting import Io, Signal
from lash_drivers._schedulers.polled import LoopHoldingIo, PolledScheduler
from lash_drivers._sessions.audience import Keyed
from lash_drivers._sessions.host.outbox import News, Outbox
from lash_drivers._sessions.host.saved import SavedHost, Unobserved, lasting, lost_in, unobserved_in
from lash_drivers._sessions.host.wake import WakeFunction
from lash_drivers._sessions.live import LiveSession
from lash_drivers._sessions.poller import POLL_SECONDS
from lash_drivers._sessions.probation import Probation
from lash_drivers._sessions.services import Services
from lash_drivers._stored.ledger import Ledger, blobs_named_in
from lash_drivers._stored.session import read_letter
from lash_drivers._work.failures import describe
from lash_drivers._work.job import Chore, Job, Spawned
from lash_py import (
    AgentSpec,
    ConfigError,
    Delta,
    LashError,
    SessionBusy,
    TurnResult,
    TurnStatus,
    effects,
    events,
    to_data,
)
from lash_py.requests import Request

SETUP_RETRY_SECONDS = 5.0


class _Unkept:
    """The `Keeper` of a host's session, which the host itself keeps alive."""

    def track(self, live: LiveSession) -> None: ...

    def evict(self, live: LiveSession) -> None: ...

    def expect(self, session_id: str, at: float | None) -> None: ...


class HostedSession(LiveSession, ForkAware):
    """It `is_shared` if other processes can reach its store."""

    def __init__(
        self,
        ledger: Ledger,
        compiled: CompiledAgent,
        services: Services,
        scheduler: PolledScheduler,
        *,
        function: AgentFunction[Any] | None,
        deps: Any,
        is_shared: bool,
        wake: Callable[[], object] | None,
    ) -> None:
        self._scheduler = scheduler
        self._function = function
        self._given_deps = deps
        self._is_shared = is_shared
        self._wake = wake
        super().__init__(ledger, compiled, services, _Unkept())
        self._watch_forks()

    def _after_fork(self, *, child: bool) -> None:
        if child:
            self._services.resources.leave_to_parent()
            self.leave_to_parent()

    def _new_audience(self) -> Outbox:
        self._outbox = Outbox(self.ledger)
        return self._outbox

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._probation = self._services.probation = Probation(self._scheduler.now)
        self._unobserved: list[Unobserved] = []  # a saved game's, until it is set up
        self._said: deque[Callable[[], object]] = deque()
        self._polling_thread: int | None = None
        self.wake_function = WakeFunction(self._wake, self.id)
        self._holding_loop: set[Job] = set()  # jobs that are running on the loop's thread
        self._next_look = -math.inf
        self._alarm: float | None = None  # when to poll for what is due
        self._setup_job: Job | None = None
        self._next_setup = -math.inf
        self._unready: dict[int, Keyed] = {}  # our letters that wait for a setup, by number
        self._writer.must_wait = lambda letter: letter.number in self._unready
        is_plain = self.compiled.is_static and self.compiled is not UNCHOSEN
        self._writer.may_hold = is_plain and self._services.deps is None
        self._writer.chooses = self._function is not None
        if self._services.deps is None:
            self.deps, self.setup.has_deps = self._given_deps, True
        if self._writer.may_hold:
            self._writer.spec = self.compiled.outline()

    # What the loop calls

    def send(self, event: events.Event, now: float) -> bool:
        try:
            with self._order:
                self._catch_up_to(now)  # a result that came before a cancel is kept
                self.note_caller(event)
                if isinstance(event, events.RewindRequested):
                    event = self.backdate(event)
                try:
                    return self._change(self._send, event)
                except ConfigError:  # it is pinned to other models
                    if not self.stop_anyway(event):
                        raise
                    return True
        except LashError as error:
            if self._outbox.error is error:
                self._outbox.error = None
            raise
        finally:
            self.wake()

    def _send(self, event: events.Event) -> bool:
        writer = self._writer
        self._next_look = self._next_setup = -math.inf
        if isinstance(event, events.Answered):
            return writer.answer(event)
        if isinstance(event, Keyed) and self._needs_setup(event):
            self._unready[self.ledger.post(event)] = event
        elif isinstance(event, events.TurnCancelled) and event.key is None and self.setup.has_deps:
            self._cancel(event)
        else:
            writer.submit(event)
        if isinstance(event, Keyed) and event.key is not None:
            self._outbox.owe(event.key)
        return True

    def _needs_setup(self, event: Keyed) -> bool:
        if event.key is not None and self.machine.result(event.key) is not None:
            return False
        is_prompt = isinstance(event, events.Prompted)
        return not self._writer.may_hold or (is_prompt and not self.compiled.is_static)

    def _cancel(self, event: events.TurnCancelled) -> None:
        """What is cancelled needs no setup, so a cancel does not wait for one that hangs."""
        writer = self._writer
        may_hold = writer.may_hold
        if may_hold or not event.keep_tasks:
            self._unready.clear()
            writer.may_hold = True
        try:
            writer.submit(event)
        finally:
            writer.may_hold = may_hold

    def poll_at(self, now: float) -> tuple[list[News], list[Job]]:
        """Commit what has happened, and give what the loop must show and run."""
        outbox, scheduler = self._outbox, self._scheduler
        with self._order:
            self._services.check_open()
            self._polling_thread = threading.get_ident()
            self.wake_function.has_asked = False
            if outbox.error is None:
                try:
                    self._advance(now)
                except LashError as error:
                    outbox.error = error
            news, jobs = outbox.take(), scheduler.take_ready()
            if self.compiled is UNCHOSEN:
                news = self._without_outputs(news)
            if outbox.error is not None and not (news or jobs):
                failure, outbox.error = outbox.error, None
                raise failure
        if outbox.error is not None:  # it is raised once all that came before it has been given
            self.wake()
        return news, jobs

    def _without_outputs(self, news: list[News]) -> list[News]:
        """Keep back each result with an output until the setup has found the agent for its type."""
        kept = [x for x in news if isinstance(x, effects.Return) and x.result.output is not None]
        if kept:
            self._unobserved += kept
            self.wake()
        return [each for each in news if each not in kept]

    def _advance(self, now: float) -> None:
        self._put_off_alarm(now)  # in case this poll fails
        self._catch_up_to(now)
        if self._outbox.error is not None:
            return
        self._probation.advance()
        # A look is not worth its cost in every frame if it crosses a network, or if it takes the
        # lease only to find that a suspect must still wait.
        is_costly = self.ledger.store.remote or self._probation.is_waiting(self)
        if now >= self._next_look or not is_costly:
            self._next_look = now + POLL_SECONDS
            self._change(self._look_at_store)
        while timer := self._scheduler.take_due_timer():
            assert isinstance(timer.effect, effects.StartTimer)
            super().deliver(timer, events.TimerFired(timer.effect.id), False)
        if self._is_due() and self._writer.may_hold:
            with contextlib.suppress(SessionBusy):
                self.ring()
        self._alarm = self.ledger.latest.due_at
        self._put_off_alarm(now)

    def _is_due(self) -> bool:
        at = self.ledger.latest.due_at
        return at is not None and at <= self._scheduler.time

    def _put_off_alarm(self, now: float) -> None:
        """An alarm that could not be rung must not have the loop spin."""
        if self._alarm is not None and self._alarm <= now:
            self._alarm = now + POLL_SECONDS

    def _catch_up_to(self, now: float) -> None:
        self._scheduler.time = now
        while self._said:
            self._said.popleft()()

    def _look_at_store(self) -> None:
        if (stoppage := self._commits.stoppage) is not None:
            # On a clock that stands still, as in a paused game, no later try would ever be due.
            if not stoppage.failed_at < self._scheduler.time < stoppage.next_try:
                self._writer.try_again()
            return
        self._writer.attend(take_over=self._setup_job is None)
        if self._unobserved and self._writer.may_hold:
            waiting, self._unobserved = self._unobserved, []
            self._table.note([each for each in waiting if isinstance(each, effects.Publish)])
            self._outbox.returns += [each for each in waiting if isinstance(each, effects.Return)]
        may_start = self._setup_job is None and self._scheduler.time >= self._next_setup
        if may_start and self._wants_setup():
            last = max(self._unready, default=0)
            self._setup_job = Job(self, None, Chore("setup", "agent"), partial(self._set_up, last))
            self.start(self._setup_job)

    @property
    def deadline(self) -> float | None:
        with self._order:
            if self._services.closed:
                return None
            scheduler = self._scheduler
            if self.wake_function.has_asked:
                return scheduler.time
            moments = [
                scheduler.next_deadline(),
                self._alarm,
                max(self._next_look, scheduler.time) if self._is_shared else None,
                self._next_setup if self._next_setup > scheduler.time else None,
            ]
            return min((each for each in moments if each is not None), default=None)

    def wake(self) -> None:
        """Ask the loop for a poll, unless it has been asked since the last."""
        if not (self.wake_function.has_asked or self._services.closed):
            self.wake_function.ask()

    @property
    def owes_the_loop(self) -> bool:
        """Whether an event waits for a setup, or a result for its poll."""
        news = self._outbox.news
        has_result = self._outbox.returns or any(isinstance(x, effects.Return) for x in news)
        return bool(self._unready or self._unobserved or self.has_posted or has_result)

    # The setup

    def _has_unfinished_work(self) -> bool:
        return (
            not self.machine.is_at_rest or self._is_due() or bool(self.ledger.store.inbox(self.id))
        )

    def _wants_setup(self) -> bool:
        is_owed = self._unobserved or (not self._writer.may_hold and self._has_unfinished_work())
        return bool(self._unready or is_owed)

    async def _set_up(self, last: int, job: Job[Chore], io: Io) -> None:
        """Get the session ready for our letters up to the number `last`."""
        try:
            if self._function is not None and self.compiled is UNCHOSEN:
                chosen = await choose(self._function, io, self.id, self.metadata)
                self._services.resources.retain(chosen)
                self.compiled = chosen
            await self.setup.prepare(io, afresh=True)
        except BaseException as error:
            if io.is_interrupt(error):
                raise
            self._defer(self._change, self._after_failed_setup, last, error)
        else:
            self._defer(self._change, self._after_setup, last)

    def _after_setup(self, last: int) -> None:
        self._setup_job, self._writer.may_hold, self._next_look = None, True, -math.inf
        self._unready = {number: x for number, x in self._unready.items() if number > last}

    def _after_failed_setup(self, last: int, error: BaseException) -> None:
        """Refuse our letters, as a runtime refuses their callers. Other work is kept for later."""
        log.error("the agent of session %r could not be set up", self.id, exc_info=error)
        self._setup_job, self._next_look = None, -math.inf
        result = TurnResult[Any](TurnStatus.FAILED, reason=describe(error))
        numbers = [number for number in self._unready if number <= last]
        refused = self._writer.discard(numbers)
        for number in refused:
            key = self._unready.pop(number).key
            self._outbox.returns.append(effects.Return(() if key is None else (key,), result))
        inbox = {letter.number for letter in self.ledger.store.inbox(self.id)}
        self._unready = {number: x for number, x in self._unready.items() if number in inbox}
        if not refused and self._wants_setup():
            self._outbox.error = error
            self._next_setup = self._scheduler.time + SETUP_RETRY_SECONDS

    # What jobs call, on any thread

    @contextlib.contextmanager
    def running(self, job: Job) -> Iterator[Io]:
        """Give the `Io` for a job that is about to block this thread."""
        holds_loop = threading.get_ident() == self._polling_thread
        if holds_loop:
            self._holding_loop.add(job)
        ends: Signal[None] = Signal()
        try:
            yield LoopHoldingIo(self._scheduler, ends) if holds_loop else self._scheduler
        finally:
            ends.set()
            self._holding_loop.discard(job)

    def cut_short(self, job: Job) -> None:
        """A job's run was stopped by Ctrl-C or a cancel, and not by the session. Leave no gap."""
        if job.stop.done:
            return
        if job.settle_for_less():
            self.deliver(job, job.answer, False)
            job.stop.set()
        else:
            self._defer(self.start, job)

    def _defer(self, fn: Callable[..., object], *args: Any) -> None:
        self._said.append(partial(fn, *args))
        if self._services.closed:  # no poll will come, and a request must still get its error
            self._drop_said()
        self.wake()

    def _drop_said(self) -> None:
        with self._order:
            while self._said:
                with contextlib.suppress(LashError):
                    self._said.popleft()()

    def deliver(self, job: Job, event: events.Event | None, chain: bool) -> None:
        self._defer(super().deliver, job, event, False)

    def ask(
        self, job: Job, request: Request, spawned: Spawned | None, response: Signal[Any]
    ) -> None:
        def ask() -> None:
            try:
                LiveSession.ask(self, job, request, spawned, response)
            except LashError as error:
                response.set(error=error)

        self._defer(ask)
        if job in self._holding_loop:
            with self._order:
                self._catch_up_to(self._scheduler.time)

    def emit(self, event: events.ModelStreamed | events.ToolProgressed) -> None:
        super().emit(event)
        self.wake()

    def stream(self, effect_id: int, delta: Delta) -> None:
        super().stream(effect_id, delta)
        self.wake()

    def report(self, event: events.Event) -> None:
        if isinstance(event, events.TaskReported):  # it must come before its task's own answer
            self._services.check_open()
            self._defer(self._change, self._report, event)
            return
        with self._order:  # a letter needs no time, and is safe once it is posted
            self._services.check_open()
            self.ledger.post(event)
            self._next_look = -math.inf
        self.wake()

    def _report(self, event: events.TaskReported) -> None:
        has_work = self.is_held or self._commits.stoppage is not None
        (self._answer if has_work else self._writer.submit)(event)

    def on_task_cancel(self, task_id: str, callback: Callable[[], Any] | None) -> None:
        if callback is None:  # at once, since its cancel is a letter, which may be taken first
            super().on_task_cancel(task_id, None)
        self._defer(super().on_task_cancel, task_id, callback)

    def _record_tools(self, agent: CompiledAgent, spec: AgentSpec) -> None:
        self._defer(super()._record_tools, agent, spec)

    # Saving and closing

    def save(self) -> dict[str, Any]:
        with self._order:
            self._services.check_open()
            self._catch_up_to(self._scheduler.time)
            store, outbox, table = self.ledger.store, self._outbox, self._table
            with self.ledger.lock:
                letters = [read_letter(each) for each in store.inbox(self.id)]
                named = [self.machine.snapshot(), *map(to_data, letters)]
                return SavedHost(
                    machine=self.machine,
                    metadata=self.metadata,
                    blobs=blobs_named_in(named, partial(store.get_blob, self.id)),
                    letters=letters,
                    news=lasting(outbox.news),
                    unobserved=[*self._unobserved, *unobserved_in(table), *outbox.returns],
                    lost=lost_in(table, self.machine.spec) if self.is_held else self._writer.lost,
                ).write()

    def go_on_from(self, saved: SavedHost) -> None:
        self._writer.lost = None if self.machine.is_at_rest else saved.lost
        self._outbox.news += saved.news
        self._unobserved += saved.unobserved
        for event in saved.letters:
            number = self.ledger.post(event)
            if isinstance(event, Keyed) and not self._writer.may_hold:
                self._unready[number] = event

    def stop(self) -> None:
        """Commit the answers that have come, and leave the rest of the work resumable."""
        with self._order:
            try:
                self._drop_said()
            finally:
                self._services.closed = True
                for job in [*self._scheduler.take_ready(), self._setup_job]:
                    if job is not None:
                        job.stop.set()
                self.close(checkpoint=True)
