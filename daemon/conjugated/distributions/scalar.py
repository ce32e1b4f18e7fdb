"""Continuous distributions of one number.

Those that are posteriors tabulate themselves from their compiled densities, which is much faster than the general
way. Each says where its peak lies after its link, and how wide it is there.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from ..compiled.kernels import Floats
from .base import LOG_2PI, Scalar
from .curves import EXP, EXPIT, IDENTITY, Curves
from .interpolation import interpolated_quantiles
from .tabulation import BETA, GAMMA, INVERSE_GAMMA, NORMAL, SMALLEST_TAIL_INDEX, STUDENT_T, from_density
from .undefined import INFINITE_MEAN, NO_UNIQUE_MODE, Real, Undefined, either, or_nan, unless


class Compiled(Scalar):
    """A distribution that `tabulation.from_density` knows, and whose tail it follows as far as its mean needs."""

    __slots__ = ()

    def integrable_mean(self) -> Real:
        return or_nan(self.expectation())


@dataclass(slots=True)
class Normal(Compiled):
    mean: Real
    variance: Real

    def expectation(self) -> Real:
        return self.mean

    def mode(self) -> Real:
        return self.mean

    def quantile(self, p: Real) -> Real:
        return self.mean + np.sqrt(self.variance) * special.ndtri(p)

    def cdf(self, x: Real) -> Real:
        return special.ndtr((x - self.mean) / np.sqrt(self.variance))

    def sf(self, x: Real) -> Real:
        return special.ndtr((self.mean - x) / np.sqrt(self.variance))

    def log_density(self, x: Real) -> Real:
        return -(LOG_2PI + np.log(self.variance) + (x - self.mean) ** 2 / self.variance) / 2

    def draw(self, random: Generator, size: Any) -> Real:
        return self.mean + np.sqrt(self.variance) * random.standard_normal(size)

    def tabulate(self) -> Curves:
        return from_density(IDENTITY, NORMAL, self.mean, np.sqrt(self.variance), 1)


@dataclass(slots=True)
class StudentT(Compiled):
    df: Real
    location: Real
    scale: Real

    def expectation(self) -> Real:
        return unless(self.df <= 1, INFINITE_MEAN, self.location)

    def quantile(self, p: Real) -> Real:
        return self.location + self.scale * special.stdtrit(self.df, p)

    def cdf(self, x: Real) -> Real:
        return special.stdtr(self.df, (x - self.location) / self.scale)

    def sf(self, x: Real) -> Real:
        return special.stdtr(self.df, (self.location - x) / self.scale)

    def log_density(self, x: Real) -> Real:
        squared_distance = ((x - self.location) / self.scale) ** 2
        log_normaliser = special.betaln(self.df / 2, 0.5) + np.log(self.scale * np.sqrt(self.df))
        return -(self.df + 1) / 2 * np.log1p(squared_distance / self.df) - log_normaliser

    def draw(self, random: Generator, size: Any) -> Real:
        return self.location + self.scale * random.standard_t(self.df, size)

    def tabulate(self) -> Curves:
        return from_density(IDENTITY, STUDENT_T, self.location, self.scale, 1, self.df)

    def integrable_mean(self) -> Real:
        return either(self.df > SMALLEST_TAIL_INDEX, self.location, np.nan)


@dataclass(slots=True)
class LogStudentT(Compiled):
    """A number whose logarithm is Student's t. Its tail is too heavy for a mean."""

    logarithm: StudentT
    link = EXP

    def expectation(self) -> Real:
        return Undefined(INFINITE_MEAN)

    def quantile(self, p: Real) -> Real:
        return np.exp(self.logarithm.quantile(p))

    def cdf(self, x: Real) -> Real:
        return self.logarithm.cdf(np.log(np.maximum(x, 0)))

    def sf(self, x: Real) -> Real:
        return self.logarithm.sf(np.log(np.maximum(x, 0)))

    def log_density(self, x: Real) -> Real:
        return self.logarithm.log_density(np.log(x)) - np.log(x)

    def draw(self, random: Generator, size: Any) -> Real:
        return np.exp(self.logarithm.draw(random, size))

    def tabulate(self) -> Curves:
        return self.logarithm.tabulate()._replace(link=EXP)


