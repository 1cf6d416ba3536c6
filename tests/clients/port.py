"""A port in front of a scripted upstream, which can close and come back as that of a restarting server does."""

import asyncio
import socket
import threading
from contextlib import suppress


class Port:
    def __init__(self, upstream):
        self._target, self._writers = upstream.port, set()
        # While nothing listens, this socket keeps the number from being given to anyone else.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self._address = self._reservation.getsockname()
        self.url = upstream.url.replace(f":{upstream.port}/", f":{self._address[1]}/")
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.open()

    def open(self):
        self._server = self._run(asyncio.start_server(self._relay, *self._address))

    def close(self):
        """Breaks every connection, and refuses new ones."""
        self._run(self._close())

    def release(self):
        self.close()
        self._reservation.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _close(self):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    async def _relay(self, reader, writer):
        self._writers.add(writer)
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", self._target)
        await asyncio.gather(_copy(reader, upstream_writer), _copy(upstream_reader, writer))
        self._writers.remove(writer)


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()
