"""How a runtime starts and ends under trio or asyncio."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NoReturn, Self

from lash_drivers._agent.agent import OutputT
from lash_drivers._agent.choice import AgentSource, split
from lash_drivers._api.runtime import CACHED_SESSIONS, AsyncRuntime
from lash_drivers._base.waiting import Signal
from lash_drivers._schedulers.loops import Loop
from lash_drivers._schedulers.slots import check_workers
from lash_drivers._sessions.registry import Registry
from lash_drivers._sessions.resources import aclose_all
from lash_drivers._sessions.services import DepsFactory
from lash_drivers._stored.ledger import StoreLike
from lash_py import ConfigError


class LoopRuntime(AsyncRuntime[OutputT], ABC):
    def __init__(
        self,
        agent: AgentSource[OutputT],
        *,
        store: StoreLike = None,
        deps: DepsFactory | None = None,
        workers: int | None = None,
        cache: int = CACHED_SESSIONS,
        wake_all: bool = True,
    ) -> None:
        super().__init__(None)
        split(agent)  # so that a wrong one is refused here, and not as the block begins
        check_workers(workers, 1)
        self._workers = workers
        self._make_registry = partial(
            Registry,
            agent,
            store=store,
            deps=deps,
            cache=cache,
            wake_all=wake_all,
            wake_worker=self._worker_waker(),
        )
        self._in_memory = store is None

    @abstractmethod
    def _new_loop(self) -> Loop: ...

    def _worker_waker(self) -> Callable[[str], None] | None:
        """Override this to have all sessions run elsewhere: see `Services.wake_worker`."""
        return None

    async def __aenter__(self) -> Self:
        if self._started is not None:
            raise ConfigError("a runtime can be started only once: make another")
        loop = self._loop = self._new_loop()
        registry: Signal[Registry] = Signal()
        try:
            if self._in_memory:
                registry.set(self._make_registry(loop))
            else:
                await loop.blocking(registry.capture, self._make_registry, loop)
            self._started = registry.result()
            await loop.open()
            self._started.start_waking()
        except BaseException:
            try:
                if registry.value is not None:
                    await loop.blocking(registry.value.close)
            finally:
                await loop.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        registry, loop, resources = self._registry, self._loop, self._services.resources
        registry.services.closed = True  # so that what queues for the store's threads ends at once
        loop.attach()
        try:
            if registry.services.blocks:
                await loop.blocking(registry.stop)
            else:
                registry.stop()
            await aclose_all(resources.models())
        finally:
            try:
                if self._in_memory and not resources.has_providers:
                    self._close(registry, loop)
                else:
                    await loop.blocking(self._close, registry, loop)
            finally:
                await loop.close()

    @staticmethod
    def _close(registry: Registry, loop: Loop) -> None:
        loop.close_threads()
        registry.close()

    def __enter__(self) -> NoReturn:
        raise ConfigError("this runtime needs `async with`; lash_drivers.sync has a blocking one")

    def __exit__(self, *_: object) -> None: ...
