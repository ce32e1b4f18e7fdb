"""Taking observations back. All the work is done on copies, so a refusal changes nothing."""

from typing import NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused, brief, refusal
from conjugated_client.protocol.limits import SECONDS_AHEAD
from conjugated_client.protocol.messages import ObserveMany

from ..compiled.codes import sequence
from ..compiled.kernels import Codes, Rows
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

Screened = tuple[Observations, Encoded]


class _Affected(NamedTuple):
    """Copies of the rows that a correction touches. Each has its label, and its row in the table or 0."""

    labels: Texts
    label_codes: Codes
    rows: Codes
    accumulators: Rows
    codes: list[Codes]  # For each batch, which of these each of its items goes to.


def screen_all(model: AnyModel, batch: ObserveMany, now: float) -> Screened:
    """For one stream's observations that stand or fall together."""
    _, observations = read_batch(batch, now)
    screened = screen(model, observations)
    for reason, positions in observations.rejections.grouped():
        value = batch.values[positions[0]]
        value = value.tolist() if isinstance(batch.values, np.ndarray) else value
        raise refusal(batch.stream, value if batch.labels is None else batch.labels[value], reason)
    return screened


def correct(streams: Streams, policy: Policy, old: ObserveMany, new: ObserveMany | None, now: float) -> None:
    """Takes back the `old` observations of one stream, and takes in the `new`."""
    name, stream = old.stream, streams.find(old.stream)
    spec, table = streams.spec(stream), streams.table(stream)
    spec.require_mergeable("observations back")
    if spec.retention.forgets and old.at is None:
        raise Refused(f"stream {brief(name)} forgets, so it needs at=, the time of the observation")
    if isinstance(old.values, list | np.ndarray) and not len(old.values):
        return
    batches = [old] if new is None else [old, new]
    size = len(old.values) * (spec.model.statistic.nanoseconds + 50) if hasattr(old.values, "__len__") else 0

    def work_on_copies() -> _Affected | None:
        screened = [_still_kept(streams, stream, screen_all(spec.model, batch, now), now) for batch in batches]
        if not len(screened[0][0]):
            return None
        affected = _copy_rows(streams, stream, screened)
        try:
            _correct_copies(table, affected, screened, now)
        except Refused as error:
            value = old.values[0] if len(old.values) == 1 else old.values[:20]
            raise refusal(name, value, f"cannot give this back: {error}") from None
        return affected

    if affected := aside(size, work_on_copies):
        _write_back(streams, policy, name, affected, now)


def _still_kept(streams: Streams, stream: int, screened: Screened, now: float) -> Screened:
    """What has left a window needs no correction."""
    observations, encoded = screened
    table = streams.table(stream)
    if not isinstance(window := table.spec.retention, Window):
        return screened
    end = window_ends(streams, table, np.array([stream], np.uint32), now)
    kept = np.flatnonzero(~window.has_left(np.broadcast_to(observations.times, len(observations)), end))
    return observations.take(kept), encoded.take(kept)


def _copy_rows(streams: Streams, stream: int, screened: list[Screened]) -> _Affected:
    table, index = streams.table(stream), NameIndex()
    each_label, each_time = [], []
    for observations, encoded in screened:
        numbers = index.add(Texts.of(encoded.labels or [""]))
        each_label.append(numbers.take(encoded.values if encoded.labels else np.zeros(len(observations), np.uint32)))
        each_time.append(np.broadcast_to(observations.times, len(observations)))
    label_codes, times = np.concatenate(each_label), np.concatenate(each_time)
    window = table.spec.retention
    panes = window.keys(times) if isinstance(window, Window) else np.zeros_like(label_codes)
    firsts, codes = first_seen(pairs_of(label_codes, panes))
    label_codes, times = label_codes[firsts], times[firsts]
    series = streams.find_series(table, np.full(firsts.size, stream, np.uint32), index.texts, label_codes)
    rows = streams.find_rows(table, series, times)
    accumulators = table.rows.take(rows, axis=0)
    if table.by_pane:
        accumulators[rows == 0, TIME] = times[rows == 0]
    return _Affected(index.texts, label_codes, rows, accumulators, np.split(codes, [len(each_label[0])]))


