"""Priors on one number that need not be conjugate."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np

from conjugated_client.protocol.errors import Refused, brief

from ..compiled.kernels import Floats, kernel
from ..models.base import Location, Params, Positive, parse

FREEDOM, LOCATION, SCALE, LOW, HIGH = range(5)  # A freedom of 0 stands for flat.
_NEEDS = {
    "normal": {"location", "scale"},
    "cauchy": {"location", "scale"},
    "student_t": {"location", "scale", "freedom"},
    "uniform": {"low", "high"},
}


class Stated(Params):
    family: Literal["normal", "student_t", "cauchy", "uniform"]
    location: Location | None = None
    scale: Positive | None = None
    freedom: Positive | None = None
    low: Location | None = None
    high: Location | None = None


def flat() -> Floats:
    return np.array([0, np.nan, np.nan, -np.inf, np.inf])


def read_priors(given: Mapping[str, Any], names: Collection[str]) -> dict[str, Floats]:
    if strangers := given.keys() - names:
        raise Refused(f"priors here are for {brief(list(names))}; got {brief(min(strangers))}")
    return {name: _read(prior, f"the prior on {name}") for name, prior in given.items()}


def _read(given: Any, what: str) -> Floats:
    prior = parse(given, Stated, what)
    keys, needs = {key for key in given if given[key] is not None}, _NEEDS[prior.family]
    if not needs <= keys <= needs | {"family", "low", "high"}:
        raise Refused(f"{what} is {prior.family}, which takes {', '.join(sorted(needs))}; got {brief(given)}")
    low, high = -np.inf if prior.low is None else prior.low, np.inf if prior.high is None else prior.high
    if low >= high:
        raise Refused(f"{what} needs low below high; got {brief(given)}")
    if prior.family == "uniform":
        return np.array([0, (low + high) / 2, (high - low) / 2, low, high])
    freedom = {"normal": np.inf, "cauchy": 1.0}.get(prior.family, prior.freedom)
    return np.array([freedom, prior.location, prior.scale, low, high])


@kernel
def log_prior(prior: Floats, x: float) -> float:
    """Up to a constant."""
    if not prior[LOW] < x < prior[HIGH]:
        return -np.inf
    if prior[FREEDOM] == 0:
        return 0.0
    distance = ((x - prior[LOCATION]) / prior[SCALE]) ** 2
    if prior[FREEDOM] == np.inf:
        return float(-distance / 2)
    return float(-(prior[FREEDOM] + 1) / 2 * math.log1p(distance / prior[FREEDOM]))
