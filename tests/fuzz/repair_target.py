"""What must hold of every repair. The bytes choose a history, damage it, and have upstream refuse it."""

import json

from proxy.repair.cache import RepairCache
from proxy.repair.history import History
from proxy.repair.pending import PendingRequest
from proxy.repair.upfront import may_need_repair, repair_up_front
from proxy.repair.wording import is_quote
from proxy.wire.body import read_body
from proxy.wire.errors import ApiError
from proxy.wire.request import Request
from tests.fuzz.dice import Dice
from tests.repair.healing import NOT_AN_IMAGE, image, preamble, reference, words
from tests.support import script

TOKEN = "<¦end¦>".replace("¦", "|")
REFUSALS = [
    "No tool output found for function call {key}.",
    "No tool output found for computer call {key}.",
    "The following MCP approval requests do not have an approval: {id}",
    "No tool call found for function call output with call_id {key}.",
    "Duplicate function_call_output for call_id '{key}'.",
    "Item '{id}' of type 'reasoning' was provided without its required following item.",
    "Item '{id}' of type 'message' was provided without its required 'reasoning' item: 'rs_z'.",
    "Duplicate item found with id {id}.",
    "Item with id '{id}' not found.",
    "The encrypted content for item {id} could not be verified.",
    "Container is expired.",
    "Unknown parameter: '{place}'.",
    "Missing required parameter: '{place}'.",
    "Invalid type for '{place}'.",
    "Invalid type for 'input[{position}].{field}'.",
    "Invalid value: 'input_text' at {place}. Supported values are: 'text'.",
    "Invalid value: 'completed' at {place}.",
    "Invalid '{place}': string too long. Expected a string with maximum length 200.",
    "Invalid 'input[{position}].output': string too long.",
    "Invalid property name in 'input[{position}].arguments': it is too long.",
    "Invalid 'input[{position}].call_id': string too long.",
    "Invalid 'input[{position}].call_id': empty string.",
    "Invalid 'input[{position}].call_id': string does not match pattern.",
    "Invalid 'input[{position}].id'. Expected an ID that begins with 'msg'.",
    "Invalid 'input[{position}].name': string does not match pattern.",
    "input[{position}]: images are not supported",
    "Error while downloading https://a.test/b. Status code: 404.",
    "Error while downloading file. Status code: 404.",
    NOT_AN_IMAGE,
    "Failed to parse JSON.",
    "Bad arguments.",
    "Unsupported parameter: 'top_p'",
    "max_tokens must be at most 4096",
    "Invalid reasoning effort. Use 'low' or 'medium'.",
    "Unsupported parameter: 'include[0]'",
    "Instructions are required",
    "Invalid schema for tools[0]: lookaround is not supported in a pattern.",
    "Invalid schema for tools[0]: the root must be an object, with no anyOf at the top level.",
    "Input must be a list",
    "invalid_prompt",
    "toolConfig must be defined",
]
VAGUE_ERRORS = [b"Invalid input", b"Bad role", b"Bad image", b"No status", b"Roles must alternate", b"Unsupported file"]


def history_from(dice):
    def key():
        return dice.pick(["a", "a", "b", "b", "", "c|d", "k" * 70])

    def part():
        parts = [words(f"said {dice.below(99)}", kind) for kind in ("input_text", "output_text", "text")]
        return dice.pick([*parts, "bare", image(), image(b"<svg/>"), image("https://a.test/b")])

    def parts():
        return [part() for _ in range(1 + dice.below(3))]

    cited = words("cited", "output_text") | {"annotations": [{"container_id": "cntr_a"}]}
    makers = [
        lambda: script.ask(parts()),
        lambda: {"role": "user", "content": dice.pick(["plain", TOKEN, "\ud83d", None, words("alone")])},
        lambda: preamble() | {"content": dice.pick([parts(), [cited], None])},
        lambda: script.think(encrypted_content=dice.pick(["sealed", None]), status=None),
        lambda: script.call(dice.pick(["{}", "{", {"a": 1}]), call_id=key(), name=dice.pick(["a", "a.b"])),
        lambda: script.custom_call(call_id=key()),
        lambda: script.result(script.call(call_id=key()), dice.pick(["done", "long " * 60, parts()])),
        lambda: reference(dice.pick([script.think, script.say, script.call])()),
        script.search,
        lambda: {"type": "code_interpreter_call", "id": "ci_", "container_id": "cntr_a"},
        lambda: {"type": "tool_search_call", "arguments": {"a" * 300: 1}},
        lambda: {"type": "mcp_approval_request", "id": "mcpr_"},
        lambda: {"type": "compaction"},
    ]
    items = [dice.pick(makers)() for _ in range(1 + dice.below(10))]
    if not dice.below(4):  # an attempt that died, and the one that followed it
        items += [script.think(), script.think(), preamble()]
    for item in items:
        if "id" in item:
            item["id"] = f"{item['id'].partition('_')[0]}_{dice.below(4)}"
    if dice.below(2):
        dice.damage(items)
    return items


