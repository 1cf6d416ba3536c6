"""The error with which upstream refuses a request, read for its kind and for the place that it names."""

import hashlib
import re
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from proxy.wire.codec import encode
from proxy.wire.errors import ApiError

_ID = r"""['"`]?(?P<id>[^\s'"`,]{0,511}[^\s'"`,.)\]}])"""
_QUOTED_FIELD = r"""['"`](?P<field>\w{1,64})['"`]"""
_FIELD = r"(?:parameter|field|property|argument|key|attribute)s?"
_MEDIA = r"(?:image|file|pdf|document|screenshot|base64)s?"
_FAULT = r"(?:invalid\b|unsupported|\bnot\b|corrupt|badly|malformed|fail|unable|cannot|expired|empty|too large|exceed)"


class ErrorKind(Enum):
    """Each has the wordings that servers use for it. An error can be of several kinds."""

    NO_OUTPUT = (rf"No tool output found for (?P<kind>[a-z_ ]{{1,40}}?) call {_ID}",)
    NO_APPROVAL = (r"do not have an approval: (?P<ids>[\w-]+(?:, ?[\w-]+)*)",)
    NO_CALL = (
        rf"No (?:tool|function) call found for [a-z_ ]{{1,40}} with call_id {_ID}",
        rf"No function call found for call_id {_ID}",
    )
    OUT_OF_ORDER = (
        r"No tool output found|must be followed by tool messages|does not follow tool call",
        r"tool_result\W* blocks? immediately after|must be a response to a prece+ding message",
    )
    REUSED_CALL_ID = (
        rf"Duplicate (?:\w+_output|tool (?:output|result)) for (?:call_id|call id|tool call)\W{{1,3}}{_ID}",
        r"duplicate\W{1,3}(?:\w+\W{1,3}){0,2}?(?:\w*call[_ ]id|\w*call_output|tool[_ ](?:output|result))",
        r"(?:call_id|tool_use)\b.{0,80}?(?:must be unique|is duplicated|more than once|already (?:has|used))",
        r"(?:multiple|more than one) \W?(?:\w*call_output|tool[_ ](?:output|result))",
    )
    STRANDED = (rf"Item {_ID}\W of type \Wreasoning\W was provided without its required following",)
    NO_REASONING = (
        rf"Item {_ID}\W of type \W\w+\W was provided without its required "
        r"(?:\Wreasoning\W item: \W(?P<reasoning>[\w-]{1,128})\W|\Wreasoning|preceding)",
    )
    DUPLICATE_ITEM = (rf"Duplicate item (?:found )?(?:with )?id\W{{1,2}}?{_ID}",)
    UNKNOWN_ITEM = (rf"Item with id {_ID}\W? (?:was )?not found",)
    UNDECRYPTABLE = (
        rf"encrypted[ _]content for (?:item )?{_ID}.{{0,300}}could not be",
        r"invalid_encrypted_content|encrypted[ _]content\b.{0,300}could not be|could not decrypt",
    )
    EXPIRED_CONTAINER = (r"\bcontainer\b.{0,120}?(?:expired|not found)|container_expired|Expected container_id",)
    UNKNOWN_FIELD = (
        rf"(?:unknown|unrecogni[sz]ed|unexpected|unsupported|extra) (?:request )?{_FIELD}\W{{0,3}}?{_QUOTED_FIELD}",
        rf"{_QUOTED_FIELD} (?:was unexpected|is unsupported|is not (?:allowed|permitted))",
        rf"(?:unknown|unrecogni[sz]ed|unexpected|unsupported|extra|additional)[ _](?:request )?{_FIELD}",
        rf"extra inputs|extra_forbidden|{_FIELD}\b.{{0,80}}? not (?:allowed|permitted|supported)",
    )
    MISSING_FIELD = (
        rf"missing (?:required )?{_FIELD}\W{{0,3}}?{_QUOTED_FIELD}",
        rf"{_QUOTED_FIELD} is (?:a )?(?:required|missing)",
        rf"missing[ _]?(?:required|{_FIELD})|{_FIELD} required|is required|is missing|received undefined",
    )
    WRONG_TYPE = (r"invalid[ _]type|should be a valid|must be an? (?:string|array|list|object)|(?:got|received) null",)
    WRONG_VALUE = (
        r"""(?:(?:invalid|unsupported) value|unknown variant):? ['"`](?P<value>[\w-]{0,64})['"`]""",
        r"(?:invalid|unsupported)[ _](?:value|content|part)|supported values|input should be|must be one of",
    )
    EMPTY = (r"empty|missing|required|minimum length|at least 1|(?:got|be|is) null|: ''",)
    MISSPELT = (r"pattern|contains letters|characters",)
    TOO_LONG = (r"too[ _]long|above_max_length|maximum (?:allowed )?length|at most \d+ char|exceeds.{0,40}?\d",)
    UNREADABLE_MEDIA = (
        r"(?:invalid|unsupported)_(?:image|file|base64)|image_(?:parse|too|url)|download",
        rf"\b{_MEDIA}\b.{{0,200}}?{_FAULT}|{_FAULT}.{{0,100}}?\b{_MEDIA}\b",
    )
    UNPARSABLE_BODY = (r"pars(?:e|ing)|(?:invalid|not valid|malformed) json|surrogate|utf-?8|unicode|hex escape",)
    BROKEN_ARGUMENTS = (r"arguments|unterminated|expecting (?:value|property|\W)|unexpected end|\bEOF\b|invalid json",)
    INPUT_IS_NO_LIST = (r"\binput\W{1,4}(?:must be|should be|expected) an? (?:valid )?(?:list|array)",)
    BLOCKED = (r"invalid_prompt|Request blocked",)
    UNDECLARED_TOOLS = (
        r"\A(?!.*tool.choice).*?\b(?:toolConfig|tools)\b\W{0,3}(?:\w+\W{1,3}){0,2}?"
        r"(?:must be|(?:is|are) (?:required|missing|not))(?! (?:an? |unique|support))",
        r"\A(?!.*tool.choice).*?(?:without|\bno|requires?|missing)"
        r"\W{1,3}(?:\w+\W{1,3}){0,2}?(?:tools\b|toolConfig|tool definitions)",
        r"\b(?:tool|function)\b.{0,80}? not (?:declared|defined|found in (?:\w+\W{1,3}){0,2}?tools)|undeclared tool",
    )
    ANYTHING = ("",)

    @property
    def is_unmistakable(self) -> bool:
        """Such an error is healed whatever status or code a gateway gives it."""
        pairs = (ErrorKind.NO_OUTPUT, ErrorKind.NO_APPROVAL, ErrorKind.NO_CALL)
        links = (ErrorKind.STRANDED, ErrorKind.NO_REASONING, ErrorKind.DUPLICATE_ITEM, ErrorKind.UNKNOWN_ITEM)
        return self in (*pairs, *links, ErrorKind.UNDECRYPTABLE, ErrorKind.BLOCKED)

    def search(self, text: str) -> dict[str, str] | None:
        """What the first wording that fits picks out of the text."""
        for wording in self.value:
            if found := re.search(wording, text, re.IGNORECASE | re.DOTALL):
                return found.groupdict("")
        return None


