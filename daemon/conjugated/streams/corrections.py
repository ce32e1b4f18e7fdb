"""Taking observations back, and perhaps putting others in their place.

The rows that the observations went to are copied. The old observations are summarised just as if they were being
taken in, and those summaries are subtracted from the copies. Only when all of that has worked are the copies written
back, so a refusal changes nothing.
"""

from typing import NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused, brief, refusal
from conjugated_client.protocol.limits import SECONDS_AHEAD
from conjugated_client.protocol.messages import ObserveMany

from ..compiled.codes import sequence
from ..compiled.kernels import Codes, Floats, Mask, Rows
from ..models import AnyModel
from ..observations.columns import Encoded, Observations
from ..pacing import aside, paced
from ..statistics.base import COUNT, IMPOSSIBLE, Imprecise
from .batch import read_batch
from .children import first_seen, pairs_of
from .ingest import screen, update
from .names import NameIndex
from .retention import TIME, HalfLife, Window
from .rules import Policy
from .store import Streams
from .table import TEXT_BYTES, Table
from .texts import Texts
from .windows import window_ends

Screened = tuple[Observations, Encoded]  # Observations that their model has accepted, with its encoding of them.
_OVERHEAD_NANOSECONDS = 50  # Reading and placing one value, on top of its statistic's update.
_VALUES_SHOWN = 20  # In a refusal.


class _Affected(NamedTuple):
    """Copies of the rows that a correction touches. Each has its label, and its row in the table or 0."""

    labels: Texts
    label_codes: Codes
    rows: Codes
    accumulators: Rows
    codes: list[Codes]  # For each batch, which of these each of its items goes to.


def screen_all(model: AnyModel, batch: ObserveMany, now: float) -> Screened:
    """Checks one stream's observations that stand or fall together, and raises for the first that is refused."""
    _, observations = read_batch(batch, now)
    screened = screen(model, observations)
    for reason, positions in observations.rejections.grouped():
        value = batch.values[positions[0]]
        if isinstance(batch.values, np.ndarray):
            value = value.tolist()
        if batch.labels is not None:
            value = batch.labels[value]
        raise refusal(batch.stream, value, reason)
    return screened


def correct(streams: Streams, policy: Policy, old: ObserveMany, new: ObserveMany | None, now: float) -> None:
    """Takes back the `old` observations of one stream, and takes in the `new`."""
    name = old.stream
    stream = streams.find(name)
    spec = streams.spec(stream)
    table = streams.table(stream)
    spec.require_mergeable("observations back")
    if spec.retention.forgets and old.at is None:
        raise Refused(f"stream {brief(name)} forgets, so it needs at=, the time of the observation")
    if isinstance(old.values, list | np.ndarray) and not len(old.values):
        return
    batches = [old] if new is None else [old, new]
    count = len(old.values) if hasattr(old.values, "__len__") else 0  # Other values are refused when they are read.
    size = count * (spec.model.statistic.nanoseconds + _OVERHEAD_NANOSECONDS)

    def work_on_copies() -> _Affected | None:
        screened = [_still_kept(streams, stream, screen_all(spec.model, batch, now), now) for batch in batches]
        leaving, _ = screened[0]
        if not len(leaving):
            return None
        affected = _copy_rows(streams, stream, screened)
        try:
            _correct_copies(table, affected, screened, now)
        except Refused as error:
            value = old.values[0] if len(old.values) == 1 else old.values[:_VALUES_SHOWN]
            raise refusal(name, value, f"cannot give this back: {error}") from None
        return affected

    if affected := aside(size, work_on_copies):
        _write_back(streams, policy, name, affected, now)


def _still_kept(streams: Streams, stream: int, screened: Screened, now: float) -> Screened:
    """Leaves out the observations that have left the stream's window, since they need no correction."""
    observations, encoded = screened
    table = streams.table(stream)
    if not isinstance(window := table.spec.retention, Window):
        return screened
    end = window_ends(streams, table, np.array([stream], np.uint32), now)
    times = np.broadcast_to(observations.times, len(observations))
    kept = np.flatnonzero(~window.has_left(times, end))
    return observations.take(kept), encoded.take(kept)


def _copy_rows(streams: Streams, stream: int, screened: list[Screened]) -> _Affected:
    """Copies one row for each distinct label and pane among the observations. A missing one starts empty."""
    table = streams.table(stream)
    labels, label_codes, times = _labels_and_times(screened)
    window = table.spec.retention
    panes = window.keys(times) if isinstance(window, Window) else np.zeros_like(label_codes)
    firsts, codes = first_seen(pairs_of(label_codes, panes))
    label_codes = label_codes[firsts]
    times = times[firsts]
    series = streams.find_series(table, np.full(firsts.size, stream, np.uint32), labels, label_codes)
    rows = streams.find_rows(table, series, times)
    accumulators = table.rows.take(rows, axis=0)  # Row 0 is always empty.
    if table.by_pane:
        accumulators[rows == 0, TIME] = times[rows == 0]
    leaving, _ = screened[0]
    return _Affected(labels, label_codes, rows, accumulators, np.split(codes, [len(leaving)]))


