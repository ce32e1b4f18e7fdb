"""Where callers leave observations and jobs for the I/O thread, without ever taking a lock.

A caller can be stopped between any two bytecodes: by Ctrl-C, or by a signal handler or finalizer that uses the
client itself. So callers only append, which is one step for the interpreter, and only the I/O thread removes.
"""

import itertools
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from .jobs import Job
from .protocol.sockets import Waker

NO_CREDITS: Iterator[bool] = iter(())

_excess = attrgetter("excess")


class Inbox:
    """One list keeps everything in the order of the calls."""

    def __init__(self) -> None:
        # Pairs, laid flat: a stream and its value, or None and a job.
        self.pending: list[Any] = []
        # Taking a credit is the cheapest way for `observe` to learn that appending is all it has to do.
        # Callers grant credits, and the I/O thread revokes them each time before it sleeps.
        self.credits = NO_CREDITS
        self.since: float | None = None  # When the oldest pending observation was made.
        self.jobs: list[Job] = []  # Those in `pending`, so that they can be counted without a search.

        # Only the I/O thread writes these.
        self.waker: Waker | None = None
        self.is_watched = False  # The thread will soon look at `pending` without being woken.
        self.is_sending = False  # Something that left `pending` has no ack yet.
        self.unacknowledged = 0  # The observations among that.
        self._removals = 0

    @property
    def is_idle(self) -> bool:
        """Whether all that was ever appended has been acknowledged."""
        return not (self.pending or self.is_sending)

    @property
    def held(self) -> int:
        """How many observations are pending or unacknowledged."""
        while True:
            removals = self._removals
            held = len(self.pending) // 2 + sum(map(_excess, self.jobs)) + self.unacknowledged
            if removals == self._removals:  # Otherwise some may have been counted twice.
                return held

    def grant(self, count: int) -> None:
        self.credits = itertools.repeat(True, count)

    def revoke(self) -> None:
        self.credits = NO_CREDITS

    def post(self, job: Job) -> None:
        self.pending.extend((None, job))
        self.jobs.append(job)

    # On the I/O thread

    def front(self, pairs: int) -> tuple[list[Any], list[Any]]:
        """The first and the second halves of the oldest pairs."""
        return self.pending[0 : 2 * pairs : 2], self.pending[1 : 2 * pairs : 2]

    def remove(self, pairs: int, job: Job | None, unacknowledged: int) -> None:
        """Drops the oldest pairs, which the outbox now holds. It calls nothing, so no other thread sees it midway."""
        self._removals += 1
        self.unacknowledged = unacknowledged
        if job is not None:
            job.excess = 0
            job.is_taken = True
        del self.pending[: 2 * pairs]

    def forget_taken_jobs(self) -> None:
        taken = len(list(itertools.takewhile(attrgetter("is_taken"), self.jobs)))
        self._removals += 1
        del self.jobs[:taken]
