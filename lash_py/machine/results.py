"""Giving a call its one result, and putting results into the history in call order."""

from __future__ import annotations

from typing import Any

from lash_py._values.messages import (
    Attachment,
    Content,
    ErrorKind,
    Text,
    ToolResult,
    parts_of,
    text_of,
    to_content,
)
from lash_py._values.spec import AgentSpec
from lash_py.jsonio import dumps_text
from lash_py.machine import holding, nesting, quick, waiters, words
from lash_py.machine.records import Batch, CallState, LiveScript, Run
from lash_py.machine.state import State
from lash_py.machine.transitions import CallStatus

_READY, _RUNNING, _DONE = CallStatus.READY, CallStatus.RUNNING, CallStatus.DONE


def batch_of(run: Run) -> Batch:
    assert run.turn is not None and run.turn.batch is not None
    return run.turn.batch


def settle(
    s: State,
    run: Run,
    index: int,
    content: Content,
    error: ErrorKind | None = None,
    is_json: bool = False,
) -> None:
    """Record the result of the run's call number `index`, and stop whatever it still has going."""
    batch = batch_of(run)
    call = batch.calls[index]
    if call.effect or call.timer:
        stop_work(s, batch, index)
    if call.question_id:
        close_question(s, batch, index)
    if call.status is _READY and index in batch.ready:
        batch.ready.remove(index)
    elif call.status is _RUNNING or index in batch.active:
        batch.active.remove(index)
    call.move(_DONE)
    if batch.scripts:
        if call.call.script_id:
            whole = ToolResult(call.call.id, content, error=error, name=call.call.name)
            _hand_to_script(s, run, index, whole, is_json=is_json)
            return
        if script := nesting.at(batch, index):
            content = _end_script(s, run, script, text_of(content), error)

    content, full = _fit(s, content, s.agents[run.agent_id], call)
    call.result = quick.tool_result(
        call.call.id, content, error=error, name=call.call.name, full=full
    )
    s.publish(run, holding.result_as_shown(s, run, call.result) if error else call.result)
    while batch.done < len(batch.calls) and (result := batch.calls[batch.done].result):
        s.archive.add(quick.said(result, run.id))
        batch.done += 1
    s.wake(run)


def _hand_to_script(s: State, run: Run, index: int, result: ToolResult, *, is_json: bool) -> None:
    batch = batch_of(run)
    call = batch.calls[index]
    script = nesting.deliver(s, batch, index, result, is_json=is_json)
    s.publish(run, result)
    s.wake(run)
    # If the script could catch this, an ordinary retry loop would do the thing twice.
    is_live = batch.calls[script.index].status is not CallStatus.DONE
    if is_live and nesting.is_in_doubt(call, result.error):
        text = words.SCRIPT_STOPPED.format(name=result.name, why=result.text)
        settle(s, run, script.index, text, result.error)


def _end_script(s: State, run: Run, script: LiveScript, text: str, error: ErrorKind | None) -> str:
    """End a script's open calls, and give all that its result is to say."""
    batch = batch_of(run)
    cut_off = [batch.calls[index].call.id for index in script.open]
    kind = ErrorKind.INTERRUPTED if error is ErrorKind.INTERRUPTED else ErrorKind.CANCELLED
    for index in script.open[:]:
        cut_short(s, run, index, kind, words.SCRIPT_ENDED)
    nesting.remove(s, batch, script)
    script_id = batch.calls[script.index].call.id
    return nesting.account(s, run, script_id, text, cut_off, failed=error is not None)


def settle_json(s: State, run: Run, index: int, value: Any) -> None:
    settle(s, run, index, dumps_text(value), is_json=True)


def stop_work(s: State, batch: Batch, index: int) -> None:
    call = batch.calls[index]
    if call.timer:
        s.abort(call.timer)
    if cut_off := call.effect in s.pending:
        s.abort(call.effect)
    if s.waiters or s.holds:
        waiters.release(s, call.effect, cut_off=cut_off)
    call.effect = call.timer = 0


def close_question(s: State, batch: Batch, index: int) -> None:
    call = batch.calls[index]
    s.abort(s.drop_question(call.question_id).alarm)
    call.question_id = ""
    batch.asking -= 1


def make_ready(s: State, run: Run, index: int) -> None:
    """Have a call admitted again as soon as a slot is free."""
    batch = batch_of(run)
    batch.calls[index].move(CallStatus.READY)
    if index in batch.active:
        batch.active.remove(index)
    batch.ready.append(index)
    s.wake(run)


def cut_short(s: State, run: Run, index: int, error: ErrorKind, why: str) -> None:
    """Give a call that will not finish a result that says whether it may have taken effect."""
    call = batch_of(run).calls[index]
    if call.awaits and call.delegates:
        s.doomed.append(call.awaits)
    template = words.MAY_HAVE_RUN if call.started else words.NOT_STARTED
    settle(s, run, index, template.format(why=why), error)


def _fit(
    s: State, content: Content, spec: AgentSpec, call: CallState
) -> tuple[Content, Attachment | None]:
    if type(content) is str and content.isascii() and len(content) <= spec.limits.max_result_bytes:
        return content, None
    content = to_content(content)
    text = text_of(content)
    clipped = clip(text, spec.limits.max_result_bytes)
    if clipped is text:
        return content, None
    data = text.encode("utf-8", "surrogatepass")
    if spec.reads_results:
        clipped = _clip_for_reader(data, spec.limits.max_result_bytes, call.call.id)
    full = Attachment.of(data, "text/plain")
    s.blobs[full.sha256] = data
    others = [part for part in parts_of(content) if not isinstance(part, Text)]
    return to_content((clipped, *others)), full


def _clip_for_reader(data: bytes, limit: int, call_id: str) -> str:
    room = limit - len(words.READ_THE_REST.format(id=call_id, offset=limit))
    head, rest = _cut(data, max(room, limit // 2))
    return head + rest + words.READ_THE_REST.format(id=call_id, offset=len(head.encode()))


def clip(text: str, limit: int) -> str:
    """Keep the start and the end of a text of over `limit` bytes, and say how much was cut."""
    if len(text) * 4 <= limit or len(data := text.encode("utf-8", "surrogatepass")) <= limit:
        return text
    return "".join(_cut(data, limit))


def _cut(data: bytes, limit: int) -> tuple[str, str]:
    """Give the start that is kept, and apart from it the marker with the end."""
    # The marker counts towards the limit, unless the limit is too small to leave room for it.
    half = max(limit - len(words.CLIPPED.format(cut=len(data), size=len(data))), limit // 2) // 2
    head = data[:half].decode(errors="ignore")
    tail = data[len(data) - half :].decode(errors="ignore")
    cut = len(data) - len(head.encode()) - len(tail.encode())
    return head, words.CLIPPED.format(cut=cut, size=len(data)) + tail
