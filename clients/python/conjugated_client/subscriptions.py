"""Following streams. The steps do no waiting of their own, so the blocking and the asyncio client share them."""

import fnmatch
import os
import re
import time
from collections.abc import Generator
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

SILENCE_SECONDS = 5.0
_WAIT_SECONDS = 0.1
_PAGE = 500


class Published(msgspec.Struct):
    numbers: dict[str, int]
    time: float
    stream: str | None = None
    estimate: Estimate | None = None
    alert: Alert | None = None
    refused: str | None = None  # A prefix that the daemon will not serve, for the reason in `error`.
    error: Failure | None = None


class _Current(msgspec.Struct):
    time: float
    estimates: list[Estimate]


class AlertState(msgspec.Struct):
    firing: list[Alert]
    recent: list[Alert]
    last_number: int


class Ask(NamedTuple):
    request: messages.Request
    read: Any


# What the steps yield is an `Ask`, whose result is sent back, a `Readable`, or an item for the caller.
Following = Generator[Any, Any, None]
_published, _current, _anything = giving(Published), giving(_Current), giving(Any)
alert_state = giving(AlertState)


class Follower:
    """Yields the current state, and then changes. After a gap in the numbers, it reads the state again."""

    def __init__(self, target: Target, pattern: str | list[str], timeout: float, start: bytes = b"") -> None:
        self._target, self._pattern, self._timeout = target, pattern, timeout
        glob = isinstance(pattern, str)
        shared = re.split(r"[*?[]", pattern)[0] if isinstance(pattern, str) else os.path.commonprefix(pattern)  # noqa: RUF071 (names are no paths)
        self._prefix = start.decode() + shared
        self._wants = re.compile(fnmatch.translate(str(pattern))).match if glob else set(pattern).__contains__

    def catch_up(self) -> Following:
        raise NotImplementedError

    def take(self, message: Published) -> Following:
        raise NotImplementedError

    def steps(self) -> Following:
        heard = time.monotonic()
        while True:
            status = yield Ask(messages.Status(), _anything)
            link = Link(self._target, zmq.SUB, self._target.beside(status["endpoints"]["updates"]))
            try:
                link.socket.subscribe(self._prefix)
                if (yield from self._follow(link)):
                    heard = time.monotonic()
                if self._target.rejection:
                    raise Forbidden(self._target.take_rejection())
            finally:
                link.close()
            if time.monotonic() > heard + self._timeout:
                raise Unavailable(
                    f"the daemon at {self._target.endpoint} answers, but publishes nothing to this client"
                )

    def _follow(self, link: Link) -> Generator[Any, Any, bool]:
        """Until the connection ends. Gives whether anything came over it."""
        last = None
        readable = Readable(link.socket, _WAIT_SECONDS)
        silence = 0.0  # Only time spent waiting counts, and not what the caller spends between items.
        allowed = min(SILENCE_SECONDS, self._timeout)  # The daemon answers a new subscription at once.
        while silence < allowed:
            if not link.has_message():
                began = time.monotonic()
                yield readable
                silence += min(time.monotonic() - began, _WAIT_SECONDS)
                link.update()
                if link.ended:
                    break
                continue
            message = _published(link.socket.recv_multipart()[-1])
            silence = 0.0
            allowed = SILENCE_SECONDS
            if message.error is not None and message.refused == self._prefix:
                raise from_wire(message.error.code, message.error.message)
            if (number := message.numbers.get(self._prefix)) is None:
                continue
            is_news = message.stream is not None or message.alert is not None
            if last is None or number != last + is_news:
                yield from self.catch_up()
            elif is_news:
                yield from self.take(message)
            last = number
        return last is not None


class EstimateFollower(Follower):
    def __init__(self, target: Target, pattern: str | list[str], timeout: float) -> None:
        super().__init__(target, pattern, timeout)
        self._read_times: dict[str, float] = {}
        self._given: dict[str, int] = {}

    def _if_changed(self, estimates: list[Estimate]) -> Following:
        """The same state can come twice: after a gap, or from a cluster."""
        for estimate in estimates:
            if self._given.get(estimate.stream) != (digest := hash(msgspec.msgpack.encode(estimate))):
                self._given[estimate.stream] = digest
                yield estimate

    def catch_up(self) -> Following:
        names = self._pattern
        if isinstance(names, str):
            names = (yield Ask(messages.Table(names, []), _anything))["stream"]
        for start in range(0, len(names), _PAGE):
            yield from self._read(names[start : start + _PAGE])

    def _read(self, names: list[str]) -> Following:
        current = yield Ask(messages.QueryMany(names), _current)
        self._read_times |= dict.fromkeys(names, current.time)
        yield from self._if_changed(current.estimates)

    def take(self, message: Published) -> Following:
        name = message.stream
        # Messages that were on their way while the state was read are older than it.
        if name is not None and self._wants(name) and not 0 < self._read_times.get(name, 0) - message.time < 3600:
            yield from self._read([name]) if message.estimate is None else self._if_changed([message.estimate])


class AlertFollower(Follower):
    def __init__(self, target: Target, pattern: str | list[str], timeout: float) -> None:
        super().__init__(target, pattern, timeout, ALERTS_ONLY)
        self._last: int | None = None

    def catch_up(self) -> Following:
        state: AlertState = yield Ask(messages.Alerts(), alert_state)
        last = self._last if self._last is not None and self._last <= state.last_number else None
        missed = {event.number: event for event in state.firing + state.recent * (last is not None)}
        self._last = state.last_number
        yield from (
            missed[number] for number in sorted(missed) if number > (last or 0) and self._wants(missed[number].stream)
        )

    def take(self, message: Published) -> Following:
        if message.alert is not None and message.alert.number > (self._last or 0):
            self._last = message.alert.number
            if self._wants(message.alert.stream):
                yield message.alert
