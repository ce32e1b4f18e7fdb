"""Long columns as msgpack, without a Python object for each item: those would hold up the daemon's thread."""

from typing import Any

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from ..compiled.kernels import Bytes, BytesOut, Offsets, copy_bytes, kernel
from ..streams.texts import Texts

# The first bytes of msgpack's formats. The short ones hold their length in their low bits.
_ARRAY = 0xDD
_SHORT_ARRAY = 0x90
_MAP = 0xDF
_TEXT = 0xDA
_SHORT_TEXT = 0xA0
_FLOAT = 0xCB
_INTEGER = 0xD3
_NIL = 0xC0
_NO_NUMBERS = 0  # In place of a number's tag, for a list of texts alone.
_HEADER_BYTES = 5  # Of a list or a map: its tag, and its length in four bytes.
_NO_TEXTS = Texts.of([])


def pack_numbers(numbers: NDArray[Any], keys: Texts | None = None, whole: bool = False) -> Raw:
    """A list, or with `keys` a map. An item is a number, a row of up to 15 or, if it is not all finite, nil."""
    width = numbers.shape[1] if numbers.ndim == 2 else 0
    finite = np.isfinite(numbers @ np.zeros(width) if width else numbers)  # Far faster than all() along short rows.
    content = np.ascontiguousarray(numbers, ">i8" if whole else ">f8").reshape(-1).view(np.uint8)
    opening = _ARRAY if keys is None else _MAP
    tag = _INTEGER if whole else _FLOAT
    return _pack(len(numbers), opening, _NO_TEXTS if keys is None else keys, content, finite, width, tag)


def pack_texts(texts: Texts) -> Raw:
    """A list of texts."""
    return _pack(texts.size, _ARRAY, texts, np.empty(0, np.uint8), np.empty(0, bool), 0, _NO_NUMBERS)


def _pack(size: int, opening: int, texts: Texts, numbers: Bytes, finite: Any, width: int, tag: int) -> Raw:
    text_bytes = int(texts.starts[-1] - texts.starts[0])
    packed = np.empty(_HEADER_BYTES + 3 * size + text_bytes + numbers.size * 9 // 8, np.uint8)
    packed[:_HEADER_BYTES] = opening, *size.to_bytes(4)
    end = _fill(packed, size, *texts, numbers, finite.view(np.uint8), width, tag)
    return Raw(packed[:end].data)


@kernel
def _fill(
    packed: BytesOut, size: int, text: Bytes, starts: Offsets, numbers: Bytes, finite: Bytes, width: int, tag: int
) -> int:
    """Writes each item's text and then its numbers, where it has either, and gives the length of the whole."""
    end = _HEADER_BYTES
    for i in range(size):
        if starts.size > 1:
            length = starts[i + 1] - starts[i] - 1
            if length < 32:
                packed[end] = _SHORT_TEXT | length
            else:
                packed[end] = _TEXT
                packed[end + 1] = length >> 8
                packed[end + 2] = length & 0xFF
                end += 2
            end = copy_bytes(packed, end + 1, text, starts[i], length)
        if tag == _NO_NUMBERS:
            continue
        if not finite[i]:
            packed[end] = _NIL
            end += 1
            continue
        if width:
            packed[end] = _SHORT_ARRAY | width
            end += 1
        for item in range(i * max(width, 1), (i + 1) * max(width, 1)):
            packed[end] = tag
            end = copy_bytes(packed, end + 1, numbers, 8 * item, 8)
    return end
