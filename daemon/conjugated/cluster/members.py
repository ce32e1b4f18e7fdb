"""Which daemons are alive, and which should hold what. Daemons may disagree for a while: that only costs memory."""

import hashlib
import math
import time

from .clocks import Clocks
from .records import Heartbeat

HEARTBEAT_SECONDS, SUSPECT_SECONDS, GONE_SECONDS = 0.15, 0.5, 8.0


class Members:
    def __init__(self, own: str) -> None:
        self.own = own
        self._heard: dict[str, tuple[float, Heartbeat]] = {}
        self._clocks = Clocks()

    def hear(self, heartbeat: Heartbeat) -> None:
        self._heard[heartbeat.node] = time.monotonic(), heartbeat
        self._heard = {
            node: heard for node, heard in self._heard.items() if not heard[1].leaving and self._silence(node) < 3600
        }
        if heartbeat.time is not None:
            self._clocks.hear(heartbeat.node, heartbeat.time)
        self._clocks.count_only(self.alive().keys() - {self.own})

    def now(self) -> float:
        return self._clocks.now()

    def ceiling_bytes(self, partition: int) -> float:
        """How far a partition's streams may grow, by the holder that has the least room."""
        holdings = (self._heard[node][1].held[partition] for node in self.responsive(partition))
        return min((holding.ceiling_bytes for holding in holdings), default=math.inf)

    def furthest_other(self, partition: int) -> int:
        """The last position in a partition's log that another daemon is known to have applied."""
        others = (heartbeat for node, heartbeat in self.alive().items() if node != self.own)
        return max((each.held[partition].position for each in others if partition in each.held), default=0)

    def _silence(self, node: str) -> float:
        return time.monotonic() - self._heard[node][0]

    @property
    def in_touch(self) -> bool:
        """A daemon that does not hear itself cannot tell who else is there."""
        return self.own in self._heard and self._silence(self.own) < 2 * SUSPECT_SECONDS

    def alive(self) -> dict[str, Heartbeat]:
        return {
            node: heartbeat
            for node, (_, heartbeat) in sorted(self._heard.items())
            if self._silence(node) < GONE_SECONDS
        }

    def ranked(self, partition: int) -> list[str]:
        """By rendezvous hashing: a daemon that joins or leaves moves only its own share."""
        return sorted(
            self.alive(), key=lambda node: hashlib.blake2b(f"{partition} {node}".encode(), digest_size=8).digest()
        )

    def holders(self, partition: int) -> list[str]:
        """Those that have it ready, the likeliest to answer first."""
        ready = [node for node in self.ranked(partition) if partition in self._heard[node][1].held]
        return sorted(ready, key=lambda node: self._silence(node) > SUSPECT_SECONDS)

    def responsive(self, partition: int) -> set[str]:
        """The holders that were heard just now."""
        holding = (node for node, (_, heartbeat) in self._heard.items() if partition in heartbeat.held)
        return {node for node in holding if self._silence(node) <= SUSPECT_SECONDS}
