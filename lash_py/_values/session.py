"""What a session shows its host: results, questions, tasks, the goal and the other steps."""

from __future__ import annotations

from decimal import Decimal
from enum import StrEnum
from typing import Any, Generic, TypeAlias

from attrs import field, frozen
from typing_extensions import TypeVar

from lash_py._errors import LashError
from lash_py._values.fields import maybe_text, member, tagged
from lash_py._values.making import quick_init
from lash_py._values.messages import Finish, Message, ToolCall, Usage, UserMessage
from lash_py._values.model import Delta, ModelError
from lash_py._values.spec import Gate
from lash_py._values.verdicts import Writes
from lash_py.jsonio import clean_text, normalize

OutputT = TypeVar("OutputT", default=Any, covariant=True)


class QuestionKind(StrEnum):
    """What the host is asked, and so what it can answer.

    - `approval`: may this call run? Answer `True`, `False`, an `Approve` or a `Refuse`.
    - `external`: what is the result of this call of an external tool? Answer with the result.
    - `recovery`: should this sub-agent, which a crash stopped, go on? Answer `True` or `False`.
    """

    APPROVAL = "approval"
    EXTERNAL = "external"
    RECOVERY = "recovery"


@tagged("question")
@frozen
class Question:
    """Something that only the host can answer, with `session.answer(question.id, value)`.

    It is stored with the session, so it can be answered days later and from another process.

    - `id`: its id, which is unique in the session.
    - `kind`: what is asked.
    - `text`: the question in words, for a person to read.
    - `call`: the exact call, for an approval or an external tool. Otherwise None.
    - `run_id`, `agent_id`: the run that made the call, or that a recovery question offers to
      resume.
    - `expires_at`: when an approval that is still open is refused, or None. See
      `Policy.expires_after`.
    - `schema`: the JSON Schema of a plain answer. That is a boolean, or what an external tool
      declares as its result, where `{}` allows anything.
    - `asked_at`: when it was asked, or None if lash-py 0.1 asked it. `==` passes over it.
    """

    id: str
    kind: QuestionKind = field(kw_only=True)
    text: str = field(default="", kw_only=True)
    call: ToolCall | None = field(default=None, kw_only=True)
    run_id: str = field(default="", kw_only=True)
    agent_id: str = field(default="", kw_only=True)
    expires_at: float | None = field(default=None, kw_only=True)
    schema: dict[str, Any] = field(kw_only=True, hash=False, repr=False)
    asked_at: float | None = field(default=None, kw_only=True, eq=False, repr=False)

    @schema.default
    def _usual_schema(self) -> dict[str, Any]:
        return {} if self.kind == QuestionKind.EXTERNAL else {"type": "boolean"}


class TurnStatus(StrEnum):
    """How a turn ended, or that it has paused.

    - `completed`: the agent gave its answer.
    - `waiting`: it cannot go on until the host answers a question. This is a pause, and not an
      ending.
    - `cancelled`: it was cancelled.
    - `limited`: it reached one of its `Limits`, or the model reached its token limit before any
      answer.
    - `failed`: the model failed for good, or a hook refused. The session is still usable.
    """

    COMPLETED = "completed"
    WAITING = "waiting"
    CANCELLED = "cancelled"
    LIMITED = "limited"
    FAILED = "failed"


@tagged("turn_result")
@quick_init
@frozen
class TurnResult(Generic[OutputT]):
    """The outcome of a turn. Look at `status` first.

    - `status`: how the turn ended, or that it is `waiting`.
    - `text`: the text of the last reply.
    - `output`: the answer as a value of the agent's output type, or what a tool gave `ctx.finish`.
      Otherwise None. In a step, and from a bare `Machine`, it is JSON.
    - `usage`: what the turn used, with the sub-agents that it waited for, its summaries and its
      tools' completions.
    - `questions`: the questions that are open in the session.
    - `finish`: why the last reply ended.
    - `reason`: why the turn did not complete, in words.
    - `error`: the model's failure, if that was why.
    - `denied_by`: the gate of the hook whose denial ended the turn or took its answer, if one did.
    - `exact`: for a driver's own use. See `Output`.
    """

    status: TurnStatus
    text: str = field(default="", kw_only=True)
    output: OutputT = field(default=None, kw_only=True, hash=False)
    usage: Usage = field(default=Usage(), kw_only=True)
    questions: tuple[Question, ...] = field(default=(), kw_only=True)
    finish: Finish = field(default=Finish.STOP, kw_only=True)
    reason: str = field(default="", kw_only=True)
    error: ModelError | None = field(default=None, kw_only=True)
    denied_by: Gate | None = field(default=None, kw_only=True)
    exact: Any = field(default=None, kw_only=True, eq=False, repr=False)

    @property
    def cost(self) -> Decimal | None:
        """What `usage` cost in US dollars; None if that is unknown, or nothing was counted."""
        return self.usage.cost


