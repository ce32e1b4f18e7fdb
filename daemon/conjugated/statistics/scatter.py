"""The weight, mean and scatter of a stream of vectors.

The scatter, which is the sum of products of deviations, is kept as a triangular factor R with R'R that sum. Forming
the sum itself would square the condition number. In all else this is `moments` with vectors for numbers.
"""

from typing import NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused

from ..compiled.kernels import (
    Accumulators,
    Codes,
    Floats,
    FloatsOut,
    Mask,
    Rows,
    inlined,
    kernel,
    python_two_sum,
    two_sum,
)
from ..compiled.triangular import rotate_in, triangular
from ..distributions.undefined import Real
from .base import COUNT, IMPOSSIBLE, SMALLEST_REMAINDER, WEIGHT, Field, Imprecise, MergeableStatistic, remaining_weight

MEAN = 2  # Then come mean_low and retracted, each as long as the mean, and then the packed factor.
_EPSILON = float(np.finfo(float).eps)


class Scatter(NamedTuple):
    size: Real  # The count.
    weight: Real
    mean: Floats
    mean_low: Floats  # What rounding took from the mean.
    factor: Rows

    def gap(self, point: Floats) -> Floats:
        """The mean less a point, with all its digits even when the two are close."""
        return (self.mean - point) + self.mean_low

    def covariance(self) -> Rows:
        return np.asarray(self.factor.T @ self.factor / self.weight)

    def rounding(self) -> Floats:
        """For each column of the factor, how much of it the rounding of values and rotations could explain."""
        of_values = np.abs(self.mean) * np.sqrt(self.weight)
        of_rotations = np.linalg.norm(self.factor, axis=0) * np.sqrt(self.size + 1)
        return np.asarray(8 * _EPSILON * (of_values + of_rotations))


