"""Scripts: waking them, and letting their calls through.

Theory of operation. The machine never runs a script. It asks a driver, by `RunScript`, to take one
forward until it has to wait, and is told by `ScriptRan` which calls it has made. Between wakings
the script's own call is `paused`, with nothing pending, so recovery has nothing of it to drop.

The archive keeps each waking, with the outcomes that it was delivered in the order in which they
arrived, and each result. That record is the script's state: an interpreter is only a cache of it.

A nested call has a place in `Batch.calls` behind the reply's own, so that checks, questions,
retries, waits and recovery treat it like any other, and it shares the run's parallel slots. But
each script keeps its own order, in `LiveScript.open`, or a serial call would wait for the script
that made it. The script's own call takes no slot. `results.settle` hands a nested result to its
script, and ends a script's open calls along with it.
"""

from __future__ import annotations

from attrs import evolve

from lash_py._values.messages import ErrorKind, ToolCall
from lash_py._values.scripts import Waking
from lash_py.effects import RunScript
from lash_py.events import ScriptRan
from lash_py.machine import calls, goals, nesting, offers, results, words
from lash_py.machine.records import Batch, CallState, Holder, LiveScript, Run, Turn
from lash_py.machine.state import State
from lash_py.machine.transitions import CallStatus

_UNADMITTED = CallStatus.HELD, CallStatus.READY


def pump(s: State, run: Run, turn: Turn, batch: Batch) -> None:
    """Do as `calls.pump` for a batch that has scripts, and wake those that have news."""
    slots = s.agents[run.agent_id].limits.max_parallel_calls
    while turn.batch is batch and batch.scripts and len(batch.active) < slots:
        index = _next_call(s, run, batch)
        if index is None:
            break
        if index in batch.ready:
            batch.ready.remove(index)
        if batch.calls[index].result is None:
            _admit(s, run, batch, index)
    for script in batch.scripts:
        is_due = script.arrived or not script.count
        if is_due and batch.calls[script.index].status is CallStatus.PAUSED:
            _wake(s, run, batch, script)


def _admit(s: State, run: Run, batch: Batch, index: int) -> None:
    call = batch.calls[index].call
    if call.script_id and not offers.suits(s.agents[run.agent_id].scripts, call.name):
        text = words.NOT_FOR_SCRIPTS.format(name=call.name)
        results.settle(s, run, index, text, ErrorKind.DENIED)
    else:
        calls.admit(s, run, batch, index)


def _next_call(s: State, run: Run, batch: Batch) -> int | None:
    """Pick the call to admit. A script's serial call runs with no other of the run's beside it."""
    own = batch.scripts[0].own
    if any(index >= own and _is_serial(s, run, batch.calls[index]) for index in batch.active):
        return None
    for index in batch.ready:
        if index < own:
            return index
    if batch.next < own and calls.may_pass(s, run, batch):
        batch.next += 1
        return batch.next - 1
    for script in batch.scripts:
        for index in script.open:
            call = batch.calls[index]
            is_serial = _is_serial(s, run, call)
            may_go = not is_serial or (index == script.open[0] and not batch.active)
            if may_go and call.status in _UNADMITTED:
                return index
            if is_serial or call.tool is None:  # one that is being resolved may be serial
                break
    return None


def _is_serial(s: State, run: Run, call: CallState) -> bool:
    tool = offers.toolset(s, run).for_scripts.get(call.call.name) or call.tool
    return tool is not None and tool.serial


def _wake(s: State, run: Run, batch: Batch, script: LiveScript) -> None:
    call = batch.calls[script.index]
    call.move(CallStatus.COMPUTING)
    effect = RunScript(
        s.next_id(),
        call.call.id,
        time=s.now,
        delivered=tuple(script.arrived),
        run_id=run.id,
        agent_id=run.agent_id,
        turn=run.turns,
    )
    call.effect = s.start(effect, Holder.CALL, run.id, script.index)


def on_ran(s: State, event: ScriptRan) -> None:
    pending = s.pending.pop(event.id)
    effect, run, index = pending.effect, s.runs[pending.owner], pending.slot
    batch = results.batch_of(run)
    call, script = batch.calls[index], nesting.at(batch, index)
    assert script is not None and isinstance(effect, RunScript)
    call.effect = call.crashes = 0
    call.move(CallStatus.PAUSED)
    del script.arrived[: len(effect.delivered)]
    s.wake(run)

    goes_on = event.value is None and event.error is None
    error = _refusal(s, effect.script_id, script, event) if goes_on else event.error
    made = _numbered(effect.script_id, script, event) if goes_on and error is None else ()
    s.archive.add(Waking(effect.script_id, effect.time, effect.delivered, made, event.printed))
    if error is not None:
        results.settle(s, run, index, words.SCRIPT_FAILED.format(error=error), ErrorKind.FAILED)
    elif event.value is not None:
        nesting.share(s, event.writes)
        goals.note_progress(s)
        results.settle(s, run, index, event.value)
    else:
        _take_on(s, run, batch, script, made)


def _refusal(s: State, script_id: str, script: LiveScript, event: ScriptRan) -> str | None:
    """Say why a script that has paused cannot go on."""
    limits = s.archive.scripts[script_id].began.limits
    if script.count + len(event.calls) > limits.max_calls:
        return words.SCRIPT_CALL_LIMIT.format(limit=limits.max_calls)
    if script.slept + sum(x for x in event.calls if not isinstance(x, ToolCall)) > limits.max_sleep:
        return words.SCRIPT_SLEEP_LIMIT.format(limit=limits.max_sleep)
    if not (event.calls or script.open or script.sleeps or script.arrived):
        return words.SCRIPT_STUCK
    return None


def _numbered(script_id: str, script: LiveScript, event: ScriptRan) -> tuple[ToolCall | float, ...]:
    return tuple(
        evolve(each, id=f"{script_id}.{number}") if isinstance(each, ToolCall) else each
        for number, each in enumerate(event.calls, script.count + 1)
    )


def _take_on(
    s: State, run: Run, batch: Batch, script: LiveScript, made: tuple[ToolCall | float, ...]
) -> None:
    free = [i for i in reversed(range(script.own, len(batch.calls))) if batch.calls[i].result]
    for each in made:
        script.count += 1
        if not isinstance(each, ToolCall):
            script.slept += each
            alarm = s.start_alarm(s.now + each, Holder.SLEEP, run.id, script.index)
            script.sleeps[alarm] = script.count
            continue
        index = free.pop() if free else len(batch.calls)
        batch.calls[index : index + 1] = [CallState(each)]
        batch.calls[script.index].started = True
        script.open.append(index)
        s.publish(run, each)


def on_slept(run: Run, index: int, alarm: int) -> None:
    script = nesting.at(results.batch_of(run), index)
    assert script is not None
    script.arrived.append(script.sleeps.pop(alarm))
