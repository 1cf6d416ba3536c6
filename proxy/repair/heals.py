"""Heals: what upstream complains of, and what to do about it. The first row that fits and changes the request wins.

A refusal names one item, and a history may have hundreds with the same defect, so every rule widens. Damage that
shows in the request is mended everywhere at once (`Sweep`). Damage that only upstream can see is mended where it is
named, and more widely as upstream names more (`Pick`).
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from proxy.repair import call_ids, characters, fields, hosted, links, media, order, pairs, parts
from proxy.repair.case import Case, Defect, Targets
from proxy.repair.history import History
from proxy.repair.refusal import Complaint as Says
from proxy.repair.refusal import Refusal


@dataclass(frozen=True, eq=False)
class _Row:
    name: str
    complaint: Says
    _: KW_ONLY
    field: str | None = None
    """Set on a rule for one field of an item."""
    needs_place: bool = False
    statuses: tuple[int, ...] | None = None

    def fits(self, refusal: Refusal) -> bool:
        is_unmistakable = self.complaint in _WORDED_EXACTLY or bool(self.field and refusal.path)
        return (
            self.complaint in refusal.complaints
            and (is_unmistakable or refusal.may_be_damage)
            and (not self.statuses or refusal.status in self.statuses)
            and (not self.needs_place or refusal.position is not None)
            and (not self.field or refusal.names_field(self.field))
        )


@dataclass(frozen=True, eq=False)
class Sweep(_Row):
    mend: Callable[[History, Defect], int]


@dataclass(frozen=True, eq=False)
class Pick(_Row):
    pick: Callable[[Case], Targets]
    mend: Callable[[History, Targets], int]


Heal = Sweep | Pick

# These cannot be mistaken for anything else, so they are healed whatever status or code a gateway gives them.
_WORDED_EXACTLY = {
    *(Says.NO_OUTPUT, Says.NO_APPROVAL, Says.NO_CALL, Says.STRANDED, Says.NO_REASONING, Says.DUPLICATE_ITEM),
    *(Says.UNKNOWN_ITEM, Says.UNDECRYPTABLE, Says.UNSUPPORTED_SAMPLING, Says.BLOCKED),
}

HEALS: tuple[Heal, ...] = (
    # Calls and outputs.
    Pick("orphan_call", Says.NO_OUTPUT, pairs.pick_unanswered_call, pairs.answer_picked),
    Pick("orphan_call", Says.NO_APPROVAL, pairs.pick_unanswered_approvals, pairs.answer_picked),
    Pick("orphan_output", Says.NO_CALL, pairs.pick_stray_outputs, pairs.quote_picked),
    Sweep("call_order", Says.OUT_OF_ORDER, order.put_outputs_first),
    Sweep("bad_id", Says.OUT_OF_ORDER, call_ids.separate_reused),
    Sweep("bad_id", Says.REUSED_CALL_ID, call_ids.separate_reused),
    Pick("bad_id", Says.REUSED_CALL_ID, pairs.pick_stray_outputs, pairs.quote_picked),
    Sweep("bad_id", Says.TOO_LONG, call_ids.hash_long, field="call_id"),
    Sweep("bad_id", Says.EMPTY, call_ids.fill_empty, field="call_id"),
    Sweep("bad_id", Says.MISSPELT, call_ids.hash_misspelt, field="call_id"),
    # Item ids and reasoning.
    Pick("stranded_reasoning", Says.STRANDED, links.pick_dead_reasoning, links.forget_ids),
    Pick("stranded_reasoning", Says.STRANDED, links.pick_stranded_reasoning, links.forget_ids),
    Pick("missing_reasoning", Says.NO_REASONING, links.pick_item_to_lead, links.refer_to_reasoning),
    Pick("missing_reasoning", Says.NO_REASONING, links.pick_whole_item, links.forget_ids),
    Sweep("duplicate_item", Says.DUPLICATE_ITEM, links.separate_twins),
    Pick("duplicate_item", Says.DUPLICATE_ITEM, links.pick_held_twin, links.drop_held_twins),
    Pick("unknown_item", Says.UNKNOWN_ITEM, links.pick_dead_reasoning, links.forget_ids),
    Pick("unknown_item", Says.UNKNOWN_ITEM, links.pick_unknown_reasoning, links.forget_ids),
    Pick("unknown_item", Says.UNKNOWN_ITEM, links.pick_whole_item, links.forget_ids),
    Pick("unknown_item", Says.UNKNOWN_ITEM, links.pick_reference, links.drop_followed_up),
    Pick("bad_encrypted_content", Says.UNDECRYPTABLE, links.pick_undecryptable_reasoning, links.forget_ids),
    Sweep("bad_id", Says.ANYTHING, links.forget_malformed_ids, field="id", needs_place=True),
    Pick("bad_id", Says.ANYTHING, links.pick_same_kind, links.forget_ids, field="id", needs_place=True),
    Pick("expired_container", Says.EXPIRED_CONTAINER, hosted.pick_expired_calls, hosted.quote),
    Sweep("expired_container", Says.EXPIRED_CONTAINER, hosted.drop_container_citations),
    # Fields and parts.
    Sweep("unsupported_parameter", Says.UNSUPPORTED_SAMPLING, fields.drop_parameter),
    Sweep("unknown_field", Says.UNKNOWN_FIELD, fields.drop_unknown),
    Sweep("bad_name", Says.ANYTHING, call_ids.rewrite_names, field="name", needs_place=True),
    Sweep("missing_field", Says.MISSING_FIELD, fields.add_missing),
    Sweep("missing_field", Says.WRONG_TYPE, fields.fill_null, needs_place=True),
    Sweep("unknown_field", Says.WRONG_TYPE, fields.drop_null, needs_place=True),
    Sweep("wrong_part", Says.WRONG_TYPE, fields.convert_types, needs_place=True),
    Sweep("too_long", Says.TOO_LONG, fields.shorten, needs_place=True),
    Sweep("too_long", Says.TOO_LONG, fields.replace_long_property_names, field="arguments"),
    Sweep("wrong_part", Says.WRONG_VALUE, parts.retype),
    Sweep("wrong_part", Says.WRONG_TYPE, parts.retype, needs_place=True),
    Sweep("wrong_part", Says.MISSING_FIELD, parts.retype, needs_place=True),
    Sweep("unknown_field", Says.WRONG_VALUE, fields.drop_refused_value, needs_place=True),
    Sweep("missing_field", Says.NO_TYPE, fields.add_missing, needs_place=True),
    # Whatever else is wrong with an image, a file, reasoning or a hosted call that upstream points at.
    Pick("bad_media", Says.ANYTHING, media.pick_at_place, media.replace, needs_place=True),
    Pick("bad_media", Says.UNREADABLE_MEDIA, media.pick_by_address, media.replace),
    Pick("bad_media", Says.UNREADABLE_MEDIA, media.pick_by_content, media.replace),
    Pick("bad_media", Says.UNREADABLE_MEDIA, media.pick_only_link, media.replace),
    Pick("bad_media", Says.UNREADABLE_MEDIA, media.pick_in_item, media.replace, needs_place=True),
    Pick("wrong_part", Says.ANYTHING, links.pick_unfit_reasoning, links.forget_ids, needs_place=True),
    Pick("wrong_part", Says.ANYTHING, hosted.pick_unfit_call, hosted.quote, needs_place=True),
    # The body as a whole.
    Sweep("control_tokens", Says.BLOCKED, characters.escape_control_tokens),
    Sweep("tools_as_text", Says.UNDECLARED_TOOLS, pairs.tools_as_text),
    Sweep("cut_arguments", Says.BROKEN_ARGUMENTS, pairs.empty_broken_arguments),
    Sweep("bad_text", Says.UNPARSABLE_BODY, characters.replace_lone_surrogates),
    Sweep("cut_arguments", Says.ANYTHING, pairs.empty_broken_arguments, statuses=(400, 422)),
)
