"""Requests that wait for their turn: changes and slow reads. Quick reads pass them, and so never wait for long."""

from collections import deque
from collections.abc import Hashable

from conjugated_client.protocol.errors import Unavailable

from ..budget import Budget
from ..service.base import Job

# With this many requests waiting, the daemon stops reading its socket, which slows the senders down.
CROWDED = 1024
# In the middle of long work it must read on, to find the quick reads. With this many, it turns requests away.
FULL = 20_000
# Large requests may fill only a share of the room, which leaves some for small ones.
_LARGE_REQUEST_BYTES = 1 << 16
_SHARE_FOR_LARGE = 0.9


class Backlog:
    """Peers take turns, so one that sends much does not hold up one that sends little. Each one's order is kept."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        # Each peer's jobs, with their sizes. The peer whose turn is next comes first.
        self._queues: dict[Hashable, deque[tuple[Job, int]]] = {}
        self._count = 0
        self._bytes = 0

    def __len__(self) -> int:
        return self._count

    def add(self, peer: Hashable, job: Job) -> None:
        """Queues a job. Raises `OverLimit` if it is too large, and `Unavailable` if there is no room just now."""
        size = job.size
        self._budget.check_request(size)
        share = 1 if size < _LARGE_REQUEST_BYTES else _SHARE_FOR_LARGE
        fits = self._bytes + size <= share * self._budget.queue_bytes
        # An empty backlog takes a request that does not fit, since waiting could never help it.
        if self._count >= FULL or (self._count and not fits):
            raise Unavailable("the requests that wait for their turn fill their share of memory (limits.megabytes)")
        self._queues.setdefault(peer, deque()).append((job, size))
        self._count += 1
        self._bytes += size

    def take(self) -> Job:
        """Removes the oldest job of the peer whose turn it is. That peer then goes to the back of the line."""
        peer = next(iter(self._queues))
        queue = self._queues.pop(peer)
        job, size = queue.popleft()
        if queue:
            self._queues[peer] = queue
        self._count -= 1
        self._bytes -= size
        return job
