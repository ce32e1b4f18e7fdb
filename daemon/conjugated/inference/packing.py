"""Long columns as msgpack, without a Python object for each item: those would hold up the daemon's thread."""

from typing import Any

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from ..compiled.kernels import Bytes, BytesOut, Offsets, copy_bytes, kernel
from ..streams.texts import Texts

_ARRAY, _MAP, _TEXT, _FLOAT, _INTEGER, _NIL, _SHORT_ARRAY, _SHORT_TEXT = 0xDD, 0xDF, 0xDA, 0xCB, 0xD3, 0xC0, 0x90, 0xA0
_NO_TEXTS = Texts.of([])


def pack_numbers(numbers: NDArray[Any], keys: Texts | None = None, whole: bool = False) -> Raw:
    """A list, or with `keys` a map. An item is a number, a row of up to 15 or, if it is not all finite, nil."""
    width = numbers.shape[1] if numbers.ndim == 2 else 0
    finite = np.isfinite(numbers @ np.zeros(width) if width else numbers)  # Far faster than all() along short rows.
    content = np.ascontiguousarray(numbers, ">i8" if whole else ">f8").reshape(-1).view(np.uint8)
    return _pack(
        len(numbers), _ARRAY if keys is None else _MAP, keys, content, finite, width, _INTEGER if whole else _FLOAT
    )


def pack_texts(texts: Texts) -> Raw:
    return _pack(texts.size, _ARRAY, texts, np.empty(0, np.uint8), np.empty(0, bool), 0, 0)


def _pack(size: int, opening: int, texts: Texts | None, numbers: Bytes, finite: Any, width: int, tag: int) -> Raw:
    texts = _NO_TEXTS if texts is None else texts
    packed = np.empty(5 + 3 * size + int(texts.starts[-1] - texts.starts[0]) + numbers.size * 9 // 8, np.uint8)
    packed[:5] = opening, *size.to_bytes(4)
    return Raw(packed[: _fill(packed, size, *texts, numbers, finite.view(np.uint8), width, tag)].data)


@kernel
def _fill(
    packed: BytesOut, size: int, text: Bytes, starts: Offsets, numbers: Bytes, finite: Bytes, width: int, tag: int
) -> int:
    end = 5
    for i in range(size):
        if starts.size > 1:
            length = starts[i + 1] - starts[i] - 1
            if length < 32:
                packed[end] = _SHORT_TEXT | length
            else:
                packed[end], packed[end + 1], packed[end + 2] = _TEXT, length >> 8, length & 0xFF
                end += 2
            end = copy_bytes(packed, end + 1, text, starts[i], length)
        if tag and (width or not finite[i]):
            packed[end] = _SHORT_ARRAY | width if finite[i] else _NIL
            end += 1
        if tag and finite[i]:
            for item in range(i * max(width, 1), (i + 1) * max(width, 1)):
                packed[end] = tag
                end = copy_bytes(packed, end + 1, numbers, 8 * item, 8)
    return end
