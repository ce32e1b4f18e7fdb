"""Putting stream batches into a store: in place of its streams, or on top of their data.

`install` and `fill` write rows exactly as they are, for loading and compacting. `absorb` merges rows into those that
are there. None of them checks a limit, so a caller asks `growth` first.
"""

import numpy as np
from numpy.typing import NDArray

from ..compiled.codes import sequence
from ..compiled.kernels import Codes, Floats, Rows
from ..statistics.base import COUNT
from .journaling import forget_changes
from .records import Override
from .retention import TIME, Retention
from .store import Streams
from .stream_batches import StreamBatch, each_stream_batch
from .table import TEXT_BYTES
from .windows import advance

_NO_LIMIT = 1 << 31  # On labels, which the caller has checked.
_STEP_STREAMS = 1 << 16  # The most that a compaction copies at a time.


def install(streams: Streams, stream_batch: StreamBatch, now: float) -> Codes:
    """Creates or replaces the batch's streams, exactly as they are in it. Gives their numbers."""
    members = streams.number(stream_batch.names)
    streams.assign(members, streams.define(stream_batch.spec), now)
    fill(streams, members, stream_batch, now)
    return members


def fill(streams: Streams, members: Codes, stream_batch: StreamBatch, now: float) -> None:
    """Writes the rows of the batch's stream i over those of `members[i]`, which is of its spec."""
    table = streams.table(int(members[0]))
    series = stream_batch.series
    owners = members.take(stream_batch.owners.take(series))
    rows = streams.write(table, owners, stream_batch.labels, series, stream_batch.rows)
    streams.mark(table, rows, members, now)


def absorb(streams: Streams, members: Codes, stream_batch: StreamBatch, now: float) -> None:
    """Merges the batch's stream i into `members[i]`, all of one table.

    Each of its rows takes the path of one observation: it is located, weighed by its age and added.
    """
    table = streams.table(int(members[0]))
    retention = table.spec.retention
    statistic = table.spec.model.statistic
    summaries, codes, times = _timed_summaries(stream_batch, retention, now)
    if table.by_pane and codes.size:
        kept = ~advance(streams, table, members, stream_batch.owners[codes], times, now, _NO_LIMIT)
        summaries, codes, times = summaries[kept], codes[kept], times[kept]
    series = streams.locate_series(table, members.take(stream_batch.owners[codes]), stream_batch.labels, codes)
    rows = streams.locate_rows(table, series, times)
    streams.mark(table, rows, members, now)
    if rows.size:
        factors = retention.admit(table.rows, rows, sequence(rows.size), times, now)
        if factors.size:
            statistic.scale(summaries, sequence(rows.size), factors)
        statistic.merge(table.rows, rows, summaries)


def _timed_summaries(stream_batch: StreamBatch, target: Retention, now: float) -> tuple[Rows, Codes, Floats]:
    """Copies of the batch's accumulators that hold data, with each one's series in the batch and its time.

    Times are kept only if both sides forget. Otherwise each series gives one accumulator, as of now.
    """
    if stream_batch.spec.retention.forgets and target.forgets:
        present = stream_batch.current(now)
        summaries = stream_batch.rows[present]
        return summaries, stream_batch.series[present], summaries[:, TIME].copy()
    accumulators = stream_batch.accumulators_at(None, now)
    series = np.flatnonzero(accumulators[:, COUNT]).astype(np.uint32)
    return accumulators[series], series, np.full(series.size, now)


def growth(streams: Streams, members: Codes, stream_batch: StreamBatch, now: float) -> tuple[NDArray[np.intp], int]:
    """What `fill` or `absorb` would add at most: the labels of each member, and the bytes of all."""
    table = streams.table(int(members[0]))
    owners = members.take(stream_batch.owners)
    series = streams.find_series(table, owners, stream_batch.labels, sequence(owners.size))
    is_new = series == 0
    size = 0
    if table.by_label:
        text_bytes = stream_batch.labels.lengths()[is_new] + 1
        size += int((text_bytes + TEXT_BYTES + table.label_bytes).sum())
    if table.by_pane:
        has_times = stream_batch.spec.retention.forgets
        times = stream_batch.rows[:, TIME] if has_times else np.full(len(stream_batch.rows), now)
        rows = streams.find_rows(table, series.take(stream_batch.series), times)
        size += int((rows == 0).sum()) * table.pane_bytes
    return np.bincount(stream_batch.owners[is_new], minlength=members.size), size


def compacted(streams: Streams, now: float) -> Streams:
    """A new store with the same streams, without what removed streams and labels left behind.

    All numbers change, so the next commit must be a snapshot.
    """
    fresh = Streams()
    fresh.ceiling_bytes = streams.ceiling_bytes
    fresh.clock_leapt_at = streams.clock_leapt_at
    living = streams.select("*")
    step = max(min(_STEP_STREAMS, living.size // 16), 1)  # In parts, so that there is no third copy of the whole.
    for start in range(0, living.size, step):
        chosen = living[start : start + step]
        for stream_batch, positions in each_stream_batch(streams, chosen):
            members = install(fresh, stream_batch, now)
            if stream_batch.spec.settings.expire_after:
                fresh.touched[members] = streams.touched[chosen[positions]]
        forget_changes(fresh)
    for override in streams.overrides:
        fresh.override(Override(override.pattern, override.changes))
    return fresh
