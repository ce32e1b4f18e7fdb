"""Weight, mean and scatter of a stream of vectors. The scatter is kept as a triangular factor R, with R'R the
sum of products of deviations: forming that sum would square the condition number. Rows enter by Givens rotations.
"""

from typing import NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused

from ..compiled.kernels import Accumulators, Codes, Floats, FloatsOut, Mask, Rows, inlined, kernel, two_sum
from ..distributions.undefined import Real
from .base import COUNT, IMPOSSIBLE, SMALLEST_REMAINDER, WEIGHT, Field, Imprecise, Statistic, remaining_weight

MEAN = 2  # Then mean_low and retracted, each of the dimension's length, and factor and factor_low row by row.
_EPSILON = float(np.finfo(float).eps)


class Scatter(NamedTuple):
    size: Real  # The count.
    weight: Real
    mean: Floats
    mean_low: Floats
    factor: Rows

    def gap(self, point: Floats) -> Floats:
        return (self.mean - point) + self.mean_low

    def rounding(self) -> Floats:
        """For each column of the factor, how much of it the rounding of values and rotations could explain."""
        spread = np.linalg.norm(self.factor, axis=0)
        return np.asarray(8 * _EPSILON * (np.abs(self.mean) * np.sqrt(self.weight) + spread * np.sqrt(self.size + 1)))


def singular(factor: Rows, rounding: Floats) -> bool:
    """Whether some combination of the columns vanishes, as far as rounding lets one tell."""
    scaled = factor / rounding
    return not (np.isfinite(scaled).all() and np.linalg.svd(scaled, compute_uv=False).min(initial=np.inf) > 1)


