"""Refused tools and schemas."""

import json

import pytest

from proxy.repair.cache import RepairCache
from tests.repair.healing import Healing, good_turn, without
from tests.support.script import TOOLS, ask, error_body

LOOKAHEAD = r"^(?!admin)\w+$"
LOOKAROUND = "Invalid JSON schema: regex lookaround is not supported. Found at $.properties.email.pattern."


def function(name, /, strict=False, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "function", "name": name, "parameters": schema, "strict": strict}


def string(**constraints):
    return {"type": "string", **constraints}


def group(name, *tools):
    return {"type": "namespace", "name": name, "description": "Some tools.", "tools": list(tools)}


def at(param, message):
    return 400, error_body(message, param=param)


# Its arguments are named like constraints, and it has constraints that no error here refuses.
GREP = function("grep", strict=True, pattern=string(pattern="^a"), format=string(format="date"), maximum=string())
SOUND = [*TOOLS, GREP]
PLACE = f"tools[{len(SOUND)}]"
MAIL = function("mail", email=string(pattern=LOOKAHEAD, description="Where to."))
MENDED_MAIL = function("mail", email=string(description=f"Where to. (pattern: {LOOKAHEAD})"))
LOOKUP = function("lookup", name=string())


def refused_once(answer, *tools, history=(), **options):
    healing = Healing(*history or good_turn(), tools=[*SOUND, *tools], **options)
    answers = iter([answer])
    healing.went_on = healing.goes_on(lambda body: next(answers, None))
    return healing


@pytest.mark.parametrize(
    ("constraints", "note", "answer"),
    [
        ({"pattern": LOOKAHEAD}, f"(pattern: {LOOKAHEAD})", at("tools", LOOKAROUND)),
        ({"pattern": "[a"}, "(pattern: [a)", "Invalid schema for function 'odd': '[a' is not a 'regex'."),
        (
            {"format": "uri"},
            "(format: uri)",
            at(f"{PLACE}.parameters", "In context=('properties', 'pattern'), 'uri' is not a valid format."),
        ),
        (
            {"minimum": 0.5, "maximum": 9},
            "(maximum: 9) (minimum: 0.5)",
            "tools.0.custom: For 'integer' type, properties maximum, minimum are not supported",
        ),
        (
            {"propertyNames": {"type": "string"}},
            '(propertyNames: {"type":"string"})',
            "Unknown name \"propertyNames\" at 'tools[0].function_declarations[4].parameters.properties[0].value'",
        ),
        ({"uniqueItems": True}, "(uniqueItems: true)", 'Grammar error: Unimplemented keys: ["uniqueItems"]'),
        ({"pattern": LOOKAHEAD}, f"(pattern: {LOOKAHEAD})", f"Error code: 400 - {error_body(LOOKAROUND)}"),
        ({"pattern": LOOKAHEAD}, f"(pattern: {LOOKAHEAD})", json.dumps(json.dumps(error_body(LOOKAROUND)))),
        ({"minLength": 1}, "(minLength: 1)", "Tool schema has an unsupported keyword: min_length"),
        ({"default": "a"}, "(default: a)", "Invalid schema for function 'odd': 'default' is not permitted."),
    ],
)
def test_a_refused_constraint_moves_into_the_description(constraints, note, answer):
    healing = refused_once(answer, function("odd", pattern=string(**constraints)))
    assert healing.body["tools"] == [*SOUND, function("odd", pattern=string(description=note))]
    assert healing.pending.repairs == {"bad_tool": 1}


def test_a_constraint_moves_wherever_a_tool_is_declared():
    def declaring(tool):
        nested = function("nested", rows={"type": "array", "items": {"anyOf": [tool["parameters"]]}})
        items = [
            {"type": "additional_tools", "tools": [tool, group("a", tool)]},
            {"type": "configuration_update", "tools": {"add": [{"definition": tool}]}},
        ]
        return [group("b", tool), nested], [*items, ask()]

    tools, history = declaring(MAIL)
    body = refused_once(LOOKAROUND, *tools, history=history).body
    assert (body["tools"][len(SOUND) :], body["input"]) == declaring(MENDED_MAIL)


def test_a_repair_is_remembered_by_the_tool_whatever_stands_beside_it():
    cache = RepairCache()
    refused_once(LOOKAROUND, MAIL, cache=cache)
    assert Healing(cache=cache, tools=[MAIL, LOOKUP]).body["tools"] == [MENDED_MAIL, LOOKUP]
    assert not Healing(cache=cache, tools=SOUND).pending.changed


def test_many_refused_values_do_not_take_a_request_each():
    def no_formats(body):
        odd = [tool for tool in body["tools"] if "format" in tool["parameters"]["properties"]["a"]]
        return odd and f"Invalid schema for function 'f': '{odd[0]['name']}' is not a valid format."

    healing = Healing(tools=[function(f"f{n}", a=string(format=f"f{n}")) for n in range(50)])
    assert healing.goes_on(no_formats)
    assert len(healing.sent) <= 5


OBJECT = LOOKUP["parameters"]


@pytest.mark.parametrize(
    ("root", "answer"),
    [
        (without(OBJECT, "type"), "Invalid schema for function 'lookup': schema must be of 'type: \"object\"'."),
        (OBJECT | {"type": ["object", "null"]}, f"{PLACE}.input_schema.type: Input should be 'object'"),
        ({"anyOf": [OBJECT, {"type": "null"}]}, "lookup: tool parameter root must be an object type"),
    ],
)
def test_a_root_that_is_an_object_is_made_to_say_so(root, answer):
    assert refused_once(answer, LOOKUP | {"parameters": root}).body["tools"] == [*SOUND, LOOKUP]


