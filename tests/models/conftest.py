from tests.drivers.conftest import anywhere  # noqa: F401
