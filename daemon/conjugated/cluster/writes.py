"""Changes through any daemon: each becomes a record for every partition that it touches."""

import asyncio
import secrets
import time
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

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
from .node import TRANSIENT
from .reads import Reads, all_of, result_of
from .records import AnyBody, Enrol
from .replica import OUTDATED
from .splitting import VALUES_PER_NAME, as_record, share, summaries

UNNUMBERED_SECONDS = 20.0
MOST_KNOWN_SPECS = 200_000


class Writes:
    def __init__(self, reads: Reads) -> None:
        self.node, self._reads = reads.node, reads
        self._raw_only = [Glob(rule.match) for rule in self.node.config.changes]
        self._specs: dict[str, StreamSpec | None] = {}  # As last seen; None where summaries will not do.
        self._producer: str | None = None  # This daemon's own, for changes that come without a number.
        self._last_number, self._open_numbers = 0, set[int]()

    async def change(self, request: Change) -> Any:
        numbering = request.producer, request.sequence, request.floor
        if isinstance(request, messages.Register):
            return await self._register()
        if None not in numbering:
            return await self._numbered(request)
        if numbering != (None, None, None):
            raise BadRequest("producer, sequence and floor go together")
        # Only with a number can an append whose fate is unknown be tried again.
        self._last_number = number = self._last_number + 1
        self._open_numbers.add(number)
        deadline, tried = time.monotonic() + UNNUMBERED_SECONDS, False
        try:
            while True:
                try:
                    request.producer = self._producer = request.producer or self._producer or await self._register()
                    request.sequence, request.floor = number, min(self._open_numbers)
                    return await self._numbered(request)
                except (UnknownProducer, Uncertain) as error:
                    request.producer = self._producer = None
                    if tried or isinstance(error, Uncertain):
                        raise Uncertain("the change may or may not have been applied") from None
                except TRANSIENT:
                    tried = True
                    if time.monotonic() > deadline:
                        raise
                    await asyncio.sleep(0.25)
        finally:
            self._open_numbers.discard(number)

    async def _register(self) -> str:
        producer = secrets.token_hex(8)
        await all_of(self.node.submit(partition, Enrol(producer)) for partition in self.node.partitions)
        return producer

    async def _submit(self, records: dict[int, AnyBody]) -> dict[int, bytes]:
        try:
            return dict(
                zip(records, await all_of(self.node.submit(*record) for record in records.items()), strict=True)
            )
        except TRANSIENT as error:
            raise Interrupted(f"the cluster cannot store it now: {error or type(error).__name__}") from None

    def _results(self, verdicts: Iterable[bytes], shape: Any = Any) -> list[Any]:
        replies = list(map(decode_reply, verdicts))
        forgotten = [isinstance(reply.failure(), UnknownProducer) for reply in replies]
        if any(forgotten) and not all(forgotten):
            raise Uncertain("some partitions have forgotten this producer, so only the others applied the change")
        return [result_of(reply, shape) for reply in replies]

    async def _numbered(self, request: Change) -> Any:
        if type(request) is messages.ObserveMany:
            return await self._observe_many(request)
        replace = msgspec.structs.replace
        parts: dict[int, Change] = dict.fromkeys(self.node.partitions, request)
        if isinstance(request, messages.Reset | messages.Configure):
            stream = getattr(request, "stream", None)
            pattern = request.pattern if stream is None else [stream] if isinstance(stream, str) else stream
            field, request = "pattern" if stream is None else "stream", await self._rehearsed(request, pattern or [])
            parts = {at: replace(request, **{field: own}) for at, own in self._reads.shares(pattern or []).items()}
        elif isinstance(request, messages.Load) and request.parcel is not None:
            stream_batch = unpack(request.parcel)
            homes = self.node.partition_of(stream_batch.names)
            parts = {
                at: replace(request, stream_batch=pack(stream_batch.only(homes == at)) if at in homes else None)
                for at in (parts if request.configured else set(homes.tolist()))
            }
        elif hasattr(request, "stream"):
            parts = {self._reads.home(str(request.stream)): request}
        results = self._results((await self._submit({at: as_record(part) for at, part in parts.items()})).values())
        if isinstance(request, messages.Reset | messages.Configure):
            return sum(results)
        return max(results) if isinstance(request, messages.BeginImport) else results[0]

    async def _rehearsed(self, request: Any, pattern: Pattern) -> Any:
        """Tries a change on copies first, so that one partition does not refuse what the others have done."""
        limit = 0 if isinstance(request, messages.Reset) and isinstance(pattern, str) else None
        engine, gathered = await self._reads.gather(
            pattern, limit=limit, producer=request.producer, sequence=request.sequence
        )
        forget_changes(engine.streams)
        if isinstance(request, messages.Configure) or not any(each.answered for each in gathered):
            OPERATIONS[type(request)].handle(engine, request, self.node.members.now())
        remembered = [record.changes for record in engine.streams.records if isinstance(record, Override)]
        return msgspec.structs.replace(request, **remembered[-1]) if remembered else request

    async def _observe_many(self, batch: messages.ObserveMany) -> Receipt:
        now = self.node.members.now()
        names, observations = read_batch(batch, now)
        records: dict[int, AnyBody] = {}
        worth_it = len(observations) >= VALUES_PER_NAME * names.size > 0
        specs = [self._specs.get(name) for name in names.tolist()] if worth_it else [None]
        if None not in specs:
            records |= summaries(batch, names, observations, specs, self.node.partition_of, now)  # type: ignore[arg-type]
        verdicts = await self._submit(records)
        outdated = [partition for partition, verdict in verdicts.items() if verdict == OUTDATED]
        positions: dict[int, Any] = {}
        if outdated or not records or any(receipt.refused for receipt in self._results(verdicts.values(), Receipt)):
            positions = dict(groups(self.node.partition_of(names).take(observations.codes)))
            raw = outdated if records else positions
            verdicts |= await self._submit({at: share(batch, names, observations, positions[at]) for at in raw})
            if worth_it and (outdated or not all(map(self._specs.__contains__, names.tolist()))):
                self.node.bus.spawn(self._learn_specs(names))
        receipts, refused = self._results(verdicts.values(), Receipt), dict[str, list[int]]()
        for partition, receipt in zip(verdicts, receipts, strict=True):
            for group in receipt.refused:
                refused.setdefault(group.reason, []).extend(positions[partition][group.positions].tolist())
        groups_in_order = sorted(
            (Refusals(reason, sorted(own)) for reason, own in refused.items()), key=lambda group: group.positions[0]
        )
        accepted, late = (sum(getattr(receipt, field) for receipt in receipts) for field in ("accepted", "late"))
        return Receipt(accepted, groups_in_order, late)

    async def _learn_specs(self, names: Texts) -> None:
        listed = names.tolist()
        self._specs = self._specs if len(self._specs) < MOST_KNOWN_SPECS else {}
        self._specs |= dict.fromkeys(listed)
        try:
            streams = (await self._reads.gather(listed))[0].streams
        except TRANSIENT:
            self._specs = {}
            raise
        watched = np.any([np.zeros(names.size, bool), *(glob.matches(names) for glob in self._raw_only)], axis=0)
        for name, number, is_watched in zip(
            listed, streams.spec_of[streams.names.find(names)].tolist(), watched, strict=True
        ):
            spec = streams.specs.get(number)
            if spec is None:  # It has had no value yet. Any settings do until then, since one will find them outdated.
                spec = StreamSpec(messages.Settings(model="normal", min=-1.5e100))
            self._specs[name] = spec if spec.settled and spec.model.statistic.mergeable and not is_watched else None
