"""The blocking client."""

import contextlib
import functools
import os
import time
import weakref
from collections.abc import Callable, Generator
from typing import Any, Literal, Self

from .batches import Detailed, as_pending, from_arguments
from .calls import Result
from .columns import SCALARS, frozen
from .errors import Refused, refusal
from .keys import KeyFile
from .link import Endpoints, Target
from .messages import Change, Request
from .operations import Moment, Names, Operations, listed
from .questions import Questions
from .reader import Reader
from .results import Alert, Estimate
from .sender import Sender
from .subscriptions import AlertFollower, Ask, EstimateFollower, Steps, Wait
from .wire import encode_header

DEFAULT_BUFFER = 1 << 21


class Client(Operations, Questions):
    """A connection to the daemon that threads may share and that survives a fork.

    `buffer` is the most observations held unacknowledged. When it is full, "block" waits for up to
    `timeout` seconds, as every call does, and "drop" counts the loss in `dropped`. `on_refused` is called,
    on the client's own thread, for each refused observation, in place of `Refused` from the next `flush`.
    """

    def __init__(
        self,
        endpoint: Endpoints | None = None,
        *,
        timeout: float = 30.0,
        buffer: int = DEFAULT_BUFFER,
        when_full: Literal["block", "drop"] = "block",
        on_refused: Callable[[Refused], None] | None = None,
        key: KeyFile | None = None,
        server_key: KeyFile | None = None,
    ) -> None:
        if when_full not in ("block", "drop"):
            raise ValueError(f"when_full is 'block' or 'drop'; got {when_full!r}")
        if not (buffer >= 1 and timeout > 0):
            raise ValueError(f"buffer and timeout must be positive; got {buffer!r} and {timeout!r}")
        target = Target(endpoint, key, server_key)
        self.endpoint = ",".join(target.endpoints)
        self._new_sender = functools.partial(Sender, target, timeout, int(buffer), when_full == "drop", on_refused)
        self._start()
        _clients.add(self)

    def _start(self) -> None:
        self.sender = self._new_sender()
        self._pending = self.sender.pending
        self.reader = Reader(self.sender.target)
        self._finalizers = [weakref.finalize(self, end) for end in (self.sender.retire, self.reader.close)]
        for finalizer in self._finalizers:
            finalizer.atexit = False

    def _after_fork(self) -> None:
        if not self.sender.closed:
            for finalizer in self._finalizers:
                finalizer.detach()
            self.sender.abandon()
            self._start()

    @property
    def dropped(self) -> int:
        """Observations given up on: for a full buffer under when_full="drop", or at `close`."""
        return self.sender.losses.dropped

    def observe(
        self,
        stream: str,
        value: Any,
        weight: float | None = None,
        at: Moment | None = None,
        trials: int | None = None,
        exposure: float | None = None,
        features: Any = None,
    ) -> None:
        """Buffers one observation, which is sent within about 5 ms."""
        # Each bytecode here is a percent of a producer's time.
        if not (
            weight is None
            and at is None
            and trials is None
            and exposure is None
            and features is None
            and (type(value) is float or type(value) in SCALARS)
        ):
            try:
                value = Detailed(*map(frozen, (value, weight, at, trials, exposure, features)))
            except (TypeError, ValueError) as error:
                return self.sender.refuse(refusal(stream, value, str(error)))
        self._pending.extend((stream, value))  # One step for the interpreter, so threads cannot split the pair.
        for _ in self.sender.passes:
            return None
        return self.sender.attend()

    def observe_many(
        self,
        stream: Any,
        values: Any,
        *,
        codes: Any = None,
        weight: Any = None,
        at: Any = None,
        trials: Any = None,
        exposure: Any = None,
        features: Any = None,
    ) -> None:
        """Buffers copies of many observations.

        `stream` is one name, a name for each value, or the names that `codes` point into. The other
        arguments are one number for all values, or a column with an item for each.
        """
        plain = codes is weight is at is trials is exposure is features is None
        if plain and (pairs := as_pending(stream, values)) and self.sender.add_pending(pairs):
            return
        extras = {"weight": weight, "at": at, "trials": trials, "exposure": exposure, "features": features}
        try:
            columns = from_arguments(stream, values, codes, extras)
        except Refused as error:
            self.sender.turn_away(len(values) if hasattr(values, "__len__") else 1, error)
        else:
            self.sender.add(columns)

    def flush(self) -> None:
        """Returns once all that was observed is on disk. Raises if any of it was refused."""
        self.sender.flush()

    def subscribe(self, pattern: Names = "*") -> Generator[Estimate, None, None]:
        """What `query` gives for each matching stream: now, and again as it changes."""
        return self._follow(EstimateFollower(self.sender.target, listed(pattern), self.sender.timeout).steps())

    def alerts(self, pattern: Names = "*") -> Generator[Alert, None, None]:
        """The matching streams' alerts that are firing, and then each event."""
        return self._follow(AlertFollower(self.sender.target, listed(pattern), self.sender.timeout).steps())

    def _follow(self, steps: Steps) -> Generator[Any, None, None]:
        answer = None
        with contextlib.closing(steps):
            while not self.sender.closed:
                step, answer = steps.send(answer), None
                if isinstance(step, Ask):
                    answer = self.perform(*step)
                elif isinstance(step, Wait):
                    step.socket.poll(100)
                else:
                    yield step

    def close(self) -> None:
        """Flushes, and releases the connection."""
        try:
            self.sender.close()
        finally:
            self.reader.close()

    def __deepcopy__(self, memo: object) -> Self:
        """river clones a model by copying its arguments, and the clone should share the connection."""
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def perform(self, request: Request, read: Callable[[Any], Result]) -> Result:
        """Carries out any request of the protocol; `read` decodes its result."""
        sender = self.sender
        if isinstance(request, Change):
            return read(sender.command(request))
        deadline = time.monotonic() + sender.timeout
        if sender.pending or sender.outbox or sender.closed:
            sender.check_open()
            sender.drain(deadline)
        return read(self.reader.ask(encode_header(request), deadline))


_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()


def _after_fork() -> None:
    for client in list(_clients):
        client._after_fork()


os.register_at_fork(after_in_child=_after_fork)
