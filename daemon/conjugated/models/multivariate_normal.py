"""Vectors with unknown mean and covariance (Gelman et al., Bayesian Data Analysis, section 3.6).

    observation ~ Normal(mean, covariance)
    mean ~ Normal(prior's mean, covariance / kappa)
    covariance ~ InverseWishart(nu, scale)

The default prior is |covariance| ** (-(dimension + 1) / 2).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.limits import DIMENSIONS, LARGEST_VALUE
from conjugated_client.protocol.messages import Settings

from ..compiled.triangular import singular, triangular
from ..distributions.base import LOG_2PI, Marginal
from ..distributions.joint import InverseWishart, MultivariateT, NormalInverseWishart
from ..distributions.parameters import Finite, Matrix, NonNegative, Params, Vector, matrix_root, parse, vector
from ..distributions.scalar import InverseGamma, StudentT
from ..distributions.undefined import (
    IMPROPER_PRIOR,
    NO_DATA,
    ON_BOUNDARY,
    Estimates,
    Real,
    Undefined,
    all_unless,
    weighted_average,
)
from ..observations.columns import Encoded, Observations
from ..statistics.scatter import RunningScatter, Scatter
from .base import Given, Model


class Prior(Params):
    mean: Vector
    kappa: NonNegative
    nu: Finite
    scale: Matrix


class Point(Params):
    mean: Vector
    covariance: Matrix


class MultivariateNormal(Model[Scatter, NormalInverseWishart]):
    name = "multivariate_normal"
    family = "normal_inverse_wishart"
    takes = "a vector"
    options = ("dimension", "min", "max")
    univariate = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        prior = self.parse_prior(Prior, {"mean": 0, "kappa": 0, "nu": -1, "scale": 0})
        if settings.dimension is None:
            lengths = (len(part) for part in (prior.mean, prior.scale) if isinstance(part, list))
            settings.dimension = next(lengths, None)
        if settings.dimension is not None and not 1 <= settings.dimension <= DIMENSIONS:
            raise Refused(f"a vector has 1 to {DIMENSIONS} items; got {settings.dimension}")
        self.dimension = settings.dimension or 0  # It stays 0 until the first observation tells.
        self.statistic = RunningScatter("scatter", self.dimension)
        root, definite = matrix_root(prior.scale, self.dimension, "the prior's scale")
        mean = vector(prior.mean, self.dimension, "the prior's mean")
        covariance = InverseWishart(np.float64(prior.nu), root)
        self.prior = NormalInverseWishart(mean, np.float64(prior.kappa), covariance, definite)

    def encode(self, observations: Observations) -> Encoded:
        wrong_length = f"{self.wrong_value} of {self.dimension or 'one or more'} numbers"
        rows = observations.vectors(self.dimension, wrong_length)
        observations.refuse(not self.dimension, wrong_length)
        too_large = f"takes finite numbers within ±{LARGEST_VALUE:g}"
        observations.refuse_outside(rows, -LARGEST_VALUE, LARGEST_VALUE, too_large)
        return Encoded(self.check_range(observations, rows))

    def mle(self, data: Scatter) -> Estimates:
        return all_unless(data.weight == 0, NO_DATA, {"mean": data.mean, "covariance": data.covariance()})

    def standard_error(self, data: Scatter) -> Estimates:
        """A sample covariance c[i, j] has the variance (c[i, j]² + c[i, i] c[j, j]) / n."""
        covariance = data.covariance()
        deviations = np.sqrt(np.diag(covariance))
        errors = {
            "mean": deviations / np.sqrt(data.weight),
            "covariance": np.hypot(covariance, np.outer(deviations, deviations)) / np.sqrt(data.weight),
        }
        errors = all_unless(singular(data.factor, data.rounding()), ON_BOUNDARY, errors)
        return all_unless(data.weight == 0, NO_DATA, errors)

    def log_likelihood(self, data: Scatter, params: dict[str, Any]) -> Real:
        point = parse(params, Point, "params")
        root, definite = matrix_root(point.covariance, self.dimension, "the covariance")
        if not definite:
            raise Refused("the covariance must be positive definite")
        gap = data.gap(vector(point.mean, self.dimension, "the mean"))
        deviations = np.vstack([data.factor, np.sqrt(data.weight) * gap])
        squares = (np.linalg.solve(root.T, deviations.T) ** 2).sum()
        log_normaliser = self.dimension * LOG_2PI / 2 + np.log(np.diag(root)).sum()
        return -data.weight * log_normaliser - squares / 2

    def posterior(self, data: Scatter) -> NormalInverseWishart:
        """The scale adds the prior's, the data's scatter and the gap between their means, so their roots stack."""
        prior = self.prior
        if data.weight == 0:
            return prior
        kappa = prior.kappa + data.weight
        mean = weighted_average(prior.mean, prior.kappa, data.mean, data.weight)
        gap_row = data.gap(prior.mean) * np.sqrt(prior.kappa / kappa * data.weight)
        root = triangular(data.factor, prior.covariance.root, gap_row)
        definite = prior.definite or not singular(root, data.rounding() + 1e-15 * np.linalg.norm(root, axis=0))
        return NormalInverseWishart(mean, kappa, InverseWishart(prior.covariance.nu + data.weight, root), definite)

    def params(self, posterior: NormalInverseWishart) -> Estimates:
        covariance = posterior.covariance
        return {"mean": posterior.mean, "kappa": posterior.kappa, "nu": covariance.nu, "scale": covariance.scale}

    def improper(self, posterior: NormalInverseWishart) -> Any:
        return not (self.dimension and posterior.definite and posterior.kappa > 0 and posterior.covariance.df > 0)

    def mode(self, posterior: NormalInverseWishart) -> Estimates:
        covariance = posterior.covariance
        return {"mean": posterior.mean, "covariance": covariance.scale / (covariance.nu + self.dimension + 2)}

    def marginals(self, posterior: NormalInverseWishart) -> Mapping[str, Marginal]:
        return {"mean": posterior.of_mean(), "covariance": posterior.covariance}

    def scalars(self, posterior: NormalInverseWishart) -> Mapping[str, Any]:
        """The items of the mean, and the diagonal of the covariance."""
        means = posterior.of_mean().marginals()
        variances = posterior.covariance.of_variances()
        scalars: dict[str, Any] = {}
        for i in range(self.dimension):
            scalars[f"mean[{i}]"] = StudentT(means.df, means.location[i], means.scale[i])
        for i in range(self.dimension):
            scalars[f"covariance[{i}][{i}]"] = InverseGamma(variances.shape, variances.scale[i])
        return scalars

    def draw(self, posterior: NormalInverseWishart, random: Generator, size: int) -> Estimates:
        roots = posterior.covariance.draw_roots(random, size)
        noise = np.einsum("ni,nij->nj", random.standard_normal((size, self.dimension)), roots)
        return {"mean": posterior.mean + noise / np.sqrt(posterior.kappa), "covariance": roots.mT @ roots}

    def log_evidence(self, data: Scatter) -> Real:
        """The ratio of the posterior's normalising constant to the prior's, times the likelihood's constant."""
        if self.improper(self.prior):
            return Undefined(IMPROPER_PRIOR)
        log_ratio = self.posterior(data).log_normaliser() - self.prior.log_normaliser()
        return log_ratio - data.weight * self.dimension * LOG_2PI / 2

    def predictive(self, posterior: NormalInverseWishart, given: Given) -> MultivariateT:
        return posterior.of_next_value()
