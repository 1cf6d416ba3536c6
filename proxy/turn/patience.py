"""One turn's waiting. A request gets one wait, and so does an outage, however often clients send again."""

import asyncio
import math

from proxy.guard.verdict import UpstreamFailure, Verdict, error_of
from proxy.repair.diagnosis import Diagnosis
from proxy.turn.outages import Caller, now
from proxy.turn.services import Services
from proxy.turn.situation import Leeway
from proxy.wire.request import Request

# The part of the client's own timeout that may be spent, so that it gets the real error and not a timeout.
_SHARE_OF_CLIENTS_TIMEOUT = 0.8
_LONGEST_STATUS = 64


class Patience:
    def __init__(self, services: Services, caller: Caller, route: str, client_timeout: float) -> None:
        self._services = services
        self._outages = services.outages
        self._caller = caller
        self._route = route
        self._client_gives_up_at = now() + client_timeout * _SHARE_OF_CLIENTS_TIMEOUT
        self._seconds_waited = 0.0
        """The seconds of the waits that are over."""
        self._waiting_since: float | None = None
        """A wait lasts from its first error until upstream accepts the request, so upstream's time counts too."""
        self._request_digest = b""
        self._missing_item = ""
        """The id of the item that the latest error could not find."""

    @property
    def route_has_answered(self) -> bool:
        return self._outages.has_answered(self._route)

    def note_error(self, verdict: Verdict, diagnosis: Diagnosis | None, request_digest: bytes) -> None:
        """An attempt has failed before any item."""
        self._request_digest = request_digest
        self._missing_item = diagnosis.missing_item if diagnosis else ""
        self._outages.note_error(self._caller, _status_of(verdict))

    def leeway(self, verdict: Verdict, *, is_kept_alive: bool) -> Leeway:
        of_client = math.inf if is_kept_alive else self._client_gives_up_at - now()
        if self._outages.has_had_its_wait(self._request_digest):
            return Leeway(of_client, 0, 0)
        longest = self._services.settings.max_wait_seconds
        of_request = min(of_client, longest - self._seconds_waited - self._seconds_in_this_wait())
        of_outage = min(of_request, longest - self._outages.age(self._caller, _status_of(verdict)))
        return Leeway(of_client, of_request, of_outage)

    def was_just_stored(self, verdict: Verdict, request: Request) -> bool:
        """Whether what the error says is missing may yet turn up."""
        error = error_of(verdict)
        account = self._caller.account
        if error is None:
            return False
        if error.parent_may_turn_up:
            return self._outages.was_just_stored(account, request.previous_response_id)
        return self._outages.stores_items(account) and self._outages.was_just_stored(account, self._missing_item)

    def begin_wait(self, verdict: Verdict) -> None:
        if self._waiting_since is None:
            self._waiting_since = now()
        self._outages.begin(self._caller, _status_of(verdict))

    async def sleep(self, seconds: float, interrupted: asyncio.Event) -> bool:
        """False if the client or a shutdown has cut it short."""
        waits = [asyncio.create_task(event.wait()) for event in (interrupted, self._services.draining)]
        try:
            done, _ = await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        return not done

    def note_repair(self) -> None:
        has_waited_for_the_item = self._missing_item and self._waiting_since is not None
        if has_waited_for_the_item:
            self._outages.note_item_never_stored(self._caller.account)

    def note_acceptance(self) -> None:
        if self._waiting_since is not None:
            self._seconds_waited += self._seconds_in_this_wait()
            self._waiting_since = None
        self._outages.note_success(self._caller, self._route)

    def close(self) -> None:
        """If the turn ends during its wait, even by a hang-up, the client's own retry gets the error at once."""
        if self._waiting_since is not None:
            self._outages.note_wait_in_vain(self._request_digest)

    def _seconds_in_this_wait(self) -> float:
        return 0 if self._waiting_since is None else now() - self._waiting_since


def _status_of(verdict: Verdict) -> str:
    """What tells one outage from another. An error inside a stream has only its code."""
    if not isinstance(verdict, UpstreamFailure):
        return "no reply"
    return str(verdict.error.stated_status or verdict.error.code[:_LONGEST_STATUS])
