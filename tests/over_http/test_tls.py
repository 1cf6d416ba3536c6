"""Outbound proxies and CAs, for HTTP and for sockets, against a TLS upstream and a tunnel on loopback."""

import os
import socket
import socketserver
import ssl
import sys
import threading

import pytest
import trustme

from proxy.upstream.endpoint import Endpoint
from tests.support.script import TEXT, say, stream
from tests.support.socket_client import SocketClient, denial
from tests.support.socket_upstream import SocketUpstream
from tests.support.upstream import Upstream


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(params=[Upstream, SocketUpstream])
def upstream(request, authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = request.param(tls=context)
    server.will_send(stream(say()))
    yield server
    server.close()


@pytest.fixture
def text_through(upstream):
    def take_a_turn(proxy):
        if isinstance(upstream, Upstream):
            return proxy.turn().text
        with SocketClient(proxy) as client:
            return client.turn().text

    return take_a_turn


@pytest.fixture
def trusting(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return {"SSL_CERT_FILE": tmp_path / "ca.pem"}


@pytest.fixture
def tunnel(upstream):
    """An outbound proxy that notes each CONNECT, and leads only to the test's upstream."""

    def pump(source, sink):
        while data := source.recv(65536):
            sink.sendall(data)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            server.connects.append(self.request.recv(65536).decode())
            with socket.create_connection(("127.0.0.1", upstream.port)) as onward:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=pump, args=(onward, self.request), daemon=True).start()
                pump(self.request, onward)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.connects = True, []
        server.url = f"http://user:word@127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_untrusted_certificate_is_a_502_that_says_so(start_proxy, upstream):
    proxy = start_proxy()
    status, body = (
        (answer.status, answer.raw) if isinstance(upstream, Upstream) and (answer := proxy.turn()) else denial(proxy)
    )
    assert status == 502
    assert b"CERTIFICATE_VERIFY_FAILED" in body


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "all_proxy"])
def test_the_outbound_proxy_is_used(start_proxy, upstream, trusting, tunnel, text_through, variable):
    assert text_through(start_proxy(environment=trusting | {variable: tunnel.url})) == TEXT
    (connect,) = tunnel.connects
    assert connect.startswith(f"CONNECT 127.0.0.1:{upstream.port} ")
    assert "Basic dXNlcjp3b3Jk" in connect
    assert "Bearer" not in connect


@pytest.fixture
def environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    return monkeypatch


@pytest.mark.parametrize(
    ("no_proxy", "is_exempt"),
    [
        ("example.org, 127.0.0.1", True),
        ("a, 127.0.0.0/8", True),
        ("a,*", True),
        ("127.1.0.0/16", False),
        ("a/b", False),
    ],
)
def test_no_proxy_exempts_the_upstream_by_name_or_network(environment, no_proxy, is_exempt):
    environment.setenv("HTTPS_PROXY", "127.0.0.1:9")
    environment.setenv("NO_PROXY", no_proxy)
    assert Endpoint("https://127.0.0.1:8/v1").proxy == (None if is_exempt else "http://127.0.0.1:9")


def test_a_socks_proxy_is_refused_if_it_would_be_used(environment):
    environment.setenv("ALL_PROXY", "socks5://me:secret@127.0.0.1:9")
    with pytest.raises(ValueError, match=r"^ALL_PROXY .* SOCKS is not supported") as refusal:
        Endpoint("https://127.0.0.1:8/v1")
    assert "secret" not in str(refusal.value)
    environment.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    assert Endpoint("https://127.0.0.1:8/v1").proxy == "http://127.0.0.1:9"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' stores cannot be listed")
def test_the_systems_authorities_are_trusted(environment, authority):
    environment.setattr(ssl.SSLContext, "load_default_certs", lambda self, _: authority.configure_trust(self))
    assert "trustme" in str(Endpoint("https://127.0.0.1:8/v1").tls.get_ca_certs())
