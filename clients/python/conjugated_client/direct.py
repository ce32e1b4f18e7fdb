"""A short cut for reads made one after another: the caller borrows a connection, and uses it itself.

Going through the I/O thread would double the time of such a read. Only that thread opens and closes these
connections, and it takes over any read that meets trouble here.
"""

import contextlib
import os
import time
import weakref

import msgspec
import zmq

from .jobs import Readable, Steps
from .link import RETRY_SECONDS, Link, Target
from .native import clock
from .protocol.encoding import Reply, decode_reply
from .protocol.errors import BadRequest

# Waking a core that fell asleep would be a quarter of the round trip to a daemon on this machine.
BUSY_POLL_SECONDS = 150e-6


class _Lease(Readable):
    """The right to use a link. A caller that does not give it back, for any reason, gets the link closed.

    So a link that still owes a reply is never reused, and an interrupted caller has nothing to clean up.
    """

    def __init__(self, link: Link) -> None:
        super().__init__(link.socket, RETRY_SECONDS)
        self.link = link


class DirectLinks:
    """At most `most` connections that callers can borrow."""

    def __init__(self, target: Target, most: int, busy_poll: bool) -> None:
        self._target = target
        self._most = most
        can_spin = hasattr(os, "sched_yield")  # On Windows, a spinning caller could not make way for the daemon.
        self._busy_seconds = BUSY_POLL_SECONDS if busy_poll and can_spin else 0.0
        self._is_near = False  # The last reply came so soon that the next is worth polling for.
        self._idle: list[_Lease] = []
        self._links: dict[weakref.ref[_Lease], Link] = {}
        self._lapsed: list[weakref.ref[_Lease]] = []

    def ask(self, header: bytes, deadline: float) -> Steps[Reply | None]:
        """Gives the daemon's reply, or None if no link is free or no reply came."""
        try:
            lease = self._idle.pop()
        except IndexError:
            return None
        link, target = lease.link, self._target
        if link.endpoint != target.endpoint:  # The client has given up on that daemon since.
            return None
        link.send([header])
        asked = time.monotonic()
        lease.busy_until = asked + self._busy_seconds if self._is_near else 0.0
        while not link.ended:
            if (yield lease):
                content = link.socket.recv()
                self._is_near = time.monotonic() < asked + self._busy_seconds
                self._idle.append(lease)
                try:
                    return decode_reply(content)
                except msgspec.DecodeError:
                    return None
            link.update()
            if clock() >= deadline or (target.has_others and time.monotonic() > asked + target.silence_seconds):
                target.move_on(link.endpoint)
                break
        return None

    # On the I/O thread

    def offer(self) -> None:
        """Opens another link, if none is free and the limit allows it."""
        self.close_lapsed()
        if not self._idle and len(self._links) < self._most:
            with contextlib.suppress(BadRequest, zmq.ZMQError):  # Out of descriptors, for one.
                lease = _Lease(Link(self._target))
                self._links[weakref.ref(lease, self._lapsed.append)] = lease.link
                self._idle.append(lease)

    def close_lapsed(self) -> None:
        while self._lapsed:
            if link := self._links.pop(self._lapsed.pop(), None):
                link.close()

    def close_idle(self) -> None:
        self._idle.clear()
        self.close_lapsed()
