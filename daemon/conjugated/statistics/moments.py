"""Weight, mean and squared deviations of a stream of numbers, right to the last digits.

The mean and the squared deviations are each a high and a low double, so that neither stops moving
when a long stream meets a small batch. Merging follows Chan, Golub and LeVeque's pairwise update.
"""

from typing import NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused

from ..compiled.kernels import Accumulators, Codes, Floats, Mask, Rows, inlined, kernel, prefetch, two_sum
from ..distributions.scalar import LOG_2PI
from ..distributions.undefined import Real
from .base import COUNT, IMPOSSIBLE, SMALLEST_REMAINDER, WEIGHT, Field, Imprecise, Statistic, remaining_weight

MEAN, MEAN_LOW, SQUARES, SQUARES_LOW, RETRACTED = range(2, 7)
# Plain sums run over about this many values before they are merged with compensation.
BLOCK = 128


class Moments(NamedTuple):
    weight: Real
    mean: Real
    mean_low: Real
    squares: Real  # The weighted sum of squared deviations from the mean.

    @classmethod
    def read(cls, accumulators: Floats) -> "Moments":
        columns = accumulators.T
        return cls(columns[WEIGHT], columns[MEAN], columns[MEAN_LOW], columns[SQUARES])

    def gap(self, point: Real) -> Real:
        return (self.mean - point) + self.mean_low

    def normal_log_likelihood(self, mean: Real, variance: Real) -> Real:
        squares = self.squares + self.weight * self.gap(mean) ** 2
        return -(self.weight * (LOG_2PI + np.log(variance)) + squares / variance) / 2


