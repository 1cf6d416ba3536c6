"""How the model families that do not speak Harmony write a call.

Servers delete or respell special tokens, and models mix syntaxes. So any family's header may follow any marker.
"""

from typing import NamedTuple


class Family(NamedTuple):
    markers: tuple[str, ...]
    """How the family's calls start. Bare JSON and Python start with a bracket, which needs no entry."""
    headers: tuple[str, ...]
    """Patterns for a call up to its arguments, without the tags around it. The one group is the tool's name."""


def _key(words: str) -> str:
    return rf"""\s*["'](?:{words})["']\s*:\s*"""


_NAME = r"(?<![\w.-])([\w.-]{1,128}?)"
_QUOTED_NAME = rf"""["']{_NAME}["']"""
# The tag is closed and no sentence goes on from it, or its arguments follow.
_END_OF_TAG = r"(?= ?/?>(?![.,]| \w)|[^\w.>-]{0,3}[{<])"
_OBJECT = r"""(?=\{\s*["'][\w-]+["']\s*:|\{\w+:[<"]|\{\})"""
_NAME_FIELD = _key("name|tool|tool_name|function") + _QUOTED_NAME
# A tool's definition has a name and `parameters` too.
_NO_SCHEMA = r'(?!\s*\{\s*"(?:type": ?"object|properties)")'
_ARGUMENTS_KEY = _key("arguments|parameters|args|params|input") + _NO_SCHEMA
_OUTER_FIELD = _key("type|id|function|function_call|tool_calls?") + r"""(?:["'][\w-]*["'],|\[?\s*\{)"""

FAMILIES = {
    "Hermes": Family(
        markers=("<tool",),
        headers=(rf"<tool_call>\s*\{{{_NAME_FIELD}", rf"<(?:tool_|function_)name>{_NAME}</"),
    ),
    "Qwen": Family(
        markers=("<tool", "<function"),
        headers=(rf"""<(?:function|tool_call)(?:[=/]| name=)["']?{_NAME}["']?{_END_OF_TAG}""",),
    ),
    "DeepSeek V3, R1 and V3.1": Family(
        markers=("<｜", "< |"),
        headers=(rf"function ?<[^<>]{{1,16}}> ?{_NAME}\s*[`{{]", rf"{_NAME} ?<[｜| ]+tool.sep[｜| ]+>\s*\{{"),
    ),
    "DeepSeek V3.2 and V4": Family(
        markers=("<｜", "< |", "<‖", "<||", "<|DSML", "<DSML", "<invoke"),
        headers=(rf"<[^<>]{{0,16}}invoke name={_QUOTED_NAME}{_END_OF_TAG}",),
    ),
    "Kimi K2": Family(
        markers=("<|tool", "functions."),
        headers=(rf"{_NAME}(?::\w{{1,40}})?\s*<\|tool_call_arg", rf"{_NAME}:\d+\s*{_OBJECT}"),
    ),
    "Kimi K3": Family(
        markers=("<|open|>", "call tool="),
        headers=(rf"call tool={_QUOTED_NAME}(?: index=|<)",),
    ),
    "GLM": Family(
        markers=("<tool", "<arg_key>"),
        headers=(rf"<tool_call>\n?{_NAME}(?=[<>\n]| \w+=)", rf"{_NAME}\s*(?:<arg_key>|</tool_call>|{_OBJECT})"),
    ),
    "Mistral": Family(
        markers=("[TOOL_",),
        headers=(rf"{_NAME}\[(?:ARGS|CALL_ID)\]",),
    ),
    "Gemma": Family(
        markers=("<|tool", "<start_function_call>", "call:"),
        headers=(rf"call:(?:[\w-]{{1,64}}:)?{_NAME} ?[{{(]",),
    ),
    "Llama": Family(
        markers=("<|python_",),
        headers=(
            rf"\{{(?:{_OUTER_FIELD}){{0,5}}{_NAME_FIELD}\s*,{_ARGUMENTS_KEY}",
            rf"\{{{_ARGUMENTS_KEY}\{{(?s:.{{0,200}}?)\}}\s*,{_NAME_FIELD}",
            rf"""(?<=[>\[\]])\s?(?:print\()?{_NAME}(?:\.call)?\((?:\w+ ?=|[){{"'])""",
        ),
    ),
}
MARKERS = tuple(dict.fromkeys(marker for family in FAMILIES.values() for marker in family.markers))
HEADER = "|".join(header for family in FAMILIES.values() for header in family.headers)
