"""The folder of captures. It may hold other files too, and those are never touched."""

import math
import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 1024 * 1024 * 1024
# Pruning reads the whole folder, so it makes room for many captures at once.
_SHARE_LEFT_BY_PRUNING = 0.9
_LEAST_BYTES_OF_A_FILE = 4096
_SECONDS_PER_DAY = 24 * 3600
_OWN_FILE = re.compile(r"turn_[0-9a-f]{20}\.har|\.turn_[0-9a-f]{20}\w+\.part")


def path_of(folder: Path, turn_id: str) -> Path:
    return folder / f"{turn_id}.har"


class Folder:
    def __init__(self, path: Path, retention_days: float) -> None:
        self._path = path
        self._retention_seconds = retention_days * _SECONDS_PER_DAY or math.inf
        self._size = 0
        try:
            self._make()
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            raise ValueError(f"CAPTURE must be a folder that can be written to. {path}: {error.strerror}") from None

    def add(self, turn_id: str, content: bytes) -> None:
        """The file appears whole or not at all, and only its owner can read it."""
        self._make()
        descriptor, unfinished = tempfile.mkstemp(prefix=f".{turn_id}", suffix=".part", dir=self._path)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
            os.replace(unfinished, path_of(self._path, turn_id))
        finally:
            Path(unfinished).unlink(missing_ok=True)
        self._size += max(len(content), _LEAST_BYTES_OF_A_FILE)
        if self._size > MOST_BYTES:
            self.prune()

    def prune(self) -> None:
        """Deletes the captures that are as old as a deleted record, and the oldest of those that do not fit."""
        expired_before = time.time() - self._retention_seconds
        size_so_far = 0
        self._size = 0
        for written_at, size, path in sorted(self._files(), reverse=True):
            size_so_far += size
            if written_at < expired_before or size_so_far > MOST_BYTES * _SHARE_LEFT_BY_PRUNING:
                with suppress(OSError):
                    path.unlink()
            else:
                self._size = size_so_far

    def _make(self) -> None:
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _files(self) -> list[tuple[float, int, Path]]:
        files = []
        for path in self._path.glob("*turn_*"):
            with suppress(OSError):  # another proxy may have pruned it
                if _OWN_FILE.fullmatch(path.name):
                    stat = path.stat()
                    files.append((stat.st_mtime, max(stat.st_size, _LEAST_BYTES_OF_A_FILE), path))
        return files
