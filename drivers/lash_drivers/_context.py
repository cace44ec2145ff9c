"""What a tool, a task or a hook is given, in order to know and to use its session."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic

from typing_extensions import TypeVar

from lash_drivers import _availability
from lash_drivers._core.link import through
from lash_drivers._core.scope import Scope
from lash_drivers._core.waiting import Io, drive
from lash_drivers._handles import AsyncChildRun, AsyncOutsideTask, ChildRun, OutsideTask
from lash_drivers.models import Model
from lash_drivers.tools import Availability, ToolManifest, is_async, to_json
from lash_py import (
    AssistantMessage,
    Attachment,
    CancelReceipt,
    ConfigError,
    ContentLike,
    ContextError,
    History,
    Message,
    Output,
    Progress,
    Task,
    UserMessage,
    effects,
    events,
    jsonio,
    requests,
)

DepsT = TypeVar("DepsT", default=Any, covariant=True)
Levels = Mapping[str, Availability | str | None]


class _Context(Generic[DepsT]):
    """The members that never wait."""

    def __init__(self, scope: Scope, io: Io) -> None:
        self._scope = scope
        self._io = io
        self._job = scope.job
        self._link = scope.job.link

    @property
    def session_id(self) -> str:
        """The session's id."""
        return self._link.id

    @property
    def run_id(self) -> str:
        """The id of the run that this work belongs to."""
        return str(self._job.effect.run_id)

    @property
    def agent_id(self) -> str:
        """The name of that run's agent."""
        return self._scope.agent_id

    @property
    def turn(self) -> int:
        """The number of the turn that started this work, from 1."""
        effect = self._job.effect
        return int(effect.task.turn if isinstance(effect, effects.SpawnTask) else effect.turn)

    @property
    def call_id(self) -> str | None:
        """The id of the call that this work is, or that started it; None in a turn's hooks."""
        return self._scope.call.id if self._scope.call else None

    @property
    def task(self) -> Task | None:
        """The task that this work is, or the delegation that it runs in; None in the root run."""
        effect = self._job.effect
        if isinstance(effect, effects.SpawnTask):
            return self._link.look(lambda machine: machine.task(effect.task.id)) or effect.task
        run = self._scope.run()
        return self._link.look(lambda machine: machine.task((run and run.task_id) or ""))

    @property
    def model(self) -> Model:
        """The agent's model, or the first of them."""
        return self._link.outfit.member(self.agent_id).models[0]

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
        """A key for this call that is the same across attempts and restarts, and for no other."""
        call, effect = self._scope.call, self._job.effect
        if call is None:
            raise ContextError("not_in_a_call", "only a call or its task has an idempotency key")
        key = f"lash-tool:{self.session_id}:{call.id}:{call.name}"
        spawned = isinstance(effect, effects.SpawnTask) and not effect.task.background
        return f"{key}:{effect.task.id}" if spawned else key

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The session's stored metadata."""
        copy: dict[str, Any] = jsonio.normalize(self._link.metadata)
        return copy

    @property
    def deps(self) -> DepsT:
        """What `Runtime(deps=...)` built for this session. It is never stored."""
        deps: DepsT = self._link.deps
        return deps

    @property
    def inputs(self) -> Mapping[str, Any]:
        """The inputs that came with the turn's prompt."""
        run = self._scope.run()
        return run.inputs if run else {}

    @property
    def state(self) -> dict[str, Any]:
        """The session's durable JSON state. Changes commit with a successful result.

        It is a copy. Of parallel calls that change the same key, the last to finish wins.
        """
        return self._scope.state()

    @property
    def cancelled(self) -> bool:
        """Whether this work has been cancelled or has timed out, so that its result is unwanted."""
        return self._job.stop.done

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Have a quick `callback` called on a cancel, from any thread; at once if that has come."""
        self._job.stop.watch(callback)

    def progress(self, text: str, *, kind: str = "status") -> None:
        """Show progress to whoever listens. It is not stored."""
        if self._job.key is not None and not self.cancelled:
            self._link.emit(events.ToolProgressed(self._job.key, Progress(text, kind=kind)))

    def messages(self, run_id: str | None = None) -> History:
        """Give the history of this run, or of another in the session, as it is now."""
        wanted = run_id or self.run_id

        def find(machine: Any) -> History:
            task = machine.task(wanted)
            history: History = machine.history(task.run_id if task and task.run_id else wanted)
            if not history and machine.run(wanted) is None:
                raise ContextError("run_not_found", f"the session has no run {wanted!r}")
            return history

        return self._link.look(find)

    @property
    def tasks(self) -> Sequence[Task]:
        """All the session's tasks, as they are now."""
        return self._link.look(lambda machine: machine.tasks)

    def catalog(self) -> Sequence[ToolManifest]:
        """List the agent's tools, each with the availability that it has in this session."""
        overrides = self._link.look(lambda machine: dict(machine.overrides(self.agent_id)))
        return _availability.manifests(self._link.outfit.member(self.agent_id).catalog, overrides)

    def finish(self, value: Any) -> None:
        """End the turn with `value` as its output, once this call and its siblings have results."""
        if not isinstance(self._job.effect, effects.CallTool):
            raise ContextError("not_in_a_call", "only a running tool call can end the turn")
        plain = to_json(value)
        if output := self._link.outfit.member(self.agent_id).output:
            output.load(plain)
        self._scope.output = Output(plain)


