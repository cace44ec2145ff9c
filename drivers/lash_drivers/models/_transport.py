"""One streamed HTTP exchange with a model, blocking or async."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing
from functools import cache, partial
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs
import httpx2
import sniffio
from socksio import SOCKSError

from lash_drivers._base.forks import ForkAware
from lash_drivers._base.secrets import kept_from_logs
from lash_drivers.models._breaker import Breaker
from lash_drivers.models._connections import (
    Line,
    Shelf,
    in_use,
    keep_alive,
    new_client,
    opened,
    read_directly,
    socket_of,
)
from lash_drivers.models._protocol import ModelContext
from lash_drivers.models._reading import LINGER, Decoder, Emit, Outcome
from lash_drivers.models._secrets import Secrets, basic_auth
from lash_drivers.models._servers import Endpoint
from lash_py import AssistantMessage, ConfigError, Delta, ModelError, ModelErrorKind, ModelRequest
from lash_py.wire import Blobs

if TYPE_CHECKING:
    from lash_drivers.models._aiohttp import AiohttpLine

Codec: TypeAlias = tuple[Callable[[ModelRequest, Blobs], bytes], Callable[..., Decoder]]

_ABORTED = ModelError(ModelErrorKind.CONNECTION, "the call was aborted", retryable=False)
_BROKEN = httpx2.HTTPError, OSError, SOCKSError  # some TLS and proxy errors reach us as they are
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",  # a compressor holds deltas back
    "user-agent": "lash-py",
}
_NO_LONGER_OURS = ("http11.response_closed.started", "http2.send_connection_init.started")


class Transport(ForkAware):
    """Sends requests to one endpoint. Threads, event loops and forked processes may share it."""

    _lines: Shelf[Line]

    def __init__(
        self,
        endpoint: Endpoint,
        codec: Codec,
        *,
        headers: dict[str, str],
        client: httpx2.Client | httpx2.AsyncClient | None,
        connect_timeout: float | None,
        idle_timeout: float | None,
        timeout: float | None,
    ) -> None:
        if not isinstance(client, httpx2.Client | httpx2.AsyncClient | None):
            kind = f"{type(client).__module__}.{type(client).__name__}"
            raise ConfigError(f"http_client must be an httpx2 Client or AsyncClient, not {kind}")
        try:
            url = httpx2.URL(endpoint.url)
        except httpx2.InvalidURL:
            raise ConfigError("the model's base URL is not a valid address") from None
        if client and client.params:
            url = url.copy_with(params=client.params.merge(url.params))
        if url.userinfo and not (client and client.auth):
            headers = headers | {"authorization": basic_auth(url)}
        self._url = url.copy_with(userinfo=b"")
        self._host = endpoint.host
        self._encode, self._decoder = codec
        self._headers = httpx2.Headers(_HEADERS | headers)
        self._timeout = timeout or math.inf
        # No single wait outlasts the whole, even where its connection cannot be cut.
        connect, idle = (_shorter(each, timeout) for each in (connect_timeout, idle_timeout))
        self._waits = httpx2.Timeout(idle, connect=connect).as_dict()
        self._client = client
        self._secrets = Secrets(url, {**(client.headers if client else {}), **headers})
        self._start_afresh()
        self._watch_forks()

    def reply(self, request: ModelRequest, context: ModelContext) -> Outcome:
        breaker = Breaker()
        context.on_cancel(breaker.trip)
        return self._blocking(self._encode(request, context.read), context.emit, breaker)

    async def reply_async(self, request: ModelRequest, context: ModelContext) -> Outcome:
        import anyio

        body = self._encode(request, context.read)
        if isinstance(self._client, httpx2.Client):
            return await self._on_thread(body, context)
        if self._client is not None:
            in_use.claim(self._client)
            return await self._exchange_async(self._client, body, context.emit)
        shelf = self._loop_shelf()
        line = shelf.take()
        while not (line is None or isinstance(line, httpx2.AsyncClient) or line.is_sound):
            with anyio.CancelScope(shield=True):
                await line.aclose()
            line = shelf.take()
        line = line or await self._new_async_line()
        try:
            if isinstance(line, httpx2.AsyncClient):
                return await self._exchange_async(line, body, context.emit)
            return await self._exchange_aiohttp(line, body, context.emit)
        finally:
            if not shelf.put(line):
                with anyio.CancelScope(shield=True):
                    await line.aclose()

    def close(self) -> None:
        shelf, self._lines = self._lines, Shelf()
        for line in shelf.clear():
            line.client.close()

    async def aclose(self) -> None:
        import anyio

        self.close()
        shelf = self._loop_shelf()
        self._local.loop = None
        with anyio.CancelScope(shield=True):
            for line in shelf.clear():
                await line.aclose()

    def _after_fork(self, *, child: bool) -> None:
        if child:
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._lines = Shelf()
        # A connection belongs to the loop that made it, and a thread runs one loop at a time.
        self._local = threading.local()

    def _loop_shelf(self) -> Shelf[httpx2.AsyncClient | AiohttpLine]:
        from anyio.lowlevel import current_token

        local, loop = self._local, current_token()
        if getattr(local, "loop", None) != loop:
            local.loop, local.shelf = loop, Shelf()
        shelf: Shelf[httpx2.AsyncClient | AiohttpLine] = local.shelf
        return shelf

    async def _new_async_line(self) -> httpx2.AsyncClient | AiohttpLine:
        if sniffio.current_async_library() == "asyncio" and _has_aiohttp():
            from lash_drivers.models._aiohttp import AiohttpLine, find_route

            waits = self._waits["connect"], self._waits["read"]
            if route := find_route(self._url, dict(self._headers), *waits):
                return await AiohttpLine.open(route)
        return new_client(httpx2.AsyncClient)

    def _blocking(self, body: bytes, emit: Emit, breaker: Breaker) -> Outcome:
        if isinstance(self._client, httpx2.AsyncClient):
            raise ConfigError(
                "http_client is an AsyncClient, which needs an async driver: "
                "an httpx2.Client works on all of them"
            )
        if breaker.tripped:
            return _ABORTED
        shelf = self._lines
        line = Line(self._client) if self._client else shelf.take() or Line()
        breaker.watch(line.socket)
        try:
            if self._timeout < math.inf:
                breaker.cut_after(self._timeout)
            with kept_from_logs(self._secrets.redact):
                outcome = self._exchange(line, body, emit, breaker)
        finally:
            breaker.release()
            if not self._client and (breaker.tripped or not shelf.put(line)):
                line.client.close()
        return _ABORTED if breaker.tripped else outcome

    def _exchange(self, line: Line, body: bytes, emit: Emit, breaker: Breaker) -> Outcome:
        def trace(event: str, info: dict[str, Any]) -> None:
            if stream := self._adopt(opened(event, info)):
                breaker.watch(socket_of(stream))
            elif event in _NO_LONGER_OURS:
                breaker.watch(None)

        decoder, error = None, None
        try:
            request = self._request(body, trace)
            response = line.client.send(request, stream=True, follow_redirects=False)
            try:
                in_use.note(stream := response.extensions.get("network_stream"))
                if response.http_version != "HTTP/2":  # there, other requests share the socket
                    line.socket = socket_of(stream)
                    breaker.watch(line.socket)
                    if line.socket and not self._client:
                        read_directly(stream, line.socket)
                decoder = self._decoder(status=response.status_code, headers=response.headers)
                for chunk in _chunks(response):
                    if breaker.tripped or monotonic() >= breaker.deadline:
                        break
                    for delta in decoder.feed(chunk):
                        emit(delta)
                    if decoder.failed or (decoder.ended and not breaker.cut_after(LINGER)):
                        break
            finally:
                response.close()
        except _BROKEN as broken:
            error = broken
        return self._outcome(decoder, error, overdue=breaker.overdue)

    async def _exchange_async(self, client: httpx2.AsyncClient, body: bytes, emit: Emit) -> Outcome:
        import anyio

        async def trace(event: str, info: dict[str, Any]) -> None:
            self._adopt(opened(event, info))

        decoder, error = None, None
        with kept_from_logs(self._secrets.redact), anyio.move_on_after(self._timeout) as whole:
            try:
                request = self._request(body, trace)
                response = await client.send(request, stream=True, follow_redirects=False)
                try:
                    decoder = self._decoder(status=response.status_code, headers=response.headers)
                    await _read_async(response, decoder, emit)
                finally:
                    if not response.is_closed:
                        with anyio.CancelScope(shield=True):
                            await response.aclose()
            except _BROKEN as broken:
                error = broken
        return self._outcome(decoder, error, overdue=anyio.current_time() >= whole.deadline)

    async def _exchange_aiohttp(self, line: AiohttpLine, body: bytes, emit: Emit) -> Outcome:
        import anyio

        decoder: Decoder | None = None
        error = None

        def begin(status: int, headers: Mapping[str, str]) -> Decoder:
            nonlocal decoder
            return (decoder := self._decoder(status=status, headers=headers))

        with anyio.move_on_after(self._timeout) as whole:
            try:
                await line.post(body, begin, emit)
            except _BROKEN as broken:
                error = broken
        return self._outcome(decoder, error, overdue=anyio.current_time() >= whole.deadline)

    async def _on_thread(self, body: bytes, context: ModelContext) -> Outcome:
        """Serve an async driver with the user's blocking client."""
        from anyio import CapacityLimiter, from_thread, to_thread

        def emit(delta: Delta) -> None:
            from_thread.run_sync(context.emit, delta)

        breaker = Breaker()
        work = partial(self._blocking, body, emit, breaker)
        try:
            # With its own limiter, a long call keeps no tool waiting for a thread.
            return await to_thread.run_sync(
                work, abandon_on_cancel=True, limiter=CapacityLimiter(1)
            )
        finally:
            breaker.trip()

    def _adopt(self, stream: Any) -> Any:
        in_use.note(stream)
        if stream and not self._client:
            keep_alive(stream.get_extra_info("socket"))
        return stream

    def _request(self, body: bytes, trace: Callable[..., object]) -> httpx2.Request:
        # Only a user's client has headers and cookies of its own to add.
        build = self._client.build_request if self._client else httpx2.Request
        more = {"timeout": self._waits, "trace": trace}
        request = build("POST", self._url, content=body, headers=self._headers, extensions=more)
        request.url = self._url  # a client's own parameters have replaced our query
        return request

    def _outcome(
        self, decoder: Decoder | None, error: Exception | None, *, overdue: bool
    ) -> Outcome:
        if isinstance(error, httpx2.HTTPStatusError):  # from a hook of the user's client
            response = error.response
            decoder = self._decoder(status=response.status_code, headers=response.headers)
        settled = decoder and (decoder.finished or decoder.failed)
        outcome = decoder.close() if decoder else _ABORTED
        # What the server did say counts, if it was a whole reply or a refusal.
        if not (settled or (isinstance(outcome, ModelError) and outcome.status >= 300)):
            if overdue:
                late = f"{self._host} gave no whole reply within the timeout of {self._timeout} s"
                outcome = ModelError(ModelErrorKind.CONNECTION, late)
            elif error is not None:
                outcome = ModelError(ModelErrorKind.CONNECTION, self._describe(error))
        if isinstance(outcome, AssistantMessage):
            return outcome
        # Servers do quote the key that they refuse.
        return attrs.evolve(outcome, message=self._secrets.redact(outcome.message))

    def _describe(self, error: Exception) -> str:
        if isinstance(error, httpx2.ConnectTimeout):
            return f"no connection to {self._host} within {self._waits['connect']} s"
        if isinstance(error, httpx2.TimeoutException | TimeoutError):
            return f"{self._host} was silent for {self._waits['read']} s"
        cause = _first_words(error) or type(error).__name__
        if isinstance(error, httpx2.ProxyError | SOCKSError):
            return f"the proxy gave no connection to {self._host}: {cause}"
        if isinstance(error, httpx2.ConnectError):
            return f"cannot connect to {self._host}: {cause}"
        return f"the connection to {self._host} broke: {cause}"


@cache
def _has_aiohttp() -> bool:
    try:
        import lash_drivers.models._aiohttp  # noqa: F401
    except ImportError:
        return False
    return True


def _chunks(response: httpx2.Response) -> Iterable[bytes]:
    """A body that is neither compressed nor already read skips the layers that allow for that."""
    is_plain = "content-encoding" not in response.headers and not response.is_stream_consumed
    stream = response.stream
    return (
        stream if is_plain and isinstance(stream, httpx2.SyncByteStream) else response.iter_bytes()
    )


async def _read_async(response: httpx2.Response, decoder: Decoder, emit: Emit) -> None:
    import anyio

    with anyio.CancelScope() as reading:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                for delta in decoder.feed(chunk):
                    emit(delta)
                if decoder.failed:
                    break
                if decoder.ended:
                    reading.deadline = min(reading.deadline, anyio.current_time() + LINGER)


def _first_words(error: BaseException | None) -> str:
    """Under trio, what is wrong with a certificate lies beneath errors that say nothing."""
    while error is not None and not str(error):
        error = error.__cause__ or error.__context__
    return str(error or "")


def _shorter(*limits: float | None) -> float | None:
    return min(filter(None, limits), default=None)
