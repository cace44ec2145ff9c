"""Where a server is, how to reach it, and how to speak of it without its secrets."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from lash_drivers._base.errors import Unanswered
from lash_drivers._base.headers import checked_headers
from lash_py import ConfigError, ToolError

CANCELLED = "The call was cancelled."
_SHORTEST_SECRET = 8  # hiding every "1" and "true" would garble the message


class McpError(ToolError):
    """An MCP server could not be started or reached, gave an error, or stopped answering."""


class NotAnswered(McpError, Unanswered):
    """The server may have taken the request, and no answer of its own came through."""


class Endpoint(Protocol):
    label: str
    secrets: list[str]

    def connect(self, on_refusal: Callable[[int], None]) -> AbstractAsyncContextManager[Any]:
        """Open a transport. `on_refusal` is told the status of each HTTP request that fails."""


def redact(text: str, endpoint: Endpoint) -> str:
    for secret in endpoint.secrets:
        text = text.replace(secret, "***")
    return text


def _secrets(values: Iterable[str]) -> list[str]:
    return sorted({v for v in values if len(v) >= _SHORTEST_SECRET}, key=len, reverse=True)


def _text(value: Any, what: str) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or "\0" in value:
        raise ConfigError(f"{what} of an MCP server must be text, with no NUL in it")
    return value


ONE_BY_ONE = 'give the arguments one by one: stdio("python", "server.py"), or stdio(command, *args)'


class Stdio:
    """A child process."""

    def __init__(
        self, command: Any, args: Sequence[Any], env: Mapping[str, str] | None, cwd: Any
    ) -> None:
        if any(isinstance(each, list | tuple) for each in (command, *args)):
            raise ConfigError(ONE_BY_ONE)
        self._command = _text(command, "the command")
        self._args = [_text(each, "each argument") for each in args]
        self._env = {name: _text(each, f"env[{name!r}]") for name, each in (env or {}).items()}
        self._cwd = None if cwd is None else _text(cwd, "cwd")
        if not self._command.strip():
            raise ConfigError("the command of an MCP server cannot be empty")
        # A whole command line given by mistake may hold a key.
        program = self._command if os.path.exists(self._command) else self._command.split()[0]
        self.label = os.path.basename(program)
        self.secrets = _secrets(self._env.values())

    @asynccontextmanager
    async def connect(self, on_refusal: Callable[[int], None]) -> AsyncIterator[Any]:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        if self._cwd is not None and not os.path.isdir(self._cwd):
            raise McpError(f"its cwd, {self._cwd}, is not a folder")
        server = StdioServerParameters(
            command=self._command, args=self._args, env=self._env, cwd=self._cwd
        )
        inherited: Any = None  # `sys.stderr` has no file behind it in a notebook
        try:
            async with stdio_client(server, errlog=inherited) as streams:
                yield streams
        except FileNotFoundError:
            advice = "install it"
            if self._command.split()[1:]:
                advice = "give its arguments one by one, not in the same text"
            raise McpError(f"there is no such command; {advice}") from None


class Http:
    """A streamable HTTP endpoint."""

    def __init__(self, url: str, headers: Mapping[str, str] | None) -> None:
        try:
            parts = urlsplit(_text(url, "the URL"))
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ConfigError("the URL of an MCP server must be like https://host/path")
        self._url = url
        self._headers = checked_headers(headers)
        # Some services put the key in the path.
        self.label = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        pieces = [parts.username or "", parts.password or "", *parts.path.split("/")]
        pieces += [pair.rpartition("=")[2] for pair in parts.query.split("&")]
        words = [word for value in self._headers.values() for word in value.split()]
        self.secrets = _secrets([*pieces, *map(unquote, pieces), *words])

    @asynccontextmanager
    async def connect(self, on_refusal: Callable[[int], None]) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async def observe(response: httpx2.Response) -> None:
            if response.is_error and response.request.method == "POST":
                on_refusal(response.status_code)

        async with (
            httpx2.AsyncClient(
                headers=self._headers,
                timeout=httpx2.Timeout(30, read=None),  # how long a call may take is the machine's
                limits=httpx2.Limits(max_connections=None),
                event_hooks={"response": [observe]},
            ) as client,
            streamable_http_client(
                self._url,
                http_client=client,
                max_sse_event_size=None,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams
