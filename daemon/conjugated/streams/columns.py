"""Arrays that grow."""

import contextlib
import mmap
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Column = TypeVar("Column", bound=NDArray[Any])


def zeros(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Large arrays are mapped apart from the heap: unused rows cost nothing, and freeing leaves no hole."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size < 1 << 16:
        return np.zeros(shape, dtype)
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if size >= 1 << 23 and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # Kernels built without huge pages refuse the advice.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)


def grown(column: Column, used: int, needed: int) -> Column:
    """`column` if it has `needed` rows, else a larger one with its first `used` rows."""
    if needed <= len(column):
        return column
    larger = zeros((max(needed, 2 * len(column)), *column.shape[1:]), column.dtype)
    larger[:used] = column[:used]
    return cast(Column, larger)


def slot_count(entries: int) -> int:
    """The size of a hash table that `entries` fill at most half."""
    return 1 << max(2 * entries - 1, 15).bit_length()
