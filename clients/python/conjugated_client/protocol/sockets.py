"""What both ends use to drive their sockets: a quick way to send, and a way to wake a thread that polls."""

import _socket  # gevent leaves this module alone, and its own sockets belong to one thread.
import contextlib
from typing import Any

import zmq

# pyzmq's compiled method. Calling it directly saves the Python wrapper's work on each frame.
send_frame: Any = zmq.backend.Socket.send


def _socket_pair() -> tuple[_socket.socket, _socket.socket]:
    """Return a reader and a writer that are connected to each other."""
    if hasattr(_socket, "socketpair"):
        return _socket.socketpair()

    # Windows has no such call, so the two meet over loopback. `socket.socketpair` does the same, but gevent patches it.
    with contextlib.closing(_socket.socket()) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        writer = _socket.socket()
        writer.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        writer.connect(listener.getsockname())
        descriptor, peer = listener._accept()  # type: ignore[attr-defined]
    reader = _socket.socket(fileno=descriptor)
    if peer != writer.getsockname():
        reader.close()
        writer.close()
        raise ConnectionError("another program connected to the client's private port")
    return reader, writer


class Waker:
    """A pair of sockets, of which one becomes readable when any thread or signal handler calls `wake`."""

    def __init__(self) -> None:
        self._ends: tuple[_socket.socket, ...] = ()  # `__del__` needs this even if there are no descriptors left.
        self._ends = _socket_pair()
        self._reader, self._writer = self._ends
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def wake(self) -> None:
        try:
            self._writer.send(b"\0")
        except (BlockingIOError, BrokenPipeError):
            return  # It has been woken already, or nobody is left to wake.
        except OSError:
            if self._writer.fileno() >= 0:  # Not from a closed socket, so perhaps from a signal handler.
                raise

    def clear(self) -> None:
        """Make the socket unreadable again, until the next `wake`."""
        try:
            self._reader.recv(4096)
        except BlockingIOError:
            return

    def close(self) -> None:
        for end in self._ends:
            end.close()

    __del__ = close
