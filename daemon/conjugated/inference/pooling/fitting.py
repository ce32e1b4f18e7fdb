"""Finding the shared prior: its peak (empirical Bayes), or weighted points that stand for its posterior.

Both methods scan the log of the spread, where the surface can be flat or have several peaks. At each spread they
find the best location by Newton's method, since in that direction the surface is nearly quadratic.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax, stdtrit

from conjugated_client.protocol.errors import Refused

from ...compiled.kernels import Floats, Rows
from ...models.hierarchies import Hierarchy
from ..priors import HIGH, LOW, flat, log_prior

UNIDENTIFIED = "the data cannot bound the spread between streams: they need more observations, with mixed outcomes"
_SCANNED = 24  # Spreads in one scan.
_NEGLIGIBLE_GAIN = 1e-4  # In log density.


class Peak(NamedTuple):
    """The best location for one spread."""

    height: float
    log_spread: float
    location: Floats
    axes: Rows  # Its columns are one standard error long.

    @property
    def point(self) -> tuple[Floats, float]:
        return self.location, float(np.exp(self.log_spread))

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.axes)[1])


class Surface:
    """The log evidence or, with hyperpriors, the log posterior, over the location and the log of the spread."""

    def __init__(self, hierarchy: Hierarchy, hyperpriors: dict[str, Floats] | None) -> None:
        self.hierarchy = hierarchy
        self._hyperpriors = hyperpriors
        self._of_spread = (hyperpriors or {}).get("spread", flat())
        as_good_as_zero = min(hierarchy.tightest / 1000, self._of_spread[HIGH] / 1e6)
        low = max(as_good_as_zero, self._of_spread[LOW])
        high = min(hierarchy.widest, self._of_spread[HIGH])
        if not 0 < low < high:
            raise Refused("the hyperprior leaves the spread no possible value")
        self.range = np.log(low) + 1e-9, np.log(high) - 1e-9  # Just inside, since a prior excludes its bounds.
        self.bounded_above = high == self._of_spread[HIGH]
        self._known: list[Peak] = []

    def height(self, location: Floats, log_spread: float) -> float:
        hierarchy = self.hierarchy
        spread = float(np.exp(log_spread))
        height = hierarchy.log_evidence(location, spread)
        if self._hyperpriors is not None:  # Each stated hyperprior comes with its Jacobian.
            height += log_prior(self._of_spread, spread) + log_spread
            if "mean" in self._hyperpriors:
                mean, log_slope = hierarchy.mean(location)
                height += log_prior(self._hyperpriors["mean"], float(mean)) + log_slope
            if "mean" not in self._hyperpriors or location.size > 1:
                height += hierarchy.log_hyperprior(location)
        return -np.inf if np.isnan(height) else height

    def peak(self, log_spread: float) -> Peak:
        """By Newton's method with backtracking, from the nearest peak found so far."""
        location = self.hierarchy.start
        axes = np.eye(location.size) / 100
        if self._known:
            nearest = min(self._known, key=lambda peak: abs(peak.log_spread - log_spread))
            location = nearest.location
            axes = nearest.axes

        def objective(point: Floats) -> float:
            return self.height(point, log_spread)

        height = objective(location)
        spread = float(np.exp(log_spread))
        with_hyperprior = self._hyperpriors is not None
        for _ in range(40):
            differences = np.minimum(np.linalg.norm(axes, axis=1) / 30, 0.01)
            gradient, hessian = self.hierarchy.derivatives(objective, location, spread, differences, with_hyperprior)
            if not np.isfinite(hessian).all():
                break
            # Taking the curvatures' sizes makes the step go uphill even where the surface is not concave.
            curvatures, directions = np.linalg.eigh(hessian)
            axes = directions / np.sqrt(np.abs(curvatures) + 1e-12)
            step = axes @ (gradient @ axes)
            expected_gain = gradient @ step
            step = step * min(1, 2 / (np.abs(step).max() + 1e-300))
            improved = False
            for _ in range(12 if expected_gain > _NEGLIGIBLE_GAIN else 1):
                new_height = objective(location + step)
                if new_height > height:
                    location = location + step
                    height = new_height
                    improved = True
                    break
                step /= 2
            if not improved or expected_gain < _NEGLIGIBLE_GAIN:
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
    """Maximises the evidence. A fall of 0.5 in its log is one standard error, and a fall of 2 is two."""
    from scipy import optimize  # Slow to import, and needed only here.

    peaks = surface.scan(*surface.range, _SCANNED)
    all_alike = peaks[0]
    top = int(np.argmax([peak.height for peak in peaks]))
    if peaks[-1].height > peaks[top].height - 0.5:
        raise Refused(UNIDENTIFIED)
    bounds = peaks[max(top - 1, 0)].log_spread, peaks[top + 1].log_spread
    best = surface.peak(optimize.fminbound(lambda s: -surface.peak(s).height, *bounds, xtol=1e-6))
    on_boundary = all_alike.height > best.height - _NEGLIGIBLE_GAIN
    if on_boundary:
        best = all_alike
    if all_alike.height < best.height - 2:
        return Empirical(best, on_boundary, None)
    wider = optimize.brentq(
        lambda s: surface.peak(s).height - best.height + 0.5, best.log_spread, surface.range[1], xtol=1e-4
    )
    return Empirical(best, on_boundary, surface.peak(wider))


