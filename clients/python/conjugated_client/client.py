"""The blocking client."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Generator
from typing import Any, Literal, Self

import msgspec

from .batches import Detailed, as_pending, from_arguments
from .calls import Result
from .columns import SCALARS, frozen
from .jobs import Readable, Steps
from .link import Endpoints, Target
from .native import clock
from .operations import Moment, Names, Operations, listed
from .protocol.errors import Refused, refusal
from .protocol.keys import KeyFile
from .protocol.messages import Request
from .protocol.updates import Alert
from .questions import Questions
from .results import Estimate
from .sender import Sender
from .subscriptions import AlertFollower, Ask, EstimateFollower, Following
from .waiting import run_steps, wait_readable

DEFAULT_BUFFER = 1 << 21


class Client(Operations, Questions):
    """A connection to the daemon. Threads, greenlets, signal handlers and forked children may all use it.

    Args:
        endpoint: `tcp://HOST:PORT` or `ipc://PATH`, or a list of them for a cluster.
        timeout: The seconds that a whole call may take before it raises `Unavailable`.
        buffer: The most observations that are held unacknowledged.
        when_full: With "block", observing waits for room. With "drop", it counts the loss in `dropped`.
        on_refused: Is called for each refused observation, on a thread of the client's, in place of `Refused`
            from the next `flush`.
        key: This client's key file, for an encrypted connection.
        server_key: The daemon's public key, or its file.
        busy_poll: Whether a read may spin for up to 150 µs before it sleeps. The default is the variable
            CONJUGATED_BUSY_POLL, or else true.
    """

    _DIRECT_LINKS = 4  # So many threads at once can read without going through the I/O thread.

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
        busy_poll: bool | None = None,
    ) -> None:
        if when_full not in ("block", "drop"):
            raise ValueError(f"when_full is 'block' or 'drop'; got {when_full!r}")
        if not (buffer >= 1 and timeout > 0):
            raise ValueError(f"buffer and timeout must be positive; got {buffer!r} and {timeout!r}")
        target = Target(endpoint, key, server_key)
        self.endpoint = ",".join(target.endpoints)
        self._new_sender = functools.partial(
            Sender,
            target,
            timeout=timeout,
            capacity=int(buffer),
            drops=when_full == "drop",
            on_refused=on_refused,
            direct_links=self._DIRECT_LINKS,
            busy_poll=_busy_poll_by_default() if busy_poll is None else busy_poll,
        )
        self._start()
        _clients.add(self)

    def _start(self) -> None:
        self.sender = self._new_sender()
        self._inbox = self.sender.inbox
        self._pending = self._inbox.pending

    def __del__(self) -> None:
        if sender := getattr(self, "sender", None):
            sender.retire()

    def _run(self, steps: Steps[Result]) -> Result:
        return run_steps(steps, self.sender)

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
                return self._run(self.sender.refuse(refusal(stream, value, str(error))))
        for _ in self._inbox.credits:
            self._pending.extend((stream, value))  # One step for the interpreter, so nothing can split the pair.
            return None
        return self._run(self.sender.add_pairs([stream, value]))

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
        arguments are one number for all values, or a column with an item for each. A call that is interrupted
        leaves some leading values queued, each once, and none of the rest.
        """
        sender = self.sender
        plain = codes is weight is at is trials is exposure is features is None
        if plain and (pairs := as_pending(stream, values)):
            if sender.add_on_credit(pairs):
                return None
            if sender.held + len(pairs) // 2 <= sender.capacity:
                return self._run(sender.add_pairs(pairs))
        began = clock()
        extras = {"weight": weight, "at": at, "trials": trials, "exposure": exposure, "features": features}
        try:
            columns = from_arguments(stream, values, codes, extras)
        except Refused as error:
            return sender.turn_away(len(values) if hasattr(values, "__len__") else 1, error)
        return self._run(sender.add_columns(columns, began))

    def flush(self) -> None:
        """Returns once all that was observed is on disk. Raises if any of it was refused."""
        return self._run(self.sender.flush())

    def subscribe(self, pattern: Names = "*") -> Generator[Estimate, None, None]:
        """What `query` gives for each matching stream: now, and again as it changes."""
        return self._follow(EstimateFollower(self.sender.target, listed(pattern), self.sender.timeout).steps())

    def alerts(self, pattern: Names = "*") -> Generator[Alert, None, None]:
        """The matching streams' alerts that are firing, and then each event."""
        return self._follow(AlertFollower(self.sender.target, listed(pattern), self.sender.timeout).steps())

    def _follow(self, steps: Following) -> Generator[Any, None, None]:
        answer = None
        with contextlib.closing(steps):
            while not self.sender.closed:
                step, answer = steps.send(answer), None
                if isinstance(step, Ask):
                    answer = self.perform(*step)
                elif isinstance(step, Readable):
                    wait_readable(step)
                else:
                    yield step

    def close(self) -> None:
        """Flushes, and releases the connection."""
        return self._run(self.sender.close())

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
        return read(run_steps(sender.request(request), sender))


def _busy_poll_by_default() -> bool:
    """Reads the variable as the daemon does."""
    text = os.environ.get("CONJUGATED_BUSY_POLL") or "true"
    try:
        return msgspec.convert(text, bool, strict=False)
    except msgspec.ValidationError:
        raise ValueError(f"CONJUGATED_BUSY_POLL is true, false, 1 or 0; got {text!r}") from None


_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()


def _restart_after_fork() -> None:
    """A child gets its own buffer, connection and producer id."""
    for client in list(_clients):
        if not client.sender.closed:
            client._start()


os.register_at_fork(after_in_child=_restart_after_fork)
