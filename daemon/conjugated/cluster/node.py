"""This daemon's part in the cluster: joining it, and reaching any partition through its holders."""

import asyncio
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import nats

from conjugated_client.protocol.errors import Unavailable

from ..budget import Budget
from ..config import Config
from ..storage.alerts import Alerts
from ..storage.journal import StorageError
from ..streams.texts import Texts
from .bus import Bus
from .holder import Holder
from .log import Log
from .members import HEARTBEAT_SECONDS, Members
from .records import AnyBody, AnyQuestion, Applied, Heartbeat, Holding, Rules

START_SECONDS, VERDICT_SECONDS, ANSWER_SECONDS, SECOND_OPINION_SECONDS = 60.0, 3.0, 30.0, 0.5
TRANSIENT = (Unavailable, nats.errors.Error, TimeoutError)
_applied = msgspec.msgpack.Decoder(Applied).decode


def ask_subject(partition: int, node: str) -> str:
    return f"ask.{partition}.{node.encode().hex()}"


class Node:
    def __init__(self, config: Config, budget: Budget) -> None:
        self.config, self.budget, self.bus = config, budget, Bus(config)
        self.members = Members(config.cluster.node or f"{socket.gethostname()}-{config.port}")
        self.partitions = range(config.cluster.partitions)
        self.alerts_partition = len(self.partitions)  # One more log, of alerts' events, which every daemon follows.
        self.logs: list[Log] = []
        self.holders: dict[int, Holder] = {}
        self.trouble: str | None = None

    async def start(self, keep_up: Callable[[], Awaitable[None]]) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                await self._connect()
                numbers = range(self.alerts_partition + 1)
                self.logs = [Log(self.bus, self.members, self.config.cluster, number) for number in numbers]
                for create in (*(each.create for each in self.logs), self.logs[0].snapshots.create):
                    await self._persist(create)
                await self.bus.listen("heartbeat", self._on_heartbeat)
                self.bus.spawn(self._beat())
                await asyncio.sleep(3 * HEARTBEAT_SECONDS)  # To hear who else is there before taking a share.
                self.bus.spawn(keep_up())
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
        if (holder := self.holders.get(partition)) and holder.is_serving:
            return await holder.answer(question)
        holders = self.members.holders(partition)
        with self.bus.inbox() as (address, next_reply):
            for node in holders:
                await self.bus.tell(ask_subject(partition, node), msgspec.msgpack.encode(question), address)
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

    # Membership

    async def _on_heartbeat(self, content: bytes) -> None:
        self.members.hear(msgspec.msgpack.decode(content, type=Heartbeat))

    @property
    def stream_bytes(self) -> int:
        return sum(holder.replica.engine.streams.live_bytes for holder in self.holders.values())

    async def _beat(self) -> None:
        while True:
            # Each partition may grow by an equal share of the room that is left.
            share = (self.budget.stream_bytes - self.stream_bytes) / max(len(self.holders) - 1, 1)
            held = {}
            for partition, holder in self.holders.items():
                if holder.is_serving:
                    streams = holder.replica.engine.streams
                    held[partition] = Holding(holder.replica.position, streams.count, streams.live_bytes + share)
            if self.bus.connection.is_connected:
                heartbeat = Heartbeat(self.members.own, held, time=time.time())
                self.bus.spawn(self.bus.tell("heartbeat", msgspec.msgpack.encode(heartbeat)))
            await asyncio.sleep(HEARTBEAT_SECONDS)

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
            "stream_bytes": self.stream_bytes,
            "alerts_firing": len(alerts.firing),
            "alert_events": alerts.last_number,
            "cluster": {"node": self.members.own, "members": list(alive), "partitions": partitions},
        }
