"""The few estimates of a stream that fit a row, a chart or a metric."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..distributions.undefined import Estimates, Undefined
from ..models.lognormal import LognormalMean
from ..streams.specs import SufficientStatistics
from .arms import Arms

MOST_PARAMETERS = 8


def estimate_of(estimates: Estimates, name: str) -> Any:
    """By a name such as "p" or "mean[1]"; NaN if it is undefined."""
    whole, *items = [name] if name in estimates else name.replace("]", "").split("[")
    estimate = estimates[whole]
    return np.nan if type(estimate) is Undefined else estimate[tuple(map(int, items))] if items else estimate


def leading(stats: SufficientStatistics, posterior: Any, most: int) -> dict[str, Any]:
    """The distributions of the parameters that people look at first."""
    model = stats.spec.model
    scalars = {name: each for name, each in model.scalars(posterior).items() if type(each) is not LognormalMean}
    if model.labelled:
        names = [posterior.labels[position] for position in np.argsort(-posterior.alpha, kind="stable")[:most]]
    else:
        names = sorted(scalars, key=lambda name: {"median": -1, "intercept": 1}.get(name, 0))[:most]
    return {name: scalars[name] for name in names}


def estimates(
    stats: SufficientStatistics, marginals: dict[str, Any], posterior: Any, level: float
) -> dict[str, dict[str, Any]]:
    """For each of these parameters. Where the sample is of many streams, each estimate is an array."""
    model = stats.spec.model
    points = {"mle": model.mle(stats.data), "map": model.map(posterior), "mean": model.mean(posterior)}
    unknown = model.improper(posterior) | (model.labelled and len(posterior.labels) == 1)
    ends = {"low": (1 - level) / 2, "high": (1 + level) / 2}
    return {
        name: {point: estimate_of(each, name) for point, each in points.items()}
        | {end: np.where(unknown, np.nan, marginal.quantile(p)) for end, p in ends.items()}
        for name, marginal in marginals.items()
    }


def listed(estimate: Any, size: int) -> list[float | None]:
    return [x if math.isfinite(x) else None for x in np.broadcast_to(estimate, size).tolist()]


def summary_rows(arms: Arms, level: float, most: int) -> list[dict[str, Any]]:
    """A row for each stream, in their order."""
    rows: list[dict[str, Any]] = [{"stream": name} for name in arms.names()]
    for positions, stats in _samples(arms):
        posterior, size = stats.posterior, len(positions)
        each = estimates(stats, leading(stats, posterior, most), posterior, level)
        columns = {name: {key: listed(estimate, size) for key, estimate in own.items()} for name, own in each.items()}
        for item, (position, count, weight) in enumerate(
            zip(positions, listed(stats.count, size), listed(stats.weight, size), strict=True)
        ):
            parameters = [
                {"name": name} | {key: column[item] for key, column in own.items()} for name, own in columns.items()
            ]
            rows[position] |= {
                "model": stats.spec.model.name,
                "count": count,
                "weight": weight,
                "parameters": parameters,
            }
    return rows


def sort_keys(arms: Arms, by: str) -> Any:
    """For each stream its count, its model's rank or its leading MLE."""
    keys, models = (
        np.full(arms.size, np.nan),
        sorted(stream_batch.spec.model.name for stream_batch, _ in arms.stream_batches),
    )
    for positions, stats in _samples(arms):
        model = stats.spec.model
        if by != "estimate":
            keys[positions] = stats.count if by == "count" else models.index(model.name)
        for name in leading(stats, stats.posterior, 1) if by == "estimate" else ():
            keys[positions] = estimate_of(model.mle(stats.data), name)
    return keys


def _samples(arms: Arms) -> Iterator[tuple[Any, SufficientStatistics]]:
    for stream_batch, positions in arms.stream_batches:
        if stream_batch.spec.model.vectorised:
            yield positions, SufficientStatistics(stream_batch.spec, stream_batch.accumulators_at(arms.at, arms.now))
        else:
            yield from zip(positions[:, None], stream_batch.per_stream(arms.at, arms.now), strict=True)
