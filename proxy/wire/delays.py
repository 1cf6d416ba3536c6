"""How long upstream asks to wait. Header names are in lower case."""

import re
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

_NUMBER = re.compile(r"\d{1,13}(?:\.\d{1,12})?")
# By the start of a unit's name. The first that fits counts.
_SECONDS_PER = {"ms": 0.001, "milli": 0.001, "mo": 30 * 86400.0, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_DURATION = re.compile(rf"({_NUMBER.pattern}) ?({'|'.join(_SECONDS_PER)})[a-z]*,? ?")
_ASKS_TO_WAIT = r'(?:try again|retry|resets?) (?:in|after) (?:about |~)?|please wait |"retrydelay": ?"'
_DELAY_IN_WORDS = re.compile(rf"(?:{_ASKS_TO_WAIT})((?:{_DURATION.pattern})+)")
# A reset is a number of seconds to wait, or a time since 1970 in seconds or in milliseconds. Its size tells which.
_LEAST_TIME_IN_SECONDS = 1e9
_LEAST_TIME_IN_MILLISECONDS = 1e12


def delay_in_headers(headers: Mapping[str, str]) -> float | None:
    milliseconds = headers.get("retry-after-ms", "")
    if _NUMBER.fullmatch(milliseconds):
        return float(milliseconds) / 1000
    seconds_or_date = headers.get("retry-after", "")
    if _NUMBER.fullmatch(seconds_or_date):
        return float(seconds_or_date)
    date = _read_date(seconds_or_date)
    return None if date is None else _seconds_until(date, headers)


def delay_in_words(text: str) -> float | None:
    """As in "Please try again in 1m3s"."""
    stated = _DELAY_IN_WORDS.search(text.lower())
    if not stated:
        return None
    return sum(float(number) * _SECONDS_PER[unit] for number, unit in _DURATION.findall(stated[1]))


def delay_until_reset(headers: Mapping[str, str]) -> float | None:
    """Gateways send the reset with every reply, so it says nothing while some of that limit remains."""
    stated = headers.get("x-ratelimit-reset", "")
    if not _NUMBER.fullmatch(stated) or headers.get("x-ratelimit-remaining", "0") != "0":
        return None
    reset = float(stated)
    if reset >= _LEAST_TIME_IN_MILLISECONDS:
        return _seconds_until(reset / 1000, headers)
    if reset >= _LEAST_TIME_IN_SECONDS:
        return _seconds_until(reset, headers)
    return reset


def _seconds_until(moment: float, headers: Mapping[str, str]) -> float | None:
    """By the reply's own date, since this machine's clock may differ from upstream's."""
    now = _read_date(headers.get("date", ""))
    return None if now is None else max(0.0, moment - now)


def _read_date(text: str) -> float | None:
    try:
        fields = parsedate_tz(text)
        return mktime_tz(fields) if fields else None
    except (ValueError, OverflowError):
        return None
