"""`turnguard log` and `turnguard show`. They read the ledger itself, so the proxy need not be running."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from proxy.capture.explain import explain
from proxy.cli.display import json_line, outcome, turn_line, turn_table
from proxy.cli.options import load_settings, setting_flags
from proxy.record.advice import remedies
from proxy.record.database import LedgerError
from proxy.record.ledger import Ledger
from proxy.record.record import OUTCOMES, Record, bounded, timestamp
from proxy.record.selection import EVERY_TURN, Selection, unquoted
from proxy.record.story import particulars, story
from proxy.settings import Settings

_POLL_SECONDS = 0.25
_NARROW_COLUMNS = 130
_PIPE_COLUMNS = 1000
_AGE = re.compile(r"(\d+(?:\.\d+)?) ?(s|m|h|d|w)(?:ec(?:ond)?|in(?:ute)?|our|r|ay|eek)?s?(?: ago)?", re.IGNORECASE)
_DIFF_COLOURS = {"+": "green", "-": "red"}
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


def _as_outcomes(_context: click.Context, _option: click.Parameter, typed: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(" ".join(typed).replace(",", " ").lower().split())
    if unknown := [name for name in names if name not in OUTCOMES]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(OUTCOMES)}")
    return names


def _as_name(typed: str) -> str:
    """As a record would hold it."""
    return bounded(typed.encode(errors="replace").decode().strip()) or ""


@contextmanager
def _open_ledger(settings: Settings) -> Iterator[Ledger]:
    try:
        with closing(Ledger(settings.ledger)) as ledger:
            yield ledger
    except LedgerError as error:
        raise click.ClickException(str(error)) from None


def _console() -> Console:
    return Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_COLUMNS)


@click.command("log")
@click.option("--problems", is_flag=True, help="Only turns that are not ok, or that guarding would have changed.")
@click.option(
    "--outcome",
    metavar="NAME",
    multiple=True,
    callback=_as_outcomes,
    help=f"Only these, comma-separated: {', '.join(OUTCOMES)}.",
)
@click.option("--label", type=_as_name, default="", metavar="NAME", help="Only turns with this label.")
@click.option("--session", type=_as_name, default="", metavar="ID", help="Only turns of this session.")
@click.option("--model", type=_as_name, default="", metavar="NAME", help="Only turns that asked for this model.")
@click.option("--tool", type=_as_name, default="", metavar="NAME", help="Only turns that lost a call of this tool.")
@click.option("--trace", "trace_id", type=_as_name, default="", metavar="ID", help="Only turns of this trace.")
@click.option("--since", metavar="WHEN", callback=_as_timestamp, help="An age (30m, 2h, 7d) or a local date or time.")
@click.option("--limit", "-n", type=click.IntRange(1, 10**9), default=50, show_default=True, help="The newest so many.")
@click.option("--follow", "-f", is_flag=True, help="Go on to show turns as they end.")
@click.option("--json", "as_json", is_flag=True, help="One record a line.")
@setting_flags("ledger")
def log(limit: int, follow: bool, as_json: bool, **filters: Any) -> None:
    """List recent turns, oldest first."""
    console, selection = _console(), Selection(**filters)
    with _open_ledger(load_settings()) as ledger, suppress(KeyboardInterrupt):
        last = ledger.last_position()
        records = [record for _, record in reversed(ledger.turns(selection, limit=limit, up_to=last))]
        if not records:
            click.echo(f"No {'' if selection == EVERY_TURN else 'such '}turns in {ledger.name}.", err=True)
        elif not (as_json or follow):
            console.print(turn_table(records, narrow=console.width < _NARROW_COLUMNS))
            return
        for record in chain(records, _follow(ledger, selection, last) if follow else ()):
            if as_json:
                click.echo(json_line(record))
            else:
                console.print(turn_line(record), soft_wrap=True)


def _follow(ledger: Ledger, selection: Selection, last: int) -> Iterator[Record]:
    """Each look reads only what is new, whether or not any of it is selected. It waits out a ledger that is down."""
    trouble = ""
    while True:
        time.sleep(_POLL_SECONDS)
        try:
            newest = ledger.last_position()
            # Positions fall only when the ledger has been replaced.
            rows = ledger.turns(selection, limit=-1, after=last if newest >= last else 0, up_to=newest)
        except LedgerError as error:
            if str(error) != trouble:
                click.echo(trouble := str(error), err=True)
            continue
        last, trouble = newest, ""
        yield from (record for _, record in reversed(rows))


@click.command()
@click.argument("turn_id", metavar="ID")
@click.option("--json", "as_json", is_flag=True, help="The record itself.")
@setting_flags("ledger", "capture")
def show(turn_id: str, as_json: bool) -> None:
    """Tell what happened in one turn, and what to do about it.

    ID is the turn's, its response's, or upstream's request id for any attempt.
    """
    settings = load_settings()
    with _open_ledger(settings) as ledger:
        record = ledger.find(unquoted(_as_name(turn_id)))
    if record is None:
        raise click.ClickException(
            f"no turn or response has the id {turn_id!r} in {ledger.name}; a turn is there once it has ended"
        )
    if as_json:
        click.echo(json_line(record))
        return
    console = _console()
    console.print(Text("Outcome: ") + outcome(record), *map(Text, story(record)), sep="\n")
    if advice := remedies(record):
        console.print(Text("\nWhat to do", "bold"))
        for remedy in advice:
            console.print(Text(remedy.text))
            if remedy.setting:  # on a line of its own and never wrapped, so that it can be copied
                console.print(Text(f"    {remedy.setting}"), soft_wrap=True)
    console.print(Text(), _table_of(particulars(record)), sep="\n")
    if settings.capture and (captured := explain(settings.capture, record.id)):
        console.print()
        for line in captured:
            console.print(Text(line, _DIFF_COLOURS.get(line.lstrip()[:1], "")), soft_wrap=True)
    elif record.is_problem and not settings.capture:
        console.print(
            Text("\nTo see upstream's own errors and each change in later turns, set TURNGUARD_CAPTURE=FOLDER.")
        )


def _table_of(facts: dict[str, str]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim")
    table.add_column(overflow="fold")
    for label, value in facts.items():
        table.add_row(label, Text(value))
    return table
