"""Posteriors under priors that are not conjugate, by Markov chain Monte Carlo.

The model turns a stream's sufficient statistics into a likelihood, so the cost does not depend on the count. This
module checks the priors, runs `sampler`, and gives estimates only if the chains have converged.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from conjugated_client.protocol import messages
from conjugated_client.protocol.errors import OverLimit, Refused

from ..budget import claim
from ..compiled.kernels import Rows
from ..distributions.likelihoods import BINOMIAL, GAUSSIAN, GAUSSIAN_AND_VARIANCE, Likelihood
from ..distributions.undefined import NO_DATA, Undefined
from ..streams.specs import SufficientStatistics
from .diagnostics import effective_size, r_hat
from .estimates import plain_estimates
from .packing import pack_numbers
from .priors import HIGH, LOW, flat, read_priors
from .sampler import CHAINS, sample

LARGEST_R_HAT = 1.01
SMALLEST_EFFECTIVE_SIZE = 400
MOST_WORK = 10**9  # Draws times the cube of the number of parameters.
NOT_CONVERGED = (
    f"the chains have not converged: R-hat must be below {LARGEST_R_HAT}, "
    f"and the effective size above {SMALLEST_EFFECTIVE_SIZE}; try more draws"
)
HEAVY_TAILS = "with so little data the posterior expectation may be infinite"


def mcmc(stats: SufficientStatistics, request: messages.Mcmc, random: Generator) -> dict[str, Any]:
    """The reply to `mcmc`: each parameter's estimates, diagnostics and draws."""
    if not stats.weight:
        raise Refused(f"mcmc cannot run: {NO_DATA}")
    likelihood = stats.spec.model.likelihood(stats.data)
    names = likelihood.names
    most_draws = MOST_WORK // len(names) ** 3
    if request.draws > most_draws:
        raise OverLimit(f"with {len(names)} parameters, mcmc makes at most {most_draws} draws")
    claim(request.draws * (48 * len(names) + 200))  # The draws and their copies, and one parameter's diagnostics.
    priors, power = _priors(likelihood, request.priors)
    draws = dict(zip(names, sample(likelihood, priors, power, request.draws // CHAINS, random), strict=True))

    r_hats = {name: r_hat(chains) for name, chains in draws.items()}
    sizes = {name: effective_size(chains) for name, chains in draws.items()}
    converged = all(r_hats[name] < LARGEST_R_HAT and sizes[name] > SMALLEST_EFFECTIVE_SIZE for name in names)
    may_have_no_mean = likelihood.form == GAUSSIAN_AND_VARIANCE and _residual_df(likelihood) <= 2
    ends = [(1 - request.level) / 2, (1 + request.level) / 2]
    estimates: dict[str, Any] = {
        "mean": {name: Undefined(HEAVY_TAILS) if may_have_no_mean else chains.mean() for name, chains in draws.items()},
        "median": {name: np.median(chains) for name, chains in draws.items()},
        "interval": {name: np.quantile(chains, ends) for name, chains in draws.items()},
    }
    if not converged:
        estimates = {key: dict.fromkeys(names, Undefined(NOT_CONVERGED)) for key in estimates}
    return {
        "stream": request.stream,
        "level": request.level,
        "converged": converged,
        **plain_estimates({**estimates, "r_hat": r_hats, "effective_size": sizes}),
        "draws": {name: pack_numbers(chains.ravel()) for name, chains in draws.items()} if converged else None,
    }


def _residual_df(likelihood: Likelihood) -> float:
    """The degrees of freedom that are left for an unknown variance."""
    return float(likelihood.sums[0] - likelihood.peak.size)


def _priors(likelihood: Likelihood, given: dict[str, Any]) -> tuple[Rows, float]:
    """A row for each parameter, and the power of the standard deviation that the last may be a prior on."""
    names = likelihood.names
    has_variance = likelihood.form == GAUSSIAN_AND_VARIANCE
    stated = read_priors(given, [*names, "standard_deviation"] if has_variance else names)
    if not stated or {"standard_deviation", names[-1]} <= stated.keys():
        raise Refused("priors must state at least one prior, and not both a variance's and a standard deviation's")
    priors = np.array([stated.get(name, flat()) for name in names])
    power = 0.0
    if "standard_deviation" in stated:
        priors[-1] = stated["standard_deviation"]
        power = 1.0
    elif names[-1] in stated:
        power = 2.0

    if likelihood.form != GAUSSIAN:  # The last parameter is a probability, a rate or a variance.
        priors[-1, LOW] = max(priors[-1, LOW], 0)
        if likelihood.form == BINOMIAL:
            priors[-1, HIGH] = min(priors[-1, HIGH], 1)
        if priors[-1, LOW] >= priors[-1, HIGH]:
            raise Refused(f"the prior leaves {names[-1]} no possible value")
    if has_variance:
        df = _residual_df(likelihood)
        data_suffices = likelihood.sums[1] > 0 and df > 0
        prior_suffices = power > 0 and (priors[-1, LOW] > 0 or df < 1)
        if not (data_suffices or prior_suffices):
            raise Refused(
                "the posterior is improper: it needs data that varies, or a prior that keeps the spread above 0"
            )
    return priors, power
