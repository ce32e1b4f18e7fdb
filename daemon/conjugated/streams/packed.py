"""Stream batches as bytes, and the checks on those that come from outside."""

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
from .specs import StreamSpec
from .stream_batches import StreamBatch
from .texts import Texts


class _Packed(msgspec.Struct, array_like=True):
    settings: msgspec.Raw
    names: bytes
    owners: bytes
    rows: bytes
    labels: bytes
    pane_series: bytes | None = None  # Format 1 had none, since it kept a window's panes in one row.


def pack(stream_batch: StreamBatch) -> bytes:
    settings = msgspec.Raw(msgspec.msgpack.encode(stream_batch.spec.settings))
    names, labels = bytes(stream_batch.names.joined()), bytes(stream_batch.labels.joined())
    pane_series = None if stream_batch.pane_series is None else raw(stream_batch.pane_series)
    return msgspec.msgpack.encode(
        _Packed(settings, names, raw(stream_batch.owners), raw(stream_batch.rows), labels, pane_series)
    )


@functools.lru_cache(maxsize=256)
def _spec(settings: bytes) -> StreamSpec:
    return StreamSpec(msgspec.msgpack.decode(settings, type=Settings))


def unpack_trusted(content: bytes) -> StreamBatch:
    packed = msgspec.msgpack.decode(content, type=_Packed)
    spec, owners = _spec(bytes(packed.settings)), np.frombuffer(packed.owners, np.uint32).copy()
    numbers, width = np.frombuffer(packed.rows).copy(), spec.retention.accumulator_width
    if not spec.retention.has_panes:
        rows, pane_series = numbers.reshape(owners.size, width), None
    elif packed.pane_series is None:
        rows, pane_series = panes_in_rings(numbers.reshape(owners.size, PANES * width))
    else:
        pane_series = np.frombuffer(packed.pane_series, np.uint32).copy()
        rows = numbers.reshape(pane_series.size, width)
    return StreamBatch(spec, Texts.split(packed.names), owners, rows, Texts.split(packed.labels), pane_series)


def unpack(content: Any) -> StreamBatch:
    """Checks everything, since kernels trust what is in a table."""
    try:
        stream_batch = unpack_trusted(content)
        spec, owners, names, labels = (
            stream_batch.spec,
            stream_batch.owners,
            stream_batch.names.tolist(),
            stream_batch.labels.tolist(),
        )
    except (msgspec.DecodeError, RecursionError, TypeError, ValueError) as error:
        raise BadRequest(f"the parcel is malformed: {error}") from None
    if invalid := [text for text in (*names, *labels) if not is_name(text)]:
        raise Refused(f"names and labels are {NAME_RULE}; got {brief(invalid[0])}")
    if spec.model.statistic.by_label:
        in_order = (np.diff(owners.astype(np.int64)) >= 0).all() and (owners < len(names)).all()
        fits = in_order and len(labels) == owners.size == len(set(zip(owners.tolist(), labels, strict=False)))
    else:
        fits = not labels and np.array_equal(owners, sequence(len(names)))
    series = stream_batch.series.astype(np.int64)
    fits = fits and (np.diff(series) >= 0).all() and (series < owners.size).all()
    if not names or len(set(names)) != len(names) or not fits:
        raise BadRequest("the parcel's names, labels and rows do not fit together")
    check_possible(stream_batch)
    return stream_batch


def check_possible(stream_batch: StreamBatch) -> None:
    spec, accumulators = stream_batch.spec, stream_batch.rows
    possible = spec.model.statistic.possible(accumulators)
    if spec.retention.forgets:
        possible &= (np.abs(accumulators[:, TIME]) <= 1e11) | (
            (accumulators[:, COUNT] == 0) & (not spec.retention.has_panes)
        )
    if not possible.all():
        name = stream_batch.names.text(stream_batch.owners[stream_batch.series[np.argmin(possible)]])
        raise Refused(f"the statistics given for stream {brief(name)} cannot come from any observations")
    if strangers := spec.settings.categories and set(stream_batch.labels.tolist()) - set(spec.settings.categories):
        raise Refused(f"label {brief(min(strangers))} is not among the stream's categories")
