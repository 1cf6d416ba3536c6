"""The server's log: readable on a terminal, and JSON lines anywhere else."""

import json
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from rich.console import Console

from proxy.cli.display import json_line, turn_line
from proxy.record.record import Record, timestamp


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = timestamp(datetime.fromtimestamp(record.created, UTC))
        return json.dumps({"time": time, "level": record.levelname.lower(), "message": super().format(record)})


def start_logging() -> Callable[[Record], None]:
    """Send the log to stderr. Returns what logs a turn."""
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    on_terminal = sys.stderr.isatty()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter() if on_terminal else _JsonLines())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("turnguard").setLevel(logging.INFO)

    def log_turn(record: Record) -> None:
        with suppress(OSError):  # a full or closed log is no reason to fail a turn
            if on_terminal:
                console.print(turn_line(record))
            else:
                sys.stderr.write(json_line(record) + "\n")

    return log_turn
