"""Routing each answer to the record that waits for its effect."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from lash_py import events
from lash_py._errors import ProtocolError
from lash_py._values.messages import AssistantMessage, ErrorKind
from lash_py._values.model import Delta, DeltaKind, ModelRequest
from lash_py._values.session import TurnStatus
from lash_py._values.spec import Gate
from lash_py._values.verdicts import Deny, NeedsApproval
from lash_py.effects import CallModel, CallTool, Check, RunScript, StartTimer
from lash_py.machine import (
    beginnings,
    calls,
    cancel,
    compaction,
    guards,
    holding,
    marking,
    outputs,
    questions,
    reminders,
    replies,
    requests,
    revisions,
    scripts,
    spending,
    tasks,
    waiters,
    words,
)
from lash_py.machine.records import Alarm, Holder, Pending, Run
from lash_py.machine.state import State

ANSWERS: dict[type, tuple[type, ...]] = {
    events.ModelStreamed: (CallModel,),
    events.ModelReplied: (CallModel,),
    events.ModelFailed: (CallModel,),
    events.ToolProgressed: (CallTool, Check),
    events.ToolFinished: (CallTool,),
    events.ToolFailed: (CallTool,),
    events.Checked: (Check,),
    events.ScriptRan: (RunScript,),
    events.TimerFired: (StartTimer,),
    events.Requested: (CallTool, Check),
}

# An answer to an effect of this kind needs no further check.
_USUALLY = {kind: effects[0] for kind, effects in ANSWERS.items() if kind is not events.Checked}

# Before Python 3.12, naming an enum's member costs as much as a call.
_TURN, _WAITER, _ANSWER = Holder.TURN, Holder.WAITER, DeltaKind.ANSWER


def check(s: State, event: Any) -> None:
    """Refuse an answer to an effect that never was, or that is of another kind."""
    effect_id, kind = event.id, type(event)
    pending = s.pending.get(effect_id) if type(effect_id) is int else None
    if pending is not None and type(pending.effect) is _USUALLY.get(kind):
        return
    if type(effect_id) is str and kind in (events.ToolProgressed, events.Requested):
        if s.task(effect_id) is None:
            raise ProtocolError(f"{kind.__name__} names {effect_id!r}, which is no task")
        return
    if type(effect_id) is not int or not 0 < effect_id <= s.effect_count:
        raise ProtocolError(f"{kind.__name__} names {effect_id!r}, which no effect has had")
    if pending is None:
        return
    if type(pending.effect) not in ANSWERS[kind]:
        raise ProtocolError(f"{kind.__name__} cannot answer a {type(pending.effect).__name__}")
    asks = kind is events.Checked and isinstance(event.verdict, NeedsApproval)
    if asks and pending.holder is not Holder.CALL:
        raise ProtocolError("only a call can need approval; allow or deny a prompt or an answer")


def on_streamed(s: State, event: events.ModelStreamed) -> None:
    if event.usage is not None:
        spending.note_so_far(s, event)
        return
    pending = s.pending[event.id]
    if run := note_delta(s, event.id, pending, event.delta):
        s.publish(run, event.delta)
    if event.so_far and pending.holder is _TURN:
        s.streamed[event.id] = [event.delta.text]


def note_delta(s: State, effect_id: int, pending: Pending, delta: Delta) -> Run | None:
    """Keep a turn's text, for a cancel. Give the run in which the delta is published, if any."""
    if pending.holder is not _TURN or (s.holding and holding.holds(s, s.runs[pending.owner])):
        return None
    if delta.kind is _ANSWER:
        s.streamed.setdefault(effect_id, []).append(delta.text)
    return s.runs[pending.owner]


def on_progressed(s: State, event: events.ToolProgressed) -> None:
    if isinstance(event.id, str):
        # Progress of work that runs outside must be `TaskReported`: no recovery would clear this.
        if task := s.tasks.get(event.id):
            if event.id in s.jobs:
                s.progress[event.id] = event.progress.text
            s.publish(s.run_for(task), evolve(event.progress, task_id=task.id))
    else:
        pending = s.pending[event.id]
        call_id = pending.effect.call.id if isinstance(pending.effect, CallTool) else ""
        s.publish(waiters.run_of(s, pending), evolve(event.progress, call_id=call_id))


def on_replied(s: State, event: events.ModelReplied) -> None:
    pending = s.pending.pop(event.id)
    s.streamed.pop(event.id, None)
    if pending.holder is _WAITER:
        requests.on_completed(s, pending.slot, event.message)
    elif (run := s.runs[pending.owner]).summary is not None:
        compaction.on_replied(s, run, run.summary, event.message)
    else:
        assert run.turn is not None
        replies.on_replied(s, run, run.turn, event.message)


