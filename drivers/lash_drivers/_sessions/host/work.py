"""A piece of the user's code, as a `Host` hands it to the loop."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Literal, assert_never

from lash_drivers._base.waiting import Signal, drive
from lash_drivers._schedulers.pool import threads
from lash_drivers._schedulers.running import running_loop
from lash_drivers._sessions.host.session import HostedSession
from lash_drivers._work.job import Chore, Job, Observation
from lash_drivers._work.perform import model_for
from lash_py import ModelRequest, ToolCall, UserMessage, effects

Kind = Literal["model", "tool", "task", "hook", "question", "script", "setup"]


class Work:
    """Some of your code, for the loop to run once, wherever it likes. `Host.poll` makes these.

    `run` and `run_async` return nothing: the outcome goes to the host, which wakes the loop. They
    do not raise for a fault in your code, which becomes a result. Work that has been aborted, or
    has been run before, does nothing. Nor does it in a process that was forked after the poll that
    gave it, since it is the parent's to run.

    Work can wait for other work, so a pool that runs it must not fill up with waiters. In a
    `match`, `case Work("tool", "walk")` tests its `kind` and its `name`.
    """

    __match_args__ = ("kind", "name")

    def __init__(self, session: HostedSession, job: Job) -> None:
        self._session = session
        self._job = job
        self._once = threading.Lock()
        self._era = threads.era

    @property
    def kind(self) -> Kind:
        """What it is for.

        - `model`: a reply, with its deltas.
        - `tool`: a call, with its `after_tool` hooks.
        - `task`: a background tool or a spawned function, which may run for long.
        - `hook`: the other hooks, the check of arguments before an approval, or a task's
          `on_cancel`. A `Return` waits for `after_turn`.
        - `script`: a stretch of a script's computing, in the sandbox. It waits for no call, but can
          take the script's `max_seconds`.
        - `question`: `on_question`.
        - `setup`: deps, instructions, and opening and listing providers.
        """
        return self._describe()[0]

    @property
    def name(self) -> str:
        """The name of the model, tool, task or hook."""
        return self._describe()[1]

    @property
    def cancelled(self) -> bool:
        """Whether it has been aborted, so that its outcome is unwanted."""
        return self._job.stop.done

    def _describe(self) -> tuple[Kind, str]:
        match effect := self._job.effect:
            case effects.CallModel(request=request):
                root = self._session.compiled
                return "model", model_for(root.team.get(request.agent_id, root), request).name
            case effects.CallTool(call=call):
                return "tool", call.name
            case effects.SpawnTask(task=task):
                return "task", task.call.name if task.background and task.call else task.name or ""
            case effects.Check(subject=ToolCall()):
                return "hook", "before_tool"
            case effects.Check(subject=UserMessage()):
                return "hook", "before_turn"
            case effects.Check(subject=ModelRequest()):
                return "hook", "before_model"
            case effects.Check():
                return "hook", "before_answer"
            case effects.RunScript():
                return "script", "run_script"
            case effects.Ask():
                return "question", "on_question"
            case Observation(name=name):
                return "hook", name
            case Chore(kind=kind, name=name):
                return kind, name
            case effects.StartTimer():
                raise AssertionError("the host keeps its timers")
            case _:
                assert_never(effect)

    def __repr__(self) -> str:
        return f"<Work {self.kind} {self.name!r}>"

    def run(self) -> None:
        """Do the work, and block until it is done.

        On the thread that polls, a context's method that would have to wait for a later poll raises
        `WouldDeadlock`: `complete`, `wait_task`, a child run's result. Unless the tool catches
        that, it is the call's error result.

        Async code runs on one helper thread, and not on the caller's. Under gevent's patched
        threads only one such loop can run, and a second is refused.
        """
        job = self._job
        if self._era != threads.era or not self._once.acquire(blocking=False):
            return
        try:
            with self._session.running(job) as io:
                job.new_context().run(drive, job.run(io, chain=False))
        except BaseException:
            self._session.cut_short(job)
            raise

    async def run_async(self) -> None:
        """Do the work under asyncio or trio, with plain code on a thread. An abort cancels it.

        If you cancel it yourself, a tool gets an `interrupted` result, and other work comes again.
        A task that is cancelled before its first step has not run the work, which is still to run.
        """
        job, loop = self._job, running_loop()
        if job.stop.done or self._era != threads.era or not self._once.acquire(blocking=False):
            return
        is_answered: Signal[bool] = Signal()

        async def run(cancel: Callable[[], object]) -> None:
            try:
                job.stop.watch(partial(loop.on_loop, cancel))
                await job.run(loop, chain=False)
                is_answered.set(True)
            finally:
                is_answered.set(False)

        # A task of its own, so that an abort cancels the work and not the caller.
        await loop.open()
        try:
            try:
                job.new_context().run(loop.spawn, run)
                await loop.wait(is_answered)
            finally:
                await loop.close()
        finally:
            if not is_answered.value:
                self._session.cut_short(job)
