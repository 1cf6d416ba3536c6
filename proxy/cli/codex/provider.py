"""Moves the address of Codex's provider to the proxy. Its key, headers and sessions stay as they are."""

import os
import re
from dataclasses import replace

from proxy.cli.codex.app_server import CannotWrap, Table, app_server, as_toml
from proxy.cli.codex.invocation import Invocation
from proxy.cli.codex.login import follow_login
from proxy.cli.run_proxy import Address, RunProxy, exempt_loopback

_LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}
_CLOUDS = ("amazon-bedrock", "gcp")
_PROVIDER_KEYS = ("env_key", "experimental_bearer_token", "auth", "gateway_oauth")
_AZURE = re.compile(r"(?:openai|cognitiveservices|aoai)\.azure\.|azure-api\.|azurefd\.|windows\.net/openai", re.I)
_NOWHERE = "http://127.0.0.1:0"


def point_codex(codex: Invocation, chosen: Address | None, proxy: RunProxy) -> tuple[list[str], dict[str, str]]:
    """The command to run, and the variables to set. The upstream is the provider's own unless one was `chosen`."""
    if codex.values("--remote") or codex.values("--cloud"):
        raise CannotWrap("with --remote or --cloud, its turns are made elsewhere")
    environment = codex.environment(os.environ)
    variables = _accepted(codex, exempt_loopback(environment))
    # Codex prefers this variable, and trusts what it names beside the usual authorities.
    proxy.reach_upstream_as(environment, extra_ca=environment.get("CODEX_CA_CERTIFICATE"))
    selection = [f"model_provider={as_toml(_oss_provider(codex))}"] if codex.values("--oss") else []
    with app_server(codex, {}, *selection) as server:
        config = server.config()
        name = config.get("model_provider") or "openai"
        if name in _LOCAL_PORTS:
            return codex.command, variables | _point_local(codex, name, chosen, proxy)
        provider, login = _provider(config, name), None
        address = _given_address(provider, name, chosen)
        if provider.get("requires_openai_auth") and not any(map(provider.get, _PROVIDER_KEYS)):
            address, login = follow_login(codex, server, address, config.get("chatgpt_base_url") or "")
    if address is None:
        raise CannotWrap(f"the provider {name!r} has no base_url")
    # Codex knows Azure by its address or by this name, and compacts a history differently there.
    is_azure = name != "openai" and provider.get("name") != "OpenAI" and _AZURE.search(provider.get("base_url") or "")
    renamed = {"name": "Azure"} if is_azure else {}
    trial = renamed | {"base_url": _NOWHERE}
    with app_server(codex, variables, *selection, *_assignments(name, trial)) as server:
        if _provider(server.config(), name) != provider | trial:
            raise CannotWrap(f"a flag cannot move the provider {name!r}, as when an administrator has set its address")
    base_url = proxy.in_front_of(address, middleware=login.middleware if login else None) + "/v1"
    return codex.with_config(_assignments(name, renamed | {"base_url": base_url})), variables


def _accepted(codex: Invocation, variables: dict[str, str]) -> dict[str, str]:
    found = codex.environment({**os.environ, **variables})
    for name, value in variables.items():
        if found.get(name) != value:
            raise CannotWrap(f"{name} must be {value}, but `env` or the .env in CODEX_HOME overrides that")
    return variables


def _oss_provider(codex: Invocation) -> str:
    if names := codex.values("--local-provider"):
        return names[-1]
    with app_server(codex, {}, "model_provider=ollama") as server:  # so that it does not call a hosted provider
        if name := server.config().get("oss_provider"):
            return str(name)
    raise CannotWrap("--oss names no provider; add --local-provider")


def _provider(config: Table, name: str) -> Table:
    if name == "openai":
        return {"base_url": config.get("openai_base_url"), "requires_openai_auth": True}
    provider: Table = (config.get("model_providers") or {}).get(name) or {}
    is_fully_configured = provider.get("base_url") and provider.get("auth")
    is_a_clouds_own = name.startswith(_CLOUDS) and not is_fully_configured
    if provider.get("aws") or is_a_clouds_own:
        raise CannotWrap(f"the provider {name!r} makes its own address, or signs each request for it")
    return provider


def _given_address(provider: Table, name: str, chosen: Address | None) -> Address | None:
    """Like the environment, the user's own configuration beats an env file."""
    may_decide = not chosen or chosen.from_file
    if may_decide and (url := provider.get("base_url")):
        return Address(url, f"the base URL of Codex's provider {name!r}")
    return chosen


def _assignments(name: str, changes: dict[str, str]) -> list[str]:
    if name == "openai":
        return [f"openai_base_url={as_toml(changes['base_url'])}"]
    if "." in name:  # `-c` splits a key at every dot, even inside quotes
        return [f"model_providers={as_toml({name: changes})}"]
    return [f"model_providers.{name}.{key}={as_toml(value)}" for key, value in changes.items()]


def _point_local(codex: Invocation, name: str, chosen: Address | None, proxy: RunProxy) -> dict[str, str]:
    url, port = (codex.environment(os.environ).get(f"CODEX_OSS_{part}", "").strip() for part in ("BASE_URL", "PORT"))
    own = Address(url or f"http://localhost:{port or _LOCAL_PORTS[name]}/v1", "CODEX_OSS_BASE_URL")
    address = chosen if chosen and not chosen.from_file else own
    root = address.url.rstrip("/").removesuffix("/v1")
    # Codex also calls Ollama's routes outside `/v1`, so the proxy stands in front of the whole server, whose root is
    # the proxy's `/v1`. Codex finds that root by stripping every `/v1` from the end, and the dot stops it at ours.
    moved = f"{proxy.in_front_of(replace(address, url=root))}/v1/.{address.url.removeprefix(root).rstrip('/')}"
    return _accepted(codex, {"CODEX_OSS_BASE_URL": moved})
