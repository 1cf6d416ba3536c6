"""A retry behind an answer that the client has becomes a resume, or the client would get that answer twice."""

from msgspec.structs import replace

from proxy.guard.resumption import NOTE
from proxy.turn.proofs import RESUMED
from proxy.turn.retry import Kind, Retry, as_note
from proxy.turn.situation import Answer


def as_resume(retry: Retry, answer: Answer) -> Retry:
    """The model is shown the text that the client has, and is asked to write it again and finish it."""
    so_far = {"type": "message", "role": "assistant", "content": answer.text}
    if answer.phase:
        so_far["phase"] = answer.phase
    # If the client has only the opening of the message, any answer can follow, and its own request is the best.
    shown = (so_far, as_note(NOTE)) if answer.text else ()
    return replace(retry, kind=Kind.RESUME, answer=answer.message, shown=shown, proofs=(*retry.proofs, RESUMED))
