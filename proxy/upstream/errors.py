"""What can go wrong on the way to upstream."""


class UpstreamError(Exception):
    """Its text names the cause, and is fit for the client to read."""


class Unreachable(UpstreamError):
    """The request never left."""


class Cut(UpstreamError):
    """The connection failed after the request had left."""


class TooLarge(Exception):
    """A body is past its limit."""
