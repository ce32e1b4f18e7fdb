"""Applying requests to this process's own state. A change's reply is held until its commit is reported written."""

import logging
from typing import Any

from conjugated_client.errors import BadRequest, Unavailable
from conjugated_client.messages import Change, ObserveMany, Request
from conjugated_client.results import Alert
from conjugated_client.wire import Frames

from ..logs import log
from ..monitoring.monitor import RunSlowly
from ..storage.producers import Answer
from ..storage.state import Commit
from .base import Respond, Service
from .codec import parse, success
from .engine import OPERATIONS, Engine, Later, Operation
from .operations.observing import observe_many

MOST_HELD_REPLIES = 10_000
MOST_SLOW_REQUESTS = 24


class LocalService(Service):
    def __init__(self, engine: Engine, run_slowly: RunSlowly) -> None:
        """`run_slowly` computes a reply on another thread, and responds with it on this one."""
        super().__init__(engine)
        self.commit: Commit | None = None  # Being written, or failed and to be written again.
        self._run_slowly = run_slowly
        self._slow_requests = 0
        self._held: list[tuple[Respond, bytes]] = []  # Replies that wait for the next commit.
        self._committing: list[tuple[Respond, bytes]] = []
        self._announcing: list[Alert] = []

    @property
    def owes_replies(self) -> bool:
        return bool(self._held)

    @property
    def has_unstored(self) -> bool:
        return self.commit is not None or self.owes_replies or self.engine.state.has_changes

    @property
    def takes_pushes(self) -> bool:
        return not self.engine.storage_failure

    def may_exist(self, stream: str) -> bool:
        return self.engine.streams.exists(stream)

    def dispatch(
        self, request: Request, operation: Operation, header: Any, respond: Respond, now: float
    ) -> bytes | None:
        if isinstance(request, Change):
            self._held.append((respond, self._change(request, now)))
            return None
        if operation.slow:
            self._check_not_busy()
        result = operation.handle(self.engine, request, now)
        if type(result) is Later:
            self._defer(result, request.id, respond, now)
            return None
        return success(result, request.id)

    def apply_logged(self, header: bytes, arrays: Frames, now: float) -> bytes:
        """A change that a cluster's log holds already, so that its reply need not wait."""
        try:
            request = parse(header, arrays)
            assert isinstance(request, Change)
            return self._change(request, now)
        except Exception as error:
            return self._failure(error, None, now)

    def _change(self, request: Change, now: float) -> bytes:
        """The reply to hold back until the commit. Raises if the request was not looked at."""
        engine, producers = self.engine, self.engine.state.producers
        if engine.storage_failure:
            raise Unavailable(f"nothing can be stored: {engine.storage_failure}")
        if len(self._held) >= MOST_HELD_REPLIES:
            raise Unavailable(f"{MOST_HELD_REPLIES} requests already wait for the disk")
        producer, sequence, floor = request.producer, request.sequence, request.floor
        if producer is None or sequence is None or floor is None:
            if (producer, sequence, floor) != (None, None, None):
                raise BadRequest("producer, sequence and floor go together")
            reply = self._apply(request, now)
        elif (first := producers.first_answer(producer, sequence, floor)) is not None:
            engine.counters.repeats += 1
            return first
        else:
            reply = self._apply(request, now)
            producers.record(Answer(producer, floor, sequence, reply))
        if forgotten := producers.trim(engine.config.limits.producers):
            engine.counters.producers_forgotten.add(forgotten, now, limit="limits.producers")
        return reply

    def _apply(self, request: Change, now: float) -> bytes:
        try:
            return success(OPERATIONS[type(request)].handle(self.engine, request, now), request.id)
        except Exception as error:
            return self._failure(error, request.id, now)

    def _check_not_busy(self) -> None:
        if self._slow_requests >= MOST_SLOW_REQUESTS:
            raise Unavailable(f"{MOST_SLOW_REQUESTS} slow requests are already under way")

    def _defer(self, later: Later, request_id: int | None, respond: Respond, now: float) -> None:
        def compute() -> bytes:
            try:
                return success(later.compute(), request_id)
            except Exception as error:
                return self._failure(error, request_id, now)

        def finish(reply: bytes) -> None:
            self._slow_requests -= 1
            respond(reply)

        self._check_not_busy()
        self._slow_requests += 1
        self._run_slowly(compute, finish)

    def take_unacknowledged(self, batch: ObserveMany, now: float) -> None:
        try:
            if batch.stream:
                self._count_losses(batch, observe_many(self.engine, batch, now), now)
        except Exception as error:
            self._count_losses(batch, error, now)

    # Commits

    def begin_commit(self, now: float) -> Commit | None:
        """All that changed, to be written and then reported. None while one is under way, or if nothing did."""
        if self.commit is not None:
            return None
        self._committing, self._held = self._held, []
        self._announcing = [record.event for record in self.engine.state.alerts.records]
        if self.engine.state.has_changes:
            self.commit = self.engine.state.take_commit(now)
        else:
            self._release()
        return self.commit

    def commit_succeeded(self) -> None:
        assert self.commit is not None
        engine = self.engine
        engine.counters.commits += 1
        engine.counters.snapshots += self.commit.snapshot
        if engine.storage_failure:
            log(logging.INFO, "storage_recovered")
        engine.announcements += self._announcing
        self.commit = engine.storage_failure = None
        self._release()

    def commit_failed(self, cause: str, now: float) -> None:
        """Until the same commit succeeds, its replies stay held and no change is applied."""
        self.engine.storage_failure = cause
        self.engine.counters.commit_failures.add(
            1, now, cause=cause, effect="nothing is acknowledged until it succeeds"
        )

    def _release(self) -> None:
        replies, self._committing = self._committing, []
        for respond, reply in replies:
            respond(reply)
