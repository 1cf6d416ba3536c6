"""When each outage began, so that it is waited for once and not once for each of a client's retries."""

import asyncio

from cachetools import TTLCache

from proxy.guard.verdict import Verdict
from proxy.repair.simplify.causes import blames_history

# An outage of which nothing has been heard for this long is taken to have passed.
_FORGOTTEN_AFTER_SECONDS = 300
# Azure can take half a minute to find a response that it has just stored.
_STORED_WITHIN_SECONDS = 60
_MOST_ENTRIES = 20_000


def is_outage(verdict: Verdict) -> bool:
    """An error that blames the history will not pass, whatever its status."""
    return verdict.looks_like_outage and not (verdict.error and blames_history(verdict.error))


def _now() -> float:
    return asyncio.get_running_loop().time()


class Outages:
    def __init__(self) -> None:
        self._began_at: TTLCache[tuple[bytes, int], float] = TTLCache(_MOST_ENTRIES, _FORGOTTEN_AFTER_SECONDS, _now)
        self._just_stored: TTLCache[tuple[bytes, int], None] = TTLCache(_MOST_ENTRIES, _STORED_WITHIN_SECONDS, _now)

    def began_at(self, account: bytes, model: str) -> float:
        """An error has come for this key and model. Returns the time of the first since the last success."""
        began_at = self._began_at[account, hash(model)] = self._began_at.get((account, hash(model)), _now())
        return began_at

    def end(self, account: bytes, model: str) -> None:
        self._began_at.pop((account, hash(model)), None)

    def note_stored(self, account: bytes, response_id: str) -> None:
        self._just_stored[account, hash(response_id)] = None

    def was_just_stored(self, account: bytes, response_id: str) -> bool:
        return bool(response_id) and (account, hash(response_id)) in self._just_stored
