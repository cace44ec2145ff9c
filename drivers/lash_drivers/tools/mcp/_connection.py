"""One life of a connection to a server, on an event loop in a thread of its own."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, Self, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from lash_drivers.tools.mcp._endpoints import Endpoint, McpError, redact
from lash_py import ToolError

T = TypeVar("T")
_MAX_LISTEN_DELAY = 60.0


class NotSent(McpError):
    """The connection had ended before the server took the request, so another may send it."""


class Connection:
    """Connects in the background. Once it is no longer `usable`, it never is again."""

    def __init__(self, endpoint: Endpoint, start_timeout: float) -> None:
        self._endpoint = endpoint
        self._start_timeout = start_timeout
        self.usable = True
        self.finished = False
        """Whether the server has been let go, so that `close` is quick."""
        self._client: Client | None = None
        self._failure = "it was closed"
        self._status: int | None = None
        self._tools: list[types.Tool] = []
        self._fresh_until = 0.0
        self._requests: set[anyio.CancelScope] = set()
        self._close_lock = threading.Lock()
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal(name="lash-mcp"))
        self._life, _ = self._portal.start_task(self._live)

    @property
    def stale(self) -> bool:
        """Whether the server's tools should be listed again."""
        return time.monotonic() >= self._fresh_until

    def tools(self) -> Future[list[types.Tool]]:
        """List the tools. It is the same list until the server says that they have changed."""
        return self._submit(self._list)

    def call(
        self, name: str, arguments: dict[str, Any], on_progress: Callable[..., None]
    ) -> Future[types.CallToolResult]:
        """Start a call. Cancelling the future tells the server to stop."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            on_progress(progress, total, message)

        return self._submit(
            lambda client: client.call_tool(name, arguments, progress_callback=report)
        )

    def close(self) -> None:
        """End the requests in flight, the server's process and the thread, and wait for that."""
        self.usable = False
        with self._close_lock, self._stack:
            if not self._life.done():
                self._portal.call(self._stop)
                self._life.result()

    def _submit(self, request: Callable[[Client], Awaitable[T]]) -> Future[T]:
        try:
            return self._portal.start_task_soon(self._request, request)
        except RuntimeError:  # the portal has stopped
            raise NotSent(self._say("was closed"), retryable=True) from None

    def _say(self, text: str) -> str:
        return f"The MCP server {self._endpoint.label} {redact(text, self._endpoint)}."

    # All that follows runs on the connection's own loop.

    async def _live(self, *, task_status: Any) -> None:
        self._started, self._drained = anyio.Event(), anyio.Event()
        self._list_lock = anyio.Lock()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + self._start_timeout)
        task_status.started()
        client = Client(
            self._transport(),
            message_handler=self._on_message,
            cache=None,
            validate_tool_results=False,  # a call that took effect is not made to look failed
        )
        try:
            with self._scope:
                async with client, anyio.create_task_group() as group:
                    await group.start(self._listen, client)
                    self._scope.deadline = math.inf
                    self._client = client
                    self._started.set()
                    await self._drained.wait()
                    group.cancel_scope.cancel()
            if self.usable:
                self._failure = f"it did not answer in {self._start_timeout:g} s (start_timeout)"
        except Exception as error:
            self._failure = self._explain(error)
        finally:
            self.usable, self.finished = False, True
            self._started.set()
            if self._client:
                self._stop()

    def _stop(self) -> None:
        for scope in self._requests:
            scope.cancel()
        self._scope.cancel()

    def _retire(self) -> None:
        """Take no more requests, and end once those in flight have."""
        self.usable = False
        if not self._requests:
            self._drained.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        async with self._endpoint.connect(self._on_refusal) as (read, write):
            yield _Watched(read, self._retire), write

    def _on_refusal(self, status: int) -> None:
        self._status = status
        if self._client and status in (400, 404):  # how servers say that a session is gone
            self._retire()

    async def _on_message(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._fresh_until = 0

    async def _listen(self, client: Client, *, task_status: Any) -> None:
        """Newer servers tell of changes only to those who subscribe."""
        tools = client.server_capabilities.tools
        started, delay = False, 1.0
        while tools and tools.list_changed:
            try:
                with suppress(MCPError, SubscriptionLost, TimeoutError):
                    async with client.listen(tools_list_changed=True) as changes:
                        self._fresh_until = 0
                        if not started:
                            started = True
                            task_status.started()
                        async for _ in changes:
                            self._fresh_until = 0
            except ListenNotSupportedError:
                break
            if not started:
                break
            await anyio.sleep(delay)
            delay = min(delay * 2, _MAX_LISTEN_DELAY)
        if not started:
            task_status.started()

    async def _request(self, request: Callable[[Client], Awaitable[T]]) -> T:
        await self._started.wait()
        if self._client is None:
            raise McpError(self._say(f"could not be started: {self._failure}"), retryable=True)
        if not self.usable:
            raise NotSent(self._say("has stopped"), retryable=True)
        self._requests.add(scope := anyio.CancelScope())
        self._status = None
        try:
            with scope, suppress(ConnectionClosedError):
                return await request(self._client)
        except SessionNotFoundError:
            self.usable = False
            raise NotSent(self._say("has lost the session"), retryable=True) from None
        except ToolError:
            raise
        except Exception as error:
            raise McpError(self._say(f"gave an error: {self._explain(error)}")) from None
        else:
            self.usable = False
            raise McpError(
                self._say(
                    "stopped answering, so the call may or may not have taken effect. "
                    "The next call connects to it again"
                )
            )
        finally:
            self._requests.discard(scope)
            if not self.usable:
                self._retire()

    async def _list(self, client: Client) -> list[types.Tool]:
        with anyio.move_on_after(self._start_timeout):
            async with self._list_lock:
                if self.stale:
                    self._fresh_until = math.inf  # first, so that a change meanwhile is not missed
                    try:
                        self._tools = await self._pages(client)
                    except BaseException:
                        self._fresh_until = 0
                        raise
                return self._tools
        self.usable = False
        raise McpError(self._say(f"did not list its tools in {self._start_timeout:g} s"))

    async def _pages(self, client: Client) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor, seen = None, set()
        while client.server_capabilities.tools is not None:
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if page.ttl_ms:
                self._fresh_until = min(self._fresh_until, time.monotonic() + page.ttl_ms / 1000)
            if not (cursor := page.next_cursor) or cursor in seen:
                break
            seen.add(cursor)
        return tools

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError):
            if error.__cause__ is None:
                return "it closed the connection; its standard error may say why"
            error = error.__cause__
        text = (error.strerror if isinstance(error, OSError) else None) or str(error)
        status = f" (HTTP {self._status})" if self._status else ""
        return f"{text.rstrip('.') or type(error).__name__}{status}"


class _Watched:
    """A stream that reports its end, as the client does not: so an idle server's death is seen."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream = stream
        self._on_end = on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await anext(self._stream)
        except Exception:
            self._on_end()
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()
