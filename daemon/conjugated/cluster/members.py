"""Which daemons are alive, and which should hold what. Daemons may disagree for a while: that only costs memory."""

import hashlib
import time

from .records import Heartbeat

HEARTBEAT_SECONDS, SUSPECT_SECONDS, GONE_SECONDS = 0.15, 0.5, 8.0


class Members:
    def __init__(self, own: str) -> None:
        self.own = own
        self._heard: dict[str, tuple[float, Heartbeat]] = {}

    def hear(self, heartbeat: Heartbeat) -> None:
        self._heard[heartbeat.node] = time.monotonic(), heartbeat
        self._heard = {
            node: heard for node, heard in self._heard.items() if not heard[1].leaving and self._silence(node) < 3600
        }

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
