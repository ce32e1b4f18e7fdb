"""Gamma-Exponential: the times between events that come at a steady rate.

    duration ~ Exponential(rate)
    rate ~ Gamma(shape, rate)

Each duration is one event over that much exposure, so the formulas are those of `rates`.
"""

from collections.abc import Sequence

import numpy as np

from ..compiled.kernels import Floats
from ..distributions.scalar import Gamma, Lomax
from ..observations.columns import Encoded, Observations
from ..statistics.events import Events
from ..statistics.moments import Moments, RunningMoments
from .base import Given
from .rates import RateModel


class Exponential(RateModel):
    name = "exponential"
    takes = "a duration, 0 or more"
    jeffreys_shape = 0
    statistic = RunningMoments("durations", signed=False)

    def encode(self, observations: Observations) -> Encoded:
        encoded = super().encode(observations)
        observations.refuse_outside(encoded.values, 0, np.inf, self.wrong_value)
        return encoded

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Events:
        durations = Moments.read(accumulators)
        return Events(events=durations.weight, exposure=durations.weight * durations.mean, log_base=0.0)

    def predictive(self, posterior: Gamma, given: Given) -> Lomax:
        return Lomax(posterior.shape, posterior.rate)
