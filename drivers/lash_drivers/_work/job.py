"""A job, which is the work for one effect, and what it needs of its session."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context, ContextVar
from functools import partial
from typing import Any, Generic, Literal, Protocol, TypeAlias

from attrs import evolve, frozen
from typing_extensions import TypeVar

from lash_drivers._agent.compiled import CompiledAgent
from lash_drivers._base.log import log
from lash_drivers._base.waiting import Io, Signal
from lash_drivers._work import words
from lash_drivers._work.failures import describe, failed
from lash_drivers._work.listeners import Listener
from lash_drivers._work.prefetch import Prefetched
from lash_py import Attachment, Delta, ErrorKind, Machine, Step, Usage, effects, events
from lash_py.requests import Request


@frozen
class Observation:
    """The cause of a job that only shows the hooks of this `name` what has happened."""

    name: str
    run_id: str
    agent_id: str
    turn: int
    step: effects.Publish | None = None


@frozen
class Chore:
    """The cause of a job that belongs to no run, such as a task's `on_cancel`."""

    kind: Literal["hook", "setup"]
    name: str


@frozen
class Spawned:
    """A function that a tool has handed over for a task to run."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]


Performable: TypeAlias = (
    effects.CallModel | effects.CallTool | effects.Check | effects.SpawnTask | effects.RunScript
)
Cause: TypeAlias = Performable | effects.StartTimer | effects.Ask | Observation | Chore
Key: TypeAlias = int | str
"""The id under which the machine knows a job: its effect's, its task's or its question's."""

WorkAnswer: TypeAlias = (
    events.Checked
    | events.ToolFinished
    | events.ToolFailed
    | events.TaskFinished
    | events.TaskFailed
)

_MOST_READS = 16

T = TypeVar("T")
CauseT = TypeVar("CauseT", bound=Cause, default=Cause, covariant=True)

Perform: TypeAlias = Callable[["Job[Any]", Io], Awaitable[events.Event | None]]
Around: TypeAlias = Callable[[Perform, "Job", Io], Awaitable[events.Event | None]]

current: ContextVar[Job | None] = ContextVar("lash_job", default=None)


def key_of(effect: Performable | effects.StartTimer) -> Key:
    return effect.task.id if isinstance(effect, effects.SpawnTask) else effect.id


class Witness(Protocol):
    """What a tracer is told of a model call beyond its events, on the thread that makes it."""

    def saw_delta(self) -> None: ...
    def saw(self, usage: Usage | None, response_id: str, response_model: str) -> None: ...


class Job(Generic[CauseT]):
    """`perform` gives the event that answers `effect`. `stop` is set if the job is aborted.

    `key` is None if the machine does not know of the job. A timer's job has a `deadline`.
    """

    # Most jobs never set these, so they are the class's.
    deadline: float | None = None
    answer: events.Event | None = None
    said: list[Step] | None = None  # a reply's deltas, for those who join in mid-reply
    witness: Witness | None = None
    runs = 0
    has_begun = False
    _cleanups: tuple[Callable[[], None], ...] = ()

    def __init__(
        self,
        session: JobSession,
        key: Key | None,
        effect: CauseT,
        perform: Callable[[Job[CauseT], Io], Awaitable[events.Event | None]],
    ) -> None:
        self.session = session
        self.key = key
        self.effect = effect
        self.reads: dict[str, list[int]] = {}
        self.stop: Signal[None] = Signal()
        self._perform: Perform = perform

    def surround(self, around: Around) -> None:
        """Have `around` called in place of the work, which it is given. This is for tracers."""
        self._perform = partial(around, self._perform)

    def note_read(self, what: str, head: int) -> None:
        """Keep when the work read `what`. Work that polls keeps its first readings and its last."""
        earlier = self.reads.get(what, [])[: _MOST_READS - 1]
        self.reads = {**self.reads, what: [*earlier, head]}  # events share the old one

    def begin(self) -> bool:
        """Note that a tool is about to be called, and say whether it is still wanted."""
        self.has_begun = True
        return not self.stop.done

    def at_end(self, cleanup: Callable[[], None]) -> None:
        """Have `cleanup` called when the work returns or is aborted, and perhaps at both."""
        self._cleanups += (cleanup,)
        self.stop.watch(cleanup)

    async def run(self, io: Io, *, chain: bool = True) -> Job | None:
        """Do the work and deliver its answer. With `chain`, give one job that this caused.

        The worker that runs that next job spares the scheduler a switch.
        """
        if self.stop.done:
            return None
        self.runs += 1
        token = current.set(self)
        try:
            event = self.answer = await self._perform(self, io)
            if self.reads and isinstance(event, WorkAnswer):
                event = self.answer = evolve(event, reads=self.reads)
        except BaseException as error:
            if io.is_interrupt(error):
                raise
            if not self.stop.done:
                log.exception("a job of session %r raised", self.session.id)
            event = self.answer = failed(self.effect, describe(error))
        finally:
            current.reset(token)
            for cleanup in self._cleanups:
                cleanup()
        session = self.session
        if io.is_async and session.blocks:
            following: Signal[Job | None] = Signal()
            try:
                await io.blocking(following.capture, session.deliver, self, event, chain)
            except BaseException:
                if following.value is not None:  # this worker is stopping, and cannot take it
                    session.start(following.value)
                raise
            return following.result()
        return session.deliver(self, event, chain)

    def settle_for_less(self, *, at_last: bool = False) -> bool:
        """After `run` was cut short, make it safe to run again, and say whether it has an answer.

        A tool may have taken effect, so it is answered as interrupted. Other work can be repeated,
        unless this is `at_last`.
        """
        if self.answer is None:
            if not isinstance(self.effect, effects.CallTool | effects.SpawnTask) and not at_last:
                return False
            self.answer = failed(self.effect, words.INTERRUPTED, ErrorKind.INTERRUPTED)
        self._perform = _give_answer
        return True

    def new_context(self) -> Context:
        """Give the context variables in which to run."""
        context = self.session.context
        return Context() if context is None else context.copy()


