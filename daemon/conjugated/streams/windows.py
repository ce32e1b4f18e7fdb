"""Moving windows on: which panes have left, and which new data is too old to keep.

A window is kept up to its stream's newest observation, so that data from the past can be read with `at=`. It never
moves beyond the daemon's clock, so one producer's fast clock cannot push the others' data out.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..compiled.codes import distinct
from ..compiled.kernels import Codes, Floats, Mask
from ..pacing import pause
from .retention import PANES, TIME, Window, newest_by_code, raise_to
from .store import Streams
from .table import Table

_STEP_SERIES = 1 << 11  # How many series are trimmed between two pauses.
_SHARE_WHEN_SHORT = 0.75  # Memory is short from this share of the ceiling on, well before new streams are refused.


def window_ends(streams: Streams, table: Table, owners: Codes, now: float) -> Floats:
    """The time up to which each stream's window is kept."""
    return np.minimum(table.newest.take(streams.slot_of.take(owners)), now)


def advance(
    streams: Streams, table: Table, owners: Codes, codes: Codes, times: Any, now: float, most_labels: int
) -> Mask:
    """Moves the windows on for new data, of which item i is for `owners[codes[i]]`. Gives what is too old to keep.

    `times` is one for all, or one for each item. So is the result, if that says that nothing is too old.
    """
    window = table.spec.retention
    assert isinstance(window, Window)
    streams.edits += 1
    slots = streams.slot_of.take(owners)
    raise_to(table.newest, slots, 1, newest_by_code(codes, times, owners.size))
    ends = window_ends(streams, table, owners, now)
    # Panes can have left only if a window ends in another pane than at its last trim.
    moved = window.pane(ends) != table.trimmed.take(slots)
    if moved.any() and not _may_come_back(streams, table, slots, codes.size, now, most_labels):
        _trim(streams, table, window, distinct(slots[moved]), now)
    if np.isscalar(times):
        too_old = window.has_left(times, ends)
        return too_old.take(codes) if too_old.any() else np.asarray(False)
    return window.has_left(times, ends.take(codes))


def idle_windows(streams: Streams, now: float) -> Iterator[tuple[Table, Codes]]:
    """While memory is short, each table's slots whose data has all left their windows. Otherwise there are none.

    Such data is kept as long as there is room, since a read with a past `at=` can still see it.
    """
    if streams.live_bytes < streams.ceiling_bytes * _SHARE_WHEN_SHORT:
        return
    for table in streams.tables.values():
        window = table.spec.retention
        if not isinstance(window, Window) or _clock_just_leapt(streams, table, now):
            continue
        slots = table.slots_in_use()
        newest = table.newest.take(slots)  # Minus infinity for a stream without data.
        idle = slots[np.isfinite(newest) & window.has_left(newest, now)]
        if idle.size:
            yield table, idle


def free_idle_windows(streams: Streams, now: float) -> None:
    """Frees the panes and labels of `idle_windows`."""
    for table, slots in list(idle_windows(streams, now)):
        window = table.spec.retention
        assert isinstance(window, Window)
        streams.edits += 1
        table.newest[slots] = now  # So that the trim moves these windows up to the present.
        _trim(streams, table, window, slots, now)
        # They are now as those of new streams.
        table.newest[slots] = -np.inf
        table.trimmed[slots] = -np.inf


def _clock_just_leapt(streams: Streams, table: Table, now: float) -> bool:
    """Whether the daemon's clock leapt ahead within the length of this table's window."""
    return 0 <= now - streams.clock_leapt_at < table.spec.retention.seconds


def _may_come_back(streams: Streams, table: Table, slots: Codes, incoming: int, now: float, most_labels: int) -> bool:
    """Just after the daemon's clock leapt ahead, panes are kept in case it is set right again, if there is room."""
    if not _clock_just_leapt(streams, table, now):
        return False
    labels_fit = not table.by_label or table.series_counts(slots).max() + incoming <= most_labels
    most_bytes = incoming * (table.label_bytes + table.pane_bytes)
    return bool(labels_fit and most_bytes < streams.room(for_new=True))


def _trim(streams: Streams, table: Table, window: Window, slots: Codes, now: float) -> None:
    """Frees the panes that have left these slots' windows, and with them the labels that have no others."""
    table.trimmed[slots] = window.pane(np.minimum(table.newest.take(slots), now))
    all_series, positions = table.series_of(slots)
    oldest_kept = table.trimmed.take(slots).take(positions) - PANES + 1  # A pane's number, for each series.
    # A stream's labels are unlinked together, so that one with many is not walked for every step.
    step = max(_STEP_SERIES, int(table.series_counts(slots).max()) // 8)
    for start in range(0, all_series.size, step):
        rows, of_series = table.rows_of(all_series[start : start + step])
        panes = window.pane(table.rows[rows, TIME])
        streams.drop(table, rows[panes < oldest_kept[start + of_series]])
        pause()
