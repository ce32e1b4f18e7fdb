"""Online logistic regression by assumed-density filtering.

After each observation the posterior is replaced by the Gaussian with the same mean and covariance. Only
the observation's own log odds needs integrating; the covariance is kept as a square root, by Potter's update.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Accumulators, Codes, Floats, Rows, inlined, kernel
from ..distributions.scalar import Marginal, Normal, Tabulated
from ..distributions.undefined import NO_DATA, Estimates, Real, all_unless
from ..observations.columns import Encoded, Observations
from ..statistics.base import COUNT, WEIGHT, Field, Statistic
from .base import Given, Model, Params
from .vectors import Design, Matrix, Vector, matrix_root, vector

LOG_EVIDENCE, MEAN = 2, 3  # Then the square root, row by row.
APPROXIMATE = "the answers are approximate, and depend on the order of the observations"
UNDETERMINED = "the data alone does not determine every coefficient"

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)
_KNEES = np.array([-30.0, -8.0, -2.0, 2.0, 8.0, 30.0, np.inf])  # Panels end here, about the sigmoid's bend.


class Prior(Params):
    mean: Vector
    covariance: Matrix


class Gaussian(NamedTuple):
    mean: Floats
    spread: Rows  # S, with SS' the covariance.
    weight: Real = 0.0
    log_evidence: Real = 0.0

    def deviations(self) -> Floats:
        return np.asarray(np.linalg.norm(self.spread, axis=1))


class Filter(Statistic):
    mergeable = False

    def __init__(self, prior: Gaussian, intercept: bool) -> None:
        size = prior.mean.size
        shapes = {"log_evidence": (), "mean": (size,), "spread": (size * size,)}
        super().__init__("filter", [Field(name, 0, shape, signed=True) for name, shape in shapes.items()])
        self._start, self._size, self._intercept = np.append(prior.mean, prior.spread), size, intercept
        self.dimension = size + 1
        self.nanoseconds = 1000 + 2 * size * size

    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        _update(accumulators, targets, codes, values, weights, self._start, self._size, self._intercept)

    def merge(self, accumulators: Accumulators, targets: Codes, summaries: Rows) -> None:
        raise Refused(APPROXIMATE)

    def subtract(self, accumulator: Floats, summary: Floats, others: Floats) -> Floats:
        raise Refused(APPROXIMATE)


@inlined
def _log_sigmoid(x: float) -> tuple[float, float]:
    """And its slope."""
    small = math.exp(-abs(x))
    return min(x, 0.0) - math.log1p(small), (small if x > 0 else 1.0) / (1.0 + small)


@inlined
def _peak(mean: float, variance: float, weight: float) -> float:
    """Near the mode of sigmoid(x) ^ weight × Normal(x; mean, variance)."""
    x, low, high = mean, mean, mean + variance * weight
    for attempt in range(300):
        slope = _log_sigmoid(x)[1]
        rise, bend = weight * slope - (x - mean) / variance, weight * slope * (1 - slope) + 1 / variance
        if abs(rise) < 0.1 * math.sqrt(bend):
            break
        low, high = (x, high) if rise > 0 else (low, x)
        x += rise / bend
        if not low < x < high or attempt % 4 == 3:
            x = math.sinh((math.asinh(low) + math.asinh(high)) / 2)
    return x


@kernel
def _tilt(mean: float, variance: float, weight: float) -> tuple[float, float, float]:
    """Of that product: the log of its integral, its mean's shift, and the share of the variance that is lost."""
    if variance * max(weight, weight * weight) < 1e-30:
        return weight * _log_sigmoid(mean)[0], variance * weight * _log_sigmoid(mean)[1], 0.0
    peak, deviation = _peak(mean, variance, weight), math.sqrt(variance)
    top, top_slope = _log_sigmoid(peak)
    pull, start, last = (peak - mean) / variance, -7.5 * deviation, 7.5 * deviation
    while weight * (_log_sigmoid(peak + start / 2)[0] - top) - start / 2 * (pull + start / 4 / variance) < -25:
        start /= 2
    while weight * (_log_sigmoid(peak + last / 2)[0] - top) - last / 2 * (pull + last / 4 / variance) < -25:
        last /= 2
    mass = first = second = slopes = slope_squares = bends = 0.0
    knee, bend_at = 0, max(math.log(weight), 0.0) - peak
    while start < last:
        while bend_at + _KNEES[knee] <= start:
            knee += 1
        end = min(bend_at + _KNEES[knee], 0.0 if start < 0 else last)
        for node in range(_NODES.size):
            step = (start + end + (end - start) * _NODES[node]) / 2
            log_sigmoid, slope = _log_sigmoid(peak + step)
            height = math.exp(min(weight * (log_sigmoid - top) - step * (pull + step / 2 / variance), 30.0))
            height *= _NODE_WEIGHTS[node] * (end - start) / 2 / deviation
            mass, first, second = mass + height, first + height * step, second + height * step * step
            slopes, slope_squares = (
                slopes + height * (slope - top_slope),
                slope_squares + height * (slope - top_slope) ** 2,
            )
            bends += height * slope * (1 - slope)
        start = end
    log_mass = weight * top - pull * (peak - mean) / 2 + math.log(mass / math.sqrt(2 * math.pi))
    lost = 1 - (second / mass - (first / mass) ** 2) / variance
    if lost > 0.01 or variance > 1:
        return log_mass, peak - mean + first / mass, min(max(lost, 0.0), 1 - 1e-15)
    # Small changes come from the likelihood's derivatives, which keep their digits over billions of updates.
    bend = weight * (bends / mass - weight * (slope_squares / mass - (slopes / mass) ** 2))
    return log_mass, variance * weight * (top_slope + slopes / mass), min(max(variance * bend, 0.0), 0.02)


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
    x, along, width, root = np.ones(size), np.empty(size), size - intercept + 1, MEAN + size
    for i in range(codes.size):
        accumulator, weight = accumulators[targets[codes[i]]], weights[i] if weights.size else 1.0
        if accumulator[COUNT] == 0:
            accumulator[MEAN : MEAN + start.size] = start
        accumulator[COUNT] += 1.0
        accumulator[WEIGHT] += weight
        sign, mean, variance = 2 * values[(i + 1) * width - 1] - 1, 0.0, 0.0
        for j in range(width - 1):
            x[j + intercept] = values[i * width + j]
        along[:] = 0.0
        for j in range(size):
            mean += accumulator[MEAN + j] * x[j]
            for k in range(size):
                along[k] += accumulator[root + j * size + k] * x[j]
        for k in range(size):
            variance += along[k] * along[k]
        log_mass, shift, lost = _tilt(sign * mean, variance, weight)
        accumulator[LOG_EVIDENCE] += log_mass
        if variance > 0.0:
            shrink = lost / (1 + math.sqrt(1 - lost))
            for j in range(size):
                gain = 0.0
                for k in range(size):
                    gain += accumulator[root + j * size + k] * along[k]
                gain /= variance
                accumulator[MEAN + j] += gain * sign * shift
                for k in range(size):
                    accumulator[root + j * size + k] -= gain * along[k] * shrink


