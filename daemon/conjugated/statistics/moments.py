"""The weight, mean and squared deviations of a stream of numbers, right to the last digits.

The mean and the squared deviations are each a high and a low double, so that neither stops moving when a long
stream meets a small batch. Merging follows the pairwise update of Chan, Golub and LeVeque.
"""

from typing import NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused

from ..compiled.kernels import (
    Accumulators,
    Codes,
    Floats,
    Mask,
    Rows,
    inlined,
    kernel,
    prefetch,
    python_two_sum,
    two_sum,
)
from ..distributions.base import LOG_2PI
from ..distributions.undefined import Real
from .base import COUNT, IMPOSSIBLE, SMALLEST_REMAINDER, WEIGHT, Field, Imprecise, MergeableStatistic, remaining_weight

MEAN, MEAN_LOW, SQUARES, SQUARES_LOW, RETRACTED = range(2, 7)
# Plain sums run over about this many values before they are merged with compensation.
BLOCK = 128


class Moments(NamedTuple):
    weight: Real
    mean: Real
    mean_low: Real  # What rounding took from the mean.
    squares: Real  # The weighted sum of squared deviations from the mean.

    @classmethod
    def read(cls, accumulators: Floats) -> "Moments":
        columns = accumulators.T
        return cls(columns[WEIGHT], columns[MEAN], columns[MEAN_LOW], columns[SQUARES])

    def gap(self, point: Real) -> Real:
        """The mean less a point, with all its digits even when the two are close."""
        return (self.mean - point) + self.mean_low

    def normal_log_likelihood(self, mean: Real, variance: Real) -> Real:
        squares = self.squares + self.weight * self.gap(mean) ** 2
        return -(self.weight * (LOG_2PI + np.log(variance)) + squares / variance) / 2


