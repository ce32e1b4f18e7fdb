"""Prior and posterior densities, on a grid for drawing."""

from typing import Any

import numpy as np

from .arms import Arms, scalar
from .summary_rows import leading, listed

_POINTS = 200


def densities(arms: Arms, parameter: str | None) -> dict[str, Any]:
    """Each stream's prior and posterior density of one parameter, over one grid. None where improper."""
    names, curves, offered = arms.names(), {}, list[str]()
    for position, stats in sorted(arms.per_stream(), key=lambda pair: pair[0]):
        model, posterior = stats.spec.model, stats.posterior
        offered = offered or list(leading(stats, posterior, 50))
        parameter = parameter or next(iter(offered), None)
        without_data = stats._replace(
            accumulators=stats.accumulators * (np.arange(stats.accumulators.shape[-1]) == 0) * model.labelled
        )
        for key, belief in (("posterior", posterior), ("prior", without_data.posterior)):
            if not model.improper(belief) and parameter in offered and not (model.labelled and len(offered) < 2):
                curves[names[position], key] = scalar(model, belief, parameter)
    spans = {key: _span(marginal) for key, marginal in curves.items()}
    spans = {key: span for key, span in spans.items() if -np.inf < span[0] < span[1] < np.inf}
    own = [np.linspace(*span, _POINTS) for (_, key), span in spans.items() if key == "posterior"]
    grid = np.unique(np.concatenate([*own, np.linspace(np.min(own), np.max(own), _POINTS)]) if own else [])
    streams: dict[str, dict[str, Any]] = {name: {"prior": None, "posterior": None} for name in names}
    for (name, key), (low, high) in spans.items():
        step = min(high - low, np.ptp(grid) if own else np.inf) / _POINTS / 4
        inside = np.clip(grid, min(low, *grid[:1]) + step, max(high, *grid[-1:]) - step) if own else grid
        rise = curves[name, key].cdf(inside + step) - curves[name, key].cdf(inside - step)
        streams[name][key] = listed(rise / (2 * step), grid.size)
    return {"parameter": parameter, "parameters": offered, "x": grid.tolist(), "streams": streams}


def _span(marginal: Any) -> tuple[float, float]:
    """Nearly all of the distribution, unless its tails are so heavy that its body would be a sliver."""
    lowest, low, high, highest = (marginal.quantile(p) for p in (1e-4, 0.1, 0.9, 1 - 1e-4))
    return max(lowest, low - 1.5 * (high - low)), min(highest, high + 1.5 * (high - low))
