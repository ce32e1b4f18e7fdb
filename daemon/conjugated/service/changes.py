"""Applying one change exactly once. A daemon that stands alone and a cluster's replica both come through here.

A producer numbers its changes, and sends each one again until it is answered. The reply to each number is recorded
in the state, and so is stored in the same commit as the change itself. A number that comes again gets that reply, and
is not applied again. With each change the producer sends its *floor*, the lowest number that it has no answer to, so
that the replies below it can be dropped.
"""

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
    """Applies a change, and gives its reply. A repeat gets the first reply. `handle` replaces the usual handler.

    A `ConjugatedError` means that the request was not looked at. After any other exception, the state may hold
    part of the change, and must be rebuilt.
    """
    producers = engine.state.producers
    producer = request.producer
    sequence = request.sequence
    floor = request.floor
    if producer is None or sequence is None or floor is None:
        if (producer, sequence, floor) != (None, None, None):
            raise BadRequest("producer, sequence and floor go together")
        # A change without a number is applied as often as it arrives.
        reply = _reply_to(engine, request, now, handle)
    else:
        first_reply = producers.first_answer(producer, sequence, floor)
        if first_reply is not None:
            engine.counters.repeats += 1
            return first_reply
        reply = _reply_to(engine, request, now, handle)
        producers.record(Answer(producer, floor, sequence, reply))
    forgotten = producers.trim(engine.config.limits.producers, engine.streams.ceiling_bytes)
    if forgotten:
        engine.counters.producers_forgotten.add(forgotten, now, limit="limits.producers")
    return reply


def _reply_to(engine: Engine, request: Change, now: float, handle: Callable[..., Any] | None) -> bytes:
    """Runs the handler. A refusal is a reply like any other, provided that it left the state as it was."""
    edits_before = engine.state.edits
    try:
        handler = handle or OPERATIONS[type(request)].handle
        result = handler(engine, request, now)
        # A handler returns its refusal, in place of raising it, to vouch for what it has done to the state.
        if isinstance(result, ConjugatedError):
            return failure(result, request.id)
        return success(result, request.id)
    except ConjugatedError as error:
        if engine.state.edits != edits_before:
            raise Unfinished(str(error)) from error
        if isinstance(error, BadRequest):
            engine.counters.malformed.add(1, now, cause=str(error)[:300])
        return failure(error, request.id)


def refuse_for_good(engine: Engine, request: Change, cause: str, now: float) -> bytes:
    """Gives up on a change that keeps failing. The refusal is stored, so a repeat is not even tried."""

    def refuse(*_: object) -> Receipt | Refused:
        if type(request) is not ObserveMany or not hasattr(request.values, "__len__"):
            error_type = OverLimit if "limits." in cause else Refused  # By whether the cause names such a setting.
            return error_type(f"nothing of this change was applied: {cause}")
        # As a receipt, since the other partitions of a cluster may have taken their parts of the batch.
        every_position = list(range(len(request.values)))
        receipt = Receipt(0, [Refusals(f"was not changed: {cause}", every_position)])
        engine.counters.count(receipt, now)
        return receipt

    return apply_once(engine, request, now, refuse)


def cause_of(error: BaseException) -> str:
    """What to tell the sender of a request that failed twice."""
    if isinstance(error, MemoryError):
        return "the daemon ran out of memory for this request; its limits.megabytes may be more than it can get"
    return f"the daemon failed on this request twice, and logged it ({error!r:.200})"
