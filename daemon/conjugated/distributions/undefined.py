"""Estimates that may be undefined. One formula serves a single stream (scalars) and many (arrays)."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

# A NumPy scalar for one stream, or an array with an item for each of many.
Real: TypeAlias = Any
Estimates: TypeAlias = dict[str, Any]

NO_DATA = "there is no data yet"
IMPROPER = "the posterior is improper: it needs more data, data that varies, or a proper prior"
IMPROPER_PRIOR = "the prior is improper"
NO_UNIQUE_MODE = "the posterior has no unique mode"
INFINITE_MEAN = "the posterior expectation is infinite or does not exist"
ON_BOUNDARY = "the estimate is on the boundary of the parameter's range"


class Undefined(NamedTuple):
    reason: str


def unless(condition: Any, reason: str, estimate: Any) -> Any:
    """`estimate`, except where `condition` holds: one stream then gets the reason, and many get NaN."""
    if type(condition) is np.ndarray:
        return np.where(condition, np.nan, np.nan if type(estimate) is Undefined else estimate)
    return Undefined(reason) if condition else estimate


def all_unless(condition: Any, reason: str, estimates: Estimates) -> Estimates:
    if type(condition) is not np.ndarray and not condition:
        return estimates
    return {name: unless(condition, reason, estimate) for name, estimate in estimates.items()}


def either(condition: Any, if_true: Real, if_false: Real) -> Real:
    """`numpy.where`, without its cost on scalars."""
    if type(condition) is np.ndarray:
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def blend(first: Real, first_weight: Real, second: Real, second_weight: Real) -> Real:
    """The weighted average, reckoned from the heavier side so that the lighter one costs no digits."""
    total, gap = first_weight + second_weight, second - first
    from_first = either(total > 0, first + gap * (second_weight / total), first)
    return either(second_weight > first_weight, second - gap * (first_weight / total), from_first)
