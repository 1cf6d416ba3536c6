"""Settings as flags, and one clear line for a bad one."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click
from pydantic import ByteSize, ValidationError

from proxy.cli import env_files
from proxy.settings import PREFIX, Settings

Command = TypeVar("Command", bound=Callable[..., object])

_MAY_HOLD_SECRETS = ("upstream", "admin_token", "ledger")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _as_typed(value: object) -> str:
    if isinstance(value, ByteSize):
        return value.human_readable().replace(".0", "")
    return ",".join(value) if isinstance(value, tuple) else str(value).lower()


def setting_flags(*names: str) -> Callable[[Command], Command]:
    """Give a command a flag for each of these settings, or for all. Values stay text for `Settings` to judge."""

    def remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
        if value is not None:
            context.meta.setdefault("flags", {})[option.name] = value

    def read_env_file(context: click.Context, _: click.Parameter, name: str | None) -> None:
        if name is not None:
            context.meta["env_file"] = env_files.read_named(name)

    def decorate(command: Command) -> Command:
        for name in reversed(names or list(Settings.model_fields)):
            field = Settings.model_fields[name]
            has_default = not field.default_factory and field.default not in (None, ())
            default = f"; default: {_as_typed(field.default)}" if has_default else ""
            is_switch = field.annotation is bool
            command = click.option(
                _flag(name),
                metavar="[BOOL]" if is_switch else "VALUE",
                help=f"{field.description} [{PREFIX}{name.upper()}{default}]",
                callback=remember,
                expose_value=False,
                **({"is_flag": False, "flag_value": "true"} if is_switch else {}),  # type: ignore[arg-type]
            )(command)
        return click.option(
            "--env-file",
            metavar="PATH",
            help="A file of NAME=value lines to take settings from. No file is read unless it is named.",
            callback=read_env_file,
            expose_value=False,
        )(command)

    return decorate


def settings_with(**overrides: str) -> Settings:
    """Flags win over the environment, and that over the env file."""
    typed: dict[str, Any] = settings_from_file() | _given_flags() | overrides
    return Settings(**typed)


def load_settings() -> Settings:
    """The settings, or one line that says what is wrong with them."""
    if named_file() is None:
        for name in env_files.peek(Path(".env")):
            if name.startswith(PREFIX):
                raise env_files.not_named(Path(".env"), name)
    try:
        return settings_with()
    except ValidationError as error:
        problem = error.errors()[0]
        name, typed = str(problem["loc"][0]), repr(problem["input"])
        # A URL with a password can also land in the wrong setting.
        value = "" if name in _MAY_HOLD_SECRETS or "@" in typed or "password" in typed.lower() else f" {typed}"
        raise click.ClickException(
            f"bad value{value} for {PREFIX}{name.upper()} ({_flag(name)}): {cause_of(error)}"
        ) from None


def cause_of(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ")


def named_file() -> dict[str, str] | None:
    """The variables in the file that `--env-file` names."""
    return click.get_current_context().meta.get("env_file")


def settings_from_file() -> dict[str, str]:
    """Those that neither a flag nor the environment overrides."""
    in_file, overridden = _settings_in(named_file() or {}), _settings_in(os.environ) | _given_flags()
    return {name: value for name, value in in_file.items() if name in Settings.model_fields.keys() - overridden}


def warnings_about(settings: Settings) -> Iterator[str]:
    """What is said at the start: each name that looks like a setting and is none, and a fire drill."""
    for name in sorted(_settings_in({**os.environ, **(named_file() or {})}).keys() - Settings.model_fields):
        yield f"{PREFIX + name.upper()!r} is not a setting, and is ignored; see turnguard --help"
    if settings.inject:
        yield f"FIRE DRILL: INJECT is set, so these faults will strike real turns: {', '.join(settings.inject)}"


def _settings_in(variables: Mapping[str, str]) -> dict[str, str]:
    return {name[len(PREFIX) :].lower(): value for name, value in variables.items() if name.upper().startswith(PREFIX)}


def _given_flags() -> dict[str, str]:
    return dict(click.get_current_context().meta.get("flags", {}))
