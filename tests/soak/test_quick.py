"""The quick forms of the soak's thread stress and kills."""

import pytest

from tests.soak import kills, threads


@pytest.mark.parametrize("workers, on_disk", [(None, False), (2, False), (None, True)])
def test_sessions_survive_meddling_from_other_threads(tmp_path, workers, on_disk):
    store = tmp_path / "sessions.db" if on_disk else None
    counts = threads.stress(3, sessions=6, store=store, workers=workers)
    assert counts["Prompted"] >= 12


def test_a_killed_process_loses_nothing_and_repeats_nothing(tmp_path):
    assert kills.kill_repeatedly(tmp_path, seed=4, kills=3)["recoveries"]
