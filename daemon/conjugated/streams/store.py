"""All streams: their names, specs and rows, the memory that they take, and the records of what changed."""

import math
import secrets
from collections import Counter
from collections.abc import Iterator
from enum import IntFlag
from itertools import compress
from typing import Any

import numpy as np

from conjugated_client.protocol.errors import OverLimit, Refused, UnknownStream, brief
from conjugated_client.protocol.limits import NAME_RULE
from conjugated_client.protocol.messages import Pattern

from ..compiled.codes import distinct, groups
from ..compiled.kernels import BytesOut, Codes, CodesOut, Floats, Offsets, Rows, kernel
from ..pacing import pause
from .children import first_seen, pairs_of
from .columns import grown
from .names import NameIndex
from .patterns import Glob, has_wildcard
from .records import Assign, Define, Drop, Name, Override, Retype, StreamRecord, raw
from .retention import TIME, Window, raise_to
from .specs import StreamSpec, SufficientStatistics
from .table import TEXT_BYTES, Table
from .texts import Texts

STREAM_BYTES = TEXT_BYTES + 17  # Its place in the index of names, and in the columns below.
NO_MEMORY = "the daemon's streams fill their share of its memory (limits.megabytes)"
# New streams and labels stop here, so that a flood of them leaves room for the windows that exist to fill.
_SHARE_FOR_NEW = 0.9
_SHARE_FOR_LOADS = 1.05
_STEP_STREAMS = 1 << 16
_RETENTION = ("half_life", "window")


class Dirty(IntFlag):
    """Each reader of changes has its own bit in a stream's byte."""

    PUBLISH = 1
    HISTORY = 2
    LIVE = 4  # It took data that is not backfill.


_CHANGED = int(Dirty.PUBLISH | Dirty.HISTORY)


