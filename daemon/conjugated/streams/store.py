"""Changing streams and their rows, in such a way that every change reaches the next commit.

A change of structure, such as a new name or a deleted stream, is listed as a record. A change of statistics only
marks its rows, which the commit copies as they are by then. Finding streams is in `catalog.py`, and counting their
memory in `accounts.py`.

Three rules hold for all code that changes the store:

- It counts in `edits` before it changes anything. So whoever catches an exception can tell whether the state is still
  as it was, or must be read back from the journal.
- It marks the rows that it writes, or the commit would miss them.
- The state is consistent at every `pause`, and wherever an array grows, since reads are answered there.
"""

import math
import secrets
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..compiled.codes import distinct, groups
from ..compiled.kernels import Codes, Floats, Rows
from ..pacing import pause
from .accounts import STREAM_BYTES, AccountedCatalog
from .children import first_seen, pairs_of
from .columns import grown
from .dirty import Dirty, DirtyFlags
from .records import Assign, Define, Drop, Name, Override, Retype, StreamRecord, raw
from .retention import TIME, raise_to
from .specs import StreamSpec
from .table import Table
from .texts import Texts

__all__ = ["STREAM_BYTES", "Dirty", "Streams"]

_STEP_STREAMS = 1 << 16  # A change to more streams than this pauses between steps, so that reads are answered.
_CHANGED = int(Dirty.PUBLISH | Dirty.HISTORY)  # A plain integer, since arithmetic on flags is slow.


