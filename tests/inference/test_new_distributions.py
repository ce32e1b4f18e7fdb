"""`compare` integrates any continuous distribution through its cdf and quantile function alone."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

from conjugated.distributions.base import Scalar
from conjugated.distributions.curves import EXP, EXPIT, IDENTITY, join
from conjugated.distributions.scalar import Normal
from conjugated.inference.quadrature import gap_quantiles, integrate_best

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class FromScipy(Scalar):
    def __init__(self, frozen, link=IDENTITY):
        self.frozen, self.link = frozen, link

    def cdf(self, x):
        return self.frozen.cdf(x)

    def sf(self, x):
        return self.frozen.sf(x)

    def quantile(self, p):
        return self.frozen.ppf(p)

    def expectation(self):
        return self.frozen.mean()


def average(function, distribution, other):
    """Of a function of a draw from the distribution. The other's ends are where it may have a kink."""
    kinks = [p for p in distribution.cdf(other.support()) if 0 < p < 1]
    return integrate.quad(lambda p: function(distribution.ppf(p)), 0, 1, points=kinks or None, limit=200)[0]


# A family, the arguments of two streams, and a link.
PAIRS = {
    "a density that starts with a jump": (stats.pareto, (12, 0, 3.0), (7, 0, 2.9), IDENTITY),
    "the same on logarithms": (stats.pareto, (12, 0, 3.0), (7, 0, 2.9), EXP),
    "very narrow": (stats.pareto, (1e7, 0, 3.0), (2e7, 0, 3.0000001), IDENTITY),
    "jumps at both ends": (stats.uniform, (0, 2), (0.5, 1), IDENTITY),
    "a kink": (stats.laplace, (-3, 1), (-2.5, 0.01), IDENTITY),
    "a kink away from the median": (stats.triang, (0.2, 1, 2), (0.9, 0.5, 2), IDENTITY),
    "no mean": (stats.cauchy, (0, 1), (2, 5), IDENTITY),
    "infinite at zero": (stats.weibull_min, (0.4, 0, 1), (0.7, 0, 2), EXP),
    "infinite at both ends": (stats.beta, (0.5, 0.6), (2, 0.7), EXPIT),
}


@pytest.mark.parametrize(("family", "first", "second", "link"), PAIRS.values(), ids=PAIRS)
def test_two_streams_agree_with_scipys_integrals(family, first, second, link):
    a, b = family(*first), family(*second)
    curves = FromScipy(family(*np.array([first, second], float).T), link).tabulate()
    chances = np.zeros(2)
    integrate_best(*curves, True, 0.0, chances)
    b_is_best = average(a.cdf, b, a)
    assert chances == approx([1 - b_is_best, b_is_best], abs=3e-7)
    gap = gap_quantiles(*curves, 0, False, np.array([0.9]))[1, 0]
    assert average(lambda x: a.sf(x - gap), b, a) == approx(0.9, abs=1e-4)


def test_streams_whose_ranges_are_far_apart():
    curves = FromScipy(stats.pareto(np.array([1e6, 1e6]), scale=np.array([3.0, 50.0]))).tabulate()
    chances = np.zeros(2)
    integrate_best(*curves, True, 0.0, chances)
    assert chances == approx([0, 1], abs=1e-6)


def test_a_new_distribution_can_be_compared_with_a_compiled_one():
    new = stats.logistic(1, 0.5)
    curves = join([FromScipy(new).tabulate(), Normal(0.0, 4.0).tabulate()], np.array([1, 0]))
    chances = np.zeros(2)
    integrate_best(*curves, True, 0.0, chances)
    assert chances[1] == approx(new.expect(stats.norm(0, 2).cdf), abs=1e-7)


def test_a_mean_that_lies_in_the_far_tail_is_not_used():
    means = FromScipy(stats.pareto(np.array([1.1, 3.0]))).integrable_mean()
    assert np.isnan(means[0])
    assert means[1] == approx(1.5)
