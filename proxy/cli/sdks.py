"""The variables from which OpenAI's SDKs, and the frameworks on top of them, take their address."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath

from proxy.cli import env_files
from proxy.cli.run_proxy import OPENAI_API, OUTBOUND_PROXIES, Address, BadAddress, RunProxy, exempt_loopback
from proxy.server.prefix import MAIN

BASE_URL, API_BASE, AZURE_ENDPOINT = "OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT"
_KEY = "OPENAI_API_KEY"
_PYTHON = re.compile(r"python[\d.]*|pytest|uvx?|poetry|pipx|.*\.py")


def point_sdks(
    command: Sequence[str],
    env_file: Mapping[str, str] | None,
    chosen: Address | None,
    proxy: RunProxy,
    say: Callable[[str], None],
) -> dict[str, str]:
    """The variables to set. Each leads where it led before, unless the user has `chosen` an upstream."""
    named = env_file or {}
    unnamed = {path: env_files.peek(path) for path in env_files.loaded_by(command)} if env_file is None else {}
    has_key = any(variables.get(_KEY) for variables in (os.environ, named, *unnamed.values()))
    targets = _targets(command, named, chosen, has_key)
    for path, loaded in unnamed.items():
        # Our variables would override the file's, while the command would still load the file's key.
        if _urls(_targets(command, loaded, chosen, has_key)) != _urls(targets):
            raise env_files.not_named(path, next(name for name, own in _own(loaded).items() if own.from_file))
    outbound = {
        name: url for each in unnamed.values() for name, url in each.items() if name.lower() in OUTBOUND_PROXIES
    }
    variables = exempt_loopback({**outbound, **named, **os.environ})
    # With several upstreams, none is at the root: a client that drops the path of its URL would send its key there.
    has_several_upstreams = len(set(_urls(targets).values())) > 1
    for name, address in targets.items():
        profile = name.lower() if has_several_upstreams else MAIN
        try:
            # Some callers add a path to Azure's endpoint with no slash of their own.
            suffix = "/" * _own(named)[name].url.endswith("/") if name == AZURE_ENDPOINT else "/v1"
            variables[name] = proxy.in_front_of(address, profile) + suffix
        except BadAddress as error:
            if name != AZURE_ENDPOINT:
                raise
            say(f"{error}; it is left as it is")  # often a template's placeholder, which the command never uses
    may_use_openais_sdks = has_key or API_BASE in targets
    if may_use_openais_sdks and BASE_URL not in targets:
        say(f"only what goes to {' or '.join(targets)} is guarded; export {BASE_URL} to guard OpenAI's own SDKs too")
    return variables


def _urls(targets: dict[str, Address]) -> dict[str, str]:
    return {name: address.url.rstrip("/") for name, address in targets.items()}


def _own(env_file: Mapping[str, str]) -> dict[str, Address]:
    """What the command would have read. As in the loaders of env files, the environment wins."""
    return {
        name: Address(url, name, from_file=variables is env_file)
        for variables in (env_file, os.environ)
        for name in (BASE_URL, API_BASE, AZURE_ENDPOINT)
        if (url := variables.get(name, "").strip())
    }


def _targets(
    command: Sequence[str], env_file: Mapping[str, str], chosen: Address | None, has_key: bool
) -> dict[str, Address]:
    """Which variables to set, and the upstream behind each."""
    own = _own(env_file)
    is_overridden = chosen and chosen.from_file and not all(address.from_file for address in own.values())
    if is_overridden:
        chosen = None
    if azure := own.get(AZURE_ENDPOINT):
        # Node's `AzureOpenAI` throws at OPENAI_BASE_URL or sends its key there, and LangChain's refuses
        # OPENAI_API_BASE. So neither may appear where the command had none. Python's never reads OPENAI_BASE_URL.
        names = [name for name, address in own.items() if azure.from_file or not address.from_file]
        is_python = _PYTHON.fullmatch(PurePath(command[0]).name)
        may_use_openai_too = has_key and (BASE_URL in own or API_BASE not in own)
        if is_python and may_use_openai_too:
            names.append(BASE_URL)
    elif own.keys() == {API_BASE} and not chosen:
        # With no OPENAI_BASE_URL, OpenAI's SDKs go to OpenAI and LiteLLM goes to OPENAI_API_BASE. No value suits both.
        names = [API_BASE]
    else:
        names = [BASE_URL, API_BASE]
    return {name: chosen or own.get(name) or own.get(BASE_URL) or OPENAI_API for name in names}
