"""`McpProvider`: a server's tools behind the blocking provider interface."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from attrs import evolve, frozen

from lash_drivers._base.extras import needs_extra
from lash_drivers._schema.problems import UnknownTool
from lash_drivers._schema.validator import without_surrogates
from lash_drivers.tools._protocol import (
    Availability,
    ToolContract,
    ToolManifest,
    ToolProvider,
    to_availability,
    to_spec,
)
from lash_drivers.tools.mcp import _translate
from lash_drivers.tools.mcp._endpoints import (
    CANCELLED,
    ONE_BY_ONE,
    Endpoint,
    Http,
    NotAnswered,
    Stdio,
    redact,
)
from lash_py import ConfigError, LashError, ProtocolError, ToolCall, ToolError, jsonio

if TYPE_CHECKING:
    from mcp import types

    from lash_drivers.tools.mcp._connection import Connection, Offer

_PREFIXED = "About the tools whose names start with `{prefix}`:\n{text}"


class _Options(TypedDict, total=False):
    prefix: str
    availability: Availability | str
    timeout: float | None
    adjust: Callable[[ToolManifest], ToolManifest] | None
    start_timeout: float
    required: bool
    instructions: bool


@frozen
class _Listing:
    given: Offer
    manifests: tuple[ToolManifest, ...]
    tools: dict[str, tuple[ToolManifest, types.Tool]]


class McpProvider(ToolProvider):
    """The tools of one MCP server. Make one with `stdio` or `http`, which take these options.

    - `prefix`: goes before each tool's name, with a `_` between.
    - `availability`, `timeout`: those of each tool's manifest.
    - `adjust`: given each `ToolManifest`, it gives the one to use, under the same name.
    - `start_timeout`: the seconds for the server to start, and to list its tools.
    - `required`: if False, a server that is down has no tools and no instructions.
    - `instructions`: if True, the server's own instructions follow the agent's.

    **Names.** Any character but ASCII letters, digits, `_` and `-` becomes `_`. A name of over 64
    characters, or one that would become another's, is cut to fit and ends in `_` and eight digits
    of its hash. A built-in tool's name gets `mcp_` before it.

    **Calls.** Arguments are checked against the server's input schema before they are sent. Those
    with a lone surrogate get an error result, as the `mcp` package cannot send them. Text and
    embedded text resources come back as text, and structured content as JSON text unless the text
    says the same. An image, audio or a binary resource is an attachment. A resource link, or a
    block of unknown form, is JSON text. A request is sent twice only when the server is known not
    to have taken it.

    **The list of tools** is read to its last page, and an empty cursor is followed like any other.
    It is read again when the server announces a change, or the time to live that it gave has
    passed. With `ttlMs: 0` that is after each call, and otherwise whenever the list is needed, at
    most four times a second. A server that is busy with a call is waited for for a second, and
    then its last list stands. A tool whose input schema is not valid JSON Schema with
    `"type": "object"` is left out, with a warning that names it. A fault in its output schema does
    no harm.

    **The server's life.** It starts on first need, and again at the next call after it has died.
    Runtimes may share a provider, and the last `close()` ends the server: its input is closed, and
    if it has not left in two seconds it is killed, with its process group. A forked child starts a
    server or a connection of its own, and leaves the parent's alone.

    **A server that is not `required`** is waited for for up to 10 seconds at its first start, which
    then goes on in the background until `start_timeout`. One that dies is started again when its
    list is next needed, and loses its tools only if that fails. The log gets one warning for each
    outage. Later attempts are made only when the list is needed, with a delay that doubles from 1
    to 30 seconds. Each is waited for for up to a second, however many prompts come meanwhile.

    **Secrets.** Errors and reprs name a server by its program, or by its scheme, host and port.
    Values of eight characters or more from `env`, `headers` and the URL are blanked out of error
    messages, the server's own included, and out of the logs of its HTTP requests. Successful
    results are passed on as they are.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        *,
        prefix: str = "",
        availability: Availability | str = Availability.CALLABLE,
        timeout: float | None = None,
        adjust: Callable[[ToolManifest], ToolManifest] | None = None,
        start_timeout: float = 60.0,
        required: bool = True,
        instructions: bool = False,
    ) -> None:
        if not isinstance(endpoint, Stdio | Http):
            raise ConfigError("use McpProvider.stdio(command, ...) or McpProvider.http(url)")
        if not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", prefix):
            raise ConfigError(f"a prefix has up to 32 letters, digits, '_' or '-', not {prefix!r}")
        if not isinstance(start_timeout, int | float) or not 0 < start_timeout < math.inf:
            raise ConfigError(f"start_timeout must be seconds above 0, not {start_timeout!r}")
        for option, value in {"required": required, "instructions": instructions}.items():
            if not isinstance(value, bool):
                raise ConfigError(f"{option} must be True or False, not {value!r}")
        with needs_extra("mcp"):
            from lash_drivers.tools.mcp._server import Server

        self._server = Server(endpoint, start_timeout, required=required)
        self._endpoint = endpoint
        self._prefix = prefix if prefix[-1:] in "_-" else f"{prefix}_"
        self._template = ToolManifest(
            "tool", availability=to_availability(availability), timeout=timeout
        )
        to_spec(self._template, ToolContract({}), showcased=False)  # checks the time-out
        self._adjust = adjust
        self._instructs = instructions
        self._listing: _Listing | None = None

    @classmethod
    def stdio(
        cls,
        command: str | os.PathLike[str],
        *args: str | os.PathLike[str],
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        **options: Unpack[_Options],
    ) -> Self:
        """Describe a server that runs as a child process, with no shell. This starts nothing.

        - `command`, `args`: the program, and its arguments one by one.
        - `env`: its environment, beside a few variables such as `PATH` and `HOME`. It does not get
          the rest of yours.
        - `cwd`: the folder that it runs in.

        Its standard error is that of this process.
        """
        if "args" in options:  # as servers' own instructions have it
            raise TypeError(f"there is no `args=`: {ONE_BY_ONE}")
        return cls(Stdio(command, args, env, cwd), **options)

    @classmethod
    def http(
        cls, url: str, *, headers: Mapping[str, str] | None = None, **options: Unpack[_Options]
    ) -> Self:
        """Describe a server that speaks streamable HTTP. Every request has `headers`."""
        return cls(Http(url, headers), **options)

    def __repr__(self) -> str:
        return f"<McpProvider {self._endpoint.label}>"

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self) -> None:
        """Count one more user. This starts nothing."""
        self._server.open()

    def close(self) -> None:
        """Count one user less. After the last, end the server and wait until it has gone."""
        self._server.close()

    @property
    def instructions(self) -> str:
        """What the server says of how to use it, if anything. Reading this starts the server."""
        return redact(self._server.offer().instructions, self._endpoint)

    def model_instructions(self) -> str:
        """Give the server's instructions if the model is to read them."""
        if not (text := self.instructions.strip() if self._instructs else ""):
            return ""
        return _PREFIXED.format(prefix=self._prefix, text=text) if self._prefix else text

    def manifests(self) -> tuple[ToolManifest, ...]:
        """List the tools.

        A required server that cannot start raises `McpError`, and its last list stands if it dies.
        """
        return self._current().manifests

    def resolve(self, name: str) -> ToolManifest | None:
        """Find a tool by the name that the model knows."""
        found = self._current().tools.get(name)
        return found[0] if found else None

    def contract(self, name: str) -> ToolContract:
        """Give the server's schemas for a tool."""
        tool = self._tool(name)
        gives = _translate.value_schema(tool)
        return ToolContract(_translate.object_schema(tool.input_schema), result_schema=gives)

    def execute(self, name: str, arguments: dict[str, Any], context: Any) -> Any:
        """Call a tool, passing its progress to `context` and a cancel to the server."""
        _check_sendable(arguments)
        tool = self._tool(name)
        remote = tool.name

        def call(connection: Connection) -> types.CallToolResult:
            # The context is used only on this thread, so it never holds up the connection's loop.
            inbox: SimpleQueue[tuple[Any, ...] | None] = SimpleQueue()
            future = connection.call(remote, arguments, lambda *update: inbox.put(update))
            try:
                future.add_done_callback(lambda _: inbox.put(None))
                context.on_cancel(lambda: inbox.put(None))
                while update := inbox.get():
                    context.progress(_translate.progress_text(*update))
                if not future.done():
                    raise ToolError(CANCELLED)
                return future.result()
            finally:
                future.cancel()

        result = self._server.use(call, context)
        if result.is_error:
            raise ToolError(redact(_translate.error_text(result), self._endpoint))
        if result.structured_content is not None and _is_for_a_script(context):
            return _translate.result_value(result, tool)
        try:
            return _translate.result_content(result, context)
        except LashError as error:  # its files could not be stored
            raise NotAnswered(f"The call ran, but its result is lost. {error}") from None

    def _tool(self, name: str) -> types.Tool:
        if (found := self._current().tools.get(name)) is None:
            raise UnknownTool(name)
        return found[1]

    def _current(self) -> _Listing:
        given = self._server.offer()
        if (listing := self._listing) is None or listing.given is not given:
            listing = self._listing = self._describe(given)
        return listing

    def _describe(self, given: Offer) -> _Listing:
        names = _translate.map_names((each.name for each in given.tools), self._prefix)
        tools = {}
        for each in given.tools:
            name = names[each.name]
            description = each.description or each.title or ""
            manifest = evolve(self._template, name=name, description=description)
            if self._adjust is not None:
                manifest = self._adjust(manifest)
                if not isinstance(manifest, ToolManifest) or manifest.name != name:
                    raise ConfigError(f"adjust= must give a ToolManifest that is named {name!r}")
            tools[name] = manifest, each
        return _Listing(given, tuple(manifest for manifest, _ in tools.values()), tools)


def _is_for_a_script(context: Any) -> bool:
    return bool(ToolCall("", id=getattr(context, "call_id", None) or "").script_id)


def _check_sendable(arguments: dict[str, Any]) -> None:
    """Refuse what the `mcp` package cannot write, as trying would end the whole connection."""
    try:
        plain = jsonio.normalize(arguments)
    except ProtocolError as error:
        raise ToolError(f"The arguments cannot be sent: {error}.") from None
    if without_surrogates(plain) != plain:
        raise ToolError("The arguments hold a lone surrogate, which MCP cannot carry. Remove it.")
