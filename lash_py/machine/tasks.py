"""The life of one task: its start, its attempts, its end, and who is told."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from lash_py._errors import ContextError
from lash_py._values.messages import ErrorKind, Notice, NoticeKind, ToolCall
from lash_py._values.session import Progress, Task, TaskStatus, ToolRaised, TurnResult, TurnStatus
from lash_py._values.spec import ToolSpec
from lash_py._values.times import spell
from lash_py.effects import CancelTask, SpawnTask, UpdateTask
from lash_py.events import TaskFailed, TaskFinished, TaskReported, ToolProgressed
from lash_py.jsonio import dumps_text
from lash_py.machine import holding, results, retries, tree, waiters, words
from lash_py.machine.records import Execution, Holder, Input, Run, Urgency
from lash_py.machine.state import State
from lash_py.machine.transitions import TASKS
from lash_py.requests import AwaitTask, AwaitTurn

RESERVED_NAMES = ("self", "parent", "all")


def check_room(s: State, parent: str, name: str | None) -> None:
    limit = s.spec.limits.max_tasks
    if len(s.tasks) >= limit:
        raise ContextError("too_many_tasks", f"{limit} tasks are running, which is the limit")
    if name is None:
        return
    if not name.strip() or name in RESERVED_NAMES:
        raise ContextError("invalid_name", f"{name!r} is reserved or empty; pick another name")
    if any(s.tasks[each].name == name for each in s.children.get(parent, ()) if each in s.tasks):
        raise ContextError("name_taken", f"a running sibling is named {name!r}")


def draft(s: State, run: Run, parent: str, call: ToolCall | None, name: str | None) -> Task:
    """Give a new task its id, or raise `ContextError` if there can be none. `add` starts it."""
    check_room(s, parent, name)
    s.task_count += 1
    return Task(
        f"t{s.task_count}",
        name=name,
        parent=parent,
        owner=run.node,
        call=call,
        turn=run.turns,
        created_at=s.now,
    )


def add(s: State, task: Task) -> Task:
    if not task.daemon and (owner := s.run_at(task.owner)):
        owner.busy += 1
    task = save(s, task)
    tree.link(s, task)
    return task


def save(s: State, task: Task) -> Task:
    task = evolve(task, updated_at=s.now)
    if task.status is TaskStatus.RUNNING:
        s.tasks[task.id] = task
    else:
        s.tasks.pop(task.id, None)
        s.archive.add(task)
    s.out.append(UpdateTask(task))
    s.publish(s.run_for(task), task)
    return task


def start_background(s: State, run: Run, call: ToolCall, tool: ToolSpec) -> Task:
    task = draft(s, run, run.node, call, None)
    task = add(s, evolve(task, background=True, daemon=tool.daemon, repeatable=tool.repeatable))
    execute(s, task.id, Execution(timeout=tool.timeout, retry=tool.retry))
    return task


def execute(s: State, task_id: str, execution: Execution) -> None:
    """Have the driver make an attempt at a task."""
    task = s.tasks[task_id]
    run = s.run_for(task)
    s.jobs[task_id] = execution
    s.next_id()
    most = execution.retry.attempts if execution.retry else 1
    spawn = SpawnTask(
        task, run_id=run.id, agent_id=run.agent_id, attempt=execution.attempt, max_attempts=most
    )
    execution.effect = s.start(spawn, Holder.EXECUTION, task_id)
    if execution.timeout is not None:
        execution.timer = s.start_timer(execution.timeout, Holder.EXECUTION, task_id)


def is_executing(s: State, task_id: str) -> bool:
    """Say whether a driver or the world outside is at work on a task just now."""
    if execution := s.jobs.get(task_id):
        pending = s.pending.get(execution.effect)
        return pending is not None and isinstance(pending.effect, SpawnTask)
    return task_id in s.tasks and s.tasks[task_id].outside


def _end_attempt(s: State, task_id: str, *, cut_off: bool) -> None:
    if is_executing(s, task_id):
        if cut_off:
            s.out.append(CancelTask(task_id))
        if task_id in s.jobs:
            del s.pending[s.jobs[task_id].effect]
    if execution := s.jobs.get(task_id):
        s.abort(execution.effect)
        s.abort(execution.timer)
        execution.effect = execution.timer = 0
    waiters.release(s, task_id, cut_off=cut_off)


def on_finished(s: State, event: TaskFinished) -> None:
    s.write(event.writes)
    end(s, event.task_id, TaskStatus.COMPLETED, result=event.result)


def on_failed(s: State, event: TaskFailed) -> None:
    if event.traceback:
        owner = s.run_for(s.tasks[event.task_id])
        s.publish(owner, ToolRaised(event.traceback, task_id=event.task_id))
    _end_attempt(s, event.task_id, cut_off=False)
    if not (event.retryable and _retry(s, event.task_id, event.retry_after)):
        end(s, event.task_id, TaskStatus.FAILED, error=event.message, in_doubt=event.in_doubt)


def on_timer(s: State, task_id: str, timer_id: int) -> None:
    execution = s.jobs[task_id]
    if timer_id == execution.effect:
        execution.attempt += 1
        execute(s, task_id, execution)
        return
    _end_attempt(s, task_id, cut_off=True)
    if not (s.tasks[task_id].repeatable and _retry(s, task_id, None)):
        why = words.TIMED_OUT.format(seconds=execution.timeout)
        end(s, task_id, TaskStatus.FAILED, error=words.MAY_HAVE_RUN.format(why=why), in_doubt=True)


def _retry(s: State, task_id: str, hint: float | None) -> bool:
    execution = s.jobs.get(task_id)
    if (
        execution is None
        or execution.retry is None
        or execution.attempt >= execution.retry.attempts
    ):
        return False
    execution.crashes, execution.unstarted = 0, False
    execution.effect = s.start_timer(
        retries.backoff(s, execution.retry, execution.attempt, hint), Holder.EXECUTION, task_id
    )
    return True


def on_reported(s: State, event: TaskReported) -> None:
    s.progress.pop(event.task_id, None)
    task = save(s, evolve(s.tasks[event.task_id], progress=event.text))
    if event.notify and (owner := s.run_at(task.owner)):
        data = _fence(s, owner, {"task_id": task.id, "report": event.text})
        text = words.TASK_REPORTED.format(label=label(task), data=data)
        s.tell(owner, text, NoticeKind.TASK, Urgency.WAKE)


def end(
    s: State,
    task_id: str,
    status: TaskStatus,
    *,
    result: Any = None,
    error: str | None = None,
    in_doubt: bool = False,
    quiet: bool = False,
) -> None:
    """End a running task. Its owner hears of it once: from a wait, or else from a notice."""
    task = s.tasks[task_id]
    assert status in TASKS[task.status], (task.status, status)
    _end_attempt(s, task_id, cut_off=status in (TaskStatus.CANCELLED, TaskStatus.STOPPED))
    s.jobs.pop(task_id, None)
    s.progress.pop(task_id, None)
    s.holds.pop(task_id, None)
    # Only a script's task is marked, so journals from before there were scripts replay as they ran.
    if in_doubt and task.call and task.call.script_id:
        task = evolve(task, in_doubt=True)
    task = save(s, evolve(task, status=status, result=result, error=error, ended_at=s.now))
    tree.unlink(s, task)

    for number in waiters.on_task(s, task_id, AwaitTask):
        quiet |= waiters.owner_of(s, number) == task.owner
        waiters.respond(s, number, task)
    for number in waiters.on_task(s, task_id, AwaitTurn):
        waiters.respond(s, number, as_result(task))
        quiet = True
    owner = s.run_at(task.owner)
    if owner is None:
        return
    owner.busy -= not task.daemon
    s.wake(owner)
    if owner.turn and (batch := owner.turn.batch):
        for index in [i for i in batch.active if batch.calls[i].awaits == task_id]:
            if index in batch.active:  # one outcome may stop a script, and so end its other waits
                _give_outcome(s, owner, index, task)
            quiet = True
    if not quiet:
        notify(s, owner, task)


def _give_outcome(s: State, run: Run, index: int, task: Task) -> None:
    """Answer a call that waited for a task. An agent that is a tool gives just its answer."""
    call, answer = results.batch_of(run).calls[index], task.result
    if doubt := doubt_of_script(call.call, task):
        results.settle(s, run, index, doubt, ErrorKind.INTERRUPTED)
    elif not (call.tool and call.tool.agent_id):
        results.settle_json(s, run, index, run_report(s, task) if call.delegates else report(task))
    elif task.error or task.status is not TaskStatus.COMPLETED:
        text = words.AGENT_UNFINISHED.format(name=task.agent_id, why=task.error or task.status)
        text += words.AGENT_SO_FAR.format(text=answer) if answer and isinstance(answer, str) else ""
        results.settle(s, run, index, text, ErrorKind.FAILED)
    elif isinstance(answer, str):
        results.settle(s, run, index, answer)
    else:
        results.settle_json(s, run, index, answer)


def doubt_of_script(wait: ToolCall, task: Task) -> str:
    """Give the error for a script's wait, if its own task failed but may have taken effect.

    If it could read that outcome, a loop that starts the work until it completes would do it twice.
    """
    if not (wait.script_id and task.call and task.call.script_id == wait.script_id):
        return ""
    if task.repeatable or not task.in_doubt:
        return ""
    return words.TASK_IN_DOUBT.format(id=task.id, error=task.error)


def notify(s: State, owner: Run, task: Task) -> None:
    """Tell a run that a task of its own has ended."""
    if task.reminder is not None and task.status is TaskStatus.COMPLETED:
        remind(s, owner, task)
        return
    data = _fence(s, owner, run_report(s, task) if task.agent_id else report(task))
    text = words.TASK_ENDED.format(label=label(task), status=task.status, data=data)
    s.tell(owner, text, NoticeKind.TASK, Urgency.WAKE, task_id=task.id)


def remind(s: State, owner: Run, task: Task, next_due: float | None = None) -> None:
    """Tell a run that a reminder is due, in place of an earlier notice of it that is unread."""
    text = words.REMINDER_DUE.format(id=task.id, due=spell(task.due_at or 0.0), now=spell(s.now))
    text += "" if next_due is None else words.REMINDER_REPEATS.format(next=spell(next_due))
    source = words.HOSTS_REMINDER if is_hosts_reminder(task) else words.OWN_REMINDER
    data = words.as_data("reminder", task.reminder)
    notice = Notice(f"{text} {source}\n{data}", kind=NoticeKind.TASK)
    owner.inbox = [item for item in owner.inbox if item.reminder_id != task.id]
    ended = task.id if next_due is None else ""
    owner.inbox.append(Input(notice, task_id=ended, reminder_id=task.id))
    s.wake(owner)


def is_hosts_reminder(task: Task) -> bool:
    """Say whether a task is a reminder that the application set, and no call of a model's."""
    return task.reminder is not None and task.call is None


