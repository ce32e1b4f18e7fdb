"""All streams: their names, kinds and rows, and the records of what changed."""

import secrets
from collections.abc import Callable, Iterator
from enum import IntFlag
from itertools import compress
from typing import Any

import numpy as np

from conjugated_client.errors import Refused, UnknownStream, brief
from conjugated_client.limits import NAME_RULE
from conjugated_client.messages import Pattern

from ..models.coding import groups
from ..models.compiled import BytesOut, Codes, CodesOut, Rows, kernel
from .columns import grown
from .kinds import Kind, Sample
from .names import NameIndex
from .patterns import Glob, has_wildcard
from .records import Assign, Define, Name, Override, StreamRecord, Write
from .table import LabelTable, Table
from .texts import Texts

# Records are cut to about this size, so that none needs much memory to write or read.
RECORD_BYTES = 1 << 22
_STREAM_BYTES, _KIND_BYTES = 48, 2000
NO_LIMIT = 1 << 31
_MEMORY = ("half_life", "window")


def raw(column: Any) -> bytes:
    """An array that nothing changes any more, in a form that msgpack writes without another copy."""
    return memoryview(column.reshape(-1).view(np.uint8))  # type: ignore[return-value]


class News(IntFlag):
    """Each reader of changes has its own bit in a stream's byte."""

    PUBLISH = 1
    HISTORY = 2
    LIVE = 4  # It took data that is not backfill.


_CHANGED = int(News.PUBLISH | News.HISTORY)


