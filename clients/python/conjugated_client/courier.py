"""Carries an outbox's messages to the daemon and its replies back, over one connection after another."""

import math
import time

import msgspec
import zmq

from .errors import BadRequest
from .link import RETRY_SECONDS, Link, Patience, Target
from .messages import Unregister
from .outbox import Outbox
from .waker import Waker
from .wire import Frames, Reply, decode_reply, encode_header

_REJECTED_RETRY_SECONDS = 0.5
_TROUBLED_SECONDS = 3.0


class Courier:
    """All but `wake` and `stop` run on one thread."""

    def __init__(self, target: Target, outbox: Outbox) -> None:
        self.stopped = False
        self._target, self._outbox = target, outbox
        self._waker = Waker()
        self._poller = zmq.Poller()
        self._poller.register(self._waker.fileno(), zmq.POLLIN)
        self._link: Link | None = None
        self._events: dict[object, int] = {}
        self._connect_due = self._heard = 0.0
        self._patience = Patience(target)
        self._troubled_since: float | None = None

    def wake(self) -> None:
        self._waker.wake()

    def stop(self) -> None:
        self.stopped = True
        self.wake()

    def receive(self) -> list[Reply]:
        link, replies = self._link, []
        if self._waker.fileno() in self._events:
            self._waker.clear()
        if link is None:
            return []
        if link.monitor in self._events or not link.ready:
            link.update()
        while link.socket in self._events and link.socket.get(zmq.EVENTS) & zmq.POLLIN:
            try:
                replies.append(decode_reply(link.socket.recv()))
            except msgspec.DecodeError:
                self._outbox.trouble, link.ended = "its reply is not in conjugated's protocol", True
        if replies:
            self._heard = time.monotonic()
            self._patience.restore()
        return replies

    def outgoing(self, now: float) -> list[Frames]:
        """Call it under the outbox's lock. Connects only while there is something to send."""
        self._troubled_since = (self._troubled_since or now) if self._outbox.trouble else None
        if (link := self._link) is not None and self._is_lost(link, now):
            self._troubled_since = None
            self._target.move_on(link.endpoint)
            self._disconnect(link)
            self._connect_due = now + (_REJECTED_RETRY_SECONDS if self._target.rejection else RETRY_SECONDS)
        if self._link is None and self._outbox and now >= self._connect_due:
            self._connect(now)
        if not self._outbox.awaits_reply:
            self._heard = now
        return self._outbox.outgoing(now) if self._link is not None and self._link.ready else []

    def _is_lost(self, link: Link, now: float) -> bool:
        if link.ended or (link.ready and self._outbox.awaits_reply and self._patience.ran_out(now - self._heard)):
            return True
        if link.endpoint != self._target.endpoint and not self._outbox.awaits_reply:
            return True  # A read has given up on that daemon.
        # A daemon that keeps turning changes away may be the only one that is cut off.
        return self._target.has_others and now > (self._troubled_since or now) + _TROUBLED_SECONDS

    def _connect(self, now: float) -> None:
        try:
            self._link = Link(self._target)
        except (BadRequest, zmq.ZMQError) as error:  # Out of descriptors, for one.
            self._outbox.trouble, self._connect_due = str(error), now + _REJECTED_RETRY_SECONDS
        else:
            self._poller.register(self._link.socket, zmq.POLLIN)
            self._poller.register(self._link.monitor, zmq.POLLIN)

    def _disconnect(self, link: Link) -> None:
        self._poller.unregister(link.socket)
        self._poller.unregister(link.monitor)
        link.close()
        self._link = None
        self._outbox.reconnected()

    def send(self, messages: list[Frames]) -> None:
        for frames in messages:
            if self._link is not None and not self._link.ended:
                self._link.send(frames)

    def wait(self, until: float | None) -> None:
        seconds = RETRY_SECONDS if self._outbox else math.inf
        if until is not None:
            seconds = min(seconds, max(until - time.monotonic(), 0))
        self._events = dict(self._poller.poll(None if seconds == math.inf else math.ceil(seconds * 1000)))

    def close(self) -> None:
        link, producer = self._link, self._outbox.producer
        if link is not None:
            if link.ready and producer is not None and not self._outbox:
                # A courtesy that frees the daemon's record of this producer sooner.
                link.send([encode_header(Unregister(retired=producer))])
                link.socket.poll(100)
            self._disconnect(link)
        self._waker.close()
