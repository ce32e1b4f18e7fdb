"""A batch's observations as columns, and the reason for each one that is refused.

A check looks at a whole column and marks the observations that fail it, so one bad value never costs the others.
Refused observations stay in the columns, with any value, until `accepted` is used to leave them out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol.messages import Settings

from ..compiled.codes import compress
from ..compiled.kernels import ABSENT, Codes, Floats, Mask, kernel
from ..pacing import paced, pause

# The type a value was sent as. An OBJECT (text, list, map, huge integer) is an index into `objects`.
FLOAT, INTEGER, BOOLEAN, OBJECT = range(4)


class Rejections:
    """Why each refused observation of a batch was refused. The first reason given stands."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.reasons: dict[str, int] = {}
        self.codes: NDArray[np.int32] | None = None  # Made at the first refusal; 0 accepts.
        self.late: Mask | None = None  # Which came too late for their windows; made for the first that does.

    def count_late(self) -> int:
        if self.late is None:
            return 0
        late_and_accepted = self.late if self.codes is None else self.late & (self.codes == 0)
        return int(np.count_nonzero(late_and_accepted))

    def refuse(self, positions: NDArray[np.intp], reason: str) -> None:
        if self.codes is None:
            self.codes = np.zeros(self.size, np.int32)
        code = self.reasons.setdefault(reason, len(self.reasons) + 1)
        self.codes[positions[self.codes[positions] == 0]] = code

    def grouped(self) -> list[tuple[str, list[int]]]:
        """Each reason, with the positions that were refused for it."""
        if self.codes is None:
            return []
        refused = np.flatnonzero(self.codes)
        refused = refused[np.argsort(self.codes[refused], kind="stable")]
        ends = np.cumsum(np.bincount(self.codes[refused], minlength=len(self.reasons) + 1))
        groups = zip(self.reasons, np.split(refused, ends[:-1])[1:], strict=True)
        return [(reason, positions.tolist()) for reason, positions in groups if positions.size]


@dataclass(slots=True)
class Observations:
    """A batch, or a part of one. All the parts share the batch's `rejections`."""

    rejections: Rejections
    codes: Codes  # Which of the batch's names each observation is for.
    values: NDArray[Any]  # Two-dimensional for vectors.
    value_types: Any  # One value type for all, or an array.
    times: Any  # Unix seconds: one for all, or an array.
    objects: list[Any] = field(default_factory=list)
    weights: Floats | None = None
    trials: Floats | None = None
    exposure: Floats | None = None
    features: NDArray[Any] | None = None  # A matrix, or one list or map for each observation.
    feature_names: list[str] | None = None
    settings: Settings | None = None  # What the producer suggests for new streams.
    positions: NDArray[np.intp] | None = None  # In the batch, once this is a part of it.

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, chosen: NDArray[np.intp]) -> "Observations":
        """The part at these positions."""
        columns = ("codes", "values", "value_types", "times", "weights", "trials", "exposure", "features")
        taken: dict[str, Any] = {
            name: column[chosen] for name in columns if isinstance(column := getattr(self, name), np.ndarray)
        }
        positions = chosen if self.positions is None else self.positions[chosen]
        return replace(self, positions=positions, **taken)

    def in_parts(self, size: int) -> Iterator["Observations"]:
        """Parts of at most this size, with a pause between them."""
        if len(self) <= size:
            yield self
            return
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))
            pause()

    def _in_batch(self, which: Mask | bool) -> NDArray[np.intp]:
        """The positions in the whole batch of some of these observations."""
        chosen = np.flatnonzero(np.broadcast_to(which, len(self)))
        return chosen if self.positions is None else self.positions[chosen]

    def note_late(self, which: Mask) -> None:
        """Marks the observations that came too late for their windows."""
        if which.any():
            if self.rejections.late is None:
                self.rejections.late = np.zeros(self.rejections.size, bool)
            self.rejections.late[self._in_batch(which)] = True

    def refuse(self, which: Mask | bool, reason: str) -> None:
        """Refuses some observations, or with True all. `reason` continues the sentence "stream 'x' ..."."""
        if which is not False and np.any(which):
            self.rejections.refuse(self._in_batch(which), reason)

    def refuse_outside(self, column: Floats, low: float, high: float, reason: str, whole: bool = False) -> None:
        """Refuses numbers outside a range, as NaN always is. A vector is refused for any one of its items."""
        if not _count_outside(column.reshape(-1), low, high, whole):  # The usual case, in one pass and with no masks.
            return
        is_bad = ~((column >= low) & (column <= high))
        if whole:
            is_bad |= column != np.floor(column)
        if is_bad.ndim == 2:
            is_bad = np.asarray(is_bad.any(axis=1))
        self.refuse(is_bad, reason)

    def accepted(self) -> NDArray[np.intp] | None:
        """Which of these are not refused, or None for all."""
        codes = self.rejections.codes
        if codes is None:
            return None
        own = codes if self.positions is None else codes[self.positions]
        return np.flatnonzero(own == 0) if own.any() else None

    def numbers(self, reason: str, booleans: bool = False) -> Floats:
        """The values as doubles, refusing all that are not single numbers."""
        if self.values.ndim == 2:
            self.refuse(True, reason)
            return np.zeros(len(self))
        if not booleans:
            self.refuse(self.value_types == BOOLEAN, reason)
        numbers = np.asarray(self.values, np.float64)
        if self.objects:  # Of these, only an integer too large for the values' column is a number.
            positions = self._object_positions()
            used, codes = compress(self.values[positions].astype(np.uint32), len(self.objects))
            numbers = numbers.copy()
            numbers[positions] = np.array([_as_number(self.objects[i]) for i in paced(used.tolist())]).take(codes)
            self.refuse((self.value_types == OBJECT) & np.isnan(numbers), reason)
        return numbers

    def vectors(self, length: int, reason: str) -> Floats:
        """The values as rows of a matrix, refusing all that are not `length` numbers."""
        if self.values.ndim == 2 and self.values.shape[1] == length:
            return np.asarray(self.values, np.float64)
        if self.values.ndim == 2 or not self.objects:
            self.refuse(True, reason)
            return np.zeros((len(self), length))
        rows = np.zeros((len(self), length))
        fits = np.zeros(len(self), bool)
        for i in paced(self._object_positions().tolist(), every=256):
            item = self.objects[int(self.values[i])]
            if is_vector(item) and len(item) == length:
                rows[i] = item
                fits[i] = True
        self.refuse(~fits, reason)
        return rows

    def _object_positions(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.broadcast_to(self.value_types == OBJECT, len(self)))


def _as_number(item: Any) -> float:
    return float(item) if type(item) is int else np.nan


def is_vector(item: Any) -> bool:
    return type(item) is list and all(type(number) in (float, int, bool) for number in item)


@kernel
def _count_outside(column: Floats, low: float, high: float, whole: bool) -> int:
    outside = 0
    for i in range(column.size):
        value = column[i]
        # Without branches, the loop compiles to vector instructions.
        outside += not ((value >= low) & (value <= high) & ((not whole) | (value == np.floor(value))))
    return outside


class Encoded(NamedTuple):
    """Observations in the form that a statistic takes."""

    values: NDArray[Any]  # For a model with labels, indices into `labels`.
    sizes: Floats = ABSENT  # Trials, exposures or repeats.
    labels: list[str] | None = None
    sources: NDArray[np.intp] | None = None  # The observation behind each row, where one gives several.

    def take(self, chosen: NDArray[np.intp]) -> "Encoded":
        return Encoded(self.values[chosen], self.sizes[chosen] if self.sizes.size else ABSENT, self.labels)
