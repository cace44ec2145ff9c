"""Cancelling and stopping turns and trees of tasks."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

from lash_py._archive.records import Parked
from lash_py._data.plain import to_data
from lash_py._values.messages import ErrorKind
from lash_py._values.session import CancelReceipt, GoalStatus, TaskStatus, TurnResult, TurnStatus
from lash_py.machine import callers, endings, goals, tasks, tree, words
from lash_py.machine.records import Run
from lash_py.machine.state import State

_CANCELLED: TurnResult[Any] = TurnResult(TurnStatus.CANCELLED, reason=words.CANCELLED)


def halt(s: State, run: Run, status: TurnStatus, kind: ErrorKind, why: str) -> None:
    """End a run's turn now, along with the delegations that its calls were waiting for."""
    endings.interrupt(s, run, kind, why)
    reap(s)
    if run.turn is not None:
        endings.end_turn(s, run, status, reason=why)


def reap(s: State) -> None:
    while s.doomed:
        doomed, s.doomed = s.doomed, []
        for task_id in doomed:
            if task_id in s.tasks:
                cancel_all(s, scope(s, task_id), words.TASK_CANCELLED)


def scope(s: State, task_id: str) -> list[str]:
    """List the running tasks that a cancel of `task_id` takes, parents first."""
    return [task_id] * (task_id in s.tasks) + tree.descendants(s, task_id)


def cancel_all(s: State, task_ids: Iterable[str], why: str, *, tell: Container[str] = ()) -> None:
    """Cancel tasks, given parents first. Only the owners of those in `tell` get a notice."""
    for task_id in task_ids:
        close(s, task_id, TaskStatus.CANCELLED, why, quiet=task_id not in tell)


def stop_tree(s: State, task_id: str, why: str, *, quiet: bool) -> None:
    """Stop a delegation and all under it, children first, so that each parent learns its ids."""
    for each in reversed(scope(s, task_id)):
        silent = quiet or each != task_id
        close(s, each, TaskStatus.STOPPED, why, quiet=silent)


def close(s: State, task_id: str, status: TaskStatus, why: str, *, quiet: bool) -> None:
    answer = close_run(s, task_id, status, ErrorKind.CANCELLED, why)
    tasks.end(s, task_id, status, result=answer, error=why, quiet=quiet)


def close_run(s: State, task_id: str, status: TaskStatus, kind: ErrorKind, why: str) -> Any:
    """End the run of a task that is a delegation, and give its latest answer."""
    run = s.run_at(task_id)
    if run is None:
        return None
    endings.interrupt(s, run, kind, why)
    answer = tasks.latest_answer(s, run)
    if run.turn is not None:
        endings.end_turn(s, run, TurnStatus.CANCELLED, reason=why)
    retire(s, run)
    if status is TaskStatus.STOPPED:
        s.archive.add(Parked(task_id, to_data(run)))
    return answer


def retire(s: State, run: Run) -> None:
    """Remove a run that has no turn. Its history stays, with whatever it had not yet read."""
    endings.shelve_inputs(s, run, keep_news=False)
    withdraw_questions(s, run)
    del s.runs[run.id]
    if run.brief:  # each may have its own
        s.toolsets.clear()


def withdraw_questions(s: State, run: Run) -> None:
    for question_id in [key for key, each in s.questions.items() if each.run_id == run.id]:
        s.drop_question(question_id)


def cancel_tree(s: State, task_id: str, *, quiet: bool) -> None:
    tell = () if quiet else tree.topmost(s, task_id)
    cancel_all(s, scope(s, task_id), words.TASK_CANCELLED, tell=tell)
    _abandon_orphans(s, task_id)


def _abandon_orphans(s: State, task_id: str) -> None:
    """Withdraw the offers to resume runs under a cancelled task, where nothing may start again."""
    for question_id, each in list(s.questions.items()):
        if (orphan := s.task(each.task_id)) and tree.is_under(s, orphan, task_id):
            s.drop_question(question_id)
            s.wake(s.runs[each.run_id])


def receipt(s: State, node: str) -> CancelReceipt:
    """Say what a cancel of a running task, or of the root run, is about to take."""
    return CancelReceipt("accepted", node, len(tree.descendants(s, node)) + 1)


def host_receipt(s: State, task_id: str) -> CancelReceipt:
    """Do as `receipt` for the host, which may also name an ended task for what runs under it."""
    count = len(scope(s, task_id)) if s.task(task_id) else 0
    return CancelReceipt("accepted", task_id, count) if count else _not_found(task_id)


def _not_found(name: str) -> CancelReceipt:
    return CancelReceipt("failed", name, 0, error="task_not_found")


def cancel_child(s: State, node: str, name: str) -> CancelReceipt:
    task = tree.find_child(s, node, name)
    if task is None:
        return _not_found(name)
    accepted = receipt(s, task.id)
    cancel_tree(s, task.id, quiet=True)
    return accepted


def cancel_self(s: State, node: str) -> None:
    if node == s.root_id:
        cancel_session(s, keep_tasks=False)
    else:
        cancel_tree(s, node, quiet=False)


def cancel_session(s: State, *, keep_tasks: bool) -> None:
    """Stop everything, and wake nobody."""
    root = s.root
    _cancel_work(s, [] if keep_tasks else tree.descendants(s, root.id))
    keys = endings.shelve_inputs(s, root, keep_news=keep_tasks)
    if not keep_tasks:
        withdraw_questions(s, root)
    s.held = keep_tasks
    callers.close_span(s, _CANCELLED)
    callers.release_aside(s, [*keys, *(root.compact_for or ()), *s.resumers], _CANCELLED)
    root.compact_for, s.resumers = None, []


def cancel_caller(s: State, key: str) -> None:
    """A caller has gone: withdraw its prompt, or else cancel the work that it waited for."""
    root = s.root
    owns = key in s.resumers or any(each and key in each.keys for each in (root.turn, s.span))
    if owns and s.span is not None:
        newer = [
            task_id
            for task_id in sorted(s.children.get(root.id, ()), key=tree.order)
            if tree.number(task_id) > s.span.earlier_tasks
            and not (task_id in s.tasks and tasks.is_hosts_reminder(s.tasks[task_id]))
        ]
        started = [each for task_id in newer for each in scope(s, task_id)]
        _cancel_work(s, started)
        for task_id in newer:
            _abandon_orphans(s, task_id)
        callers.close_span(s, _CANCELLED)
        return
    withdrawn = False
    for items in root.inbox, root.queue:
        for item in [item for item in items if item.key == key]:
            endings.abort_check(s, item.effect)
            items.remove(item)
            withdrawn = True
    for keys in s.resumers, root.compact_for or [], root.summary.keys if root.summary else []:
        if key in keys:
            keys.remove(key)
    if withdrawn or key in s.callers:
        callers.release_aside(s, [key], _CANCELLED)
    s.wake(root)


def _cancel_work(s: State, task_ids: list[str]) -> None:
    root = s.root
    endings.interrupt(s, root, ErrorKind.CANCELLED, words.CANCELLED)
    cancel_all(s, task_ids, words.CANCELLED)
    halt(s, root, TurnStatus.CANCELLED, ErrorKind.CANCELLED, words.CANCELLED)
    goals.stop(s, GoalStatus.PAUSED, words.CANCELLED)
    goals.forgo_wrap_up(s)
