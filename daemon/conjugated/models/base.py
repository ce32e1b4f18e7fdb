"""What every model provides. A model is one file in this folder, which the registry finds by itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar

import msgspec
from numpy.random import Generator

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.limits import LARGEST_VALUE
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import ABSENT, Floats
from ..distributions.scalar import Marginal, Predictive
from ..distributions.undefined import IMPROPER, Estimates, Real, all_unless
from ..observations.columns import Encoded, Observations
from ..statistics.base import Statistic

Data = TypeVar("Data")
Posterior = TypeVar("Posterior")
Parsed = TypeVar("Parsed")

Finite = Annotated[float, msgspec.Meta(ge=-1e280, le=1e280)]
Location = Annotated[float, msgspec.Meta(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e280)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e280)]
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Params(msgspec.Struct, forbid_unknown_fields=True):
    """Named numbers from a user: a prior, or a point in parameter space."""


class Given(NamedTuple):
    """What is known about the next observation apart from its value."""

    trials: float = 1.0
    exposure: float = 1.0
    features: Floats = ABSENT


def parse(given: Any, shape: type[Parsed], what: str) -> Parsed:
    try:
        return msgspec.convert(given, shape)
    except msgspec.ValidationError as error:
        keys = ", ".join(getattr(shape, "__struct_fields__", ()))
        hint = f" (it takes {keys})" if keys else ""
        raise Refused(f"{what} is not valid{hint}: {error}; got {brief(given)}") from None


class Model(ABC, Generic[Data, Posterior]):
    name: ClassVar[str]
    family: ClassVar[str]
    takes: ClassVar[str]  # Continues "it takes ...".
    options: ClassVar[tuple[str, ...]] = ("min", "max")  # Settings beyond the prior and the memory.
    extras: ClassVar[tuple[str, ...]] = ()  # Of trials, exposure and features, those that it takes.
    parameter: ClassVar[str | None] = None  # The one that streams are compared by, if that goes without saying.
    discrete: ClassVar[bool] = False
    labelled: ClassVar[bool] = False  # An accumulator for each label, in place of one for the stream.
    vectorised: ClassVar[bool] = True  # Its formulas take many streams' accumulators at once.

    statistic: Statistic
    prior: Posterior

    declared_labels = 0  # How many labels its settings name, whether or not they have been seen.

    def __init__(self, settings: Settings) -> None:
        """Subclasses check the prior and their options, and write them back in one canonical form."""
        self.settings = settings

    @property
    def wrong_value(self) -> str:
        return f"is {self.name}, so it takes {self.takes}"

    def parse_prior(self, shape: type[Parsed], default: dict[str, Any]) -> Parsed:
        given = default if self.settings.prior is None else self.settings.prior
        prior = parse(given, shape, f"the prior for {self.name}")
        self.settings.prior = msgspec.to_builtins(prior)
        return prior

    def check_range(self, observations: Observations, values: Floats) -> Floats:
        low, high = self.settings.min, self.settings.max
        if low is not None:
            observations.refuse_outside(values, low, float("inf"), f"takes no value below its min, {low:g}")
        if high is not None:
            observations.refuse_outside(values, -float("inf"), high, f"takes no value above its max, {high:g}")
        return values

    def encode(self, observations: Observations) -> Encoded:
        """Refuses values outside the model's support, and gives all in the form that the statistic takes."""
        return Encoded(self.check_range(observations, observations.numbers(self.wrong_value)))

    @abstractmethod
    def read(self, accumulators: Floats, labels: Sequence[str]) -> Data:
        """Names the numbers in the accumulators of one stream, of its labels, or of many streams."""

    @abstractmethod
    def mle(self, data: Data) -> Estimates: ...

    @abstractmethod
    def standard_error(self, data: Data) -> Estimates:
        """From the Fisher information at the MLE."""

    @abstractmethod
    def log_likelihood(self, data: Data, params: dict[str, Any]) -> Real: ...

    @abstractmethod
    def posterior(self, data: Data) -> Posterior: ...

    @abstractmethod
    def params(self, posterior: Posterior) -> Estimates:
        """The posterior in the form that a prior is given in."""

    @abstractmethod
    def improper(self, posterior: Posterior) -> Any: ...

    @abstractmethod
    def mode(self, posterior: Posterior) -> Estimates:
        """The joint mode of a proper posterior."""

    @abstractmethod
    def marginals(self, posterior: Posterior) -> Mapping[str, Marginal]: ...

    @abstractmethod
    def log_evidence(self, data: Data) -> Real:
        """The log marginal likelihood."""

    @abstractmethod
    def predictive(self, posterior: Posterior, given: Given) -> Predictive: ...

    def scalars(self, posterior: Posterior) -> Mapping[str, Any]:
        """The distribution of each single number that can be asked about."""
        return self.marginals(posterior)

    def draw(self, posterior: Posterior, random: Generator, size: int) -> Estimates:
        """From the joint posterior. A model with several parameters overrides it."""
        ((name, only),) = self.scalars(posterior).items()
        return {name: only.draw(random, size)}

    def with_unseen(self, posterior: Posterior, labels: int) -> Posterior:
        """As if so many more labels were known. Only a model of labels has any."""
        return posterior

    def notes(self, accumulators: Floats) -> list[str]:
        """What a reader must know to take a stream's answers rightly."""
        return []

    def why_improper(self, posterior: Posterior) -> str:
        return IMPROPER

    def map(self, posterior: Posterior) -> Estimates:
        return all_unless(self.improper(posterior), self.why_improper(posterior), self.mode(posterior))

    def mean(self, posterior: Posterior) -> Estimates:
        means = {name: marginal.expectation() for name, marginal in self.marginals(posterior).items()}
        return all_unless(self.improper(posterior), self.why_improper(posterior), means)

    def interval(self, posterior: Posterior, level: float) -> Estimates:
        low, high = (1 - level) / 2, (1 + level) / 2
        marginals = self.marginals(posterior).items()
        intervals = {name: [marginal.quantile(low), marginal.quantile(high)] for name, marginal in marginals}
        return all_unless(self.improper(posterior), self.why_improper(posterior), intervals)
