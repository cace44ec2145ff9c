"""The blocking runtime, for scripts, notebooks and threaded servers.

It needs no event loop, so it also works inside Jupyter. Tools and hooks may still be async: they
run on one asyncio loop, which has a thread of its own. `lash_drivers.asyncio` and
`lash_drivers.trio` have the same names, to be awaited.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Generic, NoReturn, Self, TypeVar

from lash_drivers._agent.agent import Agent, OutputT
from lash_drivers._agent.choice import AgentSource
from lash_drivers._api.commands import KEEP, SessionCommands
from lash_drivers._api.runtime import CACHED_SESSIONS, AsyncRuntime
from lash_drivers._api.streams import AsyncStream, AsyncSubscription
from lash_drivers._base.misuse import BlockingOnly
from lash_drivers._base.waiting import drive
from lash_drivers._schedulers.handlers import Closing, even_in_a_handler
from lash_drivers._schedulers.inline import InlineScheduler
from lash_drivers._schedulers.slots import check_workers
from lash_drivers._schedulers.threads import ThreadScheduler
from lash_drivers._sessions.registry import Registry
from lash_drivers._sessions.services import DepsFactory
from lash_drivers._sessions.view import SessionView, Visible
from lash_drivers._stored.ledger import StoreLike
from lash_drivers._stored.listing import Age
from lash_drivers._stored.purge import PATIENCE
from lash_drivers.models import Model
from lash_drivers.models._prices import Amount
from lash_drivers.stores import SessionInfo, Store
from lash_py import (
    Attachment,
    CancelReceipt,
    ConfigError,
    ContentLike,
    Goal,
    GoalStatus,
    Machine,
    Message,
    Question,
    Recording,
    Step,
    Task,
    ToolCall,
    TurnResult,
)

__all__ = ["Runtime", "Session", "Stream", "Subscription", "run"]

T = TypeVar("T")


class Stream(BlockingOnly, Generic[OutputT]):
    """The steps that lead up to one result, from `Session.stream`.

        with session.stream("Hi.") as steps:
            for step in steps:
                show(step)
        print(steps.result.text)

    Entering the block sends the prompt, and it can be entered only once. The stream has every step
    of the session from then until the result, deltas included, and drops none however slowly it is
    read. If the turn fails, the loop raises `TurnFailed` after the last step.
    """

    def __init__(self, inner: AsyncStream[OutputT]) -> None:
        self._inner = inner

    def __enter__(self) -> Self:
        drive(self._inner.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        drive(self._inner.__aexit__())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Step:
        if step := self._inner._take() or drive(self._inner._next()):
            return step
        raise StopIteration

    def outputs(self) -> Iterator[Any]:
        """Read the steps, and yield the output each time that it has grown, as plain data.

        Nothing has checked these values yet: see `GrowingOutput`. The checked value, of the agent's
        type, is in `result` afterwards. An agent with no `output` raises `ConfigError`.
        """
        grow = self._inner._grower()
        return (value for step in self for value in grow(step))

    @property
    def result(self) -> TurnResult[OutputT]:
        """The result, once the steps have ended.

        It is `cancelled` if the block was left early. It raises `TurnFailed` if the turn failed,
        and `ConfigError` if there is no result yet, as after leaving a stream that has `detach`.
        """
        return self._inner.result


class Subscription(BlockingOnly):
    """A session's steps as they come, from `Session.subscribe`.

    Iterate over it. The loop waits for each step, and ends when the subscription or the runtime is
    closed, or the session is deleted. If the deletion took stored steps that it had yet to read, it
    raises `SessionNotFound`. Close it, or use it as a block: until then it keeps its session in
    memory.
    """

    def __init__(self, inner: AsyncSubscription) -> None:
        self._inner = inner

    def close(self) -> None:
        """Stop listening. Steps that have already come can still be read."""
        self._inner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Step:
        if step := drive(self._inner._next()):
            return step
        raise StopIteration


class Session(SessionView[OutputT]):
    """One conversation, from `Runtime.session`.

    Its methods work from any thread. They also work while another process is running the session:
    what they send then waits in the store's inbox, for that process to take. Input is committed
    before a method returns, so it outlasts a crash. The properties are read-only, and show only
    what has been committed.

    A method raises `ProtocolError` for input that the session refuses, `StoreError` if the commit
    fails, `SessionNotFound` once the session has been deleted, and `RuntimeClosed` once the runtime
    has closed. A tool or a hook that would wait for its own turn, as by calling `run` on its own
    session, gets `WouldDeadlock`.

    Tools see the context variables of the caller whose prompt began the turn, or whose answer or
    `resume` set it going again.
    """

    def __init__(self, inner: SessionCommands[OutputT]) -> None:
        self._inner = inner

    def _look(self, fn: Callable[[Machine], T]) -> T:
        return self._inner._look(fn)

    def _see(self, fn: Callable[[Visible], T]) -> T:
        return self._inner._see(fn)

    def _identity(self) -> tuple[str, Mapping[str, Any]]:
        return self._inner._identity()

    def run(
        self,
        prompt: ContentLike,
        *,
        steer: bool = False,
        key: str | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> TurnResult[OutputT]:
        """Send a prompt and wait for its result.

        - `prompt`: text, or a list of texts and attachments.
        - `steer`: join the running turn, if there is one. By default a prompt queues behind it, and
          each caller gets the result of its own turn.
        - `key`: makes the call safe to repeat. A prompt whose key the session has seen starts
          nothing, and gets that prompt's result.
        - `inputs`: JSON for this turn's tools and hooks, which find it in `ctx.inputs`.

        A turn that fails raises `TurnFailed`. Any other ending is returned, so look at the result's
        `status`: a `waiting` one has questions to `answer`. A prompt that is queued behind a
        waiting turn gets `waiting` at once, and runs when that turn has ended.

        If the wait is abandoned, as by Ctrl-C, the prompt's turn is cancelled with the tasks that
        it started. A prompt that is still queued is withdrawn.
        """
        return drive(self._inner.run(prompt, steer=steer, key=key, inputs=inputs))

    def stream(
        self,
        prompt: ContentLike | None = None,
        *,
        steer: bool = False,
        key: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        detach: bool = False,
        retry: bool = False,
    ) -> Stream[OutputT]:
        """Do as `run`, `retry`, or with no prompt `resume`, in a block that yields every step.

        - `prompt`, `steer`, `key`, `inputs`: as for `Session.run`.
        - `detach`: let the turn go on if the block is left early. By default that cancels it.
        - `retry`: do as `Session.retry`, with `key`. It takes no prompt, `steer` or `inputs`.
        """
        return Stream(
            self._inner.stream(
                prompt, steer=steer, key=key, inputs=inputs, detach=detach, retry=retry
            )
        )

    def send(
        self,
        prompt: ContentLike | None = None,
        *,
        steer: bool = False,
        key: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        retry: bool = False,
    ) -> None:
        """Commit a prompt, or a retry, and start the work, without waiting for it.

        - `prompt`, `steer`, `key`, `inputs`: as for `Session.run`, which gives the result if it is
          called later with the same `key`.
        - `retry`: do as `Session.retry`, with `key`. It takes no prompt, `steer` or `inputs`.
        """
        drive(self._inner.send(prompt, steer=steer, key=key, inputs=inputs, retry=retry))

    def trigger(self, text: str) -> None:
        """Give the agent news that is not the user's words. It steers a turn, or starts one."""
        drive(self._inner.trigger(text))

    def schedule(
        self,
        text: str,
        *,
        at: datetime | float | None = None,
        after: timedelta | float | None = None,
        every: timedelta | float | None = None,
        name: str | None = None,
        daemon: bool = False,
    ) -> Task:
        """Set a reminder: a task that gives the agent `text`, in a notice, when it is due.

        - `text`: up to 4,000 characters. The model gets it fenced, as data.
        - `at`: a `datetime` with a time zone, or seconds since the epoch. A time that has passed is
          due at once.
        - `after`: a `timedelta` or seconds, in place of `at`.
        - `every`: repeat at this interval. With neither `at` nor `after`, it is first due after one
          interval. After downtime it fires once, and is next due at the next multiple of the
          interval. A new notice replaces one that is still unread.
        - `name`: two running tasks of one parent cannot share a name, so a second try raises
          `ProtocolError` and sets nothing.
        - `daemon`: `wait_idle` and a goal do not wait for it.

        The task that is returned has `reminder`, `due_at` and `every` set. Past the root agent's
        `max_reminders` or `max_tasks`, or under its `min_reminder_interval`, this raises
        `LimitError`.

        The reminder outlasts a hand-off, a rewind and the cancel of one caller's turn. Unlike one
        that a model or a tool has set, it starts its turn even after `max_auto_turns`,
        `cancel(keep_tasks=True)` or a goal's spent budget, and starts the count of automatic turns
        again. A fork has the reminders of its source, but is not woken until it is first used.
        """
        scheduling = self._inner.schedule(
            text, at=at, after=after, every=every, name=name, daemon=daemon
        )
        return drive(scheduling)

    def answer(self, question_id: str, value: Any, *, by: str = "") -> bool:
        """Answer a question and start the work, without waiting. Say whether the answer counted.

        - `question_id`: the `id` of one of `questions`.
        - `value`: for an approval, a bool, an `Approve` or a `Refuse`. For an external call, its
          result or a `Refuse`. For a recovery question, a bool.
        - `by`: who answered, for the journal.

        It does not count if the question has been answered, withdrawn or has expired, in any
        process. A value of the wrong kind, or a question that was never asked, raises
        `ProtocolError`. Call `resume` to wait for the turn's result.

        Of several processes that answer at once, one gets True. While another process runs the
        session, the answer is judged by what is ahead of it in the inbox. Only a cancel or a
        time-out in that process, at that very moment, can still come first.
        """
        return drive(self._inner.answer(question_id, value, by=by))

    def resume(self) -> TurnResult[OutputT]:
        """Carry on any unfinished work, and wait for the next result.

        With nothing to do, it gives the last result at once. As with `run`, a failed turn raises
        `TurnFailed`.
        """
        return drive(self._inner.resume())

    def retry(self, *, key: str | None = None) -> TurnResult[OutputT]:
        """Go on after a failed, cancelled or limited turn, and wait for the result.

        The retry is a new turn, with fresh limits, the earlier turn's `inputs` and no prompt. No
        call runs again: one that was cut off keeps the result that says so. A goal that the ending
        paused or blocked becomes active. `key` is as for `Session.run`.

        The model is sent the history as it stands. It gets a one-line notice to carry on only if
        that ends in its own words, which providers refuse or take for a prefill, or if a limit had
        forbidden it tools.

        While work is under way, this does as `resume`. After a turn that completed, it raises
        `ProtocolError`. A prompt that `before_turn` refused began no turn, and cannot be retried.
        """
        return drive(self._inner.retry(key=key))

    def rewind(self, *, turn: int, key: str | None = None) -> Sequence[ToolCall]:
        """Take the conversation and the tools' state back to before a turn, and start nothing.

        - `turn`: a `number` from `turns`. A negative one counts back through the turns that a
          prompt began, so -1 passes over a retry or a hand-off to the user's last message. A
          prompt that `before_turn` refused began none, so -1 passes over that too. A turn that has
          been taken back can be named again while the one before it stands. Any other number raises
          `ProtocolError`.
        - `key`: a rewind whose key an earlier rewind had does nothing, and returns the same calls.
          These keys are apart from those of prompts.

        It returns the calls that had started since, which it cannot undo, with the arguments that
        were approved. Those of sub-agents and scripts are among them, and denied ones are not.
        Listeners get a `Rewound` step.

        What goes back:

        - `messages`, `state` and the tools' availability are as before the turn and its prompt's
          hooks. A compaction or a hand-off since is undone.
        - The running turn, its questions and queued prompts are cancelled. So are the tasks that
          were started since, and the reminders that a model or a tool has set since. A sub-agent
          that was resumed since is stopped.
        - A goal that was made since is removed, and an older one is paused if it was active.

        What stays:

        - Older tasks and your own reminders go on. The next turn is told of those that have ended
          since, whose changes to `state` are undone with the rest.
        - The journal, usage and cost are whole, and `fork` and `recording` still reach the turn.
        - Remembered approvals hold, and prompts' keys stay taken. No turn's number, call id,
          idempotency key or task id is used again.

        A turn that ran under rules 1 is not in `turns` until a first rewind to such a turn has
        replayed the journal. Name it by its place, from 1, or from the last as -1. A fork cannot
        reach those that it inherited.
        """
        return drive(self._inner.rewind(turn=turn, key=key))

    def compact(self) -> TurnResult[Any]:
        """Summarise the older history, now or before the running turn's next model call.

        It waits, and the result's `text` is the summary. That is empty if there was nothing to
        summarise.
        """
        return drive(self._inner.compact())

    def cancel(self, *, keep_tasks: bool = False) -> None:
        """Stop the turn, the queued prompts and the tasks, and pause the goal.

        Those who wait get a `cancelled` result at once, even if a tool hangs. With `keep_tasks`,
        background tasks and reminders go on, and their notices wait for a prompt or `resume`. A
        signal handler may call this.

        A session that this runtime has not run yet is set up first. Unless `keep_tasks` is set or
        `workers` is 0, that is waited for for at most a second. If its deps have not come by then,
        no hook is shown the cancel. A `run` or `send` that is still waiting for the setup has not
        been accepted yet. It is not cancelled, and its turn begins once the setup has ended.
        """
        even_in_a_handler(lambda: drive(self._inner.cancel(keep_tasks=keep_tasks)))

    def cancel_task(self, task_id: Task | str) -> CancelReceipt:
        """Cancel a task and all that runs under it. Its owner is told.

        `task_id` is a `Task` or its id. If there is no such task, the receipt's `error` says so and
        nothing is raised.
        """
        return drive(self._inner.cancel_task(task_id))

    def finish_task(
        self, task_id: Task | str, result: Any = None, *, error: str | None = None
    ) -> None:
        """End a task that runs elsewhere, with a result or an `error`.

        `task_id` is a `Task` or its id, and `result` is anything that a tool may return as JSON. A
        task that the session never had raises `ProtocolError`.
        """
        drive(self._inner.finish_task(task_id, result, error=error))

    def wait_idle(self, *, timeout: float | None = None) -> bool:
        """Wait until there is no turn, question or running task, and say whether that came.

        An open question keeps it waiting, and so does a reminder that is no daemon. Meanwhile it
        carries on work that no process is running. It gives False after `timeout` seconds.

        The time-out holds even if the store hangs, or the code that sets the session up: its agent
        function, deps, instructions or providers. Each of the two can add up to a second. A setup
        that is late goes on in the background, and then carries on the work. With `workers=0` your
        code runs on this thread, so the call returns only once the setup or the job has.
        """
        return drive(self._inner.wait_idle(timeout=timeout))

    def refresh(self, *, history: bool = False) -> None:
        """Take in what other processes have committed, as each property here does by itself.

        - `history`: also read and decode what a long session has left in the store, such as the
          messages that a summary has replaced. Otherwise that is done when something first needs
          it. It is read once, and kept for as long as the runtime keeps the session loaded.
        """
        drive(self._inner.refresh(history=history))

    def subscribe(self, *, start: int | None = None, live: bool = False) -> Subscription:
        """Listen to the session's steps, until the subscription or the runtime closes.

        With no argument, it gives the steps from now on, with deltas and progress. A reader that
        falls 256 steps behind loses the oldest, and gets a `Missed` step in their place.

        - `start`: read the committed steps from the store instead, from this index on. None of
          those is lost. Deltas, progress and `Outage` are not stored, so they do not come.
        - `live`: give the committed steps from `start`, then the reply so far, then each delta as
          it comes, with no gap and nothing twice. With no `start`, it begins at the reply so far,
          which is one `Delta` for each of its parts. A sub-agent's reply has its own.

        A `live` reader that falls 256 steps behind catches up from the store, and never gets
        `Missed`. It skips progress, and the deltas of replies that ended meanwhile. So a reply's
        deltas are always a beginning of it, and the `AssistantMessage` that follows is all of it.

        Only the runtime that is running a turn has its deltas. Any other gives whole steps.
        """
        return Subscription(self._inner.subscribe(start=start, live=live))

    def set_goal(
        self, objective: str, token_budget: int | None = None, *, cost_budget: Amount | None = None
    ) -> Goal:
        """Make or replace the goal, and start work on it. `resume` waits for that work.

        - `objective`: what the agent is to work towards, turn after turn.
        - `token_budget`: the tokens that it may use.
        - `cost_budget`: the US dollars that it may spend. It raises `GoalError` unless all the
          agent's models have prices.
        """
        return drive(self._inner.set_goal(objective, token_budget, cost_budget=cost_budget))

    def update_goal(
        self,
        *,
        objective: str | None = None,
        status: GoalStatus | str | None = None,
        token_budget: int | None = KEEP,
        cost_budget: Amount | None = KEEP,
        expected_goal_id: str | None = None,
    ) -> Goal:
        """Edit the goal, keeping its id and usage.

        What is not given stays as it is. With no goal, this raises `GoalError`.

        - `objective`: a new objective.
        - `status`: such as `paused`, or `active` to go on.
        - `token_budget`, `cost_budget`: a new budget, or None to remove it.
        - `expected_goal_id`: raise `GoalError` if the goal has been replaced since you read this
          id.
        """
        edit = self._inner.update_goal(
            objective=objective,
            status=status,
            token_budget=token_budget,
            cost_budget=cost_budget,
            expected_goal_id=expected_goal_id,
        )
        return drive(edit)

    def clear_goal(self) -> None:
        """Remove the goal, if there is one."""
        drive(self._inner.clear_goal())

    def configure(self, agent: Agent[Any]) -> None:
        """Go on with another agent, from the next model call, for as long as this runtime lasts.

        It raises `SessionBusy` if another process is running the session.

        If the agent has a model with a server, key or header that the runtime's agent lacks, the
        session becomes *pinned*, so that no later runtime sends the conversation elsewhere. An
        agent function, or this method, can always give it an agent. A runtime or a `Host` with one
        agent raises `ConfigError`, unless for each such model it has one that shows a sign by which
        that model differed from all of the earlier runtime's:

        - The same key, of 32 characters or more; or that key, or none of its own, at the same
          address. This outlasts a new model name, and a new address if the key itself differed.
        - The same model name on the same host, where the runtime had no model on that host. This
          outlasts a new key or port.
        - The same `name`, for a model of your own class.

        A new key on the runtime's own host shows nothing, since it may as well be the runtime's.
        `ScriptedModel` and `FunctionModel` pin nothing, and may stand in for any model.

        Each sign is stored as 32 bits of a salted digest. Nothing stored depends on a shorter key,
        which might be guessed, or on a header or a URL's password without a long key beside it.
        """
        drive(self._inner.configure(agent))

    def attach(self, data: bytes, media_type: str, *, name: str = "") -> Attachment:
        """Store bytes with the session, for a prompt to carry.

        `media_type` is such as `image/png`, and `name` is a file name to show with it.
        """
        return drive(self._inner.attach(data, media_type, name=name))

    def read(self, attachment: Attachment) -> bytes:
        """Give the bytes of one of the session's attachments."""
        return drive(self._inner.read(attachment))

    def recording(self, *, turn: int | None = None) -> Recording:
        """Export all that has been committed, with its attachments, or just one `turn` of it.

        Turns count from 1, or from the last as -1.
        """
        return drive(self._inner.recording(turn=turn))

    def fork(
        self,
        id: str | None = None,
        *,
        at: int | None = None,
        turn: int | None = None,
        after_turn: int | None = None,
        agent: Agent[Any] | None = None,
        model: str | Model | None = None,
    ) -> Session[Any]:
        """Copy the session into a new one, which does nothing until it is resumed or prompted.

        - `id`: the new session's id, by default a random one. One that is taken raises
          `SessionExists`.
        - `at`, `turn`, `after_turn`: copy the moment after the event of this index, the start of
          this turn, or the end of this turn. With none of them, the copy is of the present.
        - `agent`, `model`: what the fork runs with, for as long as this runtime lasts. They can pin
          it, as `Session.configure` does.

        The fork has the same metadata, and an agent function is asked with its id. Work that was in
        flight at that moment is treated as after a crash.
        """
        forking = self._inner.fork(
            id, at=at, turn=turn, after_turn=after_turn, agent=agent, model=model
        )
        return Session(drive(forking))


