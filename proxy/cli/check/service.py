"""The service that is checked: its address, its model and the user's key."""

from urllib.parse import parse_qsl, urlsplit

import click

from proxy.record.story import printable
from proxy.server.startup import StartError, reach_upstream

TOKEN_LIMIT = 2000
"""It bounds the cost of a model that rambles, and leaves room for reasoning."""

_LONGEST_TEXT = 300
# A local server takes any key, such as "x", and hiding that would garble every word.
_SHORTEST_SECRET = 6
_SIGNS_OF_AZURE = ("azure", "/openai", "api-version=")


class Service:
    def __init__(self, upstream: str, model: str, key: str = "", token_limit: int = TOKEN_LIMIT) -> None:
        self.upstream = upstream
        self.model = model
        self.key = key
        self.token_limit = token_limit
        try:
            # The proxy's own way to upstream, so that both sides trust the same CAs and take the same route.
            self.endpoint = reach_upstream(upstream)
        except StartError as error:
            raise click.ClickException(str(error)) from None

    @property
    def headers(self) -> dict[str, str]:
        """Azure's API with dated versions may take a key only as `api-key`."""
        if not self.key:
            return {}
        headers = {"authorization": f"Bearer {self.key}"}
        if any(sign in self.upstream.lower() for sign in _SIGNS_OF_AZURE):
            headers["api-key"] = self.key
        return headers

    def without_secrets(self, text: str) -> str:
        """Upstream's words may quote the key, or the query of its address."""
        query = parse_qsl(urlsplit(self.upstream).query)
        for secret in (self.key, *(value for _, value in query)):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[hidden]")
        return printable(text[:_LONGEST_TEXT])
