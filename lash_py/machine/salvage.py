"""Keeping what can be kept of journal entries that this version of the machine does not repeat.

The state is as it was before those entries, and their records are in the archive. All the work
that was under way fails; nothing is run again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from attrs import evolve

from lash_py import effects, events
from lash_py._archive import Said
from lash_py._entry import Entry
from lash_py._messages import (
    AssistantMessage,
    Message,
    Notice,
    NoticeKind,
    ToolCall,
    ToolResult,
    UserMessage,
)
from lash_py._model import Purpose
from lash_py._session import Question, TaskStatus, TurnStatus
from lash_py._spec import Gate
from lash_py.machine import callers, endings, seeding, tasks, tree, words
from lash_py.machine.records import NO_USAGE, Input, Run, Span, Turn, Urgency
from lash_py.machine.state import State


def salvage(s: State, lost: Sequence[Entry]) -> None:
    root = s.root
    results = {
        call.result.call_id: call.result
        for run in s.runs.values()
        if run.turn and run.turn.batch
        for call in run.turn.batch.calls
        if call.result
    }
    run_ids = dict.fromkeys(s.runs)
    unread = [*root.inbox, *root.queue]
    sources = {i: w.effect for i, w in s.pending.items()}
    for spec in s.archive.specs:
        s.learn(spec)
    for entry in lost:
        _note_event(s, entry.event, sources, unread)
        run_ids |= {each.run_id: None for each in entry.records if isinstance(each, Said)}
        for effect in entry.effects:
            _note_effect(s, root, effect, sources, results)
    s.generation += len(lost) + 1

    turn = root.turn
    s.runs, s.jobs, s.questions, s.waiters, s.holds = {root.id: root}, {}, {}, {}, {}
    s.root_id, s.span = root.id, s.span or Span(s.task_count)
    s.pending.clear()
    s.streamed.clear()
    s.progress.clear()
    root.summary, root.compact_for, root.stale, root.measured, root.tokens = None, None, True, 0, 0
    for run_id in run_ids:
        _balance(s, run_id, results)
    _settle_tasks(s, root)
    _keep_unread(s, root, unread, lost)
    if turn is None:
        s.span = s.span if s.span.last else None
    else:
        turn.effect, turn.timer, turn.batch, turn.output = 0, 0, None, None
        turn.keys = [key for key in s.callers if key not in s.resumers and key not in s.span.keys]
        reason = f"{words.DIVERGED}: this version of lash-py differs at entry {lost[0].index}"
        endings.end_turn(s, root, TurnStatus.FAILED, reason=reason)
        s.goal_wrap_up = False
        callers.close_span(s)
    s.stalled, s.reported = False, None


def _note_event(
    s: State, event: events.Event, pending: dict[int, effects.Effect], unread: list[Input]
) -> None:
    answered = pending.get(getattr(event, "id", 0))
    match event:
        case events.Prompted() if event.key not in s.callers:
            callers.expect(s, event.key)
            screened = Gate.PROMPT not in s.agents[s.root.agent_id].gates
            unread.append(Input(UserMessage(event.content), screened=screened))
        case events.Triggered():
            unread.append(Input(Notice(event.text, kind=NoticeKind.TRIGGER)))
        case events.ModelReplied(message=AssistantMessage(usage=usage)) if usage is not None:
            if isinstance(answered, effects.CallModel):
                del pending[event.id]
                request = answered.request
                source = request.agent_id if request.purpose is Purpose.TURN else request.purpose
                source = request.source or str(source)
                s.usage[source] = s.usage.get(source, NO_USAGE) + usage
        case events.ToolFinished() | events.Checked() if answered is not None:
            del pending[event.id]
            s.write(event.writes)
        case events.TaskFinished() if event.task_id in s.tasks:
            s.write(event.writes)


def _note_effect(
    s: State,
    root: Run,
    effect: effects.Effect,
    pending: dict[int, effects.Effect],
    results: dict[str, ToolResult],
) -> None:
    match effect:
        case effects.CallModel() | effects.CallTool() | effects.Check() | effects.StartTimer():
            pending[effect.id] = effect
            s.effect_count = max(s.effect_count, effect.id)
        case effects.SpawnTask():
            s.effect_count += 1
        case effects.Abort():
            pending.pop(effect.id, None)
        case effects.UpdateGoal(goal=goal):
            s.goal = goal
            s.goal_revision += 1
            s.goal_count = max(s.goal_count, _count(goal.goal_id) if goal else 0)
        case effects.UpdateTask(task=task):
            s.task_count = max(s.task_count, tree.number(task.id))
            s.tasks[task.id] = task
            if task.status is not TaskStatus.RUNNING:
                del s.tasks[task.id]
        case effects.Return():
            s.callers = {key: True for key in s.callers if key not in effect.keys}
            s.resumers = [key for key in s.resumers if key in s.callers]
        case effects.Publish(item=item):
            if isinstance(item, ToolResult):
                results[item.call_id] = item
            elif isinstance(item, ToolCall):
                s.call_count = max(s.call_count, _count(item.id))
            elif isinstance(item, Question):
                s.question_count = max(s.question_count, _count(item.id))
            if effect.run_id[0] == "r":
                s.run_count = max(s.run_count, _count(effect.run_id))
            if effect.run_id == root.id and effect.turn > root.turns:
                root.turns, root.turn = effect.turn, Turn(effect.turn)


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
        if task.outside:
            root.busy += not task.daemon
            tasks.save(s, evolve(task, parent=root.id, owner=root.id))
        else:
            failed = evolve(task, status=TaskStatus.FAILED, error=words.DIVERGED, ended_at=s.now)
            tasks.notify(s, root, tasks.save(s, failed))
    tree.reindex(s)


def _keep_unread(s: State, root: Run, unread: list[Input], lost: Sequence[Entry]) -> None:
    said: Counter[Message] = Counter(
        record.message
        for entry in lost
        for record in entry.records
        if isinstance(record, Said) and record.run_id == root.id
    )
    root.inbox = [item for item in root.inbox if item not in unread]
    root.queue.clear()
    for item in unread:
        if said[item.message]:
            said[item.message] -= 1
        else:
            root.inbox.append(Input(item.message, Urgency.QUIET, screened=item.screened))
    endings.shelve_inputs(s, root, keep_news=False)
