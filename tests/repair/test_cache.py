import gc
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from types import FunctionType, ModuleType

import pytest

from proxy.repair import draft
from proxy.repair.cache import TTL_SECONDS, RepairCache
from proxy.repair.pending import PendingRequest
from proxy.wire.request import Request
from tests.repair.healing import (
    NOT_AN_IMAGE,
    Healing,
    bad_name,
    duplicate,
    good_turn,
    image,
    no_id,
    stranded,
    undecryptable,
    unknown,
    unled,
    without,
)
from tests.support.script import ask, call, request, result, say, think

R, M, C = think(), say(), call(name="a.b")
STATUS = "Unknown parameter: 'input[0].status'."


def learn(history, *messages, cache=None, **fields):
    healing = Healing(*history, cache=(cache := cache or RepairCache()), **fields)
    assert all(healing.after(message) is not None for message in messages)
    healing.pending.accepted()
    healing.pending.accepted()
    return cache, healing


def test_the_next_turn_is_mended_up_front_and_good_reasoning_since_is_kept():
    history, later = [R, M, ask(), think(), C, result(C), ask([image(b"<svg/>")]), ask()], good_turn()
    cache, healed = learn(history, "invalid_encrypted_content", bad_name(2), NOT_AN_IMAGE)
    again = Healing(*history, *later, cache=cache)
    assert again.items == [*healed.items, *later]
    assert again.pending.repairs == healed.pending.repairs


@pytest.mark.parametrize("messages", [(STATUS, undecryptable(R)), (undecryptable(R), STATUS)])
def test_heals_that_touch_one_item_are_repeated_in_their_order(messages):
    history = [R | {"status": None}, think(status=None), M]
    cache, healed = learn(history, *messages)
    assert Healing(*history, cache=cache).items == healed.items


def test_damage_that_a_client_adds_on_every_turn_is_mended_too_as_old_turns_are_trimmed():
    thoughts = [think(status=None) for _ in range(3)]
    cache, _ = learn(thoughts[:1], STATUS)
    learn(thoughts[:2], cache=cache)
    assert Healing(*thoughts[1:], cache=cache).items == [without(each, "status") for each in thoughts[1:]]


@pytest.mark.parametrize(
    "other", [{"account": b"another"}, {"model": "another"}, {"prompt": {"id": "p"}}, {"store": False}]
)
def test_a_heal_is_remembered_for_its_own_key_model_prompt_and_store(other):
    cache, _ = learn([C, result(C)], bad_name(0))
    assert not Healing(C, result(C), cache=cache, **other).pending.changed


def test_another_session_is_untouched():
    cache, _ = learn([C, result(C)], bad_name(0))
    other = call(name="a.b")
    assert not Healing(other, result(other), cache=cache).pending.changed


@pytest.mark.parametrize(("made", "must_queue"), [(C, True), (call(), False)])
def test_only_a_request_that_the_cache_would_change_has_to_queue_for_repairs(made, must_queue):
    cache, _ = learn([C, result(C)], bad_name(0))
    body = json.dumps(request(made, result(made))).encode()
    assert PendingRequest(Request(body), cache=cache, defer=True).needs_preparing == must_queue


def test_a_heal_that_did_not_help_is_not_remembered():
    cache = RepairCache()
    assert Healing(C, result(C), cache=cache).after(bad_name(0))
    assert not Healing(C, result(C), cache=cache).pending.changed


def test_what_one_conversation_holds_is_not_dropped_from_another():
    cache, _ = learn([M, ask()], duplicate(M), conversation="a")
    sent = [Healing(M, ask(), cache=cache, conversation=name).items for name in ("a", "b", None)]
    assert sent == [[ask()], [M, ask()], [M, ask()]]


def test_a_pair_that_is_whole_again_is_left_alone():
    hidden = {"type": "compaction"}
    cache, _ = learn([hidden, result(C)], f"No tool call found for function call output with call_id {C['call_id']}.")
    assert not Healing(hidden, C, result(C), cache=cache).pending.changed
    waiting = call(**{"async": True})
    cache, _ = learn([waiting], f"No tool output found for function call {waiting['call_id']}.")
    assert not Healing(waiting, result(waiting), cache=cache).pending.changed


def test_reasoning_that_has_its_follower_again_is_left_alone():
    cache, healed = learn([R, ask()], stranded(R))
    assert Healing(R, ask(), cache=cache).items == healed.items
    assert not Healing(R, M, ask(), cache=cache).pending.changed


def test_a_call_that_has_its_reasoning_again_is_left_alone():
    made = call()
    cache, healed = learn([M, made, result(made)], unled(made, R["id"]))
    assert Healing(M, made, result(made), cache=cache).items == healed.items
    assert not Healing(R, M, made, result(made), cache=cache).pending.changed


def test_items_that_were_only_suspected_are_left_alone_once_the_named_one_is_gone():
    one, two, rest = think(), think(), good_turn()
    cache, healed = learn([one, ask(), two, *rest], undecryptable(one), undecryptable(two))
    assert Healing(one, ask(), two, *rest, cache=cache).items == healed.items
    assert not Healing(*rest, cache=cache).pending.changed


