"""The client's half of exactly-once delivery, without I/O: numbering, the window, and resending.

The client registers for a producer id, and numbers its changes. It sends each until the daemon acknowledges it, and
the daemon applies each number once. Every change also carries the floor, the lowest number that has no ack yet, so
that the daemon can forget the numbers below it. docs/protocol.md has the rules.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from .native import clock
from .protocol import limits
from .protocol.encoding import Frames, Reply, detach, encode, encode_header
from .protocol.errors import ConjugatedError, Forbidden, OverLimit, Unavailable, Uncertain, UnknownProducer
from .protocol.messages import Change, ObserveMany, Register

# The window limits what is in flight, both in the span of its numbers and in bytes.
WINDOW_NUMBERS = limits.UNACKNOWLEDGED_NUMBERS // 4
WINDOW_BYTES = 24 << 20
RETRY_SECONDS = 0.25
_MAX_AGE_SECONDS = 1e9  # The protocol takes no greater age.
_REGISTER_ID = 0  # Changes have the ids from 1 up.
_BYTES_ADDED_WHEN_SENT = 120  # The producer id, the numbers and the age.


@dataclass(slots=True, eq=False)
class Entry:
    """One changing request, from being queued until the daemon's ack."""

    request: Any  # The header, without the columns.
    frames: Frames  # The columns.
    bytes: int
    observations: int
    ordered: bool  # It does not commute, so it travels alone.
    describe: Callable[[int], tuple[Any, Any]] | None = None  # A batch's stream and value at a position.
    number: int = 0
    observed: float = 0.0  # When it was made, on the clock that the outbox is given.
    copies: int = 0  # How often it has been sent.
    due: float | None = 0.0  # When to send it; None while a reply is awaited.
    unanswered: int = 0  # Copies sent that the daemon may have applied.
    outcome: msgspec.Raw | ConjugatedError | None = None

    @classmethod
    def of(cls, request: Change, observations: int = 0, ordered: bool = True) -> "Entry":
        """Make an entry, or raise now if the request could never be sent.

        Its lists and maps are encoded at once, because the caller may change them later.
        """
        header, frames = detach(request)
        for field in header.__struct_fields__:
            value = getattr(header, field)
            if field != "arrays" and isinstance(value, list | dict | np.ndarray):
                setattr(header, field, msgspec.Raw(encode(value)))
        header_bytes = len(encode_header(header, spare=_BYTES_ADDED_WHEN_SENT))
        size = header_bytes + sum(memoryview(frame).nbytes for frame in frames)
        if size > limits.MESSAGE_BYTES:
            raise OverLimit(f"the request takes {size} bytes; the limit is {limits.MESSAGE_BYTES}")
        return cls(header, frames, size, observations, ordered, observed=clock())


