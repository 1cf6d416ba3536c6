"""Tells a limit that waiting cannot mend from one that it can, by the words of an error.

A limit per minute often ends with an offer: "add credits", "see billing". So a word for money is not enough, and the
error must say that the money is gone. In doubt a limit counts as passing: a wrong wait costs a minute, but a wrong
"this will last" also stops the client's own retries.
"""

import re

_SPENT_CODE = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(?:spend|usage)_limit_(?:exceeded|reached)|usage_not_included"
    r"|billing_(?:hard_limit|not_active)|budget_exceeded|Request too large for "
)
_SEPARATORS = re.compile(r"[\s_-]+|(?<=[a-z])(?=[A-Z])")
_NEARBY = r"(?:[^.]|\.\d){0,40}?"
_OF_MONEY = "".join(f"(?<!{word} )" for word in ("retry", "token", "time", "thinking", "reasoning", "context"))
_FUNDS = rf"\b(?:credits?(?! card)|balance|funds|{_OF_MONEY}budget|spend(?:ing)?|allowance)\b"
_GONE = r"\b(?:insufficient|exhausted|depleted|exceeded|expired|used up|run out|ran out|not enough)\b"
_WAYS_TO_SAY_NO_FUNDS = (
    # "The balance is too low."
    rf"{_FUNDS}{_NEARBY}(?:{_GONE}|too low|negative|is (?:empty|zero)|(?:limit|cap){_NEARBY}reached)",
    # "You have used all your credits."
    rf"(?:{_GONE}|\b(?:out of|used all|no|requires more)\b)(?: (?!rate|limit)\w+){{0,3}} {_FUNDS}",
    # "You have hit your spending cap."
    rf"\b(?:reached|hit)\b{_NEARBY}(?:{_FUNDS}|usage|billing) (?:limit|cap)",
    r"(?:usage|billing) (?:limit|cap)(?: has been| was| is)? (?:reached|exceeded)",
    # A bare "quota exceeded" is not among these, since Google says that of a limit per minute.
    r"exceeded your current quota|(?:insufficient|out of)(?: \w+)? quota|quota(?: has been| is)? used up",
    # "The account is suspended."
    rf"\b(?:account|billing|plan)\b{_NEARBY}(?:not active|inactive|suspended|disabled|deactivated|not enabled)",
    rf"\b(?:trial|subscription|plan)\b{_NEARBY}(?:expired|has ended)",
    r"payment (?:is )?required|arrear|overdue|past due|unpaid|余额不足|欠费|额度已用",
)
_NO_FUNDS = re.compile("|".join(_WAYS_TO_SAY_NO_FUNDS))
_LONG_PERIOD = re.compile(
    r"(?:\bper |/ ?|\bthis |\bfor the )(?:day|week|month)\b|\b(?:daily|weekly|monthly|[rt]pd)\b|tomorrow"
)
_SHORT_PERIOD = re.compile(r"(?:\bper |/ ?)(?:min|minute|sec|second)\b|\b[rtq]p[ms]\b|concurren|in flight")
_OF_A_LIMIT = re.compile(r"limit|quota|allowance|allocation|\bcap\b|exceeded|too many|used up")
_NO_MEMORY = re.compile(
    r"(?:requires more|not enough|insufficient|out of)(?: \w+){0,2} (?:memory|v?ram)\b|(?:failed|unable) to allocate"
)


def has_a_spent_code(text: str) -> bool:
    """These codes leave no doubt, however deep a gateway has wrapped them."""
    return _SPENT_CODE.search(text) is not None


def says_funds_are_spent(text: str) -> bool:
    words = _as_words(text)
    return bool(_NO_FUNDS.search(words)) and not _SHORT_PERIOD.search(words)


def names_a_long_period(text: str) -> bool:
    """Whether the limit is for a day or longer. Of two periods, the one that was exceeded is named first."""
    words = _as_words(text)
    long, short = _LONG_PERIOD.search(words), _SHORT_PERIOD.search(words)
    if not long or not _OF_A_LIMIT.search(words):
        return False
    return not short or long.start() < short.start()


def says_memory_is_short(text: str) -> bool:
    return _NO_MEMORY.search(_as_words(text)) is not None


def _as_words(text: str) -> str:
    """`free-models-per-day` and `RequestsPerDay` become plain words."""
    return _SEPARATORS.sub(" ", text).lower()
