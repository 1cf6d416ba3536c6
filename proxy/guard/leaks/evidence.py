"""Whether a marker of Harmony is a leak: each sign for or against has a weight, and their sum decides.

The signs are about form, and not about words, so that they hold in any language. `WEIGHTS`, at the end, lists them.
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
_JUNK_CHARS = 48
_IN_THE_LAST_TWO_WORDS = r"\S*(?: +\S+)? *\Z"
_JUNK_BEFORE = re.compile(rf"(?:{_JUNK.pattern}){_IN_THE_LAST_TWO_WORDS}")
# The end of a patch or of arguments, or a row of punctuation.
_DEBRIS_BEFORE = re.compile(
    rf"""\*\*\* End Patch|(?:[}}\]]{{2}}|[."']\}}|[^\w\s]{{5}}|_{{5}}){_IN_THE_LAST_TWO_WORDS}"""
)
_JUNK_AFTER = re.compile(rf"{_JUNK.pattern}|\A  \w")
# A role directly after anything but a space, an opening mark or an operator.
_GLUED_ROLE = re.compile(rf"""(?:[^\s(\[{{"'`“‘«「（：=*#_/>-]|\+#|</|[a-z.!?]`+)(?:{ROLE}) {{0,2}}\Z""")
_CONTENT_TYPE = re.compile(rf"(?:json|code)\w*:?\s*\Z|\A *{TOKEN}")
_FIELD_AFTER_RECIPIENT = re.compile(r"json|code|commentary|<\|")
_NOTHING_OR_A_CAPITAL = re.compile(r"[\s?:]*(?:\Z|```|[A-Z](?:[a-z]|\b))")
# The start of a message: a word, a link, bold text or a heading.
_BODY = re.compile(r"[A-Za-z0-9\[]|\*\*\w|#+ ")
_CLAUSE = re.compile(r"(?: ?[,:，：(（—–→-]{1,2})? ?(?P<words>[^\W\d_][^.,;:!?。，、；：！？।،؟]*)(?P<end>.?)")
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
    """`to=functions.edit`, but not `to=Oslo`. A marker that is no header has no everyday meaning, so it counts too."""
    recipient = marker.recipient
    if not recipient or recipient.startswith(_CALL_NAMESPACES):
        return True
    return bool(_BUILT_IN.match(recipient) or declared_tool(recipient, marker.tool_names))


def has_a_role(marker: Marker) -> bool:
    """`assistant to=…`"""
    return marker.is_header and marker.line_up_to_syntax.rstrip().lower().endswith(ROLES)


def has_a_glued_role(marker: Marker) -> bool:
    """`麻雀assistant to=…`"""
    if not marker.is_header or not marker.lead_in:
        return False
    return bool(_GLUED_ROLE.search(marker.before[-4:] + marker.lead_in))


def follows_junk(marker: Marker) -> bool:
    """`+#+#+#assistant to=…`"""
    return bool(_JUNK_BEFORE.search(marker.line_up_to_syntax[-_JUNK_CHARS:]))


def follows_debris(marker: Marker) -> bool:
    """A row of punctuation, the end of a patch, or one word in a writing system that the text does not use."""
    is_a_likely_header = marker.is_header and (names_a_recipient(marker) or has_a_role(marker))
    if not is_a_likely_header or follows_junk(marker):
        return False
    return _follows_a_stray_word(marker) or bool(_DEBRIS_BEFORE.search(marker.line_up_to_syntax))


def breaks_in(marker: Marker) -> bool:
    """The marker is no word of a sentence: it comes after a sentence, or is a token glued to a word."""
    is_a_glued_token = not marker.is_header and marker.before[-1:].isalnum()
    return marker.at_a_break or is_a_glued_token


def has_a_content_type(marker: Marker) -> bool:
    """`to=… json`"""
    if not marker.is_header:
        return False
    fields = marker.syntax.removeprefix(f"to={marker.recipient}")
    return bool(_FIELD_AFTER_RECIPIENT.search(fields) or _CONTENT_TYPE.search(marker.gap))


def has_junk_after(marker: Marker) -> bool:
    """Junk, the double space that a deleted token leaves, or letters that are out of place."""
    if not marker.is_header:
        return False
    return bool(_JUNK_AFTER.search(marker.gap)) or _has_stray_letters_after(marker)


