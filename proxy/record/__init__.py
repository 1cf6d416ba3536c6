"""What a turn leaves behind: its record, and all that is made from it.

A turn fills in one `Record`, and hands it to the `Recorder` just before the client gets the ending. The recorder fixes
the outcome, and passes the record to the metrics, the log, the feed, the spans and the ledger's writer. None of them
makes the turn wait. The writer keeps records in memory, and commits a batch from a thread every tenth of a second.

A turn waits for the ledger in three cases, each for a few seconds at most: to commit a lost call, so that it is there
when the client reacts; to commit an id mapping; and to look up an id that another proxy may have mapped. If a lookup
fails, the id goes upstream as it came, which is right unless that response was retried.

For example, a stream breaks inside a call, and the retry succeeds. The record has `retried=["stream_cut"]` and
`finish_reason="tool_calls"`. `Record.outcome` calls that `saved`, and `causes.cause_of` gives it the one cause
`stream_cut`. The ledger stores the record, and adds one turn and its `Cost` to that hour's totals (`tables.py`). The
page reads the totals. `story` and `advice` word the record from the tables in `causes.py` and `words.py`.

Old records are pruned at start-up and then hourly. Each database lists its migrations, and holds the number that it has
had: SQLite in `user_version`, and PostgreSQL in the table `turnguard_format`. A newer format is left untouched.
"""
