"""Beta-Bernoulli: successes and failures. `k` successes of `n` trials stand for n single observations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from conjugated_client.protocol.errors import OverLimit
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Accumulators, Codes, Floats, Mask, Rows, kernel
from ..distributions.scalar import Beta, Tabulated
from ..distributions.undefined import (
    IMPROPER_PRIOR,
    NO_DATA,
    NO_UNIQUE_MODE,
    ON_BOUNDARY,
    Estimates,
    Real,
    either,
    unless,
)
from ..observations.columns import Encoded, Observations
from ..statistics.base import COUNT, WEIGHT, Field, Sums
from .base import Given, Model, NonNegative, Params, Probability, parse

SUCCESSES, FAILURES = 2, 3
MOST_PREDICTED_TRIALS = 1_000_000


class Prior(Params):
    alpha: NonNegative
    beta: NonNegative


class Point(Params):
    p: Probability


class Outcomes(NamedTuple):
    successes: Real
    failures: Real


class OutcomeSums(Sums):
    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        _update(accumulators, targets, codes, values, sizes, weights)

    def possible(self, accumulators: Rows) -> Mask:
        adds_up = np.isclose(
            accumulators[:, SUCCESSES] + accumulators[:, FAILURES], accumulators[:, WEIGHT], rtol=1e-6, atol=0
        )
        return np.asarray(super().possible(accumulators) & adds_up)


@kernel
def _update(
    accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
) -> None:
    for i in range(codes.size):
        accumulator, successes = targets[codes[i]], values[i]
        trials = sizes[i] if sizes.size else 1.0
        weight = weights[i] if weights.size else 1.0
        accumulators[accumulator, COUNT] += trials
        accumulators[accumulator, WEIGHT] += weight * trials
        accumulators[accumulator, SUCCESSES] += weight * successes
        accumulators[accumulator, FAILURES] += weight * (trials - successes)


class Bernoulli(Model[Outcomes, Beta]):
    name = "bernoulli"
    family = "beta"
    takes = "true/false or 1/0"
    options = ()
    extras = ("trials",)
    parameter = "p"
    discrete = True
    statistic = OutcomeSums("outcomes", [Field("successes", 1), Field("failures", 1)])

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        prior = self.parse_prior(Prior, {"alpha": 1, "beta": 1})
        self.prior = Beta(np.float64(prior.alpha), np.float64(prior.beta))

    def encode(self, observations: Observations) -> Encoded:
        values, trials = observations.numbers(self.wrong_value, booleans=True), observations.trials
        if trials is None:
            observations.refuse_outside(values, 0, 1, self.wrong_value, whole=True)
            return Encoded(values)
        observations.refuse_outside(trials, 0, 2.0**53, "takes a whole number of trials, 0 or more", whole=True)
        observations.refuse_outside(values, 0, np.inf, "takes a whole number of successes, 0 or more", whole=True)
        observations.refuse(values > trials, "cannot have more successes than trials")
        return Encoded(values, trials)

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Outcomes:
        return Outcomes(accumulators.T[SUCCESSES], accumulators.T[FAILURES])

    def mle(self, data: Outcomes) -> Estimates:
        trials = data.successes + data.failures
        return {"p": unless(trials == 0, NO_DATA, data.successes / trials)}

    def standard_error(self, data: Outcomes) -> Estimates:
        trials = data.successes + data.failures
        error = np.sqrt(data.successes / trials * (data.failures / trials) / trials)
        return {"p": unless(trials == 0, NO_DATA, unless(error == 0, ON_BOUNDARY, error))}

    def log_likelihood(self, data: Outcomes, params: dict[str, Any]) -> Real:
        p = parse(params, Point, "params").p
        return xlogy(data.successes, p) + xlog1py(data.failures, -p)

    def posterior(self, data: Outcomes) -> Beta:
        return Beta(self.prior.alpha + data.successes, self.prior.beta + data.failures)

    def params(self, posterior: Beta) -> Estimates:
        return {"alpha": posterior.alpha, "beta": posterior.beta}

    def improper(self, posterior: Beta) -> Any:
        return (posterior.alpha <= 0) | (posterior.beta <= 0)

    def mode(self, posterior: Beta) -> Estimates:
        """A shape below 1 puts the mode at that end; with both below 1, or both 1, there is no single one."""
        alpha, beta = posterior.alpha, posterior.beta
        mode = either(alpha < 1, 0.0, either(beta < 1, 1.0, (alpha - 1) / ((alpha - 1) + (beta - 1))))
        return {"p": unless(((alpha < 1) & (beta < 1)) | ((alpha == 1) & (beta == 1)), NO_UNIQUE_MODE, mode)}

    def marginals(self, posterior: Beta) -> dict[str, Beta]:
        return {"p": posterior}

    def log_evidence(self, data: Outcomes) -> Real:
        prior, posterior = self.prior, self.posterior(data)
        gain = betaln(posterior.alpha, posterior.beta) - betaln(prior.alpha, prior.beta)
        return unless(self.improper(prior), IMPROPER_PRIOR, gain)

    def predictive(self, posterior: Beta, given: Given) -> Tabulated:
        """Beta-binomial, from the ratios of neighbouring probabilities, which keep their digits at any count."""
        if given.trials > MOST_PREDICTED_TRIALS:
            raise OverLimit(f"a prediction covers at most {MOST_PREDICTED_TRIALS} trials; got {given.trials:.0f}")
        k = np.arange(given.trials)
        ratios = (given.trials - k) / (k + 1) * (posterior.alpha + k) / (posterior.beta + (given.trials - k - 1))
        return Tabulated(np.append(0.0, np.cumsum(np.log(ratios))))
