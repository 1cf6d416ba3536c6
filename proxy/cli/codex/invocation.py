"""A command line that starts Codex, read as Codex reads it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple, Self

_CODEX = re.compile(r"codex(?:\.js|@.*|-(?:x86_64|aarch64)-.*)?")
_LAUNCHERS = {"npx", "npm", "bunx", "bun", "pnpx", "pnpm", "yarn", "node", "env", "timeout", "nice", "nohup", "time"}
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
    def __init__(self, command: Sequence[str], position: int, environment: Mapping[str, str]) -> None:
        self.command = list(command)
        self.program = self.command[: position + 1]
        """Codex, behind its launchers."""
        self.environment = _as_env_leaves_it(environment, self.program)
        self._arguments = list(_arguments(command, position + 1))

    @classmethod
    def of(cls, command: Sequence[str], environment: Mapping[str, str]) -> Self | None:
        """None if the command does not start Codex."""
        names = [PurePath(word).name for word in command]
        for position in range(len(names) if names[0] in _LAUNCHERS else 1):
            if _CODEX.fullmatch(names[position]) and "=" not in command[position]:
                return cls(command, position, environment)
        return None

    def values(self, flag: str) -> list[str]:
        return [argument.value for argument in self._arguments if argument.flag == flag]

    @property
    def is_interactive(self) -> bool:
        return self.values("")[:1] not in (["exec"], ["e"], ["review"])

    def with_config(self, assignment: str) -> list[str]:
        """The last `-c` wins, before or after any subcommand, so this one goes behind the user's."""
        ends = [argument.end for argument in self._arguments if argument.flag == "--config"]
        position = max(ends, default=len(self.program))
        return [*self.command[:position], "-c", assignment, *self.command[position:]]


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
