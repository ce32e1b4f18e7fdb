"""Posteriors under priors that are not conjugate, by slice sampling from the sufficient statistics.

Each update draws its bracket's width between the finest and the widest scale of prior and data. So a chain
needs no tuning, and can cross between the two peaks that a heavy-tailed prior and distant data make.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from conjugated_client.protocol import messages
from conjugated_client.protocol.errors import OverLimit, Refused

from ..budget import claim
from ..compiled.kernels import Accumulators, Floats, FloatsOut, Rows, kernel
from ..distributions.undefined import NO_DATA, Undefined
from ..models.bernoulli import Outcomes
from ..models.linear import COLLINEAR, Linear
from ..models.normal_known_variance import NormalKnownVariance
from ..models.rates import Events
from ..statistics.moments import Moments
from ..streams.specs import SufficientStatistics
from .diagnostics import effective_size, r_hat
from .estimates import plain
from .packing import pack_numbers
from .priors import HIGH, LOCATION, LOW, SCALE, flat, log_prior, read_priors

CHAINS, LARGEST_R_HAT, SMALLEST_EFFECTIVE_SIZE = 4, 1.01, 400
MOST_WORK = 10**9  # Draws times the cube of the number of parameters.
_BINOMIAL, _GAMMA, _GAUSSIAN, _GAUSSIAN_AND_SPREAD = range(4)
NOT_CONVERGED = (
    f"the chains have not converged: R-hat must be below {LARGEST_R_HAT}, "
    f"and the effective size above {SMALLEST_EFFECTIVE_SIZE}; try more draws"
)
HEAVY_TAILS = "with so little data the posterior expectation may be infinite"


class Likelihood(NamedTuple):
    """Gaussian ones are in |root (x - peak)|² + sums[1]; an unknown spread comes last in x, as its logarithm."""

    form: int
    sums: Floats  # Two: the outcomes, the events and exposure, or the weight and residual squares.
    peak: Floats
    root: Rows
    names: list[str]


def _likelihood(stats: SufficientStatistics) -> Likelihood:
    model, data = stats.spec.model, stats.data
    if not stats.weight:
        raise Refused(f"mcmc cannot run: {NO_DATA}")
    if isinstance(data, Outcomes):
        total = sum(data)
        peak = (data.successes + 0.5) / (total + 1)
        return Likelihood(
            _BINOMIAL, np.array(data), np.array([peak]), np.sqrt([[(total + 1) / peak / (1 - peak)]]), ["p"]
        )
    if isinstance(data, Events) and data.exposure:
        peak, root = (data.events + 0.5) / data.exposure, data.exposure / np.sqrt(data.events + 0.5)
        return Likelihood(_GAMMA, np.array(data[:2]), np.array([peak]), np.array([[root]]), ["rate"])
    if isinstance(model, NormalKnownVariance):
        return Likelihood(
            _GAUSSIAN, np.zeros(2), np.array([data.mean]), np.sqrt([[data.weight / model.variance]]), ["mean"]
        )
    if isinstance(data, Moments):
        sums, names = np.array([data.weight, data.squares]), list(model.mle(data))[:2]
        return Likelihood(_GAUSSIAN_AND_SPREAD, sums, np.array([data.mean]), np.sqrt([[data.weight]]), names)
    if isinstance(model, Linear):
        fit = model.least_squares(data)
        if not fit.identified:
            raise Refused(f"mcmc cannot run: {COLLINEAR}")
        sums = np.array([data.weight, 2 * fit.beta])
        return Likelihood(_GAUSSIAN_AND_SPREAD, sums, fit.mean, fit.kappa_root, [*model.design.names, "variance"])
    raise Refused(
        f"mcmc does not take {model.name} streams" + " whose durations are all zero" * isinstance(data, Events)
    )


def _priors(likelihood: Likelihood, given: dict[str, Any]) -> tuple[Rows, float]:
    """A row for each parameter, and the power of the spread that the last is a prior on (0: flat in its log)."""
    names, has_spread = likelihood.names, likelihood.form == _GAUSSIAN_AND_SPREAD
    stated = read_priors(given, names + ["standard_deviation"] * has_spread)
    if not stated or {"standard_deviation", names[-1]} <= stated.keys():
        raise Refused("priors must state at least one prior, and not both a variance's and a standard deviation's")
    power = 1.0 if "standard_deviation" in stated else 2.0 if names[-1] in stated else 0.0
    priors = np.array([stated.get(name, flat()) for name in names])
    priors[-1] = stated.get("standard_deviation", priors[-1])
    if likelihood.form != _GAUSSIAN:
        priors[-1, LOW] = max(priors[-1, LOW], 0)
        priors[-1, HIGH] = min(priors[-1, HIGH], 1 if likelihood.form == _BINOMIAL else np.inf)
        if priors[-1, LOW] >= priors[-1, HIGH]:
            raise Refused(f"the prior leaves {names[-1]} no possible value")
    freedom = likelihood.sums[0] - likelihood.peak.size
    if has_spread and not (likelihood.sums[1] and freedom > 0) and not (power and (priors[-1, LOW] or freedom < 1)):
        raise Refused("the posterior is improper: it needs data that varies, or a prior that keeps the spread above 0")
    return priors, power


def _sample(likelihood: Likelihood, priors: Rows, power: float, size: int, random: Generator) -> Any:
    """An array of parameters by chains by draws."""
    form, sums, peak, root, names = likelihood
    low, high, centre, scale = priors[:, [LOW, HIGH, LOCATION, SCALE]].T.copy()
    noise = 1.0
    if form == _GAUSSIAN_AND_SPREAD:
        typical = (abs(centre[-1]) + scale[-1]) ** (1 / power) if power else np.nan
        noise = np.sqrt(sums[1] / sums[0]) or typical
        low[-1], high[-1] = np.log([low[-1], high[-1]]) / (power or 1)
        centre[-1], scale[-1] = np.log(typical), min(scale[-1] / typical**power, 1)
    directions = np.eye(len(names))
    directions[: peak.size, : peak.size] *= noise / np.linalg.norm(root, axis=0)
    if peak.size < len(names):
        peak, directions[-1, -1] = np.append(peak, np.log(noise)), sums[0] ** -0.5
    units = np.diag(directions)
    centre, scale = np.where(np.isnan(centre), peak, centre), np.where(np.isnan(scale), units, scale)
    finest = np.minimum(np.minimum(scale, high - low) / units, 1)
    widest = np.maximum(np.minimum(np.abs(peak - centre) + scale, high - low) / units, 1)
    if len(root) > 1:  # Correlated coefficients also move along the likelihood's own axes.
        along = np.pad(noise * np.linalg.inv(root).T, ((0, 0), (0, 1)))
        directions, finest, widest = (
            np.vstack([directions, along]),
            np.append(finest, [1] * len(root)),
            np.append(widest, [1] * len(root)),
        )
    draws = np.empty((CHAINS, size + size // 4, len(names)))
    for chain in range(CHAINS):  # Half start from the data, and half from the prior.
        start = random.normal(*((peak, units), (centre, scale))[chain % 2])
        margin = np.minimum(np.minimum(units, scale), (high - low) / 4)
        start = np.clip(start, low + margin, high - margin)
        widths = np.log([3 * finest, 6 * widest])
        _run(
            form,
            sums,
            likelihood.peak,
            root,
            priors,
            power,
            directions,
            widths,
            int(random.integers(1 << 32)),
            start,
            draws[chain],
        )
    kept = draws[:, -size:].transpose(2, 0, 1).copy()
    if form == _GAUSSIAN_AND_SPREAD:
        kept[-1] = np.exp(2 * kept[-1])
    return kept


def mcmc(stats: SufficientStatistics, request: messages.Mcmc, random: Generator) -> dict[str, Any]:
    likelihood = _likelihood(stats)
    names = likelihood.names
    if request.draws * len(names) ** 3 > MOST_WORK:
        raise OverLimit(f"with {len(names)} parameters, mcmc makes at most {MOST_WORK // len(names) ** 3} draws")
    claim(request.draws * (48 * len(names) + 200))  # The draws and their copies, and one parameter's diagnostics.
    chains = dict(
        zip(
            names,
            _sample(likelihood, *_priors(likelihood, request.priors), request.draws // CHAINS, random),
            strict=True,
        )
    )
    checks = {check.__name__: {name: check(x) for name, x in chains.items()} for check in (r_hat, effective_size)}
    converged = all(
        checks["r_hat"][name] < LARGEST_R_HAT and checks["effective_size"][name] > SMALLEST_EFFECTIVE_SIZE
        for name in names
    )
    heavy = likelihood.form == _GAUSSIAN_AND_SPREAD and likelihood.sums[0] - likelihood.peak.size <= 2
    ends = [(1 - request.level) / 2, (1 + request.level) / 2]
    estimates: dict[str, Any] = {
        "mean": {name: Undefined(HEAVY_TAILS) if heavy else x.mean() for name, x in chains.items()},
        "median": {name: np.median(x) for name, x in chains.items()},
        "interval": {name: np.quantile(x, ends) for name, x in chains.items()},
    }
    if not converged:
        estimates = {estimate: dict.fromkeys(names, Undefined(NOT_CONVERGED)) for estimate in estimates}
    undefined: dict[str, str] = {}
    estimates = {name: plain(estimate, name, undefined) for name, estimate in (estimates | checks).items()}
    draws = {name: pack_numbers(x.ravel()) for name, x in chains.items()} if converged else None
    return {
        "stream": request.stream,
        "level": request.level,
        "converged": converged,
        **estimates,
        "draws": draws,
        "undefined": undefined,
    }


@kernel
def _log_posterior(form: int, sums: Floats, peak: Floats, root: Rows, priors: Rows, power: float, x: Floats) -> float:
    total = 0.0
    for i in range(peak.size):
        total += log_prior(priors[i], x[i])
    if total == -np.inf:
        return total
    if form == _BINOMIAL:
        return float(total + sums[0] * math.log(x[0]) + sums[1] * math.log1p(-x[0]))
    if form == _GAMMA:
        return float(total + sums[0] * math.log(x[0]) - sums[1] * x[0])
    squares = sums[1]
    for i in range(peak.size):
        along = 0.0
        for j in range(i, peak.size):
            along += root[i, j] * (x[j] - peak[j])
        squares += along * along
    if form == _GAUSSIAN:
        return float(total - squares / 2)
    if power:
        total += log_prior(priors[-1], math.exp(power * x[-1])) + power * x[-1]
    return float(total - sums[0] * x[-1] - squares * math.exp(-2 * x[-1]) / 2)


@kernel
def _run(
    form: int,
    sums: Floats,
    peak: Floats,
    root: Rows,
    priors: Rows,
    power: float,
    directions: Rows,
    log_widths: Rows,
    seed: int,
    x: FloatsOut,
    draws: Accumulators,
) -> None:
    np.random.seed(seed)  # Numba's generator, of which each thread has its own.
    height, tried = _log_posterior(form, sums, peak, root, priors, power, x), x.copy()
    for draw in range(len(draws)):
        for direction in range(len(directions)):
            width = math.exp(np.random.uniform(log_widths[0, direction], log_widths[1, direction]))
            floor, left = height + math.log(np.random.random()), -width * np.random.random()
            right = left + width
            for _ in range(100):
                step = np.random.uniform(left, right)
                for i in range(x.size):
                    tried[i] = x[i] + step * directions[direction, i]
                there = _log_posterior(form, sums, peak, root, priors, power, tried)
                if there > floor:
                    height = there
                    for i in range(x.size):
                        x[i] = tried[i]
                    break
                left, right = (step, right) if step < 0 else (left, step)
        for i in range(x.size):
            draws[draw, i] = x[i]
