"""The two commands, and their table."""

import json
import logging
import os
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import click
from pydantic import ValidationError
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from proxy.cli import env_files, options
from proxy.cli.check.cases import CASES
from proxy.cli.check.client import Service
from proxy.cli.check.trial import Row, Trial
from proxy.cli.sdks import API_BASE, AZURE_ENDPOINT, BASE_URL
from proxy.record.story import printable
from proxy.settings import Settings

_KEY = "OPENAI_API_KEY"
_COLOURS = {"ok": "green", "better": "green", "error": "yellow", "damaged": "red", "worse": "red"}


@click.command()
@click.option("--model", required=True, metavar="NAME", help="The model to try, as upstream names it.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@options.setting_flags("upstream", "max_retries", "retry_after_text", "hold", "on_cut_call", "leak_models")
def check(model: str, as_json: bool) -> None:
    """Try your own service, alone and through the proxy, with the key in OPENAI_API_KEY.

    The exit status is 1 if the proxy made any case worse, or if upstream cannot be used.
    """
    settings = options.load_settings()
    service = _service(settings, model)
    requests, host = sum(case.requests for case in CASES), service.endpoint.host
    _say(f"Sending about {requests} small requests to {host}. They cost a few thousand tokens in all.")
    rows = []
    for number, trial in enumerate(_trials(settings, service), 1):
        _say(f"{number}/{len(CASES)} {trial.case.title}")
        rows.append(trial.run())
    if as_json:
        click.echo(json.dumps({"version": version("turnguard"), "model": model, "cases": list(map(asdict, rows))}))
    else:
        _print_table(rows, model)
    if worse := [row.case for row in rows if row.verdict == "worse"]:
        raise click.ClickException(f"the proxy made these cases worse: {', '.join(worse)}")


@click.command()
def demo() -> None:
    """Show faults with and without the proxy, on a built-in service. Needs no key and no network."""
    from proxy.cli.check.builtin import builtin_upstream  # FastAPI is slow to load, and other commands need none of it

    os.environ["no_proxy"] = "*"
    with builtin_upstream() as url:
        # The defaults, and nothing from the user's environment.
        rows = [trial.run() for trial in _trials(Settings.model_construct(), Service(url, "gpt-5.4"))]
    _print_table(rows, "a built-in model")
    if failed := [row.case for row in rows if row.guarded.outcome != "ok" or row.verdict == "skipped"]:
        raise click.ClickException(f"these guards did not work: {', '.join(failed)}")


def _service(settings: Settings, model: str) -> Service:
    """The key goes where the user's own SDK would send it, and nowhere if that is in doubt."""
    named = options.named_file()
    given = {name: value.strip() for name, value in [*(named or {}).items(), *os.environ.items()] if value.strip()}
    key = given.get(_KEY, "")
    if not (key.isascii() and key.isprintable()):
        raise click.ClickException(f"{_KEY} holds a character that no key has")
    if "upstream" in settings.model_fields_set:
        return Service(settings.upstream, model, key)
    if BASE_URL in given:
        try:
            return Service(options.settings_with(upstream=given[BASE_URL]).upstream, model, key)
        except ValidationError as error:
            raise click.ClickException(f"bad value for {BASE_URL}: {options.cause_of(error)}") from None
    for name in (BASE_URL, API_BASE, AZURE_ENDPOINT):
        if name in given:
            raise click.ClickException(f"{name} is set, so say with --upstream which service to check")
        if named is None and name in env_files.peek(Path(".env")):
            raise env_files.not_named(Path(".env"), name)
    return Service(settings.upstream, model, key)


def _trials(settings: Settings, service: Service) -> list[Trial]:
    # These turns are staged, so they belong in no log and no trace.
    logging.getLogger("turnguard").setLevel(logging.ERROR)
    os.environ["OTEL_SDK_DISABLED"] = "true"
    return [Trial(case, settings, service, _say) for case in CASES]


def _say(line: str) -> None:
    click.echo(line, err=True)


def _print_table(rows: list[Row], model: str) -> None:
    title = Text(f"Turnguard {version('turnguard')} with {printable(model)}")
    table = Table("Case", "Alone", "With Turnguard", "Verdict", title=title, box=box.ROUNDED)
    for row in rows:
        verdict = _cell(row.verdict, row.reason)
        results = [Text("") if row.reason else _cell(side.outcome, side.detail) for side in (row.alone, row.guarded)]
        table.add_row(row.title, *results, verdict)
    for column in table.columns:
        column.overflow = "fold"
    Console().print(table)


def _cell(word: str, detail: str) -> Text:
    return Text.assemble((word, _COLOURS.get(word, "dim")), f": {detail}" if detail else "")
