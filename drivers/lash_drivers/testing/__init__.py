"""What it takes to test an agent with no network. None of it needs pytest."""

from lash_drivers.testing._drivers import DRIVERS, Driver
from lash_drivers.testing._mock import AsyncMockContext, MockContext
from lash_drivers.testing._models import FunctionModel, ScriptedModel, ScriptedTurn, ScriptExhausted
from lash_drivers.testing._replay import replay_agent
from lash_drivers.testing._replay_diff import AgentReplay, Difference, ReplayDiffers
from lash_drivers.testing._replay_session import RecordingMissing, recorded_session
from lash_drivers.testing._simulation.api import (
    Simulation,
    SimulationFailed,
    simulate,
    simulate_crashes,
)
from lash_drivers.testing._simulation.faults import EVERY_FAULT, Fault, FaultKind, Faults

__all__ = [
    "DRIVERS",
    "EVERY_FAULT",
    "AgentReplay",
    "AsyncMockContext",
    "Difference",
    "Driver",
    "Fault",
    "FaultKind",
    "Faults",
    "FunctionModel",
    "MockContext",
    "RecordingMissing",
    "ReplayDiffers",
    "ScriptExhausted",
    "ScriptedModel",
    "ScriptedTurn",
    "Simulation",
    "SimulationFailed",
    "recorded_session",
    "replay_agent",
    "simulate",
    "simulate_crashes",
]
