"""Carrying on after whatever ran the pending effects has gone."""

from __future__ import annotations

import re

from attrs import evolve

from lash_py._errors import ProtocolError
from lash_py._values.messages import ErrorKind, ToolCall
from lash_py._values.model import ModelError, ModelErrorKind
from lash_py._values.reconcile import LOST, reconcile
from lash_py._values.session import QuestionKind, Task, TaskStatus, TurnStatus
from lash_py._values.spec import Decision, Recovery
from lash_py._values.verdicts import Deny
from lash_py.effects import Abort, Ask, CallTool, CancelTask, Respond, StartTimer
from lash_py.events import Recovered, Unstarted
from lash_py.machine import (
    beginnings,
    cancel,
    compaction,
    crashes,
    endings,
    guards,
    offers,
    questions,
    requests,
    results,
    stalls,
    tasks,
    tree,
    waiters,
    words,
)
from lash_py.machine.records import Holder, OpenQuestion, Pending, Run
from lash_py.machine.state import State
from lash_py.machine.transitions import CallStatus

_RUN_ID = re.compile(r"(r[0-9]+)?")


def on_unstarted(s: State, event: Unstarted) -> None:
    for each in event.ids:
        if isinstance(each, str):
            if each in s.jobs and tasks.is_executing(s, each):
                s.jobs[each].unstarted = True
        elif (pending := s.pending.get(each)) and type(pending.effect) is CallTool:
            call = results.batch_of(s.runs[pending.owner]).calls[pending.slot]
            call.unstarted, call.started = True, call.restarted or call.attempt > 1


def check_recovered(s: State, event: Recovered) -> None:
    for task in event.live:
        # A task's parent is named by id, so one with a run's id could be its own ancestor.
        if _RUN_ID.fullmatch(task.id):
            raise ProtocolError(f"{task.id!r} cannot be a task's id: it is empty, or a run's")


def on_recovered(s: State, event: Recovered) -> None:
    gone, asked = dict(s.pending), list(s.questions)
    # A task that has ended stays so: its executor's word comes too late.
    live = {task.id: task for task in event.live if task.id in s.tasks or not s.task(task.id)}
    # Nor can an executor speak for a reminder, which has none.
    live = {key: t for key, t in live.items() if key not in s.tasks or not s.tasks[key].reminder}
    if event.crashed:
        crashes.blame(s, live)
    else:
        crashes.acquit(s)
    s.forget_transient()
    for asker in dict.fromkeys([*(w.asker for w in s.waiters.values()), *s.holds.values()]):
        if asker not in live:
            waiters.release(s, asker, cut_off=False)
    survivors = set(live)
    for task_id in survivors & s.jobs.keys():
        s.jobs[task_id].unstarted = False
    _recover_tasks(s, live)
    for effect_id, pending in gone.items():
        if effect_id not in s.pending:
            continue
        if _keeps_crashing(s, effect_id, pending):
            _give_up(s, effect_id, pending)
        else:
            _recover_effect(s, effect_id, pending)
    for run in s.runs.values():
        s.wake(run)
    for question_id in asked:
        if (each := s.questions.get(question_id)) and stalls.is_attended(s, s.runs[each.run_id]):
            _ask_again(s, each)
    # Nobody is left to hear that old work should stop, or to take a response.
    s.out = [effect for effect in s.out if not _is_for_the_gone(s, effect, gone, survivors)]
    for task in event.live:
        stored = s.task(task.id)
        has_ended = stored is not None and task.id not in live and not stored.reminder
        if has_ended and task.status is TaskStatus.RUNNING:
            s.out.append(CancelTask(task.id))


def _ask_again(s: State, asked: OpenQuestion) -> None:
    run, kind = s.runs[asked.run_id], asked.question.kind
    if asked.crashes < crashes.MOST:
        s.out.append(Ask(asked.question))
    elif kind is QuestionKind.RECOVERY:
        s.drop_question(asked.question.id)
        task = s.archive.tasks[asked.task_id]
        questions.decide_orphan(s, run, task, resume=False, why=words.NEVER_ANSWERED)
    elif kind is QuestionKind.EXTERNAL:  # answering it is the call's work
        text = words.MAY_HAVE_RUN.format(why=words.KEPT_CRASHING)
        results.settle(s, run, asked.index, text, ErrorKind.INTERRUPTED)
    else:
        results.cut_short(s, run, asked.index, ErrorKind.INTERRUPTED, words.NEVER_ANSWERED)


def _keeps_crashing(s: State, effect_id: int, pending: Pending) -> bool:
    if type(pending.effect) is StartTimer or pending.holder is Holder.EXECUTION:
        return False
    return crashes.waiting_for(s, effect_id, pending).crashes >= crashes.MOST


