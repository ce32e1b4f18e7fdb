"""The backend of a daemon that is one of a cluster: the thread that talks to NATS, from joining to leaving."""

import asyncio
import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..config import Config
from ..service.engine import Engine
from ..storage.state import State
from .mirror import mirror
from .router import Router
from .service import ClusterService, Post

FINISH_SECONDS = 10.0


class Clustered:
    """Its own engine holds only copies of the streams that subscribers want, for the publisher to find."""

    disk_bytes, commit_due = 0, math.inf

    def __init__(self, config: Config, post: Post) -> None:
        self._post, self._loop, self._router = post, asyncio.new_event_loop(), Router(config)
        self.service = ClusterService(Engine(config, State(), time.time()), self._router, self._loop, post)

    @contextlib.contextmanager
    def started(self, subscribed: Callable[[], list[bytes]]) -> Iterator[None]:
        node, loop = self._router.node, self._loop
        loop.set_default_executor(ThreadPoolExecutor(3, "conjugated-slow", functools.partial(np.seterr, all="ignore")))
        quietly = np.errstate(all="ignore")(loop.run_forever)
        thread = threading.Thread(target=quietly, name="conjugated-cluster", daemon=True)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(node.start(), loop).result()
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
        self.service.engine.state.discard_changes(now)

    def finish(self, wait: Callable[[], None]) -> None:
        deadline = time.monotonic() + FINISH_SECONDS
        while self.service.under_way and time.monotonic() < deadline:
            wait()
