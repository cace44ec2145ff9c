"""What the web app may do to a session, beyond its public methods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from lash_drivers._api.session import AsyncSession
from lash_drivers._stored.answers import check_fits
from lash_py import Machine, ProtocolError, Recording, Rewound, Step, TurnInfo, effects, events

T = TypeVar("T")

check_answer = check_fits
"""The check that a session makes of an answer, to check several before any is given."""


def identity(session: AsyncSession[Any]) -> object:
    """Give an object that lasts for as long as its runtime keeps the session loaded."""
    return session._live


async def read_past(
    session: AsyncSession[Any], start: int, fn: Callable[[Callable[[], Machine], list[Step]], T]
) -> T:
    """Bring the session up to date, and call `fn` where it may block.

    It gets a function that gives the session as it was made, and the steps from `start`.
    """
    live = session._live

    def as_made() -> Machine:
        first = live.ledger.store.rows(live.id, 0, 1)
        return Machine.restore(Recording.from_rows(first, lambda _: None).start)

    def read() -> T:
        steps = list(live.ledger.steps(start))
        live.refresh()
        live.read_earlier()  # what follows the session from here looks at its turns on the loop
        return fn(as_made, steps)

    return await session._store(read)


def unmarked_turns(session: AsyncSession[Any]) -> Sequence[TurnInfo]:
    """Give the turns that `turns` lacks since they ran under rules 1, by rewinding a copy.

    It may block.
    """
    event = session._live.backdate(events.RewindRequested(1))
    if event.earlier is None:
        return ()
    copy = Machine.restore(look(session, Machine.snapshot))
    copy.handle(events.RulesChanged(), 0.0)
    try:
        made = copy.handle(event, 0.0)
    except ProtocolError:
        return ()
    items = (each.item for each in made if isinstance(each, effects.Publish))
    return next(item.turns for item in items if isinstance(item, Rewound))


def look(session: AsyncSession[Any], fn: Callable[[Machine], T]) -> T:
    """Read from the machine as this process has it. After `read_past`, that takes no IO."""
    return session._live.look(fn)


def look_at(session: AsyncSession[Any], count: int, fn: Callable[[Machine], T]) -> T | None:
    """Do as `look`, unless the machine has got past its first `count` steps."""
    ledger = session._live.ledger
    return look(session, lambda machine: None if ledger.step_count > count else fn(machine))


async def submit(session: AsyncSession[Any], event: events.Event) -> None:
    if isinstance(event, events.Answered):
        await session._answer(event)
    else:
        await session._submit(event)


async def until_answered(session: AsyncSession[Any], fn: Callable[[Machine], T]) -> tuple[int, T]:
    """Wait until the root is not answering, and run the session unless a live process does.

    Give the count of steps at that moment, and what `fn` read then.
    """
    live, found = session._live, []

    def has_answered(machine: Machine) -> bool:
        if not machine.is_answering:
            found.append((live.ledger.step_count, fn(machine)))
        return bool(found)

    session._check_caller()
    await live.setup.prepare(session._io, afresh=False)
    await live.wait_until(session._io, has_answered)
    return found[0]
