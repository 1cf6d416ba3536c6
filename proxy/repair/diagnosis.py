"""What an error says of its cause, which decides whether the turn waits, sends again, searches or ends."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from proxy.repair import fields, parameters
from proxy.repair.errors import ErrorKind, ParsedError
from proxy.repair.history import History
from proxy.repair.parameter_names import named_parameters
from proxy.repair.simplify import images
from proxy.repair.tools import dropping
from proxy.repair.tools.blame import blamed_tools, is_about_tools
from proxy.wire.errors import ApiError


class Cause(Enum):
    OUTAGE = auto()
    """It will pass, and blames neither the history nor the model's output. The turn waits."""
    LASTING = auto()
    """The same request would fail again, and no search would help. Unless a rule heals it, the client gets it."""
    MODEL_OUTPUT = auto()
    """The model wrote something that its server could not use. The request goes again, and is never changed."""
    BARE = auto()
    """A 400 or 404 that says nothing. It can be chance only on a route that has answered before."""
    UNEXPLAINED = auto()
    """It may pass, or it may be about the request. The request goes again, and may then be simplified."""


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    missing_item: str = ""
    """The id of an item that upstream cannot find."""
    may_drop: tuple[str, ...] = ()
    """The value of MAY_DROP that would mend the request, if there is one. It includes what is named already."""
    is_worth_a_search: bool = False


_BAD_REQUEST = (400, 404, 422)
_NEVER_THE_HISTORY = (402, 408, 409, 413, 429, 501)
_RECORDABLE_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)

_MODEL_OUTPUT = (
    r"\bmodel (?:has )?(?:produced|generated|emitted|returned (?:an? )?(?:invalid|malformed|empty)|called a)"
    r"|\bmodel(?:'s)? (?:output|response)\b.{0,80}(?:invalid|pars|malformed)"
    r"|pars\w+ (?:the )?model(?:'s)? (?:output|response)"
    r"|error parsing tool call|failed to call a function|tool call validation failed|failed to parse input at pos"
    r"|tool_use_failed|output_parse_failed|json_validate_failed|failed_generation|malformed_function_call"
    r"|tokens remaining in message header"
)
_SIZE = (
    r"\btokens?\b|(?:input|output|prompt|max)_tokens|too.(?:long|large|big)|longer than|\bsize\b|\d ?[kmg]i?b\b|\bbytes"
    r"|(?:input|prompt|max\w*|message|total).length|length of the|out of memory|超[出过长]|过[长大]"
    r"|exceed|too many|\blimit"
)
_ACCOUNT = (
    r"api.?key|credential|permission|access.denied|subscription|billing|\bcredits?\b|balance|quota|余额"
    r"|\bregion\b|user location|must be verified|unauthori[sz]ed|authenticat"
)
_MODEL = (
    r"\b(?:model|deployment)[\W_]*(?:\S+ |for this resource )?(?:is |was |has been )?"
    r"(?:not.?(?:found|supported|available|loaded|exist)|does not exist|only supported|decommissioned|deprecated)"
    r"|(?:unknown|invalid|unsupported|no such|not a valid|access to|(?:find|load))(?: the)?.model\b"
    r"|\bmodel (?:names?|ids?|identifier)\b|(?:supported|available) models|模型不存在"
)
_LACKS_A_FEATURE = r"tool.choice|support (?:tools|tool use|function calling)"
_UNKNOWN_FIELD = r"(?:unsupported|unknown|unrecogni.ed) (?:request )?(?:parameter|argument|field)"
_SCHEMA = r"json.?schema|schema for|regex|grammar"
_PASSING = r"overload|rate.?limit|try again (?:later|in)|temporar|timed? ?out|capacity|download"
_SERVERS_OWN_FAULT = r"internal.?(?:server.?)?error|upstream_error"
_SAYS_NOTHING = re.compile(r"(?:\W|\b40[04]\b|error|bad request|not found)*", re.IGNORECASE)
# What `param` can be for a fault in an item. Some servers first translate the request into chat messages.
_IN_THE_HISTORY = fields.CONTENT | {"type", "id", "call_id", "role", "name", "namespace", "status"}
_IN_THE_HISTORY |= {"body", "messages", "contents", "prompt", "reasoning", "reasoning_content"}


def is_about_model_output(error: ParsedError) -> bool:
    return error.says(_MODEL_OUTPUT)


def is_plain_outage(error: ApiError) -> bool:
    """Whether the error shows that by itself, with no look at the request."""
    if not error.is_outage:
        return False
    parsed = ParsedError.read(error)
    if is_about_model_output(parsed):
        return False
    return parsed.says(_PASSING) or not _may_blame_the_request(parsed)


