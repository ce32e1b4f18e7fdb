"""Connections to the daemon."""

import _socket  # gevent leaves this module alone, and its own sockets belong to one thread.
import contextlib
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

import zmq
import zmq.backend

from .buffers import frame_of
from .protocol.encoding import Frames
from .protocol.errors import BadRequest, Forbidden
from .protocol.keys import KeyFile, read_key_pair, read_public_key
from .protocol.sockets import send_frame

DEFAULT_ENDPOINT = "tcp://127.0.0.1:7410"
RETRY_SECONDS = 0.05

_REJECTED = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_ENDED = _REJECTED | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
_LAST = int(zmq.DONTWAIT)
_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)
_POLLIN = int(zmq.POLLIN)
_MOST_SOCKETS = 8192  # Each link takes three, and ZeroMQ's default is 1,023.
_GREETING_BYTES = 32


# The client's own ZeroMQ context, so that it and its host cannot use up or terminate each other's.
_context: list[Any] = []
_inherited_contexts: list[Any] = []  # A forked child can neither use nor destroy its parent's.


def _own_context() -> Any:
    if not _context:
        context: Any = zmq.Context()
        context.set(zmq.MAX_SOCKETS, min(_MOST_SOCKETS, context.get(zmq.SOCKET_LIMIT)))
        _context.append(context)  # If two threads get here at once, both use the first.
    return _context[0]


def _forget_context() -> None:
    _inherited_contexts.extend(_context)
    _context.clear()


os.register_at_fork(after_in_child=_forget_context)


def _mechanism(endpoint: str) -> bytes | None:
    """The security that a live peer names in its ZMTP greeting."""
    scheme, _, address = endpoint.partition("://")
    host, _, port = address.rpartition(":")
    peer: Any
    if scheme == "ipc":
        family = _socket.AF_UNIX
        peer = "\0" + address[1:] if address[0] == "@" else address
    else:
        family = _socket.AF_INET6 if "[" in host else _socket.AF_INET
        peer = (host.strip("[]"), int(port))
    greeting = b""
    with contextlib.suppress(OSError), contextlib.closing(_socket.socket(family)) as probe:
        probe.settimeout(1)
        probe.connect(peer)
        probe.sendall(b"\xff" + bytes(8) + b"\x7f\x03")
        while len(greeting) < _GREETING_BYTES and (more := probe.recv(_GREETING_BYTES - len(greeting))):
            greeting += more
    return greeting[12:].rstrip(b"\0") or None


Endpoints = str | Sequence[str]


class Target:
    """Where the daemon is, the keys to reach it with, and what it last said of those."""

    def __init__(self, given: Endpoints | None, key: KeyFile | None, server_key: KeyFile | None) -> None:
        given = given or os.environ.get("CONJUGATED_ENDPOINT") or DEFAULT_ENDPOINT
        self.endpoints = [each.strip() for each in given.split(",")] if isinstance(given, str) else list(given)
        self.endpoint = self.endpoints[os.getpid() % len(self.endpoints)]  # Producers spread over a cluster.
        # How long a silent daemon is waited for, at first. With others to turn to, not long.
        self.has_others = len(self.endpoints) > 1
        self.silence_seconds = 1.0 if self.has_others else 5.0
        key = os.environ.get("CONJUGATED_KEY") if key is None else key
        server_key = os.environ.get("CONJUGATED_SERVER_KEY") if server_key is None else server_key
        if bool(key) != bool(server_key):
            raise Forbidden("an encrypted connection needs both this client's key and the server's public key")
        self.keys = read_key_pair(key) if key else None
        self.server_key = read_public_key(server_key) if server_key else None
        self.rejection: str | None = None
        self.hang_ups = 0
        for endpoint in self.endpoints:
            scheme, _, address = str(endpoint).partition("://")
            port = address.rpartition(":")[2]
            if not ((scheme == "ipc" and address) or (scheme == "tcp" and port.isdecimal() and int(port) < 65536)):
                raise BadRequest(f"an endpoint is tcp://HOST:PORT or ipc://PATH; got {endpoint!r}")

    def move_on(self, failed: str) -> None:
        if failed == self.endpoint:
            self.endpoint = self.endpoints[(self.endpoints.index(failed) + 1) % len(self.endpoints)]

    def beside(self, listening: str) -> str:
        """Where to reach another of the daemon's sockets, given the address that it listens on."""
        if listening.startswith("tcp://") and self.endpoint.startswith("tcp://"):
            return f"{self.endpoint.rpartition(':')[0]}:{listening.rpartition(':')[2]}"
        return listening.replace("//0.0.0.0:", "//127.0.0.1:")

    def note_handshake(self, event: int, endpoint: str) -> None:
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self.rejection, self.hang_ups = None, 0
        elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            self.rejection = "does not accept this client's key"
        elif event in (zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL, zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL):
            # A daemon mostly hangs up without a word on the wrong keys; but so does a proxy whose daemon is down.
            mechanism = _mechanism(endpoint)
            self.hang_ups = self.hang_ups + 1 if mechanism else 0
            if mechanism == (b"NULL" if self.keys else b"CURVE"):
                self.rejection = "does not use keys" if self.keys else "requires a key (key= and server_key=)"
            elif self.keys and self.hang_ups >= 3:
                self.rejection = "hangs up during the handshake: server_key is probably not its public key"

    def take_rejection(self) -> str:
        """Says why the daemon refused the connection, and forgets it, so that the next call asks afresh."""
        message = f"the daemon at {self.endpoint} {self.rejection}"
        self.rejection = None
        self.hang_ups = 0
        return message


