"""Stream batches: copies of streams, known by name, for slow work and for moving them between stores.

Only the daemon's own thread may look at the store. A copy can go to a worker, into a backup or to another daemon,
since it holds names and labels as texts, and none of the store's numbers. A read calls `claim` for the memory of
each copy before it makes it.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..budget import claim
from ..compiled.codes import distinct, groups, sequence
from ..compiled.kernels import Codes, Mask, Rows
from ..pacing import aside, politely
from ..statistics.base import COUNT
from .accounts import SPEC_WORK_BYTES, STREAM_BYTES
from .retention import TIME, Window, newest_by_code
from .specs import StreamSpec, SufficientStatistics
from .store import Streams
from .table import TEXT_BYTES, bytes_for_each
from .texts import Texts

NO_LABELS = Texts.of([])
_PIECE_BYTES = 4 << 20  # Small enough for one message, and for one step between pauses.
_FEW_STREAMS = 1000  # Up to so many, or one in so many, are worth sizing exactly before they are copied.


@dataclass
class StreamBatch:
    """Streams of one spec, laid out as in a table: series in the order of their streams, and rows in theirs.

    Row i belongs to the series `series[i]`, and series j to the stream whose name is at `owners[j]`.
    """

    spec: StreamSpec
    names: Texts
    owners: Codes  # For each series, a position in `names`.
    rows: Rows
    labels: Texts = NO_LABELS  # For each series, if the model has labels.
    pane_series: Codes | None = None  # For each row its series, if there is a window.

    @property
    def series(self) -> Codes:
        """The series of each row."""
        return sequence(len(self.rows)) if self.pane_series is None else self.pane_series

    @property
    def declared_labels(self) -> int:
        """How many labels the streams' settings name. Each has a place in an answer, even without a row."""
        return self.names.size * self.spec.model.declared_labels

    @property
    def answer_bytes(self) -> int:
        """About what all the estimates of these streams take as objects, and in a reply."""
        labels = max(self.labels.size, self.declared_labels)
        if labels:
            return 1500 * self.names.size + 750 * labels + 10 * int(self.labels.starts[-1])
        return self.names.size * (1500 + 300 * self.spec.retention.accumulator_width)

    def accumulators_at(self, at: float | None, now: float) -> Rows:
        """An accumulator for each series as of `at`, by default now."""
        if not self.spec.retention.forgets:
            return self.rows
        return self.spec.accumulators_at(self.rows, self.series, self.owners.size, at, now)

    def per_stream(self, at: float | None, now: float) -> Iterator[SufficientStatistics]:
        """One for each stream."""
        claim(80 * self.labels.size + 3 * int(self.labels.starts[-1]))  # The labels become Python's strings.
        accumulators, labels = self.accumulators_at(at, now), self.labels.tolist()
        starts = np.searchsorted(self.owners, np.arange(self.names.size + 1)).tolist()
        for start, end in politely(itertools.pairwise(starts)):
            yield self.spec.sufficient_statistics(accumulators[start:end], labels[start:end])

    def current(self, now: float) -> NDArray[np.intp]:
        """The rows with data that counted when their stream's newest observation came."""
        present = np.flatnonzero(self.rows[:, COUNT] > 0)
        if not isinstance(window := self.spec.retention, Window):
            return present
        owners = self.owners[self.series[present]]
        times = self.rows[present, TIME]
        ends = np.minimum(newest_by_code(owners, times, self.names.size), now)
        return present[~window.has_left(times, ends[owners])]

    def bytes_as(self, spec: StreamSpec) -> int:
        """What these streams would take of `live_bytes`, or a little more, as streams of this spec."""
        slot_bytes, label_bytes, pane_bytes = bytes_for_each(spec)
        for_streams = self.names.size * (STREAM_BYTES + slot_bytes) + int(self.names.starts[-1])
        for_labels = self.labels.size * (TEXT_BYTES + label_bytes) + int(self.labels.starts[-1])
        return for_streams + for_labels + len(self.rows) * pane_bytes

    def only(self, chosen: Mask) -> "StreamBatch":
        """A batch of the streams for which `chosen` is true."""
        is_row_chosen = chosen[self.owners[self.series]]
        return self._of(np.flatnonzero(chosen), np.flatnonzero(is_row_chosen))

    def pieces(self) -> Iterator[tuple["StreamBatch", bool]]:
        """Stream batches of a few megabytes, and whether each continues a stream that was too large for one."""
        # At worst a row brings along the longest name, the longest label, and 16 bytes of codes and framing.
        text_bytes = sum(int(texts.lengths().max(initial=0)) for texts in (self.names, self.labels))
        row_bytes = 8 * self.spec.retention.accumulator_width + text_bytes + 16
        most_rows = max(_PIECE_BYTES // row_bytes, 1)
        starts = np.searchsorted(self.owners[self.series], np.arange(self.names.size + 1))  # Each stream's first row.
        first = 0
        while first < self.names.size:
            # A piece has the streams whose rows fit, but at least one, and not too many that have no rows.
            fitting_end = int(np.searchsorted(starts, starts[first] + most_rows, "right")) - 1
            end = min(max(fitting_end, first + 1), first + most_rows)
            first_row = starts[first]
            end_row = starts[end]
            # This runs once, even without rows, unless a single stream is too large.
            for row in range(first_row, max(end_row, first_row + 1), most_rows):
                rows = np.arange(row, min(row + most_rows, end_row))
                yield self._of(np.arange(first, end), rows), row > first_row
            first = end

    def _of(self, streams: NDArray[np.intp], rows: NDArray[np.intp]) -> "StreamBatch":
        """A batch of some streams and some of their rows, both given as rising positions, with all codes renumbered."""
        of_rows = rows.astype(np.uint32) if self.pane_series is None else self.pane_series[rows]
        series = distinct(of_rows) if self.spec.model.statistic.by_label else streams.astype(np.uint32)
        owners = np.searchsorted(streams, self.owners[series]).astype(np.uint32)
        part = StreamBatch(self.spec, self.names.take(streams.astype(np.uint32)), owners, self.rows[rows])
        if self.spec.model.statistic.by_label:
            part.labels = self.labels.take(series)
        if self.pane_series is not None:
            part.pane_series = np.searchsorted(series, of_rows).astype(np.uint32)
        return part


Extracted = list[tuple[StreamBatch, NDArray[np.intp]]]  # Each batch, with its streams' positions among the chosen.


def extract(streams: Streams, chosen: Codes) -> Extracted:
    """A stream batch for each spec among the chosen streams, with their positions in `chosen`."""
    if chosen.size * _FEW_STREAMS < streams.count or chosen.size < _FEW_STREAMS:
        size = sum(streams.bytes_of(table, own) + SPEC_WORK_BYTES for table, own in streams.by_table(chosen))
    else:
        size = streams.held_work
    return aside(size, lambda: list(each_stream_batch(streams, chosen)))


def each_stream_batch(streams: Streams, chosen: Codes) -> Iterator[tuple[StreamBatch, NDArray[np.intp]]]:
    """As `extract`, but one at a time, and without pauses."""
    for number, positions in groups(streams.spec_of.take(chosen)):
        members = chosen.take(positions)
        table = streams.table(int(members[0]))
        series, owners = table.series_of(streams.slot_of.take(members))
        rows, of_series = table.rows_of(series)
        name_bytes = int(streams.names.lengths(members).sum())
        claim(rows.size * (table.row_bytes + 16) + members.size * 32 + name_bytes)  # With the codes and offsets.
        names = streams.names.texts.take(members)
        stream_batch = StreamBatch(streams.specs[number], names, owners, table.rows.take(rows, axis=0))
        if table.by_label:
            label_numbers = table.label_numbers(series)
            claim(series.size * 16 + int(table.labels.lengths(label_numbers).sum()))
            stream_batch.labels = table.labels.texts.take(label_numbers)
        if table.by_pane:
            stream_batch.pane_series = of_series
        yield stream_batch, positions
