import pytest

from tests.support.drivers import DRIVERS, Driver


@pytest.fixture(params=DRIVERS)
def driver(request):
    """Runs the test once on each driver, behind the sync driver's API."""
    opened = Driver(request.param)
    yield opened
    opened.close()


def pytest_addoption(parser):
    parser.addoption(
        "--rewrite",
        action="store_true",
        help="rewrite the golden transcripts and the API listing to show the product as it is",
    )
