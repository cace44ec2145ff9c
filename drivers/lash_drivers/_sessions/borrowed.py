"""Jobs for a machine that somebody else feeds: a `Performer`'s loop, a replay, or a mock."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextvars import Context
from typing import Any, TypeVar

from lash_drivers._agent.compiled import CompiledAgent
from lash_drivers._base.waiting import Io, Signal, drive
from lash_drivers._schedulers.threads import BlockingIo
from lash_drivers._sessions.resources import Resources
from lash_drivers._stored.session import StoredSession
from lash_drivers._work.job import Chore, Job, Performable, Spawned
from lash_drivers._work.listeners import Listener, Listeners
from lash_drivers._work.prefetch import Prefetched
from lash_drivers._work.table import JobTable
from lash_py import Attachment, ContextError, Delta, Machine, ProtocolError, effects, events
from lash_py.requests import Request

T = TypeVar("T")


class BorrowedSession:
    """A `JobSession` that commits nothing, and starts no work that the machine waits for.

    Its owner runs the effects of its choice with `perform`, feeds the machine their answers and
    whatever `send` is given, and shows every effect to `notice`. Hooks that only observe, and
    `on_question`, are left out. `lock` guards the machine and the table.
    """

    blocks = is_backlog = False
    context: Context | None = None

    def __init__(
        self,
        compiled: CompiledAgent,
        machine: Callable[[], Machine],
        *,
        send: Callable[[events.Event], object] | None,
        deps: Any = None,
        metadata: Mapping[str, Any] | None = None,
        blobs: dict[str, bytes] | None = None,
        stored: StoredSession | None = None,
    ) -> None:
        self.id = machine().session_id
        self.compiled = compiled
        self.deps = deps
        self.metadata = metadata or (stored.metadata if stored else {})
        self.prefetched = Prefetched()
        self.lock = threading.RLock()
        self.io = BlockingIo()
        self._machine = machine
        self._send = send
        self._blobs = {} if blobs is None else blobs
        self._stored = stored
        self.store_blocks = stored is not None and stored.store.blocking
        self._table = JobTable(self)
        self._listeners = Listeners(self.lock, lambda: None)
        self._started: list[Job] = []
        self._resources = Resources()
        self._resources.retain(compiled)
        try:
            self._resources.open(compiled)
        except BaseException:
            self.close()
            raise

    # For its owner

    def job_for(self, effect: Performable) -> Job:
        with self.lock:
            return self._table.add(effect)

    async def run(self, job: Job, io: Io) -> events.Event | None:
        """Do a job's work, and give its answer: None if it was aborted before it began."""
        try:
            await job.run(io)
        except BaseException:
            job.stop.set()
            self.deliver(job, None, False)
            raise
        return job.answer

    def perform(self, effect: Performable) -> events.Event | None:
        return drive(self.run(self.job_for(effect), self.io))

    def notice(self, effect: effects.Effect) -> None:
        if isinstance(effect, effects.Publish):
            self._listeners.push(None, effect)
        if not isinstance(effect, Performable | effects.StartTimer):
            with self.lock:
                self._table.note([effect])
            self._flush()

    def _flush(self) -> None:
        with self.lock:
            self._table.flush(False)
            started, self._started = self._started, []
        for job in started:
            self._run_aside(job)

    def _run_aside(self, job: Job) -> None:
        """See to a job that no effect asked the owner for. Only a task's `on_cancel` runs."""
        if isinstance(job.effect, Chore):
            drive(job.run(self.io))
        else:
            self.deliver(job, None, False)

    def close(self) -> None:
        """Stop the running work, and close the tool providers."""
        with self.lock:
            self._table.stop_all(ContextError("current_task_unavailable", "the session has closed"))
        try:
            self._resources.close(models=False)
        finally:
            self.io.close()

    # As a `JobSession`

    @property
    def has_requests(self) -> bool:
        return self._table.has_requests

    def check_known(self, what: str) -> None:
        pass

    def look(self, fn: Callable[[Machine], T]) -> T:
        with self.lock:
            return fn(self._machine())

    def look_for(self, job: Job, what: str, fn: Callable[[Machine], T]) -> T:
        return self.look(fn)

    def read_earlier(self) -> None:
        """The machine is the owner's, and has all its records."""

    def emit(self, event: events.ModelStreamed | events.ToolProgressed) -> None:
        if self._send is not None:
            self._send(event)

    def stream(self, effect_id: int, delta: Delta) -> None:
        self.emit(events.ModelStreamed(effect_id, delta))

    def report(self, event: events.Event) -> None:
        if self._send is None:
            raise ContextError("no_session", "give the Performer a `send` for tools' requests")
        self._send(event)

    def ask(
        self, job: Job, request: Request, spawned: Spawned | None, response: Signal[Any]
    ) -> None:
        assert job.key is not None
        with self.lock:
            ticket = self._table.open_ticket(response, spawned)
        try:
            self.report(events.Requested(job.key, request, ticket=ticket))
        except BaseException:
            self._table.drop_ticket(ticket)
            raise

    def deliver(self, job: Job, event: events.Event | None, chain: bool) -> None:
        with self.lock:
            self._table.finish(job)

    def start(self, job: Job) -> None:
        self._started.append(job)

    def note_alarm(self, at: float | None) -> None:
        """The loop that owns the machine keeps its time."""

    def listen(self, limit: int | None) -> Listener:
        return self._listeners.add(limit)

    def on_task_cancel(self, task_id: str, callback: Callable[[], Any] | None) -> None:
        if callback is None:
            self._table.unwatch_task(task_id)
            return
        with self.lock:
            self._table.watch_task(task_id, callback)
        self._flush()

    def sync_tools(self) -> None:
        """The spec is the owner's."""

    def attach(self, data: bytes, media_type: str, name: str) -> Attachment:
        if self._stored is not None:
            return self._stored.attach(data, media_type, name=name)
        attachment = Attachment.of(data, media_type, name=name)
        self._blobs[attachment.sha256] = bytes(data)
        return attachment

    def read(self, attachment: Attachment) -> bytes:
        if attachment.sha256 in self._blobs:
            return self._blobs[attachment.sha256]
        if self._stored is None:
            raise ProtocolError(f"the Performer's blobs have no {attachment.sha256[:12]}")
        return self._stored.read(attachment)
