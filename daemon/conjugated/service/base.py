"""What every request passes through, whether this daemon stands alone or is one of a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from conjugated_client.errors import BadRequest, ConjugatedError, Forbidden, refusal
from conjugated_client.messages import ObserveMany, Request
from conjugated_client.wire import Frames, Receipt

from .codec import envelope, failure, parse, parse_pushes
from .engine import OPERATIONS, Engine, Operation, Right

Respond = Callable[[bytes], None]


class Service(ABC):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        # How long a request may have waited unread, which is above zero just after the daemon was paused.
        self.unread_seconds = 0.0

    @abstractmethod
    def dispatch(
        self, request: Request, operation: Operation, header: Any, respond: Respond, now: float
    ) -> bytes | None:
        """The reply, or None if `respond` will get it later."""

    @property
    @abstractmethod
    def takes_pushes(self) -> bool:
        """While it does not, they wait in their senders' queues."""

    @abstractmethod
    def take_unacknowledged(self, batch: ObserveMany, now: float) -> None:
        """Nobody hears of a bad observation among these, so it is counted and logged."""

    @abstractmethod
    def may_exist(self, stream: str) -> bool: ...

    def receive(self, header: Any, arrays: Frames, right: Right, respond: Respond, now: float) -> bool:
        """Handles one request. Gives whether it was answered at once."""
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
            if (reply := self.dispatch(request, operation, header, respond, now)) is None:
                return False
        except Exception as error:
            reply = self._failure(error, envelope(header).id if request is None else request.id, now)
        respond(reply)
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

    def push(self, messages: list[bytes], now: float) -> None:
        dropped = self.engine.counters.pushes_dropped
        self.take_unacknowledged(parse_pushes(messages, lambda cause: dropped.add(1, now, cause=cause)), now)

    def _failure(self, error: Exception, request_id: int | None, now: float) -> bytes:
        if isinstance(error, BadRequest):
            self.engine.counters.malformed.add(1, now, cause=str(error)[:300])
        if not isinstance(error, ConjugatedError):
            self.engine.counters.internal_errors.add(1, now, exc_info=error)
            error = ConjugatedError(f"the daemon failed on this request, and logged it: {error!r}")
        return failure(error, request_id)

    def _count_losses(self, batch: ObserveMany, outcome: Receipt | Exception, now: float) -> None:
        names, values, counters = batch.stream, batch.values, self.engine.counters
        if isinstance(outcome, Exception):
            counters.pushes_dropped.add(len(names), now, cause=repr(outcome), exc_info=outcome)
            return
        for group in outcome.refused:
            first = group.positions[0]
            cause = str(refusal(names[first], values[first], group.reason))
            counters.pushes_refused.add(len(group.positions), now, cause=cause)
