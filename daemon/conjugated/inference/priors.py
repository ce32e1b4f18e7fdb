"""Priors on one number that need not be conjugate, for `mcmc` and for the hyperpriors of `pool`.

Every family is held as a truncated Student's t, in a row of five numbers that kernels can read. A normal has
infinite degrees of freedom, a Cauchy has one, and 0 stands for a flat prior.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np

from conjugated_client.protocol.errors import Refused, brief

from ..compiled.kernels import Floats, kernel
from ..distributions.parameters import Location, Params, Positive, parse

DF, LOCATION, SCALE, LOW, HIGH = range(5)
_REQUIRED_KEYS = {
    "normal": {"location", "scale"},
    "cauchy": {"location", "scale"},
    "student_t": {"location", "scale", "freedom"},
    "uniform": {"low", "high"},
}


class StatedPrior(Params):
    """A prior as a user gives it."""

    family: Literal["normal", "student_t", "cauchy", "uniform"]
    location: Location | None = None
    scale: Positive | None = None
    freedom: Positive | None = None
    low: Location | None = None
    high: Location | None = None


def flat() -> Floats:
    return np.array([0, np.nan, np.nan, -np.inf, np.inf])


def read_priors(given: Mapping[str, Any], names: Collection[str]) -> dict[str, Floats]:
    """The row for each prior that a user gave. Each must be on one of these names."""
    if unknown := given.keys() - names:
        raise Refused(f"priors here are for {brief(list(names))}; got {brief(min(unknown))}")
    return {name: _read(prior, f"the prior on {name}") for name, prior in given.items()}


def _read(given: Any, what: str) -> Floats:
    prior = parse(given, StatedPrior, what)
    keys = {key for key in given if given[key] is not None}
    required = _REQUIRED_KEYS[prior.family]
    if not required <= keys <= required | {"family", "low", "high"}:
        raise Refused(f"{what} is {prior.family}, which takes {', '.join(sorted(required))}; got {brief(given)}")
    low = -np.inf if prior.low is None else prior.low
    high = np.inf if prior.high is None else prior.high
    if low >= high:
        raise Refused(f"{what} needs low below high; got {brief(given)}")
    if prior.family == "uniform":  # Its location and scale only tell a sampler where to look.
        return np.array([0, (low + high) / 2, (high - low) / 2, low, high])
    df = {"normal": np.inf, "cauchy": 1.0, "student_t": prior.freedom}[prior.family]
    return np.array([df, prior.location, prior.scale, low, high])


@kernel
def log_prior(prior: Floats, x: float) -> float:
    """The log density at x, up to a constant."""
    if not prior[LOW] < x < prior[HIGH]:
        return -np.inf
    if prior[DF] == 0:
        return 0.0
    squared_distance = ((x - prior[LOCATION]) / prior[SCALE]) ** 2
    if prior[DF] == np.inf:
        return float(-squared_distance / 2)
    return float(-(prior[DF] + 1) / 2 * math.log1p(squared_distance / prior[DF]))
