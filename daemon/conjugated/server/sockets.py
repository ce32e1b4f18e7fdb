"""Binding the daemon's ZeroMQ sockets, and sending replies without ever waiting for a reader."""

import contextlib
import fcntl
import os
import socket
import stat
from collections import deque
from collections.abc import Iterator
from typing import Any

import zmq

from conjugated_client.protocol import limits
from conjugated_client.protocol.errors import ConjugatedError
from conjugated_client.protocol.keys import KeyPair
from conjugated_client.protocol.sockets import send_frame

from ..service.codec import PUSH_BYTES

Socket = zmq.Socket[bytes]
# For each socket: its type, the largest frame before ZeroMQ hangs up, and the messages queued for each peer.
_LAYOUT = {
    "commands": (zmq.ROUTER, limits.MESSAGE_BYTES, 16, 2 * limits.UNACKNOWLEDGED_NUMBERS),
    "push": (zmq.PULL, 2 * PUSH_BYTES, 1000, 0),
    "updates": (zmq.XPUB, 4 * limits.NAME_BYTES, 100, 1000),
}
_LARGE_REPLY_BYTES = 1 << 14
MOST_UNREAD_BYTES = 32 << 20
_MORE, _LAST = int(zmq.DONTWAIT | zmq.SNDMORE), int(zmq.DONTWAIT)


class ListenError(ConjugatedError):
    code = "listen"


def listen(context: zmq.Context[Socket], name: str, endpoint: str, keys: KeyPair | None) -> Socket:
    kind, largest_frame, incoming, outgoing = _LAYOUT[name]
    listener = context.socket(kind)
    listener.linger, listener.backlog = 0, 1024
    listener.maxmsgsize, listener.rcvhwm, listener.sndhwm = largest_frame, incoming, outgoing
    listener.ipv6 = "[" in endpoint
    listener.tcp_keepalive, listener.tcp_keepalive_idle = 1, 120  # Frees what a vanished peer held.
    if keys:
        listener.curve_publickey, listener.curve_secretkey = keys
        listener.curve_server, listener.zap_domain = True, name.encode()
    try:
        listener.bind(endpoint)
    except zmq.ZMQError as error:
        listener.close()
        raise ListenError(f"cannot listen on {endpoint} for {name}: {os.strerror(error.errno or 0)}") from None
    return listener


def drop_peers(listener: Socket, endpoint: str) -> None:
    listener.unbind(endpoint)
    for _ in range(100):  # The old listener closes on ZeroMQ's own thread.
        listener.poll(10)
        with contextlib.suppress(zmq.ZMQError):
            listener.bind(endpoint)
            return
    raise ListenError(f"cannot listen on {endpoint} again after a key was revoked")


@contextlib.contextmanager
def bind_plain(name: str, endpoint: str, kind: int) -> Iterator[tuple[socket.socket, str]]:
    """A TCP or UDP socket, and its address."""
    host, _, port = endpoint.partition("://")[2].rpartition(":")
    with socket.socket(socket.AF_INET6 if "[" in host else socket.AF_INET, kind) as listener:
        if kind == socket.SOCK_STREAM:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            listener.bind((host.strip("[]*"), int(port.replace("*", "0"))))
        except (OSError, ValueError, OverflowError) as error:
            raise ListenError(f"cannot listen on {endpoint} for {name}: {getattr(error, 'strerror', error)}") from None
        yield listener, f"{host}:{listener.getsockname()[1]}"


@contextlib.contextmanager
def claim(endpoint: str) -> Iterator[None]:
    """ZeroMQ would take an ipc path from another daemon, or replace a file there, without a word."""
    path = endpoint.removeprefix("ipc://")
    if path == endpoint or path.startswith("@"):
        yield
        return
    with contextlib.ExitStack() as held:
        try:
            if os.path.lexists(path) and not stat.S_ISSOCK(os.lstat(path).st_mode):
                raise FileExistsError(0, "something that is not a socket is there")
            fcntl.flock(held.enter_context(open(f"{path}.lock", "a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(path) == 0:
                    raise BlockingIOError
        except OSError as error:
            cause = "it is in use" if isinstance(error, BlockingIOError) else error.strerror or error
            raise ListenError(f"cannot listen on {endpoint}: {cause}") from None
        yield


class Replier:
    """A peer that does not read loses replies, which it can ask for again, and costs bounded memory.

    ZeroMQ bounds its queues by messages, not bytes, so large replies are tracked until they have left.
    """

    def __init__(self, router: Socket, most_bytes: int) -> None:
        self._router = router
        self._most_bytes = most_bytes  # Past this for all peers together, each may have only one large reply unread.
        self._unread: dict[bytes, deque[tuple[Any, int]]] = {}
        self._total = 0

    def send(self, envelope: list[bytes], reply: bytes) -> None:
        large = len(reply) > _LARGE_REPLY_BYTES
        if large and not self._has_room(envelope[0]):
            return
        router = self._router
        for frame in envelope:
            send_frame(router, frame, _MORE)
        if large:
            tracker = router.send(zmq.Frame(reply, copy=False, track=True), _LAST, copy=False, track=True)
            self._unread.setdefault(envelope[0], deque()).append((tracker, len(reply)))
            self._total += len(reply)
        else:
            send_frame(router, reply, _LAST)

    def _has_room(self, peer: bytes) -> bool:
        if self._total > self._most_bytes:
            self.tidy()
        return self._unread_bytes(peer) <= (MOST_UNREAD_BYTES if self._total <= self._most_bytes else 0)

    def _unread_bytes(self, peer: bytes) -> int:
        unread = self._unread.get(peer, deque())
        while unread and unread[0][0].done:
            self._total -= unread.popleft()[1]
        return sum(size for _, size in unread)

    def tidy(self) -> None:
        self._unread = {peer: unread for peer, unread in self._unread.items() if self._unread_bytes(peer)}
