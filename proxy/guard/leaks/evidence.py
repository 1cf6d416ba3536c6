"""Whether a marker is a leak: each sign for or against has a weight, and their sum decides.

The signs are about form, and not about words, so that they hold in any language.
"""

import re
from collections.abc import Callable

from proxy.guard.leaks.marker import ROLE, ROLES, TOKEN, Marker
from proxy.guard.leaks.quoting import Quoted
from proxy.guard.leaks.recipients import declared_tool
from proxy.guard.leaks.writing_systems import non_latin_systems, writing_system_of

LEAK_WEIGHT = 4

_CALL_NAMESPACES = ("functions.", "multi_tool_use.")
_BUILT_IN = re.compile(
    r"(?:container|browser|canmore|web|file_search|image_gen|repo_browser)\.|(?:python|commentary|final|system)\b"
)
# Tokens that GPT-5 writes where a control token belongs. The last three are `commentary`, translated.
_JUNK = re.compile(r"\+#\+#|#\+#\+|】【|[♀♂]{2}|numerusform|@endsection|մեկնաբանություն|კომენტary|टिप्पणी")
_IN_THE_LAST_TWO_WORDS = r"\S*(?: +\S+)? *\Z"
_JUNK_BEFORE = re.compile(rf"(?:{_JUNK.pattern}){_IN_THE_LAST_TWO_WORDS}")
_DEBRIS_BEFORE = re.compile(
    rf"""\*\*\* End Patch|(?:[}}\]]{{2}}|[."']\}}|[^\w\s]{{5}}|_{{5}}){_IN_THE_LAST_TWO_WORDS}"""
)
_JUNK_AFTER = re.compile(rf"{_JUNK.pattern}|\A  \w")
_GLUED_ROLE = re.compile(rf"""(?:[^\s(\[{{"'`“‘«「（：=*#_/>-]|\+#|</|[a-z.!?]`+)(?:{ROLE}) {{0,2}}\Z""")
_CONTENT_TYPE = re.compile(rf"(?:json|code)\w*:?\s*\Z|\A *{TOKEN}")
_FIELD_AFTER_RECIPIENT = re.compile(r"json|code|commentary|<\|")
_NOTHING_OR_A_CAPITAL = re.compile(r"[\s?:]*(?:\Z|```|[A-Z](?:[a-z]|\b))")
_BODY = re.compile(r"[A-Za-z0-9\[]|\*\*\w|#+ ")
_CLAUSE = re.compile(r"(?: ?[,:，：(（—–→-]{1,2})? ?([^\W\d_][^.,;:!?。，、；：！？।،؟]*)(.?)")
_CODE_BEFORE = re.compile(
    r"""(?: [-_=/$@%]
          | \(\s* | ,\n\s* | [\w"'],          # among arguments
          | [/=]\S*[?&;]                      # in a query
          | (?:\A|\n)\s*[a-z_.]+\.            # mail.to=
          | \w(?<!\bto)=[\w./-]*\w\s+         # from=pending to=
        )\Z""",
    re.VERBOSE,
)
_CODE_AFTER = re.compile(
    r"""  [,;)\]@&/='"*~] | `(?!``) | \((?!\{) | \s*\)
        | \s+[\w.-]*(?<!\bto)=(?!\{|json)     # another setting
        | [a-z]*(?:[ ]=[ ]|[;(_])(?!\{)       # the rest of a variable's name""",
    re.VERBOSE,
)
_MORE_OF_A_SENTENCE = re.compile(rf"(?:{TOKEN})?(?:[.,)。，]| [^\W\dA-Z_])")
_ELLIPSIS = re.compile(r"\.\.\.|…")


def names_a_recipient(marker: Marker) -> bool:
    """`to=functions.edit`, but not `to=Oslo`. The other kinds of marker have no everyday meaning."""
    recipient = marker.recipient
    known = recipient.startswith(_CALL_NAMESPACES) or _BUILT_IN.match(recipient)
    return bool(not recipient or known or declared_tool(recipient, marker.tool_names))


def has_a_role(marker: Marker) -> bool:
    """`assistant to=…`"""
    return bool(marker.recipient) and (marker.line_before + marker.lead_in).rstrip().lower().endswith(ROLES)


def has_a_glued_role(marker: Marker) -> bool:
    """`麻雀assistant to=…`"""
    return bool(marker.recipient and marker.lead_in and _GLUED_ROLE.search(marker.before[-4:] + marker.lead_in))


def follows_junk(marker: Marker) -> bool:
    """`+#+#+#assistant to=…`"""
    return bool(_JUNK_BEFORE.search((marker.line_before + marker.lead_in)[-48:]))


def follows_debris(marker: Marker) -> bool:
    """A row of punctuation, the end of a patch, or one word in a writing system that the text does not use."""
    if not marker.recipient or not (names_a_recipient(marker) or has_a_role(marker)) or follows_junk(marker):
        return False
    last_word = marker.line_before.rstrip().rpartition(" ")[2]
    earlier = marker.before.rstrip().removesuffix(last_word)
    stray_systems = non_latin_systems(last_word) - non_latin_systems(earlier + marker.line_after)
    return bool((earlier.strip() and stray_systems) or _DEBRIS_BEFORE.search(marker.line_before + marker.lead_in))


