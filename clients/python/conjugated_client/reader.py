"""Requests that change nothing, made on the caller's own thread: a hand-over would double their time."""

import contextlib
import os
import time

import msgspec
import zmq

from .errors import Unavailable
from .link import RETRY_SECONDS, Link, Patience, Target
from .losses import log
from .wire import decode_reply

POLL_SECONDS = 150e-6
_POLLIN = int(zmq.POLLIN)


def _poll_briefly(link: Link) -> None:
    """Waking a core that fell asleep would be a quarter of the round trip to a daemon on this machine."""
    watched, end = [(link.socket, _POLLIN)], link.asked + POLL_SECONDS
    while time.monotonic() < end:
        os.sched_yield()
        if zmq.zmq_poll(watched, 0):
            return


class Reader:
    """`ask` waits by blocking. The asyncio client puts the same steps together with its own way of waiting."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._idle: list[Link] = []  # A caller takes one out for the length of its request.
        self._trouble: str | None = None
        self._is_near = False  # The last reply came so soon that the next is worth polling for.
        self._patience = Patience(target)

    def ask(self, header: bytes, deadline: float) -> msgspec.Raw:
        while True:
            link, content = self.send(header), None
            try:
                if self._is_near:
                    _poll_briefly(link)
                while content is None and not link.ended:
                    try:
                        content = link.socket.recv()
                    except zmq.Again:
                        self.check(link, deadline)
            finally:
                self._is_near = time.monotonic() < link.asked + POLL_SECONDS
                self.release(link, content)
            if (result := self.result(content, deadline)) is not None:
                return result
            time.sleep(RETRY_SECONDS)

    def send(self, header: bytes) -> Link:
        try:
            link = self._idle.pop()
        except IndexError:
            link = Link(self._target)
        if link.endpoint != self._target.endpoint:  # The client has given up on that daemon since.
            link.close()
            return self.send(header)
        link.send([header])
        link.asked = time.monotonic()
        return link

    def check(self, link: Link, deadline: float) -> None:
        """After a while without a reply."""
        link.update()
        link.ended |= time.monotonic() >= deadline
        link.ended |= self._target.has_others and self._patience.ran_out(time.monotonic() - link.asked)

    def release(self, link: Link, reply: bytes | None) -> None:
        # A link that still owes a reply is never reused, or the next request would get that one.
        if reply is None:
            link.update()
            link.close()
            self._target.move_on(link.endpoint)
        else:
            self._idle.append(link)

    def result(self, content: bytes | None, deadline: float) -> msgspec.Raw | None:
        """None if the request is worth making again."""
        if content is not None:
            reply = decode_reply(content)
            if (failure := reply.failure()) is None:
                if reply.undefined:
                    log.warning("the answer is None: %s", reply.undefined)
                self._trouble = None
                self._patience.restore()
                return reply.result
            if not isinstance(failure, Unavailable):
                raise failure
            self._trouble = f"is unavailable: {failure}"
            self._target.move_on(self._target.endpoint)
        self.close()  # The idle links lead to the same daemon.
        self._target.check_accepted()
        if time.monotonic() >= deadline:
            raise Unavailable(f"the daemon at {self._target.endpoint} {self._trouble or 'did not answer in time'}")
        return None

    def close(self) -> None:
        with contextlib.suppress(IndexError):  # Another thread may take the last.
            while True:
                self._idle.pop().close()
