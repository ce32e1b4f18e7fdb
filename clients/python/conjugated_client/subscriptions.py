"""Following the estimates and alerts that the daemon publishes.

ZeroMQ's publishers drop messages for a subscriber that is slow or reconnecting. So the daemon numbers its messages
for each subscribed prefix. A follower reads the current state with ordinary requests, applies the messages that come
in sequence, and reads the state again after any gap.

A follower is a generator that does no waiting of its own, so the blocking and the asyncio client share it.
"""

import fnmatch
import os
import re
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import msgspec
import zmq

from .calls import giving
from .jobs import Readable
from .link import Link, Target
from .protocol import messages
from .protocol.encoding import Failure
from .protocol.errors import Forbidden, Unavailable, from_wire
from .protocol.updates import ALERTS_ONLY, Alert
from .results import Estimate

SILENCE_SECONDS = 5.0  # The daemon sends a tick each second, so a link that is silent this long is replaced.
_WAIT_SECONDS = 0.1  # One wait is short, so that a follower soon notices that its client was closed.
_STREAMS_PER_READ = 500
_MAX_MESSAGE_DELAY_SECONDS = 3600


class Published(msgspec.Struct):
    """A message from the daemon's publisher. One with neither a stream nor an alert is a tick."""

    numbers: dict[str, int]  # The sequence number for each prefix. A tick repeats the last one.
    time: float
    stream: str | None = None
    estimate: Estimate | None = None  # If a stream comes without it, the subscriber has to ask.
    alert: Alert | None = None
    refused: str | None = None  # A prefix that the daemon will not serve, for the reason in `error`.
    error: Failure | None = None


class _CurrentEstimates(msgspec.Struct):
    """The result of a `query_many` request."""

    time: float
    estimates: list[Estimate]


class AlertState(msgspec.Struct):
    """The result of an `alerts` request."""

    firing: list[Alert]
    recent: list[Alert]
    last_number: int


class Ask(NamedTuple):
    """A step that has the client perform a request, and send the result back into the generator."""

    request: messages.Request
    read: Callable[[Any], Any]


# A follower yields an `Ask`, a `Readable` to wait for, or an item for the caller.
Following = Generator[Any, Any, None]

read_alert_state: Callable[[Any], AlertState] = giving(AlertState)
_read_published: Callable[[Any], Published] = giving(Published)
_read_current_estimates = giving(_CurrentEstimates)
_read_anything = giving(Any)


class Follower:
    """Yields the current state, and then changes. Subclasses say what those are.

    The daemon filters only by prefix. So a follower subscribes to the prefix that all its streams share, and
    matches the whole pattern itself.
    """

    def __init__(self, target: Target, pattern: str | list[str], timeout: float, marker: bytes = b"") -> None:
        self._target = target
        self._pattern = pattern
        self._timeout = timeout
        self._matches: Callable[[str], object]
        if isinstance(pattern, str):
            shared_prefix = re.split(r"[*?[]", pattern)[0]
            self._matches = re.compile(fnmatch.translate(pattern)).match
        else:
            shared_prefix = os.path.commonprefix(pattern)  # noqa: RUF071 (names are no paths)
            self._matches = set(pattern).__contains__
        self._prefix = marker.decode() + shared_prefix

    def catch_up(self) -> Following:
        """Read the current state, and yield what the caller has not seen of it."""
        raise NotImplementedError

    def take(self, message: Published) -> Following:
        """Yield what is new in a message that came in sequence."""
        raise NotImplementedError

    def steps(self) -> Following:
        """Follow one connection after another, until the daemon has been silent for the whole time-out."""
        last_heard = time.monotonic()
        while True:
            status = yield Ask(messages.Status(), _read_anything)
            endpoint = self._target.reachable(status["endpoints"]["updates"])
            link = Link(self._target, zmq.SUB, endpoint)
            try:
                link.socket.subscribe(self._prefix)
                has_heard = yield from self._follow(link)
                if has_heard:
                    last_heard = time.monotonic()
                if self._target.rejection:
                    raise Forbidden(self._target.take_rejection())
            finally:
                link.close()
            if time.monotonic() > last_heard + self._timeout:
                raise Unavailable(
                    f"the daemon at {self._target.endpoint} answers, but publishes nothing to this client"
                )

    def _follow(self, link: Link) -> Generator[Any, Any, bool]:
        """Follow one connection until it ends or falls silent. Return whether anything came over it."""
        last_number = None
        readable = Readable(link.socket, _WAIT_SECONDS)
        silence = 0.0  # Only time spent waiting counts, and not what the caller spends between items.
        max_silence = min(SILENCE_SECONDS, self._timeout)  # The daemon answers a new subscription at once.
        while silence < max_silence:
            if not link.has_message():
                began = time.monotonic()
                yield readable
                silence += min(time.monotonic() - began, _WAIT_SECONDS)
                link.update()
                if link.ended:
                    break
                continue

            message = _read_published(link.socket.recv_multipart()[-1])
            silence = 0.0
            max_silence = SILENCE_SECONDS
            if message.error is not None and message.refused == self._prefix:
                raise from_wire(message.error.code, message.error.message)
            number = message.numbers.get(self._prefix)
            if number is None:  # The message is for another subscriber's prefix.
                continue

            is_tick = message.stream is None and message.alert is None
            previous_number = number if is_tick else number - 1
            if previous_number != last_number:
                yield from self.catch_up()
            elif not is_tick:
                yield from self.take(message)
            last_number = number
        return last_number is not None


