"""Distributions of one number, on `scipy.special`: a frozen `scipy.stats` one costs a hundred times more."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from .figures import INFINITE_MEAN, Real, Undefined, unless

LOG_2PI = float(np.log(2 * np.pi))


class Density(Protocol):
    def log_density(self, x: Real, /) -> Real: ...


class Marginal(Protocol):
    def expectation(self) -> Real: ...

    def quantile(self, p: Real, /) -> Real: ...


@dataclass(slots=True)
class Normal:
    mean: Real
    variance: Real

    def expectation(self) -> Real:
        return self.mean

    def quantile(self, p: Real) -> Real:
        return self.mean + np.sqrt(self.variance) * special.ndtri(p)

    def log_density(self, x: Real) -> Real:
        return -(LOG_2PI + np.log(self.variance) + (x - self.mean) ** 2 / self.variance) / 2


@dataclass(slots=True)
class StudentT:
    freedom: Real
    location: Real
    scale: Real

    def expectation(self) -> Real:
        return unless(self.freedom <= 1, INFINITE_MEAN, self.location)

    def quantile(self, p: Real) -> Real:
        return self.location + self.scale * special.stdtrit(self.freedom, p)

    def log_density(self, x: Real) -> Real:
        distance = ((x - self.location) / self.scale) ** 2
        constant = special.betaln(self.freedom / 2, 0.5) + np.log(self.scale * np.sqrt(self.freedom))
        return -(self.freedom + 1) / 2 * np.log1p(distance / self.freedom) - constant


@dataclass(slots=True)
class Gamma:
    shape: Real
    rate: Real

    def expectation(self) -> Real:
        return self.shape / self.rate

    def quantile(self, p: Real) -> Real:
        return special.gammaincinv(self.shape, p) / self.rate


@dataclass(slots=True)
class InverseGamma:
    shape: Real
    scale: Real

    def expectation(self) -> Real:
        return unless(self.shape <= 1, INFINITE_MEAN, self.scale / (self.shape - 1))

    def quantile(self, p: Real) -> Real:
        return self.scale / special.gammainccinv(self.shape, p)


@dataclass(slots=True)
class Beta:
    alpha: Real
    beta: Real

    def expectation(self) -> Real:
        return self.alpha / (self.alpha + self.beta)

    def quantile(self, p: Real) -> Real:
        return special.betaincinv(self.alpha, self.beta, p)


@dataclass(slots=True)
class LogStudentT:
    """A number whose logarithm is Student's t. Its tail is too heavy for a mean."""

    logarithm: StudentT

    def expectation(self) -> Real:
        return Undefined(INFINITE_MEAN)

    def quantile(self, p: Real) -> Real:
        return np.exp(self.logarithm.quantile(p))

    def log_density(self, x: Real) -> Real:
        return self.logarithm.log_density(np.log(x)) - np.log(x)
