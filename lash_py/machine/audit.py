"""Checking that a state read from outside hangs together, before the machine relies on it."""

from __future__ import annotations

from lash_py._errors import FormatError
from lash_py.machine.records import Holder
from lash_py.machine.state import State


def audit(s: State) -> None:
    def need(holds: object, what: str) -> None:
        if not holds:
            raise FormatError(f"the session's state is damaged: {what}")

    need(s.archive.specs, "it has no spec")
    need(s.root_id in s.runs and not s.root.task_id, "it has no root run")
    awaited: list[int] = []
    for run_id, run in s.runs.items():
        need(run.id == run_id, f"run {run_id} has another id")
        need({run.agent_id, *run.bound_by} <= s.agents.keys(), f"run {run_id} has no agent")
        need(run is s.root or s.run_at(run.task_id) is run, f"run {run_id} has no task")
        need(run.stale or 0 <= run.offer < len(s.archive.offers), f"run {run_id} has no tools")
        need(run.turn is None or run.task_id or s.span, "a turn has no span")
        awaited += [item.effect for item in (*run.inbox, *run.queue)]
        if summary := run.summary:
            size = len(s.archive.window(run_id).messages)
            need(0 <= summary.position < summary.cut <= size, "a compaction is out of range")
            awaited.append(summary.effect)
        if turn := run.turn:
            awaited += [turn.effect, turn.timer]
        if turn and (batch := turn.batch):
            indexes = [*batch.active, *batch.ready, batch.done, max(0, batch.next - 1)]
            need(all(0 <= i < len(batch.calls) for i in indexes), "a call is out of range")
            awaited += [each for call in batch.calls for each in (call.effect, call.timer)]
    awaited += [each for job in s.jobs.values() for each in (job.effect, job.timer)]
    awaited += [waiter.effect for waiter in s.waiters.values()]
    need(sorted(filter(None, awaited)) == list(s.pending), "its pending effects do not match")
    for work in s.pending.values():
        owners = s.jobs if work.holder is Holder.JOB else s.runs
        need(work.holder is Holder.WAITER or work.owner in owners, "an effect has no owner")
    need(s.jobs.keys() | s.holds.keys() <= s.tasks.keys(), "a task is missing")
    need(all(each.run_id in s.runs for each in s.questions.values()), "a question has no run")

    rooted: set[str] = set()
    for task_id in s.tasks:
        need(s.tasks[task_id].id == task_id, f"task {task_id} has another id")
        path: set[str] = set()
        while task_id not in rooted and (task := s.task(task_id)):
            need(task_id not in path, "its tasks form a cycle")
            path.add(task_id)
            task_id = task.parent
        rooted |= path
