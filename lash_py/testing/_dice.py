"""The source of every choice that a generator makes.

Generators put the plainest option first. So dice that always give 0 play a well-behaved world,
and Hypothesis, by shrinking the bytes that feed them, shrinks a failure towards that world.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import Any, TypeVar

T = TypeVar("T")


class Dice:
    """Makes each choice from one of the given bytes, and once they run out takes the first."""

    def __init__(self, source: Iterable[int] = b"") -> None:
        self._bytes = iter(source)

    @classmethod
    def seeded(cls, seed: int) -> Dice:
        """Give endless dice that are the same for a seed on every platform."""
        blocks = (hashlib.shake_128(f"{seed}:{n}".encode()).digest(1024) for n in count())
        return cls(chain.from_iterable(blocks))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Keep the bytes out of Hypothesis's report. The events that they led to say more."""
        printer.text("...")

    def _fraction(self) -> float:
        return next(self._bytes, 0) / 256

    def below(self, limit: int) -> int:
        return int(self._fraction() * limit)

    def chance(self, odds: float) -> bool:
        return self._fraction() >= 1 - odds

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def some(self, options: Iterable[T], odds: float = 0.5) -> list[T]:
        return [option for option in options if self.chance(odds)]

    def weighted(self, *options: tuple[float, T]) -> T:
        """Pick among (weight, value) pairs, at least one of which must weigh something."""
        left = self._fraction() * sum(weight for weight, _ in options)
        for weight, value in options:
            if (left := left - weight) < 0:
                return value
        raise ValueError("no option has any weight")
