"""Mapped ids, and a chain that the proxy sends whole."""

import json

from proxy.repair.cache import RepairCache
from proxy.repair.pending import PendingRequest
from proxy.wire.request import Request
from tests.repair.healing import Healing, good_turn, no_id, reference, undecryptable
from tests.support.script import ask, call, request, result, say, think

REAL = {"resp_shown": "resp_real", "msg_shown": "msg_real"}
SHOWN = {"type": "item_reference", "id": "msg_shown"}


def joined(items):
    return json.dumps(items).encode()[1:-1]


def rehearsal(*history, **fields):
    return PendingRequest(Request(json.dumps(request(*history, **fields)).encode()), is_rehearsal=True)


def test_the_parent_and_references_are_mapped_and_nothing_else():
    others = [say() | {"id": "msg_shown"}, reference(say()), ask()]
    pending = Healing(SHOWN, *others, previous_response_id="resp_shown").pending
    pending.map_ids(REAL)
    assert json.loads(pending.replacement) == request(
        SHOWN | {"id": "msg_real"}, *others, previous_response_id="resp_real"
    )


def test_a_request_with_no_mapped_id_goes_as_it_came():
    pending = Healing(*good_turn(), previous_response_id="resp_other").pending
    pending.map_ids(REAL)
    assert pending.replacement is None


def test_a_rehearsal_sends_mapped_ids_and_no_repair():
    history = [call(), ask()]
    pending = rehearsal(*history, previous_response_id="resp_shown")
    assert pending.replacement is None
    pending.map_ids(REAL)
    assert json.loads(pending.replacement) == request(*history, previous_response_id="resp_real")
    assert pending.repairs == {"orphan_call": 1}


def test_earlier_items_go_first_and_the_parent_goes():
    earlier = good_turn()
    healing = Healing(previous_response_id="resp_1", input="Go on.")
    healing.pending.prepend(joined(earlier), "")
    assert healing.items[:-1] == earlier
    assert "Go on." in json.dumps(healing.items[-1])
    assert "previous_response_id" not in json.loads(healing.pending.replacement)
    assert not healing.pending.request.chained


def test_earlier_items_may_have_a_parent_of_their_own():
    healing = Healing(ask(), previous_response_id="resp_2")
    healing.pending.prepend(b"", "resp_1")
    assert json.loads(healing.pending.replacement) == request(ask(), previous_response_id="resp_1")
    assert healing.pending.request.previous_response_id == "resp_1"


def test_the_whole_chain_gets_up_front_and_remembered_repairs():
    cache, thought, answer, answered = RepairCache(), think(), say(), call()
    Healing(thought, answer, cache=cache).uploads_until_accepted(
        lambda items: thought in items and undecryptable(thought)
    )
    healing = Healing(result(answered), call(), ask(), cache=cache, previous_response_id="resp_1")
    healing.pending.prepend(joined([thought, answer, answered, call()]), "")
    assert healing.items[0] == no_id(answer)
    assert healing.pending.repairs == {"orphan_call": 2, "bad_encrypted_content": 1}


def test_an_output_that_the_proxy_added_is_not_quoted_when_the_replayed_chain_lacks_its_call():
    earlier = [ask(), say()]
    healing = Healing(ask("Go on."), previous_response_id="resp_1")
    assert healing.after("No tool output found for function call call_unseen.")
    healing.pending.prepend(joined(earlier), "")
    assert healing.items == [*earlier, ask("Go on.")]


def test_the_request_as_sent_has_the_tools_that_the_chain_declares():
    pending = Healing(ask(), previous_response_id="resp_1").pending
    pending.prepend(joined([{"type": "additional_tools", "tools": [{"type": "mcp"}]}]), "")
    assert pending.request.has_effects
