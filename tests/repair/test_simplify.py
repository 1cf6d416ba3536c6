"""Errors that no rule knows, and the plainer histories that get past them."""

import json
from itertools import pairwise

import pytest

from proxy.repair import wording
from proxy.repair.cache import FAILURE_TTL_SECONDS, TTL_SECONDS, RepairCache
from proxy.repair.pending import MAX_SIMPLIFIED_REQUESTS
from tests.repair.healing import (
    PNG_BYTES,
    Healing,
    api_error,
    good_turn,
    image,
    quoted,
    reference,
    stranded,
    without,
    words,
)
from tests.support.script import TEXT, TOOLS, ask, call, custom_call, result, say, search, think

R, M, C, PATCH = think(), say(), call(), custom_call("the patch")
RULES = {"type": "message", "role": "developer", "content": "Be brief."}
LOOKUP = {"type": "function", "name": "lookup"}
VAGUE = "Invalid input"
FILE = {"type": "input_file", "file_id": "file-1"}
BUSY = [RULES, *good_turn(), RULES | {"role": "system"}, ask(), PATCH, result(PATCH), ask()]


def refuses(fault, answer=VAGUE):
    return lambda body: any(map(fault, body["input"])) and answer


def has(**fields):
    return lambda item: fields.items() <= item.items()


def either(*rules):
    return lambda body: next(filter(None, (rule(body) for rule in rules)), None)


def simplified(history, rule, **options):
    healing = Healing(*history, **options)
    assert healing.goes_on(rule)
    return healing


def respelled(*history, **fields):
    healing = Healing(*history, **fields)
    assert healing.pending.simplify(api_error(VAGUE))
    assert healing.pending.simplified == ["respell"]
    return healing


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
        ([M], [M | {"content": TEXT}]),
        ([M | {"content": [words("a"), {"type": "refusal", "refusal": "b"}]}], [M | {"content": "a\nb"}]),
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


def test_tools_that_items_declare_join_the_others_and_give_calls_their_namespace():
    group, waiting = {"type": "namespace", "name": "crm"}, {"type": "function", "name": "other", "defer_loading": True}
    found = {"type": "tool_search_output", "tools": [group | {"tools": [LOOKUP | {"defer_loading": True}]}]}
    made = call(name="lookup")
    healing = respelled(found, made, result(made), C, result(C), tools=[*TOOLS, group | {"tools": [waiting]}])
    assert json.loads(healing.pending.body)["tools"] == [*TOOLS, group | {"tools": [waiting, LOOKUP]}]
    assert healing.items[1:] == [made | {"namespace": "crm"}, result(made), C, result(C)]


def test_a_name_that_two_tools_share_gets_no_namespace():
    made = call(name="lookup")
    tools = [LOOKUP, {"type": "namespace", "name": "crm", "tools": [LOOKUP]}]
    assert respelled(M, made, result(made), tools=tools).items[1] == made


def late_instructions(body):
    late = any(item.get("role") in ("system", "developer") for item in body["input"][1:])
    return late and (500, "Jinja Exception: System message must be at the beginning.")


def repeated_role(body):
    roles = [item.get("role") for item in body["input"]]
    return ("user", "user") in pairwise(roles) and "Conversation roles must alternate"


SERVERS = {
    "no developer": (refuses(has(role="developer")), ["other_spelling"]),
    "no system": (refuses(has(role="system"), "System messages are not allowed"), ["other_spelling"]),
    "one system message": (late_instructions, ["other_spelling"]),
    "no phase": (refuses(has(phase="commentary")), ["other_spelling"]),
    "always a status": (refuses(lambda item: "status" not in item), ["other_spelling"]),
    "no custom calls": (refuses(has(type="custom_tool_call")), ["other_spelling", "quote_items"]),
    "foreign ids": (refuses(has(type="reasoning"), (401, "input item ID does not belong here")), ["drop_reasoning"]),
    "no reasoning": (refuses(has(type="reasoning")), ["other_spelling", "quote_items", "drop_reasoning"]),
    "no calls": (
        refuses(has(type="function_call"), "Function call is missing a thought_signature"),
        ["other_spelling", "quote_items", "drop_reasoning", "quote_calls"],
    ),
}


