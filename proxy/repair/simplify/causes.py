"""Kept for the turn's loop until that reads a `Diagnosis`."""

from proxy.repair.diagnosis import is_plain_outage
from proxy.wire.errors import ApiError


def blames_history(error: ApiError) -> bool:
    return error.status == 500 and not is_plain_outage(error)
