"""Hierarchical models, in which many streams' parameters are drawn from one shared prior.

See Gelman et al., Bayesian Data Analysis, chapter 5. A model's `hierarchy` gives one of these, and `pool` fits it.
For fitting, the shared prior is described by a *spread*, which is 0 where all streams are alike, and a *location*,
which holds its other numbers without constraints. For a prior worth n observations, the spread is 1 / sqrt(n).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Floats, Rows
from ..distributions.base import Scalar
from ..distributions.joint import NormalInverseGamma
from ..distributions.scalar import Beta, Gamma, Normal, StudentT
from ..statistics.condensing import condense, log_beta_sum
from ..statistics.events import Events
from ..statistics.moments import Moments

Objective = Callable[[Floats], float]


class Population(NamedTuple):
    """The streams that are pooled."""

    rows: Rows  # Each stream's accumulator or, if they have labels, its weight for each of those.
    labels: list[str] | None
    settings: Sequence[tuple[Settings, int]]  # Each with the number of consecutive streams that have it.


class Hierarchy(ABC):
    start: Floats  # A location near the best.
    tightest: float  # The spread of a prior that is worth all the streams' data together.
    widest = 300.0
    # Whether a full fit reports the posterior mean of the prior's numbers, or the prior at the mean hyperparameters.
    averages_priors: ClassVar[bool] = False

    @abstractmethod
    def log_evidence(self, location: Floats, spread: float) -> float:
        """The log marginal likelihood of all the streams' data, up to a constant."""

    @abstractmethod
    def posteriors(self, location: Floats, spread: float) -> Scalar:
        """The posterior of every stream's parameter, as a dataclass of arrays."""

    @abstractmethod
    def prior(self, location: Floats, spread: float) -> dict[str, Any]:
        """The shared prior, in the form that users give one."""

    @abstractmethod
    def mean(self, location: Floats) -> tuple[Any, float]:
        """The prior's mean, and the log of its derivative by the location."""

    def log_hyperprior(self, location: Floats) -> float:
        """The default hyperprior on the location."""
        return 0.0

    def derivatives(
        self, objective: Objective, location: Floats, spread: float, steps: Floats, with_hyperprior: bool
    ) -> tuple[Floats, Rows]:
        """The objective's gradient and Hessian by the location, by central differences."""
        centre = objective(location)
        moves = np.diag(steps)
        up = np.array([objective(location + move) for move in moves])
        down = np.array([objective(location - move) for move in moves])
        hessian = np.diag(up + down - 2 * centre)
        for i in range(len(moves)):
            for j in range(i):
                both = objective(location + moves[i] + moves[j]) + objective(location - moves[i] - moves[j])
                hessian[i, j] = hessian[j, i] = (both - 2 * centre - hessian[i, i] - hessian[j, j]) / 2
        return (up - down) / (2 * steps), hessian / np.outer(steps, steps)


