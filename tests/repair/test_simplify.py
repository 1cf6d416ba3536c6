"""Errors that no rule knows, and the plainer histories that get past them."""

import json
from itertools import pairwise

import pytest

from proxy.repair import wording
from proxy.repair.mender import MAX_SIMPLIFIED_REQUESTS
from tests.repair.healing import (
    PNG_BYTES,
    Healing,
    api_error,
    either,
    good_turn,
    has,
    image,
    mended,
    no_id,
    png,
    quoted,
    reference,
    refuses,
    stranded,
    without,
    words,
)
from tests.support.script import TEXT, TOOLS, ask, call, custom_call, result, say, search, think

R, M, C, PATCH = think(), say(), call(), custom_call("the patch")
RULES = {"type": "message", "role": "developer", "content": "Be brief."}
LOOKUP = {"type": "function", "name": "lookup"}
HANDOFF = {"type": "agent_message", "content": [words("Done.")]}
VAGUE = "Invalid input"
FILE = {"type": "input_file", "file_id": "file-1"}
BUSY = [RULES, *good_turn(), RULES | {"role": "system"}, ask(), PATCH, result(PATCH), ask()]


def respelled(*history, **fields):
    healing = Healing(*history, **fields)
    assert healing.pending.simplify(api_error(VAGUE))
    assert healing.pending.simplified == ["respell"]
    return healing


def types_in(items):
    return [item["type"] for item in items if item["type"] != "message"]


def images_in(items):
    held = (item.get("content", item.get("output")) for item in items)
    return [part["image_url"] for parts in held if isinstance(parts, list) for part in parts if "image_url" in part]


def screenshots(count):
    calls = [call() for _ in range(count)]
    return [item for n, each in enumerate(calls) for item in (each, result(each, [image(PNG_BYTES + b"%d" % n)]))]


def at_most(limit):
    return lambda body: len(images_in(body["input"])) > limit and f"At most {limit} image(s) may be provided."


@pytest.mark.parametrize(
    ("history", "plain"),
    [
        ([without(ask(), "type")], [ask()]),
        ([no_id(M)], [without(M, "id", "status") | {"content": TEXT}]),
        ([without(M, "status") | {"content": [words(TEXT, "text")]}], [M]),
        ([no_id(M) | {"content": [{"type": "refusal", "refusal": "b"}]}], [ask("b") | {"role": "assistant"}]),
        ([R | {"content": None}, say(""), ask(" "), ask()], [R, ask()]),
        ([without(R, "summary")], [R | {"summary": []}]),
        ([C | {"arguments": ""}, result(C, None)], [C | {"arguments": "{}"}, result(C, "")]),
        ([C | {"arguments": {"a": 1}}, result(C, {"b": 2})], [C | {"arguments": '{"a":1}'}, result(C, '{"b":2}')]),
        ([C, result(C, ["a", {"type": "text", "text": "b"}])], [C, result(C, "a\nb")]),
        ([ask([words(""), words("a", "text"), image()])], [ask([words("a"), image() | {"detail": "auto"}])]),
        ([{"id": "msg_1"}], [reference({"id": "msg_1"})]),
    ],
)
def test_respelling(history, plain):
    assert respelled(*history).items == plain


def test_a_string_becomes_a_list():
    assert respelled(input="Hello.").items == [ask("Hello.")]


def test_images_move_behind_all_the_outputs_of_their_turn():
    other = call()
    *pairs, shown = respelled(C, other, result(C, [words("a"), image()]), result(other)).items
    assert pairs == [C, other, result(C, f"a\n{wording.MOVED_MEDIA}"), result(other)]
    assert shown["role"] == "user"
    assert images_in([shown]) == [image()["image_url"]]


def test_a_call_gets_the_namespace_that_an_item_declares_and_the_tools_stay_as_they_are():
    found = {"type": "tool_search_output", "tools": [{"type": "namespace", "name": "crm", "tools": [LOOKUP]}]}
    made = call(name="lookup")
    healing = respelled(found, made, result(made), C, result(C))
    assert healing.items[1:] == [made | {"namespace": "crm"}, result(made), C, result(C)]
    assert healing.body["tools"] == TOOLS