class Logistic(Model[Gaussian, Gaussian]):
    name = "logistic"
    family = "multivariate_normal"
    takes = "true/false or 1/0"
    options = ("features", "intercept")
    extras = ("features",)
    discrete = True
    vectorised = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.design = Design(settings)
        size, prior = len(self.design.names), self.parse_prior(Prior, {"mean": 0, "covariance": 100})
        root, definite = matrix_root(prior.covariance, size, "the prior's covariance")
        if not definite or root.max() > 1e10:
            raise Refused("logistic needs a prior whose covariance is positive definite, with variances up to 1e20")
        self.prior = Gaussian(vector(prior.mean, size, "the prior's mean"), root.T)
        self.statistic = Filter(self.prior, self.design.intercept)

    def encode(self, observations: Observations) -> Encoded:
        outcomes = observations.numbers(self.wrong_value, booleans=True)
        observations.refuse_outside(outcomes, 0, 1, self.wrong_value, whole=True)
        rows = self.design.encode(observations, outcomes)
        # Beyond these, one update would leave no digit of the covariance.
        observations.refuse_outside(rows, -1e15, 1e15, "is logistic, so it takes features within ±1e15")
        if observations.weights is not None:
            observations.refuse_outside(observations.weights, 0, 1e12, "is logistic, so it takes weights up to 1e12")
        return Encoded(rows)

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Gaussian:
        if not accumulators[COUNT]:
            return self.prior
        mean, spread = (accumulators[self.statistic.columns[name]] for name in ("mean", "spread"))
        return Gaussian(mean, spread.reshape(mean.size, -1), accumulators[WEIGHT], accumulators[LOG_EVIDENCE])

    def _without_prior(self, data: Gaussian) -> tuple[Estimates, Estimates]:
        """The mean and deviations of the approximation divided by the prior, in the former's own units."""
        prior = np.linalg.solve(self.prior.spread, np.column_stack([data.spread, data.mean - self.prior.mean]))
        from_data, directions = np.linalg.eigh(np.eye(data.mean.size) - prior[:, :-1].T @ prior[:, :-1])
        spread = data.spread @ directions / np.sqrt(from_data)
        mean = data.mean + spread @ (directions.T @ (prior[:, :-1].T @ prior[:, -1]) / np.sqrt(from_data))
        # Where the prior gives a tenth of the precision, as for separable data, dividing it out is guesswork.
        reason = UNDETERMINED if data.weight else NO_DATA
        mle, errors = (self.design.named(x) for x in (mean, np.linalg.norm(spread, axis=1)))
        return all_unless(from_data[0] < 0.9, reason, mle), all_unless(from_data[0] < 0.9, reason, errors)

    def mle(self, data: Gaussian) -> Estimates:
        return self._without_prior(data)[0]

    def standard_error(self, data: Gaussian) -> Estimates:
        return self._without_prior(data)[1]

    def log_likelihood(self, data: Gaussian, params: dict[str, Any]) -> Real:
        raise Refused("logistic keeps no sufficient statistic, so it cannot give a likelihood")

    def posterior(self, data: Gaussian) -> Gaussian:
        return data

    def params(self, posterior: Gaussian) -> Estimates:
        return {"mean": posterior.mean, "covariance": posterior.spread @ posterior.spread.T}

    def improper(self, posterior: Gaussian) -> Any:
        return False

    def mode(self, posterior: Gaussian) -> Estimates:
        return self.design.named(posterior.mean)

    def marginals(self, posterior: Gaussian) -> Mapping[str, Marginal]:
        return self.design.named(map(Normal, posterior.mean, posterior.deviations() ** 2))

    def draw(self, posterior: Gaussian, random: Generator, size: int) -> Estimates:
        noise = posterior.spread @ random.standard_normal((posterior.mean.size, size))
        return self.design.named(posterior.mean[:, None] + noise)

    def log_evidence(self, data: Gaussian) -> Real:
        return data.log_evidence

    def predictive(self, posterior: Gaussian, given: Given) -> Tabulated:
        x = self.design.columns(given.features)
        mean, variance = float(x @ posterior.mean), float(((x @ posterior.spread) ** 2).sum())
        return Tabulated(np.array([_tilt(sign * mean, variance, 1.0)[0] for sign in (-1, 1)]))

    def notes(self, accumulators: Floats) -> list[str]:
        return [APPROXIMATE]
