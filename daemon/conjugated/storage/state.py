"""Everything that outlives the process, and how it becomes commits and comes back from them.

The state has three parts: streams, producers and alerts. Each lists its own changes as records. `take_commit`
collects those of all three at one instant, which is what keeps a request's effect and its answer together.

Now and then a commit is a snapshot instead, which replaces all before it. That happens when the journal has grown
long, or when the streams hold much garbage: compacting them renumbers them, so earlier records no longer apply.
"""

import itertools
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
_LIGHT_RECORD_BYTES = 200  # The same for a record of producers or alerts, which replays without any array work.
_FRAMING_BYTES = 100  # About what a record takes in a piece, beside its arrays.
_PRODUCER_WORK_BYTES = 2000  # Copying this much takes as long as making one producer's records.
_SMALLEST_GARBAGE_BYTES = 1 << 20  # Less is not worth a compaction.

AnyRecord = StreamRecord | ProducerRecord | Happen
Pieces = Iterable[tuple[bytes, bool]]  # Each with whether it belongs to the snapshot.
_decode = msgspec.msgpack.Decoder(list[AnyRecord]).decode


def _size(record: Any) -> int:
    """The bytes in a record's arrays, which are nearly all of a large one."""
    return sum(len(item) for item in msgspec.structs.astuple(record) if isinstance(item, bytes | memoryview))


def _cost(records: Iterable[AnyRecord]) -> int:
    """What it takes to store and replay records, in bytes."""
    cost = 0
    for record in records:
        overhead = SMALLEST_RECORD_BYTES if isinstance(record, StreamRecord) else _LIGHT_RECORD_BYTES
        cost += _size(record) + overhead
    return cost


def in_pieces(records: Iterable[AnyRecord]) -> Iterator[bytes]:
    """Encodes records a few megabytes at a time. There is always a piece, so every commit moves the journal's end."""
    piece: list[AnyRecord] = []
    size = 0
    for record in records:
        if size >= journaling.RECORD_BYTES // 2:
            yield msgspec.msgpack.encode(piece)
            piece = []
            size = 0
        piece.append(record)
        size += _size(record) + _FRAMING_BYTES
    yield msgspec.msgpack.encode(piece)


class Commit(NamedTuple):
    """Records from one instant. A snapshot holds the whole state, and replaces all that came before."""

    records: list[AnyRecord]
    snapshot: bool
    events: list[Alert]  # Those that it stores for the first time.

    def pieces(self) -> Iterator[bytes]:
        """Encodes the records. They are copies, so another thread may do this while the state goes on changing."""
        return in_pieces(self.records)


class State:
    """The streams, producers and alerts of a daemon, or of one partition of a cluster."""

    def __init__(self, pieces: Pieces = ()) -> None:
        self.no_snapshot_before = -math.inf  # The service puts snapshots off after one has failed.
        self.load(pieces)

    def load(self, pieces: Pieces) -> None:
        """Forgets everything, and replays stored pieces."""
        self.streams = Streams()
        self.producers = Producers()
        self.alerts = Alerts()
        self._snapshot_cost = 0
        self._journal_cost = 0
        for piece, in_snapshot in pieces:
            records = _decode(piece)
            for record in records:
                self._replay(record)
            if in_snapshot:
                self._snapshot_cost += _cost(records)
            else:
                self._journal_cost += _cost(records)

    def _replay(self, record: AnyRecord) -> None:
        if isinstance(record, ProducerRecord):
            self.producers.replay(record)
        elif isinstance(record, Happen):
            self.alerts.replay(record)
        else:
            journaling.replay(self.streams, record)

    @property
    def edits(self) -> int:
        """Between two commits, this grows before anything that a request can change is changed."""
        return self.streams.edits + len(self.producers.records)

    @property
    def has_changes(self) -> bool:
        """Whether there is anything to commit."""
        return self.streams.has_changes or bool(self.producers.records or self.alerts.records)

    @property
    def _wasteful(self) -> bool:
        """Whether the garbage outweighs the live streams, or takes an eighth of their ceiling."""
        streams = self.streams
        tolerated = min(streams.live_bytes, streams.ceiling_bytes / 8)
        return streams.garbage_bytes > max(tolerated, _SMALLEST_GARBAGE_BYTES)

    def _compact(self, now: float) -> None:
        """Replaces the streams with a copy that has no garbage. Reads use the old ones while it is made."""
        old = self.streams
        self.streams = aside(2 * old.held_work, lambda: compacted(old, now))
        old.free_tables()

    def discard_changes(self, now: float) -> None:
        """Takes the place of a commit, where the changes came from a log that holds them already."""
        if self._wasteful:
            self._compact(now)
        journaling.forget_changes(self.streams)
        self.producers.records = []
        self.alerts.records = []

    def snapshot_is_due(self, now: float) -> bool:
        """Whether the next commit will be a snapshot."""
        # While streams are being added, the journal is little more than the state, and a snapshot would not shorten it.
        state_cost = max(self._snapshot_cost, self.streams.live_bytes // 2)
        budget = max(JOURNAL_RATIO * state_cost, SMALLEST_JOURNAL_BYTES)
        return now >= self.no_snapshot_before and (self._journal_cost > budget or self._wasteful)

    def take_commit(self, now: float) -> Commit:
        """All changes since the last commit, or a snapshot if one is due. The caller must see that it is stored."""
        is_snapshot = self.snapshot_is_due(now)
        records = self._take_snapshot(now) if is_snapshot else self._take_changes()
        events = [record.event for record in self.alerts.records]
        self.producers.records = []
        self.alerts.records = []
        return Commit(records, is_snapshot, events)

    def _take_changes(self) -> list[AnyRecord]:
        records: list[AnyRecord] = [*journaling.take_records(self.streams)]
        # Alerts are read only now, since events can come in while the rows are copied.
        records += self.producers.records
        records += self.alerts.records
        self._journal_cost += _cost(records)
        return records

    def _take_snapshot(self, now: float) -> list[AnyRecord]:
        if self._wasteful:
            self._compact(now)
        journaling.forget_changes(self.streams)
        records = aside(self._snapshot_work, lambda: [*self._snapshot_without_alerts(now)])
        records += self.alerts.snapshot()
        self._snapshot_cost = _cost(records)
        self._journal_cost = 0
        return records

    def snapshot(self, now: float) -> list[bytes]:
        """The whole state, as the pieces of a data file. The changes that await a commit stay listed."""
        alerts = list(self.alerts.snapshot())
        records = itertools.chain(self._snapshot_without_alerts(now), alerts)
        return aside(self._snapshot_work, lambda: list(in_pieces(records)))

    @property
    def _snapshot_work(self) -> int:
        """What a snapshot takes, as the bytes that could be copied in that time."""
        return self.streams.held_work + _PRODUCER_WORK_BYTES * len(self.producers)

    def _snapshot_without_alerts(self, now: float) -> Iterator[AnyRecord]:
        """Alerts are left to the daemon's own thread, since their events can come in while this runs beside it."""
        yield from journaling.snapshot(self.streams, now)
        yield from self.producers.snapshot()
