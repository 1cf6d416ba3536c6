"""Bodies with their secrets blanked. A body, or an event, that has none keeps its bytes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from proxy.capture.secrets import BLANK, Secrets, blank_spans, names_a_secret
from proxy.wire import events, sse
from proxy.wire.codec import Bytes, Json, as_text, encode, read_object

_SECRET_FIELD = re.compile(
    r"authorization|password|\w*(?:headers|credentials?|secrets?|(?:api|access)_?key|_token)", re.IGNORECASE
)
_MARKS_OF_A_HOLDER = ("type", "server_url", "server_label", "model")
# Within such a field, these say only what a secret is for.
_DESCRIBING_FIELDS = ("type", "name", "domain")
# A tool's header that is shorter, such as `X-Env: prod`, is blanked in the tool but not wherever that word stands.
_SHORTEST_KEY = 8
_PLACE_OF_A_DELTA = ("type", "item_id", "output_index", "content_index", "summary_index")
# Some MCP servers have their key in their path.
_KEY_IN_A_PATH = re.compile(r"(?<=[^/]/)[\w=.~-]{20,}")


class Body:
    """One JSON object, or else a stream of events. Text that is neither is one event that cannot be read."""

    def __init__(self, data: Bytes) -> None:
        self._whole = read_object(data)
        self._parts: list[tuple[bytes, Json | None]] = [(bytes(data), self._whole)]
        if self._whole is None:
            framer = sse.Framer()
            frames = [*framer.feed(bytes(data)), bytes(framer.pending)]
            self._parts = [(frame, read_object(events.from_sse(frame).data)) for frame in frames]

    @property
    def is_json(self) -> bool:
        return self._whole is not None

    @property
    def has_unreadable_deltas(self) -> bool:
        """A secret could be split among them, and would not be found."""
        return any(fields is None and frame.count(b'"delta"') > 1 for frame, fields in self._parts)

    def add_secrets_to(self, secrets: Secrets) -> None:
        for _, fields in self._parts:
            _collect(fields, secrets)

    def blanked(self, secrets: Secrets) -> str:
        deltas = _blanked_deltas([fields or {} for _, fields in self._parts], secrets)
        texts = []
        for position, (raw, fields) in enumerate(self._parts):
            text = raw.decode(errors="replace")
            if fields is None:
                texts.append(secrets.blank(text))
                continue
            blanked = _blank(fields, secrets)
            if position in deltas:
                blanked = _with_text(blanked, "delta", deltas[position])
            is_clean = blanked == fields and not secrets.spans_in(text)
            texts.append(text if is_clean else self._written(blanked))
        return "".join(texts)

    def _written(self, fields: Json) -> str:
        data = encode(fields)
        return (data if self.is_json else sse.frame(as_text(fields.get("type")), data)).decode()


def _secret_fields(fields: Json) -> list[str]:
    """The secrets of a hosted tool, wherever it stands, and of the request, where gateways take a provider's key.

    The `properties` of a schema have none of these marks as text, so they are spared.
    """
    may_hold_secrets = any(isinstance(fields.get(name), str) for name in _MARKS_OF_A_HOLDER)
    return list(filter(_SECRET_FIELD.fullmatch, fields)) if may_hold_secrets else []


def _collect(value: object, secrets: Secrets) -> None:
    if isinstance(value, list):
        for each in value:
            _collect(each, secrets)
    if not isinstance(value, dict):
        return
    for name in _secret_fields(value):
        for inner_name, text in _texts_in(name, value[name]):
            may_be_plain = not names_a_secret(inner_name) and len(text) < _SHORTEST_KEY
            secrets.add(text, is_sure=not (may_be_plain and name.endswith("headers")))
    for name, each in value.items():
        if name.endswith("_url") and as_text(each)[:4].lower() == "http":
            address, _, query = each.partition("?")
            secrets.add_query(query)
            if name == "server_url":
                secrets.add(" ".join(_KEY_IN_A_PATH.findall(address)))
        _collect(each, secrets)


def _texts_in(name: str, value: object) -> Iterator[tuple[str, str]]:
    """Each text of a secret field, with the name of the innermost field that holds it."""
    if isinstance(value, str) and name not in _DESCRIBING_FIELDS:
        yield name, value
    elif isinstance(value, list):
        for each in value:
            yield from _texts_in(name, each)
    elif isinstance(value, dict):
        for inner_name, each in value.items():
            yield from _texts_in(inner_name, each)


def _blank(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, str):
        return secrets.blank(value)
    if isinstance(value, list):
        return [_blank(each, secrets) for each in value]
    if not isinstance(value, dict):
        return value
    emptied = value | {name: _emptied(name, value[name]) for name in _secret_fields(value)}
    blanked = {secrets.blank(name): _blank(each, secrets) for name, each in emptied.items()}
    if blanked.get("text") != value.get("text"):
        return _with_text(blanked, "text", blanked.get("text"))
    return blanked


def _emptied(name: str, value: object) -> object:
    """A secret field keeps its shape."""
    if isinstance(value, list):
        return [_emptied(name, each) for each in value]
    if isinstance(value, dict):
        return {inner_name: _emptied(inner_name, each) for inner_name, each in value.items()}
    return value if value is None or name in _DESCRIBING_FIELDS else BLANK


def _with_text(fields: Json, name: str, text: object) -> Json:
    """The `logprobs` go too, since they spell the old text token by token."""
    no_logprobs: Json = {"logprobs": []} if fields.get("logprobs") else {}
    return fields | {name: text} | no_logprobs


def _blanked_deltas(stream: list[Json], secrets: Secrets) -> dict[int, str]:
    """The deltas that change, by their position. Each text is searched whole, since a secret takes many deltas."""
    texts: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for position, event in enumerate(stream):
        if isinstance(event.get("delta"), str):
            # Some servers give every event an item id of its own.
            names = [name for name in _PLACE_OF_A_DELTA if name != "item_id" or "output_index" not in event]
            texts[repr([event.get(name) for name in names])][position] = event["delta"]
    changed = {}
    for deltas in texts.values():
        spans = secrets.spans_in("".join(deltas.values()))
        offset = 0
        for position, delta in deltas.items():
            if (blanked := blank_spans(delta, spans, offset)) != delta:
                changed[position] = blanked
            offset += len(delta)
    return changed
