"""The scheduler for whichever event loop the caller is on."""

from __future__ import annotations

import sys

from lash_drivers._schedulers.loops import Loop


def is_on_a_loop() -> bool:
    """Say whether this thread is running an event loop, of either kind."""
    asyncio = sys.modules.get("asyncio")
    return _is_on_trio() or bool(asyncio and asyncio._get_running_loop())


def _is_on_trio() -> bool:
    return bool((trio := sys.modules.get("trio")) and trio.lowlevel.in_trio_task())


def running_loop() -> Loop:
    if _is_on_trio():
        from lash_drivers._schedulers.trio_loop import TrioLoop

        return TrioLoop()
    from lash_drivers._schedulers.asyncio_loop import AsyncioLoop

    return AsyncioLoop()
