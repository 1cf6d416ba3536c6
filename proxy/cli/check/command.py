"""The two commands, and where the user's key may go."""

import json
import logging
import os
from collections.abc import Iterable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import click
from pydantic import ValidationError

from proxy.cli import env_files, options
from proxy.cli.check import report
from proxy.cli.check.cases import CASES
from proxy.cli.check.service import TOKEN_LIMIT, Service
from proxy.cli.check.trial import Row, Trial
from proxy.cli.sdks import API_BASE, AZURE_ENDPOINT, BASE_URL
from proxy.record.story import printable
from proxy.settings import Settings

_KEY = "OPENAI_API_KEY"


@click.command(cls=options.Command)
@click.option("--model", required=True, metavar="NAME", help="The model to try, as upstream names it.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option(
    "--max-output-tokens",
    type=click.IntRange(min=16),
    default=TOKEN_LIMIT,
    show_default=True,
    metavar="NUMBER",
    help="The limit of each response. Lower it for a slow model, and raise it for one that thinks long.",
)
@options.setting_flags("upstream", "max_retries", "retry_after_text", "hold", "on_cut_call", "leak_models")
def check(model: str, as_json: bool, max_output_tokens: int) -> None:
    """Try your own service, alone and through the proxy.

    It uses the key in OPENAI_API_KEY. The exit status is 1 if the proxy made any case worse, or if upstream cannot be
    used.
    """
    settings = options.load_settings()
    upstream, key = _upstream_and_key(settings)
    service = Service(upstream, model, key, max_output_tokens)
    requests = sum(case.requests for case in CASES)
    _say(f"Sending about {requests} small requests to {service.endpoint.host}. They cost a few thousand tokens in all.")
    trials = _trials(settings, service)
    if as_json:
        rows = _run_for_json(trials, model)
    else:
        rows = _run_for_table(trials, printable(model))
        _print_paragraphs(report.after_a_check(rows))
    if worse := [row.case for row in rows if row.verdict == "worse"]:
        raise click.ClickException(f"the proxy made these cases worse: {', '.join(worse)}")


@click.command()
def demo() -> None:
    """See faults with and without the proxy. Needs no key.

    It runs the cases of `turnguard check` on a built-in service, and uses no network.
    """
    from proxy.cli.check.builtin import builtin_upstream  # FastAPI is slow to load, and other commands need none of it

    os.environ["no_proxy"] = "*"
    defaults = Settings.model_construct()  # with nothing from the user's environment
    with builtin_upstream() as url:
        rows = _run_for_table(_trials(defaults, Service(url, "gpt-5.4")), "a built-in model")
    if failed := [row.case for row in rows if row.guarded.outcome != "ok" or row.verdict == "skipped"]:
        raise click.ClickException(f"these guards did not work: {', '.join(failed)}")
    _print_paragraphs(report.after_the_demo())


def _upstream_and_key(settings: Settings) -> tuple[str, str]:
    """The key goes where the user's own SDK would send it, and nowhere if that is in doubt."""
    named = options.named_file()
    given = {name: value.strip() for name, value in [*(named or {}).items(), *os.environ.items()] if value.strip()}
    key = given.get(_KEY, "")
    if not (key.isascii() and key.isprintable()):
        raise click.ClickException(f"{_KEY} holds a character that no key has")
    if "upstream" in settings.model_fields_set:
        return settings.upstream, key
    if BASE_URL in given:
        try:
            return options.settings_with(upstream=given[BASE_URL]).upstream, key
        except ValidationError as error:
            raise click.ClickException(f"bad value for {BASE_URL}: {options.cause_of(error)}") from None
    for name in (BASE_URL, API_BASE, AZURE_ENDPOINT):
        if name in given:
            raise click.ClickException(f"{name} is set, so say with --upstream which service to check")
        if named is None and name in env_files.peek(Path(".env")):
            raise env_files.not_named(Path(".env"), name)
    return settings.upstream, key


def _trials(settings: Settings, service: Service) -> list[Trial]:
    # These turns are staged, so they belong in no log and no trace.
    logging.getLogger("turnguard").setLevel(logging.ERROR)
    os.environ["OTEL_SDK_DISABLED"] = "true"
    return [Trial(case, settings, service, _say) for case in CASES]


def _run_for_table(trials: list[Trial], model: str) -> list[Row]:
    """Each line is printed as its case ends. The heading waits for the first, which shows that upstream can be used."""
    rows: list[Row] = []
    for trial in trials:
        rows.append(trial.run())
        if len(rows) == 1:
            click.echo(report.wrapped(f"Turnguard {version('turnguard')} with {model}") + "\n\n" + report.heading())
        click.echo(report.line_of(rows[-1]))
    return rows


def _run_for_json(trials: list[Trial], model: str) -> list[Row]:
    rows = []
    for number, trial in enumerate(trials, 1):
        _say(f"{number}/{len(trials)} {trial.case.title}")
        rows.append(trial.run())
    found = {"filled_in": report.stream_defects(rows), "cases": list(map(asdict, rows))}
    click.echo(json.dumps({"version": version("turnguard"), "model": model} | found))
    return rows


def _print_paragraphs(paragraphs: Iterable[str]) -> None:
    for paragraph in paragraphs:
        click.echo(f"\n{paragraph}")


def _say(line: str) -> None:
    click.echo(report.wrapped(line), err=True)
