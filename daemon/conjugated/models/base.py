"""What a model provides, and the defaults that spare it most of that.

A model is a stateless set of formulas with a prior. Its statistic turns observations into *data*; `posterior`
combines the data with the prior; and every answer is read from one of the two. The engine never asks what type a
model is: all that differs between models is declared or overridden here. CONTRIBUTING.md shows how to add one.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.random import Generator

from conjugated_client.protocol.errors import Refused
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import ABSENT, Floats
from ..distributions.base import Marginal, Predictive
from ..distributions.likelihoods import Likelihood
from ..distributions.parameters import Parsed, parse
from ..distributions.undefined import IMPROPER, NO_FORMULA, Estimates, Real, Undefined, all_unless
from ..observations.columns import Encoded, Observations
from ..statistics.base import Statistic
from .hierarchies import Hierarchy, Population

Data = TypeVar("Data")
Posterior = TypeVar("Posterior")


class Given(NamedTuple):
    """What is known about the next observation apart from its value."""

    trials: float = 1.0
    exposure: float = 1.0
    features: Floats = ABSENT


class Model(ABC, Generic[Data, Posterior]):
    name: ClassVar[str]
    family: ClassVar[str]  # The posterior's, as answers name it.
    takes: ClassVar[str]  # Continues the sentence "it takes ...".
    parameter: ClassVar[str | None] = None  # The one that streams are compared by, if that goes without saying.
    options: ClassVar[tuple[str, ...]] = ("min", "max")  # Its settings, beyond the prior and the retention.
    extras: ClassVar[tuple[str, ...]] = ()  # Those of trials, exposure and features that it takes.
    discrete: ClassVar[bool] = False  # Whether observations have probabilities, as opposed to densities.
    # Whether an observation is one number without features, as change detection and alerts on quantiles need.
    univariate: ClassVar[bool] = True
    # Whether its formulas also take arrays with an item for each stream, which makes tables and alerts far faster.
    vectorised: ClassVar[bool] = False
    slow_to_compare: ClassVar[bool] = False  # Whether comparing even two streams must go to a worker.

    statistic: Statistic
    prior: Posterior
    declared_labels = 0  # How many labels its settings name, whether or not they have been seen.

    def __init__(self, settings: Settings) -> None:
        """Subclasses check the prior and their options, and write them back in one canonical form."""
        self.settings = settings

    def parse_prior(self, shape: type[Parsed], default: dict[str, Any]) -> Parsed:
        """Checks the prior in the settings, or takes the default, and writes it back."""
        given = default if self.settings.prior is None else self.settings.prior
        prior = parse(given, shape, f"the prior for {self.name}")
        self.settings.prior = msgspec.to_builtins(prior)
        return prior

    # Every model has these three formulas.

    @abstractmethod
    def mle(self, data: Data) -> Estimates:
        """The maximum-likelihood estimate of each parameter."""

    @abstractmethod
    def posterior(self, data: Data) -> Posterior:
        """The prior, updated by the data."""

    @abstractmethod
    def predictive(self, posterior: Posterior, given: Given) -> Predictive:
        """The distribution of the next observation. A discrete model is asked for one stream's at a time."""

    # From observations to data.

    def encode(self, observations: Observations) -> Encoded:
        """Refuses values outside the model's support, and gives all in the form that the statistic takes."""
        return Encoded(self.check_range(observations, observations.numbers(self.wrong_value)))

    def check_range(self, observations: Observations, values: Floats) -> Floats:
        """Refuses values outside the stream's own `min` and `max`."""
        low, high = self.settings.min, self.settings.max
        if low is not None:
            observations.refuse_outside(values, low, np.inf, f"takes no value below its min, {low:g}")
        if high is not None:
            observations.refuse_outside(values, -np.inf, high, f"takes no value above its max, {high:g}")
        return values

    @property
    def wrong_value(self) -> str:
        return f"is {self.name}, so it takes {self.takes}"

    def read(self, accumulators: Floats, labels: Sequence[str]) -> Data:
        """The data in the accumulators of one stream, of its labels, or of many streams."""
        data: Data = self.statistic.read(accumulators)
        return data

    # What follows from the posterior. The defaults suit a model with one parameter, whose posterior is a `Scalar`.

    def params(self, posterior: Any) -> Estimates:
        """The posterior in the form that a prior is given in: by default, its dataclass's or tuple's fields."""
        return {name: getattr(posterior, name) for name in posterior.__match_args__}

    def improper(self, posterior: Posterior) -> Any:
        """Whether the posterior fails to integrate, which can happen only if the prior may be improper."""
        return False

    def why_improper(self, posterior: Posterior) -> str:
        return IMPROPER

    def marginals(self, posterior: Any) -> Mapping[str, Marginal]:
        """The posterior of each parameter that `mle` names."""
        assert self.parameter is not None, "a model without a parameter of its own must give its marginals"
        return {self.parameter: posterior}

    def scalars(self, posterior: Posterior) -> Mapping[str, Any]:
        """A `Scalar` for each single number among the parameters, such as "p" or "mean[1]"."""
        return self.marginals(posterior)

    def derived(self, posterior: Posterior) -> Mapping[str, Any]:
        """A `Scalar` for each function of the parameters that has no estimates, but can be compared."""
        return {}

    def leading(self, posterior: Posterior) -> list[str]:
        """The names of the scalars, from the one that a dashboard should show first."""
        return list(self.scalars(posterior))

    def mode(self, posterior: Posterior) -> Estimates:
        """The joint mode of a proper posterior, which several parameters' own modes do not give."""
        scalars = self.scalars(posterior)
        if len(scalars) != 1:
            return dict.fromkeys(self.marginals(posterior), Undefined(NO_FORMULA))
        ((name, only),) = scalars.items()
        return {name: only.mode()}

    def draw(self, posterior: Posterior, random: Generator, size: int) -> Estimates:
        """Draws from the joint posterior."""
        scalars = self.scalars(posterior)
        if len(scalars) > 1:
            raise Refused(f"sample does not take {self.name} streams")
        return {name: only.draw(random, size) for name, only in scalars.items()}

    def map(self, posterior: Posterior) -> Estimates:
        return self._if_proper(posterior, self.mode(posterior))

    def mean(self, posterior: Posterior) -> Estimates:
        means = {name: marginal.expectation() for name, marginal in self.marginals(posterior).items()}
        return self._if_proper(posterior, means)

    def interval(self, posterior: Posterior, level: float) -> Estimates:
        """The central credible interval of each parameter."""
        low = (1 - level) / 2
        high = (1 + level) / 2
        marginals = self.marginals(posterior).items()
        intervals = {name: [marginal.quantile(low), marginal.quantile(high)] for name, marginal in marginals}
        return self._if_proper(posterior, intervals)

    def _if_proper(self, posterior: Posterior, estimates: Estimates) -> Estimates:
        return all_unless(self.improper(posterior), self.why_improper(posterior), estimates)

    # Optional capabilities. Without one, the answer is null with a reason, or the request is refused.

    def standard_error(self, data: Data) -> Estimates:
        """From the Fisher information at the MLE."""
        return dict.fromkeys(self.mle(data), Undefined(NO_FORMULA))

    def log_likelihood(self, data: Data, params: dict[str, Any]) -> Real:
        """At the parameters that a user gives."""
        raise Refused(f"log_likelihood does not take {self.name} streams")

    def log_evidence(self, data: Data) -> Real:
        """The log marginal likelihood."""
        return Undefined(NO_FORMULA)

    def likelihood(self, data: Data) -> Likelihood:
        """One stream's likelihood, in a form that `mcmc` can sample from."""
        raise Refused(f"mcmc does not take {self.name} streams")

    def hierarchy(self, population: Population) -> Hierarchy:
        """How `pool` fits the prior that some streams share."""
        raise NotImplementedError

    @property
    def can_pool(self) -> bool:
        """Whether it has a hierarchy, which `pool` must know before it gathers the streams' data."""
        return type(self).hierarchy is not Model.hierarchy

    def notes(self, accumulators: Floats) -> list[str]:
        """What a reader must know to take one stream's answers rightly."""
        return []

    # Only a model whose parameters are the labels that it has seen overrides these.

    def known_labels(self, accumulators: Floats, labels: Sequence[str]) -> Sequence[str]:
        """The labels that one stream's answers cover."""
        return ()

    def with_unseen(self, posterior: Posterior, labels: int) -> Posterior:
        """The posterior as if so many more labels were known, and never seen."""
        return posterior

    def matching_prior(self, posterior: Posterior) -> Posterior:
        """The prior over the same parameters as this posterior."""
        return self.prior

    def why_degenerate(self, posterior: Posterior) -> str | None:
        """Why one stream's proper posterior is a single point, with no intervals or probabilities, if it is."""
        return None
