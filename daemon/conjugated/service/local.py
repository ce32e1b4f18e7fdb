"""The service of a daemon that stands alone: changes are applied whole or not at all, and answered once stored.

A change that fails midway may have left anything in the state. Nothing is undone piece by piece: the state is
read back from the journal, as after a crash. The other changes since the last commit go with it. None of them was
acknowledged, so their senders are told to send them again, and pushes, which cannot be resent, are applied again.
"""

import logging
import traceback
import zlib
from collections.abc import Callable
from typing import TypeVar

from conjugated_client.protocol.errors import ConjugatedError, Unavailable
from conjugated_client.protocol.messages import Change, ObserveMany

from ..logs import log
from ..monitoring.monitor import RunSlowly
from ..pacing import uninterrupted
from ..storage.state import Commit, Pieces
from ..storage.suspects import DEATHS_BEFORE_REFUSAL, Suspects
from .base import Job, Respond, Service
from .changes import apply_once, cause_of, refuse_for_good
from .codec import failure
from .engine import Engine
from .housekeeping import keep_house
from .operations.observing import observe_many
from .reading import Reader

MOST_HELD_REPLIES = 10_000
RETRY_SNAPSHOT_SECONDS = 60.0
_SEND_AGAIN = Unavailable("the daemon went back to its last commit after a fault, so this change was not applied")

Result = TypeVar("Result")
Held = tuple[Respond, int | None, bytes]  # A reply, with its request's id.


class StateLost(BaseException):
    """The state is damaged and cannot be read back. It is no `Exception`, so that nothing catches it and goes on."""


