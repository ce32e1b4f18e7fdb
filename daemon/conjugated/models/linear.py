"""Bayesian linear regression (Gelman et al., Bayesian Data Analysis, chapter 14).

    observation ~ Normal(features · coefficients, variance)
    coefficients ~ Normal(mean, variance × inverse of kappa)
    variance ~ InverseGamma(alpha, beta)

The MLE is least squares, and the MAP under a normal prior is ridge regression. The default prior is 1 / variance,
which gives the classical intervals. With an intercept, the algebra is done about the data's means, where features
far from zero cost no digits.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Floats, Rows
from ..compiled.triangular import singular, triangular
from ..distributions import likelihoods
from ..distributions.base import LOG_2PI, Marginal
from ..distributions.parameters import Finite, Location, Matrix, NonNegative, Params, Vector, matrix_root, parse, vector
from ..distributions.scalar import InverseGamma, StudentT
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
from ..observations.features import Design
from ..statistics.scatter import RunningScatter, Scatter
from .base import Given, Model

COLLINEAR = "the features are collinear, or there are too few observations to tell them apart"


class Prior(Params):
    mean: Vector
    kappa: Matrix
    alpha: Finite
    beta: NonNegative


class Fit(NamedTuple):
    """A prior or a posterior, in the coordinates of the centred data."""

    root: Rows  # Of kappa in those coordinates.
    centred: Floats  # The coefficients' mean in those coordinates.
    uncentre: Rows  # From those coordinates to the user's.
    level: Real  # The targets' mean, which centring took from the intercept.
    alpha: Real
    beta: Real
    identified: bool  # Whether kappa is positive definite.

    @property
    def mean(self) -> Floats:
        mean = self.uncentre @ self.centred
        mean[0] += self.level
        return np.asarray(mean)

    @property
    def kappa_root(self) -> Rows:
        centre = 2 * np.eye(len(self.root)) - self.uncentre  # This is the inverse of a shear.
        return self.root @ centre

    @property
    def spread(self) -> Rows:
        """S, with SS' the inverse of kappa."""
        if not self.identified:
            return np.full_like(self.root, np.nan)
        return self.uncentre @ np.linalg.inv(self.root)

    def of_variance(self) -> InverseGamma:
        return InverseGamma(self.alpha, self.beta)

    def log_normaliser(self) -> Real:
        return self.of_variance().log_normaliser() - np.log(np.diag(self.root)).sum()


