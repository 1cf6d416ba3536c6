"""Makes a well-formed stream of whatever a server sends. It does no I/O, and reads no clock.

It adds only what the stream implies: no text, no arguments and no ending. An event that needs nothing leaves as the
object that came, and so keeps its bytes. One `Shaper` serves one attempt, ahead of the guards:

    upstream's event -> routing: whose is it? -> waiting: can it be shown yet? -> shown_item, envelope -> outbox

`routing` keeps what upstream has said of each item, and `shown_item` what the client has been told of it. `listing`
squares the two with the `output` of the last event. `bodies` fills in fields, and `outbox` numbers what leaves.

For example, a server sends these two events:

    output_text.delta     {"delta": "Hi"}
    completed             {"response": {"id": "r1", "output": [{"type": "message", "content": [{"text": "Hi", ...}]}]}}

The delta belongs to no item, so `routing` begins a message. Nothing is open yet, so `created`, `output_item.added` and
`content_part.added` are written first, with minted ids, and the delta is given its place. `completed` lists the
message, so three `.done` events close it. The response keeps its minted id, and `real_ids` leads from that to "r1".

Three rules are easy to break:

- OpenAI's own streams have flaws that clients live with: no sequence numbers, a skipped index, a hosted item that stays
  open, deltas that fall short of their text. Those are mended only in a stream that `is_mended` for another reason.
- The guards tell a whole call from a cut one by its `status`, so nothing here supplies one. They use
  `with_call_status` on a call that they release, and `with_call_id`, since only they hold a call until it has ended.
- Encrypted reasoning is valid only with the id that it ends with, so that id is never replaced.
"""

from proxy.wire.shape.bodies import with_call_id, with_call_status
from proxy.wire.shape.defects import Defect
from proxy.wire.shape.listing import match_listing
from proxy.wire.shape.shaper import Shaper

__all__ = ["Defect", "Shaper", "match_listing", "with_call_id", "with_call_status"]
