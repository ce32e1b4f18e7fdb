"""Beta-Bernoulli: successes and failures (Gelman et al., Bayesian Data Analysis, section 2.4).

    observation ~ Bernoulli(p)
    p ~ Beta(alpha, beta)

`k` successes in `n` trials stand for n single observations, so no formula has a binomial coefficient.
"""

from typing import Any

import numpy as np
from scipy.special import xlog1py, xlogy

from conjugated_client.protocol.errors import OverLimit
from conjugated_client.protocol.messages import Settings

from ..distributions import likelihoods
from ..distributions.discrete import Tabulated, beta_binomial
from ..distributions.parameters import NonNegative, Params, Probability, parse
from ..distributions.scalar import Beta
from ..distributions.undefined import IMPROPER_PRIOR, NO_DATA, ON_BOUNDARY, Estimates, Real, unless
from ..observations.columns import Encoded, Observations
from ..statistics.outcomes import Outcomes, OutcomeSums
from .base import Given, Model
from .hierarchies import Population, Shares

MOST_PREDICTED_TRIALS = 1_000_000


class Prior(Params):
    alpha: NonNegative
    beta: NonNegative


class Point(Params):
    p: Probability


class Bernoulli(Model[Outcomes, Beta]):
    name = "bernoulli"
    family = "beta"
    takes = "true/false or 1/0"
    parameter = "p"
    options = ()
    extras = ("trials",)
    discrete = True
    vectorised = True
    statistic = OutcomeSums()

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        prior = self.parse_prior(Prior, {"alpha": 1, "beta": 1})
        self.prior = Beta(np.float64(prior.alpha), np.float64(prior.beta))

    def encode(self, observations: Observations) -> Encoded:
        values = observations.numbers(self.wrong_value, booleans=True)
        trials = observations.trials
        if trials is None:
            observations.refuse_outside(values, 0, 1, self.wrong_value, whole=True)
            return Encoded(values)
        observations.refuse_outside(trials, 0, 2.0**53, "takes a whole number of trials, 0 or more", whole=True)
        observations.refuse_outside(values, 0, np.inf, "takes a whole number of successes, 0 or more", whole=True)
        observations.refuse(values > trials, "cannot have more successes than trials")
        return Encoded(values, trials)

    def mle(self, data: Outcomes) -> Estimates:
        trials = data.successes + data.failures
        return {"p": unless(trials == 0, NO_DATA, data.successes / trials)}

    def standard_error(self, data: Outcomes) -> Estimates:
        """sqrt(p (1 - p) / n), with 1 - p taken from the failures so that it keeps its digits."""
        trials = data.successes + data.failures
        error = np.sqrt(data.successes / trials * (data.failures / trials) / trials)
        error = unless(error == 0, ON_BOUNDARY, error)
        return {"p": unless(trials == 0, NO_DATA, error)}

    def log_likelihood(self, data: Outcomes, params: dict[str, Any]) -> Real:
        p = parse(params, Point, "params").p
        return xlogy(data.successes, p) + xlog1py(data.failures, -p)

    def posterior(self, data: Outcomes) -> Beta:
        """The prior's shapes count as earlier successes and failures."""
        return Beta(self.prior.alpha + data.successes, self.prior.beta + data.failures)

    def improper(self, posterior: Beta) -> Any:
        return (posterior.alpha <= 0) | (posterior.beta <= 0)

    def log_evidence(self, data: Outcomes) -> Real:
        """The ratio of the posterior's normalising constant to the prior's."""
        log_ratio = self.posterior(data).log_normaliser() - self.prior.log_normaliser()
        return unless(self.improper(self.prior), IMPROPER_PRIOR, log_ratio)

    def predictive(self, posterior: Beta, given: Given) -> Tabulated:
        if given.trials > MOST_PREDICTED_TRIALS:
            raise OverLimit(f"a prediction covers at most {MOST_PREDICTED_TRIALS} trials; got {given.trials:.0f}")
        return beta_binomial(given.trials, posterior.alpha, posterior.beta)

    def likelihood(self, data: Outcomes) -> likelihoods.Likelihood:
        return likelihoods.binomial("p", data.successes, data.failures)

    def hierarchy(self, population: Population) -> Shares:
        outcomes = self.statistic.read(population.rows)
        return Shares(np.array(outcomes).T, labels=None)
