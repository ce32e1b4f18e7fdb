"""One partition's state machine, which does no I/O.

It wraps the same engine that a single daemon has. Applying a record depends only on the state and the record: the
time, the rules and the memory limit all come from the log, and never from this daemon's clock or settings. That is why
replicas which have applied the same records hold the same streams, and give the same result for each record.

A record's *result* is an encoded reply, as a client would get it, or else `OUTDATED`.
"""

import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol.encoding import Receipt
from conjugated_client.protocol.errors import ConjugatedError, Refused
from conjugated_client.protocol.messages import Change, Configured
from conjugated_client.protocol.updates import Alert

from ..budget import Budget
from ..compiled.kernels import Codes
from ..config import Config, History
from ..monitoring.alerts import MOST_FIRING
from ..service.base import Dispatcher, Job
from ..service.changes import apply_once, refuse_for_good
from ..service.codec import failure, parse, success
from ..service.engine import Engine
from ..service.housekeeping import idle_streams
from ..service.reading import Reader
from ..storage.journal import FORMAT_VERSION, StorageError
from ..storage.producers import Admit, Answer
from ..storage.state import State
from ..streams.clock import follow_clock
from ..streams.columns import grown
from ..streams.installing import absorb, growth
from ..streams.packed import pack, unpack_trusted
from ..streams.store import Dirty
from ..streams.stream_batches import StreamBatch, extract
from ..streams.windows import free_idle_windows
from .chunks import assemble
from .records import (
    Absorb,
    Announce,
    Apply,
    Changed,
    Enrol,
    Expire,
    FollowClock,
    Gather,
    Gathered,
    Record,
    Rules,
    Snapshot,
    Void,
)

# The result of summaries that cannot be merged in. Their sequence number stays unused, for the observations to take.
OUTDATED = b"outdated"
_DONE = success(None, None)
_decode_record = msgspec.msgpack.Decoder(Record).decode


def _decode_snapshot(encoded: bytes | None) -> Snapshot:
    if not encoded:
        return Snapshot(FORMAT_VERSION, rules=None, unfinished={}, pieces=[])
    snapshot = msgspec.msgpack.decode(encoded, type=Snapshot)
    if snapshot.format > FORMAT_VERSION:
        raise StorageError(f"a snapshot has format version {snapshot.format}, from a newer release")
    return snapshot


def _partition_config(config: Config) -> Config:
    """The daemon's settings, as they apply to one partition."""
    history = History(math.ceil(config.history.megabytes / config.cluster.partitions))
    # The rules for streams come from the log. So does one of the limits, which is why each partition needs a copy.
    limits = msgspec.structs.replace(config.limits)
    return msgspec.structs.replace(config, history=history, limits=limits, streams=[])


