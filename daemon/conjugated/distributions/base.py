"""What the engine asks of a distribution, and the base classes that derive most of it.

The method names are SciPy's where it has one. A frozen `scipy.stats` distribution costs a hundred times more to
make than these, which call `scipy.special` directly. A distribution's parameters are scalars for one stream and
arrays for many, and its methods broadcast over them.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.random import Generator

from conjugated_client.protocol.errors import Refused

from ..compiled.kernels import Floats
from .curves import IDENTITY, Curves
from .tabulation import FIRST_LEVELS, from_cdf
from .undefined import NO_FORMULA, Real, Undefined, or_nan

LOG_2PI = float(np.log(2 * np.pi))


class Marginal(Protocol):
    """The posterior of one parameter, which may be a vector or a matrix."""

    def expectation(self) -> Real: ...

    def quantile(self, p: Real, /) -> Real: ...


class Predictive(Marginal, Protocol):
    """The distribution of the next observation."""

    def log_density(self, x: Any, /) -> Real: ...

    def tail(self, x: Any, /) -> Real:
        """The probability of a value at least as far out, on either side."""


class Scalar(ABC):
    """The distribution of one number. Its `cdf`, `sf` and `quantile` are enough to compare it, draw it and plot it."""

    __slots__ = ()

    # EXP for a positive number and EXPIT for a probability. `compare` needs that where a density is infinite at an
    # end of its range, and it compares only distributions that have the same link.
    link: ClassVar[int] = IDENTITY

    @abstractmethod
    def cdf(self, x: Real) -> Real:
        """The probability of x or less, for any x from minus to plus infinity."""

    @abstractmethod
    def sf(self, x: Real) -> Real:
        """The probability of x or more. It is not taken as 1 - cdf, which has no digits left in the far tail."""

    @abstractmethod
    def quantile(self, p: Real) -> Real:
        """The smallest x whose cdf reaches p."""

    def expectation(self) -> Real:
        return Undefined(NO_FORMULA)

    def mode(self) -> Real:
        return Undefined(NO_FORMULA)

    def log_density(self, x: Real) -> Real:
        """Only a predictive distribution needs it. For a count, it is the log of the probability."""
        raise Refused("the model has no formula for the density of a value")

    def tail(self, x: Real) -> Real:
        """The two-sided tail probability of x, for one stream."""
        return min(2 * self.cdf(x), 2 * self.sf(x), 1.0)

    def draw(self, random: Generator, size: Any) -> Real:
        """Independent draws, with the streams along the last axis of `size`."""
        return self.quantile(random.random(size))

    def quantile_rows(self, levels: Floats) -> Real:
        """A row for each level, with a column for each stream."""
        return self.quantile(levels[:, None])

    def tabulate(self) -> Curves:
        """The cdf in the form that `compare` integrates."""
        return from_cdf(self.cdf, self.quantile, self.link)

    def integrable_mean(self) -> Real:
        """The expectation, or NaN where the tails that `tabulate` leaves out hold a noticeable part of it."""
        left_out = FIRST_LEVELS[0]
        lowest, low, high, highest = (self.quantile(p) for p in (left_out, 0.25, 0.75, 1 - left_out))
        is_reached = (highest - lowest) * left_out < 1e-4 * (high - low)
        return np.where(is_reached, or_nan(self.expectation()), np.nan)


class Count(Scalar):
    """The distribution of a whole number from 0 up, for one stream. Its quantiles are found from its cdf."""

    __slots__ = ()

    def quantile(self, p: Real) -> Real:
        low = -1.0
        high = self.above_quantile(p)
        while low < (middle := np.floor((low + high) / 2)) < high:
            if self.cdf(middle) >= p:
                high = middle
            else:
                low = middle
        return high

    def above_quantile(self, p: Real) -> Real:
        """Some count whose cdf reaches p, or infinity."""
        count = 1.0
        while count < np.inf and self.cdf(count) < p:
            count *= 2
        return count
