"""Positive numbers whose logarithms are normal, such as latencies and prices."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from ..distributions.scalar import InverseGamma, LogStudentT, Marginal, Predictive
from ..distributions.undefined import INFINITE_MEAN, NO_DATA, ON_BOUNDARY, Estimates, Real, Undefined, unless
from ..observations.columns import Encoded, Observations
from ..statistics.moments import Moments, RunningMoments
from .base import Given, Location, Params, Positive, parse
from .normal import NormalInverseGamma, NormalModel


class Point(Params):
    log_mean: Location
    log_variance: Positive
    median: Positive | None = None  # Follows from log_mean; allowed so that an MLE can be passed back.


class LognormalMean(NamedTuple):
    """exp(log_mean + log_variance / 2), whose distribution has no closed form."""

    of: NormalInverseGamma

    def expectation(self) -> Real:
        return Undefined(INFINITE_MEAN)

    def draw(self, random: Generator, size: Any) -> Real:
        variance = InverseGamma(self.of.alpha, self.of.beta).draw(random, size)
        return np.exp(random.normal(self.of.mean + variance / 2, np.sqrt(variance / self.of.kappa)))


def _on_logs(estimates: Mapping[str, Any], median: Any) -> Estimates:
    return {"log_mean": estimates["mean"], "log_variance": estimates["variance"], "median": median}


class Lognormal(NormalModel):
    name = "lognormal"
    takes = "a positive number"
    parameter = None  # Medians and means can rank differently.
    statistic = RunningMoments("log_moments")

    def encode(self, observations: Observations) -> Encoded:
        values = super().encode(observations).values
        observations.refuse_outside(values, 5e-324, np.inf, self.wrong_value)
        return Encoded(np.log(values))

    def mle(self, data: Moments) -> Estimates:
        return _on_logs(super().mle(data), unless(data.weight == 0, NO_DATA, np.exp(data.mean)))

    def standard_error(self, data: Moments) -> Estimates:
        """The median's is by the delta method."""
        median = unless(data.squares == 0, ON_BOUNDARY, np.exp(data.mean) * np.sqrt(data.squares) / data.weight)
        return _on_logs(super().standard_error(data), unless(data.weight == 0, NO_DATA, median))

    def log_likelihood(self, data: Moments, params: dict[str, Any]) -> Real:
        point = parse(params, Point, "params")
        return data.normal_log_likelihood(point.log_mean, point.log_variance) - data.weight * data.mean

    def mode(self, posterior: NormalInverseGamma) -> Estimates:
        """The mode in log_mean and log_variance, with the median that it implies."""
        return _on_logs(super().mode(posterior), np.exp(posterior.mean))

    def marginals(self, posterior: NormalInverseGamma) -> Mapping[str, Marginal]:
        return _on_logs(super().marginals(posterior), LogStudentT(posterior.of_mean()))

    def scalars(self, posterior: NormalInverseGamma) -> Mapping[str, Any]:
        return {**self.marginals(posterior), "mean": LognormalMean(posterior)}

    def draw(self, posterior: NormalInverseGamma, random: Generator, size: int) -> Estimates:
        logs = super().draw(posterior, random, size)
        return _on_logs(logs, np.exp(logs["mean"]))

    def log_evidence(self, data: Moments) -> Real:
        of_logs = super().log_evidence(data)
        return of_logs if type(of_logs) is Undefined else of_logs - data.weight * data.mean

    def predictive(self, posterior: NormalInverseGamma, given: Given) -> Predictive:
        return LogStudentT(posterior.of_next_value())
