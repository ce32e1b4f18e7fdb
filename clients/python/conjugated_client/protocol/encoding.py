"""Requests to frames and back, and the form of replies.

A request is one MessagePack header, and then a frame for each array. `detach` moves a request's arrays out into
frames, which hold their raw bytes, and `attach` puts them back. docs/protocol.md describes the format.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from . import limits
from .errors import BadRequest, ConjugatedError, OverLimit, Refused, brief, from_wire
from .messages import Array, ObserveMany, Request

Frames = list[Any]


class Joined(bytes):
    """Names in UTF-8, each followed by NUL. One block of bytes is far cheaper to handle than a string for each."""

    @classmethod
    def of(cls, names: Sequence[str]) -> "Joined":
        if len(names) == 0:
            return cls()
        return cls(("\0".join(names) + "\0").encode())

    def names(self) -> list[str]:
        return self.decode().split("\0")[:-1]


class Sanitised(Joined):
    """Joined names, of which the invalid ones were replaced by the empty name."""


def join(names: list[Any]) -> Joined:
    """Join names. An invalid one becomes the empty name, so that the daemon refuses its observations alone."""
    # The whole is checked at once, and each name only if that fails. The daemon checks each one's length anyway.
    try:
        joined = Joined.of(names)
        nul_count = len(joined) - np.count_nonzero(np.frombuffer(joined, np.uint8))
        if nul_count == len(names) and len(joined) <= len(names) * (limits.NAME_BYTES + 1):
            return joined
    except (TypeError, UnicodeEncodeError):
        pass
    return Sanitised.of([name if limits.is_name(name) else "" for name in names])


# The error in a reply. A docstring here would become part of the daemon's OpenAPI description.
class Failure(msgspec.Struct):
    code: str
    message: str
    maybe_applied: bool = False  # Despite the error, some or all of the change may have been made.


class Reply(msgspec.Struct, omit_defaults=True):
    """The answer to a request. Its result stays encoded, because only the caller knows its type."""

    ok: bool
    id: int | None = None
    result: msgspec.Raw = msgspec.Raw()
    error: Failure | None = None
    undefined: str | None = None  # Why a result that is one number is null.

    def failure(self) -> ConjugatedError | None:
        """Return the reply's error as an exception, if it has one."""
        return None if self.error is None else from_wire(self.error.code, self.error.message)


class Refusals(msgspec.Struct):
    """The observations of a batch that were refused for one reason."""

    reason: str
    positions: list[int]


class Receipt(msgspec.Struct, omit_defaults=True):
    """The answer to a batch."""

    accepted: int
    refused: list[Refusals]
    late: int = 0  # Of those accepted, how many were already too old for their streams' windows.


def _plain(value: Any) -> Any:
    """Convert what MessagePack has no type for, such as NumPy's numbers and arrays."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Real):
        return float(value)
    raise TypeError(f"{brief(value)} is not a number, text, list or map")


_encoder = msgspec.msgpack.Encoder(enc_hook=_plain, decimal_format="number")
decode_reply = msgspec.msgpack.Decoder(Reply).decode


def seconds(moment: Any) -> Any:
    """Convert a datetime to Unix seconds, or a timedelta to seconds. Anything else stays as it is."""
    if moment is None:  # The usual case, which is spared the checks below.
        return None
    if isinstance(moment, datetime):
        is_missing = moment != moment  # pandas' missing time is unequal to itself.
        return np.nan if is_missing else moment.timestamp()
    if isinstance(moment, np.datetime64 | np.timedelta64 | np.ndarray) and moment.dtype.kind in "Mm":
        zero: Any = np.datetime64(0, "s") if moment.dtype.kind == "M" else np.timedelta64(0, "s")
        return (moment - zero) / np.timedelta64(1, "s")
    if isinstance(moment, timedelta):
        return moment.total_seconds()
    return moment


def encode(value: Any) -> bytes:
    """Encode a value as MessagePack, or raise `Refused`."""
    try:
        return _encoder.encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Refused(f"the request cannot be sent: {error}") from None


def encode_header(request: Request, spare: int = 0) -> bytes:
    """Encode a request, or raise `OverLimit` unless it leaves `spare` bytes for fields that are set later."""
    header = encode(request)
    if len(header) + spare > limits.HEADER_BYTES:
        raise OverLimit(f"the request takes {len(header)} bytes; the limit is {limits.HEADER_BYTES}")
    return header


def detach(request: Request) -> tuple[Request, Frames]:
    """Split a request into what goes in the header and the frames that follow it."""
    arrays = []
    frames = []
    for field in request.__struct_fields__:
        if not _takes_frame(request, field):
            continue
        column = getattr(request, field)
        if isinstance(column, np.ndarray | bytes):
            arrays.append(_describe_frame(field, column))
            frames.append(column)
    emptied_fields = {array.field: None for array in arrays}
    return msgspec.structs.replace(request, arrays=arrays, **emptied_fields), frames


def _describe_frame(field: str, column: Any) -> Array:
    if isinstance(column, Joined):
        return Array(field, "text")
    if isinstance(column, bytes):
        return Array(field, "bytes")
    item_type: Any = "bool" if column.dtype == bool else column.dtype.str[1:]  # Such as "f8", without the byte order.
    width = column.shape[1] if column.ndim == 2 else 0
    return Array(field, item_type, width)


_BATCH_COLUMNS = {"stream", "values", "codes", "weight", "at", "trials", "exposure", "features"}


def _takes_frame(request: Request, field: str) -> bool:
    if isinstance(request, ObserveMany):
        return field in _BATCH_COLUMNS
    return field == "parcel"  # The stream batch of a `load` request.


def attach(request: Request, frames: Frames) -> None:
    """Put the frames that followed a header into the fields that it names."""
    if len(frames) != len(request.arrays):
        raise BadRequest(f"the header announces {len(request.arrays)} arrays, but {len(frames)} frames follow")
    if sum(map(len, frames)) > limits.MESSAGE_BYTES:
        raise OverLimit(f"the message is over the limit of {limits.MESSAGE_BYTES} bytes")
    for array, frame in zip(request.arrays, frames, strict=True):
        is_vacant = hasattr(request, array.field) and getattr(request, array.field) is None
        if not (_takes_frame(request, array.field) and is_vacant):
            raise BadRequest(f"field {brief(array.field)} cannot come as a frame here")
        setattr(request, array.field, _read_frame(array, frame))


def _read_frame(array: Array, frame: Any) -> Any:
    if array.type == "text":
        return Joined(frame)
    if array.type == "bytes":
        return bytes(frame)
    try:
        column = np.frombuffer(frame, "u1" if array.type == "bool" else "<" + array.type)
        if array.type == "bool":
            column = column != 0  # A sender may use any byte but 0 for true.
        if array.columns:
            column = column.reshape(-1, array.columns)
        return np.require(column, requirements=["ALIGNED"])  # A frame can start at any address.
    except ValueError as error:
        raise BadRequest(f"the frame for {array.field!r} is no array of {array.type}: {error}") from None
