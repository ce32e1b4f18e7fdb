"""Estimates that may be undefined, in a way that lets one formula serve one stream or many.

A formula gets NumPy scalars for one stream, and arrays with an item for each of many. Where it has no answer, one
stream gets an `Undefined` that says why, and an array gets NaN. The helpers here stand in for the `if` statements
that would not work on arrays.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

# A NumPy scalar for one stream, or an array with an item for each of many.
Real: TypeAlias = Any
# An estimate for each parameter, by the parameter's name.
Estimates: TypeAlias = dict[str, Any]

NO_DATA = "there is no data yet"
IMPROPER = "the posterior is improper: it needs more data, data that varies, or a proper prior"
IMPROPER_PRIOR = "the prior is improper"
NO_UNIQUE_MODE = "the posterior has no unique mode"
INFINITE_MEAN = "the posterior expectation is infinite or does not exist"
ON_BOUNDARY = "the estimate is on the boundary of the parameter's range"
NO_FORMULA = "the model has no formula for it"


class Undefined(NamedTuple):
    """Stands in for an estimate. A reply carries null in its place, and the reason beside it."""

    reason: str


def unless(condition: Any, reason: str, estimate: Any) -> Any:
    """`estimate`, except where `condition` holds: one stream then gets the reason, and many get NaN."""
    if type(condition) is np.ndarray:
        return np.where(condition, np.nan, or_nan(estimate))
    return Undefined(reason) if condition else estimate


def all_unless(condition: Any, reason: str, estimates: Estimates) -> Estimates:
    """`unless` for each of the estimates."""
    if type(condition) is not np.ndarray and not condition:
        return estimates
    return {name: unless(condition, reason, estimate) for name, estimate in estimates.items()}


def or_nan(estimate: Any) -> Real:
    """The estimate as something that an array can hold."""
    return np.nan if type(estimate) is Undefined else estimate


def either(condition: Any, if_true: Real, if_false: Real) -> Real:
    """`numpy.where`, without its cost on scalars."""
    if type(condition) is np.ndarray:
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def weighted_average(first: Real, first_weight: Real, second: Real, second_weight: Real) -> Real:
    """The average of two numbers, or the first if neither has any weight.

    It steps from the heavier number towards the lighter, so that a light number of great size costs no digits.
    """
    total = first_weight + second_weight
    gap = second - first
    from_first = either(total > 0, first + gap * (second_weight / total), first)
    from_second = second - gap * (first_weight / total)
    return either(second_weight > first_weight, from_second, from_first)
