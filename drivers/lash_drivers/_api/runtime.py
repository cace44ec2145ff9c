"""A runtime's methods, as users call them. The sync driver wraps these."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Generic

from lash_drivers._agent.agent import OutputT
from lash_drivers._api.session import AsyncSession
from lash_drivers._base.misuse import must_await
from lash_drivers._base.waiting import Io
from lash_drivers._sessions.registry import Registry
from lash_drivers._sessions.resuming import resume_all
from lash_drivers._sessions.services import Services
from lash_drivers._stored import listing
from lash_drivers._stored.ledger import check_metadata
from lash_drivers._stored.listing import Age, Period
from lash_drivers._stored.purge import PATIENCE
from lash_drivers.stores import SessionInfo, Store
from lash_py import ConfigError, Message, Question

CACHED_SESSIONS = 256


class AsyncRuntime(Generic[OutputT]):
    def __init__(self, registry: Registry | None) -> None:
        self._started = registry

    @property
    def _services(self) -> Services:
        return self._registry.services

    @property
    def _io(self) -> Io:
        return self._registry.services.scheduler.io

    @property
    def _registry(self) -> Registry:
        if self._started is None:
            raise ConfigError("start the runtime first: `async with Runtime(agent) as runtime`")
        return self._started

    @property
    def store(self) -> Store:
        """The store that holds the sessions."""
        return self._registry.store

    @must_await
    async def session(
        self,
        id: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        history: Iterable[Message] | None = None,
        blobs: Mapping[str, bytes] | None = None,
        create: bool = True,
    ) -> AsyncSession[OutputT]:
        """Open a session, or make it. Opening starts no work."""
        live = await self._registry.session(
            self._io, id, metadata=metadata, history=history, blobs=blobs, create=create
        )
        return AsyncSession(self._registry, live)

    @must_await
    async def sessions(
        self,
        *,
        metadata: Mapping[str, Any] | None = None,
        status: str | None = None,
        older_than: Age | None = None,
        newer_than: Age | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> Sequence[SessionInfo]:
        """List a page of sessions in id order, without opening them."""
        _check_limit(limit)
        check_metadata(metadata)
        within = partial(listing.sessions, self.store, self._period(older_than, newer_than))
        page = partial(within, metadata=metadata, status=status, after=after, limit=limit)
        found: Sequence[SessionInfo] = await self._registry.offload(self._io, page)
        return found

    @must_await
    async def questions(
        self,
        *,
        older_than: Age | None = None,
        newer_than: Age | None = None,
        after: tuple[str, str] | None = None,
        limit: int = 100,
    ) -> Sequence[tuple[str, Question]]:
        """List a page of the store's open questions, each with its session's id."""
        _check_limit(limit)
        period = self._period(older_than, newer_than)
        page = partial(listing.questions, self.store, period, after=after, limit=limit)
        found: Sequence[tuple[str, Question]] = await self._registry.offload(self._io, page)
        return found

    def _period(self, older_than: Age | None, newer_than: Age | None) -> Period:
        return Period.of(self._services.scheduler.now(), older_than, newer_than)

    @must_await
    async def purge(
        self,
        *,
        metadata: Mapping[str, Any] | None = None,
        older_than: Age | None = None,
        timeout: float = PATIENCE,
    ) -> Sequence[str]:
        """Cancel and delete the sessions that match these filters, and give their ids."""
        period = self._period(older_than, None)
        return await self._registry.purge(self._io, metadata, period, timeout)

    async def delete(self, id: str) -> None:
        """Remove a session for good, with its attachments."""
        await self._registry.delete(self._io, id)

    @must_await
    async def resume_abandoned(self) -> Sequence[str]:
        """Carry on every session whose owner has died or that is overdue, and give their ids."""
        return await resume_all(self._registry, self._io)


def _check_limit(limit: object) -> None:
    if not isinstance(limit, int):
        raise ConfigError(f"limit must be a whole number, not {limit!r}")
