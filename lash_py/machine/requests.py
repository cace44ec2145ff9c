"""What running tools, hooks and tasks ask of the session, model calls included."""

from __future__ import annotations

from itertools import starmap
from typing import Any, assert_never

from attrs import evolve, frozen

from lash_py import requests as r
from lash_py._errors import ContextError
from lash_py._values.history import History
from lash_py._values.messages import AssistantMessage, ErrorKind, ToolCall
from lash_py._values.model import ModelError, ModelRequest, Purpose
from lash_py._values.session import Task, TaskStatus
from lash_py.effects import CallModel, CallTool, Check, Respond
from lash_py.events import Requested
from lash_py.machine import (
    builtins,
    cancel,
    delegation,
    handoff,
    offers,
    refusals,
    reminders,
    results,
    retries,
    revisions,
    spending,
    tasks,
    tree,
    waiters,
)
from lash_py.machine.records import Attempts, Brief, Execution, Holder, Run, Waiter
from lash_py.machine.state import State


@frozen
class Asker:
    """Who asks: its run, its place in the task tree, and its index if it is a running call."""

    run: Run
    node: str
    call: ToolCall | None
    index: int | None = None


def _find(s: State, asker_id: int | str) -> Asker:
    if isinstance(asker_id, str):
        if tasks.is_executing(s, asker_id):
            task = s.tasks[asker_id]
            return Asker(s.run_for(task), task.id, task.call)
    elif pending := s.pending.get(asker_id):
        match pending.effect:
            case CallTool(call=call):
                return Asker(s.runs[pending.owner], s.runs[pending.owner].node, call, pending.slot)
            case Check(subject=subject):
                subject_call = subject if isinstance(subject, ToolCall) else None
                run = waiters.run_of(s, pending)
                return Asker(run, run.node, subject_call)
    raise ContextError(waiters.UNAVAILABLE, waiters.CALLER_ENDED)


def on_requested(s: State, event: Requested) -> None:
    try:
        _serve(s, _find(s, event.id), event)
    except ContextError as error:
        s.out.append(
            Respond(event.id, ticket=event.ticket, error=error.code, message=error.message)
        )


def _serve(s: State, asker: Asker, event: Requested) -> None:
    """Carry out a request. A `ContextError` is raised only before anything has changed."""

    def respond(value: Any) -> None:
        s.out.append(Respond(event.id, value, ticket=event.ticket))

    def wait(request: r.Complete | r.AwaitTask | r.AwaitTurn, task_id: str = "") -> int:
        call_id = asker.call.id if asker.call else ""
        return waiters.add(s, Waiter(event.id, event.ticket, request, task_id, call_id))

    run = asker.run
    match request := event.request:
        case r.Complete():
            if (
                s.has_cost_limit
                and (why := spending.limit_reached(s, run))
                and _is_from_tool(s, event)
            ):
                raise ContextError("budget_spent", f"no model can be called, because {why}")
            number = wait(request)
            s.waiters[number].attempts = Attempts(model=request.model_index)
            complete(s, number)
        case r.OfferTools():
            respond(offers.change(s, run, request))
        case r.Spawn():
            task = tasks.draft(s, run, asker.node, asker.call, request.name)
            task = tasks.add(s, evolve(task, daemon=request.daemon, outside=request.outside))
            respond(task)
            if not task.outside:
                tasks.execute(s, task.id, Execution())
        case r.Schedule():
            respond(reminders.add(s, run, asker.node, asker.call, request))
        case r.AwaitTask():
            found = tree.find_visible(s, asker.node, request.task)
            if found is None:
                raise ContextError("task_not_found", f"the caller has no task {request.task!r}")
            if found.status is TaskStatus.RUNNING:
                wait(request, found.id)
            else:
                tasks.mark_told(run, found)
                respond(found)
        case r.Cancel(child=str(child)):
            respond(cancel.cancel_child(s, asker.node, child))
        case r.Cancel():
            receipt = cancel.receipt(s, asker.node)
            respond(receipt)
            if asker.index is not None:
                results.settle_json(s, run, asker.index, builtins.receipt_data(receipt))
            cancel.cancel_self(s, asker.node)
        case r.StartRun():
            task = _start_run(s, asker, request)
            s.holds[task.id] = event.id
            respond(task)
        case r.PromptRun():
            delegation.give_prompt(s, run, _held(s, event.id, request.task_id), request.prompt)
            respond(None)
        case r.AwaitTurn():
            ended = tree.find_visible(s, asker.node, request.task_id)
            if ended is not None and ended.status is not TaskStatus.RUNNING:
                tasks.mark_told(run, ended)
                respond(tasks.as_result(ended))
            else:
                s.wake(_held(s, event.id, request.task_id))
                wait(request, request.task_id)
        case r.CloseRun():
            if s.holds.get(request.task_id) == event.id:
                waiters.let_go(s, request.task_id)
            respond(None)
        case r.HandOff():
            if asker.index is None:
                raise ContextError("not_in_a_call", "only a running tool call can hand off")
            plan = handoff.plan(s, run, request.agent_id, request.keep)
            respond(plan.run_id)
            s.write(request.writes)
            receipt_data = {"run_id": plan.run_id, "agent_id": plan.agent_id}
            results.settle_json(s, run, asker.index, receipt_data)
            handoff.carry_out(s, run, plan, request.prompt, history=request.history)
        case _:
            assert_never(request)


