"""What every request passes through, whether this daemon stands alone or is one of a cluster.

A request is handled in two steps, so that it can wait in a queue between them. `accept` decodes it and checks the
sender's right, which gives a `Job`. `perform` carries the job out. Either step turns an error into a reply.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from conjugated_client.protocol.encoding import Frames, Receipt
from conjugated_client.protocol.errors import BadRequest, ConjugatedError, Forbidden, OverLimit, Unavailable, refusal
from conjugated_client.protocol.messages import ObserveMany, Request

from ..pacing import TooLongForInterlude
from .changes import cause_of
from .codec import envelope, failure, parse, parse_pushes
from .engine import OPERATIONS, Engine, Operation, Right

# It takes the reply. It may also have an attribute `abandoned`, which becomes true once the caller has gone.
Respond = Callable[[bytes], None]

_HEADER_GROWTH = 8  # About how many times its bytes a header takes once its items are Python objects.


class Job(NamedTuple):
    """A request that has been decoded and that its sender may make, with the bytes that it came from."""

    request: Request
    operation: Operation
    header: Any
    arrays: Frames
    respond: Respond

    @property
    def size(self) -> int:
        """About how many bytes it takes while it waits."""
        return _HEADER_GROWTH * len(self.header) + sum(map(len, self.arrays))

    @property
    def is_abandoned(self) -> bool:
        """Whether the caller has gone, so that nobody would read the reply."""
        return bool(getattr(self.respond, "abandoned", False))

    def check_is_wanted(self) -> None:
        """Raises `Unavailable` if the caller has gone."""
        if self.is_abandoned:
            raise Unavailable("the caller's connection closed while this request waited")


class Dispatcher(ABC):
    """Takes a request from its bytes to its reply's. A subclass says in `dispatch` how a job is carried out."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        # How long a request may have waited unread, which is above zero just after the daemon was paused.
        self.unread_seconds = 0.0

    @abstractmethod
    def dispatch(self, job: Job, now: float) -> bytes | None:
        """Carries out a job. Gives the reply, or None if the job's `respond` will get it later."""

    def receive(self, header: Any, arrays: Frames, right: Right, respond: Respond, now: float) -> None:
        """Reads one request and carries it out."""
        if job := self.accept(header, arrays, right, respond, now):
            self.perform(job, now)

    def accept(self, header: Any, arrays: Frames, right: Right, respond: Respond, now: float) -> Job | None:
        """Reads one request as it arrives. One that is malformed or forbidden is answered here, and gives None."""
        request = None
        try:
            request = parse(header, arrays)
            operation = OPERATIONS[type(request)]
            if right < operation.right:
                raise _forbidden(request, operation.right, right)
            if isinstance(request, ObserveMany):
                self._date(request, now)
        except Exception as error:
            request_id = envelope(header).id if request is None else request.id
            respond(self.failure(error, request_id, now))
            return None
        return Job(request, operation, header, arrays, respond)

    def perform(self, job: Job, now: float) -> bool:
        """Carries out a job and responds to it. Gives whether it was answered at once."""
        try:
            reply = self.dispatch(job, now)
            if reply is None:
                return False
        except TooLongForInterlude:  # This is no failure: the caller queues the job, and performs it again later.
            raise
        except Exception as error:
            reply = self.failure(error, job.request.id, now)
        job.respond(reply)
        return True

    def _date(self, batch: ObserveMany, now: float) -> None:
        """Turns a batch's age into a time on the daemon's clock, so that the producer's clock may be wrong.

        The age leaves out the time that the batch waited unread. The producer's own stamp includes that, so it is
        believed where it falls within the possible wait.
        """
        if batch.age is None:
            return
        latest = now - batch.age
        earliest = latest - self.unread_seconds
        if batch.time is None or not earliest <= batch.time <= latest:
            batch.time = latest
        batch.age = None

    def failure(self, error: Exception, request_id: int | None, now: float) -> bytes:
        """The reply for an error, which is also counted if it is a fault of the request's form or of the daemon."""
        if isinstance(error, BadRequest):
            self.engine.counters.malformed.add(1, now, cause=str(error)[:300])
        if isinstance(error, ConjugatedError):
            return failure(error, request_id)
        self.engine.counters.internal_errors.add(1, now, exc_info=error)
        if isinstance(error, MemoryError):
            return failure(OverLimit(cause_of(error)), request_id)
        return failure(ConjugatedError(f"the daemon failed on this request, and logged it: {error!r}"), request_id)


def _forbidden(request: Request, needed: Right, held: Right) -> Forbidden:
    name = request.__struct_config__.tag
    standing = f"has the {held.name.lower()} right" if held else "is revoked"
    return Forbidden(f"{name} needs the {needed.name.lower()} right, and this key {standing}")


class Service(Dispatcher):
    """What a daemon's sockets talk to. Beside requests, it takes observations that get no reply."""

    @property
    @abstractmethod
    def takes_pushes(self) -> bool:
        """Whether pushes may be read now. While they may not, they wait in their senders' queues."""

    @abstractmethod
    def take_unacknowledged(self, batch: ObserveMany, now: float) -> None:
        """Applies a batch that gets no reply. Nobody hears of a bad observation, so it is counted and logged."""

    @abstractmethod
    def may_exist(self, stream: str) -> bool:
        """False only if the stream is known not to exist."""

    def push(self, messages: list[bytes], now: float) -> None:
        """Applies messages from the push socket, as one batch."""
        dropped = self.engine.counters.pushes_dropped
        batch = parse_pushes(messages, lambda cause: dropped.add(1, now, cause=cause))
        self.take_unacknowledged(batch, now)

    def _count_losses(self, batch: ObserveMany, outcome: Receipt | Exception, now: float) -> None:
        """Counts and logs what was not applied of an unacknowledged batch."""
        counters = self.engine.counters
        if isinstance(outcome, Exception):
            counters.pushes_dropped.add(len(batch.stream), now, cause=repr(outcome), exc_info=outcome)
            return
        for group in outcome.refused:
            first = group.positions[0]
            cause = str(refusal(batch.stream[first], batch.values[first], group.reason))
            counters.pushes_refused.add(len(group.positions), now, cause=cause)
