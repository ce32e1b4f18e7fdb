"""Arrays that grow.

The state is kept in arrays with spare rows at the end. When those run out, `grown` copies an array into one several
times as large, so that adding a row takes constant time on average.
"""

import mmap
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ..pacing import aside

Column = TypeVar("Column", bound=NDArray[Any])
_SMALLEST_MAPPED_BYTES = 1 << 19  # A smaller array is not worth a system call and pages of its own.
_LONG_STRIDES_BELOW_BYTES = 1 << 26  # A larger array only doubles, so as not to ask for gigabytes in advance.


def zeros(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """As `numpy.zeros`. Large arrays are mapped apart from the heap: unused rows cost nothing, and no hole stays."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size < _SMALLEST_MAPPED_BYTES:
        return np.zeros(shape, dtype)
    # No huge pages: look-ups prefetch anyway, and in a virtual machine the first touch of one can take 5 ms.
    try:
        mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"cannot map {size} bytes: {error.strerror}") from None
    return np.frombuffer(mapping, dtype).reshape(shape)


def grown(column: Column, used: int, needed: int) -> Column:
    """`column` if it has `needed` rows, else a larger one with its first `used` rows.

    Reads are answered while a large one is copied, so the state must be consistent when this is called.
    """
    if needed <= len(column):
        return column
    # Unused rows of a mapped array cost nothing, so long strides spare most of the copying.
    stride = 8 if _SMALLEST_MAPPED_BYTES <= column.nbytes < _LONG_STRIDES_BELOW_BYTES else 2
    larger = zeros((max(needed, stride * len(column)), *column.shape[1:]), column.dtype)
    aside(column[:used].nbytes, lambda: np.copyto(larger[:used], column[:used]))
    return cast(Column, larger)


def slot_count(entries: int) -> int:
    """The size of a hash table that `entries` fill at most half: a power of two, and at least 16."""
    return 1 << max(2 * entries - 1, 15).bit_length()
