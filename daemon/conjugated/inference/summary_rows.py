"""The few figures of a stream that fit a row, a chart or a metric."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..distributions.undefined import Figures, Undefined
from ..models.lognormal import LognormalMean
from ..streams.specs import Sample
from .arms import Arms

MOST_PARAMETERS = 8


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
