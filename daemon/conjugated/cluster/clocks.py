"""The cluster's time: a daemon's own clock, unless most of the others disagree with it."""

import time
from collections.abc import Iterable

TOLERANCE_SECONDS = 2.0


class Clocks:
    """Each other daemon's clock is kept as its offset from this one's monotonic clock."""

    def __init__(self) -> None:
        self._offsets: dict[str, float] = {}
        self._lower_since: dict[str, float] = {}
        self._middle: tuple[float, float] | None = None

    def hear(self, node: str, their_time: float) -> None:
        """A heartbeat that was held up makes its clock seem slow, so an offset falls only once that has lasted."""
        now = time.monotonic()
        offset = their_time - now
        is_lower = offset < self._offsets.get(node, offset) - TOLERANCE_SECONDS / 4
        if not is_lower or now > self._lower_since.setdefault(node, now) + TOLERANCE_SECONDS:
            self._offsets[node] = offset
            self._lower_since.pop(node, None)

    def count_only(self, others: Iterable[str]) -> None:
        """Takes the clocks of these daemons into account from now on."""
        self._offsets = {node: self._offsets[node] for node in others if node in self._offsets}
        offsets = sorted(self._offsets.values())
        # A clock outside these two has more than half of all daemons on one side of it.
        self._middle = (offsets[len(offsets) // 2 - 1], offsets[(len(offsets) + 1) // 2]) if len(offsets) > 1 else None

    def now(self) -> float:
        """Safe on any thread."""
        own, middle = time.time(), self._middle
        if middle is None:
            return own
        earliest, latest = (offset + time.monotonic() for offset in middle)
        if own < earliest - TOLERANCE_SECONDS:
            return earliest
        return latest if own > latest + TOLERANCE_SECONDS else own
