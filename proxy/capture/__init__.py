"""Keeps the content of problem turns as HAR files, if CAPTURE asks for that.

Nobody knows that a turn is a problem until it ends. So every turn's `Upstream` is wrapped in a `Capture`, which only
keeps bytes. All other work is done afterwards, in a thread, and only for a problem.

Take a turn whose stream is cut, and whose retry succeeds:

1. `Captures.begin` (`captures.py`) makes a `Capture` (`recording.py`), through which the turn sends both requests.
2. `Capture.finish` gets the record, which says `saved`. Had it said `ok`, the bytes would be dropped here.
3. `secrets.py` collects the keys in the headers, the query and the hosted tools. `bodies.py` blanks them in every body.
4. `har.py` makes three entries: the client's request, the cut exchange and the retry. `folder.py` writes the file.
5. Later, `turnguard show` reads it with `explain.py`.

A capture never costs a turn: whatever goes wrong with it is a warning in the log.
"""
