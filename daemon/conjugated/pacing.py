"""Lets the daemon answer reads in the middle of long work.

One thread owns the state, so a large batch or copy would make every other client wait. Long work therefore calls
`pause` wherever the state is consistent, or hands a step that only reads the state to `aside`. In both cases the
owning thread runs an *interlude*: it answers the reads that have arrived, and queues everything else. No other
change begins until the long work has ended.

On a thread without a `Pacer`, such as a worker's, `pause` does nothing and `aside` simply calls its function.
"""

import contextlib
import contextvars
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

# Work may go on for this long before `pause` looks for reads.
STEP_SECONDS = 0.004
# Copying this much takes a few milliseconds, and from there on another thread is worth its hand-over.
LARGE_BYTES = 4 << 20
_REST_SECONDS = 20e-6  # Long enough for a waiting thread to take the interpreter's lock.
_LONGEST_WAIT_SECONDS = 0.1  # Of one interlude during `aside`. The helper ends the wait as soon as it is done.

Result = TypeVar("Result")


class TooLongForInterlude(Exception):
    """A read needs a long step of its own, so it must be queued and started again later."""


class _ThisThread(threading.local):
    pacer: "Pacer | None" = None


_this_thread = _ThisThread()


class Pacer:
    """Runs the interludes of the thread that owns the state.

    `serve` answers the reads that arrive within some seconds, and `wake` cuts that wait short from any thread.
    """

    def __init__(self, serve: Callable[[float], None], wake: Callable[[], None]) -> None:
        self._serve = serve
        self._wake = wake
        self._helper = ThreadPoolExecutor(1, "conjugated-aside")
        self._in_interlude = False
        self._last_served = 0.0

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Makes this the pacer of the calling thread."""
        _this_thread.pacer = self
        try:
            yield
        finally:
            _this_thread.pacer = None
            self._helper.shutdown()

    def restart(self) -> None:
        """Notes that waiting reads have just been answered."""
        self._last_served = time.monotonic()

    def pause(self) -> None:
        """Runs an interlude if one is due. Interludes do not nest."""
        if not self._in_interlude and time.monotonic() > self._last_served + STEP_SECONDS:
            self._interlude(0)

    def aside(self, work: Callable[[], Result]) -> Result:
        """Runs `work` on the helper's thread, and interludes on this one until it is done."""
        if self._in_interlude:
            raise TooLongForInterlude
        # The context carries the read's memory reservation over to the helper.
        future = self._helper.submit(contextvars.copy_context().run, work)
        future.add_done_callback(lambda _: self._wake())
        try:
            while not future.done():
                self._interlude(_LONGEST_WAIT_SECONDS)
        finally:
            future.exception()  # Waits, since nothing may change the state while the helper reads it.
        return future.result()

    def _interlude(self, seconds: float) -> None:
        self._in_interlude = True
        try:
            self._serve(seconds)
        finally:
            self._in_interlude = False
            self.restart()


def pause() -> None:
    """Answers waiting reads, if they have waited a few milliseconds. The state must be consistent."""
    if (pacer := _this_thread.pacer) is not None:
        pacer.pause()


def paced(items: Iterable[Result], every: int = 1024) -> Iterator[Result]:
    """The items, with a pause after every so many.

    They are handed on in lists, which `chain` unpacks in C, so that no Python code runs for each item.
    """
    remaining = iter(items)

    def steps() -> Iterator[list[Result]]:
        while step := list(itertools.islice(remaining, every)):
            yield step
            if len(step) == every:
                pause()

    return itertools.chain.from_iterable(steps())


def politely(items: Iterable[Result]) -> Iterator[Result]:
    """The items of a long loop on a worker's thread, which rests now and then so that the owning thread can run.

    Python hands its lock to a waiting thread only after a stretch in which nobody let go of it. A loop of small
    NumPy calls lets go all the time and takes it straight back, so it can starve the others for its whole length.
    """
    rested = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() > rested + STEP_SECONDS / 2:
            time.sleep(_REST_SECONDS)
            rested = time.monotonic()


def aside(size: float, work: Callable[[], Result]) -> Result:
    """Gives the result of `work`, which must change nothing that a read looks at.

    `size` is about how many bytes could be copied in the time that it takes.
    """
    if size < LARGE_BYTES or (pacer := _this_thread.pacer) is None:
        return work()
    return pacer.aside(work)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """For work during which the state cannot answer reads."""
    pacer = _this_thread.pacer
    _this_thread.pacer = None
    try:
        yield
    finally:
        _this_thread.pacer = pacer