def _start_run(s: State, asker: Asker, request: r.StartRun) -> Task:
    delegation.check_subagent(s, asker.run, request.agent_id)
    brief = Brief(request.instructions, request.tools)
    return delegation.launch(
        s,
        asker.run,
        asker.node,
        asker.call,
        request.agent_id,
        request.prompt,
        foreground=asker.node == asker.run.node,
        fork_context=request.fork_context,
        name=request.name,
        brief=None if brief == Brief() else brief,
    )


def _held(s: State, asker_id: int | str, task_id: str) -> Run:
    run = s.run_at(task_id)
    if run is None or s.holds.get(task_id) != asker_id:
        raise ContextError("run_closed", f"{task_id!r} is not an open child run of the caller")
    return run


def _is_from_tool(s: State, event: Requested) -> bool:
    """A hook may call a model whatever has been spent, or no answer could pass its guard."""
    return isinstance(event.id, str) or type(s.pending[event.id].effect) is CallTool


def _run_of(s: State, waiter: Waiter) -> Run:
    """Find the asker's run. A task's can change, in a hand-off."""
    return _find(s, waiter.asker).run


def complete(s: State, number: int) -> None:
    """Make an attempt at a direct completion."""
    waiter = s.waiters[number]
    assert isinstance(waiter.request, r.Complete)
    run = _run_of(s, waiter)
    omitted = refusals.planned(s, run, waiter.attempts)
    request = revisions.aside(
        s,
        run,
        waiter.attempts,
        Purpose.COMPLETION,
        instructions=waiter.request.instructions,
        messages=History(starmap(omitted.apply, enumerate(waiter.request.messages))),
        source=waiter.request.source,
        call_id=waiter.call_id,
        inherited=omitted.inherited,
        bare=omitted.bare,
    )
    asking = s.pending[waiter.asker].effect if isinstance(waiter.asker, int) else None
    if isinstance(asking, Check) and isinstance(asking.subject, ModelRequest):
        # The hooks that would see it are those that ask, and they would ask again for ever.
        waiter.effect = s.start(CallModel(s.next_id(), request), Holder.WAITER, run.id, number)
    else:
        waiter.effect = revisions.send_aside(s, run, request, Holder.WAITER, number)


def on_completion_checked(s: State, number: int, outcome: ModelRequest | str) -> None:
    waiter = s.waiters[number]
    run = _run_of(s, waiter)
    if isinstance(outcome, str):
        waiters.refuse(s, number, ErrorKind.DENIED.value, outcome)
    elif outcome.run_id != run.id:  # its task has been handed on, perhaps to other hooks
        complete(s, number)
    else:
        waiter.effect = s.start(CallModel(s.next_id(), outcome), Holder.WAITER, run.id, number)


def on_completed(s: State, number: int, message: AssistantMessage) -> None:
    waiter = s.waiters[number]
    assert isinstance(waiter.request, r.Complete)
    run = _run_of(s, waiter)
    refusals.accept(s, waiter.attempts)
    model = message.model or retries.model_name(s, run.agent_id, waiter.attempts.model)
    spending.count(s, run, waiter.request.source, model, message.usage)
    waiters.respond(s, number, evolve(message, model=model))


def on_completion_failed(s: State, number: int, error: ModelError) -> None:
    waiter = s.waiters[number]
    run = _run_of(s, waiter)
    assert isinstance(waiter.request, r.Complete)
    waiter.crashes = 0
    delay = retries.after_model_error(s, run, waiter.attempts, error)
    messages = waiter.request.messages
    if delay is None and not refusals.climb(s, run, waiter.attempts, error, messages):
        waiters.refuse(s, number, error.kind.value, error.message)
    elif delay:
        waiter.effect = s.start_timer(delay, Holder.WAITER, run.id, number)
    else:
        complete(s, number)
