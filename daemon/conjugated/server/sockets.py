"""Binding the daemon's sockets, and sending replies without ever waiting for a reader.

Every ZeroMQ socket gets limits on the size and the number of the messages that it queues, so that no peer can fill the
daemon's memory. HTTP and StatsD use plain sockets, which `bind_plain` makes.
"""

import contextlib
import fcntl
import os
import socket
import stat
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import zmq

from conjugated_client.protocol import limits
from conjugated_client.protocol.errors import ConjugatedError
from conjugated_client.protocol.keys import KeyPair
from conjugated_client.protocol.sockets import send_frame

from ..service.codec import PUSH_BYTES

Socket = zmq.Socket[bytes]


class _Layout(NamedTuple):
    """The type and the limits of one ZeroMQ socket."""

    kind: int
    largest_frame: int  # ZeroMQ hangs up on a peer that sends a larger one.
    incoming: int  # Messages queued from each peer.
    outgoing: int  # Messages queued for each peer.


_LAYOUT = {
    # Requests can be large, so few are queued. There is room for the replies to all that a producer has under way.
    "commands": _Layout(zmq.ROUTER, limits.MESSAGE_BYTES, incoming=16, outgoing=2 * limits.UNACKNOWLEDGED_NUMBERS),
    # A push that is somewhat too large still arrives, so that it is counted and logged.
    "push": _Layout(zmq.PULL, 2 * PUSH_BYTES, incoming=1000, outgoing=0),
    # Subscribers send only prefixes of names.
    "updates": _Layout(zmq.XPUB, 4 * limits.NAME_BYTES, incoming=100, outgoing=1000),
}
_PENDING_CONNECTIONS = 1024  # After a restart, all clients connect at once.
_KEEPALIVE_SECONDS = 120
_LARGE_REPLY_BYTES = 1 << 14  # Smaller replies are not worth tracking: the limit on their number bounds them.
MOST_UNREAD_BYTES = 32 << 20  # Of large replies, for each peer.
# The flags for a frame that others follow, and for the last. Plain integers are faster than pyzmq's enums.
_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)
_LAST = int(zmq.DONTWAIT)


class ListenError(ConjugatedError):
    """The daemon cannot listen on one of its endpoints."""

    code = "listen"


def listen(context: zmq.Context[Socket], name: str, endpoint: str, keys: KeyPair | None) -> Socket:
    """Binds the ZeroMQ socket of this name. With `keys`, it takes only encrypted connections that `Access` admits."""
    layout = _LAYOUT[name]
    listener = context.socket(layout.kind)
    listener.linger = 0
    listener.backlog = _PENDING_CONNECTIONS
    listener.maxmsgsize = layout.largest_frame
    listener.rcvhwm = layout.incoming
    listener.sndhwm = layout.outgoing
    listener.ipv6 = "[" in endpoint
    listener.tcp_keepalive = 1  # Frees what a vanished peer held.
    listener.tcp_keepalive_idle = _KEEPALIVE_SECONDS
    if keys:
        listener.curve_publickey, listener.curve_secretkey = keys
        listener.curve_server = True
        listener.zap_domain = name.encode()  # Tells `Access` which socket a client wants.
    try:
        listener.bind(endpoint)
    except zmq.ZMQError as error:
        listener.close()
        raise ListenError(f"cannot listen on {endpoint} for {name}: {os.strerror(error.errno or 0)}") from None
    return listener


def drop_peers(listener: Socket, endpoint: str) -> None:
    """Disconnects all of a socket's peers, by unbinding it and binding it again."""
    listener.unbind(endpoint)
    for _ in range(100):  # The old listener closes on ZeroMQ's own thread, which gets a second or so.
        listener.poll(10)
        with contextlib.suppress(zmq.ZMQError):
            listener.bind(endpoint)
            return
    raise ListenError(f"cannot listen on {endpoint} again after a key was revoked")


@contextlib.contextmanager
def bind_plain(name: str, endpoint: str, kind: int) -> Iterator[tuple[socket.socket, str]]:
    """Binds a TCP or UDP socket, and gives it with its address. As in ZeroMQ, `*` is any interface or free port."""
    _, _, address = endpoint.partition("://")
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if "[" in host else socket.AF_INET
    with socket.socket(family, kind) as listener:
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
    """Keeps an ipc endpoint's path for this daemon, or raises `ListenError` if it is taken.

    ZeroMQ would take such a path from another daemon, or replace a file there, without a word.
    """
    path = endpoint.removeprefix("ipc://")
    if path == endpoint or path.startswith("@"):  # A port or an abstract socket, which the kernel guards.
        yield
        return
    with contextlib.ExitStack() as held:
        try:
            if os.path.lexists(path) and not stat.S_ISSOCK(os.lstat(path).st_mode):
                raise FileExistsError(0, "something that is not a socket is there")
            # The lock keeps out other daemons, and the probe finds any other program that listens there.
            lock_file = held.enter_context(open(f"{path}.lock", "a"))
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(path) == 0:
                    raise BlockingIOError
        except OSError as error:
            cause = "it is in use" if isinstance(error, BlockingIOError) else error.strerror or error
            raise ListenError(f"cannot listen on {endpoint}: {cause}") from None
        yield


class Replier:
    """Sends replies on the command socket. A peer that does not read loses some, and can ask for them again.

    ZeroMQ bounds its queues by messages, not bytes, so large replies are tracked until they have left.
    """

    def __init__(self, router: Socket, most_bytes: int) -> None:
        self._router = router
        self._most_bytes = most_bytes  # Past this for all peers together, each may have only one large reply unread.
        self._unread: dict[bytes, deque[tuple[Any, int]]] = {}  # For each peer, its replies' trackers and sizes.
        self._total = 0

    def send(self, envelope: list[bytes], reply: bytes) -> None:
        """Sends a reply to the peer that the envelope names, or drops it if that peer has too much unread."""
        peer = envelope[0]
        large = len(reply) > _LARGE_REPLY_BYTES
        if large and not self._has_room(peer):
            return
        router = self._router
        for frame in envelope:
            send_frame(router, frame, _MORE)
        if large:
            tracker = router.send(zmq.Frame(reply, copy=False, track=True), _LAST, copy=False, track=True)
            self._unread.setdefault(peer, deque()).append((tracker, len(reply)))
            self._total += len(reply)
        else:
            send_frame(router, reply, _LAST)

    def _has_room(self, peer: bytes) -> bool:
        if self._total > self._most_bytes:
            self.tidy()
        unread_bytes = self._unread_bytes(peer)  # First, since it may lower the total.
        allowed = MOST_UNREAD_BYTES if self._total <= self._most_bytes else 0
        return unread_bytes <= allowed

    def _unread_bytes(self, peer: bytes) -> int:
        """Forgets a peer's replies that have left, and gives the size of the rest."""
        unread = self._unread.get(peer, deque())
        while unread:
            tracker, size = unread[0]
            if not tracker.done:
                break
            unread.popleft()
            self._total -= size
        return sum(size for _, size in unread)

    def tidy(self) -> None:
        """Forgets all replies that have left, and the peers that have no others."""
        self._unread = {peer: unread for peer, unread in self._unread.items() if self._unread_bytes(peer)}
