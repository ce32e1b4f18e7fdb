"""The backend of a daemon in a cluster.

It connects the parts of this package to each other, and runs the cluster thread from joining the cluster to leaving
it. The daemon calls it on its main thread, through the `Backend` protocol of `server.backend`.
"""

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from conjugated_client.protocol.messages import Reset

from ..budget import Budget
from ..config import Config
from ..pacing import uninterrupted
from ..service.engine import Engine
from ..storage.state import State
from .maintenance import Maintenance
from .mirror import mirror
from .node import Node
from .reads import Reads
from .service import ClusterService, Post
from .writes import Writes

# How long a daemon that is stopping waits for the requests in flight. Without a quorum they might never end.
FINISH_SECONDS = 10.0


class Clustered:
    """A backend that keeps its state in the cluster's logs.

    The main thread has an engine, as in a single daemon, but it is not where the streams live. It holds only copies
    of the streams that subscribers want, which `mirror` puts there for the publisher to find.
    """

    # This daemon writes no files, so it uses no disk and never has a commit to make.
    disk_bytes = 0
    commit_due = math.inf

    def __init__(self, config: Config, budget: Budget, post: Post, workers: ThreadPoolExecutor) -> None:
        self._post = post
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(workers)
        self._node = Node(config, budget)
        self._reads = Reads(self._node)
        writes = Writes(self._reads)
        self._maintenance = Maintenance(self._node, reset_stream=lambda name: writes.change(Reset(pattern=[name])))
        engine = Engine(config, State(), time.time(), budget)
        self.service = ClusterService(engine, self._reads, writes, self._loop, post)

    def now(self) -> float:
        """The cluster's time, in Unix seconds."""
        return self._node.members.now()

    @contextlib.contextmanager
    def started(self, subscribed: Callable[[], list[bytes]]) -> Iterator[None]:
        """Be a member of the cluster during the block. `subscribed` gives the prefixes that subscribers want."""
        thread = threading.Thread(target=self._run_loop, name="conjugated-cluster", daemon=True)
        thread.start()
        try:
            joining = self._node.start(self._maintenance.run)
            asyncio.run_coroutine_threadsafe(joining, self._loop).result()
            mirroring = mirror(self._node, self.service.engine, subscribed, self._post)
            self._loop.call_soon_threadsafe(self._node.bus.spawn, mirroring)
            yield
        finally:
            asyncio.run_coroutine_threadsafe(self._node.stop(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()

    def _run_loop(self) -> None:
        # The engine computes with NaN and infinity on purpose, and each thread has its own NumPy error state.
        with np.errstate(all="ignore"):
            self._loop.run_forever()

    def commit(self) -> None:
        """Do nothing, since the logs already hold every change."""

    def keep_house(self, now: float) -> None:
        """Free what is no longer needed. Expiry, alerts and snapshots are run by `maintenance`, for each replica."""
        # A pause here would run the callbacks that `mirror` has posted, which change the state that is being walked.
        with uninterrupted():
            self.service.engine.state.discard_changes(now)
        self._loop.call_soon_threadsafe(self._reads.drop_unused_copies)

    def finish(self, wait: Callable[[], None]) -> None:
        """Call `wait` until the requests in flight have been answered, or time is up."""
        deadline = time.monotonic() + FINISH_SECONDS
        while self.service.in_flight and time.monotonic() < deadline:
            wait()
