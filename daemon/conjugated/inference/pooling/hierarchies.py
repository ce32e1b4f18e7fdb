"""Streams whose parameters are drawn from one shared prior.

That prior has a *spread*, which is 0 where all streams are alike, and a *location*: its other numbers,
without constraints. For a prior worth n observations, the spread is 1 / sqrt(n).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from conjugated_client.protocol.errors import Refused

from ...compiled.kernels import Floats, Rows
from ...distributions.scalar import Beta, Gamma, Normal
from ...models.normal import NormalInverseGamma
from ...models.rates import Events
from ...statistics.moments import Moments
from .smooth import condense, log_beta_sum

Objective = Callable[[Floats], float]


class Hierarchy(ABC):
    start: Floats  # A location near the best.
    tightest: float  # The spread of a prior that is worth all the streams' data together.
    widest = 300.0

    @abstractmethod
    def log_evidence(self, location: Floats, spread: float) -> float:
        """Of all streams, up to a constant."""

    @abstractmethod
    def posteriors(self, location: Floats, spread: float) -> Any:
        """Of every stream's parameter."""

    @abstractmethod
    def prior(self, location: Floats, spread: float) -> dict[str, Any]: ...

    @abstractmethod
    def mean(self, location: Floats) -> tuple[Any, float]:
        """The prior's mean, and the log of its derivative by the location."""

    def log_hyperprior(self, location: Floats) -> float:
        return 0.0

    def derivatives(self, objective: Objective, location: Floats, spread: float, steps: Floats, full: bool) -> Any:
        """The gradient and the Hessian, by differences."""
        centre, moves = objective(location), np.diag(steps)
        up, down = (np.array([objective(location + sign * move) for move in moves]) for sign in (1, -1))
        bends = np.diag(up + down - 2 * centre)
        for i in range(len(moves)):
            for j in range(i):
                both = objective(location + moves[i] + moves[j]) + objective(location - moves[i] - moves[j])
                bends[i, j] = bends[j, i] = (both - 2 * centre - bends[i, i] - bends[j, j]) / 2
        return (up - down) / (2 * steps), bends / np.outer(steps, steps)


class Shares(Hierarchy):
    """Dirichlet, or beta where there are no labels. The location is log odds against the last column."""

    def __init__(self, counts: Rows, labels: list[str] | None) -> None:
        self._counts, self._labels, self._totals = counts, labels, counts.sum(axis=1)
        seen = counts.sum(axis=0)
        if (seen > 0).sum() < 2:
            raise Refused("every observation has the same outcome, so there is no spread to fit")
        # A category that no stream has seen would get no share at all; half an observation keeps it possible.
        self._columns = [condense(column if column.any() else np.array([0.5])) for column in counts.T]
        self._sizes = condense(self._totals)
        self.start, self.tightest = np.log((seen[:-1] + 0.5) / (seen[-1] + 0.5)), seen.sum() ** -0.5

    def _shares(self, location: Floats) -> Floats:
        odds = np.exp(np.concatenate((location, [0.0])) - max(0, *location))
        return np.asarray(odds / odds.sum())

    def _by_label(self, alpha: Floats) -> Floats:
        return -np.array([log_beta_sum(a, *column) for a, column in zip(alpha, self._columns, strict=True)])

    def log_evidence(self, location: Floats, spread: float) -> float:
        return float(self._by_label(self._shares(location) / spread**2).sum() + log_beta_sum(spread**-2, *self._sizes))

    def derivatives(self, objective: Objective, location: Floats, spread: float, steps: Floats, full: bool) -> Any:
        """Each label's term depends on its own alpha alone, which spares a difference for each pair."""
        if location.size == 1:
            return super().derivatives(objective, location, spread, steps, full)
        shares, step = self._shares(location), 1e-3
        down, centre, up = (self._by_label(shares * np.exp(move) / spread**2) for move in (-step, 0, step))
        slopes, bends = (up - down) / (2 * step) + full, (up + down - 2 * centre) / step**2
        turn = (np.eye(shares.size) - shares)[:, :-1]
        return slopes @ turn, (turn.T * (bends - slopes.sum() * shares)) @ turn

    def posteriors(self, location: Floats, spread: float) -> Beta:
        alpha = self._counts + self._shares(location) / spread**2
        if self._labels is None:
            return Beta(*alpha.T)
        return Beta(alpha.ravel(), (alpha.sum(axis=1, keepdims=True) - alpha).ravel())

    def prior(self, location: Floats, spread: float) -> dict[str, Any]:
        alpha = dict(zip(self._labels or ["alpha", "beta"], self._shares(location) / spread**2, strict=True))
        return alpha if self._labels is None else {"alpha": alpha}

    def mean(self, location: Floats) -> tuple[Any, float]:
        shares = self._shares(location)
        return shares[0] if self._labels is None else dict(zip(self._labels, shares, strict=True)), np.log(shares).sum()

    def log_hyperprior(self, location: Floats) -> float:
        """Uniform over the shares."""
        return float(np.log(self._shares(location)).sum())


