"""A stream's estimates, in the plain form that replies carry."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..distributions.undefined import Estimates, Undefined
from ..models import AnyModel
from ..streams.specs import SufficientStatistics

OUT_OF_RANGE = "the figure is beyond the range of a double"

# Each takes the model, its data, their posterior and the level of intervals.
ESTIMATES: dict[str, Callable[[AnyModel, Any, Any, float], Estimates]] = {
    "mle": lambda model, data, posterior, level: model.mle(data),
    "standard_error": lambda model, data, posterior, level: model.standard_error(data),
    "map": lambda model, data, posterior, level: model.map(posterior),
    "mean": lambda model, data, posterior, level: model.mean(posterior),
    "interval": lambda model, data, posterior, level: model.interval(posterior, level),
    "posterior": lambda model, data, posterior, level: model.params(posterior),
}


def plain(estimate: Any, path: str, undefined: dict[str, str]) -> Any:
    """Estimates as Python numbers, lists and maps. What is undefined becomes None, with its reason noted."""
    if isinstance(estimate, float):
        if math.isfinite(estimate):
            return float(estimate)
        undefined.setdefault(path, OUT_OF_RANGE)
        return None
    if type(estimate) is list:
        return [plain(item, path, undefined) for item in estimate]
    if type(estimate) is dict:  # The common case is spelt out, which spares a call and a path for each number.
        return {
            name: float(item)
            if isinstance(item, float) and math.isfinite(item)
            else plain(item, f"{path}.{name}", undefined)
            for name, item in estimate.items()
        }
    if type(estimate) is Undefined:
        undefined[path] = estimate.reason
        return None
    if type(estimate) is np.ndarray:
        if estimate.dtype != object and np.isfinite(estimate).all():
            return estimate.tolist()
        return plain(estimate.tolist(), path, undefined)
    return plain(float(estimate), path, undefined)


def plain_estimates(estimates: Estimates) -> dict[str, Any]:
    """`plain` of each estimate, followed by "undefined", which gives the reason for each None by its path."""
    undefined: dict[str, str] = {}
    reply = {name: plain(estimate, name, undefined) for name, estimate in estimates.items()}
    reply["undefined"] = undefined
    return reply


def number(estimate: Any) -> float | Undefined:
    """A result that is one number."""
    if type(estimate) is Undefined:
        return estimate
    return float(estimate) if math.isfinite(estimate) else Undefined(OUT_OF_RANGE)


def all_estimates(stats: SufficientStatistics, stream: str, level: float) -> dict[str, Any]:
    """The reply to `query`."""
    model = stats.spec.model
    data = stats.data
    posterior = model.posterior(data)
    undefined: dict[str, str] = {}
    estimates = {
        name: plain(compute(model, data, posterior, level), name, undefined) for name, compute in ESTIMATES.items()
    }
    estimates["posterior"] = {"family": model.family, "params": estimates["posterior"]}
    return {
        "stream": stream,
        "model": model.name,
        "count": whole(stats.count),
        "weight": float(stats.weight),
        "level": level,
        **estimates,
        "undefined": undefined,
        "notes": model.notes(stats.accumulators),
    }


def whole(count: float) -> int:
    """A count as an integer that msgpack can hold."""
    return min(int(count), 2**63 - 1)