class RunningMoments(Statistic):
    def __init__(self, name: str, signed: bool = True) -> None:
        fields = [
            Field("mean", 0, signed=signed),
            Field("mean_low", 0, signed=True, optional=True),
            Field("squares", 1),
            Field("squares_low", 1, signed=True, optional=True),
            # Squares taken back so far: their rounding stays behind, so they bound the error.
            Field("retracted", 1, optional=True),
        ]
        super().__init__(name, fields)

    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        _update(accumulators, targets, codes, values, weights)

    def merge(self, accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
        _merge_all(accumulators, targets, summaries)

    def possible(self, accumulators: Rows) -> Mask:
        lows_are_low = np.abs(accumulators[:, [MEAN_LOW, SQUARES_LOW]]) <= 1e-15 * np.abs(
            accumulators[:, [MEAN, SQUARES]]
        )
        return np.asarray(
            super().possible(accumulators) & (np.abs(accumulators[:, MEAN]) <= 1e100) & lows_are_low.all(axis=1)
        )

    def subtract(self, accumulator: Floats, summary: Floats, others: Floats) -> Floats:
        count, weight = remaining_weight(accumulator, summary)
        rest = accumulator.copy()
        rest[COUNT], rest[WEIGHT] = count, weight
        gap = Moments.read(accumulator).gap(summary[MEAN]) - summary[MEAN_LOW]
        if weight == 0:
            spread = np.sqrt((accumulator[SQUARES] + accumulator[RETRACTED]) / accumulator[WEIGHT])
            if accumulator[WEIGHT] > 0 and abs(gap) > 1e-8 * (abs(accumulator[MEAN]) + spread):
                raise Refused(IMPOSSIBLE)
            rest[WEIGHT:] = 0
            return rest
        taken = summary[SQUARES] + gap**2 * summary[WEIGHT] * accumulator[WEIGHT] / weight
        squares = (accumulator[SQUARES] - taken) + accumulator[SQUARES_LOW]
        rest[RETRACTED] += taken
        rest[MEAN], rest[MEAN_LOW] = two_sum.py_func(  # type: ignore[attr-defined]
            accumulator[MEAN], accumulator[MEAN_LOW] + gap * summary[WEIGHT] / weight
        )
        rounding = 1e-12 * rest[RETRACTED]
        if squares < -rounding or (count == 1 and squares > rounding):
            raise Refused(IMPOSSIBLE)
        is_negligible = others[SQUARES] > SMALLEST_REMAINDER * (rest[RETRACTED] + others[RETRACTED])
        if count == 1:  # One value has no spread, so only its mean's digits are at stake.
            mean_is_lost = abs(rest[MEAN]) < SMALLEST_REMAINDER * np.sqrt(rest[RETRACTED] / weight) and rest[MEAN] != 0
            if mean_is_lost and not is_negligible:
                raise Imprecise
            if abs(rest[MEAN]) < 1e-13 * np.sqrt(rest[RETRACTED] / weight):  # It was 0, and must match that later.
                rest[MEAN] = rest[MEAN_LOW] = 0.0
            squares = rest[RETRACTED] = 0.0
        elif squares < SMALLEST_REMAINDER * rest[RETRACTED]:
            if not is_negligible:
                raise Imprecise
            squares = squares if squares > rounding else 0.0
        rest[SQUARES], rest[SQUARES_LOW] = squares, 0.0
        if not self.possible(rest[None])[0]:
            raise Refused(IMPOSSIBLE)
        return rest


@inlined
def _merge(
    accumulators: Accumulators,
    accumulator: int,
    count: float,
    weight: float,
    mean: float,
    mean_low: float,
    squares: float,
) -> None:
    accumulators[accumulator, COUNT] += count
    if not weight > 0.0:
        return
    held = accumulators[accumulator, WEIGHT]
    total = held + weight
    gap = (mean - accumulators[accumulator, MEAN]) + (mean_low - accumulators[accumulator, MEAN_LOW])
    if weight > held:  # The step is taken from the heavier side, where it is small.
        share = held / total
        high, low = two_sum(mean, mean_low - gap * share)
        squares += gap * gap * (share * weight)
    else:
        share = weight / total
        high, low = two_sum(accumulators[accumulator, MEAN], accumulators[accumulator, MEAN_LOW] + gap * share)
        squares += gap * gap * (share * held)
    accumulators[accumulator, WEIGHT], accumulators[accumulator, MEAN], accumulators[accumulator, MEAN_LOW] = (
        total,
        high,
        low,
    )
    high, low = two_sum(accumulators[accumulator, SQUARES], squares + accumulators[accumulator, SQUARES_LOW])
    accumulators[accumulator, SQUARES], accumulators[accumulator, SQUARES_LOW] = high, low


@kernel
def _merge_all(accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
    for i in range(targets.size):
        row = summaries[i]
        _merge(accumulators, targets[i], row[COUNT], row[WEIGHT], row[MEAN], row[MEAN_LOW], row[SQUARES])
        accumulators[targets[i], SQUARES_LOW] += row[SQUARES_LOW]
        accumulators[targets[i], RETRACTED] += row[RETRACTED]
        high, low = two_sum(accumulators[targets[i], SQUARES], accumulators[targets[i], SQUARES_LOW])
        accumulators[targets[i], SQUARES], accumulators[targets[i], SQUARES_LOW] = high, low


# A block is four doubles, so that a thousand streams' blocks fit the fastest cache.
SHIFT, ROOM, SUM, SUM_OF_SQUARES = np.arange(4, dtype=np.uint64)


@inlined
def _close_block(
    accumulators: Accumulators, accumulator: int, blocks: Accumulators, tallies: Accumulators, code: int, weighted: bool
) -> None:
    """Without weights, the tally is the room that the block started with."""
    count = tallies[code, COUNT] if weighted else tallies[code, COUNT] - blocks[code, ROOM]
    weight = tallies[code, WEIGHT] if weighted else count
    if count > 0.0:
        offset = blocks[code, SUM] / weight
        squares = max(blocks[code, SUM_OF_SQUARES] - blocks[code, SUM] * offset, 0.0)
        _merge(accumulators, accumulator, count, weight, blocks[code, SHIFT], offset, squares)


@kernel
def _update(accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, weights: Floats) -> None:
    """Sums deviations from the running mean in short blocks, which spares a division for each value.

    A block never outweighs the data behind its shift, so its sums cancel by at most one bit.
    """
    blocks, tallies, weighted = np.zeros((targets.size, 4)), np.zeros((targets.size, 2)), weights.size > 0
    flat = blocks.reshape(-1)
    for i in range(codes.size):
        code = codes[i]
        block, weight = np.uint64(code) * np.uint64(4), weights[i] if weighted else 1.0
        if weight < flat[block + ROOM]:
            deviation = values[i] - flat[block + SHIFT]
            flat[block + ROOM] -= weight
            flat[block + SUM] += weight * deviation
            flat[block + SUM_OF_SQUARES] += weight * deviation * deviation
            if weighted:
                tallies[code, COUNT] += 1.0
                tallies[code, WEIGHT] += weight
        else:
            if i + 8 < codes.size:
                prefetch(accumulators, targets[codes[i + 8]] * accumulators.shape[1])
            accumulator = targets[code]
            _close_block(accumulators, accumulator, blocks, tallies, code, weighted)
            _merge(accumulators, accumulator, 1.0, weight, values[i], 0.0, 0.0)
            room = min(accumulators[accumulator, WEIGHT], BLOCK * weight)
            room = room if weighted else np.floor(room)
            blocks[code, SHIFT], blocks[code, ROOM] = accumulators[accumulator, MEAN], room
            blocks[code, SUM] = blocks[code, SUM_OF_SQUARES] = 0.0
            tallies[code, COUNT], tallies[code, WEIGHT] = 0.0 if weighted else room, 0.0
    for index in range(targets.size):
        _close_block(accumulators, targets[index], blocks, tallies, index, weighted)
