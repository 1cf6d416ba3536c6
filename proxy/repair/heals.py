"""Heals: what upstream says, and what to do about it.

A refusal names one item, and a history may have hundreds with the same defect. So a rule that fires a second
time in a turn is *widened*: it mends every item that could have the defect. The first row that matches the
refusal and changes the request wins.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from proxy.repair import mends
from proxy.wire.errors import ApiError


@dataclass(frozen=True)
class Heal:
    name: str
    says: str
    mend: Callable[[mends.Case], int]
    status: int | None = None
    """Set on a rule that guesses: it applies to this status alone, and never to a refusal in `_NEVER_GUESS`."""

    def match(self, refusal: ApiError) -> dict[str, str] | None:
        if self.status and (refusal.status != self.status or _NEVER_GUESS.search(refusal.text)):
            return None
        found = re.search(self.says, refusal.text, re.IGNORECASE | re.DOTALL)
        return found.groupdict("") if found else None


_NEVER_GUESS = re.compile(r"previous_response_not_found|Previous response with id|invalid_prompt|_policy")
_ID = r"""['"`]?(?P<id>[^\s'"`,]{0,511}[^\s'"`,.)\]}])"""
_ITEM = r"input[\[.](?P<position>\d{1,9})\]?"
_SAMPLING = "temperature|top_p"

HEALS = (
    Heal("orphan_call", rf"No tool output found for (?P<kind>[a-z_ ]{{1,40}}?) call {_ID}", mends.answer_call),
    Heal("orphan_call", r"do not have an approval: (?P<ids>[\w-]+(?:, ?[\w-]+)*)", mends.decline_approvals),
    Heal("orphan_output", rf"No tool call found for [a-z_ ]{{1,40}} with call_id {_ID}", mends.quote_output),
    Heal(
        "stranded_reasoning",
        rf"Item {_ID}\W of type \Wreasoning\W was provided without its required following",
        mends.drop_stranded_reasoning,
    ),
    Heal(
        "missing_reasoning",
        rf"Item {_ID}\W of type \W\w+\W was provided without its required (?:\Wreasoning|preceding)",
        mends.forget_id,
    ),
    Heal("duplicate_item", rf"Duplicate item found with id {_ID}", mends.separate_twins),
    Heal("unknown_item", rf"Item with id {_ID}\W? not found", mends.forget_unknown_item),
    Heal(
        "bad_encrypted_content",
        rf"\A(?=.*(?:invalid_encrypted_content|encrypted content\b.{{0,300}}could not be))"
        rf"(?:.*?content for item {_ID})?",
        mends.drop_undecryptable_reasoning,
    ),
    Heal("bad_id", rf"{_ITEM}\.call_id\W+string too long", mends.hash_call_id),
    Heal("bad_id", rf"Invalid \W{_ITEM}\.id\W(?:.{{0,600}}?begins with \W(?P<prefix>\w+))?", mends.forget_foreign_id),
    Heal("bad_name", rf"{_ITEM}\.name\W+(?:string does not match pattern|empty string)", mends.rewrite_name),
    Heal(
        "unsupported_parameter",
        rf"(?:unsupported (?:parameter|value)|not support parameters)\W{{1,5}}(?P<name>{_SAMPLING})\b"
        rf"|\b(?P<subject>{_SAMPLING})\W? is not supported",
        mends.drop_parameter,
    ),
    Heal("control_tokens", r"invalid_prompt|Request blocked", mends.escape_control_tokens),
    Heal("tools_as_text", r"tool", mends.turn_tools_into_text, status=400),
    Heal("cut_arguments", r"", mends.empty_broken_arguments, status=400),
    Heal("cut_arguments", r"arguments", mends.empty_broken_arguments, status=500),
)
