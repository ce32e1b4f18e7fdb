"""Parcels as bytes, and the checks on those that come from outside."""

import functools
from typing import Any

import msgspec
import numpy as np

from conjugated_client.errors import BadRequest, Refused, brief
from conjugated_client.limits import NAME_RULE, is_name
from conjugated_client.messages import Settings

from ..models.coding import sequence
from ..models.statistic import COUNT
from .kinds import Kind
from .memory import TIME
from .parcels import Parcel
from .texts import Texts


class _Packed(msgspec.Struct, array_like=True):
    settings: msgspec.Raw
    names: bytes
    owners: bytes
    rows: bytes
    labels: bytes


def pack(parcel: Parcel) -> bytes:
    settings = msgspec.Raw(msgspec.msgpack.encode(parcel.kind.settings))
    arrays = parcel.owners.tobytes(), parcel.rows.tobytes()
    return msgspec.msgpack.encode(
        _Packed(settings, bytes(parcel.names.joined()), *arrays, bytes(parcel.labels.joined()))
    )


@functools.lru_cache(maxsize=256)
def _kind(settings: bytes) -> Kind:
    return Kind(msgspec.msgpack.decode(settings, type=Settings))


def unpack_trusted(content: bytes) -> Parcel:
    packed = msgspec.msgpack.decode(content, type=_Packed)
    kind, owners = _kind(bytes(packed.settings)), np.frombuffer(packed.owners, np.uint32).copy()
    rows = np.frombuffer(packed.rows).reshape(owners.size, kind.memory.row_width).copy()
    return Parcel(kind, Texts.split(packed.names), owners, rows, Texts.split(packed.labels))


def unpack(content: Any) -> Parcel:
    """Checks everything, since kernels trust what is in a table."""
    try:
        parcel = unpack_trusted(content)
        kind, owners, names, labels = parcel.kind, parcel.owners, parcel.names.tolist(), parcel.labels.tolist()
    except (msgspec.DecodeError, RecursionError, TypeError, ValueError) as error:
        raise BadRequest(f"the parcel is malformed: {error}") from None
    if invalid := [text for text in (*names, *labels) if not is_name(text)]:
        raise Refused(f"names and labels are {NAME_RULE}; got {brief(invalid[0])}")
    if kind.model.labelled:
        in_order = (np.diff(owners.astype(np.int64)) >= 0).all() and (owners < len(names)).all()
        fits = in_order and len(labels) == owners.size == len(set(zip(owners.tolist(), labels, strict=False)))
    else:
        fits = not labels and np.array_equal(owners, sequence(len(names)))
    if not names or len(set(names)) != len(names) or not fits:
        raise BadRequest("the parcel's names, labels and rows do not fit together")
    check_possible(parcel)
    return parcel


def check_possible(parcel: Parcel) -> None:
    kind = parcel.kind
    cells = kind.memory.cells(parcel.rows)
    possible = kind.model.statistic.possible(cells)
    if kind.memory.forgets:
        possible &= (np.abs(cells[:, TIME]) <= 1e11) | (cells[:, COUNT] == 0)
    if not possible.all():
        name = parcel.names.text(parcel.owners[np.argmin(possible) // kind.memory.panes])
        raise Refused(f"the statistics given for stream {brief(name)} cannot come from any observations")
    if strangers := kind.settings.categories and set(parcel.labels.tolist()) - set(kind.settings.categories):
        raise Refused(f"label {brief(min(strangers))} is not among the stream's categories")