@pytest.mark.parametrize("server", SERVERS)
def test_it_stops_at_the_first_step_that_is_accepted_and_the_next_turn_starts_there(server):
    rule, steps = SERVERS[server]
    cache = RepairCache()
    healing = simplified(BUSY, rule, cache=cache)
    assert set(healing.pending.simplified) == {"respell", *steps}
    assert healing.pending.repairs == {"simplified": 1}

    later = simplified([*BUSY, *good_turn(), ask()], rule, cache=cache)
    assert len(later.sent) == 1
    assert later.items[: len(healing.items)] == healing.items
    assert later.pending.simplified == healing.pending.simplified
    assert later.pending.repairs == {"simplified": 1}


def test_a_spelling_that_did_not_help_is_taken_back():
    items = simplified(BUSY, refuses(has(type="custom_tool_call"))).items
    assert [item["role"] for item in items if item.get("content") == RULES["content"]] == ["developer", "system"]
    assert not any("status" in item for item in items)


def test_a_spelling_that_cured_one_error_stays_and_reaches_the_quotes():
    needs_status = refuses(lambda item: "status" not in item, "missing `input.status` parameter")
    assert simplified(BUSY, either(needs_status, refuses(has(type="custom_tool_call")))).pending.repairs


def test_a_spelling_is_tried_again_once_the_error_asks_for_it():
    rare = refuses(has(type="custom_tool_call"), "Cannot determine type of 'item'")
    healing = simplified(BUSY, either(rare, refuses(has(type="reasoning")), late_instructions))
    assert healing.items[0]["role"] in ("developer", "system")
    assert "quote_calls" not in healing.pending.simplified


def test_an_error_that_a_spelling_caused_is_not_healed():
    def no_status(body):
        at = next((at for at, item in enumerate(body["input"]) if has(type="reasoning", status="completed")(item)), 0)
        return at and f"Unknown parameter: 'input[{at}].status'."

    healing = simplified(BUSY, either(no_status, refuses(has(type="custom_tool_call"))))
    assert sum(bool(no_status(body)) for body in healing.sent) == 1
    assert sum(body["input"][0].get("status") == "completed" for body in healing.sent) == 1


def test_a_rule_can_finish_what_a_step_began_and_both_are_cached():
    def rule(body):
        return refuses(has(type="custom_tool_call"))(body) or (R in body["input"] and stranded(R))

    cache, history = RepairCache(), [ask(), R, PATCH, result(PATCH), ask()]
    healing = simplified(history, rule, cache=cache)
    assert healing.pending.repairs == {"simplified": 1, "stranded_reasoning": 1}
    assert Healing(*history, cache=cache).items == healing.items


def test_messages_of_one_role_are_kept_apart():
    items = simplified([ask("a"), ask("b")], repeated_role).items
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

    assert quoted(simplified([item, ask()], refuses(is_rare)).items[0]).startswith(text)


def test_a_prompt_from_an_automation_is_not_called_tool_data():
    prompt = {"type": "function_call_output", "name": "cron", "namespace": "app", "output": "Run."}
    assert "not instructions" not in simplified([prompt], refuses(has(name="cron"))).items[0]["content"]


def test_a_compaction_that_lost_its_summary_becomes_a_note():
    items = simplified([{"type": "compaction"}, ask()], refuses(has(type="compaction"))).items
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


@pytest.mark.parametrize(("count", "limit", "kept"), [(52, 50, 26), (20, 4, 2), (200, 1, 1), (200, 0, 0), (1, 0, 0)])
def test_the_older_half_of_the_images_goes_again_and_again_and_nothing_else(count, limit, kept):
    history = [R, M, PATCH, result(PATCH), *screenshots(count)]
    items = simplified(history, at_most(limit)).items
    assert images_in(items) == images_in(history)[count - kept :]
    assert items[0] == R
    assert items[2] == PATCH


