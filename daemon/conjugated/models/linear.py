"""Bayesian linear regression. The MLE is least squares, and the MAP under a normal prior is ridge.

With an intercept, the algebra is done about the data's means, where features far from zero cost no digits.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Floats, Rows
from ..distributions.scalar import LOG_2PI, InverseGamma, Marginal, StudentT
from ..distributions.undefined import (
    IMPROPER,
    IMPROPER_PRIOR,
    NO_DATA,
    ON_BOUNDARY,
    Estimates,
    Real,
    all_unless,
    unless,
)
from ..observations.columns import Encoded, Observations
from ..statistics.scatter import RunningScatter, Scatter, singular, triangular
from .base import Finite, Given, Location, Model, NonNegative, Params, parse
from .vectors import Design, Matrix, Vector, matrix_root, vector

COLLINEAR = "the features are collinear, or there are too few observations to tell them apart"


class Prior(Params):
    mean: Vector
    kappa: Matrix
    alpha: Finite
    beta: NonNegative


class Fit(NamedTuple):
    """variance ~ InverseGamma(alpha, beta), and coefficients ~ Normal(mean, variance × inverse of kappa).

    The coefficients are `uncentre @ centred`, plus `level` for the intercept; root'root is the centred kappa.
    """

    root: Rows
    centred: Floats
    uncentre: Rows
    level: Real
    alpha: Real
    beta: Real
    identified: bool

    @property
    def mean(self) -> Floats:
        mean = self.uncentre @ self.centred
        mean[0] += self.level
        return np.asarray(mean)

    @property
    def kappa_root(self) -> Rows:
        return self.root @ (2 * np.eye(len(self.root)) - self.uncentre)  # That is uncentre's inverse.

    @property
    def spread(self) -> Rows:
        """S, with SS' the inverse of kappa."""
        return self.uncentre @ np.linalg.inv(self.root) if self.identified else np.full_like(self.root, np.nan)

    def log_normaliser(self) -> Real:
        return gammaln(self.alpha) - self.alpha * np.log(self.beta) - np.log(np.diag(self.root)).sum()