class Rates(Hierarchy):
    """Gamma. The location is the log of the mean rate."""

    def __init__(self, data: Events) -> None:
        self._data, self._total = data, data.events.sum()
        if not (self._total and data.exposure.sum()):
            raise Refused("there are no events, or no exposure, so there is no spread to fit")
        self._events = condense(data.events)
        self._exposures, self._by_events = condense(data.exposure), condense(data.exposure, data.events)
        self.start, self.tightest = np.log([self._total / data.exposure.sum()]), self._total**-0.5

    def log_evidence(self, location: Floats, spread: float) -> float:
        shape, scale = spread**-2, np.exp(location[0]) * spread**2
        each, by_events = (weights @ np.log1p(points * scale) for points, weights in (self._exposures, self._by_events))
        return float(self._total * np.log(scale) - log_beta_sum(shape, *self._events) - shape * each - by_events)

    def posteriors(self, location: Floats, spread: float) -> Gamma:
        prior = self.prior(location, spread)
        return Gamma(prior["shape"] + self._data.events, prior["rate"] + self._data.exposure)

    def prior(self, location: Floats, spread: float) -> dict[str, Any]:
        return {"shape": spread**-2, "rate": spread**-2 / np.exp(location[0])}

    def mean(self, location: Floats) -> tuple[Any, float]:
        return np.exp(location[0]), location[0]


class _Means(Hierarchy):
    """The location starts with the mean, in `unit`s from the streams' average."""

    def __init__(self, data: Moments, variance: float) -> None:
        self._centre = np.average(data.mean, weights=data.weight)
        self._gaps = np.where(data.weight > 0, data.gap(self._centre), 0)
        self._unit = np.sqrt(variance + np.mean(self._gaps**2))

    def mean(self, location: Floats) -> tuple[Any, float]:
        return self._centre + location[0] * self._unit, 0.0


class KnownVariances(_Means):
    """Normal. The spread is its standard deviation."""

    def __init__(self, data: Moments, variances: Floats) -> None:
        self._precisions = data.weight / variances
        super().__init__(data, 1 / self._precisions.mean())
        self.start, self.tightest, self.widest = np.zeros(1), self._precisions.sum() ** -0.5, 1e4 * self._unit

    def log_evidence(self, location: Floats, spread: float) -> float:
        widening = 1 + self._precisions * spread**2
        squares = self._precisions / widening @ (self._gaps - location[0] * self._unit) ** 2
        return float(-(np.log(widening).sum() + squares) / 2)

    def posteriors(self, location: Floats, spread: float) -> Normal:
        variance = 1 / (self._precisions + spread**-2)
        gaps = (self._gaps * self._precisions + location[0] * self._unit / spread**2) * variance
        return Normal(self._centre + gaps, variance)

    def prior(self, location: Floats, spread: float) -> dict[str, Any]:
        return {"mean": self.mean(location)[0], "variance": spread**2}


class UnknownVariances(_Means):
    """Normal-inverse-gamma. The location goes on with the log of the typical variance, and log(1 / sqrt(alpha))."""

    def __init__(self, data: Moments) -> None:
        if not data.squares.any():
            raise Refused("no stream's values vary, so noise cannot be told from spread; see normal_known_variance")
        self._data, total = data, data.weight.sum()
        self._variance = data.squares.sum() / np.maximum(data.weight - 1, data.weight / 2).sum()
        self._halves, self._most_alpha = condense(data.weight / 2), total / 2
        super().__init__(data, self._variance / data.weight.mean())
        self.start, self.tightest = np.array([0, 0, -1.0]), total**-0.5
        self.widest = 1e4 * self._unit / np.sqrt(self._variance)

    def _prior(self, location: Floats, spread: float) -> NormalInverseGamma:
        alpha = 1 / (np.exp(2 * location[2]) + 1 / self._most_alpha)
        return NormalInverseGamma(
            self.mean(location)[0], spread**-2, alpha, alpha * self._variance * np.exp(location[1])
        )

    def log_evidence(self, location: Floats, spread: float) -> float:
        data, (_, _, alpha, beta) = self._data, self._prior(location, spread)
        widening = 1 + data.weight * spread**2
        squares = data.squares + data.weight / widening * (self._gaps - location[0] * self._unit) ** 2
        total = -(alpha + data.weight / 2) @ np.log1p(squares / (2 * beta)) - np.log(widening).sum() / 2
        total -= log_beta_sum(alpha, *self._halves) + self._most_alpha * np.log(beta / self._variance)
        return float(total + 0.01 * location[2])  # The last term keeps the best location finite if variances are equal.

    def log_hyperprior(self, location: Floats) -> float:
        """Half-Cauchy on 1 / sqrt(alpha)."""
        return float(0.99 * location[2] - np.logaddexp(0, 2 * location[2]))

    def posteriors(self, location: Floats, spread: float) -> Any:
        return self._prior(location, spread).after(self._data).of_mean()

    def prior(self, location: Floats, spread: float) -> dict[str, Any]:
        return self._prior(location, spread)._asdict()