class RunningScatter(MergeableStatistic):
    def __init__(self, name: str, dimension: int) -> None:
        vector = (dimension,)
        triangle = (dimension * (dimension + 1) // 2,)
        fields = [
            Field("mean", 0, vector, signed=True),
            Field("mean_low", 0, vector, signed=True, optional=True),
            Field("retracted", 1, vector, optional=True),  # Squares taken back so far, which bound the error.
            Field("factor", 0.5, triangle, signed=True),
            Field("factor_low", 0.5, triangle, signed=True, optional=True),
        ]
        super().__init__(name, fields)
        self.dimension = dimension
        self.nanoseconds = 20 * dimension + 3 * dimension * dimension
        self._upper = np.triu(np.ones((dimension, dimension), bool))

    def read(self, accumulators: Floats) -> Scatter:
        """Of one stream only."""
        factor = np.zeros(self._upper.shape)
        factor[self._upper] = accumulators[self.columns["factor"]]
        mean = accumulators[self.columns["mean"]]
        mean_low = accumulators[self.columns["mean_low"]]
        return Scatter(accumulators[COUNT], accumulators[WEIGHT], mean, mean_low, factor)

    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        _update(accumulators, targets, codes, values, weights, self.dimension)

    def merge(self, accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
        _merge(accumulators, targets, summaries, self.dimension)

    def possible(self, accumulators: Rows) -> Mask:
        possible = super().possible(accumulators)
        for name, largest in (("mean", 1e100), ("factor", 1e140)):
            high = np.abs(accumulators[:, self.columns[name]])
            low = np.abs(accumulators[:, self.columns[f"{name}_low"]])
            possible &= ((high <= largest) & (low <= 1e-15 * high)).all(axis=1)
        return possible

    def subtract(self, accumulator: Floats, summary: Floats, others: Floats) -> Floats:
        count, weight = remaining_weight(accumulator, summary)
        rest = accumulator.copy()
        rest[COUNT] = count
        rest[WEIGHT] = weight
        held = self.read(accumulator)
        leaving = self.read(summary)
        gap = held.gap(leaving.mean) - leaving.mean_low
        spread = np.linalg.norm(held.factor, axis=0)
        if weight == 0:  # All the weight leaves, so it must have had the same mean.
            root_weight = np.sqrt(held.weight)
            if (np.abs(gap) * root_weight > 1e-8 * (np.abs(held.mean) * root_weight + spread)).any():
                raise Refused(IMPOSSIBLE)
            rest[WEIGHT:] = 0
            return rest

        # The scatter loses that of the leaving data, and the part that came from the gap between the two means.
        rows = np.vstack([leaving.factor, gap * np.sqrt(leaving.weight * held.weight / weight)])
        retracted = accumulator[self.columns["retracted"]] + (rows**2).sum(axis=0)
        others_squares = (self.read(others).factor ** 2).sum(axis=0)
        is_negligible = others_squares >= SMALLEST_REMAINDER * (retracted + others[self.columns["retracted"]])
        units = np.where(spread > 0, spread, np.abs(held.mean) + 1e-300)
        factor = _downdate(held, rows, units, int(count), bool(others[COUNT] and is_negligible.all()))
        mean, mean_low = python_two_sum(held.mean, held.mean_low + gap * (leaving.weight / weight))

        squares = (factor**2).sum(axis=0)
        retracted_size = np.sqrt(retracted / weight)
        if count == 1:  # One vector has no spread, so only its mean's digits are at stake.
            is_lost = (np.abs(mean) < SMALLEST_REMAINDER * retracted_size) & (mean != 0)
        else:
            is_lost = squares < SMALLEST_REMAINDER * retracted
        if (is_lost & ~is_negligible).any():
            raise Imprecise

        # What is only rounding must not pass for data when the next vector is taken back.
        factor[:, squares < 1e-24 * retracted] = 0
        is_zero = np.abs(mean) < 1e-13 * retracted_size
        mean[is_zero] = mean_low[is_zero] = 0
        rest[self.columns["mean"]] = mean
        rest[self.columns["mean_low"]] = mean_low
        rest[self.columns["retracted"]] = retracted if count > 1 else 0
        rest[self.columns["factor"]] = factor[self._upper]
        rest[self.columns["factor_low"]] = 0
        return rest


def _downdate(held: Scatter, rows: Rows, units: Floats, count: int, may_lose_digits: bool) -> Rows:
    """The factor of the `count` vectors that remain without some rows.

    With rows = A·R, what is left of R'R is R'(I - A'A)R. So each eigenvalue of I - A'A is the share of the scatter
    that is left in one direction. The work is done in `units`, in which the columns are of like size.
    """
    _, singular_values, axes = np.linalg.svd(held.factor / units)
    rank = min(int((singular_values > 1e-13 * singular_values[0]).sum()), int(held.size) - 1)
    factor = singular_values[:rank, None] * axes[:rank]
    shares = (rows / units) @ axes[:rank].T / singular_values[:rank]
    left, directions = np.linalg.eigh(np.eye(rank) - shares.T @ shares)

    # n vectors spread in at most n - 1 directions. Those beyond are known to vanish, whatever rounding says.
    vanishing = max(rank - (count - 1), 0)
    is_outside = np.abs(shares @ factor - rows / units).max() > 1e-6
    if is_outside or (left < -1e-6).any() or (left[:vanishing] > 1e-6).any():
        raise Refused(IMPOSSIBLE)
    if (left[vanishing:] < SMALLEST_REMAINDER).any() and not may_lose_digits:
        raise Imprecise
    left[:vanishing] = 0
    left[left < 1e-12] = 0
    return triangular(np.sqrt(left)[:, None] * (directions.T @ factor) * units)


@inlined
def _add_point(accumulators: Accumulators, target: int, weight: float, row: FloatsOut, row_low: Floats) -> None:
    """Takes in some weight at the point `row + row_low`, and uses up `row`."""
    dimension = row.size
    held = accumulators[target, WEIGHT]
    total = held + weight
    accumulators[target, WEIGHT] = total
    share = min(held, weight) / total
    stretch = np.sqrt(share * max(held, weight))
    for i in range(dimension):
        mean = accumulators[target, MEAN + i]
        mean_low = accumulators[target, MEAN + dimension + i]
        gap = (row[i] - mean) + (row_low[i] - mean_low)
        if weight > held:  # The step is taken from the heavier side, where it is small.
            mean, mean_low = two_sum(row[i], row_low[i] - gap * share)
        else:
            mean, mean_low = two_sum(mean, mean_low + gap * share)
        accumulators[target, MEAN + i] = mean
        accumulators[target, MEAN + dimension + i] = mean_low
        row[i] = gap * stretch
    rotate_in(accumulators, target, MEAN + 3 * dimension, row)


@kernel
def _update(
    accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, weights: Floats, dimension: int
) -> None:
    row = np.empty(dimension)
    zeros = np.zeros(dimension)
    for i in range(codes.size):
        target = targets[codes[i]]
        weight = weights[i] if weights.size else 1.0
        accumulators[target, COUNT] += 1.0
        if weight > 0.0:
            for j in range(dimension):
                row[j] = values[i * dimension + j]
            _add_point(accumulators, target, weight, row, zeros)


@kernel
def _merge(accumulators: Accumulators, targets: Codes, summaries: Rows, dimension: int) -> None:
    """Rotates in each row of a summary's factor, and then adds all its weight at its mean."""
    row = np.empty(dimension)
    row_low = np.empty(dimension)
    retracted = MEAN + 2 * dimension
    factor = MEAN + 3 * dimension
    for i in range(targets.size):
        target = targets[i]
        accumulators[target, COUNT] += summaries[i, COUNT]
        if not summaries[i, WEIGHT] > 0.0:
            continue
        column = factor
        for first in range(dimension):
            for j in range(dimension):
                row[j] = summaries[i, column + j - first] if j >= first else 0.0
            column += dimension - first
            rotate_in(accumulators, target, factor, row)
        for j in range(dimension):
            row[j] = summaries[i, MEAN + j]
            row_low[j] = summaries[i, MEAN + dimension + j]
            accumulators[target, retracted + j] += summaries[i, retracted + j]
        _add_point(accumulators, target, summaries[i, WEIGHT], row, row_low)
