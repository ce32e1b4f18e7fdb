"""Two ways to turn a distribution into curves.

`from_cdf` serves any continuous distribution, since it calls only its cdf and quantile function. `from_density`
is the fast path for the families whose log densities are compiled here. It lays panels outwards from the peak, each
as wide as a polynomial can follow, and never calls a special function whose cost grows with the count.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial
from scipy.special import expit

from conjugated_client.protocol.errors import Refused

from ..budget import claim
from ..compiled.kernels import Accumulators, OffsetsOut, Rows, inlined, kernel
from .curves import (
    CURVE_WIDTH,
    DEGREE,
    FAMILY,
    LEFT,
    POWERS,
    RIGHT,
    SHAPE,
    STEP,
    Curves,
    apply_link,
    invert_link,
)
from .undefined import Real

# The families that `from_density` knows, and the mark of a curve that was made from a cdf.
NORMAL, STUDENT_T, BETA, GAMMA, INVERSE_GAMMA, LOGNORMAL_MEAN, _OTHER = range(7)
# Where a tail falls as x ** -index, the mean exists for an index above 1. Below this one, too much of it lies beyond
# the range of doubles to be integrated.
SMALLEST_TAIL_INDEX = 1.05
TOO_HEAVY = "a posterior's tails are too heavy to integrate: it needs more data, or a firmer prior"

# `from_cdf` starts from panels between these quantiles, which leave out about 2e-12 on each side.
FIRST_LEVELS = expit(np.arange(-27.0, 28.0))
_MOST_FITTED_PANELS = 256
_CDF_TOLERANCE = 1e-10
_NARROWEST_PANEL = 1e-8  # In t. A narrower one would be lost to rounding beside another stream's curve.
_CDF_NODES = chebyshev.chebpts2(DEGREE + 1)  # They include both ends, so neighbouring polynomials meet.
_CDF_TO_POWERS = np.linalg.inv(polynomial.polyvander(_CDF_NODES, DEGREE))
_CDF_TO_LAST_TERMS = np.linalg.inv(chebyshev.chebvander(_CDF_NODES, DEGREE))[-2:]

_MOST_PANELS = 480  # That `from_density` lays on each side of the peak.
_NODES = legendre.leggauss(DEGREE)[0]
# From the density at the nodes to the coefficients of its integral, and to its last two Legendre coefficients.
_TO_INTEGRAL = polynomial.polyint(np.linalg.inv(polynomial.polyvander(_NODES, DEGREE - 1)), lbnd=-1)
_TO_LAST_TERMS = np.linalg.inv(legendre.legvander(_NODES, DEGREE - 1))[-2:].copy()


def from_cdf(cdf: Callable[[Real], Real], quantile: Callable[[Real], Real], link: int) -> Curves:
    """A curve for each stream, by interpolating the cdf at Chebyshev points and halving the panels that fit badly.

    Every array here has the streams along its last axis, so that it broadcasts with the distribution's parameters.
    """
    edges = invert_link(link, quantile(FIRST_LEVELS[:, None]))
    middle = len(edges) // 2
    centre = edges[middle]
    scale = (edges[middle + 1] - edges[middle - 1]) / 2
    # A quantile that has rounded to the end of the parameter's range is drawn in to the last one that has not.
    is_finite = np.isfinite(edges)
    edges = edges.clip(edges.min(0, initial=np.inf, where=is_finite), edges.max(0, initial=-np.inf, where=is_finite))
    edges = (edges - centre) / scale
    if not np.isfinite(edges).all():
        raise Refused(TOO_HEAVY)
    claim(centre.size * _MOST_FITTED_PANELS * _CDF_NODES.size * 32)
    edges = _without_slivers(edges)

    while True:
        widths = np.diff(edges, axis=0)
        points = edges[:-1] + widths * (_CDF_NODES[:, None, None] + 1) / 2
        heights = cdf(apply_link(link, centre + scale * points))
        errors = np.abs(np.tensordot(_CDF_TO_LAST_TERMS, heights, 1)).sum(axis=0)
        errors[widths < 2 * _NARROWEST_PANEL] = 0
        splits = min((errors > _CDF_TOLERANCE).sum(axis=0).max(), _MOST_FITTED_PANELS - len(widths))
        if not splits:
            break
        # Each stream halves equally many of its own worst panels, which keeps the arrays rectangular.
        worst = np.argsort(-errors, axis=0)[:splits]
        midpoints = np.where(errors > _CDF_TOLERANCE, edges[:-1] + widths / 2, edges[:-1])
        edges = np.sort(np.vstack([edges, np.take_along_axis(midpoints, worst, axis=0)]), axis=0)

    panels = np.concatenate([edges[None, :-1], edges[None, 1:], np.tensordot(_CDF_TO_POWERS, heights, 1)]).T
    has_width = widths.T > 0
    starts = np.append(0, np.cumsum(has_width.sum(axis=1)))
    return Curves(_as_rows(_OTHER, centre, scale, 1), starts, np.ascontiguousarray(panels[has_width]), link)


def _without_slivers(edges: Rows) -> Rows:
    """Moves each edge that is too close to its outer neighbour onto it, as happens where a range ends abruptly."""
    middle = len(edges) // 2
    for side in (edges[:middle], edges[:middle:-1]):
        for row in range(1, len(side)):
            is_sliver = np.abs(side[row] - side[row - 1]) < _NARROWEST_PANEL
            side[row, is_sliver] = side[row - 1, is_sliver]
    return edges


def from_density(link: int, family: int, centre: Real, scale: Real, step: Real, *shapes: Real) -> Curves:
    """A curve for each stream. The arguments after the link are the curves' columns."""
    curves = _as_rows(family, centre, scale, step, *shapes)
    starts = np.zeros(len(curves) + 1, np.int64)
    scratch = np.empty((2 * _MOST_PANELS, POWERS + DEGREE + 1))
    panels = _tabulate(curves, starts, scratch)
    if not starts[-1]:
        raise Refused(TOO_HEAVY)
    return Curves(curves, starts, panels, link)


