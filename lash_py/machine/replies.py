"""A turn's model calls: the request, the limits on it, and its reply or failure."""

from __future__ import annotations

from typing import cast

from attrs import evolve

from lash_py._values.history import view
from lash_py._values.messages import (
    AssistantMessage,
    ErrorKind,
    Finish,
    Notice,
    NoticeKind,
    Part,
    ToolCall,
)
from lash_py._values.model import ModelError, ModelErrorKind, Purpose, ToolChoice
from lash_py._values.rules import Rule
from lash_py._values.session import Retrying, TurnStatus
from lash_py._values.spec import Gate
from lash_py.machine import (
    budget,
    compaction,
    endings,
    goals,
    guards,
    holding,
    offers,
    quick,
    refusals,
    results,
    retries,
    revisions,
    spending,
    words,
)
from lash_py.machine.records import Batch, CallState, Holder, Run, Turn
from lash_py.machine.state import State

MAX_MALFORMED = 3
# Before Python 3.12, naming an enum's member costs as much as a call.
_MALFORMED, _AUTO = Finish.MALFORMED, ToolChoice.AUTO
_FOR_TURN, _BY_TURN = Purpose.TURN, Holder.TURN
_FILTERED = Finish.REFUSAL, Finish.CONTENT_FILTER
_CUT_OFF = Finish.LENGTH, Finish.CANCELLED, *_FILTERED


def apply_limits(s: State, run: Run, turn: Turn) -> None:
    """If a limit has been reached, make the next reply the last, and tell the model so."""
    if turn.limit:
        return
    limits = s.agents[run.agent_id].limits
    if limits.max_model_calls is not None and turn.replies >= limits.max_model_calls:
        turn.limit = words.MODEL_CALL_LIMIT.format(limit=limits.max_model_calls)
    elif limits.max_tokens is not None and turn.usage.total_tokens >= limits.max_tokens:
        turn.limit = words.TOKEN_LIMIT.format(limit=limits.max_tokens)
    elif s.has_cost_limit and (why := spending.limit_reached(s, run)):
        turn.limit = why
    elif limits.max_repeats is not None and turn.repeats >= limits.max_repeats:
        turn.limit = words.REPEAT_LIMIT.format(limit=limits.max_repeats)
    elif turn.last_reply is not None and turn.replies + 1 >= turn.last_reply:
        turn.limit, turn.last_reply = goals.why_spent(s), turn.replies + 1
        return  # that has had its one notice
    else:
        return
    turn.last_reply = turn.replies + 1
    s.say(run, Notice(words.LAST_CALL.format(why=turn.limit), kind=NoticeKind.LIMIT))


def is_spent(turn: Turn) -> bool:
    return turn.last_reply is not None and turn.replies >= turn.last_reply


def call_model(s: State, run: Run, turn: Turn) -> None:
    omitted = None
    if s.omitted or run.omitted or run.shown or turn.attempts.trial:
        window, omitted = refusals.for_turn(s, run, turn.attempts)
    else:
        window = s.archive.window(run.id)
    offer = offers.current(s, run)
    if turn.goal_shown:
        goals.note_seen(turn)
    request = quick.model_request(
        instructions=offer.instructions,
        messages=view(window, len(window.messages)),
        tools=offer.tools,
        tool_choice=ToolChoice.NONE if turn.limit else _AUTO,
        agent_id=run.agent_id,
        run_id=run.id,
        turn=turn.number,
        call_number=turn.replies + 1,
        attempt=turn.attempts.total,
        model_index=turn.attempts.model and retries.model_index(s, run, turn.attempts),
        purpose=_FOR_TURN,
        generation=run.generation,
        inherited=max(run.inherited, omitted.inherited) if omitted else run.inherited,
        bare=omitted.bare if omitted else False,
    )
    if s.revising and Gate.REQUEST in s.agents[run.agent_id].gates:
        revisions.check(s, run, turn, request)
    else:
        turn.effect = s.start(quick.call_model(s.next_id(), request), _BY_TURN, run.id)


def with_call_ids(s: State, message: AssistantMessage, model: str = "") -> AssistantMessage:
    """Give each call of a reply an id that is unique in the session."""
    parts: list[Part] = []
    prefix = f"call_{s.nonce}_" if s.nonce else "call_"
    for part in message.parts:
        if type(part) is ToolCall:
            s.call_count += 1
            call_id = f"{prefix}{s.call_count}"
            part = quick.tool_call(
                part.name, part.arguments, part.provider_id, id=call_id, extra=part.extra
            )
        parts.append(part)
    return quick.assistant_message(
        tuple(parts),
        message.usage,
        message.finish,
        model=message.model or model,
        provider=message.provider,
    )


