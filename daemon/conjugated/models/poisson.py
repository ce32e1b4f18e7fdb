"""Gamma-Poisson: counts of events, each over some exposure (a time, a length, a population)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaincc, betaln, gammaln, xlogy

from conjugated_client.protocol.limits import LARGEST_VALUE

from ..compiled.kernels import Accumulators, Codes, Floats, Mask, Rows, kernel
from ..distributions.scalar import Gamma, Scalar
from ..distributions.undefined import Real
from ..observations.columns import Encoded, Observations
from ..statistics.base import COUNT, WEIGHT, Field, Sums
from .base import Given
from .rates import Events, RateModel

EVENTS, EXPOSURE, LOG_BASE, SQUARES = range(2, 6)
_LOG_FACTORIALS = gammaln(np.arange(1 << 14) + 1.0)


class EventSums(Sums):
    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        _update(accumulators, targets, codes, values, sizes, weights, _LOG_FACTORIALS)

    def possible(self, accumulators: Rows) -> Mask:
        return np.asarray(
            super().possible(accumulators) & ((accumulators[:, EXPOSURE] > 0) | (accumulators[:, EVENTS] == 0))
        )


@kernel
def _update(
    accumulators: Accumulators,
    targets: Codes,
    codes: Codes,
    values: Floats,
    sizes: Floats,
    weights: Floats,
    log_factorials: Floats,
) -> None:
    for i in range(codes.size):
        accumulator, events = targets[codes[i]], values[i]
        weight = weights[i] if weights.size else 1.0
        log_base = -log_factorials[np.uint32(events)] if events < log_factorials.size else -math.lgamma(events + 1)
        exposure, rate = 1.0, events
        if sizes.size:
            exposure, rate = sizes[i], events / sizes[i]
            log_base += events * math.log(exposure)
        accumulators[accumulator, COUNT] += 1.0
        accumulators[accumulator, WEIGHT] += weight
        accumulators[accumulator, EVENTS] += weight * events
        accumulators[accumulator, EXPOSURE] += weight * exposure
        accumulators[accumulator, LOG_BASE] += weight * log_base
        accumulators[accumulator, SQUARES] += weight * events * rate


@dataclass(slots=True)
class NegativeBinomial(Scalar):
    shape: Real
    odds: Real  # The next exposure, over the posterior's rate.

    def expectation(self) -> Real:
        return self.shape * self.odds

    def quantile(self, p: Real) -> Real:
        low, high = -1.0, np.ceil(self.expectation() / (1 - p))  # Markov's inequality.
        while low < (middle := np.floor((low + high) / 2)) < high:
            low, high = (low, middle) if self.cdf(middle) >= p else (middle, high)
        return high

    def cdf(self, x: Real) -> Real:
        return betaincc(x + 1, self.shape, self.odds / (1 + self.odds))

    def sf(self, x: Real) -> Real:
        return betainc(x, self.shape, self.odds / (1 + self.odds)) if x else 1.0

    def log_density(self, x: Real) -> Real:
        log_ways = -betaln(x + 1, self.shape) - np.log(self.shape + x)
        return log_ways + xlogy(x, self.odds) - (self.shape + x) * np.log1p(self.odds)


class Poisson(RateModel):
    name = "poisson"
    takes = "a count: a whole number, 0 or more"
    extras = ("exposure",)
    discrete = True
    default_shape = 0.5
    statistic = EventSums(
        "events",
        [
            Field("events", 1),
            Field("exposure", 1),
            Field("log_base", 1, signed=True),
            Field("squares", 1, signed=True, optional=True),  # Of count² / exposure; only for the check of fit.
        ],
    )

    def encode(self, observations: Observations) -> Encoded:
        counts, exposure = super().encode(observations).values, observations.exposure
        observations.refuse_outside(counts, 0, 2.0**53, self.wrong_value, whole=True)
        if exposure is None:
            return Encoded(counts)
        reason = f"takes an exposure from {1 / LARGEST_VALUE:g} to {LARGEST_VALUE:g}"
        observations.refuse_outside(exposure, 1 / LARGEST_VALUE, LARGEST_VALUE, reason)
        return Encoded(counts, exposure)

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Events:
        return Events(*accumulators.T[EVENTS:SQUARES])

    def predictive(self, posterior: Gamma, given: Given) -> NegativeBinomial:
        return NegativeBinomial(posterior.shape, given.exposure / posterior.rate)

    def notes(self, accumulators: Floats) -> list[str]:
        """Pearson's dispersion, which is 1 for Poisson counts, once it is far above that and beyond chance."""
        events, size = accumulators[EVENTS], min(accumulators[COUNT], accumulators[WEIGHT])
        if size < 20 or events < 20:
            return []
        dispersion = (accumulators[SQUARES] * accumulators[EXPOSURE] / events - events) / accumulators[WEIGHT]
        chance = math.sqrt((2 + accumulators[WEIGHT] / events) / size)
        if dispersion < max(1.5, 1 + 5 * chance, 1e-9 * events / accumulators[WEIGHT]):  # The last bounds rounding.
            return []
        return [
            f"the model does not fit: the counts vary {dispersion:.3g} times as much as Poisson counts, "
            f"so the intervals are about {math.sqrt(dispersion):.2g} times too narrow"
        ]
