"""The bounded buffer of a producer, and the thread that empties it into the daemon."""

import atexit
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec

from .batches import NAMES, Columns, from_pending
from .courier import Courier
from .errors import ConjugatedError, Refused, Unavailable
from .link import Target
from .losses import Losses
from .messages import Change
from .outbox import Entry, Outbox

LINGER_SECONDS = 0.005
_EXIT_SECONDS_WHEN_DROPPING = 2.0


class Sender:
    def __init__(
        self, target: Target, timeout: float, capacity: int, drops: bool, on_refused: Callable[[Refused], None] | None
    ) -> None:
        self.target, self.timeout, self.capacity, self.drops = target, timeout, capacity, drops
        # `observe` appends stream and value here without a lock, and calls `attend` once the length
        # passes `attention`: when the thread must be woken, a batch is complete, or the buffer is full.
        self.pending: list[Any] = []
        self.attention = 0
        self.outbox = Outbox()
        self.losses = Losses(on_refused)
        self.closed = False
        self._changed = threading.Condition()
        self._courier: Courier | None = None
        self._thread: threading.Thread | None = None
        self._seal_due: float | None = None
        self._turns = 0
        self._retiring = False

    @property
    def held(self) -> int:
        return self.outbox.observations + len(self.pending) // 2

    # On callers' threads

    def attend(self) -> None:
        with self._changed:
            if self.closed:
                held = len(self.pending) // 2
                self.pending.clear()
                return self.turn_away(held, Unavailable("the client is closed"))
            if self.drops and self.held > self.capacity:
                self._seal()
                return self._wake() if self._thread is None else None
            self._set_attention(awake=True)
            self._wake()
            if not self.drops and len(self.pending) > self.attention:
                # Waiting hands the interpreter to the thread, which would else get it every 5 ms at best.
                self._seal_due, turn = 0.0, self._turns
                done = self._wait(lambda: self._turns > turn and self.held <= self.capacity, self._deadline())
                if not done:
                    raise self._unavailable("the buffer is full; this observation is still queued", queued=True)
            return None

    def turn_away(self, observations: int, error: ConjugatedError) -> None:
        """Raises, unless the caller chose never to be interrupted."""
        if not self.drops:
            raise error
        self.losses.drop(observations, str(error))

    def refuse(self, error: Refused) -> None:
        with self._changed:
            self.losses.refuse(error)

    def add(self, columns: Columns) -> None:
        step, start = min(columns.batch_size, self.capacity), 0
        while start < len(columns):
            size = min(step, len(columns) - start)
            entries = [] if self.drops else list(columns.cut(start, start + size).entries())
            with self._changed:
                self._seal()
                if self.closed:
                    return self.turn_away(len(columns) - start, Unavailable("the client is closed", taken=start))
                if self.drops:
                    size = min(size, self.capacity - self.held)
                    if size <= 0:
                        return self.losses.drop(len(columns) - start, "the buffer is full")
                    entries = list(columns.cut(start, start + size).entries())
                elif not self._wait(lambda size=size: self.held + size <= self.capacity, self._deadline()):  # type: ignore[misc]
                    taken = f"the first {start} of these {len(columns)} values are queued, and the rest are not"
                    raise self._unavailable(f"the buffer is full; {taken}", queued=False, taken=start)
                self._enqueue(entries)
                self._wake()
            start += size
        return None

    def command(self, request: Change) -> msgspec.Raw:
        """Sends a change behind all that was observed before, and waits for its verdict."""
        entry = Entry.of(request)
        with self._changed:
            self.check_open()
            self._seal()
            self.outbox.add(entry)
            self._wake()
            try:
                self._wait(lambda: entry.outcome is not None or bool(self.target.rejection), self._deadline())
            finally:
                withdrawn = entry.outcome is None and self.outbox.withdraw(entry)
            if entry.outcome is None:
                self.target.check_accepted()
                fate = "the change was not made" if withdrawn else "the change is still queued"
                raise self._unavailable(fate, queued=not withdrawn)
        if isinstance(entry.outcome, ConjugatedError):
            raise entry.outcome
        return entry.outcome

    def drain(self, deadline: float) -> None:
        """Waits for the verdict on everything observed so far."""
        with self._changed:
            self._seal()
            last = self.outbox.last_number
            if self.outbox:
                self._wake()
                self._wait(lambda: self.outbox.floor > last or bool(self.target.rejection), deadline)
            if self.outbox.floor <= last:
                self.target.check_accepted()
                raise self._unavailable(f"{self.held} observations are still queued", queued=True)

    def flush(self) -> None:
        self.check_open()
        self.drain(self._deadline())
        self._raise_losses()

    def check_open(self) -> None:
        if self.closed:
            raise Unavailable("the client is closed")

    def close(self, timeout: float | None = None) -> None:
        with self._changed:
            if self.closed:
                return
            self.closed, self.attention = True, 0
        try:
            self.drain(time.monotonic() + (self.timeout if timeout is None else timeout))
        except Unavailable:
            self.losses.dropped += self.held
            fate = f"the client closed with {self.held} observations not acknowledged"
            raise self._unavailable(fate, queued=False) from self.losses.take()
        finally:
            atexit.unregister(self._at_exit)
            if self._thread is not None and self._courier is not None:
                self._courier.stop()
                self._thread.join()
        self._raise_losses()

    def retire(self) -> None:
        """Nobody holds the client any more: the thread delivers what is left, and ends."""
        self._retiring = True
        if self._courier is not None:
            self._courier.wake()

    def abandon(self) -> None:
        """In a forked child: the buffer is the parent's to send."""
        self.closed, self._courier = True, None
        self._changed = threading.Condition()
        atexit.unregister(self._at_exit)

    def _at_exit(self) -> None:
        try:
            self.close(min(self.timeout, _EXIT_SECONDS_WHEN_DROPPING) if self.drops else None)
        except ConjugatedError as error:
            print(f"conjugated: {error}", file=sys.stderr)
        if self.losses.dropped:
            print(f"conjugated: {self.losses.dropped} observations did not count", file=sys.stderr)

    def _raise_losses(self) -> None:
        with self._changed:
            if error := self.losses.take():
                raise error

    def _deadline(self) -> float:
        return time.monotonic() + self.timeout

    def _wait(self, condition: Callable[[], bool], deadline: float) -> bool:
        if threading.current_thread() is self._thread:  # In `on_refused`, which would wait for itself.
            return condition()
        return self._changed.wait_for(condition, min(deadline - time.monotonic(), threading.TIMEOUT_MAX))

    def _unavailable(self, fate: str, queued: bool, taken: int = 0) -> Unavailable:
        trouble = self.outbox.trouble and f"is unavailable ({self.outbox.trouble})"
        cause = self.target.rejection or trouble or "did not answer in time"
        return Unavailable(f"the daemon at {self.target.endpoint} {cause}: {fate}", queued, taken)

    def _wake(self) -> None:
        if self._courier is None:
            self._courier = Courier(self.target, self.outbox)
            self._thread = threading.Thread(target=self._run, args=[self._courier], name="conjugated", daemon=True)
            self._thread.start()
            atexit.register(self._at_exit)
            if "multiprocessing.util" in sys.modules:  # Its children end without running atexit.
                sys.modules["multiprocessing.util"].Finalize(None, self._at_exit, exitpriority=100)
        self._courier.wake()

    # Under the lock, on any thread

    def _seal(self) -> None:
        """Turns the pending observations into batches."""
        self._seal_due = None
        if not self.pending:
            return
        length = len(self.pending)
        kept = min(length, 2 * max(self.capacity - self.outbox.observations, 0)) if self.drops else length
        entries = [
            entry
            for start in range(0, kept, 4 * NAMES)
            for columns in from_pending(self.pending[start : min(start + 4 * NAMES, kept)])
            for entry in columns.entries()
        ]
        # Counted in the outbox before they leave the list, so that a read never finds both empty.
        self._enqueue([entry for entry in entries if isinstance(entry, Entry)])
        del self.pending[:length]
        self._enqueue([entry for entry in entries if isinstance(entry, Refused)])
        if kept < length:
            self.losses.drop((length - kept) // 2, "the buffer is full")

    def _enqueue(self, entries: list[Entry | Refused]) -> None:
        for entry in entries:
            if isinstance(entry, Entry):
                self.outbox.add(entry)
            else:
                self.losses.refuse(entry)
        self._set_attention(awake=self.attention > 0)

    def _set_attention(self, awake: bool) -> None:
        room = max(self.capacity - self.outbox.observations, 0)
        self.attention = 2 * min(room, room if self.drops else NAMES) if awake and not self.closed else 0

    # On the sender's thread

    def _run(self, courier: Courier) -> None:
        while not courier.stopped:
            replies = courier.receive()
            now = time.monotonic()
            with self._changed:
                for reply in replies:
                    for entry in self.outbox.receive(reply, now):
                        if entry.describe is not None:
                            self.losses.settle(entry)
                if self._seal_due is not None and now >= self._seal_due:
                    self._seal()
                messages = courier.outgoing(now)
            courier.send(messages)
            with self._changed:
                # In this order: an observation appended before the first line is seen by the second.
                self._set_attention(awake=False)
                if self.pending:
                    self._set_attention(awake=True)
                    self._seal_due = now + LINGER_SECONDS if self._seal_due is None else self._seal_due
                elif self._retiring and not self.outbox:
                    break
                self._turns += 1
                self._changed.notify_all()
                due = self._seal_due
            courier.wait(due)
        courier.close()
