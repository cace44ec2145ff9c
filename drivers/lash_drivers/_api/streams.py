"""Waiting for a result, and reading steps meanwhile."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, Generic, Self

from lash_drivers._agent.agent import OutputT
from lash_drivers._api.growing import GrowingOutput
from lash_drivers._base.misuse import AsyncOnly
from lash_drivers._base.waiting import GRACE, Io
from lash_drivers._schedulers import ctrl_c
from lash_drivers._sessions.audience import Caller, Keyed
from lash_drivers._sessions.followers import Follower, LiveFollower
from lash_drivers._sessions.live import LiveSession
from lash_drivers._work.job import through_for_caller
from lash_drivers._work.listeners import Listener
from lash_py import (
    ConfigError,
    LashError,
    Machine,
    Step,
    TurnFailed,
    TurnResult,
    TurnStatus,
    events,
)


class ResultWait:
    """One caller's wait for the `Return` of its event."""

    def __init__(
        self,
        live: LiveSession,
        io: Io,
        event: Keyed,
        prepare: Callable[[events.Event], Awaitable[None]],
    ) -> None:
        self.live = live
        self.io = io
        self.caller = Caller()
        self._event = event
        self._key = event.key or ""
        self._prepare = prepare

    async def start(self) -> None:
        await self._prepare(self._event)
        await self._commit(self.live.submit_for, self._event, self._key, self.caller)

    async def _commit(
        self, fn: Callable[..., None], *args: Any, patience: float | None = None
    ) -> None:
        if not self.io.is_async:
            ctrl_c.held(fn, *args)
        elif self.live.blocks:
            (await self.io.for_caller(partial(fn, *args), patience)).result()
        else:
            fn(*args)

    async def abandon(self, *, cancel: bool) -> None:
        caller = self.caller
        if not caller.done:
            caller.has_left = cancel  # an event that has not had its turn is then never committed
            # If the store has not even taken its event, it has had its grace.
            patience = GRACE if caller.is_expected else 0.0
            await self._commit(self.live.abandon, self._key, caller, cancel, patience=patience)
        elif cancel and isinstance(getattr(caller.error, "__cause__", 0), KeyboardInterrupt):
            # A second Ctrl-C cut a commit short, which released every caller and left the turn.
            with contextlib.suppress(LashError):
                await self._commit(self.live.submit, events.TurnCancelled(key=self._key))

    async def run(self) -> TurnResult[Any]:
        try:
            await self.start()
            await self.io.wait(self.caller)
        except GeneratorExit:  # the coroutine is being collected, and can await nothing
            raise
        except BaseException:
            await self.abandon(cancel=True)
            raise
        return self.result()

    def result(self) -> TurnResult[Any]:
        result = self.caller.result()
        if result.status is TurnStatus.FAILED:
            raise TurnFailed(result)
        if result.output is None:
            return result
        return self.live.look(self.live.compiled.speaker).typed(result)


class AsyncStream(AsyncOnly, Generic[OutputT]):
    """The steps that lead up to one result, from `Session.stream`.

    Use it with `async with` and `async for`.
    """

    def __init__(self, wait: ResultWait, *, detach: bool, is_shared: bool) -> None:
        self._is_shared = is_shared
        self._wait = wait
        self._detach = detach
        self._listener: Listener | None = None
        self._has_left = False

    async def __aenter__(self) -> Self:
        wait = self._wait
        if self._listener is not None:
            raise ConfigError("a stream can be entered only once")
        if self._is_shared:  # so that the steps begin from now
            await through_for_caller(wait.live, wait.io, wait.live.refresh)
        self._listener = wait.live.listen(None)
        wait.caller.decided.watch(self._listener.close)  # what follows is another turn's
        wait.caller.watch(self._listener.close)
        try:
            await wait.start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._has_left = True
        try:
            await self._wait.abandon(cancel=not self._detach)
        finally:
            if self._listener is not None:
                self._listener.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Step:
        listener = self._listener
        step = listener and (listener.ready() or await listener.next(self._wait.io))
        if step := step or await self._next():
            return step
        raise StopAsyncIteration

    def _take(self) -> Step | None:
        return self._listener.take(self._wait.io) if self._listener else None

    async def _next(self) -> Step | None:
        if self._listener is None:
            block = "async with" if self._wait.io.is_async else "with"
            raise ConfigError(f"enter the stream first: `{block} session.stream(...) as steps`")
        wait = self._wait
        if step := await self._listener.next(wait.io):
            return step
        if not self._has_left:
            await wait.io.wait(wait.caller)
        if wait.caller.done:
            wait.result()  # a failure is raised here, as `run` raises it
        return None

    async def outputs(self) -> AsyncIterator[Any]:
        """Read the steps, and yield the output each time that it has grown, as plain data."""
        grow = self._grower()
        async for step in self:
            for value in grow(step):
                yield value

    def _grower(self) -> Callable[[Step], list[Any]]:
        live = self._wait.live
        if not any(each.output for each in live.compiled.team.values()):
            GrowingOutput(live.compiled.agent)  # which says what is missing
        runs: dict[str, GrowingOutput | None] = {}

        def follow(run_id: str, machine: Machine) -> GrowingOutput | None:
            root, speaker = machine.run(), live.compiled.speaker(machine)
            is_wanted = root and root.id == run_id and speaker.output
            return GrowingOutput(speaker.agent) if is_wanted else None

        def grow(step: Step) -> list[Any]:
            if step.run_id not in runs:
                runs[step.run_id] = live.look(partial(follow, step.run_id))
            growing = runs[step.run_id]
            return [growing.value] if growing and growing.feed(step) else []

        return grow

    @property
    def result(self) -> TurnResult[OutputT]:
        """The result, once the steps have ended."""
        if not self._wait.caller.done:
            raise ConfigError("the stream has no result yet: read its steps to the end")
        return self._wait.result()


class AsyncSubscription(AsyncOnly):
    """A session's steps as they come, from `Session.subscribe`.

    Use it with `async with` and `async for`. Its `close` is not awaited.
    """

    def __init__(self, source: Listener | Follower | LiveFollower, io: Io) -> None:
        self._source = source
        self._io = io

    def close(self) -> None:
        """Stop listening. Steps that have already come can still be read."""
        self._source.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Step:
        if step := await self._next():
            return step
        raise StopAsyncIteration

    async def _next(self) -> Step | None:
        return await self._source.next(self._io)