class Streams(AccountedCatalog):
    """All the streams of a daemon, or of one partition of a cluster."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0  # How many streams exist.
        self.edits = 0
        # It changes whenever a stream comes, goes or changes its spec. The random start tells two stores apart.
        self.version = secrets.randbits(48)
        self.touched = np.zeros(1)  # For each stream that expires, when it last took data.
        self.latest = -math.inf  # The latest time in any table.
        self.clock_leapt_at = -math.inf  # When the daemon's clock last leapt ahead.
        # The next commit holds these records, and the marked rows of these tables.
        self.records: list[StreamRecord] = []
        self.written: set[Table] = set()
        self._dirty = DirtyFlags()

    @property
    def has_changes(self) -> bool:
        """Whether there is anything to commit."""
        return bool(self.records or self.written)

    @property
    def overrides(self) -> list[Override]:
        """What `configure` said about streams that are yet to come, oldest first."""
        return self._overrides.records

    def free_tables(self) -> None:
        """Frees most of a store that has been replaced. Whoever still holds it needs only its names and dirty flags."""
        self.tables = {}
        self.written = set()
        self._held_by_table = Counter()

    # Changing streams

    def define(self, spec: StreamSpec) -> int:
        """The number of a spec. A new one is recorded, and gets a new table unless it can share one."""
        if spec.key in self._spec_numbers:
            return self._spec_numbers[spec.key]
        self.edits += 1
        number = len(self.specs) + 1
        self._spec_numbers[spec.key] = number
        self.specs[number] = spec
        self._held_bytes += spec.held_bytes
        if spec.table_key not in self._table_numbers:
            table_number = len(self.tables) + 1
            self._table_numbers[spec.table_key] = table_number
            self.tables[table_number] = Table(spec)
        self.table_of_spec = grown(self.table_of_spec, number, number + 1)
        self.table_of_spec[number] = self._table_numbers[spec.table_key]
        self.records.append(Define(spec.settings))
        return number

    def number(self, names: Texts) -> Codes:
        """The numbers of valid names. New ones are recorded, but are no streams until `assign` gives them a spec."""
        self.edits += 1
        known = self.names.end
        # The columns grow first: growing lets reads in, and those must find a place for every name.
        self.spec_of = grown(self.spec_of, known, known + names.size)
        self.slot_of = grown(self.slot_of, known, known + names.size)
        self._dirty.reserve(known, known + names.size)
        streams = self.names.add(names)
        if self.names.end > known:
            self.records.append(self.name_record(known, self.names.end))
        return streams

    def name_record(self, first: int, end: int) -> Name:
        """The record of the names that are numbered from `first` to below `end`."""
        content, starts = self.names.texts
        return Name(raw(content[starts[first] : starts[end]]))

    def assign(self, streams: Codes, spec: int, now: float) -> None:
        """Makes distinct streams empty ones of a spec; spec 0 deletes them."""
        for step in _in_steps(streams):
            self._assign_step(step, spec, now)

    def _assign_step(self, streams: Codes, spec: int, now: float) -> None:
        self.edits += 1
        leaving = [(table, own, self.bytes_of(table, own)) for table, own in self.by_table(streams)]
        table = self.tables[int(self.table_of_spec[spec])] if spec else None
        # Whatever grows an array comes first: growing lets reads in, and those must still find the old rows.
        slots: Codes | int = 0
        if table:
            self.touch(table, streams, now)
            slots = table.add_slots(streams)
        for earlier_table, own, size in leaving:
            earlier_table.remove_slots(self.slot_of.take(own))
            self.live_bytes -= size
        self.slot_of[streams] = slots
        self._set_spec(streams, spec)
        if table:
            self._count_growth(table, self.bytes_of(table, streams))
        self.records.append(Assign(streams.tobytes(), spec, now))

    def retype(self, streams: Codes, spec: int) -> None:
        """Gives distinct streams another spec of the same table, so that they keep their rows."""
        for step in _in_steps(streams):
            self.edits += 1
            self._set_spec(step, spec)
            self.records.append(Retype(step.tobytes(), spec))

    def _set_spec(self, streams: Codes, spec: int) -> None:
        for earlier, positions in groups(self.spec_of[streams]):
            if earlier:
                self._count_members(earlier, -positions.size)
                self.count -= positions.size
        if spec:
            self._count_members(spec, streams.size)
            self.count += streams.size
        self.spec_of[streams] = spec
        self.version += 1
        self._dirty.set(streams, _CHANGED)

    def override(self, record: Override) -> None:
        """Remembers changes for a pattern, in place of older ones. A record without changes forgets the pattern."""
        self.edits += 1
        self.live_bytes += self._overrides.remember(record)
        self.records.append(record)

    # Changing rows

    def locate_series(self, table: Table, streams: Codes, labels: Texts, codes: Codes) -> Codes:
        """As `find_series`, but makes those that are missing."""
        series = self.find_series(table, streams, labels, codes)
        if series.all():
            return series
        self.edits += 1
        missing = np.flatnonzero(series == 0)
        # A label may be missing from many streams, and its text is added once.
        firsts, places = first_seen(codes[missing].astype(np.int64))
        new_labels = labels.take(codes[missing[firsts]])
        label_numbers = table.labels.add(new_labels).take(places)
        # A stream may have many items with one label, and its series is added once.
        pairs = pairs_of(self.slot_of.take(streams[missing]), label_numbers)
        firsts, places = first_seen(pairs)
        added = table.add_series(pairs[firsts])
        self._count_growth(table, table.bytes_of_labels(added))
        series[missing] = added.take(places)
        return series

    def locate_rows(self, table: Table, series: Codes, times: Floats) -> Codes:
        """As `find_rows`, but makes those that are missing, and moves each stream's newest time up to `times`."""
        if not table.by_pane:
            return series
        self.edits += 1
        pairs = table.pane_pairs(series, times)
        rows = table.by_pane.find(pairs)
        if not rows.all():
            missing = np.flatnonzero(rows == 0)
            firsts, places = first_seen(pairs[missing])
            added = table.add_panes(pairs[missing[firsts]], times[missing[firsts]])
            rows[missing] = added.take(places)
            self._count_growth(table, firsts.size * table.pane_bytes)
        raise_to(table.newest, table.slots_at(series), 1, times)
        return rows

    def mark(self, table: Table, rows: Codes, owners: Codes, now: float) -> None:
        """Says that rows of these streams are about to change, so that the next commit holds them."""
        self.edits += 1
        table.mark(rows)
        self.written.add(table)
        self.touch(table, owners, now)
        self._dirty.set(owners, _CHANGED)
        self._note_time(table, now)

    def write(self, table: Table, streams: Codes, labels: Texts, codes: Codes, accumulators: Rows) -> Codes:
        """Puts accumulator i in the row that its stream, its label and its time lead to. Gives those rows.

        The caller marks them, unless it is replaying what is stored already.
        """
        self.edits += 1
        series = self.locate_series(table, streams, labels, codes)
        rows = self.locate_rows(table, series, accumulators[:, TIME].copy()) if table.by_pane else series
        table.rows[rows] = accumulators
        if table.spec.retention.forgets:
            self._note_time(table, accumulators[:, TIME].max(initial=-np.inf))
        return rows

    def drop(self, table: Table, rows: Codes) -> None:
        """Removes distinct rows of labels or panes. A label goes with its last pane."""
        if not rows.size:
            return
        self.edits += 1
        series = table.series_at(rows)
        record = Drop(raw(table.streams_at(series)), raw(table.rows[rows, TIME]))
        if table.by_label:
            labels, codes = table.distinct_labels(series)
            record.labels = raw(labels.content)
            record.label_codes = raw(codes)
        self.records.append(record)
        table.remove_rows(rows)
        self.live_bytes -= rows.size * table.pane_bytes
        self.drop_unused_labels(table, series)

    def drop_unused_labels(self, table: Table, series: Codes) -> None:
        """Removes those of these series that are labels without a row. No commit holds such a one.

        Without a window a label is its own row, so all that are given are removed.
        """
        if not table.by_label:
            return
        if table.by_pane:
            series = series[table.by_pane.counts(series) == 0]
        unused = distinct(series)
        self.live_bytes -= table.bytes_of_labels(unused)
        table.by_label.remove(unused)

    def touch(self, table: Table, streams: Codes, now: Any) -> None:
        """Notes when streams last took data, if they expire. `now` is one time for all, or one for each."""
        if table.spec.settings.expire_after:
            self.touched = grown(self.touched, self.touched.size, self.names.end)
            self.touched[streams] = now

    def _note_time(self, table: Table, time: float) -> None:
        """Keeps `latest` up to date, by which `clock.py` sees that the clock was set back."""
        if time > table.latest and table.spec.retention.forgets:
            table.latest = time
            self.latest = max(self.latest, time)

    # Dirty flags

    def flag(self, streams: Codes, flags: int) -> None:
        """Sets some of the `Dirty` flags of these streams."""
        self._dirty.set(streams, flags)

    def take_dirty(self, flags: Dirty) -> Codes:
        """The streams flagged since the last call, deleted ones included, in the order of their numbers."""
        return self._dirty.take(flags, self.names.end)


def _in_steps(streams: Codes) -> Iterator[Codes]:
    """The streams in parts, with a pause between them."""
    for start in range(0, streams.size, _STEP_STREAMS):
        if start:
            pause()
        yield streams[start : start + _STEP_STREAMS]
