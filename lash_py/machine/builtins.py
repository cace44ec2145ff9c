"""The tools that the machine answers itself."""

from __future__ import annotations

from typing import Any

from attrs import asdict, evolve

from lash_py._errors import ContextError, GoalError
from lash_py._values import builtins as a
from lash_py._values.messages import ErrorKind, NoticeKind
from lash_py._values.session import CancelReceipt, GoalStatus, Task, TaskStatus
from lash_py._values.spec import shown_subagents
from lash_py.jsonio import dumps_text
from lash_py.machine import (
    cancel,
    delegation,
    goals,
    handoff,
    nesting,
    reminders,
    results,
    tasks,
    tree,
    words,
)
from lash_py.machine.records import Holder, Run, Turn, Urgency
from lash_py.machine.state import State
from lash_py.machine.transitions import CallStatus

LISTED_ENDED_TASKS = 20


def run_builtin(s: State, run: Run, index: int, arguments: a.Arguments) -> None:
    call = results.batch_of(run).calls[index]
    # To stop a sub-agent that its own script waits for ends that script, and this call with it.
    call.started |= bool(call.call.script_id) and isinstance(arguments, a.CancelTask | a.AgentStop)
    try:
        value = _answer(s, run, index, arguments)
        if value is not None and call.status is not CallStatus.DONE:
            results.settle_json(s, run, index, value)
    except (ContextError, GoalError) as error:
        results.settle(s, run, index, str(error), ErrorKind.FAILED)


def run_agent(s: State, run: Run, index: int, agent_id: str, values: dict[str, Any]) -> None:
    """Start the run that a tool stands for. Its prompt is `prompt`, or else all the arguments."""
    call = results.batch_of(run).calls[index]
    is_text = values.keys() == {"prompt"} and isinstance(values["prompt"], str)
    prompt = values["prompt"] if is_text else dumps_text(values)
    try:
        delegation.check_subagent(s, run, agent_id)
        task = delegation.launch(
            s, run, run.node, call.call, agent_id, prompt, foreground=True, fork_context=False
        )
    except ContextError as error:
        results.settle(s, run, index, str(error), ErrorKind.FAILED)
    else:
        call.started = True
        _wait(run, index, task)


def _answer(s: State, run: Run, index: int, arguments: a.Arguments) -> dict[str, Any] | None:
    """Give the call's result, or None if it has been settled or now waits."""
    turn = run.turn
    assert turn is not None
    match arguments:
        case a.ListTasks():
            ended = tree.ended_children(s, run.node, LISTED_ENDED_TASKS)
            running = [s.tasks[task_id] for task_id in tree.descendants(s, run.node)]
            return {"tasks": [_listing(s, task) for task in (*reversed(ended), *running)]}
        case a.WaitTask():
            return _wait_task(s, run, index, arguments)
        case a.CancelTask(target=a.CancelTarget(relation="child", name=str(name))):
            return receipt_data(cancel.cancel_child(s, run.node, name))
        case a.CancelTask():
            results.settle_json(s, run, index, receipt_data(cancel.receipt(s, run.node)))
            cancel.cancel_self(s, run.node)
            return None
        case a.SendMessage():
            return _send_message(s, run, arguments)
        case a.AgentRun():
            return _agent_run(s, run, index, arguments)
        case a.AgentStop(run_id=run_id):
            if _own_delegation(s, run, run_id).status is TaskStatus.RUNNING:
                cancel.stop_tree(s, run_id, words.STOPPED, quiet=True)
            return _read_run(s, run, _own_delegation(s, run, run_id))
        case a.AgentOutput(run_id=run_id):
            return _read_run(s, run, _own_delegation(s, run, run_id))
        case a.ContinueAs():
            plan = handoff.plan(s, run, arguments.agent_id, arguments.keep, by_model=True)
            results.settle_json(s, run, index, {"run_id": plan.run_id, "agent_id": plan.agent_id})
            history = isinstance(arguments, a.ContinueWithHistory) and arguments.history
            handoff.carry_out(s, run, plan, arguments.prompt, history=history)
            return None
        case a.SetReminder():
            return reminders.add_for_model(
                s, run, results.batch_of(run).calls[index].call, arguments
            )
        case a.RunScript(code=code):
            nesting.begin(s, run, results.batch_of(run), index, code)
            return None
        case a.CreateGoal(objective=objective):
            if s.goal is not None and s.goal.status is not GoalStatus.COMPLETE:
                raise GoalError(words.GOAL_EXISTS)
            goals.create(s, goals.check_objective(objective), None)
        case a.UpdateGoal(status=status):
            _update_goal(s, turn, GoalStatus(status))
    # `get_goal` comes straight here, and the two that change the goal give it too.
    return goals.report(s, turn)


def receipt_data(receipt: CancelReceipt) -> dict[str, Any]:
    return asdict(receipt, filter=lambda _, value: value is not None)