def _may_blame_the_request(error: ParsedError) -> bool:
    """Some servers answer 500 when their chat template fails, and some gateways relay any refusal as 502."""
    if error.status == 500:
        return error.is_about_input or error.is_about_form
    return error.is_relayed_refusal


def diagnose(error: ApiError, parsed: ParsedError, history: History | None, may_drop: tuple[str, ...]) -> Diagnosis:
    """The first of these that fits decides. The history is None if the body cannot be read."""
    if is_about_model_output(parsed):
        return Diagnosis(Cause.MODEL_OUTPUT)
    if is_plain_outage(error):
        return Diagnosis(Cause.OUTAGE)
    if missing := parsed.kinds.get(ErrorKind.UNKNOWN_ITEM):
        return Diagnosis(Cause.LASTING, missing_item=missing["id"])
    if history is not None and (verdict := _outside_the_history(parsed, history, may_drop)):
        return verdict
    if error.is_outage and not parsed.is_about_input:
        return Diagnosis(Cause.OUTAGE)
    if history is None or _plainly_lasts(error, parsed, history):
        return Diagnosis(Cause.LASTING)
    if error.status in (400, 404) and _says_nothing(error, parsed):
        return Diagnosis(Cause.BARE, is_worth_a_search=error.status == 400 and not _is_web_page(error))
    if parsed.is_about_input:
        return Diagnosis(Cause.UNEXPLAINED, is_worth_a_search=not _names_something_absent(parsed, history))
    if error.status not in _BAD_REQUEST or parsed.says(_SCHEMA):
        return Diagnosis(Cause.LASTING)
    # Inside a stream there is no status to say that the request is at fault.
    blames_itself = error.is_transient or (error.stated_status is None and parsed.says(_SERVERS_OWN_FAULT))
    is_servers_own = blames_itself and not parsed.is_about_form
    is_no_use = is_servers_own or parsed.says(_PASSING) or _names_something_absent(parsed, history)
    return Diagnosis(Cause.UNEXPLAINED, is_worth_a_search=not is_no_use)


def _outside_the_history(error: ParsedError, history: History, may_drop: tuple[str, ...]) -> Diagnosis | None:
    """The diagnosis of an error that blames a parameter or a tool that the request really has."""
    if error.is_overflow or not error.may_be_damage:
        return None
    blames_a_parameter = any(history.has(*path) for path in named_parameters(error, history))
    is_at_tools = is_about_tools(error) and (error.position is not None or "tools" in error.param)
    is_outside = blames_a_parameter or is_at_tools or blamed_tools(error, history)
    if not is_outside:
        return None
    needed = parameters.names_for_may_drop(error, history) or dropping.names_for_may_drop(error, history)
    new = [name for name in needed if _RECORDABLE_NAME.fullmatch(name) and name not in may_drop]
    return Diagnosis(Cause.LASTING, may_drop=tuple(dict.fromkeys([*may_drop, *new])) if new else ())


def _plainly_lasts(error: ApiError, parsed: ParsedError, history: History) -> bool:
    has_own_recovery = error.is_locked or error.is_socket_expiry or parsed.says("previous.response")
    lacks_means = error.is_out_of_funds or error.is_out_of_memory
    is_gateways_page = error.status > 500 and not error.message
    if has_own_recovery or lacks_means:
        return True
    if is_gateways_page or error.status in _NEVER_THE_HISTORY:
        return True
    if parsed.is_overflow or parsed.is_policy:
        return True
    if parsed.says(_UNKNOWN_FIELD) and named_parameters(parsed, history):
        return False  # the request lacks it, and its name, such as `max_tokens`, says nothing of the cause
    if parsed.param == "model" or parsed.says(f"{_ACCOUNT}|{_MODEL}|{_LACKS_A_FEATURE}"):
        return True
    if error.is_transient and parsed.says(_PASSING):
        return False
    if parsed.is_about_images:  # a limit on images, unlike one on tokens, can be met without losing what was said
        return parsed.says(r"\btokens?\b") or images.blames_newest_message(parsed, history)
    return parsed.says(_SIZE)


def _says_nothing(error: ApiError, parsed: ParsedError) -> bool:
    return _is_web_page(error) or _SAYS_NOTHING.fullmatch(parsed.start) is not None


def _is_web_page(error: ApiError) -> bool:
    return not error.message and error.text.lstrip().startswith("<")


def _names_something_absent(error: ParsedError, history: History) -> bool:
    """Whether the error is about a field that is neither in the request nor a part of any item."""
    if error.position is not None:
        return False
    field = re.split(r"[.\[]", error.param)[0]
    is_foreign = field.isidentifier() and field not in _IN_THE_HISTORY
    return is_foreign or bool(named_parameters(error, history)) or error.says("download")
