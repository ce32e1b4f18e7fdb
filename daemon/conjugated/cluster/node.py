"""This daemon as a member of the cluster: joining, sending heartbeats, and reaching any partition.

The rest of the package reaches a partition in two ways. `submit` appends a record to its log and waits for its
replicas' acks, and `ask` puts a question to one replica.

Beside the partitions' logs there is one more, for alert events. It is treated as an extra partition that has no
streams and of which every daemon has a replica, so all daemons give each event the same number.
"""

import asyncio
import functools
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from numpy.typing import NDArray

from conjugated_client.protocol.errors import Unavailable

from ..budget import Budget
from ..config import Config
from ..storage.alerts import Alerts
from ..storage.journal import StorageError
from ..streams.texts import Texts
from .bus import TRANSIENT, Bus
from .log import Log
from .members import HEARTBEAT_SECONDS, Members
from .records import Ack, AnyBody, AnyQuestion, Heartbeat, ReplicaStatus, Rules
from .replica import Replica

# Joining may have to wait for the NATS servers to start and elect their leaders.
JOIN_SECONDS = 60.0
# How long a write waits for its acks. It is several times what it takes for a silent replica to become suspect.
ACK_SECONDS = 3.0
# A question goes to the next replica as well after this long. The last one gets enough time for a slow read.
HEDGE_SECONDS = 0.5
ANSWER_SECONDS = 30.0

_decode_ack = msgspec.msgpack.Decoder(Ack).decode


def ask_subject(partition: int, node: str) -> str:
    """The subject of questions for one replica. The name is in hex, since dots and spaces are special in subjects."""
    return f"ask.{partition}.{node.encode().hex()}"


