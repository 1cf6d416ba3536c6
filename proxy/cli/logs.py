"""The server's log: readable on a terminal, and JSON lines anywhere else."""

import io
import json
import logging
import os
from collections.abc import Callable
from datetime import UTC, datetime

from rich.console import Console

from proxy.cli.display import json_line, turn_line
from proxy.cli.stderr import Stderr
from proxy.record.record import Record, timestamp


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = timestamp(datetime.fromtimestamp(record.created, UTC))
        return json.dumps({"time": time, "level": record.levelname.lower(), "message": super().format(record)})


class _Handler(logging.Handler):
    def __init__(self, stderr: Stderr) -> None:
        super().__init__()
        self._stderr = stderr

    def emit(self, record: logging.LogRecord) -> None:
        self._stderr.write_line(self.format(record))


def start_logging(stderr: Stderr) -> Callable[[Record], None]:
    """Send the log to stderr. Returns what logs a turn."""
    on_terminal = os.isatty(2)
    handler = _Handler(stderr)
    handler.setFormatter(logging.Formatter() if on_terminal else _JsonLines())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("turnguard").setLevel(logging.INFO)
    if not on_terminal:
        return lambda record: stderr.write_line(json_line(record))
    # It only renders. Given the terminal itself, it would flush it, and that can block.
    console = Console(file=io.StringIO(), force_terminal=True, highlight=False, soft_wrap=True)

    def log_readably(record: Record) -> None:
        with console.capture() as rendered:
            console.print(turn_line(record), end="")
        stderr.write_line(rendered.get())

    return log_readably
