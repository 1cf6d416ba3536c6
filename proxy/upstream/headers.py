"""Which headers pass, and how they are read. Names are in lower case throughout."""

import hashlib
import re
import uuid
from collections.abc import Collection
from email.utils import formatdate
from functools import lru_cache

from proxy.upstream.encodings import DECODABLE
from proxy.wire.errors import ApiError

Headers = list[tuple[bytes, bytes]]

# A key can go by any name, so an account is told by all headers but those that vary between one caller's requests.
_VARIES = re.compile(
    rb"^(?:content-|accept|sec-|x-stainless-|x-codex-|x-turnguard-|x-forwarded-|x-envoy-|x-b3-|x-datadog-|cf-)"
    rb"|^(?:user-agent|connection|transfer-encoding|upgrade|expect|date|baggage|forwarded|via|b3|openai-beta)$"
    rb"|trace|span|request.?id|correlation|idempotency|timestamp|retry|attempt|(?:session|thread|conversation).?id"
)
_NAMES_A_SECRET = re.compile(rb"auth|token|secret|api.?key|access")
_OWN_PREFIX = b"x-turnguard-"
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade host expect".split()
)


def header(headers: Headers, name: bytes) -> str:
    for key, value in headers:
        if key == name:
            return value.decode("latin-1")
    return ""


def as_mapping(headers: Headers) -> dict[str, str]:
    """A reply's headers, for `ApiError`. A reply that has no date is dated now, so that a stated time is a delay."""
    first_values = {name.decode("latin-1"): value.decode("latin-1") for name, value in reversed(headers)}
    return {"date": formatdate(usegmt=True)} | first_values


def without(headers: Headers, names: Collection[bytes]) -> Headers:
    return [(name, value) for name, value in headers if name not in names]


def without_own(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if not name.startswith(_OWN_PREFIX)]


def end_to_end(headers: Headers) -> Headers:
    return without(headers, _of_this_connection(headers))


def forwardable(headers: Headers, dropping: Collection[bytes] = ()) -> Headers:
    """A client's headers, as upstream is to get them."""
    unwanted = _of_this_connection(headers).union(dropping)
    return [
        (name, _decodable_offers(value) if name == b"accept-encoding" else value)
        for name, value in headers
        if name not in unwanted and not name.startswith(_OWN_PREFIX)
    ]


def _of_this_connection(headers: Headers) -> frozenset[bytes]:
    """The names that must not pass a proxy: the standard ones, and any that `Connection` lists."""
    names = _HOP_BY_HOP
    for name, value in headers:
        if name == b"connection" and value not in _HOP_BY_HOP:
            names = names.union(token.strip() for token in value.lower().split(b","))
    return names


def _decodable_offers(accepted: bytes) -> bytes:
    """An `Accept-Encoding` with only what the proxy can read."""
    offers = accepted.split(b",")
    known = [offer for offer in offers if offer.partition(b";")[0].strip().decode("latin-1") in DECODABLE]
    return b",".join(known).strip() or b"identity"


def with_retry_advice(headers: Headers, error: ApiError | None) -> Headers:
    """The SDKs retry every 429, though waiting does not refill a quota."""
    is_out_of_funds = error is not None and error.is_out_of_funds
    if is_out_of_funds and not header(headers, b"x-should-retry"):
        return [*headers, (b"x-should-retry", b"false")]
    return headers


def with_own_idempotency_key(headers: Headers, generation: int) -> Headers:
    """The client's key would fetch the reply that was given up. The new one is a UUID, which every server takes."""

    def varied(key: bytes) -> bytes:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{key.hex()} {generation}")).encode()

    return [(name, varied(value) if name.endswith(b"idempotency-key") else value) for name, value in headers]


def encoding_of(headers: Headers) -> str:
    return header(headers, b"content-encoding").lower().removeprefix("identity")


def account_of(headers: Headers, query: str) -> bytes:
    """A hash of whatever tells one caller's account from another's."""
    lines = sorted([name + b":" + value for name, value in headers if may_name_the_account(name)])
    # For so little text, SHA-256 costs several times as much, since OpenSSL sets it up anew each time.
    return hashlib.blake2s(b"\n".join([*lines, query.encode()])).digest()


@lru_cache(maxsize=1024)
def may_name_the_account(name: bytes) -> bool:
    return bool(_NAMES_A_SECRET.search(name)) or not _VARIES.search(name)
