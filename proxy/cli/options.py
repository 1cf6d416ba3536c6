"""Settings as flags, and one clear line for a bad one."""

import os
from collections.abc import Callable
from typing import TypeVar

import click
from pydantic import ByteSize, ValidationError
from pydantic_settings import BaseSettings

from proxy.settings import PREFIX, Settings

Command = TypeVar("Command", bound=Callable[..., object])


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

    def decorate(command: Command) -> Command:
        for name in reversed(names or list(Settings.model_fields)):
            field = Settings.model_fields[name]
            default = "" if field.default_factory or field.default is None else f"; default: {_as_typed(field.default)}"
            is_switch = field.annotation is bool
            command = click.option(
                _flag(name),
                metavar="[BOOL]" if is_switch else "VALUE",
                help=f"{field.description} [{PREFIX}{name.upper()}{default}]",
                callback=remember,
                expose_value=False,
                **({"is_flag": False, "flag_value": "true"} if is_switch else {}),  # type: ignore[arg-type]
            )(command)
        return command

    return decorate


class _CallersSettings(BaseSettings):
    """Agents read these from `.env` too. Overlooking them would send their key to the default upstream."""

    model_config = Settings.model_config | {"env_prefix": ""}

    openai_base_url: str = ""
    openai_api_base: str = ""


def load_settings(*, upstream_of_caller: bool = False) -> Settings:
    """Flags win over the environment, and that over `.env`."""
    flags, source = click.get_current_context().meta.get("flags", {}), ""
    try:
        settings = Settings(**flags)
        if upstream_of_caller and "upstream" not in settings.model_fields_set:
            caller = _CallersSettings()
            if url := caller.openai_base_url or caller.openai_api_base:
                base, mark, query = url.partition("?")
                source = "OPENAI_BASE_URL"
                # With `/responses` on its end, it is taken as it is, just as the caller would have taken it.
                return Settings(
                    **flags, upstream=f"{base.rstrip('/').removesuffix('/responses')}/responses{mark}{query}"
                )
    except ValidationError as error:
        raise click.ClickException(_first_problem(error, source)) from None
    except (UnicodeError, OSError) as error:
        raise click.ClickException(f".env cannot be read as UTF-8 text: {error}") from None
    return settings


def unknown_variables() -> list[str]:
    known = {PREFIX + name.upper() for name in Settings.model_fields}
    return sorted(name for name in os.environ if name.upper().startswith(PREFIX) and name.upper() not in known)


def _first_problem(error: ValidationError, source: str) -> str:
    problem = error.errors()[0]
    name, cause = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
    value = "" if name in ("upstream", "admin_token", "ledger") else f" {problem['input']!r}"  # these can hold secrets
    return f"bad value{value} for {source or f'{PREFIX}{name.upper()} ({_flag(name)})'}: {cause}"