def _listing(s: State, task: Task) -> dict[str, Any]:
    task = tasks.with_progress(s, task)
    return {
        "task_id": task.id,
        "name": task.name,
        "parent": task.parent,
        "agent_id": task.agent_id,
        "tool": task.call.name if task.call else None,
        "status": task.status.value,
        "progress": task.progress or None,
        **tasks.schedule_of(task),
    }


def _wait(run: Run, index: int, task: Task) -> None:
    batch = results.batch_of(run)
    batch.calls[index].move(CallStatus.WAITING)
    batch.calls[index].awaits = task.id
    batch.active.append(index)


def _wait_task(s: State, run: Run, index: int, arguments: a.WaitTask) -> dict[str, Any] | None:
    task = tree.find_visible(s, run.node, arguments.task_id)
    if task is None or task.owner != run.node:
        raise ContextError("task_not_found", "you have no such task; `list_tasks` shows yours")
    if task.status is not TaskStatus.RUNNING or not arguments.timeout:
        tasks.mark_told(run, task)
        if doubt := tasks.doubt_of_script(results.batch_of(run).calls[index].call, task):
            results.settle(s, run, index, doubt, ErrorKind.INTERRUPTED)
            return None
        return tasks.report(tasks.with_progress(s, task))
    if task.every is not None:
        raise ContextError("never_ends", words.NEVER_ENDS)
    _wait(run, index, task)
    if task.reminder is None:
        timer = s.start_timer(arguments.timeout, Holder.CALL, run.id, index)
    else:  # nothing is at work, so the session can rest
        timer = s.start_alarm(s.now + arguments.timeout, Holder.CALL, run.id, index)
    results.batch_of(run).calls[index].timer = timer
    return None


def on_wait_timeout(s: State, run: Run, index: int) -> None:
    task = tasks.with_progress(s, s.tasks[results.batch_of(run).calls[index].awaits])
    results.settle_json(s, run, index, tasks.report(task) | {"timed_out": True})


def _send_message(s: State, run: Run, arguments: a.SendMessage) -> dict[str, Any]:
    s.message_count += 1
    if arguments.target.relation == "parent":
        target = s.run_at(s.tasks[run.task_id].owner) if run.task_id else None
        sender, error = f"your sub-agent {run.agent_id} (run {run.node})", "no_parent"
    else:
        task = tree.find_child(s, run.node, arguments.target.name or "")
        target = s.run_at(task.id) if task else None
        sender, error = "your parent", "not_an_agent" if task else "task_not_found"
    if target is None:
        return {"message_id": f"m{s.message_count}", "status": "failed", "error": error}
    data = words.as_data("message", arguments.message)
    urgency = Urgency.WAKE if arguments.target.relation == "parent" else Urgency.STEER
    s.tell(
        target, words.AGENT_MESSAGE.format(sender=sender, data=data), NoticeKind.MESSAGE, urgency
    )
    return {"message_id": f"m{s.message_count}", "status": "accepted", "error": None}


def _own_delegation(s: State, run: Run, run_id: str) -> Task:
    task = s.task(run_id)
    if task is None or task.agent_id is None or task.owner != run.node:
        raise ContextError("run_not_found", f"{run_id!r} is not a run that you started")
    return task


def _read_run(s: State, run: Run, task: Task) -> dict[str, Any]:
    tasks.mark_told(run, task)
    return tasks.run_report(s, task)


def _agent_run(s: State, run: Run, index: int, arguments: a.AgentRun) -> dict[str, Any] | None:
    call = results.batch_of(run).calls[index]
    foreground = not arguments.background
    if arguments.run_id:
        task = _own_delegation(s, run, arguments.run_id)
        if not delegation.can_resume(s, task):
            return _read_run(s, run, task)
        task = delegation.resume(s, run, task, arguments.prompt, foreground=foreground)
    else:
        names = [each.name for each in shown_subagents(s.agents[run.agent_id])]
        if arguments.agent_id not in names:
            problem = f"no agent {arguments.agent_id!r}; there are {', '.join(names)}"
            raise ContextError("unknown_agent", problem)
        task = delegation.launch(
            s,
            run,
            run.node,
            call.call,
            arguments.agent_id or "",
            arguments.prompt or "",
            foreground=foreground,
            fork_context=arguments.fork_context,
        )
    if not foreground:
        return tasks.run_report(s, task)
    call.started = True
    _wait(run, index, task)
    return None


def _update_goal(s: State, turn: Turn, status: GoalStatus) -> None:
    if s.goal is None:
        raise GoalError(words.NO_GOAL)
    if turn.goal_seen != s.goal_revision:
        raise GoalError(words.GOAL_UNSEEN)
    goals.check_move(s.goal, status)
    if status is not s.goal.status:
        reason = "the agent cannot go on alone" if status is GoalStatus.BLOCKED else ""
        goals.save(s, evolve(s.goal, status=status, reason=reason))
