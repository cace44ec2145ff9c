"""Keeping what can be kept of journal entries that this version of the machine does not repeat.

The state is as it was before those entries, and their records are in the archive. All the work
that was under way fails; nothing is run again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from attrs import evolve

from lash_py import effects, events, requests
from lash_py._archive.changes import SpecEdit
from lash_py._archive.entry import Entry
from lash_py._archive.records import Returned, Said
from lash_py._values.messages import (
    AssistantMessage,
    Message,
    Notice,
    NoticeKind,
    ToolCall,
    ToolResult,
    UserMessage,
)
from lash_py._values.model import ModelRequest
from lash_py._values.session import Question, Rewound, TaskStatus, TurnResult, TurnStatus
from lash_py._values.spec import AgentSpec, Gate
from lash_py.machine import (
    callers,
    delegation,
    endings,
    goals,
    inputs,
    nesting,
    offers,
    reminders,
    retries,
    rewinding,
    seeding,
    spending,
    tasks,
    tree,
    words,
)
from lash_py.machine.records import Input, Run, Span, Turn, Urgency
from lash_py.machine.state import State

_Asker = effects.CallTool | effects.Check | effects.SpawnTask


def salvage(s: State, lost: Sequence[Entry]) -> None:
    reader = _Reader(s, lost)
    for entry in lost:
        reader.take(entry)
    s.generation += len(lost) + 1

    root, run_ids = s.root, [*s.runs, *reader.run_ids]
    s.runs, s.jobs, s.waiters, s.holds = {root.id: root}, {}, {}, {}
    for question_id in list(s.questions):
        s.drop_question(question_id)
    s.pending.clear()
    s.alarms.clear()
    s.forget_transient()
    root.summary, root.compact_for, root.stale, root.measured, root.tokens = None, None, True, 0, 0
    for run_id in run_ids:
        _balance(s, run_id, reader.results)
    root.inbox.clear()
    root.queue.clear()
    _settle_tasks(s, root)
    if reader.due_at is not None and not s.alarms:
        s.announce_alarm(reader.due_at)
    _keep_unread(s, root, reader.unread, lost)
    _fail(s, root, f"{words.DIVERGED}: this version of lash-py differs at entry {lost[0].index}")
    s.stalled, s.reported, s.held = False, None, False
    goals.forgo_wrap_up(s)


def _fail(s: State, root: Run, reason: str) -> None:
    """End the turn, if one is open, and release every caller."""
    keys, s.resumers, s.span = list(s.callers), [], None
    if (turn := root.turn) is None:
        callers.release_aside(s, keys, TurnResult(TurnStatus.FAILED, reason=reason))
        return
    s.span = Span(s.task_count)
    turn.effect, turn.timer, turn.batch, turn.output = 0, 0, None, None
    turn.keys = list(dict.fromkeys([*turn.keys, *keys]))
    endings.end_turn(s, root, TurnStatus.FAILED, reason=reason)
    callers.close_span(s)


class _Reader:
    """Takes from the lost entries what outlasts a turn: counters, usage, state, tasks, the goal."""

    def __init__(self, s: State, lost: Sequence[Entry]) -> None:
        self.s = s
        self.pending: dict[int | str, effects.Effect] = {
            pending.owner
            if isinstance(pending.effect, effects.SpawnTask)
            else effect_id: pending.effect
            for effect_id, pending in s.pending.items()
        }
        self.due_at = s.due_at
        self.billed = dict(s.billed)
        self.unread = [*s.root.inbox, *s.root.queue]
        self.run_ids: dict[str, None] = {}
        self.results = {
            call.result.call_id: call.result
            for run in s.runs.values()
            if run.turn and run.turn.batch
            for call in run.turn.batch.calls
            if call.result
        }
        earlier = s.archive.records[: len(s.archive.records) - sum(len(e.records) for e in lost)]
        self.keys = {*s.callers, *(k for r in earlier if isinstance(r, Returned) for k in r.keys)}
        self.name = s.archive.specs[sum(type(r) in (AgentSpec, SpecEdit) for r in earlier) - 1].name

    def take(self, entry: Entry) -> None:
        self._note_input(entry.event)
        self._note_answer(entry.event, entry.effects)
        self.run_ids |= {each.run_id: None for each in entry.records if isinstance(each, Said)}
        for effect in entry.effects:
            self._follow_root(effect)
        for effect in entry.effects:
            self._note_effect(effect)

    def _note_input(self, event: events.Event) -> None:
        s = self.s
        if isinstance(event, callers.KEYED) and event.key is not None:
            if event.key in self.keys:
                return
            self.keys.add(event.key)
            callers.expect(s, event.key)
        match event:
            case events.Prompted():
                screened = Gate.PROMPT not in s.agents[s.root.agent_id].gates
                message = UserMessage(event.content)
                self.unread.append(Input(message, key=event.key, screened=screened))
            case events.Triggered():
                self.unread.append(Input(Notice(event.text, kind=NoticeKind.TRIGGER)))
            case events.TurnCancelled(key=str(key)):
                self.unread = [item for item in self.unread if item.key != key]
            case events.Configured(spec=spec):
                s.learn(spec)
                self._rename(spec.name)
            case events.RulesChanged():
                s.rules = event.rules
                s.toolsets.clear()

    def _rename(self, name: str) -> None:
        inputs.rename(self.s, self.name, name)
        for key, effect in self.pending.items():  # what it asks for is now the new name's
            if isinstance(effect, _Asker) and effect.agent_id == self.name:
                self.pending[key] = evolve(effect, agent_id=name)
            elif isinstance(effect, effects.CallModel) and effect.request.agent_id == self.name:
                self.pending[key] = evolve(effect, request=evolve(effect.request, agent_id=name))
        self.name = name

    def _note_answer(self, event: events.Event, caused: Sequence[effects.Effect]) -> None:
        s = self.s
        answered = self.pending.get(getattr(event, "id", 0))
        served = not any(isinstance(each, effects.Respond) and each.error for each in caused[:1])
        match event:
            case events.ModelReplied() if isinstance(answered, effects.CallModel):
                asked, reply = answered.request, event.message
                model = reply.model or retries.model_name(s, asked.agent_id, asked.model_index)
                spending.take_recorded(s, asked, model, reply.usage)
            case events.ModelStreamed() if event.usage and isinstance(answered, effects.CallModel):
                self.billed[event.id] = event
            case events.ModelFailed():
                self._count_unfinished(event.id)
            case events.ToolFinished() | events.Checked() if answered is not None:
                s.write(event.writes)
            case events.ScriptRan(value=str(), error=None) if answered is not None:
                nesting.share(s, event.writes)
            case events.TaskFinished() if caused:
                s.write(event.writes)
            case events.Requested(request=requests.HandOff(writes=writes)) if served:
                s.write(writes)
            case events.Requested(request=requests.OfferTools() as offer) if served:
                offers.change(s, Run("", getattr(answered, "agent_id", s.root.agent_id)), offer)
            case events.Recovered():
                self.billed.clear()
                self.pending.clear()
        if not isinstance(event, events.Requested | events.ModelStreamed | events.ToolProgressed):
            self.pending.pop(getattr(event, "id", 0), None)

    def _count_unfinished(self, effect_id: int) -> None:
        billed, call = self.billed.pop(effect_id, None), self.pending.get(effect_id)
        if billed is not None and isinstance(call, effects.CallModel):
            spending.take_recorded(self.s, call.request, billed.model, billed.usage)

    def _follow_root(self, effect: effects.Effect) -> None:
        """A successor that is no task's run takes the root's place."""
        s = self.s
        source: object = effect.request if isinstance(effect, effects.CallModel) else effect
        source = effect.task if isinstance(effect, effects.UpdateTask) else source
        run_id, agent_id = getattr(source, "run_id", None) or "", getattr(source, "agent_id", "")
        if not (agent_id and run_id.startswith("r") and _count(run_id) > s.run_count):
            return
        s.run_count = _count(run_id)
        if not isinstance(effect, effects.UpdateTask):
            s.runs[run_id] = Run(run_id, agent_id, bound_by=delegation.bound_by(s.root, agent_id))
            s.root_id = run_id

    def _note_effect(self, effect: effects.Effect) -> None:
        s = self.s
        match effect:
            case (
                effects.CallModel()
                | effects.CallTool()
                | effects.Check()
                | effects.RunScript()
                | effects.StartTimer()
            ):
                self.pending[effect.id] = effect
                s.effect_count = max(s.effect_count, effect.id)
                if isinstance(effect, effects.CallModel):
                    self._note_turn(effect.request.run_id, effect.request.turn)
                elif isinstance(effect, effects.Check) and isinstance(effect.subject, ModelRequest):
                    self._note_turn(effect.run_id, effect.turn)
            case effects.SpawnTask():
                self.pending[effect.task.id] = effect
                s.effect_count += 1
            case effects.Abort():
                self._count_unfinished(effect.id)
                self.pending.pop(effect.id, None)
            case effects.SetAlarm():
                self.due_at = effect.at
            case effects.UpdateGoal(goal=goal):
                goals.take_recorded(s, goal, _count(goal.goal_id) if goal else 0)
            case effects.UpdateTask(task=task):
                s.task_count = max(s.task_count, tree.number(task.id))
                s.tasks[task.id] = task
                if task.status is not TaskStatus.RUNNING:
                    del s.tasks[task.id]
            case effects.Return():
                s.callers = {key: True for key in s.callers if key not in effect.keys}
            case effects.Publish():
                self._note_step(effect)

    def _note_step(self, step: effects.Publish) -> None:
        s, item = self.s, step.item
        if isinstance(item, ToolResult):
            self.results[item.call_id] = item
        elif isinstance(item, ToolCall) and not item.script_id:
            s.call_count = max(s.call_count, _count(item.id))
        elif isinstance(item, Question):
            s.question_count = max(s.question_count, _count(item.id))
        elif isinstance(item, Rewound):
            rewinding.restore(s, s.archive.marks.all[item.turn])
            self.unread, self.results = [], {}
        self._note_turn(step.run_id, step.turn)
        if isinstance(item, TurnResult) and step.run_id == s.root_id:
            s.root.turn = None

    def _note_turn(self, run_id: str, number: int) -> None:
        root = self.s.root
        if run_id == root.id and number > root.turns:
            root.turns, root.turn = number, Turn(number)


def _count(name: str) -> int:
    return int(name[len(name.rstrip("0123456789")) :] or 0)


def _balance(s: State, run_id: str, results: dict[str, ToolResult]) -> None:
    """Give the open calls of a run's last reply their recorded results, or `interrupted`."""
    messages = s.archive.window(run_id).messages
    end = len(messages)
    while end and isinstance(messages[end - 1], ToolResult):
        end -= 1
    if end and isinstance(reply := messages[end - 1], AssistantMessage):
        for call in reply.calls[len(messages) - end :]:
            result = seeding.result_for(call, results.get(call.id), words.DIVERGED)
            s.archive.add(Said(result, run_id))
            if call.id not in results:
                s.out.append(effects.Publish(result, run_id=run_id, turn=s.root.turns))


def _settle_tasks(s: State, root: Run) -> None:
    root.busy = 0
    for task in list(s.tasks.values()):
        if task.outside or task.reminder is not None:
            root.busy += not task.daemon
            tasks.save(s, evolve(task, parent=root.id, owner=root.id))
            if task.reminder is not None:
                reminders.arm(s, task)
        else:
            failed = evolve(task, status=TaskStatus.FAILED, error=words.DIVERGED, ended_at=s.now)
            tasks.notify(s, root, tasks.save(s, failed))
    tree.reindex(s)


def _keep_unread(s: State, root: Run, unread: list[Input], lost: Sequence[Entry]) -> None:
    said: Counter[Message] = Counter(
        record.message
        for entry in lost
        for record in entry.records
        if isinstance(record, Said) and not s.task(record.run_id)
    )
    for item in unread:
        if said[item.message]:
            said[item.message] -= 1
        else:
            root.inbox.append(Input(item.message, Urgency.QUIET, screened=item.screened))
    endings.shelve_inputs(s, root, keep_news=False)
