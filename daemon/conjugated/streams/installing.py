"""Putting parcels into a store: in place of its streams, or on top of their data."""

import numpy as np
from numpy.typing import NDArray

from ..compiled.codes import sequence
from ..compiled.kernels import Codes
from ..statistics.base import COUNT
from .journaling import forget_changes
from .records import Override
from .retention import TIME
from .store import Streams
from .stream_batches import Parcel, each_parcel
from .table import TEXT_BYTES
from .windows import advance

_NO_LIMIT = 1 << 31
_STEP_STREAMS = 1 << 16


def install(streams: Streams, parcel: Parcel, now: float) -> Codes:
    """Creates or replaces the parcel's streams, exactly as they are in it."""
    members = streams.number(parcel.names)
    streams.assign(members, streams.define(parcel.kind), now)
    fill(streams, members, parcel, now)
    return members


def fill(streams: Streams, members: Codes, parcel: Parcel, now: float) -> None:
    """Writes the rows of the parcel's stream i over those of `members[i]`, which is of its kind."""
    table, series = streams.table(int(members[0])), parcel.series
    rows = streams.write(table, members.take(parcel.owners.take(series)), parcel.labels, series, parcel.rows)
    streams.mark(table, rows, members, now)


def absorb(streams: Streams, members: Codes, parcel: Parcel, now: float) -> None:
    """Merges the parcel's stream i into `members[i]`, all of one table. Data without a time counts as of now."""
    table = streams.table(int(members[0]))
    memory, statistic = table.kind.memory, table.kind.model.statistic
    if parcel.kind.memory.forgets and memory.forgets:
        present = parcel.current(now)
        summaries, codes = parcel.rows[present], parcel.series[present]
        times = summaries[:, TIME].copy()
    else:
        cells = parcel.cells_at(None, now)
        codes = np.flatnonzero(cells[:, COUNT]).astype(np.uint32)
        summaries, times = cells[codes], np.full(codes.size, now)
    if table.by_pane and codes.size:
        kept = ~advance(streams, table, members, parcel.owners[codes], times, now, _NO_LIMIT)
        summaries, codes, times = summaries[kept], codes[kept], times[kept]
    series = streams.locate_series(table, members.take(parcel.owners[codes]), parcel.labels, codes)
    rows = streams.locate_rows(table, series, times)
    streams.mark(table, rows, members, now)
    if rows.size:
        factors = memory.admit(table.rows, rows, sequence(rows.size), times, now)
        if factors.size:
            statistic.scale(summaries, sequence(rows.size), factors)
        statistic.merge(table.rows, rows, summaries)


def growth(streams: Streams, members: Codes, parcel: Parcel, now: float) -> tuple[NDArray[np.intp], int]:
    """What `fill` or `absorb` would add at most: the labels of each member, and the bytes of all."""
    table = streams.table(int(members[0]))
    series = streams.find_series(table, members.take(parcel.owners), parcel.labels, sequence(parcel.owners.size))
    is_new = series == 0
    size = 0
    if table.by_label:
        size += int((parcel.labels.lengths()[is_new] + 1 + TEXT_BYTES + table.label_bytes).sum())
    if table.by_pane:
        times = parcel.rows[:, TIME] if parcel.kind.memory.forgets else np.full(len(parcel.rows), now)
        size += int((streams.find_rows(table, series.take(parcel.series), times) == 0).sum()) * table.pane_bytes
    return np.bincount(parcel.owners[is_new], minlength=members.size), size


def compacted(streams: Streams, now: float) -> Streams:
    """The same streams without what removed streams and labels left behind. All numbers change."""
    fresh = Streams()
    fresh.ceiling_bytes, fresh.clock_leapt_at = streams.ceiling_bytes, streams.clock_leapt_at
    living = streams.select("*")
    step = max(min(_STEP_STREAMS, living.size // 16), 1)  # In parts, so that there is no third copy of the whole.
    for start in range(0, living.size, step):
        chosen = living[start : start + step]
        for parcel, positions in each_parcel(streams, chosen):
            members = install(fresh, parcel, now)
            if parcel.kind.settings.expire_after:
                fresh.touched[members] = streams.touched[chosen[positions]]
        forget_changes(fresh)
    for override in streams.overrides:
        fresh.override(Override(override.pattern, override.changes))
    return fresh
