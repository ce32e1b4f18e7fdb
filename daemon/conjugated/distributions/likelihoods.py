"""Likelihoods in the forms that the compiled sampler behind `mcmc` can evaluate.

A model takes part in `mcmc` by describing the likelihood of its data with one of the functions here.
"""

from typing import NamedTuple

import numpy as np

from ..compiled.kernels import Floats, Rows

BINOMIAL, POISSON, GAUSSIAN, GAUSSIAN_AND_VARIANCE = range(4)


class Likelihood(NamedTuple):
    """`peak` and `root` are exact for the Gaussian forms. For the others they only tell the sampler where to look."""

    form: int
    sums: Floats  # Two numbers, whose meaning depends on the form.
    peak: Floats
    root: Rows  # A triangular root of the precision about the peak.
    names: list[str]  # The parameters. An unknown variance comes last, and has no item in `peak`.


def binomial(name: str, successes: float, failures: float) -> Likelihood:
    """p ** successes × (1 - p) ** failures."""
    trials = successes + failures
    peak = (successes + 0.5) / (trials + 1)  # Half a success and half a failure keep it off the ends.
    precision = (trials + 1) / peak / (1 - peak)
    return Likelihood(BINOMIAL, np.array([successes, failures]), np.array([peak]), np.sqrt([[precision]]), [name])


def poisson(name: str, events: float, exposure: float) -> Likelihood:
    """rate ** events × exp(-rate × exposure)."""
    peak = (events + 0.5) / exposure
    root = exposure / np.sqrt(events + 0.5)
    return Likelihood(POISSON, np.array([events, exposure]), np.array([peak]), np.array([[root]]), [name])


def gaussian(name: str, peak: float, precision: float) -> Likelihood:
    """exp(-precision × (x - peak)² / 2)."""
    return Likelihood(GAUSSIAN, np.zeros(2), np.array([peak]), np.sqrt([[precision]]), [name])


def gaussian_and_variance(names: list[str], peak: Floats, root: Rows, weight: float, squares: float) -> Likelihood:
    """variance ** (-weight / 2) × exp(-(|root (x - peak)|² + squares) / (2 × variance))."""
    return Likelihood(GAUSSIAN_AND_VARIANCE, np.array([weight, squares]), peak, root, names)
