"""What both forms of the context share: the members that never wait."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

from typing_extensions import TypeVar

from lash_drivers._agent import availability
from lash_drivers._base.waiting import Io
from lash_drivers._schema.results import to_json
from lash_drivers._work.scope import Scope
from lash_drivers.models import Model
from lash_drivers.tools import Availability, ToolManifest
from lash_py import (
    ContextError,
    History,
    Machine,
    Output,
    Progress,
    Rule,
    Task,
    effects,
    events,
    jsonio,
)

DepsT = TypeVar("DepsT", default=Any, covariant=True)
Levels = Mapping[str, Availability | str | None]


class ContextView(Generic[DepsT]):
    """The members that never wait."""

    def __init__(self, scope: Scope, io: Io) -> None:
        self._scope = scope
        self._io = io
        self._job = scope.job
        self._session = scope.job.session

    @property
    def session_id(self) -> str:
        """The session's id."""
        self._session.check_known("session_id")
        return self._session.id

    @property
    def run_id(self) -> str:
        """The id of the run that this work belongs to."""
        return self._job.effect.run_id

    @property
    def agent_id(self) -> str:
        """The name of that run's agent."""
        return self._scope.agent_id

    @property
    def turn(self) -> int:
        """The number of the turn that started this work, from 1."""
        effect = self._job.effect
        return effect.task.turn if isinstance(effect, effects.SpawnTask) else effect.turn

    @property
    def call_id(self) -> str | None:
        """The id of the call that this work is, or that started it; None in a turn's hooks."""
        return self._scope.call.id if self._scope.call else None

    @property
    def task(self) -> Task | None:
        """The task that this work is, or the delegation that it runs in; None in the root run."""
        effect = self._job.effect
        if isinstance(effect, effects.SpawnTask):
            return (
                self._scope.look("task", lambda machine: machine.task(effect.task.id))
                or effect.task
            )
        run = self._scope.run()
        return self._scope.look("task", lambda machine: machine.task((run and run.task_id) or ""))

    @property
    def model(self) -> Model:
        """The agent's model, or the first of them."""
        return self._session.compiled.member(self.agent_id).models[0]

    @property
    def attempt(self) -> int:
        """Which attempt this is, from 1."""
        return int(getattr(self._job.effect, "attempt", 1))

    @property
    def max_attempts(self) -> int:
        """How many attempts the tool's `retry` allows."""
        return int(getattr(self._job.effect, "max_attempts", 1))

    @property
    def idempotency_key(self) -> str:
        """A key for this call that is the same across attempts and restarts, and for no other.

        It is `lash-tool:{session}:{call_id}:{tool}`, with the task's id added in a spawned task.
        Pass it to an outside system, so that a call which is repeated has its effect once. Outside
        a call or its task, it raises `ContextError`.
        """
        self._session.check_known("idempotency_key")
        call, effect = self._scope.call, self._job.effect
        if call is None:
            raise ContextError("not_in_a_call", "only a call or its task has an idempotency key")
        key = f"lash-tool:{self.session_id}:{call.id}:{call.name}"
        if isinstance(effect, effects.SpawnTask) and not effect.task.background:
            return f"{key}:{effect.task.id}"
        return key

    @property
    def metadata(self) -> Mapping[str, Any]:
        """A copy of the JSON that the session was made with."""
        copy: dict[str, Any] = jsonio.normalize(self._session.metadata)
        return copy

    @property
    def deps(self) -> DepsT:
        """What `Runtime(deps=...)` built for this session. It is never stored."""
        deps: DepsT = self._session.deps
        return deps

    @property
    def inputs(self) -> Mapping[str, Any]:
        """The JSON that came with the turn's prompt, as `inputs=`.

        It is recorded, and the model does not see it. It is empty once the turn has ended.
        """
        self._session.check_known("inputs")
        run = self._scope.look("inputs", self._scope.run_in)
        # An observer can outlast its turn, and must not take the next one's inputs for its own.
        is_late = self._job.key is None and run is not None and run.turn != self.turn
        return run.inputs if run and not is_late else {}

    @property
    def state(self) -> dict[str, Any]:
        """The session's durable JSON mapping, as this call's own copy.

        Changes, at any depth, commit with a successful result and are dropped with a failure. Of
        parallel calls that change the same key, the last to finish wins, so make such a tool
        `serial`.

        Values become JSON as a result does: a tuple comes back as a list, the key `1` as `"1"`, and
        NaN as None. One that JSON cannot hold fails the call. Using the state copies and compares
        all of it, which costs CPU in step with its size.
        """
        return self._scope.state()

    @property
    def cancelled(self) -> bool:
        """Whether this work has been cancelled or has timed out, so that its result is unwanted.

        A thread cannot be stopped, so a plain tool that takes long should look at this now and
        then.
        """
        return self._job.stop.done

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Have a quick `callback` called on a cancel, from any thread; at once if that has come."""
        self._job.stop.watch(callback)

    def progress(self, text: str, *, kind: str = "status") -> None:
        """Show listeners a `Progress` step with this text and `kind`.

        It is not stored, and wakes nobody. A task's latest progress is also what the model's
        `wait_task` reports at its time-out.
        """
        if self._job.key is not None and not self.cancelled:
            self._session.emit(events.ToolProgressed(self._job.key, Progress(text, kind=kind)))

    def messages(self, run_id: str | None = None) -> History:
        """Give the history of this run, or of another in the session, as it is now.

        `run_id` is a run's id or a delegation's. An unknown one raises `ContextError`. In async
        code, await `load_history` before you reach back past a summary.
        """
        self._session.check_known("messages")
        wanted = run_id or self.run_id

        def find(machine: Machine) -> History:
            task = machine.task(wanted)
            history = machine.history(task.run_id if task and task.run_id else wanted)
            if not history and machine.run(wanted) is None:
                raise ContextError("run_not_found", f"the session has no run {wanted!r}")
            return history

        return self._scope.look("messages", find)

    @property
    def tasks(self) -> Sequence[Task]:
        """All the session's tasks, as they are now."""
        self._session.check_known("tasks")
        return self._scope.look("tasks", lambda machine: machine.tasks)

    def catalog(self) -> Sequence[ToolManifest]:
        """List the agent's tools, each with the availability that it has in this session."""
        overrides = self._scope.look(
            "tools", lambda machine: dict(machine.overrides(self.agent_id))
        )
        return availability.manifests(
            self._session.compiled.member(self.agent_id).catalog, overrides
        )

    def finish(self, value: Any) -> None:
        """End the turn with `value` as its output, once this call and its siblings have results.

        The value must fit the agent's `output` type, if it has one. Only a tool call can do this:
        in a hook or a task it raises `ContextError`.
        """
        if not isinstance(self._job.effect, effects.CallTool):
            raise ContextError("not_in_a_call", "only a running tool call can end the turn")
        kind = self._session.compiled.member(self.agent_id).output
        if kind is not None and self._scope.follows(Rule.OUTPUTS_ARE_SETTLED):
            self._scope.output = kind.of_value(value)
            return
        if kind is not None:
            kind.load(to_json(value))
        self._scope.output = Output(to_json(value))
