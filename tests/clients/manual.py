"""The manual's tables are the record of the results, so they cannot go stale."""

from pathlib import Path

from tests.support.task import WORTH

_DOCS = Path(__file__).parents[2] / "docs"
SET_UP = (_DOCS / "clients.md").read_text()
_RESULTS = (_DOCS / "client-results.md").read_text()


def row_of(corner, case):
    """The cells that follow a case's title, in the table that has `corner` as its first heading."""
    for block in _RESULTS.split("\n\n"):
        heading, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in block.splitlines())
        if heading[0] == corner:
            for title, *cells in rows:
                if f"**{case}**" in title:
                    return cells
    raise KeyError(case)


def documented(corner, client, case):
    """The client's results alone and with the proxy."""
    return tuple(_result_of(client, cell) for cell in row_of(corner, case))


def _result_of(client, cell):
    """A cell reads `usual; other: A, B`. A name stands for each client that has all its words, and the longest wins."""
    usual, *exceptions = cell.split("; ")
    results = {"": usual}
    for exception in exceptions:
        result, names = exception.split(": ")
        results |= dict.fromkeys(names.split(", "), result)
    return results[max((name for name in results if set(name.split()) <= set(client.split())), key=len)]


def in_words(job):
    return ", then ".join(job.outcomes()).replace("done", "✓")


def assert_no_harm(alone, guarded):
    """With the proxy, each prompt ends at least as well as alone, and no failure is quiet."""
    for without, with_it in zip(alone.outcomes(), guarded.outcomes(), strict=True):
        assert WORTH[with_it] >= max(WORTH[without], WORTH["error"]), (alone, guarded)


def compare(alone, guarded, expected):
    assert_results(alone, guarded, expected)
    assert_no_harm(alone, guarded)


def assert_results(alone, guarded, expected):
    found = in_words(alone), in_words(guarded)
    assert found == expected, f"{found} for {alone} and {guarded}"
