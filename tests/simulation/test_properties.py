"""The drivers' shared core keeps its rules under every fault, in an agent that uses everything."""

import pytest

from lash_drivers.testing import Faults, simulate, simulate_crashes
from tests.support.workload import answer, busy_agent, run_twice

MIXES = [
    {},
    {"faults": Faults(cancels=0.15, timeouts=0.2)},
    {"faults": Faults(failed_commits=0.15, cancels=0.05)},
    {"faults": Faults(cancels=0.8, crashes=0.3, failed_commits=0.3, limit=30)},
]


@pytest.mark.parametrize("seed", range(32))
def test_no_rule_is_broken_and_no_unrepeatable_call_runs_twice(seed):
    acts = []
    simulate(
        busy_agent(seed),
        "First.",
        "Second.",
        seed=seed,
        answer=answer if seed % 7 else None,
        deps=lambda *_: lambda *act: acts.append(act),
        **MIXES[seed // 2 % 4],
    )
    assert not run_twice(acts)


def test_that_holds_with_a_crash_at_every_point():
    acts = []
    simulate_crashes(
        busy_agent(11, rounds=1),
        "First.",
        answer=answer,
        deps=lambda *_: lambda *act: acts.append(act),
    )
    assert acts
    assert not run_twice(acts)
