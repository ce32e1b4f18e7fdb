"""Reads, which any daemon can answer.

A read of one stream is forwarded to a replica of that stream's partition. A read over many streams is a scatter and
gather: each partition sends copies of its matching streams, the copies go into a temporary engine, and the single
daemon's handler runs on that engine. So no operation needs a second implementation for clusters.
"""

import asyncio
import time
from typing import Any, NamedTuple

import msgspec

from conjugated_client.protocol import messages
from conjugated_client.protocol.errors import BadRequest
from conjugated_client.protocol.messages import Pattern, Request

from ..budget import claim
from ..compiled.codes import groups
from ..service.engine import OPERATIONS, Backups, Engine, Later
from ..service.housekeeping import LISTING_SECONDS, forget_backups
from ..service.operations.monitoring import search_pattern
from ..storage.state import State
from ..streams.installing import install
from ..streams.packed import unpack_trusted
from ..streams.patterns import has_wildcard
from ..streams.records import Override
from ..streams.texts import Texts
from .node import Node
from .records import Gather, Gathered, Read
from .replies import result_of, wait_for_all

# A gathered stream is in memory three times: packed, unpacked, and installed in the engine.
_COPIES_IN_MEMORY = 3
_GATHERED_AT_ONCE = 4
# The dashboard keeps asking for its list, so a gathered list is reused for one second for each so many streams in it.
# That bounds the rate at which a dashboard makes the cluster copy streams.
_LISTED_STREAMS_PER_SECOND = 20_000


class _Listing(NamedTuple):
    """The streams that were last gathered for the dashboard's list."""

    pattern: str
    gathered_at: float  # On the monotonic clock.
    engine: Engine

    def is_fresh(self) -> bool:
        lifetime = self.engine.streams.count / _LISTED_STREAMS_PER_SECOND
        return time.monotonic() <= self.gathered_at + lifetime


def _streams_needed_by(request: Request) -> Pattern:
    """Which streams a read over many streams looks at."""
    if isinstance(request, messages.Backup) and request.copy is None:
        return "*"  # A backup's first request freezes everything. Its later ones only fetch pieces of that copy.
    field = "pattern" if hasattr(request, "pattern") else "streams"
    return getattr(request, field, [])


class Reads:
    """Routes reads to partitions, and keeps the copies that outlive a request: backups and the dashboard's list."""

    def __init__(self, node: Node) -> None:
        self.node = node
        # A temporary engine needs the rules for streams, but must not run alerts or change detectors.
        self._temporary_config = msgspec.structs.replace(node.config, alerts=[], changes=[])
        self._backups: Backups = {}
        self._listing: _Listing | None = None

    def drop_unused_copies(self) -> None:
        """Free the backups and the list that nobody has come back for."""
        forget_backups(self._backups, self.node.members.now())
        if self._listing and time.monotonic() > self._listing.gathered_at + LISTING_SECONDS:
            self._listing = None

    def split_pattern(self, pattern: Pattern) -> dict[int, Pattern]:
        """The partitions that a glob or a list of names can match, each with its part of the pattern."""
        if isinstance(pattern, str):
            if has_wildcard(pattern):
                return dict.fromkeys(self.node.partitions, pattern)
            return {self.partition_of_name(pattern): pattern}
        # `Texts` cannot hold a NUL. No stream has one in its name either, so any partition can answer for such a name.
        names = Texts.of([name.replace("\0", "") for name in pattern])
        partitions = self.node.partition_of(names)
        return {partition: [pattern[index] for index in indices] for partition, indices in groups(partitions)}

    def partition_of_name(self, name: str) -> int:
        """The partition of one stream."""
        (partition,) = self.split_pattern([name])
        return partition

    async def gather(self, pattern: Pattern, **options: Any) -> tuple[Engine, list[Gathered]]:
        """Copy the matching streams into a temporary engine, and return it with each partition's answer.

        `options` are further fields of the `Gather` question.
        """
        return await self._gather_from(self.split_pattern(pattern), options)

    async def _gather_from(self, parts: dict[int, Pattern], options: dict[str, Any]) -> tuple[Engine, list[Gathered]]:
        """A copy's size is known only when it has come, so a few come at a time, and none after one did not fit."""
        turns = asyncio.Semaphore(_GATHERED_AT_ONCE)
        failures: list[Exception] = []

        async def ask(partition: int, part: Pattern) -> Gathered:
            async with turns:
                if failures:
                    raise failures[0]
                try:
                    answer: Gathered = result_of(await self.node.ask(partition, Gather(part, **options)), Gathered)
                    claim(_COPIES_IN_MEMORY * sum(map(len, answer.stream_batches)))
                except Exception as error:
                    failures.append(error)
                    raise
                return answer

        answers = await wait_for_all(ask(partition, part) for partition, part in parts.items())
        return self._engine_with(answers), answers

    def _engine_with(self, answers: list[Gathered]) -> Engine:
        now = self.node.members.now()
        engine = Engine(self._temporary_config, State(), now, self.node.budget)
        engine.backups = self._backups  # A backup takes many requests, each of which has an engine of its own.
        for answer in answers:
            for stream_batch in answer.stream_batches:
                install(engine.streams, unpack_trusted(stream_batch), now)
            for configured in answer.configured:
                engine.streams.override(Override(*configured))
        return engine

    async def read(self, request: Request, header: bytes) -> Any:
        """Carry out a read, whose encoded form is `header`.

        Return its result or, if it was forwarded, the bytes of the replica's reply, which go to the client as they are.
        """
        if isinstance(request, messages.Overview):
            return await self._overview(request)
        stream = getattr(request, "stream", None)
        # `alerts` can name one stream, but a partition's replica does not have the alert events.
        if isinstance(stream, str) and not isinstance(request, messages.Alerts):
            return await self.node.ask(self.partition_of_name(stream), Read(header))

        if isinstance(request, messages.Browse):
            engine = await self._listing_engine(search_pattern(request.search))
        elif isinstance(request, messages.Backup) and request.partition is not None:
            if request.partition not in self.node.partitions:
                raise BadRequest(f"the cluster has no partition {request.partition}")
            engine, _ = await self._gather_from({request.partition: "*"}, {})
        else:
            engine, _ = await self.gather(_streams_needed_by(request))
        if isinstance(request, messages.Alerts | messages.Browse):
            engine.state.alerts = await self.node.alerts()
        return await self._handle(engine, request)

    async def _overview(self, request: messages.Overview) -> Any:
        """Each partition sends only as many streams as may be shown, so the total comes from their own counts."""
        engine, answers = await self.gather(request.pattern, limit=request.limit)
        overview = await self._handle(engine, request)
        return overview | {"total": sum(answer.matching for answer in answers)}

    async def _handle(self, engine: Engine, request: Request) -> Any:
        """Run the single daemon's handler, and any slow part of it on a worker."""
        result = OPERATIONS[type(request)].handle(engine, request, self.node.members.now())
        if type(result) is Later:
            computed = await asyncio.to_thread(result.compute)
            if result.afterwards is not None:
                result.afterwards()
            return computed
        return result

    async def _listing_engine(self, pattern: str) -> Engine:
        listing = self._listing
        if listing is None or listing.pattern != pattern or not listing.is_fresh():
            started = time.monotonic()
            engine, _ = await self.gather(pattern)
            listing = _Listing(pattern, started, engine)
            self._listing = listing
        return listing.engine
