"""Opening and closing this daemon's replicas as daemons come and go, and running each replica's periodic jobs.

A loop compares the replicas that this daemon has with those that its rank says it should have. A replica that has moved
to another daemon is closed only once the new one is serving, so a partition never loses a copy by moving.

Each replica has three jobs, which run in the background:

- *poll* catches up with the log, and after the first time starts to serve;
- *monitor* evaluates alerts, and looks for idle streams and for a clock that was set back;
- *snapshot* keeps the log short.

The partition's first-ranked replica, the *primary*, is the one that takes snapshots and acts on what the monitor finds.
That only saves the others the work. It is not a leader, and no harm comes if two replicas both act as the primary.
"""

import asyncio
import functools
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from nats.aio.subscription import Subscription

from ..logs import log
from ..monitoring.monitor import Monitor
from ..service.engine import Engine
from ..service.housekeeping import idle_streams
from ..storage.alerts import Alerts
from ..streams.clock import overdue_tables
from ..streams.texts import Texts
from ..streams.windows import idle_windows
from .bus import TRANSIENT, describe
from .members import HEARTBEAT_SECONDS
from .node import Node, ask_subject
from .records import Ack, Announce, AnyQuestion, Expire, FollowClock
from .replica import Replica, run_on_worker

# Notices bring nearly every record at once, so polling the log is only a fallback and can be slow.
POLL_SECONDS = 2.0
# This is as often as a single daemon evaluates its alerts.
MONITOR_SECONDS = 0.4

_decode_question = msgspec.msgpack.Decoder(AnyQuestion).decode


class _Run(NamedTuple):
    """The latest run of a job, and when it started on the monotonic clock."""

    task: asyncio.Task[None]
    started: float


