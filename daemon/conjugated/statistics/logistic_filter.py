"""Assumed-density filtering for logistic regression (Opper, A Bayesian approach to on-line learning).

After each observation the posterior is replaced by the Gaussian with the same mean and covariance. The likelihood
depends on the coefficients only through the observation's log odds, so only that one number needs integrating. The
covariance is kept as a square root, by Potter's update, which keeps it positive definite whatever the rounding.
"""

import math

import numpy as np

from ..compiled.kernels import Accumulators, Codes, Floats, Rows, inlined, kernel
from .base import COUNT, WEIGHT, Field, Filter

LOG_EVIDENCE, MEAN = 2, 3  # The square root follows the mean, row by row.

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)
# Panels of the quadrature end at these distances from the sigmoid's bend.
_PANEL_ENDS = np.array([-30.0, -8.0, -2.0, 2.0, 8.0, 30.0, np.inf])


class LogisticFilter(Filter):
    """Takes rows of features and then an outcome. The coefficients do not drift, so times make no difference."""

    def __init__(self, prior_mean: Floats, prior_spread: Rows, intercept: bool) -> None:
        size = prior_mean.size
        fields = [
            Field("log_evidence", 0, signed=True),
            Field("mean", 0, (size,), signed=True),
            Field("spread", 0, (size * size,), signed=True),
        ]
        super().__init__("filter", fields)
        self._start = np.append(prior_mean, prior_spread)
        self._size = size
        self._intercept = intercept
        self.dimension = size + 1
        self.nanoseconds = 1000 + 2 * size * size

    def update(
        self,
        accumulators: Accumulators,
        targets: Codes,
        codes: Codes,
        values: Floats,
        sizes: Floats,
        weights: Floats,
        times: Floats,
    ) -> None:
        _update(accumulators, targets, codes, values, weights, self._start, self._size, self._intercept)


@inlined
def _log_sigmoid(x: float) -> tuple[float, float]:
    """log(sigmoid(x)) and its slope, without overflow."""
    small = math.exp(-abs(x))
    slope = (small if x > 0 else 1.0) / (1.0 + small)
    return min(x, 0.0) - math.log1p(small), slope


@inlined
def _peak(mean: float, variance: float, weight: float) -> float:
    """A point near the mode of the tilted distribution, by Newton's method inside a shrinking bracket."""
    x = low = mean
    high = mean + variance * weight
    for attempt in range(300):
        slope = _log_sigmoid(x)[1]
        gradient = weight * slope - (x - mean) / variance
        curvature = weight * slope * (1 - slope) + 1 / variance
        if abs(gradient) < 0.1 * math.sqrt(curvature):
            break
        if gradient > 0:
            low = x
        else:
            high = x
        x += gradient / curvature
        if not low < x < high or attempt % 4 == 3:  # The bracket can span many orders of magnitude.
            x = math.sinh((math.asinh(low) + math.asinh(high)) / 2)
    return x


@inlined
def _trimmed(reach: float, peak: float, pull: float, variance: float, weight: float) -> float:
    """Halves a distance from the peak for as long as the tilted density is negligible at half of it."""
    top = _log_sigmoid(peak)[0]
    while weight * (_log_sigmoid(peak + reach / 2)[0] - top) - reach / 2 * (pull + reach / 4 / variance) < -25:
        reach /= 2
    return reach


