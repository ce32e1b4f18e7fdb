"""StatsD lines as observations.

A line reads `name:value|type|@rate|#tags`, where the rate and the tags are optional, and several values may follow
the name with colons between them. The type says what becomes of a value:

    ms, h, d   timer, histogram, distribution   each number is an observation
    s          set                              each text is an observation of a label
    g          gauge                            each new level is an observation
    c          counter                          the total over an interval is one observation of a Poisson count

Like pushes, these get no reply, so a bad line is counted and logged.
"""

import contextlib
import fnmatch
import functools
import re
import socket
from collections import OrderedDict
from dataclasses import dataclass

from conjugated_client.protocol.errors import brief
from conjugated_client.protocol.messages import ObserveMany

from ..config import Statsd
from ..service.base import Service

# These two bound a turn, so that the other sockets do not wait long.
DATAGRAMS_PER_TURN = 1024
BYTES_PER_TURN = 1 << 16
MOST_REMEMBERED = 100_000  # Counters, and gauges.
_LONGEST_CACHED = 200  # Characters of a name or of tags. Longer ones would let the caches take too much memory.
_CACHE_ENTRIES = 1 << 14
_LARGEST_DATAGRAM_BYTES = 1 << 16
_RECEIVE_BUFFER_BYTES = 8 << 20  # The kernel drops what does not fit in this while the daemon is busy.
_LARGEST_GAUGE = 1e100  # A level beyond it is not remembered, so that it does not spoil the steps that follow.
_MOST_EVENTS = 2**50  # In one value of a counter. Floats hold whole numbers exactly only a little beyond that.
_FIELD = re.compile(r"\{([^{}]+)\}")  # In a rule's `stream`, {name} or {TAG}.


@dataclass(slots=True)
class _Counter:
    """One counter's events in the current interval."""

    sampled: float = 0.0  # The events that were sent.
    scaled: float = 0.0  # The events that those stand for, given their sample rates.
    rate: float = 1.0  # The sample rate of the last interval that had events.


def _read_tail(tail: str) -> tuple[str, float, str | None]:
    """From all that follows a metric's value: its type, sample rate and tags."""
    kind, *fields = tail.strip().split("|")
    marked = {field[:1]: field[1:] for field in fields}
    rate = float(marked.get("@", 1))
    if kind not in ("ms", "h", "d", "g", "c", "s") or not 0 < rate <= 1:
        raise ValueError("the type must be ms, h, d, g, c or s, and the sample rate above 0 and up to 1")
    return kind, rate, marked.get("#")


# Lines differ mostly in their values, so the same few tails come again and again.
_read_cached_tail = functools.lru_cache(maxsize=_CACHE_ENTRIES)(_read_tail)


