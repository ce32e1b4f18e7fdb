"""Whether chains have converged: split R-hat and the effective sample size, both on normalised ranks."""

import numpy as np
from scipy.special import ndtri

from ..compiled.kernels import Rows


def _normal_scores(chains: Rows) -> Rows:
    _, inverse, repeats = np.unique(chains, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(repeats) - (repeats - 1) / 2)[inverse].reshape(chains.shape)
    return np.asarray(ndtri((ranks - 3 / 8) / (chains.size + 1 / 4)))


def _halves(chains: Rows) -> Rows:
    return chains[:, : chains.shape[1] // 2 * 2].reshape(2 * len(chains), -1)


def _variances(chains: Rows) -> tuple[float, float]:
    """Within the chains, and overall."""
    within = chains.var(axis=1, ddof=1).mean()
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(ddof=1)


def r_hat(chains: Rows) -> float:
    """The worse of the chains' disagreement on the centre and on the spread; 1 is none."""
    both = (_variances(_normal_scores(_halves(x))) for x in (chains, np.abs(chains - np.median(chains))))
    return float(np.max([np.sqrt(overall / within) for within, overall in both]))


def effective_size(chains: Rows) -> float:
    """Sums pairs of autocorrelations while they stay positive, never letting them rise (Geyer's rule)."""
    scores = _normal_scores(_halves(chains))
    length, (within, overall) = scores.shape[1], _variances(scores)
    spectrum = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length)) ** 2
    correlations = 1 - (within - np.fft.irfft(spectrum.mean(axis=0))[: length // 2 * 2] / length) / overall
    pairs = np.maximum(np.minimum.accumulate(correlations.reshape(-1, 2).sum(axis=1)), 0)
    return float(scores.size / np.maximum(2 * pairs.sum() - 1, 1 / np.log10(scores.size)))
