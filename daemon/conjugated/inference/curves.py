"""Posteriors of one number as piecewise polynomials, made from their densities alone.

A parameter is `link(centre + scale × t)`, in a coordinate t where its density is smooth and has one peak
near 0. Panels are laid outwards from there, each as wide as a polynomial can follow. The distribution
function then costs nanoseconds at any count, where the incomplete beta function grows slower with each.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre, polynomial

from conjugated_client.protocol.errors import Refused

from ..compiled.kernels import Accumulators, Floats, Offsets, OffsetsOut, Rows, inlined, kernel
from ..distributions.scalar import Beta, Gamma, InverseGamma, LogStudentT, Normal, StudentT
from ..models.lognormal import LognormalMean

IDENTITY, EXP, EXPIT = range(3)
_NORMAL, _STUDENT, _BETA, _GAMMA, _INVERSE_GAMMA, _LOGNORMAL_MEAN = range(6)
FAMILY, CENTRE, SCALE, STEP, SHAPE = range(5)  # A curve's columns; its family has up to three shapes.
LEFT, RIGHT, POWERS = range(3)  # A panel's columns: its ends, and the distribution function on -1 to 1.
_DEGREE, _MOST_PANELS = 10, 480  # On each side.

_NODES = legendre.leggauss(_DEGREE)[0]
_TO_INTEGRAL = polynomial.polyint(np.linalg.inv(polynomial.polyvander(_NODES, _DEGREE - 1)), lbnd=-1)
_TO_LAST_TERMS = np.linalg.inv(legendre.legvander(_NODES, _DEGREE - 1))[-2:].copy()


class Curves(NamedTuple):
    curves: Rows
    starts: Offsets  # Curve i's panels are from starts[i] to starts[i + 1].
    panels: Rows


def describe(marginal: Any) -> tuple[int, Rows]:
    """The link, and a curve for each stream."""
    columns: tuple[Any, ...]
    match marginal:
        case Normal(mean, variance):
            link, columns = IDENTITY, (_NORMAL, mean, np.sqrt(variance), 1)
        case StudentT(freedom, location, scale):
            link, columns = IDENTITY, (_STUDENT, location, scale, 1, freedom)
        case LogStudentT(logarithm):
            return EXP, describe(logarithm)[1]
        case Beta(alpha, beta):
            link, columns = EXPIT, (_BETA, np.log(alpha / beta), 1, np.sqrt(1 / alpha + 1 / beta), alpha, beta)
        case Gamma(shape, rate):
            link, columns = EXP, (_GAMMA, np.log(shape / rate), 1, shape**-0.5, shape)
        case InverseGamma(shape, scale):
            link, columns = EXP, (_INVERSE_GAMMA, np.log(scale / shape), 1, shape**-0.5, shape)
        case LognormalMean((mean, kappa, alpha, beta)):
            variance = beta / alpha
            step = np.sqrt(variance / kappa + variance**2 / alpha / 4)
            link, columns = EXP, (_LOGNORMAL_MEAN, mean + variance / 2, 1, step, alpha, kappa, variance)
    curves = np.zeros((np.size(columns[CENTRE]), SHAPE + 3))
    for column, estimate in enumerate(columns):
        curves[:, column] = estimate
    return link, curves


def tabulate(curves: Rows) -> Curves:
    starts, scratch = np.zeros(len(curves) + 1, np.int64), np.empty((2 * _MOST_PANELS, POWERS + _DEGREE + 1))
    panels = _tabulate(curves, starts, scratch)
    if not starts[-1]:
        raise Refused("a posterior's tails are too heavy to integrate: it needs more data, or a firmer prior")
    return Curves(curves, starts, panels)


@inlined
def _log_of_lognormal_mean(t: float, alpha: float, kappa: float, typical: float) -> float:
    """Integrates out s, the logarithm of the log variance over its typical value, about its peak."""
    pull, shape = alpha * typical + kappa * (t + typical / 2) ** 2 / 2, alpha + 0.5
    variance = 2 * pull / (shape + math.sqrt(shape * shape + kappa * pull / 2))
    peak, width = math.log(variance / typical), (pull / variance + kappa * variance / 8) ** -0.5
    if kappa * t > 1e12:  # The peak is too narrow for doubles to resolve, and so as good as Gaussian.
        return -alpha * (peak + math.expm1(-peak)) - peak / 2 + math.log(width * math.sqrt(2 * math.pi))
    step, top, total = min(0.6 * width, 0.4), 0.0, 0.0
    for direction in (1, -1):
        for node in range(direction < 0, 400):
            s = peak + direction * node * step
            height = -alpha * (s + math.expm1(-s)) - s / 2
            height -= kappa * (t - typical * math.expm1(s) / 2) ** 2 / (2 * typical * math.exp(s))
            top = height if node == 0 else top
            if not height > top - 25:
                break
            total += math.exp(height - top)
    return top + math.log(total * step)


@kernel
def _log_density(curves: Rows, i: int, t: float) -> float:
    """Up to a constant, in forms that do not cancel at large counts."""
    family, shape, second = curves[i, FAMILY], curves[i, SHAPE], curves[i, SHAPE + 1]
    if family == _BETA:
        if shape > second:
            shape, second, t = second, shape, -t
        share = shape / (shape + second)
        if t > 600:
            return float(-second * t - (shape + second) * math.log(share))
        return float(shape * t - (shape + second) * math.log1p(share * math.expm1(t)))
    if family == _NORMAL:
        return -t * t / 2
    if family == _STUDENT:
        return float(-(shape + 1) / 2 * math.log1p(t * t / shape))
    if family == _LOGNORMAL_MEAN:
        return _log_of_lognormal_mean(t, shape, second, curves[i, SHAPE + 2])
    t = t if family == _GAMMA else -t
    return float(shape * (t - math.expm1(t)))


@inlined
def _emphasis(curves: Rows, i: int, t: float) -> float:
    """A heavy tail is followed until it adds nothing to the mean either."""
    if curves[i, FAMILY] == _STUDENT and curves[i, SHAPE] > 1.05:
        return 1 + abs(t)
    return 1 + math.exp(min(t, 600.0)) if curves[i, FAMILY] == _INVERSE_GAMMA and curves[i, SHAPE] > 1.05 else 1.0


@kernel
def _lay_panels(curves: Rows, i: int, side: int, panels: Accumulators) -> int:
    """From the middle row outwards. Gives how many, or 0 if the tail does not end."""
    heights, top, edge = np.empty(_DEGREE), _log_density(curves, i, 0.0), 0.0
    mass = min(curves[i, STEP], 1.0)
    width, laid = 1.5 * mass, 0
    for _ in range(4 * _MOST_PANELS):
        half, middle, error, far = width / 2, edge + side * width / 2, 0.0, edge + side * width
        for node in range(_DEGREE):
            heights[node] = math.exp(_log_density(curves, i, middle + half * _NODES[node]) - top)
        for term in range(2):
            last = 0.0
            for node in range(_DEGREE):
                last += _TO_LAST_TERMS[term, node] * heights[node]
            error += abs(last) * half * _emphasis(curves, i, middle)
        if not error < 1e-6 * mass:
            width *= 0.6
            continue
        row = _MOST_PANELS + (laid if side > 0 else -1 - laid)
        panels[row, LEFT], panels[row, RIGHT] = min(edge, far), max(edge, far)
        for power in range(_DEGREE + 1):
            panels[row, POWERS + power] = 0.0
            for node in range(_DEGREE):
                panels[row, POWERS + power] += half * _TO_INTEGRAL[power, node] * heights[node]
            mass += panels[row, POWERS + power]
        edge, laid = far, laid + 1
        width *= 2.0 if error < 1e-8 * mass else 1.2
        if math.exp(_log_density(curves, i, edge) - top) * abs(edge) * _emphasis(curves, i, edge) < 1e-11 * mass:
            return laid
        if laid == _MOST_PANELS:
            break
    return 0


@kernel
def _tabulate(curves: Rows, starts: OffsetsOut, scratch: Accumulators) -> Rows:
    panels = np.empty((16 * len(curves), scratch.shape[1]))
    for i in range(len(curves)):
        below, above = _lay_panels(curves, i, -1, scratch), _lay_panels(curves, i, 1, scratch)
        if not (below and above):
            break
        starts[i + 1] = starts[i] + below + above
        while starts[i + 1] > len(panels):
            panels = np.concatenate((panels, panels))
        mass = 0.0
        for row in range(_MOST_PANELS - below, _MOST_PANELS + above):
            scratch[row, POWERS] += mass
            mass = scratch[row, POWERS:].sum()
        for row in range(below + above):
            for column in range(scratch.shape[1]):
                panels[starts[i] + row, column] = scratch[_MOST_PANELS - below + row, column] / (
                    mass if column >= POWERS else 1.0
                )
    return panels


@inlined
def find_panel(starts: Offsets, panels: Rows, i: int, t: float) -> int:
    """One before the curve's first, or one after its last, where t is outside."""
    low, high = starts[i], starts[i + 1]
    if not t >= panels[low, LEFT]:
        return int(low - 1)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if t >= panels[middle, RIGHT] else (low, middle)
    return int(low)


