"""Changes, which any daemon can take.

A change is split into a part for each partition that it touches, each part is submitted as a record, and the results
are merged into one. Each part is atomic, but there is no transaction across partitions.

Every part carries the change's producer and sequence number, and a partition applies a number only once. So a change
that reached only some partitions is completed by sending all of it again. A change that comes without a number gets one
from this daemon, which then does the retrying that a client would do.
"""

import asyncio
import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol import messages
from conjugated_client.protocol.encoding import Receipt, Refusals, decode_reply
from conjugated_client.protocol.errors import BadRequest, Interrupted, Uncertain, UnknownProducer
from conjugated_client.protocol.messages import Change, Pattern

from ..compiled.codes import groups
from ..service.engine import OPERATIONS
from ..streams.batch import read_batch
from ..streams.journaling import forget_changes
from ..streams.packed import pack, unpack
from ..streams.patterns import Glob
from ..streams.records import Override
from ..streams.specs import StreamSpec
from ..streams.texts import Texts
from .bus import TRANSIENT, describe
from .partition_state import OUTDATED
from .reads import Reads
from .records import AnyBody, Enrol
from .replies import result_of, wait_for_all
from .splitting import as_record, is_worth_summarising, raw_record, summary_records

# An unnumbered change is retried for this long, which leaves time for NATS to elect a leader or a partition to move.
UNNUMBERED_SECONDS = 20.0
RETRY_SECONDS = 0.25
# The cache of streams' specs is emptied when it reaches this size, to bound its memory.
MOST_CACHED_SPECS = 200_000

# For each partition, the indices in a batch of the observations that belong to it.
Indices = dict[int, NDArray[np.intp]]


def _decode_results(results: Iterable[bytes], result_type: Any = Any) -> list[Any]:
    """Decode the partitions' results for one change, or raise the first error among them."""
    replies = [decode_reply(result) for result in results]
    forgotten = [isinstance(reply.failure(), UnknownProducer) for reply in replies]
    # `UnknownProducer` would tell the client that nothing was applied, which is true only if all partitions say it.
    if any(forgotten) and not all(forgotten):
        raise Uncertain("some partitions have forgotten this producer, so only the others applied the change")
    return [result_of(reply, result_type) for reply in replies]


def _merge_receipts(results: dict[int, bytes], indices: Indices) -> Receipt:
    """Make one receipt of the partitions' results. Each counts its refusals' positions within its own part."""
    receipts: list[Receipt] = _decode_results(results.values(), Receipt)
    positions_by_reason: dict[str, list[int]] = {}
    for partition, receipt in zip(results, receipts, strict=True):
        for group in receipt.refused:
            positions_in_batch = indices[partition][group.positions].tolist()
            positions_by_reason.setdefault(group.reason, []).extend(positions_in_batch)
    refused = [Refusals(reason, sorted(positions)) for reason, positions in positions_by_reason.items()]
    refused.sort(key=lambda group: group.positions[0])
    accepted = sum(receipt.accepted for receipt in receipts)
    late = sum(receipt.late for receipt in receipts)
    return Receipt(accepted, refused, late)


