"""Integrals over several streams' curves: which is best, and how far one is from another."""

import math

import numpy as np
from numpy.polynomial import legendre

from ..compiled.kernels import Accumulators, Floats, FloatsOut, Offsets, Rows, inlined, kernel
from .curves import CENTRE, EXP, IDENTITY, LEFT, RIGHT, SCALE, STEP, evaluate, find_panel, linked, quantile

_NODES, _WEIGHTS = legendre.leggauss(10)
_FEW_NODES, _FEW_WEIGHTS = legendre.leggauss(6)
BEATEN, DENSITY, EARLIER = range(3)


@kernel
def _look(
    curves: Rows, starts: Offsets, panels: Rows, origin: float, u: float, largest: bool, seen: Accumulators
) -> float:
    """The chance that u beats every curve. Notes each one's share of that, and its density."""
    product = 1.0
    for i in range(len(curves)):
        t = (u - (curves[i, CENTRE] - origin)) / curves[i, SCALE]
        below, density = evaluate(starts, panels, i, find_panel(starts, panels, i, t), t)
        seen[BEATEN, i], seen[DENSITY, i] = below if largest else 1 - below, density / curves[i, SCALE]
        seen[EARLIER, i] = product
        product *= seen[BEATEN, i]
    return product


@inlined
def _next_stop(curves: Rows, starts: Offsets, panels: Rows, origin: float, u: float) -> float:
    """As far as one can go from u and cross no more than two panels of any curve."""
    stop = np.inf
    for i in range(len(curves)):
        centre, scale = curves[i, CENTRE] - origin, curves[i, SCALE]
        panel = find_panel(starts, panels, i, (u - centre) / scale)
        if panel < starts[i + 1]:
            end = centre + scale * panels[min(panel + 1, starts[i + 1] - 1), RIGHT]
            stop = min(stop, end) if end > u else stop
    return stop


@kernel
def integrate_best(
    curves: Rows, starts: Offsets, panels: Rows, link: int, largest: bool, level: float, chances: FloatsOut
) -> float:
    """Sets each curve's chance of being the best, and gives the best one's expectation less `level`.

    The chances over a stretch must add up to the rise of the product of all curves: that is the error's check.
    """
    origin = curves[np.argmin(curves[:, SCALE] * curves[:, STEP]), CENTRE]  # The narrowest needs the digits.
    seen, gains = np.empty((3, len(curves))), np.empty(len(curves))
    u, excess = np.inf, 0.0
    for i in range(len(curves)):
        u = min(u, curves[i, CENTRE] - origin + curves[i, SCALE] * panels[starts[i], LEFT])
    before, stop, halvings = (
        _look(curves, starts, panels, origin, u, largest, seen),
        _next_stop(curves, starts, panels, origin, u),
        0,
    )
    while stop < np.inf:
        after, gained, moment = _look(curves, starts, panels, origin, stop, largest, seen), 0.0, 0.0
        gains[:] = 0.0
        for node in range(_NODES.size if max(before, after) > 1e-13 else 0):
            point = (u + stop + (stop - u) * _NODES[node]) / 2
            _look(curves, starts, panels, origin, point, largest, seen)
            later, total = _WEIGHTS[node] * (stop - u) / 2, 0.0
            for i in range(len(curves) - 1, -1, -1):
                gain = seen[EARLIER, i] * seen[DENSITY, i] * later
                gains[i], total, later = gains[i] + gain, total + gain, later * seen[BEATEN, i]
            gained += total
            moment += total * (
                (origin - level) + point if link == IDENTITY else linked(link, min(origin + point, 700.0)) - level
            )
        if abs(gained - abs(after - before)) > 3e-9 and halvings < 5:
            stop, halvings = (u + stop) / 2, halvings + 1
        else:
            chances += gains
            u, before, excess, halvings = stop, after, excess + moment, 0
            stop = _next_stop(curves, starts, panels, origin, u)
    return excess


@inlined
def _matching(curves: Rows, link: int, i: int, base: int, relative: bool, gap: float, t: float) -> float:
    """Curve i's t where it exceeds the base's value at t by the gap. Between positives, a relative gap is a log."""
    u, apart = curves[base, CENTRE] + curves[base, SCALE] * t, curves[base, CENTRE] - curves[i, CENTRE]
    if link == IDENTITY or (link == EXP and relative):
        shift = gap * abs(u) if link == IDENTITY and relative else gap
        return float((apart + curves[base, SCALE] * t + shift) / curves[i, SCALE])
    if link == EXP:  # Beyond the range of doubles, the gap makes no difference.
        u = math.log(max(math.exp(u) + gap, 0.0)) if u < 700 else u
    else:
        x = min(max(linked(link, u) * math.exp(gap) if relative else linked(link, u) + gap, 0.0), 1.0)
        u = u + gap if relative and u < -700 else math.log(x / (1 - x))
    return float((u - curves[i, CENTRE]) / curves[i, SCALE])


