import pytest

from tests.support.behaviour import SETUPS, Gate, Setup
from tests.support.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture(params=list(SETUPS))
def anywhere(request, tmp_path):
    """Runs the test on each driver, on SQLite, with a few workers, and with none."""
    setup = Setup(request.param, tmp_path)
    yield setup
    setup.close()


@pytest.fixture(params=[name for name in SETUPS if name != "inline"])
def concurrent(request, tmp_path):
    """As `anywhere`, for a test that needs work to go on beside its caller."""
    setup = Setup(request.param, tmp_path)
    yield setup
    setup.close()


@pytest.fixture
def gate():
    held = Gate()
    yield held
    held.open()
