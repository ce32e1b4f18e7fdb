"""Recent states of some streams, within a memory budget, so that a chart is not empty when it is opened."""

from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from ..compiled.kernels import Rows
from ..inference.summary_rows import estimates, leading, listed
from ..pacing import paced
from ..statistics.base import COUNT
from ..streams.specs import StreamSpec, SufficientStatistics
from ..streams.store import Dirty, Streams
from ..streams.stream_batches import extract
from ..streams.texts import Texts

POINTS = 180
_POINT_OVERHEAD_BYTES, _LARGEST_STATE_BYTES = 100, 8192


@dataclass(slots=True)
class Track:
    spec: StreamSpec
    reserved_bytes: int = 0
    labels: list[str] = field(default_factory=list)  # Oldest first, so that an earlier state has a prefix of them.
    times: list[float] = field(default_factory=list)
    states: list[bytes] = field(default_factory=list)

    def add(self, time: float, state: bytes) -> None:
        if len(self.times) == POINTS:  # The older half is thinned, so the span grows and the cost does not.
            del self.times[1 : POINTS // 2 : 2], self.states[1 : POINTS // 2 : 2]
        self.times.append(time)
        self.states.append(state)


class History:
    def __init__(self, budget_bytes: int) -> None:
        self._free_bytes = budget_bytes
        self._tracks: dict[str, Track] = {}  # The one that was looked at longest ago comes first.
        self._names: Texts | None = None

    def record(self, streams: Streams, now: float) -> None:
        """Adds a point for each tracked stream that changed, and tracks more streams while there is room."""
        changed = streams.take_dirty(Dirty.HISTORY)
        if not changed.size:
            return
        self._names = self._names or Texts.of(list(self._tracks))
        tracked = streams.names.find(self._names)
        for name in self._names.take(np.flatnonzero(streams.spec_of[tracked] == 0).astype(np.uint32)).tolist():
            self._drop(name)
        among = changed.take(np.searchsorted(changed, tracked), mode="clip") == tracked
        newcomers = changed[: len(tracked) + self._free_bytes // (POINTS * _POINT_OVERHEAD_BYTES)]
        chosen = np.union1d(
            tracked[among], newcomers if self._free_bytes > 4 * POINTS * _POINT_OVERHEAD_BYTES else tracked[:0]
        )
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

    def _add(self, streams: Streams, chosen: Any, now: float, evict: bool) -> None:
        small = [
            members[
                table.series_counts(streams.slot_of[members])
                <= _LARGEST_STATE_BYTES // (8 * table.spec.retention.accumulator_width)
            ]
            for table, members in streams.by_table(chosen)
        ]
        for stream_batch, _ in paced(extract(streams, np.concatenate([chosen[:0], *small])), every=16):
            accumulators, labels = stream_batch.accumulators_at(None, now), stream_batch.labels.tolist()
            starts = np.searchsorted(stream_batch.owners, np.arange(stream_batch.names.size + 1)).tolist()
            for name, start, end in paced(
                zip(stream_batch.names.tolist(), starts, starts[1:], strict=False), every=256
            ):
                self._add_point(name, stream_batch.spec, accumulators[start:end], labels[start:end], now, evict)

    def _add_point(
        self, name: str, spec: StreamSpec, accumulators: Rows, labels: list[str], now: float, evict: bool
    ) -> None:
        track = self._tracks.get(name)
        if track is not None and track.spec.table_key == spec.table_key and labels != track.labels:
            accumulators, labels = _in_order_of(track.labels, accumulators, labels)
        if track is not None and (
            track.spec.table_key != spec.table_key or accumulators.nbytes > 2 * _LARGEST_STATE_BYTES
        ):
            self._drop(name)
            track = None
            if spec.model.labelled:
                seen = accumulators[:, COUNT] > 0
                accumulators, labels = accumulators[seen], list(compress(labels, seen))
        needed = POINTS * (accumulators.nbytes + _POINT_OVERHEAD_BYTES) + sum(map(len, labels))
        if track is None or needed > track.reserved_bytes:
            self._drop(name)
            while evict and needed > self._free_bytes and self._tracks:
                self._drop(next(iter(self._tracks)))
            if needed > self._free_bytes:
                return
            self._tracks[name] = track = track or Track(spec)
            self._free_bytes, track.reserved_bytes = self._free_bytes - needed, needed
        track.spec, track.labels = spec, labels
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
    spec, width = track.spec, track.spec.retention.accumulator_width
    states = [np.frombuffer(state).reshape(-1, width) for state in track.states]
    all_stats = [spec.sufficient_statistics(accumulators, track.labels[: len(accumulators)]) for accumulators in states]
    if all_stats and parameter is None:
        parameter = next(iter(leading(all_stats[-1], all_stats[-1].posterior, 1)), None)
    columns: dict[str, list[float | None]] = {key: [] for key in ("mle", "map", "mean", "low", "high")}
    many = spec.model.vectorised and bool(states)
    stride = 1 if many else len(all_stats) // 60 + 1  # Each of these is a separate computation.
    for stats in [SufficientStatistics(spec, np.concatenate(states))] if many else all_stats[::-stride][::-1]:
        posterior = stats.posterior
        marginal = {name: each for name, each in leading(stats, posterior, 1 << 30).items() if name == parameter}
        found = estimates(stats, marginal, posterior, level).get(parameter or "", {})
        for key, column in columns.items():
            column += listed(found.get(key, np.nan), len(states) if many else 1)
    return {"parameter": parameter, "time": track.times[::-stride][::-1], **columns}