class Backoff:
    """How long to wait for a reply. A connection can die without a sign, but a request may also just be slow."""

    def __init__(self, target: Target) -> None:
        self._first = self._seconds = target.silence_seconds

    def ran_out(self, waited: float) -> bool:
        """Each time that it does, it doubles, up to a minute."""
        if waited <= self._seconds:
            return False
        self._seconds = min(2 * self._seconds, 60)
        return True

    def reset(self) -> None:
        self._seconds = self._first


class Link:
    """One attempt at a connection. ZeroMQ does not reconnect it, so what it may have delivered is known."""

    socket: Any = None
    monitor: Any = None

    def __init__(self, target: Target, socket_type: int = zmq.DEALER, endpoint: str | None = None) -> None:
        self.target = target
        self.ready = self.ended = False
        self.opened = time.monotonic()
        self.endpoint = endpoint = endpoint or target.endpoint
        self._process = os.getpid()
        self.socket = _own_context().socket(socket_type)
        self.socket.linger = 0
        self.socket.reconnect_ivl = -1
        self.socket.ipv6 = "[" in endpoint
        if target.keys:
            self.socket.curve_publickey, self.socket.curve_secretkey = target.keys
            self.socket.curve_serverkey = target.server_key
        address = f"inproc://conjugated-link-{os.urandom(8).hex()}"
        self.monitor = self.socket.get_monitor_socket(_ENDED | zmq.EVENT_HANDSHAKE_SUCCEEDED, address)
        try:
            self.socket.connect(endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise BadRequest(f"cannot connect to {endpoint}: {error.strerror}") from None

    def update(self) -> None:
        """Reads what has happened to the connection."""
        while self.monitor.poll(0):
            event = int.from_bytes(self.monitor.recv_multipart()[0][:2], sys.byteorder)
            self.target.note_handshake(event, self.endpoint)
            self.ready |= event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            self.ended |= bool(event & _ENDED)
        self.ended |= not self.ready and time.monotonic() > self.opened + self.target.silence_seconds

    def has_message(self) -> bool:
        return bool(zmq.zmq_poll([(self.socket, _POLLIN)], 0))

    def send(self, frames: Frames) -> None:
        """Sends one message without waiting. Only the I/O thread sends one of several frames."""
        last = len(frames) - 1
        try:
            if not last:
                send_frame(self.socket, frames[0], _LAST)
                return
            for position, column in enumerate(frames):
                flags = _MORE if position < last else _LAST
                if (frame := frame_of(column)) is None:
                    send_frame(self.socket, column, flags)
                else:
                    send_frame(self.socket, frame, flags, False)  # Without a copy.
        except zmq.Again:
            self.ended = True

    def close(self) -> None:
        """The monitor is stopped first: ZeroMQ's own thread would wait for ever to tell one that has gone."""
        if self.socket is None or self.socket.closed or self._process != os.getpid():
            return
        self.socket.disable_monitor()
        if self.monitor is not None:
            self.monitor.close(linger=0)
        self.socket.close()

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.close()
