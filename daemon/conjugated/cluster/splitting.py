"""A batch as one record for each partition: summaries where that is shorter, and else its own observations."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol.encoding import detach
from conjugated_client.protocol.messages import Change, ObserveMany

from ..compiled.codes import compress, groups
from ..observations.columns import Observations
from ..streams.ingest import ingest
from ..streams.packed import pack
from ..streams.rules import Policy
from ..streams.specs import StreamSpec
from ..streams.store import Dirty, Streams
from ..streams.stream_batches import extract
from ..streams.texts import Texts
from .records import Absorb, Apply

VALUES_PER_NAME = 16  # From here on, a stream's summary is surely shorter than its values.
_COLUMNS = ("values", "weight", "at", "trials", "exposure", "features")


def as_record(request: Change) -> Apply:
    header, frames = detach(request)
    return Apply(msgspec.msgpack.encode(header), [bytes(frame) for frame in frames])


def share(batch: ObserveMany, names: Texts, observations: Observations, positions: NDArray[np.intp]) -> Apply:
    def taken(column: Any) -> Any:
        if isinstance(column, list):
            return [column[position] for position in positions.tolist()]
        return column.take(positions, axis=0) if isinstance(column, np.ndarray) else column

    used, codes = compress(observations.codes.take(positions), names.size)
    columns = {name: taken(getattr(batch, name)) for name in _COLUMNS}
    narrow = codes.astype(np.min_scalar_type(used.size))
    return as_record(msgspec.structs.replace(batch, stream=names.take(used).joined(), codes=narrow, **columns))


def summaries(
    batch: ObserveMany, names: Texts, observations: Observations, specs: list[StreamSpec], partition_of: Any, now: float
) -> Iterator[tuple[int, Absorb]]:
    """Nothing if any observation is refused or late, or only some are backfill: the holders then judge each."""
    assert batch.producer is not None and batch.sequence is not None and batch.floor is not None
    scratch = Streams()
    numbers = scratch.number(names)
    for spec, members in groups(np.array([scratch.define(spec) for spec in specs])):
        scratch.assign(np.unique(numbers[members]), spec, now)
    ingest(scratch, Policy(has_alerts=True), names, observations, now)
    sizes = np.bincount(observations.codes, minlength=names.size)
    used, live = np.unique(numbers[sizes > 0]), scratch.take_dirty(Dirty.LIVE)
    if (
        observations.rejections.codes is not None
        or observations.rejections.late is not None
        or live.size not in (0, used.size)
    ):
        return
    counts = np.bincount(partition_of(names), sizes)
    for partition, members in groups(partition_of(scratch.names.texts.take(used))):
        stream_batches = [pack(stream_batch) for stream_batch, _ in extract(scratch, used[members])]
        yield (
            partition,
            Absorb(
                batch.producer, batch.sequence, batch.floor, stream_batches, int(counts[partition]), bool(live.size)
            ),
        )
