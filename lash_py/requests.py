"""What a running tool, hook or task can ask of its session, in a `Requested` event.

These are for those who write a driver. A tool of an `Agent` makes them through its context.

Each request gets exactly one `Respond`, whose `value` is named here. A refusal changes nothing, and
has an error code instead. Any request gets `current_task_unavailable` if the work that asked has
ended. One that starts a task can get `too_many_tasks`, `invalid_name` or `name_taken`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from attrs import field, frozen
from attrs.validators import deep_iterable

from lash_py._values.fields import count, is_a, maybe_text, tagged
from lash_py._values.history import History, to_history
from lash_py._values.messages import Content, to_content
from lash_py._values.reminders import Reminder
from lash_py._values.spec import ToolSpec, to_tools
from lash_py._values.verdicts import Writes
from lash_py.jsonio import clean_text

__all__ = [
    "AwaitTask",
    "AwaitTurn",
    "Cancel",
    "CloseRun",
    "Complete",
    "HandOff",
    "OfferTools",
    "PromptRun",
    "Request",
    "Schedule",
    "Spawn",
    "StartRun",
]


def _names(value: Iterable[str]) -> tuple[str, ...]:
    return (clean_text(value),) if isinstance(value, str) else tuple(map(clean_text, value))


def _maybe_names(value: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if value is None else _names(value)


@tagged("complete")
@frozen
class Complete:
    """Get one reply from the agent's model, with no tools. Gives an `AssistantMessage`.

    It is retried like any model call. If that fails, the code is the `ModelErrorKind`. It is
    `denied` if a hook stops the request, and `budget_spent` if a tool or task asks past
    `Limits.max_cost`.

    - `messages`: the whole conversation to send. Nothing enters the run's history.
    - `instructions`: the request's instructions. The agent's are not sent.
    - `source`: the label of its usage in `usage_by_source`.
    - `model_index`: which of the agent's models to try first.
    """

    messages: History = field(converter=to_history)
    instructions: str = field(default="", converter=clean_text, kw_only=True)
    source: str = field(default="completion", converter=clean_text, kw_only=True)
    model_index: int = field(default=0, converter=count, kw_only=True)


@tagged("offer_tools")
@frozen(kw_only=True)
class OfferTools:
    """Change the tools that all runs of the caller's agent are offered. Gives the generation.

    The name of a built-in tool gets `builtin_tool`.

    - `offer`: tools to put on offer.
    - `withdraw`: names to take off offer, as `off`.
    - `shelve`: names to take off offer, as `searchable`.
    - `restore`: names to leave to the spec again.
    """

    offer: tuple[ToolSpec, ...] = field(
        default=(), converter=to_tools, validator=deep_iterable(is_a(ToolSpec))
    )
    withdraw: tuple[str, ...] = field(default=(), converter=_names)
    shelve: tuple[str, ...] = field(default=(), converter=_names)
    restore: tuple[str, ...] = field(default=(), converter=_names)


@tagged("spawn")
@frozen(kw_only=True)
class Spawn:
    """Start a task under the caller. Gives the `Task`, and a `SpawnTask` follows.

    - `name`: a name that no running sibling has. `self`, `parent` and `all` are reserved.
    - `daemon`: no goal, sub-agent or `wait_idle` waits for it.
    - `outside`: its work runs elsewhere, so there is no `SpawnTask`. It outlasts a restart, and
      ends with a `TaskFinished` or `TaskFailed` from anywhere.
    """

    name: str | None = field(default=None, converter=maybe_text)
    daemon: bool = field(default=False, converter=bool)
    outside: bool = field(default=False, converter=bool)


@tagged("schedule")
@frozen
class Schedule(Reminder):
    """Set a reminder for the caller's run. Gives the `Task`.

    Past the session's `Limits`, it gets `too_often` or `too_many_reminders`.

    - `text`, `at`, `after`, `every`, `name`, `daemon`: as for `events.Scheduled`.
    """


@tagged("await_task")
@frozen
class AwaitTask:
    """Wait until a task is no longer running. Gives the `Task`.

    - `task`: the id of any task under the caller, or the name of a direct child. Anything else gets
      `task_not_found`.
    """

    task: str = field(converter=clean_text)


@tagged("cancel")
@frozen
class Cancel:
    """Cancel a task and all that runs under it. Gives a `CancelReceipt`.

    - `child`: the name or id of a running, direct child. None means the caller's own task, or for a
      call or a check its run.
    """

    child: str | None = field(default=None, converter=maybe_text)


@tagged("start_run")
@frozen
class StartRun:
    """Start a child run, and hold it open for more prompts. Gives its `Task`.

    It stays open until `CloseRun`, or until the caller ends. Past `Limits.max_depth` it gets
    `too_deep`. A task that asks once the goal's budget is spent gets `budget_spent`.

    - `agent_id`: a sub-agent of the caller's agent, or that agent itself. Any other gets
      `unknown_agent`.
    - `prompt`: the prompt of its first turn.
    - `name`: the task's name.
    - `fork_context`: begin with the text of the caller's conversation, without calls or results.
    - `instructions`: take the place of its agent's.
    - `tools`: the names of the only tools that it and its successors may call, `finish` aside.
    """

    agent_id: str = field(converter=clean_text)
    prompt: Content = field(converter=to_content)
    name: str | None = field(default=None, converter=maybe_text, kw_only=True)
    fork_context: bool = field(default=False, converter=bool, kw_only=True)
    instructions: str | None = field(default=None, converter=maybe_text, kw_only=True)
    tools: tuple[str, ...] | None = field(default=None, converter=_maybe_names, kw_only=True)


@tagged("prompt_run")
@frozen
class PromptRun:
    """Give a child run another turn. Gives None.

    - `task_id`: the task of a run that the caller holds open. Any other gets `run_closed`.
    - `prompt`: the prompt, which queues behind those that the run has.
    """

    task_id: str = field(converter=clean_text)
    prompt: Content = field(converter=to_content)


@tagged("await_turn")
@frozen
class AwaitTurn:
    """Wait until a child run has answered all its prompts. Gives the last `TurnResult`.

    - `task_id`: the task of a run that the caller holds open, or that has ended. Any other gets
      `run_closed`.
    """

    task_id: str = field(converter=clean_text)


@tagged("close_run")
@frozen
class CloseRun:
    """Let a child run finish once it has nothing left to do. Gives None.

    - `task_id`: the run's task. If the caller does not hold it open, nothing happens.
    """

    task_id: str = field(converter=clean_text)


@tagged("hand_off")
@frozen
class HandOff:
    """End the caller's turn, and go on in a successor run. Gives the successor's id.

    Only a running call can hand off, and a check or a task gets `not_in_a_call`. Past
    `Limits.max_auto_turns` it gets `too_many_turns`.

    - `prompt`: what the successor is told. With `history` it may be empty.
    - `agent_id`: any agent of the session, by default the caller's. Any other gets `unknown_agent`.
    - `keep`: the names or ids of the tasks that move to the successor. The rest are cancelled, but
      for the reminders that the host set. One that is not under the caller's run gets
      `task_not_found`.
    - `history`: give the successor the whole conversation.
    - `writes`: the call's changes to the session's state, since it will have no `ToolFinished`.
    """

    prompt: Content = field(converter=to_content)
    agent_id: str | None = field(default=None, converter=maybe_text, kw_only=True)
    keep: tuple[str, ...] = field(default=(), converter=_names, kw_only=True)
    history: bool = field(default=False, converter=bool, kw_only=True)
    writes: Writes | None = field(default=None, validator=is_a(Writes | None), kw_only=True)


Request: TypeAlias = (
    Complete
    | OfferTools
    | Spawn
    | Schedule
    | AwaitTask
    | Cancel
    | StartRun
    | PromptRun
    | AwaitTurn
    | CloseRun
    | HandOff
)
"""Any request."""