def only_waits_for_a_time(s: State, task: Task) -> bool:
    """Say whether a task is a reminder, or a delegation with only reminders left under it."""
    if not s.alarms:
        return False
    work = [task, *(s.tasks[task_id] for task_id in tree.descendants(s, task.id))]
    return any(each.reminder is not None for each in work) and all(
        not (run.turn or run.queue or run.summary)
        if (run := s.run_at(each.id))
        else each.reminder is not None
        for each in work
    )


def schedule_of(task: Task) -> dict[str, Any]:
    """Give what a model is shown of a reminder, beyond what it is of any task."""
    if task.due_at is None:
        return {}
    return {"reminder": task.reminder, "due_at": spell(task.due_at), "every": task.every}


def restate(s: State, run: Run) -> None:
    """Tell a run of the running tasks that are no longer in its history."""
    below = (s.tasks[task_id] for task_id in tree.descendants(s, run.node))
    if running := [task for task in below if task.owner == run.node]:
        listed = [{"task": label(task), "name": task.name, **schedule_of(task)} for task in running]
        text = words.LIVE_TASKS.format(data=words.as_data("tasks", listed))
        s.tell(run, text, NoticeKind.TASK, Urgency.QUIET)


def mark_told(run: Run, task: Task) -> None:
    """The run has read a task's outcome for itself, so it needs no notice of it."""
    run.inbox = [item for item in run.inbox if item.task_id != task.id]


