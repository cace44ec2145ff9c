"""Connections that are kept for reuse, and that another thread can cut.

httpx2 does not say which pooled connection a request is on until the response's headers come,
and a model can think for minutes before that. So each connection is a `Line` with a client of its
own, whose socket is known before the request is sent.
"""

from __future__ import annotations

import socket
import ssl
import threading
from contextlib import suppress
from functools import cache
from typing import Any, Generic, TypeVar

import httpx2

_MAX_IDLE = 100
_LIMITS = httpx2.Limits(max_connections=1, keepalive_expiry=60)
_NO_LONGER_OURS = ("http11.response_closed.started", "http2.send_connection_init.started")

T = TypeVar("T")


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


class Line:
    """A blocking client, and the socket of its last response."""

    def __init__(self, client: httpx2.Client | None = None) -> None:
        self.client = client or httpx2.Client(verify=_tls(), limits=_LIMITS)
        self.socket: socket.socket | None = None


def async_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(verify=_tls(), limits=_LIMITS)


class Shelf(Generic[T]):
    """Idle connections, the warmest first. Once cleared, it takes none back."""

    def __init__(self) -> None:
        self._idle: list[T] = []
        self._open = True
        self._lock = threading.Lock()

    def take(self) -> T | None:
        with self._lock:
            return self._idle.pop() if self._idle else None

    def put(self, connection: T) -> bool:
        """Keep `connection`, or return False to have the caller close it."""
        with self._lock:
            if keep := self._open and len(self._idle) < _MAX_IDLE:
                self._idle.append(connection)
            return keep

    def clear(self) -> list[T]:
        with self._lock:
            idle, self._idle, self._open = self._idle, [], False
            return idle


def socket_of(stream: Any) -> socket.socket | None:
    """Give the socket under one of httpcore's network streams. A mock transport has none."""
    found = stream and stream.get_extra_info("socket")
    return found if isinstance(found, socket.socket) else None


class Breaker:
    """Cuts the connection of one blocking request, from any thread, at any point of it."""

    def __init__(self) -> None:
        self.tripped = False
        self._socket: socket.socket | None = None
        self._timer: threading.Timer | None = None
        self._lock = threading.Lock()

    def trip(self) -> None:
        with self._lock:
            self.tripped = True
            self._cut()

    def cut_after(self, seconds: float) -> bool:
        """Cut the connection if it is still in use by then. Say whether there is one to cut."""
        with self._lock:
            if self._socket and not self._timer:
                self._timer = threading.Timer(seconds, self._expire)
                self._timer.daemon = True
                self._timer.start()
            return self._socket is not None

    def watch(self, sock: socket.socket | None) -> None:
        """Name the socket to cut. None lets go of it, before it serves another request."""
        with self._lock:
            self._socket = sock
            if self._timer:
                self._timer.cancel()
            self._cut()

    def trace(self, event: str, info: dict[str, Any]) -> None:
        """Follow httpcore's trace, to learn of a new connection and of the end of its use."""
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self.watch(socket_of(info["return_value"]))
        elif event in _NO_LONGER_OURS:
            self.watch(None)

    def _expire(self) -> None:
        with self._lock:
            self._cut(is_overdue=True)

    def _cut(self, *, is_overdue: bool = False) -> None:
        if self._socket and (self.tripped or is_overdue):
            # Closing would not wake a blocked read. And `SSLSocket.shutdown` would first drop
            # the encryption, under a thread that may be writing.
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