class Runtime(Generic[OutputT]):
    """Runs an agent's sessions on pooled threads. Close it, or use it as a block.

        with Runtime(agent, store="agent.db") as runtime:
            print(runtime.session("s1").run("Hi.").text)

    - `agent`: an `Agent`, or a function `(session_id, metadata)`, plain or async, that gives each
      session its own. An agent that differs from the one that a session last had is recorded before
      the session's next event.
    - `store`: a path for SQLite, a `postgresql://` URL, or a `Store`, which stays yours to close.
      By default, sessions are in memory.
    - `deps`: a function `(session_id, metadata)`, plain or async, that builds what tools get as
      `ctx.deps`. It is called again when a session has been loaded again.
    - `workers`: the most threads that may run models, tools and hooks at once. By default there is
      no bound, except that the sessions which `resume_abandoned` or their reminders have woken
      share 64. With 0, all work runs in order on the thread that waits for it, and nothing happens
      while none waits. A tool that waits runs other work inside its wait; once more than eight do
      so at a time, the newest work goes first, and from 32 a tool that sleeps starts no more.
    - `cache`: how many sessions at rest are kept loaded.
    - `wake_all`: wake every session of the store whose reminder or other time is due. With False,
      it wakes only those that it is running or waiting for.

    **An agent function** is asked when a session is made, and when it first gets input or wakes
    after being loaded. To read, list or purge sessions does not ask it. If it raises, the caller
    gets that exception, nothing is stored or run, and the next caller asks again; `cancel` still
    works. Its agent is kept while the session has work or a handle, or is among the last `cache` to
    be used. Later activity then closes the providers and models that no other agent shares.

    **Threads.** A thread that waits on its context, or whose work was aborted, does not count in
    `workers`. The runtime takes two more as it opens, for timers and for async code, and with a
    store a third, which polls it. When the system refuses a thread, work waits for one, though a
    tool's `timeout` runs meanwhile. If every thread is waiting for other work, one of them runs
    that work inside its wait.

    **After `os.fork`,** the child's runtime starts afresh on first use. It touches none of the
    parent's connections, leases or work, even when it closes. Sessions that you hold stay usable,
    with deps built and providers opened again, but open streams and subscriptions stay the
    parent's. With no store, the child has a copy of the sessions, and one that was at work raises
    `StoreError`.
    """

    def __init__(
        self,
        agent: AgentSource[OutputT],
        *,
        store: StoreLike = None,
        deps: DepsFactory | None = None,
        workers: int | None = None,
        cache: int = CACHED_SESSIONS,
        wake_all: bool = True,
    ) -> None:
        check_workers(workers, 0)
        self._scheduler = InlineScheduler() if workers == 0 else ThreadScheduler(workers)
        try:
            self._registry = Registry(
                agent, self._scheduler, store=store, deps=deps, cache=cache, wake_all=wake_all
            )
        except BaseException:
            self._scheduler.close()
            raise
        self._closing = Closing(self._close)
        # Its threads do not keep it alive, so they must end if it is dropped with nothing to do.
        weakref.finalize(self._registry, self._scheduler.wind_up).atexit = False
        self._services = self._registry.services
        self._registry.start_waking()
        self._inner: AsyncRuntime[OutputT] = AsyncRuntime(self._registry)

    @property
    def store(self) -> Store:
        """The store that holds the sessions."""
        return self._registry.store

    def session(
        self,
        id: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        history: Iterable[Message] | None = None,
        blobs: Mapping[str, bytes] | None = None,
        create: bool = True,
    ) -> Session[OutputT]:
        """Open a session, or make it. Opening starts no work.

        - `id`: its name in the store. By default, a new session gets a random one.
        - `metadata`: JSON that is stored when the session is made, and never changes. For a session
          that exists it is ignored, so it is no check of who may open one.
        - `history`: messages with which a new session begins. If the session exists, this raises
          `SessionExists`.
        - `blobs`: the bytes of that history's attachments, by their SHA-256.
        - `create`: with False, a session that does not exist raises `SessionNotFound`.
        """
        opening = self._inner.session(
            id, metadata=metadata, history=history, blobs=blobs, create=create
        )
        return Session(drive(opening))

    def sessions(
        self,
        *,
        metadata: Mapping[str, Any] | None = None,
        status: str | None = None,
        older_than: Age | None = None,
        newer_than: Age | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> Sequence[SessionInfo]:
        """List a page of sessions in id order, without opening them.

        - `metadata`: values that a session's metadata must have.
        - `status`: `working`, `waiting` or `idle`.
        - `older_than`, `newer_than`: an age, in seconds or as a `timedelta`. It counts from the
          session's last event, on the clock of whoever wrote that. These cost a scan of the
          sessions that the other filters leave.
        - `after`: the last id of the page before. An empty page is the end.
        - `limit`: the most to list.
        """
        page = self._inner.sessions(
            metadata=metadata,
            status=status,
            older_than=older_than,
            newer_than=newer_than,
            after=after,
            limit=limit,
        )
        return drive(page)

    def questions(
        self,
        *,
        older_than: Age | None = None,
        newer_than: Age | None = None,
        after: tuple[str, str] | None = None,
        limit: int = 100,
    ) -> Sequence[tuple[str, Question]]:
        """List a page of the store's open questions, each with its session's id.

        - `older_than`, `newer_than`: an age, in seconds or as a `timedelta`, from when the question
          was asked. One that has no `asked_at` counts as old.
        - `after`: the session id and the question id with which the page before ended.
        - `limit`: the most to list.
        """
        page = self._inner.questions(
            older_than=older_than, newer_than=newer_than, after=after, limit=limit
        )
        return drive(page)

    def purge(
        self,
        *,
        metadata: Mapping[str, Any] | None = None,
        older_than: Age | None = None,
        timeout: float = PATIENCE,
    ) -> Sequence[str]:
        """Cancel and delete the sessions that match these filters, and give their ids.

        - `metadata`, `older_than`: as for `Runtime.sessions`. With neither, or only empty metadata,
          it raises `ConfigError`. `older_than=0` means every session.
        - `timeout`: the seconds to wait for running sessions to stop. Each is cancelled in
          whichever process runs it. If any is then still held, the rest are deleted and it raises
          `SessionBusy`.

        It works 100 sessions at a time. One that matches goes even if it has an open question or a
        reminder. One that is made during the purge may stay.
        """
        return drive(self._inner.purge(metadata=metadata, older_than=older_than, timeout=timeout))

    def delete(self, id: str) -> None:
        """Remove a session for good, with its attachments.

        One that has work in flight raises `SessionBusy`, so cancel it first. One that does not
        exist raises `SessionNotFound`, as its old handles do from then on.
        """
        drive(self._inner.delete(id))

    def resume_abandoned(self) -> Sequence[str]:
        """Carry on every session whose owner has died or that is overdue, and give their ids.

        It starts their work, with this runtime's agent, and does not wait for it. A session that
        cannot be opened is logged and passed over. Call it when a process starts, and every so
        often.

        If an agent function is slow for one session, the next begins after 0.1 seconds, and the
        last are waited for 10 seconds at most. They go on all the same, but are not among the ids.
        """
        return drive(self._inner.resume_abandoned())

    def close(self) -> None:
        """Stop all work and leave it resumable. Callers that still wait get `RuntimeClosed`.

        It closes the tool providers, the models' connections and a store that the runtime opened. A
        hung tool never keeps the process alive. Calls that had not begun are recorded as such, and
        run when the session is resumed, even if they are not repeatable.

        A signal handler may call it. If that has interrupted a commit, the call returns within a
        second, and the closing finishes once the handler has.
        """
        even_in_a_handler(self._closing.run)

    def _close(self) -> None:
        try:
            self._registry.stop()
        finally:
            self._scheduler.close()
            self._registry.close()

    def __enter__(self) -> Self:
        self._services.check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> NoReturn:
        self.close()
        raise ConfigError("this runtime blocks: use `with`, or lash_drivers.trio or .asyncio")

    async def __aexit__(self, *_: object) -> None: ...


def run(
    agent: AgentSource[OutputT],
    prompt: ContentLike,
    *,
    inputs: Mapping[str, Any] | None = None,
    metadata: Mapping[str, Any] | None = None,
    deps: DepsFactory | None = None,
) -> TurnResult[OutputT]:
    """Run one prompt in a session that is then thrown away. A failed turn raises `TurnFailed`.

    `agent` and `deps` are as for a `Runtime`, `metadata` as for `Runtime.session`, and `prompt` and
    `inputs` as for `Session.run`. Nobody can answer a question afterwards, so give an agent that
    asks any an `on_question`.
    """
    with Runtime(agent, deps=deps) as runtime:
        return runtime.session(metadata=metadata).run(prompt, inputs=inputs)
