"""Keeps HTTP callers within a share of the process's file descriptors and memory, however they behave.

There is no time limit on a caller. Past a limit on room, the connections that have been idle longest are closed.
A connection is idle unless it waits for the daemon. That covers those that send nothing, stop in a header or a
body, or leave their reply unread. uvicorn's own limit counts idle connections too, and refuses the new ones.
"""

import asyncio
import resource
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...logs import Tally

MOST_CONNECTIONS = 512
MOST_HEADER_BYTES = 64 << 10
MOST_BUFFERED_BYTES = 64 << 20
FREE_BYTES = 32 << 10  # What each connection may hold outside that limit, so that small requests always fit.

# About what Python needs for a parsed request and for each of its headers, beyond their text.
_REQUEST_BYTES, _HEADER_BYTES = 5000, 150


class Connections:
    """All open connections, and the bytes of requests and replies that they hold."""

    def __init__(self) -> None:
        # ZeroMQ's peers and the database need descriptors too, and get more than half.
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        unlimited = descriptors == resource.RLIM_INFINITY
        self.most = MOST_CONNECTIONS if unlimited else min(MOST_CONNECTIONS, descriptors * 3 // 8)
        self.buffered_bytes = 0
        self._open: OrderedDict[Connection, None] = OrderedDict()  # The longest idle comes first.
        self._tallies: dict[str, Tally] = {}

    @property
    def is_backed_up(self) -> bool:
        """Whether large replies, whose callers are keeping up, already take much of the room."""
        most = MOST_BUFFERED_BYTES // 4
        return self.buffered_bytes > most and sum(each.sending_bytes for each in self._open) > most

    def admit(self, connection: "Connection") -> None:
        """Takes a new connection, in place of another if there is no room."""
        if len(self._open) >= self.most:
            oldest = next(iter(self._open))
            self.close(self._longest_idle(lambda _: True) or oldest, "http.connections", self.most)
        self._open[connection] = None

    def touch(self, connection: "Connection") -> None:
        """Notes that a connection has just been of use."""
        if connection in self._open:
            self._open.move_to_end(connection)

    def forget(self, connection: "Connection") -> None:
        """Frees what a connection that has ended was charged with."""
        if connection in self._open:
            del self._open[connection]
            self.buffered_bytes -= connection.charged_bytes

    def charge(self, connection: "Connection", held_bytes: int, may_close_it: bool = False) -> None:
        """Sets what a connection holds. If the total is then too much, closes the longest idle that hold any."""
        charged = max(held_bytes - FREE_BYTES, 0)
        growth = charged - connection.charged_bytes
        if not growth or connection not in self._open:
            return
        connection.charged_bytes = charged
        self.buffered_bytes += growth
        while growth > 0 and self.buffered_bytes > MOST_BUFFERED_BYTES:
            other = self._longest_idle(lambda each: each.charged_bytes > 0 and each is not connection)
            if other is not None or may_close_it:
                self.close(other or connection, "http.buffered_bytes", MOST_BUFFERED_BYTES)
            if other is None:
                return

    def _longest_idle(self, will_do: Callable[["Connection"], bool]) -> "Connection | None":
        for connection in list(self._open):
            if connection.waits_for_daemon or not will_do(connection):
                continue
            if not connection.has_read_more():
                return connection
            self.touch(connection)
        return next((each for each in self._open if not each.waits_for_daemon and will_do(each)), None)

    def close(self, connection: "Connection", limit: str, most: int) -> None:
        """Ends a connection, and tells both its caller and the log which limit it gave way to."""
        self.forget(connection)
        self.note(limit, most)
        connection.turn_away(f"the connection was closed to keep {limit} within {most}")

    def note(self, limit: str, most: int) -> None:
        """Logs, at a bounded rate for each limit, that something was closed or refused."""
        if limit not in self._tallies:
            self._tallies[limit] = Tally("http_turned_away")
        self._tallies[limit].add(1, time.time(), limit=limit, most=most)


class Connection(HttpToolsProtocol):
    """uvicorn's protocol, which also reports what it holds. A request finds it in its scope's state."""

    def __init__(self, everyone: Connections, **arguments: Any) -> None:
        super().__init__(**{**arguments, "app_state": {"connection": self}})
        self.charged_bytes = 0
        self.on_lost: set[Callable[[], None]] = set()  # One for each question that it has put to the daemon.
        self.is_lost = False
        self.writable = asyncio.Event()
        self.writable.set()
        self._everyone = everyone
        self._requests = 0  # Begun, and not yet answered.
        self._request_bytes = 0
        self._header_bytes: int | None = None  # While a header is arriving in several reads.
        self._unread_bytes = 0
        self._reply_bytes = 0  # Of a large reply that is being sent in pieces.

    @property
    def _held_bytes(self) -> int:
        return self._request_bytes + self._reply_bytes + self._unread_bytes

    @property
    def waits_for_daemon(self) -> bool:
        """Whether it is the daemon's turn, and not the caller's."""
        return bool(self.on_lost or self.sending_bytes)

    @property
    def sending_bytes(self) -> int:
        """The size of the large reply that is being sent, unless its caller has fallen behind."""
        return self._reply_bytes if self.writable.is_set() else 0

    def hold_reply(self, size: int) -> None:
        """Charges for a reply that stays in memory until the request ends."""
        self._reply_bytes = size
        self._everyone.charge(self, self._held_bytes)

    def has_read_more(self) -> bool:
        """Whether the caller has taken more of a large reply since this was last asked."""
        before = self._unread_bytes
        self._unread_bytes = min(before, self.transport.get_write_buffer_size())
        return self._unread_bytes < before

    def request_ended(self) -> None:
        """Frees the request's share of what has arrived."""
        self._request_bytes -= self._request_bytes // self._requests
        self._requests -= 1
        self._reply_bytes = 0
        if not (self._requests or self.is_lost):
            self.cycle.body = bytearray()  # uvicorn would keep what a refused request had sent so far.
        self._everyone.touch(self)
        self._everyone.charge(self, self._held_bytes)

    def turn_away(self, cause: str) -> None:
        """Closes at once. A request that is still arriving gets the cause; it was not looked at."""
        is_answered = self._reply_bytes or self.transport.get_write_buffer_size()
        if self._requests == 1 and not self.waits_for_daemon and not is_answered:
            body = msgspec.json.encode({"ok": False, "error": {"code": "unavailable", "message": cause}})
            head = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nconnection: close\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        self.is_lost = True
        self.transport.abort()

    # What asyncio calls

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._everyone.admit(self)

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        self._everyone.touch(self)
        if self._requests:  # Otherwise it is the rest of a body that was refused, which is thrown away.
            self._request_bytes += len(data)
        if (self._header_bytes or 0) > MOST_HEADER_BYTES:
            self._everyone.close(self, "http.header_bytes", MOST_HEADER_BYTES)
        else:
            self._everyone.charge(self, self._held_bytes, may_close_it=True)

    def pause_writing(self) -> None:
        super().pause_writing()
        self.writable.clear()
        self._unread_bytes = self.transport.get_write_buffer_size()
        self._everyone.charge(self, self._held_bytes)

    def resume_writing(self) -> None:
        super().resume_writing()
        self.writable.set()
        self._unread_bytes = 0
        self._everyone.touch(self)
        self._everyone.charge(self, self._held_bytes)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._everyone.forget(self)
        self.is_lost = True
        self.writable.set()
        for notify in list(self.on_lost):
            notify()
        # These refer back to the connection, so what they hold would stay until the garbage collector next runs.
        self.app_state.clear()
        self.pipeline.clear()
        for name in ("cycle", "scope", "headers"):
            setattr(self, name, None)

    # What the parser calls

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._requests += 1
        self._header_bytes = 0
        self._request_bytes += _REQUEST_BYTES

    def on_header(self, name: bytes, value: bytes) -> None:
        super().on_header(name, value)
        self._request_bytes += _HEADER_BYTES

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._header_bytes = None
