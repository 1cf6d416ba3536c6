"""Records on a terminal. Everything goes through `Text`, so that a name is never read as markup."""

import json
from collections.abc import Iterable
from datetime import datetime

from rich.table import Column, Table
from rich.text import Text

from proxy.record.record import Record
from proxy.record.story import printable, summary

_COLOURS = {"lost": "bold red", "saved": "green", "repaired": "blue", "ok": "dim"}


def json_line(record: Record) -> str:
    """ASCII only: JSON lets C1 controls and line separators stand unescaped."""
    line = record.json().decode()
    return line if line.isascii() and "\x7f" not in line else json.dumps(json.loads(line), separators=(",", ":"))


def outcome(record: Record) -> Text:
    return Text(record.outcome, _COLOURS.get(record.outcome, "yellow"))


def _cells(record: Record) -> list[Text]:
    local_time = datetime.fromisoformat(record.time).astimezone().strftime("%b %d %H:%M:%S")
    model = printable(record.model or "-")
    return [
        Text(local_time, "dim"),
        Text(record.id),
        Text(model),
        outcome(record),
        Text(record.finish_reason),
        Text(summary(record)),
    ]


def turn_line(record: Record) -> Text:
    line = Text("  ").join(_cells(record))
    line.rstrip()
    return line


def turn_table(records: Iterable[Record], *, narrow: bool) -> Table:
    """When narrow, what happened goes under the finish reason, so that an id is never cut."""
    whole = [Column(title, no_wrap=True) for title in ("Time", "Turn")]
    titles = ["Model", "Outcome"] if narrow else ["Model", "Outcome", "Finish reason", "What happened"]
    table = Table(*whole, *(Column(title, overflow="fold") for title in titles), box=None, pad_edge=False)
    for record in records:
        cells = _cells(record)
        table.add_row(*([*cells[:3], Text(" ").join(cells[3:])] if narrow else cells))
    return table
