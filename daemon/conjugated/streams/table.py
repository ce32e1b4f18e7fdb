"""Column tables: a row of statistics for each stream, or for each label of a stream."""

import numpy as np

from ..models.coding import compress
from ..models.compiled import BytesOut, Codes, CodesOut, Offsets, OffsetsOut, inlined, kernel, prefetch
from .columns import grown, slot_count, zeros
from .kinds import Kind
from .names import SEED, NameIndex
from .texts import Texts


class Table:
    """Row 0 belongs to no stream. Rows that streams give up are left until the next compaction."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind  # Any one of the kinds that share the table.
        self.size = 1
        self.rows = np.zeros((1, kind.memory.row_width))
        self._changed = np.zeros(1, np.uint8)
        self._changes: list[tuple[Codes, Codes]] = []

    @property
    def row_bytes(self) -> int:
        return int(self.rows.strides[0])

    def reserve(self, more: int) -> None:
        self.rows = grown(self.rows, self.size, self.size + more)
        self._changed = grown(self._changed, self.size, self.size + more)

    def open(self, streams: int) -> Codes:
        """A first row for each of some new streams."""
        self.reserve(streams)
        self.size += streams
        return np.arange(self.size - streams, self.size, dtype=np.uint32)

    def rows_of(self, firsts: Codes) -> tuple[Codes, Codes]:
        """All rows of the streams with these first rows, and the position in `firsts` of each one's owner."""
        return firsts, np.arange(firsts.size, dtype=np.uint32)

    def row_counts(self, firsts: Codes) -> Codes:
        return np.ones_like(firsts)

    def release(self, rows: Codes) -> None:
        self._changed[rows] = 0

    def mark(self, rows: Codes, owners: Codes) -> None:
        """Notes rows for the next commit."""
        fresh = np.empty(rows.size, np.uint32)
        fresh = fresh[: _mark(self._changed, rows, fresh)]
        if fresh.size:
            self._changes.append((rows.take(fresh), owners.take(fresh)))

    def take_changes(self) -> tuple[Codes, Codes]:
        """The rows marked since the last call, and their streams."""
        nothing = np.empty(0, np.uint32)
        rows, owners = (np.concatenate(part) for part in zip((nothing, nothing), *self._changes, strict=True))
        self._changes.clear()
        held = self._changed.take(rows).view(bool)
        self._changed[rows] = 0
        return (rows, owners) if held.all() else (rows[held], owners[held])


@kernel
def _mark(changed: BytesOut, rows: Codes, fresh: CodesOut) -> int:
    found = 0
    for i in range(rows.size):
        fresh[found] = i
        found += changed[rows[i]] == 0
        changed[rows[i]] = 1
    return found


NEXT, RANK = 0, 1


class LabelTable(Table):
    """A stream's rows form a chain, newest first, and a hash index finds one by stream and label."""

    def __init__(self, kind: Kind) -> None:
        super().__init__(kind)
        self.labels = NameIndex()
        self._keys = np.zeros(1, np.int64)  # stream << 32 | label; 0 once released.
        self._links = np.zeros(2, np.uint32)  # NEXT and RANK, for each row.
        self._slots = np.zeros(slot_count(0), np.uint32)

    def open(self, streams: int) -> Codes:
        return np.zeros(streams, np.uint32)

    def row_counts(self, firsts: Codes) -> Codes:
        return self._links[RANK::2][firsts]

    def rows_of(self, firsts: Codes) -> tuple[Codes, Codes]:
        lengths = self.row_counts(firsts)
        rows = np.empty(int(lengths.sum()), np.uint32)
        _follow_chains(self._links, firsts, rows)
        return rows, np.repeat(np.arange(firsts.size, dtype=np.uint32), lengths)

    def labels_of(self, rows: Codes) -> Codes:
        return self._keys.take(rows).astype(np.uint32)

    def distinct_labels(self, rows: Codes) -> tuple[Texts, Codes]:
        """The labels of these rows, each once, and every row's position among them."""
        used, codes = compress(self.labels_of(rows), self.labels.end)
        return self.labels.texts.take(used), codes

    def release(self, rows: Codes) -> None:
        super().release(rows)
        self._keys[rows] = 0

    def locate(self, first_rows: CodesOut, streams: Codes, labels: Codes, limit: int) -> Codes:
        """The row for each stream and label, made if need be; 0 where the stream has `limit` labels."""
        needed = self.size + streams.size
        self.reserve(streams.size)
        self._keys = grown(self._keys, self.size, needed)
        self._links = grown(self._links, 2 * self.size, 2 * needed)
        if slot_count(needed) > self._slots.size:
            self._slots = zeros((slot_count(needed),), np.uint32)
            _rehash(self._slots, self._keys, self.size, SEED)
        rows = np.empty(streams.size, np.uint32)
        index = (self._slots, self._keys, self._links)
        self.size = _locate(*index, self.size, first_rows, streams, labels, limit, SEED, rows)
        return rows


@inlined
def _home(key: int, seed: int, slots: int) -> int:
    mixed = np.uint64(key ^ seed) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64(mixed >> np.uint64(32))) & (slots - 1)


@kernel
def _locate(
    slots: CodesOut,
    keys: OffsetsOut,
    links: CodesOut,
    size: int,
    first_rows: CodesOut,
    streams: Codes,
    labels: Codes,
    limit: int,
    seed: int,
    rows: CodesOut,
) -> int:
    for i in range(rows.size):
        rows[i] = _home((np.int64(streams[i]) << 32) | labels[i], seed, slots.size)
    for i in range(rows.size):
        if i + 32 < rows.size:
            prefetch(slots, rows[i + 32])
            prefetch(keys, slots[rows[i + 16]])
        key, slot = (np.int64(streams[i]) << 32) | labels[i], np.int64(rows[i])
        while slots[slot] and keys[slots[slot]] != key:
            slot = (slot + 1) & (slots.size - 1)
        if not slots[slot]:
            first = first_rows[streams[i]]
            if links[2 * first + RANK] < limit:
                keys[size], links[2 * size + NEXT], links[2 * size + RANK] = (key, first, links[2 * first + RANK] + 1)
                slots[slot] = first_rows[streams[i]] = size
                size += 1
        rows[i] = slots[slot]
    return size


@kernel
def _rehash(slots: CodesOut, keys: Offsets, size: int, seed: int) -> None:
    for row in range(1, size):
        if keys[row]:
            slot = _home(keys[row], seed, slots.size)
            while slots[slot]:
                slot = (slot + 1) & (slots.size - 1)
            slots[slot] = row


@kernel
def _follow_chains(links: Codes, firsts: Codes, rows: CodesOut) -> None:
    filled = 0
    for row in firsts:
        while row:
            rows[filled] = row
            filled += 1
            row = links[2 * row + NEXT]
