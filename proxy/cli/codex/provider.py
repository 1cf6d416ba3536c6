"""Moves the address of Codex's provider to the proxy. Its name, key, headers and sessions stay as they are."""

import json
from dataclasses import replace
from urllib.parse import urljoin

from proxy.cli.codex.config import Table, UnknownAddress, read_config, table_at, uses_chatgpt_login
from proxy.cli.codex.invocation import Invocation
from proxy.cli.proxies import OPENAI_API, Address, Proxies

_LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}
_PROVIDER_KEYS = ("env_key", "experimental_bearer_token", "auth")


def point_codex(codex: Invocation, chosen: Address | None, proxies: Proxies) -> tuple[list[str], dict[str, str]]:
    """The command to run, and the variables to set. The upstream is the provider's own unless one was `chosen`."""
    config = read_config(codex)
    name = _provider_name(codex, config)
    if name in _LOCAL_PORTS:
        return codex.command, {"CODEX_OSS_BASE_URL": _local_proxy(codex, name, chosen, proxies)}
    provider = {"base_url": config.get("openai_base_url")} if name == "openai" else _custom_provider(config, name)
    own = Address(str(url), f"the base URL of Codex's provider {name!r}") if (url := provider.get("base_url")) else None
    address = _preferred(chosen, own) or _default_address(codex, config, provider)
    base_url = json.dumps(f"{proxies.in_front_of(address)}/v1")
    if name == "openai":
        return codex.with_config(f"openai_base_url={base_url}"), {}
    if "." in name:  # `-c` splits a key at every dot, even inside quotes
        return codex.with_config(f"model_providers={{{json.dumps(name)}={{base_url={base_url}}}}}"), {}
    return codex.with_config(f"model_providers.{name}.base_url={base_url}"), {}


def _provider_name(codex: Invocation, config: Table) -> str:
    if not codex.values("--oss"):
        return str(config.get("model_provider", "openai"))
    if name := [config.get("oss_provider"), *codex.values("--local-provider")][-1]:
        return str(name)
    raise UnknownAddress("--oss names no provider; add --local-provider")


def _custom_provider(config: Table, name: str) -> Table:
    provider = table_at(config, "model_providers", name)
    if "aws" in provider or (name.startswith("amazon-bedrock") and not provider.keys() >= {"base_url", "auth"}):
        raise UnknownAddress(f"the provider {name!r} signs each request for its own host")
    if not provider:
        raise UnknownAddress(f"the provider {name!r} is not in its configuration files")
    return provider


def _preferred(chosen: Address | None, own: Address | None) -> Address | None:
    """Like the environment, the user's own configuration beats an env file."""
    return own if own and chosen and chosen.from_file else chosen or own


def _default_address(codex: Invocation, config: Table, provider: Table) -> Address:
    if any(key in provider for key in _PROVIDER_KEYS) or not uses_chatgpt_login(codex, config):
        return OPENAI_API
    site = str(config.get("chatgpt_base_url", "https://chatgpt.com"))
    return Address(urljoin(site, "/backend-api/codex"), "Codex's chatgpt_base_url")


def _local_proxy(codex: Invocation, name: str, chosen: Address | None, proxies: Proxies) -> str:
    url, port = (codex.environment.get(f"CODEX_OSS_{part}", "").strip() for part in ("BASE_URL", "PORT"))
    usual = f"http://localhost:{port or _LOCAL_PORTS[name]}/v1"
    own = Address(url or usual, "CODEX_OSS_BASE_URL")
    address = _preferred(chosen, own) or own
    root = address.url.rstrip("/").removesuffix("/v1")
    # Codex also calls Ollama's routes outside `/v1`, so the proxy stands in front of the whole server, whose root is
    # the proxy's `/v1`. Codex finds that root by stripping every `/v1` from the end, and the dot stops it at ours.
    return f"{proxies.in_front_of(replace(address, url=root))}/v1/.{address.url.removeprefix(root).rstrip('/')}"
