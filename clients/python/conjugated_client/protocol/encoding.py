"""Requests to frames and back: one msgpack header, then a frame for each array."""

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
    """Names in UTF-8, each followed by NUL."""

    @classmethod
    def of(cls, names: Sequence[str]) -> "Joined":
        return cls(("\0".join(names) + "\0").encode()) if len(names) else cls()

    def names(self) -> list[str]:
        return self.decode().split("\0")[:-1]


class Sanitised(Joined):
    """Some of its names are not the caller's."""


def join(names: list[Any]) -> Joined:
    """An invalid name becomes the empty one, which the daemon refuses for its own observations alone."""
    try:
        joined = Joined.of(names)
        ends = len(joined) - np.count_nonzero(np.frombuffer(joined, np.uint8))
        if ends == len(names) and len(joined) <= len(names) * (limits.NAME_BYTES + 1):
            return joined
    except (TypeError, UnicodeEncodeError):
        pass
    return Sanitised.of([name if limits.is_name(name) else "" for name in names])


class Failure(msgspec.Struct):
    code: str
    message: str
    maybe_applied: bool = False


class Reply(msgspec.Struct, omit_defaults=True):
    ok: bool
    id: int | None = None
    result: msgspec.Raw = msgspec.Raw()
    error: Failure | None = None
    undefined: str | None = None  # Why a result that is one number is null.

    def failure(self) -> ConjugatedError | None:
        return None if self.error is None else from_wire(self.error.code, self.error.message)


class Refusals(msgspec.Struct):
    reason: str
    positions: list[int]


class Receipt(msgspec.Struct, omit_defaults=True):
    """The answer to a batch."""

    accepted: int
    refused: list[Refusals]
    late: int = 0  # Of those accepted, how many were already too old for their streams' windows.


def _plain(value: Any) -> Any:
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
    """A datetime as Unix seconds, or a timedelta as seconds; anything else unchanged."""
    if moment is None:
        return None
    if isinstance(moment, datetime):
        return moment.timestamp() if moment == moment else np.nan  # pandas' missing time is unequal to itself.
    if isinstance(moment, np.datetime64 | np.timedelta64 | np.ndarray) and moment.dtype.kind in "Mm":
        zero: Any = np.datetime64(0, "s") if moment.dtype.kind == "M" else np.timedelta64(0, "s")
        return (moment - zero) / np.timedelta64(1, "s")
    return moment.total_seconds() if isinstance(moment, timedelta) else moment


def encode(value: Any) -> bytes:
    try:
        return _encoder.encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Refused(f"the request cannot be sent: {error}") from None


def encode_header(request: Request, spare: int = 0) -> bytes:
    header = encode(request)
    if len(header) + spare > limits.HEADER_BYTES:
        raise OverLimit(f"the request takes {len(header)} bytes; the limit is {limits.HEADER_BYTES}")
    return header


def detach(request: Request) -> tuple[Request, Frames]:
    """Splits a request into what goes in the header and the frames that follow it."""
    arrays, frames = [], []
    for field in request.__struct_fields__:
        column = getattr(request, field) if _takes_frame(request, field) else None
        if isinstance(column, np.ndarray):
            kind = "bool" if column.dtype == bool else column.dtype.str[1:]
            arrays.append(Array(field, kind, column.shape[1] if column.ndim == 2 else 0))  # type: ignore[arg-type]
        elif isinstance(column, bytes):
            arrays.append(Array(field, "text" if isinstance(column, Joined) else "bytes"))
        else:
            continue
        frames.append(column)
    return msgspec.structs.replace(request, arrays=arrays, **{array.field: None for array in arrays}), frames


_FRAME_FIELDS = {"stream", "values", "codes", "weight", "at", "trials", "exposure", "features"}


def _takes_frame(request: Request, field: str) -> bool:
    return field in _FRAME_FIELDS if isinstance(request, ObserveMany) else field == "parcel"


def attach(request: Request, frames: Frames) -> None:
    """Puts the frames that followed a header into the fields that it names."""
    if len(frames) != len(request.arrays):
        raise BadRequest(f"the header announces {len(request.arrays)} arrays, but {len(frames)} frames follow")
    if sum(map(len, frames)) > limits.MESSAGE_BYTES:
        raise OverLimit(f"the message is over the limit of {limits.MESSAGE_BYTES} bytes")
    for array, frame in zip(request.arrays, frames, strict=True):
        if not _takes_frame(request, array.field) or getattr(request, array.field, 0) is not None:
            raise BadRequest(f"field {brief(array.field)} cannot come as a frame here")
        setattr(request, array.field, _read_frame(array, frame))


def _read_frame(array: Array, frame: Any) -> Any:
    if array.type in ("text", "bytes"):
        return Joined(frame) if array.type == "text" else bytes(frame)
    try:
        column = np.frombuffer(frame, "u1" if array.type == "bool" else "<" + array.type)
        if array.type == "bool":
            column = column != 0
        return np.require(column.reshape(-1, array.columns) if array.columns else column, requirements="A")
    except ValueError as error:
        raise BadRequest(f"the frame for {array.field!r} is no array of {array.type}: {error}") from None
