"""A payment tool that is wrongly marked repeatable, and the simulator that finds it out.

Run it with `python examples/payment.py`. It needs no key and no network.
"""

from __future__ import annotations

from lash_drivers import Agent, ToolContext, tool
from lash_drivers.testing import (
    ScriptedModel,
    ScriptedTurn,
    Simulation,
    SimulationFailed,
    simulate_crashes,
)


class Bank:
    """A payment service. As real ones do, it ignores a charge whose key it has seen."""

    def __init__(self) -> None:
        self.charges: list[int] = []
        self._keys: set[str] = set()

    def charge(self, cents: int, *, key: str | None = None) -> None:
        if key not in self._keys:
            self.charges.append(cents)
        if key is not None:
            self._keys.add(key)


@tool(name="pay", repeatable=True)
def pay_carelessly(ctx: ToolContext[Bank], cents: int) -> str:
    """Charge the customer's card."""
    ctx.deps.charge(cents)
    return "Paid."


@tool(name="pay", repeatable=True)
def pay_with_key(ctx: ToolContext[Bank], cents: int) -> str:
    """Charge the customer's card."""
    ctx.deps.charge(cents, key=ctx.idempotency_key)
    return "Paid."


agent = Agent("openai:gpt-5", instructions="Take payment for orders.", tools=[pay_carelessly])


def survive_crashes(shop: Agent[None]) -> int:
    """Crash an order at every point, check the bank after each, and count the crashes."""
    bank = Bank()
    script = ScriptedTurn().tool_call("pay", {"cents": 4200}).text("Your order is paid.")

    def charged_once(_: Simulation[None]) -> None:
        assert bank.charges == [4200], f"the card was charged {bank.charges}"

    simulations = simulate_crashes(
        shop.replace(model=ScriptedModel(script)),
        "Pay for order 7.",
        deps=lambda session_id, metadata: bank,
        reset=bank.charges.clear,
        check=charged_once,
    )
    return sum(len(each.faults) for each in simulations)


def main() -> None:
    try:
        survive_crashes(agent)
    except SimulationFailed as failure:
        print(f"Without the key, it fails {failure}")
    crashes = survive_crashes(agent.replace(tools=[pay_with_key]))
    print(f"With the key, the card is charged once through each of {crashes} crashes.")


if __name__ == "__main__":
    main()