def _as_rows(*columns: Any) -> Rows:
    curves = np.zeros((np.broadcast(*columns).size, CURVE_WIDTH))
    for position, column in enumerate(columns):
        curves[:, position] = column
    return curves


@inlined
def _log_density_of_lognormal_mean(t: float, alpha: float, kappa: float, typical: float) -> float:
    """The log density of log_mean + log_variance / 2, which has no closed form.

    The trapezoid rule integrates out s = log(log_variance / typical), outwards from the integrand's peak.
    """
    pull = alpha * typical + kappa * (t + typical / 2) ** 2 / 2
    shape = alpha + 0.5
    variance = 2 * pull / (shape + math.sqrt(shape * shape + kappa * pull / 2))
    peak = math.log(variance / typical)
    width = (pull / variance + kappa * variance / 8) ** -0.5
    if kappa * t > 1e12:  # The peak is too narrow for doubles to resolve, and so as good as Gaussian.
        return -alpha * (peak + math.expm1(-peak)) - peak / 2 + math.log(width * math.sqrt(2 * math.pi))
    step = min(0.6 * width, 0.4)
    top = total = 0.0
    for direction in (1, -1):
        first_node = 0 if direction > 0 else 1  # The peak counts once.
        for node in range(first_node, 400):
            s = peak + direction * node * step
            height = -alpha * (s + math.expm1(-s)) - s / 2
            height -= kappa * (t - typical * math.expm1(s) / 2) ** 2 / (2 * typical * math.exp(s))
            if node == 0:
                top = height
            if not height > top - 25:
                break
            total += math.exp(height - top)
    return top + math.log(total * step)


@kernel
def _log_density(curves: Rows, i: int, t: float) -> float:
    """Curve i's log density up to a constant, in forms that do not cancel at large counts."""
    family = curves[i, FAMILY]
    shape = curves[i, SHAPE]
    other_shape = curves[i, SHAPE + 1]
    if family == BETA:
        if shape > other_shape:  # The mirror image has the smaller share, which keeps its digits.
            shape, other_shape = other_shape, shape
            t = -t
        share = shape / (shape + other_shape)
        if t > 600:  # The exponential would overflow.
            return float(-other_shape * t - (shape + other_shape) * math.log(share))
        return float(shape * t - (shape + other_shape) * math.log1p(share * math.expm1(t)))
    if family == NORMAL:
        return -t * t / 2
    if family == STUDENT_T:
        return float(-(shape + 1) / 2 * math.log1p(t * t / shape))
    if family == LOGNORMAL_MEAN:
        return _log_density_of_lognormal_mean(t, shape, other_shape, curves[i, SHAPE + 2])
    if family == INVERSE_GAMMA:  # Its logarithm is the mirror image of a gamma's.
        t = -t
    return float(shape * (t - math.expm1(t)))


