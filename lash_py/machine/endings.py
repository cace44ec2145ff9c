"""Ending a turn, and stopping what it has in flight."""

from __future__ import annotations

from typing import Any

from lash_py._values.messages import AssistantMessage, ErrorKind, Finish, Text, UserMessage
from lash_py._values.model import Delta, ModelError
from lash_py._values.session import TurnResult, TurnStatus
from lash_py._values.spec import Gate
from lash_py.events import ModelStreamed
from lash_py.machine import callers, goals, holding, results, spending, waiters
from lash_py.machine.records import Input, Run, Urgency
from lash_py.machine.state import State


def interrupt(s: State, run: Run, kind: ErrorKind, why: str) -> None:
    """Abort a run's work, keeping its streamed text and giving each open call a result."""
    if (summary := run.summary) is not None:
        spending.count_unfinished(s, summary.effect)
        abort_check(s, summary.effect)
        run.summary = None
        callers.release_aside(s, summary.keys, TurnResult(TurnStatus.CANCELLED, reason=why))
    turn = run.turn
    if turn is None:
        return
    if (text := "".join(s.streamed.get(turn.effect, ()))) and not holding.holds(s, run):
        s.relied_on.append(ModelStreamed(turn.effect, Delta(text), so_far=True))
        partial = AssistantMessage((Text(text),), finish=Finish.CANCELLED)
        turn.text, turn.finish = partial.text, partial.finish
        s.say(run, partial)
    spending.count_unfinished(s, turn.effect)
    abort_check(s, turn.effect)
    turn.effect = 0
    if (batch := turn.batch) is not None:
        batch.ready.clear()
        while batch.done < len(batch.calls):
            results.cut_short(s, run, batch.done, kind, why)
        turn.batch = None


def abort_check(s: State, effect_id: int) -> None:
    """Abort an effect that, being a `Check`, may have hooks with requests open."""
    s.abort(effect_id)
    waiters.release(s, effect_id, cut_off=True)


def end_turn(
    s: State,
    run: Run,
    status: TurnStatus,
    *,
    reason: str = "",
    error: ModelError | None = None,
    denied_by: Gate | None = None,
) -> None:
    """End a turn that has nothing in flight. The loop decides when its callers return."""
    turn = run.turn
    assert turn is not None and turn.batch is None and not turn.effect
    s.abort(turn.timer)
    if holding.is_unpassed(s, run):
        turn.text, turn.output = "", None
    output = None if status is TurnStatus.CANCELLED else turn.output
    result: TurnResult[Any] = TurnResult(
        status,
        text=turn.text,
        output=output.value if output else None,
        exact=output.exact if output else None,
        usage=spending.of_turn(turn),
        questions=() if run.task_id else s.open_questions(),
        finish=turn.finish,
        reason=reason,
        error=error,
        denied_by=denied_by,
    )
    if run.task_id:
        run.last = result
    else:
        goals.after_turn(s, turn, result)
        callers.note_turn(s, turn, result)
        if turn.inputs and status is not TurnStatus.COMPLETED:
            s.retry_inputs = turn.inputs
    run.turn = None
    s.publish(run, result)
    # A steering prompt that came too late to join gets a turn of its own.
    if late := [item for item in run.inbox if _is_steering_prompt(item)]:
        run.inbox = [item for item in run.inbox if not _is_steering_prompt(item)]
        run.queue.extendleft(reversed(late))
    s.wake(run)


def _is_steering_prompt(item: Input) -> bool:
    return item.urgency is not Urgency.QUIET and isinstance(item.message, UserMessage)


def shelve_inputs(s: State, run: Run, *, keep_news: bool) -> list[str]:
    """Put what a run has not read into its history, with no turn, and give the prompts' keys.

    A prompt that the hooks have not seen waits instead, to be screened before the next model
    call. With `keep_news`, so do the notices of tasks.
    """
    items, keys = [*run.inbox, *run.queue], []
    run.inbox = []
    run.queue.clear()
    blocked = False
    for item in items:
        abort_check(s, item.effect)
        keys += [] if item.key is None else [item.key]
        item.effect, item.key = 0, None
        is_prompt = isinstance(item.message, UserMessage)
        blocked |= not item.screened
        if keep_news and not is_prompt and item.urgency is Urgency.WAKE:
            run.inbox.append(item)
        elif blocked:
            item.urgency = Urgency.QUIET
            run.inbox.append(item)
        else:
            s.deliver(run, item)
    return keys
