"""Property-based testing of sessions: a checker, a generator of events, and an explorer."""

from lash_py.testing._checker import Checker, check_recording
from lash_py.testing._invariants.ledger import InvariantViolation

__all__ = ["Checker", "InvariantViolation", "check_recording"]
