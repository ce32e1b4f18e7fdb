"""Numbers with unknown mean and variance, under a normal-inverse-gamma prior."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Floats
from ..distributions.scalar import LOG_2PI, InverseGamma, Marginal, Predictive, StudentT
from ..distributions.undefined import (
    IMPROPER_PRIOR,
    NO_DATA,
    ON_BOUNDARY,
    Estimates,
    Real,
    all_unless,
    blend,
    either,
    unless,
)
from ..statistics.moments import Moments, RunningMoments
from .base import Finite, Given, Location, Model, NonNegative, Params, Positive, parse


class Prior(Params):
    mean: Location
    kappa: NonNegative
    alpha: Finite
    beta: NonNegative


class Point(Params):
    mean: Location
    variance: Positive


class NormalInverseGamma(NamedTuple):
    """variance ~ InverseGamma(alpha, beta), and mean ~ Normal(mean, variance / kappa)."""

    mean: Real
    kappa: Real
    alpha: Real
    beta: Real

    def after(self, data: Moments) -> "NormalInverseGamma":
        kappa = self.kappa + data.weight
        surprise = either(kappa > 0, self.kappa / kappa * data.weight * data.gap(self.mean) ** 2, 0.0)
        return NormalInverseGamma(
            mean=blend(self.mean, self.kappa, data.mean, data.weight),
            kappa=kappa,
            alpha=self.alpha + data.weight / 2,
            beta=self.beta + (data.squares + surprise) / 2,
        )

    def of_mean(self) -> StudentT:
        return StudentT(2 * self.alpha, self.mean, np.sqrt(self.beta / self.alpha / self.kappa))

    def of_next_value(self) -> StudentT:
        return StudentT(2 * self.alpha, self.mean, np.sqrt(self.beta / self.alpha * (1 + 1 / self.kappa)))

    def log_normaliser(self) -> Real:
        return gammaln(self.alpha) - self.alpha * np.log(self.beta) - np.log(self.kappa) / 2


class NormalModel(Model[Moments, NormalInverseGamma]):
    name = "normal"
    family = "normal_inverse_gamma"
    takes = "a number"
    parameter: ClassVar[str | None] = "mean"
    statistic = RunningMoments("moments")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # The default is p(mean, variance) = 1 / variance, under which the mean's interval is Student's.
        prior = self.parse_prior(Prior, {"mean": 0, "kappa": 0, "alpha": -0.5, "beta": 0})
        self.prior = NormalInverseGamma(*np.array([prior.mean, prior.kappa, prior.alpha, prior.beta]))

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Moments:
        return Moments.read(accumulators)

    def mle(self, data: Moments) -> Estimates:
        return all_unless(data.weight == 0, NO_DATA, {"mean": data.mean, "variance": data.squares / data.weight})

    def standard_error(self, data: Moments) -> Estimates:
        variance = data.squares / data.weight
        errors = {"mean": np.sqrt(variance / data.weight), "variance": variance * np.sqrt(2 / data.weight)}
        return all_unless(data.weight == 0, NO_DATA, all_unless(variance == 0, ON_BOUNDARY, errors))

    def log_likelihood(self, data: Moments, params: dict[str, Any]) -> Real:
        point = parse(params, Point, "params")
        return data.normal_log_likelihood(point.mean, point.variance)

    def posterior(self, data: Moments) -> NormalInverseGamma:
        return self.prior.after(data)

    def params(self, posterior: NormalInverseGamma) -> Estimates:
        return posterior._asdict()

    def improper(self, posterior: NormalInverseGamma) -> Any:
        return (posterior.kappa <= 0) | (posterior.alpha <= 0) | (posterior.beta <= 0)

    def mode(self, posterior: NormalInverseGamma) -> Estimates:
        return {"mean": posterior.mean, "variance": posterior.beta / (posterior.alpha + 1.5)}

    def marginals(self, posterior: NormalInverseGamma) -> Mapping[str, Marginal]:
        return {"mean": posterior.of_mean(), "variance": InverseGamma(posterior.alpha, posterior.beta)}

    def draw(self, posterior: NormalInverseGamma, random: Generator, size: int) -> Estimates:
        variance = InverseGamma(posterior.alpha, posterior.beta).draw(random, size)
        return {"mean": random.normal(posterior.mean, np.sqrt(variance / posterior.kappa)), "variance": variance}

    def log_evidence(self, data: Moments) -> Real:
        gain = self.posterior(data).log_normaliser() - self.prior.log_normaliser()
        return unless(self.improper(self.prior), IMPROPER_PRIOR, gain - data.weight * LOG_2PI / 2)

    def predictive(self, posterior: NormalInverseGamma, given: Given) -> Predictive:
        return posterior.of_next_value()
