import pytest

from lash_drivers.stores import open_store
from tests.drivers.conftest import anywhere  # noqa: F401
from tests.support.fleet import make_agent
from tests.support.postgres import postgres, postgres_url, relay  # noqa: F401
from tests.support.temporal import temporal  # noqa: F401


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def target(request, tmp_path):
    """What to give as `store=`. Each runtime opens it apart, as each process would."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "agent.db")


@pytest.fixture
def store(target):
    with open_store(target) as opened:
        yield opened


@pytest.fixture
def agent(tmp_path):
    return make_agent(tmp_path)