class Streams:
    """A stream is known by its name's number. Its spec is 0 if it does not exist.

    Every method that changes anything counts in `edits` before it does, and rows are marked before they are
    written. So whoever catches an exception can tell whether the state is still as it was.
    """

    def __init__(self) -> None:
        self.names = NameIndex()
        self.spec_of = np.zeros(1, np.uint32)
        self.slot_of = np.zeros(1, np.uint32)
        self.touched = np.zeros(1)  # Kept only for streams that expire.
        self.specs: dict[int, StreamSpec] = {}
        self.tables: dict[int, Table] = {}
        self.table_of_spec = np.zeros(1, np.uint32)
        self.overrides: list[Override] = []
        self.count = 0
        self.version = secrets.randbits(48)  # Changes whenever a stream comes, goes or changes its spec.
        self.edits = 0
        # What the streams that exist need. It follows from them alone, so every copy of the state agrees on it.
        self.live_bytes = 0
        self.ceiling_bytes = math.inf
        self.latest = -math.inf  # The latest of any table.
        self.clock_leapt_at = -math.inf
        self.records: list[StreamRecord] = []  # For the next commit, as are the marked rows of the tables below.
        self.written: set[Table] = set()
        self._held_bytes = 0
        self._override_bytes: dict[str, int] = {}  # For each pattern.
        self._held_by_table: Counter[Table] = Counter()
        self._members: Counter[int] = Counter()  # For each spec.
        self._dirty, self._unread = np.zeros(1, np.uint8), 0
        self._spec_numbers: dict[bytes, int] = {}
        self._table_numbers: dict[bytes, int] = {}

    # Finding

    def exists(self, name: str) -> bool:
        return bool(self.spec_of[self.names.find_one(name)])

    def find(self, name: str) -> int:
        stream = self.names.find_one(name)
        if not self.spec_of.item(stream):
            raise UnknownStream(f"there is no stream {brief(name)}")
        return stream

    def select(self, pattern: Pattern) -> Codes:
        """The streams that match a glob or, in their order, those in a list."""
        if isinstance(pattern, str) and not has_wildcard(pattern):
            streams = np.array([self.names.find_one(pattern)], np.uint32)
            return streams[self.spec_of[streams] > 0]
        if isinstance(pattern, str):
            matched = Glob(pattern).matches(self.names.texts) & (self.spec_of[: self.names.end] > 0)
            return np.flatnonzero(matched).astype(np.uint32)
        names = list(dict.fromkeys(pattern))
        pause()
        streams = self.names.find(Texts.of(names))
        if streams.size != len(names):
            raise UnknownStream(f"there is no stream {brief(next(name for name in names if chr(0) in name))}")
        if not (specs := self.spec_of[streams]).all():
            self.find(names[specs.argmin()])
        return streams

    def split_known(self, names: list[str]) -> tuple[list[str], list[str]]:
        """The distinct names that are streams, and those that are not."""
        names = list(dict.fromkeys(names))
        texts = Texts.of(names)
        if texts.size != len(names):
            raise Refused(f"a stream's name is {NAME_RULE}")
        known = self.spec_of[self.names.find(texts)] > 0
        return list(compress(names, known)), list(compress(names, ~known))

    def spec(self, stream: int) -> StreamSpec:
        return self.specs[self.spec_of.item(stream)]

    def table(self, stream: int) -> Table:
        return self.tables[self.table_of_spec.item(self.spec_of.item(stream))]

    def by_table(self, streams: Codes) -> Iterator[tuple[Table, Codes]]:
        for number, positions in groups(self.table_of_spec[self.spec_of[streams]]):
            if number:
                yield self.tables[number], streams[positions]

    def size(self, stream: int) -> int:
        """How many numbers a stream's answers rest on, once a window's panes are merged."""
        table = self.table(stream)
        width = table.spec.retention.accumulator_width
        if not table.by_label:
            return width
        seen = int(table.series_counts(self.slot_of[stream : stream + 1])[0])
        return width * max(seen, self.spec(stream).model.declared_labels)

    def sufficient_statistics(
        self, stream: int, at: float | None, now: float, prior: dict[str, Any] | None = None
    ) -> SufficientStatistics:
        """One stream's statistics, which may be a view of its table."""
        spec, table = self.spec(stream).with_prior(prior), self.table(stream)
        if not spec.retention.forgets and not table.by_label:
            return SufficientStatistics(spec, table.rows[self.slot_of.item(stream)], [])
        series, _ = table.series_of(self.slot_of[stream : stream + 1])
        rows, of_series = table.rows_of(series)
        labels = table.labels.texts.take(table.label_numbers(series)).tolist() if table.by_label else []
        return spec.sufficient_statistics(
            spec.accumulators_at(table.rows.take(rows, axis=0), of_series, series.size, at, now), labels
        )

    def find_series(self, table: Table, streams: Codes, labels: Texts, codes: Codes) -> Codes:
        """The series of each stream or, in a table with labels, of its label `labels[codes[i]]`; else 0."""
        slots = self.slot_of.take(streams)
        if not table.by_label:
            return slots
        return table.by_label.find(pairs_of(slots, table.labels.find(labels).take(codes)))

    @staticmethod
    def find_rows(table: Table, series: Codes, times: Floats) -> Codes:
        """The row of each series that holds data of its time; else 0."""
        return table.by_pane.find(_pane_pairs(table, series, times)) if table.by_pane else series

    # Memory

    @property
    def garbage_bytes(self) -> int:
        """What a compaction would free."""
        for_names = self.names.text_bytes + (self.names.end - 1) * STREAM_BYTES
        return self._held_bytes + for_names + sum(self._override_bytes.values()) - self.live_bytes

    @property
    def held_work(self) -> int:
        """What going through all streams takes, as the bytes that could be copied in that time."""
        return self.live_bytes + 50_000 * len(self.specs)

    def free_tables(self) -> None:
        """For a store that has been replaced. Whoever still holds it needs only its names and its news."""
        self.tables, self.written, self._held_by_table = {}, set(), Counter()

    def room(self, for_new: bool) -> float:
        """How many more bytes new streams and labels may take, or else the panes of those that exist."""
        return max(self.ceiling_bytes * (_SHARE_FOR_NEW if for_new else 1) - self.live_bytes, 0)

    def check_room(self, name: str, size: int, for_new: bool = True) -> None:
        if size > self.room(for_new):
            raise OverLimit(f"stream {brief(name)} needs more memory, and {NO_MEMORY}")

    def check_room_to_load(self, name: str, size: int) -> None:
        """A full daemon's backup must fit again, though the ceiling differs a little from one start to the next."""
        if size > max(self.ceiling_bytes * _SHARE_FOR_LOADS - self.live_bytes, 0):
            raise OverLimit(f"stream {brief(name)} needs more memory, and {NO_MEMORY}")

    def bytes_to_define(self, spec: StreamSpec) -> int:
        """What the first stream of a spec adds for the spec itself."""
        return 0 if self._members[self._spec_numbers.get(spec.key, 0)] else spec.held_bytes

    def bytes_to_undefine(self, spec: int, leaving: int) -> int:
        """What is freed of a spec itself if so many of its streams leave it."""
        return self.specs[spec].held_bytes if self._members[spec] == leaving else 0

    def bytes_of(self, table: Table, streams: Codes) -> int:
        """What these streams of one table add to `live_bytes`."""
        size = int(self.names.lengths(streams).sum()) + streams.size * (STREAM_BYTES + table.slot_bytes)
        series, _ = table.series_of(self.slot_of.take(streams))
        size += _label_bytes(table, series) if table.by_label else 0
        return size + (int(table.by_pane.counts(series).sum()) * table.pane_bytes if table.by_pane else 0)

    def _account(self, table: Table, live_bytes: int) -> None:
        self.live_bytes += live_bytes
        held = table.held_bytes
        self._held_bytes += held - self._held_by_table[table]
        self._held_by_table[table] = held

    def _set_spec(self, streams: Codes, spec: int) -> None:
        steps = [(earlier, -positions.size) for earlier, positions in groups(self.spec_of[streams])]
        for number, step in [*steps, (spec, streams.size)]:
            if number:
                was_used = bool(self._members[number])
                self._members[number] += step
                self.live_bytes += self.specs[number].held_bytes * (bool(self._members[number]) - was_used)
                self.count += step
        self.spec_of[streams] = spec
        self.version += 1
        self.flag(streams, _CHANGED)

    # Changing streams

    def define(self, spec: StreamSpec) -> int:
        """The number of a spec, which is recorded if it is new."""
        if spec.key not in self._spec_numbers:
            self.edits += 1
            number = self._spec_numbers[spec.key] = len(self.specs) + 1
            self.specs[number] = spec
            self._held_bytes += spec.held_bytes
            if spec.table_key not in self._table_numbers:
                self._table_numbers[spec.table_key] = len(self.tables) + 1
                self.tables[len(self.tables) + 1] = Table(spec)
            self.table_of_spec = grown(self.table_of_spec, number, number + 1)
            self.table_of_spec[number] = self._table_numbers[spec.table_key]
            self.records.append(Define(spec.settings))
        return self._spec_numbers[spec.key]

    def number(self, names: Texts) -> Codes:
        """The numbers of valid names; new ones are recorded."""
        self.edits += 1
        known = self.names.end
        # The columns grow first: growing lets reads in, and those must find a place for every name.
        self.spec_of = grown(self.spec_of, known, known + names.size)
        self.slot_of = grown(self.slot_of, known, known + names.size)
        self._dirty = grown(self._dirty, known, known + names.size)
        streams = self.names.add(names)
        if self.names.end > known:
            self.records.append(self.name_record(known, self.names.end))
        return streams

    def name_record(self, first: int, end: int) -> Name:
        content, starts = self.names.texts
        return Name(raw(content[starts[first] : starts[end]]))

    def assign(self, streams: Codes, spec: int, now: float) -> None:
        """Makes distinct streams empty ones of a spec; spec 0 deletes them."""
        for step in _in_steps(streams):
            self.edits += 1
            leaving = [(table, own, self.bytes_of(table, own)) for table, own in self.by_table(step)]
            table = self.tables[int(self.table_of_spec[spec])] if spec else None
            if table:
                self.touch(table, step, now)
            slots = table.add_slots(step) if table else 0
            for earlier, own, size in leaving:
                earlier.remove_slots(self.slot_of.take(own))
                self.live_bytes -= size
            self.slot_of[step] = slots
            self._set_spec(step, spec)
            if table:
                self._account(table, self.bytes_of(table, step))
            self.records.append(Assign(step.tobytes(), spec, now))

    def retype(self, streams: Codes, spec: int) -> None:
        """Gives distinct streams another spec of the same table, so that they keep their rows."""
        for step in _in_steps(streams):
            self.edits += 1
            self._set_spec(step, spec)
            self.records.append(Retype(step.tobytes(), spec))

    def override(self, record: Override) -> None:
        """Newer changes for a pattern replace older ones. A record without changes forgets the pattern."""
        self.edits += 1
        self.live_bytes -= self._override_bytes.pop(record.pattern, 0)
        replaced = {*record.changes, *(_RETENTION if any(map(record.changes.get, _RETENTION)) else ())}
        for older in self.overrides:
            if older.pattern == record.pattern:
                kept = older.changes if record.changes else {}
                older.changes = {key: value for key, value in kept.items() if key not in replaced}
        self.overrides = [each for each in (*self.overrides, Override(record.pattern, record.changes)) if each.changes]
        if own := [each for each in self.overrides if each.pattern == record.pattern]:
            self._override_bytes[record.pattern] = sum(each.held_bytes for each in own)
            self.live_bytes += self._override_bytes[record.pattern]
        self.records.append(record)

    # Changing rows

    def locate_series(self, table: Table, streams: Codes, labels: Texts, codes: Codes) -> Codes:
        """As `find_series`, but makes those that are missing."""
        series = self.find_series(table, streams, labels, codes)
        if series.all():
            return series
        self.edits += 1
        missing = np.flatnonzero(series == 0)
        firsts, places = first_seen(codes[missing].astype(np.int64))
        numbers = table.labels.add(labels.take(codes[missing[firsts]])).take(places)
        pairs = pairs_of(self.slot_of.take(streams[missing]), numbers)
        firsts, places = first_seen(pairs)
        added = table.add_series(pairs[firsts])
        self._account(table, _label_bytes(table, added))
        series[missing] = added.take(places)
        return series

    def locate_rows(self, table: Table, series: Codes, times: Floats) -> Codes:
        """As `find_rows`, but makes those that are missing."""
        if not table.by_pane:
            return series
        self.edits += 1
        pairs = _pane_pairs(table, series, times)
        rows = table.by_pane.find(pairs)
        if not rows.all():
            missing = np.flatnonzero(rows == 0)
            firsts, places = first_seen(pairs[missing])
            rows[missing] = table.add_panes(pairs[missing[firsts]], times[missing[firsts]]).take(places)
            self._account(table, firsts.size * table.pane_bytes)
        raise_to(table.newest, table.slots_at(series), 1, times)
        return rows

    def mark(self, table: Table, rows: Codes, owners: Codes, now: float) -> None:
        """Says that rows of these streams are about to change, so that the next commit holds them."""
        self.edits += 1
        table.mark(rows)
        self.written.add(table)
        self.touch(table, owners, now)
        self.flag(owners, _CHANGED)
        self._note_time(table, now)

    def write(self, table: Table, streams: Codes, labels: Texts, codes: Codes, accumulators: Rows) -> Codes:
        """Puts accumulator i in the row that its stream, its label and its time lead to. Gives those rows."""
        self.edits += 1
        series = self.locate_series(table, streams, labels, codes)
        rows = self.locate_rows(table, series, accumulators[:, TIME].copy()) if table.by_pane else series
        table.rows[rows] = accumulators
        self._note_time(table, accumulators[:, TIME].max(initial=-np.inf) if table.spec.retention.forgets else -np.inf)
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
            record.labels, record.label_codes = raw(labels.content), raw(codes)
        self.records.append(record)
        table.remove_rows(rows)
        self.live_bytes -= rows.size * table.pane_bytes
        self.drop_unused_labels(table, series)

    def drop_unused_labels(self, table: Table, series: Codes) -> None:
        """Removes those of these series that are labels without a row. No commit holds such a one."""
        if table.by_label:
            unused = distinct(series[table.by_pane.counts(series) == 0] if table.by_pane else series)
            self.live_bytes -= _label_bytes(table, unused)
            table.by_label.remove(unused)

    def touch(self, table: Table, streams: Codes, now: Any) -> None:
        if table.spec.settings.expire_after:
            self.touched = grown(self.touched, self.touched.size, self.names.end)
            self.touched[streams] = now

    def _note_time(self, table: Table, time: float) -> None:
        if time > table.latest and table.spec.retention.forgets:
            table.latest = time
            self.latest = max(self.latest, time)

    # News

    def flag(self, streams: Codes, flags: int) -> None:
        _flag(self._dirty, streams, int(flags))
        self._unread |= int(flags)

    def take_dirty(self, flags: Dirty) -> Codes:
        """The streams flagged since the last call, deleted ones included, in the order of their numbers."""
        if not self._unread & flags:
            return np.empty(0, np.uint32)
        self._unread &= ~int(flags)
        flagged = np.empty(self.names.end + 1, np.uint32)
        return flagged[: _take_flagged(self._dirty[: self.names.end], int(flags), flagged)]

    @property
    def has_changes(self) -> bool:
        return bool(self.records or self.written)


def _in_steps(streams: Codes) -> Iterator[Codes]:
    for start in range(0, streams.size, _STEP_STREAMS):
        if start:
            pause()
        yield streams[start : start + _STEP_STREAMS]


def _pane_pairs(table: Table, series: Codes, times: Floats) -> Offsets:
    window = table.spec.retention
    assert isinstance(window, Window)
    return pairs_of(series, window.keys(times))


def _label_bytes(table: Table, series: Codes) -> int:
    """A label's text is counted for each stream that has it, though they share it."""
    return series.size * (table.label_bytes + TEXT_BYTES) + int(table.labels.lengths(table.label_numbers(series)).sum())


@kernel
def _flag(flags: BytesOut, streams: Codes, bits: int) -> None:
    for i in range(streams.size):
        flags[streams[i]] |= bits


@kernel
def _take_flagged(flags: BytesOut, bit: int, flagged: CodesOut) -> int:
    found = 0
    for stream in range(flags.size):
        flagged[np.uint64(found)] = stream
        found += (flags[stream] & bit) != 0
        flags[stream] &= ~bit
    return found
