"""What it takes to test an agent with no network. None of it needs pytest."""

from lash_drivers.testing._models import FunctionModel, ScriptedModel, ScriptedTurn

__all__ = ["FunctionModel", "ScriptedModel", "ScriptedTurn"]
