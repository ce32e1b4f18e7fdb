"""Reads through any daemon: one stream's go to a holder, and those over many gather copies of them."""

import asyncio
import time
from collections.abc import Awaitable, Iterable
from typing import Any

import msgspec

from conjugated_client.protocol import messages
from conjugated_client.protocol.encoding import Reply, decode_reply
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


def result_of(content: bytes | Reply, shape: Any = Any) -> Any:
    reply = decode_reply(content) if isinstance(content, bytes) else content
    if error := reply.failure():
        raise error
    return msgspec.msgpack.decode(reply.result, type=shape)


async def all_of(work: Iterable[Awaitable[Any]]) -> list[Any]:
    """Waits for every one before raising, so that none goes on unseen."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for error in (result for result in results if isinstance(result, BaseException)):
        raise error
    return results


class Reads:
    def __init__(self, node: Node) -> None:
        self.node = node
        # For gathered copies of streams: rules, but nothing to watch.
        self._config = msgspec.structs.replace(node.config, alerts=[], changes=[])
        self._backups: Backups = {}
        self._listing: tuple[str, float, Engine] | None = None

    def tidy(self) -> None:
        """Lets go of copies that nobody came back for."""
        forget_backups(self._backups, self.node.members.now())
        if self._listing and time.monotonic() > self._listing[1] + LISTING_SECONDS:
            self._listing = None

    def shares(self, pattern: Pattern) -> dict[int, Pattern]:
        if isinstance(pattern, str):
            return dict.fromkeys(self.node.partitions if has_wildcard(pattern) else [self.home(pattern)], pattern)
        homes = self.node.partition_of(Texts.of([name.replace("\0", "") for name in pattern]))
        return {partition: [pattern[i] for i in members] for partition, members in groups(homes)}

    def home(self, name: str) -> int:
        return next(iter(self.shares([name])))

    async def gather(self, pattern: Pattern, **options: Any) -> tuple[Engine, list[Gathered]]:
        """An engine of its own with copies of the matching streams, on which the single daemon's code can run."""
        asked = (self.node.ask(partition, Gather(own, **options)) for partition, own in self.shares(pattern).items())
        gathered, now = [result_of(reply, Gathered) for reply in await all_of(asked)], self.node.members.now()
        engine = Engine(self._config, State(), now, self.node.budget)
        claim(3 * sum(len(stream_batch) for each in gathered for stream_batch in each.stream_batches))
        engine.backups = self._backups
        for each in gathered:
            for stream_batch in each.stream_batches:
                install(engine.streams, unpack_trusted(stream_batch), now)
            for configured in each.configured:
                engine.streams.override(Override(*configured))
        return engine, gathered

    async def read(self, request: Request, header: bytes) -> Any:
        """The result, or as bytes a holder's whole reply."""
        stream, matching = getattr(request, "stream", None), None
        if isinstance(stream, str) and not isinstance(request, messages.Alerts):
            return await self.node.ask(self.home(stream), Read(header))
        if isinstance(request, messages.Browse):
            engine = await self._for_browsing(search_pattern(request.search))
        elif isinstance(request, messages.Overview):
            engine, gathered = await self.gather(request.pattern, limit=request.limit)
            matching = sum(each.matching for each in gathered)
        else:
            whole = isinstance(request, messages.Backup) and request.copy is None
            engine, _ = await self.gather(
                "*" if whole else getattr(request, "pattern", getattr(request, "streams", []))
            )
        if isinstance(request, messages.Alerts | messages.Browse):
            engine.state.alerts = await self.node.alerts()
        result = OPERATIONS[type(request)].handle(engine, request, self.node.members.now())
        result = await asyncio.to_thread(result.compute) if type(result) is Later else result
        return result if matching is None else result | {"total": matching}

    async def _for_browsing(self, pattern: str) -> Engine:
        held = self._listing
        if held is None or held[0] != pattern or time.monotonic() > held[1] + held[2].streams.count / 20_000:
            held = self._listing = pattern, time.monotonic(), (await self.gather(pattern))[0]
        return held[2]