_URL = re.compile(r"""https?://[^\s'"]+""")
_STEP = r"""(?:\[\d{1,9}\]|\[['"][\w-]+['"]\]|(?:[./]| -> )[\w-]+)"""
_PLACE = re.compile(
    rf"\binput((?:\[\d{{1,9}}\]|(?:[./]| -> )\d{{1,9}}\b){_STEP}{{0,12}})"
    r"""|['"]input['"]((?:,\s*\d{1,9}\b)(?:,\s*(?:\d{1,9}\b|['"][\w-]+['"])){0,12})\s*[\])]"""
)
_LIMIT = re.compile(
    r"(?:max(?:imum)?(?: allowed)? (?:length|size)|at most|limit|longer than|exceeds)[a-z :(]{0,20}"
    r"(?P<number>[0-9][0-9,]{0,14}) ?(?P<unit>ki?b|mi?b|tokens|)",
    re.IGNORECASE | re.ASCII,
)
_CHARACTERS_PER = {"": 1, "k": 1000, "m": 1000 * 1000, "t": 4}
_PREFIX = re.compile(r"(?:begins?|starts?) with \W(\w{1,16})")
_SUPPORTED = re.compile(r"(?:supported values|expected|should be)\b(.{0,600})", re.IGNORECASE | re.DOTALL)
_OVERFLOW = r"context.(?:window|length|size|limit)|prompt (?:is )?too long|prompt length"
# OpenRouter gives the code `invalid_prompt` to a request that does not fit its schema.
_POLICY = (
    r"invalid_prompt(?!.*(?:Responses API request|invalid_union))|(?<!retention )policy|content.?(?:filter|management)"
    r"|(?<!['`])moderation|\bsafety\b|ResponsibleAI|flagged|\brisk|inappropriate|(?<!case.)(?<!in)sensitive|prohibited|guardrail"
    r"|\bblocked|violat(?:es|ing)|harmful|unsafe|敏感|违规|不安全"
)
IMAGES = r"(?<![a-z])(?:images?(?![a-z]|_gen)|vision|multi.?modal|mmproj)|only supports? text|图片"
_INPUT = (
    r"\binput\b(?!/)|\bitems?\b|\bmessages\b|(?:system|assistant|user|tool|developer) message|\broles?\b|template|jinja"
    r"|reasoning|thinking|signature|encrypted|(?:tool|function).(?:call|name|result|use)|\bcontent\b|deseriali[sz]"
    r"|validation error"
)
_FORM = (
    r"invalid(?!.?(?:request|argument|param))|malformed|unsupported|not support|unknown (?!error)|missing|required"
    r"|expected(?! error)|decode|parse|\bmust\b|too large"
)
_PLAIN_REFUSAL = r"unsupported (?:parameter|value)|not support param|deserialize the JSON body|validation errors?\b"
# Where a message goes on to repeat the request, or to list what it would take. Either can hold any word.
_ECHO = re.compile(
    r"""['"](?:input|content|text)['"]: ?['"\[{]|input_value=|\bsupported values|expected one of|\braw=['"]"""
    r"|\b(?:supported|allowed|valid) (?:parameters|params|fields|arguments)\b",
    re.IGNORECASE,
)
_ESCAPED_QUOTE = re.compile(r"""\\+(?=['"])""")
_WRAPPED_PARAM = re.compile(r"""['"]param['"]: ?['"]([^'"]{1,200})['"]""")
# How validators such as pydantic and zod list the steps to a field.
_LISTED_PLACE = re.compile(r"""['"](?:loc|path|keys)['"]: ?[\[(]([^\])]{1,200})""")
_WRAPPED = re.compile(r'"(?:raw|details?)": ?(.*)', re.DOTALL)
_BOILERPLATE = re.compile(r"""["]\w+":|'(?:error|message|type|param|code)':|invalid_request(?:_error)?""")
_START_CHARACTERS = 600
_GONE = re.compile(r"(?:status|HTTP)\b.{0,12}?\b4(?:0[0134]|10)\b", re.IGNORECASE)
_READ_CHARACTERS = 8_000
_FAULTY_REQUEST = (400, 404, 413, 415, 422, 500)


