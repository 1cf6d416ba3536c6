"""How a turn begins, on either transport: its pending, its record, and the machine that runs it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from proxy.drivers.parts import Refused
from proxy.drivers.services import Services
from proxy.guard.policy import Policy
from proxy.record.attribution import attribute
from proxy.record.record import Record, bounded
from proxy.repair.pending import PendingRequest
from proxy.turn.observer import Observer
from proxy.turn.signals import Machine
from proxy.turn.turn import Turn
from proxy.upstream.headers import Headers, credentials_of, header
from proxy.wire.errors import Problem
from proxy.wire.reasons import Reason
from proxy.wire.request import Request


def new_record(services: Services, transport: str) -> Record:
    return Record(mode=services.settings.mode, transport=transport)


def requested_hold(headers: Headers) -> str:
    hold = header(headers, b"x-turnguard-hold").lower()
    if hold not in ("", "head", "all"):
        raise Refused(Problem(400, "invalid_header", "Turnguard: x-turnguard-hold must be 'all' or 'head'."))
    return hold


async def pending_of(
    services: Services, request: Request, headers: Headers, real_id_of: Callable[[str], Awaitable[str]]
) -> PendingRequest:
    """The request with its up-front repairs, and chained to the id by which upstream knows its parent."""
    settings, size = services.settings, len(request.body)
    new_pending = partial(
        PendingRequest,
        request,
        tools_as_text=settings.tools_as_text,
        cache=services.mended,
        account=credentials_of(headers),
        is_rehearsal=settings.mode == "observe",
    )
    pending = await services.work_on(size, new_pending)
    shown_id = request.previous_response_id
    if shown_id and not pending.is_rehearsal and (real_id := await real_id_of(shown_id)) != shown_id:
        await services.work_on(size, lambda: pending.chain_to(real_id))
    return pending


def begin(
    services: Services, policy: Policy, pending: PendingRequest, record: Record, headers: Headers, started_at: float
) -> Machine:
    request = policy.request
    record.model, record.stream = bounded(request.model), request.stream or policy.on_socket
    attribute(record, headers, request, services.settings.label)
    services.recorder.open(record, header(headers, b"traceparent") if record.trace_id else "")
    return (Observer if services.settings.mode == "observe" else Turn)(policy, pending, record, started_at)


def record_refusal(
    services: Services, record: Record, headers: Headers, cause: BaseException, started_at: float
) -> None:
    """For a turn that never began: the proxy refused it or failed, or the client left while it was being read."""
    if isinstance(cause, Refused):
        record.finish_reason = Reason.REFUSED
        record.status, record.error_code = cause.problem.status, cause.problem.code
    else:
        record.finish_reason = Reason.PROXY_ERROR if isinstance(cause, Exception) else Reason.CLIENT_CLOSED
    record.duration_ms = round((asyncio.get_running_loop().time() - started_at) * 1000)
    attribute(record, headers, None, services.settings.label)
    services.recorder.add(record)
