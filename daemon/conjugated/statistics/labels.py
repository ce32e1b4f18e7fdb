"""The count and the weight of each label."""

from ..compiled.kernels import Accumulators, Codes, Floats, kernel, prefetch
from .base import COUNT, WEIGHT, Sums

_LOOKAHEAD = 16


class LabelSums(Sums):
    """Storage gives each label of a stream its own accumulator, so there are no values. Sizes are repeats."""

    by_label = True

    def __init__(self) -> None:
        super().__init__("labels", [])

    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        _update(accumulators, targets, codes, sizes, weights)


@kernel
def _update(accumulators: Accumulators, targets: Codes, codes: Codes, sizes: Floats, weights: Floats) -> None:
    for i in range(codes.size):
        if i + _LOOKAHEAD < codes.size:  # Labels are scattered over memory, so the cache misses are started early.
            prefetch(accumulators, targets[codes[i + _LOOKAHEAD]] * accumulators.shape[1])
        target = targets[codes[i]]
        repeats = sizes[i] if sizes.size else 1.0
        accumulators[target, COUNT] += repeats
        accumulators[target, WEIGHT] += repeats * weights[i] if weights.size else repeats