@pytest.mark.parametrize(
    ("reason", "is_cached"), [(" Status code: 403.", True), (" Status code: 503.", False), ("", False)]
)
def test_a_failed_download_is_cached_only_if_the_link_is_gone(reason, is_cached):
    history = [ask([image("https://a.test/b")]), ask()]
    cache, _ = learn(history, f"Error while downloading https://a.test/b.{reason}")
    assert Healing(*history, cache=cache).pending.changed == is_cached


@pytest.mark.parametrize(
    ("message", "expires"),
    [(unknown(R), True), (STATUS, True), (undecryptable(R), False)],
    ids=["lost-item", "status", "undecryptable"],
)
def test_a_repair_expires_though_it_is_in_use(message, expires):
    now, history = 0, [R | {"status": None}, M]
    cache, _ = learn(history, message, cache=RepairCache(timer=lambda: now))
    now = TTL_SECONDS - 1
    assert learn(history, cache=cache)[1].pending.changed
    now = TTL_SECONDS + 1
    assert Healing(*history, cache=cache).pending.changed != expires


def test_a_parameter_is_remembered_for_one_version_of_a_stored_prompt():
    cache, _ = learn([], "Unsupported parameter: 'top_p'", top_p=0.5, prompt={"id": "p", "version": "1"})
    assert Healing(cache=cache, top_p=0.5, prompt={"id": "p", "version": "1"}).pending.changed
    assert not Healing(cache=cache, top_p=0.5, prompt={"id": "p", "version": "2"}).pending.changed


def test_a_remembered_image_that_is_sent_anew_is_its_senders_to_fix():
    shown = ask([image(b"<svg/>")])
    cache, _ = learn([shown, ask()], NOT_AN_IMAGE)
    assert not Healing(shown, cache=cache).pending.changed


def test_a_parameter_is_remembered_for_its_reasoning_effort():
    cache, _ = learn([], "Unsupported parameter: 'top_p'", top_p=0.5, reasoning={"effort": "low"})
    sent = [Healing(M, cache=cache, top_p=0.5, reasoning={"effort": each}).pending.body for each in ("low", "none")]
    assert ["top_p" in json.loads(body) for body in sent] == [False, True]


def test_a_server_that_takes_no_string_as_input_gets_none_again():
    cache, _ = learn([], "Input must be a list", input="Hello.")
    assert Healing(cache=cache, input="Goodbye.").items == [ask("Goodbye.")]


def test_the_least_recently_used_is_forgotten():
    cache, thoughts = RepairCache(capacity=2), [think() for _ in range(3)]
    for thought in (thoughts[0], thoughts[1], thoughts[0], thoughts[2]):
        if not Healing(thought, cache=cache).pending.changed:
            learn([thought], undecryptable(thought), cache=cache)
    assert [Healing(each, cache=cache).pending.changed for each in thoughts] == [True, False, True]


def test_a_key_with_nothing_remembered_does_not_have_its_body_split(monkeypatch):
    cache, _ = learn([R], undecryptable(R), cache=RepairCache())
    monkeypatch.delattr(draft, "read_body")
    assert not Healing(*good_turn(), cache=cache, account=b"another").pending.changed


def test_neither_content_nor_key_is_kept():
    secret = call('{"a":"secret', name="secret.tool")
    history = [secret, result(secret, "secret" * 200), ask([image("https://a.test/secret")]), ask("secret")]
    messages = (
        bad_name(0),
        "input[1].output is too long",
        "Error while downloading https://a.test/secret. Status: 404",
        "arguments",
    )
    cache, _ = learn(history, *messages, account=b"secret")
    reached, unvisited = {}, [cache]
    while unvisited:
        if id(each := unvisited.pop()) not in reached and not isinstance(each, type | FunctionType | ModuleType):
            reached[id(each)] = each
            unvisited += gc.get_referents(each)
    assert "too_long" in reached.values()
    assert [each for each in reached.values() if isinstance(each, str | bytes) and "secret" in str(each)] == []


def test_threads_can_share_it():
    cache, interval = RepairCache(capacity=50), sys.getswitchinterval()

    def session(number):
        thought, answer, account = think(), say(), b"%d" % (number % 3)
        learn([thought, answer], undecryptable(thought), cache=cache, account=account)
        return Healing(thought, answer, cache=cache, account=account).items in ([no_id(answer)], [thought, answer])

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(session, range(300)))
    finally:
        sys.setswitchinterval(interval)


def test_an_open_async_call_does_not_have_the_body_split(monkeypatch):
    monkeypatch.delattr(draft, "read_body")
    assert not Healing(*good_turn(), call(**{"async": True})).pending.changed


def test_what_one_rule_touched_does_not_bring_back_another():
    lost, marked = think(), think(status=None)
    cache, _ = learn([marked, ask(), lost], STATUS, undecryptable(lost))
    learn([lost, ask(), C, result(C)], bad_name(1), cache=cache)
    learn([lost, ask(), C, result(C)], cache=cache)
    other = call(name="c.d")
    assert not Healing(lost, other, result(other), cache=cache, conversation="c").pending.changed


def test_one_item_keeps_only_its_latest_repairs():
    cache = RepairCache()
    for chain in range(9):
        learn([M, ask()], duplicate(M), cache=cache, conversation=str(chain))
    assert [Healing(M, cache=cache, conversation=chain).pending.changed for chain in "01"] == [False, True]
