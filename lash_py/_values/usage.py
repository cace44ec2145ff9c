"""What replies have used: tokens, and what those cost."""

from __future__ import annotations

from decimal import Decimal

from attrs import field, frozen

from lash_py._values import money
from lash_py._values.fields import count, tagged
from lash_py._values.making import in_order, quick_init


def _maybe_cost(value: money.Amount | None) -> Decimal | None:
    return None if value is None else money.to_money(value, "a cost")


@tagged("usage")
@quick_init
@frozen
class Usage:
    """The tokens that one or more replies used, and what they cost. Add usages with `+`.

    - `input_tokens`: all of the input, whether or not a cache was used.
    - `output_tokens`: all of the output, reasoning included.
    - `cached_tokens`: the part of the input that was read from the provider's cache.
    - `reasoning_tokens`: the part of the output that was reasoning.
    - `cache_write_tokens`: the part of the input that was written to the cache.
    - `cache_write_1h_tokens`: the part of that which is kept for an hour, at a higher price.
    - `unreported`: how many replies came with no counts. Only a session that counts money keeps
      this.
    - `cost`: the cost in US dollars, as a `Decimal`. It is None if the cost of any reply is
      unknown.

    `==` passes over the cache writes and the cost, so `usage == Usage(30, 4)` holds with or without
    prices.
    """

    input_tokens: int = field(default=0, converter=count)
    output_tokens: int = field(default=0, converter=count)
    cached_tokens: int = field(default=0, converter=count, kw_only=True)
    reasoning_tokens: int = field(default=0, converter=count, kw_only=True)
    cache_write_tokens: int = field(default=0, converter=count, kw_only=True, eq=False)
    cache_write_1h_tokens: int = field(default=0, converter=count, kw_only=True, eq=False)
    unreported: int = field(default=0, converter=count, kw_only=True)
    cost: Decimal | None = field(default=None, converter=_maybe_cost, kw_only=True, eq=False)

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return _usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
            self.unreported + other.unreported,
            None if other.cost is self.cost is None else _cost_of_both(self, other),
        )


_usage = in_order(Usage)


def known_cost(usage: Usage) -> Decimal | None:
    """Give the cost, taking it as 0 where nothing at all was used."""
    if usage.cost is None and not (usage.total_tokens or usage.unreported):
        return money.ZERO
    return usage.cost


def _cost_of_both(one: Usage, other: Usage) -> Decimal | None:
    first, second = known_cost(one), known_cost(other)
    return None if first is None or second is None else money.add(first, second)
