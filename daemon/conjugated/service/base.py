"""What every request passes through, whether this daemon stands alone or is one of a cluster."""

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


class Job(NamedTuple):
    """A request that has been read, and that its sender may make."""

    request: Request
    operation: Operation
    header: Any
    arrays: Frames
    respond: Respond

    @property
    def size(self) -> int:
        """About how many bytes it takes while it waits. A header's items grow as they become objects."""
        return 8 * len(self.header) + sum(map(len, self.arrays))

    @property
    def is_abandoned(self) -> bool:
        return bool(getattr(self.respond, "abandoned", False))

    def check_is_wanted(self) -> None:
        if self.is_abandoned:
            raise Unavailable("the caller's connection closed while this request waited")


class Dispatcher(ABC):
    """From a request's bytes to its reply's."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        # How long a request may have waited unread, which is above zero just after the daemon was paused.
        self.unread_seconds = 0.0

    @abstractmethod
    def dispatch(self, job: Job, now: float) -> bytes | None:
        """The reply, or None if `respond` will get it later."""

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
                held = f"has the {right.name.lower()} right" if right else "is revoked"
                name = request.__struct_config__.tag
                raise Forbidden(f"{name} needs the {operation.right.name.lower()} right, and this key {held}")
            if isinstance(request, ObserveMany):
                self._date(request, now)
        except Exception as error:
            respond(self.failure(error, envelope(header).id if request is None else request.id, now))
            return None
        return Job(request, operation, header, arrays, respond)

    def perform(self, job: Job, now: float) -> bool:
        """Gives whether the request was answered at once."""
        try:
            if (reply := self.dispatch(job, now)) is None:
                return False
        except TooLongForInterlude:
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
        if batch.time is None or not latest - self.unread_seconds <= batch.time <= latest:
            batch.time = latest
        batch.age = None

    def failure(self, error: Exception, request_id: int | None, now: float) -> bytes:
        """The reply for an error, which is also counted if it is a fault of the request's form or of the daemon."""
        if isinstance(error, BadRequest):
            self.engine.counters.malformed.add(1, now, cause=str(error)[:300])
        if not isinstance(error, ConjugatedError):
            self.engine.counters.internal_errors.add(1, now, exc_info=error)
            described = ConjugatedError(f"the daemon failed on this request, and logged it: {error!r}")
            error = OverLimit(cause_of(error)) if isinstance(error, MemoryError) else described
        return failure(error, request_id)


class Service(Dispatcher):
    """What a daemon's sockets talk to. Beside requests, it takes observations that get no reply."""

    @property
    @abstractmethod
    def takes_pushes(self) -> bool:
        """While it does not, they wait in their senders' queues."""

    @abstractmethod
    def take_unacknowledged(self, batch: ObserveMany, now: float) -> None:
        """Nobody hears of a bad observation among these, so it is counted and logged."""

    @abstractmethod
    def may_exist(self, stream: str) -> bool: ...

    def push(self, messages: list[bytes], now: float) -> None:
        dropped = self.engine.counters.pushes_dropped
        self.take_unacknowledged(parse_pushes(messages, lambda cause: dropped.add(1, now, cause=cause)), now)

    def _count_losses(self, batch: ObserveMany, outcome: Receipt | Exception, now: float) -> None:
        names, values, counters = batch.stream, batch.values, self.engine.counters
        if isinstance(outcome, Exception):
            counters.pushes_dropped.add(len(names), now, cause=repr(outcome), exc_info=outcome)
            return
        for group in outcome.refused:
            first = group.positions[0]
            cause = str(refusal(names[first], values[first], group.reason))
            counters.pushes_refused.add(len(group.positions), now, cause=cause)
