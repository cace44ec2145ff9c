"""Tools: functions and providers, their schemas, and the catalog that an agent holds."""

from lash_drivers.tools._callables import context_parameter, is_async
from lash_drivers.tools._catalog import Catalog
from lash_drivers.tools._composite import CompositeProvider
from lash_drivers.tools._output import OutputType
from lash_drivers.tools._problems import InvalidArguments, UnknownTool
from lash_drivers.tools._protocol import Availability, ToolContract, ToolManifest, ToolProvider
from lash_drivers.tools._results import to_content, to_json
from lash_drivers.tools._tool import Invocation, Tool, external_tool, tool

__all__ = [
    "Availability",
    "Catalog",
    "CompositeProvider",
    "InvalidArguments",
    "Invocation",
    "OutputType",
    "Tool",
    "ToolContract",
    "ToolManifest",
    "ToolProvider",
    "UnknownTool",
    "context_parameter",
    "external_tool",
    "is_async",
    "to_content",
    "to_json",
    "tool",
]
