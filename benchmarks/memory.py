"""Peak memory under a crowd of large turns, with the Kubernetes manifest's settings: `python -m benchmarks.memory`."""

import asyncio
import resource
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import uvloop

from benchmarks.contenders import TURNGUARD, started
from benchmarks.load import Load
from benchmarks.upstream import MODEL
from proxy.wire.codec import Json, encode

MIB = 1024 * 1024
CAP = 512 * MIB
MANIFEST = ("--max-buffered-bytes", "128MiB", "--max-body-bytes", "24MiB", "--max-held-bytes", "16MiB")


def request(mebibytes: int, text: str, *, orphan: bool) -> bytes:
    """A turn that stays open for three seconds."""
    item: Json = {"role": "user", "content": text}
    history = [item] * (mebibytes * MIB // (len(encode(item)) + 1))
    unanswered = [{"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}] if orphan else []
    return encode({"instructions": "deltas=10 gap=0.3", "model": MODEL, "stream": True, "input": history + unanswered})


LONG, SHORT, EMOJI = "word " * 2000, "word " * 14, "word 🙂 " * 1000
# How many turns at once, of how many MiB, made of what, whether they need repair, and whether they use sockets.
CROWDS = {
    "48 turns of 9 MiB": (48, 9, LONG, False, False),
    "the same, all repaired": (48, 9, LONG, True, False),
    "the same, on sockets": (48, 9, LONG, True, True),
    "12 repairs of 23 MiB, with emoji": (12, 23, EMOJI, True, False),
    "the same, on 12 sockets": (12, 23, EMOJI, True, True),
    "12 repairs of 23 MiB, in 100-byte items": (12, 23, SHORT, True, False),
    "one repair of 23 MiB, with emoji": (1, 23, EMOJI, True, False),
    "one repair of 23 MiB, in 100-byte items": (1, 23, SHORT, True, False),
}


async def refused_of(port: int, body: bytes, turns: int, on_sockets: bool) -> int:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        load = Load(session, port, on_sockets=on_sockets)
        await asyncio.gather(*(load.turn(body) for _ in range(turns)))
        return load.failed


def main() -> None:
    for title, (turns, mebibytes, text, orphan, on_sockets) in CROWDS.items():
        with (
            TemporaryDirectory() as folder,
            started("upstream", Path(folder)) as upstream,
            started(TURNGUARD, Path(folder), upstream.port, MANIFEST) as proxy,
        ):
            assert proxy.pid
            resource.prlimit(proxy.pid, resource.RLIMIT_DATA, (CAP, CAP))
            refused = uvloop.run(refused_of(proxy.port, request(mebibytes, text, orphan=orphan), turns, on_sockets))
            ran_out = "MemoryError" in Path(folder, f"{TURNGUARD}.log").read_text()
            print(f"{proxy.peak_megabytes():4.0f} MB  {refused:2} refused  {title}{'  OUT OF MEMORY' * ran_out}")


if __name__ == "__main__":
    main()
