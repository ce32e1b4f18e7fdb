"""Distributions of counts, each for one stream."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaincc, betaln, xlogy

from .base import Count
from .undefined import Real


class Tabulated(Count):
    """A count from 0 to some bound, given by the logarithms of its probabilities up to a constant."""

    def __init__(self, logs: Real) -> None:
        self._logs = logs - np.logaddexp.reduce(logs - logs.max()) - logs.max()
        self._probabilities = np.exp(self._logs)

    def expectation(self) -> Real:
        return self._probabilities @ np.arange(self._probabilities.size)

    def quantile(self, p: Real) -> Real:
        # The margin lets a sum that is p but for rounding count as reaching it.
        return np.searchsorted(np.cumsum(self._probabilities[:-1]), p * (1 - 1e-14)).astype(float)

    def cdf(self, x: Real) -> Real:
        return self._probabilities[: int(x) + 1].sum()

    def sf(self, x: Real) -> Real:
        return self._probabilities[int(x) :].sum()

    def log_density(self, x: Real) -> Real:
        return self._logs[int(x)]


def beta_binomial(trials: float, alpha: Real, beta: Real) -> Tabulated:
    """Built from the ratios of neighbouring probabilities, which keep their digits at any count."""
    k = np.arange(trials)
    ratios = (trials - k) / (k + 1) * (alpha + k) / (beta + (trials - k - 1))
    return Tabulated(np.append(0.0, np.cumsum(np.log(ratios))))


@dataclass(slots=True)
class NegativeBinomial(Count):
    """A Poisson count whose mean is gamma, with this shape and with `odds` as its scale."""

    shape: Real
    odds: Real

    def expectation(self) -> Real:
        return self.shape * self.odds

    def above_quantile(self, p: Real) -> Real:
        """By Markov's inequality."""
        return np.ceil(self.expectation() / (1 - p))

    def cdf(self, x: Real) -> Real:
        return betaincc(x + 1, self.shape, self.odds / (1 + self.odds))

    def sf(self, x: Real) -> Real:
        return betainc(x, self.shape, self.odds / (1 + self.odds)) if x else 1.0

    def log_density(self, x: Real) -> Real:
        log_ways = -betaln(x + 1, self.shape) - np.log(self.shape + x)
        return log_ways + xlogy(x, self.odds) - (self.shape + x) * np.log1p(self.odds)
