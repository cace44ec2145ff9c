"""Connections that are kept for reuse, and that stay with the process that opened them.

httpx2 does not say which pooled connection a request is on until the response's headers come,
and a model can think for minutes before that. So each connection is a `Line` with a client of its
own, whose socket is known before the request is sent.

A forked child has a copy of each of its parent's sockets. If it read from one it would take
another user's reply, and while it merely holds one, the parent's close does not reach the server.
So the child lets go of them all at once, in a way that sends nothing: it puts a socket that is
already at its end under each one's descriptor. Whatever still refers to a connection, such as the
pool of the user's own client, finds it ended and opens another.
"""

from __future__ import annotations

import math
import os
import socket
import ssl
import struct
import sys
import threading
import weakref
from contextlib import suppress
from functools import lru_cache
from typing import Any, Generic, TypeVar

import httpx2

from lash_drivers._base.forks import ForkAware
from lash_py import ConfigError

IDLE_SECONDS = 60

_MAX_IDLE = 100
_LIMITS = httpx2.Limits(max_connections=1, keepalive_expiry=IDLE_SECONDS)
_OPENED = (".connect_tcp.complete", ".connect_unix_socket.complete", ".start_tls.complete")
# Probes keep a NAT from forgetting a call whose model is thinking, and find a dead peer in two
# minutes. macOS has its own name for the first of these.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 6}

T = TypeVar("T")
C = TypeVar("C", httpx2.Client, httpx2.AsyncClient)


@lru_cache(maxsize=1)
def _tls(process: int) -> ssl.SSLContext:
    """Each process has its own, as a context holds locks and sessions."""
    return httpx2.create_ssl_context()


def tls_context() -> ssl.SSLContext:
    return _tls(os.getpid())


def new_client(kind: type[C]) -> C:
    tls = tls_context()
    try:
        return kind(verify=tls, limits=_LIMITS)
    except (ValueError, httpx2.InvalidURL):  # its message may quote a password
        raise ConfigError(
            "HTTPS_PROXY, HTTP_PROXY and ALL_PROXY must be http://, https://, socks5:// or "
            "socks5h:// addresses, and NO_PROXY a list of hosts"
        ) from None


class Line:
    """A blocking client, and the socket of its last response."""

    def __init__(self, client: httpx2.Client | None = None) -> None:
        self.client = client or new_client(httpx2.Client)
        self.socket: socket.socket | None = None


class Shelf(Generic[T]):
    """Idle connections, the warmest first. Once cleared, it takes none back."""

    def __init__(self) -> None:
        self._idle: list[T] = []
        self._open = True
        self._lock = threading.RLock()  # a signal handler may close the client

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


def opened(event: str, info: dict[str, Any]) -> Any:
    """Give the network stream that this event of httpcore's trace has opened, if any."""
    return info["return_value"] if event.endswith(_OPENED) else None


def socket_of(stream: Any) -> socket.socket | None:
    """Give the socket under one of httpcore's blocking streams. A mock transport has none."""
    found = stream and stream.get_extra_info("socket")
    return found if isinstance(found, socket.socket) else None


def keep_alive(sock: socket.socket) -> None:
    # httpx2's `socket_options` would turn the proxy variables off, and skip a SOCKS connection.
    with suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def read_directly(stream: Any, sock: socket.socket) -> None:
    """Have one of httpcore's blocking streams let go of the GIL only once for each TLS read.

    Left alone it does so four times: to set the time-out again, to find nothing to read, to poll
    and to read. Each time another stream's thread, or the reader of the last delta, can take the
    GIL, and this thread must sleep and be woken to get it back.

    So reads keep the time-out that sending the request has set, and wait in the kernel, which is
    told of that time-out too. Sending the next request makes the socket as it was.
    """
    if isinstance(stream.get_extra_info("ssl_object"), ssl.SSLObject):
        return  # TLS inside a proxy's TLS, which the stream itself decrypts
    stream.read = lambda max_bytes, timeout=None: sock.recv(max_bytes)
    # The layout of a time is Linux's. And a stand-in for `ssl`, such as gevent's, must not block.
    if sys.platform == "linux" and type(sock).__module__ == "ssl" and (idle := sock.gettimeout()):
        with suppress(OSError, struct.error):
            limit = struct.pack("ll", *divmod(math.ceil(idle * 1e6), 1_000_000))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, limit)
            os.set_blocking(sock.fileno(), True)


class _InUse(ForkAware):
    """The sockets, the network streams and the users' async clients that this process has used."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._streams: weakref.WeakSet[Any] = weakref.WeakSet()
        self._spared: weakref.WeakSet[object] = weakref.WeakSet()
        self._users: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
        self._at_fork: tuple[list[Any], list[object]] = [], []
        self._inherited: list[Any] = []  # kept, as their finalizers would call the parent's loop
        self._watch_forks()

    def note(self, stream: Any) -> None:
        if stream is not None:
            with self._lock:
                self._streams.add(stream)

    def spare(self, owner: object) -> None:
        """Never let a child collect `owner`, which it would do before it lets go of the sockets."""
        with self._lock:
            self._spared.add(owner)

    def claim(self, client: httpx2.AsyncClient) -> None:
        """Refuse a client whose connections belong to an event loop in another process."""
        if self._users.setdefault(client, os.getpid()) != os.getpid():
            raise ConfigError(
                "http_client is an AsyncClient that was used before this process was forked: "
                "make the client and its model after the fork, or use an httpx2.Client"
            )

    def _before_fork(self) -> None:
        self._lock.acquire()
        self._at_fork = list(self._streams), list(self._spared)

    def _after_fork(self, *, child: bool) -> None:
        (streams, spared), self._at_fork = self._at_fork, ([], [])
        self._lock.release()
        if not (child and (streams or spared)):
            return
        self._streams.clear()
        self._inherited += streams + spared
        ended, peer = socket.socketpair()
        peer.close()
        with ended:
            for stream in streams:
                with suppress(Exception):  # a closed stream fails in its own library's way
                    is_bare = isinstance(stream, socket.socket)
                    sock = stream if is_bare else stream.get_extra_info("socket")
                    os.dup2(ended.fileno(), sock.fileno(), inheritable=False)


in_use = _InUse()
