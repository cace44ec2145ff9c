"""Agents, tools, hooks and their contexts: what you write an agent with.

To run one, take the `Runtime` of `lash_drivers.sync`, `lash_drivers.asyncio` or
`lash_drivers.trio`, or use a `Host` in a loop of your own. Messages, results, `Limits`, `Policy`
and the other plain values are in `lash_py`.
"""

from lash_drivers._agent.agent import Agent
from lash_drivers._agent.hooks import Hooks
from lash_drivers._api.growing import GrowingOutput
from lash_drivers._base.errors import RuntimeClosed, WouldDeadlock
from lash_drivers._sessions.host import Host, Work
from lash_drivers._sessions.performer import Performer
from lash_drivers._sessions.stored_machine import StoredMachine
from lash_drivers._stored.session import StoredSession
from lash_drivers._work.context import AsyncToolContext, ToolContext
from lash_drivers._work.handles import AsyncChildRun, AsyncOutsideTask, ChildRun, OutsideTask
from lash_drivers._work.trimming import clear_old_results, read_result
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
    "GrowingOutput",
    "Hooks",
    "Host",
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
    "Work",
    "WouldDeadlock",
    "clear_old_results",
    "external_tool",
    "read_result",
    "tool",
]
