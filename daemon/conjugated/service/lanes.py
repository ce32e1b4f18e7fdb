"""Queues for the reads that are computed on workers' threads.

Each `Lane` has a queue and workers of its own, so a large table does not hold up one estimate or a scrape of the
metrics. The queues themselves are touched only by the daemon's thread.
"""

import functools
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from conjugated_client.protocol.errors import Unavailable

from ..monitoring.monitor import RunSlowly
from .base import Job

MOST_IN_A_LANE = 24  # Running or waiting. Each of them holds a copy of the streams that it reads.


class Task(NamedTuple):
    """A read whose streams have been copied. `compute` runs on a worker, and then `finish` on the daemon's thread."""

    job: Job
    compute: Callable[[], bytes]  # Gives the reply. For a job that was abandoned, it does so at once.
    finish: Callable[[bytes], None]


class Queue:
    """Starts its tasks in their order, `at_once` at a time. Those whose callers have gone give up their places."""

    def __init__(self, run_slowly: RunSlowly, at_once: int) -> None:
        self._run_slowly = run_slowly
        self._at_once = at_once
        self._running = 0
        self._waiting: deque[Task] = deque()

    def check_has_room(self) -> None:
        """Raises `Unavailable` if the lane is full."""
        self.drop_abandoned()
        if self._running + len(self._waiting) >= MOST_IN_A_LANE:
            raise Unavailable(f"{MOST_IN_A_LANE} slow requests are already under way")

    def drop_abandoned(self) -> None:
        """Ends the waiting tasks whose callers have gone. They are still finished, since that frees their memory."""
        abandoned = [task for task in self._waiting if task.job.is_abandoned]
        for task in abandoned:
            self._waiting.remove(task)
            task.finish(task.compute())

    def add(self, task: Task) -> None:
        """Queues a task, and starts it if a worker is free."""
        self._waiting.append(task)
        self._start()

    def _start(self) -> None:
        while self._waiting and self._running < self._at_once:
            task = self._waiting.popleft()
            self._running += 1
            self._run_slowly(task.compute, functools.partial(self._finish, task))

    def _finish(self, task: Task, reply: bytes) -> None:
        self._running -= 1
        task.finish(reply)
        self._start()
