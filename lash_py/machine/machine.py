"""The machine's public face, and the three phases of handling an event."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from types import MappingProxyType
from typing import Any

from lash_py import events
from lash_py._errors import ConfigError, ProtocolError
from lash_py._values.history import History
from lash_py._values.messages import Message, Usage
from lash_py._values.rules import NEWEST, Rule, known
from lash_py._values.scripts import Script
from lash_py._values.session import (
    CancelReceipt,
    Goal,
    Question,
    Rewound,
    RunInfo,
    Task,
    TurnInfo,
    TurnResult,
)
from lash_py._values.spec import AgentSpec, ToolSpec
from lash_py.effects import Effect
from lash_py.jsonio import clean_text, normalize
from lash_py.machine import (
    answers,
    budget,
    callers,
    cancel,
    crashes,
    goals,
    inputs,
    nesting,
    questions,
    recovery,
    requests,
    rewinding,
    scripts,
    seeding,
    snapshot,
    spending,
    stalls,
    tasks,
    tree,
    turn,
)
from lash_py.machine.records import Run
from lash_py.machine.state import State

Handler = Callable[[State, Any], None]

_HANDLERS: dict[type, tuple[Handler | None, Handler]] = {
    # event: (what may refuse it, changing nothing; what applies it, refusing nothing)
    events.Prompted: (None, inputs.on_prompted),
    events.Triggered: (inputs.check_triggered, inputs.on_triggered),
    events.Scheduled: (inputs.check_scheduled, inputs.on_scheduled),
    events.Resumed: (None, inputs.on_resumed),
    events.RetryRequested: (None, inputs.on_retry_requested),
    events.RewindRequested: (rewinding.check, rewinding.on_requested),
    events.TurnCancelled: (None, inputs.on_turn_cancelled),
    events.TaskCancelled: (inputs.check_task, inputs.on_task_cancelled),
    events.Configured: (None, inputs.on_configured),
    events.RulesChanged: (inputs.check_rules_changed, inputs.on_rules_changed),
    events.Recovered: (recovery.check_recovered, recovery.on_recovered),
    events.Unstarted: (None, recovery.on_unstarted),
    events.CompactionRequested: (None, inputs.on_compaction_requested),
    events.GoalSet: (inputs.check_goal_set, inputs.on_goal_set),
    events.GoalEdited: (inputs.check_goal_edited, inputs.on_goal_edited),
    events.GoalCleared: (None, inputs.on_goal_cleared),
    events.Answered: (questions.check_answer, questions.on_answered),
    events.ModelStreamed: (answers.check, answers.on_streamed),
    events.ModelReplied: (answers.check, answers.on_replied),
    events.ModelFailed: (answers.check, answers.on_model_failed),
    events.ToolProgressed: (answers.check, answers.on_progressed),
    events.ToolFinished: (answers.check, answers.on_tool_finished),
    events.ToolFailed: (answers.check, answers.on_tool_failed),
    events.Checked: (answers.check, answers.on_checked),
    events.ScriptRan: (answers.check, scripts.on_ran),
    events.TimerFired: (answers.check, answers.on_timer),
    events.AlarmRang: (None, answers.on_alarm),
    events.Requested: (answers.check, requests.on_requested),
    events.TaskFinished: (inputs.check_plain_task, tasks.on_finished),
    events.TaskFailed: (inputs.check_plain_task, tasks.on_failed),
    events.TaskReported: (inputs.check_task, tasks.on_reported),
}

# A request is not among these: even a late one gets its response.
_BY_EFFECT_ID = frozenset(answers.ANSWERS) - {events.Requested}

TRANSIENT = frozenset({events.ModelStreamed, events.ToolProgressed})
"""The events that a journal keeps only once a decision has relied on them."""

# These count no time: a transient event is not journalled, and the others come around a restart.
_TIMELESS = TRANSIENT | {events.Configured, events.RulesChanged, events.Unstarted}


class Machine:
    """One session's rules, with no IO: `handle` takes an event and returns effects.

    This is for those who write a driver; to run an `Agent`, use a `Runtime` or a `Host`. A machine
    reads no clock and draws no random number, so the same events give the same effects anywhere. It
    is not thread-safe.

    - `spec`: the agent, as data.
    - `session_id`: the session's name.
    - `nonce`: goes into the ids of calls and goals, so that a later session of the same name never
      repeats one.
    - `history`: a conversation to begin with. Its calls get fresh ids, and those with no result
      become `interrupted`.
    - `rules`: the revision of the rules to run under, if not the newest.
    """

    __slots__ = ("_state",)

    def __init__(
        self,
        spec: AgentSpec,
        *,
        session_id: str,
        nonce: str = "",
        history: Iterable[Message] = (),
        rules: int | None = None,
    ) -> None:
        if not isinstance(spec, AgentSpec):
            raise ConfigError(f"a Machine takes an AgentSpec, not {type(spec).__name__}")
        rules = NEWEST if rules is None else known(rules)
        s = self._state = State(clean_text(session_id), clean_text(nonce), rules)
        s.archive.add(spec)
        s.learn(spec)
        s.runs[s.root_id] = Run(s.root_id, spec.name)
        seeding.seed(s, history)

    def handle(self, event: events.Event, now: float) -> list[Effect]:
        """Apply an event, and give the effects to carry out, in order.

        `now` is the time in seconds, on a clock that means the same after a restart, such as
        `time.time()`. A late answer is dropped. An event that could never be right raises
        `ProtocolError`, and changes nothing.
        """
        s, kind = self._state, type(event)
        check, apply = _HANDLERS.get(kind) or _refuse(event)
        if check is not None:
            check(s, event)
        if type(now) is not float or not math.isfinite(now):
            now = _seconds(now)
        begin(s)
        if _is_late(s, kind, event):
            return s.out
        if kind in _TIMELESS:
            apply(s, event)
            return s.out
        if now > s.now and kind is not events.Recovered:
            s.uptime += now - s.now
            if s.goal is not None:
                goals.count_time(s, now - s.now)
        s.now = now
        apply(s, event)
        return run_to_rest(s)

    def validate(self, event: events.Event) -> None:
        """Raise what `handle` would raise for this event, and change nothing either way."""
        check, _ = _HANDLERS.get(type(event)) or _refuse(event)
        if check is not None:
            check(self._state, event)

    def snapshot(self) -> dict[str, Any]:
        """Give a copy of the whole session as JSON-ready data, for `restore`."""
        return snapshot.write_snapshot(self._state)

    @classmethod
    def restore(cls, data: Mapping[str, Any]) -> Machine:
        """Rebuild a machine from a snapshot, or raise `FormatError`.

        If the pending effects are no longer being carried out, send it `Recovered()` next. It keeps
        the rules that it was saved under, until it is sent `RulesChanged()`.
        """
        return wrap(snapshot.read_snapshot(data))

    @property
    def session_id(self) -> str:
        """The session's name."""
        return self._state.session_id

    @property
    def nonce(self) -> str:
        """What tells this session from others of the same name."""
        return self._state.nonce

    @property
    def rules(self) -> int:
        """The revision of the rules that the session runs under."""
        return self._state.rules

    def follows(self, rule: Rule) -> bool:
        """Say whether the session runs under a revision of the rules that has this one.

        A driver asks this before it does anything that an earlier release did otherwise, and that
        would show in a replay.
        """
        return self._state.follows(rule)

    @property
    def spec(self) -> AgentSpec:
        """The spec that is in force."""
        return self._state.spec

    @property
    def pending(self) -> Sequence[Effect]:
        """The effects that have not been answered, oldest first."""
        return [pending.effect for pending in self._state.pending.values()]

    @property
    def is_at_rest(self) -> bool:
        """Whether no effect is pending, and no question is being answered in place.

        A session at rest can be put away until an event comes for it, or until `due_at`.
        """
        s = self._state
        return not s.pending and not (
            s.questions
            and any(agent.attended for agent in s.agents.values())
            and any(stalls.is_attended(s, s.runs[q.run_id]) for q in s.questions.values())
        )

    @property
    def due_at(self) -> float | None:
        """When the session next needs an `AlarmRang`, at rest or not; None if it needs none."""
        return self._state.due_at

    @property
    def is_idle(self) -> bool:
        """Whether there is no turn, question or running task, daemons aside."""
        return self._state.is_idle

    @property
    def is_answering(self) -> bool:
        """Whether a result is being worked on, and does not wait for the host.

        A driver uses it to tell whether there is a turn to follow. Background tasks alone do not
        count.
        """
        return not self.is_at_rest and callers.is_result_coming(self._state)

    @property
    def crashes(self) -> int:
        """The most crashes in a row that have cut off any of the work that is pending.

        A driver uses it to keep suspect sessions apart when it recovers them.
        """
        return crashes.highest(self._state)

    @property
    def messages(self) -> History:
        """The root run's whole history, including what a compaction has summarised."""
        return self._state.archive.history(self._state.root_id)

    @property
    def turns(self) -> Sequence[TurnInfo]:
        """The root's turns that are in the conversation, oldest first."""
        return self._state.archive.turns()

    @property
    def agent_id(self) -> str:
        """The name of the agent that has the conversation, which a hand-off changes."""
        return self._state.root.agent_id

    @property
    def tasks(self) -> Sequence[Task]:
        """All the session's tasks, in id order."""
        tasks = self._state.archive.tasks | self._state.tasks
        return [tasks[task_id] for task_id in sorted(tasks, key=tree.order)]

    @property
    def questions(self) -> Sequence[Question]:
        """The open questions, oldest first."""
        return list(self._state.open_questions())

    @property
    def goal(self) -> Goal | None:
        """The session's goal, if it has one."""
        return self._state.goal

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the tools' durable state."""
        return {key: normalize(value) for key, value in self._state.values.items()}

    @property
    def usage(self) -> Usage:
        """The usage of every reply in the session."""
        return spending.total(self._state.inherited, self._state.usage)

    @property
    def usage_by_source(self) -> Mapping[str, Usage]:
        """Usage by agent, with `compaction` and the labels of direct completions apart."""
        return spending.by_source(self._state.inherited, self._state.usage)

    @property
    def usage_by_model(self) -> Mapping[str, Usage]:
        """Usage by the name of the model, which is empty where that was not recorded."""
        return spending.by_model(self._state.inherited, self._state.usage)

    @property
    def own_usage(self) -> Usage:
        """`usage`, less what the session inherited when it was forked."""
        return spending.total(self._state.usage)

    @property
    def cost(self) -> Decimal | None:
        """What `usage` cost in US dollars, or None if the cost of any reply is unknown."""
        return spending.cost(self.usage, self._state.has_unreported)

    def result(self, key: str | None = None) -> TurnResult[Any] | None:
        """Give the latest result for the prompt that had `key`, or with no key the session's.

        A key's `waiting` result holds only while the session waits. After that it has none, and
        its event, sent again, gets the next `Return`.
        """
        s = self._state
        return s.archive.last_result if key is None else callers.result_of(s, key)

    def rewound(self, key: str) -> Rewound | None:
        """Give what the rewind that had `key` did, or None if there has been none."""
        return self._state.archive.rewinds.get(key)

    def history(self, run_id: str) -> History:
        """Give the whole history of any run that the session has had; empty if there was none."""
        return self._state.archive.history(run_id)

    def task(self, task_id: str) -> Task | None:
        """Give a task by its id, running or not, or None if the session has had no such task."""
        return self._state.task(task_id)

    def question(self, question_id: str) -> Question | None:
        """Give an open question by its id, or None. Unlike `questions`, this copies no list."""
        asked = self._state.questions.get(question_id)
        return asked.question if asked else None

    def script(self, script_id: str) -> Script | None:
        """Give the record that a driver runs a script from, even if the script has ended.

        `script_id` is the id of a `run_script` call. If that has not begun, the result is None.
        """
        return nesting.describe(self._state, script_id)

    def cancel_receipt(self, task_id: str) -> CancelReceipt:
        """Say what `TaskCancelled(task_id)` would take now, and change nothing."""
        return cancel.host_receipt(self._state, task_id)

    def run(self, run_id: str | None = None) -> RunInfo | None:
        """Describe a live run, by default the root, or give None if there is no such run."""
        run = self._state.runs.get(run_id or self._state.root_id)
        if run is None:
            return None
        return RunInfo(
            id=run.id,
            agent_id=run.agent_id,
            task_id=run.task_id or None,
            turn=run.turns,
            bound_by=run.bound_by,
            inputs=normalize(_inputs_of(run)),
            key=_key_of(run),
            instructions=run.brief.instructions if run.brief else None,
        )

    def overrides(self, agent_id: str) -> Mapping[str, ToolSpec | str]:
        """Give the changes to an agent's tools, by name: a spec, `off` or `searchable`."""
        return MappingProxyType(self._state.overrides.get(agent_id, {}))


