"""Property-based testing of sessions.

The checker, `random_walk` and `explore` need nothing more. `SessionStateMachine` and the module
`strategies` need Hypothesis, from the `testing` extra, and import it on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lash_py.testing._checker import Checker, check_recording
from lash_py.testing._explore import Exploration, explore
from lash_py.testing._invariants.ledger import InvariantViolation
from lash_py.testing._walk import random_walk

__all__ = [
    "Checker",
    "Exploration",
    "InvariantViolation",
    "SessionStateMachine",
    "check_recording",
    "explore",
    "random_walk",
]

if TYPE_CHECKING:
    from lash_py.testing._stateful import SessionStateMachine
else:

    def __getattr__(name: str) -> Any:
        if name == "SessionStateMachine":
            return import_module("lash_py.testing._stateful").SessionStateMachine
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
