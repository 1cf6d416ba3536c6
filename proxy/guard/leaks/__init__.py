"""The leak detector. A *leak* is call syntax that a model has written as text, so that no tool runs.

A *marker* is a string with which such syntax starts. Text is shown as soon as it has no marker, and no end that may
become one. A marker is judged on a fixed stretch of the text around it, so the verdict does not depend on how the text
was split. Each of three syntaxes has its own judge:

    Harmony, OpenAI's    `marker.py` takes the text apart, and `evidence.py` adds up the signs for and against.
    Other families'      `families.py` is their table, and `foreign.py` asks for a whole header and a declared tool.
    The proxy's own      `own.py` asks whether a quote or a note stands where a sentence could start.

Take the deltas `Saved.`, ` assistant t` and `o=functions.edit json {"path":"a"}`:

1. `Scanner.feed` (`scanner.py`) finds nothing in the first with the patterns of `search.py`. All of it is clean.
2. The second ends in what may become `to=`. That is held, and so is the role before it.
3. The third completes the marker. Once 128 characters have followed it, or the text has ended, `quoting.py` says that
   it is in no code or quotation.
4. It has a known recipient (2), arguments (2), a role (1) and a content type (1), and follows a sentence (1). That is
   at least 4, so `Scanner.leak` is where `assistant` starts. `recipients.py` names `edit` for the record.

A call's arguments are searched apart from this, by `arguments.py`. After a change to any rule, count the false alarms
again with `python -m benchmarks.false_alarms`.
"""