def _key_of(run: Run) -> str | None:
    """Give the key of the prompt that began a run's turn, or that is being screened to."""
    if run.turn is not None:
        return run.turn.key
    return run.queue[0].key if run.queue and run.queue[0].effect else None


def _inputs_of(run: Run) -> dict[str, Any]:
    """Give the inputs of a run's turn, or of the prompt that is about to begin one."""
    if run.turn is not None:
        return run.turn.inputs
    return run.inputs | (run.queue[0].inputs or {} if run.queue else {})


def _refuse(event: object) -> tuple[None, Handler]:
    raise ProtocolError(f"a machine cannot handle a {type(event).__name__}; see lash_py.events")


def _seconds(now: object) -> float:
    if not isinstance(now, float | int) or not math.isfinite(now):
        raise ProtocolError(f"now must be a time in seconds, not {now!r}")
    return float(now)


def _is_late(s: State, kind: type, event: Any) -> bool:
    """Say whether an event answers what is no longer open, or repeats a key."""
    if kind in _BY_EFFECT_ID:
        return type(event.id) is int and event.id not in s.pending
    if kind in (events.TaskFinished, events.TaskFailed):
        return not tasks.is_executing(s, event.task_id)
    if kind is events.TaskReported:
        return event.task_id not in s.tasks
    if kind is events.Answered:
        return event.question_id not in s.questions
    if kind is events.AlarmRang:
        return not any(each.at <= event.at for each in s.alarms.values())
    if kind is events.RewindRequested:
        return rewinding.is_repeat(s, event)
    return kind in callers.KEYED and callers.is_known(s, event.key)


def begin(s: State) -> None:
    """Forget what the last event gave."""
    s.out = []
    if s.relied_on or s.blobs:
        s.relied_on, s.blobs = [], {}


def run_to_rest(s: State) -> list[Effect]:
    """Advance the woken runs until each has to wait, and then see to the callers."""
    awake = s.awake
    while awake or s.doomed or s.over_budget:
        if s.doomed:
            cancel.reap(s)
        elif s.over_budget:
            budget.wind_down(s)
        else:
            run_id = next(iter(awake))
            del awake[run_id]
            if run := s.runs.get(run_id):
                turn.advance(s, run)
    callers.settle(s)
    if s.goal_seconds and not goals.is_worked_on(s):
        goals.save_time(s)
        awake.clear()
    return s.out


def validate_under(machine: Machine, rules: int, event: events.Event) -> None:
    """Raise what `handle` would raise once the session had moved to `rules`."""
    s = machine._state
    before, s.rules = s.rules, rules
    try:
        machine.validate(event)
    finally:
        s.rules = before
        s.toolsets.clear()


def wrap(s: State) -> Machine:
    machine = Machine.__new__(Machine)
    machine._state = s
    return machine


def unwrap(machine: Machine) -> State:
    return machine._state
