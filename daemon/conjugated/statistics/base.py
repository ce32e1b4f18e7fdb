"""What a sufficient statistic can do: take in values, merge, be scaled, and give a summary back.

A statistic lives in a *cell*, a row of doubles that starts with the count and the weight. A cell of
zeros is the summary of no data.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused

from ..compiled.kernels import Cells, Codes, Floats, Mask, Rows, kernel

COUNT, WEIGHT = 0, 1

# A subtraction may leave this share of a sum, which keeps about nine of its sixteen digits.
SMALLEST_REMAINDER = 1e-7
IMPOSSIBLE = "it cannot have been among the observations"


class Imprecise(Refused):
    """A retraction would leave mostly rounding."""

    def __init__(self) -> None:
        super().__init__("too few digits of the remaining statistics would be right")


class Field(NamedTuple):
    name: str
    power: float  # Scaling every weight by f scales this field by f ** power.
    shape: tuple[int, ...] = ()
    signed: bool = False
    optional: bool = False  # A refinement that a summary made elsewhere may leave out.


class Statistic(ABC):
    mergeable = True
    dimension = 1  # The numbers in one observation.
    nanoseconds = 4  # Roughly what folding one observation takes.

    def __init__(self, name: str, fields: Sequence[Field]) -> None:
        self.name = name
        self.fields = [Field("count", 0), Field("weight", 1), *fields]
        sizes = [int(np.prod(field.shape)) for field in self.fields]
        self.width = sum(sizes)
        self.columns = {
            field.name: slice(end - size, end)
            for field, size, end in zip(self.fields, sizes, np.cumsum(sizes).tolist(), strict=True)
        }
        self.powers = np.repeat([float(field.power) for field in self.fields], sizes)
        self._signed = np.repeat([field.signed for field in self.fields], sizes)

    @abstractmethod
    def fold(self, cells: Cells, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats) -> None:
        """Takes observation i into `cells[targets[codes[i]]]`. Sizes are trials or exposures."""

    @abstractmethod
    def merge(self, cells: Cells, targets: Codes, summaries: Rows) -> None:
        """Merges `summaries[i]` into `cells[targets[i]]`."""

    @abstractmethod
    def subtract(self, cell: Floats, summary: Floats, others: Floats) -> Floats:
        """The cell without the observations in a summary; refuses where that cannot be right.

        `others` holds the data that is always read together with the cell: the other panes of its window. Rounding
        that is small beside them does no harm.
        """

    def scale(self, cells: Cells, targets: Codes, factors: Floats) -> None:
        """Multiplies the weight of every observation in `cells[targets[i]]` by `factors[i]`."""
        _scale(cells, targets, factors, self.powers)

    def possible(self, cells: Rows) -> Mask:
        """Which cells from outside could have come from real observations."""
        cells = cells[:, : self.width]
        in_range = (np.abs(cells) <= 1e280) & (self._signed | (cells >= 0))
        count, weight = cells[:, COUNT], cells[:, WEIGHT]
        counted = (count == np.floor(count)) & ((count > 0) | ~cells.any(axis=1))
        return np.asarray(in_range.all(axis=1) & counted & (weight <= 1e70))


@kernel
def _scale(cells: Cells, targets: Codes, factors: Floats, powers: Floats) -> None:
    for i in range(targets.size):
        cell, factor = targets[i], factors[i]
        if factor == 1.0:
            continue
        # Near underflow, ratios such as the variance would lose their digits.
        faded = cells[cell, WEIGHT] * factor < 1e-200
        for column in range(WEIGHT, powers.size):
            if faded:
                cells[cell, column] = 0.0
            elif powers[column] == 1.0:
                cells[cell, column] *= factor
            elif powers[column] == 0.5:
                cells[cell, column] *= np.sqrt(factor)


def remaining_weight(cell: Floats, summary: Floats) -> tuple[float, float]:
    """The count and weight that a retraction leaves."""
    count, weight = cell[COUNT] - summary[COUNT], cell[WEIGHT] - summary[WEIGHT]
    rounding = 1e-9 * cell[WEIGHT]
    if count < 0 or weight < -rounding or (count == 0 and weight > rounding):
        raise Refused(IMPOSSIBLE)
    if count > 0 and weight < SMALLEST_REMAINDER * cell[WEIGHT] and not _whole(cell[WEIGHT], weight):
        raise Imprecise
    return count, weight if count else 0.0


def _whole(*numbers: float) -> bool:
    return all(number == round(number) and abs(number) < 2**53 for number in numbers)


class Sums(Statistic):
    """A statistic whose fields all add."""

    def merge(self, cells: Cells, targets: Codes, summaries: Rows) -> None:
        _add(cells, targets, summaries, self.width)

    def subtract(self, cell: Floats, summary: Floats, others: Floats) -> Floats:
        count, _ = remaining_weight(cell, summary)
        rest = cell - summary
        for field in self.fields:
            column = self.columns[field.name].start
            if field.signed:
                continue
            exact = _whole(cell[column], summary[column])
            # Sums of decayed or fractional weights carry rounding, which must not pass for data.
            if not exact and abs(rest[column]) <= 1e-12 * cell[column]:
                rest[column] = 0.0
            if rest[column] < 0 or (count == 0 and rest[column] > 1e-9 * cell[column]):
                raise Refused(IMPOSSIBLE)
            if not exact and 0 < rest[column] < SMALLEST_REMAINDER * cell[column] - others[column]:
                raise Imprecise
        if not count:
            rest[: self.width] = 0
        if not self.possible(rest[None])[0]:
            raise Refused(IMPOSSIBLE)
        return rest


@kernel
def _add(cells: Cells, targets: Codes, summaries: Rows, width: int) -> None:
    for i in range(targets.size):
        for column in range(width):
            cells[targets[i], column] += summaries[i, column]