class Linear(Model[Scatter, Fit]):
    name = "linear"
    family = "normal_inverse_gamma"
    takes = "a number"
    options = ("features", "intercept", "min", "max")
    extras = ("features",)
    univariate = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.design = Design(settings)
        self.statistic = RunningScatter("regression", len(self.design.features) + 1)  # The target comes last.
        size = len(self.design.names)
        prior = self.parse_prior(Prior, {"mean": 0, "kappa": 0, "alpha": -size / 2, "beta": 0})
        root, definite = matrix_root(prior.kappa, size, "the prior's kappa")
        mean = vector(prior.mean, size, "the prior's mean")
        self.prior = Fit(root, mean, np.eye(size), 0.0, np.float64(prior.alpha), np.float64(prior.beta), definite)

    def encode(self, observations: Observations) -> Encoded:
        targets = super().encode(observations).values
        return Encoded(self.design.encode(observations, targets))

    def _fit(self, data: Scatter, prior: Fit) -> Fit:
        """Least squares on the data's rows, with the prior as more rows (section 14.8).

        The targets are the last column, so the last item of the triangular factor is the residuals' norm.
        """
        size = len(prior.root)
        root_weight = np.sqrt(data.weight)
        rounding = data.rounding()
        uncentre = np.eye(size)
        level = 0.0
        if self.design.intercept:  # Centred features are orthogonal to the intercept's column of ones.
            uncentre[0, 1:] = -data.mean[:-1]
            level = data.mean[-1]
            data_rows = np.zeros((size + 1, size + 1))
            data_rows[0, 0] = root_weight
            data_rows[1:, 1:] = data.factor
            rounding = np.append(1e-15 * root_weight, rounding)
        else:
            data_rows = np.vstack([data.factor, root_weight * data.mean])
        prior_targets = prior.root @ prior.centred - prior.root[:, 0] * level
        prior_rows = np.column_stack([prior.root @ uncentre, prior_targets])
        rounding = rounding + 1e-15 * np.linalg.norm(prior_rows, axis=0)

        factor = triangular(data_rows, prior_rows)
        root = factor[:-1, :-1]
        residual = factor[-1, -1]
        identified = prior.identified or not singular(root, rounding[:-1])
        centred: Any = np.full(size, np.nan)
        if identified:
            centred = np.linalg.solve(root, factor[:-1, -1])
            if residual <= rounding[-1] + np.abs(centred) @ rounding[:-1]:  # The fit is exact.
                residual = 0.0
        alpha = prior.alpha + data.weight / 2
        beta = np.float64(prior.beta + residual**2 / 2)
        return Fit(root, centred, uncentre, level, alpha, beta, identified)

    def _least_squares(self, data: Scatter) -> Fit:
        """The fit under a flat prior. Its beta is half the residual sum of squares."""
        flat = self.prior._replace(root=0 * self.prior.root, beta=0.0, identified=False)
        return self._fit(data, flat)

    def _named(self, coefficients: Any, variance: Any) -> Estimates:
        return {**self.design.named(coefficients), "variance": variance}

    def mle(self, data: Scatter) -> Estimates:
        fit = self._least_squares(data)
        estimates = self._named(fit.mean, 2 * fit.beta / data.weight)
        estimates = all_unless(not fit.identified, COLLINEAR, estimates)
        return all_unless(data.weight == 0, NO_DATA, estimates)

    def standard_error(self, data: Scatter) -> Estimates:
        fit = self._least_squares(data)
        variance = 2 * fit.beta / data.weight
        of_coefficients = np.linalg.norm(fit.spread, axis=1) * np.sqrt(variance)
        errors = self._named(of_coefficients, variance * np.sqrt(2 / data.weight))
        errors = all_unless(variance == 0, ON_BOUNDARY, errors)
        errors = all_unless(not fit.identified, COLLINEAR, errors)
        return all_unless(data.weight == 0, NO_DATA, errors)

    def log_likelihood(self, data: Scatter, params: dict[str, Any]) -> Real:
        point = parse(params, dict[str, Location], "params")
        names = [*self.design.names, "variance"]
        if point.keys() != set(names) or point["variance"] <= 0:
            raise Refused(f"params must give {brief(names)}, with a positive variance; got {brief(params)}")
        # A row of features and target, times this, is its residual before the intercept.
        contrast = np.array([*(-point[name] for name in self.design.features), 1.0])
        mean_residual = (data.mean @ contrast - point.get("intercept", 0.0)) + data.mean_low @ contrast
        squares = ((data.factor @ contrast) ** 2).sum() + data.weight * mean_residual**2
        return -(data.weight * (LOG_2PI + np.log(point["variance"])) + squares / point["variance"]) / 2

    def posterior(self, data: Scatter) -> Fit:
        return self._fit(data, self.prior) if data.weight else self.prior

    def _is_collinear(self, posterior: Fit) -> bool:
        return posterior is not self.prior and not posterior.identified

    def params(self, posterior: Fit) -> Estimates:
        root = posterior.kappa_root
        is_collinear = self._is_collinear(posterior)
        return {
            "mean": unless(is_collinear, COLLINEAR, posterior.mean),
            "kappa": root.T @ root,
            "alpha": posterior.alpha,
            "beta": unless(is_collinear, COLLINEAR, posterior.beta),
        }

    def improper(self, posterior: Fit) -> Any:
        return not (posterior.identified and posterior.alpha > 0 and posterior.beta > 0)

    def why_improper(self, posterior: Fit) -> str:
        return f"the posterior is improper: {COLLINEAR}" if self._is_collinear(posterior) else IMPROPER

    def mode(self, posterior: Fit) -> Estimates:
        return self._named(posterior.mean, posterior.beta / (posterior.alpha + len(posterior.root) / 2 + 1))

    def marginals(self, posterior: Fit) -> Mapping[str, Marginal]:
        df = 2 * posterior.alpha
        scales = np.linalg.norm(posterior.spread, axis=1) * np.sqrt(posterior.beta / posterior.alpha)
        coefficients = [StudentT(df, mean, scale) for mean, scale in zip(posterior.mean, scales, strict=True)]
        return self._named(coefficients, posterior.of_variance())

    def leading(self, posterior: Fit) -> list[str]:
        return self.design.intercept_last("variance")

    def draw(self, posterior: Fit, random: Generator, size: int) -> Estimates:
        variance = posterior.of_variance().draw(random, size)
        noise = posterior.spread @ random.standard_normal((len(posterior.root), size))
        return self._named(posterior.mean[:, None] + noise * np.sqrt(variance), variance)

    def log_evidence(self, data: Scatter) -> Real:
        """The ratio of the posterior's normalising constant to the prior's, times the likelihood's constant."""
        log_ratio = self.posterior(data).log_normaliser() - self.prior.log_normaliser()
        return unless(self.improper(self.prior), IMPROPER_PRIOR, log_ratio - data.weight * LOG_2PI / 2)

    def predictive(self, posterior: Fit, given: Given) -> StudentT:
        """The noise's variance, and the coefficients' in proportion to the features' leverage."""
        features = self.design.columns(given.features) @ posterior.uncentre
        leverage = (np.linalg.solve(posterior.root.T, features) ** 2).sum()
        location = posterior.level + features @ posterior.centred
        scale = np.sqrt(posterior.beta / posterior.alpha * (1 + leverage))
        return StudentT(2 * posterior.alpha, location, scale)

    def likelihood(self, data: Scatter) -> likelihoods.Likelihood:
        fit = self._least_squares(data)
        if not fit.identified:
            raise Refused(f"mcmc cannot run: {COLLINEAR}")
        names = [*self.design.names, "variance"]
        return likelihoods.gaussian_and_variance(names, fit.mean, fit.kappa_root, data.weight, 2 * fit.beta)