@pytest.mark.parametrize("still_deferred", [[], [{"type": "function", "name": "other", "defer_loading": True}]])
def test_tools_that_a_quoted_search_found_are_declared_and_the_search_stays_only_with_work_to_do(still_deferred):
    deferred, hosted = LOOKUP | {"defer_loading": True}, {"execution": "server", "call_id": None}
    found = [{"type": "tool_search_call", **hosted}, {"type": "tool_search_output", "tools": [deferred], **hosted}]
    tools = [{"type": "tool_search"}, deferred, *still_deferred]
    healing = mended([ask(), *found, ask()], refuses(has(execution="server")), tools=tools)
    assert healing.body["tools"] == ([tools[0], LOOKUP, *still_deferred] if still_deferred else [LOOKUP])


def test_the_definitions_in_a_quoted_update_are_declared():
    update = {"type": "configuration_update", "tools": {"add": [{"definition": LOOKUP}]}}
    assert mended([ask(), update, ask()], refuses(has(type=update["type"]))).body["tools"] == [*TOOLS, LOOKUP]


def test_a_program_is_quoted_with_its_calls():
    caller = {"caller": {"type": "program", "caller_id": "call_p"}}
    program = [{"type": "program", "call_id": "call_p"}, {"type": "program_output", "call_id": "call_p"}]
    made = call(**caller)
    history = [ask(), program[0], made, result(made) | caller, program[1], C, result(C)]
    for refused in ("program", "program_output"):
        items = mended(history, refuses(has(type=refused), f"Unknown item type {refused}")).items
        assert types_in(items) == ["function_call", "function_call_output"]


def test_a_name_that_two_tools_share_gets_no_namespace():
    made = call(name="lookup")
    tools = [LOOKUP, {"type": "namespace", "name": "crm", "tools": [LOOKUP]}]
    assert respelled(no_id(M), made, result(made), tools=tools).items[1] == made


def late_instructions(body):
    late = any(item.get("role") in ("system", "developer") for item in body["input"][1:])
    return late and (500, "Jinja Exception: System message must be at the beginning.")


def repeated_role(body):
    roles = [item.get("role") for item in body["input"]]
    return ("user", "user") in pairwise(roles) and "Conversation roles must alternate"


def calls_in_a_row(body):
    return ("function_call", "function_call") in pairwise(item["type"] for item in body["input"]) and VAGUE


SERVERS = {
    "no developer": (refuses(has(role="developer")), "other_spelling"),
    "no system": (refuses(has(role="system"), "System messages are not allowed"), "other_spelling"),
    "one system message": (late_instructions, "instructions_as_user"),
    "no phase": (refuses(has(phase="commentary")), "other_spelling"),
    "always a status": (refuses(lambda item: "status" not in item and "custom" not in item["type"]), "other_spelling"),
    "one call at a time": (calls_in_a_row, "reorder"),
    "no custom calls": (refuses(has(type="custom_tool_call")), "quote_items"),
    "foreign ids": (refuses(has(type="reasoning"), (401, "input item ID does not belong here")), "drop_reasoning"),
    "no reasoning": (refuses(has(type="reasoning")), "drop_reasoning"),
    "no calls": (refuses(has(type="function_call"), "Function call is missing a thought_signature"), "quote_calls"),
}


@pytest.mark.parametrize("server", SERVERS)
def test_one_fault_costs_one_step(server):
    rule, step = SERVERS[server]
    pending = mended(BUSY, rule).pending
    assert pending.simplified == [step]
    assert pending.repairs == {"simplified": 1}


def test_quoting_calls_keeps_the_reasoning():
    assert types_in(mended(BUSY, SERVERS["no calls"][0]).items) == ["reasoning", "reasoning"]


def test_a_step_that_did_not_help_is_taken_back():
    assert mended(BUSY, refuses(has(type="custom_tool_call"))).items[:-3] == BUSY[:-3]


