"""Finding the shared prior: its peak (empirical Bayes), or weighted points that stand for its posterior."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax, stdtrit

from conjugated_client.protocol.errors import Refused

from ...compiled.kernels import Floats, Rows
from ..priors import HIGH, LOW, flat, log_prior
from .hierarchies import Hierarchy

UNIDENTIFIED = "the data cannot bound the spread between streams: they need more observations, with mixed outcomes"


class Peak(NamedTuple):
    """The best location for one spread."""

    height: float
    log_spread: float
    location: Floats
    axes: Rows  # Its columns are one standard error long.

    @property
    def point(self) -> tuple[Floats, float]:
        return self.location, float(np.exp(self.log_spread))


class Surface:
    """The log evidence or, with hyperpriors, the log posterior, over the location and the log of the spread."""

    def __init__(self, hierarchy: Hierarchy, hyperpriors: dict[str, Floats] | None) -> None:
        self.hierarchy, self._hyperpriors = hierarchy, hyperpriors
        self._of_spread = (hyperpriors or {}).get("spread", flat())
        low, high = hierarchy.tightest / 1000, hierarchy.widest
        low, high = max(min(low, self._of_spread[HIGH] / 1e6), self._of_spread[LOW]), min(high, self._of_spread[HIGH])
        if not 0 < low < high:
            raise Refused("the hyperprior leaves the spread no possible value")
        self.range = np.log(low) + 1e-9, np.log(high) - 1e-9
        self.bounded_above = high == self._of_spread[HIGH]
        self._known: list[Peak] = []

    def height(self, location: Floats, log_spread: float) -> float:
        hierarchy, spread = self.hierarchy, float(np.exp(log_spread))
        height = hierarchy.log_evidence(location, spread)
        if self._hyperpriors is not None:
            height += log_prior(self._of_spread, spread) + log_spread
            if "mean" in self._hyperpriors:
                mean, log_slope = hierarchy.mean(location)
                height += log_prior(self._hyperpriors["mean"], float(mean)) + log_slope
            if "mean" not in self._hyperpriors or location.size > 1:
                height += hierarchy.log_hyperprior(location)
        return height if height > -np.inf else -np.inf

    def peak(self, log_spread: float) -> Peak:
        """By Newton's method, from the nearest peak found so far."""
        near = min(self._known, key=lambda peak: abs(peak.log_spread - log_spread), default=None)
        location = self.hierarchy.start if near is None else near.location
        axes = np.eye(location.size) / 100 if near is None else near.axes

        def objective(point: Floats) -> float:
            return self.height(point, log_spread)

        height, spread, full = objective(location), float(np.exp(log_spread)), self._hyperpriors is not None
        for _ in range(40):
            steps = np.minimum(np.linalg.norm(axes, axis=1) / 30, 0.01)
            slopes, bends = self.hierarchy.derivatives(objective, location, spread, steps, full)
            if not np.isfinite(bends).all():
                break
            sizes, directions = np.linalg.eigh(bends)
            axes = directions / np.sqrt(np.abs(sizes) + 1e-12)
            step = axes @ (slopes @ axes)
            promise, step = slopes @ step, step * min(1, 2 / (np.abs(step).max() + 1e-300))
            for _ in range(12 if promise > 1e-4 else 1):
                if improved := (there := objective(location + step)) > height:
                    location, height = location + step, there
                    break
                step /= 2
            if not improved or promise < 1e-4:
                break
        self._known.append(Peak(height, log_spread, location, axes))
        return self._known[-1]

    def scan(self, low: float, high: float, size: int) -> list[Peak]:
        return [self.peak(log_spread) for log_spread in np.linspace(low, high, size)]


class Empirical(NamedTuple):
    best: Peak
    on_boundary: bool
    wider: Peak | None  # One standard error up, if the data cannot rule out that all streams are alike.


def fit_empirical(surface: Surface) -> Empirical:
    from scipy import optimize  # Slow to import, and needed only here.

    peaks = surface.scan(*surface.range, 24)
    top = int(np.argmax([peak.height for peak in peaks]))
    if peaks[-1].height > peaks[top].height - 0.5:
        raise Refused(UNIDENTIFIED)
    bounds = peaks[max(top - 1, 0)].log_spread, peaks[top + 1].log_spread
    best = surface.peak(optimize.fminbound(lambda s: -surface.peak(s).height, *bounds, xtol=1e-6))
    on_boundary = peaks[0].height > best.height - 1e-4
    best = peaks[0] if on_boundary else best
    if peaks[0].height < best.height - 2:
        return Empirical(best, on_boundary, None)
    wider = optimize.brentq(
        lambda s: surface.peak(s).height - best.height + 0.5, best.log_spread, surface.range[1], xtol=1e-4
    )
    return Empirical(best, on_boundary, surface.peak(wider))


class Nodes(NamedTuple):
    points: list[tuple[Floats, float]]
    weights: Floats
    reaches_zero: bool  # Spreads near 0 are plausible, so a prior's worth has no finite expectation.

    def thinned(self, size: int) -> "Nodes":
        """Systematic resampling."""
        if len(self.points) <= size:
            return self
        picks = np.searchsorted(np.cumsum(self.weights)[:-1], (np.arange(size) + 0.5) / size)
        kept, repeats = np.unique(picks, return_counts=True)
        return self._replace(points=[self.points[index] for index in kept], weights=repeats / size)


def fit_full(surface: Surface) -> Nodes:
    """A grid over the log of the spread and, for each, points about the best location."""
    low, high = surface.range
    for attempt in range(12):
        peaks = surface.scan(low, high, 24)
        masses = np.array([peak.height + np.linalg.slogdet(peak.axes)[1] for peak in peaks])
        plausible = np.flatnonzero(masses > masses.max() - 12)
        if not attempt and not surface.bounded_above and not masses[-1] < masses.max() - 5:
            raise Refused(f"{UNIDENTIFIED}, or a hyperprior on the spread")
        low, high = peaks[max(plausible[0] - 1, 0)].log_spread, peaks[min(plausible[-1] + 1, 23)].log_spread
        if plausible.size > 12:
            break
    offsets, log_volumes = _offsets(surface.hierarchy.start.size)
    points, logs = [], []
    for peak in surface.scan(low + (high - low) / 96, high - (high - low) / 96, 48):
        for location, log_volume in zip(
            peak.location + offsets @ peak.axes.T, log_volumes + np.linalg.slogdet(peak.axes)[1], strict=True
        ):
            points.append((location, peak.point[1]))
            logs.append(surface.height(location, peak.log_spread) + log_volume)
    weights = softmax(logs)
    if not (weights**2).sum() < 0.05:
        raise Refused("the hyperprior's posterior could not be integrated accurately: use method='empirical'")
    kept = np.flatnonzero(weights > 1e-8)
    reaches_zero = low < np.log(surface.hierarchy.tightest / 10)
    return Nodes([points[index] for index in kept], weights[kept] / weights[kept].sum(), bool(reaches_zero))


def _offsets(dimension: int) -> tuple[Rows, Any]:
    """Points in standard errors, and the log of the volume that each stands for."""
    if dimension == 1:
        even = np.linspace(-2.2, 2.2, 23)
        return 2 * np.sinh(even)[:, None], np.log(np.cosh(even))
    from scipy.stats import qmc

    offsets = stdtrit(8, qmc.Sobol(dimension, rng=0).random(128))
    offsets = np.vstack([offsets, -offsets])
    return offsets, 4.5 * np.log1p(offsets**2 / 8).sum(axis=1)
