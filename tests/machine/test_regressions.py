"""Faults that the property tests found, each as the shortest session that shows it."""

from lash_py import TurnResult, TurnStatus, from_data, to_data


def test_statuses_and_kinds_are_restored_as_enums():
    # cattrs gives a StrEnum the hook of `str`, unless `StrEnum` has a class hook of its own.
    assert from_data(to_data(TurnResult(TurnStatus.FAILED))).status is TurnStatus.FAILED