def breaks_in(marker: Marker) -> bool:
    """It is no word of a sentence: it comes after one, or is a token glued to a word."""
    return marker.at_a_break or (not marker.recipient and marker.before[-1:].isalnum())


def has_a_content_type(marker: Marker) -> bool:
    """`to=… json`"""
    fields = marker.syntax.removeprefix(f"to={marker.recipient}")
    return bool(marker.recipient and (_FIELD_AFTER_RECIPIENT.search(fields) or _CONTENT_TYPE.search(marker.gap)))


def has_junk_after(marker: Marker) -> bool:
    """Junk, the double space that a deleted token leaves, or letters that are out of place."""
    if not marker.recipient:
        return False
    systems = non_latin_systems(marker.gap)
    out_of_place = systems and (_CONTENT_TYPE.search(marker.gap) or systems - non_latin_systems(marker.before))
    return bool(_JUNK_AFTER.search(marker.gap) or (out_of_place and not _starts_with_a_clause(marker.gap)))


def has_arguments(marker: Marker) -> bool:
    return bool(marker.arguments)


def has_a_body(marker: Marker) -> bool:
    """`assistantfinalJupiter`: a message starts directly after the token."""
    opens_a_message = marker.at_a_break and marker.syntax.endswith(("message|>", "final"))
    is_a_letter = marker.after[:1].isalpha()
    return not marker.recipient and bool(_BODY.match(marker.after) or (opens_a_message and is_a_letter))


def repeats(marker: Marker) -> bool:
    """The same header again, on the same line."""
    header = f"to={marker.recipient}"
    return "." in header and header in (marker.syntax + marker.line_after).removeprefix(header)


def ends_abruptly(marker: Marker) -> bool:
    """The line ends, or a new sentence starts. But a sentence may well end with the name of a call."""
    is_a_call = marker.recipient.startswith(_CALL_NAMESPACES)
    if marker.arguments or (is_a_call and not marker.at_a_break):
        return False
    return bool(_NOTHING_OR_A_CAPITAL.match(marker.line_after.removeprefix(". " if is_a_call else "")))


def sentence_runs_on(marker: Marker) -> bool:
    """`to=functions.edit désigne l'outil.` After arguments, only a sentence that began before the marker counts."""
    if has_a_body(marker) or follows_junk(marker) or follows_debris(marker):
        return False
    if _starts_with_a_clause(marker.gap):
        return True
    if marker.at_a_break:
        return False
    # Chinese and Japanese put no space around a foreign word.
    is_enclosed = non_latin_systems(marker.before[-1:]) & non_latin_systems(marker.after[:1])
    arguments, _, tail = marker.arguments.rpartition("}")
    are_whole = arguments.count("{") == arguments.count("}") + 1
    return bool(is_enclosed or (are_whole and _MORE_OF_A_SENTENCE.match(tail)))


def reads_as_code(marker: Marker) -> bool:
    """A keyword argument, a setting, a flag or part of a URL."""
    return bool((not marker.lead_in and _CODE_BEFORE.search(marker.before)) or _CODE_AFTER.match(marker.after))


def is_set_apart(marker: Marker) -> bool:
    return marker.quoted is Quoted.PERHAPS


def is_abridged(marker: Marker) -> bool:
    """`{"path": ...}`, in a sentence."""
    return not marker.at_a_break and bool(_ELLIPSIS.search(marker.arguments))


def _starts_with_a_clause(text: str) -> bool:
    """Words that go on in lower case and in one writing system, up to punctuation or for longer than junk does."""
    clause = _CLAUSE.match(text)
    if not clause or clause[1][0].isupper() or _CONTENT_TYPE.search(text) or _JUNK.search(text):
        return False
    body, next_header, _ = clause[1].partition("to=")
    if not body or len(non_latin_systems(body)) > 1:
        return False
    system, *later = (writing_system_of(word[0]) for word in body.split())
    if later and system not in later:
        return False
    non_ascii = sum(not character.isascii() for character in body)  # Chinese and Thai put no spaces between words
    is_long = len(later) >= 2 or non_ascii >= (12 if system == "CJK" else 20)
    return is_long or (bool(clause[2]) and not next_header)


WEIGHTS: dict[Callable[[Marker], bool], int] = {
    follows_junk: 4,
    follows_debris: 3,
    has_a_glued_role: 3,
    names_a_recipient: 2,
    has_arguments: 2,
    has_junk_after: 2,
    repeats: 2,
    has_a_role: 1,
    has_a_content_type: 1,
    has_a_body: 1,
    breaks_in: 1,
    ends_abruptly: 1,
    is_abridged: -2,
    sentence_runs_on: -3,
    reads_as_code: -3,
    is_set_apart: -3,
}


def is_leak(marker: Marker) -> bool:
    return marker.is_syntax and sum(weight for sign, weight in WEIGHTS.items() if sign(marker)) >= LEAK_WEIGHT
