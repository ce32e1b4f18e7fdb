"""Arrays that grow."""

import mmap
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ..pacing import aside

Column = TypeVar("Column", bound=NDArray[Any])
_SMALLEST_MAPPED_BYTES = 1 << 19


def zeros(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Large arrays are mapped apart from the heap: unused rows cost nothing, and freeing leaves no hole."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size < _SMALLEST_MAPPED_BYTES:
        return np.zeros(shape, dtype)
    # No huge pages: look-ups prefetch anyway, and in a virtual machine the first touch of one can take 5 ms.
    try:
        retention = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"cannot map {size} bytes: {error.strerror}") from None
    return np.frombuffer(retention, dtype).reshape(shape)


def grown(column: Column, used: int, needed: int) -> Column:
    """`column` if it has `needed` rows, else a larger one with its first `used` rows."""
    if needed <= len(column):
        return column
    # Unused rows of a mapped array cost nothing, so long strides spare most of the copying.
    stride = 8 if _SMALLEST_MAPPED_BYTES <= column.nbytes < 1 << 26 else 2
    larger = zeros((max(needed, stride * len(column)), *column.shape[1:]), column.dtype)
    aside(column[:used].nbytes, lambda: np.copyto(larger[:used], column[:used]))
    return cast(Column, larger)


def slot_count(entries: int) -> int:
    """The size of a hash table that `entries` fill at most half."""
    return 1 << max(2 * entries - 1, 15).bit_length()
