"""A column table: the statistics of all streams that take in data alike.

A stream has a *slot* in its table. It has one *series* of observations or, if its model has labels, one for each
label. A series has one *row* of statistics or, under a window, one for each pane that holds data. Where there is
only one, the slot's number is also the series', and the series' number is also the row's. Number 0 is never used.
"""

import numpy as np

from ..compiled.codes import compress, sequence
from ..compiled.kernels import BytesOut, Codes, CodesOut, Floats, Offsets, kernel
from .children import CHILD_BYTES, ChildIndex, pairs_of
from .columns import grown
from .names import NameIndex
from .retention import TIME, Window
from .specs import StreamSpec
from .texts import Texts

TEXT_BYTES = 24  # What an index of texts takes for each, beside the text itself.
_PARENT_BYTES = 8  # In a child index, a parent's first child and its count of children.


class Table:
    """The rows of statistics, with the indexes that lead from a slot to its rows and back.

    `by_label` exists if the model has labels: its parents are slots, and its children series. `by_pane` exists under
    a window: its parents are series, and its children rows. Rows of labels and panes are used again once removed.
    Slots are left until the next compaction.
    """

    def __init__(self, spec: StreamSpec) -> None:
        self.spec = spec  # Any one of the specs that share the table.
        self.rows = np.zeros((1, spec.retention.accumulator_width))
        self.labels = NameIndex()
        self.by_label = ChildIndex() if spec.model.statistic.by_label else None
        self.by_pane = ChildIndex() if spec.retention.has_panes else None
        # Under a window, for each slot: the time of its newest observation, and the pane at its last trim.
        self.newest = np.zeros(1)
        self.trimmed = np.zeros(1)
        self.latest = -np.inf  # No row has a later time, other than by a producer's `at=`.
        self._slot_end = 1
        self._streams = np.zeros(1, np.uint32)  # For each slot.
        self._changed = np.zeros(1, np.uint8)  # For each row, whether it is marked for the next commit.
        self._changes: list[Codes] = []  # The marked rows, so that a commit need not scan the whole table.
        self.slot_bytes, self.label_bytes, self.pane_bytes = bytes_for_each(spec)

    @property
    def row_bytes(self) -> int:
        return int(self.rows.strides[0])

    @property
    def row_end(self) -> int:
        """A number above that of every row."""
        index = self.by_pane or self.by_label
        return index.end if index else self._slot_end

    @property
    def held_bytes(self) -> int:
        """The table's memory, with what removed streams, labels and panes have left behind."""
        held = (self._slot_end - 1) * self.slot_bytes
        if self.by_label:
            held += (self.by_label.end - 1) * self.label_bytes + self.labels.text_bytes + self.labels.end * TEXT_BYTES
        if self.by_pane:
            held += (self.by_pane.end - 1) * self.pane_bytes
        return held

    def bytes_of_labels(self, series: Codes) -> int:
        """What these series count as live. A label's text is counted for each stream that has it, though shared."""
        text_bytes = int(self.labels.lengths(self.label_numbers(series)).sum())
        return series.size * (self.label_bytes + TEXT_BYTES) + text_bytes

    # From streams to rows

    def slots_in_use(self) -> Codes:
        """The slots whose streams have not been deleted or emptied since."""
        return np.flatnonzero(self._streams[: self._slot_end]).astype(np.uint32)

    def series_of(self, slots: Codes) -> tuple[Codes, Codes]:
        """All series of these slots, and for each its slot's position in `slots`."""
        return self.by_label.children(slots) if self.by_label else (slots, sequence(slots.size))

    def series_counts(self, slots: Codes) -> Codes:
        """How many series each slot has."""
        return self.by_label.counts(slots) if self.by_label else np.ones_like(slots)

    def rows_of(self, series: Codes) -> tuple[Codes, Codes]:
        """All rows of these series, and for each its series' position in `series`.

        Panes come in the order of time, so that every copy of the state merges them to the same last digit.
        """
        return self.by_pane.children(series, by_key=True) if self.by_pane else (series, sequence(series.size))

    def label_numbers(self, series: Codes) -> Codes:
        """The number in `labels` of each series' label."""
        assert self.by_label is not None
        return self.by_label.keys(series)

    def pane_pairs(self, series: Codes, times: Floats) -> Offsets:
        """The pair under which `by_pane` knows each series' pane for a time."""
        window = self.spec.retention
        assert isinstance(window, Window)
        return pairs_of(series, window.keys(times))

    # From rows to streams

    def series_at(self, rows: Codes) -> Codes:
        """The series of each row."""
        return self.by_pane.parents(rows) if self.by_pane else rows

    def slots_at(self, series: Codes) -> Codes:
        """The slot of each series."""
        return self.by_label.parents(series) if self.by_label else series

    def streams_at(self, series: Codes) -> Codes:
        """The stream of each series, or 0 if its slot was removed."""
        return self._streams.take(self.slots_at(series))

    def distinct_labels(self, series: Codes) -> tuple[Texts, Codes]:
        """The labels of these series, each once, and every series' position among them."""
        used, codes = compress(self.label_numbers(series), self.labels.end)
        return self.labels.texts.take(used), codes

    # Adding and removing

    def add_slots(self, streams: Codes) -> Codes:
        """Gives each stream a new, empty slot."""
        known = self._slot_end
        end = known + streams.size
        self._streams = grown(self._streams, known, end)
        self._streams[known:end] = streams
        if self.by_pane:
            self.newest = grown(self.newest, known, end)
            self.trimmed = grown(self.trimmed, known, end)
            self.newest[known:end] = -np.inf
            self.trimmed[known:end] = -np.inf
        self._reserve(self.by_label or self.by_pane, known, end)
        self._slot_end = end
        return np.arange(known, end, dtype=np.uint32)

    def add_series(self, pairs: Offsets) -> Codes:
        """Makes a series for each distinct new pair of a slot and a label's number."""
        assert self.by_label is not None
        known = self.by_label.end
        self._reserve(self.by_pane, known, known + pairs.size)
        return self.by_label.add(pairs)

    def add_panes(self, pairs: Offsets, times: Floats) -> Codes:
        """Makes a row for each distinct new pair of a series and a pane's key. Each time lies within its pane."""
        assert self.by_pane is not None
        known = self.by_pane.end
        self._reserve(None, known, known + pairs.size)
        rows = self.by_pane.add(pairs)
        self.rows[rows, TIME] = times
        return rows

    def _reserve(self, children: ChildIndex | None, known: int, end: int) -> None:
        """Makes room for new parents of `children` or, without any, for new rows."""
        if children:
            children.reserve_parents(known, end)
        else:
            self.rows = grown(self.rows, known, end)
            self._changed = grown(self._changed, known, end)

    def remove_slots(self, slots: Codes) -> None:
        """Takes slots from their streams. Their rows stay where they are, but belong to no stream."""
        self._streams[slots] = 0

    def remove_rows(self, rows: Codes) -> None:
        """Unmarks and empties distinct rows, so that they can be used again."""
        self._changed[rows] = 0
        if self.by_pane:
            self.by_pane.remove(rows)
        self.rows[rows] = 0

    # What the next commit must hold

    def mark(self, rows: Codes) -> None:
        """Lists rows for the next commit. Each is listed once, however often it is marked."""
        fresh = np.empty(rows.size, np.uint32)
        found = _set_marks(self._changed, rows, 1, fresh)
        if found:
            # A slice would keep the whole array alive until the commit.
            self._changes.append(fresh if found == rows.size else fresh[:found].copy())

    @property
    def changed_bytes(self) -> int:
        """The size of the marked rows, at most."""
        return sum(map(len, self._changes)) * self.row_bytes

    def take_changes(self) -> Codes:
        """The rows that were marked since the last call, and not removed since."""
        marked = np.concatenate([np.empty(0, np.uint32), *self._changes])
        self._changes.clear()
        rows = np.empty(marked.size, np.uint32)
        found = _set_marks(self._changed, marked, 0, rows)
        return rows[:found]


def bytes_for_each(spec: StreamSpec) -> tuple[int, int, int]:
    """The memory that a slot, a label and a pane take in a table of this spec.

    The row is counted with the last of these that the table has. A slot also takes 4 bytes for its stream's number,
    or 20 under a window, with its entries in `newest` and `trimmed`.
    """
    row = 8 * spec.retention.accumulator_width + 1  # Its doubles and its mark.
    if not spec.retention.has_panes:
        return (4 + _PARENT_BYTES, CHILD_BYTES + row, 0) if spec.model.statistic.by_label else (4 + row, 0, 0)
    label = CHILD_BYTES + _PARENT_BYTES if spec.model.statistic.by_label else 0
    return 20 + _PARENT_BYTES, label, CHILD_BYTES + row


@kernel
def _set_marks(marks: BytesOut, rows: Codes, mark: int, altered: CodesOut) -> int:
    """Lists the rows whose mark this alters, each once, and gives how many."""
    found = 0
    for i in range(rows.size):
        # Every row is written, and the next overwrites it unless its mark altered. That spares a branch.
        altered[found] = rows[i]
        found += marks[rows[i]] != mark
        marks[rows[i]] = mark
    return found
