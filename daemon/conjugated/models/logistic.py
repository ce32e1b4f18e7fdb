"""Online logistic regression.

    observation ~ Bernoulli(sigmoid(features · coefficients))
    coefficients ~ Normal(mean, covariance)

There is no conjugate prior and no sufficient statistic. The stream's state is a filter that holds a Gaussian
approximation of the posterior itself, so here the data and the posterior are one thing.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Floats, Rows
from ..distributions.base import Marginal
from ..distributions.discrete import Tabulated
from ..distributions.parameters import Matrix, Params, Vector, matrix_root, vector
from ..distributions.scalar import Normal
from ..distributions.undefined import NO_DATA, Estimates, Real, all_unless
from ..observations.columns import Encoded, Observations
from ..observations.features import Design
from ..statistics.base import COUNT, ORDER_DEPENDENT
from ..statistics.logistic_filter import LogisticFilter, tilt
from .base import Given, Model

UNDETERMINED = "the data alone does not determine every coefficient"


class Prior(Params):
    mean: Vector
    covariance: Matrix


class Gaussian(NamedTuple):
    mean: Floats
    spread: Rows  # S, with SS' the covariance.
    weight: Real = 0.0
    log_evidence: Real = 0.0

    def deviations(self) -> Floats:
        return np.asarray(np.linalg.norm(self.spread, axis=1))


class Logistic(Model[Gaussian, Gaussian]):
    name = "logistic"
    family = "multivariate_normal"
    takes = "true/false or 1/0"
    options = ("features", "intercept")
    extras = ("features",)
    discrete = True
    univariate = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.design = Design(settings)
        size = len(self.design.names)
        prior = self.parse_prior(Prior, {"mean": 0, "covariance": 100})
        root, definite = matrix_root(prior.covariance, size, "the prior's covariance")
        if not definite or root.max() > 1e10:
            raise Refused("logistic needs a prior whose covariance is positive definite, with variances up to 1e20")
        self.prior = Gaussian(vector(prior.mean, size, "the prior's mean"), root.T)
        self.statistic = LogisticFilter(self.prior.mean, self.prior.spread, self.design.intercept)

    def encode(self, observations: Observations) -> Encoded:
        outcomes = observations.numbers(self.wrong_value, booleans=True)
        observations.refuse_outside(outcomes, 0, 1, self.wrong_value, whole=True)
        rows = self.design.encode(observations, outcomes)
        # Beyond these, one update would leave no digit of the covariance.
        observations.refuse_outside(rows, -1e15, 1e15, "is logistic, so it takes features within ±1e15")
        if observations.weights is not None:
            observations.refuse_outside(observations.weights, 0, 1e12, "is logistic, so it takes weights up to 1e12")
        return Encoded(rows)

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Gaussian:
        if not accumulators[COUNT]:
            return self.prior
        state = self.statistic.read(accumulators)
        return Gaussian(state.mean, state.spread.reshape(state.mean.size, -1), state.weight, state.log_evidence)

    def _without_prior(self, data: Gaussian) -> tuple[Gaussian, bool]:
        """The approximate likelihood, which is the posterior divided by the prior, and whether that is guesswork.

        Dividing Gaussians subtracts their precisions. That is done in coordinates where the posterior's is the
        identity, so each eigenvalue of the difference is the data's share of the precision in one direction.
        """
        in_prior_units = np.linalg.solve(self.prior.spread, np.column_stack([data.spread, data.mean - self.prior.mean]))
        prior_root = in_prior_units[:, :-1]
        prior_pull = prior_root.T @ in_prior_units[:, -1]
        data_shares, directions = np.linalg.eigh(np.eye(data.mean.size) - prior_root.T @ prior_root)
        spread = data.spread @ directions / np.sqrt(data_shares)
        mean = data.mean + spread @ (directions.T @ prior_pull / np.sqrt(data_shares))
        # The prior gives over a tenth of the precision in some direction for separable data, for example.
        return Gaussian(mean, spread), bool(data_shares[0] < 0.9)

    def mle(self, data: Gaussian) -> Estimates:
        likelihood, is_guesswork = self._without_prior(data)
        reason = UNDETERMINED if data.weight else NO_DATA
        return all_unless(is_guesswork, reason, self.design.named(likelihood.mean))

    def standard_error(self, data: Gaussian) -> Estimates:
        likelihood, is_guesswork = self._without_prior(data)
        reason = UNDETERMINED if data.weight else NO_DATA
        return all_unless(is_guesswork, reason, self.design.named(likelihood.deviations()))

    def log_likelihood(self, data: Gaussian, params: dict[str, Any]) -> Real:
        raise Refused("logistic keeps no sufficient statistic, so it cannot give a likelihood")

    def posterior(self, data: Gaussian) -> Gaussian:
        return data

    def params(self, posterior: Gaussian) -> Estimates:
        return {"mean": posterior.mean, "covariance": posterior.spread @ posterior.spread.T}

    def mode(self, posterior: Gaussian) -> Estimates:
        return self.design.named(posterior.mean)

    def marginals(self, posterior: Gaussian) -> Mapping[str, Marginal]:
        return self.design.named(map(Normal, posterior.mean, posterior.deviations() ** 2))

    def leading(self, posterior: Gaussian) -> list[str]:
        return self.design.intercept_last()

    def draw(self, posterior: Gaussian, random: Generator, size: int) -> Estimates:
        noise = posterior.spread @ random.standard_normal((posterior.mean.size, size))
        return self.design.named(posterior.mean[:, None] + noise)

    def log_evidence(self, data: Gaussian) -> Real:
        """The sum of the log probabilities that the filter gave each observation before it saw it."""
        return data.log_evidence

    def predictive(self, posterior: Gaussian, given: Given) -> Tabulated:
        """The sigmoid, averaged over the normal distribution of the log odds."""
        features = self.design.columns(given.features)
        mean = float(features @ posterior.mean)
        variance = float(((features @ posterior.spread) ** 2).sum())
        log_failure, _, _ = tilt(-mean, variance, 1.0)
        log_success, _, _ = tilt(mean, variance, 1.0)
        return Tabulated(np.array([log_failure, log_success]))

    def notes(self, accumulators: Floats) -> list[str]:
        return [ORDER_DEPENDENT]
