"""What comes out of the machine: work for a driver to do, in order.

These are for those who write a driver. A driver that has a store commits an event and its effects
before it carries out any of them.

An effect that needs an answer is *pending* until it has one. Its `id` is unique in the session, and
the answer names it. `run_id`, `agent_id` and `turn` are those of the run whose work it is.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from attrs import field, frozen

from lash_py._errors import ProtocolError
from lash_py._values.fields import tagged
from lash_py._values.messages import AssistantMessage, ToolCall, UserMessage
from lash_py._values.model import ModelRequest
from lash_py._values.revision import Revision, between
from lash_py._values.session import CancelReceipt, Goal, Item, Question, Task, TurnResult

__all__ = [
    "Abort",
    "Ask",
    "CallModel",
    "CallTool",
    "CancelTask",
    "Check",
    "Effect",
    "Publish",
    "Respond",
    "Return",
    "RunScript",
    "SetAlarm",
    "SpawnTask",
    "StartTimer",
    "UpdateGoal",
    "UpdateTask",
]


@tagged("call_model")
@frozen
class CallModel:
    """Get a reply. Answer with any `ModelStreamed`, then `ModelReplied` or `ModelFailed`.

    Make one attempt only, since the machine does the retrying.

    - `id`: what the answer names.
    - `request`: what to send, and to which of the agent's models.
    """

    id: int
    request: ModelRequest


@tagged("call_tool")
@frozen
class CallTool:
    """Validate and run a call. Answer with `ToolFinished` or `ToolFailed`.

    - `id`: what the answer names.
    - `call`: the call. Its `id` is the same at every attempt.
    - `run_id`, `agent_id`, `turn`: whose work it is.
    - `attempt`, `max_attempts`: which try this is, from 1, and how many its tool allows.
    """

    id: int
    call: ToolCall
    run_id: str = field(default="r1", kw_only=True)
    agent_id: str = field(default="agent", kw_only=True)
    turn: int = field(default=1, kw_only=True)
    attempt: int = field(default=1, kw_only=True)
    max_attempts: int = field(default=1, kw_only=True)


@tagged("check")
@frozen
class Check:
    """Validate something and run its hooks, before it goes further. Answer with `Checked`.

    - `id`: what the answer names.
    - `subject`: a prompt, a request to the model, a call, a reply whose text may be the turn's
      output, or the turn's answer as a `TurnResult`.
    - `run_id`, `agent_id`, `turn`: whose work it is.
    - `offered`: False for a call of a tool that is not on offer, which the driver must look for.
    - `last_sent`: for a request, the last one that was sent in its run since hooks began to change
      them. `revise` uses it to keep a revision small.
    """

    id: int
    subject: UserMessage | ModelRequest | ToolCall | AssistantMessage | TurnResult[Any]
    run_id: str = field(default="r1", kw_only=True)
    agent_id: str = field(default="agent", kw_only=True)
    turn: int = field(default=1, kw_only=True)
    offered: bool = field(default=True, kw_only=True)
    last_sent: ModelRequest | None = field(default=None, kw_only=True, eq=False, repr=False)

    def revise(self, request: ModelRequest) -> Revision:
        """Give the `Checked.revision` that has `request` sent in place of the subject.

        It raises `ProtocolError` unless the subject is a `ModelRequest`.
        """
        if not isinstance(self.subject, ModelRequest):
            raise ProtocolError("only the check of a request can revise one")
        return between(self.subject, request, self.last_sent)


@tagged("run_script")
@frozen
class RunScript:
    """Run a script until it has to wait or ends. Answer with `ScriptRan`.

    - `id`: what the answer names.
    - `script_id`: the id of the `run_script` call. `Machine.script` gives its code and its past,
      from which an interpreter can be built again.
    - `time`: what the script's clock reads.
    - `delivered`: the numbers of the calls and sleeps that have ended. Give the script their
      outcomes one at a time, in this order.
    - `run_id`, `agent_id`, `turn`: whose work it is.
    """

    id: int
    script_id: str
    time: float = field(default=0.0, kw_only=True)
    delivered: tuple[int, ...] = field(default=(), kw_only=True)
    run_id: str = field(default="r1", kw_only=True)
    agent_id: str = field(default="agent", kw_only=True)
    turn: int = field(default=1, kw_only=True)


@tagged("spawn_task")
@frozen
class SpawnTask:
    """Start a task's work. Answer with `TaskFinished` or `TaskFailed`, by the task's id.

    - `task`: the task. Its work is `task.call` for a background tool, and otherwise whatever its
      `Spawn` request meant.
    - `run_id`, `agent_id`: the run that owns it.
    - `attempt`, `max_attempts`: which try this is, from 1, and how many its tool allows.
    """

    task: Task
    run_id: str = field(default="r1", kw_only=True)
    agent_id: str = field(default="agent", kw_only=True)
    attempt: int = field(default=1, kw_only=True)
    max_attempts: int = field(default=1, kw_only=True)


@tagged("start_timer")
@frozen
class StartTimer:
    """Wait for a time. Answer with `TimerFired`.

    - `id`: what the answer names.
    - `deadline`: the time, on the clock of `now`.
    """

    id: int
    deadline: float


@tagged("set_alarm")
@frozen
class SetAlarm:
    """Send `AlarmRang(at)` when a time has come. This replaces the last alarm.

    Unlike a timer, an alarm is not pending, so the session can be at rest and put away until then.
    `Machine.due_at` has the same time.

    - `at`: the time, on the clock of `now`, or None if the session needs no alarm.
    """

    at: float | None


@tagged("ask")
@frozen
class Ask:
    """Put a question to the host. Answer with `Answered`, at any later time.

    - `question`: the question. It is not pending, and it stays open across restarts.
    """

    question: Question


@tagged("abort")
@frozen
class Abort:
    """Stop the work of an effect. Its answer would be dropped.

    - `id`: that effect's id.
    """

    id: int


@tagged("cancel_task")
@frozen
class CancelTask:
    """Stop a task's work. Its answer would be dropped.

    - `task_id`: that task's id.
    """

    task_id: str


@tagged("respond")
@frozen
class Respond:
    """Give running work the outcome of its `Requested`.

    - `id`, `ticket`: those of the `Requested`.
    - `value`: what the request gives, if it was served.
    - `error`: if it was refused, a code such as `task_not_found`, and otherwise None.
    - `message`: the reason for a refusal, in words.
    """

    id: int | str
    value: AssistantMessage | Task | TurnResult[Any] | CancelReceipt | str | int | None = None
    ticket: int = field(default=0, kw_only=True)
    error: str | None = field(default=None, kw_only=True)
    message: str = field(default="", kw_only=True)


@tagged("update_goal")
@frozen
class UpdateGoal:
    """Write the goal to the store, so that it can be read without opening the session.

    - `goal`: the goal as it now stands, or None to remove it.
    """

    goal: Goal | None


@tagged("update_task")
@frozen
class UpdateTask:
    """Write a task to the store, so that it can be read without opening the session.

    - `task`: the task as it now stands.
    """

    task: Task


@tagged("publish")
@frozen
class Publish:
    """Tell whoever listens. A driver passes it on as a `Step`.

    - `item`: what has happened.
    - `run_id`, `turn`: the run in which it happened, and that run's latest turn.
    """

    item: Item
    run_id: str = field(default="r1", kw_only=True)
    turn: int = field(default=1, kw_only=True)


@tagged("return")
@frozen
class Return:
    """Give callers their result.

    - `keys`: the callers to release. There are none if their events had no key.
    - `result`: the outcome of their work, or `waiting` with the questions that hold it up.
    """

    keys: tuple[str, ...]
    result: TurnResult[Any]


Effect: TypeAlias = (
    CallModel
    | CallTool
    | Check
    | RunScript
    | SpawnTask
    | StartTimer
    | SetAlarm
    | Ask
    | Abort
    | CancelTask
    | Respond
    | UpdateGoal
    | UpdateTask
    | Publish
    | Return
)
"""Any effect."""
