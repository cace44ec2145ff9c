"""Everything in lash-py that touches the world: drivers, tools, models and stores.

Each driver has its `Runtime` in a module of its own: `sync`, `trio` and `asyncio`.
"""

from lash_drivers._agent import Agent
from lash_drivers._context import AsyncToolContext, ToolContext
from lash_drivers._errors import RuntimeClosed, WouldDeadlock
from lash_drivers._handles import AsyncChildRun, AsyncOutsideTask, ChildRun, OutsideTask
from lash_drivers._hooks import Hooks
from lash_drivers._own_loop import Performer
from lash_drivers._stored_machine import StoredMachine
from lash_drivers._stored_session import StoredSession
from lash_drivers.models import Model
from lash_drivers.stores import MemoryStore, SqliteStore, Store
from lash_drivers.tools import (
    Availability,
    CompositeProvider,
    Tool,
    ToolContract,
    ToolManifest,
    ToolProvider,
    external_tool,
    tool,
)
from lash_py import SessionBusy, Step, StoreError, ToolError, TurnFailed

__all__ = [
    "Agent",
    "AsyncChildRun",
    "AsyncOutsideTask",
    "AsyncToolContext",
    "Availability",
    "ChildRun",
    "CompositeProvider",
    "Hooks",
    "MemoryStore",
    "Model",
    "OutsideTask",
    "Performer",
    "RuntimeClosed",
    "SessionBusy",
    "SqliteStore",
    "Step",
    "Store",
    "StoreError",
    "StoredMachine",
    "StoredSession",
    "Tool",
    "ToolContext",
    "ToolContract",
    "ToolError",
    "ToolManifest",
    "ToolProvider",
    "TurnFailed",
    "WouldDeadlock",
    "external_tool",
    "tool",
]
