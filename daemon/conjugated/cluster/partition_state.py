"""One partition's state, without I/O. Every holder applies the same records to it, and so they agree."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from conjugated_client.protocol.encoding import Receipt
from conjugated_client.protocol.errors import ConjugatedError, Refused
from conjugated_client.protocol.messages import Change, Configured
from conjugated_client.protocol.updates import Alert

from ..budget import Budget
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
from ..streams.stream_batches import extract
from .bus import assemble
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

OUTDATED = b"outdated"
_DONE = success(None, None)
_decode = msgspec.msgpack.Decoder(Record).decode


class Replica(Dispatcher):
    """Changes reach it through `apply`, and reads through `receive`."""

    def __init__(
        self,
        config: Config,
        budget: Budget,
        run_slowly: Callable[..., None],
        now: float,
        position: int = 0,
        stored: bytes | None = None,
    ) -> None:
        snapshot = msgspec.msgpack.decode(stored, type=Snapshot) if stored else Snapshot(FORMAT_VERSION, None, {}, [])
        if snapshot.format > FORMAT_VERSION:
            raise StorageError(f"a snapshot has format version {snapshot.format}, from a newer release")
        history = History(-(-config.history.megabytes // config.cluster.partitions))
        config = msgspec.structs.replace(
            config, history=history, limits=msgspec.structs.replace(config.limits), streams=[]
        )
        super().__init__(Engine(config, State((piece, True) for piece in snapshot.pieces), now, budget))
        self.engine.monitor.proposals = []
        self.position = position
        self.voided: Void | None = None  # Set by such a record, for the holder to act on.
        self._reader = Reader(self, run_slowly)
        self._unfinished, self._rules = snapshot.unfinished, snapshot.rules
        self._changed_at, self._stamped = np.zeros(1, np.int64), self.engine.streams
        self._follow_rules()

    def dispatch(self, job: Job, now: float) -> bytes | None:
        return self._reader.answer(job, now)

    def _follow_rules(self) -> None:
        if self._rules is not None:
            self.engine.policy, self.engine.config.limits.producers = self._rules.policy, self._rules.most_producers

    def snapshot(self, now: float) -> bytes:
        pieces = self.engine.state.snapshot(now)
        return msgspec.msgpack.encode(Snapshot(FORMAT_VERSION, self._rules, self._unfinished, pieces))

    def apply(self, chunk: bytes, refusal: str | None = None) -> bytes | None:
        """Takes the log's next chunk. Gives the verdict, if that completes a record.

        With a `refusal`, the record is turned down for that reason. After an exception this replica is of no use.
        """
        self.position += 1
        if (content := assemble(self._unfinished, chunk)) is None:
            return None
        record, state = _decode(content), self.engine.state
        state.streams.ceiling_bytes = record.ceiling_bytes
        verdict = _DONE
        match record.body:
            case Apply(header, arrays):
                verdict = self._change(header, arrays, refusal, record.time)
            case Absorb() as summaries:
                verdict = OUTDATED if refusal else self._absorb(summaries, record.time)
            case _ if refusal:
                verdict = failure(Refused(refusal), None)
            case Void() as void:
                self.voided = void
            case FollowClock(seconds_behind):
                follow_clock(state.streams, record.time, seconds_behind)
            case Enrol(producer) if state.producers.floor(producer) is None:
                state.producers.record(Admit(producer))
                state.producers.trim(self.engine.config.limits.producers, record.ceiling_bytes)
            case Rules() as rules:
                self._rules = rules
                self._follow_rules()
            case Expire():
                state.streams.assign(idle_streams(state.streams, record.time, np.inf), 0, record.time)
            case Announce(verdicts):
                for proposed in verdicts:  # Two holders may both have seen it.
                    firing = (proposed.name, proposed.stream) in state.alerts.firing
                    event = Alert(state.alerts.last_number + 1, record.time, *proposed)
                    room = len(state.alerts.firing) < MOST_FIRING
                    if {"firing": room and not firing, "cleared": firing}.get(event.state, True):
                        state.alerts.record(event)
                        self.engine.announcements.append(event)
        state.discard_changes(record.time)
        return verdict

    def _change(self, header: bytes, arrays: list[bytes], refusal: str | None, now: float) -> bytes:
        try:
            request = parse(header, arrays)
            assert isinstance(request, Change)
            if refusal:
                return refuse_for_good(self.engine, request, refusal, now)
            return apply_once(self.engine, request, now)
        except ConjugatedError as error:
            return failure(error, None)

    def _absorb(self, summaries: Absorb, now: float) -> bytes:
        streams, producers = self.engine.streams, self.engine.state.producers
        try:
            if first := producers.first_answer(summaries.producer, summaries.sequence, summaries.floor):
                return first
        except ConjugatedError as error:
            return failure(error, None)
        stream_batches = [
            (stream_batch, streams.names.find(stream_batch.names))
            for stream_batch in map(unpack_trusted, summaries.stream_batches)
        ]
        more_bytes = 0
        for stream_batch, members in stream_batches:
            tables = streams.table_of_spec[streams.spec_of[members]]
            table = streams.tables.get(int(tables[0]))
            if table is None or tables.min() != tables.max() or table.spec.table_key != stream_batch.spec.table_key:
                return OUTDATED
            new_labels, size = growth(streams, members, stream_batch, now)
            more_bytes += size
            labels = table.series_counts(streams.slot_of[members]) + new_labels
            # Near a limit the observations themselves are needed, to tell which of them are refused.
            if (new_labels.any() and labels.max() > self.engine.policy.most_labels) or more_bytes > streams.room(True):
                return OUTDATED
        for stream_batch, members in stream_batches:
            absorb(streams, members, stream_batch, now)
            streams.flag(members, Dirty.LIVE * summaries.live)
        verdict = success(Receipt(summaries.observations, []), None)
        producers.record(Answer(summaries.producer, summaries.floor, summaries.sequence, verdict))
        return verdict

    def gather(self, question: Gather) -> Gathered:
        state, pattern = self.engine.state, question.pattern
        chosen = state.streams.select(pattern if isinstance(pattern, str) else state.streams.split_known(pattern)[0])
        configured = [Configured(override.pattern, override.changes) for override in state.streams.overrides]
        answered = state.producers.has_answered(question.producer or "", question.sequence or 0)
        return Gathered(self.position, self._packed(chosen[: question.limit]), chosen.size, configured, answered)

    def changed(self, question: Changed) -> Gathered:
        streams = self.engine.streams
        if streams is not self._stamped:  # A compaction renumbered the streams, and flagged them all.
            self._changed_at, self._stamped = np.zeros(1, np.int64), streams
        self._changed_at = grown(self._changed_at, self._changed_at.size, streams.names.end)
        self._changed_at[streams.take_dirty(Dirty.PUBLISH)] = self.position
        fresh = np.flatnonzero(
            (self._changed_at[: streams.names.end] > question.after) & (streams.spec_of[: streams.names.end] > 0)
        )
        numbers, texts = fresh.astype(np.uint32), streams.names.texts
        chosen = numbers[np.any([texts.start_with(prefix, numbers) for prefix in question.prefixes], axis=0)]
        return Gathered(self.position, self._packed(chosen), chosen.size)

    def _packed(self, chosen: Any) -> list[bytes]:
        return [pack(stream_batch) for stream_batch, _ in extract(self.engine.streams, chosen)]
