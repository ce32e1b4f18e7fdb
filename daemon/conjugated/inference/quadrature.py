"""Integrals over several streams' curves: which is best, and how far one is from another.

The curves are piecewise polynomials, so Gauss-Legendre quadrature is nearly exact over a stretch that crosses few
of their panels. In this module, t is a curve's own coordinate, and u = centre + scale × t is the one that all the
curves share. See `distributions.curves`.
"""

import math

import numpy as np
from numpy.polynomial import legendre

from ..compiled.kernels import Accumulators, Floats, FloatsOut, Offsets, Rows, inlined, kernel
from ..distributions.curves import (
    CENTRE,
    EXP,
    IDENTITY,
    LEFT,
    RIGHT,
    SCALE,
    STEP,
    evaluate,
    find_panel,
    linked,
    quantile,
)

_NODES, _WEIGHTS = legendre.leggauss(10)
_FEW_NODES, _FEW_WEIGHTS = legendre.leggauss(6)
# The rows that `_chance_of_beating_all` fills in for each curve: the chance that u beats it, its density at u, and
# the chance that u beats all the curves before it.
BEATEN, DENSITY, EARLIER_BEATEN = range(3)


@kernel
def _chance_of_beating_all(
    curves: Rows, starts: Offsets, panels: Rows, origin: float, u: float, largest: bool, factors: Accumulators
) -> float:
    """The chance that the point `origin + u` beats every curve."""
    product = 1.0
    for i in range(len(curves)):
        t = (u - (curves[i, CENTRE] - origin)) / curves[i, SCALE]
        cdf, density = evaluate(starts, panels, i, find_panel(starts, panels, i, t), t)
        factors[BEATEN, i] = cdf if largest else 1 - cdf
        factors[DENSITY, i] = density / curves[i, SCALE]
        factors[EARLIER_BEATEN, i] = product
        product *= factors[BEATEN, i]
    return product


@inlined
def _next_stop(curves: Rows, starts: Offsets, panels: Rows, origin: float, u: float) -> float:
    """As far as one can go from u and cross no more than two panels of any curve. Infinity after them all."""
    stop = np.inf
    for i in range(len(curves)):
        centre = curves[i, CENTRE] - origin
        scale = curves[i, SCALE]
        panel = find_panel(starts, panels, i, (u - centre) / scale)
        if panel < starts[i + 1]:
            end = centre + scale * panels[min(panel + 1, starts[i + 1] - 1), RIGHT]
            if end > u:
                stop = min(stop, end)
    return stop


@kernel
def integrate_best(
    curves: Rows, starts: Offsets, panels: Rows, link: int, largest: bool, level: float, chances: FloatsOut
) -> float:
    """Sets each curve's chance of being the best, and gives the best one's expectation less `level`.

    A curve's chance is the integral of its density times the chance of beating all the others. Over a stretch, the
    chances must add up to the change in the chance of beating all. Where they do not, the stretch is halved.
    """
    narrowest = np.argmin(curves[:, SCALE] * curves[:, STEP])
    origin = curves[narrowest, CENTRE]  # Positions are taken from there, since that curve needs the digits.
    factors = np.empty((3, len(curves)))
    gains = np.empty(len(curves))
    u = np.inf
    for i in range(len(curves)):
        u = min(u, curves[i, CENTRE] - origin + curves[i, SCALE] * panels[starts[i], LEFT])
    before = _chance_of_beating_all(curves, starts, panels, origin, u, largest, factors)
    stop = _next_stop(curves, starts, panels, origin, u)
    excess = 0.0
    halvings = 0
    while stop < np.inf:
        after = _chance_of_beating_all(curves, starts, panels, origin, stop, largest, factors)
        gained = moment = 0.0
        gains[:] = 0.0
        nodes = _NODES.size if max(before, after) > 1e-13 else 0  # Otherwise the best cannot lie in this stretch.
        for node in range(nodes):
            point = (u + stop + (stop - u) * _NODES[node]) / 2
            _chance_of_beating_all(curves, starts, panels, origin, point, largest, factors)
            # Products of the earlier and the later curves leave one out without a division, which could be by 0.
            later_beaten = _WEIGHTS[node] * (stop - u) / 2
            total = 0.0
            for i in range(len(curves) - 1, -1, -1):
                gain = factors[EARLIER_BEATEN, i] * factors[DENSITY, i] * later_beaten
                gains[i] += gain
                total += gain
                later_beaten *= factors[BEATEN, i]
            gained += total
            if link == IDENTITY:
                moment += total * ((origin - level) + point)
            else:
                moment += total * (linked(link, min(origin + point, 700.0)) - level)
        middle = (u + stop) / 2  # At a jump in a cdf, the stretch shrinks until doubles cannot halve it.
        if abs(gained - abs(after - before)) > 3e-9 and halvings < 5 and middle > u:
            stop = middle
            halvings += 1
        else:
            chances += gains
            excess += moment
            u = stop
            before = after
            halvings = 0
            stop = _next_stop(curves, starts, panels, origin, u)
    return excess


