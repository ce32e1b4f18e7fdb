"""Distributions of one number, on `scipy.special`: a frozen `scipy.stats` one costs a hundred times more."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator
from scipy import special

from .undefined import INFINITE_MEAN, Real, Undefined, unless

LOG_2PI = float(np.log(2 * np.pi))


class Marginal(Protocol):
    def expectation(self) -> Real: ...

    def quantile(self, p: Real, /) -> Real: ...


class Predictive(Marginal, Protocol):
    def log_density(self, x: Any, /) -> Real: ...

    def tail(self, x: Any, /) -> Real:
        """The probability of a value at least as far out, on either side."""


class Scalar:
    """`below` and `above` each include x itself, and each is exact in its own tail."""

    __slots__ = ()

    def cdf(self, x: Real) -> Real:
        raise NotImplementedError

    def sf(self, x: Real) -> Real:
        raise NotImplementedError

    def tail(self, x: Real) -> Real:
        return min(2 * self.cdf(x), 2 * self.sf(x), 1.0)


@dataclass(slots=True)
class Normal(Scalar):
    mean: Real
    variance: Real

    def expectation(self) -> Real:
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


@dataclass(slots=True)
class StudentT(Scalar):
    freedom: Real
    location: Real
    scale: Real

    def expectation(self) -> Real:
        return unless(self.freedom <= 1, INFINITE_MEAN, self.location)

    def quantile(self, p: Real) -> Real:
        return self.location + self.scale * special.stdtrit(self.freedom, p)

    def cdf(self, x: Real) -> Real:
        return special.stdtr(self.freedom, (x - self.location) / self.scale)

    def sf(self, x: Real) -> Real:
        return special.stdtr(self.freedom, (self.location - x) / self.scale)

    def log_density(self, x: Real) -> Real:
        distance = ((x - self.location) / self.scale) ** 2
        constant = special.betaln(self.freedom / 2, 0.5) + np.log(self.scale * np.sqrt(self.freedom))
        return -(self.freedom + 1) / 2 * np.log1p(distance / self.freedom) - constant

    def draw(self, random: Generator, size: Any) -> Real:
        return self.location + self.scale * random.standard_t(self.freedom, size)


@dataclass(slots=True)
class Gamma(Scalar):
    shape: Real
    rate: Real

    def expectation(self) -> Real:
        return self.shape / self.rate

    def quantile(self, p: Real) -> Real:
        return special.gammaincinv(self.shape, p) / self.rate

    def cdf(self, x: Real) -> Real:
        return special.gammainc(self.shape, np.maximum(x, 0) * self.rate)

    def sf(self, x: Real) -> Real:
        return special.gammaincc(self.shape, np.maximum(x, 0) * self.rate)

    def draw(self, random: Generator, size: Any) -> Real:
        return random.standard_gamma(self.shape, size) / self.rate


@dataclass(slots=True)
class InverseGamma(Scalar):
    shape: Real
    scale: Real

    def expectation(self) -> Real:
        return unless(self.shape <= 1, INFINITE_MEAN, self.scale / (self.shape - 1))

    def quantile(self, p: Real) -> Real:
        return self.scale / special.gammainccinv(self.shape, p)

    def cdf(self, x: Real) -> Real:
        return special.gammaincc(self.shape, self.scale / np.maximum(x, 0))

    def sf(self, x: Real) -> Real:
        return special.gammainc(self.shape, self.scale / np.maximum(x, 0))

    def draw(self, random: Generator, size: Any) -> Real:
        return self.scale / random.standard_gamma(self.shape, size)


@dataclass(slots=True)
class Beta(Scalar):
    alpha: Real
    beta: Real

    def expectation(self) -> Real:
        return self.alpha / (self.alpha + self.beta)

    def quantile(self, p: Real) -> Real:
        return special.betaincinv(self.alpha, self.beta, p)

    def cdf(self, x: Real) -> Real:
        return special.betainc(self.alpha, self.beta, np.clip(x, 0, 1))

    def sf(self, x: Real) -> Real:
        return special.betaincc(self.alpha, self.beta, np.clip(x, 0, 1))

    def draw(self, random: Generator, size: Any) -> Real:
        return random.beta(self.alpha, self.beta, size)


@dataclass(slots=True)
class LogStudentT(Scalar):
    """A number whose logarithm is Student's t. Its tail is too heavy for a mean."""

    logarithm: StudentT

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


class Tabulated(Scalar):
    """A count from 0 to some bound, given by the logarithms of its probabilities up to a constant."""

    def __init__(self, logs: Real) -> None:
        self._logs = logs - np.logaddexp.reduce(logs - logs.max()) - logs.max()
        self._shares = np.exp(self._logs)

    def expectation(self) -> Real:
        return self._shares @ np.arange(self._shares.size)

    def quantile(self, p: Real) -> Real:
        return np.searchsorted(np.cumsum(self._shares[:-1]), p * (1 - 1e-14)).astype(float)

    def cdf(self, x: Real) -> Real:
        return self._shares[: int(x) + 1].sum()

    def sf(self, x: Real) -> Real:
        return self._shares[int(x) :].sum()

    def log_density(self, x: Real) -> Real:
        return self._logs[int(x)]
