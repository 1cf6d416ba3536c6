"""`turnguard run -- COMMAND…`"""

import logging
import os
import sys
from collections import Counter
from dataclasses import dataclass, field

import click

from proxy.cli.child import run_child
from proxy.cli.codex import through_proxy
from proxy.cli.options import load_settings, setting_flags
from proxy.cli.serve import open_proxy
from proxy.record.record import Record
from proxy.record.story import printable, tally
from proxy.settings import Settings

LOST_A_CALL = 3
_MOST_LISTED = 10
_OWN = ("host", "port")


class _Remarks(logging.Handler):
    """Keeps the log back until the command has ended, since the terminal is the command's."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if len(self.lines) < _MOST_LISTED:
            self.lines[printable(record.getMessage())] = None


@dataclass
class _Summary:
    turns: int = 0
    problems: list[Record] = field(default_factory=list)
    last_lost_a_call: bool = False

    def add(self, record: Record) -> None:
        self.turns += 1
        self.last_lost_a_call = record.lost_a_call
        if record.outcome != "ok":
            self.problems.append(record)

    def lines(self, requests: int) -> list[str]:
        if not requests:
            return [
                "no request came through, so the command bypassed the proxy or made none; it may ignore OPENAI_BASE_URL"
            ]
        if not self.turns:
            return [f"{requests} requests came through, but none was to the Responses API, so none was guarded"]
        problems = self.problems
        lost = [record for record in problems if record.lost_a_call]
        facts = {
            "repaired": _of_tools(
                tally(sum((Counter(record.repairs) for record in problems), Counter[str]())),
                [name for record in problems for name in record.repaired_calls],
            ),
            "retried": _of_tools(
                tally(reason for record in problems for reason in record.retried),
                [name for record in problems for name in record.retried_calls],
            ),
            "suspect": tally(name for record in problems for name in record.suspect_calls),
            "failed": tally(record.finish_reason for record in problems if record.outcome == "failed"),
            "cut off": tally(record.finish_reason for record in problems if record.outcome == "truncated"),
        }
        return [
            f"{self.turns} turn{'s' * (self.turns != 1)}"
            + ("" if problems else "; nothing was repaired, retried or lost"),
            *(f"{label}: {fact}" for label, fact in facts.items() if fact),
            *(
                [f"lost calls in {len(lost) - _MOST_LISTED} earlier turns: see turnguard log --problems"]
                * (len(lost) > _MOST_LISTED)
            ),
            *(
                f"lost: {tally(record.dropped_calls) or 'a call written as text'} ({record.finish_reason}); "
                f"see turnguard show {record.id}"
                for record in lost[-_MOST_LISTED:]
            ),
        ]


def _of_tools(fact: str, tools: list[str]) -> str:
    return f"{fact} ({tally(tools)})" if tools else fact


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@setting_flags(*(name for name in Settings.model_fields if name not in _OWN))
def run(command: tuple[str, ...]) -> None:
    """Run COMMAND behind a proxy of its own, and then say what happened.

    With no UPSTREAM set, your OPENAI_BASE_URL is the upstream. The exit status is the command's, except that it
    is 3 if the command exits 0 although its last turn lost a call.
    """
    settings = load_settings(upstream_of_caller=True)
    summary, remarks = _Summary(), _Remarks()
    logging.basicConfig(handlers=[remarks])
    logging.captureWarnings(True)
    proxy = open_proxy(
        settings.model_copy(update={"host": "127.0.0.1", "port": 0, "shutdown_grace_seconds": 1}), summary.add
    )
    base_url = f"{proxy.url}/v1"
    with proxy.in_background():
        try:
            status = run_child(through_proxy(command, base_url, os.environ), _environment(base_url))
        except OSError as error:
            click.echo(f"turnguard: cannot run {command[0]!r}: {error.strerror}", err=True)
            sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    lines = [*summary.lines(proxy.requests), *remarks.lines]
    if status == 0 and summary.last_lost_a_call:
        status = LOST_A_CALL
        lines.append(f"the last turn lost a call, so the exit status is {status}")
    click.echo("\n".join(f"turnguard: {line}" for line in lines), err=True)
    sys.exit(status)


def _environment(base_url: str) -> dict[str, str]:
    environment = {**os.environ, "OPENAI_BASE_URL": base_url, "OPENAI_API_BASE": base_url}
    # An outbound proxy could not reach this one.
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
        exempt = environment.get("no_proxy") or environment.get("NO_PROXY")
        environment["no_proxy"] = environment["NO_PROXY"] = (
            "*" if exempt == "*" else ",".join(filter(None, [exempt, "127.0.0.1"]))
        )
    return environment
