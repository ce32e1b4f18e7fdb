"""Connections to the daemon.

A `Target` says where the daemon is, and outlasts any connection. A `Link` is one attempt at a connection, which is
replaced when it ends. A `Backoff` says when a silent link counts as ended.
"""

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
from .native import register_at_fork
from .protocol.encoding import Frames
from .protocol.errors import BadRequest, Forbidden
from .protocol.keys import KeyFile, read_key_pair, read_public_key
from .protocol.sockets import send_frame

DEFAULT_ENDPOINT = "tcp://127.0.0.1:7410"
RETRY_SECONDS = 0.05

_REJECTED = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_ENDED = _REJECTED | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
# Plain integers, because pyzmq's enums are slow to combine and to convert.
_LAST_FRAME = int(zmq.DONTWAIT)
_MORE_FRAMES = int(zmq.DONTWAIT | zmq.SNDMORE)
_POLLIN = int(zmq.POLLIN)
_MAX_SOCKETS = 8192  # Each link takes three, and ZeroMQ's default is 1,023.
_MAX_BACKOFF_SECONDS = 60
_HANG_UPS_FOR_WRONG_KEY = 3

# ZMTP 3 (ZeroMQ's RFC 23) opens with a signature and a version. A peer's answer has its mechanism in bytes 12 to 31.
_GREETING_START = b"\xff" + bytes(8) + b"\x7f\x03"
_MECHANISM_START = 12
_MECHANISM_END = 32


# The client's own ZeroMQ context, so that it and its host cannot use up or terminate each other's.
_context: list[Any] = []
_inherited_contexts: list[Any] = []  # A forked child can neither use nor destroy its parent's.


def _own_context() -> Any:
    if not _context:
        context: Any = zmq.Context()
        context.set(zmq.MAX_SOCKETS, min(_MAX_SOCKETS, context.get(zmq.SOCKET_LIMIT)))
        _context.append(context)  # If two threads get here at once, both use the first.
    return _context[0]


def _forget_context() -> None:
    _inherited_contexts.extend(_context)
    _context.clear()


register_at_fork(after_in_child=_forget_context)


def _mechanism(endpoint: str) -> bytes | None:
    """Ask a peer which security mechanism it uses: b"NULL" or b"CURVE". Return None if no live peer answers."""
    scheme, _, address = endpoint.partition("://")
    peer: Any
    if scheme == "ipc":
        if not hasattr(_socket, "AF_UNIX"):  # Python has none on Windows.
            return None
        family = _socket.AF_UNIX
        peer = "\0" + address[1:] if address[0] == "@" else address  # "@" marks Linux's abstract namespace.
    else:
        host, _, port = address.rpartition(":")
        family = _socket.AF_INET6 if "[" in host else _socket.AF_INET
        peer = (host.strip("[]"), int(port))

    greeting = b""
    with contextlib.suppress(OSError), contextlib.closing(_socket.socket(family)) as probe:
        probe.settimeout(1)
        probe.connect(peer)
        probe.sendall(_GREETING_START)
        while len(greeting) < _MECHANISM_END and (more := probe.recv(_MECHANISM_END - len(greeting))):
            greeting += more
    return greeting[_MECHANISM_START:].rstrip(b"\0") or None


Endpoints = str | Sequence[str]


def _check_endpoint(endpoint: object) -> None:
    scheme, _, address = str(endpoint).partition("://")
    port = address.rpartition(":")[2]
    is_ipc = scheme == "ipc" and address != ""
    is_tcp = scheme == "tcp" and port.isdecimal() and int(port) < 65536
    if not (is_ipc or is_tcp):
        raise BadRequest(f"an endpoint is tcp://HOST:PORT or ipc://PATH; got {endpoint!r}")


