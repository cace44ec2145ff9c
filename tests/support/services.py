"""What the tests that need a real server or browser have in common."""

import os

import pytest


def missing_service(reason):
    """Fail in CI, where every service is installed, and skip elsewhere."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
