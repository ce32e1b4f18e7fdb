"""The two kinds of state that a stream can keep in place of its data.

A `MergeableStatistic` is the same in whatever order its observations came. So it can be merged, scaled down and
subtracted, which is all that forgetting, totals, corrections and backups need. A `Filter` depends on the order and
the times of its observations, and can only take in the next one.

Either lives in an *accumulator*: a row of doubles that starts with the count and the weight, and goes on with the
statistic's fields. An accumulator of zeros stands for no data.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused

from ..compiled.kernels import Accumulators, Codes, Floats, Mask, Rows, kernel

COUNT, WEIGHT = 0, 1

# A subtraction may leave this share of a sum, which keeps about nine of its sixteen digits.
SMALLEST_REMAINDER = 1e-7
IMPOSSIBLE = "it cannot have been among the observations"
ORDER_DEPENDENT = "the answers are approximate, and depend on the order of the observations"


class Imprecise(Refused):
    """A retraction would leave mostly rounding."""

    def __init__(self) -> None:
        super().__init__("too few digits of the remaining statistics would be right")


class Field(NamedTuple):
    """One number or vector of a statistic. Its name is the key in summaries and exports."""

    name: str
    power: float  # Scaling every weight by f scales this field by f ** power, which is 0, 0.5 or 1.
    shape: tuple[int, ...] = ()
    signed: bool = False  # Whether it can be negative.
    optional: bool = False  # A refinement that a summary made elsewhere may leave out.


class Statistic(ABC):
    """The layout of an accumulator, and what storage may ask of it. Subclass one of its two kinds."""

    mergeable: ClassVar[bool]
    by_label: ClassVar[bool] = False  # Whether a stream has an accumulator for each label, in place of one in all.
    dimension = 1  # The numbers in one observation.
    nanoseconds = 4  # Roughly what one observation's update takes, by which long batches are cut into steps.

    def __init__(self, name: str, fields: Sequence[Field]) -> None:
        """Streams can exchange data only if their statistics have the same name."""
        self.name = name
        self.fields = [Field("count", 0), Field("weight", 1), *fields]
        sizes = [int(np.prod(field.shape)) for field in self.fields]
        self.columns: dict[str, slice] = {}
        self.width = 0
        for field, size in zip(self.fields, sizes, strict=True):
            self.columns[field.name] = slice(self.width, self.width + size)
            self.width += size
        self._powers = np.repeat([float(field.power) for field in self.fields], sizes)
        self._signed = np.repeat([field.signed for field in self.fields], sizes)

    def read(self, accumulators: Floats) -> Any:
        """The fields by name: numbers for one accumulator, and arrays for a matrix of them."""
        named = SimpleNamespace()
        for field in self.fields:
            columns = self.columns[field.name]
            setattr(named, field.name, accumulators.T[columns if field.shape else columns.start].T)
        return named

    @abstractmethod
    def observe(
        self,
        accumulators: Accumulators,
        targets: Codes,
        codes: Codes,
        values: Floats,
        sizes: Floats,
        weights: Floats,
        times: Any,
    ) -> None:
        """Takes in a batch, by handing `update` what its kind needs. `times` is one for all, or an array."""

    @abstractmethod
    def merge(self, accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
        """Merges `summaries[i]` into `accumulators[targets[i]]`."""

    @abstractmethod
    def subtract(self, accumulator: Floats, summary: Floats, others: Floats) -> Floats:
        """The accumulator without the observations in a summary. Refuses where that cannot be right.

        `others` holds the data that is always read together with it: the other panes of its window. Rounding
        that is small beside them does no harm.
        """

    def scale(self, accumulators: Accumulators, targets: Codes, factors: Floats) -> None:
        """Multiplies the weight of every observation in `accumulators[targets[i]]` by `factors[i]`."""
        _scale(accumulators, targets, factors, self._powers)

    def possible(self, accumulators: Rows) -> Mask:
        """Which accumulators from outside could have come from real observations."""
        accumulators = accumulators[:, : self.width]
        count = accumulators[:, COUNT]
        in_range = (np.abs(accumulators) <= 1e280) & (self._signed | (accumulators >= 0))
        is_empty = ~accumulators.any(axis=1)
        is_counted = (count == np.floor(count)) & ((count > 0) | is_empty)
        return np.asarray(in_range.all(axis=1) & is_counted & (accumulators[:, WEIGHT] <= 1e70))


class MergeableStatistic(Statistic):
    """A sufficient statistic. It never sees times, because forgetting reaches it as weights."""

    mergeable = True

    @abstractmethod
    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        """Takes observation i into `accumulators[targets[codes[i]]]`.

        Sizes are trials or exposures. An empty array of sizes or of weights means that each is 1.
        """

    def observe(
        self,
        accumulators: Accumulators,
        targets: Codes,
        codes: Codes,
        values: Floats,
        sizes: Floats,
        weights: Floats,
        times: Any,
    ) -> None:
        self.update(accumulators, targets, codes, values, sizes, weights)


class Filter(Statistic):
    """State that each observation moves on from where the last one left it.

    It starts from the prior, so its stream cannot be read under another. Nor can it forget, merge or retract.
    """

    mergeable = False

    @abstractmethod
    def update(
        self,
        accumulators: Accumulators,
        targets: Codes,
        codes: Codes,
        values: Floats,
        sizes: Floats,
        weights: Floats,
        times: Floats,
    ) -> None:
        """As `MergeableStatistic.update`, with each observation's time in Unix seconds.

        Observations come in their order of arrival. A filter decides for itself what to do with a late one.
        """

    def observe(
        self,
        accumulators: Accumulators,
        targets: Codes,
        codes: Codes,
        values: Floats,
        sizes: Floats,
        weights: Floats,
        times: Any,
    ) -> None:
        self.update(accumulators, targets, codes, values, sizes, weights, np.full(codes.size, times, float))

    def merge(self, accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
        raise Refused(ORDER_DEPENDENT)

    def subtract(self, accumulator: Floats, summary: Floats, others: Floats) -> Floats:
        raise Refused(ORDER_DEPENDENT)


@kernel
def _scale(accumulators: Accumulators, targets: Codes, factors: Floats, powers: Floats) -> None:
    for i in range(targets.size):
        target = targets[i]
        factor = factors[i]
        if factor == 1.0:
            continue
        # Near underflow, ratios such as the variance would lose their digits.
        has_faded = accumulators[target, WEIGHT] * factor < 1e-200
        for column in range(WEIGHT, powers.size):
            if has_faded:
                accumulators[target, column] = 0.0
            elif powers[column] == 1.0:
                accumulators[target, column] *= factor
            elif powers[column] == 0.5:
                accumulators[target, column] *= np.sqrt(factor)


def remaining_weight(accumulator: Floats, summary: Floats) -> tuple[float, float]:
    """The count and the weight that a retraction leaves."""
    count = accumulator[COUNT] - summary[COUNT]
    weight = accumulator[WEIGHT] - summary[WEIGHT]
    rounding = 1e-9 * accumulator[WEIGHT]
    if count < 0 or weight < -rounding or (count == 0 and weight > rounding):
        raise Refused(IMPOSSIBLE)
    if count == 0:
        return count, 0.0
    if weight < SMALLEST_REMAINDER * accumulator[WEIGHT] and not _are_whole(accumulator[WEIGHT], weight):
        raise Imprecise
    return count, weight


def _are_whole(*numbers: float) -> bool:
    """Whether these are integers that doubles add and subtract exactly."""
    return all(number == round(number) and abs(number) < 2**53 for number in numbers)


class Sums(MergeableStatistic):
    """A statistic whose fields are single numbers that all add. A subclass needs only `update`."""

    def merge(self, accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
        _add(accumulators, targets, summaries, self.width)

    def subtract(self, accumulator: Floats, summary: Floats, others: Floats) -> Floats:
        count, _ = remaining_weight(accumulator, summary)
        rest = accumulator - summary
        for field in self.fields:
            if field.signed:
                continue
            column = self.columns[field.name].start
            held = accumulator[column]
            is_exact = _are_whole(held, summary[column])
            # Sums of decayed or fractional weights carry rounding, which must not pass for data.
            if not is_exact and abs(rest[column]) <= 1e-12 * held:
                rest[column] = 0.0
            if rest[column] < 0 or (count == 0 and rest[column] > 1e-9 * held):
                raise Refused(IMPOSSIBLE)
            if not is_exact and 0 < rest[column] < SMALLEST_REMAINDER * held - others[column]:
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
