"""The tool providers and the models of the agents that are in use, and closing them.

Agents share these: a copy made by `replace` has the original's providers. So each is counted by
identity, opened for its first user, and closed once its last has gone.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable
from typing import Any

from attrs import Factory, define

from lash_drivers._agent.compiled import CompiledAgent
from lash_drivers._base.errors import RuntimeClosed
from lash_drivers._base.log import log
from lash_drivers._base.waiting import Io
from lash_drivers._sandbox.pool import POOL
from lash_drivers.tools._callables import call_optional


@define(eq=False)
class _Shared:
    """`gate` is held while a provider opens or closes, so a slow one holds up only its users."""

    thing: Any
    is_provider: bool
    users: int = 0
    is_open: bool = False
    gate: threading.Lock = Factory(threading.Lock)


class Resources:
    """Any thread may call these. `_lock` guards the table, and no user code runs under it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shared: dict[tuple[int, bool], _Shared] = {}
        self._unused: list[_Shared] = []
        self._closed = False

    def leave_to_parent(self) -> None:
        """In a child: what is open is the parent's, so it is opened again and never closed."""
        self._lock = threading.Lock()
        for each in self._shared.values():
            each.is_open, each.gate = False, threading.Lock()

    def retain(self, agent: CompiledAgent) -> None:
        with self._lock:
            for each in self._of(agent):
                each.users += 1

    def release(self, agent: CompiledAgent) -> None:
        """Undo one `retain`. What that leaves unused is closed by the next `sweep`."""
        with self._lock:
            for each in self._of(agent):
                each.users -= 1
                if not each.users:
                    self._unused.append(each)

    def _of(self, agent: CompiledAgent) -> list[_Shared]:
        things = [(each, True) for each in agent.all_providers]
        things += [(each, False) for each in agent.all_models]
        things += [(POOL, False)] * agent.has_scripts  # like a model, it opens by itself
        return [self._shared.setdefault((id(x), kind), _Shared(x, kind)) for x, kind in things]

    def open(self, agent: CompiledAgent) -> None:
        """Open those of a retained agent's providers that are not open yet."""
        with self._lock:
            providers = [each for each in self._of(agent) if each.is_provider]
        for each in providers:
            with each.gate:
                if not (each.is_open or self._closed):
                    call_optional(each.thing, "open")
                    with self._lock:
                        each.is_open = not self._closed
                    if not each.is_open:
                        call_optional(each.thing, "close")
            if self._closed:
                raise RuntimeClosed

    @property
    def has_unused(self) -> bool:
        return bool(self._unused)

    async def sweep(self, io: Io) -> None:
        """Close and forget what no agent uses. A failure to close harms nobody, and is logged."""
        while each := self._next_unused():
            try:
                if io.is_async and not each.is_provider and hasattr(each.thing, "aclose"):
                    await each.thing.aclose()
                if hasattr(each.thing, "close"):
                    await io.call(self._close_unused, False, each)
            except Exception:
                log.exception("a %s failed to close", type(each.thing).__name__)
            with self._lock:
                if not each.users:
                    self._shared.pop((id(each.thing), each.is_provider), None)

    def _next_unused(self) -> _Shared | None:
        with self._lock:
            while self._unused:
                if not (each := self._unused.pop()).users:
                    return each
            return None

    def _close_unused(self, shared: _Shared) -> None:
        with shared.gate:
            with self._lock:
                is_owed = not shared.users and (shared.is_open or not shared.is_provider)
                shared.is_open &= not is_owed
            if is_owed:
                shared.thing.close()

    @property
    def has_providers(self) -> bool:
        with self._lock:
            return any(each.is_open for each in self._shared.values())

    def models(self) -> list[Any]:
        with self._lock:
            return [each.thing for each in self._shared.values() if not each.is_provider]

    def close(self, *, models: bool = True) -> None:
        """Close the providers, last first, and then the models, even if one of them fails."""
        closing = [each for each in self.models() if models or each is POOL]
        with self._lock:
            self._closed = True
            for each in self._shared.values():
                closing += [each.thing] * each.is_open
                each.is_open = False
            self._shared, self._unused = {}, []
        _close_all(closing)


async def aclose_all(models: Iterable[Any]) -> None:
    """Close the connections that models have made on this event loop, even if one fails."""
    async with contextlib.AsyncExitStack() as stack:
        for model in models:
            if hasattr(model, "aclose"):
                stack.push_async_callback(model.aclose)


def _close_all(things: Iterable[Any]) -> None:
    with contextlib.ExitStack() as stack:
        for thing in things:
            stack.callback(call_optional, thing, "close")