class Shares(Hierarchy):
    """A Dirichlet prior, or a beta one where there are no labels. The location is log odds against the last column."""

    averages_priors = True

    def __init__(self, counts: Rows, labels: list[str] | None) -> None:
        self._counts = counts
        self._labels = labels
        totals = counts.sum(axis=0)
        if (totals > 0).sum() < 2:
            raise Refused("every observation has the same outcome, so there is no spread to fit")
        # A category that no stream has seen would get no share at all; half an observation keeps it possible.
        self._columns = [condense(column if column.any() else np.array([0.5])) for column in counts.T]
        self._sizes = condense(counts.sum(axis=1))
        self.start = np.log((totals[:-1] + 0.5) / (totals[-1] + 0.5))
        self.tightest = totals.sum() ** -0.5

    def _shares(self, location: Floats) -> Floats:
        odds = np.exp(np.concatenate((location, [0.0])) - max(0, *location))
        return np.asarray(odds / odds.sum())

    def _alpha(self, location: Floats, spread: float) -> Floats:
        return self._shares(location) / spread**2

    def _label_terms(self, alpha: Floats) -> Floats:
        """Each label's part of the log evidence."""
        return -np.array([log_beta_sum(a, *column) for a, column in zip(alpha, self._columns, strict=True)])

    def log_evidence(self, location: Floats, spread: float) -> float:
        """The Dirichlet-multinomial's ratios of gamma functions, written as beta functions."""
        of_labels = self._label_terms(self._alpha(location, spread)).sum()
        return float(of_labels + log_beta_sum(spread**-2, *self._sizes))

    def derivatives(
        self, objective: Objective, location: Floats, spread: float, steps: Floats, with_hyperprior: bool
    ) -> tuple[Floats, Rows]:
        """Each label's term depends on its own alpha alone, which spares a difference for each pair of labels."""
        if location.size == 1:
            return super().derivatives(objective, location, spread, steps, with_hyperprior)
        shares = self._shares(location)
        step = 1e-3
        down, centre, up = (self._label_terms(shares * np.exp(move) / spread**2) for move in (-step, 0, step))
        # These are by the log of each share, in which the hyperprior has a slope of 1.
        slopes = (up - down) / (2 * step) + with_hyperprior
        curvatures = (up + down - 2 * centre) / step**2
        jacobian = (np.eye(shares.size) - shares)[:, :-1]
        return slopes @ jacobian, (jacobian.T * (curvatures - slopes.sum() * shares)) @ jacobian

    def posteriors(self, location: Floats, spread: float) -> Beta:
        """With labels, there is one for each label of each stream."""
        alpha = self._counts + self._alpha(location, spread)
        if self._labels is None:
            return Beta(*alpha.T)
        others = alpha.sum(axis=1, keepdims=True) - alpha
        return Beta(alpha.ravel(), others.ravel())

    def prior(self, location: Floats, spread: float) -> dict[str, Any]:
        alpha = self._alpha(location, spread)
        if self._labels is None:
            return {"alpha": alpha[0], "beta": alpha[1]}
        return {"alpha": dict(zip(self._labels, alpha, strict=True))}

    def mean(self, location: Floats) -> tuple[Any, float]:
        shares = self._shares(location)
        mean = shares[0] if self._labels is None else dict(zip(self._labels, shares, strict=True))
        return mean, np.log(shares).sum()

    def log_hyperprior(self, location: Floats) -> float:
        """Uniform over the shares."""
        return float(np.log(self._shares(location)).sum())


class Rates(Hierarchy):
    """A gamma prior. The location is the log of the mean rate."""

    averages_priors = True

    def __init__(self, data: Events) -> None:
        self._data = data
        self._total = data.events.sum()
        if not (self._total and data.exposure.sum()):
            raise Refused("there are no events, or no exposure, so there is no spread to fit")
        self._events = condense(data.events)
        self._exposures = condense(data.exposure)
        self._exposures_by_events = condense(data.exposure, data.events)
        self.start = np.log([self._total / data.exposure.sum()])
        self.tightest = self._total**-0.5

    def log_evidence(self, location: Floats, spread: float) -> float:
        """Each stream's total of events is negative binomial."""
        shape = spread**-2
        scale = np.exp(location[0]) * spread**2
        by_stream, by_event = (
            weights @ np.log1p(exposures * scale) for exposures, weights in (self._exposures, self._exposures_by_events)
        )
        return float(self._total * np.log(scale) - log_beta_sum(shape, *self._events) - shape * by_stream - by_event)

    def posteriors(self, location: Floats, spread: float) -> Gamma:
        prior = self.prior(location, spread)
        return Gamma(prior["shape"] + self._data.events, prior["rate"] + self._data.exposure)

    def prior(self, location: Floats, spread: float) -> dict[str, Any]:
        return {"shape": spread**-2, "rate": spread**-2 / np.exp(location[0])}

    def mean(self, location: Floats) -> tuple[Any, float]:
        return np.exp(location[0]), location[0]


