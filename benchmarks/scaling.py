"""What ten times the input costs, in one process and with no sockets: `python -m benchmarks.scaling`."""

import asyncio
import gc
import time
from collections.abc import Callable
from functools import partial

from benchmarks.upstream import MODEL, Orders, frames
from proxy.guard.leaks.arguments import is_suspect
from proxy.guard.leaks.scanner import Scanner
from proxy.guard.policy import Policy
from proxy.guard.verdict import Suspicion
from proxy.guard.writer import ResponseWriter
from proxy.repair.pending import PendingRequest
from proxy.settings import Settings
from proxy.turn.attempt import Attempt
from proxy.wire import events, sse
from proxy.wire.codec import Json, encode
from proxy.wire.request import Request

Task = Callable[[], object]
_POLICY = Policy(Settings.model_construct(max_retries=0), Request(encode({"model": MODEL})))
_HOSTILE = ["to=a ", "to=functions.a is it. ", "`", '"to=a', "<|", "+#", "assistant ", "{ ", "\n", "t"]


def guard_stream(data: bytes, read_size: int = 16_384) -> None:
    """Takes a stream through one attempt, as the turn's loop does."""
    asyncio.run(_guard_stream(data, read_size))  # an attempt reads its loop's clock


async def _guard_stream(data: bytes, read_size: int) -> None:
    writer = ResponseWriter(_POLICY.transport)
    attempt = Attempt(_POLICY, writer, "turn")
    framer = sse.Framer()
    verdict = None
    for start in range(0, len(data), read_size):
        attempt.unread += map(events.from_sse, framer.feed(data[start : start + read_size]))
        while isinstance(verdict := attempt.inspect(), Suspicion):
            attempt.go_on()
        writer.take()
    assert verdict
    assert attempt.inspector.terminal
    attempt.finisher.end_stream(verdict)


def scan(text: str, piece: int) -> None:
    scanner = Scanner()
    for start in range(0, len(text), piece):
        scanner.feed(text[start : start + piece])
    assert scanner.leak is None
    is_suspect(text)


def call(number: int, arguments: str = '{"a":1}') -> Json:
    return {
        "type": "function_call",
        "call_id": f"c{number}",
        "name": "f",
        "arguments": arguments,
        "status": "completed",
    }


def stream_of(items: list[Json], deltas_each: int = 0) -> bytes:
    written = []
    for index, item in enumerate(items):
        delta = events.write("response.function_call_arguments.delta", output_index=index, delta="words ")
        written += [events.write(events.ITEM_ADDED, output_index=index, item=item), *[delta] * deltas_each]
        written.append(events.write(events.ITEM_DONE, output_index=index, item=item))
    written.append(events.write(events.COMPLETED, response={"output": items}))
    return b"".join(map(events.to_sse, written))


def repair(body: bytes) -> None:
    assert PendingRequest(Request(body)).changed


# Each makes a task of this size.
TASKS: dict[str, Callable[[int], Task]] = {
    "text deltas": lambda n: partial(guard_stream, b"".join(frames(Orders(5 * n)))),
    "calls in a response": lambda n: partial(guard_stream, stream_of([call(each) for each in range(n)])),
    "reasoning items in a response": lambda n: partial(guard_stream, stream_of([{"type": "reasoning"}] * n)),
    "calls left out": lambda n: partial(guard_stream, stream_of([call(each, "{" * (each % 2)) for each in range(n)])),
    "argument deltas": lambda n: partial(guard_stream, stream_of([call(0)], 5 * n)),
    "argument size": lambda n: partial(guard_stream, stream_of([call(0, f'"{"words " * 100 * n}"')]), 1400),
    "orphans in a history": lambda n: partial(repair, encode({"input": [call(each) for each in range(n)]})),
    **{
        f"hostile text {unit!r}, {'whole' if piece > 3 else 'in pieces'}": partial(
            lambda unit, piece, n: partial(scan, "x " + unit * 2 * n, piece), unit, piece
        )
        for unit in _HOSTILE
        for piece in (3, 10**9)
    },
}


def seconds(task: Task) -> float:
    gc.collect()
    started = time.process_time()
    task()
    return time.process_time() - started


def main() -> None:
    gc.disable()
    for name, make in TASKS.items():
        tasks = make(1000), make(10_000)
        small, large = map(min, zip(*([seconds(task) for task in tasks] for _ in range(5)), strict=True))
        print(f"{large / small:5.1f}x  {large * 1000:7.1f} ms  {name}")


if __name__ == "__main__":
    main()