def _give_up(s: State, effect_id: int, pending: Pending) -> None:
    why = words.KEPT_CRASHING
    if pending.holder is Holder.WAITER:
        waiters.refuse(s, pending.slot, ErrorKind.INTERRUPTED.value, why)
        return
    run = s.runs[pending.owner]
    if pending.holder is Holder.CALL:
        results.cut_short(s, run, pending.slot, ErrorKind.INTERRUPTED, why)
        return
    del s.pending[effect_id]
    if pending.holder is Holder.INPUT:
        beginnings.on_screened(s, run, effect_id, Deny(f"the hooks began to check it, but {why}"))
    elif run.summary is not None:
        error = ModelError(ModelErrorKind.CONNECTION, why, retryable=False)
        compaction.give_up(s, run, run.summary, error)
    else:
        assert run.turn is not None
        work = "check of the answer" if run.turn.answered or run.turn.ending else "model call"
        run.turn.effect = 0
        endings.end_turn(s, run, TurnStatus.FAILED, reason=f"the {work} began, but {why}")


def _is_for_the_gone(
    s: State, effect: object, gone: dict[int, Pending], survivors: set[str]
) -> bool:
    match effect:
        case Abort(id=effect_id):  # a timer that was just started again may end with its script
            return effect_id in gone
        case Respond(id=asker):
            return asker not in survivors
        case CancelTask(task_id=task_id):
            task = s.task(task_id)
            return task_id not in survivors and not (task and task.outside)
    return False


def _going_on(s: State, live: dict[str, Task]) -> list[Task]:
    """List the delegations that are no orphans: those that a surviving turn is waiting for."""
    nodes = [s.root_id, *(task_id for task_id in live if task_id in s.tasks)]
    for node in nodes:
        run = s.run_at(node)
        if run and run.turn and (batch := run.turn.batch):
            calls = [batch.calls[index] for index in batch.active]
            nodes += [c.awaits for c in calls if c.delegates and c.awaits]
    # A child run that had answered the tool that held it open has only to finish.
    nodes += [run.task_id for run in s.runs.values() if run.quiet]
    # One that only waits for reminders had nothing under way to lose.
    nodes += [t.id for t in s.tasks.values() if t.run_id and tasks.only_waits_for_a_time(s, t)]
    return [s.tasks[node] for node in nodes if node in s.tasks and node not in live]


def _recover_tasks(s: State, live: dict[str, Task]) -> None:
    stored = [_as_now_configured(s, task) for task in s.tasks.values()]
    outcome = reconcile(stored, [*live.values(), *_going_on(s, live)])
    fates, orphaned = {task.id: task for task in outcome.tasks}, set(outcome.orphaned)
    for task in outcome.tasks:
        if task.id not in s.tasks:
            _add_stranger(s, task)
    # Children first, so that a parent that stops too has their outcomes in its history.
    for task_id in reversed(tree.descendants(s, s.root_id)):
        task = fates[task_id]
        if task.status is TaskStatus.RUNNING:
            continue
        if s.run_at(task_id) is None:
            error = task.error
            if task_id not in live and s.jobs[task_id].crashes >= crashes.MOST:
                error = words.MAY_HAVE_RUN.format(why=words.KEPT_CRASHING)
            has_failed = task.status is TaskStatus.FAILED
            in_doubt = has_failed and (task_id not in live or live[task_id].in_doubt)
            tasks.end(s, task_id, task.status, result=task.result, error=error, in_doubt=in_doubt)
            continue
        _strand(s, task_id, live)
        if task_id in orphaned and s.crashes.get(task_id, 0) >= crashes.MOST:
            orphaned.remove(task_id)
            task = evolve(task, status=TaskStatus.FAILED, error=words.RUN_GIVEN_UP)
        quiet = task_id in orphaned
        answer = cancel.close_run(s, task_id, task.status, ErrorKind.INTERRUPTED, words.CRASHED)
        result = answer if quiet else task.result
        tasks.end(s, task_id, task.status, result=result, error=task.error, quiet=quiet)
    # A script that one of these failures has stopped takes its sub-agents with it.
    running = [s.tasks[each] for each in s.doomed if each in s.tasks and each not in live]
    s.doomed = [task.id for task in running if task.call and task.call.script_id]
    for task_id in outcome.restart:
        if task_id in s.tasks and tasks.is_executing(s, task_id):
            _restart(s, task_id)
    for task_id in outcome.orphaned:
        task = s.archive.tasks[task_id]
        if task_id in orphaned and (owner := s.run_at(task.owner)):
            _offer_to_resume(s, owner, task)


def _strand(s: State, task_id: str, live: dict[str, Task]) -> None:
    """A run is ending. Its tasks that go on elsewhere pass to its owner; none starts again."""
    heir = s.run_at(s.tasks[task_id].owner)
    assert heir is not None
    for each in tree.descendants(s, task_id):
        task = s.tasks[each]
        if task.owner != task_id:
            continue
        if each in live or each not in s.jobs:
            tasks.save(s, evolve(task, owner=heir.node))
            heir.busy += not task.daemon
            if child := s.run_at(each):
                child.foreground = False
        else:
            error = LOST if task.reminder is None else words.OWNER_ENDED
            tasks.end(s, each, TaskStatus.FAILED, error=error, in_doubt=task.reminder is None)


