from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.guard.leaks.foreign import CALL_CHARS
from proxy.guard.leaks.recipients import leaked_tools
from proxy.guard.leaks.scanner import Scanner, find_leak
from tests.guard import leak_samples
from tests.guard.foreign_samples import CALLS, GLM, HERMES, MISTRAL, NAME_FIRST_CALLS, QWEN, TALK, TOOL_NAMES
from tests.guard.leak_samples import PARAGRAPH
from tests.guard.scanning import scanned

HARMONY = 'assistant to=functions.get_rate {"pair":"EURNOK"}'
PREAMBLES = ["", "I'll look.", "Next:\n\n", "I will read\n", "我来查一下。", "```sh\nls\n```\n", "<think>Hm</think>"]
with_and_without_harmony = pytest.mark.parametrize("harmony", [True, False])


def scan(pieces, *, harmony=True, tool_names=TOOL_NAMES):
    return scanned(pieces, tool_names, harmony=harmony, families=True)


@with_and_without_harmony
@pytest.mark.parametrize("shape", CALLS)
def test_a_call_is_caught_before_any_of_it_is_cleared(shape, harmony):
    for preamble in PREAMBLES:
        scanner = scan(preamble + CALLS[shape], harmony=harmony)
        assert scanner.leak == len(preamble)
        assert scanner.clean == len(preamble)
        assert scanner.leak_is_foreign


@pytest.mark.parametrize("shape", NAME_FIRST_CALLS)
def test_a_call_that_lost_its_first_token_starts_at_its_name(shape):
    for preamble in PREAMBLES:
        scanner = scan(preamble + NAME_FIRST_CALLS[shape])
        assert scanner.leak == len(preamble)
        assert "EURNOK" not in scanner.text(0, scanner.clean)


@pytest.mark.parametrize("call", [*CALLS.values(), *NAME_FIRST_CALLS.values()])
def test_only_a_declared_tool_makes_a_leak_and_is_named(call):
    long_name = max(TOOL_NAMES, key=len)
    assert scan([call.replace("get_rate", long_name)]).leak == 0
    assert scan([call.replace("get_rate", "get_tides")]).leak is None
    assert leaked_tools(call, TOOL_NAMES) == ["get_rate"]


def test_every_tool_of_a_leak_is_named_for_each_call_and_in_order():
    text = QWEN.replace("get_rate", "read") + HERMES + MISTRAL
    assert leaked_tools(text, TOOL_NAMES) == ["read", "get_rate", "get_rate"]


@pytest.mark.parametrize("call", [HERMES, NAME_FIRST_CALLS["mistral, tokens deleted"]])
def test_a_call_may_break_into_a_sentence(call):
    assert scan(f"Looking it up {call}").leak == len("Looking it up ")


def test_a_call_that_starts_a_line_may_have_dots_for_an_argument():
    assert scan([GLM.replace("EURNOK", "...")]).leak == 0


@pytest.mark.parametrize("shape", TALK)
def test_talk_of_a_call_is_cleared(shape):
    scanner = scan(TALK[shape], harmony=False)
    assert scanner.leak is None
    assert scanner.clean == len(TALK[shape])


def test_other_families_are_not_looked_for_by_default():
    assert find_leak(HERMES, TOOL_NAMES) is None


def test_a_harmony_leak_is_not_foreign():
    scanner = scan(HARMONY)
    assert scanner.leak == 0
    assert not scanner.leak_is_foreign


def test_harmony_is_judged_the_same_beside_other_families():
    for _, text in leak_samples.LEAKS + leak_samples.CLEAN:
        scanner = scan(text, tool_names=leak_samples.TOOL_NAMES)
        assert scanner.leak == find_leak(text, leak_samples.TOOL_NAMES)
        assert scanner.leak is None or "to=" not in text[: scanner.clean]


samples = [*CALLS.values(), *NAME_FIRST_CALLS.values(), *TALK.values(), HARMONY, PARAGRAPH]
fragments = st.sampled_from(samples) | st.sampled_from(["\n", "`", "```\n", '"', " ", "[", "{", "<", "re", "read", "."])


@given(st.lists(fragments, max_size=6).map("".join), st.sets(st.integers(0, 400)), st.booleans())
def test_the_verdict_does_not_depend_on_the_split(text, cuts, harmony):
    whole = find_leak(text, TOOL_NAMES, harmony=harmony, families=True)
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert scan(pieces, harmony=harmony).leak == whole
    assert scan(text, harmony=harmony).leak == whole


@with_and_without_harmony
@pytest.mark.parametrize("unit", ["<tool_call>", "<｜", '{"name"', "{", "[ ", "call:", "read{", "functions.a "])
def test_the_held_tail_is_bounded(unit, harmony):
    scanner = Scanner(TOOL_NAMES, harmony=harmony, families=True)
    for character in unit * (900 // len(unit)):
        scanner.feed(character)
        assert scanner.length - scanner.clean <= CALL_CHARS + len("read")
    assert scanner.leak is None


@with_and_without_harmony
def test_ordinary_words_take_the_short_way(harmony):
    scanner = Scanner(TOOL_NAMES, harmony=harmony, families=True)
    for word in ["One", " of", " the", " basic", " calls", " is", " read", ",", " if", " local", ".", "\n", "get_rate"]:
        assert scanner.feed_if_clean(word)


@pytest.mark.parametrize(
    "text",
    [
        '{"total": 3',
        "See [the guide",
        "[Documentation]",
        "<div>",
        "Both functions. N",
        "One call: i",
        "```\n<tool_call>",
    ],
)
def test_what_cannot_be_a_call_is_not_held(text):
    scanner = Scanner(TOOL_NAMES, harmony=False, families=True)
    scanner.feed(text)
    assert scanner.clean == len(text)


@pytest.mark.parametrize(
    ("harmony", "before", "held"), [(False, "Ask the assistant ", "<tool"), (True, "Sure.", 'get_rate{"pair": "EU')]
)
def test_one_piece_is_cleared_just_up_to_what_may_be_a_call(harmony, before, held):
    scanner = Scanner(TOOL_NAMES, harmony=harmony, families=True)
    scanner.feed(before + held)
    assert scanner.clean == len(before)


def test_nothing_is_held_where_no_tool_is_declared():
    assert Scanner(harmony=False, families=True).feed_if_clean("<tool_call>")


@with_and_without_harmony
def test_a_leak_that_is_let_pass_is_cleared_and_so_is_the_next(harmony):
    scanner = Scanner(TOOL_NAMES, harmony=harmony, families=True)
    scanner.feed(HERMES * 5)
    assert scanner.leak == 0
    scanner.let_pass()
    assert not scanner.leak_is_foreign
    assert scanner.clean == len(HERMES) * 5
    scanner.feed(HERMES, last=True)
    assert scanner.leak is None
    assert scanner.text(0, scanner.clean) == HERMES * 6


def test_harmony_behind_a_leak_that_is_let_pass_is_still_caught():
    scanner = scan([f"{HERMES}\n{HARMONY}"])
    scanner.let_pass()
    assert scanner.leak == scanner.clean == len(HERMES) + 1
    assert not scanner.leak_is_foreign


def test_a_text_that_has_ended_is_not_held_after_its_leak_is_let_pass():
    scanner = scan([f"{HERMES} to"])
    scanner.let_pass()
    assert scanner.clean == scanner.length
