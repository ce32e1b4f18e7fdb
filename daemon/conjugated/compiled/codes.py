"""Dense codes: many observations that point at few things.

A code is a position in a list, such as that of a batch's stream names. Work is then done once for each thing in the
list, and not once for each observation.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .kernels import BytesOut, Codes, kernel


def sequence(size: int) -> Codes:
    """The codes 0, 1, 2 and so on."""
    return np.arange(size, dtype=np.uint32)


def compress(codes: Codes, size: int) -> tuple[Codes, Codes]:
    """Which of `size` things the codes use, and the codes renumbered to point into that list."""
    seen = np.zeros(size, np.uint8)
    if _mark(codes, seen) == size:
        return sequence(size), codes
    used = np.flatnonzero(seen).astype(np.uint32)
    renumbered = np.empty(size, np.uint32)
    renumbered[used] = sequence(used.size)
    return used, renumbered.take(codes)


@kernel
def _mark(codes: Codes, seen: BytesOut) -> int:
    """Marks the things that are used, and gives their number. It stops as soon as all have been seen."""
    distinct = 0
    for i in range(codes.size):
        if not seen[codes[i]]:
            seen[codes[i]] = 1
            distinct += 1
            if distinct == seen.size:
                break
    return distinct


def distinct(codes: Codes) -> Codes:
    """As `numpy.unique`, whose hash table is several times slower than sorting."""
    ordered = np.sort(codes)
    is_new = ordered[1:] != ordered[:-1]
    return np.append(ordered[:1], ordered[1:][is_new])


def groups(keys: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each distinct key, a natural number, with the positions that hold it in their order."""
    if not keys.size:
        return
    lowest, highest = int(keys.min()), int(keys.max())
    if lowest == highest:
        yield lowest, np.arange(keys.size)
        return
    # NumPy sorts 16-bit keys by radix, in linear time.
    order = np.argsort(keys.astype(np.uint16) if highest < 1 << 16 else keys, kind="stable")
    ordered = keys[order]
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    for positions in np.split(order, starts):
        yield int(keys[positions[0]]), positions