class EstimateFollower(Follower):
    """Yields an `Estimate` for each matching stream, and another whenever it changes."""

    def __init__(self, target: Target, pattern: str | list[str], timeout: float) -> None:
        super().__init__(target, pattern, timeout)
        self._read_times: dict[str, float] = {}  # When each stream was last read, by the daemon's clock.
        self._digests: dict[str, int] = {}  # A hash of the last estimate that was yielded for each stream.

    def catch_up(self) -> Following:
        names = self._pattern
        if isinstance(names, str):
            table = yield Ask(messages.Table(names, fields=[]), _read_anything)
            names = table["stream"]
        for start in range(0, len(names), _STREAMS_PER_READ):
            yield from self._read(names[start : start + _STREAMS_PER_READ])

    def take(self, message: Published) -> Following:
        name = message.stream
        if name is None or not self._matches(name):
            return
        # A message that was on its way while the state was read is older than that state. If it seems far older,
        # the daemon's clock has been set back instead.
        age_when_read = self._read_times.get(name, 0) - message.time
        if 0 < age_when_read < _MAX_MESSAGE_DELAY_SECONDS:
            return
        if message.estimate is None:
            yield from self._read([name])
        else:
            yield from self._if_changed([message.estimate])

    def _read(self, names: list[str]) -> Following:
        current = yield Ask(messages.QueryMany(names), _read_current_estimates)
        self._read_times |= dict.fromkeys(names, current.time)
        yield from self._if_changed(current.estimates)

    def _if_changed(self, estimates: list[Estimate]) -> Following:
        """Leave out repeats. The same state can come twice: after a gap, or from a cluster."""
        for estimate in estimates:
            digest = hash(msgspec.msgpack.encode(estimate))
            if self._digests.get(estimate.stream) != digest:
                self._digests[estimate.stream] = digest
                yield estimate


class AlertFollower(Follower):
    """Yields each `Alert` that is firing, and then each event once, in the order of their numbers."""

    def __init__(self, target: Target, pattern: str | list[str], timeout: float) -> None:
        super().__init__(target, pattern, timeout, ALERTS_ONLY)
        self._last_number: int | None = None

    def catch_up(self) -> Following:
        state: AlertState = yield Ask(messages.Alerts(), read_alert_state)
        # The numbers fall only if the daemon has other data now, and then this starts afresh.
        if self._last_number is None or self._last_number > state.last_number:
            events = state.firing
            seen_up_to = 0
        else:
            events = state.firing + state.recent
            seen_up_to = self._last_number
        self._last_number = state.last_number

        by_number = {event.number: event for event in events}
        for number, event in sorted(by_number.items()):
            if number > seen_up_to and self._matches(event.stream):
                yield event

    def take(self, message: Published) -> Following:
        event = message.alert
        if event is not None and event.number > (self._last_number or 0):
            self._last_number = event.number
            if self._matches(event.stream):
                yield event