@inlined
def evaluate(starts: Offsets, panels: Rows, i: int, panel: int, t: float) -> tuple[float, float]:
    """The distribution function and the density."""
    if panel < starts[i] or panel >= starts[i + 1]:
        return 0.0 if panel < starts[i] else 1.0, 0.0
    row = np.uint64(panel)
    stretch = 2 / (panels[row, RIGHT] - panels[row, LEFT])
    local, below, density = (t - panels[row, LEFT]) * stretch - 1, 0.0, 0.0
    for power in range(_DEGREE, -1, -1):
        below, density = below * local + panels[row, POWERS + power], density * local + below
    return below, density * stretch


@inlined
def linked(link: int, u: float) -> float:
    return u if link == IDENTITY else math.exp(u) if link == EXP else 1 / (1 + math.exp(-u))


@kernel
def quantile(starts: Offsets, panels: Rows, i: int, p: float) -> float:
    """In t, to about a thousandth of a panel."""
    panel = starts[i]
    while panel + 1 < starts[i + 1] and evaluate(starts, panels, i, panel, panels[panel, RIGHT])[0] < p:
        panel += 1
    low, high = panels[panel, LEFT], panels[panel, RIGHT]
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if evaluate(starts, panels, i, panel, middle)[0] < p else (low, middle)
    return float((low + high) / 2)


@kernel
def _below(starts: Offsets, panels: Rows, t: float) -> float:
    return evaluate(starts, panels, 0, find_panel(starts, panels, 0, t), t)[0]


class LogCurve:
    """The distribution of a positive number that has no closed form."""

    def __init__(self, marginal: LognormalMean) -> None:
        self._tables = tabulate(describe(marginal)[1])

    def cdf(self, x: float) -> float:
        curve: Floats = self._tables.curves[0]
        return _below(*self._tables[1:], np.log(max(x, 0)) - curve[CENTRE])

    def sf(self, x: float) -> float:
        return 1 - self.cdf(x)