def _labels_and_times(screened: list[Screened]) -> tuple[Texts, Codes, Floats]:
    """The distinct labels of all batches, and each item's label and time. Without labels, all have the empty one."""
    index = NameIndex()
    label_codes = []
    times = []
    for observations, encoded in screened:
        numbers = index.add(Texts.of(encoded.labels or [""]))
        own_codes = encoded.values if encoded.labels else np.zeros(len(observations), np.uint32)
        label_codes.append(numbers.take(own_codes))
        times.append(np.broadcast_to(observations.times, len(observations)))
    return index.texts, np.concatenate(label_codes), np.concatenate(times)


def _correct_copies(table: Table, affected: _Affected, screened: list[Screened], now: float) -> None:
    """Adds the second batch, if there is one, to the copies, and subtracts the first."""
    spec = table.spec
    accumulators = affected.accumulators
    every_row = sequence(len(accumulators))
    if isinstance(spec.retention, HalfLife):
        _cap_times(affected, screened)
    summaries = np.zeros_like(accumulators)
    update(spec, summaries, every_row, affected.codes[0], *screened[0], now)
    if len(screened) > 1:  # First, so that the data is never thinner than before or after.
        update(spec, accumulators, every_row, affected.codes[1], *screened[1], now)
    if isinstance(spec.retention, HalfLife):  # Both sides of a subtraction must have their weights as of one time.
        summaries = spec.retention.decayed(summaries, accumulators[:, TIME])
    _subtract(table, affected, summaries)


def _cap_times(affected: _Affected, screened: list[Screened]) -> None:
    """Under a half-life, makes no observation later than the accumulator that it is taken from.

    A time that lay ahead was counted as of its arrival, so it can be a little later than its accumulator's. One that
    is later than any sender may be ahead was never observed.
    """
    accumulators = affected.accumulators
    row_times = np.where(accumulators[:, COUNT] > 0, accumulators[:, TIME], -np.inf)
    held_until = row_times.take(affected.codes[0])
    leaving, _ = screened[0]
    times = leaving.times
    if (times > held_until + SECONDS_AHEAD).any():
        raise Refused(IMPOSSIBLE)
    cap = held_until if len(screened) == 1 else held_until.max()
    for observations, _ in screened:
        observations.times = np.minimum(times, cap)


def _subtract(table: Table, affected: _Affected, summaries: Rows) -> None:
    """Subtracts each summary from its copy. The statistic refuses a result that is impossible or too imprecise."""
    statistic = table.spec.model.statistic
    accumulators = affected.accumulators[:, : statistic.width]  # A view, without the times.
    leaving = summaries[:, : statistic.width]
    nothing = np.zeros(statistic.width)
    is_doubtful = np.zeros(len(accumulators), bool)
    for position in paced(np.flatnonzero(leaving[:, COUNT]).tolist(), every=64):
        try:
            accumulators[position] = statistic.subtract(accumulators[position], leaving[position], nothing)
        except Imprecise:
            if not table.by_pane:
                raise
            is_doubtful[position] = True
    # A pane that loses its own digits may still be exact enough beside the rest of its window.
    for position in paced(np.flatnonzero(is_doubtful).tolist(), every=8):
        rest = _rest_of_window(table, affected, position, is_doubtful)
        accumulators[position] = statistic.subtract(accumulators[position], leaving[position], rest)


def _rest_of_window(table: Table, affected: _Affected, position: int, is_doubtful: Mask) -> Floats:
    """Merges the panes that share a series with one copy, as they are after the correction, without doubtful ones."""
    statistic = table.spec.model.statistic
    series = table.series_at(affected.rows[position : position + 1])
    rows, _ = table.rows_of(series)
    untouched = rows[~np.isin(rows, affected.rows)]
    corrected = ~is_doubtful & (affected.label_codes == affected.label_codes[position])
    others = np.concatenate([table.rows[untouched], affected.accumulators[corrected]])
    merged = np.zeros((1, others.shape[1]))
    statistic.merge(merged, np.zeros(len(others), np.uint32), others)
    return merged[0, : statistic.width]


def _write_back(streams: Streams, policy: Policy, name: str, affected: _Affected, now: float) -> None:
    """Puts the corrected copies in the table, once their new labels and panes are known to be within the limits."""
    stream = streams.find(name)
    table = streams.table(stream)
    owners = np.full(affected.rows.size, stream, np.uint32)
    # A label that was taken back whole is freed. A pane stays, since it tells how far its window has come.
    emptied = (affected.accumulators[:, COUNT] == 0) & bool(table.by_label and not table.by_pane)
    is_new = streams.find_series(table, owners, affected.labels, affected.label_codes) == 0
    if is_new.any():
        held = int(table.series_counts(streams.slot_of[stream : stream + 1])[0])
        policy.check_labels(name, held + int(is_new.sum()) - int(emptied.sum()))
    label_bytes = affected.labels.lengths()[affected.label_codes[is_new]] + 1 + TEXT_BYTES + table.label_bytes
    pane_bytes = int((affected.rows == 0).sum()) * table.pane_bytes
    streams.check_room(name, int(label_bytes.sum()) + pane_bytes, for_new=False)
    rows = streams.write(table, owners, affected.labels, affected.label_codes, affected.accumulators)
    streams.mark(table, rows, owners[:1], now)
    streams.drop(table, rows[emptied])
