"""Settings as flags, and one clear line for a bad one."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from pydantic import ByteSize, ValidationError

from proxy.cli import env_files
from proxy.settings import PREFIX, Settings

Decorated = TypeVar("Decorated", bound=Callable[..., object])

_MAY_HOLD_SECRETS = ("upstream", "admin_token", "ledger")
_COMMON = ("upstream", "port", "mode", "max_wait_seconds", "may_drop", "inject")
# What a value looks like, by the last word of its setting's name.
_PLACEHOLDERS = {
    "upstream": "URL",
    "host": "ADDRESS",
    "seconds": "SECONDS",
    "days": "DAYS",
    "bytes": "SIZE",
    "models": "PATTERN,...",
    "drop": "NAME,...",
    "inject": "FAULT,...",
    "ledger": "FILE|URL",
    "capture": "FOLDER",
}


class Command(click.Command):
    """Its help has its own options first, then the settings that most people need, and then the rest."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": [], "Common settings": [], "More settings": []}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                sections[_section_of(option)].append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=24)


class Group(Command, click.Group):
    """Its help lists the commands ahead of the settings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        super().format_options(ctx, formatter)


def _section_of(option: click.Parameter) -> str:
    if not isinstance(option, _SettingFlag):
        return "Options"
    return "Common settings" if option.name in _COMMON else "More settings"


class _SettingFlag(click.Option):
    """Its value stays text, for `Settings` to judge."""

    def __init__(self, declarations: Sequence[str], setting: str) -> None:
        field = Settings.model_fields[setting]
        has_default = not field.default_factory and field.default not in (None, ())
        default = f"; default: {_as_typed(field.default)}" if has_default else ""
        as_switch: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if field.annotation is bool else {}
        super().__init__(
            declarations,
            metavar=_placeholder(setting, field.annotation),
            help=f"{field.description} [{PREFIX}{setting.upper()}{default}]",
            callback=_remember_flag,
            expose_value=False,
            **as_switch,
        )


def setting_flags(*names: str) -> Callable[[Decorated], Decorated]:
    """Give a command `--env-file`, and a flag for each of these settings, or for all."""

    def decorate(command: Decorated) -> Decorated:
        for name in reversed(names or list(Settings.model_fields)):
            command = click.option(_flag(name), cls=_SettingFlag, setting=name)(command)
        return click.option(
            "--env-file",
            metavar="PATH",
            help="A file of NAME=value lines to take settings from. No file is read unless it is named.",
            callback=_read_env_file,
            expose_value=False,
        )(command)

    return decorate


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _placeholder(name: str, annotation: object) -> str:
    if get_origin(annotation) is Literal:
        return "|".join(get_args(annotation))
    if annotation is bool:
        return "[true|false]"
    if annotation is int:
        return "NUMBER"
    return _PLACEHOLDERS.get(name.rpartition("_")[2], "TEXT")


def _as_typed(value: object) -> str:
    if isinstance(value, ByteSize):
        return value.human_readable().replace(".0", "")
    return ",".join(value) if isinstance(value, tuple) else str(value).lower()


def _remember_flag(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta.setdefault("flags", {})[option.name] = value


def _read_env_file(context: click.Context, _: click.Parameter, name: str | None) -> None:
    if name is not None:
        context.meta["env_file"] = env_files.read_named(name)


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
        may_be_secret = name in _MAY_HOLD_SECRETS or "@" in typed or "password" in typed.lower()
        value = "" if may_be_secret else f" {typed}"
        raise click.ClickException(
            f"bad value{value} for {PREFIX}{name.upper()} ({_flag(name)}): {cause_of(error)}"
        ) from None


def cause_of(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ")


def named_file() -> dict[str, str] | None:
    """The variables in the file that `--env-file` names."""
    return click.get_current_context().meta.get("env_file")


def settings_from_file() -> dict[str, str]:
    """The file's settings that neither a flag nor the environment overrides."""
    in_file, overridden = _settings_in(named_file() or {}), _settings_in(os.environ) | _given_flags()
    return {name: value for name, value in in_file.items() if name in Settings.model_fields.keys() - overridden}


def warnings_about(settings: Settings) -> Iterator[str]:
    """What is said at the start: each name that looks like a setting and is none, a capture, and a drill."""
    for name in sorted(_settings_in({**os.environ, **(named_file() or {})}).keys() - Settings.model_fields):
        if not name.startswith("profile"):  # a misspelt profile stops the start instead
            yield f"{PREFIX + name.upper()!r} is not a setting, and is ignored; see turnguard --help"
    if settings.capture:
        yield f"CAPTURE is set, so the prompts and outputs of problem turns are being kept in {settings.capture}"
    if settings.inject:
        yield f"FIRE DRILL: INJECT is set, so these faults will strike real turns: {', '.join(settings.inject)}"


def _settings_in(variables: Mapping[str, str]) -> dict[str, str]:
    return {name[len(PREFIX) :].lower(): value for name, value in variables.items() if name.upper().startswith(PREFIX)}


def _given_flags() -> dict[str, str]:
    return dict(click.get_current_context().meta.get("flags", {}))
