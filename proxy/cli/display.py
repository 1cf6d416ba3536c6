"""Records on a terminal. Everything goes through `Text`, so that a name is never read as markup."""

from collections.abc import Iterable

from rich.table import Column, Table
from rich.text import Text

from proxy.record.record import Record
from proxy.record.story import printable, summary

_COLOURS = {"lost": "bold red", "saved": "green", "repaired": "blue", "failed": "red", "ok": "dim"}


def json_line(record: Record) -> str:
    return record.json().decode()


def outcome(record: Record) -> Text:
    return Text(record.outcome, _COLOURS.get(record.outcome, "yellow"))


def _cells(record: Record) -> dict[str, Text]:
    return {
        "Ended": Text(record.ended_at.astimezone().strftime("%b %d %H:%M:%S"), "dim"),
        "Turn": Text(record.id),
        "Label": Text(printable(record.label or "")),
        "Model": Text(printable(record.model or "-")),
        "Outcome": outcome(record),
        "Finish reason": Text(printable(record.finish_reason)),
        "What happened": Text(summary(record)),
    }


def _joined(separator: str, *cells: Text) -> Text:
    return Text(separator).join(filter(None, cells))


def turn_line(record: Record) -> Text:
    return _joined("  ", *_cells(record).values())


def turn_table(records: Iterable[Record], *, narrow: bool) -> Table:
    """When narrow, cells share columns, so that an id is never cut."""
    rows = [_cells(record) for record in records]
    labelled = any(row["Label"] for row in rows)
    for row in rows:
        if narrow:
            row["Outcome"] = _joined(" ", row["Outcome"], row.pop("Finish reason"), row.pop("What happened"))
            row["Model"] = _joined("\n", row["Model"], row["Label"])
        if narrow or not labelled:
            del row["Label"]
    columns = [Column(title, no_wrap=title in ("Ended", "Turn"), overflow="fold") for title in rows[0]]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row.values())
    return table
