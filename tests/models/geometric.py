"""Beta-geometric: how many tries fail before one succeeds.

    P(k failures) = mean ** k / (1 + mean) ** (k + 1)
    mean ~ BetaPrime(alpha, beta), which is to say that the chance of failure is Beta(alpha, beta)

This is the example for "Adding a model" in CONTRIBUTING.md. It is complete: copy it into `daemon/conjugated/models`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaincinv, betaln

from conjugated.distributions.base import Count, Scalar
from conjugated.distributions.parameters import Params, Positive
from conjugated.distributions.undefined import INFINITE_MEAN, NO_DATA, Estimates, Real, unless
from conjugated.models.base import Given, Model
from conjugated.observations.columns import Encoded, Observations
from conjugated.statistics.moments import Moments, RunningMoments
from conjugated_client.protocol.messages import Settings


@dataclass
class BetaPrime(Scalar):
    """The odds of a probability that is Beta(alpha, beta)."""

    alpha: Real
    beta: Real

    def cdf(self, x: Real) -> Real:
        return betainc(self.alpha, self.beta, 1 / (1 + 1 / np.maximum(x, 0)))

    def sf(self, x: Real) -> Real:
        return betainc(self.beta, self.alpha, 1 / (1 + np.maximum(x, 0)))

    def quantile(self, p: Real) -> Real:
        return betaincinv(self.alpha, self.beta, p) / betaincinv(self.beta, self.alpha, 1 - p)

    def expectation(self) -> Real:
        return unless(self.beta <= 1, INFINITE_MEAN, self.alpha / (self.beta - 1))

    def mode(self) -> Real:
        return np.maximum(self.alpha - 1, 0) / (self.beta + 1)


@dataclass
class BetaGeometric(Count):
    """A geometric count whose mean is BetaPrime(alpha, beta)."""

    alpha: Real
    beta: Real

    def cdf(self, x: Real) -> Real:
        return 1 - self.sf(x + 1)

    def sf(self, x: Real) -> Real:
        """The chance that the first x tries all fail."""
        return np.exp(betaln(self.alpha + x, self.beta) - betaln(self.alpha, self.beta))

    def log_density(self, x: Real) -> Real:
        return betaln(self.alpha + x, self.beta + 1) - betaln(self.alpha, self.beta)

    def expectation(self) -> Real:
        return BetaPrime(self.alpha, self.beta).expectation()


class Prior(Params):
    alpha: Positive
    beta: Positive


class Geometric(Model[Moments, BetaPrime]):
    name = "geometric"
    family = "beta_prime"
    takes = "a count of failures: a whole number, 0 or more"
    parameter = "mean"
    discrete = True
    vectorised = True
    statistic = RunningMoments("failures", signed=False)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        prior = self.parse_prior(Prior, {"alpha": 1, "beta": 1})
        self.prior = BetaPrime(np.float64(prior.alpha), np.float64(prior.beta))

    def encode(self, observations: Observations) -> Encoded:
        encoded = super().encode(observations)
        observations.refuse_outside(encoded.values, 0, 2.0**53, self.wrong_value, whole=True)
        return encoded

    def mle(self, data: Moments) -> Estimates:
        return {"mean": unless(data.weight == 0, NO_DATA, data.mean)}

    def posterior(self, data: Moments) -> BetaPrime:
        """Each observation is that many failures, and one success."""
        failures = data.weight * data.mean
        return BetaPrime(self.prior.alpha + failures, self.prior.beta + data.weight)

    def predictive(self, posterior: BetaPrime, given: Given) -> BetaGeometric:
        return BetaGeometric(posterior.alpha, posterior.beta)