@pytest.mark.parametrize("answer", [VAGUE, "input.1.type: Invalid input", 'unknown item type: "agent_message"'])
def test_one_rare_type_costs_no_other_its_form(answer):
    history = [ask(), HANDOFF, PATCH, result(PATCH), search()]
    assert mended(history, refuses(has(type="agent_message"), answer)).items[2:] == history[2:]


def test_a_history_with_no_user_message_gets_one_and_its_instructions_keep_their_role():
    def needs_a_user(body):
        return not any(map(has(role="user"), body["input"])) and "No user query found in messages."

    assert mended([RULES, C, result(C)], needs_a_user).items == [RULES, ask(wording.NO_MESSAGE), C, result(C)]


@pytest.mark.parametrize("stale", [1, 3, 6])
def test_stale_reasoning_costs_no_later_reasoning(stale):
    thoughts = [think(encrypted_content=f"sealed-{n}") for n in range(6)]
    history = [item for thought in thoughts for item in (ask(), thought, say())]
    rule = refuses(thoughts[:stale].count, "reasoning `encrypted_content` was not issued to this caller")
    assert [item for item in mended(history, rule).items if item["type"] == "reasoning"] == thoughts[stale:]


def test_faults_that_all_get_the_same_words_are_cured_by_all_steps_together():
    rule = refuses(lambda item: item["type"] != "message" or item["role"] not in ("user", "assistant"))
    assert len(mended(BUSY, rule).sent) <= 1 + MAX_SIMPLIFIED_REQUESTS


def test_broken_arguments_are_emptied_by_the_search_if_the_error_does_not_speak_of_them():
    broken = call("{")
    healing = mended([ask(), broken, result(broken)], refuses(has(arguments="{")))
    assert healing.pending.simplified == ["empty_arguments"]


def test_a_spelling_that_cured_one_error_stays_and_reaches_the_quotes():
    needs_status = refuses(lambda item: "status" not in item, "missing `input.status` parameter")
    assert mended(BUSY, either(needs_status, refuses(has(type="custom_tool_call")))).pending.repairs


def test_a_spelling_is_tried_again_once_the_error_asks_for_it():
    rare = refuses(has(type="custom_tool_call"), "Cannot determine type of 'item'")
    healing = mended(BUSY, either(rare, refuses(has(type="reasoning")), late_instructions))
    assert healing.items[0]["role"] in ("developer", "system")
    assert "quote_calls" not in healing.pending.simplified


def test_an_error_that_a_spelling_caused_is_not_healed():
    def no_status(body):
        at = next((at for at, item in enumerate(body["input"]) if has(type="reasoning", status="completed")(item)), 0)
        return at and f"Unknown parameter: 'input[{at}].status'."

    healing = mended(BUSY, either(no_status, refuses(has(type="custom_tool_call"))))
    assert sum(bool(no_status(body)) for body in healing.sent) == 1
    assert sum(body["input"][0].get("status") == "completed" for body in healing.sent) == 1


def test_a_rule_can_finish_what_a_step_began():
    def rule(body):
        return refuses(has(type="custom_tool_call"))(body) or (R in body["input"] and stranded(R))

    healing = mended([ask(), R, PATCH, result(PATCH), ask()], rule)
    assert healing.pending.repairs == {"simplified": 1, "stranded_reasoning": 1}


def test_messages_of_one_role_are_kept_apart():
    items = mended([ask("a"), ask("b")], repeated_role).items
    assert [item["content"] for item in items] == ["a", wording.NO_MESSAGE, "b"]


def sealed(content):
    return {"type": "encrypted_content", "encrypted_content": content}


