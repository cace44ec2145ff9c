"""How a request gets to its server: TLS and proxies."""

import base64
import logging
import os
import socket
import ssl
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx2
import pytest
import trustme

from lash_drivers.models import OpenAIChat, _connections
from lash_py import ConfigError
from tests.support.model_context import FakeContext, hello
from tests.support.model_server import PATIENCE, ModelServer, Reply
from tests.support.ways import (
    LOOPS,
    WAYS,
    ask,
    ask_twice,
    dripping,
    read_request,
    relay,
    run,
    serving,
)

LOGIN = "Basic " + base64.b64encode("me:SECRET@é".encode()).decode()


def tls_of(authority, host="127.0.0.1"):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host).configure_cert(context)
    return context


@pytest.fixture
def authority(monkeypatch, tmp_path):
    """The one authority that clients trust."""
    made = trustme.CA()
    made.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    _connections._tls.cache_clear()
    yield made
    _connections._tls.cache_clear()


@pytest.mark.parametrize("way", WAYS)
def test_a_server_of_a_trusted_authority_is_reached_over_one_connection(way, authority):
    with ModelServer(Reply("one"), Reply("two"), tls=tls_of(authority)) as server:
        assert [each.text for each in ask_twice(server.client(), way)] == ["one", "two"]
    assert [each.connection for each in server.requests] == [1, 1]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("wrong", ["authority", "host"])
def test_a_wrong_certificate_gets_no_request(way, wrong, authority):
    tls = tls_of(authority, "other.test") if wrong == "host" else tls_of(trustme.CA())
    with ModelServer(Reply("Hi"), tls=tls) as server:
        error = ask(server.client(), way)
    assert (error.kind, server.requests) == ("connection", [])
    assert error.message.startswith("cannot connect to 127.0.0.1")
    assert "CERTIFICATE_VERIFY_FAILED" in error.message


@pytest.mark.parametrize("way", WAYS)
def test_a_handshake_that_stalls_meets_the_connect_timeout(way):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}"
        error = ask(OpenAIChat("m", base_url=url, connect_timeout=0.05), way)
    assert error.message.startswith("no connection to")


@pytest.mark.parametrize("way", LOOPS)
def test_cancellation_closes_a_connection_over_tls(way, authority):
    async def main(model):
        async with anyio.create_task_group() as group:
            group.start_soon(model.reply_async, hello(), FakeContext())
            await anyio.to_thread.run_sync(server.wait_for_stall)
            group.cancel_scope.cancel()
        return await anyio.to_thread.run_sync(server.wait_for_hangup)

    with ModelServer(Reply(["a", "b"], stall_after=1), tls=tls_of(authority)) as server:
        assert run(way, main, server.client()) == 1


def test_an_abort_from_another_thread_closes_a_connection_over_tls(authority):
    streaming = threading.Event()
    context = FakeContext(on_delta=streaming.set)
    stalled = Reply(["a", "b"], stall_after=1)
    with ThreadPoolExecutor() as pool, ModelServer(stalled, tls=tls_of(authority)) as server:
        call = pool.submit(server.client().reply, hello(), context)
        assert streaming.wait(PATIENCE)
        context.cancel()
        assert not call.result(PATIENCE).retryable
        assert server.wait_for_hangup() == 1


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("deltas", [0, 1])
@pytest.mark.parametrize(
    ("limit", "said"), [("idle_timeout", "silent for 0.5 s"), ("timeout", "timeout of 0.5 s")]
)
def test_a_stall_on_a_kept_connection_over_tls_times_out(way, deltas, limit, said, authority):
    script = Reply("one"), Reply(["a", "b"], stall_after=deltas)
    with ModelServer(*script, tls=tls_of(authority)) as server:
        reply, error = ask_twice(server.client(**{limit: 0.5}), way)
        assert server.wait_for_hangup() == 1
    assert (reply.text, error.retryable) == ("one", True)
    assert said in error.message