class Writes:
    """Carries out changes, on the cluster thread."""

    def __init__(self, reads: Reads) -> None:
        self._node = reads.node
        self._reads = reads
        # A change detector must see every value, so the streams that have one are never summarised.
        self._watched_globs = [Glob(rule.match) for rule in self._node.config.changes]
        # Each stream's spec as it was last seen, or None if its observations cannot be summarised.
        self._specs: dict[str, StreamSpec | None] = {}
        # This daemon's own identity as a producer, for changes that come without a number.
        self._producer: str | None = None
        self._last_sequence = 0
        self._unfinished_sequences: set[int] = set()

    async def change(self, request: Change) -> Any:
        """Apply a change on every partition that it touches, and return what a single daemon would."""
        if isinstance(request, messages.Register):
            return await self._register()
        numbering = (request.producer, request.sequence, request.floor)
        if None not in numbering:
            return await self._apply_numbered(request)
        if numbering != (None, None, None):
            raise BadRequest("producer, sequence and floor go together")
        return await self._apply_unnumbered(request)

    async def _register(self) -> str:
        """Make a new producer known to every partition, and return its id."""
        producer = secrets.token_hex(8)
        await wait_for_all(self._node.submit(partition, Enrol(producer)) for partition in self._node.partitions)
        return producer

    async def _submit(self, records: Mapping[int, AnyBody]) -> dict[int, bytes]:
        """Submit each partition's record concurrently, and return each partition's result."""
        try:
            results = await wait_for_all(self._node.submit(partition, body) for partition, body in records.items())
        except TRANSIENT as error:
            raise Interrupted(f"the cluster cannot store it now: {describe(error)}") from None
        return dict(zip(records, results, strict=True))

    # Changes that come without a number

    async def _apply_unnumbered(self, request: Change) -> Any:
        """Give a change a number, since only then is it safe to repeat an append whose fate is unknown."""
        self._last_sequence += 1
        sequence = self._last_sequence
        self._unfinished_sequences.add(sequence)
        try:
            return await self._apply_as_producer(request, sequence)
        finally:
            self._unfinished_sequences.discard(sequence)

    async def _apply_as_producer(self, request: Change, sequence: int) -> Any:
        deadline = time.monotonic() + UNNUMBERED_SECONDS
        may_be_applied = False
        while True:
            try:
                # A retry keeps the producer of the first try, or the partitions would not know it for a repeat.
                if not request.producer:
                    request.producer = self._producer or await self._register()
                self._producer = request.producer
                request.sequence = sequence
                request.floor = min(self._unfinished_sequences)
                return await self._apply_numbered(request)
            except (UnknownProducer, Uncertain) as error:
                # The producer was forgotten. Trying again as a new one is safe only if nothing can have been applied.
                request.producer = None
                self._producer = None
                if may_be_applied or isinstance(error, Uncertain):
                    raise Uncertain("the change may or may not have been applied") from None
            except TRANSIENT:
                may_be_applied = True
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(RETRY_SECONDS)

    # Splitting a numbered change among partitions

    async def _apply_numbered(self, request: Change) -> Any:
        # The exact type is tested, since a subclass such as `RetractMany` is about one stream and is sent whole.
        if type(request) is messages.ObserveMany:
            return await self._observe_many(request)
        parts = await self._split(request)
        records = {partition: as_record(part) for partition, part in parts.items()}
        encoded_results = await self._submit(records)
        results = _decode_results(encoded_results.values())
        if isinstance(request, messages.Reset | messages.Configure):
            return sum(results)  # Each is a number of streams.
        if isinstance(request, messages.BeginImport):
            return max(results)  # Each says how far the import has come in that partition.
        return results[0]

    async def _split(self, request: Change) -> Mapping[int, Change]:
        """The part of a change for each partition that it touches."""
        if isinstance(request, messages.Reset | messages.Configure):
            return await self._split_by_pattern(request)
        if isinstance(request, messages.Load) and request.parcel is not None:
            return self._split_load(request)
        if hasattr(request, "stream"):
            return {self._reads.partition_of_name(str(request.stream)): request}
        return dict.fromkeys(self._node.partitions, request)

    async def _split_by_pattern(self, request: messages.Reset | messages.Configure) -> dict[int, Change]:
        # `reset` and `delete` can give exact names in `stream` instead of a pattern. Each part uses the same field.
        names = getattr(request, "stream", None)
        pattern: Pattern
        if names is None:
            field = "pattern"
            pattern = request.pattern or []
        else:
            field = "stream"
            pattern = [names] if isinstance(names, str) else names
        checked = await self._dry_run(request, pattern)
        parts = self._reads.split_pattern(pattern)
        return {partition: msgspec.structs.replace(checked, **{field: part}) for partition, part in parts.items()}

    async def _dry_run(self, request: Change, pattern: Pattern) -> Change:
        """Try a change on copies of its streams, so that one partition does not refuse what the others have done.

        Raise what a single daemon would raise. Otherwise return the request to send.
        """
        # Resetting by a glob does not depend on what the streams hold, so none need be copied.
        limit = 0 if isinstance(request, messages.Reset) and isinstance(pattern, str) else None
        engine, answers = await self._reads.gather(
            pattern, limit=limit, producer=request.producer, sequence=request.sequence
        )
        forget_changes(engine.streams)  # From here on, the engine's records show only what this request does.
        # The repeat of a deletion would fail here, on the streams that its first try has already deleted.
        is_repeat = any(answer.already_applied for answer in answers)
        if isinstance(request, messages.Configure) or not is_repeat:
            OPERATIONS[type(request)].handle(engine, request, self._node.members.now())

        # What `configure` remembers for future streams can depend on the streams that match now. A partition sees only
        # some of those, so all partitions are sent the settings that the dry run arrived at.
        overrides = [record for record in engine.streams.records if isinstance(record, Override)]
        if overrides:
            return msgspec.structs.replace(request, **overrides[-1].changes)
        return request

    def _split_load(self, request: messages.Load) -> dict[int, Change]:
        stream_batch = unpack(request.parcel)
        partition_of_stream = self._node.partition_of(stream_batch.names)
        with_streams = set(partition_of_stream.tolist())
        # What `configure` said about future streams concerns every partition, even one that gets no streams now.
        partitions = self._node.partitions if request.configured else with_streams
        parts: dict[int, Change] = {}
        for partition in partitions:
            packed = None
            if partition in with_streams:
                packed = pack(stream_batch.only(partition_of_stream == partition))
            parts[partition] = msgspec.structs.replace(request, parcel=packed)
        return parts

    # Batches of observations

    async def _observe_many(self, batch: messages.ObserveMany) -> Receipt:
        """Send a batch as summaries where that is possible and shorter, and as its observations otherwise."""
        now = self._node.members.now()
        names, observations = read_batch(batch, now)
        worth_summarising = is_worth_summarising(names, observations)
        specs = self._cached_specs(names) if worth_summarising else None
        summaries: Mapping[int, AnyBody] = {}
        if specs is not None:
            summaries = summary_records(batch, names, observations, specs, self._node.partition_of, now)
        results = await self._submit(summaries)

        outdated = [partition for partition, result in results.items() if result == OUTDATED]
        if summaries and not outdated:
            # Summaries are never refused in part. But this may be a repeat of a batch that first went as observations.
            has_refusals = any(receipt.refused for receipt in _decode_results(results.values(), Receipt))
            if not has_refusals:  # This is the usual case, and skips sorting the observations by partition.
                return _merge_receipts(results, indices={})

        partition_of_observation = self._node.partition_of(names).take(observations.codes)
        indices = dict(groups(partition_of_observation))
        remaining = outdated if summaries else list(indices)
        records = {partition: raw_record(batch, names, observations, indices[partition]) for partition in remaining}
        results |= await self._submit(records)
        if worth_summarising and (outdated or self._has_uncached(names)):
            self._node.bus.spawn(self._refresh_specs(names))
        return _merge_receipts(results, indices)

    def _cached_specs(self, names: Texts) -> list[StreamSpec] | None:
        """The spec of each name, or None unless all of the streams are known to take summaries."""
        specs = []
        for name in names.tolist():
            spec = self._specs.get(name)
            if spec is None:
                return None
            specs.append(spec)
        return specs

    def _has_uncached(self, names: Texts) -> bool:
        return any(name not in self._specs for name in names.tolist())

    async def _refresh_specs(self, names: Texts) -> None:
        """Fetch the specs of some streams, so that their later batches can be summarised."""
        name_list = names.tolist()
        if len(self._specs) >= MOST_CACHED_SPECS:
            self._specs = {}
        # With these entries, batches that arrive meanwhile go as observations, and do not start the same fetch again.
        self._specs |= dict.fromkeys(name_list)
        try:
            engine, _ = await self._reads.gather(name_list)
        except TRANSIENT:
            self._specs = {}
            raise

        streams = engine.streams
        spec_numbers = streams.spec_of[streams.names.find(names)].tolist()
        watched = np.zeros(names.size, bool)
        for glob in self._watched_globs:
            watched |= glob.matches(names)
        for name, spec_number, is_watched in zip(name_list, spec_numbers, watched, strict=True):
            spec = streams.specs.get(spec_number)
            if spec is None:
                # The stream is named in batches but has had no value, and must not stop the others being summarised.
                # It gets a spec that no real stream is likely to have, so its first summary will come back outdated.
                spec = StreamSpec(messages.Settings(model="normal", min=-1.5e100))
            self._specs[name] = spec if spec.settled and spec.model.statistic.mergeable and not is_watched else None
