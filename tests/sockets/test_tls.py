"""HTTPS_PROXY, NO_PROXY and SSL_CERT_FILE, against a TLS upstream and a tunnel on loopback."""

import socket
import socketserver
import ssl
import threading

import pytest
import trustme

from tests.support.script import TEXT, say, stream
from tests.support.upstream import Upstream


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def upstream(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = Upstream(tls=context)
    server.will_send(stream(say()))
    yield server
    server.close()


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


def test_an_untrusted_certificate_is_a_502_that_says_so(start_proxy):
    answer = start_proxy().turn()
    assert (answer.status, "CERTIFICATE_VERIFY_FAILED" in answer.json["error"]["message"]) == (502, True)


def test_https_proxy_is_used(start_proxy, upstream, trusting, tunnel):
    assert start_proxy(environment=trusting | {"HTTPS_PROXY": tunnel.url}).turn().text == TEXT
    (connect,) = tunnel.connects
    assert connect.startswith(f"CONNECT 127.0.0.1:{upstream.port} ")
    assert ("Basic dXNlcjp3b3Jk" in connect, "Bearer" in connect) == (True, False)


def test_no_proxy_exempts_the_upstream(start_proxy, trusting, tunnel):
    proxy = start_proxy(environment=trusting | {"HTTPS_PROXY": tunnel.url, "NO_PROXY": "example.org, 127.0.0.1"})
    assert (proxy.turn().text, tunnel.connects) == (TEXT, [])
