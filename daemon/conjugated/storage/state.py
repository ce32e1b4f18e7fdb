"""Everything that outlives the process, and how it becomes commits and comes back from them."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from conjugated_client.protocol.updates import Alert

from ..pacing import aside
from ..streams import journaling
from ..streams.installing import compacted
from ..streams.records import StreamRecord
from ..streams.store import Streams
from .alerts import Alerts, Happen
from .producers import ProducerRecord, Producers

# The journal is replaced by a snapshot once it is this many times the state's size, which bounds both
# the disk and the time to start. A record counts as at least the bytes that replay in the same time.
JOURNAL_RATIO = 3
SMALLEST_JOURNAL_BYTES = 8 << 20
SMALLEST_RECORD_BYTES = 4096

AnyRecord = StreamRecord | ProducerRecord | Happen
Pieces = Iterable[tuple[bytes, bool]]  # Each with whether it belongs to the snapshot.
_decode = msgspec.msgpack.Decoder(list[AnyRecord]).decode


def _size(record: Any) -> int:
    return sum(len(item) for item in msgspec.structs.astuple(record) if isinstance(item, bytes | memoryview))


def _cost(records: Iterable[AnyRecord]) -> int:
    return sum(
        _size(record) + (SMALLEST_RECORD_BYTES if isinstance(record, StreamRecord) else 200) for record in records
    )


def in_pieces(records: Iterable[AnyRecord]) -> Iterator[bytes]:
    """Encodes records a few megabytes at a time. There is always a piece, so every commit moves the journal's end."""
    piece: list[AnyRecord] = []
    size = 0
    for record in records:
        if size >= journaling.RECORD_BYTES // 2:
            yield msgspec.msgpack.encode(piece)
            piece, size = [], 0
        piece.append(record)
        size += _size(record) + 100
    yield msgspec.msgpack.encode(piece)


class Commit(NamedTuple):
    """Records from one instant. A snapshot holds the whole state, and replaces all that came before."""

    records: list[AnyRecord]
    snapshot: bool
    events: list[Alert]  # Those that it stores for the first time.

    def pieces(self) -> Iterator[bytes]:
        return in_pieces(self.records)


class State:
    def __init__(self, pieces: Pieces = ()) -> None:
        self.no_snapshot_before = -math.inf
        self.load(pieces)

    def load(self, pieces: Pieces) -> None:
        """Forgets everything, and replays stored pieces."""
        self.streams = Streams()
        self.producers = Producers()
        self.alerts = Alerts()
        self._snapshot_cost = self._journal_cost = 0
        for piece, in_snapshot in pieces:
            records = _decode(piece)
            for record in records:
                if isinstance(record, ProducerRecord):
                    self.producers.replay(record)
                elif isinstance(record, Happen):
                    self.alerts.replay(record)
                else:
                    journaling.replay(self.streams, record)
            self._snapshot_cost += _cost(records) * in_snapshot
            self._journal_cost += _cost(records) * (not in_snapshot)

    @property
    def edits(self) -> int:
        """Between two commits, this grows before anything that a request can change is changed."""
        return self.streams.edits + len(self.producers.records)

    @property
    def has_changes(self) -> bool:
        return self.streams.has_changes or bool(self.producers.records or self.alerts.records)

    @property
    def _wasteful(self) -> bool:
        streams = self.streams
        return streams.garbage_bytes > max(min(streams.live_bytes, streams.ceiling_bytes / 8), 1 << 20)

    def _compact(self, now: float) -> None:
        old = self.streams
        self.streams = aside(2 * old.held_work, lambda: compacted(old, now))
        old.free_tables()

    def discard_changes(self, now: float) -> None:
        """In place of a commit, where the changes came from a log that holds them already."""
        if self._wasteful:
            self._compact(now)
        journaling.forget_changes(self.streams)
        self.producers.records, self.alerts.records = [], []

    def snapshot_is_due(self, now: float) -> bool:
        # While streams are being added, the journal is little more than the state, and a snapshot would not shorten it.
        budget = max(JOURNAL_RATIO * max(self._snapshot_cost, self.streams.live_bytes // 2), SMALLEST_JOURNAL_BYTES)
        return now >= self.no_snapshot_before and (self._journal_cost > budget or self._wasteful)

    def take_commit(self, now: float) -> Commit:
        is_snapshot = self.snapshot_is_due(now)
        records: list[AnyRecord]
        if is_snapshot:
            if self._wasteful:
                self._compact(now)
            journaling.forget_changes(self.streams)
            records = aside(self._snapshot_work, lambda: [*self._snapshot_without_alerts(now)])
            records += self.alerts.snapshot()
            self._snapshot_cost, self._journal_cost = _cost(records), 0
        else:
            records = [*journaling.take_records(self.streams), *self.producers.records, *self.alerts.records]
            self._journal_cost += _cost(records)
        events = [record.event for record in self.alerts.records]
        self.producers.records, self.alerts.records = [], []
        return Commit(records, is_snapshot, events)

    def snapshot(self, now: float) -> list[bytes]:
        """The whole state, as the pieces of a data file."""
        alerts = list(self.alerts.snapshot())
        records = (record for part in (self._snapshot_without_alerts(now), alerts) for record in part)
        return aside(self._snapshot_work, lambda: list(in_pieces(records)))

    @property
    def _snapshot_work(self) -> int:
        return self.streams.held_work + 2000 * len(self.producers)

    def _snapshot_without_alerts(self, now: float) -> Iterator[AnyRecord]:
        """Alerts are left to the daemon's own thread, since their events can come in while this runs beside it."""
        yield from journaling.snapshot(self.streams, now)
        yield from self.producers.snapshot()
