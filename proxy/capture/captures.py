"""The captures of one proxy: they begin on the event loop, and are written in a thread."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from proxy.capture.folder import Folder
from proxy.capture.har import har_of
from proxy.capture.recording import Capture, Memory, Transcript
from proxy.record.record import Record
from proxy.upstream.interface import RequestHead, Upstream
from proxy.wire.codec import Bytes

_PRUNE_SECONDS = 3600

log = logging.getLogger("turnguard")


class Captures:
    """Making one raises `ValueError`, with a line that names the cause, if the folder cannot be written to."""

    def __init__(self, folder: Path, retention_days: float) -> None:
        self._folder = Folder(folder, retention_days)
        self._memory = Memory()
        self._worker = ThreadPoolExecutor(1, "captures")
        self._prune_now_and_hourly()

    def begin(self, head: RequestHead, body: Bytes, upstream: Upstream, upstream_url: str) -> Capture:
        """The turn is to use the result as its upstream, and to call its `finish`."""
        return Capture(Transcript(head, upstream_url, body), upstream, self._memory, self._save)

    async def close(self) -> None:
        """Returns when the captures of the turns that have ended are written."""
        self._next_pruning.cancel()
        await asyncio.wrap_future(self._worker.submit(lambda: None))

    def _save(self, capture: Capture, record: Record) -> None:
        if capture.transcript is None:
            _warn_of_loss(record, capture.why_lost)
            return
        written = asyncio.wrap_future(self._worker.submit(self._write, capture.transcript, record))
        written.add_done_callback(lambda _: capture.drop())

    def _write(self, transcript: Transcript, record: Record) -> None:
        try:
            self._folder.add(record.id, har_of(transcript, record))
        except OSError as error:
            _warn_of_loss(record, str(error))
        except Exception as error:
            _warn_of_loss(record, type(error).__name__)  # its text could hold content

    def _prune_now_and_hourly(self) -> None:
        self._worker.submit(self._folder.prune)
        self._next_pruning = threading.Timer(_PRUNE_SECONDS, self._prune_now_and_hourly)
        self._next_pruning.daemon = True
        self._next_pruning.start()


def _warn_of_loss(record: Record, cause: str) -> None:
    log.warning("The capture of %s was not kept: %s.", record.id, cause)
