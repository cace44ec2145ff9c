"""Bringing stored tasks into line with the executors that outlived a crash."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve, frozen

from lash_py._values.session import Task, TaskStatus

ORPHANED = "the run was interrupted: the process that ran it ended"
LOST = (
    "the task was interrupted: the process that ran it ended. It may or may not have taken effect"
)


@frozen
class Reconciliation:
    """What `reconcile` makes of a session's tasks.

    - `tasks`: all of them, in id order.
    - `orphaned`: the ids of the delegations that had no executor, and were stopped.
    - `restart`: the ids of the repeatable tasks that had none. They stay running, and must be
      started again.
    - `changed`: whether `tasks` differs from what was stored.
    """

    tasks: tuple[Task, ...]
    orphaned: tuple[str, ...]
    restart: tuple[str, ...]
    changed: bool


def reconcile(stored: Iterable[Task], live: Iterable[Task]) -> Reconciliation:
    """Work out a session's tasks after a restart, for a driver whose executors can outlive it.

    - `stored`: the tasks as the session has them.
    - `live`: the tasks as the executors that are still there report them.

    A task with a live executor takes that one's status, result and error, and one that `stored`
    lacks is added. Of the other running tasks, a delegation is stopped, outside work and a
    repeatable background tool stay running, and the rest fail. A second pass over the result
    changes nothing.
    """
    before = {task.id: task for task in stored}
    executors = {task.id: task for task in live}
    after, orphaned, restart = {}, [], []
    for task_id in sorted(before | executors, key=lambda each: (len(each), each)):
        task = before.get(task_id) or executors[task_id]
        if executor := executors.get(task_id):
            task = evolve(
                task, status=executor.status, result=executor.result, error=executor.error
            )
        elif task.status is not TaskStatus.RUNNING or task.outside:
            pass
        elif task.agent_id is not None:
            task = evolve(task, status=TaskStatus.STOPPED, error=ORPHANED)
            orphaned.append(task_id)
        elif task.repeatable:
            restart.append(task_id)
        else:
            task = evolve(task, status=TaskStatus.FAILED, error=LOST)
        after[task_id] = task
    return Reconciliation(tuple(after.values()), tuple(orphaned), tuple(restart), after != before)
