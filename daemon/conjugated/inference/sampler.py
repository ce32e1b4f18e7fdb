"""A slice sampler (Neal, Slice sampling) for a likelihood and a prior on each of its parameters.

Each update draws its bracket's width between the finest and the widest scale of prior and data. So a chain needs no
tuning, and can cross between the two peaks that a heavy-tailed prior and distant data make.

An unknown variance is the last coordinate, and is sampled as the log of the standard deviation. `power` says what
its prior is on: 1 for the standard deviation, 2 for the variance, and 0 for the default, which is flat in the log.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from ..compiled.kernels import Accumulators, Floats, FloatsOut, Rows, kernel
from ..distributions.likelihoods import BINOMIAL, GAUSSIAN, GAUSSIAN_AND_VARIANCE, POISSON, Likelihood
from .priors import HIGH, LOCATION, LOW, SCALE, log_prior

CHAINS = 4


def sample(likelihood: Likelihood, priors: Rows, power: float, size: int, random: Generator) -> Any:
    """An array of parameters by chains by draws. Each chain keeps `size` draws, after a quarter as many to warm up."""
    form, sums, peak, root, names = likelihood
    has_variance = form == GAUSSIAN_AND_VARIANCE
    low, high, centre, scale = priors[:, [LOW, HIGH, LOCATION, SCALE]].T.copy()

    # The likelihood's peak and each coordinate's standard error there, and the prior in the same coordinates.
    noise = 1.0
    if has_variance:
        weight, squares = sums
        typical = (abs(centre[-1]) + scale[-1]) ** (1 / power) if power else np.nan
        noise = np.sqrt(squares / weight) or typical
        low[-1], high[-1] = np.log([low[-1], high[-1]]) / (power or 1)
        centre[-1] = np.log(typical)
        scale[-1] = min(scale[-1] / typical**power, 1)
    data_centre = peak
    errors = noise / np.linalg.norm(root, axis=0)
    if has_variance:
        data_centre = np.append(peak, np.log(noise))
        errors = np.append(errors, weight**-0.5)
    centre = np.where(np.isnan(centre), data_centre, centre)  # A flat prior has no centre or scale of its own.
    scale = np.where(np.isnan(scale), errors, scale)

    # The directions to move in, and the range of brackets' widths along each, in standard errors.
    directions = np.diag(errors)
    finest = np.minimum(np.minimum(scale, high - low) / errors, 1)
    widest = np.maximum(np.minimum(np.abs(data_centre - centre) + scale, high - low) / errors, 1)
    if len(root) > 1:  # Correlated coefficients also move along the likelihood's own axes.
        axes = np.pad(noise * np.linalg.inv(root).T, ((0, 0), (0, 1)))
        directions = np.vstack([directions, axes])
        finest = np.append(finest, np.ones(len(axes)))
        widest = np.append(widest, np.ones(len(axes)))
    log_widths = np.log([3 * finest, 6 * widest])

    margin = np.minimum(np.minimum(errors, scale), (high - low) / 4)
    draws = np.empty((CHAINS, size + size // 4, len(names)))
    for chain in range(CHAINS):  # Half start from the prior, and half from the data.
        start = random.normal(centre, scale) if chain % 2 else random.normal(data_centre, errors)
        start = np.clip(start, low + margin, high - margin)
        seed = int(random.integers(1 << 32))
        _run_chain(form, sums, peak, root, priors, power, directions, log_widths, seed, start, draws[chain])
    kept = draws[:, -size:].transpose(2, 0, 1).copy()
    if has_variance:
        kept[-1] = np.exp(2 * kept[-1])
    return kept


@kernel
def _log_posterior(form: int, sums: Floats, peak: Floats, root: Rows, priors: Rows, power: float, x: Floats) -> float:
    """Up to a constant. `distributions.likelihoods` gives each form's formula."""
    total = 0.0
    for i in range(peak.size):
        total += log_prior(priors[i], x[i])
    if total == -np.inf:
        return total
    if form == BINOMIAL:
        return float(total + sums[0] * math.log(x[0]) + sums[1] * math.log1p(-x[0]))
    if form == POISSON:
        return float(total + sums[0] * math.log(x[0]) - sums[1] * x[0])
    squares = sums[1]
    for i in range(peak.size):
        along = 0.0
        for j in range(i, peak.size):
            along += root[i, j] * (x[j] - peak[j])
        squares += along * along
    if form == GAUSSIAN:
        return float(total - squares / 2)
    log_deviation = x[-1]
    if power:  # The second term is the Jacobian.
        total += log_prior(priors[-1], math.exp(power * log_deviation)) + power * log_deviation
    return float(total - sums[0] * log_deviation - squares * math.exp(-2 * log_deviation) / 2)


@kernel
def _run_chain(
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
    """Fills `draws`, starting from x. Each draw is one update along every direction."""
    np.random.seed(seed)  # This is Numba's generator, of which each thread has its own.
    height = _log_posterior(form, sums, peak, root, priors, power, x)
    proposal = x.copy()
    for draw in range(len(draws)):
        for direction in range(len(directions)):
            width = math.exp(np.random.uniform(log_widths[0, direction], log_widths[1, direction]))
            slice_height = height + math.log(np.random.random())
            left = -width * np.random.random()
            right = left + width
            for _ in range(100):  # The bracket shrinks towards x until a point of it lies in the slice.
                step = np.random.uniform(left, right)
                for i in range(x.size):
                    proposal[i] = x[i] + step * directions[direction, i]
                proposed_height = _log_posterior(form, sums, peak, root, priors, power, proposal)
                if proposed_height > slice_height:
                    height = proposed_height
                    for i in range(x.size):
                        x[i] = proposal[i]
                    break
                if step < 0:
                    left = step
                else:
                    right = step
        for i in range(x.size):
            draws[draw, i] = x[i]
