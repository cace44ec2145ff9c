import pytest

pytest.register_assert_rewrite("lash_drivers.testing.conformance.store")

from tests.support.postgres import postgres, postgres_url  # noqa: E402, F401