async def _give_answer(job: Job, io: Io) -> events.Event | None:
    return job.answer


class JobSession(Protocol):
    """A session as its jobs see it, whether a runtime, a `Host` or a `Performer` stands behind it.

    The methods block if `blocks` is set, apart from `look`, `emit`, `stream`, `listen`, `start`.
    """

    id: str
    compiled: CompiledAgent
    deps: Any
    blocks: bool
    store_blocks: bool
    """Whether `attach` and `read` block. A `Performer`'s may, though nothing else of it does."""
    is_backlog: bool
    """Whether it is one of the many that `resume_abandoned` has taken up."""
    prefetched: Prefetched

    @property
    def context(self) -> Context | None:
        """The context variables in which new work runs."""

    @property
    def metadata(self) -> Mapping[str, Any]: ...

    @property
    def has_requests(self) -> bool:
        """Whether any job waits for a response."""

    def check_known(self, what: str) -> None:
        """Raise if `what` cannot be told, because a `Performer` was given no session."""

    def look(self, fn: Callable[[Machine], T]) -> T:
        """Read from the machine, while no event is being handled."""

    def look_for(self, job: Job, what: str, fn: Callable[[Machine], T]) -> T:
        """Do as `look`, for the user's code: a replay must be able to show it the same."""

    def read_earlier(self) -> None:
        """Read what a recap has left in the store. It may block, whatever `blocks` says."""

    def emit(self, event: events.ModelStreamed | events.ToolProgressed) -> None: ...

    def stream(self, effect_id: int, delta: Delta) -> None:
        """Do as `emit` with a `ModelStreamed` of this delta."""

    def report(self, event: events.Event) -> None:
        """Commit what a task or its handle has to say, whether or not its job still runs."""

    def ask(
        self, job: Job, request: Request, spawned: Spawned | None, response: Signal[Any]
    ) -> None:
        """Commit a job's request. `spawned` is for the task that a `Spawn` makes."""

    def deliver(self, job: Job, event: events.Event | None, chain: bool) -> Job | None:
        """Commit a job's answer, and start what that causes, less one job if `chain` is set."""

    def start(self, job: Job) -> None:
        """Have a job run."""

    def note_alarm(self, at: float | None) -> None:
        """See that the session is woken at this time, which has been committed."""

    def listen(self, limit: int | None) -> Listener: ...

    def on_task_cancel(self, task_id: str, callback: Callable[[], Any] | None) -> None: ...

    def sync_tools(self) -> None:
        """Record any change in the providers' tools. It may block, whatever `blocks` says."""

    def attach(self, data: bytes, media_type: str, name: str) -> Attachment: ...

    def read(self, attachment: Attachment) -> bytes: ...


async def through(session: JobSession, io: Io, fn: Callable[..., T], *args: Any) -> T:
    """Call one of a session's methods, off the event loop if it blocks."""
    return await io.blocking(fn, *args) if session.blocks else fn(*args)


async def through_store(session: JobSession, io: Io, fn: Callable[..., T], *args: Any) -> T:
    """Do as `through`, for `attach` or `read`."""
    return await io.blocking(fn, *args) if session.store_blocks else fn(*args)


async def through_for_caller(session: JobSession, io: Io, fn: Callable[[], T]) -> T:
    """Do as `through`, for a caller who may leave before the store answers."""
    return (await io.for_caller(fn)).result() if session.blocks else fn()
