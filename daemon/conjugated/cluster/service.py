"""The daemon's service when it is one of a cluster: requests cross to the thread that talks to NATS, and back."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from typing import Any

from conjugated_client.protocol import messages
from conjugated_client.protocol.encoding import Receipt
from conjugated_client.protocol.errors import Unavailable
from conjugated_client.protocol.messages import Change

from ..budget import Reservation
from ..service.base import Job, Service
from ..service.codec import success
from ..service.engine import Engine, Lane
from .node import TRANSIENT
from .reads import Reads
from .writes import Writes

MOST_UNDER_WAY, MOST_PUSHES_UNDER_WAY = 512, 8
Post = Callable[[Callable[[], Any]], None]


class ClusterService(Service):
    def __init__(
        self, engine: Engine, reads: Reads, writes: Writes, loop: asyncio.AbstractEventLoop, post: Post
    ) -> None:
        super().__init__(engine)
        self._reads, self._writes, self._loop, self._post = reads, writes, loop, post
        self.under_way = self._pushes_under_way = self._bytes_under_way = 0
        self._bulk = asyncio.Semaphore(Lane.BULK.workers)

    @property
    def takes_pushes(self) -> bool:
        return self._pushes_under_way < MOST_PUSHES_UNDER_WAY

    def may_exist(self, stream: str) -> bool:
        return True  # Only its holders know.

    def _run(self, work: Coroutine[Any, Any, Any], finish: Callable[[Any], None]) -> None:
        """`finish` gets the result or the error, on the daemon's own thread."""

        def arrive(outcome: Any) -> None:
            self.under_way -= 1
            finish(outcome)

        async def run() -> None:
            try:
                outcome = await work
            except TRANSIENT as error:
                self._reads.node.bus.note(error)
                cause = f"the cluster cannot answer now: {error or type(error).__name__}"
                outcome = error if isinstance(error, Unavailable) else Unavailable(cause)
            except Exception as error:
                outcome = error
            self._post(lambda: arrive(outcome))

        self.under_way += 1
        self._loop.call_soon_threadsafe(lambda: self._reads.node.bus.spawn(run()))

    def dispatch(self, job: Job, now: float) -> bytes | None:
        request, operation, size = job.request, job.operation, job.size
        if self.under_way >= MOST_UNDER_WAY:
            raise Unavailable(f"{MOST_UNDER_WAY} requests are already under way")
        if size > 1 << 16 and self._bytes_under_way and self._bytes_under_way + size > self.engine.budget.queue_bytes:
            raise Unavailable("the requests under way fill their share of memory (limits.megabytes)")
        self._bytes_under_way += size

        def finish(outcome: Any) -> None:
            self._bytes_under_way -= size
            try:
                if isinstance(outcome, Exception):
                    raise outcome
                if isinstance(request, messages.Status):
                    outcome = operation.handle(self.engine, request, now) | outcome
                if type(request) is messages.Observe:
                    outcome = Receipt(**outcome)
                if isinstance(outcome, Receipt):
                    self.engine.counters.count(outcome, now)
                reply = outcome if isinstance(outcome, bytes) else success(outcome, request.id)
            except Exception as error:
                reply = self.failure(error, request.id, now)
            job.respond(reply)

        if isinstance(request, messages.Status):
            self._run(self._status(), finish)
        elif isinstance(request, Change):
            self._run(self._writes.change(request), finish)
        else:
            self._run(self._read(job), finish)
        return None

    async def _read(self, job: Job) -> Any:
        """Bulk reads take turns, so that they leave workers for the others, and are dropped if their callers go."""
        async with self._bulk if job.operation.lane is Lane.BULK else contextlib.nullcontext():
            job.check_is_wanted()
            node = self._reads.node
            with Reservation(node.budget, node.stream_bytes).for_task():
                return await self._reads.read(job.request, bytes(job.header))

    async def _status(self) -> dict[str, Any]:
        return self._reads.node.status()

    def take_unacknowledged(self, batch: messages.ObserveMany, now: float) -> None:
        def finish(outcome: Any) -> None:
            self._pushes_under_way -= 1
            if isinstance(outcome, Receipt):
                self.engine.counters.count(outcome, now)
            self._count_losses(batch, outcome, time.time())

        if batch.stream:
            self._pushes_under_way += 1
            self._run(self._writes.change(batch), finish)
