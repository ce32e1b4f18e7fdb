"""Dirichlet-Multinomial: labels (Gelman et al., Bayesian Data Analysis, section 3.4).

    observation ~ Categorical(shares)
    shares ~ Dirichlet(alpha)

A map of counts stands for that many single observations. With `categories=` the set of labels is *closed*. Without,
it is *open*: labels join as they come, and the answers are conditional on those seen so far.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import xlogy

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.limits import NAME_RULE, is_name
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Floats
from ..distributions.dirichlet import Dirichlet, DirichletMultinomial, by_label
from ..distributions.parameters import NonNegative, Params, Probability, parse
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
from ..statistics.base import COUNT, WEIGHT
from ..statistics.labels import LabelSums
from .base import Given, Model
from .hierarchies import Population, Shares

ONE_LABEL = "only one label is known so far"
OPEN_SET = "the set of labels is open: the answers are conditional on the labels seen so far"
_UNSEEN = "\0"  # Stands for several labels at once. No real label holds NUL.


class Prior(Params):
    alpha: NonNegative | dict[str, NonNegative]


class Counts(NamedTuple):
    labels: list[str]
    weights: Floats


class Categorical(Model[Counts, Dirichlet]):
    name = "categorical"
    family = "dirichlet"
    takes = "a label (text or an integer), or a map of labels to whole counts"
    options = ("categories",)
    discrete = True
    univariate = False
    statistic = LabelSums()

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        alpha = self.parse_prior(Prior, {"alpha": 1}).alpha
        self._named_alphas = alpha if isinstance(alpha, dict) else {}
        self._other_alpha = 1.0 if isinstance(alpha, dict) else alpha
        self.closed = settings.categories is not None
        labels = [str(label) for label in settings.categories or ()] if self.closed else sorted(self._named_alphas)
        if not all(map(is_name, labels)):
            raise Refused(f"a label is {NAME_RULE}; got {brief(labels)}")
        if self.closed:
            if len(set(labels)) != len(labels) or len(labels) < 2:
                raise Refused(f"categories must be two or more different labels; got {brief(labels)}")
            if isinstance(alpha, dict) and set(alpha) != set(labels):
                unmatched = sorted(set(alpha) ^ set(labels))
                raise Refused(f"the prior's alpha and the categories differ in {brief(unmatched)}")
            settings.categories = list(labels)
        self._allowed = set(labels) if self.closed else None
        self.prior = self._prior_over(labels)
        self.declared_labels = len(labels)

    def _prior_over(self, labels: list[str]) -> Dirichlet:
        return Dirichlet(labels, np.array([self._named_alphas.get(label, self._other_alpha) for label in labels]))

    def encode(self, observations: Observations) -> Encoded:
        return encode_labels(observations, self._allowed, self.wrong_value)

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Counts:
        """A label whose observations were all taken back, or have left the window, is no longer among those seen."""
        rows = zip(labels, accumulators[:, COUNT].tolist(), accumulators[:, WEIGHT].tolist(), strict=True)
        seen = {label: weight for label, count, weight in rows if count}
        known = self.prior.labels if self.closed else sorted(seen.keys() | self._named_alphas.keys())
        return Counts(known, np.array([seen.get(label, 0.0) for label in known]))

    def mle(self, data: Counts) -> Estimates:
        total = data.weights.sum()
        return all_unless(total == 0, NO_DATA, by_label(data.labels, data.weights / total))

    def standard_error(self, data: Counts) -> Estimates:
        """sqrt(p (1 - p) / n) for each label."""
        total = data.weights.sum()
        others = Dirichlet(data.labels, data.weights).marginals().beta
        errors = by_label(data.labels, np.sqrt(data.weights / total * (others / total) / total))
        errors = {label: unless(error == 0, ON_BOUNDARY, error) for label, error in errors.items()}
        return all_unless(total == 0, NO_DATA, errors)

    def log_likelihood(self, data: Counts, params: dict[str, Any]) -> Real:
        shares = parse(params, dict[str, Probability], "params")
        missing = [label for label, weight in zip(*data, strict=True) if weight and label not in shares]
        if missing or abs(sum(shares.values()) - 1) > 1e-9:
            raise Refused(f"params must give every label seen a probability, adding up to 1; got {brief(params)}")
        return xlogy(data.weights, [shares.get(label, 0.0) for label in data.labels]).sum()

    def posterior(self, data: Counts) -> Dirichlet:
        """Each label's alpha counts as earlier observations of it."""
        return Dirichlet(data.labels, self._prior_over(data.labels).alpha + data.weights)

    def params(self, posterior: Dirichlet) -> Estimates:
        return {"alpha": by_label(posterior.labels, posterior.alpha)}

    def improper(self, posterior: Dirichlet) -> Any:
        return not posterior.labels or bool((posterior.alpha <= 0).any())

    def mode(self, posterior: Dirichlet) -> Estimates:
        """An alpha below 1 makes the density infinite on a face of the simplex, which is one point only at a corner."""
        labels, alpha = posterior
        is_bounded = alpha >= 1
        if is_bounded.sum() == 1 or len(labels) == 1:
            return by_label(labels, (alpha == alpha.max()).astype(float))
        excess = (alpha - 1).sum()
        return all_unless(not is_bounded.all() or excess == 0, NO_UNIQUE_MODE, by_label(labels, (alpha - 1) / excess))

    def marginals(self, posterior: Dirichlet) -> dict[str, Beta]:
        each = posterior.marginals()
        marginals = dict(zip(posterior.labels, map(Beta, each.alpha, each.beta), strict=True))
        marginals.pop(_UNSEEN, None)
        return marginals

    def leading(self, posterior: Dirichlet) -> list[str]:
        """The most probable labels come first."""
        return [posterior.labels[position] for position in np.argsort(-posterior.alpha, kind="stable").tolist()]

    def interval(self, posterior: Dirichlet, level: float) -> Estimates:
        """All the labels' quantiles are taken in one call, since there may be many thousands."""
        if reason := self.why_degenerate(posterior):
            return dict.fromkeys(posterior.labels, Undefined(reason))
        ends = posterior.marginals().quantile(np.array([[1 - level], [1 + level]]) / 2)
        return all_unless(self.improper(posterior), IMPROPER, by_label(posterior.labels, ends.T))

    def draw(self, posterior: Dirichlet, random: Generator, size: int) -> Estimates:
        return dict(zip(posterior.labels, random.dirichlet(posterior.alpha, size).T, strict=True))

    def log_evidence(self, data: Counts) -> Real:
        """The ratio of the posterior's normalising constant to the prior's."""
        if not self.closed:
            return Undefined(OPEN_SET)
        log_ratio = self.posterior(data).log_normaliser() - self.prior.log_normaliser()
        return unless(self.improper(self.prior), IMPROPER_PRIOR, log_ratio)

    def predictive(self, posterior: Dirichlet, given: Given) -> DirichletMultinomial:
        return DirichletMultinomial(posterior.labels, posterior.alpha)

    def hierarchy(self, population: Population) -> Shares:
        return Shares(population.rows, population.labels)

    def notes(self, accumulators: Floats) -> list[str]:
        return [] if self.closed else [OPEN_SET]

    def known_labels(self, accumulators: Floats, labels: Sequence[str]) -> Sequence[str]:
        return self.read(accumulators, labels).labels

    def with_unseen(self, posterior: Dirichlet, labels: int) -> Dirichlet:
        """One label stands for them all, because merging a Dirichlet's labels adds their alphas."""
        if self.closed:
            return posterior
        return Dirichlet([*posterior.labels, _UNSEEN], np.append(posterior.alpha, labels * self._other_alpha))

    def matching_prior(self, posterior: Dirichlet) -> Dirichlet:
        return self._prior_over(posterior.labels)

    def why_degenerate(self, posterior: Dirichlet) -> str | None:
        return ONE_LABEL if len(posterior.labels) == 1 else None
