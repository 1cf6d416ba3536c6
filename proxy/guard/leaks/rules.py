"""What makes a marker a leak. A false alarm costs the user a turn, so a marker alone is never enough."""

import re

from proxy.guard.leaks.site import CODE_AFTER, FOREIGN, TALK_AFTER, Site
from proxy.wire.items import CONTROL_TOKEN_NAMES

_CALL = re.compile(r"(?:functions|multi_tool_use)\.")
_BUILT_IN = re.compile(r"(?:container|browser|canmore|web|python|file_search|image_gen|commentary|repo_browser)\b")
_CHANNELS = ("final", "system")

_ARGUMENTS = re.compile(r'[^\n]{0,60}?(?:\n\s*)?(?:\{\s*["}]|<\||\*\*\* Begin)|[^\n{]{0,60}?(?:json|code):?\s*[\n{\[]')
_DEBRIS = re.compile(r"[ \t?]*(?:[^\x00-\x7f。，、；！？][ \t]*)*(?:(?:json|code|commentary):?\s*)*(?:\r?\n|to=|\Z)")
_SENTENCE = re.compile(r"[.,:]? [a-z]+ [a-z]+|\.(?:\s|\Z)")
_OTHER_SCRIPT = re.compile(rf"\s*{FOREIGN}")
_INSIDE_A_FOREIGN_SENTENCE = re.compile(rf"{FOREIGN}(?<![。！？])\s*\Z")
_WRAPPER = re.compile(r'\{\s*"tool_uses"\s*:\s*\[\s*\{\s*"(?:recipient|parameters")')
_TOKEN = re.compile(rf"<\|(?:{CONTROL_TOKEN_NAMES})\|>(.*)", re.DOTALL)
_JOINED_ON = re.compile(r"[\w{\[]|<\|")
_STRIPPED = re.compile(r"assistant(?:final|analysis|commentary)(.*)", re.DOTALL)
_OPENING_THOUGHT = re.compile(r"(?:analysis|commentary)(?:The|We|I|User|Need|Let['’]?s?) (?!(?:is|and|or) )[a-z]")


def _names_a_tool(site: Site) -> bool:
    return bool(_BUILT_IN.match(site.recipient)) or site.recipient in site.tool_names


def header_with_arguments(site: Site) -> bool:
    """`to=functions.edit 竹林json {"path": …`"""
    plausible = (
        _CALL.match(site.recipient) or site.has_role or site.at_a_break or (_names_a_tool(site) and not site.glued)
    )
    return bool(plausible and _ARGUMENTS.match(site.rest))


def header_with_role(site: Site) -> bool:
    """`…at three. 麻雀assistant to=final`"""
    if not site.recipient or not (site.has_role or site.after_junk or site.lead_in.endswith("<|")):
        return False
    return site.at_a_break or site.glued or "<|" in site.lead_in or bool(_DEBRIS.match(site.rest))


def call_header_alone(site: Site) -> bool:
    """`I will check. to=functions.refresh`, with nothing or junk where the arguments belong."""
    if not _CALL.match(site.recipient) or _SENTENCE.match(site.rest) or site.among_settings:
        return False
    if site.before.endswith(".") and site.rest.isascii():
        return False  # `mail.to=functions.notify`
    if _INSIDE_A_FOREIGN_SENTENCE.search(site.before):
        return bool(_DEBRIS.match(site.rest))
    changes_script = _OTHER_SCRIPT.match(site.rest) and not re.search(FOREIGN, site.before)
    return bool(site.at_a_break or changes_script or site.rest.lstrip().startswith(f"to={site.recipient}"))


def other_header_alone(site: Site) -> bool:
    """`to=container.exec code`"""
    known = _names_a_tool(site) or site.recipient in _CHANNELS
    return known and site.at_a_break and not site.among_settings and bool(_DEBRIS.match(site.rest))


def parallel_wrapper(site: Site) -> bool:
    """`{"tool_uses":[{"recipient_name": …`"""
    return bool(_WRAPPER.match(site.marker))


def control_token(site: Site) -> bool:
    """A Harmony token that is joined to the text. One that stands as a word in a sentence is being discussed."""
    token = _TOKEN.match(site.marker)
    if not token or TALK_AFTER.match(token[1]):
        return False
    ends_the_line = not token[1].partition("\n")[0].strip()
    return bool(_JOINED_ON.match(token[1])) or (ends_the_line and (site.glued or site.at_a_break))


def stripped_tokens(site: Site) -> bool:
    """`…briefly.assistantfinalJupiter`: Harmony, after a server has deleted its tokens."""
    found = _STRIPPED.match(site.marker)
    if not found or TALK_AFTER.match(found[1]) or CODE_AFTER.match(found[1]):
        return False
    return site.at_a_break or site.glued or found[1][:1].isupper()


def opening_thought(site: Site) -> bool:
    """`analysisThe user asks…`: how such a text begins, in time to stop it at the head."""
    return site.at_a_break and bool(_OPENING_THOUGHT.match(site.marker))


RULES = (
    header_with_arguments,
    header_with_role,
    call_header_alone,
    other_header_alone,
    parallel_wrapper,
    control_token,
    stripped_tokens,
    opening_thought,
)
