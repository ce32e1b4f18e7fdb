"""Prior and posterior densities, on a grid for drawing.

A density is taken as the slope of the cdf across a small step. So it needs no formula of its own, and stays finite
where the true one is not.
"""

from typing import Any

import numpy as np

from ..compiled.kernels import Floats
from ..distributions.base import Scalar
from .arms import Arms, scalar
from .summary_rows import listed

_POINTS = 200
_MOST_OFFERED = 50


def densities(arms: Arms, parameter: str | None) -> dict[str, Any]:
    """Each stream's prior and posterior density of one parameter, over one grid. None where there is none."""
    names = arms.names()
    offered: list[str] = []  # The first stream's parameters, from which a viewer can pick.
    marginals: dict[tuple[str, str], Scalar] = {}
    for position, stats in sorted(arms.per_stream(), key=lambda pair: pair[0]):
        model = stats.spec.model
        posterior = stats.posterior
        offered = offered or model.leading(posterior)[:_MOST_OFFERED]
        parameter = parameter or next(iter(offered), None)
        for kind, belief in (("posterior", posterior), ("prior", model.matching_prior(posterior))):
            if parameter in offered and not model.improper(belief) and not model.why_degenerate(belief):
                marginals[names[position], kind] = scalar(model, belief, parameter)

    spans = {key: _span(marginal) for key, marginal in marginals.items()}
    spans = {key: (low, high) for key, (low, high) in spans.items() if -np.inf < low < high < np.inf}
    grid = _grid([span for (_, kind), span in spans.items() if kind == "posterior"])
    streams: dict[str, dict[str, Any]] = {name: {"prior": None, "posterior": None} for name in names}
    for (name, kind), (low, high) in spans.items():
        streams[name][kind] = _density(marginals[name, kind], low, high, grid)
    return {"parameter": parameter, "parameters": offered, "x": grid.tolist(), "streams": streams}


def _span(marginal: Scalar) -> tuple[float, float]:
    """Nearly all of the distribution, unless its tails are so heavy that its body would be a sliver."""
    lowest, low, high, highest = (marginal.quantile(p) for p in (1e-4, 0.1, 0.9, 1 - 1e-4))
    margin = 1.5 * (high - low)
    return max(lowest, low - margin), min(highest, high + margin)


def _grid(spans: list[tuple[float, float]]) -> Floats:
    """Even points over each span, and over all of them together, so that narrow and wide posteriors both show."""
    if not spans:
        return np.empty(0)
    whole = (np.min(spans), np.max(spans))
    return np.unique(np.concatenate([np.linspace(low, high, _POINTS) for low, high in [*spans, whole]]))


def _density(marginal: Scalar, low: float, high: float, grid: Floats) -> list[float | None]:
    if not grid.size:
        return []
    step = min(high - low, np.ptp(grid)) / _POINTS / 4
    # The outermost steps are moved inwards, since the parameter's range may end there.
    points = np.clip(grid, min(low, grid[0]) + step, max(high, grid[-1]) - step)
    rise = marginal.cdf(points + step) - marginal.cdf(points - step)
    return listed(rise / (2 * step), grid.size)
