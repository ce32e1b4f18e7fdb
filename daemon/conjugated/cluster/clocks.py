"""The cluster's time, which is a daemon's own clock unless most of the others disagree with it.

Records carry the time of the daemon that wrote them, so one wrong clock could age or expire everybody's data. Each
heartbeat therefore carries its sender's time, and a daemon whose clock is far from the majority's uses theirs.
"""

import time
from collections.abc import Iterable

# Clocks that are this close count as agreeing. It is far more than a heartbeat's usual delay.
TOLERANCE_SECONDS = 2.0
# A clock that seems to go back by less than this is believed at once, as the ordinary jitter of heartbeats.
_JITTER_SECONDS = TOLERANCE_SECONDS / 4


class Clocks:
    """The other daemons' clocks.

    Each is kept as its offset from this daemon's monotonic clock, so it stays right if this daemon's time is set.
    """

    def __init__(self) -> None:
        self._offsets: dict[str, float] = {}
        self._behind_since: dict[str, float] = {}  # When a clock first seemed to have gone back.
        self._majority_range: tuple[float, float] | None = None

    def update(self, node: str, their_time: float) -> None:
        """Take the time from a daemon's heartbeat.

        A delayed heartbeat makes its sender's clock seem slow, so a step back is believed only once it has lasted.
        """
        now = time.monotonic()
        offset = their_time - now
        previous_offset = self._offsets.get(node, offset)
        if offset < previous_offset - _JITTER_SECONDS:
            behind_since = self._behind_since.setdefault(node, now)
            if now <= behind_since + TOLERANCE_SECONDS:
                return
        self._offsets[node] = offset
        self._behind_since.pop(node, None)

    def keep_only(self, others: Iterable[str]) -> None:
        """Forget the clocks of all but these daemons, and work out where the majority lies."""
        self._offsets = {node: self._offsets[node] for node in others if node in self._offsets}
        offsets = sorted(self._offsets.values())
        count = len(offsets)
        if count < 2:  # A single other daemon cannot outvote this one.
            self._majority_range = None
            return
        # These lie on either side of the median. A clock outside them has over half of all daemons on one side of it.
        lowest = offsets[count // 2 - 1]
        highest = offsets[(count + 1) // 2]
        self._majority_range = (lowest, highest)

    def now(self) -> float:
        """The time in Unix seconds. Any thread may call this, since it reads a single attribute, once."""
        own_time = time.time()
        majority_range = self._majority_range
        if majority_range is None:
            return own_time
        earliest, latest = (offset + time.monotonic() for offset in majority_range)
        if own_time < earliest - TOLERANCE_SECONDS:
            return earliest
        if own_time > latest + TOLERANCE_SECONDS:
            return latest
        return own_time
