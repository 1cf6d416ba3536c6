"""How a request becomes a turn, on either transport. Its mode is chosen here, once."""

import math
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from proxy.guard.policy import Policy
from proxy.repair.pending import PendingRequest
from proxy.turn.bookkeeper import Bookkeeper
from proxy.turn.delivery import Delivery, Passthrough
from proxy.turn.ending import Conclusion
from proxy.turn.loop import run_turn
from proxy.turn.memory import ResponseMeter
from proxy.turn.observing import watch_turn
from proxy.turn.outages import Caller
from proxy.turn.outgoing import Outgoing
from proxy.turn.patience import Patience
from proxy.turn.peers import Peers
from proxy.turn.services import Services
from proxy.turn.turn import Turn
from proxy.upstream.headers import Headers, account_of, header
from proxy.upstream.interface import RequestHead
from proxy.wire.errors import Problem, Refused
from proxy.wire.request import Request

_CHOICES = {"mode": ("guard", "observe"), "hold": ("head", "all")}
_STATING_A_TIMEOUT = (b"x-stainless-read-timeout", b"x-stainless-timeout")
# LiveKit opens its socket with aiohttp's bare name. Over HTTP it states this timeout, after which its fallback answers.
_LIVEKIT = re.compile(r"Python/[\d.]+ aiohttp/\S+")
_LIVEKITS_TIMEOUT_SECONDS = 5


class _Mode(NamedTuple):
    run: Callable[[Services, Turn], Awaitable[Conclusion | None]]
    delivery: type[Delivery]
    changes_traffic: bool


_MODES = {
    "guard": _Mode(run_turn, Delivery, changes_traffic=True),
    "observe": _Mode(watch_turn, Passthrough, changes_traffic=False),
}


def is_generation(head: RequestHead) -> bool:
    """`/responses/compact` and `/responses/input_tokens` have a history to repair, but no response to judge."""
    return not head.path.rstrip("/").endswith(("/compact", "/input_tokens"))


def chosen(name: str, services: Services, headers: Headers) -> str:
    """A setting that a request may override with a header. Raises `Refused` for a value that is not known."""
    value = header(headers, b"x-turnguard-" + name.encode()).strip().lower() or getattr(services.settings, name)
    if value not in _CHOICES[name]:
        allowed = " or ".join(map(repr, _CHOICES[name]))
        raise Refused(Problem(400, "invalid_header", f"Turnguard: x-turnguard-{name} must be {allowed}."))
    return value


def is_repeatable(services: Services, request: Request) -> bool:
    """Whether the request may go again, with no verdict, when the pooled connection that it went on was dead."""
    if request.has_effects or _inherits_effects(services, request):
        return False
    # Only a stream would show that a hosted tool has acted.
    return request.stream or not request.has_acting_hosted_tool


def stated_timeout(headers: Headers) -> float:
    """OpenAI's SDKs say over HTTP how long they will wait."""
    timeout = math.inf
    for name, value in headers:
        if name in _STATING_A_TIMEOUT:
            with suppress(ValueError):
                if 0 < float(value) < timeout:
                    timeout = float(value)
    return timeout


def timeout_on_a_socket(headers: Headers) -> float:
    return _LIVEKITS_TIMEOUT_SECONDS if _LIVEKIT.fullmatch(header(headers, b"user-agent")) else math.inf


async def take_turn(
    services: Services, head: RequestHead, request: Request, peers: Peers, books: Bookkeeper
) -> Conclusion | None:
    """None for an observed turn, which leaves nothing to remember."""
    settings = services.settings
    mode_name = chosen("mode", services, head.headers)
    mode = _MODES[mode_name]
    policy = _policy(services, head, request, peers, mode)

    upstream = peers.upstream
    if not policy.has_effects:
        upstream = services.faults.wrap(upstream, request, books.injected)
    capture = None
    if services.captures and books.is_kept:
        upstream = capture = services.captures.begin(head, request.body, upstream, settings.upstream)
    if upstream is not peers.upstream:
        peers = replace(peers, upstream=upstream)
    books.open(request, mode_name, is_streamed=policy.is_streamed, capture=capture)

    account = account_of(head.headers, head.query)
    pending = await _prepare(services, request, peers, account, mode)
    caller = Caller(account, hash(request.model))
    turn = Turn(
        peers,
        policy,
        books,
        outgoing=Outgoing(services, pending, account, peers.chain),
        delivery=mode.delivery(peers, books, settings.max_silence_seconds),
        patience=Patience(services, caller, head.path, peers.timeout),
        meter=ResponseMeter(peers.share, must_fit=mode.changes_traffic),
    )
    return await mode.run(services, turn)


def _policy(services: Services, head: RequestHead, request: Request, peers: Peers, mode: _Mode) -> Policy:
    # A socket's lane must not stand still for a cause that would change nothing.
    can_use_a_cause = mode.changes_traffic and request.generates
    return Policy(
        services.settings,
        request,
        peers.transport,
        is_generation=is_generation(head),
        inherits_effects=_inherits_effects(services, request),
        hold_all=chosen("hold", services, head.headers) == "all",
        keeps_deltas=mode.changes_traffic,
        awaits_cause=can_use_a_cause or not peers.transport.fails_in_one_frame,
    )


def _inherits_effects(services: Services, request: Request) -> bool:
    parent = request.previous_response_id
    return bool(parent) and services.outages.has_effects(parent)


async def _prepare(services: Services, request: Request, peers: Peers, account: bytes, mode: _Mode) -> PendingRequest:
    """Makes the repairs that are sure to be needed, and names what the request continues by upstream's own ids."""
    size = len(request.body)
    look_at_request = partial(
        PendingRequest,
        request,
        tools_as_text=services.settings.tools_as_text,
        may_drop=services.settings.may_drop,
        cache=services.repairs,
        account=account,
        is_rehearsal=not mode.changes_traffic,
        defer=True,
    )
    pending = await services.read(size, look_at_request)
    if pending.needs_preparing:
        await services.work_on(size, pending.prepare)

    real_ids: dict[str, str] = {}
    to_look_up = list(request.referenced_items)
    parent = request.previous_response_id
    if parent in peers.real_ids:
        real_ids[parent] = peers.real_ids[parent]
    elif parent and not peers.chain:
        to_look_up.append(parent)
    if to_look_up:
        real_ids |= await services.ids.real_ids(to_look_up)
    if real_ids:
        await services.work_on(size, pending.map_ids, real_ids)
    return pending