@kernel
def _gap_below(
    curves: Rows, starts: Offsets, panels: Rows, link: int, i: int, base: int, relative: bool, gap: float
) -> float:
    """The chance that curve i exceeds the base by no more than the gap."""
    chance, left = 0.0, panels[starts[base], LEFT]
    t = _matching(curves, link, i, base, relative, gap, left)
    left_panel = find_panel(starts, panels, i, t)
    left_below, passed = evaluate(starts, panels, i, left_panel, t)[0], 0.0
    for own in range(starts[base], starts[base + 1]):
        width = panels[own, RIGHT] - left
        while left < panels[own, RIGHT]:
            right = min(left + width, panels[own, RIGHT])
            t = _matching(curves, link, i, base, relative, gap, right)
            panel = find_panel(starts, panels, i, t)
            below, mass = (
                evaluate(starts, panels, i, panel, t)[0],
                evaluate(starts, panels, base, own, right)[0] - passed,
            )
            if not abs(mass * (below - left_below)) > 1e-8:
                chance += mass * (below + left_below) / 2
            elif abs(panel - left_panel) > 1 and left + width / 4 > left:
                width /= 2
                continue
            else:
                for node in range(_FEW_NODES.size):
                    point = (left + right + (right - left) * _FEW_NODES[node]) / 2
                    t = _matching(curves, link, i, base, relative, gap, point)
                    inner = evaluate(starts, panels, i, find_panel(starts, panels, i, t), t)[0]
                    chance += (
                        inner * evaluate(starts, panels, base, own, point)[1] * _FEW_WEIGHTS[node] * (right - left) / 2
                    )
            left, left_panel, left_below, passed, width = right, panel, below, passed + mass, 2 * width
    return chance


@inlined
def _value(curves: Rows, starts: Offsets, panels: Rows, link: int, i: int, relative: bool, p: float) -> float:
    """Curve i's quantile, on the scale where a gap is a difference."""
    x = linked(link, curves[i, CENTRE] + curves[i, SCALE] * quantile(starts, panels, i, p))
    return math.log(max(x, 1e-300)) if relative and link != IDENTITY else x


@kernel
def _gap_quantile(
    curves: Rows, starts: Offsets, panels: Rows, link: int, i: int, base: int, relative: bool, p: float
) -> float:
    """By secants on the log odds, which are nearly straight, from a guess that treats both as Gaussian."""
    own, theirs = (
        _value(curves, starts, panels, link, i, relative, 0.5),
        _value(curves, starts, panels, link, base, relative, 0.5),
    )
    outer = 0.8 if p == 0.5 else p
    reach = math.hypot(
        _value(curves, starts, panels, link, i, relative, outer) - own,
        _value(curves, starts, panels, link, base, relative, 1 - outer) - theirs,
    )
    unit, wanted = abs(theirs) if relative and link == IDENTITY else 1.0, math.log(p / (1 - p))
    gap, run = (
        (own - theirs + reach * np.sign(wanted)) / unit,
        (reach + 1e-300) / unit / abs(math.log(outer / (1 - outer))),
    )
    low, high, last_gap, last_miss, leap = -np.inf, np.inf, np.nan, np.nan, run
    for attempt in range(200):
        chance = min(max(_gap_below(curves, starts, panels, link, i, base, relative, gap), 1e-15), 1 - 1e-15)
        miss = math.log(chance / (1 - chance)) - wanted
        low, high = (gap, high) if miss < 0 else (low, gap)
        run = (gap - last_gap) / (miss - last_miss) if attempt else run
        last_gap, last_miss, done, gap = gap, miss, abs(miss * last_miss) < 1e-6 and abs(miss) < 1e-3, gap - miss * run
        inside = low <= gap <= high and abs(gap - last_gap) <= 8 * leap
        if (done and inside) or abs(miss) < 1e-9:
            return float(gap if inside else last_gap)
        if high - low <= 1e-13 * min(abs(low), abs(high)) + 1e-30:
            return (low + high) / 2
        if high - low == np.inf:
            leap *= 4
            gap = gap if inside and gap != last_gap else last_gap - np.sign(miss) * leap
        elif not inside or (attempt > 4 and attempt % 2):
            gap = (low + high) / 2
    return np.nan


@kernel
def gap_quantiles(
    curves: Rows, starts: Offsets, panels: Rows, link: int, base: int, relative: bool, levels: Floats
) -> Rows:
    """For each curve, of its difference from the base or, if relative, of that over the base's size."""
    gaps = np.zeros((len(curves), levels.size))
    for i in range(len(curves)):
        for column in range(levels.size if i != base else 0):
            gap = _gap_quantile(curves, starts, panels, link, i, base, relative, levels[column])
            gaps[i, column] = math.expm1(gap) if relative and link != IDENTITY else gap
    return gaps