@inlined
def _matching(curves: Rows, link: int, i: int, base: int, relative: bool, gap: float, t: float) -> float:
    """Curve i's t where it exceeds the base's value at t by the gap. Between positives, a relative gap is a log."""
    u = curves[base, CENTRE] + curves[base, SCALE] * t
    if link == IDENTITY or (link == EXP and relative):  # The gap is a shift in u, so the centres can cancel first.
        shift = gap * abs(u) if link == IDENTITY and relative else gap
        apart = curves[base, CENTRE] - curves[i, CENTRE]
        return float((apart + curves[base, SCALE] * t + shift) / curves[i, SCALE])
    if link == EXP:
        if u < 700:  # Beyond the range of doubles, the gap makes no difference.
            u = math.log(max(math.exp(u) + gap, 0.0))
    elif relative and u < -700:  # The probability would underflow, and its log odds is its log.
        u += gap
    else:
        x = linked(link, u) * math.exp(gap) if relative else linked(link, u) + gap
        x = min(max(x, 0.0), 1.0)
        u = math.log(x / (1 - x))
    return float((u - curves[i, CENTRE]) / curves[i, SCALE])


@kernel
def _gap_cdf(
    curves: Rows, starts: Offsets, panels: Rows, link: int, i: int, base: int, relative: bool, gap: float
) -> float:
    """The chance that curve i exceeds the base by no more than the gap.

    That is the integral of the base's density times curve i's cdf at the matching point. It runs over the base's
    panels, in steps that cross at most one edge of curve i's.
    """
    chance = 0.0
    left = panels[starts[base], LEFT]
    t = _matching(curves, link, i, base, relative, gap, left)
    left_panel = find_panel(starts, panels, i, t)
    left_cdf = evaluate(starts, panels, i, left_panel, t)[0]
    passed = 0.0  # The base's mass to the left.
    for base_panel in range(starts[base], starts[base + 1]):
        end = panels[base_panel, RIGHT]
        width = end - left
        while left < end:
            right = min(left + width, end)
            t = _matching(curves, link, i, base, relative, gap, right)
            right_panel = find_panel(starts, panels, i, t)
            right_cdf = evaluate(starts, panels, i, right_panel, t)[0]
            mass = evaluate(starts, panels, base, base_panel, right)[0] - passed
            if not abs(mass * (right_cdf - left_cdf)) > 1e-8:  # That bounds the error of a trapezoid.
                chance += mass * (right_cdf + left_cdf) / 2
            elif abs(right_panel - left_panel) > 1 and left + width / 4 > left:
                width /= 2
                continue
            else:
                for node in range(_FEW_NODES.size):
                    point = (left + right + (right - left) * _FEW_NODES[node]) / 2
                    t = _matching(curves, link, i, base, relative, gap, point)
                    cdf = evaluate(starts, panels, i, find_panel(starts, panels, i, t), t)[0]
                    density = evaluate(starts, panels, base, base_panel, point)[1]
                    chance += cdf * density * _FEW_WEIGHTS[node] * (right - left) / 2
            left = right
            left_panel = right_panel
            left_cdf = right_cdf
            passed += mass
            width *= 2
    return chance


