"""Settings as flags, and one clear line for a bad one."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click
from pydantic import ByteSize, ValidationError
from pydantic_settings import DotEnvSettingsSource, EnvSettingsSource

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


def settings_with(**overrides: str) -> Settings:
    """Flags win over the environment, and that over `.env`."""
    typed: dict[str, Any] = _given_flags() | overrides
    return Settings(**typed)


def load_settings() -> Settings:
    """The settings, or one line that says what is wrong with them."""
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
    except (UnicodeError, OSError) as error:
        raise click.ClickException(f".env cannot be read as UTF-8 text: {error}") from None


def cause_of(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ")


def environment_variables() -> dict[str, str]:
    return _not_empty(EnvSettingsSource(Settings).env_vars)


def dotenv_variables() -> dict[str, str]:
    return _not_empty(DotEnvSettingsSource(Settings).env_vars)


def upstream_is_from_dotenv() -> bool:
    name = f"{PREFIX}UPSTREAM"
    overridden = "upstream" in _given_flags() or name.lower() in EnvSettingsSource(Settings).env_vars
    return not overridden and name in dotenv_variables()


def unknown_settings() -> list[str]:
    """A warning for each name that looks like a setting and is none."""
    known = {PREFIX + name.upper() for name in Settings.model_fields}
    unknown = {name for name in environment_variables() | dotenv_variables() if name.startswith(PREFIX)} - known
    return [f"{name!r} is not a setting, and is ignored; see turnguard --help" for name in sorted(unknown)]


def _given_flags() -> dict[str, str]:
    return dict(click.get_current_context().meta.get("flags", {}))


def _not_empty(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name.upper(): value.strip() for name, value in variables.items() if value and value.strip()}
