"""How the model families that do not speak Harmony write a call."""

from typing import NamedTuple


class Family(NamedTuple):
    markers: tuple[str, ...]
    """How its calls start. Bare JSON and Python start with a bracket, which needs no entry."""
    headers: tuple[str, ...]
    """Patterns for a call up to its arguments, without the tags around it. The one group is the tool's name."""


_NAME = r"(?<![\w.-])([\w.-]{1,128}?)"
_QUOTED_NAME = rf"""["']{_NAME}["']"""
_END_OF_TAG = r" ?/?>(?= *[<{\r\n]|\s*\Z)"
_OBJECT = r"""(?=\{\s*["'][\w-]+["']\s*:|\{\})"""


def _key(words: str) -> str:
    return rf"""\s*["'](?:{words})["']\s*:\s*"""


_NAME_KEY = _key("name|tool|tool_name|function")
_ARGUMENTS_KEY = _key("arguments|parameters|args|params|input") + r'(?!\s*\{\s*"(?:type": ?"object|properties)")'
_ENVELOPE = _key("type|id|function|function_call|tool_calls?") + r"""(?:["'][\w-]*["'],|\[?\s*\{)"""

# Servers delete or respell special tokens, and models mix syntaxes. So any header may follow any marker.
FAMILIES = {
    "Hermes": Family(("<tool",), (rf"<tool_call>\s*\{{{_NAME_KEY}{_QUOTED_NAME}",)),
    "Qwen": Family(
        ("<function",), (rf"""<(?:function|tool)(?:=| name=)["']?{_NAME}["']?(?:{_END_OF_TAG}|\s*[{{<])""",)
    ),
    "DeepSeek V3 and R1": Family(
        ("<｜", "< |"), (rf"function ?<[^<>]{{1,16}}> ?{_NAME}\s*[`{{]", rf"{_NAME} ?<[｜| ]+tool.sep")
    ),
    "DeepSeek V3.2 and V4": Family(
        ("<‖", "<||", "<|DSML", "<DSML", "<invoke"), (rf"<[^<>]{{0,16}}invoke name={_QUOTED_NAME}{_END_OF_TAG}",)
    ),
    "Kimi K2": Family(("<|tool", "functions."), (rf"{_NAME}:\w{{1,40}}\s*(?:<\|tool|{_OBJECT})",)),
    "Kimi K3": Family(("<|open|>", "call tool="), (rf"(?:tools)?call tool={_QUOTED_NAME}(?: index=|<)",)),
    "GLM": Family(("<tool", "<arg_key>"), (rf"{_NAME}\s*(?=<arg_key>|</?tool_call>|{_OBJECT})",)),
    "Mistral": Family(("[TOOL_", "[ARGS]", "[CALL_ID]"), (rf"{_NAME} ?\[(?:ARGS|CALL_ID)\]",)),
    "Gemma": Family(("<|tool", "<start_function_call>", "call:"), (rf"call:(?:[\w-]{{1,64}}:)?{_NAME} ?[{{(]",)),
    "Llama": Family(
        ("<|python_",),
        (
            rf"\{{(?:{_ENVELOPE}){{0,5}}{_NAME_KEY}{_QUOTED_NAME}\s*,{_ARGUMENTS_KEY}",
            rf"\{{{_ARGUMENTS_KEY}\{{(?s:.{{0,200}}?)\}}\s*,{_NAME_KEY}{_QUOTED_NAME}",
            rf"(?<=[>\[\]])\s?{_NAME}(?:\.call)?\((?:\w+ ?=|[){{])",
        ),
    ),
}
MARKERS = tuple(dict.fromkeys(marker for family in FAMILIES.values() for marker in family.markers))
HEADER = "|".join(header for family in FAMILIES.values() for header in family.headers)
