"""Codex ignores OPENAI_BASE_URL without a word, so it is given a provider of its own on the command line."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

_CODEX = re.compile(r"codex(?:\.js|@.*)?")
_LAUNCHERS = {"npx", "bunx", "pnpx", "pnpm", "yarn", "node", "env", "timeout", "nice", "nohup", "time"}


def through_proxy(command: Sequence[str], base_url: str, environment: Mapping[str, str]) -> list[str]:
    """The command, with the provider's settings if it starts Codex."""
    names = [PurePath(word).name for word in command]
    candidates = range(len(names) if names[0] in _LAUNCHERS else 1)
    codex = next((position for position in candidates if _CODEX.fullmatch(names[position])), None)
    if codex is None:
        return list(command)
    key = next((name for name in ("CODEX_API_KEY", "OPENAI_API_KEY") if environment.get(name)), None)
    credentials = f'env_key="{key}"' if key else "requires_openai_auth=true"
    provider = f'{{name="Turnguard",base_url="{base_url}",wire_api="responses",{credentials}}}'
    settings = ["-c", 'model_provider="turnguard"', "-c", f"model_providers.turnguard={provider}"]
    return [*command[: codex + 1], *settings, *command[codex + 1 :]]