class RunningMoments(MergeableStatistic):
    def __init__(self, name: str, signed: bool = True) -> None:
        """`signed` says whether the values can be negative."""
        fields = [
            Field("mean", 0, signed=signed),
            Field("mean_low", 0, signed=True, optional=True),
            Field("squares", 1),
            Field("squares_low", 1, signed=True, optional=True),
            # Squares taken back so far: their rounding stays behind, so they bound the error.
            Field("retracted", 1, optional=True),
        ]
        super().__init__(name, fields)

    def read(self, accumulators: Floats) -> Moments:
        return Moments.read(accumulators)

    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        _update(accumulators, targets, codes, values, weights)

    def merge(self, accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
        _merge_all(accumulators, targets, summaries)

    def possible(self, accumulators: Rows) -> Mask:
        highs = np.abs(accumulators[:, [MEAN, SQUARES]])
        lows = np.abs(accumulators[:, [MEAN_LOW, SQUARES_LOW]])
        lows_are_rounding = (lows <= 1e-15 * highs).all(axis=1)
        mean_is_in_range = np.abs(accumulators[:, MEAN]) <= 1e100
        return np.asarray(super().possible(accumulators) & mean_is_in_range & lows_are_rounding)

    def subtract(self, accumulator: Floats, summary: Floats, others: Floats) -> Floats:
        """The pairwise update, solved for one of its two parts."""
        count, weight = remaining_weight(accumulator, summary)
        rest = accumulator.copy()
        rest[COUNT] = count
        rest[WEIGHT] = weight
        gap = Moments.read(accumulator).gap(summary[MEAN]) - summary[MEAN_LOW]
        if weight == 0:  # All the weight leaves, so it must have had the same mean.
            spread = np.sqrt((accumulator[SQUARES] + accumulator[RETRACTED]) / accumulator[WEIGHT])
            if accumulator[WEIGHT] > 0 and abs(gap) > 1e-8 * (abs(accumulator[MEAN]) + spread):
                raise Refused(IMPOSSIBLE)
            rest[WEIGHT:] = 0
            return rest

        taken = summary[SQUARES] + gap**2 * summary[WEIGHT] * accumulator[WEIGHT] / weight
        squares = (accumulator[SQUARES] - taken) + accumulator[SQUARES_LOW]
        rest[RETRACTED] += taken
        step = accumulator[MEAN_LOW] + gap * summary[WEIGHT] / weight
        rest[MEAN], rest[MEAN_LOW] = python_two_sum(accumulator[MEAN], step)

        rounding = 1e-12 * rest[RETRACTED]
        if squares < -rounding or (count == 1 and squares > rounding):
            raise Refused(IMPOSSIBLE)
        is_negligible = others[SQUARES] > SMALLEST_REMAINDER * (rest[RETRACTED] + others[RETRACTED])
        if count == 1:  # One value has no spread, so only its mean's digits are at stake.
            retracted_size = np.sqrt(rest[RETRACTED] / weight)
            mean_is_lost = 0 < abs(rest[MEAN]) < SMALLEST_REMAINDER * retracted_size
            if mean_is_lost and not is_negligible:
                raise Imprecise
            if abs(rest[MEAN]) < 1e-13 * retracted_size:  # It was 0, and must match that later.
                rest[MEAN] = rest[MEAN_LOW] = 0.0
            squares = rest[RETRACTED] = 0.0
        elif squares < SMALLEST_REMAINDER * rest[RETRACTED]:
            if not is_negligible:
                raise Imprecise
            if squares <= rounding:
                squares = 0.0
        rest[SQUARES] = squares
        rest[SQUARES_LOW] = 0.0
        if not self.possible(rest[None])[0]:
            raise Refused(IMPOSSIBLE)
        return rest


@inlined
def _merge(
    accumulators: Accumulators, target: int, count: float, weight: float, mean: float, mean_low: float, squares: float
) -> None:
    """Merges the moments of some data into one accumulator."""
    accumulators[target, COUNT] += count
    if not weight > 0.0:
        return
    held = accumulators[target, WEIGHT]
    total = held + weight
    gap = (mean - accumulators[target, MEAN]) + (mean_low - accumulators[target, MEAN_LOW])
    if weight > held:  # The step is taken from the heavier side, where it is small.
        share = held / total
        high, low = two_sum(mean, mean_low - gap * share)
        squares += gap * gap * (share * weight)
    else:
        share = weight / total
        high, low = two_sum(accumulators[target, MEAN], accumulators[target, MEAN_LOW] + gap * share)
        squares += gap * gap * (share * held)
    accumulators[target, WEIGHT] = total
    accumulators[target, MEAN] = high
    accumulators[target, MEAN_LOW] = low
    high, low = two_sum(accumulators[target, SQUARES], squares + accumulators[target, SQUARES_LOW])
    accumulators[target, SQUARES] = high
    accumulators[target, SQUARES_LOW] = low


@kernel
def _merge_all(accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
    for i in range(targets.size):
        target = targets[i]
        row = summaries[i]
        _merge(accumulators, target, row[COUNT], row[WEIGHT], row[MEAN], row[MEAN_LOW], row[SQUARES])
        accumulators[target, RETRACTED] += row[RETRACTED]
        high, low = two_sum(accumulators[target, SQUARES], accumulators[target, SQUARES_LOW] + row[SQUARES_LOW])
        accumulators[target, SQUARES] = high
        accumulators[target, SQUARES_LOW] = low


# A block sums deviations from its SHIFT until it has taken in as much weight as it has ROOM for. It is only four
# doubles, so that a thousand streams' blocks fit the fastest cache.
SHIFT, ROOM, SUM, SUM_OF_SQUARES = np.arange(4, dtype=np.uint64)
_LOOKAHEAD = 8


@inlined
def _close_block(
    accumulators: Accumulators, target: int, blocks: Accumulators, tallies: Accumulators, code: int, weighted: bool
) -> None:
    """Merges a block into its accumulator."""
    if weighted:
        count = tallies[code, COUNT]
        weight = tallies[code, WEIGHT]
    else:  # The tally is then the room that the block started with, which spares counting each value.
        count = weight = tallies[code, COUNT] - blocks[code, ROOM]
    if count > 0.0:
        offset = blocks[code, SUM] / weight
        squares = max(blocks[code, SUM_OF_SQUARES] - blocks[code, SUM] * offset, 0.0)
        _merge(accumulators, target, count, weight, blocks[code, SHIFT], offset, squares)


@kernel
def _update(accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, weights: Floats) -> None:
    """Sums deviations from the running mean in short blocks, which spares a division for each value.

    A block never outweighs the data behind its shift, so its sums cancel by at most one bit.
    """
    blocks = np.zeros((targets.size, 4))
    tallies = np.zeros((targets.size, 2))  # The count and the weight in each block.
    weighted = weights.size > 0
    flat = blocks.reshape(-1)  # With unsigned indices into it, the common branch is a handful of instructions.
    for i in range(codes.size):
        code = codes[i]
        block = np.uint64(code) * np.uint64(4)
        weight = weights[i] if weighted else 1.0
        if weight < flat[block + ROOM]:
            deviation = values[i] - flat[block + SHIFT]
            flat[block + ROOM] -= weight
            flat[block + SUM] += weight * deviation
            flat[block + SUM_OF_SQUARES] += weight * deviation * deviation
            if weighted:
                tallies[code, COUNT] += 1.0
                tallies[code, WEIGHT] += weight
        else:  # The block is full: it and this value are merged, and another starts from the new mean.
            if i + _LOOKAHEAD < codes.size:
                prefetch(accumulators, targets[codes[i + _LOOKAHEAD]] * accumulators.shape[1])
            target = targets[code]
            _close_block(accumulators, target, blocks, tallies, code, weighted)
            _merge(accumulators, target, 1.0, weight, values[i], 0.0, 0.0)
            room = min(accumulators[target, WEIGHT], BLOCK * weight)
            if not weighted:
                room = np.floor(room)
            blocks[code, SHIFT] = accumulators[target, MEAN]
            blocks[code, ROOM] = room
            blocks[code, SUM] = blocks[code, SUM_OF_SQUARES] = 0.0
            tallies[code, COUNT] = 0.0 if weighted else room
            tallies[code, WEIGHT] = 0.0
    for index in range(targets.size):
        _close_block(accumulators, targets[index], blocks, tallies, index, weighted)
