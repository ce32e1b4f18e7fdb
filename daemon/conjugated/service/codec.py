"""From bytes to requests, and from results to bytes.

A request is a msgpack map, the *header*, which may be followed by frames that hold arrays. A push is one msgpack
pair of a stream and a value, and gets no reply. docs/protocol.md describes both.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import msgspec

from conjugated_client.protocol import limits
from conjugated_client.protocol.encoding import Frames, attach
from conjugated_client.protocol.errors import BadRequest, ConjugatedError, Interrupted, OverLimit, brief
from conjugated_client.protocol.messages import PROTOCOL_VERSION, ObserveMany, Request

from ..distributions.undefined import Undefined
from .operations import OPERATIONS

PUSH_BYTES = 1 << 16  # The largest push.
_LONGEST_MESSAGE = 2000  # Characters of an error's message, which may quote what the sender sent.

# These are built once, since building a decoder takes far longer than using it.
_encode = msgspec.msgpack.Encoder().encode
# Given the union of all request types, msgspec picks one by the `op` field and checks its fields in the same pass.
_decode = msgspec.msgpack.Decoder(functools.reduce(operator.or_, OPERATIONS)).decode
_decode_push = msgspec.msgpack.Decoder(tuple[Any, Any]).decode
_NAMES = sorted(str(message.__struct_config__.tag) for message in OPERATIONS)
# All that decoding arbitrary bytes can raise.
_MALFORMED = (msgspec.DecodeError, RecursionError, UnicodeDecodeError, TypeError, ValueError, OverflowError)


class Envelope(msgspec.Struct):
    """The two fields that an error's reply needs from a request."""

    op: Any = None
    id: int | None = None


def envelope(header: Any) -> Envelope:
    """What can still be read of a malformed request."""
    try:
        if len(header) > limits.HEADER_BYTES:
            return Envelope()
        return msgspec.msgpack.decode(header, type=Envelope)
    except _MALFORMED:
        return Envelope()


def parse(header: Any, arrays: Frames) -> Request:
    """Decodes a request and attaches its arrays. Raises `BadRequest` or `OverLimit` if it cannot be used."""
    if len(header) > limits.HEADER_BYTES:
        raise OverLimit(f"the header takes {len(header)} bytes; the limit is {limits.HEADER_BYTES}")
    try:
        request: Request = _decode(header)
    except _MALFORMED as error:
        op = envelope(header).op
        if op is not None and op not in _NAMES:
            raise BadRequest(f"op must be one of {', '.join(_NAMES)}; got {brief(op)}") from None
        raise BadRequest(f"the request is not a valid msgpack map with an op and its fields: {error}") from None
    if request.version != PROTOCOL_VERSION:
        raise BadRequest(f"this daemon speaks version {PROTOCOL_VERSION} of the protocol, not {request.version}")
    if arrays or request.arrays:
        attach(request, arrays)
    return request


def _decode_within_limit(push: bytes) -> tuple[Any, Any]:
    if len(push) > PUSH_BYTES:
        raise ValueError(f"the limit is {PUSH_BYTES} bytes")
    return _decode_push(push)


def parse_pushes(pushes: list[bytes], drop: Callable[[str], None]) -> ObserveMany:
    """Joins pushes into one batch. `drop` is called with the cause for each one that is malformed.

    For speed, no Python code runs for each push: `map`, `chain` and `extend` all loop in C. When a push fails to
    decode, `extend` keeps what it has appended and the iterator has moved on, so the next round resumes after it.
    """
    items: list[Any] = []  # Streams and values, alternating.
    all_fit = max(map(len, pushes), default=0) <= PUSH_BYTES
    pairs = map(_decode_push if all_fit else _decode_within_limit, pushes)
    while True:
        try:
            items.extend(itertools.chain.from_iterable(pairs))
            return ObserveMany(items[0::2], items[1::2])
        except _MALFORMED as error:
            drop(f"a push is one msgpack [stream, value]: {error}")


def success(result: Any, request_id: int | None) -> bytes:
    """The reply that carries a result. An undefined result is sent as nil, with its reason beside it."""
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
    """The reply that carries an error."""
    details: dict[str, Any] = {"code": error.code, "message": str(error)[:_LONGEST_MESSAGE]}
    if isinstance(error, Interrupted):
        details["maybe_applied"] = True
    fields: dict[str, Any] = {"ok": False, "error": details}
    if request_id is not None:
        fields["id"] = request_id
    return _encode(fields)