class LocalService(Service):
    def __init__(
        self, engine: Engine, run_slowly: RunSlowly, read_back: Callable[[], Pieces], suspects: Suspects | None = None
    ) -> None:
        """`read_back` gives the journal, up to and including the commit that is being written."""
        super().__init__(engine)
        self.commit: Commit | None = None  # Being written, or failed and to be written again.
        self._run_slowly, self._read_back, self._suspects = run_slowly, read_back, suspects
        self._reader = Reader(self, run_slowly)
        self._held: list[Held] = []  # Replies that wait for the next commit.
        self._committing: list[Held] = []
        self._pushes: list[tuple[ObserveMany, float]] = []  # Since the last commit, with their times.
        self._push_bytes = 0
        self._counted = engine.counters.applied  # As of the last commit.
        engine.streams.ceiling_bytes = engine.budget.stream_bytes

    @property
    def owes_replies(self) -> bool:
        return bool(self._held)

    @property
    def has_unstored(self) -> bool:
        return self.commit is not None or self.owes_replies or bool(self._pushes) or self.engine.state.has_changes

    @property
    def takes_pushes(self) -> bool:
        """Pushes are kept until the next commit, at up to twenty times their bytes, so a slow disk stops them."""
        is_full = self._pushes and 20 * self._push_bytes > self.engine.budget.queue_bytes
        return not (self.engine.storage_failure or is_full)

    def push(self, messages: list[bytes], now: float) -> None:
        self._push_bytes = sum(map(len, messages)) + (self._push_bytes if self._pushes else 0)
        super().push(messages, now)

    def may_exist(self, stream: str) -> bool:
        return self.engine.streams.exists(stream)

    def dispatch(self, job: Job, now: float) -> bytes | None:
        if not isinstance(job.request, Change):
            return self._reader.answer(job, now)
        if self.engine.storage_failure:
            raise Unavailable(f"nothing can be stored: {self.engine.storage_failure}")
        if len(self._held) >= MOST_HELD_REPLIES:
            raise Unavailable(f"{MOST_HELD_REPLIES} requests already wait for the disk")
        reply = self._watched(job, job.request, now)
        self._held.append((job.respond, job.request.id, reply))
        return None

    def _watched(self, job: Job, request: Change, now: float) -> bytes:
        """Applies a change, noting on disk that it is under way."""
        if self._suspects is None:
            return self._change(request, now)
        identity = _identity(job, request)
        if self._suspects.is_deadly(identity):
            cause = f"the daemon died {DEATHS_BEFORE_REFUSAL} times while it was applying this request"
            self.engine.counters.internal_errors.add(1, now, cause=cause, op=request.__struct_config__.tag)
            return self._whole(lambda: refuse_for_good(self.engine, request, cause, now), now)
        self._suspects.begin(identity)
        try:
            return self._change(request, now)
        finally:
            self._suspects.end()

    def _change(self, request: Change, now: float) -> bytes:
        try:
            return self._twice(lambda: apply_once(self.engine, request, now), now)
        except ConjugatedError:
            raise
        except Exception as error:
            cause = cause_of(error)
        return self._whole(lambda: refuse_for_good(self.engine, request, cause, now), now)

    def take_unacknowledged(self, batch: ObserveMany, now: float) -> None:
        self._take_pushes(batch, now, is_new=True)

    def _take_pushes(self, batch: ObserveMany, now: float, is_new: bool) -> None:
        if not batch.stream:
            return
        try:
            receipt = self._twice(lambda: observe_many(self.engine, batch, now), now)
        except Exception as error:
            self._count_losses(batch, error, now)
            return
        if receipt.accepted:
            self._pushes.append((batch, now))
        if is_new:
            self._count_losses(batch, receipt, now)

    def keep_house(self, now: float) -> None:
        """A fault in it is logged, and it is tried again at the next call."""
        try:
            self._whole(lambda: keep_house(self.engine, now, self._run_slowly), now)
        except Exception:
            return

    # Whole or not at all

    def _twice(self, change: Callable[[], Result], now: float) -> Result:
        """A fault may pass, as a lack of memory often does, so the change gets a second try."""
        try:
            return self._whole(change, now)
        except ConjugatedError:
            raise
        except Exception:
            pass  # Leaving this block frees whatever the first try held.
        return self._whole(change, now)

    def _whole(self, change: Callable[[], Result], now: float) -> Result:
        """If `change` raises, the state holds nothing of it."""
        engine = self.engine
        engine.clock.note(engine.streams, now)
        edits = engine.state.edits
        try:
            return change()
        except Exception as error:
            if not isinstance(error, ConjugatedError):
                engine.counters.internal_errors.add(1, now, exc_info=error)
            if engine.state.edits != edits:
                traceback.clear_frames(error.__traceback__)
                self._recover()
            raise

    def _recover(self) -> None:
        engine = self.engine
        held, self._held = self._held, []
        pushes, self._pushes = self._pushes, []
        try:
            with uninterrupted():
                engine.streams.free_tables()
                engine.state.load(self._read_back())
        except Exception as error:
            raise StateLost(f"a change failed midway, and the journal could not be read back: {error!r}") from error
        engine.streams.ceiling_bytes = engine.budget.stream_bytes
        engine.monitor.state_was_reloaded()
        engine.counters.applied = self._counted
        engine.counters.recoveries += 1
        log(logging.WARNING, "state_recovered", changes_to_resend=len(held))
        for respond, request_id, _ in held:
            respond(failure(_SEND_AGAIN, request_id))
        for batch, time in pushes:
            self._take_pushes(batch, time, is_new=False)

    # Commits

    def begin_commit(self, now: float) -> Commit | None:
        """All that changed, to be written and then reported. None while one is under way, or if nothing did."""
        state = self.engine.state
        if self.commit is not None:
            return None
        try:
            self.commit = state.take_commit(now) if state.has_changes else None
        except Exception as error:
            self.engine.counters.internal_errors.add(1, now, exc_info=error)
            traceback.clear_frames(error.__traceback__)
            state.no_snapshot_before = now + RETRY_SNAPSHOT_SECONDS  # A smaller commit may still succeed.
            self._recover()
            return None
        self._committing, self._held = self._held, []
        self._pushes, self._counted = [], self.engine.counters.applied
        if self.commit is None:
            self._release()
        return self.commit

    def commit_succeeded(self) -> None:
        assert self.commit is not None
        engine = self.engine
        engine.counters.commits += 1
        engine.counters.snapshots += self.commit.snapshot
        if engine.storage_failure:
            log(logging.INFO, "storage_recovered")
        engine.announcements += self.commit.events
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
        for respond, _, reply in replies:
            respond(reply)


def _identity(job: Job, request: Change) -> int:
    """A number above 0 that every copy of a request shares."""
    if request.producer is not None:
        return zlib.crc32(f"{request.producer} {request.sequence}".encode()) + 1
    checksum = zlib.crc32(job.header)
    for frame in job.arrays:
        checksum = zlib.crc32(frame, checksum)
    return checksum + 1
