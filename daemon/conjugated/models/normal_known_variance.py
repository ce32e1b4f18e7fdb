"""Normal-Normal: numbers with a known variance (Gelman et al., Bayesian Data Analysis, section 2.5).

    observation ~ Normal(mean, variance)
    mean ~ Normal(prior's mean, prior's variance)

The default prior is flat.
"""

from typing import Any, NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.messages import Settings

from ..distributions import likelihoods
from ..distributions.base import LOG_2PI
from ..distributions.parameters import Location, Params, Positive, parse
from ..distributions.scalar import Normal
from ..distributions.undefined import IMPROPER, IMPROPER_PRIOR, NO_DATA, Estimates, Real, unless, weighted_average
from ..statistics.moments import Moments, RunningMoments
from .base import Given, Model
from .hierarchies import KnownVariances, Population


class Prior(Params):
    mean: Location
    variance: Positive | None  # None is the flat prior.


class Point(Params):
    mean: Location


class Belief(NamedTuple):
    """A normal distribution for the mean, with the precision of `weight` observations. A weight of 0 is flat."""

    mean: Real
    weight: Real


class NormalKnownVariance(Model[Moments, Belief]):
    name = "normal_known_variance"
    family = "normal"
    takes = "a number"
    parameter = "mean"
    options = ("variance", "min", "max")
    vectorised = True
    statistic = RunningMoments("moments")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.variance is None or not 0 < settings.variance <= 1e280:
            raise Refused(f"{self.name} needs variance=, a positive number; got {settings.variance}")
        self.variance = np.float64(settings.variance)
        prior = self.parse_prior(Prior, {"mean": 0, "variance": None})
        prior_variance = np.inf if prior.variance is None else prior.variance
        self.prior = Belief(np.float64(prior.mean), self.variance / prior_variance)

    def mle(self, data: Moments) -> Estimates:
        return {"mean": unless(data.weight == 0, NO_DATA, data.mean)}

    def standard_error(self, data: Moments) -> Estimates:
        return {"mean": unless(data.weight == 0, NO_DATA, np.sqrt(self.variance / data.weight))}

    def log_likelihood(self, data: Moments, params: dict[str, Any]) -> Real:
        return data.normal_log_likelihood(parse(params, Point, "params").mean, self.variance)

    def posterior(self, data: Moments) -> Belief:
        """Precisions add, and the mean is the precision-weighted average."""
        prior = self.prior
        mean = weighted_average(prior.mean, prior.weight, data.mean, data.weight)
        return Belief(mean, prior.weight + data.weight)

    def params(self, posterior: Belief) -> Estimates:
        variance = unless(self.improper(posterior), IMPROPER, self.variance / posterior.weight)
        return {"mean": posterior.mean, "variance": variance}

    def improper(self, posterior: Belief) -> Any:
        return posterior.weight == 0

    def marginals(self, posterior: Belief) -> dict[str, Normal]:
        return {"mean": Normal(posterior.mean, self.variance / posterior.weight)}

    def log_evidence(self, data: Moments) -> Real:
        """A normal likelihood in which the gap between the two means counts only by the prior's share of the weight."""
        prior = self.prior
        prior_share = prior.weight / (prior.weight + data.weight)
        squares = data.squares + prior_share * data.weight * data.gap(prior.mean) ** 2
        twice = np.log(prior_share) - data.weight * (LOG_2PI + np.log(self.variance)) - squares / self.variance
        return unless(self.improper(prior), IMPROPER_PRIOR, twice / 2)

    def predictive(self, posterior: Belief, given: Given) -> Normal:
        """The observation's variance and the mean's add."""
        return Normal(posterior.mean, self.variance * (1 + 1 / posterior.weight))

    def likelihood(self, data: Moments) -> likelihoods.Likelihood:
        return likelihoods.gaussian("mean", data.mean, data.weight / self.variance)

    def hierarchy(self, population: Population) -> KnownVariances:
        """The streams' known variances may differ."""
        variances = [np.full(streams, settings.variance) for settings, streams in population.settings]
        return KnownVariances(Moments.read(population.rows), np.concatenate(variances))
