"""The blocking client.

This module has the methods that buffer observations, follow streams and end the connection. Those that make one
request are in `operations`.
"""

import contextlib
import functools
import operator
import os
import weakref
from collections.abc import Callable, Generator
from typing import Any, Literal, Self, SupportsFloat

import msgspec

from .arguments import Column, Features, Moment, Names, Value, listed
from .batches import Detailed, as_pending, from_arguments
from .columns import SCALARS, frozen
from .jobs import Readable, Result, Steps
from .link import Endpoints, Target
from .native import clock, register_at_fork
from .operations import Operations
from .protocol.errors import Refused, refusal
from .protocol.keys import KeyFile
from .protocol.messages import Request
from .protocol.updates import Alert
from .results import Estimate
from .sender import Sender
from .subscriptions import AlertFollower, Ask, EstimateFollower, Following
from .waiting import run_steps, wait_readable

DEFAULT_BUFFER = 1 << 21


class Client(Operations):
    """A connection to the daemon. Threads, greenlets, signal handlers and forked children may all use it.

    Observations are buffered, sent in batches by a background thread, and counted exactly once. A read sees all
    that the same client observed before it. Leaving a `with` block closes the client.

    Besides the errors that a method lists, any request raises `Forbidden` if the key is wrong or lacks the right,
    and `BadRequest` if an argument has the wrong type or range. All derive from `ConjugatedError`.

    Args:
        endpoint: `tcp://HOST:PORT` or `ipc://PATH`, or a list of them for a cluster. The default is the
            variable CONJUGATED_ENDPOINT, or else `tcp://127.0.0.1:7410`.
        timeout: The seconds that a whole call may take before it raises `Unavailable`.
        buffer: The most observations that are held unacknowledged.
        when_full: With "block", observing waits for room. With "drop", it counts the loss in `dropped`.
        on_refused: Is called for each refused observation, on a thread of the client's, in place of `Refused`
            from the next `flush`.
        key: This client's key file, for an encrypted connection.
        server_key: The daemon's public key, or its file.
        busy_poll: Whether a read may spin for up to 150 µs before it sleeps. The default is the variable
            CONJUGATED_BUSY_POLL, or else true.

    Raises:
        ValueError: An option is out of its range.
        BadRequest: An endpoint is malformed.
        Forbidden: A key cannot be read, or only one of the two is given.

    Example:
        >>> with Client() as client:
        ...     client.observe("oven", 183.2)
        ...     client.table("oven", ["count"])
        {'stream': ['oven'], 'count': [1]}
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
        self._make_alike = functools.partial(
            type(self),
            target.endpoints,
            timeout=timeout,
            buffer=buffer,
            when_full=when_full,
            on_refused=on_refused,
            key=key,
            server_key=server_key,
            busy_poll=busy_poll,
        )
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
        """Set up the state that belongs to one process."""
        self.sender = self._new_sender()
        # These two each save `observe` an attribute lookup.
        self._inbox = self.sender.inbox
        self._pending = self._inbox.pending

    def __del__(self) -> None:
        if sender := getattr(self, "sender", None):
            sender.retire()

    def _run(self, steps: Steps[Result]) -> Result:
        return run_steps(steps, self.sender)

    @property
    def endpoint(self) -> str:
        """The daemon's address, or a cluster's addresses with commas between."""
        return ",".join(self.sender.target.endpoints)

    @property
    def dropped(self) -> int:
        """How many observations were given up: for a full buffer under `when_full="drop"`, or at `close`."""
        return self.sender.losses.dropped

    def observe(
        self,
        stream: str,
        value: Value,
        weight: float | None = None,
        at: Moment | None = None,
        trials: int | None = None,
        exposure: float | None = None,
        features: Features | None = None,
    ) -> None:
        """Buffer one observation, which is sent within about 5 ms.

        It waits only while the buffer is full. If the daemon refuses the observation, the next `flush` or `close`
        raises `Refused`, and the other observations still count.

        Args:
            stream: The stream's name. A new stream is created, with a model that its rule or this value decides.
            value: A number, True or False, a label, a vector, or a map of labels to counts.
            weight: How many times the observation counts. The default is 1.
            at: When it happened, as Unix seconds or a datetime. The default is now.
            trials: For "bernoulli", the number of trials, of which `value` succeeded.
            exposure: For "poisson", the time or size over which `value` events were counted.
            features: For a regression, its inputs: a list in the stream's order, or a map from their names.

        Raises:
            Unavailable: The client is closed, or the buffer stayed full for the whole time-out. It is never
                raised under `when_full="drop"`.

        Example:
            >>> client.observe("paid", True)
            >>> client.observe("paid", 3, trials=9)
            >>> client.mle("paid")
            {'p': 0.4}
        """
        # Each bytecode here is a percent of a producer's time, so a bare value takes a path without any call.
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
        for _ in self._inbox.credits:  # This takes one credit if there is any, more cheaply than `next` would.
            self._pending.extend((stream, value))  # One step for the interpreter, so nothing can split the pair.
            return None
        return self._run(self.sender.add_pairs([stream, value]))

    def observe_many(
        self,
        stream: Names,
        values: Column,
        *,
        codes: Column | None = None,
        weight: SupportsFloat | Column | None = None,
        at: Moment | Column | None = None,
        trials: SupportsFloat | Column | None = None,
        exposure: SupportsFloat | Column | None = None,
        features: Column | None = None,
    ) -> None:
        """Buffer copies of many observations.

        A column is a list, a NumPy array or a pandas column. A call that is interrupted leaves some leading values
        queued, each once, and none of the rest.

        Args:
            stream: One name for all values, a name for each value, or the names that `codes` point into.
            values: A column of values, or a matrix with a vector in each row.
            codes: For each value, the position of its stream's name. This is the fastest way to feed many streams.
            weight: One weight for all values, or a column of them.
            at: One time for all values, or a column of them. The default is now.
            trials: For "bernoulli", one number of trials, or a column of them.
            exposure: For "poisson", one exposure, or a column of them.
            features: For a regression: a matrix, a data frame, a map of columns or a list of maps.

        Raises:
            Refused: The columns differ in length or have the wrong shape, so nothing was observed.
            Unavailable: The client is closed, or the time ran out. Its `taken` says how many leading values are
                queued. Neither error is raised under `when_full="drop"`.

        Example:
            >>> client.observe_many("oven", [180.0, 184.0])
            >>> client.observe_many(["oven", "fridge"], [4.0, 5.0, 182.0], codes=[1, 1, 0])
            >>> client.table("*", ["mle.mean"])
            {'stream': ['fridge', 'oven'], 'mle.mean': [4.5, 182.0]}
        """
        sender = self.sender
        has_only_values = codes is weight is at is trials is exposure is features is None
        if has_only_values and (pairs := as_pending(stream, values)):
            if sender.add_on_credit(pairs):
                return None
            if sender.held + len(pairs) // 2 <= sender.capacity:
                return self._run(sender.add_pairs(pairs))
        began = clock()
        extras = {"weight": weight, "at": at, "trials": trials, "exposure": exposure, "features": features}
        try:
            columns = from_arguments(stream, values, codes, extras)
        except Refused as error:
            return sender.turn_away(operator.length_hint(values, 1), error)
        return self._run(sender.add_columns(columns, began))

    def flush(self) -> None:
        """Wait until all that this client has observed is on the daemon's disk.

        Raises:
            Refused: Observations were refused since the last flush. It describes the first, and counts them all.
            Unavailable: The daemon did not answer in time. The observations stay queued, so do not repeat them.
            Uncertain: The daemon forgot this producer, so some observations counted once or not at all.

        Example:
            >>> client.observe_many("paid", [True, 7.5])
            >>> try:
            ...     client.flush()
            ... except Refused as error:
            ...     print(error.stream, error.value)
            paid 7.5
        """
        return self._run(self.sender.flush())

    def subscribe(self, pattern: Names = "*") -> Generator[Estimate, None, None]:
        """Follow the estimates of streams.

        The subscription outlasts a restart of the daemon, and ends when the client is closed. A reader that falls
        behind skips to the latest estimates.

        Args:
            pattern: A shell glob, or a list of exact names.

        Yields:
            What `query` returns for each matching stream: at once, and again whenever the stream changes.

        Raises:
            Unavailable: The daemon was silent for the whole time-out.

        Example:
            >>> client.observe("oven", 183.2)
            >>> for estimate in client.subscribe("oven"):
            ...     print(estimate.stream, estimate.count)
            ...     break
            oven 1
        """
        return self._follow(EstimateFollower(self.sender.target, listed(pattern), self.sender.timeout).steps())

    def alerts(self, pattern: Names = "*") -> Generator[Alert, None, None]:
        """Follow the alerts of streams. Their rules are in the daemon's settings.

        Args:
            pattern: A shell glob, or a list of exact names of streams.

        Yields:
            The alerts that are firing now, and then each event as it happens.

        Raises:
            Unavailable: The daemon was silent for the whole time-out.

        Example:
            Here the daemon has the rule "errors", which is `P(p > 0.02) above 0.95` for "http.*.failed".

            >>> client.observe("http.login.failed", 50, trials=100)
            >>> for alert in client.alerts("http.*"):
            ...     print(alert.name, alert.stream, alert.state)
            ...     break
            errors http.login.failed firing
        """
        return self._follow(AlertFollower(self.sender.target, listed(pattern), self.sender.timeout).steps())

    def _follow(self, steps: Following) -> Generator[Any, None, None]:
        """Carry out a follower's requests and waits, and pass on its items."""
        answer = None
        with contextlib.closing(steps):
            while not self.sender.closed:
                step = steps.send(answer)
                answer = None
                if isinstance(step, Ask):
                    answer = self.perform(*step)
                elif isinstance(step, Readable):
                    wait_readable(step)
                else:
                    yield step

    def close(self) -> None:
        """Flush, and release the connection. Closing again does nothing.

        Raises:
            Refused: Observations were refused since the last flush.
            Unavailable: The daemon did not answer in time. What it had not acknowledged is counted in `dropped`.

        Example:
            >>> client.observe("oven", 183.2)
            >>> client.close()
            >>> client.dropped
            0
        """
        return self._run(self.sender.close())

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A client that is sent to another process, as a pool's argument for one, arrives as a new one like it."""
        return self._make_alike, ()

    def __deepcopy__(self, memo: object) -> Self:
        """river clones a model by copying its arguments, and the clone should share the connection."""
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def perform(self, request: Request, read: Callable[[Any], Result]) -> Result:
        """Carry out any request of the protocol, including those that have no method of their own.

        Args:
            request: A request from `conjugated_client.protocol.messages`. docs/operations.md lists them.
            read: Decodes the result, which it is given as MessagePack.

        Returns:
            What `read` returns.

        Raises:
            ConjugatedError: The daemon answered with an error, or not in time.

        Example:
            >>> from msgspec import msgpack
            >>> from conjugated_client.protocol.messages import Mle
            >>> client.observe("paid", 1, trials=4)
            >>> client.perform(Mle("paid"), msgpack.decode)
            {'p': 0.25}
        """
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


register_at_fork(after_in_child=_restart_after_fork)
