"""Recent states of some streams, within a memory budget, so that a chart is not empty when it is opened.

A point is a copy of a stream's accumulators, and estimates are made from it only when a chart is asked for. Streams
are tracked as they change for as long as there is room. After that, one that is looked at replaces the one that was
looked at longest ago.
"""

from dataclasses import dataclass, field
from itertools import compress, pairwise
from typing import Any

import numpy as np

from ..compiled.kernels import Codes, Rows
from ..inference.arms import in_groups
from ..inference.summary_rows import listed, summarise
from ..pacing import paced, politely
from ..statistics.base import COUNT
from ..streams.specs import StreamSpec
from ..streams.store import Dirty, Streams
from ..streams.stream_batches import extract
from ..streams.texts import Texts

POINTS = 180
_POINT_OVERHEAD_BYTES = 100
_SMALLEST_TRACK_BYTES = POINTS * _POINT_OVERHEAD_BYTES
_LARGEST_STATE_BYTES = 8192
_MOST_COMPUTATIONS = 60  # For one chart.


@dataclass(slots=True)
class Track:
    """One stream's states at up to `POINTS` times."""

    spec: StreamSpec
    reserved_bytes: int = 0
    labels: list[str] = field(default_factory=list)  # Oldest first, so that an earlier state has a prefix of them.
    times: list[float] = field(default_factory=list)
    states: list[bytes] = field(default_factory=list)

    def add(self, time: float, state: bytes) -> None:
        if len(self.times) == POINTS:  # The older half is thinned, so the span grows and the cost does not.
            del self.times[1 : POINTS // 2 : 2]
            del self.states[1 : POINTS // 2 : 2]
        self.times.append(time)
        self.states.append(state)


class History:
    def __init__(self, budget_bytes: int) -> None:
        self._free_bytes = budget_bytes
        self._tracks: dict[str, Track] = {}  # The one that was looked at longest ago comes first.
        self._names: Texts | None = None  # Those of the tracks, until one is added or dropped.

    def record(self, streams: Streams, now: float) -> None:
        """Adds a point for each tracked stream that changed, and tracks more streams while there is room."""
        changed = streams.take_dirty(Dirty.HISTORY)
        if not changed.size:
            return
        self._names = self._names or Texts.of(list(self._tracks))
        tracked = streams.names.find(self._names)
        deleted = np.flatnonzero(streams.spec_of[tracked] == 0).astype(np.uint32)
        for name in self._names.take(deleted).tolist():
            self._drop(name)
        # The changed streams are in order, so a binary search finds the tracked ones among them.
        has_changed = changed.take(np.searchsorted(changed, tracked), mode="clip") == tracked
        chosen = tracked[has_changed]
        if self._free_bytes > 4 * _SMALLEST_TRACK_BYTES:
            most_tracks = len(tracked) + self._free_bytes // _SMALLEST_TRACK_BYTES
            chosen = np.append(chosen, changed[:most_tracks])
        chosen = np.unique(chosen)
        self._add(streams, chosen[streams.spec_of[chosen] > 0], now, evict=False)

    def look_at(self, streams: Streams, name: str, now: float) -> Track:
        """A copy of the stream's track, up to now. From here on it is tracked, at the cost of another if need be."""
        stream = streams.find(name)
        if name in self._tracks:
            self._tracks[name] = self._tracks.pop(name)
        held = self._tracks.get(name)
        if held is None or now - held.times[-1] >= 0.9 or held.spec is not streams.spec(stream):
            self._add(streams, np.array([stream], np.uint32), now, evict=True)
        track = self._tracks.get(name) or Track(streams.spec(stream))
        return Track(track.spec, 0, track.labels, list(track.times), list(track.states))

    def _add(self, streams: Streams, chosen: Codes, now: float, evict: bool) -> None:
        """Adds a point for each of the streams whose state is small enough."""
        small = [chosen[:0]]
        for table, members in streams.by_table(chosen):
            most_series = _LARGEST_STATE_BYTES // (8 * table.spec.retention.accumulator_width)
            small.append(members[table.series_counts(streams.slot_of[members]) <= most_series])
        for batch, _ in paced(extract(streams, np.concatenate(small)), every=16):
            accumulators = batch.accumulators_at(None, now)
            labels = batch.labels.tolist()
            starts = np.searchsorted(batch.owners, np.arange(batch.names.size + 1)).tolist()
            for name, (start, end) in paced(zip(batch.names.tolist(), pairwise(starts), strict=True), every=256):
                self._add_point(name, batch.spec, accumulators[start:end], labels[start:end], now, evict)

    def _add_point(
        self, name: str, spec: StreamSpec, accumulators: Rows, labels: list[str], now: float, evict: bool
    ) -> None:
        track = self._tracks.get(name)
        if track is not None:
            is_same_layout = track.spec.table_key == spec.table_key
            if is_same_layout and labels != track.labels:
                accumulators, labels = _in_order_of(track.labels, accumulators, labels)
            # The track starts again if its states no longer fit the stream, or have too many labels that are gone.
            if not is_same_layout or accumulators.nbytes > 2 * _LARGEST_STATE_BYTES:
                self._drop(name)
                track = None
                if labels:
                    is_seen = accumulators[:, COUNT] > 0
                    accumulators = accumulators[is_seen]
                    labels = list(compress(labels, is_seen))

        # Room is reserved for a full track, so that adding a point never needs more.
        needed = POINTS * (accumulators.nbytes + _POINT_OVERHEAD_BYTES) + sum(map(len, labels))
        if track is None or needed > track.reserved_bytes:
            self._drop(name)
            while evict and needed > self._free_bytes and self._tracks:
                self._drop(next(iter(self._tracks)))
            if needed > self._free_bytes:
                return
            self._tracks[name] = track = track or Track(spec)
            self._free_bytes -= needed
            track.reserved_bytes = needed
        track.spec = spec
        track.labels = labels
        track.add(now, accumulators.tobytes())

    def _drop(self, name: str) -> None:
        if name in self._tracks:
            self._free_bytes += self._tracks.pop(name).reserved_bytes
        self._names = None


def _in_order_of(earlier: list[str], accumulators: Rows, labels: list[str]) -> tuple[Rows, list[str]]:
    """The accumulators of the earlier labels first, empty for those that have gone, and then those of the new ones."""
    places = {label: place for place, label in enumerate(dict.fromkeys([*earlier, *labels]))}
    ordered = np.zeros((len(places), accumulators.shape[1]))
    ordered[[places[label] for label in labels]] = accumulators
    return ordered, list(places)


def chart(track: Track, parameter: str | None, level: float) -> dict[str, Any]:
    """One parameter's estimates at each time, under the stream's present prior."""
    spec = track.spec
    model = spec.model
    states = [np.frombuffer(state).reshape(-1, spec.retention.accumulator_width) for state in track.states]
    all_stats = [spec.sufficient_statistics(state, track.labels[: len(state)]) for state in states]
    if all_stats and parameter is None:
        parameter = next(iter(model.leading(all_stats[-1].posterior)), None)

    # Where each time takes a computation of its own, some are skipped, though never the latest.
    groups = in_groups(all_stats)
    stride = len(groups) // _MOST_COMPUTATIONS + 1
    times: list[float] = []
    columns: dict[str, list[float | None]] = {key: [] for key in ("mle", "map", "mean", "low", "high")}
    for positions, stats, _ in politely(groups[(len(groups) - 1) % stride :: stride]):
        times += [track.times[position] for position in positions.tolist()]
        summary = {}
        if parameter is not None:
            summary = summarise(stats, stats.posterior, [parameter], level).get(parameter, {})
        for key, column in columns.items():
            column += listed(summary.get(key, np.nan), positions.size)
    return {"parameter": parameter, "time": times, **columns}
