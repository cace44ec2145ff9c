from tests.support.postgres import postgres, postgres_url, relay  # noqa: F401
