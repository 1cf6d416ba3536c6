"""The log. That of `serve` is readable on a terminal, and JSON lines anywhere else. That of `run` is held back."""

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
from proxy.record.story import printable

_MOST_HELD = 10


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = timestamp(datetime.fromtimestamp(record.created, UTC))
        return json.dumps({"time": time, "level": record.levelname.lower(), "message": super().format(record)})


def start_logging(stderr: Stderr) -> Callable[[Record], None]:
    """Send the log to stderr. Returns what logs a turn."""
    on_terminal = os.isatty(2)
    stderr.setFormatter(logging.Formatter() if on_terminal else _JsonLines())
    logging.basicConfig(handlers=[stderr])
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


class RunLog(logging.Handler):
    """Holds the proxy's warnings until the command has ended.

    A wait for an outage looks like a hang, so a pipe or a file is told of it at once. A terminal is not, because the
    command may be drawing on it.
    """

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.held_waits: list[str] = []
        self.held_warnings: list[str] = []
        self._on_terminal = os.isatty(2)
        self._stderr = Stderr()
        logging.basicConfig(handlers=[self])
        logging.captureWarnings(True)

    def say(self, *lines: str) -> None:
        for line in lines:
            self._write(line)
        self._stderr.drain()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.name != "turnguard.waiting":
            _hold(message, self.held_warnings)
        elif self._on_terminal:
            _hold(message, self.held_waits)
        else:
            self._write(message)

    def _write(self, line: str) -> None:
        self._stderr.write_line(f"turnguard: {printable(line)}")


def _hold(message: str, held: list[str]) -> None:
    if len(held) < _MOST_HELD and message not in held:
        held.append(message)
