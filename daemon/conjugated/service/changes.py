"""Applying one change exactly once. A daemon that stands alone and a cluster's replica both come through here."""

from collections.abc import Callable
from typing import Any

from conjugated_client.protocol.encoding import Receipt, Refusals
from conjugated_client.protocol.errors import BadRequest, ConjugatedError, OverLimit, Refused
from conjugated_client.protocol.messages import Change, ObserveMany

from ..storage.producers import Answer
from .codec import failure, success
from .engine import OPERATIONS, Engine


class Unfinished(Exception):
    """A change was refused after it had begun, which is a fault: part of it may be in the state."""


def apply_once(engine: Engine, request: Change, now: float, handle: Callable[..., Any] | None = None) -> bytes:
    """Gives the reply, which for a repeat is the first one. `handle` replaces the operation's own handler.

    A `ConjugatedError` means that the request was not looked at. After any other exception, the state may hold
    part of the change, and must be rebuilt.
    """
    producers = engine.state.producers
    producer, sequence, floor = request.producer, request.sequence, request.floor
    if producer is None or sequence is None or floor is None:
        if (producer, sequence, floor) != (None, None, None):
            raise BadRequest("producer, sequence and floor go together")
        reply = _reply_to(engine, request, now, handle)
    elif (first := producers.first_answer(producer, sequence, floor)) is not None:
        engine.counters.repeats += 1
        return first
    else:
        reply = _reply_to(engine, request, now, handle)
        producers.record(Answer(producer, floor, sequence, reply))
    if forgotten := producers.trim(engine.config.limits.producers, engine.streams.ceiling_bytes):
        engine.counters.producers_forgotten.add(forgotten, now, limit="limits.producers")
    return reply


def _reply_to(engine: Engine, request: Change, now: float, handle: Callable[..., Any] | None) -> bytes:
    edits = engine.state.edits
    try:
        result = (handle or OPERATIONS[type(request)].handle)(engine, request, now)
        # A handler returns its refusal, in place of raising it, to vouch for what it has done to the state.
        return failure(result, request.id) if isinstance(result, ConjugatedError) else success(result, request.id)
    except ConjugatedError as error:
        if engine.state.edits != edits:
            raise Unfinished(str(error)) from error
        if isinstance(error, BadRequest):
            engine.counters.malformed.add(1, now, cause=str(error)[:300])
        return failure(error, request.id)


def refuse_for_good(engine: Engine, request: Change, cause: str, now: float) -> bytes:
    """Gives up on a change that keeps failing. The refusal is stored, so a repeat is not even tried."""

    def refuse(*_: object) -> Receipt | Refused:
        if type(request) is not ObserveMany or not hasattr(request.values, "__len__"):
            error = OverLimit if "limits." in cause else Refused
            return error(f"nothing of this change was applied: {cause}")
        # As a receipt, since the other partitions of a cluster may have taken their parts of the batch.
        receipt = Receipt(0, [Refusals(f"was not changed: {cause}", list(range(len(request.values))))])
        engine.counters.count(receipt, now)
        return receipt

    return apply_once(engine, request, now, refuse)


def cause_of(error: BaseException) -> str:
    """What to tell the sender of a request that failed twice."""
    if isinstance(error, MemoryError):
        return "the daemon ran out of memory for this request; its limits.megabytes may be more than it can get"
    return f"the daemon failed on this request twice, and logged it ({error!r:.200})"