def _fence(s: State, owner: Run, report: dict[str, Any]) -> str:
    limit = s.agents[owner.agent_id].limits.max_result_bytes
    fitted = {}
    for key, value in report.items():
        text = value if isinstance(value, str) else dumps_text(value)
        fitted[key] = value if (clipped := results.clip(text, limit)) is text else clipped
    return words.as_data("task_output", fitted)


def label(task: Task) -> str:
    kind = task.agent_id or (task.call.name if task.background and task.call else None)
    kind = "reminder" if task.reminder is not None else kind
    return f"{task.id} ({kind})" if kind else task.id


def with_progress(s: State, task: Task) -> Task:
    """Store a task's latest transient progress, because a decision is about to depend on it."""
    text = s.progress.pop(task.id, None)
    if text is None:
        return task
    s.relied_on.append(ToolProgressed(task.id, Progress(text)))
    return save(s, evolve(task, progress=text))


def report(task: Task) -> dict[str, Any]:
    return {
        "task_id": task.id,
        "name": task.name,
        "status": task.status.value,
        "result": task.result,
        "error": task.error,
        "progress": task.progress or None,
        **schedule_of(task),
    }


def run_report(s: State, task: Task) -> dict[str, Any]:
    run = s.run_at(task.id)
    return {
        "run_id": task.id,
        "agent_id": task.agent_id,
        "status": task.status.value,
        "assistant": latest_answer(s, run) if run else task.result,
        "error": task.error,
    }


def latest_answer(s: State, run: Run) -> Any:
    if text := holding.text_of(s, run):
        return text
    if run.last is None:
        return None
    return run.last.text if run.last.output is None else run.last.output


def as_result(task: Task) -> TurnResult[Any]:
    """Describe a delegation that has ended to a tool that awaits its turn."""
    statuses = {TaskStatus.COMPLETED: TurnStatus.COMPLETED, TaskStatus.FAILED: TurnStatus.FAILED}
    text, output = (task.result, None) if isinstance(task.result, str) else ("", task.result)
    status = statuses.get(task.status, TurnStatus.CANCELLED)
    return TurnResult(status, text=text, output=output, exact=task.exact, reason=task.error or "")
