"""Membership: which daemons are alive, which replicas they have, and which they should have.

Every daemon broadcasts heartbeats, and works all of this out for itself from those that it hears. Daemons may disagree
for a while. That is safe, because any number of replicas may follow a log, and a spare one only costs memory.
"""

import hashlib
import math
import time
from typing import NamedTuple

from .clocks import Clocks
from .records import Heartbeat

HEARTBEAT_SECONDS = 0.15
# After three missed heartbeats a daemon is suspect: writes stop waiting for it, and reads ask it last.
SUSPECT_SECONDS = 0.5
# Its partitions move to other daemons only much later, since they must load them and it may merely have paused.
GONE_SECONDS = 8.0
# At last its heartbeat is dropped, so that the names of old daemons do not pile up.
FORGET_SECONDS = 3600


class _Heard(NamedTuple):
    """A daemon's latest heartbeat, and when it arrived on the monotonic clock."""

    at: float
    heartbeat: Heartbeat


class Members:
    """One daemon's view of the cluster. It counts itself like any other, from its own heartbeats."""

    def __init__(self, own_name: str) -> None:
        self.own_name = own_name
        self._heard: dict[str, _Heard] = {}
        self._clocks = Clocks()

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Take in a heartbeat, and forget the daemons that have left."""
        self._heard[heartbeat.node] = _Heard(time.monotonic(), heartbeat)
        self._heard = {
            node: heard
            for node, heard in self._heard.items()
            if not heard.heartbeat.leaving and self._silent_seconds(node) < FORGET_SECONDS
        }
        if heartbeat.time is not None:
            self._clocks.update(heartbeat.node, heartbeat.time)
        self._clocks.keep_only(self.alive().keys() - {self.own_name})

    def now(self) -> float:
        """The cluster's time, in Unix seconds. Any thread may call this."""
        return self._clocks.now()

    # Daemons

    @property
    def is_connected(self) -> bool:
        """Whether this daemon hears its own heartbeats. If it does not, the silence of others means nothing."""
        return self.own_name in self._heard and self._silent_seconds(self.own_name) < 2 * SUSPECT_SECONDS

    def alive(self) -> dict[str, Heartbeat]:
        """The latest heartbeat of each daemon that is not gone, in the order of their names."""
        return {
            node: heard.heartbeat
            for node, heard in sorted(self._heard.items())
            if self._silent_seconds(node) < GONE_SECONDS
        }

    def _silent_seconds(self, node: str) -> float:
        return time.monotonic() - self._heard[node].at

    def _is_suspect(self, node: str) -> bool:
        return self._silent_seconds(node) > SUSPECT_SECONDS

    # Replicas, each known by the name of its daemon

    def ranked(self, partition: int) -> list[str]:
        """All living daemons, in the order in which they should take a replica of a partition.

        This is rendezvous hashing: each daemon's rank comes from a hash of its name with the partition. So all agree
        on the order without talking, and a daemon that joins or leaves moves only its own share of the partitions.
        """

        def rank(node: str) -> bytes:
            return hashlib.blake2b(f"{partition} {node}".encode(), digest_size=8).digest()

        return sorted(self.alive(), key=rank)

    def replicas(self, partition: int) -> list[str]:
        """The daemons that serve a partition, by rank, but with the suspect ones last."""
        serving = [node for node in self.ranked(partition) if self._serves(node, partition)]
        return sorted(serving, key=self._is_suspect)

    def responsive_replicas(self, partition: int) -> set[str]:
        """The daemons that serve a partition and are not suspect. A write waits for all of these."""
        return {node for node in self._heard if self._serves(node, partition) and not self._is_suspect(node)}

    def _serves(self, node: str, partition: int) -> bool:
        return partition in self._heard[node].heartbeat.replicas

    def ceiling_bytes(self, partition: int) -> float:
        """How large a partition's streams may grow, which the replica with the least room decides."""
        heartbeats = (self._heard[node].heartbeat for node in self.responsive_replicas(partition))
        return min((heartbeat.replicas[partition].ceiling_bytes for heartbeat in heartbeats), default=math.inf)

    def furthest_other_position(self, partition: int) -> int:
        """The last position in a partition's log that another daemon is known to have applied."""
        positions = [
            heartbeat.replicas[partition].position
            for node, heartbeat in self.alive().items()
            if node != self.own_name and partition in heartbeat.replicas
        ]
        return max(positions, default=0)
