"""Handing HTTP requests to the daemon's thread, and waiting for the replies."""

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from enum import Enum, auto

from conjugated_client.protocol.errors import Unavailable

from ...service.base import Respond
from ...service.engine import Right
from .connections import Connection, Connections

Submit = Callable[[bytes, Right, Respond], None]

MOST_READS_AT_DAEMON = 8


class Lane(Enum):
    """How a request waits."""

    PROBE = auto()  # For /healthz and /metrics. It is never refused, and passes the reads that wait.
    READ = auto()  # Reads take turns, since the daemon would otherwise work through all of them before a probe.
    SLOW_READ = auto()  # It waits for a worker, which holds up nobody.
    CHANGE = auto()  # It waits for the disk, which holds up nobody.


class Responder:
    """The `respond` that the daemon gets. `abandoned` turns true once the caller has gone; any thread may read it."""

    __slots__ = ("__weakref__", "_reply", "abandoned")

    def __init__(self, reply: "asyncio.Future[bytes | None]") -> None:
        self._reply = reply
        self.abandoned = False

    def __call__(self, content: bytes) -> None:
        _call_on(self._reply.get_loop(), _settle, self._reply, content)

    def abandon(self) -> None:
        """Ends the wait, since the daemon need not answer now."""
        self.abandoned = True
        _settle(self._reply, None)


def _settle(reply: "asyncio.Future[bytes | None]", content: bytes | None) -> None:
    if not reply.done():
        reply.set_result(content)


def _call_on(loop: asyncio.AbstractEventLoop, action: Callable[..., None], *arguments: object) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has ended.
        loop.call_soon_threadsafe(action, *arguments)


class Asker:
    """Lets only so many requests wait that there are always connections left for probes."""

    def __init__(self, submit: Submit, connections: Connections) -> None:
        self._submit = submit
        self._connections = connections
        self._most_waiting = connections.most * 7 // 8
        self._waiting = 0
        self._read_turns = asyncio.Semaphore(MOST_READS_AT_DAEMON)

    async def ask(self, connection: Connection, header: bytes, right: Right, lane: Lane) -> bytes:
        """The daemon's reply. Raises `Unavailable` if too many wait, or the caller has gone."""
        places = 0 if lane is Lane.PROBE else 1
        if places and self._waiting >= self._most_waiting:
            self._connections.note("http.waiting_requests", self._most_waiting)
            raise Unavailable(f"{self._most_waiting} requests already wait, which is the limit http.waiting_requests")
        content = await self._wait(connection, header, right, lane, places)
        if content is None:
            raise Unavailable("the caller has gone")
        return content

    async def _wait(self, connection: Connection, header: bytes, right: Right, lane: Lane, places: int) -> bytes | None:
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[bytes | None] = loop.create_future()
        respond = Responder(reply)

        def abandon() -> None:
            respond.abandon()
            # The request stays in memory until the daemon lets go of it, so until then it keeps its share.
            self._connections.buffered_bytes += len(header)
            weakref.finalize(respond, _call_on, loop, self._release, places, len(header))

        self._waiting += places
        if connection.is_lost:
            abandon()
        else:
            connection.on_lost.add(abandon)
            connection.flow.resume_reading()  # uvicorn stops after a large body, and would miss the caller leaving.
        try:
            async with self._read_turns if lane is Lane.READ else contextlib.nullcontext():
                # Replies must not be made faster than they can be sent.
                while lane in (Lane.READ, Lane.SLOW_READ) and self._connections.is_backed_up:
                    await asyncio.sleep(0.01)
                if not respond.abandoned or lane is Lane.CHANGE:
                    self._submit(header, right, respond)
                return await reply
        finally:
            connection.on_lost.discard(abandon)
            if not respond.abandoned:
                self._release(places, 0)

    def _release(self, places: int, size: int) -> None:
        self._waiting -= places
        self._connections.buffered_bytes -= size
