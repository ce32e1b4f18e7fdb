"""Whether Markov chains have converged: split R-hat and the effective sample size.

Both are taken on normalised ranks, so that they hold for heavy tails too (Vehtari, Gelman, Simpson, Carpenter and
Bürkner, Rank-normalization, folding, and localization). `chains` has a row for each chain.
"""

import numpy as np
from scipy.special import ndtri

from ..compiled.kernels import Rows


def r_hat(chains: Rows) -> float:
    """The worse of the chains' disagreement on the centre and on the spread, where 1 is none."""
    folded = np.abs(chains - np.median(chains))
    ratios = []
    for draws in (chains, folded):
        within, overall = _variances(_normal_scores(_halves(draws)))
        ratios.append(np.sqrt(overall / within))
    return float(np.max(ratios))


def effective_size(chains: Rows) -> float:
    """How many independent draws the chains are worth."""
    scores = _normal_scores(_halves(chains))
    length = scores.shape[1]
    within, overall = _variances(scores)
    deviations = scores - scores.mean(axis=1, keepdims=True)
    spectrum = np.abs(np.fft.rfft(deviations, 2 * length)) ** 2
    autocovariances = np.fft.irfft(spectrum.mean(axis=0))[: length // 2 * 2] / length
    autocorrelations = 1 - (within - autocovariances) / overall
    # Geyer's rule sums them in pairs while those stay positive, and never lets a pair rise.
    pairs = autocorrelations.reshape(-1, 2).sum(axis=1)
    pairs = np.maximum(np.minimum.accumulate(pairs), 0)
    correlation_time = np.maximum(2 * pairs.sum() - 1, 1 / np.log10(scores.size))
    return float(scores.size / correlation_time)


def _halves(chains: Rows) -> Rows:
    """Each chain as two, so that a drift within one shows as a disagreement."""
    even_length = chains.shape[1] // 2 * 2
    return chains[:, :even_length].reshape(2 * len(chains), -1)


def _normal_scores(chains: Rows) -> Rows:
    """The normal quantile of each draw's rank among all, by Blom's formula. Ties share their mean rank."""
    _, inverse, repeats = np.unique(chains, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(repeats) - (repeats - 1) / 2)[inverse].reshape(chains.shape)
    return np.asarray(ndtri((ranks - 3 / 8) / (chains.size + 1 / 4)))


def _variances(chains: Rows) -> tuple[float, float]:
    """The variance within the chains, and overall."""
    within = chains.var(axis=1, ddof=1).mean()
    between = chains.mean(axis=1).var(ddof=1)
    return within, within * (1 - 1 / chains.shape[1]) + between
