"""What must hold for any bytes."""

import json

from proxy.guard.leaks.scanner import Scanner, find_leak
from proxy.record.record import read_record
from proxy.wire import events
from proxy.wire.sse import Framer
from tests.fuzz.dice import Dice
from tests.fuzz.repair_target import repair
from tests.support import script
from tests.support.play import Playbook
from tests.wire.shape.damage import DAMAGES, damaged
from tests.wire.shape.strict import Shaped


def framer(data):
    def frames(chunks):
        cutter = Framer()
        return [frame for chunk in chunks for frame in cutter.feed(chunk)], cutter.pending

    step = data[0] % 9 + 1 if data else 1
    found, rest = frames([data])
    assert b"".join(found) + rest == data
    assert frames(data[at : at + step] for at in range(0, len(data), step)) == (found, rest)
    for frame in found:
        assert events.from_sse(frame).frame == frame


def scanner(data):
    text, piecewise = Dice(data).text().replace("\ud83d", "") * 3, Scanner()
    for character in text:
        piecewise.feed(character)
    piecewise.feed("", last=True)
    assert piecewise.leak == find_leak(text)


def shape(data):
    """Whatever comes, each item is opened once, ahead of its events and in a place of its own, and is closed once."""
    dice = Dice(data)
    stream = script.stream(*[item for item in dice.items() if "id" in item], piece=dice.pick([9, 40]))
    stream = damaged(stream, *[dice.pick(DAMAGES) for _ in range(dice.below(3))])
    dice.damage(stream)
    frames = [b"data: %s\n\n" % json.dumps(event).encode() for event in stream]
    shaped = Shaped(frames, most_held_bytes=dice.pick([10**6, 900]), reasoning_is_live=dice.pick([False, True]))
    opened, closed = [], []
    for event in map(events.from_sse, Framer().feed(shaped.bytes)):
        if event.type == events.ITEM_ADDED:
            assert event.output_index not in [None, *opened]
            opened.append(event.output_index)
        elif event.type in (events.ITEM_DONE, events.TEXT_DELTA, events.PART_ADDED):
            assert event.output_index in opened
        if event.type == events.ITEM_DONE:
            assert event.output_index not in closed
            closed.append(event.output_index)


def _damaged_reply(dice, streams):
    items = [item for item in dice.items() if "id" in item]
    cut_by = dice.pick([None, None, "max_output_tokens", "interrupted"])
    if not streams:
        response = [script.whole(*items, cut_by=cut_by)]
        dice.damage(response)
        return response[0]
    stream = script.stream(*items, piece=dice.pick([5, 40]), cut_by=cut_by)
    stream = json.loads(json.dumps(dice.pick([list, script.as_llama_cpp])(stream)))
    if not dice.below(3):
        stream[dice.below(len(stream)) :] = dice.pick([[], [script.error_event("server_error")]])
    dice.damage(stream)
    frames = [b"data: %s\n\n" % json.dumps(event).encode() for event in stream]
    return dice.pick([frames, [b"".join(frames)]])


def turn(data):
    """Attempts with faults anywhere, over HTTP or a socket, guarded or observed."""
    dice = Dice(data)
    streams, on_socket = dice.pick([(True, False), (True, False), (True, True), (False, False)])
    options = {
        "hold": dice.pick(["head", "head", "all"]),
        "reasoning": dice.pick(["hold", "live"]),
        "max_held_bytes": dice.pick([10**6, 10**6, 900]),
        "mode": dice.pick(["guard", "guard", "guard", "observe"]),
        "fields": {"store": dice.pick([True, False]), "stream": streams},
    }
    playbook = Playbook(max_retries=2, max_wait_seconds=dice.pick([0, 3]), on_socket=on_socket, **options)
    for _ in range(40):
        if not playbook.finish:
            playbook.reply(_damaged_reply(dice, streams))
    assert playbook.finish
    assert read_record(playbook.record.json()).headers()
    kinds = [events.from_sse(frame).type for frame in Framer().feed(playbook.raw)]
    if kinds and options["mode"] == "guard":
        endings = events.ENDINGS if on_socket else events.TERMINAL
        assert [kind for kind in kinds if kind in endings] == kinds[-1:]
    elif not kinds and options["mode"] == "guard":
        assert playbook.finish.problem or playbook.finish.body


TARGETS = {"framer": framer, "scanner": scanner, "shape": shape, "turn": turn, "repair": repair}
