"""What the models of a rate share: the likelihood rate^events × exp(-rate × exposure), and its gamma prior."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from conjugated_client.protocol.messages import Settings

from ..distributions.scalar import Gamma
from ..distributions.undefined import IMPROPER_PRIOR, NO_DATA, ON_BOUNDARY, Estimates, Real, unless
from .base import Model, NonNegative, Params, parse

NO_TIME = "every duration so far is zero"


class Prior(Params):
    shape: NonNegative
    rate: NonNegative


class Point(Params):
    rate: NonNegative


class Events(NamedTuple):
    events: Real
    exposure: Real
    log_base: Real  # The part of the log likelihood that no parameter enters.


def _log_normaliser(gamma: Gamma) -> Real:
    return gammaln(gamma.shape) - gamma.shape * np.log(gamma.rate)


class RateModel(Model[Events, Gamma]):
    family = "gamma"
    parameter = "rate"
    default_shape: ClassVar[float]

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        prior = self.parse_prior(Prior, {"shape": self.default_shape, "rate": 0})
        self.prior = Gamma(np.float64(prior.shape), np.float64(prior.rate))

    def _given_exposure(self, data: Events, estimate: Real) -> Estimates:
        return {
            "rate": unless(data.events + data.exposure == 0, NO_DATA, unless(data.exposure == 0, NO_TIME, estimate))
        }

    def mle(self, data: Events) -> Estimates:
        return self._given_exposure(data, data.events / data.exposure)

    def standard_error(self, data: Events) -> Estimates:
        return self._given_exposure(data, unless(data.events == 0, ON_BOUNDARY, np.sqrt(data.events) / data.exposure))

    def log_likelihood(self, data: Events, params: dict[str, Any]) -> Real:
        rate = parse(params, Point, "params").rate
        return xlogy(data.events, rate) - rate * data.exposure + data.log_base

    def posterior(self, data: Events) -> Gamma:
        return Gamma(self.prior.shape + data.events, self.prior.rate + data.exposure)

    def params(self, posterior: Gamma) -> Estimates:
        return {"shape": posterior.shape, "rate": posterior.rate}

    def improper(self, posterior: Gamma) -> Any:
        return (posterior.shape <= 0) | (posterior.rate <= 0)

    def mode(self, posterior: Gamma) -> Estimates:
        return {"rate": np.maximum(posterior.shape - 1, 0) / posterior.rate}

    def marginals(self, posterior: Gamma) -> dict[str, Gamma]:
        return {"rate": posterior}

    def log_evidence(self, data: Events) -> Real:
        gain = _log_normaliser(self.posterior(data)) - _log_normaliser(self.prior)
        return unless(self.improper(self.prior), IMPROPER_PRIOR, gain + data.log_base)