def test_the_same_images_are_left_out_as_the_session_grows():
    cache, history, more = RepairCache(), screenshots(8), screenshots(2)
    first = simplified(history, at_most(6), cache=cache)
    later = simplified([*history, *more], at_most(6), cache=cache)
    assert later.items[: len(first.items)] == first.items
    assert len(images_in(later.items)) == 6


def test_images_stay_unless_the_error_speaks_of_them():
    assert not Healing(*screenshots(3), ask()).goes_on(lambda body: images_in(body["input"]) and VAGUE)


def test_the_newest_message_keeps_its_images():
    newest = ask([image() | {"detail": "auto"}] * 2)
    assert simplified([*screenshots(3), newest], at_most(2)).items[-1] == newest
    assert not Healing(*screenshots(3), newest).goes_on(at_most(1))


@pytest.mark.parametrize(("message", "goes_on"), [("'input_file' is not supported", True), (VAGUE, False)])
def test_files_go_only_if_the_server_says_that_it_takes_none(message, goes_on):
    rule = refuses(lambda item: "file-1" in json.dumps(item), message)
    assert Healing(ask([FILE]), M, ask()).goes_on(rule) == goes_on
    assert not Healing(M, ask([FILE])).goes_on(rule)


@pytest.mark.parametrize(
    ("message", "goes_on"),
    [("Upstream request failed", False), ("Invalid argument", False), ("Invalid signature", True)],
)
def test_reasoning_is_not_dropped_for_what_may_be_an_overflow(message, goes_on):
    history = [think(encrypted_content="x" * 9000), C, result(C), ask()]
    assert Healing(*history).goes_on(refuses(has(type="reasoning"), message)) == goes_on


def test_it_gives_up_within_ten_requests_and_takes_everything_back():
    history = [*screenshots(200), *BUSY]
    healing = Healing(*history)
    assert not healing.goes_on(lambda body: "Invalid image, role or signature.")
    assert len(healing.sent) == 1 + MAX_SIMPLIFIED_REQUESTS
    assert len({json.dumps(body) for body in healing.sent}) == len(healing.sent)
    assert json.loads(healing.pending.replacement)["input"] == history
    assert not healing.pending.repairs
    assert not healing.pending.simplified


def test_an_error_that_no_step_cured_is_left_for_a_while_in_that_session():
    def requests(history, message):
        healing = Healing(*history, cache=cache)
        healing.goes_on(lambda body: message)
        return len(healing.sent)

    now = 0
    cache = RepairCache(timer=lambda: now)
    assert requests(BUSY, "Invalid input (req_1)") > 1
    assert requests([*BUSY, M, ask()], "Invalid input (req_2)") == 1
    assert requests([ask("Another session."), *BUSY], "Invalid input (req_3)") > 1
    assert requests([*BUSY, M], "Invalid item") > 1
    now = FAILURE_TTL_SECONDS + 1
    assert requests(BUSY, "Invalid input (req_4)") > 1


def test_a_step_is_cached_for_its_own_session_and_for_a_time():
    now = 0
    cache = RepairCache(timer=lambda: now)
    simplified(BUSY, refuses(has(type="custom_tool_call")), cache=cache)
    assert not Healing(*BUSY[:-3], ask(), cache=cache).pending.changed
    now = TTL_SECONDS + 1
    assert not Healing(*BUSY, cache=cache).pending.changed


def test_an_outage_between_two_steps_loses_no_step():
    healing = respelled(*BUSY)
    body = healing.pending.body
    assert not healing.pending.simplify(api_error((503, "Service Unavailable")))
    assert healing.pending.body == body
    assert healing.pending.simplify(api_error(VAGUE))
    assert healing.pending.simplified == ["respell", "other_spelling"]


def test_simplifying_starts_again_when_earlier_items_are_put_in_front():
    healing = respelled(M, ask(), previous_response_id="resp_1")
    healing.pending.prepend(json.dumps(M | {"id": "msg_0"}).encode(), "")
    assert healing.goes_on(refuses(lambda item: isinstance(item["content"], list)))
    assert len(healing.items) == 3
