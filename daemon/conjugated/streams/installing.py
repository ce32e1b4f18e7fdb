"""Putting stream batches into a store: in place of its streams, or on top of their data."""

import numpy as np
from numpy.typing import NDArray

from ..compiled.codes import sequence
from ..compiled.kernels import Codes
from ..statistics.base import COUNT
from .journaling import forget_changes
from .records import Override
from .retention import TIME
from .store import Streams
from .stream_batches import StreamBatch, each_stream_batch
from .table import TEXT_BYTES
from .windows import advance

_NO_LIMIT = 1 << 31
_STEP_STREAMS = 1 << 16


def install(streams: Streams, stream_batch: StreamBatch, now: float) -> Codes:
    """Creates or replaces the stream batch's streams, exactly as they are in it."""
    members = streams.number(stream_batch.names)
    streams.assign(members, streams.define(stream_batch.spec), now)
    fill(streams, members, stream_batch, now)
    return members


def fill(streams: Streams, members: Codes, stream_batch: StreamBatch, now: float) -> None:
    """Writes the rows of the stream batch's stream i over those of `members[i]`, which is of its spec."""
    table, series = streams.table(int(members[0])), stream_batch.series
    rows = streams.write(
        table, members.take(stream_batch.owners.take(series)), stream_batch.labels, series, stream_batch.rows
    )
    streams.mark(table, rows, members, now)


def absorb(streams: Streams, members: Codes, stream_batch: StreamBatch, now: float) -> None:
    """Merges the stream batch's stream i into `members[i]`, all of one table. Data without a time counts as of now."""
    table = streams.table(int(members[0]))
    retention, statistic = table.spec.retention, table.spec.model.statistic
    if stream_batch.spec.retention.forgets and retention.forgets:
        present = stream_batch.current(now)
        summaries, codes = stream_batch.rows[present], stream_batch.series[present]
        times = summaries[:, TIME].copy()
    else:
        accumulators = stream_batch.accumulators_at(None, now)
        codes = np.flatnonzero(accumulators[:, COUNT]).astype(np.uint32)
        summaries, times = accumulators[codes], np.full(codes.size, now)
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


def growth(streams: Streams, members: Codes, stream_batch: StreamBatch, now: float) -> tuple[NDArray[np.intp], int]:
    """What `fill` or `absorb` would add at most: the labels of each member, and the bytes of all."""
    table = streams.table(int(members[0]))
    series = streams.find_series(
        table, members.take(stream_batch.owners), stream_batch.labels, sequence(stream_batch.owners.size)
    )
    is_new = series == 0
    size = 0
    if table.by_label:
        size += int((stream_batch.labels.lengths()[is_new] + 1 + TEXT_BYTES + table.label_bytes).sum())
    if table.by_pane:
        times = (
            stream_batch.rows[:, TIME] if stream_batch.spec.retention.forgets else np.full(len(stream_batch.rows), now)
        )
        size += int((streams.find_rows(table, series.take(stream_batch.series), times) == 0).sum()) * table.pane_bytes
    return np.bincount(stream_batch.owners[is_new], minlength=members.size), size


def compacted(streams: Streams, now: float) -> Streams:
    """The same streams without what removed streams and labels left behind. All numbers change."""
    fresh = Streams()
    fresh.ceiling_bytes, fresh.clock_leapt_at = streams.ceiling_bytes, streams.clock_leapt_at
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
