"""Updates and alerts for subscribers. docs/protocol.md describes the messages."""

import itertools
import secrets
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import zmq

from conjugated_client.protocol.updates import ALERTS_ONLY

from ..inference.estimates import all_estimates
from ..logs import Tally
from ..service.engine import Engine
from ..streams.columns import grown
from ..streams.store import Dirty, Streams
from .sockets import Socket

ROUND_SECONDS = 0.1
WORK_SECONDS = 0.004  # In a round, so that publishing takes a bounded share of the daemon's time.
TICK_SECONDS = 1.0
MOST_PREFIXES = 256
_LARGEST_SENT_BYTES = 4096  # Of statistics. ZeroMQ bounds its queues by messages, so those must be small.


@dataclass
class _Prefix:
    # From a random start, so that a subscriber takes a restart for a gap.
    number: int = field(default_factory=lambda: secrets.randbits(48))
    served: float = 0.0
    queue: deque[Any] = field(default_factory=deque)  # Arrays of streams that wait to be published.


class Publisher:
    def __init__(self, socket: Socket, engine: Engine) -> None:
        self._socket, self._engine, self._streams = socket, engine, engine.streams
        self._prefixes: dict[bytes, _Prefix] = {}
        self._queued = np.zeros(1, bool)
        self._round_due = self._tick_due = 0.0
        self._turned_away = Tally("subscription_refused")
        socket.xpub_verbose = True

    @property
    def due(self) -> float:
        return self._round_due if self._prefixes else np.inf

    def subscribed(self) -> list[bytes]:
        """The prefixes that want estimates. Safe on any thread."""
        return sorted(prefix for prefix in self._prefixes.copy() if not prefix.startswith(ALERTS_ONLY))

    def read_subscriptions(self, now: float) -> None:
        for _ in range(1000):
            if not self._socket.poll(0):
                break
            message = self._socket.recv()
            action, prefix = message[:1], message[1:]
            if action == b"\0" and prefix in self._prefixes:
                for waiting in self._prefixes.pop(prefix).queue:  # Other prefixes may want them too.
                    self._queued[waiting] = False
                    self._streams.flag(waiting, Dirty.PUBLISH)
            elif action == b"\1" and len({prefix, *self._prefixes}) > MOST_PREFIXES:
                self._turned_away.add(1, now, limit=f"{MOST_PREFIXES} different prefixes")
                self._refuse(prefix, now)
            elif action == b"\1":
                if not self._prefixes:
                    self._engine.streams.take_dirty(Dirty.PUBLISH)
                self._prefixes.setdefault(prefix, _Prefix())
                self._tick(prefix, now)

    def publish(self, now: float) -> None:
        events, self._engine.announcements = self._engine.announcements, []
        for event, start in itertools.product(events, (b"", ALERTS_ONLY)):
            self._send(start + event.stream.encode(), {"time": now, "alert": event})
        if time.monotonic() < self.due:
            return
        self._round_due = time.monotonic() + ROUND_SECONDS
        self._gather(self._engine.streams)
        self._send_updates(now)
        if time.monotonic() >= self._tick_due:
            self._tick_due = time.monotonic() + TICK_SECONDS
            for prefix in self._prefixes:
                self._tick(prefix, now)

    def _gather(self, streams: Streams) -> None:
        if streams is not self._streams:  # A compaction renumbered the streams, and flagged them all.
            self._streams, self._queued = streams, np.zeros(1, bool)
            for state in self._prefixes.values():
                state.queue.clear()
        self._queued = grown(self._queued, self._queued.size, streams.names.end)
        changed = streams.take_dirty(Dirty.PUBLISH)
        # The longest first, so that a subscriber to one stream does not wait behind one to a million.
        for prefix in sorted(self._prefixes, key=len, reverse=True) if changed.size else ():
            changed = changed[~self._queued[changed]]
            matching = changed[streams.names.texts.start_with(prefix, changed)]
            if matching.size:
                self._queued[matching] = True
                self._prefixes[prefix].queue.append(matching)

    def _send_updates(self, now: float) -> None:
        streams, deadline = self._streams, time.monotonic() + WORK_SECONDS
        turns = deque(
            sorted(
                (key for key, state in self._prefixes.items() if state.queue),
                key=lambda key: self._prefixes[key].served,
            )
        )
        while turns and time.monotonic() < deadline:
            prefix = turns.popleft()
            self._prefixes[prefix].served = time.monotonic()
            queue = self._prefixes[prefix].queue
            stream, queue[0] = int(queue[0][0]), queue[0][1:]
            if not queue[0].size:
                queue.popleft()
            turns.extend([prefix] * bool(queue))
            self._queued[stream] = False
            if streams.spec_of[stream]:
                name = streams.names.texts.text(stream)
                small = 8 * streams.size(stream) <= _LARGEST_SENT_BYTES
                update = all_estimates(streams.sufficient_statistics(stream, None, now), name, 0.95) if small else None
                self._send(name.encode(), {"time": now, "stream": name, "estimate": update})

    def _send(self, topic: bytes, message: dict[str, Any]) -> None:
        numbers = {}
        for prefix, state in self._prefixes.items():
            if topic.startswith(prefix) and topic.startswith(ALERTS_ONLY) == prefix.startswith(ALERTS_ONLY):
                state.number = numbers[prefix.decode(errors="replace")] = state.number + 1
        if numbers:
            self._socket.send_multipart([topic, msgspec.msgpack.encode({"numbers": numbers, **message})], zmq.DONTWAIT)

    def _refuse(self, prefix: bytes, now: float) -> None:
        """Tells a subscriber at once that its prefix is one too many."""
        text = prefix.decode(errors="replace")
        reason = f"the daemon serves at most {MOST_PREFIXES} different subscription prefixes, and {text!r} is one more"
        message = {"numbers": {}, "time": now, "refused": text, "error": {"code": "over_limit", "message": reason}}
        self._socket.send_multipart([prefix + b"\0", msgspec.msgpack.encode(message)], zmq.DONTWAIT)

    def _tick(self, prefix: bytes, now: float) -> None:
        """Tells a subscriber that it is heard, and lets it notice that the last messages were dropped."""
        message = {"numbers": {prefix.decode(errors="replace"): self._prefixes[prefix].number}, "time": now}
        self._socket.send_multipart([prefix + b"\0", msgspec.msgpack.encode(message)], zmq.DONTWAIT)
