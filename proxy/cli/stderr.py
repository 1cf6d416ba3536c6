"""Standard error, written so that its reader can neither stall the proxy nor end it.

Lines that it does not take wait in a queue. When that is full, further ones are dropped and counted in a metric, and
their number is logged once stderr can be written again.
"""

import logging
import os
import select
import stat
import sys
import threading
from queue import Full, Queue

from prometheus_client import Counter

MOST_WAITING_LINES = 1000
_DRAIN_SECONDS = 1

log = logging.getLogger("turnguard")


def reserve_standard_descriptors() -> None:
    """A socket would take the number of one that is closed, and get the log. A command still finds it closed."""
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(descriptor)


class Stderr(logging.Handler):
    """A file is written at once. A pipe or a terminal can block, so a thread writes it from a bounded queue."""

    def __init__(self, descriptor: int = 2) -> None:
        super().__init__()
        self._writer = _Writer(descriptor)
        self.dropped = self._writer.dropped
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        # An executor's thread would be waited for at exit, and this one may be blocked for good.
        threading.Thread(target=self._writer.write_forever, name="stderr", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.write_line(self.format(record))
        except Exception:
            self.handleError(record)

    def write_line(self, text: str) -> None:
        if self._is_file:
            self._writer.write(text)
            return
        try:
            self._writer.waiting.put_nowait(text)
        except Full:
            self._writer.count_dropped()

    def drain(self) -> None:
        """Wait, though not for long, until every line so far has been written."""
        waiter = threading.Thread(target=self._writer.waiting.join, daemon=True)
        waiter.start()
        waiter.join(_DRAIN_SECONDS)


class _Writer:
    """It uses no `StreamHandler`, whose lock a blocked write would hold when the process tries to exit."""

    def __init__(self, descriptor: int) -> None:
        self.waiting: Queue[str] = Queue(MOST_WAITING_LINES)
        self.dropped = Counter("turnguard_log_lines_dropped", "Log lines that stderr did not take.", registry=None)
        self._descriptor = descriptor
        self._encoding = sys.stderr.encoding if sys.stderr else "utf-8"
        self._unreported = 0
        self._unreported_lock = threading.Lock()

    def write_forever(self) -> None:
        while True:
            self.write(self.waiting.get())
            self.waiting.task_done()

    def write(self, text: str) -> None:
        line = f"{text}\n".encode(self._encoding, "backslashreplace")
        while line:
            try:
                line = line[os.write(self._descriptor, line) :]
            except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError:
                self.count_dropped()
                return
        if self._unreported and self.waiting.empty():
            with self._unreported_lock:
                count = self._unreported
                self._unreported = 0
            log.warning("%d log lines were dropped while stderr could not be written", count)

    def count_dropped(self) -> None:
        self.dropped.inc()
        with self._unreported_lock:
            self._unreported += 1