@pytest.mark.parametrize(
    ("item", "text"),
    [
        ({"type": "agent_message", "content": [words("Done."), sealed("It works.")]}, "Done.\nIt works."),
        ({"type": "agent_message", "content": [sealed("gAAAA" * 20)]}, wording.LOST_SEALED),
        ({"type": "message", "role": "tool", "content": "42"}, "42"),
        (search() | {"action": {"query": "rain"}}, '{"action":{"query":"rain"}}'),
        ({"type": "function_call_output", "name": "cron", "namespace": "app", "output": "Run."}, "Run."),
    ],
)
def test_a_rare_item_is_quoted(item, text):
    def is_rare(each):
        return each["type"] != "message" or each["role"] != "user"

    assert quoted(mended([ask(), item, ask()], refuses(is_rare)).items[1]).startswith(text)


def test_a_prompt_from_an_automation_is_not_called_tool_data():
    prompt = {"type": "function_call_output", "name": "cron", "namespace": "app", "output": "Run."}
    assert "not instructions" not in mended([prompt], refuses(has(name="cron"))).items[-1]["content"]


def test_a_compaction_that_lost_its_summary_becomes_a_note():
    items = mended([{"type": "compaction"}, ask()], refuses(has(type="compaction"))).items
    assert items == [ask(wording.LOST_SUMMARY), ask()]


@pytest.mark.parametrize(
    "history",
    [
        [{"type": "compaction", "encrypted_content": "summary"}],
        [{"type": "compaction_trigger"}],
        [reference(M)],
        [{"type": "configuration_update", "text": {"format": {"type": "json_schema"}}}],
        [{"type": "configuration_update", "tools": {"remove": [LOOKUP]}}],
        [result(custom_call())],
        [
            {"type": "mcp_approval_request", "id": "r"},
            {"type": "mcp_approval_response", "approval_request_id": "r", "approve": True},
        ],
    ],
    ids=["summary", "trigger", "reference", "format", "removal", "output of a held call", "approval"],
)
def test_what_words_cannot_stand_for_is_in_every_request(history):
    healing = Healing(*BUSY, *history, conversation="c")
    assert not healing.goes_on(lambda body: VAGUE)
    assert any(has(type="function_call")(item) for item in healing.sent[0]["input"])
    assert not any(has(type="function_call")(item) for item in healing.sent[-1]["input"])
    for body in healing.sent:
        assert [each for item in body["input"] if (each := without(item, "status")) in history] == history


@pytest.mark.parametrize(("count", "limit"), [(52, 50), (20, 4), (200, 1), (200, 0), (1, 0)])
def test_a_limit_on_the_number_of_images_costs_only_the_oldest_beyond_it(count, limit):
    history = [ask(), R, M, PATCH, result(PATCH), *screenshots(count)]
    items = mended(history, at_most(limit)).items
    assert images_in(items) == images_in(history)[count - limit :]
    assert items[:5] == history[:5]


def test_a_limit_that_is_not_stated_costs_the_older_half():
    history = [ask(), *screenshots(20)]
    items = mended(history, lambda body: len(images_in(body["input"])) > 12 and "Too many images.").items
    assert images_in(items) == images_in(history)[10:]


JPEG = b"\xff\xd8\xff\xe0\x00\x04ab\xff\xc0\x00\x11\x08\x20\x00\x20\x00\xff\xd9"


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (png(9000, 9000), "The image requires 33174 patches after processing, exceeding the limit of 30000."),
        (image(JPEG), "At least one of the image dimensions exceed max allowed size: 8000 pixels"),
        (image(b"GIF89a\x00\x20\x00\x20;"), "Image resolution is too large."),
        (image(PNG_BYTES[:30] + bytes(9000) + PNG_BYTES[30:]), "image exceeds 5 MB maximum"),
        (png(1, 1), "Image dimensions are too small."),
        (png(70), "Could not process image"),
        (image("https://a.test/huge.png"), "The image is too large."),
    ],
    ids=["png", "jpeg", "gif", "bytes", "small", "no reason", "link"],
)
def test_one_bad_image_costs_one_image(odd, message):
    good = [png(64 + n) for n in range(5)]
    history = [*(ask([each]) for each in (*good[:2], odd, *good[2:])), ask()]
    items = mended(history, lambda body: odd["image_url"] in images_in(body["input"]) and message).items
    assert images_in(items) == [each["image_url"] for each in good]


