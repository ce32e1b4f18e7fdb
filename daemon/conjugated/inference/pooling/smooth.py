"""Smooth functions of many streams' counts, through Chebyshev polynomials in their logarithms."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import expit, logit

from ...compiled.kernels import Accumulators, Floats, Rows, inlined, kernel
from ...distributions.scalar import Beta

_TERMS, _SMALLEST_LOG = 12, -750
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
    for i in range(logs.size):
        if logs[i] > _SMALLEST_LOG:
            panel, x = np.uint32(math.floor(logs[i]) - _SMALLEST_LOG), 2 * (logs[i] - math.floor(logs[i])) - 1
            term, following = weights[i], weights[i] * x
            for order in range(_TERMS):
                moments[panel, order] += term
                term, following = following, 2 * x * following - term


@inlined
def _stirling(x: float) -> float:
    inverse = 1 / (x * x)
    return (1 / 12 - (1 / 360 - (1 / 1260 - inverse / 1680) * inverse) * inverse) / x


@kernel
def log_beta_sum(a: float, points: Floats, weights: Floats) -> float:
    """The weighted sum of log B(a, point). Stirling's series keeps the digits where one side is huge."""
    total = 0.0
    for i in range(points.size):
        small, large = min(a, points[i]), max(a, points[i])
        if large < 20:
            rise = math.lgamma(small + large) - math.lgamma(large)
        else:
            rise = (large - 0.5) * math.log1p(small / large) + small * (math.log(small + large) - 1)
            rise += _stirling(small + large) - _stirling(large)
        total += weights[i] * (math.lgamma(small) - rise)
    return total


def quantiles(marginal: Any, levels: Floats) -> Any:
    """A row for each level. Many beta quantiles are interpolated, if that proves good to 1e-9 in log odds."""
    if isinstance(marginal, Beta) and marginal.alpha.size > 5000:
        logs = np.log([marginal.alpha, marginal.beta])
        low, span = logs.min(axis=1, keepdims=True), np.ptp(logs, axis=1, keepdims=True) + 1e-6
        for terms in (24, 48):
            nodes = chebyshev.chebpts1(terms)
            alpha, beta = np.exp(low + span * (nodes + 1) / 2)
            to_series = np.linalg.inv(chebyshev.chebvander(nodes, terms - 1))
            series = to_series @ logit(Beta(alpha[:, None], beta).quantile(levels[:, None, None])) @ to_series.T
            if max(np.abs(series[:, -1]).max(), np.abs(series[:, :, -1]).max()) < 1e-10:
                return expit(_interpolate(np.hstack(list(series)), 2 * (logs - low) / span - 1))
    return marginal.quantile(levels[:, None])


@kernel
def _interpolate(series: Rows, points: Rows) -> Rows:
    """Of square tables of coefficients side by side. Points go in blocks, which the processor takes at once."""
    terms, block = len(series), 64
    values, basis, partial = (
        np.zeros((series.shape[1] // terms, points.shape[1])),
        np.ones((2, terms, block)),
        np.empty(block),
    )
    for start in range(0, points.shape[1], block):
        size = min(block, points.shape[1] - start)
        for axis in range(2):
            for i in range(size):
                basis[axis, 1, i] = points[axis, start + i]
            for order in range(2, terms):
                for i in range(block):
                    basis[axis, order, i] = (
                        2 * basis[axis, 1, i] * basis[axis, order - 1, i] - basis[axis, order - 2, i]
                    )
        for column in range(series.shape[1]):
            partial[:] = 0.0
            for order in range(terms):
                coefficient = series[order, column]
                if abs(coefficient) > 3e-12:
                    for i in range(block):
                        partial[i] += coefficient * basis[0, order, i]
            row, second = values[column // terms, start : start + size], basis[1, column % terms]
            for i in range(size):
                row[i] += partial[i] * second[i]
    return values
