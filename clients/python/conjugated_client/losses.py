"""Telling the caller about observations that did not count."""

import logging
import time
from collections.abc import Callable

import msgspec

from .errors import ConjugatedError, Refused, refusal
from .outbox import Entry
from .wire import Receipt

log = logging.getLogger("conjugated_client")
LOG_SECONDS = 10.0

_decode_receipt = msgspec.msgpack.Decoder(Receipt).decode


class Losses:
    """Keeps what the next `flush` must raise. It also logs, at a bounded rate, for callers that never flush."""

    def __init__(self, on_refused: Callable[[Refused], None] | None) -> None:
        self.dropped = 0
        self._on_refused = on_refused
        self._refusal: Refused | None = None
        self._refusals = 0
        self._failure: ConjugatedError | None = None
        self._failed = 0
        self._logged: dict[str, float] = {}

    def settle(self, batch: Entry) -> None:
        assert batch.describe is not None and batch.outcome is not None
        if isinstance(batch.outcome, ConjugatedError):
            self._failure = self._failure or batch.outcome
            self._failed += batch.observations
            self._log("a batch of %d observations failed: %s", batch.observations, batch.outcome)
            return
        for group in _decode_receipt(batch.outcome).refused:
            described = group.positions if self._on_refused else group.positions[:1]
            for position in described:
                self.refuse(refusal(*batch.describe(position), group.reason))
            self._refusals += len(group.positions) - len(described)

    def refuse(self, error: Refused) -> None:
        if self._on_refused is None:
            self._refusal = self._refusal or error
            self._refusals += 1
            self._log("an observation was refused: %s", error)
            return
        try:
            self._on_refused(error)
        except Exception:
            log.exception("on_refused failed on: %s", error)

    def drop(self, observations: int, cause: str) -> None:
        self.dropped += observations
        self._log("%d observations dropped so far: %s", self.dropped, cause)

    def take(self) -> ConjugatedError | None:
        """One error for all that went wrong since the last call."""
        failure, failed, first, count = self._failure, self._failed, self._refusal, self._refusals
        self._failure, self._failed, self._refusal, self._refusals = None, 0, None, 0
        if failure is not None:
            also = f"; {count} more were refused, the first because {first}" if first else ""
            return type(failure)(f"{failure} ({failed} observations in all{also})")
        if first is None or count == 1:
            return first
        return Refused(f"{first} (the first of {count} refused)", first.stream, first.value, first.reason, count)

    def _log(self, message: str, *arguments: object) -> None:
        now = time.monotonic()
        if now >= self._logged.get(message, now):
            self._logged[message] = now + LOG_SECONDS
            log.warning(message, *arguments)
