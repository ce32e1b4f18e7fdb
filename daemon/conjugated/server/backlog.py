"""Requests that wait for their turn: changes and slow reads. Quick reads pass them, and so never wait for long."""

from collections import deque
from collections.abc import Hashable

from conjugated_client.protocol.errors import Unavailable

from ..budget import Budget
from ..service.base import Job

# From here on the daemon stops reading, which slows senders down. In the middle of long work it must read on to
# find the quick reads, and turns requests away from the larger number on.
CROWDED, FULL = 1024, 20_000


class Backlog:
    """Peers take turns, so one that sends much does not hold up one that sends little. Each one's order is kept."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._queues: dict[Hashable, deque[tuple[Job, int]]] = {}  # The peer whose turn is next comes first.
        self._count = 0
        self._bytes = 0

    def __len__(self) -> int:
        return self._count

    def add(self, peer: Hashable, job: Job) -> None:
        size = job.size
        self._budget.check_request(size)
        # Large requests leave some room for small ones.
        room = self._budget.queue_bytes * (1 if size < 1 << 16 else 0.9)
        if self._count >= FULL or (self._count and self._bytes + size > room):
            raise Unavailable("the requests that wait for their turn fill their share of memory (limits.megabytes)")
        self._queues.setdefault(peer, deque()).append((job, size))
        self._count += 1
        self._bytes += size

    def take(self) -> Job:
        peer = next(iter(self._queues))
        queue = self._queues.pop(peer)
        job, size = queue.popleft()
        if queue:
            self._queues[peer] = queue
        self._count -= 1
        self._bytes -= size
        return job
