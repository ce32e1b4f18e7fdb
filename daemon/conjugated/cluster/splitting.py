"""Splitting a batch of observations into one record for each partition.

A record can take two forms. `raw_record` holds the partition's observations as they came. `summary_records` reduces
them to each stream's sufficient statistics first, so that a large batch makes a small record, and the work of adding it
up is done once and not on every replica.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol.encoding import detach
from conjugated_client.protocol.messages import Change, ObserveMany

from ..compiled.codes import compress, groups
from ..compiled.kernels import Codes
from ..observations.columns import Observations
from ..streams.ingest import ingest
from ..streams.packed import pack
from ..streams.rules import Policy
from ..streams.specs import StreamSpec
from ..streams.store import Dirty, Streams
from ..streams.stream_batches import extract
from ..streams.texts import Texts
from .records import Absorb, Apply

# With at least this many values for each stream on average, a batch's summaries are shorter than its values.
VALUES_PER_NAME = 16
# The fields of a batch that can have an item for each observation.
_COLUMNS = ("values", "weight", "at", "trials", "exposure", "features")


def as_record(request: Change) -> Apply:
    """Encode a change as a client would, for replicas to parse and apply."""
    header, frames = detach(request)
    return Apply(msgspec.msgpack.encode(header), [bytes(frame) for frame in frames])


def raw_record(batch: ObserveMany, names: Texts, observations: Observations, indices: NDArray[np.intp]) -> Apply:
    """A record of the batch's observations at these indices, with only the names that they use."""
    used, codes = compress(observations.codes.take(indices), names.size)
    narrow_codes = codes.astype(np.min_scalar_type(used.size))  # The smallest type that fits saves space in the log.
    columns = {field: _take(getattr(batch, field), indices) for field in _COLUMNS}
    part = msgspec.structs.replace(batch, stream=names.take(used).joined(), codes=narrow_codes, **columns)
    return as_record(part)


def _take(column: Any, indices: NDArray[np.intp]) -> Any:
    if isinstance(column, list):
        return [column[index] for index in indices.tolist()]
    if isinstance(column, np.ndarray):
        return column.take(indices, axis=0)
    return column  # It is absent, or one value for the whole batch.


def is_worth_summarising(names: Texts, observations: Observations) -> bool:
    """Whether a batch has enough values for each stream."""
    return names.size > 0 and len(observations) >= VALUES_PER_NAME * names.size


def summary_records(
    batch: ObserveMany,
    names: Texts,
    observations: Observations,
    specs: list[StreamSpec],
    partition_of: Callable[[Texts], NDArray[Any]],
    now: float,
) -> dict[int, Absorb]:
    """Summarise a numbered batch, as a record for each partition. `specs` has the spec of each name.

    The batch is ingested into empty streams, whose contents are then its summaries. There are no records if the
    summaries would lose something: that an observation was refused or late, or that only some streams got live data.
    The replicas then need the observations themselves.
    """
    assert batch.producer is not None and batch.sequence is not None and batch.floor is not None
    scratch, numbers = _empty_streams(names, specs, now)
    # Streams that get live data are flagged only if there are alerts to read the flags.
    ingest(scratch, Policy(has_alerts=True), names, observations, now)
    if observations.rejections.codes is not None or observations.rejections.late is not None:
        return {}

    counts_by_name = np.bincount(observations.codes, minlength=names.size)
    observed = np.unique(numbers[counts_by_name > 0])
    live_count = scratch.take_dirty(Dirty.LIVE).size
    if live_count not in (0, observed.size):  # A record has one `live` flag for all of its streams.
        return {}

    counts_by_partition = np.bincount(partition_of(names), weights=counts_by_name)
    partitions = partition_of(scratch.names.texts.take(observed))
    records = {}
    for partition, indices in groups(partitions):
        records[partition] = Absorb(
            producer=batch.producer,
            sequence=batch.sequence,
            floor=batch.floor,
            stream_batches=[pack(stream_batch) for stream_batch, _ in extract(scratch, observed[indices])],
            observations=int(counts_by_partition[partition]),
            live=live_count > 0,
        )
    return records


def _empty_streams(names: Texts, specs: list[StreamSpec], now: float) -> tuple[Streams, Codes]:
    """A store with an empty stream for each name, and the number that it gives each name."""
    streams = Streams()
    numbers = streams.number(names)
    spec_numbers = np.array([streams.define(spec) for spec in specs])
    for spec_number, indices in groups(spec_numbers):
        streams.assign(np.unique(numbers[indices]), spec_number, now)
    return streams, numbers
