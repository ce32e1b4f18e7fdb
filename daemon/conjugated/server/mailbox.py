"""Work that crosses between the daemon's own thread and the others.

No other thread may change the state. One that has something to hand over posts a function, and wakes the daemon's
loop, which calls it. A deque's `append` and `popleft` are atomic, so this needs no lock.
"""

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
    """The functions that wait for the daemon's thread, and the pool of workers that it hands slow work to."""

    def __init__(self) -> None:
        self.waker = Waker()
        self.waiting: deque[Callable[[], Any]] = deque()
        # Formulas compute undefined estimates too, and then mask them. NumPy's warnings are set for each thread.
        silence_numpy = functools.partial(np.seterr, all="ignore")
        self.workers = ThreadPoolExecutor(WORKERS, "conjugated-slow", initializer=silence_numpy)

    def post(self, action: Callable[[], Any]) -> None:
        """Has the daemon's thread call `action`. Safe on any thread."""
        self.waiting.append(action)
        self.waker.wake()

    def when_done(self, future: Future[Any], action: Callable[[Future[Any]], None]) -> None:
        """Has the daemon's thread call `action` with the future, once that is done."""
        future.add_done_callback(lambda done: self.post(functools.partial(action, done)))

    def run_slowly(self, compute: Callable[[], Any], respond: Callable[[Any], None]) -> None:
        """Calls `compute` on a worker's thread, and then `respond` with its result on the daemon's."""
        self.when_done(self.workers.submit(compute), lambda computed: respond(computed.result()))

    def read(self) -> None:
        """Calls the functions that have been posted. Only the daemon's thread may do this."""
        self.waker.clear()  # First, so that whatever is posted from here on wakes the loop again.
        for _ in range(len(self.waiting)):  # Only what is there now, or a busy sender could keep the sockets waiting.
            if self.waiting:  # An action may have had an interlude, which reads the mail too.
                action = self.waiting.popleft()
                action()

    def close(self) -> None:
        """Cancels the work that has not begun, without waiting for the rest."""
        self.workers.shutdown(wait=False, cancel_futures=True)
        self.waker.close()
