"""What a sufficient statistic can do: take in values, merge, be scaled, and give a summary back.

A statistic lives in a *accumulator*, a row of doubles that starts with the count and the weight. An accumulator of
zeros is the summary of no data.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused

from ..compiled.kernels import Accumulators, Codes, Floats, Mask, Rows, kernel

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
    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        """Takes observation i into `accumulators[targets[codes[i]]]`. Sizes are trials or exposures."""

    @abstractmethod
    def merge(self, accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
        """Merges `summaries[i]` into `accumulators[targets[i]]`."""

    @abstractmethod
    def subtract(self, accumulator: Floats, summary: Floats, others: Floats) -> Floats:
        """The accumulator without the observations in a summary; refuses where that cannot be right.

        `others` holds the data that is always read together with it: the other panes of its window. Rounding
        that is small beside them does no harm.
        """

    def scale(self, accumulators: Accumulators, targets: Codes, factors: Floats) -> None:
        """Multiplies the weight of every observation in `accumulators[targets[i]]` by `factors[i]`."""
        _scale(accumulators, targets, factors, self.powers)

    def possible(self, accumulators: Rows) -> Mask:
        """Which accumulators from outside could have come from real observations."""
        accumulators = accumulators[:, : self.width]
        in_range = (np.abs(accumulators) <= 1e280) & (self._signed | (accumulators >= 0))
        count, weight = accumulators[:, COUNT], accumulators[:, WEIGHT]
        counted = (count == np.floor(count)) & ((count > 0) | ~accumulators.any(axis=1))
        return np.asarray(in_range.all(axis=1) & counted & (weight <= 1e70))


@kernel
def _scale(accumulators: Accumulators, targets: Codes, factors: Floats, powers: Floats) -> None:
    for i in range(targets.size):
        accumulator, factor = targets[i], factors[i]
        if factor == 1.0:
            continue
        # Near underflow, ratios such as the variance would lose their digits.
        faded = accumulators[accumulator, WEIGHT] * factor < 1e-200
        for column in range(WEIGHT, powers.size):
            if faded:
                accumulators[accumulator, column] = 0.0
            elif powers[column] == 1.0:
                accumulators[accumulator, column] *= factor
            elif powers[column] == 0.5:
                accumulators[accumulator, column] *= np.sqrt(factor)


def remaining_weight(accumulator: Floats, summary: Floats) -> tuple[float, float]:
    """The count and weight that a retraction leaves."""
    count, weight = accumulator[COUNT] - summary[COUNT], accumulator[WEIGHT] - summary[WEIGHT]
    rounding = 1e-9 * accumulator[WEIGHT]
    if count < 0 or weight < -rounding or (count == 0 and weight > rounding):
        raise Refused(IMPOSSIBLE)
    if count > 0 and weight < SMALLEST_REMAINDER * accumulator[WEIGHT] and not _whole(accumulator[WEIGHT], weight):
        raise Imprecise
    return count, weight if count else 0.0


def _whole(*numbers: float) -> bool:
    return all(number == round(number) and abs(number) < 2**53 for number in numbers)


class Sums(Statistic):
    """A statistic whose fields all add."""

    def merge(self, accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
        _add(accumulators, targets, summaries, self.width)

    def subtract(self, accumulator: Floats, summary: Floats, others: Floats) -> Floats:
        count, _ = remaining_weight(accumulator, summary)
        rest = accumulator - summary
        for field in self.fields:
            column = self.columns[field.name].start
            if field.signed:
                continue
            exact = _whole(accumulator[column], summary[column])
            # Sums of decayed or fractional weights carry rounding, which must not pass for data.
            if not exact and abs(rest[column]) <= 1e-12 * accumulator[column]:
                rest[column] = 0.0
            if rest[column] < 0 or (count == 0 and rest[column] > 1e-9 * accumulator[column]):
                raise Refused(IMPOSSIBLE)
            if not exact and 0 < rest[column] < SMALLEST_REMAINDER * accumulator[column] - others[column]:
                raise Imprecise
        if not count:
            rest[: self.width] = 0
        if not self.possible(rest[None])[0]:
            raise Refused(IMPOSSIBLE)
        return rest


@kernel
def _add(accumulators: Accumulators, targets: Codes, summaries: Rows, width: int) -> None:
    for i in range(targets.size):
        for column in range(width):
            accumulators[targets[i], column] += summaries[i, column]
