"""The few estimates of a stream that fit a row of the dashboard, a chart or a metric."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..compiled.kernels import Floats
from ..distributions.undefined import Estimates, Real, Undefined
from ..streams.specs import SufficientStatistics
from .arms import Arms

MOST_PARAMETERS = 8


def estimate_of(estimates: Estimates, name: str) -> Real:
    """One number's estimate, by a name such as "p" or "mean[1]". NaN if it is undefined."""
    parameter = name
    indices: list[str] = []
    if name not in estimates:  # A label may have brackets of its own.
        parameter, *indices = name.replace("]", "").split("[")
    estimate = estimates[parameter]
    if type(estimate) is Undefined:
        return np.nan
    return estimate[tuple(map(int, indices))] if indices else estimate


def summarise(
    stats: SufficientStatistics, posterior: Any, names: Sequence[str], level: float
) -> dict[str, dict[str, Real]]:
    """The MLE, MAP, mean and interval of each named scalar that the posterior has. For many streams they are arrays."""
    model = stats.spec.model
    points = {"mle": model.mle(stats.data), "map": model.map(posterior), "mean": model.mean(posterior)}
    has_no_interval = model.improper(posterior) | bool(model.why_degenerate(posterior))
    scalars = model.scalars(posterior)
    summaries = {}
    for name in names:
        if name in scalars:
            summary = {key: estimate_of(estimates, name) for key, estimates in points.items()}
            summary["low"] = np.where(has_no_interval, np.nan, scalars[name].quantile((1 - level) / 2))
            summary["high"] = np.where(has_no_interval, np.nan, scalars[name].quantile((1 + level) / 2))
            summaries[name] = summary
    return summaries


def listed(estimate: Real, size: int) -> list[float | None]:
    """An estimate of `size` streams as a list, with None for what is not finite."""
    return [x if math.isfinite(x) else None for x in np.broadcast_to(estimate, size).tolist()]


def summary_rows(arms: Arms, level: float, most: int) -> list[dict[str, Any]]:
    """A row for each stream in their order, with up to `most` of its leading parameters."""
    rows: list[dict[str, Any]] = [{"stream": name} for name in arms.names()]
    for positions, stats, _ in arms.groups():
        model = stats.spec.model
        posterior = stats.posterior
        counts = listed(stats.count, positions.size)
        weights = listed(stats.weight, positions.size)
        own_rows = [rows[position] for position in positions.tolist()]
        for row, count, weight in zip(own_rows, counts, weights, strict=True):
            row.update(model=model.name, count=count, weight=weight, parameters=[])
        for name, summary in summarise(stats, posterior, model.leading(posterior)[:most], level).items():
            columns = {key: listed(estimate, positions.size) for key, estimate in summary.items()}
            for item, row in enumerate(own_rows):
                row["parameters"].append({"name": name} | {key: column[item] for key, column in columns.items()})
    return rows


def sort_keys(arms: Arms, by: str) -> Floats:
    """For each stream its count, its model's rank by name, or its leading parameter's MLE. NaN if it has none."""
    keys = np.full(arms.size, np.nan)
    model_names = sorted({batch.spec.model.name for batch in arms.batches})
    for positions, stats, _ in arms.groups():
        model = stats.spec.model
        if by == "count":
            keys[positions] = stats.count
        elif by == "model":
            keys[positions] = model_names.index(model.name)
        elif leading := model.leading(stats.posterior):
            keys[positions] = estimate_of(model.mle(stats.data), leading[0])
    return keys