class AsyncToolContext(_Context[DepsT]):
    """The context of an async tool. A refused request raises `ContextError`."""

    async def _ask(self, request: requests.Request) -> Any:
        return await self._scope.ask(request, self._io)

    async def wait_cancelled(self, timeout: float | None = None) -> bool:
        """Wait for a cancel, for at most `timeout` seconds, and say whether it came."""
        return await self._io.wait(self._job.stop, timeout)

    async def attach(self, data: bytes, media_type: str, *, name: str = "") -> Attachment:
        """Store bytes with the session. Return the attachment to show it to the model."""
        return await through(self._link, self._io, self._link.attach, data, media_type, name)

    async def read(self, attachment: Attachment) -> bytes:
        """Give the bytes of one of the session's attachments."""
        return await through(self._link, self._io, self._link.read, attachment)

    async def complete(
        self,
        prompt: ContentLike | Sequence[Message],
        *,
        instructions: str = "",
        source: str = "completion",
    ) -> AssistantMessage:
        """Get one reply from the agent's model, with no tools. Its usage counts under `source`."""
        given: Any = prompt
        listed = isinstance(given, list | tuple | History) and len(given) > 0
        messages = given if listed and isinstance(given[0], Message) else [UserMessage(given)]
        request = requests.Complete(list(messages), instructions=instructions, source=source)
        reply: AssistantMessage = await self._ask(request)
        return reply

    async def set_availability(
        self, tools: str | Levels, availability: Availability | str | None = None
    ) -> int:
        """Set one tool's availability, or several by a mapping, and give the new generation.

        None restores a tool's default. It holds for this agent, for the rest of the session.
        """
        levels = {tools: availability} if isinstance(tools, str) else tools
        catalog = self._link.outfit.member(self.agent_id).catalog
        return int(await self._ask(await self._io.blocking(_availability.change, catalog, levels)))

    async def spawn(
        self, fn: Callable[..., Any], /, *args: Any, name: str | None = None, daemon: bool = False
    ) -> Task:
        """Run `fn(*args)` as a task, with a context of its own if it has a parameter for one."""
        if not callable(fn):
            raise ConfigError("spawn takes a function and its arguments: spawn(fn, *args)")
        request = requests.Spawn(name=name, daemon=daemon)
        task: Task = await self._scope.ask(request, self._io, (fn, args))
        return task

    async def register_task(
        self,
        name: str | None = None,
        *,
        daemon: bool = False,
        on_cancel: Callable[[], Any] | None = None,
    ) -> AsyncOutsideTask:
        """Make a task of work that runs elsewhere. `on_cancel` lasts as long as the runtime."""
        task: Task = await self._ask(requests.Spawn(name=name, daemon=daemon, outside=True))
        if on_cancel is not None:
            await through(self._link, self._io, self._link.on_task_cancel, task.id, on_cancel)
        return AsyncOutsideTask(self._link, self._io, task.id)

    async def report(self, text: str) -> None:
        """From a task, tell its owner of an event, in a notice."""
        if not isinstance(self._job.effect, effects.SpawnTask) or self.cancelled:
            raise ContextError("current_task_unavailable", "only a running task can report")
        event = events.TaskReported(self._job.effect.task.id, text, notify=True)
        await through(self._link, self._io, self._link.submit, event)

    async def wait_task(self, task: Task | str) -> Task:
        """Wait for a task under this one, by name or id, to end. Its owner then gets no notice."""
        ended: Task = await self._ask(requests.AwaitTask(_task_name(task)))
        return ended

    async def cancel_task(self, child: Task | str | None = None) -> CancelReceipt:
        """Cancel a direct child by name or id; with none, the current task or the root's turn."""
        name = None if child in (None, "self") else _task_name(child or "")
        receipt: CancelReceipt = await self._ask(requests.Cancel(name))
        return receipt

    async def start_run(
        self,
        agent: str,
        prompt: ContentLike,
        *,
        name: str | None = None,
        fork_context: bool = False,
    ) -> AsyncChildRun:
        """Start a run of a sub-agent, or of this agent, by name. It stays open for more turns."""
        request = requests.StartRun(
            _agent_name(agent), prompt, name=name, fork_context=fork_context
        )
        listener = self._link.listen(None)
        try:
            task: Task = await self._ask(request)
        except BaseException:
            listener.close()
            raise
        return AsyncChildRun(self._scope, self._io, task, listener)

    async def hand_off(
        self, prompt: ContentLike, agent: str | None = None, *, keep: Iterable[Task | str] = ()
    ) -> str:
        """Go on in a successor run that sees only `prompt`, and give its id.

        The tasks in `keep` move to it, and the rest are cancelled. This ends the current call: its
        state is committed, and what it goes on to return is dropped.
        """
        request = requests.HandOff(
            prompt,
            agent_id=None if agent is None else _agent_name(agent),
            keep=[keep] if isinstance(keep, str) else [_task_name(each) for each in keep],
            writes=self._scope.writes(),
        )
        return str(await self._ask(request))


