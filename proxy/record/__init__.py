"""What a turn leaves behind: its record, headers, ledger row and metrics."""
