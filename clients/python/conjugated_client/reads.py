"""Many reads on one connection, without I/O: their order behind changes, a bounded number in flight, and retries."""

import math
from collections import deque
from dataclasses import dataclass

from .jobs import Read
from .protocol import messages
from .protocol.encoding import Frames, Reply
from .protocol.errors import Unavailable

# A daemon works on 24 slow reads at once, and any read of a large stream can be slow, so these add up to fewer.
# Quick and slow reads have a lane each, so that a queue of slow reads does not hold up the quick ones.
QUICK_IN_FLIGHT = 16
SLOW_IN_FLIGHT = 6
# A daemon drops a large reply while it holds more than this for the same peer.
UNREAD_BYTES = 32 << 20
RETRY_SECONDS = 0.05
_LEAST_WAIT_FOR_A_DROPPED_REPLY = 0.5

_QUICK = (messages.Read, messages.Choose, messages.Classify, messages.LogLikelihood, messages.Status, messages.Alerts)


def is_slow(request: messages.Request) -> bool:
    return not isinstance(request, _QUICK)


@dataclass(slots=True)
class _Flight:
    read: Read
    due: float = 0.0  # When to send it, or to send it again.
    sent: float | None = None  # When the copy that awaits a reply was sent.
    bytes_before: int = 0  # Of all the replies that had come by then.
    copies: int = 0


class _Lane:
    """Reads wait in the order of their calls, and a few at a time are in flight."""

    def __init__(self, most: int) -> None:
        self.queue: deque[Read] = deque()
        self.flights: dict[int, _Flight] = {}
        self.reply_bytes = 1.0  # The size of the largest recent reply.
        self._most = most

    def admit(self, now: float, floor: int) -> None:
        if any(flight.sent is None and flight.due for flight in self.flights.values()):
            return  # One that the daemon turned away goes first, or newer ones could starve it.
        most = min(self._most, math.ceil(UNREAD_BYTES / 4 / self.reply_bytes))
        while self.queue and len(self.flights) < most and self.queue[0].after < floor:
            read = self.queue.popleft()
            if read.is_wanted(now):
                self.flights[read.id] = _Flight(read)


class Reads:
    """The reads that callers have handed to the I/O thread."""

    def __init__(self) -> None:
        self.trouble: str | None = None  # Why the daemon last turned a read away.
        self.burst = 0  # How many have come since there were none.
        self._lanes = (_Lane(QUICK_IN_FLIGHT), _Lane(SLOW_IN_FLIGHT))
        self._received_bytes = 0

    def __bool__(self) -> bool:
        quick, slow = self._lanes
        return bool(quick.queue or quick.flights or slow.queue or slow.flights)

    @property
    def awaits_reply(self) -> bool:
        return any(flight.sent is not None for lane in self._lanes for flight in lane.flights.values())

    @property
    def has_resends(self) -> bool:
        return any(flight.copies > 1 for lane in self._lanes for flight in lane.flights.values())

    def add(self, read: Read) -> None:
        if not self:
            self.burst = 0
            self.trouble = None
        self.burst += 1
        self._lanes[read.is_slow].queue.append(read)

    def expire(self, now: float) -> float:
        """Forgets reads that nobody waits for. Gives the last time at which one of them was sent in vain, or 0."""
        sent = 0.0
        for lane in self._lanes:
            while lane.queue and not lane.queue[0].is_wanted(now):
                lane.queue.popleft()
            for flight in list(lane.flights.values()):
                # A cancelled read keeps its place for as long as the daemon may be working on it.
                if now >= flight.read.deadline or (flight.sent is None and flight.read.is_settled):
                    del lane.flights[flight.read.id]
                    sent = max(sent, flight.sent or 0.0)
        return sent

    def outgoing(self, now: float, floor: int) -> list[Frames]:
        """The messages to send now. A read waits until `floor` has passed the changes that came before it."""
        outgoing = []
        for lane in self._lanes:
            lane.admit(now, floor)
            for flight in lane.flights.values():
                if flight.sent is not None and self._received_bytes - flight.bytes_before > UNREAD_BYTES:
                    # So much has come meanwhile that the daemon may have dropped this reply.
                    flight.due = min(flight.due, now + max(now - flight.sent, _LEAST_WAIT_FOR_A_DROPPED_REPLY))
                if flight.due <= now:
                    flight.due = math.inf
                    flight.sent = now
                    flight.copies += 1
                    flight.bytes_before = self._received_bytes
                    outgoing.append([flight.read.header])
        return outgoing

    def receive(self, reply: Reply, size: int, now: float) -> bool:
        """Settles the read that a reply of `size` bytes answers. Gives False if the daemon turned it away."""
        self._received_bytes += size
        for lane in self._lanes:
            if (flight := lane.flights.get(reply.id or 0)) is None:
                continue
            if isinstance(failure := reply.failure(), Unavailable):
                self.trouble = str(failure)
                flight.sent = None
                flight.due = now + RETRY_SECONDS
                return False
            self.trouble = None
            lane.reply_bytes = max(size, 0.9 * lane.reply_bytes)
            del lane.flights[flight.read.id]
            flight.read.settle(reply)
        return True

    def reconnected(self) -> None:
        """Replies owed on the old connection will never come."""
        for lane in self._lanes:
            for flight in lane.flights.values():
                flight.sent = None
                flight.due = 0.0

    def take_all(self) -> list[Read]:
        reads: list[Read] = []
        for lane in self._lanes:
            reads += [flight.read for flight in lane.flights.values()]
            reads += lane.queue
            lane.flights.clear()
            lane.queue.clear()
        return reads