def _correct_copies(table: Table, affected: _Affected, screened: list[Screened], now: float) -> None:
    spec, accumulators, everyone = table.spec, affected.accumulators, sequence(len(affected.accumulators))
    if isinstance(spec.retention, HalfLife):
        # A time that lay ahead was counted as of its arrival, so it can be later than its accumulator's.
        held_until = np.where(accumulators[:, COUNT] > 0, accumulators[:, TIME], -np.inf).take(affected.codes[0])
        times = screened[0][0].times
        if (times > held_until + SECONDS_AHEAD).any():
            raise Refused(IMPOSSIBLE)
        for observations, _ in screened:
            observations.times = np.minimum(times, held_until if len(screened) == 1 else held_until.max())
    summaries = np.zeros_like(accumulators)
    update(spec, summaries, everyone, affected.codes[0], *screened[0], now)
    if len(screened) > 1:  # First, so that the data is never thinner than before or after.
        update(spec, accumulators, everyone, affected.codes[1], *screened[1], now)
    if isinstance(spec.retention, HalfLife):
        summaries = spec.retention.decayed(summaries, accumulators[:, TIME])
    _subtract(table, affected, summaries)


def _subtract(table: Table, affected: _Affected, summaries: Rows) -> None:
    statistic = table.spec.model.statistic
    accumulators, leaving = affected.accumulators[:, : statistic.width], summaries[:, : statistic.width]
    nothing, is_doubtful = np.zeros(statistic.width), np.zeros(len(accumulators), bool)
    for position in paced(np.flatnonzero(leaving[:, COUNT]).tolist(), every=64):
        try:
            accumulators[position] = statistic.subtract(accumulators[position], leaving[position], nothing)
        except Imprecise:
            if not table.by_pane:
                raise
            is_doubtful[position] = True
    # A pane that loses its own digits may still be exact enough beside the rest of its window.
    for position in paced(np.flatnonzero(is_doubtful).tolist(), every=8):
        rows, _ = table.rows_of(table.series_at(affected.rows[position : position + 1]))
        corrected = ~is_doubtful & (affected.label_codes == affected.label_codes[position])
        others = np.concatenate([table.rows[rows[~np.isin(rows, affected.rows)]], affected.accumulators[corrected]])
        merged = np.zeros((1, others.shape[1]))
        statistic.merge(merged, np.zeros(len(others), np.uint32), others)
        accumulators[position] = statistic.subtract(
            accumulators[position], leaving[position], merged[0, : statistic.width]
        )


def _write_back(streams: Streams, policy: Policy, name: str, affected: _Affected, now: float) -> None:
    stream = streams.find(name)
    table, owners = streams.table(stream), np.full(affected.rows.size, stream, np.uint32)
    # A label that was taken back whole is freed. A pane stays, since it tells how far its window has come.
    emptied = (affected.accumulators[:, COUNT] == 0) & bool(table.by_label and not table.by_pane)
    is_new = streams.find_series(table, owners, affected.labels, affected.label_codes) == 0
    if is_new.any():
        held = int(table.series_counts(streams.slot_of[stream : stream + 1])[0])
        policy.check_labels(name, held + int(is_new.sum()) - int(emptied.sum()))
    label_bytes = affected.labels.lengths()[affected.label_codes[is_new]] + 1 + TEXT_BYTES + table.label_bytes
    streams.check_room(name, int(label_bytes.sum()) + int((affected.rows == 0).sum()) * table.pane_bytes, False)
    rows = streams.write(table, owners, affected.labels, affected.label_codes, affected.accumulators)
    streams.mark(table, rows, owners[:1], now)
    streams.drop(table, rows[emptied])