class Linear(Model[Scatter, Fit]):
    name = "linear"
    family = "normal_inverse_gamma"
    takes = "a number"
    options = ("features", "intercept", "min", "max")
    extras = ("features",)
    vectorised = False
    statistic: RunningScatter

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.design = Design(settings)
        self.statistic = RunningScatter("regression", len(self.design.features) + 1)
        size = len(self.design.names)
        # The default is p(coefficients, variance) = 1 / variance, which gives the classical intervals.
        prior = self.parse_prior(Prior, {"mean": 0, "kappa": 0, "alpha": -size / 2, "beta": 0})
        root, definite = matrix_root(prior.kappa, size, "the prior's kappa")
        mean = vector(prior.mean, size, "the prior's mean")
        self.prior = Fit(root, mean, np.eye(size), 0.0, np.float64(prior.alpha), np.float64(prior.beta), definite)

    def encode(self, observations: Observations) -> Encoded:
        return Encoded(self.design.encode(observations, super().encode(observations).values))

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Scatter:
        return self.statistic.read(accumulators)

    def least_squares(self, data: Scatter) -> Fit:
        """Its beta is half the residual sum of squares."""
        return self._fit(data, self.prior._replace(root=0 * self.prior.root, beta=0.0, identified=False))

    def _fit(self, data: Scatter, prior: Fit) -> Fit:
        """Least squares on the data's rows and the prior's, with the targets as the last column."""
        size, root_weight, rounding = len(prior.root), np.sqrt(data.weight), data.rounding()
        uncentre, level = np.eye(size), 0.0
        if self.design.intercept:
            uncentre[0, 1:], level = -data.mean[:-1], data.mean[-1]
            rows = np.zeros((size + 1, size + 1))
            rows[0, 0], rows[1:, 1:] = root_weight, data.factor
            rounding = np.append(1e-15 * root_weight, rounding)
        else:
            rows = np.vstack([data.factor, root_weight * data.mean])
        beliefs = np.column_stack([prior.root @ uncentre, prior.root @ prior.centred - prior.root[:, 0] * level])
        factor = triangular(rows, beliefs)
        rounding = rounding + 1e-15 * np.linalg.norm(beliefs, axis=0)
        identified = prior.identified or not singular(factor[:-1, :-1], rounding[:-1])
        centred: Any = np.linalg.solve(factor[:-1, :-1], factor[:-1, -1]) if identified else np.full(size, np.nan)
        exact = identified and factor[-1, -1] <= rounding[-1] + np.abs(centred) @ rounding[:-1]
        beta = prior.beta + (0.0 if exact else factor[-1, -1] ** 2 / 2)
        return Fit(
            factor[:-1, :-1], centred, uncentre, level, prior.alpha + data.weight / 2, np.float64(beta), identified
        )

    def _estimates(self, coefficients: Any, variance: Any) -> Estimates:
        return {**self.design.named(coefficients), "variance": variance}

    def mle(self, data: Scatter) -> Estimates:
        fit = self.least_squares(data)
        estimates = all_unless(not fit.identified, COLLINEAR, self._estimates(fit.mean, 2 * fit.beta / data.weight))
        return all_unless(data.weight == 0, NO_DATA, estimates)

    def standard_error(self, data: Scatter) -> Estimates:
        fit = self.least_squares(data)
        variance = 2 * fit.beta / data.weight
        errors = self._estimates(
            np.linalg.norm(fit.spread, axis=1) * np.sqrt(variance), variance * np.sqrt(2 / data.weight)
        )
        errors = all_unless(not fit.identified, COLLINEAR, all_unless(variance == 0, ON_BOUNDARY, errors))
        return all_unless(data.weight == 0, NO_DATA, errors)

    def log_likelihood(self, data: Scatter, params: dict[str, Any]) -> Real:
        point, names = parse(params, dict[str, Location], "params"), [*self.design.names, "variance"]
        if point.keys() != set(names) or point["variance"] <= 0:
            raise Refused(f"params must give {brief(names)}, with a positive variance; got {brief(params)}")
        contrast = np.array([*(-point[name] for name in self.design.features), 1.0])
        gap = (data.mean @ contrast - point.get("intercept", 0.0)) + data.mean_low @ contrast
        squares = ((data.factor @ contrast) ** 2).sum() + data.weight * gap**2
        return -(data.weight * (LOG_2PI + np.log(point["variance"])) + squares / point["variance"]) / 2

    def posterior(self, data: Scatter) -> Fit:
        return self._fit(data, self.prior) if data.weight else self.prior

    def params(self, posterior: Fit) -> Estimates:
        root, unknown = posterior.kappa_root, posterior is not self.prior and not posterior.identified
        estimates = all_unless(unknown, COLLINEAR, {"mean": posterior.mean, "beta": posterior.beta})
        return {"mean": estimates["mean"], "kappa": root.T @ root, "alpha": posterior.alpha, "beta": estimates["beta"]}

    def improper(self, posterior: Fit) -> Any:
        return not (posterior.identified and posterior.alpha > 0 and posterior.beta > 0)

    def why_improper(self, posterior: Fit) -> str:
        return (
            IMPROPER if posterior.identified or posterior is self.prior else f"the posterior is improper: {COLLINEAR}"
        )

    def mode(self, posterior: Fit) -> Estimates:
        return self._estimates(posterior.mean, posterior.beta / (posterior.alpha + len(posterior.root) / 2 + 1))

    def marginals(self, posterior: Fit) -> Mapping[str, Marginal]:
        scales = np.linalg.norm(posterior.spread, axis=1) * np.sqrt(posterior.beta / posterior.alpha)
        each = [StudentT(2 * posterior.alpha, *pair) for pair in zip(posterior.mean, scales, strict=True)]
        return self._estimates(each, InverseGamma(posterior.alpha, posterior.beta))

    def draw(self, posterior: Fit, random: Generator, size: int) -> Estimates:
        variance = InverseGamma(posterior.alpha, posterior.beta).draw(random, size)
        noise = posterior.spread @ random.standard_normal((len(posterior.root), size))
        return self._estimates(posterior.mean[:, None] + noise * np.sqrt(variance), variance)

    def log_evidence(self, data: Scatter) -> Real:
        gain = self.posterior(data).log_normaliser() - self.prior.log_normaliser()
        return unless(self.improper(self.prior), IMPROPER_PRIOR, gain - data.weight * LOG_2PI / 2)

    def predictive(self, posterior: Fit, given: Given) -> StudentT:
        centred = self.design.columns(given.features) @ posterior.uncentre
        leverage = (np.linalg.solve(posterior.root.T, centred) ** 2).sum()
        scale = np.sqrt(posterior.beta / posterior.alpha * (1 + leverage))
        return StudentT(2 * posterior.alpha, posterior.level + centred @ posterior.centred, scale)
