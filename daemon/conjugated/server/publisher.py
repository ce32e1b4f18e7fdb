"""Updates and alerts for subscribers. docs/protocol.md describes the messages.

A subscriber names a prefix of stream names. Alerts go out as soon as they are stored. Updates go out in rounds: each
round queues the streams that have changed, and then the prefixes take turns to send one, until the round's time is
up. A stream is queued once however often it changes, and its estimate is computed as it is sent. So a busy daemon
sends fewer updates, and never old ones.

ZeroMQ silently drops what a slow subscriber has no room for. Messages are therefore numbered for each prefix, and a
*tick* repeats the last number every second, so that a subscriber can see that it missed some.
"""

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

ROUND_SECONDS = 0.1  # From one round to the next.
WORK_SECONDS = 0.004  # In a round, so that publishing takes a bounded share of the daemon's time.
TICK_SECONDS = 1.0
MOST_PREFIXES = 256  # Each message is matched against all of them.
_SUBSCRIPTIONS_PER_TURN = 1000  # So that a flood of them does not keep the other sockets waiting.
_LEVEL = 0.95  # Of the credible intervals in updates.
# An XPUB socket reports each subscription as one of these bytes, followed by the prefix.
_UNSUBSCRIBE = b"\0"
_SUBSCRIBE = b"\1"
_LARGEST_SENT_BYTES = 4096  # Of statistics. ZeroMQ bounds its queues by messages, so those must be small.


@dataclass
class _Prefix:
    """What is kept for one subscribed prefix, however many subscribers share it."""

    # Of its last message. It starts at random, so that a subscriber takes a restart for a gap.
    number: int = field(default_factory=lambda: secrets.randbits(48))
    served: float = 0.0  # When it last had a turn, on the monotonic clock.
    queue: deque[Any] = field(default_factory=deque)  # Arrays of streams that wait to be published.

    def take_stream(self) -> int:
        """Removes the first stream from the queue."""
        first_array = self.queue[0]
        if first_array.size > 1:
            self.queue[0] = first_array[1:]
        else:
            self.queue.popleft()
        return int(first_array[0])


