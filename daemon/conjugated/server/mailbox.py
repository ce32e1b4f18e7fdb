"""Work that crosses between the daemon's own thread and the others."""

import functools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from conjugated_client.protocol.sockets import Waker

from ..service.engine import Lane

# One more than the lanes of reads can use, so that alerts are judged however busy those are.
WORKERS = sum(lane.workers for lane in Lane) + 1


class Mailbox:
    def __init__(self) -> None:
        self.waker = Waker()
        self.waiting: deque[Callable[[], Any]] = deque()
        self.workers = ThreadPoolExecutor(WORKERS, "conjugated-slow", functools.partial(np.seterr, all="ignore"))

    def post(self, action: Callable[[], Any]) -> None:
        """From any thread: has the daemon's own run `action`."""
        self.waiting.append(action)
        self.waker.wake()

    def when_done(self, future: Future[Any], action: Callable[[Future[Any]], None]) -> None:
        future.add_done_callback(lambda done: self.post(functools.partial(action, done)))

    def run_slowly(self, compute: Callable[[], Any], respond: Callable[[Any], None]) -> None:
        self.when_done(self.workers.submit(compute), lambda computed: respond(computed.result()))

    def read(self) -> None:
        self.waker.clear()
        for _ in range(len(self.waiting)):  # Only what is there now, or a busy sender could keep the sockets waiting.
            if self.waiting:  # An action may have had an interlude, which reads the mail too.
                self.waiting.popleft()()

    def close(self) -> None:
        self.workers.shutdown(wait=False, cancel_futures=True)
        self.waker.close()
