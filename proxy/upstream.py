"""The HTTP client for the API behind the proxy: header rules, encodings, and what can go wrong."""

import gzip
import io
import sys
import urllib.request
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Collection
from urllib.parse import urlsplit

import aiohttp
import httpx
import yarl
from httpx_aiohttp import AiohttpTransport
from multidict import CIMultiDict

from proxy.wire.codec import Buffer
from proxy.wire.errors import ApiError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Headers = list[tuple[bytes, bytes]]
Body = Buffer | AsyncIterable[bytes]

CONNECT_SECONDS = 10
# Up to this size, a body is read or written in one step of the event loop.
SMALL_BODY_BYTES = 256 * 1024
_MAX_HEADER_BYTES = 64 * 1024
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade host expect".split()
)
_OPENERS: dict[str, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    "gzip": lambda packed: gzip.GzipFile(fileobj=packed),
    "zstd": zstd.ZstdFile,
}
_DECOMPRESSORS: dict[str, Callable[[], "zlib._Decompress | zstd.ZstdDecompressor"]] = {
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "deflate": zlib.decompressobj,
    "zstd": zstd.ZstdDecompressor,
}
_CORRUPT = (OSError, EOFError, zlib.error, zstd.ZstdError)


class UpstreamError(Exception):
    """Its text names the cause, and is fit for the client to read."""


class Unreachable(UpstreamError):
    """The request never left."""


class Cut(UpstreamError):
    """The connection failed after the request had left."""


class TooLarge(Exception):
    """A body is past its limit."""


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
    """Names must be in lower case."""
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
    known = [offer for offer in offers if offer.partition(b";")[0].strip().decode("latin-1") in _DECOMPRESSORS]
    return b",".join(known).strip() or b"identity"


def with_retry_advice(headers: Headers, error: ApiError | None) -> Headers:
    """The SDKs retry every 429, though waiting does not refill a quota."""
    if error and error.status == 429 and error.is_out_of_funds and not header(headers, b"x-should-retry"):
        return [*headers, (b"x-should-retry", b"false")]
    return headers


def encoding_of(headers: Headers) -> str:
    return header(headers, b"content-encoding").lower().removeprefix("identity")


def unpack(body: Buffer, encoding: str, limit: int) -> Buffer:
    """A request body without its encoding. One that cannot be decoded is left for upstream to judge."""
    if encoding not in _OPENERS:
        return body
    try:
        with _OPENERS[encoding](io.BytesIO(body)) as file:
            # Seeking measures the body without keeping it, so a bomb takes no memory.
            if file.seek(limit + 1) > limit:
                raise TooLarge
            file.seek(0)
            return file.read()
    except _CORRUPT:
        return body


class Inflater:
    """Decodes a reply as it arrives."""

    def __init__(self, encoding: str, limit: int) -> None:
        self._new = _DECOMPRESSORS[encoding]
        self._decompressor = self._new()
        self._limit = limit

    @classmethod
    def of(cls, encoding: str, limit: int) -> "Inflater | None":
        return cls(encoding, limit) if encoding in _DECOMPRESSORS else None

    def feed(self, packed: bytes) -> bytes:
        plain = b""
        while packed:
            try:
                plain += self._decompressor.decompress(packed, self._limit + 1 - len(plain))
            except _CORRUPT as error:
                raise Cut("upstream's reply could not be decompressed") from error
            if len(plain) > self._limit:
                raise TooLarge
            packed = self._decompressor.unused_data
            if self._decompressor.eof:
                self._decompressor = self._new()
        return plain


class _VerbatimRequest(httpx.Request):
    """httpx would normalise the URL and fold repeated headers. These are the types that aiohttp takes as they are."""

    def __init__(self, method: str, url: str, headers: Headers, body: Body) -> None:
        self.method = method
        self.url = yarl.URL(url, encoded=True)  # type: ignore[assignment]
        pairs = [(name.decode("latin-1"), value.decode(errors="replace")) for name, value in headers]
        self.headers = CIMultiDict(pairs)  # type: ignore[assignment]
        self.extensions = {"timeout": {"connect": CONNECT_SECONDS}}
        if isinstance(body, Buffer) and len(body) <= SMALL_BODY_BYTES:
            self._content = bytes(body)
        else:
            self.stream = _slices(body) if isinstance(body, Buffer) else body  # type: ignore[assignment]


async def _slices(body: Buffer) -> AsyncIterator[memoryview]:
    """Written whole, a large body would be copied and encrypted in one step of the event loop."""
    view = memoryview(body)
    for start in range(0, len(view), SMALL_BODY_BYTES):
        yield view[start : start + SMALL_BODY_BYTES]


class Upstream:
    """The transport is used without an `AsyncClient`, so there is no cookie jar and no redirect."""

    def __init__(self, base_url: str) -> None:
        url = urlsplit(base_url)
        self.host = url.netloc
        self._base, _, self._query = base_url.partition("?")
        self._tls = httpx.create_ssl_context()  # reads SSL_CERT_FILE
        proxy = _proxy_from_environment(url.scheme, url.netloc)
        self._transport = AiohttpTransport(verify=self._tls, proxy=proxy, client=self._session)

    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=_MAX_HEADER_BYTES,
        )

    async def send(self, method: str, path: str, query: str, headers: Headers, body: Body) -> httpx.Response:
        """Returns when the reply's headers have come."""
        request = _VerbatimRequest(method, self._url(path, query), headers, body)
        try:
            return await self._transport.handle_async_request(request)
        except (httpx.HTTPError, aiohttp.ClientError) as error:
            raise self._named(error.__cause__ if isinstance(error, httpx.HTTPError) else error) from error

    async def read(self, reply: httpx.Response, take: Callable[[bytes], Awaitable[None] | None]) -> None:
        """Hand each piece of the body to `take`, which may return something to wait for before the next."""
        assert isinstance(reply.stream, httpx.AsyncByteStream)
        try:
            async for chunk in reply.stream:
                if (room := take(chunk)) is not None:
                    await room
        except (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise Cut(f"the connection to {self.host} broke before the reply had ended") from error
        finally:
            await reply.stream.aclose()

    async def close(self) -> None:
        await self._transport.aclose()

    def _url(self, path: str, query: str) -> str:
        """A query in UPSTREAM, such as Azure's `api-version`, supplies what the request's own lacks."""
        if self._query:
            given = {pair.partition("=")[0] for pair in query.split("&")}
            defaults = [pair for pair in self._query.split("&") if pair.partition("=")[0] not in given]
            query = "&".join(filter(None, [query, *defaults]))
        return self._base + path + (f"?{query}" if query else "")

    def _named(self, error: BaseException | None) -> UpstreamError:
        # aiohttp's own text is used only where it cannot hold the URL, whose query may be secret.
        if isinstance(error, aiohttp.ClientConnectorError):
            return Unreachable(f"cannot reach upstream {self.host}: {error}")
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return Unreachable(f"cannot reach upstream {self.host}: no connection within {CONNECT_SECONDS} s")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return Unreachable(f"cannot reach upstream {self.host}: the outbound proxy answered {error.status}")
        return Cut(f"the connection to {self.host} failed before a reply came ({type(error).__name__})")


def _proxy_from_environment(scheme: str, host: str) -> httpx.Proxy | None:
    address = urllib.request.getproxies().get(scheme)
    if not address or urllib.request.proxy_bypass(host):
        return None
    return httpx.Proxy(address if "://" in address else f"http://{address}")
