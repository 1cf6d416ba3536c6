"""The rules that heal a refused request. The first one that matches the error and changes the request wins.

An error names one item, and a history may have hundreds with the same defect, so every rule widens. A `GlobalRule`
repairs damage that shows in the request, everywhere at once. A `TargetedRule` repairs damage that only upstream can
see, where it is named, and more widely as upstream names more.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from proxy.repair import (
    bad_reasoning,
    call_ids,
    characters,
    fields,
    hosted,
    links,
    media,
    order,
    pairs,
    parameters,
    parts,
    twins,
)
from proxy.repair.errors import ErrorKind, ParsedError
from proxy.repair.history import History
from proxy.repair.match import Match, Targets
from proxy.repair.tools import constraints, declared, dropping, respelling


@dataclass(frozen=True, eq=False)
class _Rule:
    name: str
    kind: ErrorKind
    _: KW_ONLY
    field: str | None = None
    """Set on a rule for one field of an item."""
    needs_place: bool = False
    """Whether the error has to point at an item."""

    @property
    def expires(self) -> bool:
        """A repair of encrypted content does not. A second refusal may name no item, and cost good reasoning too."""
        return self.kind is not ErrorKind.UNDECRYPTABLE

    def matches(self, error: ParsedError) -> bool:
        if self.kind not in error.kinds:
            return False
        if self.needs_place and error.position is None:
            return False
        if self.field and not error.names_field(self.field):
            return False
        is_at_the_field = bool(self.field and error.path)
        return error.may_be_damage or self.kind.is_unmistakable or is_at_the_field


@dataclass(frozen=True, eq=False)
class GlobalRule(_Rule):
    apply: Callable[[History, Any], int]
    """It gets what `read` has found, and counts its repairs."""
    read: Callable[[Match], object] = Match.defect
    """What is wrong, in terms that can be cached. None if the error is not for this rule after all."""


@dataclass(frozen=True, eq=False)
class TargetedRule(_Rule):
    pick: Callable[[Match], Targets]
    """The items to repair. If there are none, the error is not for this rule after all."""
    apply: Callable[[History, Targets], int]

    def contexts(self, history: History) -> Callable[[int], int]:
        """For an item's position, a hash of the neighbours that its damage depends on."""
        is_about_links = self.kind in (ErrorKind.STRANDED, ErrorKind.NO_REASONING)
        return links.contexts(history).__getitem__ if is_about_links else lambda _: 0


Rule = GlobalRule | TargetedRule