@kernel
def tilt(mean: float, variance: float, weight: float) -> tuple[float, float, float]:
    """Integrates the tilted distribution, sigmoid(x) ** weight × Normal(x; mean, variance), by Gauss-Legendre.

    Gives the log of its mass, how far its mean lies above `mean`, and the share of the variance that it has lost.
    """
    if variance * max(weight, weight * weight) < 1e-30:  # The sigmoid is a straight line over so narrow a normal.
        log_sigmoid, slope = _log_sigmoid(mean)
        return weight * log_sigmoid, variance * weight * slope, 0.0
    peak = _peak(mean, variance, weight)
    deviation = math.sqrt(variance)
    top, top_slope = _log_sigmoid(peak)
    pull = (peak - mean) / variance
    # From here on, positions are distances from the peak, and heights are relative to the peak's.
    start = _trimmed(-7.5 * deviation, peak, pull, variance, weight)
    last = _trimmed(7.5 * deviation, peak, pull, variance, weight)
    bend = max(math.log(weight), 0.0) - peak

    mass = first_moment = second_moment = slopes = slope_squares = curvatures = 0.0
    panel = 0
    while start < last:
        while bend + _PANEL_ENDS[panel] <= start:
            panel += 1
        end = min(bend + _PANEL_ENDS[panel], 0.0 if start < 0 else last)
        for node in range(_NODES.size):
            step = (start + end + (end - start) * _NODES[node]) / 2
            log_sigmoid, slope = _log_sigmoid(peak + step)
            height = math.exp(min(weight * (log_sigmoid - top) - step * (pull + step / 2 / variance), 30.0))
            height *= _NODE_WEIGHTS[node] * (end - start) / 2 / deviation
            mass += height
            first_moment += height * step
            second_moment += height * step * step
            slopes += height * (slope - top_slope)
            slope_squares += height * (slope - top_slope) ** 2
            curvatures += height * slope * (1 - slope)
        start = end

    log_mass = weight * top - pull * (peak - mean) / 2 + math.log(mass / math.sqrt(2 * math.pi))
    lost = 1 - (second_moment / mass - (first_moment / mass) ** 2) / variance
    if lost > 0.01 or variance > 1:
        shift = peak - mean + first_moment / mass
        return log_mass, shift, min(max(lost, 0.0), 1 - 1e-15)
    # Small changes come from the likelihood's derivatives, which keep their digits over billions of updates.
    slope_variance = slope_squares / mass - (slopes / mass) ** 2
    curvature = weight * (curvatures / mass - weight * slope_variance)
    shift = variance * weight * (top_slope + slopes / mass)
    return log_mass, shift, min(max(variance * curvature, 0.0), 0.02)


@kernel
def _update(
    accumulators: Accumulators,
    targets: Codes,
    codes: Codes,
    values: Floats,
    weights: Floats,
    start: Floats,
    size: int,
    intercept: bool,
) -> None:
    x = np.ones(size)  # The features, after the intercept's 1.
    projected = np.empty(size)  # S'x, where SS' is the covariance.
    width = size - intercept + 1
    spread = MEAN + size
    for i in range(codes.size):
        state = accumulators[targets[codes[i]]]
        weight = weights[i] if weights.size else 1.0
        if state[COUNT] == 0:
            state[MEAN : MEAN + start.size] = start
        state[COUNT] += 1.0
        state[WEIGHT] += weight
        for j in range(width - 1):
            x[j + intercept] = values[i * width + j]
        sign = 2 * values[(i + 1) * width - 1] - 1  # A failure is a success at the opposite log odds.

        # The mean and the variance of this observation's log odds.
        mean = variance = 0.0
        projected[:] = 0.0
        for j in range(size):
            mean += state[MEAN + j] * x[j]
            for k in range(size):
                projected[k] += state[spread + j * size + k] * x[j]
        for k in range(size):
            variance += projected[k] * projected[k]

        log_mass, shift, lost = tilt(sign * mean, variance, weight)
        state[LOG_EVIDENCE] += log_mass
        if variance > 0.0:
            shrink = lost / (1 + math.sqrt(1 - lost))  # That is 1 - sqrt(1 - lost), without its cancellation.
            for j in range(size):
                gain = 0.0
                for k in range(size):
                    gain += state[spread + j * size + k] * projected[k]
                gain /= variance
                state[MEAN + j] += gain * sign * shift
                for k in range(size):
                    state[spread + j * size + k] -= gain * projected[k] * shrink
