"""What goes into the machine: the host's inputs, and the answers to its effects.

Give an event to `Machine.handle` or to `Host.send`. The methods of a `Session` make their own. A
field that cannot hold what it is given raises `ProtocolError` when the event is made.

Two fields mean the same wherever they appear:

- `key`: the caller's name for what it asks, which comes back in a `Return`. A session remembers its
  keys for life and drops an event that repeats one, so a request can be sent twice safely. The
  exception is a key that was told `waiting`: once the wait is over, its event gets the next
  `Return`.
- `reads`: when a tool, task or hook looked at its session. For each thing that it read, such as
  `state`, this lists the index of the journal's last entry at each reading. The machine ignores it.
  A replay uses it to show the work what it saw then, and a driver may leave it out.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, TypeAlias

from attrs import field, frozen
from attrs.converters import optional

from lash_py._data.plain import from_data, to_data
from lash_py._errors import GoalError, ProtocolError
from lash_py._values.fields import (
    is_a,
    maybe_json_object,
    maybe_seconds,
    maybe_text,
    member,
    tagged,
)
from lash_py._values.making import quick_init
from lash_py._values.messages import (
    AssistantMessage,
    Content,
    ContentPart,
    ErrorKind,
    ToolCall,
    to_content,
    to_error_kind,
)
from lash_py._values.model import Delta, ModelError
from lash_py._values.money import Amount, to_bound
from lash_py._values.reminders import Reminder
from lash_py._values.revision import Revision
from lash_py._values.rules import NEWEST, known
from lash_py._values.session import GoalStatus, Progress, Question, Task
from lash_py._values.spec import AgentSpec, ToolSpec
from lash_py._values.times import maybe_moment
from lash_py._values.usage import Usage
from lash_py._values.verdicts import Approve, Output, Refuse, Verdict, Writes
from lash_py.jsonio import clean_text, normalize
from lash_py.requests import Request

__all__ = [
    "AlarmRang",
    "Answered",
    "Checked",
    "CompactionRequested",
    "Configured",
    "Event",
    "GoalCleared",
    "GoalEdited",
    "GoalSet",
    "ModelFailed",
    "ModelReplied",
    "ModelStreamed",
    "Prompted",
    "Recovered",
    "Requested",
    "Resumed",
    "RetryRequested",
    "RewindRequested",
    "RulesChanged",
    "Salvaged",
    "Scheduled",
    "ScriptRan",
    "TaskCancelled",
    "TaskFailed",
    "TaskFinished",
    "TaskReported",
    "TimerFired",
    "ToolFailed",
    "ToolFinished",
    "ToolProgressed",
    "Triggered",
    "TurnCancelled",
    "Unstarted",
]

# The host's inputs


@tagged("prompted")
@quick_init
@frozen
class Prompted:
    """The user's words, which start a turn or queue for one.

    - `content`: text, or a sequence of text and attachments.
    - `steer`: if a turn is running, join it before its next model call. The root's open approvals
      are then refused, since the user has said something else.
    - `key`: names the caller in the `Return`.
    - `inputs`: a JSON object for the turn's tools and hooks, which the model does not see.
    """

    content: Content = field(converter=to_content)
    steer: bool = field(default=False, converter=bool, kw_only=True)
    key: str | None = field(default=None, converter=maybe_text, kw_only=True)
    inputs: dict[str, Any] | None = field(default=None, converter=maybe_json_object, kw_only=True)


@tagged("triggered")
@frozen
class Triggered:
    """News from the host, which steers a running turn or else starts one.

    It raises `LimitError` if its turn would pass `Limits.max_auto_turns`.

    - `text`: what the model reads, as a `Notice`.
    """

    text: str = field(converter=clean_text)


@tagged("scheduled")
@frozen
class Scheduled(Reminder):
    """Set a reminder: a task that gives the root run a notice when it is due.

    Give `at` or `after`, or `every` alone, which is first due after one interval. It raises
    `LimitError` past `Limits.max_reminders` or `max_tasks`, or below `min_reminder_interval`.

    - `text`: what the notice says, in 1 to 4,000 characters.
    - `at`: a time on the clock of `now`, or a datetime with a time zone. One that has passed is due
      at once.
    - `after`: a delay, in seconds or as a timedelta.
    - `every`: the interval at which it repeats until it is cancelled, likewise.
    - `name`: the task's name.
    - `daemon`: no goal or `wait_idle` waits for it.
    """


@tagged("resumed")
@frozen(kw_only=True)
class Resumed:
    """Go on: ring the alarms that are due, and deliver the notices that were held back.

    - `key`: gets the next `Return`. If there is nothing to do, that comes at once, with the last
      result.
    """

    key: str | None = field(default=None, converter=maybe_text)


@tagged("retry_requested")
@frozen(kw_only=True)
class RetryRequested:
    """Go on after a failed, cancelled or limited turn, in another that has no prompt.

    That turn has the same `inputs`, and a goal that the ending stopped becomes active again. With
    nothing to retry, this does as `Resumed`.

    - `key`: names the caller in the `Return`.
    """

    key: str | None = field(default=None, converter=maybe_text)


def _turn(value: int) -> int:
    if type(value) is not int or abs(value) >= 2**63:
        raise ProtocolError(f"a turn is a number, from 1 or from the last as -1, not {value!r:.80}")
    return value


@tagged("rewind_requested")
@frozen
class RewindRequested:
    """Go back to before one of the root's turns, cancelling what was started since.

    It publishes a `Rewound`, starts nothing, and has no `Return` of its own. It raises
    `ProtocolError` if there is no such turn.

    - `turn`: a `number` from `Machine.turns`. -1 is the last turn that a prompt began, -2 the one
      before that, and so on.
    - `key`: a rewind that repeats it is dropped, and `Machine.rewound(key)` gives what the first
      did.
    - `earlier`: where the turns that ran under rules 1 began, which those rules did not record. A
      driver fills it in with `backdate`.
    """

    turn: int = field(converter=_turn)
    key: str | None = field(default=None, converter=maybe_text, kw_only=True)
    earlier: dict[str, Any] | None = field(
        default=None, converter=maybe_json_object, repr=False, hash=False, kw_only=True
    )


@tagged("turn_cancelled")
@frozen(kw_only=True)
class TurnCancelled:
    """Stop the turn and all tasks, and pause an active goal.

    - `keep_tasks`: let the background tasks go on. Their notices wait for a prompt or `Resumed`.
    - `key`: stop only what that caller waits for, whatever `keep_tasks` says. Its prompt is
      withdrawn if it is still queued. Otherwise its turn is cancelled, with the tasks that the turn
      started.
    """

    keep_tasks: bool = field(default=False, converter=bool)
    key: str | None = field(default=None, converter=maybe_text)


@tagged("task_cancelled")
@frozen
class TaskCancelled:
    """Cancel a task and all that runs under it.

    - `task_id`: any task of the session. If it has ended, its running descendants are still
      cancelled.
    - `quiet`: give its owner no notice.
    """

    task_id: str = field(converter=clean_text)
    quiet: bool = field(default=False, converter=bool, kw_only=True)


@tagged("configured")
@frozen
class Configured:
    """Change the session's spec. This starts nothing, so it can come before `Recovered`.

    - `spec`: applies from the next model call, and to the calls that have not started.
    """

    spec: AgentSpec = field(validator=is_a(AgentSpec))


@tagged("rules_changed")
@frozen
class RulesChanged:
    """Go on under a later revision of the rules. This starts nothing.

    A `Journal` sends it by itself. Send it to a bare machine that an earlier release saved.

    - `rules`: the revision, by default the newest. One below `Machine.rules` raises
      `ProtocolError`.
    """

    rules: int = field(default=NEWEST, converter=known, metadata={"always": True})


def _tasks(value: Iterable[Task]) -> tuple[Task, ...]:
    tasks = tuple(value)
    if not all(isinstance(task, Task) for task in tasks):
        raise ProtocolError("live must hold Task values")
    return tasks


@tagged("recovered")
@frozen
class Recovered:
    """Whatever was carrying out the pending effects is gone, so start again what is safe.

    Model calls, checks, scripts, timers and repeatable calls get fresh effects. Any other call that
    was running gets an `interrupted` result.

    - `live`: the tasks whose executors have survived, as they now stand. They are merged with the
      stored ones by `reconcile`.
    - `crashed`: the driver was not closed cleanly. Work that three crashes in a row have cut off is
      not started again.
    """

    live: tuple[Task, ...] = field(default=(), converter=_tasks)
    crashed: bool = field(default=False, converter=bool, kw_only=True)


def _ids(value: Iterable[int | str]) -> tuple[int | str, ...]:
    ids = tuple(value)
    if isinstance(value, str) or not all(type(each) in (int, str) for each in ids):
        raise ProtocolError("ids must hold the ids of effects and of tasks")
    return ids


@tagged("unstarted")
@frozen
class Unstarted:
    """Some pending work never began, and the driver, which is closing, will not begin it.

    The next `Recovered` starts that work even if it is not repeatable. The event has no effects.

    - `ids`: those of `CallTool` effects, and of the tasks of background tools. Any other is
      ignored.
    """

    ids: tuple[int | str, ...] = field(converter=_ids)


@tagged("salvaged")
@frozen
class Salvaged:
    """Marks the place where a journal no longer replayed. Only a `Journal` makes one.

    - `index`: the first entry that differed.
    """

    index: int


@tagged("compaction_requested")
@frozen(kw_only=True)
class CompactionRequested:
    """Summarise the root's older history, at once or before its next model call.

    - `key`: gets a `Return` whose text is the summary, or is empty if there was nothing to
      summarise.
    """

    key: str | None = field(default=None, converter=maybe_text)


def _cost_budget(value: Amount | None) -> Decimal | None:
    return to_bound(value, "cost_budget", GoalError)


@tagged("goal_set")
@frozen
class GoalSet:
    """Make an active goal, replacing any other. A value out of range raises `GoalError`.

    - `objective`: 1 to 4,000 characters, once it is trimmed.
    - `token_budget`: the tokens that the goal may use, above 0, or None for no bound.
    - `cost_budget`: likewise, in US dollars.
    """

    objective: str = field(converter=clean_text)
    token_budget: int | None = field(default=None, kw_only=True)
    cost_budget: Decimal | None = field(default=None, converter=_cost_budget, kw_only=True)


def _maybe_goal_status(value: str | None) -> GoalStatus | None:
    return None if value is None else member(GoalStatus, value)


@tagged("goal_edited")
@frozen(kw_only=True)
class GoalEdited:
    """Change the fields of the goal that are given, keeping its id and its usage.

    It raises `GoalError` if there is no goal, or if the change is not allowed.

    - `objective`: another objective, of which a running turn is told.
    - `status`: another status. `active` needs something left in each budget.
    - `token_budget`: another budget in tokens.
    - `unlimited`: remove the budget in tokens, unless `token_budget` is given.
    - `cost_budget`: another budget in US dollars. The goal's cost so far must be known.
    - `unlimited_cost`: remove the budget in dollars, unless `cost_budget` is given.
    - `expected_goal_id`: raise, and change nothing, unless this is the goal's id.
    """

    objective: str | None = field(default=None, converter=maybe_text)
    status: GoalStatus | None = field(default=None, converter=_maybe_goal_status)
    token_budget: int | None = None
    unlimited: bool = field(default=False, converter=bool)
    cost_budget: Decimal | None = field(default=None, converter=_cost_budget)
    unlimited_cost: bool = field(default=False, converter=bool)
    expected_goal_id: str | None = field(default=None, converter=maybe_text)


@tagged("goal_cleared")
@frozen
class GoalCleared:
    """Remove the goal, if there is one."""


def _question_id(value: Any) -> str:
    if isinstance(value, Question):
        raise ProtocolError("an answer names its question by id: give question.id")
    return clean_text(value)


def _answer(value: Any) -> Any:
    if isinstance(value, Approve | Refuse):
        return value
    listed = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(each, ContentPart) for each in listed):
        return to_content(value)
    return normalize(value)


def _write_answer(value: Any) -> Any:
    if isinstance(value, Approve | Refuse):
        return to_data(value)
    return [to_data(part) for part in value] if isinstance(value, tuple) else {"json": value}


def _read_answer(data: Any, _: Any) -> Any:
    if isinstance(data, list):
        return [from_data(part, ContentPart) for part in data]
    return data["json"] if "json" in data else from_data(data, Approve | Refuse)


@tagged("answered")
@frozen
class Answered:
    """The host's answer to a question. A second answer is dropped.

    - `question_id`: the question's `id`. One that was never asked raises `ProtocolError`.
    - `value`: for an approval, a bool, an `Approve` or a `Refuse`. For an external call, its result
      (text, JSON or parts) or a `Refuse`. For a recovery question, a bool.
    - `by`: who gave the answer. It is recorded, and is not shown to the model.
    - `nonce`: lets whoever posts an answer tell it from an equal one. The machine ignores it.
    - `at`: when the answer was given, if that was before it is handled. An approval that expires
      goes by this, or else by `now`. The drivers fill it in.
    """

    question_id: str = field(converter=_question_id)
    value: Any = field(converter=_answer, metadata={"write": _write_answer, "read": _read_answer})
    by: str = field(default="", converter=clean_text, kw_only=True)
    nonce: str = field(default="", converter=clean_text, kw_only=True, eq=False, repr=False)
    at: float | None = field(default=None, converter=maybe_moment, kw_only=True, eq=False)


# Answers to effects

_Reads: TypeAlias = dict[str, list[int]]


def _check_reads(_: Any, __: Any, value: Any) -> None:
    if type(value) is not dict or (value and not all(map(_is_reading, value.items()))):
        raise ProtocolError(f"reads must map names to lists of entries' indexes, not {value!r:.80}")


def _is_reading(item: tuple[Any, Any]) -> bool:
    what, indexes = item
    return type(what) is str and type(indexes) is list and all(type(i) is int for i in indexes)


@tagged("model_streamed")
@quick_init
@frozen
class ModelStreamed:
    """A piece of the reply to a `CallModel`, or what the attempt has used so far.

    It is journalled only if the attempt ends without a reply and the machine keeps what it said.

    - `id`: the effect's id.
    - `delta`: the piece. It is ignored if there is a `usage`.
    - `so_far`: the delta is all the answer's text up to now, and replaces the earlier pieces.
    - `usage`: all that has been billed for the attempt, which is counted if it fails or is aborted.
    - `model`: the name of the model that billed it.
    """

    id: int
    delta: Delta = field(validator=is_a(Delta))
    so_far: bool = field(default=False, converter=bool, kw_only=True)
    usage: Usage | None = field(default=None, validator=is_a(Usage | None), kw_only=True)
    model: str = field(default="", validator=is_a(str), kw_only=True)


@tagged("model_replied")
@quick_init
@frozen
class ModelReplied:
    """The whole reply to a `CallModel`.

    - `id`: the effect's id.
    - `message`: the reply. The machine gives its calls their ids.
    """

    id: int
    message: AssistantMessage = field(validator=is_a(AssistantMessage))


@tagged("model_failed")
@frozen
class ModelFailed:
    """A `CallModel` failed.

    - `id`: the effect's id.
    - `error`: what went wrong, which decides whether the request is tried again.
    """

    id: int
    error: ModelError = field(validator=is_a(ModelError))


def _progress(value: Progress | str) -> Progress:
    return value if isinstance(value, Progress) else Progress(value)


@tagged("tool_progressed")
@frozen
class ToolProgressed:
    """Word from running work, which is published and wakes nobody.

    - `id`: the id of a `CallTool` or a `Check`, or of a running task.
    - `progress`: a `Progress`, or its text.
    """

    id: int | str
    progress: Progress = field(converter=_progress)


@tagged("tool_finished")
@quick_init
@frozen
class ToolFinished:
    """The result of a `CallTool`.

    - `id`: the effect's id.
    - `content`: what the model reads: text, or a sequence of text and attachments.
    - `writes`: the call's changes to the session's state.
    - `output`: ends the turn with this value, once the reply's other calls have their results.
    - `is_json`: the text is a value's JSON, so a script that made the call gets the value.
    - `reads`: when the tool looked at its session.
    """

    id: int
    content: Content = field(converter=to_content)
    writes: Writes | None = field(default=None, validator=is_a(Writes | None), kw_only=True)
    output: Output | None = field(default=None, validator=is_a(Output | None), kw_only=True)
    is_json: bool = field(default=False, converter=bool, kw_only=True)
    reads: _Reads = field(factory=dict, validator=_check_reads, kw_only=True, eq=False, repr=False)


@tagged("tool_failed")
@frozen
class ToolFailed:
    """A `CallTool` failed.

    - `id`: the effect's id.
    - `message`: what the model reads.
    - `kind`: the `error` of the call's result.
    - `retryable`: the call is tried again, if its tool's `retry` has an attempt left.
    - `retry_after`: the least number of seconds to wait before that.
    - `traceback`: is published as `ToolRaised`. The model never sees it.
    - `reads`: when the tool looked at its session.
    """

    id: int
    message: str = field(converter=clean_text)
    kind: ErrorKind = field(default=ErrorKind.FAILED, converter=to_error_kind, kw_only=True)
    retryable: bool = field(default=False, converter=bool, kw_only=True)
    retry_after: float | None = field(default=None, converter=maybe_seconds, kw_only=True)
    traceback: str = field(default="", converter=clean_text, kw_only=True)
    reads: _Reads = field(factory=dict, validator=_check_reads, kw_only=True, eq=False, repr=False)


@tagged("checked")
@frozen
class Checked:
    """The answer to a `Check`.

    - `id`: the effect's id.
    - `verdict`: `Allow`, `Deny` or, for a call only, `NeedsApproval`. A reply that is read as the
      output is denied if its JSON does not fit, with the reason.
    - `tool`: for a call that was not `offered`, the tool that the driver found.
    - `output`: for a `finish` call, its validated value, which is otherwise its arguments. For a
      reply, the output that its text is, or None if it is prose. For an answer, the output that
      goes with `text`.
    - `writes`: the hooks' changes to the session's state.
    - `arguments`: for a call, the JSON text that it goes on with, if the driver has mended the
      model's.
    - `text`: for an answer, the text that replaces it.
    - `revision`: for a request, the hooks' changes to it, from `Check.revise`.
    - `reads`: when the hooks looked at their session.
    """

    id: int
    verdict: Verdict = field(validator=is_a(Verdict))
    tool: ToolSpec | None = field(default=None, validator=is_a(ToolSpec | None), kw_only=True)
    output: Output | None = field(default=None, validator=is_a(Output | None), kw_only=True)
    writes: Writes | None = field(default=None, validator=is_a(Writes | None), kw_only=True)
    arguments: str | None = field(default=None, converter=optional(clean_text), kw_only=True)
    text: str | None = field(default=None, converter=optional(clean_text), kw_only=True)
    revision: Revision | None = field(default=None, validator=is_a(Revision | None), kw_only=True)
    reads: _Reads = field(factory=dict, validator=_check_reads, kw_only=True, eq=False, repr=False)


def _waits(value: Iterable[ToolCall | float]) -> tuple[ToolCall | float, ...]:
    waits = tuple(value)
    for each in waits:
        is_sleep = isinstance(each, int | float) and 0 <= each < math.inf
        if not (is_sleep or isinstance(each, ToolCall)):
            raise ProtocolError(f"a script waits for a ToolCall or for seconds, not {each!r:.80}")
    return tuple(each if isinstance(each, ToolCall) else float(each) for each in waits)


@tagged("script_ran")
@frozen
class ScriptRan:
    """The answer to a `RunScript`: the script has to wait, or has ended.

    - `id`: the effect's id.
    - `calls`: what it has asked for since it last waited, in order. A number is a sleep of so many
      seconds. They are ignored if it has ended.
    - `printed`: what it has printed meanwhile.
    - `value`: it has succeeded, and this is the text of its value.
    - `error`: it has failed, and this is why. `value` is then ignored.
    - `writes`: its changes to the mapping that scripts share, which are made only if it has
      succeeded.
    """

    id: int
    calls: tuple[ToolCall | float, ...] = field(default=(), converter=_waits)
    printed: str = field(default="", converter=clean_text, kw_only=True)
    value: str | None = field(default=None, converter=maybe_text, kw_only=True)
    error: str | None = field(default=None, converter=maybe_text, kw_only=True)
    writes: Writes | None = field(default=None, validator=is_a(Writes | None), kw_only=True)


@tagged("task_finished")
@frozen
class TaskFinished:
    """A task's work has succeeded.

    A delegation or a reminder ends by itself, so to name one raises `ProtocolError`.

    - `task_id`: the task of a `SpawnTask`, or one that runs outside.
    - `result`: anything that JSON can hold.
    - `writes`: the task's changes to the session's state.
    - `reads`: when the task looked at its session.
    """

    task_id: str = field(converter=clean_text)
    result: Any = field(default=None, converter=normalize)
    writes: Writes | None = field(default=None, validator=is_a(Writes | None), kw_only=True)
    reads: _Reads = field(factory=dict, validator=_check_reads, kw_only=True, eq=False, repr=False)


@tagged("task_failed")
@frozen
class TaskFailed:
    """A task's work has failed.

    - `task_id`: as for `TaskFinished`.
    - `message`: what the model reads.
    - `in_doubt`: the work may have taken effect all the same. This matters only for a task that a
      script started: see `Task.in_doubt`.
    - `retryable`: the task is tried again, if it is a background tool's whose `retry` has an
      attempt left.
    - `retry_after`: the least number of seconds to wait before that.
    - `traceback`: is published as `ToolRaised`. The model never sees it.
    - `reads`: when the task looked at its session.
    """

    task_id: str = field(converter=clean_text)
    message: str = field(converter=clean_text)
    in_doubt: bool = field(default=False, converter=bool, kw_only=True)
    retryable: bool = field(default=False, converter=bool, kw_only=True)
    retry_after: float | None = field(default=None, converter=maybe_seconds, kw_only=True)
    traceback: str = field(default="", converter=clean_text, kw_only=True)
    reads: _Reads = field(factory=dict, validator=_check_reads, kw_only=True, eq=False, repr=False)


@tagged("task_reported")
@frozen
class TaskReported:
    """Store a running task's progress.

    - `task_id`: the task. If it has ended, the event is dropped.
    - `text`: becomes `Task.progress`.
    - `notify`: also give the task's owner a notice, which starts a turn if it has none.
    - `reads`: when the task looked at its session.
    """

    task_id: str = field(converter=clean_text)
    text: str = field(converter=clean_text)
    notify: bool = field(default=False, converter=bool, kw_only=True)
    reads: _Reads = field(factory=dict, validator=_check_reads, kw_only=True, eq=False, repr=False)


@tagged("timer_fired")
@frozen
class TimerFired:
    """The deadline of a `StartTimer` has come.

    - `id`: the effect's id.
    """

    id: int


def _time(value: float) -> float:
    if type(value) not in (int, float) or not math.isfinite(value):
        raise ProtocolError(f"at must be the time of a SetAlarm, not {value!r}")
    return float(value)


@tagged("alarm_rang")
@frozen
class AlarmRang:
    """The time of a `SetAlarm` has come. Any process may say so, and more than once.

    - `at`: that time. If anything is due by then, all that is due by then or by `now` happens.
      Otherwise the event is dropped.
    """

    at: float = field(converter=_time)


@tagged("requested")
@frozen
class Requested:
    """Running work asks something of its session, and gets exactly one `Respond`.

    - `id`: the id of the `CallTool` or `Check` that asks, or of the task.
    - `request`: one of `lash_py.requests`.
    - `ticket`: comes back in the `Respond`, so that several requests can be open at once.
    - `reads`: when the work has looked at its session so far.
    """

    id: int | str = field(validator=is_a(int | str))
    request: Request = field(validator=is_a(Request))
    ticket: int = field(default=0, validator=is_a(int), kw_only=True)
    reads: _Reads = field(factory=dict, validator=_check_reads, kw_only=True, eq=False, repr=False)


Event: TypeAlias = (
    Prompted
    | Triggered
    | Scheduled
    | Resumed
    | RetryRequested
    | RewindRequested
    | TurnCancelled
    | TaskCancelled
    | Configured
    | RulesChanged
    | Recovered
    | Unstarted
    | Salvaged
    | CompactionRequested
    | GoalSet
    | GoalEdited
    | GoalCleared
    | Answered
    | ModelStreamed
    | ModelReplied
    | ModelFailed
    | ToolProgressed
    | ToolFinished
    | ToolFailed
    | Checked
    | ScriptRan
    | TaskFinished
    | TaskFailed
    | TaskReported
    | TimerFired
    | AlarmRang
    | Requested
)
"""Any event."""
