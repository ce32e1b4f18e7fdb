"""This daemon's part in the cluster: the partitions that it holds, and reaching those that it does not."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import nats

from conjugated_client.errors import Unavailable

from ..config import Config
from ..logs import log
from ..service.housekeeping import idle_streams
from ..storage.alerts import Alerts
from ..storage.journal import StorageError
from ..streams.names import Texts
from .bus import Bus
from .holder import Holder, run_slowly
from .log import Log
from .members import HEARTBEAT_SECONDS, Members
from .records import Announce, AnyBody, AnyQuestion, Applied, Expire, Heartbeat, Holding, Rules

START_SECONDS, VERDICT_SECONDS, ANSWER_SECONDS, SECOND_OPINION_SECONDS, POLL_SECONDS = 60.0, 3.0, 30.0, 0.5, 2.0
TRANSIENT = (Unavailable, nats.errors.Error, TimeoutError)
_question, _applied = msgspec.msgpack.Decoder(AnyQuestion).decode, msgspec.msgpack.Decoder(Applied).decode


def _ask_subject(partition: int, node: str) -> str:
    return f"ask.{partition}.{node.encode().hex()}"


class Node:
    def __init__(self, config: Config, restart: Callable[[str], Awaitable[Any]]) -> None:
        self.config, self.bus, self._restart = config, Bus(config), restart
        self.members = Members(config.cluster.node or f"{socket.gethostname()}-{config.port}")
        self.partitions = range(config.cluster.partitions)
        self.alerts_partition = len(self.partitions)  # One more log, of alerts' events, which every daemon follows.
        self.logs: list[Log] = []
        self.holders: dict[int, Holder] = {}
        self.trouble: str | None = None
        self._subscriptions: dict[int, Any] = {}
        self._upkeep: dict[tuple[str, int], tuple[asyncio.Task[None], float]] = {}

    async def start(self) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                await self._connect()
                self.logs = [Log(self.bus, self.config.cluster, number) for number in range(self.alerts_partition + 1)]
                for create in (*(each.create for each in self.logs), self.logs[0].snapshots.create):
                    await self._persist(create)
                await self.bus.listen("heartbeat", self._on_heartbeat)
                self.bus.spawn(self._beat())
                await asyncio.sleep(3 * HEARTBEAT_SECONDS)  # To hear who else is there before taking a share.
                self.bus.spawn(self._keep_up())
                rules = Rules(self.config.policy, self.config.limits.producers)
                await asyncio.gather(*(self._persist(lambda at=at: self.submit(at, rules)) for at in self.partitions))  # type: ignore[misc]
                await self._persist(self.alerts)
        except TimeoutError:
            raise StorageError(
                f"cannot join the cluster within {START_SECONDS:g} s: {self.trouble or self.bus.last_fault}"
            ) from None

    async def _connect(self) -> None:
        connecting, rejected = asyncio.create_task(self.bus.connect()), asyncio.create_task(self.bus.rejected.wait())
        try:
            await asyncio.wait([connecting, rejected], return_when=asyncio.FIRST_COMPLETED)
            if not connecting.done():
                raise StorageError(f"cannot connect to NATS: {self.bus.last_fault}")
            connecting.result()
        finally:
            connecting.cancel()
            rejected.cancel()

    async def _persist(self, attempt: Callable[[], Awaitable[Any]]) -> None:
        while True:
            try:
                await attempt()
                return
            except TRANSIENT as error:
                self.bus.note(error)
                await asyncio.sleep(0.1 + secrets.randbelow(100) / 500)

    async def stop(self) -> None:
        if self.bus.connection.is_connected:
            await self.bus.tell("heartbeat", msgspec.msgpack.encode(Heartbeat(self.members.own, {}, leaving=True)))
        await self.bus.close()

    # Reaching partitions

    async def submit(self, partition: int, body: AnyBody) -> bytes:
        """Appends a record, again if need be, until every responsive holder has applied it. Gives the verdict.

        One holder would do if NATS never lost the end of a log. When it does, a holder that had not heard of
        those records goes on without them, so they must not have been acknowledged.
        """
        deadline = time.monotonic() + VERDICT_SECONDS
        while time.monotonic() < deadline:
            if not (holders := self.members.responsive(partition)):
                await asyncio.sleep(HEARTBEAT_SECONDS)
                continue
            notice = await self.logs[partition].append(body)
            if (verdict := await self._verdict(partition, notice, holders, deadline)) is not None:
                return verdict
        raise Unavailable(f"the holders of partition {partition} gave no verdict")

    async def _verdict(self, partition: int, notice: bytes, awaited: set[str], deadline: float) -> bytes | None:
        """None if a holder cannot vouch for the record, or falls silent."""
        with self.bus.inbox() as (address, next_reply):
            await self.bus.tell(f"record.{partition}", notice, address)
            while time.monotonic() < deadline:
                if (reply := await next_reply(HEARTBEAT_SECONDS / 3)) is not None:
                    applied = _applied(reply)
                    awaited.discard(applied.node)
                    # Every daemon follows the alerts, and an event that is appended twice may happen twice.
                    if applied.verdict is None or not awaited or partition == self.alerts_partition:
                        return applied.verdict
                elif partition != self.alerts_partition and not awaited <= self.members.responsive(partition):
                    break
        return None

    async def ask(self, partition: int, question: AnyQuestion) -> bytes:
        """The first answer. Each further holder is asked once those before it have been silent for a while."""
        if (holder := self.holders.get(partition)) and holder.ready:
            return await holder.answer(question)
        holders = self.members.holders(partition)
        with self.bus.inbox() as (address, next_reply):
            for node in holders:
                await self.bus.tell(_ask_subject(partition, node), msgspec.msgpack.encode(question), address)
                if reply := await next_reply(ANSWER_SECONDS if node == holders[-1] else SECOND_OPINION_SECONDS):
                    return reply
        raise Unavailable(f"no daemon that holds partition {partition} answered")

    async def alerts(self) -> Alerts:
        holder = self.holders.get(self.alerts_partition)
        if holder is None or not holder.ready:
            raise Unavailable("this daemon has not yet caught up with the alerts")
        await holder.barrier()
        return holder.replica.engine.state.alerts

    def partition_of(self, names: Texts) -> Any:
        return names.hashes() % len(self.partitions)

    # Holding partitions

    async def _on_heartbeat(self, content: bytes) -> None:
        self.members.hear(msgspec.msgpack.decode(content, type=Heartbeat))

    async def _beat(self) -> None:
        while True:
            held = {
                at: Holding(each.replica.position, each.replica.engine.streams.count)
                for at, each in self.holders.items()
                if each.ready
            }
            if self.bus.connection.is_connected:
                self.bus.spawn(self.bus.tell("heartbeat", msgspec.msgpack.encode(Heartbeat(self.members.own, held))))
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _keep_up(self) -> None:
        steady_since = 0.0
        while True:
            if not self.members.in_touch:  # The others get time to be heard again.
                steady_since = time.monotonic() + 3 * HEARTBEAT_SECONDS
            elif time.monotonic() >= steady_since:
                for partition in (*self.partitions, self.alerts_partition):
                    self._tend(partition)
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def _tend(self, partition: int) -> None:
        own, holders = self.members.own, self.members.holders(partition)
        chosen = (
            [own]
            if partition == self.alerts_partition
            else self.members.ranked(partition)[: self.config.cluster.holders]
        )
        if own in chosen and partition not in self.holders:
            self.holders[partition] = Holder(self.config, self.bus, self.logs[partition])
        if (holder := self.holders.get(partition)) is None:
            return
        if own not in chosen and set(chosen) <= set(holders):
            self._every("poll", partition, 0, lambda: self._let_go(partition))
            return
        self._every("poll", partition, POLL_SECONDS * holder.ready, lambda: self._poll(holder))
        # Any holder could do the rest, and no harm comes if two do; the first in rank just saves the others the work.
        first = holder.ready and holders[:1] == [own]
        if holder.ready and partition != self.alerts_partition:
            self._every("watch", partition, 0.4, lambda: self._watch(holder, first))
        if first or holder.rewound:
            self._every("snapshot", partition, 0, holder.snapshot_if_due)

    def _every(self, job: str, partition: int, seconds: float, work: Callable[[], Awaitable[None]]) -> None:
        task, started = self._upkeep.get((job, partition), (None, -seconds))
        if (task is None or task.done()) and time.monotonic() >= started + seconds:
            self._upkeep[job, partition] = self.bus.spawn(work()), time.monotonic()

    async def _poll(self, holder: Holder) -> None:
        """Finds records whose sender died before telling of them, and shows whether JetStream is there."""
        partition = holder.log.partition
        try:
            await holder.catch_up()
        except Exception as error:
            self.trouble = f"partition {partition}: {error or type(error).__name__}"
            raise
        self.trouble = None
        if not holder.ready:

            async def on_question(content: bytes) -> bytes:
                return await holder.answer(_question(content))

            async def on_record(notice: bytes) -> bytes:
                return msgspec.msgpack.encode(Applied(self.members.own, await holder.on_record(notice)))

            self._subscriptions[partition] = [
                await self.bus.listen(f"record.{partition}", on_record),
                await self.bus.listen(_ask_subject(partition, self.members.own), on_question),
            ]
            holder.replica.engine.announcements.clear()
            holder.ready = True
            log(logging.INFO, "partition_held", partition=partition, streams=holder.replica.engine.streams.count)

    async def _let_go(self, partition: int) -> None:
        del self.holders[partition]
        for subscription in self._subscriptions.pop(partition, ()):
            await subscription.unsubscribe()

    async def _watch(self, holder: Holder, first: bool) -> None:
        """What is noticed here takes effect only as a record, in which every holder sees it."""
        engine, now, everyone = holder.replica.engine, time.time(), self.holders[self.alerts_partition]
        monitor, firing = engine.monitor, list(everyone.replica.engine.state.alerts.firing.items())
        own = self.partition_of(Texts.of([stream for (_, stream), _ in firing])) == holder.log.partition
        monitor.alerts = Alerts()
        monitor.alerts.firing = dict(pair for pair, is_own in zip(firing, own, strict=True) if is_own)
        monitor.tick(now, run_slowly)
        assert monitor.proposals is not None
        verdicts, restarts = list(monitor.proposals), list(monitor.proposed_restarts)
        if first and verdicts:
            await self.submit(self.alerts_partition, Announce(verdicts))
        del monitor.proposals[: len(verdicts)], monitor.proposed_restarts[: len(restarts)]
        for stream in restarts * first:
            await self._restart(stream)
        if first and idle_streams(engine.streams, now, now - engine.started).size:
            await self.submit(holder.log.partition, Expire())

    def status(self) -> dict[str, Any]:
        """From heartbeats, so that it needs no quorum. A holder's lag is in records, behind the one furthest on."""
        alive, partitions = self.members.alive(), []
        for partition in self.partitions:
            held = {node: alive[node].held[partition] for node in self.members.holders(partition)}
            newest = max(held.values(), key=lambda holding: holding.position, default=Holding(0, 0))
            lag = {node: newest.position - holding.position for node, holding in held.items()}
            partitions.append(
                {"partition": partition, "streams": newest.streams, "position": newest.position, "lag": lag}
            )
        unheld = [each["partition"] for each in partitions if not each["lag"]]
        trouble = self.trouble or (f"no daemon holds partitions {unheld}" if unheld else None)
        trouble = trouble if self.members.in_touch else "there is no connection to NATS"
        alerts = self.holders[self.alerts_partition].replica.engine.state.alerts
        return {
            "healthy": trouble is None,
            "storage_failure": trouble,
            "streams": sum(each["streams"] for each in partitions),
            "producers": max(len(holder.replica.engine.state.producers) for holder in self.holders.values()),
            "alerts_firing": len(alerts.firing),
            "alert_events": alerts.last_number,
            "cluster": {"node": self.members.own, "members": list(alive), "partitions": partitions},
        }
