"""A client's frames that are not creates. They pass at once, with upstream's ids in place of those it was shown."""

import asyncio
from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress

from websockets import ConnectionClosed

from proxy.server.socket.client import ClientSocket
from proxy.server.socket.responses import Responses, response_ids_in, with_ids
from proxy.server.socket.turn import SocketTurn
from proxy.upstream.errors import UpstreamError
from proxy.upstream.socket.connection import UPSTREAM_GONE
from proxy.upstream.socket.pool import SocketPool, SocketUpstream
from proxy.wire.request import Request

_STOPS = ("response.interrupt", "response.cancel")
_ADDITIONS = ("response.steer", "response.inject")


class Commands:
    """`turns` are the session's open turns, oldest first. Only the session changes that list."""

    def __init__(
        self,
        turns: Sequence[SocketTurn],
        responses: Responses,
        pool: SocketPool,
        client: ClientSocket,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._turns = turns
        self._responses = responses
        self._pool = pool
        self._client = client
        self._tasks = tasks

    async def take_text(self, command: Request, data: bytes) -> None:
        if command.type.startswith("content_part_buffer"):
            # An audio buffer lives in upstream's socket. It belongs to no lane, so it is listed under its command.
            self._pool.current.lanes_with_state.add(command.type)
        concerned = self._turns_concerned(command, data)
        if command.type in _STOPS + _ADDITIONS:
            for turn in concerned:
                turn.interrupt(adds_input=command.type in _ADDITIONS)
        if concerned and not concerned[0].upstream.is_named.is_set():
            self._tasks.create_task(self._pass_up_once_named(concerned[0].upstream, data, command.type))
        else:
            await self._pass_up(with_ids(data, self._real_ids()), text=True)

    async def take_binary(self, data: bytes) -> None:
        await self._pass_up(data, text=False)

    def with_shown_ids(self, answer: str) -> str:
        """A frame from upstream, with the ids that the client knows."""
        shown_ids = {real: shown for shown, real in self._real_ids().items()}
        return with_ids(answer.encode(), shown_ids).decode() if shown_ids else answer

    def _turns_concerned(self, command: Request, data: bytes) -> list[SocketTurn]:
        running = [turn for turn in self._turns if turn.is_running]
        if named := response_ids_in(data):
            return [turn for turn in running if turn.shown_id in named or turn.real_id in named]
        if command.type not in _STOPS + _ADDITIONS:
            return []
        on_its_lane = [turn for turn in running if turn.request.stream_id == command.stream_id]
        if on_its_lane or command.stream_id:
            return on_its_lane
        return running  # it names no lane and the default one is idle, so it could be meant for any turn

    async def _pass_up_once_named(self, upstream: SocketUpstream, data: bytes, command_type: str) -> None:
        """The response that the command is about was given up, and its retry has no id yet."""
        await upstream.is_named.wait()
        has_nothing_to_stop = command_type in _STOPS and upstream.has_ended
        if not has_nothing_to_stop:
            await self._pass_up(with_ids(data, self._real_ids()), text=True)

    async def _pass_up(self, data: bytes, *, text: bool) -> None:
        """A command may be about the create before it, so it waits until each lane's oldest create has left."""
        oldest_by_lane = {turn.request.stream_id: turn for turn in reversed(self._turns)}
        for turn in oldest_by_lane.values():
            await turn.upstream.has_sent.wait()
        try:
            socket = await self._pool.socket()
        except UpstreamError:
            await self._client.close(UPSTREAM_GONE)
            return
        with suppress(ConnectionClosed):  # the socket's reader deals with that
            await socket.connection.send(data, text=text)

    def _real_ids(self) -> ChainMap[str, str]:
        """By the id that the client was shown."""
        running = {turn.shown_id: turn.real_id for turn in self._turns if turn.shown_id and turn.real_id}
        return ChainMap(running, self._responses.real_ids)
