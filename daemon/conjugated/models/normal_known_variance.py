"""Normal-Normal: numbers with a known variance, and a normal prior on their mean."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Floats
from ..distributions.scalar import LOG_2PI, Normal
from ..distributions.undefined import IMPROPER, IMPROPER_PRIOR, NO_DATA, Estimates, Real, blend, unless
from ..statistics.moments import Moments, RunningMoments
from .base import Given, Location, Model, Params, Positive, parse


class Prior(Params):
    mean: Location
    variance: Positive | None  # None is the flat prior.


class Point(Params):
    mean: Location


class Belief(NamedTuple):
    """A normal distribution for the mean, worth as much as `weight` observations."""

    mean: Real
    weight: Real


class NormalKnownVariance(Model[Moments, Belief]):
    name = "normal_known_variance"
    family = "normal"
    takes = "a number"
    parameter = "mean"
    options = ("variance", "min", "max")
    statistic = RunningMoments("moments")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.variance is None or not 0 < settings.variance <= 1e280:
            raise Refused(f"{self.name} needs variance=, a positive number; got {settings.variance}")
        self.variance = np.float64(settings.variance)
        prior = self.parse_prior(Prior, {"mean": 0, "variance": None})
        self.prior = Belief(np.float64(prior.mean), self.variance / (prior.variance or np.inf))

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Moments:
        return Moments.read(accumulators)

    def mle(self, data: Moments) -> Estimates:
        return {"mean": unless(data.weight == 0, NO_DATA, data.mean)}

    def standard_error(self, data: Moments) -> Estimates:
        return {"mean": unless(data.weight == 0, NO_DATA, np.sqrt(self.variance / data.weight))}

    def log_likelihood(self, data: Moments, params: dict[str, Any]) -> Real:
        return data.normal_log_likelihood(parse(params, Point, "params").mean, self.variance)

    def posterior(self, data: Moments) -> Belief:
        """Precisions add, and the mean is the precision-weighted average."""
        prior = self.prior
        return Belief(blend(prior.mean, prior.weight, data.mean, data.weight), prior.weight + data.weight)

    def params(self, posterior: Belief) -> Estimates:
        variance = unless(self.improper(posterior), IMPROPER, self.variance / posterior.weight)
        return {"mean": posterior.mean, "variance": variance}

    def improper(self, posterior: Belief) -> Any:
        return posterior.weight == 0

    def mode(self, posterior: Belief) -> Estimates:
        return {"mean": posterior.mean}

    def marginals(self, posterior: Belief) -> dict[str, Normal]:
        return {"mean": Normal(posterior.mean, self.variance / posterior.weight)}

    def log_evidence(self, data: Moments) -> Real:
        prior = self.prior
        shrinkage = prior.weight / (prior.weight + data.weight)
        squares = data.squares + shrinkage * data.weight * data.gap(prior.mean) ** 2
        twice = np.log(shrinkage) - data.weight * (LOG_2PI + np.log(self.variance)) - squares / self.variance
        return unless(self.improper(prior), IMPROPER_PRIOR, twice / 2)

    def predictive(self, posterior: Belief, given: Given) -> Normal:
        return Normal(posterior.mean, self.variance * (1 + 1 / posterior.weight))
