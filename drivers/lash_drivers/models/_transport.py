"""One streamed HTTP exchange with a model, blocking or async."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, Protocol, TypeAlias

import attrs
import httpx2

from lash_drivers.models._connections import Breaker, Line, Shelf, async_client, socket_of
from lash_drivers.models._protocol import ModelContext
from lash_drivers.models._servers import Endpoint
from lash_py import AssistantMessage, ConfigError, Delta, ModelError, ModelErrorKind, ModelRequest
from lash_py.wire import Blobs

Outcome: TypeAlias = AssistantMessage | ModelError


class Decoder(Protocol):
    @property
    def failed(self) -> bool: ...
    @property
    def finished(self) -> bool: ...
    @property
    def ended(self) -> bool: ...
    def feed(self, chunk: bytes) -> list[Delta]: ...
    def close(self) -> Outcome: ...


Codec: TypeAlias = tuple[Callable[[ModelRequest, Blobs], bytes], Callable[..., Decoder]]

_ABORTED = ModelError(ModelErrorKind.CONNECTION, "the call was aborted", retryable=False)
_BROKEN = httpx2.RequestError, OSError  # some TLS errors reach us as they are
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",  # a compressor holds deltas back
    "user-agent": "lash-py",
}
# After its last event, the seconds that a response gets to end, which frees its connection.
_LINGER = 0.25
_SECRET_WORDS = ("auth", "key", "token", "secret", "cookie")
_SHORTEST_SECRET = 6  # below that it is a stand-in for a local server, and may be a common word


class Transport:
    """Sends requests to one endpoint. Threads and event loops may share it."""

    def __init__(
        self,
        endpoint: Endpoint,
        codec: Codec,
        *,
        headers: dict[str, str],
        client: httpx2.Client | httpx2.AsyncClient | None,
        connect_timeout: float | None,
        idle_timeout: float | None,
    ) -> None:
        if not isinstance(client, httpx2.Client | httpx2.AsyncClient | None):
            kind = f"{type(client).__module__}.{type(client).__name__}"
            raise ConfigError(f"http_client must be an httpx2 Client or AsyncClient, not {kind}")
        try:
            self._url = httpx2.URL(endpoint.url)
        except httpx2.InvalidURL:
            raise ConfigError("the model's base URL is not a valid address") from None
        self._host = endpoint.host
        self._encode, self._decoder = codec
        self._headers = httpx2.Headers(_HEADERS | headers)
        self._timeout = httpx2.Timeout(idle_timeout, connect=connect_timeout).as_dict()
        self._client = client
        self._secrets = _secrets(self._url, {**(client.headers if client else {}), **headers})
        self._lines: Shelf[Line] = Shelf()
        # A connection belongs to the loop that made it, and a thread runs one loop at a time.
        self._local = threading.local()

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
            return await self._exchange_async(self._client, body, context.emit)
        shelf = self._loop_shelf()
        client = shelf.take() or async_client()
        try:
            return await self._exchange_async(client, body, context.emit)
        finally:
            if not shelf.put(client):
                with anyio.CancelScope(shield=True):
                    await client.aclose()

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
            for client in shelf.clear():
                await client.aclose()

    def _loop_shelf(self) -> Shelf[httpx2.AsyncClient]:
        from anyio.lowlevel import current_token

        local, loop = self._local, current_token()
        if getattr(local, "loop", None) != loop:
            local.loop, local.shelf = loop, Shelf()
        shelf: Shelf[httpx2.AsyncClient] = local.shelf
        return shelf

    def _blocking(self, body: bytes, emit: Callable[[Delta], None], breaker: Breaker) -> Outcome:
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
            outcome = self._exchange(line, body, emit, breaker)
        finally:
            breaker.watch(None)
            if not self._client and (breaker.tripped or not shelf.put(line)):
                line.client.close()
        return _ABORTED if breaker.tripped else outcome

    def _exchange(
        self, line: Line, body: bytes, emit: Callable[[Delta], None], breaker: Breaker
    ) -> Outcome:
        decoder = None
        try:
            request = self._request(body, trace=breaker.trace)
            response = line.client.send(request, stream=True, follow_redirects=False)
            try:
                if response.http_version != "HTTP/2":  # there, other requests share the socket
                    line.socket = socket_of(response.extensions.get("network_stream"))
                    breaker.watch(line.socket)
                decoder = self._decoder(status=response.status_code, headers=response.headers)
                for chunk in response.iter_bytes():
                    if breaker.tripped:
                        break
                    for delta in decoder.feed(chunk):
                        emit(delta)
                    if decoder.failed or (decoder.ended and not breaker.cut_after(_LINGER)):
                        break
            finally:
                response.close()
        except _BROKEN as error:
            return self._outcome(decoder, error)
        return self._outcome(decoder, None)

    async def _exchange_async(
        self, client: httpx2.AsyncClient, body: bytes, emit: Callable[[Delta], None]
    ) -> Outcome:
        import anyio

        decoder = None
        try:
            response = await client.send(self._request(body), stream=True, follow_redirects=False)
            try:
                decoder = self._decoder(status=response.status_code, headers=response.headers)
                await _read_async(response, decoder, emit)
            finally:
                if not response.is_closed:
                    with anyio.CancelScope(shield=True):
                        await response.aclose()
        except _BROKEN as error:
            return self._outcome(decoder, error)
        return self._outcome(decoder, None)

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

    def _request(self, body: bytes, **extensions: Any) -> httpx2.Request:
        # Only a user's client has headers, cookies and parameters of its own to add.
        build = self._client.build_request if self._client else httpx2.Request
        extensions["timeout"] = self._timeout
        return build("POST", self._url, content=body, headers=self._headers, extensions=extensions)

    def _outcome(self, decoder: Decoder | None, error: Exception | None) -> Outcome:
        outcome = decoder.close() if decoder else _ABORTED
        # What the server did say counts, if it was a whole reply or a refusal.
        refused = isinstance(outcome, ModelError) and outcome.status >= 300
        if error is not None and not refused and not (decoder and decoder.finished):
            outcome = ModelError(ModelErrorKind.CONNECTION, self._describe(error))
        if isinstance(outcome, AssistantMessage):
            return outcome
        message = outcome.message
        for secret in self._secrets:  # servers do quote the key that they refuse
            message = message.replace(secret, "[redacted]")
        return attrs.evolve(outcome, message=message)

    def _describe(self, error: Exception) -> str:
        if isinstance(error, httpx2.ConnectTimeout):
            return f"no connection to {self._host} within {self._timeout['connect']} s"
        if isinstance(error, httpx2.TimeoutException):
            return f"{self._host} was silent for {self._timeout['read']} s"
        cause = str(error) or type(error).__name__
        if isinstance(error, httpx2.ConnectError):
            return f"cannot connect to {self._host}: {cause}"
        return f"the connection to {self._host} broke: {cause}"


async def _read_async(
    response: httpx2.Response, decoder: Decoder, emit: Callable[[Delta], None]
) -> None:
    import anyio

    with anyio.CancelScope() as reading:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                for delta in decoder.feed(chunk):
                    emit(delta)
                if decoder.failed:
                    break
                if decoder.ended:
                    reading.deadline = min(reading.deadline, anyio.current_time() + _LINGER)


def _secrets(url: httpx2.URL, headers: Mapping[str, str]) -> list[str]:
    found = {url.password}
    for name, value in (*headers.items(), *url.params.items()):
        if any(word in name.lower() for word in _SECRET_WORDS):
            found.add(value.rpartition(" ")[2])
    return sorted((text for text in found if len(text) >= _SHORTEST_SECRET), key=len, reverse=True)
