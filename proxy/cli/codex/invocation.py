"""A command line that starts Codex, read as Codex reads it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path, PurePath
from typing import NamedTuple, Self

from dotenv import dotenv_values

_CODEX = re.compile(r"codex(?:\.js|@.*|-(?:x86_64|aarch64)-.*)?")
_LAUNCHERS = {"npx", "npm", "bunx", "bun", "pnpx", "pnpm", "yarn", "node", "env", "timeout", "nice", "nohup", "time"}
# An option, a variable, a duration, or a subcommand that runs a package.
_LAUNCHERS_ARGUMENT = re.compile(r"-.*|\w+=.*|[A-Z_\d]+|[\d.]+[smhd]?|exec|dlx|x", re.DOTALL)
_SHORT_FLAGS = {"-c": "--config", "-p": "--profile", "-m": "--model", "-C": "--cd", "-s": "--sandbox", "-i": "--image"}
_FLAGS_WITH_A_VALUE = {*_SHORT_FLAGS.values(), "--local-provider", "--enable", "--disable", "--add-dir", "--env"}
_FLAGS_WITH_A_VALUE |= {"-a", "--ask-for-approval", "--remote", "--remote-auth-token-env"}


class _Argument(NamedTuple):
    flag: str
    """Empty for a subcommand or a prompt."""
    value: str
    end: int
    """The position in the command that follows it."""


class Invocation:
    def __init__(self, command: Sequence[str], position: int) -> None:
        self.command = list(command)
        self.program = self.command[: position + 1]
        """Codex, behind its launchers."""
        self._arguments = list(_arguments(command, position + 1))

    @classmethod
    def of(cls, command: Sequence[str]) -> Self | None:
        """None if the command does not start Codex, as `npm install @openai/codex` does not."""
        for position, (before, word) in enumerate(pairwise(["", *command])):
            name, is_a_value = PurePath(word).name, before in ("-u", "--unset", "-p", "--package")
            is_a_program = "=" not in word and not is_a_value
            if is_a_program and _CODEX.fullmatch(name):
                return cls(command, position)
            is_for_a_launcher = position and (is_a_value or _LAUNCHERS_ARGUMENT.fullmatch(word))
            if name not in _LAUNCHERS and not is_for_a_launcher:
                break
        return None

    def values(self, flag: str) -> list[str]:
        return [argument.value for argument in self._arguments if argument.flag == flag]

    @property
    def home(self) -> Path:
        variables = _as_env_leaves_it(os.environ, self.program)
        return Path(variables.get("CODEX_HOME") or Path(variables.get("HOME") or Path.home(), ".codex"))

    @property
    def api_key(self) -> str:
        """Only these subcommands take a key from the environment, so `codex app-server` cannot tell of it."""
        takes_one = self.values("")[:1] in (["exec"], ["e"], ["review"])
        return self.environment(os.environ).get("CODEX_API_KEY", "").strip() if takes_one else ""

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        """What Codex finds when it is given this one. Its own .env wins, but may not set Codex's own variables."""
        variables = _as_env_leaves_it(given, self.program)
        with suppress(OSError, UnicodeError):
            loaded = dotenv_values(self.home / ".env", encoding="utf-8-sig").items()
            variables |= {name: value for name, value in loaded if value is not None and not name.startswith("CODEX_")}
        return variables

    def with_config(self, assignments: list[str]) -> list[str]:
        """The last `-c` wins, before or after any subcommand, so these go behind the user's."""
        ends = [argument.end for argument in self._arguments if argument.flag == "--config"]
        position = max(ends, default=len(self.program))
        flags = [word for assignment in assignments for word in ("-c", assignment)]
        return [*self.command[:position], *flags, *self.command[position:]]


def _arguments(command: Sequence[str], start: int) -> Iterator[_Argument]:
    words = enumerate(command[start:], start + 1)
    for end, word in words:
        if word == "--":
            return
        if word.startswith("--"):
            flag, _, value = word.partition("=")
        elif word.startswith("-"):
            flag, value = _SHORT_FLAGS.get(word[:2], word[:2]), word[2:].removeprefix("=")
        else:
            flag, value = "", word
        if flag in _FLAGS_WITH_A_VALUE and not value:
            end, value = next(words, (end, ""))
        yield _Argument(flag, value, end)


def _as_env_leaves_it(environment: Mapping[str, str], program: Sequence[str]) -> dict[str, str]:
    """`env CODEX_HOME=… codex` decides which provider and which login Codex finds."""
    changed = dict(environment)
    if "env" in (PurePath(word).name for word in program):
        for before, word in pairwise(program):
            name, assigns, value = word.partition("=")
            if word in ("-i", "--ignore-environment"):
                changed.clear()
            elif before in ("-u", "--unset"):
                changed.pop(word, None)
            elif assigns and name.isidentifier():
                changed[name] = value
    return changed