def triangular(*blocks: Rows) -> Rows:
    """The R of the stacked rows' QR. Rotations, unlike reflections, do not mind rows of very different sizes."""
    rows = np.vstack(blocks).astype(float, order="C")
    dimension = rows.shape[1]
    packed, factor = np.zeros((1, dimension * (dimension + 1))), np.zeros((dimension, dimension))
    _rotate_rows(packed, rows)
    factor[np.triu(np.ones(factor.shape, bool))] = packed[0, : packed.size // 2]
    return factor


class RunningScatter(Statistic):
    def __init__(self, name: str, dimension: int) -> None:
        vector, triangle = (dimension,), (dimension * (dimension + 1) // 2,)
        fields = [
            Field("mean", 0, vector, signed=True),
            Field("mean_low", 0, vector, signed=True, optional=True),
            Field("retracted", 1, vector, optional=True),  # Squares taken back so far, which bound the error.
            Field("factor", 0.5, triangle, signed=True),
            Field("factor_low", 0.5, triangle, signed=True, optional=True),
        ]
        super().__init__(name, fields)
        self.dimension, self._upper = dimension, np.triu(np.ones((dimension, dimension), bool))
        self.nanoseconds = 20 * dimension + 3 * dimension * dimension

    def read(self, accumulator: Floats) -> Scatter:
        factor, columns = np.zeros(self._upper.shape), self.columns
        factor[self._upper] = accumulator[columns["factor"]]
        return Scatter(
            accumulator[COUNT],
            accumulator[WEIGHT],
            accumulator[columns["mean"]],
            accumulator[columns["mean_low"]],
            factor,
        )

    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        _update(accumulators, targets, codes, values, weights, self.dimension)

    def merge(self, accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
        _merge(accumulators, targets, summaries, self.dimension)

    def possible(self, accumulators: Rows) -> Mask:
        possible = super().possible(accumulators)
        for name, largest in (("mean", 1e100), ("factor", 1e140)):
            high, low = (
                np.abs(accumulators[:, self.columns[name]]),
                np.abs(accumulators[:, self.columns[f"{name}_low"]]),
            )
            possible &= ((high <= largest) & (low <= 1e-15 * high)).all(axis=1)
        return possible

    def subtract(self, accumulator: Floats, summary: Floats, others: Floats) -> Floats:
        rest, held, leaving = accumulator.copy(), self.read(accumulator), self.read(summary)
        rest[COUNT], rest[WEIGHT] = _, weight = remaining_weight(accumulator, summary)
        gap, spread = held.gap(leaving.mean) - leaving.mean_low, np.linalg.norm(held.factor, axis=0)
        if weight == 0:
            if (np.abs(gap) * np.sqrt(held.weight) > 1e-8 * (np.abs(held.mean) * np.sqrt(held.weight) + spread)).any():
                raise Refused(IMPOSSIBLE)
            rest[WEIGHT:] = 0
            return rest
        rows = np.vstack([leaving.factor, gap * np.sqrt(leaving.weight * held.weight / weight)])
        retracted = rest[self.columns["retracted"]]  # A view.
        retracted += (rows**2).sum(axis=0)
        beside = (self.read(others).factor ** 2).sum(axis=0)
        is_negligible = beside >= SMALLEST_REMAINDER * (retracted + others[self.columns["retracted"]])
        units = np.where(spread > 0, spread, np.abs(held.mean) + 1e-300)
        factor = _downdate(held, rows, units, int(rest[COUNT]), bool(others[COUNT] and is_negligible.all()))
        squares, reach = (factor**2).sum(axis=0), np.sqrt(retracted / weight)
        mean, mean_low = two_sum.py_func(held.mean, held.mean_low + gap * (leaving.weight / weight))  # type: ignore[attr-defined]
        if rest[COUNT] == 1:  # One vector has no spread, so only its mean's digits are at stake.
            is_lost = (np.abs(mean) < SMALLEST_REMAINDER * reach) & (mean != 0)
        else:
            is_lost = squares < SMALLEST_REMAINDER * retracted
        if (is_lost & ~is_negligible).any():
            raise Imprecise
        # What is only rounding must not pass for data when the next vector is taken back.
        factor[:, squares < 1e-24 * retracted] = 0
        is_zero = np.abs(mean) < 1e-13 * reach
        mean[is_zero] = mean_low[is_zero] = 0
        retracted *= rest[COUNT] > 1
        rest[self.columns["mean"]], rest[self.columns["mean_low"]] = mean, mean_low
        rest[self.columns["factor"]], rest[self.columns["factor_low"]] = factor[self._upper], 0
        return rest


def _downdate(held: Scatter, rows: Rows, units: Floats, count: int, may_lose_digits: bool) -> Rows:
    """The factor of `count` remaining vectors. With rows = A·R, what is left of R'R is R'(I - A'A)R.

    n vectors spread in at most n - 1 directions. Those beyond are known to vanish, whatever rounding says.
    """
    _, sizes, axes = np.linalg.svd(held.factor / units)
    rank = min(int((sizes > 1e-13 * sizes[0]).sum()), int(held.size) - 1)
    factor = sizes[:rank, None] * axes[:rank]
    shares = (rows / units) @ axes[:rank].T / sizes[:rank]
    left, directions = np.linalg.eigh(np.eye(rank) - shares.T @ shares)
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
def _rotate_in(accumulators: Accumulators, accumulator: int, start: int, row: FloatsOut) -> None:
    """Takes a row, which is used up, into the factor that begins at column `start`."""
    lows = row.size * (row.size + 1) // 2
    for i in range(row.size):
        diagonal = accumulators[accumulator, np.uint64(start)]
        length = np.sqrt(diagonal * diagonal + row[i] * row[i])
        if row[i] != 0.0 and length > 0.0:
            cosine, sine = diagonal / length, row[i] / length
            # A slight turn is added as a step, so that its rounding can be kept in the low double.
            kept, turned = (1.0, -sine * sine / (1 + cosine)) if cosine > 0.7 else (0.0, cosine)
            for j in range(i, row.size):
                high, low, item = np.uint64(start + j - i), np.uint64(start + j - i + lows), np.uint64(j)
                held = accumulators[accumulator, high]
                step = (turned * held + sine * row[item]) + cosine * accumulators[accumulator, low]
                accumulators[accumulator, high], accumulators[accumulator, low] = two_sum(kept * held, step)
                row[item] = cosine * row[item] - sine * held
        start += row.size - i


@inlined
def _join(accumulators: Accumulators, accumulator: int, weight: float, row: FloatsOut, low: Floats) -> None:
    """Takes in some weight at the point `row + low`, stepping from the heavier side as for one number."""
    dimension, held = row.size, accumulators[accumulator, WEIGHT]
    total = accumulators[accumulator, WEIGHT] = held + weight
    share = min(held, weight) / total
    stretch = np.sqrt(share * max(held, weight))
    for i in range(dimension):
        mean, mean_low = accumulators[accumulator, MEAN + i], accumulators[accumulator, MEAN + dimension + i]
        gap = (row[i] - mean) + (low[i] - mean_low)
        moved = two_sum(row[i], low[i] - gap * share) if weight > held else two_sum(mean, mean_low + gap * share)
        accumulators[accumulator, MEAN + i], accumulators[accumulator, MEAN + dimension + i] = moved
        row[i] = gap * stretch
    _rotate_in(accumulators, accumulator, MEAN + 3 * dimension, row)


@kernel
def _update(
    accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, weights: Floats, dimension: int
) -> None:
    row, low = np.empty(dimension), np.zeros(dimension)
    for i in range(codes.size):
        accumulator, weight = targets[codes[i]], weights[i] if weights.size else 1.0
        accumulators[accumulator, COUNT] += 1.0
        if weight > 0.0:
            for j in range(dimension):
                row[j] = values[i * dimension + j]
            _join(accumulators, accumulator, weight, row, low)


@kernel
def _merge(accumulators: Accumulators, targets: Codes, summaries: Rows, dimension: int) -> None:
    row, low, factor = np.empty(dimension), np.empty(dimension), MEAN + 3 * dimension
    for i in range(targets.size):
        accumulator, column = targets[i], factor
        accumulators[accumulator, COUNT] += summaries[i, COUNT]
        if not summaries[i, WEIGHT] > 0.0:
            continue
        for first in range(dimension):
            for j in range(dimension):
                row[j] = summaries[i, column + j - first] if j >= first else 0.0
            column += dimension - first
            _rotate_in(accumulators, accumulator, factor, row)
        for j in range(dimension):
            row[j], low[j] = summaries[i, MEAN + j], summaries[i, MEAN + dimension + j]
            accumulators[accumulator, MEAN + 2 * dimension + j] += summaries[i, MEAN + 2 * dimension + j]
        _join(accumulators, accumulator, summaries[i, WEIGHT], row, low)


@kernel
def _rotate_rows(packed: Accumulators, rows: Accumulators) -> None:
    for i in range(len(rows)):
        _rotate_in(packed, 0, 0, rows[i])
