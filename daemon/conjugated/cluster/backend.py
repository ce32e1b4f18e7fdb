"""The backend of a daemon that is one of a cluster: the thread that talks to NATS, from joining to leaving."""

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
from .mirror import mirror
from .node import Node
from .reads import Reads
from .service import ClusterService, Post
from .upkeep import Upkeep
from .writes import Writes

FINISH_SECONDS = 10.0


class Clustered:
    """Its own engine holds only copies of the streams that subscribers want, for the publisher to find."""

    disk_bytes, commit_due = 0, math.inf

    def __init__(self, config: Config, budget: Budget, post: Post, workers: ThreadPoolExecutor) -> None:
        self._post, self._loop, self._node = post, asyncio.new_event_loop(), Node(config, budget)
        self._loop.set_default_executor(workers)
        self._reads = Reads(self._node)
        writes = Writes(self._reads)
        self._upkeep = Upkeep(self._node, lambda stream: writes.change(Reset(pattern=[stream])))
        engine = Engine(config, State(), time.time(), budget)
        self.service = ClusterService(engine, self._reads, writes, self._loop, post)

    def now(self) -> float:
        return self._node.members.now()

    @contextlib.contextmanager
    def started(self, subscribed: Callable[[], list[bytes]]) -> Iterator[None]:
        node, loop = self._node, self._loop
        quietly = np.errstate(all="ignore")(loop.run_forever)
        thread = threading.Thread(target=quietly, name="conjugated-cluster", daemon=True)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(node.start(self._upkeep.run), loop).result()
            loop.call_soon_threadsafe(node.bus.spawn, mirror(node, self.service.engine, subscribed, self._post))
            yield
        finally:
            asyncio.run_coroutine_threadsafe(node.stop(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()

    def commit(self) -> None:
        """The logs hold every change already."""

    def keep_house(self, now: float) -> None:
        """Holders do the rest, each for its partition."""
        with uninterrupted():  # An interlude would read the mail, which installs streams.
            self.service.engine.state.discard_changes(now)
        self._loop.call_soon_threadsafe(self._reads.tidy)

    def finish(self, wait: Callable[[], None]) -> None:
        deadline = time.monotonic() + FINISH_SECONDS
        while self.service.under_way and time.monotonic() < deadline:
            wait()
