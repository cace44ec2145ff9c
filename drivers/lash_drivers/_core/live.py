"""One session in a runtime: holding it in the store, and committing its events.

Events are committed one at a time, under `_order`, by whichever thread brings them. The session
is held only while it has work in flight. While another process holds it, events go by its inbox.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping
from contextvars import Context
from typing import TYPE_CHECKING, Any, TypeVar

from lash_drivers._agent import Outfit
from lash_drivers._core.dispatch import Dispatcher
from lash_drivers._core.job import Job
from lash_drivers._core.link import Work
from lash_drivers._core.listeners import Listener
from lash_drivers._core.waiting import Signal
from lash_drivers._errors import RuntimeClosed
from lash_drivers._ledger import Ledger
from lash_drivers._log import log
from lash_py import (
    AgentSpec,
    Attachment,
    ContextError,
    LashError,
    Machine,
    ProtocolError,
    SessionBusy,
    StoreError,
    TurnResult,
    events,
)
from lash_py.requests import Request

if TYPE_CHECKING:
    from lash_drivers._core.hub import Hub

T = TypeVar("T")


class LiveSession:
    def __init__(self, hub: Hub, ledger: Ledger, outfit: Outfit) -> None:
        self.hub = hub
        self.ledger = ledger
        self.id = ledger.id
        self.outfit = outfit
        self.scheduler = hub.scheduler
        self.blocks = hub.store.blocking
        self.context: Context | None = None
        self.deps: Any = None
        self.has_deps = False
        self.instructions: Mapping[str, str] = {}
        self.spec: AgentSpec | None = None  # what this process would run it with
        self.dispatcher = Dispatcher(self)
        self._order = threading.RLock()
        self._depth = 0  # a callback may bring an event while another is being carried out
        self._recorded_spec: AgentSpec | None = None
        self._posted = 0  # the last letter of ours that may still be in the inbox

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self.ledger.metadata

    @property
    def has_requests(self) -> bool:
        return self.dispatcher.has_requests

    def look(self, fn: Callable[[Machine], T]) -> T:
        with self.ledger.lock:
            return fn(self.ledger.machine)

    def attach(self, data: bytes, media_type: str, name: str) -> Attachment:
        return self.ledger.attach(data, media_type, name=name)

    def read(self, attachment: Attachment) -> bytes:
        return self.ledger.read(attachment)

    def emit(self, event: events.ModelStreamed | events.ToolProgressed) -> None:
        with self.ledger.lock:
            if event.id in self.dispatcher.jobs:
                self.dispatcher.show(self.ledger.glance(event))

    def listen(self, limit: int | None) -> Listener:
        listener = self.dispatcher.listen(limit)
        if self.hub.closed:
            listener.close()
        self.hub.track(self)
        return listener

    def on_task_cancel(self, task_id: str, callback: Callable[[], Any] | None) -> None:
        self._turn(self.dispatcher.on_task_cancel, task_id, callback)

    # Events from the host

    def submit(self, event: events.Event) -> None:
        self._turn(self._submit, event)

    def submit_and_look(self, event: events.Event, fn: Callable[[Machine], T]) -> T:
        """Commit an event, and read the machine before any of the work that it starts."""

        def submit() -> T:
            self._submit(event)
            return self.look(fn)

        return self._turn(submit)

    def submit_for(self, event: events.Event, key: str, result: Signal[TurnResult[Any]]) -> None:
        """Commit an event, and have `result` set by the `Return` for `key`."""

        def submit() -> None:
            self.dispatcher.callers.setdefault(key, []).append(result)
            try:
                self._submit(event)
            except BaseException:
                self.dispatcher.forget(key, result)
                raise
            self.dispatcher.release_known([key])

        self._turn(submit)

    def abandon(self, key: str, result: Signal[TurnResult[Any]], cancel: bool) -> None:
        """A caller has stopped waiting. Unless others wait under its key, cancel its work."""

        def abandon() -> None:
            if cancel and self.dispatcher.callers.get(key) == [result]:
                self._submit(events.TurnCancelled(key=key))
            self.dispatcher.forget(key, result)

        try:
            self._turn(abandon)
        except LashError as error:  # the exception that made it stop matters more
            log.warning("could not cancel an abandoned turn of session %r: %s", self.id, error)

    def watch_idle(self, idle: Signal[None]) -> None:
        """Have `idle` set once the session is, carrying on its work if nobody else is."""

        def watch() -> None:
            self.dispatcher.idlers.append(idle)
            self._attend()

        self._turn(watch)

    def forget_idle(self, idle: Signal[None]) -> None:
        with contextlib.suppress(ValueError):
            self.dispatcher.idlers.remove(idle)
        self.hub.track(self)

    def configure(self, outfit: Outfit, instructions: Mapping[str, str], spec: AgentSpec) -> None:
        def configure() -> None:
            before = self.outfit, self.instructions, self.spec
            self.outfit, self.instructions, self.spec = outfit, instructions, spec
            if not self._hold(None):
                self.outfit, self.instructions, self.spec = before
                raise SessionBusy(f"another process is running {self.id!r} with its own agent")
            self._record_spec()

        self._turn(configure)

    def sync_tools(self) -> None:
        def record() -> None:
            if self.ledger.lease is not None and outfit is self.outfit:
                self.spec = spec
                self._record_spec()

        outfit = self.outfit
        if (spec := outfit.spec(self.instructions)) is not self.spec:
            self._turn(record)

    def _submit(self, event: events.Event) -> None:
        if self._hold(event):
            self._record_spec()
            self._apply(event)
        else:
            self._refresh()
            self._posted = self.ledger.post(event)
            self._hold(None)  # the holder may have let go before the letter was there

    def _hold(self, event: events.Event | None) -> bool:
        """Hold the session, with its unfinished work under way and its inbox empty, if we can."""
        ledger = self.ledger
        if ledger.lease is not None:
            return True
        try:
            lease = ledger.acquire()
        except SessionBusy:
            return False
        self._recorded_spec = None
        self.dispatcher.catch_up()
        if event is not None and not lease.has_mail:
            ledger.machine.validate(event)
        if not ledger.machine.is_at_rest:
            self._record_spec()
            self._apply(events.Recovered())
        if lease.has_mail:
            self._take_mail()
        self._posted = 0
        return True

    def _take_mail(self) -> None:
        self._record_spec()
        self._posted = 0
        try:
            for event, made in self.ledger.take_mail(self.scheduler.now()):
                self.dispatcher.carry_out(event, made)
        except BaseException as error:
            self._lose(error)
            raise
        self.dispatcher.release_known(list(self.dispatcher.callers))

    def _record_spec(self) -> None:
        spec = self.spec
        if spec is not None and spec is not self._recorded_spec:
            if spec != self.ledger.machine.spec:
                self._apply(events.Configured(spec))
            self._recorded_spec = spec

    def _apply(self, event: events.Event) -> None:
        try:
            made = self.ledger.handle(event, self.scheduler.now())
        except BaseException as error:
            self._lose(error)
            raise
        self.dispatcher.carry_out(event, made)

    def _lose(self, error: BaseException) -> None:
        """After a failed commit, nothing more starts, and everyone who waits is told."""
        if isinstance(error, ProtocolError):
            return
        if not isinstance(error, StoreError):
            cause, error = error, StoreError(f"a commit to {self.id!r} was cut short by {error!r}")
            error.__cause__ = cause
        self.ledger.release()
        self._posted = 0
        self.dispatcher.abort_all(error)

    # Events from jobs

    def deliver(self, job: Job, event: events.Event | None, chain: bool) -> Job | None:
        with self._order:
            if not self.dispatcher.finish(job):
                return None
            self._depth += 1
            try:
                if event is not None:
                    self._apply(event)
            except Exception:
                log.exception("session %r could not commit", self.id)
            finally:
                self._depth -= 1
                following = self._settle(chain)
            return following

    def ask(self, job: Job, request: Request, work: Work | None) -> Signal[Any]:
        def ask() -> Signal[Any]:
            if job.key is None or self.dispatcher.jobs.get(job.key) is not job:
                raise ContextError(
                    "current_task_unavailable", "the call or task that asked has ended"
                )
            ticket, response = self.dispatcher.open_ticket(work)
            self._apply(events.Requested(job.key, request, ticket=ticket))
            return response

        return self._turn(ask)

    # Other processes

    def refresh(self) -> None:
        """Take in what other writers have committed."""
        if self.ledger.lease is None and not self.hub.closed:
            self._turn(self._refresh)

    def _refresh(self) -> None:
        if self.ledger.lease is None:
            self.ledger.refresh()
            self.dispatcher.catch_up()

    def _attend(self) -> None:
        """Catch up, and take over if there is work or mail and no holder."""
        self._refresh()
        if self.ledger.lease is None:
            letters = self.hub.store.inbox(self.id)
            if not any(letter.number <= self._posted for letter in letters):
                self._posted = 0
            if letters or not self.ledger.machine.is_at_rest:
                self._hold(None)

    def poll(self) -> None:
        """Look at the store, for mail if we hold the session, and otherwise for news."""

        def poll() -> None:
            if self.ledger.lease is not None:
                self._take_mail()
            elif self.is_awaited:
                self._attend()
            else:
                self._refresh()

        self._turn(poll)

    def take_over(self) -> bool:
        """Carry on the session's work and mail, unless somebody holds it, and say whether we do."""
        return self._turn(lambda: self.ledger.lease is None and self._hold(None))

    def fail_waiters(self, error: LashError) -> None:
        self._turn(self.dispatcher.abort_all, error)

    @property
    def has_posted(self) -> bool:
        return bool(self._posted)

    @property
    def is_awaited(self) -> bool:
        return bool(self._posted or self.dispatcher.callers or self.dispatcher.idlers)

    # What every change ends with

    def _turn(self, fn: Callable[..., T], *args: Any) -> T:
        """Take this session's turn to do something, and then start whatever that caused."""
        with self._order:
            if self.hub.closed:
                raise RuntimeClosed
            self._depth += 1
            try:
                return fn(*args)
            finally:
                self._depth -= 1
                self._settle(False)

    def _settle(self, chain: bool) -> Job | None:
        if self._depth:
            return None
        dispatcher = self.dispatcher
        if not dispatcher.jobs and self.ledger.lease is not None:
            self._let_go()
        following = dispatcher.flush(chain)
        self.hub.track(self)
        return following

    def _let_go(self) -> None:
        """Release the session, and then look for a letter whose sender saw it still held."""
        self._depth += 1
        try:
            while not self.dispatcher.jobs and self.ledger.lease is not None:
                self.ledger.release()
                if self.hub.is_shared and self.hub.store.with_mail([self.id]):
                    self._hold(None)
        except StoreError:
            log.exception("session %r could not read its inbox", self.id)
        finally:
            self._depth -= 1

    def close(self) -> None:
        """Stop the work where it stands, so that it can be resumed."""
        with self._order:
            try:
                self.ledger.close(self.scheduler.now())
            except StoreError:  # the journal is whole without the checkpoint
                log.exception("session %r could not write its last checkpoint", self.id)
            finally:
                self.dispatcher.abort_all(RuntimeClosed())
                self.dispatcher.close_listeners()
