"""Asks Codex itself, through `codex app-server`, for its configuration and its login."""

import json
import os
import re
import signal
import subprocess
import threading
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from proxy.cli.codex.invocation import Invocation

Table = dict[str, Any]

_ANSWER_SECONDS = 30
_DECIDES_THE_ADDRESS = re.compile(r"provider|base_url|auth|login|workspace_id")
_SECRETS = ("experimental_bearer_token", "http_headers", "query_params")


class CannotWrap(Exception):
    """Its text says why the proxy cannot stand in front of Codex."""


class AppServer:
    def __init__(self, codex: Invocation, process: subprocess.Popen[bytes]) -> None:
        self._codex = codex
        self._process = process

    def ask(self, method: str, **params: object) -> Table:
        self.send({"id": method, "method": method, "params": params})
        for line in self._process.stdout or ():
            with suppress(ValueError, KeyError, TypeError):  # a notification, or a launcher's own output
                reply = json.loads(line)
                if reply["id"] == method:
                    if "error" in reply:
                        raise CannotWrap(f"`codex app-server` refused {method}: {reply['error']['message']}")
                    return dict(reply["result"])
        raise CannotWrap(f"`codex app-server` gave no answer to {method}")

    def send(self, message: Table) -> None:
        with suppress(OSError):  # then no answer comes, and `ask` says so
            if self._process.stdin:
                os.write(self._process.stdin.fileno(), json.dumps(message).encode() + b"\n")

    def config(self) -> Table:
        """All layers together: files, flags, and what an administrator requires."""
        answer = self.ask("config/read")
        config: Table = answer["config"]
        if self._codex.values("--ignore-user-config"):
            for key, origin in answer["origins"].items():
                table = key.partition(".")[0]
                is_in_use = table != "model_providers" or f".{config.get('model_provider')}." in key
                decides_the_address = is_in_use and _DECIDES_THE_ADDRESS.search(table)
                if origin["name"]["type"] == "user" and decides_the_address:
                    raise CannotWrap(f"`codex app-server` has no --ignore-user-config, and config.toml sets {key}")
        return config


@contextmanager
def app_server(codex: Invocation, variables: Mapping[str, str], *assignments: str) -> Iterator[AppServer]:
    """It has the settings that the command has, and then these."""
    settings = [*_profile(codex), *codex.values("--config"), *assignments]
    if codex.api_key:  # the command will not use the saved login, so this must not send it anywhere either
        settings.append("cli_auth_credentials_store=ephemeral")
    process = subprocess.Popen(
        [*codex.program, "app-server", *(f"--config={setting}" for setting in settings)],
        env={**os.environ, **variables},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # so that it can be killed together with its launchers
    )
    timer = threading.Timer(_ANSWER_SECONDS, os.killpg, (process.pid, signal.SIGKILL))
    timer.start()
    try:
        with process:  # it ends by itself once its input is closed, and may be saving a renewed login until then
            server = AppServer(codex, process)
            server.ask("initialize", clientInfo={"name": "turnguard", "version": "1"})
            server.send({"method": "initialized"})
            yield server
    finally:
        timer.cancel()


def _profile(codex: Invocation) -> list[str]:
    """`codex app-server` takes no --profile, so it is given the profile's settings as flags."""
    if not codex.values("--profile") or codex.values("--ignore-user-config"):
        return []
    path = codex.home / f"{codex.values('--profile')[-1]}.config.toml"
    try:
        profile = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CannotWrap(f"{path} cannot be read: {error}") from None
    return [f"{key}={as_toml(value)}" for key, value in profile.items() if _DECIDES_THE_ADDRESS.search(key)]


def as_toml(value: object, secret: bool = False) -> str:
    """For a command line, which other users can read, so a secret is replaced."""
    if isinstance(value, dict):
        pairs = (f"{as_toml(key)}={as_toml(each, secret or key in _SECRETS)}" for key, each in value.items())
        return "{" + ",".join(pairs) + "}"
    return json.dumps("hidden" if secret else value, ensure_ascii=False)
