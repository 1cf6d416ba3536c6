"""Where a login of OpenAI's sends Codex: to a workspace's region, to the government's host, or to the usual one."""

from urllib.parse import urlsplit

from proxy.cli.codex.app_server import AppServer, CannotWrap
from proxy.cli.codex.invocation import Invocation
from proxy.cli.codex.routing import Login
from proxy.cli.run_proxy import OPENAI_API, Address

_GOVERNMENT_API = Address("https://gov.api.openai.com/v1", "the default")


def follow_login(
    codex: Invocation, server: AppServer, given: Address | None, chatgpt_url: str
) -> tuple[Address, Login | None]:
    """The upstream, and the login that it is for if another login would lead elsewhere."""
    if codex.api_key:
        return _for_key(codex.api_key, given)
    elsewhere = given if given and _origin(given.url) != _origin(chatgpt_url) else None
    try:
        answer = server.ask("account/read")
    except CannotWrap:
        if elsewhere:
            return elsewhere, None
        raise
    if routing := answer.get("workspaceRouting"):
        region = _origin(routing["backendOrigin"])
        if elsewhere and _origin(elsewhere.url) != region:
            return elsewhere, None
        path = urlsplit(given.url)._replace(scheme="", netloc="").geturl() if given else "/backend-api/codex"
        login = Login(account=routing["chatgptAccountId"], routing=routing["accountRoutingOverride"])
        return Address(region + path, "the ChatGPT workspace"), login
    if given:
        return given, None
    if not answer.get("account"):
        raise CannotWrap("it is not logged in, and its login decides its address")
    has_a_key = answer["account"]["type"] == "apiKey"
    if has_a_key and (key := server.ask("getAuthStatus", includeToken=True).get("authToken")):
        return _for_key(key, None)
    raise CannotWrap("it does not say which address its login has")


def _for_key(key: str, given: Address | None) -> tuple[Address, Login | None]:
    login = Login.of_key(key)
    if given:
        return given, None
    return (_GOVERNMENT_API if login.is_government else OPENAI_API), login


def _origin(url: str) -> str:
    parts = urlsplit(url.lower())
    return f"{parts.scheme}://{parts.netloc.removesuffix(':443')}"
