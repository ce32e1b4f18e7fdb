"""The client's I/O thread. It alone touches the outbox and the shared connection, and it runs no caller's code.

Each turn takes in replies, moves the inbox into the outbox, sends what is due, and wakes the callers whose jobs
are done. No signal handler runs on this thread, so nothing interrupts a turn halfway.
"""

import functools
import math
from collections import deque
from collections.abc import Callable
from typing import Any

from . import buffers, jobs
from .batches import NAMES, Columns, from_pending
from .direct import DirectLinks
from .inbox import Inbox
from .jobs import Job, Outcome
from .link import RETRY_SECONDS, Target
from .losses import Losses
from .native import clock, sleep
from .outbox import Entry, Outbox
from .protocol.errors import ConjugatedError, Forbidden, Refused, Unavailable
from .protocol.sockets import Waker
from .reads import Reads
from .transport import Transport

LINGER_SECONDS = 0.005
# An idle thread still looks at the inbox this often, in case a caller was interrupted before it could wake it.
IDLE_SECONDS = 1.0


class IoLoop:
    """Its state outlasts its thread, so a thread that has ended can be started again."""

    def __init__(self, target: Target, inbox: Inbox, losses: Losses, direct: DirectLinks, capacity: int) -> None:
        self.outbox = Outbox()
        # Callers set these.
        self.closed = False  # Calls that still wait when the client has finished are failed.
        self.ends_when_idle = False
        self.forked = False  # This is a child's copy, and all that it holds is the parent's to send.

        self._target = target
        self._inbox = inbox
        self._losses = losses
        self._direct = direct
        self._capacity = capacity
        self._reads = Reads()
        self._transport = Transport(target, self.outbox, self._reads, direct)
        self._commands: dict[Entry, jobs.Command] = {}
        self._flushes: deque[jobs.Flush] = deque()
        self._rooms: deque[jobs.Room] = deque()
        self._finishes: list[jobs.Finish] = []
        self._finished: list[tuple[jobs.Finish, Any]] = []

    def has_work(self) -> bool:
        if self.forked:
            return False
        return bool(self._inbox.pending or self.outbox or self._reads or self._rooms or self._finishes)

    def unavailable(self, fate: str, queued: bool = False, taken: int = 0) -> Unavailable:
        """The error for a call that ran out of time. Safe on any thread."""
        trouble = self.outbox.trouble or self._reads.trouble
        cause = self._target.rejection or (f"is unavailable ({trouble})" if trouble else "did not answer in time")
        return Unavailable(f"the daemon at {self._target.endpoint} {cause}: {fate}", queued, taken)

    def run(self, until: float = math.inf) -> Callable[[], None] | None:
        """Turns until it is time to end. Gives what wakes the callers of `close`, now that all is released."""
        while not self.forked:
            try:
                waker = self._inbox.waker = self._inbox.waker or Waker()
                self._turn(clock())
                seconds = self._prepare_to_sleep()
                if (self.ends_when_idle and not self.has_work()) or clock() >= until:
                    break
                self._announce_finished()
                self._transport.wait(waker, seconds)
            except Exception as error:  # Out of memory or descriptors. What is held is kept, and tried again.
                self.outbox.trouble = f"the client failed to reach it: {error!r}"
                self._transport.disconnect()
                sleep(RETRY_SECONDS)
                if clock() >= until:
                    break
        if self.forked:
            return None
        self._inbox.is_watched = False
        self._inbox.waker = None  # Not closed, since a caller may be writing to it. It closes with its last user.
        self._transport.close()
        buffers.release()
        finished, self._finished = self._finished, []
        return functools.partial(_settle_each, finished)

    def _turn(self, now: float) -> None:
        inbox = self._inbox
        for entry in self._transport.receive(now):
            self._acknowledged(entry)
        lingered = inbox.since is not None and now >= inbox.since + LINGER_SECONDS
        if inbox.jobs or lingered or len(inbox.pending) >= 2 * NAMES:
            self._empty_inbox(now)
        # Before any caller is woken, so that it finds the client idle.
        self._publish()
        self._release_flushes(now)
        self._transport.send(now)
        if self._finishes:
            self._release_finishes(now)
        if self._target.rejection:
            self._fail_for_rejection()
        if self._rooms:
            self._release_rooms(now)
        self._direct.close_lapsed()
        buffers.release_if_unused(now)

    def _publish(self) -> None:
        self._inbox.unacknowledged = self.outbox.observations
        self._inbox.is_sending = bool(self.outbox)

    def _prepare_to_sleep(self) -> float:
        """Gives the seconds until the next turn is due."""
        inbox = self._inbox
        # In this order: an observation is either seen below, or made by a caller that knows to wake the thread.
        inbox.is_watched = False
        inbox.revoke()
        if inbox.pending:
            inbox.is_watched = True
            since = inbox.since = inbox.since or clock()
            return since + LINGER_SECONDS - clock()
        inbox.since = None
        if self._finishes:
            return min(RETRY_SECONDS, *(finish.give_up_at - clock() for finish in self._finishes))
        return RETRY_SECONDS if self.has_work() else IDLE_SECONDS

    # From the inbox to the outbox

    def _empty_inbox(self, now: float) -> None:
        inbox = self._inbox
        observed = inbox.since or now
        inbox.since = None
        inbox.revoke()
        remaining = len(inbox.pending) // 2
        while remaining:
            pairs = min(remaining, NAMES)
            remaining -= pairs
            # All the work that can fail comes before anything is moved.
            parts = [(part, self._encode(part, observed)) for part in from_pending(*inbox.front(pairs))]
            inbox.is_sending = True
            for part, items in parts:
                if isinstance(part, Job):
                    self._accept(part)
                    inbox.remove(1, part, self.outbox.observations)
                else:
                    self._enqueue(items)
                    inbox.remove(len(part), None, self.outbox.observations)
        inbox.forget_taken_jobs()

    def _encode(self, part: Columns | Job, observed: float) -> list[Entry | Refused]:
        if isinstance(part, Job):
            return []
        try:
            return list(part.entries(observed))
        except MemoryError:
            raise
        except Exception as error:  # Trying again would block all that comes after.
            self._losses.fail(len(part), Refused(f"the client cannot encode a batch: {error!r}"))
            return []

    def _enqueue(self, items: list[Entry | Refused]) -> None:
        for item in items:
            if isinstance(item, Entry):
                self.outbox.add(item)
            else:
                self._losses.refuse(item)

    def _accept(self, job: Job) -> None:
        job.after = self.outbox.last_number
        if isinstance(job, jobs.Flush):
            self._flushes.append(job)
        elif isinstance(job, jobs.Read):
            self._reads.add(job)
        elif isinstance(job, jobs.Batch):
            if job.number is not None:
                self.outbox.last_number = job.number - 1
            self._enqueue(job.items)
        elif isinstance(job, jobs.Room):
            self._rooms.append(job)
        elif isinstance(job, jobs.Command):
            self.outbox.add(job.entry)
            self._commands[job.entry] = job
        elif isinstance(job, jobs.Withdraw):
            self._withdraw(job)
        elif isinstance(job, jobs.Finish):
            self._finishes.append(job)

    def _withdraw(self, job: jobs.Withdraw) -> None:
        entry = job.entry
        if entry not in self._commands or entry.unanswered:
            job.settle(entry.outcome)
        elif job.settle(Outcome.WITHDRAWN):  # Otherwise its caller has been told that it is still queued.
            self.outbox.withdraw(entry)
            del self._commands[entry]

    # Waking callers

    def _acknowledged(self, entry: Entry) -> None:
        if command := self._commands.pop(entry, None):
            command.settle(entry.outcome)
        elif entry.describe is not None and self._losses.settle(entry) and entry.copies == 1:
            buffers.recycle(entry.frames)  # ZeroMQ has sent its only copy, and no refusal needs describing.

    def _release_flushes(self, now: float) -> None:
        flushes = self._flushes
        while flushes and (flushes[0].after < self.outbox.floor or not flushes[0].is_wanted(now)):
            flush = flushes.popleft()
            if flush.after < self.outbox.floor and flush.settle(self._losses.summary() or Outcome.DONE):
                self._losses.clear()

    def _release_rooms(self, now: float) -> None:
        """Wakes only as many callers as will fit, in the order in which they came."""
        held = self._inbox.held + self._losses.unreported
        while self._rooms:
            room = self._rooms[0]
            if room.is_wanted(now):
                if held and held + room.size > self._capacity:
                    break
                held += int(max(room.size, 0))
                room.settle()
            self._rooms.popleft()

    def _release_finishes(self, now: float) -> None:
        """Those that are under way end together: when all is acknowledged, or when the first runs out of time."""
        finishes = self._finishes
        is_drained = finishes[-1].after < self.outbox.floor
        is_late = any(now >= finish.give_up_at for finish in finishes)
        if not (is_drained or is_late or self._target.rejection):
            return
        error = self._losses.summary()
        self._losses.clear()
        if not is_drained:
            error = self._give_up(error)
        if error and all(finish.is_settled for finish in finishes):  # No caller is left to raise it.
            self._losses.warn("the client closed: %s", error)
        self._finished += [(finish, error or Outcome.DONE) for finish in finishes]
        self._finishes = []
        if self.closed:
            for read in self._reads.take_all():
                read.settle(Unavailable("the client is closed"))

    def _announce_finished(self) -> None:
        if self._finished:
            _settle_each(self._finished)
            self._finished = []

    def _give_up(self, earlier: ConjugatedError | None) -> ConjugatedError:
        """Discards all that has no ack, and gives the error that says so."""
        lost = self.outbox.observations
        what = f"{lost} observations" if lost else "a change"
        error: ConjugatedError = self.unavailable(f"the client closed with {what} unacknowledged")
        if self._target.rejection:
            error = Forbidden(str(error))
        error.__cause__ = earlier
        self._losses.dropped += lost
        self.outbox.discard()
        self._transport.disconnect()
        self._publish()
        for job in (*self._commands.values(), *self._flushes):
            job.settle(type(error)(str(error)))
        self._commands.clear()
        self._flushes.clear()
        return error

    def _fail_for_rejection(self) -> None:
        """The daemon refuses this client's key, so waiting is of no use. Observations stay queued."""
        waiting: list[Job] = [*self._reads.take_all(), *self._flushes]
        self._flushes.clear()
        for entry, command in list(self._commands.items()):
            if not command.is_settled:
                waiting.append(command)
                if self.outbox.withdraw(entry):
                    del self._commands[entry]
        if waiting:
            self._publish()
            message = self._target.take_rejection()
            for job in waiting:
                job.settle(Forbidden(message))


def _settle_each(outcomes: list[tuple[jobs.Finish, Any]]) -> None:
    for job, outcome in outcomes:
        job.settle(outcome)