class Nodes(NamedTuple):
    """Weighted points, each a location and a spread, that stand for the posterior of the shared prior."""

    points: list[tuple[Floats, float]]
    weights: Floats
    reaches_zero: bool  # Spreads near 0 are plausible, so a prior's worth has no finite expectation.

    def thinned(self, size: int) -> "Nodes":
        """At most `size` of them, by systematic resampling."""
        if len(self.points) <= size:
            return self
        picks = np.searchsorted(np.cumsum(self.weights)[:-1], (np.arange(size) + 0.5) / size)
        kept, repeats = np.unique(picks, return_counts=True)
        return self._replace(points=[self.points[index] for index in kept], weights=repeats / size)


def fit_full(surface: Surface) -> Nodes:
    """A grid over the log of the spread and, for each spread, points about the best location."""
    low, high = _plausible_range(surface)
    offsets, log_volumes = _offsets(surface.hierarchy.start.size)
    spreads = 2 * _SCANNED
    half_step = (high - low) / (2 * spreads)
    points = []
    log_weights = []
    for peak in surface.scan(low + half_step, high - half_step, spreads):
        locations = peak.location + offsets @ peak.axes.T
        for location, log_volume in zip(locations, log_volumes + peak.log_volume, strict=True):
            points.append((location, peak.point[1]))
            log_weights.append(surface.height(location, peak.log_spread) + log_volume)
    weights = softmax(log_weights)
    if not (weights**2).sum() < 0.05:  # Fewer than 20 points would carry it all.
        raise Refused("the hyperprior's posterior could not be integrated accurately: use method='empirical'")
    kept = np.flatnonzero(weights > 1e-8)
    reaches_zero = low < np.log(surface.hierarchy.tightest / 10)
    return Nodes([points[index] for index in kept], weights[kept] / weights[kept].sum(), bool(reaches_zero))


def _plausible_range(surface: Surface) -> tuple[float, float]:
    """Narrows the range of the log spread until over half of a scan has mass, by Laplace's approximation."""
    low, high = surface.range
    for attempt in range(12):
        peaks = surface.scan(low, high, _SCANNED)
        log_masses = np.array([peak.height + peak.log_volume for peak in peaks])
        falls_off = log_masses[-1] < log_masses.max() - 5
        if attempt == 0 and not surface.bounded_above and not falls_off:
            raise Refused(f"{UNIDENTIFIED}, or a hyperprior on the spread")
        plausible = np.flatnonzero(log_masses > log_masses.max() - 12)
        low = peaks[max(plausible[0] - 1, 0)].log_spread
        high = peaks[min(plausible[-1] + 1, _SCANNED - 1)].log_spread
        if plausible.size > _SCANNED // 2:
            break
    return low, high


def _offsets(dimension: int) -> tuple[Rows, Floats]:
    """Points about a peak in standard errors, and the log of the volume that each stands for."""
    if dimension == 1:  # An even grid, stretched in its tails.
        even = np.linspace(-2.2, 2.2, 23)
        return 2 * np.sinh(even)[:, None], np.log(np.cosh(even))
    from scipy.stats import qmc

    # Importance sampling from Student's t, on Sobol's points and their mirror images.
    df = 8
    offsets = stdtrit(df, qmc.Sobol(dimension, rng=0).random(128))
    offsets = np.vstack([offsets, -offsets])
    return offsets, (df + 1) / 2 * np.log1p(offsets**2 / df).sum(axis=1)