def refusal_of(dice, items):
    position = dice.below(len(items) + 1)
    item = items[position] if position < len(items) and isinstance(items[position], dict) else {}
    place, value = f"input[{position}]", item
    while value and isinstance(value, dict | list) and (value is item or dice.below(4)):
        step = dice.below(len(value)) if isinstance(value, list) else dice.pick([*value, "summary", "type"])
        place += f"[{step}]" if isinstance(value, list) else f".{step}"
        value = value[step] if isinstance(value, list) else value.get(step)
    names = {
        "id": item.get("id"),
        "key": item.get("call_id"),
        "field": "arguments" if "arguments" in item else "content",
    }
    message = dice.pick(REFUSALS).format(place=place, position=position, **names)
    return ApiError.from_http(dice.pick([400, 400, 500]), json.dumps(script.error_body(message)).encode())


def items_of(request):
    return request["input"] if isinstance(request.get("input"), list) else []


def said_in(request):
    """The words of the user and the assistant, as they read once refused characters are mended."""
    messages = [
        item for item in items_of(request) if isinstance(item, dict) and item.get("type", "message") == "message"
    ]
    contents = [item.get("content") for item in messages if "role" in item and not is_quote(item)]
    parts = [part for content in contents for part in (content if isinstance(content, list) else [content])]
    texts = [part.get("text") if isinstance(part, dict) and "text" in str(part.get("type")) else part for part in parts]
    return {text.replace("|", "¦").replace("\ud83d", "\ufffd") for text in texts if text and isinstance(text, str)}


def check_up_front(body, as_text):
    pending = PendingRequest(Request(body), tools_as_text=as_text)
    assert not PendingRequest(Request(pending.body), tools_as_text=as_text).changed, "repair is not idempotent"
    assert said_in(json.loads(body)) <= said_in(json.loads(pending.body))
    if not may_need_repair(Request(body), tools_as_text=as_text) and (fields := read_body(body)) is not None:
        repair_up_front(history := History(Request(body), fields), tools_as_text=as_text)
        assert not history.repairs.total(), "the outline hid a repair"


def check_heal(pending, refusal):
    before, repairs = json.loads(pending.body), pending.repairs.copy()
    healed = pending.heal(refusal)
    after, made = json.loads(pending.body), pending.repairs - repairs
    assert healed == (after != before) == bool(made)
    assert said_in(before) <= said_in(after) or ("duplicate_item" in made and pending.request.chained)
    assert after.get("tools") == before.get("tools") or made.keys() & {"control_tokens", "bad_tool"}


def check_simplifying(dice, body):
    cache = RepairCache()
    pending = PendingRequest(Request(body), cache=cache)
    said = {text for text in said_in(json.loads(pending.body)) if text.strip()}
    errors = [ApiError.from_http(400, dice.pick(VAGUE_ERRORS)) for _ in range(dice.below(11))]
    for error in errors:
        if pending.heal(error) or pending.heal(error) or not pending.simplify(error):
            return
        left = json.dumps(json.loads(pending.body), ensure_ascii=False).replace("|", "¦").replace("\ud83d", "\ufffd")
        assert [text for text in said if json.dumps(text, ensure_ascii=False)[1:-1] not in left] == []
    pending.accepted()
    assert not PendingRequest(Request(body), cache=cache).simplified, "a plan was trusted before it was confirmed"
    second = PendingRequest(Request(body), cache=cache)
    if errors and second.heal(errors[0]) and second.simplified:
        second.accepted()
        assert json.loads(second.body) == json.loads(pending.body), "the second turn got another plan"
        assert json.loads(PendingRequest(Request(body), cache=cache).body) == json.loads(pending.body)


def has_look_alikes(request):
    """A repair is remembered by the item's bytes, so it cannot tell equal items apart."""
    return len({json.dumps(item) for item in items_of(request)}) < len(items_of(request))


def repair(data):
    dice = Dice(data)
    schema = {"anyOf": [{"properties": {"a": {"pattern": "(?!a)"}}}, {"type": dice.pick(["null", "object"])}]}
    tool = {"type": "function", "name": "a", "description": f"\ud83d {TOKEN}", "parameters": schema}
    tools = dice.pick([[], [tool], [{"type": "function", "function": tool}]])
    hints = {"top_p": 1, "max_output_tokens": 9999, "reasoning": {"effort": "high"}, "include": ["a"]}
    request = [{"input": history_from(dice), "tools": tools, "conversation": dice.pick([None, "c"]), **hints}]
    if not dice.below(8):
        dice.damage(request)
    body, as_text, cache = json.dumps(request[0]).encode(), not dice.below(4), RepairCache()
    check_up_front(body, as_text)

    pending = PendingRequest(Request(body), tools_as_text=as_text, cache=cache)
    is_remembered = True
    for _ in range(1 + dice.below(12)):
        sent, answered = json.loads(pending.body), pending.repairs["orphan_call"] - len(pending.answered_tools)
        check_heal(pending, refusal_of(dice, items_of(sent)))
        answered_a_call_held_upstream = pending.repairs["orphan_call"] - len(pending.answered_tools) > answered
        is_remembered = is_remembered and not has_look_alikes(sent) and not answered_a_call_held_upstream
    pending.accepted()
    next_turn = PendingRequest(Request(body), tools_as_text=as_text, cache=cache)
    assert not is_remembered or json.loads(next_turn.body) == json.loads(pending.body), "the prefix did not hold"

    check_simplifying(dice, body)
    garbled = PendingRequest(Request(data), cache=cache)
    garbled.heal(ApiError.from_http(400, data))
    garbled.simplify(ApiError.from_http(400, data))
