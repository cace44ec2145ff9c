"""The table of faults keeps up with the source."""

import ast

import pytest

from tests.faults.driver_table import DRIVER_FAULTS
from tests.faults.plant import ROOT
from tests.faults.table import FAULTS


@pytest.mark.parametrize("fault", FAULTS + DRIVER_FAULTS, ids=lambda fault: fault.name)
def test_a_fault_has_one_place_and_still_parses(fault):
    source = (ROOT / fault.path).read_text(encoding="utf-8")
    assert source.count(fault.sound) == 1
    ast.parse(source.replace(fault.sound, fault.faulty))