class Outbox:
    """The changes that have no ack yet. One thread owns it."""

    def __init__(self) -> None:
        self.producer: str | None = None
        self.last_number = 0
        self.observations = 0  # Queued or in flight.
        self.trouble: str | None = None  # Why the daemon last turned a request away.
        self._queue: deque[Entry] = deque()
        self._flight: dict[int, Entry] = {}  # In the order of their numbers.
        self._flight_bytes = 0
        self._register_due: float | None = 0.0  # When to ask for a producer id; None while a reply is awaited.

    @property
    def floor(self) -> int:
        """The lowest number without an ack."""
        if self._flight:
            return next(iter(self._flight))
        return self._queue[0].number if self._queue else self.last_number + 1

    @property
    def awaits_reply(self) -> bool:
        registering = self.producer is None and self._register_due is None
        return registering or any(entry.due is None for entry in self._flight.values())

    def __bool__(self) -> bool:
        return bool(self._flight or self._queue)

    def add(self, entry: Entry) -> None:
        """Give an entry the next number, and queue it."""
        self.last_number += 1
        entry.number = self.last_number
        self.observations += entry.observations
        self._queue.append(entry)

    def withdraw(self, entry: Entry) -> bool:
        """Take back an entry, unless the daemon may have applied it. Return whether it was taken back."""
        if entry.unanswered:
            return False
        if entry.number in self._flight:
            self._remove_from_flight(entry)
        else:
            self._queue.remove(entry)
            self.observations -= entry.observations
        return True

    def discard(self) -> None:
        """Give up on every entry. What is added later goes out under a new producer id."""
        self._queue.clear()
        self._flight.clear()
        self._flight_bytes = 0
        self.observations = 0
        self.producer = None

    def outgoing(self, now: float) -> list[Frames]:
        """Return the messages to send now, on a connection that is up."""
        if self.producer is None:
            if not self or self._register_due is None or now < self._register_due:
                return []
            self._register_due = None
            return [[encode_header(Register(id=_REGISTER_ID))]]
        while self._queue and self._has_room_for(self._queue[0]):
            entry = self._queue.popleft()
            self._flight[entry.number] = entry
            self._flight_bytes += entry.bytes
        messages = []
        for entry in self._flight.values():
            if entry.due is not None and entry.due <= now:
                messages.append(self._next_copy(entry, now))
        return messages

    def _next_copy(self, entry: Entry, now: float) -> Frames:
        """Encode an entry, for the first time or again, and count it as sent."""
        request = entry.request
        if request.producer is None:  # A resend keeps its producer id, or it could be applied under both.
            request.id = entry.number
            request.sequence = entry.number
            request.producer = self.producer
            request.floor = self.floor
        if isinstance(request, ObserveMany):  # The daemon dates the batch by this, so each copy has its own.
            request.age = min(max(now - entry.observed, 0.0), _MAX_AGE_SECONDS)
        header = encode_header(request)
        entry.due = None
        entry.copies += 1
        entry.unanswered += 1
        return [header, *entry.frames]

    def _has_room_for(self, entry: Entry) -> bool:
        if not self._flight:
            return True
        oldest = self._flight[self.floor]
        if entry.ordered or oldest.ordered:
            return False
        return self._flight_bytes + entry.bytes <= WINDOW_BYTES and entry.number - oldest.number < WINDOW_NUMBERS

    def reconnected(self) -> None:
        """Make all that is in flight due again, since replies owed on the old connection will never come."""
        self._register_due = 0.0
        for entry in self._flight.values():
            entry.due = 0.0

    def receive(self, reply: Reply, now: float) -> list[Entry]:
        """Take in a reply, and return the entries that now have an outcome."""
        failure = reply.failure()
        self.trouble = str(failure) if isinstance(failure, Unavailable) else None
        if reply.id == _REGISTER_ID:
            return self._registered(reply, failure, now)
        entry = self._flight.get(reply.id or 0)
        if entry is None or entry.due is not None:  # No copy of it awaits a reply.
            return []
        if isinstance(failure, Unavailable | UnknownProducer | Forbidden):
            assert reply.error is not None
            if not reply.error.maybe_applied:
                entry.unanswered -= 1
            failure = self._turned_away(entry, failure, now)
            if failure is None:
                return []
        entry.outcome = failure or reply.result
        self._remove_from_flight(entry)
        return [entry]

    def _turned_away(self, entry: Entry, failure: ConjugatedError, now: float) -> ConjugatedError | None:
        """Deal with a copy that the daemon would not take. Return the entry's error, or None if it is sent again."""
        if isinstance(failure, Unavailable):
            entry.due = now + RETRY_SECONDS
            return None
        if isinstance(failure, UnknownProducer) and entry.request.producer == self.producer:
            self.producer = None
            self._register_due = 0.0
        if entry.unanswered:  # An earlier copy may have been applied, and the daemon can no longer say.
            what = f"{entry.observations} observations" if entry.observations else "a change"
            return Uncertain(f"{what} may or may not have been applied: {failure}")
        if isinstance(failure, UnknownProducer):  # No copy was applied, so it is safe under the next producer id.
            entry.request.producer = None
            entry.due = 0.0
            return None
        return failure

    def _registered(self, reply: Reply, failure: ConjugatedError | None, now: float) -> list[Entry]:
        """Take in the reply to `register`. If that is refused, so is each entry that cannot have been applied."""
        if self.producer is not None:
            return []
        if failure is None:
            self.producer = msgspec.msgpack.decode(reply.result, type=str)
            return []
        self._register_due = now + RETRY_SECONDS
        if isinstance(failure, Unavailable):
            return []
        turned_away = [entry for entry in (*self._flight.values(), *self._queue) if self.withdraw(entry)]
        for entry in turned_away:
            entry.outcome = failure
        return turned_away

    def _remove_from_flight(self, entry: Entry) -> None:
        del self._flight[entry.number]
        self._flight_bytes -= entry.bytes
        self.observations -= entry.observations
