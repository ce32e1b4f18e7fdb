"""Requests in, replies and commits out, without I/O: the sockets and the simulation both drive this."""

import functools
import itertools
import logging
import operator
from collections.abc import Callable
from typing import Any

import msgspec

from conjugated_client import limits
from conjugated_client.errors import (
    BadRequest,
    ConjugatedError,
    Forbidden,
    Interrupted,
    OverLimit,
    Unavailable,
    brief,
    refusal,
)
from conjugated_client.messages import PROTOCOL_VERSION, Change, ObserveMany, Request
from conjugated_client.results import Alert
from conjugated_client.wire import Frames, Receipt, attach

from ..logs import log
from ..models.figures import Undefined
from ..storage.producers import Answer
from ..storage.state import Commit
from . import operations
from .engine import OPERATIONS, Engine, Later, Operation, Right

Respond = Callable[[bytes], None]
MOST_HELD_REPLIES = 10_000
MOST_SLOW_REQUESTS = 24
PUSH_BYTES = 1 << 16

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(functools.reduce(operator.or_, OPERATIONS)).decode
_NAMES = sorted(str(message.__struct_config__.tag) for message in OPERATIONS)
_MALFORMED = (msgspec.DecodeError, RecursionError, UnicodeDecodeError, TypeError, ValueError, OverflowError)


_decode_push = msgspec.msgpack.Decoder(tuple[Any, Any]).decode


def _within_limit(push: bytes) -> bytes:
    if len(push) > PUSH_BYTES:
        raise ValueError(f"the limit is {PUSH_BYTES} bytes")
    return push


class _Envelope(msgspec.Struct):
    op: Any = None
    id: int | None = None


def success(result: Any, request_id: int | None) -> bytes:
    fields = {"ok": True, "result": result}
    if type(result) is Undefined:
        fields |= {"result": None, "undefined": result.reason}
    if request_id is not None:
        fields["id"] = request_id
    reply = _encode(fields)
    if len(reply) > limits.REPLY_BYTES:
        raise OverLimit(f"the reply would take {len(reply)} bytes; the limit is {limits.REPLY_BYTES}")
    return reply


def failure(error: ConjugatedError, request_id: int | None) -> bytes:
    partly = {"maybe_applied": True} if isinstance(error, Interrupted) else {}
    reply = {"ok": False, "error": {"code": error.code, "message": str(error)[:2000], **partly}}
    return _encode(reply if request_id is None else {**reply, "id": request_id})


