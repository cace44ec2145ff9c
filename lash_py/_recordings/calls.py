"""A recording's calls of models and tools, as rows to count and sort."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

from attrs import evolve, frozen

from lash_py import effects, events
from lash_py._archive.entry import Entry
from lash_py._values.builtins import BUILTIN_TOOLS
from lash_py._values.messages import ErrorKind, ToolCall, ToolResult, Usage
from lash_py._values.model import Purpose
from lash_py._values.session import Question, Task, TaskStatus
from lash_py.machine.machine import Machine, unwrap

_NEVER_RAN = ErrorKind.UNKNOWN_TOOL, ErrorKind.INVALID_ARGUMENTS, ErrorKind.DENIED


@frozen(kw_only=True)
class RecordedCall:
    """One call of a tool, with all its attempts, or one attempt at a model's reply.

    - `kind`: `tool` or `model`.
    - `name`: the tool's or the model's. It is empty if the recording does not name the model.
    - `agent_id`, `run_id`, `turn`: who made the call, and in which turn.
    - `started_at`: when the call was made, before any wait for an approval.
    - `spans`: when each attempt began and ended. One that is still running, or that a crash cut
      off, has no span. A background tool's spans are its task's, and a script's are the stretches
      in which its code ran.
    - `error`: the kind of its error, or None.
    - `call`: for a tool, the call with its arguments.
    - `attempts`: how many times it was started.
    - `purpose`: for a model, what the reply was for.
    - `usage`: for a model, the tokens and cost, if they were reported.
    """

    kind: Literal["model", "tool"]
    name: str
    agent_id: str
    run_id: str
    turn: int
    started_at: float
    spans: tuple[tuple[float, float], ...] = ()
    error: str | None = None
    call: ToolCall | None = None
    attempts: int = 0
    purpose: Purpose | None = None
    usage: Usage | None = None

    @property
    def seconds(self) -> float | None:
        """How long it ran, less any wait for an approval or a retry; None if it has no span."""
        return sum(end - start for start, end in self.spans) if self.spans else None


def calls_in(machine: Machine, entries: Iterable[Entry]) -> list[RecordedCall]:
    """List the calls that begin in `entries`, which follow `machine`. Nothing is replayed."""
    walk = _Walk(machine)
    for entry in entries:
        walk.now = entry.time
        walk.take_event(entry.event)
        for effect in entry.effects:
            walk.take_effect(effect)
    return list(walk.rows.values())


class _Walk:
    """A row's key is its model call's effect id, or its tool call's id."""

    def __init__(self, machine: Machine) -> None:
        self.rows: dict[int | str, RecordedCall] = {}
        self.now = 0.0
        self._models = {each.name: each.models for each in machine.spec.walk()}
        self._builtins = {each.name: each.builtins for each in machine.spec.walk()}
        self._agents = {run.id: run.agent_id for run in unwrap(machine).runs.values()}
        self._running: dict[int | str, tuple[int | str, float]] = {}  # by work: its row and start
        self._asked: dict[str, str] = {}  # by question: the built-in call that waits for it

    def take_event(self, event: events.Event) -> None:
        match event:
            case events.Configured(spec=spec):
                self._models |= {each.name: each.models for each in spec.walk()}
                self._builtins |= {each.name: each.builtins for each in spec.walk()}
            case events.ModelReplied(message=message) if event.id in self._running:
                name = message.model or self.rows[event.id].name
                self._stop(event.id, name=name, usage=message.usage)
            case events.ModelStreamed(usage=Usage()) if event.id in self._running:
                name = event.model or self.rows[event.id].name
                self._change(event.id, name=name, usage=event.usage)
            case events.ModelFailed():
                self._stop(event.id, error=event.error.kind.value)
            case events.ToolFinished() | events.ToolFailed() | events.ScriptRan():
                self._stop(event.id)
            case events.TaskFinished() | events.TaskFailed():
                self._stop(event.task_id)
            case events.Answered() if event.question_id in self._asked:
                call_id = self._asked.pop(event.question_id)
                self._running[call_id] = call_id, self.now
            case events.Recovered():
                for work in self._running.keys() - {task.id for task in event.live}:
                    key, _ = self._running.pop(work)
                    if isinstance(key, int):
                        self._change(key, error=ErrorKind.INTERRUPTED.value)

    def take_effect(self, effect: effects.Effect) -> None:
        match effect:
            case effects.CallModel(request=request):
                self._agents[request.run_id] = request.agent_id
                names = self._models.get(request.agent_id, ())[request.model_index :]
                is_known = (
                    names and request.purpose is not Purpose.COMPACTION
                )  # it may have its own
                self._add(effect.id, "model", names[0] if is_known else "", request)
                self._change(effect.id, purpose=request.purpose)
                self._start(effect.id, effect.id)
            case effects.Publish(item=ToolCall() as call):
                self._add(call.id, "tool", call.name, effect)
                self._change(call.id, call=call)
                own = self._builtins.get(self._agents.get(effect.run_id, ""), ())
                if call.name in BUILTIN_TOOLS or call.name in own:  # it runs with no effect
                    self._start(call.id, call.id)
            case effects.Ask(question=Question(call=ToolCall() as call) as question):
                if self._running.pop(call.id, None):
                    self._asked[question.id] = call.id
            case effects.CallTool(call=call):
                self._change(call.id, call=call)
                self._start(effect.id, call.id)
            case effects.RunScript(script_id=script_id):
                self._running.pop(script_id, None)  # only its stretches count
                self._start(effect.id, script_id)
                self._change(script_id, attempts=1)
            case effects.SpawnTask(task=Task(background=True, call=ToolCall() as call)):
                self._start(effect.task.id, call.id)
            case effects.Abort(id=work):
                is_model = self._running.get(work, (None,))[0] == work
                self._stop(work, **({"error": ErrorKind.CANCELLED.value} if is_model else {}))
            case effects.CancelTask():
                self._stop(effect.task_id)
            case effects.Publish(item=ToolResult() as result):
                if result.error in _NEVER_RAN:
                    self._running.pop(result.call_id, None)
                self._stop(result.call_id)
                self._change(result.call_id, error=result.error and result.error.value)
            case effects.UpdateTask(task=Task(background=True, call=ToolCall() as call) as task):
                is_well = task.status in (TaskStatus.RUNNING, TaskStatus.COMPLETED)
                self._change(call.id, error=None if is_well else task.status.value)

    def _add(self, key: int | str, kind: Literal["model", "tool"], name: str, by: Any) -> None:
        self.rows[key] = RecordedCall(
            kind=kind,
            name=name,
            agent_id=self._agents.get(by.run_id, ""),
            run_id=by.run_id,
            turn=by.turn,
            started_at=self.now,
        )

    def _change(self, key: int | str, **changes: Any) -> None:
        if key in self.rows:
            self.rows[key] = evolve(self.rows[key], **changes)

    def _start(self, work: int | str, key: int | str) -> None:
        if key in self.rows:
            self._running[work] = key, self.now
            self._change(key, attempts=self.rows[key].attempts + 1)

    def _stop(self, work: int | str, **changes: Any) -> None:
        if work in self._running:
            key, since = self._running.pop(work)
            spans = *self.rows[key].spans, (since, max(since, self.now))
            self._change(key, spans=spans, **changes)
