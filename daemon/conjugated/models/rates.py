"""The base of the models of a rate (Gelman et al., Bayesian Data Analysis, section 2.6).

Counts over exposures and durations between events have the same likelihood, and so the same conjugate prior:

    likelihood = rate ** events × exp(-rate × exposure)
    rate ~ Gamma(shape, rate)
"""

from typing import Any, ClassVar

import numpy as np
from scipy.special import xlogy

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.messages import Settings

from ..distributions import likelihoods
from ..distributions.parameters import NonNegative, Params, parse
from ..distributions.scalar import Gamma
from ..distributions.undefined import IMPROPER_PRIOR, NO_DATA, ON_BOUNDARY, Estimates, Real, unless
from ..statistics.events import Events
from .base import Model
from .hierarchies import Population, Rates

NO_TIME = "every duration so far is zero"


class Prior(Params):
    shape: NonNegative
    rate: NonNegative


class Point(Params):
    rate: NonNegative


def _if_exposed(data: Events, estimate: Real) -> Real:
    """An estimate that divides by the exposure."""
    estimate = unless(data.exposure == 0, NO_TIME, estimate)
    return unless(data.events + data.exposure == 0, NO_DATA, estimate)


class RateModel(Model[Events, Gamma]):
    family = "gamma"
    parameter = "rate"
    vectorised = True
    jeffreys_shape: ClassVar[float]  # The default prior is Jeffreys's, whose rate is 0.

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        prior = self.parse_prior(Prior, {"shape": self.jeffreys_shape, "rate": 0})
        self.prior = Gamma(np.float64(prior.shape), np.float64(prior.rate))

    def mle(self, data: Events) -> Estimates:
        return {"rate": _if_exposed(data, data.events / data.exposure)}

    def standard_error(self, data: Events) -> Estimates:
        error = unless(data.events == 0, ON_BOUNDARY, np.sqrt(data.events) / data.exposure)
        return {"rate": _if_exposed(data, error)}

    def log_likelihood(self, data: Events, params: dict[str, Any]) -> Real:
        rate = parse(params, Point, "params").rate
        return xlogy(data.events, rate) - rate * data.exposure + data.log_base

    def posterior(self, data: Events) -> Gamma:
        """The prior's shape counts as earlier events, and its rate as their exposure."""
        return Gamma(self.prior.shape + data.events, self.prior.rate + data.exposure)

    def improper(self, posterior: Gamma) -> Any:
        return (posterior.shape <= 0) | (posterior.rate <= 0)

    def log_evidence(self, data: Events) -> Real:
        """The ratio of the posterior's normalising constant to the prior's, times the likelihood's constant."""
        log_ratio = self.posterior(data).log_normaliser() - self.prior.log_normaliser()
        return unless(self.improper(self.prior), IMPROPER_PRIOR, log_ratio + data.log_base)

    def likelihood(self, data: Events) -> likelihoods.Likelihood:
        if not data.exposure:
            raise Refused(f"mcmc does not take {self.name} streams whose durations are all zero")
        return likelihoods.poisson("rate", data.events, data.exposure)

    def hierarchy(self, population: Population) -> Rates:
        return Rates(self.read(population.rows, ()))