class TurnFailed(LashError):
    """A turn ended `failed`. The session is still usable.

    - `result`: the turn's `TurnResult`, whose `reason` and `error` say why.
    """

    def __init__(self, result: TurnResult[Any]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return self.result.reason


class TaskStatus(StrEnum):
    """Where a task stands.

    - `running`: it is at work, or is a reminder that has yet to be due.
    - `completed`: it has its `result`.
    - `failed`: it has its `error`.
    - `cancelled`: it was cancelled, with all that ran under it.
    - `stopped`: it is a delegation that was stopped with its history kept. Only this status can go
      back to `running`.
    """

    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    STOPPED = "stopped"


def _task_status(value: str) -> TaskStatus:
    return member(TaskStatus, value)


@tagged("task")
@frozen
class Task:
    """Work that may outlive the turn that started it, as it stood at one moment.

    A task is a background tool's call, a spawned function, a sub-agent's run (a *delegation*), work
    that runs elsewhere, or a reminder. Times are seconds since the epoch.

    - `id`: `t1`, `t2` and so on.
    - `name`: an optional name, which is unique among its running siblings.
    - `parent`: the id of the task above it, or of the root run.
    - `owner`: the id of the nearest run above it, which is told when it ends.
    - `call`, `turn`: the call that started it, if one did, and the number of the owner's turn then.
    - `status`: where it stands.
    - `result`: its result, as JSON, once it has completed.
    - `error`: why it failed or was stopped.
    - `in_doubt`: a script started it, and it has failed but may have taken effect. Unless it is
      `repeatable`, the script is stopped if it waits for it, and so cannot start it again.
    - `progress`: what it last said of its work.
    - `created_at`, `updated_at`, `ended_at`: when it began, last changed, and ended, if it has.
    - `agent_id`, `run_id`: set for a delegation. `session.history(run_id)` gives its messages.
    - `background`: its work is `call` itself, a call of a background tool.
    - `outside`: its work runs elsewhere, and the host says when that has ended.
    - `daemon`: nothing waits for it, and it ends with its owner's run.
    - `repeatable`: it starts again after a crash.
    - `launches`: how often it has been started.
    - `reminder`, `due_at`, `every`: for a reminder, its text, when it is next due, and the seconds
      between repeats, if it repeats.
    - `exact`: for a driver's own use, beside a delegation's `result`. See `Output`.
    """

    id: str = field(converter=clean_text)
    name: str | None = field(default=None, converter=maybe_text, kw_only=True)
    parent: str = field(default="", kw_only=True)
    owner: str = field(default="", kw_only=True)
    call: ToolCall | None = field(default=None, kw_only=True)
    turn: int = field(default=0, kw_only=True)
    status: TaskStatus = field(default=TaskStatus.RUNNING, converter=_task_status, kw_only=True)
    result: Any = field(default=None, converter=normalize, kw_only=True, hash=False)
    error: str | None = field(default=None, converter=maybe_text, kw_only=True)
    progress: str = field(default="", kw_only=True)
    created_at: float = field(default=0.0, kw_only=True)
    updated_at: float = field(default=0.0, kw_only=True)
    ended_at: float | None = field(default=None, kw_only=True)
    agent_id: str | None = field(default=None, kw_only=True)
    run_id: str | None = field(default=None, kw_only=True)
    background: bool = field(default=False, kw_only=True)
    outside: bool = field(default=False, kw_only=True)
    daemon: bool = field(default=False, kw_only=True)
    repeatable: bool = field(default=False, kw_only=True)
    launches: int = field(default=1, kw_only=True)
    exact: Any = field(default=None, kw_only=True, eq=False, repr=False)
    reminder: str | None = field(default=None, kw_only=True)
    due_at: float | None = field(default=None, kw_only=True)
    every: float | None = field(default=None, kw_only=True)
    in_doubt: bool = field(default=False, kw_only=True)


@tagged("cancel_receipt")
@frozen
class CancelReceipt:
    """What the cancel of a task, and of all that runs under it, did.

    - `status`: `accepted` or `failed`.
    - `root_task_id`: the task or run that was named.
    - `cancelled_count`: how many were cancelled, that one included.
    - `error`: why it failed, such as `task_not_found`. Otherwise None.
    """

    status: str
    root_task_id: str
    cancelled_count: int
    error: str | None = field(default=None, kw_only=True)


class GoalStatus(StrEnum):
    """Where a goal stands. Only an `active` goal starts turns.

    - `active`: the agent is working on it.
    - `paused`: the host paused it, a turn was cancelled, or it reached `Limits.max_auto_turns`.
    - `blocked`: the model says so, a turn failed, or three turns in a row made no progress.
    - `usage_limited`: the provider's quota is spent, and no fallback model is left.
    - `budget_limited`: its budget of tokens or of money is spent.
    - `complete`: the model or the host says that it is met.
    """

    ACTIVE = "active"
    PAUSED = "paused"
    BLOCKED = "blocked"
    USAGE_LIMITED = "usage_limited"
    BUDGET_LIMITED = "budget_limited"
    COMPLETE = "complete"


@tagged("goal")
@frozen(kw_only=True)
class Goal:
    """An objective that the agent works on, turn after turn. A session has at most one.

    - `session_id`: its session.
    - `goal_id`: its id. An edit keeps it, and a goal that replaces it has another.
    - `objective`: what is to be done, in 1 to 4,000 characters.
    - `status`: where it stands.
    - `token_budget`, `tokens_used`: the tokens that it may use, or None for no bound, and those
      that it has used. They are input less cached input, plus output, of every reply, sub-agents'
      and summaries included.
    - `cost_budget`, `cost_used`: the same in US dollars. `cost_used` is None while it is unknown.
    - `time_used_seconds`: how long turns have worked on it, with no waiting or downtime counted.
    - `created_at`, `updated_at`: when it was set and last changed, in seconds since the epoch.
    - `reason`: why it stopped being active.
    """

    session_id: str
    goal_id: str
    objective: str
    status: GoalStatus = GoalStatus.ACTIVE
    token_budget: int | None = None
    tokens_used: int = 0
    cost_budget: Decimal | None = None
    cost_used: Decimal | None = None
    time_used_seconds: float = 0.0
    created_at: float = 0.0
    updated_at: float = 0.0
    reason: str = ""


@tagged("goal_removed")
@frozen
class GoalRemoved:
    """The item of a step which says that the host cleared the goal.

    - `goal_id`: the id that the goal had.
    """

    goal_id: str


@tagged("progress")
@frozen
class Progress:
    """What a running tool or task says of its work, with `ctx.progress`. It is not stored.

    - `text`: what it says.
    - `kind`: a label of the tool's own choosing.
    - `call_id`, `task_id`: whose it is. The machine fills in one of them.
    """

    text: str = field(converter=clean_text)
    kind: str = field(default="status", converter=clean_text, kw_only=True)
    call_id: str = field(default="", kw_only=True)
    task_id: str = field(default="", kw_only=True)


@tagged("retrying")
@frozen
class Retrying:
    """The item of a step which says that an attempt at a reply failed, and another will follow.

    The deltas of the failed attempt are void, so take back what you have shown of them.

    - `error`: why it failed.
    - `attempt`: its number, from 1.
    - `delay`: the seconds until the next.
    - `without`: after a refused request, what the next leaves out: any of `files`, `thinking`,
      `optional fields` and `unanswered messages`.
    """

    error: ModelError
    attempt: int = field(kw_only=True)
    delay: float = field(kw_only=True)
    without: tuple[str, ...] = field(default=(), kw_only=True)


@tagged("tool_raised")
@frozen
class ToolRaised:
    """The item of a step which says that a call or a task raised. The model never sees it.

    - `traceback`: the exception's traceback, as text.
    - `call_id`, `task_id`: whose it is. One of them is empty.
    """

    traceback: str
    call_id: str = field(default="", kw_only=True)
    task_id: str = field(default="", kw_only=True)


@tagged("turn_info")
@frozen
class TurnInfo:
    """One of the root run's turns, as `session.turns` lists it.

    - `number`: its number in the session, from 1, which is what `session.rewind` takes. A number is
      never used again, so a rewind leaves a gap.
    - `run_id`, `turn`: those that its steps have.
    - `key`: the key of the prompt or the retry that began it, if that had one.
    - `prompt`: the prompt that began it, if one did, as any `before_turn` hook left it. To send it
      again, give its `content` to `session.run`.
    """

    number: int
    run_id: str = field(kw_only=True)
    turn: int = field(kw_only=True)
    key: str | None = field(default=None, kw_only=True)
    prompt: UserMessage | None = field(default=None, kw_only=True)


@tagged("rewound")
@frozen
class Rewound:
    """The item of a step which says that turns were taken back. The step's run is now the root.

    - `turn`: the `number` of the turn that the conversation is back to before.
    - `turns`: the turns that were taken back.
    - `calls`: their calls that had run. Nothing undoes what those did.
    - `dropped`: how many of its last messages the run's history has lost.
    - `writes`: what put the tools' state back, or None if it was unchanged.
    - `key`: the rewind's key, if it had one.
    """

    turn: int
    turns: tuple[TurnInfo, ...] = field(default=(), kw_only=True)
    calls: tuple[ToolCall, ...] = field(default=(), kw_only=True)
    dropped: int = field(default=0, kw_only=True)
    writes: Writes | None = field(default=None, kw_only=True, hash=False)
    key: str | None = field(default=None, kw_only=True)


@tagged("missed")
@frozen
class Missed:
    """The item of a step that only a subscriber who reads too slowly gets. It is not stored.

    - `count`: how many steps were dropped before this one.
    """

    count: int


@tagged("outage")
@frozen
class Outage:
    """The item of a step which says that the store is away, or is back. It is not stored.

    - `reason`: the store's error.
    - `is_over`: False when the outage begins, and True when it ends.
    """

    reason: str
    is_over: bool = field(default=False, kw_only=True)


@quick_init
@frozen(kw_only=True)
class RunInfo:
    """A live run, as `Machine.run` describes it.

    - `id`: its id.
    - `agent_id`: its agent's name.
    - `task_id`: the id of its delegation, or None for the root run.
    - `turn`: the number of its latest turn.
    - `bound_by`: the other agents whose policies and tool hooks bind it.
    - `inputs`: the JSON that came with its turn's prompt.
    - `key`: the key of the prompt that began its turn, or that the hooks are screening to begin
      one.
    - `instructions`: those that it was started with in place of its agent's, if any.
    """

    id: str
    agent_id: str
    task_id: str | None
    turn: int
    bound_by: tuple[str, ...]
    inputs: dict[str, Any]
    key: str | None = None
    instructions: str | None = None


Item: TypeAlias = (
    Message
    | ToolCall
    | Delta
    | Progress
    | Retrying
    | ToolRaised
    | Missed
    | Outage
    | Question
    | Task
    | Goal
    | GoalRemoved
    | Rewound
    | TurnResult[Any]
)
"""Anything that a `Step` can hold.

A later release may add kinds, so ignore those that you do not know.
"""


@tagged("step")
@quick_init
@frozen
class Step:
    """One thing that happened in a session. Streams and subscriptions are made of these.

        with session.stream("Hello") as steps:
            for step in steps:
                match step.item:
                    case Delta(text=text, kind="answer"):
                        print(text, end="")
                    case ToolCall(name=name):
                        print(f"[{name}]")

    - `index`: its place among the session's committed steps, from 0. One that is not stored, such
      as a delta or progress, has None.
    - `run_id`: the run that it happened in, which is the root's or a sub-agent's.
    - `turn`: the number of that run's turn.
    - `item`: what happened.
    """

    index: int | None
    run_id: str
    turn: int
    item: Item
