"""What `check` and `demo` print. It fits 80 columns, with one line to a case."""

import textwrap
from collections.abc import Iterator

import click

from proxy.cli.check.trial import RESUME_FAILED, Result, Row

_WIDTH = 80
_TITLE_WIDTH = 35
_ALONE_WIDTH = 16
_GUARDED_WIDTH = 22
_COLOURS = {"ok": "green", "better": "green", "error": "yellow", "damaged": "red", "worse": "red"}

_DRILL = "    turnguard run --inject cut-call,leak -- YOUR COMMAND"


def wrapped(paragraph: str) -> str:
    return textwrap.fill(paragraph, _WIDTH, break_on_hyphens=False)


def heading() -> str:
    return click.style(
        f"{'Case':{_TITLE_WIDTH}}{'Alone':{_ALONE_WIDTH}}{'With Turnguard':{_GUARDED_WIDTH}}Verdict", bold=True
    )


def line_of(row: Row) -> str:
    title = row.title.ljust(_TITLE_WIDTH)
    if row.verdict == "skipped":
        return title + click.style(f"skipped: {row.reason}", dim=True)
    alone = _coloured(row.alone.outcome, (row.alone.brief or row.alone.outcome).ljust(_ALONE_WIDTH))
    guarded = _coloured(row.guarded.outcome, _in_words(row.guarded).ljust(_GUARDED_WIDTH))
    return title + alone + guarded + _coloured(row.verdict, row.verdict)


def _in_words(guarded: Result) -> str:
    if guarded.outcome == "ok":
        return f"ok, {guarded.brief}" if guarded.brief else "ok"
    return f"error: {guarded.brief}" if guarded.outcome == "error" else guarded.brief


def _coloured(word: str, text: str) -> str:
    return click.style(text, fg=_COLOURS.get(word))


def stream_defects(rows: list[Row]) -> list[str] | None:
    """What the proxy filled in for the healthy cases. None if none of them ended well."""
    seen = [row.filled_in for row in rows if row.filled_in is not None]
    return sorted({defect for defects in seen for defect in defects}) if seen else None


def after_a_check(rows: list[Row]) -> Iterator[str]:
    """The paragraphs under the table."""
    tried = [row for row in rows if row.verdict != "skipped"]
    for row in tried:
        if row.guarded.outcome != "ok":
            yield wrapped(f"{row.title}: {row.guarded.detail}.")
    yield wrapped(_about_streams(stream_defects(rows)))
    if any(row.guarded.brief == RESUME_FAILED for row in tried):
        yield wrapped(
            "This model could not finish an answer that was cut off. With --hold all, the proxy asks for a new answer "
            "instead, but no text is shown until it is whole."
        )
    if any(row.verdict == "worse" for row in rows):
        yield wrapped("Next, please report what got worse, with the output of `turnguard check --json`.")
        yield "Until it is mended, you can have the proxy change nothing:"
        yield "    turnguard run --mode observe -- YOUR COMMAND"
    else:
        yield "Next, see how your own agent takes such faults:"
        yield _DRILL


def _about_streams(defects: list[str] | None) -> str:
    if defects is None:
        return "No healthy case ended well, so the form of this server's streams is unknown."
    if not defects:
        return "This server's streams are well formed, so the proxy fills in nothing."
    names = ", ".join(defect.replace("_", " ") for defect in defects)
    return f"This server's streams are not well formed, which can break a strict client. The proxy fills in: {names}."


def after_the_demo() -> Iterator[str]:
    yield "Next, try the same on your own service, and then on your own agent:"
    yield f"    turnguard check --model NAME\n{_DRILL}"
