"""What can go wrong on the way to upstream."""

from proxy.upstream.endpoint import Endpoint


class UpstreamError(Exception):
    """Its text names the cause, and is fit for the client to read."""


class Unreachable(UpstreamError):
    """The request never left."""

    def __init__(self, endpoint: Endpoint, cause: object) -> None:
        super().__init__(f"cannot reach upstream {endpoint.host}: {cause}")
        self.is_outage = endpoint.has_answered
        """If upstream has never answered, its address is more likely wrong."""


class Stopped(UpstreamError):
    def __init__(self) -> None:
        super().__init__("the proxy is shutting down")


class UpgradeRefused(UpstreamError):
    """Upstream answered, but not with a WebSocket. The status is 0 if the answer could not be read."""

    def __init__(self, status: int = 0, headers: list[tuple[bytes, bytes]] | None = None, body: bytes = b"") -> None:
        super().__init__(f"upstream answered the WebSocket upgrade with {status or 'no valid handshake'}")
        self.status = status
        self.headers = headers or []
        self.body = body


class Cut(UpstreamError):
    """The connection failed after the request had left."""


class TooLarge(Exception):
    """A body is past its limit."""
