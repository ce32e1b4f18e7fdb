"""The service that a daemon's sockets talk to when the daemon is in a cluster.

A request is parsed and authorised on the main thread, as in a single daemon. Its work then runs as a task on the
cluster thread, and the outcome is posted back to the main thread, which sends the reply. The counts of what is in
flight are changed only on the main thread, so they need no lock.
"""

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
from .bus import TRANSIENT, describe
from .reads import Reads
from .status import cluster_status
from .writes import Writes

# Further requests are refused, so that they do not pile up in memory while the cluster is slow.
MOST_IN_FLIGHT = 512
# Further pushes wait in their senders' queues. They get no reply, so they could not be told of a refusal.
MOST_PUSHES_IN_FLIGHT = 8
# Requests up to this size are exempt from the limit on bytes in flight, so that large ones cannot shut them out.
_SMALL_REQUEST_BYTES = 1 << 16

# Runs a function on the daemon's main thread. It may be called from any thread.
Post = Callable[[Callable[[], Any]], None]


class ClusterService(Service):
    """Passes requests to the cluster thread, and limits how many are in flight."""

    def __init__(
        self, engine: Engine, reads: Reads, writes: Writes, loop: asyncio.AbstractEventLoop, post: Post
    ) -> None:
        super().__init__(engine)
        self._node = reads.node
        self._reads = reads
        self._writes = writes
        self._loop = loop
        self._post = post
        self.in_flight = 0
        self._pushes_in_flight = 0
        self._bytes_in_flight = 0
        self._bulk_reads = asyncio.Semaphore(Lane.BULK.workers)

    # On the main thread

    @property
    def takes_pushes(self) -> bool:
        return self._pushes_in_flight < MOST_PUSHES_IN_FLIGHT

    def may_exist(self, stream: str) -> bool:
        """Any stream may, since only its partition's replicas know."""
        return True

    def dispatch(self, job: Job, now: float) -> bytes | None:
        """Start a request. Its reply always comes later, through `job.respond`."""
        size = job.size
        self._check_capacity(size)
        self._bytes_in_flight += size

        def finish(outcome: Any) -> None:
            self._bytes_in_flight -= size
            try:
                reply = self._encode_reply(job, outcome, now)
            except Exception as error:
                reply = self.failure(error, job.request.id, now)
            job.respond(reply)

        if isinstance(job.request, messages.Status):
            self._start(self._status(), finish)
        elif isinstance(job.request, Change):
            self._start(self._writes.change(job.request), finish)
        else:
            self._start(self._read(job), finish)
        return None

    def _check_capacity(self, size: int) -> None:
        if self.in_flight >= MOST_IN_FLIGHT:
            raise Unavailable(f"{MOST_IN_FLIGHT} requests are already under way")
        # A request that is alone is let in whatever its size, since waiting would not make room for it.
        if size <= _SMALL_REQUEST_BYTES or self._bytes_in_flight == 0:
            return
        if self._bytes_in_flight + size > self.engine.budget.queue_bytes:
            raise Unavailable("the requests under way fill their share of memory (limits.megabytes)")

    def _encode_reply(self, job: Job, outcome: Any, now: float) -> bytes:
        """Turn a request's outcome into its reply, and count its observations. If it is an error, raise that."""
        request = job.request
        if isinstance(outcome, Exception):
            raise outcome
        if isinstance(request, messages.Status):
            own_status = job.operation.handle(self.engine, request, now)
            outcome = own_status | outcome
        if type(request) is messages.Observe:
            outcome = Receipt(**outcome)
        if isinstance(outcome, Receipt):
            self.engine.counters.count(outcome, now)
        if isinstance(outcome, bytes):  # A forwarded read comes back as a whole reply.
            return outcome
        return success(outcome, request.id)

    def take_unacknowledged(self, batch: messages.ObserveMany, now: float) -> None:
        """Start to store pushed observations. Their senders get no reply, so any that are lost are counted here."""
        if not batch.stream:
            return

        def finish(outcome: Any) -> None:
            self._pushes_in_flight -= 1
            if isinstance(outcome, Receipt):
                self.engine.counters.count(outcome, now)
            self._count_losses(batch, outcome, time.time())

        self._pushes_in_flight += 1
        self._start(self._writes.change(batch), finish)

    def _start(self, work: Coroutine[Any, Any, Any], finish: Callable[[Any], None]) -> None:
        """Run `work` on the cluster thread, and then call `finish` with its result or its error on this thread."""

        def back_on_main_thread(outcome: Any) -> None:
            self.in_flight -= 1
            finish(outcome)

        async def on_cluster_thread() -> None:
            outcome = await self._outcome_of(work)
            self._post(lambda: back_on_main_thread(outcome))

        self.in_flight += 1
        self._loop.call_soon_threadsafe(lambda: self._node.bus.spawn(on_cluster_thread()))

    # On the cluster thread

    async def _outcome_of(self, work: Coroutine[Any, Any, Any]) -> Any:
        """The work's result or its error. A transient error becomes `Unavailable`, which clients know to retry."""
        try:
            return await work
        except TRANSIENT as error:
            self._node.bus.report(error)
            if isinstance(error, Unavailable):
                return error
            return Unavailable(f"the cluster cannot answer now: {describe(error)}")
        except Exception as error:
            return error

    async def _read(self, job: Job) -> Any:
        # Bulk reads take turns, so that they leave workers for the other reads.
        turn = self._bulk_reads if job.operation.lane is Lane.BULK else contextlib.nullcontext()
        async with turn:
            job.check_is_wanted()  # The caller may have gone during the wait.
            with Reservation(self._node.budget, self._node.stream_bytes).for_task():
                return await self._reads.read(job.request, bytes(job.header))

    async def _status(self) -> dict[str, Any]:
        return cluster_status(self._node)
