"""The daemon's service when it is one of a cluster: requests cross to the thread that talks to NATS, and back."""

import asyncio
import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from conjugated_client import messages
from conjugated_client.errors import ConjugatedError, Unavailable
from conjugated_client.messages import Change, Request
from conjugated_client.wire import Receipt

from ..logs import log
from ..server.engine import Engine, Operation
from ..server.service import Respond, Service, success
from ..storage.state import State
from ..streams.parcels import install, unpack_trusted
from .node import TRANSIENT
from .records import Changed, Gathered
from .router import Router, all_of, result_of

MOST_UNDER_WAY, MOST_PUSHES_UNDER_WAY = 512, 8
MIRROR_SECONDS = 0.1
Post = Callable[[Callable[[], Any]], None]


class ClusterService(Service):
    """Its own engine holds only copies of the streams that subscribers want, for the publisher to find."""

    def __init__(self, engine: Engine, post: Post, subscribed: Callable[[], list[bytes]]) -> None:
        super().__init__(engine, lambda compute, respond: respond(compute()))
        self._post, self._subscribed = post, subscribed
        self._loop, self._router = asyncio.new_event_loop(), Router(engine.config)
        self._under_way = self._pushes_under_way = 0

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        quiet = functools.partial(np.seterr, all="ignore")
        self._loop.set_default_executor(ThreadPoolExecutor(3, "conjugated-slow", quiet))
        thread = threading.Thread(
            target=np.errstate(all="ignore")(self._loop.run_forever), name="conjugated-cluster", daemon=True
        )
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
            yield
        finally:
            asyncio.run_coroutine_threadsafe(self._router.node.stop(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()

    async def _start(self) -> None:
        await self._router.node.start()
        self._router.node.bus.spawn(self._mirror())

    @property
    def takes_pushes(self) -> bool:
        return self._pushes_under_way < MOST_PUSHES_UNDER_WAY

    @property
    def under_way(self) -> bool:
        return bool(self._under_way)

    def begin_commit(self, now: float) -> None:
        self.engine.state.discard_changes(now)

    def _run(self, work: Coroutine[Any, Any, Any], finish: Callable[[Any], None]) -> None:
        """`finish` gets the result or the error, on the daemon's own thread."""

        def arrive(outcome: Any) -> None:
            self._under_way -= 1
            finish(outcome)

        async def run() -> None:
            try:
                outcome = await work
            except Exception as error:
                transient = isinstance(error, TRANSIENT) and not isinstance(error, ConjugatedError)
                outcome = (
                    Unavailable(f"the cluster cannot answer now: {error or type(error).__name__}")
                    if transient
                    else error
                )
            self._post(lambda: arrive(outcome))

        self._under_way += 1
        self._loop.call_soon_threadsafe(lambda: self._router.node.bus.spawn(run()))

    def dispatch(
        self, request: Request, operation: Operation, header: Any, respond: Respond, now: float
    ) -> bytes | None:
        if self._under_way >= MOST_UNDER_WAY:
            raise Unavailable(f"{MOST_UNDER_WAY} requests are already under way")

        def finish(outcome: Any) -> None:
            try:
                if isinstance(outcome, Exception):
                    raise outcome
                if isinstance(request, messages.Status):
                    outcome = operation.handle(self.engine, request, now) | outcome
                if type(request) is messages.Observe:
                    outcome = Receipt(**outcome)
                if isinstance(outcome, Receipt):
                    self.engine.counters.count(outcome)
                reply = outcome if isinstance(outcome, bytes) else success(outcome, request.id)
            except Exception as error:
                reply = self._failure(error, request.id, now)
            respond(reply)

        if isinstance(request, messages.Status):
            self._run(self._status(), finish)
        else:
            self._run(
                self._router.change(request)
                if isinstance(request, Change)
                else self._router.read(request, bytes(header)),
                finish,
            )
        return None

    async def _status(self) -> dict[str, Any]:
        return self._router.node.status()

    def take_unacknowledged(self, batch: messages.ObserveMany, now: float) -> None:
        def finish(outcome: Any) -> None:
            self._pushes_under_way -= 1
            if isinstance(outcome, Receipt):
                self.engine.counters.count(outcome)
            self._count_losses(batch, outcome, time.time())

        if batch.stream:
            self._pushes_under_way += 1
            self._run(self._router.change(batch), finish)

    async def _mirror(self) -> None:
        node, prefixes, positions = self._router.node, list[bytes](), dict[int, int]()
        while True:
            await asyncio.sleep(MIRROR_SECONDS)
            of_alerts = node.holders[node.alerts_partition].replica.engine
            events, of_alerts.announcements = of_alerts.announcements, []
            if events:
                self._post(lambda events=events: self.engine.announcements.extend(events))  # type: ignore[misc]
                log(
                    logging.INFO,
                    "alert",
                    events=len(events),
                    alert=events[-1].name,
                    stream=events[-1].stream,
                    state=events[-1].state,
                )
            if (wanted := self._subscribed()) != prefixes:
                prefixes, positions = wanted, {}
                self._post(lambda: setattr(self.engine, "state", State()))
            with contextlib.suppress(*TRANSIENT):
                asked = (
                    node.ask(at, Changed(prefixes, positions.get(at, 0)))
                    for at in (node.partitions if prefixes else ())
                )
                for partition, reply in enumerate(await asyncio.wait_for(all_of(asked), 5)):
                    found: Gathered = result_of(reply, Gathered)
                    if found.position > positions.get(partition, 0):  # Another holder may be behind the last.
                        positions[partition] = found.position
                        for parcel in found.parcels:
                            self._post(functools.partial(self._install, parcel))

    def _install(self, parcel: bytes) -> None:
        install(self.engine.streams, unpack_trusted(parcel), time.time())
