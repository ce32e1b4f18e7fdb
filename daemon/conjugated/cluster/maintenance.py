"""Taking up and giving up partitions as daemons come and go, and the chores of each one that is held."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from ..logs import log
from ..service.housekeeping import idle_streams
from ..storage.alerts import Alerts
from ..streams.clock import overdue_tables
from ..streams.texts import Texts
from .holder import Holder, run_slowly
from .members import HEARTBEAT_SECONDS
from .node import TRANSIENT, Node, ask_subject
from .records import Announce, AnyQuestion, Applied, Expire, FollowClock

POLL_SECONDS = 2.0
_question = msgspec.msgpack.Decoder(AnyQuestion).decode


class Upkeep:
    def __init__(self, node: Node, restart: Callable[[str], Awaitable[Any]]) -> None:
        """`restart` empties a stream in which a change was noticed."""
        self._node, self._restart = node, restart
        self._bus, self._members, self._holders = node.bus, node.members, node.holders
        self._subscriptions: dict[int, Any] = {}
        self._jobs: dict[tuple[str, int], tuple[asyncio.Task[None], float]] = {}

    async def run(self) -> None:
        steady_since = 0.0
        while True:
            if not self._members.in_touch:  # The others get time to be heard again.
                steady_since = time.monotonic() + 3 * HEARTBEAT_SECONDS
            elif time.monotonic() >= steady_since:
                for partition in (*self._node.partitions, self._node.alerts_partition):
                    self._tend(partition)
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def _tend(self, partition: int) -> None:
        own, holders = self._members.own, self._members.holders(partition)
        chosen = (
            [own]
            if partition == self._node.alerts_partition
            else self._members.ranked(partition)[: self._node.config.cluster.holders]
        )
        if own in chosen and partition not in self._holders:
            node = self._node
            self._holders[partition] = Holder(node.config, node.budget, self._members, node.logs[partition])
        if (holder := self._holders.get(partition)) is None:
            return
        if own not in chosen and set(chosen) <= set(holders):
            self._every("poll", partition, 0, lambda: self._let_go(partition))
            return
        self._every("poll", partition, POLL_SECONDS * holder.ready, lambda: self._poll(holder))
        # Any holder could do the rest, and no harm comes if two do; the first in rank just saves the others the work.
        first = holder.is_serving and holders[:1] == [own]
        if holder.is_serving and partition != self._node.alerts_partition:
            self._every("watch", partition, 0.4, lambda: self._watch(holder, first))
        if first or holder.rewound:
            self._every("snapshot", partition, 0, holder.snapshot_if_due)

    def _every(self, job: str, partition: int, seconds: float, work: Callable[[], Awaitable[None]]) -> None:
        task, started = self._jobs.get((job, partition), (None, -seconds))
        if (task is None or task.done()) and time.monotonic() >= started + seconds:
            self._jobs[job, partition] = self._bus.spawn(work()), time.monotonic()

    async def _poll(self, holder: Holder) -> None:
        """Finds records whose sender died before telling of them, and shows whether JetStream is there."""
        partition = holder.log.partition
        try:
            await holder.catch_up()
        except Exception as error:
            self._node.trouble = f"partition {partition}: {error or type(error).__name__}"
            raise
        self._node.trouble = None
        if not holder.ready:

            async def on_question(content: bytes) -> bytes:
                try:
                    return await holder.answer(_question(content))
                except TRANSIENT as error:
                    self._bus.note(error)
                    return b""  # So that the asker turns to another holder at once.

            async def on_record(notice: bytes) -> bytes:
                return msgspec.msgpack.encode(Applied(self._members.own, await holder.on_record(notice)))

            self._subscriptions[partition] = [
                await self._bus.listen(f"record.{partition}", on_record),
                await self._bus.listen(ask_subject(partition, self._members.own), on_question),
            ]
            holder.replica.engine.announcements.clear()
            holder.ready = True
            log(logging.INFO, "partition_held", partition=partition, streams=holder.replica.engine.streams.count)

    async def _let_go(self, partition: int) -> None:
        del self._holders[partition]
        for subscription in self._subscriptions.pop(partition, ()):
            await subscription.unsubscribe()

    async def _watch(self, holder: Holder, first: bool) -> None:
        """What is noticed here takes effect only as a record, in which every holder sees it."""
        engine, now, everyone = holder.replica.engine, self._members.now(), self._holders[self._node.alerts_partition]
        monitor, firing = engine.monitor, list(everyone.replica.engine.state.alerts.firing.items())
        own = self._node.partition_of(Texts.of([stream for (_, stream), _ in firing])) == holder.log.partition
        monitor.alerts = Alerts()
        monitor.alerts.firing = dict(pair for pair, is_own in zip(firing, own, strict=True) if is_own)
        monitor.tick(now, run_slowly)
        assert monitor.proposals is not None
        verdicts, restarts = list(monitor.proposals), list(monitor.proposed_restarts)
        if first and verdicts:
            await self._node.submit(self._node.alerts_partition, Announce(verdicts))
        del monitor.proposals[: len(verdicts)], monitor.proposed_restarts[: len(restarts)]
        for stream in restarts * first:
            await self._restart(stream)
        if first and idle_streams(engine.streams, now, now - engine.started).size:
            await self._node.submit(holder.log.partition, Expire())
        seconds_behind = engine.clock.seconds_behind(engine.streams, now)
        if first and overdue_tables(engine.streams, now, seconds_behind):
            await self._node.submit(holder.log.partition, FollowClock(seconds_behind))
