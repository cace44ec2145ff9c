"""Taking the calls of one reply from held to running: order, policy, checks and retries."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from lash_py._errors import ContextError, FormatError, ProtocolError
from lash_py._values.builtins import Arguments, Builtin, parse
from lash_py._values.messages import ErrorKind, ToolCall
from lash_py._values.rules import Rule
from lash_py._values.session import QuestionKind, ToolRaised
from lash_py._values.spec import Decision, Gate, ToolSpec
from lash_py._values.verdicts import Deny, NeedsApproval, Output
from lash_py.effects import Check
from lash_py.events import Checked, ToolFailed, ToolFinished
from lash_py.jsonio import normalize
from lash_py.machine import (
    builtins,
    goals,
    offers,
    questions,
    quick,
    results,
    retries,
    tasks,
    words,
)
from lash_py.machine.records import Batch, CallState, Holder, Run, Turn, gives_output
from lash_py.machine.state import State
from lash_py.machine.transitions import CallStatus

# Before Python 3.12, naming an enum's member costs as much as a call.
_DENY, _ASK, _CALL_GATE = Decision.DENY, Decision.ASK, Gate.CALL
_RUNNING, _BY_CALL = CallStatus.RUNNING, Holder.CALL


def pump(s: State, run: Run, turn: Turn, batch: Batch) -> None:
    """Admit calls for as long as there is a free slot and a call that may take it."""
    slots = s.agents[run.agent_id].limits.max_parallel_calls
    while turn.batch is batch and len(batch.active) < slots:
        if batch.ready:
            admit(s, run, batch, batch.ready.pop(0))
        elif (index := batch.next) < len(batch.calls) and may_pass(s, run, batch):
            batch.next = index + 1
            if batch.calls[index].result is None:
                admit(s, run, batch, index)
        else:
            return


def may_pass(s: State, run: Run, batch: Batch) -> bool:
    if batch.done >= batch.next:
        return True
    before, call = batch.calls[batch.next - 1], batch.calls[batch.next]
    # A tool that is still being resolved may turn out to be serial.
    if before.result is None and (before.tool is None or before.tool.serial):
        return False
    tool = offers.toolset(s, run).tools.get(call.call.name) or call.tool
    return tool is None or not tool.serial


def admit(s: State, run: Run, batch: Batch, index: int) -> None:
    """Take a call as far as it can go. It comes here again after each check, answer and delay."""
    call = batch.calls[index]
    name = call.call.name
    toolset = offers.toolset(s, run)
    # Until a call has been through here, only its arguments set it apart from its tool's others.
    is_new = call.tool is None and not (call.checked or run.bound_by)
    if is_new and (tool := toolset.direct.get(name)) and _is_readable(call.call):
        call.tool = tool
        return _start(s, run, batch, index, tool)

    spec = s.agents[run.agent_id]
    checked = call.checked == len(s.archive.specs)
    withdrawn = name in s.overrides.get(run.agent_id, ()) and offers.is_withdrawn(s, run, call.call)
    offered = toolset.tools.get(name) or offers.for_script(s, run, call.call)
    tool = call.tool = offered or (call.tool if checked and not withdrawn else None)
    if tool is None and (checked or withdrawn or not offers.may_resolve(spec, call.call)):
        text = offers.unknown(s, run, name)
        return results.settle(s, run, index, text, ErrorKind.UNKNOWN_TOOL)

    builtin = toolset.builtins.get(name)
    is_finish = builtin is not None and builtin.arguments is None
    decision = Decision.ALLOW if is_finish else offers.decide(s, run, name)
    if decision is _DENY:
        text = words.DENIED_BY_POLICY.format(name=name)
        return results.settle(s, run, index, text, ErrorKind.DENIED)

    try:
        readable, values, arguments = _read(s, call.call, tool, builtin)
        values = normalize(values) if is_finish else values
    except (FormatError, ProtocolError) as error:
        template = words.BAD_ARGUMENTS if isinstance(error, FormatError) else words.WRONG_ARGUMENTS
        text = template.format(name=name, problem=error)
        return results.settle(s, run, index, text, ErrorKind.INVALID_ARGUMENTS)

    if tool is not None:  # one that is yet to be resolved may turn out to be strict
        call.call = readable
    must_ask = (
        (decision is _ASK or call.concern is not None)
        and not (call.approved or is_finish)
        and not questions.is_remembered(s, run, readable)
    )
    needs_validating = not builtin and (must_ask or call.edited)
    if tool is None or (not checked and (needs_validating or _wants_check(s, run, tool))):
        return _check(s, run, batch, index, readable, offered=offered is not None)
    if tool.serial and batch.done < index == batch.next - 1:
        call.move(CallStatus.HELD)
        batch.next = index
    elif must_ask:
        questions.ask_about_call(s, run, index, QuestionKind.APPROVAL)
    elif is_finish:
        call.output = call.output or Output(values)
        results.settle(s, run, index, words.FINISHED)
    elif arguments is not None:
        builtins.run_builtin(s, run, index, arguments)
    elif tool.agent_id:
        builtins.run_agent(s, run, index, tool.agent_id, values)
    elif tool.external:
        questions.ask_about_call(s, run, index, QuestionKind.EXTERNAL)
    elif tool.background:
        _start_task(s, run, index, call, tool)
    else:
        if is_new and decision is Decision.ALLOW and name in toolset.tools and not tool.serial:
            toolset.direct[name] = tool
        _start(s, run, batch, index, tool)
    return None


def _is_readable(call: ToolCall) -> bool:
    try:
        call.parse()
    except FormatError:
        return False
    return True


def _read(
    s: State, call: ToolCall, tool: ToolSpec | None, builtin: Builtin | None
) -> tuple[ToolCall, dict[str, Any], Arguments | None]:
    """Parse a call, mended if need be. A driver mends what only its own validation finds."""
    try:
        return _parsed(call, builtin)
    except (FormatError, ProtocolError):
        if (tool and tool.strict) or not s.follows(Rule.MENDS_ARGUMENTS):
            raise
    return _parsed(call.mended(tool.schema if tool else {}), builtin)


def _parsed(
    call: ToolCall, builtin: Builtin | None
) -> tuple[ToolCall, dict[str, Any], Arguments | None]:
    values = call.parse()
    return call, values, parse(builtin.arguments, values) if builtin and builtin.arguments else None


def _wants_check(s: State, run: Run, tool: ToolSpec) -> bool:
    if tool.preflight or _CALL_GATE in s.agents[run.agent_id].gates:
        return True
    return bool(run.bound_by) and any(Gate.CALL in s.agents[each].gates for each in run.bound_by)


def _check(
    s: State, run: Run, batch: Batch, index: int, subject: ToolCall, *, offered: bool
) -> None:
    call = batch.calls[index]
    call.move(CallStatus.CHECKING)
    call.checked, call.concern = len(s.archive.specs), None
    batch.active.append(index)
    check = Check(
        s.next_id(),
        subject,
        run_id=run.id,
        agent_id=run.agent_id,
        turn=run.turns,
        offered=offered,
    )
    call.effect = s.start(check, Holder.CALL, run.id, index)


def _start(s: State, run: Run, batch: Batch, index: int, tool: ToolSpec) -> None:
    call = batch.calls[index]
    call.move(_RUNNING)
    call.started = True
    batch.active.append(index)
    effect = quick.call_tool(
        s.next_id(),
        call.call,
        run_id=run.id,
        agent_id=run.agent_id,
        turn=run.turns,
        attempt=call.attempt,
        max_attempts=tool.retry.attempts if tool.retry else 1,
    )
    call.effect = s.start(effect, _BY_CALL, run.id, index)
    if tool.timeout is not None:
        call.timer = s.start_timer(tool.timeout, Holder.CALL, run.id, index)


def _start_task(s: State, run: Run, index: int, call: CallState, tool: ToolSpec) -> None:
    try:
        task = tasks.start_background(s, run, call.call, tool)
    except ContextError as error:
        results.settle(s, run, index, str(error), ErrorKind.FAILED)
    else:
        goals.note_progress(s)
        results.settle_json(s, run, index, {"task_id": task.id, "status": task.status.value})


def on_checked(s: State, run: Run, index: int, event: Checked) -> None:
    batch = results.batch_of(run)
    call, verdict = batch.calls[index], event.verdict
    if isinstance(verdict, Deny):
        text = _with_nearest(s, run, index, verdict.reason, verdict.kind)
        if verdict.kind is ErrorKind.DENIED:
            text = words.DENIED_BY_HOOK.format(reason=text or words.NO_REASON)
        results.settle(s, run, index, text, verdict.kind)
        return
    results.stop_work(s, batch, index)
    call.tool = call.tool or event.tool
    if event.arguments is not None:
        call.call = evolve(call.call, arguments=event.arguments)
    call.output = event.output if gives_output(call.call.name) else None
    if isinstance(verdict, NeedsApproval):
        call.concern = verdict.reason
    if not call.started:  # or else the crashes were the call's own
        call.crashes = 0
    results.make_ready(s, run, index)


def on_finished(s: State, run: Run, index: int, event: ToolFinished) -> None:
    if event.writes is not None:
        s.write(event.writes)
    goals.note_progress(s)
    results.batch_of(run).calls[index].output = event.output
    results.settle(s, run, index, event.content, None, event.is_json)


def on_failed(s: State, run: Run, index: int, event: ToolFailed) -> None:
    if event.traceback:
        call_id = results.batch_of(run).calls[index].call.id
        s.publish(run, ToolRaised(event.traceback, call_id=call_id))
    if not (event.retryable and _retry(s, run, index, event.retry_after)):
        text = _with_nearest(s, run, index, event.message, event.kind)
        results.settle(s, run, index, text, event.kind)


def _with_nearest(s: State, run: Run, index: int, text: str, kind: ErrorKind) -> str:
    """A driver finds that a tool is unknown, but only the machine knows which ones may run."""
    name = results.batch_of(run).calls[index].call.name
    is_bare = kind is ErrorKind.UNKNOWN_TOOL and text == words.UNKNOWN_TOOL.format(name=name)
    return offers.unknown(s, run, name) if is_bare else text


def on_timer(s: State, run: Run, index: int) -> None:
    call = results.batch_of(run).calls[index]
    if call.status is CallStatus.WAITING:
        builtins.on_wait_timeout(s, run, index)
    elif call.status is CallStatus.BACKOFF:
        call.effect = 0
        call.attempt += 1
        results.make_ready(s, run, index)
    else:
        assert call.tool is not None
        if not (call.tool.repeatable and _retry(s, run, index, None)):
            why = words.TIMED_OUT.format(seconds=call.tool.timeout)
            results.cut_short(s, run, index, ErrorKind.TIMEOUT, why)


def _retry(s: State, run: Run, index: int, hint: float | None) -> bool:
    batch = results.batch_of(run)
    call = batch.calls[index]
    retry = call.tool.retry if call.tool else None
    if retry is None or call.attempt >= retry.attempts:
        return False
    results.stop_work(s, batch, index)
    call.move(CallStatus.BACKOFF)
    call.crashes, call.unstarted = 0, False
    call.effect = s.start_timer(
        retries.backoff(s, retry, call.attempt, hint), Holder.CALL, run.id, index
    )
    return True