def test_a_union_of_objects_is_merged_only_for_a_server_that_takes_none():
    def no_union(body):
        refusal = "Invalid schema for function 'lookup': it must have type 'object', and no 'anyOf' at the top level."
        return "anyOf" in body["tools"][0]["parameters"] and refusal

    branches = [OBJECT, function("", name=string(), age={"type": "integer"})["parameters"]]
    healing = Healing(tools=[LOOKUP | {"parameters": {"anyOf": branches}}])
    assert healing.goes_on(no_union)
    _, typed, merged = (body["tools"][0]["parameters"] for body in healing.sent)
    assert (typed["type"], typed["anyOf"]) == ("object", branches)
    assert (merged["properties"], merged["required"]) == (branches[1]["properties"], ["name"])


def test_one_of_becomes_any_of():
    choices = [string(), {"type": "integer"}]
    answer = "Invalid schema for function 'pick': In context=('properties', 'a'), 'oneOf' is not permitted."
    tools = refused_once(answer, function("pick", a={"oneOf": choices})).body["tools"]
    assert tools == [*SOUND, function("pick", a={"anyOf": choices})]


def test_what_a_schema_only_leaves_unsaid_is_spelt_out():
    listing = function("listing", rows={"type": "array"})
    healing = refused_once("Invalid schema for function 'listing': array schema missing items.", listing)
    assert healing.body["tools"][-1] == function("listing", rows={"type": "array", "items": {}})
    healing = refused_once("Invalid schema for function 'deploy': object schema missing properties.")
    assert healing.body["tools"][1]["parameters"] == {"type": "object", "properties": {}}


@pytest.mark.parametrize(
    "answer",
    [
        at(f"{PLACE}.name", f"Missing required parameter: '{PLACE}.name'."),
        "Failed to deserialize the JSON body: tools[4]: missing field `name`",
        (422, {"detail": [{"loc": ["body", "tools", 4, "FunctionTool", "name"], "msg": "Field required"}]}),
    ],
)
def test_a_tool_in_the_shape_of_chat_is_flattened_and_is_not_made_strict(answer):
    healing = refused_once(answer, {"type": "function", "function": without(LOOKUP, "type", "strict")})
    assert healing.body["tools"] == [*SOUND, LOOKUP]
    assert "lookup" in healing.pending.request.tool_names


OPEN = LOOKUP | {"strict": True, "parameters": without(OBJECT, "additionalProperties")}
MUST_BE_CLOSED = "Invalid schema for function 'lookup': 'additionalProperties' is required to be supplied and false."
SEARCH = {"type": "web_search"}
NEEDS_LEAVE = [
    ("strict", OPEN, [OPEN | {"strict": False}], MUST_BE_CLOSED),
    ("web_search", SEARCH, [], at("tools.4.type", "Only functions are taken. No file_search or custom tool is run.")),
    ("web_search", SEARCH, [], "Hosted tool 'web_search' is not supported with this model."),
    ("web_search", SEARCH, [], "web_search is not supported"),
    ("agents", group("agents", LOOKUP), [], "tool type namespace not supported"),
    ("mail", {"type": "mcp", "server_label": "mail"}, [], "tools[4].type: unknown variant `mcp`"),
    ("lookup", LOOKUP | {"parameters": {"type": "array"}}, [], "Schema for function 'lookup' must be an object."),
    ("a.b", function("a.b"), [], at(f"{PLACE}.name", "String does not match pattern '^[a-z]+$'.")),
]


@pytest.mark.parametrize(("name", "tool", "left", "answer"), NEEDS_LEAVE)
def test_strict_or_a_whole_tool_stays_without_leave(name, tool, left, answer):
    healing = refused_once(answer, tool)
    assert not healing.went_on
    assert not healing.pending.changed
    assert name in healing.diagnosis.may_drop


@pytest.mark.parametrize(("name", "tool", "left", "answer"), NEEDS_LEAVE)
def test_may_drop_allows_it(name, tool, left, answer):
    assert refused_once(answer, tool, may_drop=(name,)).body["tools"] == [*SOUND, *left]


def test_a_server_that_takes_only_functions_gets_one_setting_for_all_the_others():
    healing = refused_once("'type' of tool must be 'function'", SEARCH, group("agents", LOOKUP))
    assert healing.diagnosis.may_drop == ("shell", "web_search", "agents")


def test_only_a_tool_that_is_refused_is_dropped():
    drawing = {"type": "image_generation"}
    answer = "The requested tool image_generation is not supported."
    healing = refused_once(answer, SEARCH, drawing, may_drop=("web_search", "image_generation"))
    assert healing.body["tools"] == [*SOUND, SEARCH]


def test_a_dropped_mcp_tool_is_no_longer_an_effect():
    healing = refused_once("Tool type mcp is not supported", {"type": "mcp"}, may_drop=("mcp",))
    assert not healing.pending.request.has_effects


@pytest.mark.parametrize(
    "answer",
    [
        at("text.format.schema", LOOKAROUND),
        "Invalid schema for response_format 'a': regex lookaround is not supported.",
        at("tools", "Invalid 'tools': array too long. Expected an array with maximum length 128."),
        "Function call `mail` lacks a signature, which tools need.",
        "Upstream request failed",
        "Invalid schema for function 'count': 'required' is required to be supplied. Missing 'maximum'.",
    ],
)
def test_an_error_about_something_else_changes_no_tool(answer):
    tools = [MAIL, function("count", n={"type": "integer", "maximum": 9})]
    healing = refused_once(answer, *tools, may_drop=("mail",), text={"format": {"type": "json_schema"}})
    assert json.dumps(healing.body["tools"]) == json.dumps([*SOUND, *tools])
