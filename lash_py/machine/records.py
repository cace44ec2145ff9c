"""The mutable records that a session's live state is made of. Their fields' names are stored.

An `effect` or `timer` field holds the id of the pending effect that its record waits for, or 0.
`timer` is always a deadline, and an alarm's id can stand there too; a delay before a retry goes in
`effect`. `crashes` counts those that have cut the record's work off, in a row.
"""

from __future__ import annotations

from collections import deque
from enum import StrEnum
from typing import Any

from attrs import Factory, define, frozen

from lash_py._archive.omissions import Omitted
from lash_py._values.builtins import BUILTINS
from lash_py._values.fields import tagged
from lash_py._values.messages import Finish, Notice, ToolCall, ToolResult, Usage, UserMessage
from lash_py._values.session import Question, TurnResult
from lash_py._values.spec import Retry, ToolSpec
from lash_py._values.verdicts import Output, Writes
from lash_py.effects import Effect
from lash_py.machine.transitions import CALLS, CallStatus
from lash_py.requests import AwaitTask, AwaitTurn, Complete

NO_USAGE = Usage()


def gives_output(name: str) -> bool:
    """Say whether a tool is the built-in one whose arguments are the turn's output."""
    return (row := BUILTINS.get(name)) is not None and row.arguments is None


class Urgency(StrEnum):
    STEER = "steer"  # reopens a turn that has given its answer, or starts one
    WAKE = "wake"  # starts a turn if none is running
    QUIET = "quiet"  # waits for a model call that something else causes


@tagged("state.input")
@define(eq=False)
class Input:
    """A message that has been accepted, and is not yet in the history."""

    message: UserMessage | Notice
    urgency: Urgency = Urgency.WAKE
    key: str | None = None
    inputs: dict[str, Any] | None = None
    screened: bool = True
    effect: int = 0
    note: str = ""  # a hook's notice, to follow the prompt
    task_id: str = ""  # the task whose ending this tells of
    undo: Writes | None = None  # what would take back the writes of a prompt's hooks
    reminder_id: str = ""  # the reminder that this says is due
    crashes: int = 0


@tagged("state.call")
@define(eq=False)
class CallState:
    call: ToolCall
    status: CallStatus = CallStatus.HELD
    tool: ToolSpec | None = None
    effect: int = 0
    timer: int = 0
    attempt: int = 1
    checked: int = 0  # the number of the spec under which it was checked
    concern: str | None = None  # why a hook wants it approved
    approved: bool = False
    edited: bool = False
    started: bool = False
    restarted: bool = False  # a recovery has cut off an attempt that had begun
    unstarted: bool = False  # the driver says that the pending attempt never began
    question_id: str = ""
    awaits: str = ""  # a task's id
    output: Output | None = None
    result: ToolResult | None = None
    crashes: int = 0

    @property
    def delegates(self) -> bool:
        """Whether the task that it `awaits` is its own sub-agent's run."""
        if self.tool is not None and self.tool.agent_id:
            return True
        return (row := BUILTINS.get(self.call.name)) is not None and row.delegates

    def move(self, status: CallStatus) -> None:
        assert status in CALLS[self.status], (self.status, status)
        self.status = status


@tagged("state.script")
@define(eq=False)
class LiveScript:
    """The script of its batch's call number `index`. The first `own` calls are the reply's."""

    index: int
    own: int
    count: int = 0  # of its calls and sleeps
    slept: float = 0.0
    open: list[int] = Factory(list)  # where in the batch its calls with no result are, in order
    sleeps: dict[int, int] = Factory(dict)  # their numbers, by alarm
    arrived: list[int] = Factory(list)  # the numbers of outcomes that it has yet to take


@tagged("state.batch")
@define(eq=False)
class Batch:
    """A reply's calls. Those before `done` are in the history; those from `next` are held.

    While it has `scripts`, their calls come behind the reply's.
    """

    calls: list[CallState]
    next: int = 0
    done: int = 0
    active: list[int] = Factory(list)  # those that take up one of the parallel slots
    ready: list[int] = Factory(list)
    asking: int = 0
    scripts: tuple[LiveScript, ...] = ()


@tagged("state.trial")
@define
class Trial:
    """A rung of the ladder in `refusals.py`, which has yet to get a reply from `model`."""

    model: str
    rung: int
    omitted: Omitted


@tagged("state.attempts")
@define
class Attempts:
    """The tries at one reply: in all, and with the current one of the agent's models."""

    total: int = 1
    with_model: int = 1
    model: int = 0
    trial: Trial | None = None


@tagged("state.turn")
@define(eq=False)
class Turn:
    number: int
    key: str | None = None  # of the prompt that began it
    keys: list[str] = Factory(list)
    inputs: dict[str, Any] = Factory(dict)
    effect: int = 0
    batch: Batch | None = None
    replies: int = 0
    attempts: Attempts = Factory(Attempts)
    usage: Usage = NO_USAGE
    handed_on: Usage = NO_USAGE  # by the turns that handed off to it, which its cost limit counts
    has_unreported: bool = False  # as for the session
    text: str = ""
    finish: Finish = Finish.STOP
    output: Output | None = None
    answered: bool = False  # the model has given its answer, and nothing has been said since
    accepted: bool = False  # the hooks have passed that answer
    reminders: int = 0  # the times that it has asked again for its output; a stored name
    denials: int = 0  # of its answers, where they are bounded
    misfit: str | None = None  # what is wrong with the answer's text as an output, once it is read
    ending: TurnResult[Any] | None = None  # how it ends, once the hooks have seen its answer
    malformed: int = 0  # replies in a row
    repeats: int = 0  # replies in a row with the same calls and results
    limit: str = ""  # the limit that was reached, once the last model call is due
    last_reply: int | None = None  # the number of the last reply that the turn may have
    timer: int = 0
    seconds_left: float | None = None  # as of `since`, on the session's uptime
    since: float = 0.0
    overflows: int = 0  # of the request that is being tried
    compacted_at: int = -1  # the count of replies at the last try to compact
    threshold_off: bool = False
    goal_id: str = ""  # the goal that it is charged to, even if that is no longer active
    goal_shown: int = 0  # the revision of the goal that is in the history
    goal_seen: int = 0  # the revision that the model had when it last replied
    continues_goal: bool = False
    crashes: int = 0

    def reopen(self) -> None:
        """The model's answer no longer stands."""
        self.answered = self.accepted = False
        self.output = self.misfit = None


