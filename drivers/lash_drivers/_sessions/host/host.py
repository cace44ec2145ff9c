"""A host's methods, as a loop calls them."""

from __future__ import annotations

import contextlib
import inspect
import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self, TypeVar

from attrs import evolve

from lash_drivers._agent.agent import OutputT
from lash_drivers._agent.choice import UNCHOSEN, AgentSource, split
from lash_drivers._agent.pins import CHOSEN
from lash_drivers._base.arity import check_deps, check_takes
from lash_drivers._base.log import log
from lash_drivers._schedulers.handlers import Closing, even_in_a_handler
from lash_drivers._schedulers.polled import PolledScheduler
from lash_drivers._sessions.host.outbox import News
from lash_drivers._sessions.host.saved import SavedHost
from lash_drivers._sessions.host.session import HostedSession
from lash_drivers._sessions.host.work import Work
from lash_drivers._sessions.resources import aclose_all
from lash_drivers._sessions.services import Services
from lash_drivers._sessions.view import SessionView, Visible
from lash_drivers._stored.ids import id_or_new
from lash_drivers._stored.ledger import Ledger, StoreLike, check_metadata, open_ledger
from lash_drivers._work.failures import describe
from lash_drivers.stores import MemoryStore, Store, open_store
from lash_drivers.tools._callables import is_async
from lash_py import (
    Attachment,
    ConfigError,
    Machine,
    ProtocolError,
    Recording,
    Step,
    StoreError,
    TurnStatus,
    effects,
    events,
    one_turn,
)

T = TypeVar("T")

_FROM_THE_LOOP = (
    events.Prompted
    | events.Triggered
    | events.Scheduled
    | events.Resumed
    | events.RetryRequested
    | events.RewindRequested
    | events.Answered
    | events.TurnCancelled
    | events.CompactionRequested
    | events.GoalSet
    | events.GoalEdited
    | events.GoalCleared
    | events.TaskCancelled
    | events.TaskFinished
    | events.TaskFailed
    | events.TaskReported
)