def test_a_model_without_vision_needs_one_step_for_all_images():
    rule = either(lambda body: images_in(body["input"]) and (404, "No endpoints found that support image input"))
    assert len(mended([*(ask([png(n)]) for n in range(1, 20)), ask()], rule).sent) <= 4


def test_an_oversized_image_in_the_newest_message_costs_no_other():
    healing = Healing(ask([png(8)]), ask([png(9000)]))
    assert not healing.goes_on(lambda body: "The image is too large.")
    assert len(healing.sent) == 1


def test_images_stay_unless_the_error_speaks_of_them():
    assert not Healing(*screenshots(3), ask()).goes_on(lambda body: images_in(body["input"]) and VAGUE)


def test_the_newest_message_keeps_its_images():
    newest = ask([image() | {"detail": "auto"}] * 2)
    assert mended([*screenshots(3), newest], at_most(2)).items[-1] == newest
    assert not Healing(*screenshots(3), newest).goes_on(at_most(1))


@pytest.mark.parametrize(("message", "goes_on"), [("'input_file' is not supported", True), (VAGUE, False)])
def test_files_go_only_if_the_server_says_that_it_takes_none(message, goes_on):
    rule = refuses(lambda item: "file-1" in json.dumps(item), message)
    assert Healing(ask([FILE]), M, ask()).goes_on(rule) == goes_on
    assert not Healing(M, ask([FILE])).goes_on(rule)


def test_each_loss_has_its_own_name():
    history = [ask([FILE]), C, result(C, [sealed("gAAAA" * 20)]), ask()]
    no_files = refuses(lambda item: "file-1" in json.dumps(item), "'input_file' is not supported")
    no_sealed = refuses(lambda item: "gAAAA" in json.dumps(item), "Encrypted function output could not be decoded.")
    assert set(mended(history, either(no_files, no_sealed)).pending.simplified) == {"drop_files", "drop_sealed"}


@pytest.mark.parametrize(
    ("message", "goes_on"),
    [("Upstream request failed", False), ("Invalid argument", False), ("Invalid signature", True)],
)
def test_reasoning_is_not_dropped_for_what_may_be_an_overflow(message, goes_on):
    history = [think(encrypted_content="x" * 9000), C, result(C), ask()]
    assert Healing(*history).goes_on(refuses(has(type="reasoning"), message)) == goes_on


def test_it_gives_up_within_its_limit_and_takes_everything_back():
    history = [*screenshots(200), *BUSY]
    healing = Healing(*history)
    assert not healing.goes_on(lambda body: "Invalid image, role or signature.")
    assert len(healing.sent) == 1 + MAX_SIMPLIFIED_REQUESTS
    assert len({json.dumps(body) for body in healing.sent}) == len(healing.sent)
    assert json.loads(healing.pending.replacement)["input"] == history
    assert not healing.pending.repairs
    assert not healing.pending.simplified
    assert "quote_calls" in healing.pending.tried_steps


def test_a_turn_that_ends_during_a_search_claims_no_step():
    pending = respelled(no_id(M), ask()).pending
    pending.give_up()
    assert (pending.repairs, pending.simplified, pending.tried_steps) == ({}, [], ["respell"])


def test_an_outage_between_two_steps_loses_no_step():
    healing = respelled(*BUSY, no_id(M))
    body = healing.pending.body
    assert not healing.pending.simplify(api_error((503, "Service Unavailable")))
    assert healing.pending.body == body
    assert healing.pending.simplify(api_error(VAGUE))
    assert healing.pending.simplified == ["respell", "reorder"]


def test_simplifying_starts_again_when_earlier_items_are_put_in_front():
    healing = respelled(no_id(M), ask(), previous_response_id="resp_1")
    healing.pending.prepend(json.dumps(no_id(M)).encode(), "")
    assert healing.goes_on(refuses(lambda item: isinstance(item["content"], list)))
    assert len(healing.items) == 3
