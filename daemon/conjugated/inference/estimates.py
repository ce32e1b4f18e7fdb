"""A stream's estimates, in the plain form that replies carry."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..distributions.undefined import Figures, Undefined
from ..models import AnyModel
from ..streams.specs import Sample

OUT_OF_RANGE = "the figure is beyond the range of a double"

# Each takes the model, its data, their posterior and the level of intervals.
FIGURES: dict[str, Callable[[AnyModel, Any, Any, float], Figures]] = {
    "mle": lambda model, data, posterior, level: model.mle(data),
    "standard_error": lambda model, data, posterior, level: model.standard_error(data),
    "map": lambda model, data, posterior, level: model.map(posterior),
    "mean": lambda model, data, posterior, level: model.mean(posterior),
    "interval": lambda model, data, posterior, level: model.interval(posterior, level),
    "posterior": lambda model, data, posterior, level: model.params(posterior),
}


def plain(figure: Any, path: str, undefined: dict[str, str]) -> Any:
    """Figures as Python numbers, lists and maps. What is undefined becomes None, with its reason noted."""
    if isinstance(figure, float):
        if math.isfinite(figure):
            return float(figure)
        undefined.setdefault(path, OUT_OF_RANGE)
        return None
    if type(figure) is list:
        return [plain(item, path, undefined) for item in figure]
    if type(figure) is dict:
        return {
            name: float(item)
            if isinstance(item, float) and math.isfinite(item)
            else plain(item, f"{path}.{name}", undefined)
            for name, item in figure.items()
        }
    if type(figure) is Undefined:
        undefined[path] = figure.reason
        return None
    if type(figure) is np.ndarray:
        if figure.dtype != object and np.isfinite(figure).all():
            return figure.tolist()
        return plain(figure.tolist(), path, undefined)
    return plain(float(figure), path, undefined)


def number(figure: Any) -> float | Undefined:
    """A result that is one number."""
    if type(figure) is Undefined:
        return figure
    return float(figure) if math.isfinite(figure) else Undefined(OUT_OF_RANGE)


def estimate(sample: Sample, stream: str, level: float) -> dict[str, Any]:
    model, data = sample.kind.model, sample.data
    posterior = model.posterior(data)
    undefined: dict[str, str] = {}
    figures = {
        name: plain(compute(model, data, posterior, level), name, undefined) for name, compute in FIGURES.items()
    }
    figures["posterior"] = {"family": model.family, "params": figures["posterior"]}
    return {
        "stream": stream,
        "model": model.name,
        "count": whole(sample.count),
        "weight": float(sample.weight),
        "level": level,
        **figures,
        "undefined": undefined,
        "notes": model.notes(sample.cells),
    }


def whole(count: float) -> int:
    return min(int(count), 2**63 - 1)
