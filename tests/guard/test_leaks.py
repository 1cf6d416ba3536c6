import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.guard.leaks.arguments import is_suspect
from proxy.guard.leaks.evidence import WEIGHTS
from proxy.guard.leaks.marker import AFTER_CHARS, BEFORE_CHARS
from proxy.guard.leaks.recipients import leaked_tools
from proxy.guard.leaks.scanner import Scanner, find_leak
from tests.guard.leak_samples import CLEAN, LEAKS, PARAGRAPH, TOOL_NAMES, WRAPPER
from tests.guard.scanning import scanned


def scan(pieces):
    return scanned(pieces, TOOL_NAMES)


@pytest.mark.parametrize(("shape", "text"), LEAKS, ids=[shape for shape, _ in LEAKS])
def test_a_leak_is_caught_before_its_marker_is_cleared(shape, text):
    scanner = scan(text)
    assert scanner.leak is not None
    assert scanner.leak == find_leak(text, TOOL_NAMES)
    assert not any(marker in text[: scanner.clean] for marker in ("to=", "<|", "tool_uses", "assistantfinal"))


@pytest.mark.parametrize(("shape", "text"), CLEAN, ids=[shape for shape, _ in CLEAN])
def test_clean_text_raises_no_alarm(shape, text):
    scanner = scan(text)
    assert scanner.leak is None
    assert scanner.clean == len(text)
    assert find_leak(text, TOOL_NAMES) is None


@pytest.mark.parametrize("sign", WEIGHTS, ids=lambda sign: sign.__name__)
def test_every_sign_decides_some_sample(sign, monkeypatch):
    samples = LEAKS if WEIGHTS[sign] > 0 else CLEAN
    monkeypatch.setitem(WEIGHTS, sign, 0)
    assert len({find_leak(text, TOOL_NAMES) is None for _, text in samples}) == 2


fragments = st.sampled_from([text[:90] for _, text in LEAKS + CLEAN] + ["\n", "`", "```\n", '"', " ", "t", "o=", "a"])


@given(st.lists(fragments, max_size=5).map("".join), st.sets(st.integers(0, 300)))
def test_the_verdict_does_not_depend_on_the_split(text, cuts):
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    scanner = scan(pieces)
    assert scanner.leak == find_leak(text, TOOL_NAMES)
    assert scanner.leak is None or "to=" not in text[scanner.leak : scanner.clean]


@pytest.mark.parametrize(
    "unit", ["to=", "to=a ", "+#", "assistant ", "{ ", "<|", "a", PARAGRAPH, "to=functions.a is it. "]
)
def test_the_held_tail_is_bounded(unit):
    scanner = Scanner()
    for character in "Some text, " + unit * (600 // len(unit)):
        scanner.feed(character)
        assert scanner.leak is None
        assert scanner.length - scanner.clean <= BEFORE_CHARS + 2 * AFTER_CHARS


def test_ordinary_words_are_not_delayed():
    scanner = Scanner()
    for word in ["It", " is", " not", " that", " basic", " data", ":", " analysisResult", " is", " null", "."]:
        scanner.feed(word)
        assert scanner.clean == scanner.length


@pytest.mark.parametrize(
    "text", ["Search for `to=functions.get_rate` ", "```\nto=functions.get_rate", "Set reply_to=ops", "copy --to=disk"]
)
def test_a_marker_that_cannot_be_a_leak_is_not_held(text):
    scanner = Scanner()
    scanner.feed(text)
    assert scanner.clean == len(text)


@pytest.mark.parametrize("cut", range(len("assistant to=f")))
def test_a_header_is_held_at_the_end_of_a_long_piece(cut):
    leak = 'assistant to=functions.get_rate {"pair":"EURNOK"}'
    scanner = scan([PARAGRAPH + leak[:cut], leak[cut:]])
    assert scanner.leak == scanner.clean == len(PARAGRAPH)


def test_a_mention_long_before_a_leak_is_not_part_of_it():
    clean = f"The header to=functions.get_rate names a tool. {PARAGRAPH}"
    assert find_leak(clean + 'to=functions.get_rate {"pair":"EURNOK"}') == len(clean)


@pytest.mark.parametrize(
    ("arguments", "suspect"),
    [
        ("*** End Patch\n+#+#+#assistant to=functions.apply_patch", True),
        (json.dumps({"text": "Done. to=functions.save_note 桃花json"}), True),
        (json.dumps({"text": "Done.桃花assistant to=final"}), True),
        (json.dumps({"patch": "+x\n*** End Patch to=functions.apply_patch"}), True),
        ("to=functions.save_note code to=functions.save_note", True),
        (json.dumps({"text": "The header is to=functions.save_note here."}), False),
        ("send(to=functions.a)\nsend(to=functions.a)  # 发送", False),
        (json.dumps({"code": 'MARKERS = ["to=functions.a", "to=functions.a"]'}), False),
        ("标记 to=functions.save_note 不应该出现", False),
    ],
)
def test_arguments_are_suspect_only_with_junk_beside_a_header(arguments, suspect):
    assert is_suspect(arguments) is suspect


@pytest.mark.parametrize(
    ("text", "tools"),
    [
        ("to=functions.open_ticket 山 to=functions.open_ticket {} to=functions.get_rate", ["open_ticket", "get_rate"]),
        ("to=functions.get_rate {} to=functions.get_rate {}", ["get_rate", "get_rate"]),
        ("to=functions.get_rate风车json", ["get_rate"]),
        ("to=get_rate.", ["get_rate"]),
        ("to=functions.bank.get_rate {}", ["get_rate"]),
        ("to=functions.files.read {}", ["files.read"]),
        (f"to=multi_tool_use.parallel {WRAPPER}", ["get_rate"]),
        (json.dumps(WRAPPER), ["get_rate"]),
        ('to=functions.get_rates {"then":"open_ticket"} assistant to=final', []),
    ],
)
def test_only_declared_tools_are_named_as_leaked(text, tools):
    assert leaked_tools(text, {*TOOL_NAMES, "files.read"}) == tools