RULES: tuple[Rule, ...] = (
    # Parameters.
    GlobalRule("bad_parameter", ErrorKind.ANYTHING, parameters.apply, parameters.substitute),
    GlobalRule("unsupported_parameter", ErrorKind.ANYTHING, parameters.apply, parameters.drop_hint),
    GlobalRule("dropped_parameter", ErrorKind.ANYTHING, parameters.apply, parameters.drop_by_leave),
    # Tools.
    GlobalRule("bad_tool", ErrorKind.ANYTHING, constraints.move_constraints, constraints.find_lookarounds),
    GlobalRule("bad_tool", ErrorKind.ANYTHING, constraints.move_constraints, constraints.find_constraints),
    GlobalRule("bad_tool", ErrorKind.ANYTHING, declared.edit_all, respelling.find_respelling),
    GlobalRule("dropped_parameter", ErrorKind.ANYTHING, dropping.drop_strict, dropping.find_strict_tools),
    GlobalRule("dropped_tool", ErrorKind.ANYTHING, dropping.drop_tools, dropping.find_droppable_tools),
    # Calls and outputs.
    TargetedRule("orphan_call", ErrorKind.NO_OUTPUT, pairs.pick_unanswered_call, pairs.answer_picked),
    TargetedRule("orphan_call", ErrorKind.NO_APPROVAL, pairs.pick_unanswered_approvals, pairs.answer_picked),
    TargetedRule("orphan_output", ErrorKind.NO_CALL, pairs.pick_stray_outputs, pairs.quote_picked),
    GlobalRule("call_order", ErrorKind.OUT_OF_ORDER, order.put_outputs_first),
    GlobalRule("bad_id", ErrorKind.OUT_OF_ORDER, call_ids.separate_reused),
    GlobalRule("bad_id", ErrorKind.REUSED_CALL_ID, call_ids.separate_reused),
    TargetedRule("bad_id", ErrorKind.REUSED_CALL_ID, pairs.pick_stray_outputs, pairs.quote_picked),
    GlobalRule("bad_id", ErrorKind.TOO_LONG, call_ids.hash_long, field="call_id"),
    GlobalRule("bad_id", ErrorKind.EMPTY, call_ids.fill_empty, field="call_id"),
    GlobalRule("bad_id", ErrorKind.MISSPELT, call_ids.hash_misspelt, field="call_id"),
    # Item ids and reasoning.
    TargetedRule("stranded_reasoning", ErrorKind.STRANDED, bad_reasoning.pick_dead_reasoning, links.forget_ids),
    TargetedRule("stranded_reasoning", ErrorKind.STRANDED, bad_reasoning.pick_stranded_reasoning, links.forget_ids),
    TargetedRule("missing_reasoning", ErrorKind.NO_REASONING, links.pick_item_to_lead, links.refer_to_reasoning),
    TargetedRule("missing_reasoning", ErrorKind.NO_REASONING, links.pick_whole_item, links.forget_ids),
    GlobalRule("duplicate_item", ErrorKind.DUPLICATE_ITEM, twins.separate_twins),
    TargetedRule("duplicate_item", ErrorKind.DUPLICATE_ITEM, twins.pick_held_twin, twins.drop_held_twins),
    TargetedRule("unknown_item", ErrorKind.UNKNOWN_ITEM, bad_reasoning.pick_dead_reasoning, links.forget_ids),
    TargetedRule("unknown_item", ErrorKind.UNKNOWN_ITEM, bad_reasoning.pick_unknown_reasoning, links.forget_ids),
    TargetedRule("unknown_item", ErrorKind.UNKNOWN_ITEM, links.pick_whole_item, links.forget_ids),
    TargetedRule("unknown_item", ErrorKind.UNKNOWN_ITEM, links.pick_reference, links.drop_followed_up),
    TargetedRule("bad_encrypted_content", ErrorKind.UNDECRYPTABLE, bad_reasoning.pick_undecryptable, links.forget_ids),
    GlobalRule("bad_id", ErrorKind.ANYTHING, links.forget_malformed_ids, field="id", needs_place=True),
    TargetedRule("bad_id", ErrorKind.ANYTHING, links.pick_same_kind, links.forget_ids, field="id", needs_place=True),
    TargetedRule("expired_container", ErrorKind.EXPIRED_CONTAINER, hosted.pick_expired_calls, hosted.quote),
    GlobalRule("expired_container", ErrorKind.EXPIRED_CONTAINER, hosted.drop_container_citations),
    # Fields and parts.
    GlobalRule("unknown_field", ErrorKind.UNKNOWN_FIELD, fields.drop_unknown),
    GlobalRule("bad_name", ErrorKind.ANYTHING, call_ids.rewrite_names, field="name", needs_place=True),
    GlobalRule("missing_field", ErrorKind.MISSING_FIELD, fields.add_missing),
    GlobalRule("missing_field", ErrorKind.WRONG_TYPE, fields.fill_null, needs_place=True),
    GlobalRule("unknown_field", ErrorKind.WRONG_TYPE, fields.drop_null, needs_place=True),
    GlobalRule("wrong_part", ErrorKind.WRONG_TYPE, fields.convert_types, needs_place=True),
    GlobalRule("too_long", ErrorKind.TOO_LONG, fields.shorten, needs_place=True),
    GlobalRule("too_long", ErrorKind.TOO_LONG, fields.replace_long_property_names, field="arguments"),
    GlobalRule("wrong_part", ErrorKind.WRONG_VALUE, parts.retype),
    GlobalRule("unknown_field", ErrorKind.WRONG_VALUE, fields.drop_refused_value, needs_place=True),
    # Whatever else is wrong with an image, a file, reasoning or a hosted call that upstream points at.
    TargetedRule("bad_media", ErrorKind.ANYTHING, media.pick_at_place, media.replace, needs_place=True),
    TargetedRule("bad_media", ErrorKind.UNREADABLE_MEDIA, media.pick_by_address, media.replace),
    TargetedRule("bad_media", ErrorKind.UNREADABLE_MEDIA, media.pick_by_content, media.replace),
    TargetedRule("bad_media", ErrorKind.UNREADABLE_MEDIA, media.pick_only_link, media.replace),
    TargetedRule("bad_media", ErrorKind.UNREADABLE_MEDIA, media.pick_in_item, media.replace, needs_place=True),
    TargetedRule(
        "wrong_part", ErrorKind.ANYTHING, bad_reasoning.pick_unfit_reasoning, links.forget_ids, needs_place=True
    ),
    TargetedRule("wrong_part", ErrorKind.ANYTHING, hosted.pick_unfit_call, hosted.quote, needs_place=True),
    # The body as a whole.
    GlobalRule("control_tokens", ErrorKind.BLOCKED, characters.escape_control_tokens),
    GlobalRule("tools_as_text", ErrorKind.UNDECLARED_TOOLS, pairs.tools_as_text),
    GlobalRule("cut_arguments", ErrorKind.BROKEN_ARGUMENTS, pairs.empty_broken_arguments),
    GlobalRule("bad_text", ErrorKind.UNPARSABLE_BODY, characters.replace_lone_surrogates),
    GlobalRule("wrong_part", ErrorKind.INPUT_IS_NO_LIST, fields.input_as_list),
)
