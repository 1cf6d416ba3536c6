"""The JSON schema of a tool's arguments. Every edit here is in place, and says whether it changed anything."""

from collections.abc import Iterator

from proxy.repair import text
from proxy.wire.codec import Json, as_object, as_text, objects_in

CONSTRAINTS = frozenset(
    {"pattern", "format", "minLength", "maxLength", "contentEncoding", "contentMediaType"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minItems", "maxItems", "uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems"}
    | {"minProperties", "maxProperties", "propertyNames", "patternProperties", "dependentRequired", "dependencies"}
    | {"additionalProperties", "unevaluatedProperties", "enum", "const", "not"}
    | {"default", "examples", "example", "title", "deprecated", "readOnly", "writeOnly", "$schema", "$id", "$comment"}
)
"""The keywords that words can stand for. Without one of them, the arguments still have the same names and types."""

_UNIONS = ("anyOf", "oneOf")
_HOLDS_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_HOLDS_SCHEMAS = (*_UNIONS, "allOf", "items", "prefixItems", "additionalProperties", "propertyNames", "contains")
_HOLDS_CONDITIONS = ("not", "if", "then", "else")


def walk(root: object) -> Iterator[tuple[str, Json]]:
    """Each schema within this one, and the name of the argument that it belongs to.

    An argument may be named like a keyword, such as `pattern`, so only the places that hold schemas are entered.
    """
    unvisited = [("", root)]
    while unvisited:
        name, schema = unvisited.pop()
        if not isinstance(schema, dict):
            continue
        yield name, schema
        for keyword in _HOLDS_SCHEMAS_BY_NAME:
            unvisited += as_object(schema.get(keyword)).items()
        for keyword in (*_HOLDS_SCHEMAS, *_HOLDS_CONDITIONS):
            held = schema.get(keyword)
            unvisited += [(name, inner) for inner in (held if isinstance(held, list) else [held])]


def move_into_description(schema: Json, keyword: str) -> None:
    value = schema.pop(keyword)
    if not keyword.startswith("$"):  # those say nothing of the arguments
        _describe(schema, text.joined(f"{keyword}: ", text.in_words(value)))


def _describe(schema: Json, words: text.Text) -> None:
    earlier = schema.get("description")
    opening = [earlier, " ("] if text.is_text(earlier) and earlier else ["("]
    schema["description"] = text.joined(*opening, words, ")")


def make_root_an_object(tool: Json) -> bool:
    """Arguments are always an object, so a schema that allows one may as well say so."""
    root = tool.get("parameters")
    if not isinstance(root, dict) or not _may_be_an_object(root):
        return False
    root = _resolved(root, root)
    for keyword in _UNIONS:
        if keyword in root:
            branches = [_resolved(branch, root) for branch in objects_in(root.pop(keyword))]
            objects = [branch | {"type": "object"} for branch in branches if _may_be_an_object(branch)]
            if not objects:
                return False
            root = _merged(root, objects, is_union=True) if len(objects) == 1 else root | {keyword: objects}
    root["type"] = "object"
    if root == tool["parameters"]:
        return False
    tool["parameters"] = {"type": "object", "properties": {}} | root
    return True


def add_missing_properties(tool: Json) -> bool:
    """Gives empty `properties` to a tool that takes no arguments and does not spell that out."""
    root = {"type": "object"} if tool.get("parameters") is None else as_object(tool["parameters"])
    lacks_properties = root.get("type") == "object" and "properties" not in root
    if tool.get("type") != "function" or not lacks_properties:
        return False
    tool["parameters"] = root | {"properties": {}}
    return True


def merge_root_union(tool: Json) -> bool:
    """For a server that takes no `anyOf`, `oneOf` or `allOf` at the root: one object with every branch's arguments."""
    root = as_object(tool.get("parameters"))
    keyword = next((keyword for keyword in (*_UNIONS, "allOf") if objects_in(root.get(keyword))), None)
    if keyword is None or root.get("type") != "object":
        return False
    branches = [_resolved(branch, root) for branch in objects_in(root.pop(keyword))]
    tool["parameters"] = merged = _merged(root, branches, is_union=keyword in _UNIONS)
    if keyword in _UNIONS:
        forms = [list(as_object(branch.get("properties"))) or _required(branch) for branch in branches]
        _describe(merged, text.joined(f"{keyword} these sets of arguments: ", text.in_words(forms)))
    return True


def add_missing_items(tool: Json) -> bool:
    """An array without `items` takes anything, and so does one with an empty schema there."""
    arrays = [schema for _, schema in walk(tool.get("parameters")) if _has_type(schema, "array")]
    lacking = [schema for schema in arrays if "items" not in schema and schema is not tool["parameters"]]
    for schema in lacking:
        schema["items"] = {}
    return bool(lacking)


def as_any_of(tool: Json) -> bool:
    """For a server that takes no `oneOf`. All that it allows, `anyOf` allows too."""
    unions = [schema for _, schema in walk(tool.get("parameters")) if "oneOf" in schema and "anyOf" not in schema]
    for schema in unions:
        schema["anyOf"] = schema.pop("oneOf")
    return bool(unions)


def is_fit_for_strict(tool: Json) -> bool:
    """Strict mode needs every object to be closed, and to require all its properties."""
    objects = (schema for _, schema in walk(tool.get("parameters")) if _has_type(schema, "object"))
    return all(
        schema.get("additionalProperties") is False and set(_required(schema)) == set(_properties(schema))
        for schema in objects
    )


def _has_type(schema: Json, name: str) -> bool:
    kind = schema.get("type")
    return kind == name or (isinstance(kind, list) and name in kind)


def _may_be_an_object(schema: Json) -> bool:
    if schema.get("type") is None:
        return not any(keyword in schema for keyword in ("items", "enum", "const"))
    return _has_type(schema, "object")


def _properties(schema: Json) -> Json:
    return as_object(schema.get("properties"))


def _required(schema: Json) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _resolved(schema: Json, root: Json) -> Json:
    """The schema with the definition that it refers to, such as `#/$defs/Query`, written out."""
    _, _, pointer = as_text(schema.get("$ref")).partition("#/")
    shelf, _, name = pointer.partition("/")
    definition = as_object(as_object(root.get(shelf)).get(name))
    if not definition:
        return dict(schema)
    return definition | {keyword: value for keyword, value in schema.items() if keyword != "$ref"}


def _merged(root: Json, branches: list[Json], *, is_union: bool) -> Json:
    choices: dict[str, list[object]] = {}
    for schema in (root, *branches):
        for name, choice in _properties(schema).items():
            if choice not in choices.setdefault(name, []):
                choices[name].append(choice)
    required = [name for branch in branches for name in _required(branch)]
    if is_union:
        required = [name for name in required if all(name in _required(branch) for branch in branches)]
    merged = (branches[0] if len(branches) == 1 else {}) | root
    merged["properties"] = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()}
    merged["required"] = list(dict.fromkeys([*_required(root), *required]))
    return merged
