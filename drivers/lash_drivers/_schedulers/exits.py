"""Keeping a `sys.exit()` in a tool's child task from stopping the user's asyncio loop.

asyncio raises a task's `SystemExit` out of the loop itself, which ends every session on it. The one
place from which to see a task begin is the loop's task factory, so one is lent to a loop that has
none, for as long as any job may run there. Tasks that no job began are made as asyncio makes them.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Coroutine
from typing import Any

from lash_drivers._base.errors import Escaped
from lash_drivers._work import job as jobs


class TaskFactory:
    """It counts its `users`, since several runtimes may share a loop and close in any order."""

    def __init__(self) -> None:
        self.users = 0

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        if jobs.current.get() is None or not inspect.iscoroutine(coro):
            return asyncio.Task(coro, loop=loop, **options)
        guarded: Any = _without_exit(coro)
        guarded.__qualname__ = coro.__qualname__  # for the task's repr
        task = asyncio.Task(guarded, loop=loop, **options)
        task.add_done_callback(lambda _: coro.close())  # it may be cancelled before it begins
        return task


async def _without_exit(coro: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coro
    except SystemExit as error:
        raise Escaped(error) from error


def lend_factory(loop: asyncio.AbstractEventLoop) -> TaskFactory | None:
    """Give the factory to take back later, or None if the loop has one of the user's own."""
    if (factory := loop.get_task_factory()) is None:
        loop.set_task_factory(factory := TaskFactory())
    if not isinstance(factory, TaskFactory):
        return None
    factory.users += 1
    return factory


def take_back(loop: asyncio.AbstractEventLoop, factory: TaskFactory) -> None:
    factory.users -= 1
    if not factory.users and loop.get_task_factory() is factory:
        loop.set_task_factory(None)
