"""Which errors a plainer history may cure. Any other has to reach the client as it is."""

import re

from proxy.repair import fields, media
from proxy.repair.errors import ErrorKind, ParsedError
from proxy.repair.history import History
from proxy.wire.errors import ApiError

IMAGES = r"(?<![a-z])(?:images?(?![a-z]|_gen)|vision|multi.?modal|mmproj)|only supports? text|图片"

_BAD_REQUEST = (400, 404, 422)
_NEVER_THE_HISTORY = (402, 408, 409, 413, 429, 501)
_SIZE = (
    r"\btokens?\b|(?:input|output|prompt|max)_tokens|too.(?:long|large|big)|longer than|\bsize\b|\d ?[kmg]i?b\b|\bbytes"
    r"|(?:input|prompt|max\w*|message|total).length|length of the|out of memory|超[出过长]|过[长大]"
)
_ACCOUNT = (
    r"api.?key|credential|permission|access.denied|subscription|billing|\bcredits?\b|balance|quota|余额"
    r"|\bregion\b|user location"
)
_MODEL = (
    r"\b(?:model|deployment)[\W_]*(?:\S+ |for this resource )?(?:is |was |has been )?"
    r"(?:not.?(?:found|supported|available|loaded|exist)|does not exist|only supported|decommissioned|deprecated)"
    r"|(?:unknown|invalid|unsupported|no such|not a valid|(?:find|load)(?: the)?).model\b"
)
_OTHER_PARAMETER = (
    r"\btools(?:\[|\.\d)|tool.choice|tool type|schema for|support (?:tools|tool use|function calling)|response_format"
    r"|reasoning.effort|text\.(?:format|verbosity)|\b(?:store|stream|instructions)\W? (?:must|is|are)\b"
    r"|\btemperature|'body', '(?!input|messages)"
)
# A name such as `text` is also a plain word, so it counts only where the error calls it a parameter.
_PARAMETER = re.compile(r"(?<!missing )(?:parameter|argument|field)s?(?: supplied)?\W{1,4}(\w+)|\b([a-z]+_\w+)")
# What `param` can be for a fault in an item. Some servers first translate the request into chat messages.
_IN_THE_HISTORY = fields.CONTENT | {"type", "id", "call_id", "role", "name", "namespace", "status"}
_IN_THE_HISTORY |= {"body", "messages", "contents", "prompt", "reasoning", "reasoning_content"}
_PASSING = r"overload|rate.?limit|try again (?:later|in)|temporar|timed? ?out|capacity|download"
_OTHER_CAUSE = "|".join((_SIZE, _ACCOUNT, _MODEL, _PASSING, "previous.response"))
_LIMIT = r"exceed|too many|\blimit"
_INPUT = (
    r"\binput\b(?!/)|\bitems?\b|\bmessages\b|(?:system|assistant|user|tool|developer) message|\broles?\b|template|jinja"
    r"|reasoning|thinking|signature|encrypted|(?:tool|function).(?:call|name|result|use)|\bcontent\b|deseriali[sz]"
    r"|validation error"
)
_FORM = (
    r"invalid(?!.?(?:request|argument|param))|malformed|unsupported|unknown (?!error)|missing|required"
    r"|expected(?! error)|decode|parse|\bmust\b"
)


def may_simplify(error: ApiError, parsed: ParsedError, history: History) -> bool:
    if error.status in _NEVER_THE_HISTORY or error.is_locked or error.is_socket_expiry:
        return False
    if error.status > 500 and not error.message:  # the words of a gateway's page say nothing of the history
        return False
    if ErrorKind.UNKNOWN_ITEM in parsed.kinds:  # the rules have left a reference to a lost answer
        return False
    if parsed.is_overflow or parsed.is_policy or parsed.says(_OTHER_CAUSE) or _blames_parameter(error, parsed, history):
        return False
    if parsed.mentions(IMAGES):
        if media.blames_newest_image(history, parsed.position):
            return False
    elif parsed.says(_LIMIT):  # only a limit on the number of images can be met without losing what was said
        return False
    return _is_about_input(parsed) or (error.status in _BAD_REQUEST and not error.is_transient and parsed.says(r"\w"))


def blames_history(error: ApiError) -> bool:
    """Some servers answer with 500 when their chat template cannot take the history."""
    parsed = ParsedError.read(error)
    return error.status == 500 and _is_about_input(parsed) and not parsed.says(_PASSING)


def gives_no_reason(error: ParsedError) -> bool:
    return not _is_about_input(error) and not error.says(_FORM)


def _is_about_input(error: ParsedError) -> bool:
    return error.position is not None or error.says(f"{_INPUT}|{IMAGES}")


def _blames_parameter(error: ApiError, parsed: ParsedError, history: History) -> bool:
    param = re.split(r"[.\[]", error.param)[0]
    if parsed.position is not None or param == "input":
        return False
    if param.isidentifier() and param not in _IN_THE_HISTORY:
        return True
    named = {quoted or unmistakable for quoted, unmistakable in _PARAMETER.findall(parsed.start)}
    others = set(history.field_names()) - {"input", "type"}
    return not others.isdisjoint({param, *named}) or parsed.says(_OTHER_PARAMETER)
