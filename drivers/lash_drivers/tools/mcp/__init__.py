"""The tools of an MCP server, over stdio or streamable HTTP. This needs the `mcp` extra."""

from lash_drivers.tools.mcp._endpoints import McpError
from lash_drivers.tools.mcp._provider import McpProvider

__all__ = ["McpError", "McpProvider"]
