"""The context of an async tool, and with it all that a context can ask of its session."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from lash_drivers._agent import availability as _availability
from lash_drivers._agent.compiled import CompiledAgent
from lash_drivers._base.misuse import must_await
from lash_drivers._work.context.view import ContextView, DepsT, Levels
from lash_drivers._work.handles import AsyncChildRun, AsyncOutsideTask
from lash_drivers._work.job import Spawned, through, through_store
from lash_drivers.models import Model
from lash_drivers.tools import Availability
from lash_py import (
    AssistantMessage,
    Attachment,
    CancelReceipt,
    ConfigError,
    ContentLike,
    ContextError,
    History,
    Message,
    Task,
    UserMessage,
    effects,
    events,
    requests,
)


class AsyncToolContext(ContextView[DepsT]):
    """The context of an async tool, task or hook: a `ToolContext` whose requests are awaited."""

    async def _ask(self, request: requests.Request) -> Any:
        return await self._scope.ask(request, self._io)

    async def wait_cancelled(self, timeout: float | None = None) -> bool:
        """Wait for a cancel, for at most `timeout` seconds, and say whether it came."""
        return await self._io.wait(self._job.stop, timeout)

    async def load_history(self) -> None:
        """Have a long session's earlier history read and decoded, off the event loop.

        Await it before you use messages that a summary has replaced, the history of a run that has
        ended, or, in a session of over 256 finished tasks, `tasks` or `outside_task`. Without it
        they give the same values, but may stop the loop while the store is read.
        """
        (await self._io.for_caller(self._session.read_earlier)).result()

    @must_await
    async def attach(self, data: bytes, media_type: str, *, name: str = "") -> Attachment:
        """Store bytes with the session, and give the `Attachment` that refers to them."""
        session = self._session
        return await through_store(session, self._io, session.attach, data, media_type, name)

    @must_await
    async def read(self, attachment: Attachment) -> bytes:
        """Give the bytes of one of the session's attachments."""
        return await through_store(self._session, self._io, self._session.read, attachment)

    @must_await
    async def complete(
        self,
        prompt: ContentLike | Sequence[Message],
        *,
        instructions: str = "",
        source: str = "completion",
        model: str | Model | None = None,
    ) -> AssistantMessage:
        """Get one reply from the agent's model, with no tools, outside the conversation."""
        given: Any = prompt
        listed = isinstance(given, list | tuple | History) and len(given) > 0
        messages = given if listed and isinstance(given[0], Message) else [UserMessage(given)]
        member = self._session.compiled.member(self.agent_id)
        if (index := 0 if model is None else member.model_index(model)) is None:
            names = ", ".join(each.name for each in member.models)
            raise ContextError("unknown_model", f"{model!r} is none of the agent's models: {names}")
        request = requests.Complete(
            list(messages), instructions=instructions, source=source, model_index=index
        )
        reply: AssistantMessage = await self._ask(request)
        return reply

    async def set_availability(
        self, tools: str | Iterable[str] | Levels, availability: Availability | str | None = None
    ) -> int:
        """Change which tools the agent's model can find and call, for the rest of the session."""
        levels = tools if isinstance(tools, Mapping) else dict.fromkeys(_names(tools), availability)
        catalog = self._session.compiled.member(self.agent_id).catalog
        change = await self._io.call(_availability.change, False, catalog, levels)
        return int(await self._ask(change))

    @must_await
    async def spawn(
        self, fn: Callable[..., Any], /, *args: Any, name: str | None = None, daemon: bool = False
    ) -> Task:
        """Run `fn(*args)` as a task, which may outlive this call and its turn."""
        if not callable(fn):
            raise ConfigError("spawn takes a function and its arguments: spawn(fn, *args)")
        request = requests.Spawn(name=name, daemon=daemon)
        task: Task = await self._scope.ask(request, self._io, Spawned(fn, args))
        return task

    @must_await
    async def register_task(
        self,
        name: str | None = None,
        *,
        daemon: bool = False,
        on_cancel: Callable[[], Any] | None = None,
    ) -> AsyncOutsideTask:
        """Make a task of work that runs elsewhere, and give the handle that ends it."""
        task: Task = await self._ask(requests.Spawn(name=name, daemon=daemon, outside=True))
        if on_cancel is not None:
            await through(self._session, self._io, self._session.on_task_cancel, task.id, on_cancel)
        return AsyncOutsideTask(self._session, self._io, task.id)

    @must_await
    async def schedule(
        self,
        text: str,
        *,
        at: datetime | float | None = None,
        after: timedelta | float | None = None,
        every: timedelta | float | None = None,
        name: str | None = None,
        daemon: bool = False,
    ) -> Task:
        """Set a reminder for this run, and give its task."""
        request = requests.Schedule(text, at=at, after=after, every=every, name=name, daemon=daemon)
        task: Task = await self._ask(request)
        return task

    def outside_task(self, task: Task | str) -> AsyncOutsideTask:
        """Give the handle of a task that this run has registered, by id or name."""
        wanted, run = _task_name(task), self._scope.run()
        owner = run and (run.task_id or run.id)
        own = [each for each in self.tasks if each.outside and each.owner == owner]
        found = [each for each in own if each.id == wanted] or [
            each for each in own if each.name == wanted
        ]
        if not found:
            raise ContextError("task_not_found", f"this run has no outside task {wanted!r}")
        if not (running := [each for each in found if each.ended_at is None]):
            raise ContextError("task_ended", f"{found[-1].id} is {found[-1].status} already")
        return AsyncOutsideTask(self._session, self._io, running[-1].id)

    async def report(self, text: str) -> None:
        """From a task, tell its owner of an event, in a notice."""
        if not isinstance(self._job.effect, effects.SpawnTask) or self.cancelled:
            raise ContextError("current_task_unavailable", "only a running task can report")
        event = events.TaskReported(
            self._job.effect.task.id, text, notify=True, reads=self._job.reads
        )
        await through(self._session, self._io, self._session.report, event)

    @must_await
    async def wait_task(self, task: Task | str) -> Task:
        """Wait for a task under this one, by name or id, and give it as it ended."""
        ended: Task = await self._ask(requests.AwaitTask(_task_name(task)))
        return ended

    @must_await
    async def cancel_task(self, child: Task | str | None = None) -> CancelReceipt:
        """Cancel a task with all its descendants, and give a receipt."""
        name = None if child is None or child == "self" else _task_name(child)
        receipt: CancelReceipt = await self._ask(requests.Cancel(name))
        return receipt

    @must_await
    async def start_run(
        self,
        agent: str,
        prompt: ContentLike,
        *,
        name: str | None = None,
        fork_context: bool = False,
        instructions: str | None = None,
        tools: Iterable[str] | None = None,
    ) -> AsyncChildRun:
        """Start a run of a sub-agent, or of this agent, and give a handle that holds it open."""
        request = requests.StartRun(
            _agent_name(agent),
            prompt,
            name=name,
            fork_context=fork_context,
            instructions=instructions,
            tools=None if tools is None else _names(tools),
        )
        if request.tools and (member := self._session.compiled.team.get(request.agent_id)):
            await self._io.call(_check_tools, False, member, request.tools)
        listener = self._session.listen(None)
        try:
            task: Task = await self._ask(request)
        except BaseException:
            listener.close()
            raise
        return AsyncChildRun(self._scope, self._io, task, listener)

    async def hand_off(
        self,
        prompt: ContentLike = "",
        agent: str | None = None,
        *,
        keep: Iterable[Task | str] = (),
        history: bool = False,
    ) -> str:
        """End this run, go on in a successor, and give the successor's id."""
        request = requests.HandOff(
            prompt,
            agent_id=None if agent is None else _agent_name(agent),
            keep=[keep] if isinstance(keep, str) else [_task_name(each) for each in keep],
            history=history,
            writes=self._scope.writes(),
        )
        return str(await self._ask(request))


def _names(tools: str | Iterable[str]) -> list[str]:
    names = list(tools) if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]
    if wrong := [each for each in names if not isinstance(each, str)]:
        raise ConfigError(f"expected a tool's name, not {wrong[0]!r}")
    return names


def _check_tools(member: CompiledAgent, names: Sequence[str]) -> None:
    """A misspelt name would quietly leave the run without its tool. It may block on a provider."""
    for name in names:
        is_machines = name in member.builtins or name == _availability.SEARCH_TOOLS.name
        if not is_machines and member.catalog.resolve(name) is None:
            raise ContextError("unknown_tool", f"{member.agent.name} has no tool {name!r}")


def _task_name(task: Task | str) -> str:
    if not isinstance(task, Task | str):
        raise ConfigError(f"expected a Task, or a task's name or id, not {task!r}")
    return task if isinstance(task, str) else task.id


def _agent_name(agent: Any) -> str:
    if not isinstance(name := getattr(agent, "name", agent), str):
        raise ConfigError(f"expected an agent's name, not {agent!r}")
    return name