class Node:
    """This daemon's connection, its view of the members, the logs, and its own replicas."""

    def __init__(self, config: Config, budget: Budget) -> None:
        self.config = config
        self.budget = budget
        self.bus = Bus(config)
        self.members = Members(config.cluster.node or f"{socket.gethostname()}-{config.port}")
        self.partitions = range(config.cluster.partitions)
        self.alerts_partition = len(self.partitions)
        self.logs: list[Log] = []
        # `maintenance` keeps these two up to date.
        self.replicas: dict[int, Replica] = {}
        self.trouble: str | None = None  # Why the latest attempt to catch up with a log failed, if it did.

    @property
    def alerts_replica(self) -> Replica:
        """This daemon's replica of the alerts' log. It exists once the daemon has joined."""
        return self.replicas[self.alerts_partition]

    @property
    def stream_bytes(self) -> int:
        """The memory that the streams of this daemon's replicas take."""
        return sum(replica.state.engine.streams.live_bytes for replica in self.replicas.values())

    def partition_of(self, names: Texts) -> NDArray[Any]:
        """The partition of each stream name."""
        return names.hashes() % len(self.partitions)

    # Joining and leaving

    async def start(self, maintain: Callable[[], Awaitable[None]]) -> None:
        """Join the cluster, and return once every partition takes writes.

        `maintain` is started in the background, to open this daemon's replicas and look after them.
        """
        try:
            async with asyncio.timeout(JOIN_SECONDS):
                await self._connect()
                await self._create_logs()
                await self.bus.subscribe("heartbeat", self._on_heartbeat)
                self.bus.spawn(self._send_heartbeats())
                # Until it has heard the others, this daemon would think that every partition is its own.
                await asyncio.sleep(3 * HEARTBEAT_SECONDS)
                self.bus.spawn(maintain())
                await self._submit_rules()
                await self._retry(self.alerts)
        except TimeoutError:
            cause = self.trouble or self.bus.last_error
            raise StorageError(f"cannot join the cluster within {JOIN_SECONDS:g} s: {cause}") from None

    async def _connect(self) -> None:
        """Connect to NATS. Its client would retry for ever, so stop it if a server rejects this daemon."""
        connecting = asyncio.create_task(self.bus.connect())
        rejected = asyncio.create_task(self.bus.rejected.wait())
        try:
            await asyncio.wait([connecting, rejected], return_when=asyncio.FIRST_COMPLETED)
            if not connecting.done():
                raise StorageError(f"cannot connect to NATS: {self.bus.last_error}")
            connecting.result()
        finally:
            connecting.cancel()
            rejected.cancel()

    async def _create_logs(self) -> None:
        partitions = [*self.partitions, self.alerts_partition]
        self.logs = [Log(self.bus, self.members, self.config.cluster, partition) for partition in partitions]
        for partition_log in self.logs:
            await self._retry(partition_log.create)
        await self._retry(self.logs[0].snapshots.create)  # All partitions share one bucket of snapshots.

    async def _submit_rules(self) -> None:
        """Put this daemon's rules and limits in every log, where they replace those of the daemons before it."""
        rules = Rules(self.config.policy, self.config.limits.producers)
        attempts = [functools.partial(self.submit, partition, rules) for partition in self.partitions]
        await asyncio.gather(*map(self._retry, attempts))

    async def _retry(self, attempt: Callable[[], Awaitable[Any]]) -> None:
        """Repeat an attempt until it ends without a transient error."""
        while True:
            try:
                await attempt()
                return
            except TRANSIENT as error:
                self.bus.report(error)
                # The jitter keeps daemons that started together from colliding again.
                jitter = secrets.randbelow(100) / 500
                await asyncio.sleep(0.1 + jitter)

    async def stop(self) -> None:
        """Leave the cluster. A last heartbeat lets the others take over at once, without waiting out a silence."""
        if self.bus.connection.is_connected:
            farewell = Heartbeat(self.members.own_name, {}, leaving=True)
            await self.bus.publish("heartbeat", msgspec.msgpack.encode(farewell))
        await self.bus.close()

    # Writing to a partition

    async def submit(self, partition: int, body: AnyBody) -> bytes:
        """Append a record, wait until every responsive replica has applied it, and return its result.

        The record is appended again if an ack fails to come, so it must be safe to apply twice. A client's change is,
        because of its sequence number.

        One ack would be enough if NATS never lost the end of a log. When it does, a replica that had not heard of the
        lost records goes on without them, so the client must not have been told that they were stored.
        """
        deadline = time.monotonic() + ACK_SECONDS
        while time.monotonic() < deadline:
            replicas = self.members.responsive_replicas(partition)
            if not replicas:
                await asyncio.sleep(HEARTBEAT_SECONDS)
                continue
            notice = await self.logs[partition].append(body)
            result = await self._collect_acks(partition, notice, replicas, deadline)
            if result is not None:
                return result
        raise Unavailable(f"the replicas of partition {partition} did not acknowledge the record")

    async def _collect_acks(self, partition: int, notice: bytes, awaited: set[str], deadline: float) -> bytes | None:
        """Publish a record's notice, and return its result once the `awaited` replicas have sent their acks.

        Return None if one of them cannot confirm the record or becomes suspect, or if the deadline passes.
        """
        # Every daemon follows the alerts' log, and an event that is appended twice may be announced twice. So there
        # the first ack is enough, and a silent daemon is no reason to append again.
        needs_every_ack = partition != self.alerts_partition
        with self.bus.inbox() as (address, next_reply):
            await self.bus.publish(self.logs[partition].notice_subject, notice, address)
            while time.monotonic() < deadline:
                reply = await next_reply(HEARTBEAT_SECONDS / 3)  # A short wait, to notice a suspect replica promptly.
                if reply is None:
                    if needs_every_ack and not awaited.issubset(self.members.responsive_replicas(partition)):
                        return None
                    continue
                ack = _decode_ack(reply)
                if ack.result is None:
                    return None
                awaited.discard(ack.node)
                if not awaited or not needs_every_ack:
                    return ack.result
        return None

    # Reading from a partition

    async def ask(self, partition: int, question: AnyQuestion) -> bytes:
        """Return a replica's answer to a question.

        This daemon's own replica answers if there is one. Otherwise the request is hedged: each further replica is
        asked once those before it have been silent for a while, and the first answer from any of them is taken.
        """
        own_replica = self.replicas.get(partition)
        if own_replica is not None and own_replica.is_serving:
            return await own_replica.answer(question)
        nodes = self.members.replicas(partition)
        with self.bus.inbox() as (address, next_reply):
            for node in nodes:
                await self.bus.publish(ask_subject(partition, node), msgspec.msgpack.encode(question), address)
                seconds = ANSWER_SECONDS if node == nodes[-1] else HEDGE_SECONDS
                reply = await next_reply(seconds)
                if reply:  # An empty reply says that the replica cannot answer now.
                    return reply
        raise Unavailable(f"no daemon that holds partition {partition} answered")

    async def alerts(self) -> Alerts:
        """The cluster's alerts, with every event that was acknowledged before this call."""
        replica = self.replicas.get(self.alerts_partition)
        if replica is None or not replica.ready:
            raise Unavailable("this daemon has not yet caught up with the alerts")
        await replica.barrier()
        return replica.state.engine.state.alerts

    # Heartbeats

    async def _on_heartbeat(self, message: bytes) -> None:
        self.members.on_heartbeat(msgspec.msgpack.decode(message, type=Heartbeat))

    async def _send_heartbeats(self) -> None:
        while True:
            if self.bus.connection.is_connected:
                heartbeat = Heartbeat(self.members.own_name, self._replica_statuses(), time=time.time())
                # It is sent in the background, so that a send that fails or blocks does not stop the next one.
                self.bus.spawn(self.bus.publish("heartbeat", msgspec.msgpack.encode(heartbeat)))
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def _replica_statuses(self) -> dict[int, ReplicaStatus]:
        """The status of each serving replica. Each may grow by an equal share of the memory that is left."""
        free_bytes = self.budget.stream_bytes - self.stream_bytes
        replicas_with_streams = max(len(self.replicas) - 1, 1)  # The alerts' replica has none.
        share_bytes = free_bytes / replicas_with_streams
        statuses = {}
        for partition, replica in self.replicas.items():
            if replica.is_serving:
                streams = replica.state.engine.streams
                ceiling_bytes = streams.live_bytes + share_bytes
                statuses[partition] = ReplicaStatus(replica.state.position, streams.count, ceiling_bytes)
        return statuses
