"""Numbers with unknown mean and variance (Gelman et al., Bayesian Data Analysis, section 3.3).

    observation ~ Normal(mean, variance)
    mean ~ Normal(prior's mean, variance / kappa)
    variance ~ InverseGamma(alpha, beta)

The default prior is 1 / variance, under which the mean's interval is Student's.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugated_client.protocol.messages import Settings

from ..distributions import likelihoods
from ..distributions.base import LOG_2PI, Marginal, Predictive
from ..distributions.joint import NormalInverseGamma
from ..distributions.parameters import Finite, Location, NonNegative, Params, Positive, parse
from ..distributions.undefined import (
    IMPROPER_PRIOR,
    NO_DATA,
    ON_BOUNDARY,
    Estimates,
    Real,
    all_unless,
    either,
    unless,
    weighted_average,
)
from ..statistics.moments import Moments, RunningMoments
from .base import Given, Model
from .hierarchies import Population, UnknownVariances


class Prior(Params):
    mean: Location
    kappa: NonNegative
    alpha: Finite
    beta: NonNegative


class Point(Params):
    mean: Location
    variance: Positive


def update(prior: NormalInverseGamma, data: Moments) -> NormalInverseGamma:
    """The prior's mean counts as `kappa` observations. Its gap from the data's mean adds to the squared deviations."""
    kappa = prior.kappa + data.weight
    gap_squares = either(kappa > 0, prior.kappa / kappa * data.weight * data.gap(prior.mean) ** 2, 0.0)
    return NormalInverseGamma(
        mean=weighted_average(prior.mean, prior.kappa, data.mean, data.weight),
        kappa=kappa,
        alpha=prior.alpha + data.weight / 2,
        beta=prior.beta + (data.squares + gap_squares) / 2,
    )


class NormalModel(Model[Moments, NormalInverseGamma]):
    name = "normal"
    family = "normal_inverse_gamma"
    takes = "a number"
    parameter: ClassVar[str | None] = "mean"
    vectorised = True
    statistic = RunningMoments("moments")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        prior = self.parse_prior(Prior, {"mean": 0, "kappa": 0, "alpha": -0.5, "beta": 0})
        self.prior = NormalInverseGamma(*np.array([prior.mean, prior.kappa, prior.alpha, prior.beta]))

    def mle(self, data: Moments) -> Estimates:
        return all_unless(data.weight == 0, NO_DATA, {"mean": data.mean, "variance": data.squares / data.weight})

    def standard_error(self, data: Moments) -> Estimates:
        variance = data.squares / data.weight
        errors = {"mean": np.sqrt(variance / data.weight), "variance": variance * np.sqrt(2 / data.weight)}
        errors = all_unless(variance == 0, ON_BOUNDARY, errors)
        return all_unless(data.weight == 0, NO_DATA, errors)

    def log_likelihood(self, data: Moments, params: dict[str, Any]) -> Real:
        point = parse(params, Point, "params")
        return data.normal_log_likelihood(point.mean, point.variance)

    def posterior(self, data: Moments) -> NormalInverseGamma:
        return update(self.prior, data)

    def improper(self, posterior: NormalInverseGamma) -> Any:
        return (posterior.kappa <= 0) | (posterior.alpha <= 0) | (posterior.beta <= 0)

    def mode(self, posterior: NormalInverseGamma) -> Estimates:
        return {"mean": posterior.mean, "variance": posterior.beta / (posterior.alpha + 1.5)}

    def marginals(self, posterior: NormalInverseGamma) -> Mapping[str, Marginal]:
        return {"mean": posterior.of_mean(), "variance": posterior.of_variance()}

    def draw(self, posterior: NormalInverseGamma, random: Generator, size: int) -> Estimates:
        variance = posterior.of_variance().draw(random, size)
        mean = random.normal(posterior.mean, np.sqrt(variance / posterior.kappa))
        return {"mean": mean, "variance": variance}

    def log_evidence(self, data: Moments) -> Real:
        """The ratio of the posterior's normalising constant to the prior's, times the likelihood's constant."""
        log_ratio = self.posterior(data).log_normaliser() - self.prior.log_normaliser()
        return unless(self.improper(self.prior), IMPROPER_PRIOR, log_ratio - data.weight * LOG_2PI / 2)

    def predictive(self, posterior: NormalInverseGamma, given: Given) -> Predictive:
        return posterior.of_next_value()

    def likelihood(self, data: Moments) -> likelihoods.Likelihood:
        peak = np.array([data.mean])
        root = np.sqrt([[data.weight]])
        return likelihoods.gaussian_and_variance(["mean", "variance"], peak, root, data.weight, data.squares)

    def hierarchy(self, population: Population) -> UnknownVariances:
        return UnknownVariances(Moments.read(population.rows), update)
