"""Codex's configuration and login, as far as they decide where its requests go."""

import json
import subprocess
import tomllib
from functools import reduce
from pathlib import Path
from typing import Any

from proxy.cli.codex.invocation import Invocation

Table = dict[str, Any]

_SYSTEM_FOLDER = Path("/etc/codex")
_STATUS_SECONDS = 30


class UnknownAddress(Exception):
    """Its text says why the proxy cannot stand in front of Codex."""


def read_config(codex: Invocation) -> Table:
    """A project's `.codex/config.toml` is not among the layers: Codex lets it name no provider and no address."""
    home = _home(codex)
    files = [_SYSTEM_FOLDER / "config.toml"]
    if not codex.values("--ignore-user-config"):
        files += [home / "config.toml", *(home / f"{name}.config.toml" for name in codex.values("--profile")[-1:])]
    layers = [*map(_read, files), _from_flags(codex.values("--config")), _read(_SYSTEM_FOLDER / "managed_config.toml")]
    config = reduce(_merged, layers)
    # Older versions keep their profiles inside the one file.
    profile = [config.get("profile"), *codex.values("--profile")][-1]
    return _merged(config, table_at(config, "profiles", str(profile)))


def table_at(table: Table, *path: str) -> Table:
    for key in path:
        inner = table.get(key)
        table = inner if isinstance(inner, dict) else {}
    return table


def uses_chatgpt_login(codex: Invocation, config: Table) -> bool:
    """OPENAI_API_KEY in the environment has no say in this."""
    if codex.environment.get("CODEX_API_KEY", "").strip() and not codex.is_interactive:
        return False
    if codex.environment.get("CODEX_ACCESS_TOKEN", "").strip():
        return True
    store = config.get("cli_auth_credentials_store", "file")
    if store != "file":
        return _reports_chatgpt_login(codex, store)
    try:
        saved = json.loads((_home(codex) / "auth.json").read_bytes())
        mode = saved.get("auth_mode") or ("apikey" if saved.get("OPENAI_API_KEY") else "chatgpt")
    except (OSError, ValueError, AttributeError):
        return False
    return "apikey" not in str(mode).lower()


def _reports_chatgpt_login(codex: Invocation, store: object) -> bool:
    """Only Codex can read its keyring."""
    command = [*codex.program, "-c", f"cli_auth_credentials_store={store}", "login", "status"]
    try:
        status = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_STATUS_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        raise UnknownAddress("`codex login status` gave no answer") from None
    return status.returncode == 0 and b"API key" not in status.stdout + status.stderr


def _home(codex: Invocation) -> Path:
    return Path(codex.environment.get("CODEX_HOME") or Path(codex.environment.get("HOME") or Path.home(), ".codex"))


def _read(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise UnknownAddress(f"{path} cannot be read: {error}") from None


def _from_flags(assignments: list[str]) -> Table:
    """Among flags, a table replaces an earlier one. It is merged only with what the files have."""
    layer: Table = {}
    for assignment in assignments:
        path, _, text = assignment.partition("=")
        *parents, key = path.strip().split(".")
        table = layer
        for parent in parents:
            table[parent] = table_at(table, parent)
            table = table[parent]
        try:
            table[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            table[key] = text.strip().strip("\"'")
    return layer


def _merged(under: Table, over: Table) -> Table:
    return under | {
        key: _merged(table_at(under, key), value) if isinstance(value, dict) else value for key, value in over.items()
    }
