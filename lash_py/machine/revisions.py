"""The hooks' say in requests: each is checked, and then sent as they left it.

An *aside* is the request of a summary or a direct completion. It is no view of a history, so it is
stored whole, and has no generation to keep.
"""

from __future__ import annotations

from attrs import evolve

from lash_py._archive.revisions import Revised
from lash_py._values.history import History, thread_key
from lash_py._values.model import ModelRequest, Purpose, ToolChoice
from lash_py._values.revision import Revision, applied, extends, fault_of
from lash_py._values.session import TurnStatus
from lash_py._values.spec import Gate
from lash_py._values.verdicts import Deny
from lash_py.effects import CallModel, Check
from lash_py.events import Checked
from lash_py.machine import guards, retries, words
from lash_py.machine.records import Attempts, Holder, Run, Turn
from lash_py.machine.state import State

_UNCHANGED = Revision()


def check(s: State, run: Run, turn: Turn, request: ModelRequest) -> None:
    effect = Check(
        s.next_id(),
        request,
        run_id=run.id,
        agent_id=run.agent_id,
        turn=turn.number,
        last_sent=s.archive.last_sent(run.id),
    )
    turn.effect = s.start(effect, Holder.TURN, run.id)


def on_checked(s: State, run: Run, turn: Turn, checked: ModelRequest, event: Checked) -> None:
    # The count of crashes stands, or a model call that kills its process would be made for ever.
    turn.effect = 0
    if isinstance(verdict := event.verdict, Deny):
        if verdict.final:
            guards.fail_at_once(s, run, Gate.REQUEST, verdict)
        else:
            reason = guards.why_denied(Gate.REQUEST, verdict)
            guards.end_once_checked(
                s, run, TurnStatus.FAILED, reason=reason, denied_by=Gate.REQUEST
            )
        return
    revision, last = event.revision or _UNCHANGED, s.archive.last_sent(run.id)
    request = checked
    if revision != _UNCHANGED or last is not None:
        request = applied(revision, checked, last)
        if fault := fault_of(request):
            reason = words.BAD_REVISION.format(fault=fault)
            guards.end_once_checked(s, run, TurnStatus.FAILED, reason=reason)
            return
        request = _recorded(s, run, revision, checked, request, last)
    turn.effect = s.start(CallModel(s.next_id(), request), Holder.TURN, run.id)


def aside(
    s: State,
    run: Run,
    attempts: Attempts,
    purpose: Purpose,
    *,
    instructions: str,
    messages: History,
    bare: bool,
    inherited: int = 0,
    source: str = "",
    call_id: str = "",
) -> ModelRequest:
    return ModelRequest(
        instructions=instructions,
        messages=messages,
        tool_choice=ToolChoice.NONE,
        agent_id=run.agent_id,
        run_id=run.id,
        turn=run.turns,
        attempt=attempts.total,
        model_index=retries.model_index(s, run, attempts),
        purpose=purpose,
        generation=run.generation,
        bare=bare,
        inherited=inherited,
        source=source,
        call_id=call_id,
    )


def send_aside(s: State, run: Run, request: ModelRequest, holder: Holder, slot: int = 0) -> int:
    """Start the check of an aside, or its model call if there are no hooks to see it."""
    if Gate.REQUEST not in s.agents[run.agent_id].gates:
        return s.start(CallModel(s.next_id(), request), holder, run.id, slot)
    effect = Check(s.next_id(), request, run_id=run.id, agent_id=run.agent_id, turn=run.turns)
    return s.start(effect, holder, run.id, slot)


def aside_as_checked(checked: ModelRequest, event: Checked) -> ModelRequest | str:
    """Give the request to send, or the reason why none may be."""
    if isinstance(verdict := event.verdict, Deny):
        return guards.why_denied(Gate.REQUEST, verdict)
    request = applied(event.revision or _UNCHANGED, checked, None)
    return words.BAD_REVISION.format(fault=fault) if (fault := fault_of(request)) else request


def _recorded(
    s: State,
    run: Run,
    revision: Revision,
    checked: ModelRequest,
    request: ModelRequest,
    last: ModelRequest | None,
) -> ModelRequest:
    if last is not None and extends(request, last):
        inherited = last.inherited
    else:  # thinking was signed behind a prefix that is no longer sent
        inherited = len(request.messages)
        s.generation += 1
        run.generation = s.generation
    offer, messages = s.archive.find_offer(checked.instructions, checked.tools), checked.messages
    assert offer is not None
    s.archive.add(Revised(run.id, offer, thread_key(messages), len(messages), revision, inherited))
    sent = s.archive.last_sent(run.id)
    assert sent is not None
    return evolve(request, messages=sent.messages, inherited=inherited, generation=run.generation)
