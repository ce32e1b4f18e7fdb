"""The callers' side of a client: what each call puts in the inbox, and what it then waits for.

Nothing here takes a lock or changes shared state in more than one step, so a call can be interrupted or
re-entered anywhere. The methods that give `Steps` serve the blocking client and the asyncio client alike.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import msgspec

from . import jobs, lifecycle, native
from .batches import NAMES, Columns
from .direct import DirectLinks
from .inbox import Inbox
from .io_loop import IoLoop
from .jobs import Job, Outcome, Steps
from .link import Target
from .losses import Losses, log
from .native import Worker, clock
from .outbox import Entry
from .protocol.encoding import Reply, encode_header
from .protocol.errors import ConjugatedError, Refused, Unavailable
from .protocol.messages import Change, Request
from .reads import is_slow
from .waiting import run_steps

# A busy caller lets the I/O thread have the interpreter only every 5 ms, so at this backlog it stands aside.
_BACKLOG = 4 * NAMES
_STAND_ASIDE_SECONDS = 0.05
# After a time-out, how long the I/O thread has to say what became of the data. It usually takes a millisecond.
_GRACE_SECONDS = 0.5
_EXIT_SECONDS_WHEN_DROPPING = 2.0


class Sender:
    """The state of one client in one process."""

    def __init__(
        self,
        target: Target,
        timeout: float,
        capacity: int,
        drops: bool,
        on_refused: Callable[[Refused], None] | None,
        direct_links: int,
        busy_poll: bool,
    ) -> None:
        self.target = target
        self.timeout = timeout
        self.capacity = capacity
        self.drops = drops
        self.closed = False
        self.inbox = Inbox()
        self.losses = Losses(on_refused)
        self._direct = DirectLinks(target, direct_links, busy_poll)
        self._loop = IoLoop(target, self.inbox, self.losses, self._direct, capacity)
        self._loop.ends_when_idle = lifecycle.is_exiting
        self._worker = Worker("conjugated", self._run_loop, self._loop.has_work)
        self._read_ids = itertools.count(-1, -1)  # Changes have the positive ids.
        self._dropped_and_told = 0
        lifecycle.track(self)

    @property
    def held(self) -> int:
        """The observations that count against the buffer."""
        return self.inbox.held + self.losses.unreported

    # Observing

    def add_on_credit(self, pairs: list[Any]) -> bool:
        """Buffers a few observations at once, if there are credits for all of them."""
        inbox = self.inbox
        credits = inbox.credits
        if not next(itertools.islice(credits, len(pairs) // 2 - 1, None), False):
            return False
        inbox.pending.extend(pairs)
        if inbox.credits is not credits:  # The thread may have gone to sleep meanwhile.
            self._wake()
        return True

    def add_pairs(self, pairs: list[Any]) -> Steps[None]:
        """Buffers streams and values, laid flat, for a caller that found no credit."""
        inbox = self.inbox
        size = len(pairs) // 2
        if self.closed:
            return self.turn_away(size, Unavailable("the client is closed"))
        room = self.capacity - self.held - size
        if room < 0 and self.drops:
            return self.losses.drop(size, "the buffer is full")
        inbox.since = inbox.since or clock()
        inbox.pending.extend(pairs)
        if lifecycle.is_exiting:
            return (yield from self._deliver_at_exit(clock()))

        if room < 0 and not (yield from self._wait_for_room(0, self._deadline())):
            raise self._unavailable("the buffer is full; this observation is still queued", queued=True)
        if len(inbox.pending) >= 2 * _BACKLOG:
            yield jobs.Room(clock() + min(_STAND_ASIDE_SECONDS, self.timeout), -math.inf)
        if not self._worker.is_running:  # Credits must never be out without a thread, even after Ctrl-C.
            self._wake()
        # Unless a flush on SIGTERM is in place, all but the busiest callers come back here, to check on that.
        credits = NAMES if lifecycle.protect_child() else len(inbox.pending) // 64
        inbox.grant(min(room, credits))
        if self.closed or lifecycle.is_exiting:  # That came about just now, and its revoking has been undone.
            inbox.revoke()
        if not inbox.is_watched:
            self._wake()
        return None

    def add_columns(self, columns: Columns, began: float) -> Steps[None]:
        """Buffers copies of many observations, a batch at a time."""
        deadline = began + self.timeout
        total = len(columns)
        start = 0
        while start < total:
            size = min(columns.batch_size, self.capacity, total - start)
            if self.drops:
                size = min(size, self.capacity - self.held)
                if size <= 0 and not self.closed:
                    self.losses.drop(total - start, "the buffer is full")
                    break
            # Copying comes first, so that it overlaps with the daemon's work on earlier batches.
            items = list(columns.cut(start, start + size).entries(began)) if size > 0 else []
            has_room = self.drops or self.closed or (yield from self._wait_for_room(size, deadline))
            if self.closed:
                self.turn_away(total - start, Unavailable("the client is closed", taken=start))
                break
            if not has_room or (start and not self.drops and clock() >= deadline):
                cause = "the time is up" if has_room else "the buffer is full"
                fate = f"the first {start} of these {total} values are queued, and the rest are not"
                raise self._unavailable(f"{cause}; {fate}", taken=start)
            self._post(jobs.Batch(items))
            start += size
            if start < total:
                yield None
        if lifecycle.is_exiting:
            yield from self._deliver_at_exit(began)

    def refuse(self, error: Refused) -> Steps[None]:
        """Reports an observation that cannot even be sent, as if the daemon had refused it."""
        return self.add_pairs([None, jobs.Batch([error])])

    def turn_away(self, observations: int, error: ConjugatedError) -> None:
        """Raises, unless the caller chose never to be interrupted."""
        if not self.drops:
            raise error
        self.losses.drop(observations, str(error))

    def adopt(self, producer: str) -> None:
        """Goes on under a producer id from an earlier run. Call it before anything is sent."""
        self._loop.outbox.producer = producer

    def add_numbered(self, entry: Entry, number: int) -> None:
        """Queues an entry for a caller that numbers its own, in rising order. It blocks while the buffer is full."""
        self._check_open()
        if not run_steps(self._wait_for_room(entry.observations, self._deadline()), self):
            raise self._unavailable("the buffer is full")
        self._post(jobs.Batch([entry], number))

    def _wait_for_room(self, size: int, deadline: float) -> Steps[bool]:
        """Gives whether `size` more observations fit. Any number fit into an empty buffer."""
        while (held := self.held) and held + size > self.capacity:
            if self._worker.is_current or self.losses.reporter.worker.is_current:
                break  # The client's own threads are what makes room, so they overfill the buffer instead.
            room = jobs.Room(deadline, size)
            yield room
            if room.outcome is Outcome.ABANDONED:
                return False
            if not size:  # The caller's observation is in already, so later ones are not its concern.
                break
        return True

    # Requests

    def request(self, request: Request) -> Steps[msgspec.Raw]:
        """Makes any request, behind all that was observed before. Gives its result, still encoded."""
        deadline = clock() + self.timeout
        self._check_open()
        if isinstance(request, Change):
            return (yield from self._change(request, deadline))
        reply = None
        if self.inbox.is_idle and not self.losses.reporter.actions:
            reply = yield from self._direct.ask(encode_header(request), deadline)
        if reply is None or (reply.error is not None and reply.error.code == Unavailable.code):
            reply = yield from self._read(request, deadline)
        if reply.error is not None and (failure := reply.failure()):
            raise failure
        if reply.undefined:
            log.warning("the answer is None: %s", reply.undefined)
        return reply.result

    def _read(self, request: Request, deadline: float) -> Steps[Reply]:
        request_id = next(self._read_ids)
        header = encode_header(msgspec.structs.replace(request, id=request_id))
        read = jobs.Read(deadline, request_id, header, is_slow(request))
        yield read
        if read.outcome is Outcome.ABANDONED:
            raise self._still_queued() if self.inbox.held else self._unavailable("the read was not answered")
        yield from self._wait_for_callbacks(deadline)
        reply: Reply = _unless_error(read.outcome)
        return reply

    def _change(self, request: Change, deadline: float) -> Steps[msgspec.Raw]:
        entry = Entry.of(request)
        job: Job = jobs.Command(deadline, entry)
        yield job
        if job.outcome is Outcome.ABANDONED:
            job = jobs.Withdraw(clock() + _GRACE_SECONDS, entry)
            yield job
        if job.outcome is Outcome.WITHDRAWN:
            raise self._unavailable("the change was not made")
        if job.outcome is Outcome.ABANDONED or job.outcome is None:
            raise self._unavailable("the change is still queued", queued=True)
        result: msgspec.Raw = _unless_error(job.outcome)
        return result

    def flush(self) -> Steps[None]:
        """Waits for the acks of all that was observed so far. Raises if any of it was refused."""
        deadline = self._deadline()
        self._check_open()
        outcome = Outcome.DONE
        if not self.inbox.is_idle or self.losses.has_errors:
            flush = jobs.Flush(deadline)
            yield flush
            outcome = flush.outcome
        if outcome is Outcome.ABANDONED:
            raise self._still_queued()
        yield from self._wait_for_callbacks(deadline)
        _unless_error(outcome)

    def _wait_for_callbacks(self, deadline: float) -> Steps[None]:
        if self.losses.on_refused is not None:
            yield from self._wait_for_reporter(deadline)

    def _wait_for_reporter(self, deadline: float) -> Steps[None]:
        reporter = self.losses.reporter
        if reporter.actions and not reporter.worker.is_current:
            yield jobs.Reported(deadline)

    # Ending

    def close(self) -> Steps[None]:
        """Flushes and disconnects. What is unacknowledged when the time is up is discarded."""
        self.closed = self._loop.closed = True
        yield from self._finish(self._deadline())

    def _finish(self, deadline: float) -> Steps[None]:
        self._loop.ends_when_idle = True
        self.inbox.revoke()
        if self._loop.forked:
            return
        outcome = Outcome.DONE
        if self._worker.is_running or not self.inbox.is_idle or self.losses.has_errors:
            finish = jobs.Finish(max(deadline, clock()) + _GRACE_SECONDS, deadline)
            yield finish
            outcome = finish.outcome
        if self._worker.is_current:
            return  # In a finalizer. The thread finishes as soon as that returns.
        yield from self._wait_for_callbacks(deadline)
        yield from self._wait_for_reporter(min(deadline, clock() + _GRACE_SECONDS))  # It may be logging.
        if outcome is Outcome.ABANDONED and (held := self.inbox.held):
            raise self._unavailable(f"the client closed with {held} observations unacknowledged")
        _unless_error(outcome)

    def retire(self) -> None:
        """Nobody holds the client any more: the thread delivers what is left, and ends."""
        self._loop.ends_when_idle = True
        if self._worker.is_running or self.inbox.pending:
            self._wake()

    def disown(self) -> None:
        """In a forked child: what is buffered is the parent's to send."""
        self._loop.forked = True
        self.inbox.revoke()

    def begin_exit(self) -> None:
        self.inbox.revoke()
        self.retire()

    def finish_exit(self, began: float, most_seconds: float) -> None:
        if not self.closed or not self.inbox.is_idle:
            run_steps(self._deliver_at_exit(began, most_seconds), self)

    def _deliver_at_exit(self, began: float, most_seconds: float = math.inf) -> Steps[None]:
        """As `close`, but it prints what it would raise, and later exit handlers can still use the client."""
        seconds = min(self.timeout, most_seconds, _EXIT_SECONDS_WHEN_DROPPING if self.drops else math.inf)
        try:
            yield from self._finish(began + seconds)
        except ConjugatedError as error:
            _print_error(str(error))
            if not isinstance(error, Refused):
                self.closed = True  # Each later observation would wait as long again.
        dropped = self.losses.dropped
        if dropped > self._dropped_and_told:
            _print_error(f"{dropped} observations did not count")
            self._dropped_and_told = dropped

    # Handing jobs to the I/O thread

    def submit(self, job: Job) -> bool:
        """Hands over a job that its caller is about to wait for. Gives whether waiting can be of any use."""
        if isinstance(job, jobs.Reported):
            self.losses.reporter.post(job.settle)
            return not self._worker.is_current
        if self._post(job):
            return not self._worker.is_current
        if not self._loop.forked:
            # No thread can start, as when a finalizer runs at the end of the interpreter. The caller does its work.
            self._loop.ends_when_idle = True
            self._worker.run_here(functools.partial(self._loop.run, job.deadline))
        return False

    def abandon(self, job: Job, interrupted: bool) -> None:
        """Says that a job's caller has stopped waiting."""
        if job.settle(Outcome.ABANDONED) and interrupted and isinstance(job, jobs.Command):
            self._post(jobs.Withdraw(0.0, job.entry))

    def _run_loop(self) -> Callable[[], None] | None:
        """Through this method the thread holds the sender, so that the exit hook finds it after its client is gone."""
        return self._loop.run()

    def _post(self, job: Job) -> bool:
        self.inbox.post(job)
        if isinstance(job, jobs.Batch):
            self.inbox.revoke()  # The credits stood for room that it has taken.
        return self._wake()

    def _wake(self) -> bool:
        """Gives whether a thread is there to do the work."""
        if self._loop.forked:
            return False
        if not self._worker.is_running:
            lifecycle.track(self)  # Again, since the collector forgets weak references before it runs finalizers.
        lifecycle.protect_child()
        if not self._worker.start():
            return False
        if waker := self.inbox.waker:  # A thread that has none yet is about to look at the inbox.
            waker.wake()
        return True

    # Errors

    def _deadline(self) -> float:
        return clock() + self.timeout

    def _check_open(self) -> None:
        if self.closed:
            raise Unavailable("the client is closed")

    def _still_queued(self) -> Unavailable:
        return self._unavailable(f"{self.inbox.held} observations are still queued", queued=True)

    def _unavailable(self, fate: str, queued: bool = False, taken: int = 0) -> Unavailable:
        if self._worker.is_current:
            return Unavailable(f"a finalizer that runs on the client's own thread cannot wait: {fate}", queued, taken)
        return self._loop.unavailable(fate, queued, taken)


def _unless_error(outcome: Any) -> Any:
    if isinstance(outcome, ConjugatedError):
        raise outcome
    return outcome


def _print_error(message: str) -> None:
    """Past `sys.stderr`, whose lock a stopped thread may hold."""
    with contextlib.suppress(OSError):
        native.write(2, f"conjugated: {message}\n".encode(errors="replace"))