@inlined
def _value(curves: Rows, starts: Offsets, panels: Rows, link: int, i: int, relative: bool, p: float) -> float:
    """Curve i's quantile, on the scale where a gap is a difference."""
    x = linked(link, curves[i, CENTRE] + curves[i, SCALE] * quantile(starts, panels, i, p))
    return math.log(max(x, 1e-300)) if relative and link != IDENTITY else x


@inlined
def _logit(p: float) -> float:
    return math.log(p / (1 - p))


@kernel
def _gap_quantile(
    curves: Rows, starts: Offsets, panels: Rows, link: int, i: int, base: int, relative: bool, p: float
) -> float:
    """Solves `_gap_cdf` for p by the secant method on its log odds, which are nearly straight in the gap."""
    # The first guess, and the gap's slope by the log odds, treat both curves as Gaussian.
    own_median = _value(curves, starts, panels, link, i, relative, 0.5)
    base_median = _value(curves, starts, panels, link, base, relative, 0.5)
    outer = 0.8 if p == 0.5 else p
    own_reach = _value(curves, starts, panels, link, i, relative, outer) - own_median
    base_reach = _value(curves, starts, panels, link, base, relative, 1 - outer) - base_median
    reach = math.hypot(own_reach, base_reach)
    unit = abs(base_median) if relative and link == IDENTITY else 1.0
    wanted = _logit(p)
    gap = (own_median - base_median + reach * np.sign(wanted)) / unit
    slope = (reach + 1e-300) / unit / abs(_logit(outer))

    low = -np.inf
    high = np.inf
    last_gap = last_miss = np.nan
    leap = slope  # How far to go while the root is not bracketed.
    for attempt in range(200):
        chance = _gap_cdf(curves, starts, panels, link, i, base, relative, gap)
        miss = _logit(min(max(chance, 1e-15), 1 - 1e-15)) - wanted
        if miss < 0:
            low = gap
        else:
            high = gap
        if attempt:
            slope = (gap - last_gap) / (miss - last_miss)
        # A secant step's error is about the product of the last two.
        is_close = abs(miss * last_miss) < 1e-6 and abs(miss) < 1e-3
        last_gap = gap
        last_miss = miss
        gap -= miss * slope
        is_trusted = low <= gap <= high and abs(gap - last_gap) <= 8 * leap
        if (is_close and is_trusted) or abs(miss) < 1e-9:
            return float(gap if is_trusted else last_gap)
        if high - low <= 1e-13 * min(abs(low), abs(high)) + 1e-30:
            return (low + high) / 2
        if high - low == np.inf:
            leap *= 4
            if not is_trusted or gap == last_gap:
                gap = last_gap - np.sign(miss) * leap
        elif not is_trusted or (attempt > 4 and attempt % 2):  # Bisection keeps a slow search moving.
            gap = (low + high) / 2
    return np.nan


@kernel
def gap_quantiles(
    curves: Rows, starts: Offsets, panels: Rows, link: int, base: int, relative: bool, levels: Floats
) -> Rows:
    """For each curve, the quantiles of its difference from the base or, if relative, of that over the base's size."""
    gaps = np.zeros((len(curves), levels.size))
    for i in range(len(curves)):
        if i == base:
            continue
        for column in range(levels.size):
            gap = _gap_quantile(curves, starts, panels, link, i, base, relative, levels[column])
            gaps[i, column] = math.expm1(gap) if relative and link != IDENTITY else gap
    return gaps
