"""Small steps between Arrow's arrays, in which a block's cells arrive, and NumPy's."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from conjugated_client.protocol.errors import brief

ArrowArray: TypeAlias = Any  # Arrow comes without type annotations.
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Codes = NDArray[np.uint32]


def as_text(column: ArrowArray) -> ArrowArray:
    """Each cell as text without padding. A null is empty."""
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def as_numpy(numbers: ArrowArray) -> NDArray[Any]:
    """Arrow's numbers as an array, with NaN for nulls."""
    if numbers.null_count or not len(numbers):
        return np.asarray(numbers.to_numpy(zero_copy_only=False))
    return np.from_dlpack(numbers)  # `to_numpy` imports pandas if it is installed, which takes over 0.1 s.


def as_floats(column: ArrowArray) -> Floats:
    """Numbers, or texts in the form that programs write. Any other text raises `ArrowInvalid`."""
    return as_numpy(column.cast(pa.float64(), safe=False))


def matching(texts: ArrowArray, pattern: str) -> Mask:
    """Which texts match a regular expression, in RE2's syntax."""
    return np.asarray(pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False))


def example(texts: ArrowArray, lines: Sequence[int], chosen: Mask) -> str:
    """The first of the chosen texts and its line, for a message."""
    row = int(chosen.argmax())
    return f"{brief(texts[row].as_py())} on line {lines[row]}"