class Host(SessionView[OutputT]):
    """A whole runtime for one session, with no thread, clock or loop of its own.

        with Host(agent, store="agent.db", session_id="s1", wake=wake_my_loop) as host:
            host.send(events.Prompted("Hi.", key="k"), now=time.time())
            # Whenever `wake` has been called, or `host.deadline` has come:
            for item in host.poll(now=time.time()):
                match item:
                    case Work():                        pool.submit(item.run)
                    case Step():                        show(item)
                    case effects.Return(result=result): done(result)

    - `agent`: an `Agent`, or a function `(session_id, metadata)` that gives one. That is asked
      once, in the first setup.
    - `store`: a path for SQLite, a `postgresql://` URL, or a `Store`, which stays yours to close.
      By default, the session is in memory. Unfinished work goes on at the first polls.
    - `session_id`: the session to open, or to make. By default, a new one gets a random id.
    - `metadata`: JSON that is stored if the session is made.
    - `deps`: what tools get as `ctx.deps`. A function of `(session_id, metadata)` is called to
      build them, in the first setup.
    - `wake`: asks the loop for a poll. Any thread may call it, even from inside this constructor,
      `send` and `poll`. So it must only leave word, as `Event.set` and `call_soon_threadsafe` do. A
      loop that polls in every frame needs none.

    A *setup* is the `Work` that builds deps and instructions, and opens and lists tool providers.
    An agent with providers or function instructions gets one before each prompt. Meanwhile the
    prompt waits in the store's inbox, so it is safe but not yet in `messages`, and later events
    queue behind it. A cancel does not wait for it.

    If a setup fails, each prompt that waited for it is dropped with a `failed` `Return`, and can be
    sent again with the same key. Other work, such as an answer or a turn to recover, is kept:
    `poll` raises the fault, and the setup comes again after 5 seconds or the next `send`.

    Under asyncio or trio use `async with`, which also closes the connections that the models have
    made on that loop.
    """

    def __init__(
        self,
        agent: AgentSource[OutputT],
        *,
        store: StoreLike = None,
        session_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        deps: Any = None,
        wake: Callable[[], object] | None = None,
    ) -> None:
        (compiled, function), session_id = split(agent), id_or_new(session_id)
        check_metadata(metadata)
        _check_wake(wake)
        saved = store.saved if isinstance(store, _Restoring) else None
        opened = open_store(store)
        self._own_store = None if opened is store else opened
        spec = evolve(compiled.outline(), pinned=CHOSEN if function else "")
        try:
            ledger = open_ledger(
                opened,
                session_id,
                None if saved else spec,
                metadata=metadata,
                history=None,
                blobs=None,
                now=0.0 if store is None else time.time(),  # only a listing shows it
            )
        except BaseException:
            self._close_store()
            raise
        self._scheduler = PolledScheduler()
        self._services = Services(
            scheduler=self._scheduler,
            deps=deps if _builds_deps(deps) else None,
            has_inbox=True,
            blocks=opened.blocking,
        )
        self._services.resources.retain(compiled)
        self._session = HostedSession(
            ledger,
            compiled,
            self._services,
            self._scheduler,
            function=function,
            deps=deps,
            is_shared=store is not None and saved is None,
            wake=wake,
        )
        self._closing = Closing(self._close)
        if saved:
            self._session.go_on_from(saved)
        if store is not None:  # there may be work to go on with, and letters may come
            self._session.wake()

    def _look(self, fn: Callable[[Machine], T]) -> T:
        return self._session.look(fn)

    def _see(self, fn: Callable[[Visible], T]) -> T:
        return self._session.see(fn)

    def _identity(self) -> tuple[str, Mapping[str, Any]]:
        return self._session.id, self._session.metadata

    def __repr__(self) -> str:
        return f"<Host of {self.id!r}>"

    @property
    def is_idle(self) -> bool:
        """Whether the session is idle, with no prompt still to begin and no `Return` to poll."""
        return super().is_idle and not self._session.owes_the_loop

    def send(self, event: events.Event, now: float) -> bool:
        """Commit a prompt, an answer, a cancel or another of the host's events, and wake the loop.

        - `event`: a `Prompted`, `Triggered`, `Scheduled`, `Resumed`, `RetryRequested`,
          `RewindRequested`, `Answered`, `TurnCancelled` or `CompactionRequested`, or one of a
          goal's or a task's, from `lash_py.events`.
        - `now`: the time in seconds, as for `Host.poll`.

        It gives False only for an answer that did not count, since its question had closed. A
        prompt whose `key` the session has seen starts nothing, and gets that prompt's `Return`. A
        `RetryRequested` with nothing to retry does as `Resumed`.

        An event that must first have a setup, or whose session another process is running, is
        committed to the inbox, and shows after a later poll. One that could never be right raises
        `ProtocolError`, and changes nothing. A commit that fails raises `StoreError`.
        """
        self._services.check_open()
        _check_time(now)
        if not isinstance(event, _FROM_THE_LOOP):
            raise ProtocolError(
                f"a Host cannot be sent a {type(event).__name__}: it takes the host's events, such "
                "as events.Prompted(text), and itself configures, recovers and answers effects"
            )
        if isinstance(event, events.Prompted):
            self._session.ledger.check_attachments(event.content)
        if (compiled := self._session.compiled) is UNCHOSEN and getattr(event, "cost_budget", None):
            raise ConfigError(
                "a cost_budget needs the agent's prices, and the function has yet to choose it: "
                "first send events.Resumed(key=...), and wait for its Return"
            )
        compiled.pricing.admit(event)
        return self._session.send(event, now)

    def poll(self, now: float) -> list[Work | Step | effects.Return]:
        """Commit what has happened since the last poll, and give the steps, results and new work.

        `now` is the time in seconds. Retries, time-outs, reminders and `max_seconds` run on it, so
        a game can pass its own time, and pause them. Times are stored, so with a store pass
        `time.time()`.

        Each item is given once, so go through them all:

        - A `Work` is yours to run.
        - A `Step` is a delta, a message, a question or other news. They come in order, with those
          that other processes have committed.
        - An `effects.Return` has a `result`, and the `keys` of the prompts that it answers. A
          failed turn is a result too. After a `waiting` one, a key is in the next only if its
          prompt is sent again once the questions are answered.

        It runs none of your code, and waits only for the store. It raises `StoreError` if a commit
        has failed, the fault of a setup that no prompt was waiting for, and `RuntimeClosed` after
        `close`. All that came before an error is given first. The results of work are kept through
        a `StoreError`, and later polls try again.
        """
        _check_time(now)
        news, jobs = self._session.poll_at(now)
        return [*map(self._typed, news), *map(partial(Work, self._session), jobs)]

    def _typed(self, item: News) -> News:
        if not isinstance(item, effects.Return) or item.result.output is None:
            return item
        try:
            result = self._look(self._session.compiled.speaker).typed(item.result)
        except Exception as error:  # to raise would lose the rest of the poll
            log.exception("the output of session %r does not fit its type", self.id)
            result = evolve(
                item.result, status=TurnStatus.FAILED, output=None, reason=describe(error)
            )
        return evolve(item, result=result)

    @property
    def deadline(self) -> float | None:
        """When to poll even if `wake` has not been called, on the clock of `now`; or None.

        That is the next timer or alarm, or the next look at a store that others can write to, which
        is every 0.1 seconds. While a poll is owed it is a time that has passed. Read it again after
        each poll.
        """
        return self._session.deadline

    def attach(self, data: bytes, media_type: str, *, name: str = "") -> Attachment:
        """Store bytes with the session, for a prompt to carry."""
        self._services.check_open()
        return self._session.attach(data, media_type, name)

    def read(self, attachment: Attachment) -> bytes:
        """Give the bytes of one of the session's attachments."""
        self._services.check_open()
        return self._session.read(attachment)

    def recording(self, *, turn: int | None = None) -> Recording:
        """Export all that has been committed, with its attachments, or just one `turn` of it.

        Turns count from 1, or from the last as -1.
        """
        self._services.check_open()
        whole = self._session.ledger.recording()
        return whole if turn is None else one_turn(whole, turn)

    def snapshot(self) -> dict[str, Any]:
        """Give the session as JSON-ready data, for `restore`, even in mid-turn."""
        return self._session.save()

    @classmethod
    def restore(
        cls,
        agent: AgentSource[OutputT],
        snapshot: Mapping[str, Any],
        *,
        deps: Any = None,
        wake: Callable[[], object] | None = None,
    ) -> Self:
        """Make a host with no store from a host's or a machine's snapshot, or raise `FormatError`.

        `agent`, `deps` and `wake` are as for a new host. Go on with the clock that the saved one
        had.

        Pending work comes out again, and a reply that was on its way begins afresh. A call or a
        task that had begun, and is not repeatable, ends as interrupted, and so does a spawned
        function.

        Steps and results that had not been polled come out too, but not deltas or progress. So
        clear what you had shown of an unfinished reply, and take a finished one from its
        `AssistantMessage`.
        """
        store = _Restoring(SavedHost.read(snapshot))
        return cls(
            agent, store=store, session_id=store.saved.machine.session_id, deps=deps, wake=wake
        )

    def close(self) -> None:
        """Commit the answers that have come, stop all other work, and leave it resumable.

        An `after_turn` hook that has not run is skipped, as after a crash. It waits up to a second
        for a call of `wake` that is under way, and none follows, so you can then free what `wake`
        uses. A signal handler may call it.
        """
        even_in_a_handler(self._closing.run)

    def _close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._session.wake_function.close)
            stack.callback(self._close_store)
            stack.callback(self._services.resources.close)
            stack.callback(self._scheduler.close)
            try:
                self._session.stop()
            except StoreError as error:  # the journal is whole without the checkpoint
                log.warning("session %r could not write its last checkpoint: %s", self.id, error)

    def _close_store(self) -> None:
        if self._own_store is not None:
            self._own_store.close()

    def __enter__(self) -> Self:
        self._services.check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        """Close, and with that the connections that the models have made on this event loop."""
        models = self._services.resources.models()  # closing forgets them
        try:
            self.close()
        finally:
            await aclose_all(models)


class _Restoring(MemoryStore):
    """The private store of a restored host, with the saved session in it."""

    def __init__(self, saved: SavedHost) -> None:
        super().__init__()
        self.saved = saved
        store: Store = self
        ledger = Ledger(store, saved.machine.session_id)
        ledger.create(saved.machine, saved.metadata, saved.blobs, 0.0)


def _builds_deps(deps: Any) -> bool:
    if not (inspect.isroutine(deps) or isinstance(deps, partial)):
        return False
    try:
        check_deps(deps)
    except ConfigError:
        return False
    return True


def _check_wake(wake: Any) -> None:
    if wake is not None and (not callable(wake) or is_async(wake)):
        raise ConfigError("wake must be a plain function that asks your loop for a poll")
    check_takes("wake", wake)


def _check_time(now: Any) -> None:
    if not isinstance(now, int | float) or not math.isfinite(now):
        raise ProtocolError(f"now must be a time in seconds, not {now!r}")
