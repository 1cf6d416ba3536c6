"""The line that tells the model that it had to shorten a call.

The note that asked for the shorter call is in no later request. Without this line, the model would take the part that
it wrote for the whole of the work.
"""

from collections.abc import Collection

from proxy.repair import text, wording
from proxy.repair.history import History
from proxy.wire.codec import Json, as_text, objects_in
from proxy.wire.items import TAG, is_output, type_of

LINE = (
    f"{TAG} The token limit cut off the first try at this call, so it was made again in a shorter form. "
    "Any work that it left out is still to do."
)


def add(history: History, call_ids: Collection[str]) -> int:
    """End each output of these calls with the line, unless it is there already."""

    def add_to(item: Json) -> bool:
        return is_output(item) and as_text(item.get("call_id")) in call_ids and _add_to_output(item)

    return history.edit_each(add_to) if call_ids else 0


def _add_to_output(item: Json) -> bool:
    output = item.get("output")
    if type_of(item) == "shell_call_output":
        results = objects_in(output)
        return bool(results) and _add_to_text(results[-1], "stderr")
    if isinstance(output, list):
        part = wording.part_saying(LINE)
        item["output"] = [*output, part]
        return part not in output
    if type_of(item) == "apply_patch_call_output":  # its `output` is optional
        return _add_to_text(item, "output")
    return text.is_text(output) and _add_to_text(item, "output")


def _add_to_text(holder: Json, field: str) -> bool:
    words = holder.get(field) or ""
    if not text.is_text(words) or text.tail(words, len(LINE)) == LINE:
        return False
    holder[field] = text.joined(words, "\n", LINE)
    return True