class Publisher:
    """Serves the updates socket. `now` is the time that messages carry; rounds follow the monotonic clock."""

    def __init__(self, socket: Socket, engine: Engine) -> None:
        self._socket = socket
        self._engine = engine
        self._streams = engine.streams  # The streams that the numbers in the queues refer to.
        self._prefixes: dict[bytes, _Prefix] = {}
        self._queued = np.zeros(1, bool)  # For each stream, whether it is in some prefix's queue.
        self._round_due = 0.0
        self._tick_due = 0.0
        self._turned_away = Tally("subscription_refused")
        socket.xpub_verbose = True  # Reports a second subscriber to a prefix too, which needs its own first tick.

    @property
    def due(self) -> float:
        """When the next round begins, on the monotonic clock."""
        return self._round_due if self._prefixes else np.inf

    def subscribed(self) -> list[bytes]:
        """The prefixes that want estimates. Safe on any thread."""
        return sorted(prefix for prefix in self._prefixes.copy() if not prefix.startswith(ALERTS_ONLY))

    def read_subscriptions(self, now: float) -> None:
        """Takes note of the subscriptions that have begun or ended."""
        for _ in range(_SUBSCRIPTIONS_PER_TURN):
            if not self._socket.poll(0):
                break
            message = self._socket.recv()
            action = message[:1]
            prefix = message[1:]
            if action == _SUBSCRIBE:
                self._subscribe(prefix, now)
            elif action == _UNSUBSCRIBE and prefix in self._prefixes:
                self._unsubscribe(prefix)

    def _subscribe(self, prefix: bytes, now: float) -> None:
        if prefix not in self._prefixes and len(self._prefixes) >= MOST_PREFIXES:
            self._turned_away.add(1, now, limit=f"{MOST_PREFIXES} different prefixes")
            self._refuse(prefix, now)
            return
        if not self._prefixes:  # What changed while nobody listened is not published.
            self._engine.streams.take_dirty(Dirty.PUBLISH)
        self._prefixes.setdefault(prefix, _Prefix())
        self._tick(prefix, now)

    def _unsubscribe(self, prefix: bytes) -> None:
        """Drops a prefix. The streams in its queue count as changed again, since other prefixes may want them."""
        for waiting in self._prefixes.pop(prefix).queue:
            self._queued[waiting] = False
            self._streams.flag(waiting, Dirty.PUBLISH)

    def publish(self, now: float) -> None:
        """Sends the new alerts, and then a round of updates and the ticks if they are due."""
        if self._engine.announcements:
            self._send_alerts(now)
        if time.monotonic() < self.due:
            return
        self._round_due = time.monotonic() + ROUND_SECONDS
        self._queue_changed(self._engine.streams)
        self._send_updates(now)
        if time.monotonic() >= self._tick_due:
            self._tick_due = time.monotonic() + TICK_SECONDS
            for prefix in self._prefixes:
                self._tick(prefix, now)

    def _send_alerts(self, now: float) -> None:
        """Sends each alert twice: to the subscribers of its stream, and to those who want only its alerts."""
        events = self._engine.announcements
        self._engine.announcements = []
        for event in events:
            topic = event.stream.encode()
            message = {"time": now, "alert": event}
            self._send(topic, message)
            self._send(ALERTS_ONLY + topic, message)

    def _queue_changed(self, streams: Streams) -> None:
        """Puts each changed stream in the queue of one prefix. Its update will reach all that match it."""
        if streams is not self._streams:  # A compaction renumbered the streams, and flagged them all.
            self._streams, self._queued = streams, np.zeros(1, bool)
            for state in self._prefixes.values():
                state.queue.clear()
        self._queued = grown(self._queued, self._queued.size, streams.names.end)
        changed = streams.take_dirty(Dirty.PUBLISH)
        if not changed.size:
            return
        # The longest first, so that a subscriber to one stream does not wait behind one to a million.
        for prefix in sorted(self._prefixes, key=len, reverse=True):
            changed = changed[~self._queued[changed]]
            matching = changed[streams.names.texts.start_with(prefix, changed)]
            if matching.size:
                self._queued[matching] = True
                self._prefixes[prefix].queue.append(matching)

    def _send_updates(self, now: float) -> None:
        """Lets the prefixes send one update each in turn, starting with the one that has waited longest."""
        deadline = time.monotonic() + WORK_SECONDS
        waiting = [state for state in self._prefixes.values() if state.queue]
        turns = deque(sorted(waiting, key=lambda state: state.served))
        while turns and time.monotonic() < deadline:
            state = turns.popleft()
            state.served = time.monotonic()
            stream = state.take_stream()
            if state.queue:
                turns.append(state)
            self._queued[stream] = False
            self._send_update(stream, now)

    def _send_update(self, stream: int, now: float) -> None:
        streams = self._streams
        if not streams.spec_of[stream]:  # It was deleted while it waited.
            return
        name = streams.names.texts.text(stream)
        estimate = None  # For a large stream, the subscriber asks.
        statistics_bytes = 8 * streams.size(stream)
        if statistics_bytes <= _LARGEST_SENT_BYTES:
            estimate = all_estimates(streams.sufficient_statistics(stream, None, now), name, _LEVEL)
        self._send(name.encode(), {"time": now, "stream": name, "estimate": estimate})

    def _send(self, topic: bytes, message: dict[str, Any]) -> None:
        """Sends a message, with its number for each prefix that it matches, unless it matches none."""
        is_alerts_only = topic.startswith(ALERTS_ONLY)
        numbers = {}
        for prefix, state in self._prefixes.items():
            # The empty prefix matches every topic, but the second copy of an alert does not count for it.
            if topic.startswith(prefix) and prefix.startswith(ALERTS_ONLY) == is_alerts_only:
                state.number += 1
                numbers[prefix.decode(errors="replace")] = state.number
        if numbers:
            self._socket.send_multipart([topic, msgspec.msgpack.encode({"numbers": numbers, **message})], zmq.DONTWAIT)

    def _refuse(self, prefix: bytes, now: float) -> None:
        """Tells a subscriber at once that its prefix is one too many."""
        text = prefix.decode(errors="replace")
        reason = f"the daemon serves at most {MOST_PREFIXES} different subscription prefixes, and {text!r} is one more"
        error = {"code": "over_limit", "message": reason}
        self._send_notice(prefix, {"numbers": {}, "time": now, "refused": text, "error": error})

    def _tick(self, prefix: bytes, now: float) -> None:
        """Tells a subscriber that it is heard, and lets it notice that the last messages were dropped."""
        numbers = {prefix.decode(errors="replace"): self._prefixes[prefix].number}
        self._send_notice(prefix, {"numbers": numbers, "time": now})

    def _send_notice(self, prefix: bytes, message: dict[str, Any]) -> None:
        """Sends a message about a subscription itself. Its topic ends in NUL, which no stream's name does."""
        self._socket.send_multipart([prefix + b"\0", msgspec.msgpack.encode(message)], zmq.DONTWAIT)
