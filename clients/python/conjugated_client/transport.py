"""Carries changes and reads to the daemon and its replies back, over one connection after another."""

import math
from typing import Any

import msgspec
import zmq

from .direct import DirectLinks
from .link import RETRY_SECONDS, Backoff, Link, Target
from .native import clock
from .outbox import Entry, Outbox
from .protocol.encoding import decode_reply, encode_header
from .protocol.errors import BadRequest
from .protocol.messages import Unregister
from .protocol.sockets import Waker
from .reads import Reads

_REJECTED_RETRY_SECONDS = 0.5
_TROUBLED_SECONDS = 3.0
_UNREGISTER_MILLISECONDS = 100
_POLLIN = int(zmq.POLLIN)


class Transport:
    """Belongs to the I/O thread. It connects only when there is something to send."""

    def __init__(self, target: Target, outbox: Outbox, reads: Reads, direct: DirectLinks) -> None:
        self._target = target
        self._outbox = outbox
        self._reads = reads
        self._direct = direct
        self._link: Link | None = None
        self._ready: dict[object, int] = {}  # What the last poll found.
        self._backoff = Backoff(target)
        self._connect_due = 0.0
        self._troubled_since: float | None = None
        # When a change and a read last had a reply, or none was owed.
        self._last_ack = 0.0
        self._last_answer = 0.0

    def wait(self, waker: Waker, seconds: float) -> None:
        """Sleeps until a reply comes, the connection changes, a caller wakes the thread, or the time is up."""
        watched: list[tuple[Any, int]] = [(waker.fileno(), _POLLIN)]
        if self._link is not None:
            watched += [(self._link.socket, _POLLIN), (self._link.monitor, _POLLIN)]
        self._ready = dict(zmq.zmq_poll(watched, math.ceil(max(seconds, 0) * 1000)))
        if waker.fileno() in self._ready:
            waker.clear()

    def receive(self, now: float) -> list[Entry]:
        """Takes in the replies that have come. Gives the changes that now have an outcome."""
        link = self._link
        settled: list[Entry] = []
        if link is None:
            return settled
        if link.monitor in self._ready or not link.ready:
            link.update()
        has_message = link.socket in self._ready
        while has_message:
            content = link.socket.recv()
            has_message = link.has_message()
            try:
                reply = decode_reply(content)
            except msgspec.DecodeError:
                self._outbox.trouble = "its reply is not in conjugated's protocol"
                link.ended = True
                continue
            if reply.id is None or reply.id >= 0:  # Reads have negative ids.
                self._last_ack = now
                settled += self._outbox.receive(reply, now)
                continue
            self._last_answer = now
            if not self._reads.receive(reply, len(content), now):
                self._target.move_on(link.endpoint)
            elif self._reads.burst == 1:  # Reads that come alone are worth a short cut.
                self._direct.offer()
        if link.socket in self._ready and not self._reads.has_resends:  # A slow read keeps the time that it has earned.
            self._backoff.reset()
        self._ready = {}
        return settled

    def send(self, now: float) -> None:
        """Sends whatever is due, after replacing a connection that is lost."""
        if self._link is not None and self._is_lost(self._link, now):
            self._target.move_on(self._link.endpoint)
            self.disconnect()
            self._connect_due = now + (_REJECTED_RETRY_SECONDS if self._target.rejection else RETRY_SECONDS)
        elif self._link is None and self._reads:
            self._reads.expire(now)
        if self._link is None and (self._outbox or self._reads) and now >= self._connect_due:
            self._connect(now)
        link = self._link
        if link is None or not link.ready:
            return
        messages = self._outbox.outgoing(clock())  # Not `now`, which would make the batches' ages a little stale.
        if self._reads:
            messages += self._reads.outgoing(now, self._outbox.floor)
        for frames in messages:
            if not link.ended:
                link.send(frames)

    def _is_lost(self, link: Link, now: float) -> bool:
        """A connection can die without a sign, so silence counts too."""
        awaits_ack = self._outbox.awaits_reply
        awaits_answer = False
        if self._reads:
            if self._reads.expire(now) >= self._last_answer > 0:  # Nothing came in all of a read's time.
                return True
            awaits_answer = self._reads.awaits_reply
        if not awaits_ack:
            self._last_ack = now
        if not awaits_answer:
            self._last_answer = now
        self._troubled_since = (self._troubled_since or now) if self._outbox.trouble else None

        if link.ended or (awaits_ack and self._backoff.ran_out(now - self._last_ack)):
            return True
        if not self._target.has_others:  # A read may just be slow, and there is nobody else to ask.
            return False
        if awaits_answer and self._backoff.ran_out(now - self._last_answer):
            return True
        if link.endpoint != self._target.endpoint and not (awaits_ack or awaits_answer):
            return True  # A read has given up on that daemon.
        # A daemon that keeps turning changes away may be the only one that is cut off.
        return now > (self._troubled_since or now) + _TROUBLED_SECONDS

    def _connect(self, now: float) -> None:
        try:
            self._link = Link(self._target)
        except (BadRequest, zmq.ZMQError) as error:  # Out of descriptors, for one.
            self._outbox.trouble = str(error)
            self._connect_due = now + _REJECTED_RETRY_SECONDS

    def disconnect(self) -> None:
        """Drops the connection, so that all that is in flight is sent again on the next."""
        link = self._link
        self._link = None
        self._troubled_since = None
        self._outbox.reconnected()
        self._reads.reconnected()
        self._direct.close_idle()  # They lead to the same daemon.
        if link is not None:
            link.close()

    def close(self) -> None:
        """Disconnects, and first lets the daemon free its record of a producer that has finished."""
        link, producer = self._link, self._outbox.producer
        if link is not None and link.ready and producer is not None and not self._outbox:
            self._outbox.producer = None
            link.send([encode_header(Unregister(retired=producer))])
            link.socket.poll(_UNREGISTER_MILLISECONDS)
        self.disconnect()
