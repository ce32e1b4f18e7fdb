"""Gamma-Poisson: counts of events, each over some exposure such as a time, a length or a population.

    count ~ Poisson(rate × exposure)
    rate ~ Gamma(shape, rate)

The formulas for the rate are in `rates`.
"""

import math

from conjugated_client.protocol.limits import LARGEST_VALUE

from ..compiled.kernels import Floats
from ..distributions.discrete import NegativeBinomial
from ..distributions.scalar import Gamma
from ..observations.columns import Encoded, Observations
from ..statistics.base import COUNT, WEIGHT
from ..statistics.events import EVENTS, EXPOSURE, SQUARES, EventSums
from .base import Given
from .rates import RateModel


class Poisson(RateModel):
    name = "poisson"
    takes = "a count: a whole number, 0 or more"
    extras = ("exposure",)
    discrete = True
    jeffreys_shape = 0.5
    statistic = EventSums()

    def encode(self, observations: Observations) -> Encoded:
        counts = super().encode(observations).values
        observations.refuse_outside(counts, 0, 2.0**53, self.wrong_value, whole=True)
        exposure = observations.exposure
        if exposure is None:
            return Encoded(counts)
        reason = f"takes an exposure from {1 / LARGEST_VALUE:g} to {LARGEST_VALUE:g}"
        observations.refuse_outside(exposure, 1 / LARGEST_VALUE, LARGEST_VALUE, reason)
        return Encoded(counts, exposure)

    def predictive(self, posterior: Gamma, given: Given) -> NegativeBinomial:
        return NegativeBinomial(posterior.shape, given.exposure / posterior.rate)

    def notes(self, accumulators: Floats) -> list[str]:
        """Warns once Pearson's dispersion, which is 1 for Poisson counts, is far above that and beyond chance."""
        events = accumulators[EVENTS]
        weight = accumulators[WEIGHT]
        sample_size = min(accumulators[COUNT], weight)
        if sample_size < 20 or events < 20:
            return []
        chi_squared = accumulators[SQUARES] * accumulators[EXPOSURE] / events - events
        dispersion = chi_squared / weight
        standard_error = math.sqrt((2 + weight / events) / sample_size)
        rounding = 1e-9 * events / weight
        if dispersion < max(1.5, 1 + 5 * standard_error, rounding):
            return []
        return [
            f"the model does not fit: the counts vary {dispersion:.3g} times as much as Poisson counts, "
            f"so the intervals are about {math.sqrt(dispersion):.2g} times too narrow"
        ]
