"""The bounded buffer of a producer, and the thread that empties it into the daemon."""

import atexit
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from .batches import NAMES, Columns, from_pending
from .courier import Courier
from .errors import ConjugatedError, Refused, Unavailable
from .link import Target
from .losses import Losses
from .messages import Change
from .outbox import Entry, Outbox
from .wire import keep_heap

LINGER_SECONDS = 0.005
_BATCHES_A_TURN = 4
_EXIT_SECONDS_WHEN_DROPPING = 2.0


class Sender:
    def __init__(
        self, target: Target, timeout: float, capacity: int, drops: bool, on_refused: Callable[[Refused], None] | None
    ) -> None:
        self.target, self.timeout, self.capacity, self.drops = target, timeout, capacity, drops
        # `observe` appends stream and value here without a lock, and takes a pass, which is cheaper than
        # a length. Without one it calls `attend`: the thread sleeps, a batch is complete, or the buffer is full.
        self.pending: list[Any] = []
        self.passes: Iterator[None] = iter(())
        self.outbox = Outbox()
        self.losses = Losses(on_refused)
        self.closed = False
        self._changed = threading.Condition()
        self._courier: Courier | None = None
        self._thread: threading.Thread | None = None
        self._seal_due: float | None = None
        self._last_seen = 0  # The last number that the thread has had its turn with.
        self._asleep = True  # It will not look at `pending` again unless it is woken.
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
            full = self.held > self.capacity
            if full or len(self.pending) >= 2 * NAMES:
                self._seal()  # Here, where the values are still in this core's cache.
            # A busy caller lets the thread have the interpreter only every 5 ms, so now and then it waits.
            waits = not self.drops and (full or self.outbox.last_number >= self._last_seen + _BATCHES_A_TURN)
            if waits or self._asleep:  # Otherwise the thread comes by within LINGER_SECONDS.
                self._wake()
            if waits:
                last = self.outbox.last_number
                self._wait(lambda: self._last_seen >= last and self.held <= self.capacity, self._deadline())
                if self.held > self.capacity:
                    raise self._unavailable("the buffer is full; this observation is still queued", queued=True)
            if not self._asleep:
                self._issue_passes()
            return None

    def add_pending(self, pairs: list[Any]) -> bool:
        """As an `observe` for each, if the buffer has room for all."""
        size = len(pairs) // 2
        if self.closed or self.held + size > self.capacity:
            return False
        self.pending.extend(pairs)
        if next(itertools.islice(self.passes, size - 1, None), True):
            self.attend()
        return True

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

    def adopt(self, producer: str) -> None:
        """Goes on under a producer id from an earlier run, before anything else is sent."""
        self.outbox.producer = producer

    def add_numbered(self, entry: Entry, number: int) -> None:
        """For a caller that numbers its own batches, in rising order."""
        with self._changed:
            if not self._wait(
                lambda: not self.outbox or self.held + entry.observations <= self.capacity, self._deadline()
            ):
                raise self._unavailable("the buffer is full", queued=False)
            self.outbox.last_number = number - 1
            self.outbox.add(entry)
            self._wake()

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
            self.closed, self.passes = True, iter(())
        try:
            self.drain(time.monotonic() + (self.timeout if timeout is None else timeout))
        except Unavailable:
            fate = f"the client closed with {f'{self.held} observations' if self.held else 'a change'} unacknowledged"
            raise self._unavailable(fate, queued=False) from self.losses.take()
        finally:
            atexit.unregister(self._at_exit)
            if self._thread is not None and self._courier is not None:
                self._courier.stop()
                self._thread.join()
            self.losses.dropped += self.held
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
        if self.closed:
            return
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
            keep_heap()
            self._courier = Courier(self.target, self.outbox)
            self._thread = threading.Thread(target=self._run, args=[self._courier], name="conjugated", daemon=True)
            self._thread.start()
            atexit.register(self._at_exit)
            if "multiprocessing.util" in sys.modules:  # Its children end without running atexit.
                sys.modules["multiprocessing.util"].Finalize(None, self._at_exit, exitpriority=100)
        self._asleep = False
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
            for end in [min(start + 4 * NAMES, kept)]
            for columns in from_pending(self.pending[start:end:2], self.pending[start + 1 : end : 2])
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
        self.passes = iter(())

    def _issue_passes(self) -> None:
        room = 0 if self.closed else self.capacity - self.held
        self.passes = itertools.repeat(None, room if self.drops else min(room, NAMES - len(self.pending) // 2))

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
                messages, seen = courier.outgoing(now), self.outbox.last_number
            courier.send(messages)
            with self._changed:
                # In this order: an observation appended before the first line is seen by the second.
                self.passes = iter(())
                self._asleep = not self.pending
                if not self._asleep:
                    self._issue_passes()
                    self._seal_due = now + LINGER_SECONDS if self._seal_due is None else self._seal_due
                elif self._retiring and not self.outbox:
                    break
                self._last_seen = seen
                self._changed.notify_all()
                due = self._seal_due
            courier.wait(due)
        courier.close()
