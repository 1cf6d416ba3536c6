"""The manual's tables are the record of the results, so they cannot go stale."""

from pathlib import Path

from tests.support.task import WORTH

MANUAL = (Path(__file__).parents[2] / "docs/clients.md").read_text()


def documented(corner, client, case):
    """The cell for this client and case, from the tables that have `corner` as their first heading."""
    for block in MANUAL.split("\n\n"):
        heading, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in block.splitlines())
        if heading[0] == corner and case in heading:
            return {row[0]: row[heading.index(case)] for row in rows}[client]
    raise KeyError(case)


def in_words(job):
    return ", then ".join(job.outcomes()).replace("done", "✓")


def compare(alone, guarded, expected):
    """The proxy does no harm, and the manual says what both runs came to."""
    for without, with_it in zip(alone.outcomes(), guarded.outcomes(), strict=True):
        assert WORTH[with_it] >= max(WORTH[without], WORTH["error"]), (alone, guarded)
    before, after = in_words(alone), in_words(guarded)
    assert (before if before == after else f"{before} → {after}") == expected, (alone, guarded)
