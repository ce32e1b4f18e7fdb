"""Stream batches as bytes, and the checks on those that come from outside.

Streams travel in this form to and from backups and between daemons; the protocol calls it a parcel. Kernels check no
bounds, so whatever a client sends is checked in full before it gets near a table.
"""

import functools
from typing import Any

import msgspec
import numpy as np

from conjugated_client.protocol.errors import BadRequest, Refused, brief
from conjugated_client.protocol.limits import NAME_RULE, is_name
from conjugated_client.protocol.messages import Settings

from ..compiled.codes import sequence
from ..statistics.base import COUNT
from .records import FARTHEST_TIME, raw
from .retention import PANES, TIME
from .rings import panes_in_rings
from .specs import StreamSpec
from .stream_batches import StreamBatch
from .texts import Texts


class _Packed(msgspec.Struct, array_like=True):
    """A stream batch as a msgpack array. The order of the fields is part of the format."""

    settings: msgspec.Raw
    names: bytes
    owners: bytes
    rows: bytes
    labels: bytes
    pane_series: bytes | None = None  # Format 1 had none, since it kept a window's panes in one row.


def pack(stream_batch: StreamBatch) -> bytes:
    """The bytes that `unpack` reads."""
    packed = _Packed(
        settings=msgspec.Raw(msgspec.msgpack.encode(stream_batch.spec.settings)),
        names=bytes(stream_batch.names.joined()),
        owners=raw(stream_batch.owners),
        rows=raw(stream_batch.rows),
        labels=bytes(stream_batch.labels.joined()),
        pane_series=None if stream_batch.pane_series is None else raw(stream_batch.pane_series),
    )
    return msgspec.msgpack.encode(packed)


@functools.lru_cache(maxsize=256)
def _spec(settings: bytes) -> StreamSpec:
    """Cached, since a spec is slow to check and many batches in a row have the same one."""
    return StreamSpec(msgspec.msgpack.decode(settings, type=Settings))


def unpack_trusted(content: bytes) -> StreamBatch:
    """Reads a stream batch that a daemon packed, without checking what it holds."""
    packed = msgspec.msgpack.decode(content, type=_Packed)
    spec = _spec(bytes(packed.settings))
    owners = np.frombuffer(packed.owners, np.uint32).copy()
    numbers = np.frombuffer(packed.rows).copy()
    width = spec.retention.accumulator_width
    if not spec.retention.has_panes:
        rows = numbers.reshape(owners.size, width)
        pane_series = None
    elif packed.pane_series is None:
        rows, pane_series = panes_in_rings(numbers.reshape(owners.size, PANES * width))
    else:
        pane_series = np.frombuffer(packed.pane_series, np.uint32).copy()
        rows = numbers.reshape(pane_series.size, width)
    return StreamBatch(spec, Texts.split(packed.names), owners, rows, Texts.split(packed.labels), pane_series)


def unpack(content: Any) -> StreamBatch:
    """Reads a stream batch from outside. It checks everything, since kernels trust what is in a table."""
    try:
        stream_batch = unpack_trusted(content)
        names = stream_batch.names.tolist()
        labels = stream_batch.labels.tolist()
    except (msgspec.DecodeError, RecursionError, TypeError, ValueError) as error:
        raise BadRequest(f"the parcel is malformed: {error}") from None
    _check_layout(stream_batch, names, labels)
    check_possible(stream_batch)
    return stream_batch


def _check_layout(stream_batch: StreamBatch, names: list[str], labels: list[str]) -> None:
    """Refuses invalid texts, a name twice, a label twice in a stream, and codes that are out of order or range."""
    spec = stream_batch.spec
    owners = stream_batch.owners
    if invalid := [text for text in (*names, *labels) if not is_name(text)]:
        raise Refused(f"names and labels are {NAME_RULE}; got {brief(invalid[0])}")
    if spec.model.statistic.by_label:
        in_order = (np.diff(owners.astype(np.int64)) >= 0).all() and (owners < len(names)).all()
        fits = in_order and len(labels) == owners.size == len(set(zip(owners.tolist(), labels, strict=False)))
    else:
        fits = not labels and np.array_equal(owners, sequence(len(names)))
    series = stream_batch.series.astype(np.int64)
    rows_fit = (np.diff(series) >= 0).all() and (series < owners.size).all()
    names_are_distinct = len(set(names)) == len(names)
    if not (fits and rows_fit and names and names_are_distinct):
        raise BadRequest("the parcel's names, labels and rows do not fit together")


def check_possible(stream_batch: StreamBatch) -> None:
    """Refuses statistics, times and labels that no observations could have led to."""
    spec = stream_batch.spec
    accumulators = stream_batch.rows
    possible = spec.model.statistic.possible(accumulators)
    if spec.retention.forgets:
        has_valid_time = np.abs(accumulators[:, TIME]) <= FARTHEST_TIME
        # The time of an empty accumulator means nothing, unless it says which pane this is.
        needs_no_time = (accumulators[:, COUNT] == 0) & (not spec.retention.has_panes)
        possible &= has_valid_time | needs_no_time
    if not possible.all():
        series = stream_batch.series[np.argmin(possible)]
        name = stream_batch.names.text(stream_batch.owners[series])
        raise Refused(f"the statistics given for stream {brief(name)} cannot come from any observations")
    categories = spec.settings.categories
    if categories and (strangers := set(stream_batch.labels.tolist()) - set(categories)):
        raise Refused(f"label {brief(min(strangers))} is not among the stream's categories")
