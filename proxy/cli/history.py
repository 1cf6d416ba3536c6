"""`turnguard log` and `turnguard show`. They read the ledger itself, so the proxy need not be running."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from proxy.cli.display import json_line, outcome, turn_line, turn_table
from proxy.cli.options import load_settings, setting_flags
from proxy.record.ledger import Ledger, LedgerError
from proxy.record.record import Record, timestamp
from proxy.record.story import particulars, story

_POLL_SECONDS = 0.25
_ALL = -1
_NARROW_COLUMNS = 130
_PIPE_COLUMNS = 1000
_AGE = re.compile(r"(\d+(?:\.\d+)?) ?(s|m|h|d|w)(?:ec(?:ond)?|in(?:ute)?|our|r|ay|eek)?s?(?: ago)?", re.IGNORECASE)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _as_timestamp(_context: click.Context, _option: click.Parameter, typed: str | None) -> str:
    if typed is None:
        return ""
    try:
        if age := _AGE.fullmatch(typed.strip()):
            return timestamp(datetime.now(UTC) - timedelta(**{_UNITS[age[2].lower()]: float(age[1])}))
        return timestamp(datetime.fromisoformat(typed.strip()))
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{typed!r} is neither an age (30m, 2h, 7d) nor a time (2026-12-25T09:00)") from None


@contextmanager
def _open_ledger() -> Iterator[Ledger]:
    try:
        yield Ledger(Path(str(load_settings().ledger)))
    except LedgerError as error:
        raise click.ClickException(str(error)) from None


def _console() -> Console:
    return Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_COLUMNS)


@click.command("log")
@click.option("--problems", is_flag=True, help="Only turns that were repaired, retried, cut off or failed.")
@click.option("--since", metavar="WHEN", callback=_as_timestamp, help="An age (30m, 2h, 7d) or a local date or time.")
@click.option("--limit", "-n", type=click.IntRange(1, 10**9), default=50, show_default=True, help="The newest so many.")
@click.option("--follow", "-f", is_flag=True, help="Go on to show turns as they end.")
@click.option("--json", "as_json", is_flag=True, help="One record a line.")
@setting_flags("ledger")
def log(problems: bool, since: str, limit: int, follow: bool, as_json: bool) -> None:
    """List recent turns, oldest first."""
    console = _console()

    def show_line(record: Record) -> None:
        if as_json:
            click.echo(json_line(record))
        else:
            console.print(turn_line(record), soft_wrap=True)

    with _open_ledger() as ledger, suppress(KeyboardInterrupt):
        rows = ledger.turns(limit=limit, since=since, problems=problems)[::-1]
        if not rows:
            click.echo(f"No {'such ' if problems or since else ''}turns in {ledger.path}.", err=True)
        elif not (as_json or follow):
            console.print(turn_table((record for _, record in rows), narrow=console.width < _NARROW_COLUMNS))
            return
        last = 0
        while True:
            for last, record in rows:  # noqa: B007
                show_line(record)
            if not follow:
                return
            time.sleep(_POLL_SECONDS)
            rows = ledger.turns(limit=_ALL, since=since, problems=problems, after=last)[::-1]


@click.command()
@click.argument("turn_id", metavar="ID")
@click.option("--json", "as_json", is_flag=True, help="The record itself.")
@setting_flags("ledger")
def show(turn_id: str, as_json: bool) -> None:
    """Tell what happened in one turn, by its id or its response's."""
    with _open_ledger() as ledger:
        record = ledger.find(turn_id.strip())
    if record is None:
        raise click.ClickException(f"no turn or response has the id {turn_id!r} in {ledger.path}")
    if as_json:
        click.echo(json_line(record))
        return
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim")
    facts.add_column(overflow="fold")
    for label, value in particulars(record).items():
        facts.add_row(label, Text(value))
    _console().print(Text("Outcome: ") + outcome(record), *map(Text, story(record)), Text(), facts, sep="\n")