def _task_name(task: Task | str) -> str:
    return task if isinstance(task, str) else task.id


def _agent_name(agent: Any) -> str:
    return agent if isinstance(agent, str) else str(agent.name)


class ToolContext(_Context[DepsT]):
    """The context of a plain tool. The methods are those of `AsyncToolContext`, and block."""

    @property
    def _async(self) -> AsyncToolContext[DepsT]:
        return AsyncToolContext(self._scope, self._io)

    def wait_cancelled(self, timeout: float | None = None) -> bool:
        """Wait for a cancel, for at most `timeout` seconds, and say whether it came."""
        return drive(self._async.wait_cancelled(timeout))

    def attach(self, data: bytes, media_type: str, *, name: str = "") -> Attachment:
        """Store bytes with the session. Return the attachment to show it to the model."""
        return drive(self._async.attach(data, media_type, name=name))

    def read(self, attachment: Attachment) -> bytes:
        """Give the bytes of one of the session's attachments."""
        return drive(self._async.read(attachment))

    def complete(
        self,
        prompt: ContentLike | Sequence[Message],
        *,
        instructions: str = "",
        source: str = "completion",
    ) -> AssistantMessage:
        """Get one reply from the agent's model, with no tools. Its usage counts under `source`."""
        return drive(self._async.complete(prompt, instructions=instructions, source=source))

    def set_availability(
        self, tools: str | Levels, availability: Availability | str | None = None
    ) -> int:
        """Set one tool's availability, or several by a mapping, and give the new generation."""
        return drive(self._async.set_availability(tools, availability))

    def spawn(
        self, fn: Callable[..., Any], /, *args: Any, name: str | None = None, daemon: bool = False
    ) -> Task:
        """Run `fn(*args)` as a task, with a context of its own if it has a parameter for one."""
        return drive(self._async.spawn(fn, *args, name=name, daemon=daemon))

    def register_task(
        self,
        name: str | None = None,
        *,
        daemon: bool = False,
        on_cancel: Callable[[], Any] | None = None,
    ) -> OutsideTask:
        """Make a task of work that runs elsewhere. `on_cancel` lasts as long as the runtime."""
        return OutsideTask(
            drive(self._async.register_task(name, daemon=daemon, on_cancel=on_cancel))
        )

    def report(self, text: str) -> None:
        """From a task, tell its owner of an event, in a notice."""
        drive(self._async.report(text))

    def wait_task(self, task: Task | str) -> Task:
        """Wait for a task under this one, by name or id, to end. Its owner then gets no notice."""
        return drive(self._async.wait_task(task))

    def cancel_task(self, child: Task | str | None = None) -> CancelReceipt:
        """Cancel a direct child by name or id; with none, the current task or the root's turn."""
        return drive(self._async.cancel_task(child))

    def start_run(
        self,
        agent: str,
        prompt: ContentLike,
        *,
        name: str | None = None,
        fork_context: bool = False,
    ) -> ChildRun:
        """Start a run of a sub-agent, or of this agent, by name. It stays open for more turns."""
        return ChildRun(
            drive(self._async.start_run(agent, prompt, name=name, fork_context=fork_context))
        )

    def hand_off(
        self, prompt: ContentLike, agent: str | None = None, *, keep: Iterable[Task | str] = ()
    ) -> str:
        """Go on in a successor run that sees only `prompt`, and give its id. This ends the call."""
        return drive(self._async.hand_off(prompt, agent, keep=keep))


def context_for(scope: Scope, *, is_async: bool) -> ToolContext | AsyncToolContext:
    io = scope.job.link.scheduler.io_for(is_async)
    return AsyncToolContext(scope, io) if is_async else ToolContext(scope, io)


async def run_hook(scope: Scope, hook: Callable[..., Any], io: Io, *args: Any) -> Any:
    awaited = is_async(hook)
    return await io.call(hook, awaited, context_for(scope, is_async=awaited), *args)
