"""What earlier turns had to mend, so that a healed session is not refused again on every turn."""

import hashlib
import threading
from collections import OrderedDict
from dataclasses import dataclass

from proxy.repair.heals import Heal
from proxy.wire.codec import Json, encode

_MOST_SCOPES = 256
_MOST_LESSONS = 64


@dataclass(frozen=True)
class Lesson:
    heal: Heal
    prefix: str
    damaged: frozenset[bytes]


def digest(value: Json | list[str]) -> bytes:
    return hashlib.sha256(encode(value)).digest()[:16]


class Mended:
    """Hashes of damaged items, for each key and model. It is bounded, and safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lessons: OrderedDict[bytes, list[Lesson]] = OrderedDict()

    def recall(self, scope: bytes) -> list[Lesson]:
        with self._lock:
            return self._lessons.get(scope, [])

    def keep(self, scope: bytes, lessons: list[Lesson]) -> None:
        with self._lock:
            self._lessons[scope] = [*self._lessons.pop(scope, []), *lessons][-_MOST_LESSONS:]
            if len(self._lessons) > _MOST_SCOPES:
                self._lessons.popitem(last=False)
