"""What both ends use to drive their sockets: a quick way to send, and a way to wake a thread that polls."""

import _socket  # gevent leaves this module alone, and its own sockets belong to one thread.
from typing import Any

import zmq

# pyzmq's compiled method, without the Python around it.
send_frame: Any = zmq.backend.Socket.send


class Waker:
    """A pair of sockets, of which one becomes readable when any thread or signal handler calls `wake`."""

    def __init__(self) -> None:
        self._ends: tuple[_socket.socket, ...] = ()
        self._ends = self._reader, self._writer = _socket.socketpair()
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
        try:
            self._reader.recv(4096)
        except BlockingIOError:
            return

    def close(self) -> None:
        for end in self._ends:
            end.close()

    __del__ = close
