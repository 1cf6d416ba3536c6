"""What to do about a turn's problem."""

import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from proxy.record import words
from proxy.record.causes import CAUSES, cause_of
from proxy.record.record import Record
from proxy.wire.reasons import NotRetried, Reason


class Remedy(NamedTuple):
    text: str
    setting: str = ""
    """What the text's last sentence introduces, ready to paste into a shell."""


def remedies(record: Record) -> list[Remedy]:
    """There are none for a turn that had no problem."""
    name = cause_of(record)
    if name is None:
        return []
    if record.injected:
        first = Remedy("Nothing about the fault itself, which was injected as a drill.")
    else:
        cause = CAUSES[name]
        first = Remedy(f"{cause.problem[0].upper()}{cause.problem[1:]}. {cause.remedy}", cause.setting)
    return [first, *_settings_that_would_help(record)]


def may_drop_setting(names: Iterable[str]) -> str:
    """It is empty if there is no name that the setting can hold. Names come from clients, so it is quoted."""
    fitting = [name for name in dict.fromkeys(names) if name.isprintable() and "," not in name]
    return f"TURNGUARD_MAY_DROP={shlex.quote(','.join(fitting))}" if fitting else ""


def _settings_that_would_help(record: Record) -> Iterator[Remedy]:
    if setting := may_drop_setting(record.may_drop):
        yield Remedy("To let the proxy leave out what upstream refused, set", setting)
    if record.would_chiefly:
        yield Remedy(
            "To have the proxy step in, send the header x-turnguard-mode: guard, or set", "TURNGUARD_MODE=guard"
        )
    if record.not_retried == NotRetried.BUDGET and not record.was_told_of_the_limit_in_vain:
        counted = sum(reason != Reason.MAX_OUTPUT_TOKENS for reason in record.retried)
        yield Remedy("Such a turn gets one more try with", f"TURNGUARD_MAX_RETRIES={counted + 1}")
    if record.not_retried and record.outcome != "saved":
        obstacle = words.obstacle(record.not_retried)
        if obstacle.remedy:
            yield Remedy(obstacle.remedy, obstacle.setting)
