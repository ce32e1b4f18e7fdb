"""StatsD lines as observations."""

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

DATAGRAMS_PER_TURN = 1024
BYTES_PER_TURN = 1 << 16
MOST_REMEMBERED = 100_000  # Counters, and gauges.
_LONGEST_CACHED = 200  # Characters of a name or of tags. Longer ones would let the caches take too much memory.
_FIELD = re.compile(r"\{([^{}]+)\}")


@dataclass(slots=True)
class _Counter:
    sampled: float = 0.0
    scaled: float = 0.0  # What the sample stands for.
    rate: float = 1.0


def _read_tail(tail: str) -> tuple[str, float, str | None]:
    """From all that follows a metric's value: its type, sample rate and tags."""
    kind, *fields = tail.strip().split("|")
    marked = {field[:1]: field[1:] for field in fields}
    rate = float(marked.get("@", 1))
    if kind not in ("ms", "h", "d", "g", "c", "s") or not 0 < rate <= 1:
        raise ValueError("the type must be ms, h, d, g, c or s, and the sample rate above 0 and up to 1")
    return kind, rate, marked.get("#")


_read_cached_tail = functools.lru_cache(maxsize=1 << 14)(_read_tail)


class StatsdListener:
    def __init__(self, listener: socket.socket, settings: Statsd, service: Service, now: float) -> None:
        listener.setblocking(False)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
        self.socket, self._settings, self._service = listener, settings, service
        self._counters: dict[str, _Counter] = {}
        self._gauges: OrderedDict[str, float] = OrderedDict()  # The longest silent comes first.
        # The names of each take memory that the streams' own accounts do not know of.
        self._most_name_bytes = service.engine.budget.queue_bytes // 2
        self._counter_name_bytes = self._gauge_name_bytes = 0
        self._counted_until = now
        self._stream_of = functools.lru_cache(maxsize=1 << 14)(self._by_rules)

    def _by_rules(self, name: str, tags: str | None) -> tuple[str, bool]:
        """A metric's stream, and whether each of a counter's lines is an observation."""
        rule = next((rule for rule in self._settings.rules if fnmatch.fnmatchcase(name, rule.match)), None)
        if rule is None:
            return name, False
        fields = {key: value for key, _, value in (tag.partition(":") for tag in (tags or "").split(","))}
        return _FIELD.sub(lambda field: {**fields, "name": name}.get(field[1], "none"), rule.stream), rule.each

    def serve(self, now: float) -> None:
        datagrams: list[bytes] = []
        with contextlib.suppress(BlockingIOError):
            size = 0
            while len(datagrams) < DATAGRAMS_PER_TURN and size < BYTES_PER_TURN:
                datagrams.append(self.socket.recv(1 << 16))
                size += len(datagrams[-1])
        names, values, has_rules = list[str](), list[float | str](), bool(self._settings.rules)
        for line in b"\n".join(datagrams).split(b"\n"):
            try:
                head, _, tail = line.decode().partition("|")
                stream, colon, texts = head.partition(":")
                is_short = len(tail) + len(stream) <= _LONGEST_CACHED
                kind, rate, tags = _read_cached_tail(tail) if is_short else _read_tail(tail)
                if has_rules:
                    stream, each = self._stream_of(stream, tags) if is_short else self._by_rules(stream, tags)
                    kind = "d" if each and kind == "c" else kind
                if not colon:
                    raise ValueError("there is no value")
                for text in texts.split(":"):
                    if kind == "c":
                        self._count(stream, float(text), rate)
                        continue
                    if kind == "g":
                        values.append(self._gauge(stream, text, tags is not None))
                    else:
                        values.append(text if kind == "s" else float(text))
                    names.append(stream)
            except ValueError as error:
                if line.strip():
                    self._service.engine.counters.pushes_dropped.add(
                        1, now, cause=f"StatsD line {brief(line)}: {error}"
                    )
        self._service.take_unacknowledged(ObserveMany(names, values), now)

    def _gauge(self, stream: str, text: str, tagged: bool) -> float:
        """A sign makes it a step, except in Datadog's dialect, which is the one with tags."""
        is_step = text[:1] in "+-" and self._settings.gauge_steps and not tagged
        value = float(text) + self._gauges.get(stream, 0.0) * is_step
        if abs(value) <= 1e100:
            if self._gauges.pop(stream, None) is None:
                self._gauge_name_bytes += len(stream)
            self._gauges[stream] = value
            while len(self._gauges) > MOST_REMEMBERED or self._gauge_name_bytes > self._most_name_bytes:
                self._gauge_name_bytes -= len(self._gauges.popitem(last=False)[0])
        return value

    def _count(self, stream: str, events: float, rate: float) -> None:
        if not (0 <= events < 2**50 and events.is_integer()):
            raise ValueError("a counter takes whole numbers, 0 or more")
        if (counter := self._counters.get(stream)) is None:
            if len(self._counters) >= MOST_REMEMBERED:
                raise ValueError(f"the limit is {MOST_REMEMBERED} counters")
            if self._counter_name_bytes + len(stream) > self._most_name_bytes:
                raise ValueError("the counters' names fill their share of memory (limits.megabytes)")
            counter = self._counters[stream] = _Counter(rate=rate)
            self._counter_name_bytes += len(stream)
        counter.sampled += events
        counter.scaled += events / rate

    def close_interval(self, now: float, early: bool = False) -> None:
        """A counter's events are one Poisson count. Sampling shortens the exposure, which keeps intervals honest."""
        seconds = now - self._counted_until
        if 0 <= seconds < self._settings.seconds and not early:
            return
        self._counted_until, exists = now, self._service.may_exist
        # Quiet seconds count too, but must not bring a deleted stream back.
        self._counters = {name: each for name, each in self._counters.items() if each.sampled or exists(name)}
        self._counter_name_bytes = sum(map(len, self._counters))
        counts, exposures = [], []
        for counter in self._counters.values():
            counter.rate = counter.sampled / counter.scaled if counter.sampled else counter.rate
            counts.append(counter.sampled)
            exposures.append((seconds if seconds > 0 else self._settings.seconds) * counter.rate)
            counter.sampled = counter.scaled = 0.0
        self._service.take_unacknowledged(ObserveMany(list(self._counters), counts, exposure=exposures), now)