@pytest.fixture
def proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return lambda url: monkeypatch.setenv("ALL_PROXY", url)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_a_socks_proxy_carries_the_call_and_its_password_is_not_logged(way, scheme, proxy, caplog):
    heard = []

    def socks(sock):
        for answer in b"\5\2", b"\1\0", b"\5\0\0\1" + bytes(6):
            heard.append(sock.recv(999))
            sock.sendall(answer)
        relay(sock, port)

    caplog.set_level(logging.DEBUG)
    with ModelServer(Reply("Hi")) as server, serving(socks) as host:
        port = httpx2.URL(server.url).port
        proxy(f"{scheme}://me:SECRET@{host}")
        assert ask(server.client(), way).text == "Hi"
    assert heard[1].endswith(b"SECRET")
    assert heard[2].endswith(struct.pack("!H", port))
    assert "socks5" in caplog.text
    assert "SECRET" not in caplog.text


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("way", WAYS)
def test_a_proxy_that_speaks_no_socks_is_a_failure_that_names_it(way, proxy):
    with ModelServer() as server, dripping(b"HTTP/1.1 400 What\r\n\r\n", b"") as host:
        proxy(f"socks5://{host}")
        error = ask(server.client(), way)
    assert (error.kind, "proxy" in error.message) == ("connection", True)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("start", ["socks4://SECRET@", "http://me:SECRET@a:b"])
def test_a_proxy_of_an_unknown_kind_is_refused_with_the_known_ones(way, start, proxy):
    with ModelServer() as server, pytest.raises(ConfigError, match="socks5://") as caught:
        proxy(server.url.replace("http://", start))
        ask(server.client(), way)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("way", WAYS)
def test_a_proxy_gets_a_plain_request_with_its_login(way, proxy):
    with ModelServer() as server, ModelServer(Reply("Hi")) as between:
        proxy(between.url.removesuffix("/v1").replace("//", "//me:SECRET%40%C3%A9@"))
        assert ask(server.client(), way).text == "Hi"
    [request] = between.requests
    assert request.path == f"{server.url}/chat/completions"
    assert request.headers["proxy-authorization"] == LOGIN


@pytest.mark.parametrize("way", WAYS)
def test_a_tunnel_shows_the_proxy_no_key_and_the_server_no_login(way, proxy, authority, caplog):
    heard = []

    def tunnel(sock):
        heard.append(sock.recv(9999).decode())
        sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        relay(sock, port)

    caplog.set_level(1)
    with ModelServer(Reply("Hi"), tls=tls_of(authority)) as server, serving(tunnel) as host:
        port = httpx2.URL(server.url).port
        proxy(f"http://me:SECRET%40%C3%A9@{host}")
        assert ask(server.client(api_key="sk-the-key"), way).text == "Hi"
    assert heard[0].startswith(f"CONNECT 127.0.0.1:{port} ")
    assert (LOGIN in heard[0], "sk-the-key" in heard[0]) == (True, False)
    assert "proxy-authorization" not in server.requests[0].headers
    assert "SECRET" not in caplog.text


@pytest.mark.parametrize("way", WAYS)
def test_a_proxy_that_refuses_a_tunnel_is_named_without_its_password(way, proxy, authority):
    refusal = b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n"
    with ModelServer(tls=tls_of(authority)) as server, dripping(refusal, b"") as host:
        proxy(f"http://me:SECRET@{host}")
        error = ask(server.client(), way)
    assert error.message.startswith("the proxy gave no connection")
    assert error.message.endswith(": 407 Who")


@pytest.mark.parametrize("way", WAYS)
def test_a_proxy_may_itself_be_behind_tls(way, proxy, authority):
    with ModelServer() as server, ModelServer(Reply("Hi"), tls=tls_of(authority)) as between:
        proxy(between.url.removesuffix("/v1"))
        assert ask(server.client(), way).text == "Hi"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("spared", "route"),
    [("*", "direct"), ("a.test, 127.0.0.0/8", "direct"), ("127.0.0.1:1,a.test", "proxied")],
)
def test_no_proxy_means_the_same_in_every_way(way, spared, route, proxy, monkeypatch):
    with ModelServer(Reply("direct")) as server, ModelServer(Reply("proxied")) as between:
        proxy(between.url.removesuffix("/v1"))
        monkeypatch.setenv("NO_PROXY", spared)
        assert ask(server.client(), way).text == route


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("secured", [False, True], ids=["plain", "TLS"])
def test_a_body_may_end_with_its_connection(way, secured, authority):
    tls = tls_of(authority)

    def handle(sock):
        with tls.wrap_socket(sock, server_side=True) if secured else sock as sock:
            read_request(sock)
            sock.sendall(b'HTTP/1.0 200 OK\r\n\r\n{"choices": [{"message": {"content": "Hi"}}]}')
            if secured:
                sock.unwrap()

    with serving(handle) as host:
        model = OpenAIChat("m", base_url=f"{'https' if secured else 'http'}://{host}")
        assert [each.text for each in ask_twice(model, way)] == ["Hi", "Hi"]
