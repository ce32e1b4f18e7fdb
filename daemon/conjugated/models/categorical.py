"""Dirichlet-Multinomial: labels. A map of counts stands for that many single observations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import betaln, gammaln, xlogy

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.limits import NAME_RULE, is_name
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Accumulators, Codes, Floats, kernel, prefetch
from ..distributions.scalar import Beta
from ..distributions.undefined import (
    IMPROPER,
    IMPROPER_PRIOR,
    NO_DATA,
    NO_UNIQUE_MODE,
    ON_BOUNDARY,
    Estimates,
    Real,
    Undefined,
    all_unless,
    unless,
)
from ..observations.columns import Encoded, Observations
from ..observations.labels import encode_labels
from ..statistics.base import COUNT, WEIGHT, Sums
from .base import Given, Model, NonNegative, Params, Probability, parse

ONE_LABEL = "only one label is known so far"
OPEN_SET = "the set of labels is open: the answers are conditional on the labels seen so far"
_UNSEEN = "\0"  # Stands for several labels at once. No real label holds NUL.


class Prior(Params):
    alpha: NonNegative | dict[str, NonNegative]


class Counts(NamedTuple):
    labels: list[str]
    weights: Floats


class Dirichlet(NamedTuple):
    labels: list[str]
    alpha: Floats

    def each(self) -> Beta:
        """Every label against the rest. Summing the rest avoids a subtraction that could cancel."""
        before = np.cumsum(np.append(0.0, self.alpha))[:-1]
        after = np.cumsum(np.append(0.0, self.alpha[::-1]))[:-1][::-1]
        return Beta(self.alpha, before + after)

    def log_normaliser(self) -> Real:
        return gammaln(self.alpha).sum() - gammaln(self.alpha.sum())

    # As the predictive distribution. A value is a label, or a map of counts that stands for one sequence.

    def expectation(self) -> Estimates:
        return _by_label(self.labels, self.alpha / self.alpha.sum())

    def quantile(self, p: Real) -> Real:
        return Undefined("labels have no order")

    def log_density(self, value: str | dict[str, float]) -> Real:
        counts, alphas = {value: 1.0} if isinstance(value, str) else value, _by_label(*self)
        sizes = np.array([size for size in counts.values() if size])
        alpha = np.array([alphas[label] for label, size in counts.items() if size])
        return _log_rise(alpha, sizes).sum() - _log_rise(self.alpha.sum(), sizes.sum()) if sizes.size else 0.0

    def tail(self, value: str | dict[str, float]) -> Real:
        """Of a label that is no more probable."""
        if not isinstance(value, str):
            return Undefined("a map of counts has no tail")
        return self.alpha[self.alpha <= self.alpha[self.labels.index(value)]].sum() / self.alpha.sum()


def _log_rise(start: Real, steps: Real) -> Real:
    """Of start × (start + 1) × ..., with this many factors."""
    return gammaln(steps) - betaln(start, steps)


class LabelSums(Sums):
    def update(
        self, accumulators: Accumulators, targets: Codes, codes: Codes, values: Floats, sizes: Floats, weights: Floats
    ) -> None:
        _update(accumulators, targets, codes, sizes, weights)


@kernel
def _update(accumulators: Accumulators, targets: Codes, codes: Codes, sizes: Floats, weights: Floats) -> None:
    for i in range(codes.size):
        if i + 16 < codes.size:
            prefetch(accumulators, targets[codes[i + 16]] * accumulators.shape[1])
        accumulator, repeats = targets[codes[i]], sizes[i] if sizes.size else 1.0
        accumulators[accumulator, COUNT] += repeats
        accumulators[accumulator, WEIGHT] += repeats * weights[i] if weights.size else repeats


def _by_label(labels: list[str], estimates: Floats) -> Estimates:
    return dict(zip(labels, estimates.tolist(), strict=True))


class Categorical(Model[Counts, Dirichlet]):
    name = "categorical"
    family = "dirichlet"
    takes = "a label (text or an integer), or a map of labels to whole counts"
    options = ("categories",)
    discrete = True
    labelled = True
    vectorised = False
    statistic = LabelSums("labels", [])

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        alpha = self.parse_prior(Prior, {"alpha": 1}).alpha
        self._alphas, self._other_alpha = (alpha, 1.0) if isinstance(alpha, dict) else ({}, alpha)
        self.closed = settings.categories is not None
        labels = [str(label) for label in settings.categories or ()] if self.closed else sorted(self._alphas)
        if not all(map(is_name, labels)):
            raise Refused(f"a label is {NAME_RULE}; got {brief(labels)}")
        if self.closed:
            if len(set(labels)) != len(labels) or len(labels) < 2:
                raise Refused(f"categories must be two or more different labels; got {brief(labels)}")
            if isinstance(alpha, dict) and set(alpha) != set(labels):
                odd = sorted(set(alpha) ^ set(labels))
                raise Refused(f"the prior's alpha and the categories differ in {brief(odd)}")
            settings.categories = list(labels)
        self._allowed = set(labels) if self.closed else None
        self.prior = self._prior_over(labels)
        self.declared_labels = len(labels)

    def _prior_over(self, labels: list[str]) -> Dirichlet:
        return Dirichlet(labels, np.array([self._alphas.get(label, self._other_alpha) for label in labels]))

    def encode(self, observations: Observations) -> Encoded:
        return encode_labels(observations, self._allowed, self.wrong_value)

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Counts:
        """A label whose observations were all taken back, or have left the window, is no longer among those seen."""
        seen = {
            label: weight for label, (count, weight) in zip(labels, accumulators[:, :2].tolist(), strict=True) if count
        }
        every = self.prior.labels if self.closed else sorted(seen.keys() | self._alphas.keys())
        return Counts(every, np.array([seen.get(label, 0.0) for label in every]))

    def mle(self, data: Counts) -> Estimates:
        total = data.weights.sum()
        return all_unless(total == 0, NO_DATA, _by_label(data.labels, data.weights / total))

    def standard_error(self, data: Counts) -> Estimates:
        total = data.weights.sum()
        each = Dirichlet(*data).each()
        errors = _by_label(data.labels, np.sqrt(each.alpha / total * (each.beta / total) / total))
        errors = {label: unless(error == 0, ON_BOUNDARY, error) for label, error in errors.items()}
        return all_unless(total == 0, NO_DATA, errors)

    def log_likelihood(self, data: Counts, params: dict[str, Any]) -> Real:
        shares = parse(params, dict[str, Probability], "params")
        missing = [label for label, weight in zip(*data, strict=True) if weight and label not in shares]
        if missing or abs(sum(shares.values()) - 1) > 1e-9:
            raise Refused(f"params must give every label seen a probability, adding up to 1; got {brief(params)}")
        return xlogy(data.weights, [shares.get(label, 0.0) for label in data.labels]).sum()

    def posterior(self, data: Counts) -> Dirichlet:
        return Dirichlet(data.labels, self._prior_over(data.labels).alpha + data.weights)

    def with_unseen(self, posterior: Dirichlet, labels: int) -> Dirichlet:
        """As if so many more labels were known, and never seen. Merging a Dirichlet's labels adds their alphas."""
        if self.closed:
            return posterior
        return Dirichlet([*posterior.labels, _UNSEEN], np.append(posterior.alpha, labels * self._other_alpha))

    def params(self, posterior: Dirichlet) -> Estimates:
        return {"alpha": _by_label(*posterior)}

    def improper(self, posterior: Dirichlet) -> Any:
        return not posterior.labels or bool((posterior.alpha <= 0).any())

    def mode(self, posterior: Dirichlet) -> Estimates:
        """An alpha below 1 makes the density infinite on a face, which is one point only at a corner."""
        labels, alpha = posterior
        strong = alpha >= 1
        if strong.sum() == 1 or len(labels) == 1:
            return _by_label(labels, (alpha == alpha.max()).astype(float))
        excess = (alpha - 1).sum()
        return all_unless(not strong.all() or excess == 0, NO_UNIQUE_MODE, _by_label(labels, (alpha - 1) / excess))

    def marginals(self, posterior: Dirichlet) -> dict[str, Beta]:
        each = posterior.each()
        marginals = dict(zip(posterior.labels, map(Beta, each.alpha, each.beta), strict=True))
        marginals.pop(_UNSEEN, None)
        return marginals

    def interval(self, posterior: Dirichlet, level: float) -> Estimates:
        if len(posterior.labels) == 1:
            return {posterior.labels[0]: Undefined(ONE_LABEL)}
        ends = posterior.each().quantile(np.array([[1 - level], [1 + level]]) / 2)
        return all_unless(self.improper(posterior), IMPROPER, _by_label(posterior.labels, ends.T))

    def log_evidence(self, data: Counts) -> Real:
        gain = self.posterior(data).log_normaliser() - self.prior.log_normaliser() if self.closed else 0.0
        return unless(not self.closed, OPEN_SET, unless(self.improper(self.prior), IMPROPER_PRIOR, gain))

    def predictive(self, posterior: Dirichlet, given: Given) -> Dirichlet:
        return posterior

    def draw(self, posterior: Dirichlet, random: Generator, size: int) -> Estimates:
        return dict(zip(posterior.labels, random.dirichlet(posterior.alpha, size).T, strict=True))

    def notes(self, accumulators: Floats) -> list[str]:
        return [] if self.closed else [OPEN_SET]