def _as_now_configured(s: State, task: Task) -> Task:
    """A task starts again only if today's spec, too, lets its tool be repeated."""
    execution = s.jobs.get(task.id)
    if execution and not tasks.is_executing(s, task.id):
        return evolve(task, repeatable=True)  # it is between attempts, so nothing was lost
    if execution and execution.crashes >= crashes.MOST:
        return evolve(task, repeatable=False)
    unstarted = bool(execution and execution.unstarted and task.background)
    if not (task.repeatable or unstarted) or task.call is None:
        return task
    run = s.run_for(task)
    allowed = offers.decide(s, run, task.call.name) is not Decision.DENY
    safe = unstarted or _is_repeatable(s, run, task.call)
    return evolve(task, repeatable=allowed and safe)


def _is_repeatable(s: State, run: Run, call: ToolCall) -> bool:
    tool = offers.toolset(s, run).tools.get(call.name) or offers.for_script(s, run, call)
    return tool.repeatable if tool else offers.may_resolve(s.agents[run.agent_id], call)


def _add_stranger(s: State, task: Task) -> None:
    """Take in a live task that was never stored. It runs elsewhere, so the host will end it."""
    s.task_count = max(s.task_count, tree.number(task.id))
    above = s.tasks.get(task.parent)
    owner = s.root_id if above is None else above.id if s.run_at(above.id) else above.owner
    parent = s.root_id if above is None else above.id
    running = evolve(task, status=TaskStatus.RUNNING, result=None, error=None, ended_at=None)
    tasks.add(s, evolve(running, parent=parent, owner=owner, outside=True, run_id=None))


def _restart(s: State, task_id: str) -> None:
    execution = s.jobs[task_id]
    del s.pending[execution.effect]
    s.abort(execution.timer)
    execution.unstarted = False
    task = s.tasks[task_id]
    tasks.save(s, evolve(task, launches=task.launches + 1))
    tasks.execute(s, task_id, execution)


def _offer_to_resume(s: State, owner: Run, task: Task) -> None:
    settings = [s.agents[each].recovery for each in (owner.agent_id, *reversed(owner.bound_by))]
    match next((each for each in settings if each is not Recovery.ASK), Recovery.ASK):
        case Recovery.ASK:
            questions.ask_about_orphan(s, owner, task)
        case decided:
            questions.decide_orphan(s, owner, task, resume=decided is Recovery.RESUME)


def _recover_effect(s: State, effect_id: int, pending: Pending) -> None:
    """Start a timer again, or clear an effect's holder, so that the loop emits it afresh."""
    if pending.holder is Holder.EXECUTION:
        execution = s.jobs[pending.owner]
        if effect_id == execution.timer:
            execution.timer = _again(s, effect_id, pending)
        elif isinstance(pending.effect, StartTimer):
            execution.effect = _again(s, effect_id, pending)
        return
    if pending.holder is Holder.WAITER:  # of a task whose executor is live
        del s.pending[effect_id]
        requests.complete(s, pending.slot)
        return
    run = s.runs[pending.owner]
    if pending.holder is Holder.CALL:
        _recover_call(s, run, effect_id, pending)
    elif pending.holder is Holder.INPUT:
        beginnings.being_screened(run, effect_id).effect = _again(s, effect_id, pending)
    elif run.turn is not None and effect_id == run.turn.timer:
        stalls.stop_clock(s, run)
    elif run.turn is not None and run.turn.ending is not None:
        del s.pending[effect_id]
        guards.check_answer(s, run, run.turn)
    else:
        holder = run.summary or run.turn
        assert holder is not None
        holder.effect = _again(s, effect_id, pending)


def _again(s: State, effect_id: int, pending: Pending) -> int:
    del s.pending[effect_id]
    if not isinstance(pending.effect, StartTimer):
        return 0
    timer = StartTimer(s.next_id(), pending.effect.deadline)
    return s.start(timer, pending.holder, pending.owner, pending.slot)


def _recover_call(s: State, run: Run, effect_id: int, pending: Pending) -> None:
    batch, index = results.batch_of(run), pending.slot
    call = batch.calls[index]
    if call.status is CallStatus.WAITING:
        call.timer = _again(s, effect_id, pending)
    elif call.status is CallStatus.COMPUTING:  # which touches nothing, so it is always repeated
        call.effect = _again(s, effect_id, pending)
        call.move(CallStatus.PAUSED)
    elif call.status is CallStatus.BACKOFF:
        call.effect = _again(s, effect_id, pending)
    elif (
        call.status is CallStatus.CHECKING
        or call.unstarted
        or (call.tool and call.tool.repeatable and _is_repeatable(s, run, call.call))
    ):
        if call.status is CallStatus.CHECKING:
            call.checked = 0
        else:
            call.restarted, call.unstarted = call.started, False
        results.stop_work(s, batch, index)
        results.make_ready(s, run, index)
    else:
        results.cut_short(s, run, index, ErrorKind.INTERRUPTED, words.CRASHED)
