"""The Dirichlet distribution over the shares of named labels, for one stream."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from ..compiled.kernels import Floats
from .scalar import Beta
from .undefined import Estimates, Real, Undefined


def by_label(labels: list[str], estimates: Floats) -> Estimates:
    return dict(zip(labels, estimates.tolist(), strict=True))


class Dirichlet(NamedTuple):
    labels: list[str]
    alpha: Floats

    def marginals(self) -> Beta:
        """Every label against the rest. Summing the rest avoids a subtraction that could cancel."""
        before = np.cumsum(np.append(0.0, self.alpha))[:-1]
        after = np.cumsum(np.append(0.0, self.alpha[::-1]))[:-1][::-1]
        return Beta(self.alpha, before + after)

    def log_normaliser(self) -> Real:
        return gammaln(self.alpha).sum() - gammaln(self.alpha.sum())


class DirichletMultinomial(NamedTuple):
    """The next labels, when their shares are Dirichlet.

    A value is one label, or a map of counts that stands for one sequence of labels in a given order.
    """

    labels: list[str]
    alpha: Floats

    def expectation(self) -> Estimates:
        return by_label(self.labels, self.alpha / self.alpha.sum())

    def quantile(self, p: Real) -> Real:
        return Undefined("labels have no order")

    def log_density(self, value: str | dict[str, float]) -> Real:
        given = {value: 1.0} if isinstance(value, str) else value
        counts = {label: count for label, count in given.items() if count}
        if not counts:
            return 0.0
        alpha_of = by_label(self.labels, self.alpha)
        alpha = np.array([alpha_of[label] for label in counts])
        sizes = np.array(list(counts.values()))
        return _log_rising_factorial(alpha, sizes).sum() - _log_rising_factorial(self.alpha.sum(), sizes.sum())

    def tail(self, value: str | dict[str, float]) -> Real:
        """The probability of a label that is no more probable than this one."""
        if not isinstance(value, str):
            return Undefined("a map of counts has no tail")
        own = self.alpha[self.labels.index(value)]
        return self.alpha[self.alpha <= own].sum() / self.alpha.sum()


def _log_rising_factorial(start: Real, factors: Real) -> Real:
    """The log of start × (start + 1) × ..., by way of the beta function, which keeps its digits at a large start."""
    return gammaln(factors) - betaln(start, factors)
