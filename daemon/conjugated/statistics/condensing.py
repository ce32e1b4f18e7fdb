"""Sums of smooth functions over very many streams' counts, at the cost of a few hundred terms.

Pooling evaluates such sums thousands of times. Within a factor of e, a smooth function of log(count) is very nearly
a short Chebyshev series. So all the counts in that stretch can be replaced by the series' nodes, with weights that
give every polynomial of that degree the same sum.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from ..compiled.kernels import Accumulators, Floats, inlined, kernel

_TERMS = 12
_SMALLEST_LOG = -750  # Below that of any positive double.
_NODES = chebyshev.chebpts1(_TERMS)
_TO_WEIGHTS = np.linalg.inv(chebyshev.chebvander(_NODES, _TERMS - 1))


class Condensed(NamedTuple):
    points: Floats
    weights: Floats


def condense(values: Floats, weights: Floats | None = None) -> Condensed:
    """A few hundred points, over which a smooth function of log(value) has the same weighted sum. Drops zeros."""
    weights = np.ones(values.size) if weights is None else np.ascontiguousarray(weights)
    if values.size <= 500:
        return Condensed(values[values > 0], weights[values > 0])
    moments = np.zeros((-2 * _SMALLEST_LOG, _TERMS))
    _gather_moments(np.log(values), weights, moments)
    panels = np.flatnonzero(moments[:, 0])
    points = np.exp((panels + _SMALLEST_LOG)[:, None] + (_NODES + 1) / 2)
    return Condensed(points.ravel(), (moments[panels] @ _TO_WEIGHTS).ravel())


@kernel
def _gather_moments(logs: Floats, weights: Floats, moments: Accumulators) -> None:
    """Adds each Chebyshev polynomial of each value to the row for the whole part of its logarithm."""
    for i in range(logs.size):
        if logs[i] > _SMALLEST_LOG:
            whole_part = math.floor(logs[i])
            panel = np.uint32(whole_part - _SMALLEST_LOG)
            x = 2 * (logs[i] - whole_part) - 1
            term = weights[i]
            following = weights[i] * x
            for order in range(_TERMS):
                moments[panel, order] += term
                term, following = following, 2 * x * following - term


@inlined
def _stirling(x: float) -> float:
    """What Stirling's series adds to the leading terms of lgamma(x)."""
    inverse = 1 / (x * x)
    return (1 / 12 - (1 / 360 - (1 / 1260 - inverse / 1680) * inverse) * inverse) / x


@kernel
def log_beta_sum(a: float, points: Floats, weights: Floats) -> float:
    """The weighted sum of log B(a, point). Stirling's series keeps the digits where one side is huge."""
    total = 0.0
    for i in range(points.size):
        small = min(a, points[i])
        large = max(a, points[i])
        if large < 20:
            rise = math.lgamma(small + large) - math.lgamma(large)
        else:
            rise = (large - 0.5) * math.log1p(small / large) + small * (math.log(small + large) - 1)
            rise += _stirling(small + large) - _stirling(large)
        total += weights[i] * (math.lgamma(small) - rise)
    return total
