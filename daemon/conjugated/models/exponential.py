"""Gamma-Exponential: the times between events that come at a steady rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..compiled.kernels import Floats
from ..distributions.scalar import Gamma, Scalar
from ..distributions.undefined import INFINITE_MEAN, Real, unless
from ..observations.columns import Encoded, Observations
from ..statistics.moments import Moments, RunningMoments
from .base import Given
from .rates import Events, RateModel


@dataclass(slots=True)
class Lomax(Scalar):
    shape: Real
    scale: Real

    def expectation(self) -> Real:
        return unless(self.shape <= 1, INFINITE_MEAN, self.scale / (self.shape - 1))

    def quantile(self, p: Real) -> Real:
        return self.scale * np.expm1(-np.log1p(-p) / self.shape)

    def cdf(self, x: Real) -> Real:
        return -np.expm1(-self.shape * np.log1p(x / self.scale))

    def sf(self, x: Real) -> Real:
        return np.exp(-self.shape * np.log1p(x / self.scale))

    def log_density(self, x: Real) -> Real:
        return np.log(self.shape / self.scale) - (self.shape + 1) * np.log1p(x / self.scale)


class Exponential(RateModel):
    name = "exponential"
    takes = "a duration, 0 or more"
    default_shape = 0
    statistic = RunningMoments("durations", signed=False)

    def encode(self, observations: Observations) -> Encoded:
        encoded = super().encode(observations)
        observations.refuse_outside(encoded.values, 0, np.inf, self.wrong_value)
        return encoded

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Events:
        durations = Moments.read(accumulators)
        return Events(durations.weight, durations.weight * durations.mean, 0.0)

    def predictive(self, posterior: Gamma, given: Given) -> Lomax:
        return Lomax(posterior.shape, posterior.rate)
