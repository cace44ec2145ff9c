"""The context of a plain tool."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from lash_drivers._base.waiting import drive
from lash_drivers._work.context.awaiting import AsyncToolContext
from lash_drivers._work.context.view import ContextView, DepsT, Levels
from lash_drivers._work.handles import ChildRun, OutsideTask
from lash_drivers.models import Model
from lash_drivers.tools import Availability
from lash_py import (
    AssistantMessage,
    Attachment,
    CancelReceipt,
    ContentLike,
    Message,
    Task,
)


class ToolContext(ContextView[DepsT]):
    """What a plain tool, task or hook is given, in order to know and to use its session.

    A tool gets one if it has a parameter of this type, which is left out of its schema.
    `ToolContext[Shop]` gives `deps` its type. An async function takes an `AsyncToolContext`. To
    test a tool with no runtime, give it a `MockContext`.

        @tool(serial=True)
        def add_to_cart(item: str, ctx: ToolContext[Shop]) -> int:
            ctx.state.setdefault("cart", []).append(item)
            return sum(ctx.deps.prices[each] for each in ctx.state["cart"])

    A request that the session refuses raises `ContextError`, whose `code` says why. Once the call
    or task has ended or been cancelled, that is `current_task_unavailable`.
    """

    @property
    def _async(self) -> AsyncToolContext[DepsT]:
        return AsyncToolContext(self._scope, self._io)

    def wait_cancelled(self, timeout: float | None = None) -> bool:
        """Wait for a cancel, for at most `timeout` seconds, and say whether it came.

        Use it in place of a sleep, so that a cancel or a time-out ends the wait.
        """
        return drive(self._async.wait_cancelled(timeout))

    def load_history(self) -> None:
        """Read a long session's earlier history now, and not when something first needs it.

        Plain code can do without it, since it has a thread of its own to wait on.
        """
        drive(self._async.load_history())

    def attach(self, data: bytes, media_type: str, *, name: str = "") -> Attachment:
        """Store bytes with the session, and give the `Attachment` that refers to them.

        Return it from the tool to show it to the model. Equal bytes are stored once.
        """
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
        model: str | Model | None = None,
    ) -> AssistantMessage:
        """Get one reply from the agent's model, with no tools, outside the conversation.

        The call is recorded, is cancelled with this work, and is seen by `before_model` hooks.

        - `prompt`: what to ask, or a list of messages.
        - `instructions`: the request's own. The agent's are not sent.
        - `source`: the name under which its usage is counted, in `usage_by_source`.
        - `model`: one of the agent's models, or its name. Those after it in the agent's list are
          its fallbacks. Any other raises `ContextError` with the code `unknown_model`.
        """
        return drive(
            self._async.complete(prompt, instructions=instructions, source=source, model=model)
        )

    def set_availability(
        self, tools: str | Iterable[str] | Levels, availability: Availability | str | None = None
    ) -> int:
        """Change which tools the agent's model can find and call, for the rest of the session.

        - `tools`: a tool's name, a list of names, or a mapping from names to levels.
        - `availability`: the level for a name or a list. None restores the manifest's.

        The change outlasts a restart. It gives the new generation number. A new generation changes
        the start of the request, so the provider's prompt cache misses once.
        """
        return drive(self._async.set_availability(tools, availability))

    def spawn(
        self, fn: Callable[..., Any], /, *args: Any, name: str | None = None, daemon: bool = False
    ) -> Task:
        """Run `fn(*args)` as a task, which may outlive this call and its turn.

        `fn` is plain or async, and gets a context of its own if it has a parameter typed as one.
        When it ends, its owner gets a notice with its result. After a crash it is not started
        again, and fails.

        - `name`: a name to find it by, unique among its running siblings. `self`, `parent` and
          `all` are reserved.
        - `daemon`: it holds up no goal, sub-agent or `wait_idle`, and ends with its owner's run.
          Use it for a dev server.

        Past `Limits.max_tasks` it raises `ContextError` with the code `too_many_tasks`.
        """
        return drive(self._async.spawn(fn, *args, name=name, daemon=daemon))

    def register_task(
        self,
        name: str | None = None,
        *,
        daemon: bool = False,
        on_cancel: Callable[[], Any] | None = None,
    ) -> OutsideTask:
        """Make a task of work that runs elsewhere, and give the handle that ends it.

        The task stays running through a restart. Any process can end it with `Session.finish_task`,
        and a later call with `ToolContext.outside_task`.

        - `name`, `daemon`: as for `ToolContext.spawn`.
        - `on_cancel`: called if the task is cancelled. It lasts only as long as this runtime.
        """
        return OutsideTask(
            drive(self._async.register_task(name, daemon=daemon, on_cancel=on_cancel))
        )

    def schedule(
        self,
        text: str,
        *,
        at: datetime | float | None = None,
        after: timedelta | float | None = None,
        every: timedelta | float | None = None,
        name: str | None = None,
        daemon: bool = False,
    ) -> Task:
        """Set a reminder for this run, and give its task.

        The arguments are those of `Session.schedule`, which sets one for the root.
        """
        scheduling = self._async.schedule(
            text, at=at, after=after, every=every, name=name, daemon=daemon
        )
        return drive(scheduling)

    def outside_task(self, task: Task | str) -> OutsideTask:
        """Give the handle of a task that this run has registered, by id or name.

        It works in any later call, also after a restart. It raises `ContextError` with the code
        `task_not_found`, or `task_ended` if the task has ended.
        """
        return OutsideTask(self._async.outside_task(task))

    def report(self, text: str) -> None:
        """From a task, tell its owner of an event, in a notice.

        The notice comes before the owner's next model call, or starts a turn if the owner has none.
        To show something without waking anybody, use `ToolContext.progress`.
        """
        drive(self._async.report(text))

    def wait_task(self, task: Task | str) -> Task:
        """Wait for a task under this one, by name or id, and give it as it ended.

        Its owner then gets no notice of the end.
        """
        return drive(self._async.wait_task(task))

    def cancel_task(self, child: Task | str | None = None) -> CancelReceipt:
        """Cancel a task with all its descendants, and give a receipt.

        `child` is a live, direct child, or its name or id. For anything else the receipt has the
        error `task_not_found`. With no `child`, a task or a sub-agent cancels its own tree, and a
        tool of the root run cancels the turn and all tasks.
        """
        return drive(self._async.cancel_task(child))

    def start_run(
        self,
        agent: str,
        prompt: ContentLike,
        *,
        name: str | None = None,
        fork_context: bool = False,
        instructions: str | None = None,
        tools: Iterable[str] | None = None,
    ) -> ChildRun:
        """Start a run of a sub-agent, or of this agent, and give a handle that holds it open.

            with ctx.start_run("editor", "Write a greeting.") as run:
                run.result()
                return run.run("Shorter.").text

        - `agent`: the agent's name. It may be a hidden one.
        - `prompt`: the prompt of its first turn.
        - `name`: a name for the run's task.
        - `fork_context`: start it with the visible text of this run, without calls or results.
        - `instructions`: these take the place of the agent's, for that run.
        - `tools`: the names of the only tools that it has, built-in ones included and `finish`
          aside. That also binds its scripts and its successors. A name that the agent lacks raises
          `ContextError` with the code `unknown_tool`.

        If the tool returns while the run is at work, the run goes on in the background. If the tool
        is cancelled, so is the run.
        """
        return ChildRun(
            drive(
                self._async.start_run(
                    agent,
                    prompt,
                    name=name,
                    fork_context=fork_context,
                    instructions=instructions,
                    tools=tools,
                )
            )
        )

    def hand_off(
        self,
        prompt: ContentLike = "",
        agent: str | None = None,
        *,
        keep: Iterable[Task | str] = (),
        history: bool = False,
    ) -> str:
        """End this run, go on in a successor, and give the successor's id.

        This ends the current call: its changes to `state` are committed, and what it goes on to
        return is dropped. The session's id, state and goal stay. This agent's `deny` and `ask`
        lists and its tool hooks bind the successor.

        - `prompt`: what the successor is told. Without `history`, it sees nothing else.
        - `agent`: the name of any of the session's agents. By default it is this one.
        - `keep`: the tasks that move to the successor, with their descendants. The rest are
          cancelled. Each must be under the caller, or nothing changes.
        - `history`: give the successor the whole conversation, calls included. `prompt` is then
          optional, and comes as a notice from this agent.
        """
        return drive(self._async.hand_off(prompt, agent, keep=keep, history=history))