class _Means(Hierarchy):
    """The location starts with the mean, as a distance from the streams' average in units of their scatter."""

    def __init__(self, data: Moments, sampling_variance: float) -> None:
        self._centre = np.average(data.mean, weights=data.weight)
        self._gaps = np.where(data.weight > 0, data.gap(self._centre), 0)
        self._unit = np.sqrt(sampling_variance + np.mean(self._gaps**2))

    def mean(self, location: Floats) -> tuple[Any, float]:
        return self._centre + location[0] * self._unit, 0.0

    def _squared_gaps(self, location: Floats) -> Floats:
        """Of each stream's mean from the prior's."""
        return np.asarray((self._gaps - location[0] * self._unit) ** 2)


class KnownVariances(_Means):
    """A normal prior (section 5.4). The spread is its standard deviation."""

    def __init__(self, data: Moments, variances: Floats) -> None:
        self._precisions = data.weight / variances
        super().__init__(data, 1 / self._precisions.mean())
        self.start = np.zeros(1)
        self.tightest = self._precisions.sum() ** -0.5
        self.widest = 1e4 * self._unit

    def log_evidence(self, location: Floats, spread: float) -> float:
        """Each stream's mean is normal, with its sampling variance widened by the prior's."""
        widening = 1 + self._precisions * spread**2
        squares = self._precisions / widening @ self._squared_gaps(location)
        return float(-(np.log(widening).sum() + squares) / 2)

    def posteriors(self, location: Floats, spread: float) -> Normal:
        variance = 1 / (self._precisions + spread**-2)
        gaps = (self._gaps * self._precisions + location[0] * self._unit / spread**2) * variance
        return Normal(self._centre + gaps, variance)

    def prior(self, location: Floats, spread: float) -> dict[str, Any]:
        return {"mean": self.mean(location)[0], "variance": spread**2}


class UnknownVariances(_Means):
    """A normal-inverse-gamma prior.

    After the mean, the location holds the log of the typical variance over the pooled one, and log(1 / sqrt(alpha)).
    """

    def __init__(self, data: Moments, update: Callable[[NormalInverseGamma, Moments], NormalInverseGamma]) -> None:
        """`update` is the model's own step from a prior to a posterior."""
        if not data.squares.any():
            raise Refused("no stream's values vary, so noise cannot be told from spread; see normal_known_variance")
        self._data = data
        self._update = update
        total = data.weight.sum()
        self._pooled_variance = data.squares.sum() / np.maximum(data.weight - 1, data.weight / 2).sum()
        self._half_weights = condense(data.weight / 2)
        self._half_total = total / 2
        super().__init__(data, self._pooled_variance / data.weight.mean())
        self.start = np.array([0, 0, -1.0])
        self.tightest = total**-0.5
        self.widest = 1e4 * self._unit / np.sqrt(self._pooled_variance)

    def _prior(self, location: Floats, spread: float) -> NormalInverseGamma:
        alpha = 1 / (np.exp(2 * location[2]) + 1 / self._half_total)  # It is never worth more than all the data.
        beta = alpha * self._pooled_variance * np.exp(location[1])
        return NormalInverseGamma(self.mean(location)[0], spread**-2, alpha, beta)

    def log_evidence(self, location: Floats, spread: float) -> float:
        """Each stream's observations are multivariate Student's t."""
        data = self._data
        _, _, alpha, beta = self._prior(location, spread)
        widening = 1 + data.weight * spread**2
        squares = data.squares + data.weight / widening * self._squared_gaps(location)
        total = -(alpha + data.weight / 2) @ np.log1p(squares / (2 * beta)) - np.log(widening).sum() / 2
        total -= log_beta_sum(alpha, *self._half_weights) + self._half_total * np.log(beta / self._pooled_variance)
        # A hundredth of the hyperprior's slope keeps the best location finite if the variances are all equal.
        return float(total + 0.01 * location[2])

    def log_hyperprior(self, location: Floats) -> float:
        """Half-Cauchy on 1 / sqrt(alpha), less the part that `log_evidence` has."""
        return float(0.99 * location[2] - np.logaddexp(0, 2 * location[2]))

    def posteriors(self, location: Floats, spread: float) -> StudentT:
        return self._update(self._prior(location, spread), self._data).of_mean()

    def prior(self, location: Floats, spread: float) -> dict[str, Any]:
        return self._prior(location, spread)._asdict()
