"""Queues for reads that are computed beside the daemon's thread. Each sort has its own, so none waits for another."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from conjugated_client.protocol.errors import Unavailable

from ..monitoring.monitor import RunSlowly
from .base import Job

MOST_IN_A_LANE = 24


class Task(NamedTuple):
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
        self.drop_abandoned()
        if self._running + len(self._waiting) >= MOST_IN_A_LANE:
            raise Unavailable(f"{MOST_IN_A_LANE} slow requests are already under way")

    def drop_abandoned(self) -> None:
        for task in [task for task in self._waiting if task.job.is_abandoned]:
            self._waiting.remove(task)
            task.finish(task.compute())

    def add(self, task: Task) -> None:
        self._waiting.append(task)
        self._start()

    def _start(self) -> None:
        while self._waiting and self._running < self._at_once:
            task = self._waiting.popleft()
            self._running += 1
            self._run_slowly(task.compute, lambda reply, task=task: self._finish(task, reply))  # type: ignore[misc]

    def _finish(self, task: Task, reply: bytes) -> None:
        self._running -= 1
        task.finish(reply)
        self._start()
