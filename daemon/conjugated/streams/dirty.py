"""Dirty flags: which streams have changed since each interested part of the daemon last looked.

Each stream has one byte, in which each reader has a bit of its own. A change sets bits, and a reader collects the
streams that have its bit and clears it. So the memory is fixed, however seldom a reader looks.
"""

from enum import IntFlag

import numpy as np

from ..compiled.kernels import BytesOut, Codes, CodesOut, kernel
from .columns import grown


class Dirty(IntFlag):
    """The bit of each reader."""

    PUBLISH = 1  # For subscribers.
    HISTORY = 2  # For the recorded history.
    LIVE = 4  # For alerts: the stream took data that is not backfill.


class DirtyFlags:
    """A byte of flags for each stream's number."""

    def __init__(self) -> None:
        self._flags = np.zeros(1, np.uint8)
        self._unread = 0  # The bits that any stream may have, which spares an idle daemon the scan.

    def reserve(self, known: int, end: int) -> None:
        """Makes room for streams numbered below `end`, of which those below `known` were there before."""
        self._flags = grown(self._flags, known, end)

    def set(self, streams: Codes, flags: int) -> None:
        """Adds flags to those that the streams have."""
        _set_bits(self._flags, streams, int(flags))
        self._unread |= int(flags)

    def take(self, flags: Dirty, end: int) -> Codes:
        """Lists the streams below `end` that have any of the flags, and clears those flags."""
        if not self._unread & flags:
            return np.empty(0, np.uint32)
        self._unread &= ~int(flags)
        flagged = np.empty(end + 1, np.uint32)
        found = _take_flagged(self._flags[:end], int(flags), flagged)
        return flagged[:found]


@kernel
def _set_bits(flags: BytesOut, streams: Codes, bits: int) -> None:
    for i in range(streams.size):
        flags[streams[i]] |= bits


@kernel
def _take_flagged(flags: BytesOut, bit: int, flagged: CodesOut) -> int:
    found = 0
    for stream in range(flags.size):
        # Every stream is written, and the next overwrites it unless it is flagged. That spares a branch.
        flagged[np.uint64(found)] = stream
        found += (flags[stream] & bit) != 0
        flags[stream] &= ~bit
    return found