class PartitionState(Dispatcher):
    """The streams of one partition. Changes reach them through `apply`, and clients' reads through `receive`."""

    def __init__(
        self,
        config: Config,
        budget: Budget,
        run_on_worker: Callable[..., None],
        now: float,
        position: int = 0,
        encoded_snapshot: bytes | None = None,
    ) -> None:
        """Start empty, or from a snapshot that was taken at `position`."""
        snapshot = _decode_snapshot(encoded_snapshot)
        state = State((piece, True) for piece in snapshot.pieces)
        super().__init__(Engine(_partition_config(config), state, now, budget))
        # With this list, the monitor only proposes alert transitions, and `maintenance` puts them in the alerts' log.
        self.engine.monitor.proposals = []
        self.position = position  # That of the last chunk applied.
        self._reader = Reader(self, run_on_worker)
        self._unfinished = snapshot.unfinished
        self._void: Void | None = None
        self._rules: Rules | None = None
        if snapshot.rules is not None:
            self._set_rules(snapshot.rules)
        # For subscriptions: by stream number, the position at which each stream was last seen to have changed.
        self._changed_at = np.zeros(1, np.int64)
        self._numbered_by = self.engine.streams

    def snapshot(self, now: float) -> bytes:
        """Encode the whole state, for the constructor to take."""
        pieces = self.engine.state.snapshot(now)
        return msgspec.msgpack.encode(Snapshot(FORMAT_VERSION, self._rules, self._unfinished, pieces))

    # Applying the log

    def apply(self, chunk: bytes, refusal: str | None = None) -> bytes | None:
        """Take the log's next chunk. If it completes a record, apply the record and return its result.

        With a `refusal`, the record is refused for that reason instead. After an exception, the state may hold part
        of the record and must be thrown away.
        """
        self.position += 1
        encoded = assemble(self._unfinished, chunk)
        if encoded is None:
            return None
        record = _decode_record(encoded)
        self.engine.streams.ceiling_bytes = record.ceiling_bytes
        result = self._apply_record(record, refusal)
        # The engine tracks its changes for a journal, which a partition does not have: the log is its journal.
        self.engine.state.discard_changes(record.time)
        return result

    def take_void(self) -> Void | None:
        """Return the `Void` record that was just applied, if any. Acting on it takes I/O, so the replica does that."""
        void = self._void
        self._void = None
        return void

    def _apply_record(self, record: Record, refusal: str | None) -> bytes:
        match record.body:
            case Apply() as change:
                return self._apply_change(change, refusal, record.time)
            case Absorb() if refusal:  # The sender falls back on the observations, which may well succeed.
                return OUTDATED
            case Absorb() as summaries:
                return self._absorb(summaries, record.time)
            case _ if refusal:
                return failure(Refused(refusal), None)
            case Void() as void:
                self._void = void
            case FollowClock(seconds_behind):
                follow_clock(self.engine.streams, record.time, seconds_behind)
            case Enrol(producer):
                self._enrol(producer, record.ceiling_bytes)
            case Rules() as rules:
                self._set_rules(rules)
            case Expire():
                self._expire(record.time)
            case Announce() as announcement:
                self._announce(announcement, record.time)
        return _DONE

    def _apply_change(self, change: Apply, refusal: str | None, now: float) -> bytes:
        try:
            request = parse(change.header, change.arrays)
            assert isinstance(request, Change)
            if refusal:
                return refuse_for_good(self.engine, request, refusal, now)
            return apply_once(self.engine, request, now)
        except ConjugatedError as error:
            return failure(error, None)

    def _absorb(self, summaries: Absorb, now: float) -> bytes:
        """Merge in all of a batch's summaries, or none of them. A repeat gets the result that the first one got."""
        streams = self.engine.streams
        producers = self.engine.state.producers
        try:
            first_result = producers.first_answer(summaries.producer, summaries.sequence, summaries.floor)
        except ConjugatedError as error:
            return failure(error, None)
        if first_result:
            return first_result

        stream_batches = [unpack_trusted(packed) for packed in summaries.stream_batches]
        targets = [(stream_batch, streams.names.find(stream_batch.names)) for stream_batch in stream_batches]
        if not self._can_absorb(targets, now):
            return OUTDATED
        flags = Dirty.LIVE if summaries.live else 0
        for stream_batch, numbers in targets:
            absorb(streams, numbers, stream_batch, now)
            streams.flag(numbers, flags)
        result = success(Receipt(summaries.observations, []), None)
        producers.record(Answer(summaries.producer, summaries.floor, summaries.sequence, result))
        return result

    def _can_absorb(self, targets: list[tuple[StreamBatch, Codes]], now: float) -> bool:
        """Whether merging each batch into the streams with those numbers would do what its observations would."""
        streams = self.engine.streams
        added_bytes = 0
        for stream_batch, numbers in targets:
            # The streams must exist, and still be in the one table that the summaries were made for.
            table_numbers = streams.table_of_spec[streams.spec_of[numbers]]
            table = streams.tables.get(int(table_numbers[0]))
            if table is None or table_numbers.min() != table_numbers.max():
                return False
            if table.spec.table_key != stream_batch.spec.table_key:
                return False

            # At a limit, some observations must be refused, and a summary cannot tell which.
            new_labels, size = growth(streams, numbers, stream_batch, now)
            added_bytes += size
            label_counts = table.series_counts(streams.slot_of[numbers]) + new_labels
            if new_labels.any() and label_counts.max() > self.engine.policy.most_labels:
                return False
            if added_bytes > streams.room(for_new=True):
                return False
        return True

    def _enrol(self, producer: str, ceiling_bytes: float) -> None:
        producers = self.engine.state.producers
        if producers.floor(producer) is None:  # A repeated record must not wipe what the producer has been answered.
            producers.record(Admit(producer))
            producers.trim(self.engine.config.limits.producers, ceiling_bytes)

    def _set_rules(self, rules: Rules) -> None:
        self._rules = rules
        self.engine.policy = rules.policy
        self.engine.config.limits.producers = rules.most_producers

    def _expire(self, now: float) -> None:
        streams = self.engine.streams
        # Uptime differs between replicas, so it must play no part here. The record's sender has allowed for its own.
        idle = idle_streams(streams, now, uptime=np.inf)
        streams.assign(idle, 0, now)  # A stream with spec 0 is deleted.
        free_idle_windows(streams, now)

    def _announce(self, announcement: Announce, now: float) -> None:
        """Make events of the transitions that change something. Two replicas may have proposed the same one."""
        alerts = self.engine.state.alerts
        for transition in announcement.transitions:
            is_firing = (transition.name, transition.stream) in alerts.firing
            if transition.state == "firing" and (is_firing or len(alerts.firing) >= MOST_FIRING):
                continue
            if transition.state == "cleared" and not is_firing:
                continue
            event = Alert(alerts.last_number + 1, now, *transition)
            alerts.record(event)
            self.engine.announcements.append(event)

    # Answering questions

    def dispatch(self, job: Job, now: float) -> bytes | None:
        """Answer a client's read, which has come through `receive`."""
        return self._reader.answer(job, now)

    def gather(self, question: Gather) -> Gathered:
        """Copy the streams that match a pattern. Unknown names are left out, for the asker's handler to report."""
        streams = self.engine.streams
        pattern = question.pattern
        if not isinstance(pattern, str):
            pattern, _ = streams.split_known(pattern)
        matching = streams.select(pattern)
        configured = [Configured(override.pattern, override.changes) for override in streams.overrides]
        already_applied = self.engine.state.producers.has_answered(question.producer or "", question.sequence or 0)
        stream_batches = self._pack(matching[: question.limit])
        return Gathered(self.position, stream_batches, matching.size, configured, already_applied)

    def changed(self, question: Changed) -> Gathered:
        """Copy the streams that have one of the prefixes and changed after a position."""
        streams = self.engine.streams
        self._stamp_changes()
        end = streams.names.end
        has_changed = self._changed_at[:end] > question.after
        exists = streams.spec_of[:end] > 0
        numbers = np.flatnonzero(has_changed & exists).astype(np.uint32)
        matches_by_prefix = [streams.names.texts.start_with(prefix, numbers) for prefix in question.prefixes]
        matching = numbers[np.any(matches_by_prefix, axis=0)]
        return Gathered(self.position, self._pack(matching), matching.size)

    def _stamp_changes(self) -> None:
        """Turn the engine's dirty flags into positions, since a flag can be taken only once but many daemons ask.

        Doing this when asked, and not for each record, costs writes nothing. A stamp may then be later than its
        change, which at worst sends a stream twice.
        """
        streams = self.engine.streams
        if streams is not self._numbered_by:  # A compaction has renumbered the streams, and flagged them all.
            self._changed_at = np.zeros(1, np.int64)
            self._numbered_by = streams
        self._changed_at = grown(self._changed_at, self._changed_at.size, streams.names.end)
        self._changed_at[streams.take_dirty(Dirty.PUBLISH)] = self.position

    def _pack(self, numbers: NDArray[Any]) -> list[bytes]:
        return [pack(stream_batch) for stream_batch, _ in extract(self.engine.streams, numbers)]
