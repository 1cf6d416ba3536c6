"""Reads the profiles: `TURNGUARD_PROFILES__NAME__SETTING`, in the environment or an env file."""

import os
import re
from collections import defaultdict

import click
from pydantic import ValidationError

from proxy.cli.options import cause_of, named_file
from proxy.server.prefix import KEYWORDS
from proxy.settings import PREFIX, ProfileSettings, Settings

_VARIABLE = re.compile(rf"{PREFIX}PROFILES__(?P<profile>[A-Z0-9]+(?:[_-][A-Z0-9]+)*)__(?P<setting>\w+)")


def load_profiles(main: Settings) -> dict[str, Settings]:
    """The settings of each profile, by its name in lower case. A bad one stops the command with one line."""
    profiles = {}
    for name, overrides in sorted(_overrides_by_profile().items()):
        # Compose passes an unset variable as an empty one. With the main upstream instead, a key would go astray.
        if overrides.get("upstream") != "":
            profiles[name] = _settings_of(name, overrides, main)
    return profiles


def _overrides_by_profile() -> dict[str, dict[str, str]]:
    """No misspelt variable is ignored, because it could be the one that names the profile's upstream."""
    by_profile: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for variable, value in [*(named_file() or {}).items(), *os.environ.items()]:
        if not variable.upper().startswith(f"{PREFIX}PROFILE"):
            continue
        parts = _VARIABLE.fullmatch(variable.upper())
        if not parts:
            raise click.ClickException(
                f"{variable!r} is not of the form {PREFIX}PROFILES__NAME__SETTING, with two underscores around the name"
            )
        profile, setting = parts["profile"].lower(), parts["setting"].lower()
        if profile in KEYWORDS:
            raise click.ClickException(f"{variable} needs another name for its profile, since paths use that word")
        if setting not in Settings.model_fields:
            raise click.ClickException(f"{variable!r} names no setting; see turnguard --help")
        if setting not in ProfileSettings.model_fields:
            raise click.ClickException(
                f"{variable} cannot differ between profiles; set {PREFIX}{setting.upper()} for the whole proxy"
            )
        by_profile[profile][setting] = value.strip()
    return by_profile


def _settings_of(name: str, overrides: dict[str, str], main: Settings) -> Settings:
    try:
        return main.model_copy(update={"label": name}).overridden(ProfileSettings.model_validate(overrides))
    except ValidationError as error:
        variable = f"{PREFIX}PROFILES__{name}__{error.errors()[0]['loc'][0]}".upper()
        # The value is not shown, since it may be a URL with a password.
        raise click.ClickException(f"bad value for {variable}: {cause_of(error)}") from None
