"""Positive numbers whose logarithms are normal, such as latencies and prices.

    log(observation) ~ Normal(log_mean, log_variance)
    median = exp(log_mean)
    mean = exp(log_mean + log_variance / 2)

This is the normal model on logarithms. A density of the values themselves gains the Jacobian, 1 / value.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from ..distributions.base import Marginal, Predictive
from ..distributions.joint import LognormalMean, NormalInverseGamma
from ..distributions.likelihoods import Likelihood
from ..distributions.parameters import Location, Params, Positive, parse
from ..distributions.scalar import LogStudentT
from ..distributions.undefined import NO_DATA, ON_BOUNDARY, Estimates, Real, Undefined, unless
from ..observations.columns import Encoded, Observations
from ..statistics.moments import Moments, RunningMoments
from .base import Given
from .normal import NormalModel

_SMALLEST_POSITIVE = 5e-324


class Point(Params):
    log_mean: Location
    log_variance: Positive
    median: Positive | None = None  # It follows from log_mean, and is allowed so that an MLE can be passed back.


def _named(of_logs: Mapping[str, Any], median: Any) -> Estimates:
    """The normal model's estimates under this model's names, with the median's."""
    return {"log_mean": of_logs["mean"], "log_variance": of_logs["variance"], "median": median}


def _log_jacobian(data: Moments) -> Real:
    return -data.weight * data.mean


class Lognormal(NormalModel):
    name = "lognormal"
    takes = "a positive number"
    parameter = None  # Medians and means can rank differently.
    slow_to_compare = True  # Each point of the mean's density is an integral.
    statistic = RunningMoments("log_moments")

    def encode(self, observations: Observations) -> Encoded:
        values = super().encode(observations).values
        observations.refuse_outside(values, _SMALLEST_POSITIVE, np.inf, self.wrong_value)
        return Encoded(np.log(values))

    def mle(self, data: Moments) -> Estimates:
        return _named(super().mle(data), unless(data.weight == 0, NO_DATA, np.exp(data.mean)))

    def standard_error(self, data: Moments) -> Estimates:
        """The median's is by the delta method."""
        median = unless(data.squares == 0, ON_BOUNDARY, np.exp(data.mean) * np.sqrt(data.squares) / data.weight)
        return _named(super().standard_error(data), unless(data.weight == 0, NO_DATA, median))

    def log_likelihood(self, data: Moments, params: dict[str, Any]) -> Real:
        point = parse(params, Point, "params")
        return data.normal_log_likelihood(point.log_mean, point.log_variance) + _log_jacobian(data)

    def mode(self, posterior: NormalInverseGamma) -> Estimates:
        """The mode in log_mean and log_variance, with the median that it implies."""
        return _named(super().mode(posterior), np.exp(posterior.mean))

    def marginals(self, posterior: NormalInverseGamma) -> Mapping[str, Marginal]:
        return _named(super().marginals(posterior), LogStudentT(posterior.of_mean()))

    def derived(self, posterior: NormalInverseGamma) -> Mapping[str, Any]:
        return {"mean": LognormalMean(posterior)}

    def leading(self, posterior: NormalInverseGamma) -> list[str]:
        return ["median", "log_mean", "log_variance"]

    def draw(self, posterior: NormalInverseGamma, random: Generator, size: int) -> Estimates:
        of_logs = super().draw(posterior, random, size)
        return _named(of_logs, np.exp(of_logs["mean"]))

    def log_evidence(self, data: Moments) -> Real:
        of_logs = super().log_evidence(data)
        return of_logs if type(of_logs) is Undefined else of_logs + _log_jacobian(data)

    def predictive(self, posterior: NormalInverseGamma, given: Given) -> Predictive:
        return LogStudentT(posterior.of_next_value())

    def likelihood(self, data: Moments) -> Likelihood:
        return super().likelihood(data)._replace(names=["log_mean", "log_variance"])
