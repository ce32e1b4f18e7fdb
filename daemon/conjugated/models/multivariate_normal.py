"""Vectors with unknown mean and covariance, under a normal-inverse-Wishart prior."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import fdtrc, gammaln, multigammaln

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.limits import DIMENSIONS, LARGEST_VALUE
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Floats, Rows
from ..distributions.scalar import LOG_2PI, InverseGamma, Marginal, StudentT
from ..distributions.undefined import (
    IMPROPER_PRIOR,
    INFINITE_MEAN,
    NO_DATA,
    ON_BOUNDARY,
    Estimates,
    Real,
    Undefined,
    all_unless,
    blend,
    unless,
)
from ..observations.columns import Encoded, Observations
from ..statistics.scatter import RunningScatter, Scatter, singular, triangular
from .base import Finite, Given, Model, NonNegative, Params, parse
from .vectors import Matrix, Vector, matrix_root, vector

NO_CLOSED_FORM = "off the diagonal, a covariance's interval has no closed form: take it from sample"


class Prior(Params):
    mean: Vector
    kappa: NonNegative
    nu: Finite
    scale: Matrix


class Point(Params):
    mean: Vector
    covariance: Matrix


class NormalInverseWishart(NamedTuple):
    """covariance ~ InverseWishart(nu, root'root), and mean ~ Normal(mean, covariance / kappa)."""

    mean: Floats
    kappa: Real
    nu: Real
    root: Rows
    definite: bool

    @property
    def scale(self) -> Rows:
        return self.root.T @ self.root

    @property
    def freedom(self) -> Real:
        return self.nu - self.mean.size + 1

    def log_normaliser(self) -> Real:
        size = self.mean.size
        gamma = multigammaln(self.nu / 2, size) + self.nu * size / 2 * np.log(2)
        return gamma - self.nu * np.log(np.diag(self.root)).sum() - size / 2 * np.log(self.kappa)

    def of_variances(self) -> InverseGamma:
        return InverseGamma(self.freedom / 2, np.diag(self.scale) / 2)

    def spread_by(self, stretch: Real) -> "MultivariateT":
        return MultivariateT(self.freedom, self.mean, self.root * np.sqrt(stretch / self.freedom))


class InverseWishart(NamedTuple):
    of: NormalInverseWishart

    def expectation(self) -> Real:
        return unless(self.of.freedom <= 2, INFINITE_MEAN, self.of.scale / (self.of.freedom - 2))

    def quantile(self, p: Real) -> Real:
        ends = np.empty(self.of.root.shape, object)
        ends.fill(Undefined(NO_CLOSED_FORM))
        np.fill_diagonal(ends, self.of.of_variances().quantile(p))
        return ends


class MultivariateT(NamedTuple):
    freedom: Real
    location: Floats
    root: Rows

    def each(self) -> StudentT:
        return StudentT(self.freedom, self.location, np.linalg.norm(self.root, axis=0))

    def expectation(self) -> Real:
        return self.each().expectation()

    def quantile(self, p: Real) -> Real:
        return self.each().quantile(p)

    def _distance(self, x: Floats) -> Real:
        return (np.linalg.solve(self.root.T, x - self.location) ** 2).sum()

    def log_density(self, x: Floats) -> Real:
        freedom, size = self.freedom, self.location.size
        constant = gammaln((freedom + size) / 2) - gammaln(freedom / 2) - size / 2 * np.log(freedom * np.pi)
        return (
            constant - np.log(np.diag(self.root)).sum() - (freedom + size) / 2 * np.log1p(self._distance(x) / freedom)
        )

    def tail(self, x: Floats) -> Real:
        """Of a Mahalanobis distance at least as large."""
        return fdtrc(self.location.size, self.freedom, self._distance(x) / self.location.size)


class MultivariateNormal(Model[Scatter, NormalInverseWishart]):
    name = "multivariate_normal"
    family = "normal_inverse_wishart"
    takes = "a vector"
    options = ("dimension", "min", "max")
    vectorised = False
    statistic: RunningScatter

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # The default is p(mean, covariance) = |covariance| ^ (-(dimension + 1) / 2).
        prior = self.parse_prior(Prior, {"mean": 0, "kappa": 0, "nu": -1, "scale": 0})
        if settings.dimension is None:
            settings.dimension = next((len(x) for x in (prior.mean, prior.scale) if isinstance(x, list)), None)
        if settings.dimension is not None and not 1 <= settings.dimension <= DIMENSIONS:
            raise Refused(f"a vector has 1 to {DIMENSIONS} items; got {settings.dimension}")
        self.dimension = size = settings.dimension or 0  # Until the first observation tells.
        self.statistic = RunningScatter("scatter", size)
        root, definite = matrix_root(prior.scale, size, "the prior's scale")
        mean = vector(prior.mean, size, "the prior's mean")
        self.prior = NormalInverseWishart(mean, np.float64(prior.kappa), np.float64(prior.nu), root, definite)

    def encode(self, observations: Observations) -> Encoded:
        wrong = f"{self.wrong_value} of {self.dimension or 'one or more'} numbers"
        rows = observations.vectors(self.dimension, wrong)
        observations.refuse(not self.dimension, wrong)
        observations.refuse_outside(
            rows, -LARGEST_VALUE, LARGEST_VALUE, f"takes finite numbers within ±{LARGEST_VALUE:g}"
        )
        return Encoded(self.check_range(observations, rows))

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Scatter:
        return self.statistic.read(accumulators)

    def mle(self, data: Scatter) -> Estimates:
        return all_unless(data.weight == 0, NO_DATA, {"mean": data.mean, "covariance": _covariance(data)})

    def standard_error(self, data: Scatter) -> Estimates:
        covariance = _covariance(data)
        spread = np.sqrt(np.diag(covariance))
        errors = {"mean": spread, "covariance": np.hypot(covariance, np.outer(spread, spread))}
        errors = {name: error / np.sqrt(data.weight) for name, error in errors.items()}
        errors = all_unless(singular(data.factor, data.rounding()), ON_BOUNDARY, errors)
        return all_unless(data.weight == 0, NO_DATA, errors)

    def log_likelihood(self, data: Scatter, params: dict[str, Any]) -> Real:
        point = parse(params, Point, "params")
        root, definite = matrix_root(point.covariance, self.dimension, "the covariance")
        if not definite:
            raise Refused("the covariance must be positive definite")
        rows = np.vstack([data.factor, np.sqrt(data.weight) * data.gap(vector(point.mean, self.dimension, "the mean"))])
        squares = (np.linalg.solve(root.T, rows.T) ** 2).sum()
        return -data.weight * (self.dimension * LOG_2PI / 2 + np.log(np.diag(root)).sum()) - squares / 2

    def posterior(self, data: Scatter) -> NormalInverseWishart:
        prior = self.prior
        if data.weight == 0:
            return prior
        kappa, gap = prior.kappa + data.weight, data.gap(prior.mean)
        root = triangular(data.factor, prior.root, gap * np.sqrt(prior.kappa / kappa * data.weight))
        definite = prior.definite or not singular(root, data.rounding() + 1e-15 * np.linalg.norm(root, axis=0))
        mean = blend(prior.mean, prior.kappa, data.mean, data.weight)
        return NormalInverseWishart(mean, kappa, prior.nu + data.weight, root, definite)

    def params(self, posterior: NormalInverseWishart) -> Estimates:
        return {"mean": posterior.mean, "kappa": posterior.kappa, "nu": posterior.nu, "scale": posterior.scale}

    def improper(self, posterior: NormalInverseWishart) -> Any:
        return not (self.dimension and posterior.definite and posterior.kappa > 0 and posterior.freedom > 0)

    def mode(self, posterior: NormalInverseWishart) -> Estimates:
        return {"mean": posterior.mean, "covariance": posterior.scale / (posterior.nu + self.dimension + 2)}

    def marginals(self, posterior: NormalInverseWishart) -> Mapping[str, Marginal]:
        return {"mean": posterior.spread_by(1 / posterior.kappa), "covariance": InverseWishart(posterior)}

    def scalars(self, posterior: NormalInverseWishart) -> Mapping[str, Any]:
        means, variances = posterior.spread_by(1 / posterior.kappa).each(), posterior.of_variances()
        items = range(self.dimension)
        return {f"mean[{i}]": StudentT(means.freedom, means.location[i], means.scale[i]) for i in items} | {
            f"covariance[{i}][{i}]": InverseGamma(variances.shape, variances.scale[i]) for i in items
        }

    def draw(self, posterior: NormalInverseWishart, random: Generator, size: int) -> Estimates:
        """By Bartlett's decomposition."""
        items = np.arange(self.dimension)
        bartlett = np.tril(random.standard_normal((size, self.dimension, self.dimension)), -1)
        bartlett[:, items, items] = np.sqrt(random.chisquare(posterior.nu - items, (size, self.dimension))) + 1e-150
        roots = np.linalg.solve(bartlett, posterior.root[None])
        noise = np.einsum("ni,nij->nj", random.standard_normal((size, self.dimension)), roots)
        return {"mean": posterior.mean + noise / np.sqrt(posterior.kappa), "covariance": roots.mT @ roots}

    def log_evidence(self, data: Scatter) -> Real:
        if self.improper(self.prior):
            return Undefined(IMPROPER_PRIOR)
        gain = self.posterior(data).log_normaliser() - self.prior.log_normaliser()
        return gain - data.weight * self.dimension * LOG_2PI / 2

    def predictive(self, posterior: NormalInverseWishart, given: Given) -> MultivariateT:
        return posterior.spread_by(1 + 1 / posterior.kappa)


def _covariance(data: Scatter) -> Rows:
    return np.asarray(data.factor.T @ data.factor / data.weight)
