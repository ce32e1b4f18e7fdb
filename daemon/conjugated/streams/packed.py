"""Parcels as bytes, and the checks on those that come from outside."""

import functools
from typing import Any

import msgspec
import numpy as np

from conjugated_client.protocol.errors import BadRequest, Refused, brief
from conjugated_client.protocol.limits import NAME_RULE, is_name
from conjugated_client.protocol.messages import Settings

from ..compiled.codes import sequence
from ..statistics.base import COUNT
from .records import raw
from .retention import PANES, TIME
from .rings import panes_in_rings
from .specs import Kind
from .stream_batches import Parcel
from .texts import Texts


class _Packed(msgspec.Struct, array_like=True):
    settings: msgspec.Raw
    names: bytes
    owners: bytes
    rows: bytes
    labels: bytes
    pane_series: bytes | None = None  # Format 1 had none, since it kept a window's panes in one row.


def pack(parcel: Parcel) -> bytes:
    settings = msgspec.Raw(msgspec.msgpack.encode(parcel.kind.settings))
    names, labels = bytes(parcel.names.joined()), bytes(parcel.labels.joined())
    pane_series = None if parcel.pane_series is None else raw(parcel.pane_series)
    return msgspec.msgpack.encode(_Packed(settings, names, raw(parcel.owners), raw(parcel.rows), labels, pane_series))


@functools.lru_cache(maxsize=256)
def _kind(settings: bytes) -> Kind:
    return Kind(msgspec.msgpack.decode(settings, type=Settings))


def unpack_trusted(content: bytes) -> Parcel:
    packed = msgspec.msgpack.decode(content, type=_Packed)
    kind, owners = _kind(bytes(packed.settings)), np.frombuffer(packed.owners, np.uint32).copy()
    numbers, width = np.frombuffer(packed.rows).copy(), kind.memory.cell_width
    if not kind.memory.has_panes:
        rows, pane_series = numbers.reshape(owners.size, width), None
    elif packed.pane_series is None:
        rows, pane_series = panes_in_rings(numbers.reshape(owners.size, PANES * width))
    else:
        pane_series = np.frombuffer(packed.pane_series, np.uint32).copy()
        rows = numbers.reshape(pane_series.size, width)
    return Parcel(kind, Texts.split(packed.names), owners, rows, Texts.split(packed.labels), pane_series)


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
    series = parcel.series.astype(np.int64)
    fits = fits and (np.diff(series) >= 0).all() and (series < owners.size).all()
    if not names or len(set(names)) != len(names) or not fits:
        raise BadRequest("the parcel's names, labels and rows do not fit together")
    check_possible(parcel)
    return parcel


def check_possible(parcel: Parcel) -> None:
    kind, cells = parcel.kind, parcel.rows
    possible = kind.model.statistic.possible(cells)
    if kind.memory.forgets:
        possible &= (np.abs(cells[:, TIME]) <= 1e11) | ((cells[:, COUNT] == 0) & (not kind.memory.has_panes))
    if not possible.all():
        name = parcel.names.text(parcel.owners[parcel.series[np.argmin(possible)]])
        raise Refused(f"the statistics given for stream {brief(name)} cannot come from any observations")
    if strangers := kind.settings.categories and set(parcel.labels.tolist()) - set(kind.settings.categories):
        raise Refused(f"label {brief(min(strangers))} is not among the stream's categories")
