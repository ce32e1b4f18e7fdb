"""The weights of successes and of failures."""

from typing import NamedTuple

import numpy as np

from ..compiled.kernels import Accumulators, Codes, Floats, Mask, Rows, kernel
from ..distributions.undefined import Real
from .base import COUNT, WEIGHT, Field, Sums

SUCCESSES, FAILURES = 2, 3


class Outcomes(NamedTuple):
    successes: Real
    failures: Real


class OutcomeSums(Sums):
    """Takes values that are successes, with their trials as the sizes. Each trial counts as an observation."""

    def __init__(self) -> None:
        super().__init__("outcomes", [Field("successes", 1), Field("failures", 1)])

    def read(self, accumulators: Floats) -> Outcomes:
        return Outcomes(accumulators.T[SUCCESSES], accumulators.T[FAILURES])

    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        _update(accumulators, targets, codes, values, sizes, weights)

    def possible(self, accumulators: Rows) -> Mask:
        outcomes = self.read(accumulators)
        adds_up = np.isclose(outcomes.successes + outcomes.failures, accumulators[:, WEIGHT], rtol=1e-6, atol=0)
        return np.asarray(super().possible(accumulators) & adds_up)


@kernel
def _update(
    accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
) -> None:
    for i in range(codes.size):
        target = targets[codes[i]]
        successes = values[i]
        trials = sizes[i] if sizes.size else 1.0
        weight = weights[i] if weights.size else 1.0
        accumulators[target, COUNT] += trials
        accumulators[target, WEIGHT] += weight * trials
        accumulators[target, SUCCESSES] += weight * successes
        accumulators[target, FAILURES] += weight * (trials - successes)