class Service:
    def __init__(self, engine: Engine, run_slowly: Callable[[Callable[[], bytes], Respond], None]) -> None:
        """`run_slowly` computes a reply on another thread, and responds with it on this one."""
        self.engine = engine
        self.commit: Commit | None = None  # Being written, or failed and to be written again.
        self._run_slowly = run_slowly
        self._slow_requests = 0
        self._held: list[tuple[Respond, bytes]] = []  # Replies that wait for the next commit.
        self._committing: list[tuple[Respond, bytes]] = []
        self._announcing: list[Alert] = []

    @property
    def owes_replies(self) -> bool:
        return bool(self._held)

    @property
    def takes_pushes(self) -> bool:
        """While it does not, they wait in their senders' queues."""
        return not self.engine.storage_failure

    @property
    def under_way(self) -> bool:
        """Whether changes are out of its hands, and not yet stored."""
        return False

    def receive(self, header: Any, arrays: Frames, right: Right, respond: Respond, now: float) -> bool:
        """Handles one request. Gives whether it was answered at once."""
        request = None
        try:
            request = self._parse(header, arrays)
            operation = OPERATIONS[type(request)]
            if right < operation.right:
                held = f"has the {right.name.lower()} right" if right else "is revoked"
                name = request.__struct_config__.tag
                raise Forbidden(f"{name} needs the {operation.right.name.lower()} right, and this key {held}")
            if (reply := self.dispatch(request, operation, header, respond, now)) is None:
                return False
        except Exception as error:
            reply = self._failure(error, _envelope(header).id if request is None else request.id, now)
        respond(reply)
        return True

    def dispatch(
        self, request: Request, operation: Operation, header: Any, respond: Respond, now: float
    ) -> bytes | None:
        """The reply, or None if `respond` will get it later."""
        if isinstance(request, Change):
            self._held.append((respond, self._change(request, now)))
            return None
        if operation.slow:
            self._check_not_busy()
        result = operation.handle(self.engine, request, now)
        if type(result) is Later:
            self._defer(result, request.id, respond, now)
            return None
        return success(result, request.id)

    def apply_logged(self, header: bytes, arrays: Frames, now: float) -> bytes:
        """A change that a cluster's log holds already, so that its reply need not wait."""
        try:
            request = self._parse(header, arrays)
            assert isinstance(request, Change)
            return self._change(request, now)
        except Exception as error:
            return self._failure(error, None, now)

    def _parse(self, header: Any, arrays: Frames) -> Request:
        if len(header) > limits.HEADER_BYTES:
            raise OverLimit(f"the header takes {len(header)} bytes; the limit is {limits.HEADER_BYTES}")
        try:
            request: Request = _decode(header)
        except _MALFORMED as error:
            op = _envelope(header).op
            if op is not None and op not in _NAMES:
                raise BadRequest(f"op must be one of {', '.join(_NAMES)}; got {brief(op)}") from None
            raise BadRequest(f"the request is not a valid msgpack map with an op and its fields: {error}") from None
        if request.version != PROTOCOL_VERSION:
            raise BadRequest(f"this daemon speaks version {PROTOCOL_VERSION} of the protocol, not {request.version}")
        if arrays or request.arrays:
            attach(request, arrays)
        return request

    def _change(self, request: Change, now: float) -> bytes:
        """The reply to hold back until the commit. Raises if the request was not looked at."""
        engine, producers = self.engine, self.engine.state.producers
        if engine.storage_failure:
            raise Unavailable(f"nothing can be stored: {engine.storage_failure}")
        if len(self._held) >= MOST_HELD_REPLIES:
            raise Unavailable(f"{MOST_HELD_REPLIES} requests already wait for the disk")
        producer, sequence, floor = request.producer, request.sequence, request.floor
        if producer is None or sequence is None or floor is None:
            if (producer, sequence, floor) != (None, None, None):
                raise BadRequest("producer, sequence and floor go together")
            reply = self._apply(request, now)
        elif (first := producers.first_answer(producer, sequence, floor)) is not None:
            engine.counters.repeats += 1
            return first
        else:
            reply = self._apply(request, now)
            producers.record(Answer(producer, floor, sequence, reply))
        if forgotten := producers.trim(engine.config.limits.producers):
            engine.counters.producers_forgotten.add(forgotten, now, limit="limits.producers")
        return reply

    def _apply(self, request: Change, now: float) -> bytes:
        try:
            return success(OPERATIONS[type(request)].handle(self.engine, request, now), request.id)
        except Exception as error:
            return self._failure(error, request.id, now)

    def _check_not_busy(self) -> None:
        if self._slow_requests >= MOST_SLOW_REQUESTS:
            raise Unavailable(f"{MOST_SLOW_REQUESTS} slow requests are already under way")

    def _defer(self, later: Later, request_id: int | None, respond: Respond, now: float) -> None:
        def compute() -> bytes:
            try:
                return success(later.compute(), request_id)
            except Exception as error:
                return self._failure(error, request_id, now)

        def finish(reply: bytes) -> None:
            self._slow_requests -= 1
            respond(reply)

        self._check_not_busy()
        self._slow_requests += 1
        self._run_slowly(compute, finish)

    def _failure(self, error: Exception, request_id: int | None, now: float) -> bytes:
        if isinstance(error, BadRequest):
            self.engine.counters.malformed.add(1, now, cause=str(error)[:300])
        if not isinstance(error, ConjugatedError):
            self.engine.counters.internal_errors.add(1, now, exc_info=error)
            error = ConjugatedError(f"the daemon failed on this request, and logged it: {error!r}")
        return failure(error, request_id)

    def push(self, messages: list[bytes], now: float) -> None:
        """Applies unacknowledged observations. Nobody hears of a bad one, so it is counted and logged."""
        items: list[Any] = []
        waiting = map(
            _decode_push, messages if max(map(len, messages), default=0) <= PUSH_BYTES else map(_within_limit, messages)
        )
        while True:  # After a bad one, it goes on with the next.
            try:
                items.extend(itertools.chain.from_iterable(waiting))
                break
            except _MALFORMED as error:
                self.engine.counters.pushes_dropped.add(1, now, cause=f"a push is one msgpack [stream, value]: {error}")
        self.take_unacknowledged(ObserveMany(items[0::2], items[1::2]), now)

    def take_unacknowledged(self, batch: ObserveMany, now: float) -> None:
        try:
            if batch.stream:
                self._count_losses(batch, operations.observing.observe_many(self.engine, batch, now), now)
        except Exception as error:
            self._count_losses(batch, error, now)

    def _count_losses(self, batch: ObserveMany, outcome: Receipt | Exception, now: float) -> None:
        names, values, counters = batch.stream, batch.values, self.engine.counters
        if isinstance(outcome, Exception):
            counters.pushes_dropped.add(len(names), now, cause=repr(outcome), exc_info=outcome)
            return
        for group in outcome.refused:
            first = group.positions[0]
            counters.pushes_refused.add(
                len(group.positions), now, cause=str(refusal(names[first], values[first], group.reason))
            )

    # Commits

    def begin_commit(self, now: float) -> Commit | None:
        """All that changed, to be written and then reported. None while one is under way, or if nothing did."""
        if self.commit is not None:
            return None
        self._committing, self._held = self._held, []
        self._announcing = [record.event for record in self.engine.state.alerts.records]
        if self.engine.state.has_changes:
            self.commit = self.engine.state.take_commit(now)
        else:
            self._release()
        return self.commit

    def commit_succeeded(self) -> None:
        assert self.commit is not None
        engine = self.engine
        engine.counters.commits += 1
        engine.counters.snapshots += self.commit.snapshot
        if engine.storage_failure:
            log(logging.INFO, "storage_recovered")
        engine.announcements += self._announcing
        self.commit = engine.storage_failure = None
        self._release()

    def commit_failed(self, cause: str, now: float) -> None:
        """Until the same commit succeeds, its replies stay held and no change is applied."""
        self.engine.storage_failure = cause
        self.engine.counters.commit_failures.add(
            1, now, cause=cause, effect="nothing is acknowledged until it succeeds"
        )

    def _release(self) -> None:
        replies, self._committing = self._committing, []
        for respond, reply in replies:
            respond(reply)


def _envelope(header: Any) -> _Envelope:
    """What can still be read of a malformed request."""
    try:
        return msgspec.msgpack.decode(header, type=_Envelope) if len(header) <= limits.HEADER_BYTES else _Envelope()
    except _MALFORMED:
        return _Envelope()
