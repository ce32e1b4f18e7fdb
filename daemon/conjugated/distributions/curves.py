"""Curves: distribution functions as piecewise polynomials, which kernels can evaluate and integrate.

A parameter's value is `link(centre + scale × t)`. The link stretches its range over the whole line, and the centre
and scale put the bulk of its distribution near t = 0. The t axis is cut into *panels*, each with a polynomial for
the cdf. That costs nanoseconds to evaluate at any count, whereas the incomplete beta function, for example, grows
slower with every observation. `tabulation` makes the curves, and this module reads them.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from ..compiled.kernels import Offsets, Rows, inlined, kernel

# The links, for a parameter that is any number, a positive number, or a probability.
IDENTITY, EXP, EXPIT = range(3)
# A curve's columns. STEP is roughly its standard deviation in t. Its family has up to three shapes, from SHAPE on.
FAMILY, CENTRE, SCALE, STEP, SHAPE = range(5)
CURVE_WIDTH = SHAPE + 3
# A panel's columns: its ends in t, and the coefficients of its polynomial in a coordinate that runs from -1 to 1.
LEFT, RIGHT, POWERS = range(3)
DEGREE = 10


class Curves(NamedTuple):
    """A curve for each of some streams, in the order of the arguments that the kernels take."""

    curves: Rows
    starts: Offsets  # Curve i's panels are from starts[i] to starts[i + 1].
    panels: Rows
    link: int

    def cdf(self, x: float) -> float:
        """The first curve's distribution function."""
        t = (invert_link(self.link, x) - self.curves[0, CENTRE]) / self.curves[0, SCALE]
        return _first_cdf(self.starts, self.panels, t)


def join(parts: Sequence[Curves], positions: NDArray[np.intp]) -> Curves:
    """Curves of one link as one table. `positions` says where each curve of the parts, end to end, belongs."""
    order = positions.argsort().tolist()
    if len(parts) == 1 and order == sorted(order):
        return parts[0]
    panels = []
    for part in parts:
        panels += [part.panels[start:end] for start, end in pairwise(part.starts.tolist())]
    panels = [panels[curve] for curve in order]
    starts = np.array([0, *accumulate(map(len, panels))], np.int64)
    curves = np.concatenate([part.curves for part in parts]).take(order, axis=0)
    return Curves(curves, starts, np.concatenate(panels), parts[0].link)


def invert_link(link: int, x: Any) -> Any:
    """From parameters' values to the whole line."""
    if link == EXP:
        return np.log(np.maximum(x, 0))
    if link == EXPIT:
        return logit(np.clip(x, 0, 1))
    return x


def apply_link(link: int, u: Any) -> Any:
    """From the whole line to parameters' values."""
    if link == EXP:
        return np.exp(u)
    if link == EXPIT:
        return expit(u)
    return u


@inlined
def linked(link: int, u: float) -> float:
    """`apply_link` for kernels, which cannot call SciPy."""
    if link == IDENTITY:
        return u
    if link == EXP:
        return math.exp(u)
    return 1 / (1 + math.exp(-u))


@inlined
def find_panel(starts: Offsets, panels: Rows, i: int, t: float) -> int:
    """The panel of curve i that holds t. Outside the curve, that is one before its first or one after its last."""
    low = starts[i]
    high = starts[i + 1]
    if not t >= panels[low, LEFT]:
        return int(low - 1)
    while low < high:
        middle = (low + high) // 2
        if t >= panels[middle, RIGHT]:
            low = middle + 1
        else:
            high = middle
    return int(low)


@inlined
def evaluate(starts: Offsets, panels: Rows, i: int, panel: int, t: float) -> tuple[float, float]:
    """Curve i's cdf and density at a t in this panel, both by Horner's rule."""
    if panel < starts[i]:
        return 0.0, 0.0
    if panel >= starts[i + 1]:
        return 1.0, 0.0
    row = np.uint64(panel)  # An unsigned index spares Numba its test for a negative one.
    stretch = 2 / (panels[row, RIGHT] - panels[row, LEFT])
    local = (t - panels[row, LEFT]) * stretch - 1
    cdf = density = 0.0
    for power in range(DEGREE, -1, -1):
        density = density * local + cdf
        cdf = cdf * local + panels[row, POWERS + power]
    return cdf, density * stretch


@kernel
def quantile(starts: Offsets, panels: Rows, i: int, p: float) -> float:
    """Curve i's quantile in t, by bisection to about a thousandth of a panel."""
    panel = starts[i]
    while panel + 1 < starts[i + 1] and evaluate(starts, panels, i, panel, panels[panel, RIGHT])[0] < p:
        panel += 1
    low = panels[panel, LEFT]
    high = panels[panel, RIGHT]
    for _ in range(10):
        middle = (low + high) / 2
        if evaluate(starts, panels, i, panel, middle)[0] < p:
            low = middle
        else:
            high = middle
    return float((low + high) / 2)


@kernel
def _first_cdf(starts: Offsets, panels: Rows, t: float) -> float:
    return evaluate(starts, panels, 0, find_panel(starts, panels, 0, t), t)[0]