def has_arguments(marker: Marker) -> bool:
    """`to=… {"path":`"""
    return bool(marker.arguments)


def has_a_body(marker: Marker) -> bool:
    """`assistantfinalJupiter`: a message starts directly after the token."""
    if marker.is_header:
        return False
    if _BODY.match(marker.after):
        return True
    opens_a_message = marker.at_a_break and marker.syntax.endswith(("message|>", "final"))
    return opens_a_message and marker.after[:1].isalpha()


def repeats(marker: Marker) -> bool:
    """The same header comes again on the same line."""
    header = f"to={marker.recipient}"
    return "." in header and header in (marker.syntax + marker.line_after).removeprefix(header)


def ends_abruptly(marker: Marker) -> bool:
    """The line ends after the marker, or a new sentence starts."""
    if marker.arguments:
        return False
    rest = marker.line_after
    if marker.recipient.startswith(_CALL_NAMESPACES):
        if not marker.at_a_break:
            return False  # a sentence may well end with the name of a call
        rest = rest.removeprefix(". ")
    return bool(_NOTHING_OR_A_CAPITAL.match(rest))


def sentence_runs_on(marker: Marker) -> bool:
    """`to=functions.edit désigne l'outil.` After arguments, only a sentence that began before the marker counts."""
    if any(sign(marker) for sign in (has_a_body, follows_junk, follows_debris)):
        return False
    if _starts_with_a_clause(marker.gap):
        return True
    if marker.at_a_break:
        return False
    # Chinese and Japanese put no space around a foreign word.
    is_enclosed = bool(non_latin_systems(marker.before[-1:]) & non_latin_systems(marker.after[:1]))
    return is_enclosed or _goes_on_after_arguments(marker)


def reads_as_code(marker: Marker) -> bool:
    """A keyword argument, a setting, a flag or part of a URL."""
    follows_code = not marker.lead_in and _CODE_BEFORE.search(marker.before)
    return bool(follows_code or _CODE_AFTER.match(marker.after))


def is_set_apart(marker: Marker) -> bool:
    """It stands where samples do, as in a comment or a table."""
    return marker.quoted is Quoted.PERHAPS


def is_abridged(marker: Marker) -> bool:
    """`{"path": ...}`, in a sentence."""
    return not marker.at_a_break and bool(_ELLIPSIS.search(marker.arguments))


def _follows_a_stray_word(marker: Marker) -> bool:
    last_word = marker.line_before.rstrip().rpartition(" ")[2]
    earlier = marker.before.rstrip().removesuffix(last_word)
    stray_systems = non_latin_systems(last_word) - non_latin_systems(earlier + marker.line_after)
    return bool(earlier.strip() and stray_systems)


def _has_stray_letters_after(marker: Marker) -> bool:
    """Letters that are not Latin stand before a content type, or are of a writing system that is new to the text."""
    systems = non_latin_systems(marker.gap)
    if not systems or _starts_with_a_clause(marker.gap):
        return False
    return bool(_CONTENT_TYPE.search(marker.gap) or systems - non_latin_systems(marker.before))


def _goes_on_after_arguments(marker: Marker) -> bool:
    arguments, _, tail = marker.arguments.rpartition("}")
    are_whole = arguments.count("{") == arguments.count("}") + 1
    return are_whole and bool(_MORE_OF_A_SENTENCE.match(tail))


def _starts_with_a_clause(text: str) -> bool:
    """Words that go on in lower case and in one writing system, up to punctuation or for longer than junk does."""
    clause = _CLAUSE.match(text)
    if not clause or clause["words"][0].isupper():
        return False
    if _CONTENT_TYPE.search(text) or _JUNK.search(text):
        return False
    words, next_header, _ = clause["words"].partition("to=")
    if not words or len(non_latin_systems(words)) > 1:
        return False
    system, *later_systems = (writing_system_of(word[0]) for word in words.split())
    if later_systems and system not in later_systems:
        return False
    ends_with_punctuation = bool(clause["end"]) and not next_header
    return ends_with_punctuation or _is_longer_than_junk(words, system)


def _is_longer_than_junk(words: str, system: str) -> bool:
    """Chinese and Thai put no spaces between words, so their letters are counted."""
    non_ascii = sum(not character.isascii() for character in words)
    return len(words.split()) >= 3 or non_ascii >= (12 if system == "CJK" else 20)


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