@tagged("state.summary")
@define(eq=False)
class Summary:
    """A compaction under way. The first `cut` messages are summarised, a piece at a time."""

    cut: int
    room: int  # the characters that one request may hold
    position: int = 0  # the messages that `text` covers
    upto: int = 0  # and those that the pending request adds
    text: str = ""
    effect: int = 0
    attempts: Attempts = Factory(Attempts)
    usage: Usage = NO_USAGE
    keys: list[str] = Factory(list)
    overflow: bool = False
    cut_off: int = 0  # tries that ran out of tokens
    words: int = 0  # the length that it is then held to
    crashes: int = 0


@tagged("state.brief")
@frozen
class Brief:
    """What a tool has set for the run that it started. None leaves that to the run's agent."""

    instructions: str | None = None
    tools: tuple[str, ...] | None = None

    def allows(self, name: str) -> bool:
        return self.tools is None or name in self.tools


@tagged("state.run")
@define(eq=False)
class Run:
    id: str
    agent_id: str
    task_id: str = ""
    depth: int = 0
    bound_by: tuple[str, ...] = ()
    turn: Turn | None = None
    turns: int = 0
    turns_as: dict[str, int] = Factory(dict)  # by agent: the turns of the runs that it succeeds
    auto_turns: int = 0
    queue: deque[Input] = Factory(deque)  # prompts, each for a turn of its own
    inbox: list[Input] = Factory(list)  # for the next model call
    inputs: dict[str, Any] = Factory(dict)  # a delegation's, from the turn that launched it
    goal_id: str = ""  # likewise
    busy: int = 0  # its running tasks, daemons aside
    brief: Brief | None = None
    foreground: bool = False
    quiet: bool = False  # its owner has its outcome already
    last: TurnResult[Any] | None = None  # a delegation's last result
    offer: int = -1
    stale: bool = True  # its next request starts a generation
    generation: int = 0
    inherited: int = 0
    omitted: dict[str, Omitted] = Factory(dict)  # by model: what it refused of the window
    shown: str = ""  # what the last request left out, as a suffix
    tokens: int = 0  # the size of the first `measured` messages of its window
    measured: int = 0
    summary: Summary | None = None
    compact_for: list[str] | None = None  # the callers of a compaction that is yet to start

    @property
    def node(self) -> str:
        """The id that its tasks name as their owner."""
        return self.task_id or self.id

    @property
    def has_news(self) -> bool:
        """Whether its inbox holds something that is cause for a turn."""
        return any(item.urgency is not Urgency.QUIET for item in self.inbox)

    @property
    def turns_by_agent(self) -> dict[str, int]:
        """Its count of turns, with those of the runs that it succeeds."""
        return self.turns_as | {self.agent_id: self.turns}


@tagged("state.job")
@define(eq=False)
class Execution:
    """The execution of a task that a driver runs."""

    effect: int = 0
    timer: int = 0
    attempt: int = 1
    timeout: float | None = None
    retry: Retry | None = None
    unstarted: bool = False
    crashes: int = 0


@tagged("state.waiter")
@define(eq=False)
class Waiter:
    """A tool's request that has not had its response."""

    asker: int | str
    ticket: int
    request: Complete | AwaitTask | AwaitTurn
    task_id: str = ""
    call_id: str = ""
    effect: int = 0
    attempts: Attempts = Factory(Attempts)
    crashes: int = 0


@tagged("state.open_question")
@define(eq=False)
class OpenQuestion:
    """A question of run `run_id`, about its call number `index` or its task `task_id`."""

    question: Question
    run_id: str
    index: int = -1
    task_id: str = ""
    crashes: int = 0
    alarm: int = 0


@tagged("state.span")
@define(eq=False)
class Span:
    """The root's turns since the last `Return`: several, if a goal or a hand-off goes on."""

    earlier_tasks: int  # the tasks that these turns started have higher numbers
    keys: list[str] = Factory(list)
    usage: Usage = NO_USAGE
    last: TurnResult[Any] | None = None


class Holder(StrEnum):
    """The kind of record that waits for a pending effect."""

    TURN = "turn"
    CALL = "call"
    INPUT = "input"
    SUMMARY = "summary"
    EXECUTION = "job"
    WAITER = "waiter"
    SLEEP = "sleep"  # of the script whose call it names
    QUESTION = "question"


@tagged("state.alarm")
@define(eq=False)
class Alarm:
    """A timer that no driver holds. It has an effect's id, and its holder is as for `Pending`."""

    at: float
    holder: Holder
    owner: str
    slot: int = 0


@define(eq=False)
class Pending:
    """A pending effect, and where its holder is: in run or task `owner`, at number `slot`."""

    effect: Effect
    holder: Holder
    owner: str
    slot: int = 0
