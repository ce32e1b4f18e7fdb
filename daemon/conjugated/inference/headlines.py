"""The few figures of a stream that fit a row, a chart or a metric."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..models.figures import Figures, Undefined
from ..models.lognormal import LognormalMean
from ..streams.kinds import Sample
from .arms import Arms, scalar

MOST_PARAMETERS = 8
_POINTS = 200


def figure_of(figures: Figures, name: str) -> Any:
    """By a name such as "p" or "mean[1]"; NaN if it is undefined."""
    whole, *items = [name] if name in figures else name.replace("]", "").split("[")
    figure = figures[whole]
    return np.nan if type(figure) is Undefined else figure[tuple(map(int, items))] if items else figure


def leading(sample: Sample, posterior: Any, most: int) -> dict[str, Any]:
    """The distributions of the parameters that people look at first."""
    model = sample.kind.model
    scalars = {name: each for name, each in model.scalars(posterior).items() if type(each) is not LognormalMean}
    if model.labelled:
        names = [posterior.labels[position] for position in np.argsort(-posterior.alpha, kind="stable")[:most]]
    else:
        names = sorted(scalars, key=lambda name: {"median": -1, "intercept": 1}.get(name, 0))[:most]
    return {name: scalars[name] for name in names}


def figures(sample: Sample, marginals: dict[str, Any], posterior: Any, level: float) -> dict[str, dict[str, Any]]:
    """For each of these parameters. Where the sample is of many streams, each figure is an array."""
    model = sample.kind.model
    points = {"mle": model.mle(sample.data), "map": model.map(posterior), "mean": model.mean(posterior)}
    unknown = model.improper(posterior) | (model.labelled and len(posterior.labels) == 1)
    ends = {"low": (1 - level) / 2, "high": (1 + level) / 2}
    return {
        name: {point: figure_of(each, name) for point, each in points.items()}
        | {end: np.where(unknown, np.nan, marginal.quantile(p)) for end, p in ends.items()}
        for name, marginal in marginals.items()
    }


def listed(figure: Any, size: int) -> list[float | None]:
    return [x if math.isfinite(x) else None for x in np.broadcast_to(figure, size).tolist()]


def headlines(arms: Arms, level: float, most: int) -> list[dict[str, Any]]:
    """A row for each stream, in their order."""
    rows: list[dict[str, Any]] = [{"stream": name} for name in arms.names()]
    for positions, sample in _samples(arms):
        posterior, size = sample.posterior, len(positions)
        each = figures(sample, leading(sample, posterior, most), posterior, level)
        columns = {name: {key: listed(figure, size) for key, figure in own.items()} for name, own in each.items()}
        for item, (position, count, weight) in enumerate(
            zip(positions, listed(sample.count, size), listed(sample.weight, size), strict=True)
        ):
            parameters = [
                {"name": name} | {key: column[item] for key, column in own.items()} for name, own in columns.items()
            ]
            rows[position] |= {
                "model": sample.kind.model.name,
                "count": count,
                "weight": weight,
                "parameters": parameters,
            }
    return rows


def sort_keys(arms: Arms, by: str) -> Any:
    """For each stream its count, its model's rank or its leading MLE."""
    keys, models = np.full(arms.size, np.nan), sorted(parcel.kind.model.name for parcel, _ in arms.parcels)
    for positions, sample in _samples(arms):
        model = sample.kind.model
        if by != "estimate":
            keys[positions] = sample.count if by == "count" else models.index(model.name)
        for name in leading(sample, sample.posterior, 1) if by == "estimate" else ():
            keys[positions] = figure_of(model.mle(sample.data), name)
    return keys


def _samples(arms: Arms) -> Iterator[tuple[Any, Sample]]:
    for parcel, positions in arms.parcels:
        if parcel.kind.model.vectorised:
            yield positions, Sample(parcel.kind, parcel.cells_at(arms.at, arms.now))
        else:
            yield from zip(positions[:, None], parcel.samples(arms.at, arms.now), strict=True)


def densities(arms: Arms, parameter: str | None) -> dict[str, Any]:
    """Each stream's prior and posterior density of one parameter, over one grid. None where improper."""
    names, curves, offered = arms.names(), {}, list[str]()
    for position, sample in sorted(arms.samples(), key=lambda pair: pair[0]):
        model, posterior = sample.kind.model, sample.posterior
        offered = offered or list(leading(sample, posterior, 50))
        parameter = parameter or next(iter(offered), None)
        without_data = sample._replace(cells=sample.cells * (np.arange(sample.cells.shape[-1]) == 0) * model.labelled)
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
        rise = curves[name, key].below(inside + step) - curves[name, key].below(inside - step)
        streams[name][key] = listed(rise / (2 * step), grid.size)
    return {"parameter": parameter, "parameters": offered, "x": grid.tolist(), "streams": streams}


def _span(marginal: Any) -> tuple[float, float]:
    """Nearly all of the distribution, unless its tails are so heavy that its body would be a sliver."""
    lowest, low, high, highest = (marginal.quantile(p) for p in (1e-4, 0.1, 0.9, 1 - 1e-4))
    return max(lowest, low - 1.5 * (high - low)), min(highest, high + 1.5 * (high - low))