class Maintenance:
    """Keeps `node.replicas` as it should be. `reset_stream` empties a stream, when a change detector asks for that."""

    def __init__(self, node: Node, reset_stream: Callable[[str], Awaitable[Any]]) -> None:
        self._node = node
        self._bus = node.bus
        self._members = node.members
        self._reset_stream = reset_stream
        self._subscriptions: dict[int, list[Subscription]] = {}
        self._runs: dict[tuple[str, int], _Run] = {}  # By job and partition.

    async def run(self) -> None:
        """Look after every partition, until cancelled."""
        resume_at = 0.0
        while True:
            if not self._members.is_connected:
                # Just after reconnecting, all the others would seem to be gone. They get time to be heard again.
                resume_at = time.monotonic() + 3 * HEARTBEAT_SECONDS
            elif time.monotonic() >= resume_at:
                for partition in (*self._node.partitions, self._node.alerts_partition):
                    self._maintain(partition)
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def _maintain(self, partition: int) -> None:
        node = self._node
        own_name = self._members.own_name
        serving = self._members.replicas(partition)
        assigned = self._assigned_nodes(partition)
        if own_name in assigned and partition not in node.replicas:
            node.replicas[partition] = Replica(node.config, node.budget, self._members, node.logs[partition])
        replica = node.replicas.get(partition)
        if replica is None:
            return
        if own_name not in assigned and set(assigned).issubset(serving):
            # It runs as the poll job, so that it cannot overlap a poll that is about to subscribe.
            self._start_if_due("poll", partition, 0, lambda: self._close(partition))
            return
        is_primary = replica.is_serving and serving[:1] == [own_name]
        self._start_jobs(partition, replica, is_primary)

    def _assigned_nodes(self, partition: int) -> list[str]:
        """The daemons that should have a replica of a partition. Every daemon assigns the alerts' log to itself."""
        if partition == self._node.alerts_partition:
            return [self._members.own_name]
        return self._members.ranked(partition)[: self._node.config.cluster.holders]

    def _start_jobs(self, partition: int, replica: Replica, is_primary: bool) -> None:
        poll_seconds = POLL_SECONDS if replica.ready else 0
        self._start_if_due("poll", partition, poll_seconds, lambda: self._poll(replica))
        if replica.is_serving and partition != self._node.alerts_partition:
            self._start_if_due("monitor", partition, MONITOR_SECONDS, lambda: self._monitor(replica, is_primary))
        if is_primary or replica.rewound:
            self._start_if_due("snapshot", partition, 0, replica.snapshot_if_due)

    def _start_if_due(self, job: str, partition: int, seconds: float, work: Callable[[], Awaitable[None]]) -> None:
        """Start a job, unless its last run is still going or started less than `seconds` ago."""
        last = self._runs.get((job, partition))
        if last is None or (last.task.done() and time.monotonic() >= last.started + seconds):
            self._runs[job, partition] = _Run(self._bus.spawn(work()), time.monotonic())

    # Following the log, and serving

    async def _poll(self, replica: Replica) -> None:
        """Catch up with the log.

        This finds records whose sender died before it sent their notices, and shows whether JetStream is working.
        """
        try:
            await replica.catch_up()
        except Exception as error:
            self._node.trouble = f"partition {replica.log.partition}: {describe(error)}"
            raise
        self._node.trouble = None
        if not replica.ready:
            await self._start_serving(replica)

    async def _start_serving(self, replica: Replica) -> None:
        partition = replica.log.partition
        question_subject = ask_subject(partition, self._members.own_name)
        self._subscriptions[partition] = [
            await self._bus.subscribe(replica.log.notice_subject, functools.partial(self._on_notice, replica)),
            await self._bus.subscribe(question_subject, functools.partial(self._on_question, replica)),
        ]
        engine = replica.state.engine
        engine.announcements.clear()  # The alert events that were replayed are old, and must not be published again.
        replica.ready = True
        log(logging.INFO, "partition_held", partition=partition, streams=engine.streams.count)

    async def _on_notice(self, replica: Replica, notice: bytes) -> bytes:
        result = await replica.on_notice(notice)
        return msgspec.msgpack.encode(Ack(self._members.own_name, result))

    async def _on_question(self, replica: Replica, question: bytes) -> bytes:
        try:
            return await replica.answer(_decode_question(question))
        except TRANSIENT as error:
            self._bus.report(error)
            return b""  # An empty reply makes the asker turn to another replica at once.

    async def _close(self, partition: int) -> None:
        del self._node.replicas[partition]
        for subscription in self._subscriptions.pop(partition, ()):
            await subscription.unsubscribe()

    # Monitoring

    async def _monitor(self, replica: Replica, is_primary: bool) -> None:
        """Do what a single daemon's housekeeping does, but through the logs.

        Changing the streams directly would make this replica differ from the others, so each finding becomes a record.
        Every replica runs the monitor, which keeps its history and leaves it ready to take over as the primary.
        """
        partition = replica.log.partition
        engine = replica.state.engine
        now = self._members.now()
        engine.monitor.alerts = self._firing_alerts(partition)
        engine.monitor.tick(now, run_on_worker)
        await self._submit_proposals(engine.monitor, is_primary)
        if is_primary:
            await self._expire_idle_streams(partition, engine, now)
        # This call also notes when the clock fell behind, so every replica makes it.
        seconds_behind = engine.clock.seconds_behind(engine.streams, now)
        if is_primary and overdue_tables(engine.streams, now, seconds_behind):
            await self._node.submit(partition, FollowClock(seconds_behind))

    def _firing_alerts(self, partition: int) -> Alerts:
        """The alerts that are firing for one partition's streams, according to the alerts' log."""
        all_firing = self._node.alerts_replica.state.engine.state.alerts.firing
        partitions = self._node.partition_of(Texts.of([stream for _, stream in all_firing]))
        alerts = Alerts()
        alerts.firing = dict(itertools.compress(all_firing.items(), partitions == partition))
        return alerts

    async def _submit_proposals(self, monitor: Monitor, is_primary: bool) -> None:
        """Act on the alert transitions and restarts that the monitor proposes. Other replicas just drop theirs."""
        assert monitor.proposals is not None
        transitions = list(monitor.proposals)
        restarts = list(monitor.proposed_restarts)
        if is_primary and transitions:
            await self._node.submit(self._node.alerts_partition, Announce(transitions))
        # They are removed only now, so that a failed submit is tried again. More may have been added during the wait.
        del monitor.proposals[: len(transitions)]
        del monitor.proposed_restarts[: len(restarts)]
        if is_primary:
            for stream in restarts:
                await self._reset_stream(stream)

    async def _expire_idle_streams(self, partition: int, engine: Engine, now: float) -> None:
        idle = idle_streams(engine.streams, now, uptime=now - engine.started)
        if idle.size or any(idle_windows(engine.streams, now)):
            await self._node.submit(partition, Expire())