class Target:
    """Where the daemon is, the keys to reach it with, and whether it has rejected them."""

    def __init__(self, given: Endpoints | None, key: KeyFile | None, server_key: KeyFile | None) -> None:
        given = given or os.environ.get("CONJUGATED_ENDPOINT") or DEFAULT_ENDPOINT
        if isinstance(given, str):
            given = [endpoint.strip() for endpoint in given.split(",")]
        self.endpoints = list(given)
        self.endpoint = self.endpoints[os.getpid() % len(self.endpoints)]  # Producers spread over a cluster.
        self.has_others = len(self.endpoints) > 1
        # How long a silent daemon is waited for at first. That is short if there are others to turn to.
        self.silence_seconds = 1.0 if self.has_others else 5.0

        if key is None:
            key = os.environ.get("CONJUGATED_KEY")
        if server_key is None:
            server_key = os.environ.get("CONJUGATED_SERVER_KEY")
        if bool(key) != bool(server_key):
            raise Forbidden("an encrypted connection needs both this client's key and the server's public key")
        self.keys = read_key_pair(key) if key else None
        self.server_key = read_public_key(server_key) if server_key else None
        self.rejection: str | None = None  # It continues the sentence "the daemon at ...".
        self.hang_ups = 0  # How many handshakes in a row a live daemon has broken off.

        for endpoint in self.endpoints:
            _check_endpoint(endpoint)

    def move_on(self, failed: str) -> None:
        """Turn to a cluster's next daemon, unless another link's failure has already caused that."""
        if failed == self.endpoint:
            following = (self.endpoints.index(failed) + 1) % len(self.endpoints)
            self.endpoint = self.endpoints[following]

    def reachable(self, listening: str) -> str:
        """Return where to reach another of the daemon's sockets, given the address that it listens on."""
        if listening.startswith("tcp://") and self.endpoint.startswith("tcp://"):
            known_host = self.endpoint.rpartition(":")[0]
            port = listening.rpartition(":")[2]
            return f"{known_host}:{port}"
        return listening.replace("//0.0.0.0:", "//127.0.0.1:")

    def note_handshake(self, event: int, endpoint: str) -> None:
        """Work out from an event of a socket's monitor whether the daemon rejects this client, and why."""
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._forget_rejection()
        elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            self.rejection = "does not accept this client's key"
        elif event in (zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL, zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL):
            # A daemon mostly hangs up without a word on the wrong keys; but so does a proxy whose daemon is down.
            mechanism = _mechanism(endpoint)
            self.hang_ups = self.hang_ups + 1 if mechanism else 0
            if self.keys and mechanism == b"NULL":
                self.rejection = "does not use keys"
            elif not self.keys and mechanism == b"CURVE":
                self.rejection = "requires a key (key= and server_key=)"
            elif self.keys and self.hang_ups >= _HANG_UPS_FOR_WRONG_KEY:
                self.rejection = "hangs up during the handshake: server_key is probably not its public key"

    def take_rejection(self) -> str:
        """Say why the daemon refused the connection, and forget it, so that the next call asks afresh."""
        message = f"the daemon at {self.endpoint} {self.rejection}"
        self._forget_rejection()
        return message

    def _forget_rejection(self) -> None:
        self.rejection = None
        self.hang_ups = 0


class Backoff:
    """How long to wait for a reply. A connection can die without a sign, but a request may also just be slow."""

    def __init__(self, target: Target) -> None:
        self._initial_seconds = target.silence_seconds
        self._seconds = self._initial_seconds

    def ran_out(self, waited: float) -> bool:
        """Return whether `waited` seconds are too long. If they are, the next wait may be twice as long."""
        if waited <= self._seconds:
            return False
        self._seconds = min(2 * self._seconds, _MAX_BACKOFF_SECONDS)
        return True

    def reset(self) -> None:
        self._seconds = self._initial_seconds


class Link:
    """One attempt at a connection. ZeroMQ does not reconnect it, so what it may have delivered is known."""

    # `__del__` needs these even if `__init__` fails.
    socket: Any = None
    monitor: Any = None

    def __init__(self, target: Target, socket_type: int = zmq.DEALER, endpoint: str | None = None) -> None:
        self.target = target
        self.ready = False  # The handshake has succeeded.
        self.ended = False
        self.opened = time.monotonic()
        self.endpoint = endpoint or target.endpoint
        self._process = os.getpid()
        self.socket = _own_context().socket(socket_type)
        self.socket.linger = 0
        self.socket.reconnect_ivl = -1
        self.socket.ipv6 = "[" in self.endpoint
        if target.keys:
            self.socket.curve_publickey, self.socket.curve_secretkey = target.keys
            self.socket.curve_serverkey = target.server_key
        address = f"inproc://conjugated-link-{os.urandom(8).hex()}"
        self.monitor = self.socket.get_monitor_socket(_ENDED | zmq.EVENT_HANDSHAKE_SUCCEEDED, address)
        try:
            self.socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise BadRequest(f"cannot connect to {self.endpoint}: {error.strerror}") from None

    def update(self) -> None:
        """Bring `ready` and `ended` up to date with what the socket's monitor has seen."""
        while self.monitor.poll(0):
            report = self.monitor.recv_multipart()[0]
            event = int.from_bytes(report[:2], sys.byteorder)
            self.target.note_handshake(event, self.endpoint)
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.ready = True
            if event & _ENDED:
                self.ended = True
        if not self.ready and time.monotonic() > self.opened + self.target.silence_seconds:
            self.ended = True

    def has_message(self) -> bool:
        return bool(zmq.zmq_poll([(self.socket, _POLLIN)], 0))

    def send(self, frames: Frames) -> None:
        """Send one message without waiting. Only the I/O thread sends one of several frames."""
        last = len(frames) - 1
        try:
            if last == 0:  # Every read is one frame, and is spared the loop.
                send_frame(self.socket, frames[0], _LAST_FRAME)
                return
            for position, column in enumerate(frames):
                flags = _MORE_FRAMES if position < last else _LAST_FRAME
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
