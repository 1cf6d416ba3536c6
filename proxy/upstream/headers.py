"""Which headers pass, and how they are read. Names are in lower case throughout."""

from collections.abc import Collection

from proxy.upstream.encodings import DECODABLE
from proxy.wire.errors import ApiError

Headers = list[tuple[bytes, bytes]]

_ACCOUNT = frozenset(b"authorization api-key x-api-key chatgpt-account-id openai-organization openai-project".split())
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade host expect".split()
)


def header(headers: Headers, name: bytes) -> str:
    for key, value in headers:
        if key == name:
            return value.decode("latin-1")
    return ""


def without(headers: Headers, names: Collection[bytes]) -> Headers:
    return [(name, value) for name, value in headers if name not in names]


def without_own(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if not name.startswith(b"x-turnguard-")]


def end_to_end(headers: Headers) -> Headers:
    named = [token.strip() for name, value in headers if name == b"connection" for token in value.lower().split(b",")]
    return without(headers, _HOP_BY_HOP.union(named) if named else _HOP_BY_HOP)


def forwardable(headers: Headers) -> Headers:
    """A client's headers, as upstream is to get them."""
    return [
        (name, _decodable(value) if name == b"accept-encoding" else value)
        for name, value in without_own(end_to_end(headers))
    ]


def _decodable(accepted: bytes) -> bytes:
    offers = accepted.split(b",")
    known = [offer for offer in offers if offer.partition(b";")[0].strip().decode("latin-1") in DECODABLE]
    return b",".join(known).strip() or b"identity"


def with_retry_advice(headers: Headers, error: ApiError | None) -> Headers:
    """The SDKs retry every 429, though waiting does not refill a quota."""
    if error and error.is_out_of_funds and not header(headers, b"x-should-retry"):
        return [*headers, (b"x-should-retry", b"false")]
    return headers


def encoding_of(headers: Headers) -> str:
    return header(headers, b"content-encoding").lower().removeprefix("identity")


def credentials_of(headers: Headers) -> bytes:
    """Whatever tells one caller's account from another's."""
    return b"\n".join([value for name, value in headers if name in _ACCOUNT])