def on_model_failed(s: State, event: events.ModelFailed) -> None:
    spending.count_unfinished(s, event.id)
    pending = s.pending.pop(event.id)
    s.streamed.pop(event.id, None)
    if pending.holder is Holder.WAITER:
        requests.on_completion_failed(s, pending.slot, event.error)
    elif (run := s.runs[pending.owner]).summary is not None:
        compaction.on_failed(s, run, run.summary, event.error)
    else:
        assert run.turn is not None
        replies.on_failed(s, run, run.turn, event.error)


def on_tool_finished(s: State, event: events.ToolFinished) -> None:
    pending = s.pending.pop(event.id)
    calls.on_finished(s, s.runs[pending.owner], pending.slot, event)


def on_tool_failed(s: State, event: events.ToolFailed) -> None:
    pending = s.pending.pop(event.id)
    calls.on_failed(s, s.runs[pending.owner], pending.slot, event)


def on_checked(s: State, event: events.Checked) -> None:
    pending = s.pending.pop(event.id)
    run = waiters.run_of(s, pending)
    if event.writes is not None and pending.holder is Holder.INPUT:
        marking.note_hook_writes(s, run, beginnings.being_screened(run, event.id), event.writes)
    s.write(event.writes)
    waiters.release(s, event.id, cut_off=False)
    if pending.holder is Holder.TURN:
        assert run.turn is not None and type(pending.effect) is Check
        match subject := pending.effect.subject:
            case ModelRequest():
                revisions.on_checked(s, run, run.turn, subject, event)
            case AssistantMessage():
                outputs.on_read(s, run, run.turn, event)
            case _:
                guards.on_checked(s, run, run.turn, event)
        return
    if pending.holder in (Holder.SUMMARY, Holder.WAITER):
        _on_aside_checked(s, run, pending, event)
        return
    if is_call := pending.holder is Holder.CALL:
        calls.on_checked(s, run, pending.slot, event)
    else:
        beginnings.on_screened(s, run, event.id, event.verdict)
    if isinstance(event.verdict, Deny) and event.verdict.final and run.turn is not None:
        guards.fail_at_once(s, run, Gate.CALL if is_call else Gate.PROMPT, event.verdict)


def _on_aside_checked(s: State, run: Run, pending: Pending, event: events.Checked) -> None:
    assert type(pending.effect) is Check and type(pending.effect.subject) is ModelRequest
    outcome, verdict = revisions.aside_as_checked(pending.effect.subject, event), event.verdict
    if pending.holder is Holder.WAITER:
        requests.on_completion_checked(s, pending.slot, outcome)
    if isinstance(verdict, Deny) and verdict.final and run.turn and run.id == pending.owner:
        guards.fail_at_once(s, run, Gate.REQUEST, verdict)
    elif pending.holder is Holder.SUMMARY:
        assert run.summary is not None
        compaction.on_checked(s, run, run.summary, outcome)


def on_timer(s: State, event: events.TimerFired) -> None:
    _fire(s, event.id, s.pending.pop(event.id))


def on_alarm(s: State, event: events.AlarmRang) -> None:
    ring(s, max(event.at, s.now))


def ring(s: State, until: float) -> None:
    """Fire the alarms that are due by `until`, the earliest first."""
    for _, alarm_id in sorted((each.at, key) for key, each in s.alarms.items() if each.at <= until):
        if alarm := s.alarms.get(alarm_id):  # an earlier one may have cleared it
            s.abort(alarm_id)
            _fire(s, alarm_id, alarm)


def _fire(s: State, timer_id: int, pending: Pending | Alarm) -> None:
    if pending.holder is Holder.QUESTION:
        questions.expire(s, s.questions[pending.owner])
        return
    if pending.holder is Holder.EXECUTION:
        if (task := s.tasks[pending.owner]).reminder is None:
            tasks.on_timer(s, task.id, timer_id)
        else:
            reminders.on_due(s, task)
        return
    if pending.holder is Holder.WAITER:
        requests.complete(s, pending.slot)
        return
    run = s.runs[pending.owner]
    s.wake(run)
    if pending.holder is Holder.CALL:
        calls.on_timer(s, run, pending.slot)
    elif pending.holder is Holder.SLEEP:
        scripts.on_slept(run, pending.slot, timer_id)
    elif pending.holder is Holder.SUMMARY:
        assert run.summary is not None
        run.summary.effect = 0
    elif run.turn is not None and run.turn.effect == timer_id:
        run.turn.effect = 0
    else:
        cancel.halt(s, run, TurnStatus.LIMITED, ErrorKind.TIMEOUT, words.TIME_LIMIT)
