"""Deciding when callers get their result. A key gets one `Return` each time that it is taken."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from attrs import evolve

from lash_py import events
from lash_py._archive.records import Returned
from lash_py._values.rules import Rule
from lash_py._values.session import GoalStatus, TurnResult, TurnStatus
from lash_py.effects import Return
from lash_py.machine import holding, stalls, tasks
from lash_py.machine.records import NO_USAGE, Run, Turn
from lash_py.machine.state import State

KEYED = events.Prompted, events.Resumed, events.RetryRequested, events.CompactionRequested
"""The events whose `key` is owed a `Return`."""


def is_known(s: State, key: str | None) -> bool:
    return key is not None and (key in s.callers or result_of(s, key) is not None)


def result_of(s: State, key: str) -> TurnResult[Any] | None:
    """Give a key's latest result. One that was `waiting` holds only while the session waits."""
    result = s.archive.outcomes.get(key)
    if result and result.status is TurnStatus.WAITING and s.follows(Rule.KEYS_OUTLAST_WAITING):
        return _waiting(s) if s.questions and _needs_host(s, _blockers(s)) else None
    return result


def rejoin(s: State, key: str | None) -> bool:
    """If a key was told to wait and the wait is over, owe it the next result of its own work."""
    if key not in s.archive.outcomes or key is None:
        return False
    expect(s, key)
    root = s.root
    held = [item.key for item in (*root.inbox, *root.queue)] + [*(root.compact_for or ())]
    held += [key for each in (root.turn, root.summary, s.span) if each for key in each.keys]
    if key not in held:
        s.resumers.append(key)
    return True


def expect(s: State, key: str | None) -> None:
    if key is not None:
        s.callers[key] = True


def release(s: State, keys: Iterable[str], result: TurnResult[Any]) -> None:
    """Give the session's next result to these callers, and to those that resumed."""
    keys = (*keys, *s.resumers)
    s.resumers = []
    s.reported = list(s.questions) or None
    s.archive.add(Returned(result, keys))
    s.out.append(Return(tuple([key for key in keys if s.callers.pop(key, False)]), result))


def release_aside(s: State, keys: Iterable[str | None], result: TurnResult[Any]) -> None:
    """Give a result to these callers only: their prompt or compaction had no turn."""
    if named := tuple([key for key in keys if key is not None]):
        s.archive.add(Returned(result, named, aside=True))
        if owed := tuple([key for key in named if s.callers.pop(key, False)]):
            s.out.append(Return(owed, result))


def note_turn(s: State, turn: Turn, result: TurnResult[Any]) -> None:
    assert s.span is not None
    s.span.keys += turn.keys
    s.span.usage = result.usage if s.span.last is None else s.span.usage + result.usage
    s.span.last = result


def goal_goes_on(s: State) -> bool:
    return s.goal is not None and (s.goal.status is GoalStatus.ACTIVE or s.goal_wrap_up)


def close_span(s: State, instead: TurnResult[Any] | None = None) -> None:
    """Return the last turn's result, or `instead`, with the usage of all the span's turns."""
    span, s.span = s.span, None
    if span is None or span.last is None:
        return
    result = span.last
    if instead is not None and instead.status is not result.status:
        result = evolve(instead, text=result.text)
    questions = s.open_questions()
    if result.usage is not span.usage or result.questions != questions:
        result = evolve(result, usage=span.usage, questions=questions)
    release(s, span.keys, result)


def settle(s: State) -> None:
    """After an event: release the callers if only the host can move things on, or nothing can."""
    root = s.runs[s.root_id]
    if not s.questions:
        s.stalled, s.reported, waiting = False, None, False
        if root.turn is not None and not s.clocks_paused:
            return
    else:
        asking = _blockers(s)
        s.stalled, waiting = bool(asking), _needs_host(s, asking)
    if s.questions or s.clocks_paused:
        stalls.sync_clocks(s)

    if waiting:
        if s.callers or s.reported != list(s.questions):
            release(s, [key for key in s.callers if key not in s.resumers], _waiting(s))
    elif root.turn is not None:
        s.reported = None
    elif s.resumers and not _will_go_on(s):
        last = s.archive.last_result
        if last is None or last.status is TurnStatus.WAITING:
            last = TurnResult(TurnStatus.COMPLETED)
        release(s, (), evolve(last, questions=s.open_questions()))


def is_result_coming(s: State) -> bool:
    if s.questions and _needs_host(s, _blockers(s)):
        return False
    return s.span is not None or bool(s.root.queue)


def _blockers(s: State) -> list[Run]:
    """List the runs whose questions hold the root up; none if it can move."""
    root = s.root
    if root.turn is not None:
        return stalls.blockers(s, root)
    if root.queue or root.summary is not None:
        return []
    return [s.runs[each.run_id] for each in s.questions.values()]


def _needs_host(s: State, asking: list[Run]) -> bool:
    return any(not stalls.is_attended(s, run) for run in asking)


def _will_go_on(s: State) -> bool:
    root = s.root
    if root.queue or root.summary or s.questions or goal_goes_on(s):
        return True
    # Outside work and reminders may take days, so nobody is kept waiting for them.
    return bool(root.busy) and any(
        not (t.daemon or t.outside or tasks.only_waits_for_a_time(s, t)) for t in s.tasks.values()
    )


def _waiting(s: State) -> TurnResult[Any]:
    turn, span = s.root.turn, s.span
    text = holding.text_of(s, s.root) if turn else span.last.text if span and span.last else ""
    usage = (span.usage if span else NO_USAGE) + (turn.usage if turn else NO_USAGE)
    return TurnResult(TurnStatus.WAITING, text=text, usage=usage, questions=s.open_questions())
