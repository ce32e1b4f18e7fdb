"""Everything that outlives the process, and how it becomes commits and comes back from them."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from ..streams.parcels import compacted
from ..streams.records import StreamRecord
from ..streams.store import RECORD_BYTES, Streams
from .alerts import Alerts, Happen
from .producers import ProducerRecord, Producers

# The journal is replaced by a snapshot once it is this many times the state's size, which bounds both
# the disk and the time to start. A record counts as at least the bytes that replay in the same time.
JOURNAL_RATIO = 3
SMALLEST_JOURNAL_BYTES = 8 << 20
SMALLEST_RECORD_BYTES = 4096

AnyRecord = StreamRecord | ProducerRecord | Happen
_decode = msgspec.msgpack.Decoder(list[AnyRecord]).decode


def _size(record: Any) -> int:
    return sum(len(item) for item in msgspec.structs.astuple(record) if isinstance(item, bytes | memoryview))


def _cost(records: Iterable[AnyRecord]) -> int:
    return sum(
        _size(record) + (SMALLEST_RECORD_BYTES if isinstance(record, StreamRecord) else 200) for record in records
    )


class Commit(NamedTuple):
    """Records from one instant. A snapshot holds the whole state, and replaces all that came before."""

    records: list[AnyRecord]
    snapshot: bool

    def pieces(self) -> Iterator[bytes]:
        """At least one, so that every commit moves the journal's end."""
        if not self.records:
            yield msgspec.msgpack.encode([])
        start = size = 0
        for end, record in enumerate(self.records, 1):
            size += _size(record) + 100
            if size >= RECORD_BYTES // 2 or end == len(self.records):
                yield msgspec.msgpack.encode(self.records[start:end])
                start, size = end, 0


class State:
    def __init__(self, pieces: Iterable[tuple[bytes, bool]] = ()) -> None:
        """Replays stored pieces, each with whether it belongs to the snapshot."""
        self.streams = Streams()
        self.producers = Producers()
        self.alerts = Alerts()
        self._snapshot_cost = self._journal_cost = 0
        self._copy_streams: Callable[[], list[StreamRecord]] | None = None  # While a snapshot is being prepared.
        for piece, in_snapshot in pieces:
            records = _decode(piece)
            for record in records:
                if isinstance(record, ProducerRecord):
                    self.producers.replay(record)
                elif isinstance(record, Happen):
                    self.alerts.replay(record)
                else:
                    self.streams.replay(record)
            self._snapshot_cost += _cost(records) * in_snapshot
            self._journal_cost += _cost(records) * (not in_snapshot)

    @property
    def has_changes(self) -> bool:
        return self.streams.has_changes or bool(self.producers.records or self.alerts.records or self._copy_streams)

    @property
    def _wasteful(self) -> bool:
        garbage = self.streams.garbage_bytes
        return garbage > 1 << 20 and garbage > self.streams.held_bytes // 2

    def discard_changes(self, now: float) -> None:
        """In place of a commit, where the changes came from a log that holds them already."""
        if self._wasteful:
            self.streams = compacted(self.streams, now)
        self.streams.forget_changes()
        self.producers.records, self.alerts.records = [], []

    def prepare_snapshot(self, now: float) -> Callable[[], object] | None:
        """If the next commit should be a snapshot, gives its slow part, which may run on another thread meanwhile."""
        if self._copy_streams is not None or not self.has_changes:
            return None
        # While streams are being added, the journal is little more than the state, and a snapshot would not shorten it.
        budget = max(JOURNAL_RATIO * max(self._snapshot_cost, self.streams.held_bytes // 2), SMALLEST_JOURNAL_BYTES)
        if self._journal_cost <= budget and not self._wasteful:
            return None
        self.streams = compacted(self.streams, now) if self._wasteful else self.streams
        self._copy_streams = functools.cache(self.streams.snapshot(now))
        self.streams.forget_changes()
        return self._copy_streams

    def take_commit(self, now: float) -> Commit:
        self.prepare_snapshot(now)
        if self._copy_streams is None:
            commit = Commit([*self.streams.take_records(), *self.producers.records, *self.alerts.records], False)
            self._journal_cost += _cost(commit.records)
        else:
            commit = self._snapshot_with([*self._copy_streams(), *self.streams.take_records()])
            self._copy_streams, self._snapshot_cost, self._journal_cost = None, _cost(commit.records), 0
        self.producers.records, self.alerts.records = [], []
        return commit

    def snapshot(self, now: float) -> Commit:
        return self._snapshot_with(self.streams.snapshot(now)())

    def _snapshot_with(self, of_streams: list[StreamRecord]) -> Commit:
        return Commit([*of_streams, *self.producers.snapshot(), *self.alerts.snapshot()], snapshot=True)
