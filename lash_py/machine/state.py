"""A session's state, and the few operations that every other module builds on."""

from __future__ import annotations

from typing import Any

from attrs import Factory, define, field

from lash_py._archive.changes import Offer
from lash_py._archive.marks import written
from lash_py._archive.omissions import Omitted
from lash_py._archive.records import Archive, Said
from lash_py._values.builtins import Builtin
from lash_py._values.fields import tagged
from lash_py._values.messages import Message, Notice, NoticeKind, ToolCall, Usage
from lash_py._values.rules import FIRST, Rule
from lash_py._values.session import Goal, Item, Question, Task
from lash_py._values.spec import AgentSpec, Gate, ToolSpec
from lash_py._values.verdicts import Writes
from lash_py.effects import Abort, Effect, SetAlarm, StartTimer
from lash_py.events import Event, ModelStreamed
from lash_py.machine import quick
from lash_py.machine.records import (
    Alarm,
    Brief,
    Execution,
    Holder,
    Input,
    OpenQuestion,
    Pending,
    Run,
    Span,
    Urgency,
    Waiter,
)
from lash_py.machine.words import Reworded


@define
class Toolset:
    """The tools that the runs of one agent can call."""

    tools: dict[str, ToolSpec]
    builtins: dict[str, Builtin]
    instructions: str
    for_scripts: dict[str, ToolSpec] = Factory(dict)  # some of which may not be among `tools`
    direct: dict[str, ToolSpec] = Factory(dict)  # found to need no check, approval or waiting

    def offer(self) -> Offer:
        return Offer(self.instructions, tuple(self.tools.values()))