@dataclass(frozen=True)
class ParsedError:
    status: int
    text: str
    words: str
    """The text without URLs and places, which can be spelt like anything."""
    param: str
    """The field that upstream blames, also where a gateway has wrapped its error."""
    opening: str
    """The message, up to where it begins to echo the request."""
    start: str
    """The code and the opening, without places and JSON's keys. These words say what the error is about."""
    position: int | None
    """The position in `input` of the item that the error names."""
    path: tuple[str, ...]
    """The path from the named item to what is wrong with it. A server may add names of its own types."""
    limit: int | None
    """The longest that a string may be, in characters."""
    id_prefix: str
    supported: frozenset[str]
    """The words that upstream offers in place of a wrong value."""
    kinds: dict[ErrorKind, dict[str, str]]
    """Each that fits, with what its wording picks out."""

    @classmethod
    def read(cls, error: ApiError) -> "ParsedError":
        text = error.text[:_READ_CHARACTERS]
        without_urls = _URL.sub(" ", text)
        param = error.param[:_START_CHARACTERS] or _first_group(_WRAPPED_PARAM, text)
        opening = _opening_of(error)
        start = " ".join((error.code, error.kind, param, opening))
        steps = _steps_into_input(param) or _steps_into_input(without_urls)
        return cls(
            status=error.status,
            text=text,
            words=_PLACE.sub(" ", without_urls),
            param=param,
            opening=opening,
            start=_BOILERPLATE.sub(" ", _PLACE.sub(" ", start)),
            position=int(steps[0]) if steps else None,
            path=tuple(steps[1:]),
            limit=_limit_in(text),
            id_prefix=_first_group(_PREFIX, text),
            supported=frozenset(re.findall(r"\w+", _first_group(_SUPPORTED, text))),
            kinds={kind: groups for kind in ErrorKind if (groups := kind.search(text)) is not None},
        )

    @cached_property
    def digest(self) -> bytes:
        """A hash that tells a repeated error. Words with digits are left out, as they are often ids or positions."""
        words = re.findall(r"(?<![\w-])[^\W\d]+(?![\w-])", " ".join((self.start, *self.path)))
        return hashlib.sha256(encode([self.status, words])).digest()

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.start, re.IGNORECASE | re.DOTALL) is not None

    def mentions(self, pattern: str) -> bool:
        """Whether it says this, or names a place that is spelt so."""
        return self.says(pattern) or re.search(pattern, " ".join(self.path)) is not None

    def names_field(self, field: str) -> bool:
        """Whether it is about this field of an item, by its place or in its words."""
        if self.path:
            return self.path[-1] == field and not any(step.isdecimal() for step in self.path)
        is_plain_word = "_" not in field
        return re.search(rf"{_FIELD}\W{{1,3}}{field}\b" if is_plain_word else field, self.text) is not None

    @property
    def is_overflow(self) -> bool:
        """A client that is told of it can compact, which no repair does as well."""
        return self.says(_OVERFLOW)

    @property
    def is_policy(self) -> bool:
        return self.says(_POLICY)

    @property
    def is_about_images(self) -> bool:
        return self.mentions(IMAGES)

    @property
    def is_about_input(self) -> bool:
        return self.position is not None or self.says(_INPUT) or self.is_about_images

    @property
    def is_about_form(self) -> bool:
        """Whether it says that something is wrongly written, and not only that the request has failed."""
        return self.says(_FORM)

    @property
    def is_relayed_refusal(self) -> bool:
        """Whether a gateway has given the status of an outage to what is plainly a refusal."""
        return self.status > 500 and (self.position is not None or self.says(_PLAIN_REFUSAL))

    @property
    def may_pass(self) -> bool:
        """Whether it is a failed download, of a link that may work again."""
        return "download" in self.words.lower() and not _GONE.search(self.words)

    @cached_property
    def may_be_damage(self) -> bool:
        """Whether loose wording may be taken for damage in the request. A refusal on grounds of policy never is."""
        blames_the_request = self.status in _FAULTY_REQUEST or self.position is not None or self.is_relayed_refusal
        return blames_the_request and not self.is_policy and not self.says("previous.response")


def _opening_of(error: ApiError) -> str:
    """A gateway may put the error that it got beside a message of its own, so both count."""
    wrapped = _first_group(_WRAPPED, error.text) if error.message else ""
    messages = (error.message or error.text, wrapped)
    openings = [_ECHO.split(_ESCAPED_QUOTE.sub("", message[:_START_CHARACTERS]))[0] for message in messages]
    listed_place = _first_group(_LISTED_PLACE, error.text[:_READ_CHARACTERS])
    if listed_place and listed_place not in openings[0]:
        openings.append(f"field {' '.join(listed_place.split())}")
    return _URL.sub(" ", " ".join(openings))


def _first_group(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.search(text)
    return found[1] if found else ""


def _steps_into_input(text: str) -> list[str]:
    """Of `input[3].content[0]`, these are `3`, `content` and `0`."""
    place = _PLACE.search(text)
    return re.findall(r"\w[\w-]{0,63}", place[1] or place[2]) if place else []


def _limit_in(text: str) -> int | None:
    found = _LIMIT.search(text)
    if not found:
        return None
    return int(found["number"].replace(",", "")) * _CHARACTERS_PER[found["unit"][:1].lower()]