class StatsdListener:
    """Reads a UDP socket, and keeps the counters' totals and the gauges' levels between datagrams."""

    def __init__(self, listener: socket.socket, settings: Statsd, service: Service, now: float) -> None:
        listener.setblocking(False)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
        self.socket = listener
        self._settings = settings
        self._service = service
        self._counters: dict[str, _Counter] = {}
        self._gauges: OrderedDict[str, float] = OrderedDict()  # The longest silent comes first.
        # The names of each take memory that the streams' own accounts do not know of.
        self._most_name_bytes = service.engine.budget.queue_bytes // 2
        self._counter_name_bytes = 0
        self._gauge_name_bytes = 0
        self._counted_until = now  # When the current interval began.
        self._by_cached_rules = functools.lru_cache(maxsize=_CACHE_ENTRIES)(self._by_rules)

    def _by_rules(self, name: str, tags: str | None) -> tuple[str, bool]:
        """A metric's stream, and whether each of a counter's lines is an observation."""
        rule = next((rule for rule in self._settings.rules if fnmatch.fnmatchcase(name, rule.match)), None)
        if rule is None:
            return name, False
        fields = {}
        for tag in (tags or "").split(","):
            key, _, value = tag.partition(":")
            fields[key] = value
        fields["name"] = name
        stream = _FIELD.sub(lambda field: fields.get(field[1], "none"), rule.stream)
        return stream, rule.each

    def serve(self, now: float) -> None:
        """Takes the lines that have arrived, as one batch."""
        batch = self._read_lines(self._receive_lines(), now)
        self._service.take_unacknowledged(batch, now)

    def _receive_lines(self) -> list[bytes]:
        """The lines of the waiting datagrams, as far as one turn allows."""
        datagrams: list[bytes] = []
        size = 0
        with contextlib.suppress(BlockingIOError):
            while len(datagrams) < DATAGRAMS_PER_TURN and size < BYTES_PER_TURN:
                datagram = self.socket.recv(_LARGEST_DATAGRAM_BYTES)
                datagrams.append(datagram)
                size += len(datagram)
        return b"\n".join(datagrams).split(b"\n")

    def _read_lines(self, lines: list[bytes], now: float) -> ObserveMany:
        """Gives the observations in the lines. Counters are added to their totals instead.

        The loop's body is not a method of its own, since that would cost a call for each line.
        """
        names: list[str] = []
        values: list[float | str] = []
        has_rules = bool(self._settings.rules)
        for line in lines:
            try:
                head, _, tail = line.decode().partition("|")
                stream, colon, texts = head.partition(":")
                may_cache = len(tail) + len(stream) <= _LONGEST_CACHED
                kind, rate, tags = _read_cached_tail(tail) if may_cache else _read_tail(tail)
                if has_rules:
                    stream, each = self._by_cached_rules(stream, tags) if may_cache else self._by_rules(stream, tags)
                    if each and kind == "c":
                        kind = "d"  # The rule wants this counter's lines taken one by one, as a distribution's are.
                if not colon:
                    raise ValueError("there is no value")
                for text in texts.split(":"):
                    if kind == "c":
                        self._count(stream, float(text), rate)
                        continue
                    if kind == "g":
                        values.append(self._gauge(stream, text, tags is not None))
                    elif kind == "s":
                        values.append(text)
                    else:
                        values.append(float(text))
                    names.append(stream)  # Last, so that a bad value leaves the two lists in step.
            except ValueError as error:
                if line.strip():
                    cause = f"StatsD line {brief(line)}: {error}"
                    self._service.engine.counters.pushes_dropped.add(1, now, cause=cause)
        return ObserveMany(names, values)

    def _gauge(self, stream: str, text: str, tagged: bool) -> float:
        """A gauge's new level. A sign makes `text` a step, except in Datadog's dialect, which is the one with tags."""
        is_step = text[:1] in "+-" and self._settings.gauge_steps and not tagged
        previous = self._gauges.get(stream, 0.0)
        level = float(text) + previous * is_step  # The previous level counts only for a step.
        if abs(level) <= _LARGEST_GAUGE:
            is_new = self._gauges.pop(stream, None) is None  # Taking it out and putting it back moves it to the end.
            if is_new:
                self._gauge_name_bytes += len(stream)
            self._gauges[stream] = level
            while len(self._gauges) > MOST_REMEMBERED or self._gauge_name_bytes > self._most_name_bytes:
                longest_silent, _ = self._gauges.popitem(last=False)
                self._gauge_name_bytes -= len(longest_silent)
        return level

    def _count(self, stream: str, events: float, rate: float) -> None:
        """Adds to a counter's total. Raises `ValueError` for a bad count, or if there is no room for a new counter."""
        if not (0 <= events < _MOST_EVENTS and events.is_integer()):
            raise ValueError("a counter takes whole numbers, 0 or more")
        if (counter := self._counters.get(stream)) is None:
            if len(self._counters) >= MOST_REMEMBERED:
                raise ValueError(f"the limit is {MOST_REMEMBERED} counters")
            if self._counter_name_bytes + len(stream) > self._most_name_bytes:
                raise ValueError("the counters' names fill their share of memory (limits.megabytes)")
            counter = _Counter(rate=rate)
            self._counters[stream] = counter
            self._counter_name_bytes += len(stream)
        counter.sampled += events
        counter.scaled += events / rate

    def close_interval(self, now: float, early: bool = False) -> None:
        """Observes each counter's total as one Poisson count, if the interval is over or `early` is set.

        A count that was sampled is not scaled up. Its exposure is shortened instead, which gives the same rate, and a
        credible interval as wide as the events that were really seen call for.
        """
        seconds = now - self._counted_until
        if 0 <= seconds < self._settings.seconds and not early:
            return
        if seconds <= 0:  # The clock was set back, so the interval's true length is unknown.
            seconds = self._settings.seconds
        self._counted_until = now
        # Quiet seconds count too, but must not bring a deleted stream back.
        self._counters = {
            name: counter
            for name, counter in self._counters.items()
            if counter.sampled or self._service.may_exist(name)
        }
        self._counter_name_bytes = sum(map(len, self._counters))
        counts = []
        exposures = []
        for counter in self._counters.values():
            if counter.sampled:
                counter.rate = counter.sampled / counter.scaled
            counts.append(counter.sampled)
            exposures.append(seconds * counter.rate)
            counter.sampled = 0.0
            counter.scaled = 0.0
        self._service.take_unacknowledged(ObserveMany(list(self._counters), counts, exposure=exposures), now)