@tagged("state")
@define(eq=False)
class State:
    """All that is live in a session. A checkpoint holds the fields that `__init__` takes."""

    session_id: str
    nonce: str = ""
    rules: int = FIRST  # the revision that it runs under
    root_id: str = "r1"
    runs: dict[str, Run] = Factory(dict)
    tasks: dict[str, Task] = Factory(dict)  # the running ones
    jobs: dict[str, Execution] = Factory(dict)  # by task; the name is that of the stored format
    questions: dict[str, OpenQuestion] = Factory(dict)  # see `add_question` and `drop_question`
    waiters: dict[int, Waiter] = Factory(dict)
    alarms: dict[int, Alarm] = Factory(dict)
    holds: dict[str, int | str] = Factory(dict)  # open child runs, and the tools that hold them
    values: dict[str, Any] = Factory(dict)  # the tools' durable state
    usage: dict[str, Usage] = Factory(dict)  # by source and model; see `spending.py`
    inherited: dict[str, Usage] = Factory(dict)  # likewise: what was used before it was forked
    has_unreported: bool = False  # a reply had no usage, before the session counted money
    overrides: dict[str, dict[str, ToolSpec | str]] = Factory(dict)  # by agent, then by name
    allowed: dict[str, list[str | ToolCall]] = Factory(dict)  # by agent: approved from now on
    omitted: dict[str, Omitted] = Factory(dict)  # by model: what it refuses in any request
    crashes: dict[str, int] = Factory(dict)  # by background delegation; see `crashes.py`
    retry_inputs: dict[str, Any] | None = None  # of the root's last turn, if it did not complete

    callers: dict[str, bool] = Factory(dict)  # keys that are owed a `Return`
    resumers: list[str] = Factory(list)  # those of them that take the next one
    span: Span | None = None
    reported: list[str] | None = None  # the questions that callers were last told of
    stalled: bool = False  # the root can do nothing until a question is answered
    clocks_paused: bool = False
    held: bool = False  # after a cancel or a spent budget, notices start no turn

    # Only `goals.py` writes these, and the fields of runs and turns that concern the goal
    goal: Goal | None = None
    goal_revision: int = 0
    goal_seconds: float = 0.0  # worked, and not yet written to the goal
    goal_progressed: bool = False
    goal_cost_unknown: bool = False
    goal_idle_turns: int = 0
    goal_wrap_up: bool = False  # the budget is spent, and the root has yet to be told

    effect_count: int = 0
    call_count: int = 0
    task_count: int = 0
    run_count: int = 1
    question_count: int = 0
    goal_count: int = 0
    message_count: int = 0
    waiter_count: int = 0
    generation: int = 1
    now: float = 0.0
    uptime: float = 0.0  # seconds for which the session has been up

    # Stored beside the fields above
    archive: Archive = field(factory=Archive, init=False)
    pending: dict[int, Pending] = field(factory=dict, init=False)
    # Transient: in a snapshot but not in a checkpoint
    streamed: dict[int, list[str]] = field(factory=dict, init=False)
    billed: dict[int, ModelStreamed] = field(factory=dict, init=False)
    progress: dict[str, str] = field(factory=dict, init=False)
    # Derived
    asked: dict[str, Question] = field(factory=dict, init=False)  # what `questions` ask
    listed: tuple[Question, ...] = field(default=(), init=False)  # those, unless it is stale
    agents: dict[str, AgentSpec] = field(factory=dict, init=False)
    only_model: dict[str, str] = field(factory=dict, init=False)  # by agent, if it has just one
    has_cost_limit: bool = field(default=False, init=False)
    toolsets: dict[tuple[str, bool, Brief | None], Toolset] = field(factory=dict, init=False)
    children: dict[str, dict[str, None]] = field(factory=dict, init=False)
    holding: bool = field(default=False, init=False)  # some agent holds its text
    revising: bool = field(default=False, init=False)  # some agent has its requests checked
    # Of the event in hand
    out: list[Effect] = field(factory=list, init=False)
    awake: dict[str, None] = field(factory=dict, init=False)
    doomed: list[str] = field(factory=list, init=False)  # tasks whose callers have been cut off
    over_budget: bool = field(default=False, init=False)  # it spent the goal's budget
    relied_on: list[Event] = field(factory=list, init=False)  # transient events that mattered
    blobs: dict[str, bytes] = field(factory=dict, init=False)

    @property
    def root(self) -> Run:
        return self.runs[self.root_id]

    @property
    def spec(self) -> AgentSpec:
        return self.archive.specs[-1]

    @property
    def is_idle(self) -> bool:
        root = self.runs[self.root_id]
        return not (root.turn or root.queue or root.summary or root.busy or self.questions)

    @property
    def due_at(self) -> float | None:
        return min([each.at for each in self.alarms.values()]) if self.alarms else None

    def follows(self, rule: Rule) -> bool:
        return rule.holds_under(self.rules)

    def wording(self, text: str | Reworded) -> str:
        """Give one of the `words` as this session's rules have it."""
        while isinstance(text, Reworded):
            text = text.now if self.follows(text.rule) else text.before
        return text

    def learn(self, spec: AgentSpec) -> None:
        """Index a spec's agents. One that it no longer names stays, for the runs that use it."""
        self.agents.update((agent.name, agent) for agent in spec.walk())
        self.holding = any(each.holds_text for each in self.agents.values())
        self.revising = any(Gate.REQUEST in each.gates for each in self.agents.values())
        self.toolsets.clear()
        for agent in spec.walk():
            self.only_model[agent.name] = agent.models[0] if len(agent.models) == 1 else ""
        self.has_cost_limit = any(each.limits.max_cost for each in self.agents.values())

    def add_question(self, each: OpenQuestion) -> None:
        self.questions[each.question.id] = each
        self.asked[each.question.id], self.listed = each.question, ()

    def drop_question(self, question_id: str) -> OpenQuestion:
        del self.asked[question_id]
        self.listed = ()
        return self.questions.pop(question_id)

    def open_questions(self) -> tuple[Question, ...]:
        """Give the same tuple until they change, since there may be thousands."""
        if not self.listed:
            self.listed = tuple(self.asked.values())
        return self.listed

    def task(self, task_id: str) -> Task | None:
        return self.tasks.get(task_id) or self.archive.tasks.get(task_id)

    def run_at(self, node: str) -> Run | None:
        """Find the live run that is the owner `node`."""
        task = self.tasks.get(node)
        return self.runs.get(task.run_id or "" if task else node)

    def run_for(self, task: Task) -> Run:
        """Find the run that a task works for: its owner, or the root if that has gone."""
        return self.run_at(task.owner) or self.root

    def wake(self, run: Run) -> None:
        self.awake[run.id] = None

    def publish(self, run: Run, item: Item) -> None:
        self.out.append(quick.publish(item, run.id, run.turns))

    def say(self, run: Run, message: Message) -> None:
        """Add a message to a run's history, and publish it."""
        self.archive.add(Said(message, run.id))
        self.publish(run, message)

    def deliver(self, run: Run, item: Input) -> None:
        self.say(run, item.message)
        if item.note:
            self.say(run, Notice(item.note))

    def tell(
        self, run: Run, text: str, kind: NoticeKind, urgency: Urgency, *, task_id: str = ""
    ) -> None:
        """Leave a notice for a run's next model call."""
        run.inbox.append(Input(Notice(text, kind=kind), urgency, task_id=task_id))
        self.wake(run)

    def next_id(self) -> int:
        self.effect_count += 1
        return self.effect_count

    def start(self, effect: Effect, holder: Holder, owner: str, slot: int = 0) -> int:
        """Emit an effect that needs an answer, under the id that `next_id` last gave."""
        self.pending[self.effect_count] = Pending(effect, holder, owner, slot)
        self.out.append(effect)
        return self.effect_count

    def start_timer(self, seconds: float, holder: Holder, owner: str, slot: int = 0) -> int:
        return self.start(StartTimer(self.next_id(), self.now + seconds), holder, owner, slot)

    def start_alarm(self, at: float, holder: Holder, owner: str, slot: int = 0) -> int:
        """Do as `start_timer`, for a wait during which the session can be at rest."""
        before = self.due_at
        self.alarms[self.next_id()] = Alarm(at, holder, owner, slot)
        self.announce_alarm(before)
        return self.effect_count

    def announce_alarm(self, before: float | None) -> None:
        """Tell the driver if the earliest alarm is no longer `before`. An event tells it once."""
        if (at := self.due_at) != before:
            self.out[:] = [each for each in self.out if type(each) is not SetAlarm]
            self.out.append(SetAlarm(at))

    def abort(self, effect_id: int) -> None:
        """Stop an effect if it is pending, or clear an alarm."""
        if self.pending.pop(effect_id, None):
            self.streamed.pop(effect_id, None)
            self.out.append(Abort(effect_id))
        elif effect_id in self.alarms:
            before = self.due_at
            del self.alarms[effect_id]
            self.announce_alarm(before)

    def forget_transient(self) -> None:
        """The work that streamed and reported is gone."""
        self.streamed.clear()
        self.billed.clear()
        self.progress.clear()

    def write(self, writes: Writes | None) -> None:
        if writes is not None and (writes.values or writes.removed):
            self.set_values(written(self.values, writes))

    def set_values(self, values: dict[str, Any]) -> None:
        """Replace the tools' state. A `View` may hold the old one."""
        if self.follows(Rule.CHANGES_ARE_ARCHIVED):
            self.archive.add_values(values)
            values = self.archive.values
        self.values = values
