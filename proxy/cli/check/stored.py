"""Deletes the responses that a case had upstream store."""

import time
from collections.abc import Callable
from http import HTTPStatus

LAG_SECONDS = 35
"""Azure may not find a response that it has just streamed. Users report 7 s as usual, and 33 s at worst."""
_POLL_SECONDS = 1


class StoredResponses:
    def __init__(self) -> None:
        self._ended: set[str] = set()
        self._given_up: set[str] = set()
        self._all_stored_by = 0.0
        self._server_stores = False
        self._server_lags = False

    def note_ended(self, response_id: str) -> None:
        self._ended.add(response_id)
        self._all_stored_by = time.monotonic() + LAG_SECONDS

    def note_renamed(self, shown_id: str, real_id: str) -> None:
        """The client of a retried turn may have been shown the id of an attempt that was given up."""
        self._ended.discard(shown_id)
        self.note_given_up(shown_id)
        self.note_ended(real_id)

    def note_given_up(self, response_id: str) -> None:
        """An attempt that was cut off may have been stored, or not."""
        self._given_up.add(response_id)

    def note_that_server_stores(self) -> None:
        """Some servers ignore `store`, and their 404 is final."""
        self._server_stores = True

    def note_that_server_lags(self) -> None:
        self._server_lags = True

    def delete_all(self, delete: Callable[[str], int | None]) -> list[str]:
        """Returns the ids of those that upstream may still have. `delete` returns upstream's status, if it answers."""
        not_found = sorted(self._ended | self._given_up)
        refused = []
        while True:
            statuses = {response_id: delete(response_id) for response_id in not_found}
            not_found = [each for each, status in statuses.items() if status == HTTPStatus.NOT_FOUND]
            refused += [each for each, status in statuses.items() if each not in not_found and not _is_success(status)]
            overdue = [each for each in not_found if self._server_stores and each in self._ended]
            if overdue:
                self._server_lags = True
            may_still_come = self._server_lags and time.monotonic() < self._all_stored_by
            if not (not_found and may_still_come):
                return refused + overdue
            time.sleep(_POLL_SECONDS)


def _is_success(status: int | None) -> bool:
    return status is not None and 200 <= status < 300
