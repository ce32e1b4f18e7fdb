"""Requests that change nothing, made on the caller's own thread: a hand-over would double their time."""

import time

import msgspec
import zmq

from .errors import Unavailable
from .link import RETRY_SECONDS, Link, Target
from .losses import log
from .wire import decode_reply


class Reader:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._idle: list[Link] = []  # A thread takes one out for the length of its request.

    def ask(self, header: bytes, deadline: float) -> msgspec.Raw:
        cause = "did not answer in time"
        while True:
            if (content := self._exchange(header, deadline)) is not None:
                reply = decode_reply(content)
                if (failure := reply.failure()) is None:
                    if reply.undefined:
                        log.warning("the answer is None: %s", reply.undefined)
                    return reply.result
                if not isinstance(failure, Unavailable):
                    raise failure
                cause = f"is unavailable: {failure}"
                time.sleep(RETRY_SECONDS)
            self._target.check_accepted()
            if time.monotonic() >= deadline:
                raise Unavailable(f"the daemon at {self._target.endpoint} {cause}")

    def _exchange(self, header: bytes, deadline: float) -> bytes | None:
        """The reply, or None if the connection ends or the time runs out."""
        try:
            link = self._idle.pop()
        except IndexError:
            link = Link(self._target)
        content = None
        try:
            link.send([header])
            while content is None and not link.ended:
                try:
                    content = link.socket.recv()
                except zmq.Again:
                    link.update()
                    link.ended |= time.monotonic() >= deadline
        finally:
            # A link that still owes a reply is never reused, or the next request would get that one.
            if content is None:
                link.update()
                link.close()
            else:
                self._idle.append(link)
        return content

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