@inlined
def _emphasis(curves: Rows, i: int, t: float) -> float:
    """A factor on the density at t, so that a heavy tail is followed until it adds nothing to the mean either."""
    if curves[i, SHAPE] > SMALLEST_TAIL_INDEX:
        if curves[i, FAMILY] == STUDENT_T:
            return 1 + abs(t)
        if curves[i, FAMILY] == INVERSE_GAMMA:
            return 1 + math.exp(min(t, 600.0))
    return 1.0


@kernel
def _lay_panels(curves: Rows, i: int, side: int, panels: Accumulators) -> int:
    """Lays curve i's panels on one side of 0, from the middle row outwards, with each one's integral from its left.

    Gives their number, or 0 if the tail does not end.
    """
    heights = np.empty(DEGREE)
    top = _log_density(curves, i, 0.0)
    edge = 0.0
    mass = min(curves[i, STEP], 1.0)  # Errors are relative to the mass so far, which starts from this guess.
    width = 1.5 * mass
    laid = 0
    for _ in range(4 * _MOST_PANELS):
        half = width / 2
        middle = edge + side * width / 2
        far = edge + side * width
        for node in range(DEGREE):
            heights[node] = math.exp(_log_density(curves, i, middle + half * _NODES[node]) - top)

        # The last terms of a series say how much it leaves out.
        error = 0.0
        for term in range(2):
            coefficient = 0.0
            for node in range(DEGREE):
                coefficient += _TO_LAST_TERMS[term, node] * heights[node]
            error += abs(coefficient) * half * _emphasis(curves, i, middle)
        if not error < 1e-6 * mass:
            width *= 0.6
            continue

        row = _MOST_PANELS + (laid if side > 0 else -1 - laid)
        panels[row, LEFT] = min(edge, far)
        panels[row, RIGHT] = max(edge, far)
        for power in range(DEGREE + 1):
            panels[row, POWERS + power] = 0.0
            for node in range(DEGREE):
                panels[row, POWERS + power] += half * _TO_INTEGRAL[power, node] * heights[node]
            mass += panels[row, POWERS + power]
        edge = far
        laid += 1
        width *= 2.0 if error < 1e-8 * mass else 1.2

        mass_beyond = math.exp(_log_density(curves, i, edge) - top) * abs(edge) * _emphasis(curves, i, edge)
        if mass_beyond < 1e-11 * mass:
            return laid
        if laid == _MOST_PANELS:
            break
    return 0


@kernel
def _tabulate(curves: Rows, starts: OffsetsOut, scratch: Accumulators) -> Rows:
    """Gives all the curves' panels and fills in `starts`, whose last item stays 0 if some tail does not end."""
    panels = np.empty((16 * len(curves), scratch.shape[1]))
    for i in range(len(curves)):
        below = _lay_panels(curves, i, -1, scratch)
        above = _lay_panels(curves, i, 1, scratch)
        if not (below and above):
            break
        starts[i + 1] = starts[i] + below + above
        while starts[i + 1] > len(panels):
            panels = np.concatenate((panels, panels))

        # Each panel starts from the mass to its left, and the whole is then scaled to 1.
        first_row = _MOST_PANELS - below
        mass = 0.0
        for row in range(first_row, _MOST_PANELS + above):
            scratch[row, POWERS] += mass
            mass = scratch[row, POWERS:].sum()
        for row in range(below + above):
            for column in range(scratch.shape[1]):
                divisor = mass if column >= POWERS else 1.0
                panels[starts[i] + row, column] = scratch[first_row + row, column] / divisor
    return panels
