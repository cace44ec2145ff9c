"""The two things that differ between SQL stores: running a transaction, and holding a session."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from lash_py import StoreError

T = TypeVar("T")
HoldT = TypeVar("HoldT")


class Unavailable(StoreError):
    """The database did not answer in time, so no other write would have fared better."""


class Cursor(Protocol):
    """The result of a statement."""

    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    """Runs statements whose parameters are marked with `?`."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...

    def close(self) -> None: ...


class Database(Protocol):
    """Runs functions of a connection, maybe more than once, and fails only as `StoreError`."""

    @property
    def for_update(self) -> str:
        """What ends a SELECT that locks its rows."""

    def read(self, work: Callable[[Connection], T], *, snapshot: bool = False) -> T:
        """Run statements that write nothing; with `snapshot`, all on one state of the data."""

    def write(self, work: Callable[[Connection], T]) -> T:
        """Run statements as one durable transaction, which takes effect at most once."""

    def close(self) -> None:
        """Close every connection, for good."""


class Holds(Protocol[HoldT]):
    """Keeps each session, known by its key, to one writer among all processes."""

    def take(self, key: int) -> HoldT | None:
        """Hold a session, or give None if it has a live holder."""

    def give_up(self, hold: HoldT) -> None:
        """Let go. This never fails."""

    def fence(self, db: Connection, holds: Sequence[HoldT]) -> Collection[HoldT]:
        """Pick out the holds that are good, and stay so until this transaction ends."""

    def held(self, keys: Sequence[int]) -> Collection[int]:
        """Pick out the sessions that have a live holder."""

    def close(self) -> None:
        """Let go of everything."""


def marks(values: Collection[object], mark: str = "?") -> str:
    """Give a parameter mark for each value."""
    return ",".join([mark] * len(values))


def chunks(values: Sequence[T], size: int = 200) -> Iterator[Sequence[T]]:
    """Split values so that no statement has more parameters than an old SQLite allows."""
    for start in range(0, len(values), size):
        yield values[start : start + size]