@dataclass(slots=True)
class Gamma(Compiled):
    shape: Real
    rate: Real
    link = EXP

    def expectation(self) -> Real:
        return self.shape / self.rate

    def mode(self) -> Real:
        return np.maximum(self.shape - 1, 0) / self.rate

    def quantile(self, p: Real) -> Real:
        return special.gammaincinv(self.shape, p) / self.rate

    def cdf(self, x: Real) -> Real:
        return special.gammainc(self.shape, np.maximum(x, 0) * self.rate)

    def sf(self, x: Real) -> Real:
        return special.gammaincc(self.shape, np.maximum(x, 0) * self.rate)

    def log_normaliser(self) -> Real:
        return special.gammaln(self.shape) - self.shape * np.log(self.rate)

    def draw(self, random: Generator, size: Any) -> Real:
        return random.standard_gamma(self.shape, size) / self.rate

    def tabulate(self) -> Curves:
        return from_density(EXP, GAMMA, np.log(self.shape / self.rate), 1, self.shape**-0.5, self.shape)


@dataclass(slots=True)
class InverseGamma(Compiled):
    shape: Real
    scale: Real
    link = EXP

    def expectation(self) -> Real:
        return unless(self.shape <= 1, INFINITE_MEAN, self.scale / (self.shape - 1))

    def mode(self) -> Real:
        return self.scale / (self.shape + 1)

    def quantile(self, p: Real) -> Real:
        return self.scale / special.gammainccinv(self.shape, p)

    def cdf(self, x: Real) -> Real:
        return special.gammaincc(self.shape, self.scale / np.maximum(x, 0))

    def sf(self, x: Real) -> Real:
        return special.gammainc(self.shape, self.scale / np.maximum(x, 0))

    def log_normaliser(self) -> Real:
        return special.gammaln(self.shape) - self.shape * np.log(self.scale)

    def draw(self, random: Generator, size: Any) -> Real:
        return self.scale / random.standard_gamma(self.shape, size)

    def tabulate(self) -> Curves:
        return from_density(EXP, INVERSE_GAMMA, np.log(self.scale / self.shape), 1, self.shape**-0.5, self.shape)

    def integrable_mean(self) -> Real:
        return either(self.shape > SMALLEST_TAIL_INDEX, or_nan(self.expectation()), np.nan)


@dataclass(slots=True)
class Beta(Compiled):
    alpha: Real
    beta: Real
    link = EXPIT

    def expectation(self) -> Real:
        return self.alpha / (self.alpha + self.beta)

    def mode(self) -> Real:
        """A shape below 1 puts the mode at that end. With both below 1, or both 1, there is no single mode."""
        alpha, beta = self.alpha, self.beta
        mode = (alpha - 1) / ((alpha - 1) + (beta - 1))
        mode = either(beta < 1, 1.0, mode)
        mode = either(alpha < 1, 0.0, mode)
        is_u_shaped = (alpha < 1) & (beta < 1)
        is_flat = (alpha == 1) & (beta == 1)
        return unless(is_u_shaped | is_flat, NO_UNIQUE_MODE, mode)

    def quantile(self, p: Real) -> Real:
        return special.betaincinv(self.alpha, self.beta, p)

    def quantile_rows(self, levels: Floats) -> Real:
        """Inverting the incomplete beta function is slow, so the quantiles of very many streams are interpolated."""
        if self.alpha.size > 5000:
            rows = interpolated_quantiles(self.alpha, self.beta, levels)
            if rows is not None:
                return rows
        return self.quantile(levels[:, None])

    def cdf(self, x: Real) -> Real:
        return special.betainc(self.alpha, self.beta, np.clip(x, 0, 1))

    def sf(self, x: Real) -> Real:
        return special.betaincc(self.alpha, self.beta, np.clip(x, 0, 1))

    def log_normaliser(self) -> Real:
        return special.betaln(self.alpha, self.beta)

    def draw(self, random: Generator, size: Any) -> Real:
        return random.beta(self.alpha, self.beta, size)

    def tabulate(self) -> Curves:
        spread = np.sqrt(1 / self.alpha + 1 / self.beta)
        return from_density(EXPIT, BETA, np.log(self.alpha / self.beta), 1, spread, self.alpha, self.beta)


@dataclass(slots=True)
class Lomax(Scalar):
    """An exponential duration whose rate is gamma, which is also called Pareto's second type."""

    shape: Real
    scale: Real
    link = EXP

    def expectation(self) -> Real:
        return unless(self.shape <= 1, INFINITE_MEAN, self.scale / (self.shape - 1))

    def quantile(self, p: Real) -> Real:
        return self.scale * np.expm1(-np.log1p(-p) / self.shape)

    def cdf(self, x: Real) -> Real:
        return -np.expm1(self._log_sf(x))

    def sf(self, x: Real) -> Real:
        return np.exp(self._log_sf(x))

    def _log_sf(self, x: Real) -> Real:
        return -self.shape * np.log1p(np.maximum(x, 0) / self.scale)

    def log_density(self, x: Real) -> Real:
        return np.log(self.shape / self.scale) - (self.shape + 1) * np.log1p(x / self.scale)
