"""Telling the caller about observations that did not count.

`on_refused` and logging can block, or call the client. So the I/O thread leaves both to a reporter thread, which
runs only while there is something to report.
"""

import contextlib
import functools
import logging
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec

from .native import Worker, clock
from .outbox import Entry
from .protocol.encoding import Receipt, Refusals
from .protocol.errors import ConjugatedError, Refused, refusal

log = logging.getLogger("conjugated_client")
LOG_SECONDS = 10.0

_decode_receipt = msgspec.msgpack.Decoder(Receipt).decode


class Reporter:
    """Runs actions in order, on a thread of its own."""

    def __init__(self) -> None:
        self.actions: deque[Callable[[], Any]] = deque()  # An action stays here until it has ended.
        self.worker = Worker("conjugated-reporter", self._run, lambda: bool(self.actions))

    def post(self, action: Callable[[], Any]) -> None:
        self.actions.append(action)
        if not self.worker.start():
            self.worker.run_here(self._run)

    def _run(self) -> None:
        while self.actions:
            with contextlib.suppress(BaseException):  # Even `sys.exit` in a callback must not stop the reports.
                self.actions[0]()
            self.actions.popleft()


class Losses:
    """Keeps what the next `flush` must raise. It also logs, at a bounded rate, for callers that never flush."""

    def __init__(self, on_refused: Callable[[Refused], None] | None) -> None:
        self.dropped = 0
        self.on_refused = on_refused
        self.reporter = Reporter()
        self._refusal: Refused | None = None
        self._refusals = 0
        self._failure: ConjugatedError | None = None
        self._failed = 0
        self._logged: dict[str, float] = {}
        # Observations handed to the reporter, and those that it is done with. Each has one writer.
        self._handed_over = 0
        self._reported = 0

    @property
    def unreported(self) -> int:
        """Observations kept for `on_refused`. They count against the buffer, so a slow callback bounds memory."""
        return self._handed_over - self._reported

    @property
    def has_errors(self) -> bool:
        return self._refusal is not None or self._failure is not None

    def drop(self, observations: int, cause: str) -> None:
        """Counts observations that a caller gives up, on its own thread."""
        self.dropped += observations  # CPython runs no other thread or handler within this statement.
        if self._may_log("dropped"):
            with contextlib.suppress(RuntimeError):  # A signal handler has interrupted a write to the same stream.
                log.warning("%d observations dropped so far: %s", self.dropped, cause)

    # On the I/O thread

    def settle(self, batch: Entry) -> bool:
        """Takes note of a batch's outcome. Gives whether all of it counted."""
        assert batch.describe is not None and batch.outcome is not None
        if isinstance(batch.outcome, ConjugatedError):
            self.fail(batch.observations, batch.outcome)
            return False
        groups = _decode_receipt(batch.outcome).refused
        if groups and self.on_refused is not None:
            self._handed_over += batch.observations
            self.reporter.post(functools.partial(self._report_batch, batch, groups))
            return False
        for group in groups:
            self.refuse(refusal(*batch.describe(group.positions[0]), group.reason))
            self._refusals += len(group.positions) - 1
        return not groups

    def fail(self, observations: int, error: ConjugatedError) -> None:
        self._failure = self._failure or error
        self._failed += observations
        self.warn("a batch of %d observations failed: %s", observations, error)

    def refuse(self, error: Refused) -> None:
        if self.on_refused is not None:
            self._handed_over += 1
            self.reporter.post(functools.partial(self._report_one, error))
            return
        self._refusal = self._refusal or error
        self._refusals += 1
        self.warn("an observation was refused: %s", error)

    def warn(self, message: str, *arguments: object) -> None:
        if self._may_log(message):
            self.reporter.post(functools.partial(log.warning, message, *arguments))

    def summary(self) -> ConjugatedError | None:
        """One error for all that went wrong since the last `clear`."""
        first, count = self._refusal, self._refusals
        if self._failure is not None:
            also = f"; {count} more were refused, the first because {first}" if first else ""
            return type(self._failure)(f"{self._failure} ({self._failed} observations in all{also})")
        if first is None or count == 1:
            return first
        return Refused(f"{first} (the first of {count} refused)", first.stream, first.value, first.reason, count)

    def clear(self) -> None:
        self._failure = self._refusal = None
        self._failed = self._refusals = 0

    def _may_log(self, topic: str) -> bool:
        now = clock()
        if now < self._logged.get(topic, now):
            return False
        self._logged[topic] = now + LOG_SECONDS
        return True

    # On the reporter's thread

    def _report_batch(self, batch: Entry, groups: list[Refusals]) -> None:
        assert batch.describe is not None
        try:
            for group in groups:
                for position in group.positions:
                    self._call_back(refusal(*batch.describe(position), group.reason))
        finally:
            self._reported += batch.observations

    def _report_one(self, error: Refused) -> None:
        self._reported += 1
        self._call_back(error)

    def _call_back(self, error: Refused) -> None:
        assert self.on_refused is not None
        try:
            self.on_refused(error)
        except Exception:
            log.exception("on_refused failed on: %s", error)
