"""Standard error, written so that its reader can neither stall the proxy nor end it."""

import logging
import os
import select
import stat
import sys
import threading
import time
from collections import deque

from prometheus_client import Counter

MOST_WAITING_LINES = 1000
_BATCH_SECONDS = 0.1
_DRAIN_SECONDS = 1

log = logging.getLogger("turnguard")


def reserve_standard_descriptors() -> None:
    """A socket would take the number of one that is closed, and get the log. A command still finds it closed."""
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(descriptor)


class Stderr:
    """A file is written at once. A pipe or a terminal can block, so a thread writes it from a bounded queue."""

    def __init__(self, descriptor: int = 2) -> None:
        self.dropped = Counter("turnguard_log_lines_dropped", "Log lines that stderr did not take.", registry=None)
        self._descriptor = descriptor
        self._encoding = sys.stderr.encoding if sys.stderr else "utf-8"
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._waiting: deque[bytes] = deque()
        self._has_lines = threading.Event()
        self._unreported = 0
        self._unreported_lock = threading.Lock()
        if not self._is_file:
            threading.Thread(target=self._write_batches, name="stderr", daemon=True).start()

    def write_line(self, text: str) -> None:
        line = f"{text}\n".encode(self._encoding, "backslashreplace")
        if self._is_file:
            if self._send(line):
                self._report_dropped()
        elif len(self._waiting) >= MOST_WAITING_LINES:
            self._count_dropped(1)
        else:
            self._waiting.append(line)
            if not self._has_lines.is_set():
                self._has_lines.set()

    def drain(self) -> None:
        """Wait, though not for long, until every line so far has been written."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._waiting and time.monotonic() < deadline:
            time.sleep(0.002)

    def _write_batches(self) -> None:
        while self._has_lines.wait():
            self._has_lines.clear()
            batch = self._waiting.copy()
            written = self._send(b"".join(batch))
            for _ in batch:
                self._waiting.popleft()
            if written and batch:
                self._report_dropped()
            # Waking for every line would cost a busy proxy more than writing it does.
            time.sleep(_BATCH_SECONDS)

    def _send(self, lines: bytes) -> bool:
        """Whether all of them were written."""
        while lines:
            try:
                lines = lines[os.write(self._descriptor, lines) :]
            except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError:
                self._count_dropped(lines.count(b"\n"))
                return False
        return True

    def _count_dropped(self, count: int) -> None:
        self.dropped.inc(count)
        with self._unreported_lock:
            self._unreported += count

    def _report_dropped(self) -> None:
        if self._unreported:
            with self._unreported_lock:
                count, self._unreported = self._unreported, 0
            log.warning("%d log lines were dropped while stderr could not be written", count)
