"""A pending request, and the words in which upstream refuses it."""

import base64
import json
import struct

from proxy.repair.diagnosis import Cause
from proxy.repair.pending import PendingRequest
from proxy.wire.errors import ApiError
from proxy.wire.request import Request
from tests.support.script import ask, call, error_body, request, result, say, think

SHAPES = {
    "openai": error_body,
    "detail": lambda message: {"detail": message},
    "gateway": lambda message: error_body(f"BadRequestError: {json.dumps(error_body(message), indent=2)}", "400"),
    "escaped": lambda message: {"error": json.dumps({"raw": json.dumps(message)}).replace("'", "\\u0027")},
}
RESENDS = 2
PNG_BYTES = b"\x89PNG\r\n\x1a\n" + bytes(40) + b"IEND\xaeB`\x82"
NOT_AN_IMAGE = "The image data you provided does not represent a valid image."


class Healing:
    def __init__(self, *history, cache=None, account=b"", may_drop=(), **fields):
        body = json.dumps(request(*history, **fields)).encode()
        self.pending = PendingRequest(Request(body), cache=cache, account=account, may_drop=may_drop)

    @property
    def body(self):
        return json.loads(self.pending.body)

    @property
    def items(self):
        return self.body["input"]

    def after(self, message, status=400, shape="openai", param=None):
        """The items once upstream has said this, or None if nothing was mended."""
        body = error_body(message, param=param) if param else SHAPES[shape](message)
        return self.items if self.pending.heal(ApiError.from_http(status, json.dumps(body).encode())) else None

    def goes_on(self, rule):
        """Whether the request gets past `rule`, which refuses a body with a message, or with a status and one.

        This decides as a turn does. `sent` lists the bodies, without the unchanged resends, which `resends` counts.
        """
        self.sent = [self.body]
        self.resends = 0
        while answer := rule(self.body):
            error = api_error(answer)
            self.diagnosis = self.pending.diagnose(error)
            if not self.pending.heal(error):
                may_pass = self.diagnosis.cause is not Cause.LASTING
                if may_pass and self.resends < RESENDS:
                    self.resends += 1
                    continue
                if not (may_pass and self.pending.simplify(error)):
                    self.pending.give_up()
                    return False
            self.sent.append(self.body)
        self.pending.accepted()
        return True

    def uploads_until_accepted(self, refuse):
        """`refuse` gives upstream's words for the first fault in the items. None if the refusal is passed on."""
        uploads = 1
        while words := refuse(self.items):
            if self.after(words) is None:
                return None
            uploads += 1
        self.pending.accepted()
        return uploads


def api_error(answer):
    status, body = (400, answer) if isinstance(answer, str) else answer
    return ApiError.from_http(status, json.dumps(error_body(body) if isinstance(body, str) else body).encode())


def refuses(fault, answer="Invalid input"):
    """An upstream that gives this answer if any item has the fault."""
    return lambda body: any(map(fault, body["input"])) and answer


def has(**fields):
    return lambda item: fields.items() <= item.items()


def either(*rules):
    return lambda body: next(filter(None, (rule(body) for rule in rules)), None)


def mended(history, rule, **options):
    healing = Healing(*history, **options)
    assert healing.goes_on(rule)
    return healing


def first(complain):
    """An upstream that names the first item about which `complain` has something to say."""
    return lambda items: next(filter(None, (complain(item, at) for at, item in enumerate(items))), None)


def preamble(text="I will note that down."):
    return say(text) | {"phase": "commentary"}


def good_turn():
    calls = [call(), call()]
    return [ask(), think(), preamble(), *calls, *map(result, calls), think(), say()]


def reference(item):
    return {"type": "item_reference", "id": item["id"]}


def without(item, *names):
    return {key: value for key, value in item.items() if key not in names}


def no_id(item):
    return without(item, "id")


def words(text, kind="input_text"):
    return {"type": kind, "text": text, **({"annotations": []} if kind == "output_text" else {})}


def quoted(item):
    """What a quote holds between its two marks."""
    return item["content"].partition("\n")[2].rpartition("\n")[0]


def data_url(data, mime="image/png"):
    return f"data:{mime};base64,{base64.b64encode(data).decode()}"


def image(source=PNG_BYTES):
    return {"type": "input_image", "image_url": source if isinstance(source, str) else data_url(source)}


def png(width, height=8):
    return image(PNG_BYTES[:16] + struct.pack(">II", width, height) + PNG_BYTES[24:])


def stranded(item):
    return f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."


def unled(item, reasoning_id="rs_x"):
    subject = f"Item '{item['id']}' of type '{item['type']}'"
    return f"{subject} was provided without its required 'reasoning' item: '{reasoning_id}'."


def duplicate(item):
    return f"Duplicate item found with id {item['id']}. Remove duplicate items from your input and try again."


def unknown(item):
    return f"Item with id '{item['id']}' not found."


def undecryptable(item):
    return f"The encrypted content for item {item['id']} could not be verified."


def foreign_id(position, prefix="msg"):
    return f"Invalid 'input[{position}].id': 'x'. Expected an ID that begins with '{prefix}'."


def too_long(place, limit):
    return f"Invalid '{place}': string too long. Expected a string with maximum length {limit}."


def bad_name(position):
    return f"Invalid 'input[{position}].name': string does not match pattern."
