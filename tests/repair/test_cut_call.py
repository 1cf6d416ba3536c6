import json

import pytest

from proxy.repair.draft import Draft
from proxy.wire.request import Request
from tests.support.script import ask, custom_call, cut_call


def draft_of(**fields):
    return Draft(Request(json.dumps(fields).encode()))


@pytest.mark.parametrize(("given", "before"), [({"input": [ask()]}, 1), ({"input": "Go."}, 1), ({}, 0)])
def test_the_model_is_told_behind_whatever_input_there_is(given, before):
    draft, cut = draft_of(type="response.create", stream_id="a", **given), cut_call(namespace="notes")
    assert draft.tell_of_cut(cut)
    sent = json.loads(draft.body)
    *history, emptied, told = sent.pop("input")
    assert (len(history), sent, draft.repairs) == (before, {"type": "response.create", "stream_id": "a"}, {})
    assert emptied == {name: cut[name] for name in ("type", "call_id", "name", "namespace")} | {"arguments": "{}"}
    assert (told["type"], told["call_id"], "limit" in told["output"]) == ("function_call_output", cut["call_id"], True)


def test_a_custom_call_is_emptied_too():
    draft = draft_of()
    draft.tell_of_cut(custom_call("half a pat"))
    emptied, told = json.loads(draft.body)["input"]
    assert (emptied["input"], told["type"]) == ("", "custom_tool_call_output")


@pytest.mark.parametrize("call", [cut_call(call_id=None), cut_call(name=""), cut_call(type="shell_call")])
def test_a_call_that_cannot_stand_in_a_history_is_not_told_of(call):
    draft = draft_of(input="Go.")
    assert (draft.tell_of_cut(call), draft.changed) == (False, False)
