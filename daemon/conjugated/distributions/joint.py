"""Joint distributions of a normal's mean and variance, or of a multivariate normal's mean and covariance.

A matrix is held as a triangular root R, with R'R the matrix, because forming it would square its condition number.
The marginals are those of Gelman et al., Bayesian Data Analysis, sections 3.3 and 3.6.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import fdtrc, gammaln, multigammaln

from conjugated_client.protocol.errors import Refused

from ..compiled.kernels import Floats, Rows
from .curves import EXP, Curves
from .scalar import Compiled, InverseGamma, StudentT
from .tabulation import LOGNORMAL_MEAN, from_density
from .undefined import INFINITE_MEAN, Real, Undefined, unless

NO_CLOSED_FORM = "off the diagonal, a covariance's interval has no closed form: take it from sample"


class NormalInverseGamma(NamedTuple):
    """variance ~ InverseGamma(alpha, beta), and mean ~ Normal(mean, variance / kappa)."""

    mean: Real
    kappa: Real
    alpha: Real
    beta: Real

    def of_mean(self) -> StudentT:
        return StudentT(2 * self.alpha, self.mean, np.sqrt(self.beta / self.alpha / self.kappa))

    def of_variance(self) -> InverseGamma:
        return InverseGamma(self.alpha, self.beta)

    def of_next_value(self) -> StudentT:
        return StudentT(2 * self.alpha, self.mean, np.sqrt(self.beta / self.alpha * (1 + 1 / self.kappa)))

    def log_normaliser(self) -> Real:
        """Without the factor of sqrt(2 pi), which cancels between a prior and its posterior."""
        return self.of_variance().log_normaliser() - np.log(self.kappa) / 2


@dataclass
class LognormalMean(Compiled):
    """The distribution of exp(mean + variance / 2). It has no closed form, so its cdf is read from its curve."""

    of_logs: NormalInverseGamma
    link = EXP

    def expectation(self) -> Real:
        return Undefined(INFINITE_MEAN)

    @cached_property
    def _curve(self) -> Curves:
        return self.tabulate()

    def cdf(self, x: Real) -> Real:
        """For one stream only."""
        return self._curve.cdf(x)

    def sf(self, x: Real) -> Real:
        return 1 - self.cdf(x)

    def quantile(self, p: Real) -> Real:
        raise Refused("the mean of a lognormal stream has no formula for its quantiles: take them from sample")

    def draw(self, random: Generator, size: Any) -> Real:
        variance = self.of_logs.of_variance().draw(random, size)
        return np.exp(random.normal(self.of_logs.mean + variance / 2, np.sqrt(variance / self.of_logs.kappa)))

    def tabulate(self) -> Curves:
        mean, kappa, alpha, beta = self.of_logs
        variance = beta / alpha
        spread = np.sqrt(variance / kappa + variance**2 / alpha / 4)
        return from_density(EXP, LOGNORMAL_MEAN, mean + variance / 2, 1, spread, alpha, kappa, variance)


class MultivariateT(NamedTuple):
    df: Real
    location: Floats
    root: Rows  # Of the scale matrix.

    def marginals(self) -> StudentT:
        return StudentT(self.df, self.location, np.linalg.norm(self.root, axis=0))

    def expectation(self) -> Real:
        return self.marginals().expectation()

    def quantile(self, p: Real) -> Real:
        """Of each item by itself."""
        return self.marginals().quantile(p)

    def _squared_distance(self, x: Floats) -> Real:
        return (np.linalg.solve(self.root.T, x - self.location) ** 2).sum()

    def log_density(self, x: Floats) -> Real:
        df, size = self.df, self.location.size
        constant = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df * np.pi)
        log_volume = np.log(np.diag(self.root)).sum()
        return constant - log_volume - (df + size) / 2 * np.log1p(self._squared_distance(x) / df)

    def tail(self, x: Floats) -> Real:
        """The probability of a Mahalanobis distance at least as large, whose square over the dimension is F."""
        size = self.location.size
        return fdtrc(size, self.df, self._squared_distance(x) / size)


class InverseWishart(NamedTuple):
    nu: Real
    root: Rows

    @property
    def scale(self) -> Rows:
        return self.root.T @ self.root

    @property
    def df(self) -> Real:
        """The degrees of freedom that are left to each variance."""
        return self.nu - len(self.root) + 1

    def of_variances(self) -> InverseGamma:
        return InverseGamma(self.df / 2, np.diag(self.scale) / 2)

    def expectation(self) -> Real:
        return unless(self.df <= 2, INFINITE_MEAN, self.scale / (self.df - 2))

    def quantile(self, p: Real) -> Real:
        quantiles = np.empty(self.root.shape, object)
        quantiles.fill(Undefined(NO_CLOSED_FORM))
        np.fill_diagonal(quantiles, self.of_variances().quantile(p))
        return quantiles

    def log_normaliser(self) -> Real:
        size = len(self.root)
        constant = multigammaln(self.nu / 2, size) + self.nu * size / 2 * np.log(2)
        return constant - self.nu * np.log(np.diag(self.root)).sum()

    def draw_roots(self, random: Generator, size: int) -> Any:
        """A root of each of `size` matrices, by Bartlett's decomposition."""
        dimension = len(self.root)
        items = np.arange(dimension)
        bartlett = np.tril(random.standard_normal((size, dimension, dimension)), -1)
        diagonals = np.sqrt(random.chisquare(self.nu - items, (size, dimension)))
        bartlett[:, items, items] = diagonals + 1e-150  # A draw that underflows to 0 would be singular.
        return np.linalg.solve(bartlett, self.root[None])


class NormalInverseWishart(NamedTuple):
    """covariance ~ InverseWishart, and mean ~ Normal(mean, covariance / kappa)."""

    mean: Floats
    kappa: Real
    covariance: InverseWishart
    definite: bool  # Whether the scale matrix is positive definite.

    def of_mean(self) -> MultivariateT:
        return self._student_t(1 / self.kappa)

    def of_next_value(self) -> MultivariateT:
        return self._student_t(1 + 1 / self.kappa)

    def _student_t(self, multiple: Real) -> MultivariateT:
        """The marginal of a normal vector about the mean, whose covariance is a multiple of the unknown one."""
        df = self.covariance.df
        return MultivariateT(df, self.mean, self.covariance.root * np.sqrt(multiple / df))

    def log_normaliser(self) -> Real:
        """Without the factors of sqrt(2 pi), which cancel between a prior and its posterior."""
        return self.covariance.log_normaliser() - self.mean.size / 2 * np.log(self.kappa)
