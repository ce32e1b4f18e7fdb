"""Quantiles of very many beta distributions at once.

A quantile's log odds is a smooth function of the logarithms of the two shapes. So it is computed exactly on a small
grid that spans all the streams, and each stream's is read from the Chebyshev series through that grid.
"""

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import betaincinv, expit, logit

from ..compiled.kernels import Floats, Rows, kernel

_BLOCK = 64


def interpolated_quantiles(alpha: Floats, beta: Floats, levels: Floats) -> Rows | None:
    """A row for each level, good to about 1e-9 in log odds. None if the shapes vary too widely for that."""
    logs = np.log([alpha, beta])
    low = logs.min(axis=1, keepdims=True)
    span = np.ptp(logs, axis=1, keepdims=True) + 1e-6
    for terms in (24, 48):
        nodes = chebyshev.chebpts1(terms)
        grid_alpha, grid_beta = np.exp(low + span * (nodes + 1) / 2)
        exact = logit(betaincinv(grid_alpha[:, None], grid_beta, levels[:, None, None]))
        to_series = np.linalg.inv(chebyshev.chebvander(nodes, terms - 1))
        series = to_series @ exact @ to_series.T
        last_terms = max(np.abs(series[:, -1]).max(), np.abs(series[:, :, -1]).max())
        if last_terms < 1e-10:
            points = 2 * (logs - low) / span - 1
            return np.asarray(expit(_evaluate_series(np.hstack(list(series)), points)))
    return None


@kernel
def _evaluate_series(series: Rows, points: Rows) -> Rows:
    """Evaluates Chebyshev series in two variables, whose square tables of coefficients stand side by side.

    The points go in blocks, so that the innermost loops become vector instructions.
    """
    terms = len(series)
    values = np.zeros((series.shape[1] // terms, points.shape[1]))
    basis = np.ones((2, terms, _BLOCK))
    partial = np.empty(_BLOCK)
    for start in range(0, points.shape[1], _BLOCK):
        size = min(_BLOCK, points.shape[1] - start)
        for axis in range(2):
            for i in range(size):
                basis[axis, 1, i] = points[axis, start + i]
            for order in range(2, terms):
                for i in range(_BLOCK):
                    doubled = 2 * basis[axis, 1, i] * basis[axis, order - 1, i]
                    basis[axis, order, i] = doubled - basis[axis, order - 2, i]
        for column in range(series.shape[1]):
            partial[:] = 0.0
            for order in range(terms):
                coefficient = series[order, column]
                if abs(coefficient) > 3e-12:  # Most are too small to matter.
                    for i in range(_BLOCK):
                        partial[i] += coefficient * basis[0, order, i]
            row = values[column // terms, start : start + size]
            second_basis = basis[1, column % terms]
            for i in range(size):
                row[i] += partial[i] * second_basis[i]
    return values