def on_replied(s: State, run: Run, turn: Turn, message: AssistantMessage) -> None:
    if turn.attempts.trial and not refusals.is_blocked(message):
        refusals.accept(s, turn.attempts, run)
    if is_malformed := message.finish is _MALFORMED:
        message = evolve(message, parts=[p for p in message.parts if type(p) is not ToolCall])
    counted = s.call_count
    message = with_call_ids(s, message, retries.model_name(s, run.agent_id, turn.attempts.model))
    if s.call_count - counted == len(message.parts):
        calls, text = cast("tuple[ToolCall, ...]", message.parts), ""
    else:
        calls, text = message.calls, message.text
    turn.effect = turn.overflows = turn.crashes = 0
    turn.attempts.total = turn.attempts.with_model = 1
    turn.replies += 1
    turn.finish = message.finish
    # A model with nothing to add to its answer, when told to wrap up, has not taken it back.
    if text or calls or not budget.is_winding_down(s, turn):
        turn.text = text
    turn.answered = not calls and message.finish is not Finish.PAUSE
    s.wake(run)

    if calls or not message.is_empty:
        s.archive.add(quick.said(message, run.id))
    shown = calls
    if s.holding and holding.holds(s, run):
        s.publish(run, held := holding.reply_as_shown(message, offers.toolset(s, run).tools))
        shown = held.calls
    else:
        s.publish(run, message)
    if (usage := message.usage) is not None:
        run.tokens = usage.input_tokens + usage.output_tokens
        run.measured = len(s.archive.window(run.id).messages)
    spending.count(s, run, run.agent_id, message.model, usage)
    if is_malformed:
        _on_malformed(s, run, turn)
        return
    turn.malformed = 0
    if not calls:
        if refusals.is_blocked(message):
            turn.answered = not refusals.climb_past_block(s, run, turn.attempts, message.finish)
            turn.attempts.trial = None if turn.answered else turn.attempts.trial
        return
    turn.batch = Batch(list(map(CallState, calls)))
    for call in shown:
        s.publish(run, call)
    if is_spent(turn):
        endings.interrupt(s, run, ErrorKind.CANCELLED, turn.limit or goals.why_spent(s))
    elif message.finish in _FILTERED and s.follows(Rule.FILTERED_CALLS_NEVER_RUN):
        for index in range(len(calls)):
            results.settle(s, run, index, words.FILTERED, ErrorKind.DENIED)
    elif message.finish in _CUT_OFF and message.parts[-1] is calls[-1]:
        # Even arguments that parse may be incomplete: some servers close what was left open.
        text = words.CUT_OFF.format(name=calls[-1].name)
        results.settle(s, run, len(calls) - 1, text, ErrorKind.INVALID_ARGUMENTS)


def _on_malformed(s: State, run: Run, turn: Turn) -> None:
    turn.text, turn.answered = "", False
    turn.malformed += 1
    s.say(run, Notice(words.MALFORMED))
    if turn.malformed >= MAX_MALFORMED:
        reason = words.STILL_MALFORMED.format(times=turn.malformed)
        guards.end_once_checked(s, run, TurnStatus.FAILED, reason=reason)


def on_failed(s: State, run: Run, turn: Turn, error: ModelError) -> None:
    turn.effect = turn.crashes = 0
    s.wake(run)
    messages = s.archive.window(run.id).messages
    if error.kind is ModelErrorKind.OVERFLOW:
        if refusals.climb(s, run, turn.attempts, error, messages, in_turn=True):
            return
        turn.overflows += 1
        if turn.overflows <= compaction.MAX_OVERFLOWS and compaction.start(
            s, run, overflows=turn.overflows
        ):
            s.publish(run, Retrying(error, attempt=turn.attempts.total, delay=0.0))
            turn.attempts.total += 1
        else:
            reason = f"compaction cannot make the request fit the context ({error})"
            guards.end_once_checked(s, run, TurnStatus.FAILED, reason=reason, error=error)
    elif (delay := retries.after_model_error(s, run, turn.attempts, error)) is None:
        if not refusals.climb(s, run, turn.attempts, error, messages, in_turn=True):
            guards.end_once_checked(s, run, TurnStatus.FAILED, reason=str(error), error=error)
    elif turn.attempts.with_model > 1:
        turn.effect = s.start_timer(delay, Holder.TURN, run.id)
