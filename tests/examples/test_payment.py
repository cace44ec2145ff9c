import pytest

from examples import payment
from lash_drivers.testing import SimulationFailed


def test_the_simulator_finds_the_double_charge():
    with pytest.raises(SimulationFailed, match=r"charged \[4200, 4200\]") as caught:
        payment.survive_crashes(payment.agent)
    assert [each.detail for each in caught.value.faults] == ["before ToolFinished was committed"]


def test_the_idempotency_key_survives_every_crash():
    assert payment.survive_crashes(payment.agent.replace(tools=[payment.pay_with_key])) == 8


def test_the_example_shows_both(capsys):
    payment.main()
    shown = capsys.readouterr().out
    assert "Without the key, it fails with seed=0, crash_at=4" in shown
    assert "charged once" in shown
