"""Puts a scripted upstream behind public host names, through an outbound proxy on loopback."""

import selectors
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress

import trustme

from tests.support.upstream import Upstream


def _copy_both_ways(near, far):
    """Not with `select.select`, which takes no descriptor above 1023. The outage matrix leaves that many open."""
    with selectors.DefaultSelector() as selector:
        selector.register(near, selectors.EVENT_READ, data=far)
        selector.register(far, selectors.EVENT_READ, data=near)
        while True:
            ready, _ = selector.select()[0]
            if not (data := ready.fileobj.recv(65536)):
                return
            ready.data.sendall(data)


@contextmanager
def impersonating(folder, *hosts):
    """Yields the upstream, and the variables that send every https request to it."""

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            if not (line := self.rfile.readline()).startswith(b"CONNECT"):
                upstream.in_clear_text.append(line)
                return
            while self.rfile.readline().strip():
                pass
            with suppress(OSError), socket.create_connection(("127.0.0.1", upstream.port)) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                _copy_both_ways(self.request, far)

    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(*hosts).configure_cert(tls)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    upstream = Upstream(tls)
    upstream.in_clear_text = []
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_address[1]}"
        try:
            yield upstream, {"HTTPS_PROXY": address, "SSL_CERT_FILE": folder / "ca.pem"}
        finally:
            server.shutdown()
            upstream.close()