class Streams:
    """A stream is known by its name's number. Its kind is 0 if it does not exist."""

    def __init__(self) -> None:
        self.names = NameIndex()
        self.kind_of = np.zeros(1, np.uint32)
        self.first_row = np.zeros(1, np.uint32)
        self.touched = np.zeros(1)  # Kept only for streams that expire.
        self.kinds: dict[int, Kind] = {}
        self.tables: dict[int, Table] = {}
        self.table_of_kind = np.zeros(1, np.uint32)
        self.overrides: list[Override] = []
        self.count = 0
        self.version = secrets.randbits(48)  # Changes whenever a stream comes, goes or changes its kind.
        self.garbage_bytes = 0
        self._news, self._unread = np.zeros(1, np.uint8), 0
        self._kind_numbers: dict[bytes, int] = {}
        self._table_numbers: dict[bytes, int] = {}
        self._records: list[StreamRecord] = []
        self._written: set[Table] = set()

    # Finding

    def exists(self, name: str) -> bool:
        return bool(self.kind_of[self.names.find_one(name)])

    def find(self, name: str) -> int:
        stream = self.names.find_one(name)
        if not self.kind_of.item(stream):
            raise UnknownStream(f"there is no stream {brief(name)}")
        return stream

    def select(self, pattern: Pattern) -> Codes:
        """The streams that match a glob or, in their order, those in a list."""
        if isinstance(pattern, str) and not has_wildcard(pattern):
            streams = np.array([self.names.find_one(pattern)], np.uint32)
            return streams[self.kind_of[streams] > 0]
        if isinstance(pattern, str):
            matched = Glob(pattern).matches(self.names.texts) & (self.kind_of[: self.names.end] > 0)
            return np.flatnonzero(matched).astype(np.uint32)
        names = list(dict.fromkeys(pattern))
        streams = self.names.find(Texts.of(names))
        if streams.size != len(names) or not self.kind_of[streams].all():
            for name in names:
                self.find(name)
        return streams

    def split_known(self, names: list[str]) -> tuple[list[str], list[str]]:
        """The distinct names that are streams, and those that are not."""
        names = list(dict.fromkeys(names))
        texts = Texts.of(names)
        if texts.size != len(names):
            raise Refused(f"a stream's name is {NAME_RULE}")
        known = self.kind_of[self.names.find(texts)] > 0
        return list(compress(names, known)), list(compress(names, ~known))

    def kind(self, stream: int) -> Kind:
        return self.kinds[self.kind_of.item(stream)]

    def table(self, stream: int) -> Table:
        return self.tables[self.table_of_kind.item(self.kind_of.item(stream))]

    def by_table(self, streams: Codes) -> Iterator[tuple[Table, Codes]]:
        for number, positions in groups(self.table_of_kind[self.kind_of[streams]]):
            if number:
                yield self.tables[number], streams[positions]

    def row_count(self, stream: int) -> int:
        return int(self.table(stream).row_counts(self.first_row[stream : stream + 1])[0])

    def read(self, stream: int) -> tuple[Rows, list[str]]:
        """A stream's rows, which may be a view of the table, and their labels."""
        table, first = self.table(stream), self.first_row.item(stream)
        if not isinstance(table, LabelTable):
            return table.rows[first : first + 1], []
        rows, _ = table.rows_of(self.first_row[stream : stream + 1])
        return table.rows.take(rows, axis=0), table.labels.texts.take(table.labels_of(rows)).tolist()

    def sample(self, name: str, at: float | None, now: float, prior: dict[str, Any] | None = None) -> Sample:
        stream = self.find(name)
        kind = self.kind(stream).with_prior(prior)
        rows, labels = self.read(stream)
        return kind.sample(kind.cells_at(rows, at, now), labels)

    @property
    def held_bytes(self) -> int:
        rows = sum(table.size * table.row_bytes for table in self.tables.values())
        return rows + self.names.end * _STREAM_BYTES + len(self.kinds) * _KIND_BYTES

    # Changing

    def define(self, kind: Kind) -> int:
        """The number of a kind, which is recorded if it is new."""
        if kind.key not in self._kind_numbers:
            number = self._kind_numbers[kind.key] = len(self.kinds) + 1
            self.kinds[number] = kind
            if kind.table_key not in self._table_numbers:
                self._table_numbers[kind.table_key] = len(self.tables) + 1
                self.tables[len(self.tables) + 1] = (LabelTable if kind.model.labelled else Table)(kind)
            self.table_of_kind = grown(self.table_of_kind, number, number + 1)
            self.table_of_kind[number] = self._table_numbers[kind.table_key]
            self._records.append(Define(kind.settings))
        return self._kind_numbers[kind.key]

    def number(self, names: Texts) -> Codes:
        """The numbers of valid names; new ones are recorded."""
        known = self.names.end
        streams = self.names.add(names)
        if self.names.end > known:
            self.kind_of = grown(self.kind_of, known, self.names.end)
            self.first_row = grown(self.first_row, known, self.names.end)
            self._news = grown(self._news, known, self.names.end)
            self._records.append(self._name_record(known, self.names.end))
        return streams

    def assign(self, streams: Codes, kind: int, now: float) -> None:
        """Makes distinct streams empty ones of a kind; kind 0 deletes them."""
        for table, leaving in self.by_table(streams):
            rows, _ = table.rows_of(self.first_row[leaving])
            table.release(rows)
            self.count -= leaving.size
            self.garbage_bytes += rows.size * table.row_bytes + leaving.size * _STREAM_BYTES + _KIND_BYTES
        self.kind_of[streams] = kind
        self.version += 1
        self.flag(streams, _CHANGED)
        if kind:
            table = self.tables[int(self.table_of_kind[kind])]
            self.first_row[streams] = table.open(streams.size)
            self.count += streams.size
            self.touch(table, streams, now)
        self._records.append(Assign(streams.tobytes(), kind, now))

    def touch(self, table: Table, streams: Codes, now: Any) -> None:
        if table.kind.settings.expire_after:
            self.touched = grown(self.touched, self.touched.size, self.names.end)
            self.touched[streams] = now

    def locate(self, table: Table, streams: Codes, labels: Texts, codes: Codes, limit: int = NO_LIMIT) -> Codes:
        """The row of each stream or, in a table with labels, of its label `labels[codes[i]]`."""
        if not isinstance(table, LabelTable):
            return self.first_row.take(streams)
        rows = table.locate(self.first_row, streams, table.labels.add(labels).take(codes), limit)
        if not rows.all():  # Labels past the limit stay in the index until the next compaction.
            self.garbage_bytes += int((labels.lengths()[np.unique(codes[rows == 0])] + _STREAM_BYTES).sum())
        return rows

    def mark(self, table: Table, rows: Codes, owners: Codes, now: float) -> None:
        """Says that rows changed, so that the next commit holds them."""
        table.mark(rows, owners)
        self.touch(table, owners, now)
        self.flag(owners, _CHANGED)
        self._written.add(table)

    def flag(self, streams: Codes, news: int) -> None:
        _flag(self._news, streams, int(news))
        self._unread |= int(news)

    def take_news(self, news: News) -> Codes:
        """The streams flagged since the last call, deleted ones included, in the order of their numbers."""
        if not self._unread & news:
            return np.empty(0, np.uint32)
        self._unread &= ~int(news)
        flagged = np.empty(self.names.end + 1, np.uint32)
        return flagged[: _take_flagged(self._news[: self.names.end], int(news), flagged)]

    def override(self, record: Override) -> None:
        """Newer changes for a pattern replace older ones, so that repeating `configure` adds nothing."""
        replaced = {*record.changes, *(_MEMORY if any(map(record.changes.get, _MEMORY)) else ())}
        for older in self.overrides:
            if older.pattern == record.pattern:
                older.changes = {key: value for key, value in older.changes.items() if key not in replaced}
        self.overrides = [older for older in self.overrides if older.changes]
        self.overrides.append(Override(record.pattern, record.changes))
        self._records.append(record)

    # Records

    @property
    def has_changes(self) -> bool:
        return bool(self._records or self._written)

    def take_records(self) -> list[StreamRecord]:
        """What changed since the last call."""
        records, self._records = self._records, []
        while self._written:
            table = self._written.pop()
            records += self._writes(table, *table.take_changes())
        return records

    def forget_changes(self) -> None:
        self._records = []
        while self._written:
            self._written.pop().take_changes()

    def snapshot(self, now: float) -> Callable[[], list[StreamRecord]]:
        """What makes the records that rebuild everything, with the same numbers.

        It may run later, on another thread. The streams are then still those of now, but a row that has changed
        since may be read half-written: the records of those changes must follow.
        """
        end = self.names.end
        kind_of, first_row = self.kind_of[:end].copy(), self.first_row[:end].copy()
        defined: list[StreamRecord] = [Define(kind.settings) for kind in self.kinds.values()]
        defined += [Override(override.pattern, override.changes) for override in self.overrides]
        defined += [self._name_record(first, min(first + (1 << 16), end)) for first in range(1, end, 1 << 16)]

        def copy() -> list[StreamRecord]:
            records = defined + [Assign(raw(own.astype(np.uint32)), kind, now) for kind, own in groups(kind_of) if kind]
            for number, members in groups(self.table_of_kind.take(kind_of)):
                if number:
                    rows, owners = self.tables[number].rows_of(first_row.take(members))
                    records += self._writes(self.tables[number], rows, members.take(owners).astype(np.uint32))
            return records

        return copy

    def _name_record(self, first: int, end: int) -> Name:
        content, starts = self.names.texts
        return Name(raw(content[starts[first] : starts[end]]))

    def _writes(self, table: Table, all_rows: Codes, all_owners: Codes) -> Iterator[Write]:
        step = max(RECORD_BYTES // table.row_bytes, 1)
        for start in range(0, all_rows.size, step):
            rows, owners = all_rows[start : start + step], all_owners[start : start + step]
            write = Write(raw(owners), raw(table.rows.take(rows, axis=0)))
            if isinstance(table, LabelTable):
                labels, codes = table.distinct_labels(rows)
                write.labels, write.label_codes = raw(labels.content), raw(codes)
            if table.kind.settings.expire_after:
                write.touched = raw(self.touched[owners])
            yield write

    def replay(self, record: StreamRecord) -> None:
        match record:
            case Define():
                self.define(Kind(record.settings))
            case Name():
                self.number(Texts.split(record.names))
            case Assign():
                self.assign(np.frombuffer(record.streams, np.uint32).copy(), record.kind, record.time)
            case Override():
                self.override(record)
            case Write():
                streams = np.frombuffer(record.streams, np.uint32).copy()
                table = self.table(int(streams[0]))
                codes = np.frombuffer(record.label_codes, np.uint32)
                rows = self.locate(table, streams, Texts.split(record.labels), codes)
                table.rows[rows] = np.frombuffer(record.rows).reshape(rows.size, -1)
                self.touch(table, streams, np.frombuffer(record.touched))
        self._records.clear()


@kernel
def _flag(news: BytesOut, streams: Codes, bits: int) -> None:
    for i in range(streams.size):
        news[streams[i]] |= bits


@kernel
def _take_flagged(news: BytesOut, bit: int, flagged: CodesOut) -> int:
    found = 0
    for stream in range(news.size):
        flagged[np.uint64(found)] = stream
        found += (news[stream] & bit) != 0
        news[stream] &= ~bit
    return found
