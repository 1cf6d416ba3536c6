"""An env file is obeyed only when `--env-file` names it, since a repository that was checked out can hold one."""

import io
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path

import click
from dotenv import dotenv_values
from dotenv.parser import parse_stream

# A file that is shared with an agent may hold lines in another dialect. Only these must be understood.
_MATTERS = re.compile(r"TURNGUARD_|OPENAI_(?:BASE_URL|API_BASE|ENDPOINT)", re.IGNORECASE)


def read_named(name: str) -> dict[str, str]:
    try:
        text = Path(name).expanduser().read_text("utf-8-sig")
    except (OSError, RuntimeError) as error:
        raise click.ClickException(f"--env-file {name!r} cannot be read: {getattr(error, 'strerror', error)}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise click.ClickException(f"--env-file {name!r} cannot be read as UTF-8 text; save it as UTF-8")
    for entry in parse_stream(io.StringIO(text)):
        understood = entry.value is not None and str(entry.key).isidentifier()
        is_garbled = not understood and (entry.error or entry.key)
        if is_garbled and (found := _MATTERS.search(entry.original.string)):
            line = entry.original.line + entry.original.string.count("\n", 0, found.start())
            raise click.ClickException(f"line {line} of --env-file {name!r} is not of the form NAME=value")
    return normalized(dotenv_values(stream=io.StringIO(text)))


def peek(path: Path) -> dict[str, str]:
    """What a file that was not named would set. Only its ASCII matters, so any encoding will do."""
    with suppress(OSError):
        if path.is_file() or path.is_fifo():
            text = path.read_text("ascii", "ignore").replace("\0", "")
            return normalized({entry.key: entry.value for entry in parse_stream(io.StringIO(text)) if entry.key})
    return {}


def loaded_by(command: Iterable[str]) -> Iterable[Path]:
    """The files that a command may load for itself. Loaders look upwards from the working folder or the script."""
    files = [Path(name).absolute() for word in command if os.path.isfile(name := word.rpartition("=")[2])]
    yield from (file for file in files if ".env" in file.name)  # as in `uv run --env-file prod.env`
    starts = [Path.cwd(), *(file.parent for file in files)]
    for start, name in product(starts, (".env", ".env.local")):
        yield from [folder / name for folder in (start, *start.parents) if os.path.exists(folder / name)][:1]


def not_named(path: Path, variable: str) -> click.ClickException:
    """Ignoring the file in silence would be unsafe too: the key for its gateway would go to OpenAI."""
    name = shlex.quote(os.path.relpath(path))
    return click.ClickException(
        f"{name} sets {variable!r}, but was not named: add --env-file {name} to obey it, "
        "or --env-file /dev/null to ignore it"
    )


def normalized(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name.upper(): (value or "").strip() for name, value in variables.items()}
