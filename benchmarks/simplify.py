"""What simplifying a large history costs, beside an up-front repair of it: `python -m benchmarks.simplify`.

Time and memory should grow in proportion to the size. A stall is the longest that another thread waited for the GIL.
"""

import threading
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from proxy.repair.mender import MAX_SIMPLIFIED_REQUESTS
from proxy.repair.pending import PendingRequest
from proxy.wire.codec import Json, encode
from proxy.wire.errors import ApiError
from proxy.wire.request import Request

Work = Callable[[bytes], None]

_MB = 1_000_000
_ROUNDS = 3
_REFUSAL = ApiError.from_http(400, b"Invalid input")
_OUTPUT_BYTES = {"short outputs": 10_000, "long outputs": 500_000}


def turn(number: int, output_bytes: int) -> list[Json]:
    preamble = [{"type": "output_text", "text": "I will look at that.", "annotations": []}]
    function, custom = {"call_id": f"call_f{number}"}, {"call_id": f"call_c{number}"}
    return [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Go on."},
        {"type": "reasoning", "id": f"rs_{number}", "summary": [], "content": None, "encrypted_content": "x" * 1000},
        {"type": "message", "id": f"msg_{number}", "role": "assistant", "phase": "commentary", "content": preamble},
        {"type": "function_call", "name": "read", "arguments": "{}", **function},
        {"type": "custom_tool_call", "name": "patch", "input": "+ a line", **custom},
        {"type": "function_call_output", "output": "a" * output_bytes, **function},
        {"type": "custom_tool_call_output", "output": "done", **custom},
    ]


def history(size: int, output_bytes: int) -> bytes:
    """It ends in a call with no output, so that it needs an up-front repair."""
    turns = round(size / len(encode(turn(0, output_bytes))))
    orphan = {"type": "function_call", "call_id": "call_last", "name": "read", "arguments": "{}"}
    return encode({"input": [*(item for number in range(turns) for item in turn(number, output_bytes)), orphan]})


def repair(body: bytes) -> None:
    """As many times as simplifying sends requests, so that the two have as many chances of a long stall."""
    for _ in range(MAX_SIMPLIFIED_REQUESTS):
        assert PendingRequest(Request(body)).changed


def simplify(body: bytes) -> None:
    """The worst case, in which upstream refuses every step."""
    pending, steps = PendingRequest(Request(body)), set()
    while pending.simplify(_REFUSAL):
        steps.update(pending.simplified)
    assert "quote_calls" in steps


def cpu_seconds(work: Work, body: bytes) -> float:
    started = time.thread_time()
    work(body)
    return time.thread_time() - started


def peak_bytes(work: Work, body: bytes) -> int:
    tracemalloc.start()
    work(body)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak + len(body)


def stall_seconds(work: Work, body: bytes) -> float:
    """It is counted in the process's CPU time, which other processes on a busy machine do not add to."""
    longest, pause = 0.0, threading.Event()
    with ThreadPoolExecutor(1) as pool:
        before = time.process_time()
        job = pool.submit(work, body)
        while not job.done():
            pause.wait(0.001)
            longest, before = max(longest, time.process_time() - before), time.process_time()
        job.result()
    return longest


def least(measure: Callable[[Work, bytes], float], work: Work, body: bytes) -> float:
    return min(measure(work, body) for _ in range(_ROUNDS))


def main() -> None:
    for name, output_bytes in _OUTPUT_BYTES.items():
        small, large = history(1 * _MB, output_bytes), history(10 * _MB, output_bytes)
        seconds, peak = least(cpu_seconds, simplify, large), peak_bytes(simplify, large)
        stall, repair_stall = least(stall_seconds, simplify, large), least(stall_seconds, repair, large)
        print(f"{name}, all steps, 10 MB:")
        print(f"  time    {seconds / least(cpu_seconds, simplify, small):4.1f}x that of 1 MB ({seconds:.2f} s)")
        print(f"  memory  {peak / peak_bytes(simplify, small):4.1f}x that of 1 MB ({peak / len(large):.1f}x the body)")
        print(f"  stall   {stall / repair_stall:4.1f}x that of a repair ({stall * 1000:.0f} ms)")


if __name__ == "__main__":
    main()
