"""The methods by which a user sends a session its events.

This is the seam for a session that no runtime runs: a replayed one has the same methods, and
checks each event against its recording. The sync driver's `Session` wraps either kind.
"""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Final, TypeVar

from lash_drivers._agent.agent import Agent, OutputT
from lash_drivers._api.streams import AsyncStream, AsyncSubscription
from lash_drivers._base.misuse import must_await
from lash_drivers._schema.results import to_json
from lash_drivers._sessions.audience import Keyed
from lash_drivers._sessions.view import SessionView
from lash_drivers._work.questions import answered
from lash_drivers.models import Model
from lash_drivers.models._prices import Amount
from lash_py import (
    Attachment,
    CancelReceipt,
    ConfigError,
    ContentLike,
    Goal,
    GoalStatus,
    Machine,
    ProtocolError,
    Recording,
    Rewound,
    Task,
    ToolCall,
    TurnResult,
    events,
)

T = TypeVar("T")

KEEP: Final[Any] = object()
"""A default that leaves the goal's budget as it is, since None removes it."""


class SessionCommands(SessionView[OutputT]):
    @abstractmethod
    async def _submit(self, event: events.Event) -> None: ...

    @abstractmethod
    async def _answer(self, event: events.Answered) -> bool: ...

    @abstractmethod
    async def _run(self, event: Keyed) -> TurnResult[Any]:
        """Send an event, and wait for the result under its key."""

    @abstractmethod
    def _stream(self, event: Keyed, *, detach: bool) -> Any: ...

    @abstractmethod
    async def _edit_goal(self, event: events.Event) -> Goal: ...

    async def _look_back(self, fn: Callable[[Machine], T]) -> T:
        """Do as `_look`, for what may have been left in the store."""
        return self._look(fn)

    async def _schedule(self, event: events.Scheduled) -> Task:
        await self._submit(event)
        return reminder_set_by(event, self.tasks)

    @abstractmethod
    async def _rewind(self, event: events.RewindRequested) -> Rewound: ...

    @must_await
    async def run(
        self,
        prompt: ContentLike,
        *,
        steer: bool = False,
        key: str | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> TurnResult[OutputT]:
        """Send a prompt and wait for its result.

        If the task that awaits it is cancelled, so is the turn.
        """
        return await self._run(_prompted(prompt, steer, key, inputs))

    def stream(
        self,
        prompt: ContentLike | None = None,
        *,
        steer: bool = False,
        key: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        detach: bool = False,
        retry: bool = False,
    ) -> AsyncStream[OutputT]:
        """Do as `run`, `retry`, or with no prompt `resume`, in a block that yields every step."""
        event: Keyed
        if retry:
            event = _retried(key, prompt, steer, inputs)
        else:
            event = _resumed() if prompt is None else _prompted(prompt, steer, key, inputs)
        stream: AsyncStream[OutputT] = self._stream(event, detach=detach)
        return stream

    async def send(
        self,
        prompt: ContentLike | None = None,
        *,
        steer: bool = False,
        key: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        retry: bool = False,
    ) -> None:
        """Commit a prompt, or a retry, and start the work, without waiting for it."""
        if retry:
            await self._submit(_retried(key, prompt, steer, inputs))
        elif prompt is None:
            raise ProtocolError("send takes a prompt, or retry=True")
        else:
            await self._submit(_prompted(prompt, steer, key, inputs))

    async def trigger(self, text: str) -> None:
        """Give the agent news that is not the user's words. It steers a turn, or starts one."""
        await self._submit(events.Triggered(text))

    async def schedule(
        self,
        text: str,
        *,
        at: datetime | float | None = None,
        after: timedelta | float | None = None,
        every: timedelta | float | None = None,
        name: str | None = None,
        daemon: bool = False,
    ) -> Task:
        """Set a reminder: a task that gives the agent `text`, in a notice, when it is due."""
        event = events.Scheduled(text, at=at, after=after, every=every, name=name, daemon=daemon)
        return await self._schedule(event)

    async def answer(self, question_id: str, value: Any, *, by: str = "") -> bool:
        """Answer a question and start the work, without waiting. Say whether the answer counted."""
        return await self._answer(answered(question_id, value, by))

    @must_await
    async def resume(self) -> TurnResult[OutputT]:
        """Carry on any unfinished work, and wait for the next result."""
        return await self._run(_resumed())

    @must_await
    async def retry(self, *, key: str | None = None) -> TurnResult[OutputT]:
        """Go on after a failed, cancelled or limited turn, and wait for the result."""
        return await self._run(_retried(key))

    @must_await
    async def rewind(self, *, turn: int, key: str | None = None) -> Sequence[ToolCall]:
        """Take the conversation and the tools' state back to before a turn, and start nothing."""
        event = events.RewindRequested(turn, key=_new_key() if key is None else key)
        return list((await self._rewind(event)).calls)

    @must_await
    async def compact(self) -> TurnResult[Any]:
        """Summarise the older history, now or before the running turn's next model call."""
        return await self._run(events.CompactionRequested(key=_new_key()))

    async def cancel(self, *, keep_tasks: bool = False) -> None:
        """Stop the turn, the queued prompts and the tasks, and pause the goal.

        It is not for a signal handler: use the event loop's own way to receive signals.
        """
        await self._submit(events.TurnCancelled(keep_tasks=keep_tasks))

    @must_await
    async def cancel_task(self, task_id: Task | str) -> CancelReceipt:
        """Cancel a task and all that runs under it. Its owner is told."""
        task_id = _id_of(task_id)
        await self.refresh()
        receipt = await self._look_back(lambda machine: machine.cancel_receipt(task_id))
        if receipt.error is None:
            await self._submit(events.TaskCancelled(task_id))
        return receipt

    async def finish_task(
        self, task_id: Task | str, result: Any = None, *, error: str | None = None
    ) -> None:
        """End a task that runs elsewhere, with a result or an `error`."""
        if error is None:
            await self._submit(events.TaskFinished(_id_of(task_id), to_json(result)))
        else:
            await self._submit(events.TaskFailed(_id_of(task_id), error))

    @must_await
    async def set_goal(
        self, objective: str, token_budget: int | None = None, *, cost_budget: Amount | None = None
    ) -> Goal:
        """Make or replace the goal, and start work on it. `resume` waits for that work."""
        event = events.GoalSet(objective, token_budget=token_budget, cost_budget=cost_budget)
        return await self._edit_goal(event)

    @must_await
    async def update_goal(
        self,
        *,
        objective: str | None = None,
        status: GoalStatus | str | None = None,
        token_budget: int | None = KEEP,
        cost_budget: Amount | None = KEEP,
        expected_goal_id: str | None = None,
    ) -> Goal:
        """Edit the goal, keeping its id and usage."""
        edit = events.GoalEdited(
            objective=objective,
            status=status,
            token_budget=None if token_budget is KEEP else token_budget,
            unlimited=token_budget is None,
            cost_budget=None if cost_budget is KEEP else cost_budget,
            unlimited_cost=cost_budget is None,
            expected_goal_id=expected_goal_id,
        )
        return await self._edit_goal(edit)

    async def clear_goal(self) -> None:
        """Remove the goal, if there is one."""
        await self._submit(events.GoalCleared())

    # What each kind of session does in its own way

    @abstractmethod
    async def refresh(self, *, history: bool = False) -> None: ...

    @abstractmethod
    async def wait_idle(self, *, timeout: float | None = None) -> bool: ...

    @abstractmethod
    def subscribe(self, *, start: int | None = None, live: bool = False) -> AsyncSubscription: ...

    @abstractmethod
    async def configure(self, agent: Agent[Any]) -> None: ...

    @abstractmethod
    async def attach(self, data: bytes, media_type: str, *, name: str = "") -> Attachment: ...

    @abstractmethod
    async def read(self, attachment: Attachment) -> bytes: ...

    @abstractmethod
    async def recording(self, *, turn: int | None = None) -> Recording: ...

    @abstractmethod
    async def fork(
        self,
        id: str | None = None,
        *,
        at: int | None = None,
        turn: int | None = None,
        after_turn: int | None = None,
        agent: Agent[Any] | None = None,
        model: str | Model | None = None,
    ) -> SessionCommands[Any]: ...


def reminder_set_by(event: events.Scheduled, tasks: Iterable[Task]) -> Task:
    """Find the newest task that the event could have made."""
    wanted = event.text, event.name, event.every, event.daemon, None
    found = [t for t in tasks if (t.reminder, t.name, t.every, t.daemon, t.call) == wanted]
    if not found:
        raise ProtocolError(
            "the process that runs the session refused the reminder: meanwhile, its name was "
            "taken or a limit was reached"
        )
    return found[-1]


def _id_of(task: Task | str) -> str:
    if not isinstance(task, Task | str):
        raise ConfigError(f"name a task by its id or its Task, not by {task!r}")
    return task if isinstance(task, str) else task.id


def _new_key() -> str:
    return os.urandom(8).hex()


def _resumed() -> events.Resumed:
    return events.Resumed(key=_new_key())


def _retried(key: str | None, *of_a_prompt: object) -> events.RetryRequested:
    if any(each is not None and each is not False for each in of_a_prompt):
        raise ConfigError("a retry takes no prompt, steer or inputs: it goes on with its turn's")
    return events.RetryRequested(key=_new_key() if key is None else key)


def _prompted(
    prompt: ContentLike, steer: bool, key: str | None, inputs: Mapping[str, Any] | None
) -> events.Prompted:
    return events.Prompted(
        prompt, steer=steer, key=_new_key() if key is None else key, inputs=inputs
    )
