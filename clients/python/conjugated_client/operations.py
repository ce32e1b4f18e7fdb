"""The operations on streams. docs/client.md explains each at more length."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from . import messages
from .calls import Call, giving, operation
from .results import Estimate, Figures, Posterior
from .wire import seconds

Names = str | Iterable[str]
Moment = float | datetime
Duration = float | str | timedelta
Prior = Mapping[str, Any]

_figures, _integer, _flag = giving(dict[str, Any]), giving(int), giving(bool)
_estimate, _posterior = giving(Estimate), giving(Posterior)


def listed(names: Any) -> Any:
    """Any collection as a list. Text and None stay as they are, for the daemon to judge."""
    return names if names is None or isinstance(names, str) else list(names)


def as_prior(prior: Any) -> Any:
    """The labels in a Dirichlet prior may be integers, as in observations."""
    if prior is not None and isinstance(prior, Mapping) and isinstance(prior.get("alpha"), Mapping):
        return {**prior, "alpha": {str(label): alpha for label, alpha in prior["alpha"].items()}}
    return prior


class Operations:
    @operation
    def create(
        self,
        stream: str,
        model: str,
        *,
        prior: Prior | None = None,
        variance: float | None = None,
        categories: Iterable[str | int] | None = None,
        features: Iterable[str] | None = None,
        intercept: bool | None = None,
        dimension: int | None = None,
        min: float | None = None,
        max: float | None = None,
        half_life: Duration | None = None,
        window: Duration | None = None,
        expire_after: Duration | None = None,
    ) -> Call[bool]:
        """Creates a stream. Gives False if it exists with these settings, and is refused if with others."""
        request = messages.Create(
            stream=stream,
            model=model,
            prior=as_prior(prior),
            variance=variance,
            categories=listed(categories),
            features=listed(features),
            intercept=intercept,
            dimension=dimension,
            min=min,
            max=max,
            half_life=seconds(half_life),
            window=seconds(window),
            expire_after=seconds(expire_after),
        )
        return request, _flag

    @operation
    def reset(self, stream: Names | None = None, *, pattern: Names | None = None) -> Call[int]:
        """Empties streams, given by exact name or by `pattern`, and keeps their settings. Gives how many."""
        return messages.Reset(stream=listed(stream), pattern=listed(pattern)), _integer

    @operation
    def delete(self, stream: Names | None = None, *, pattern: Names | None = None) -> Call[int]:
        """Removes streams, given by exact name or by `pattern`. Gives how many."""
        return messages.Delete(stream=listed(stream), pattern=listed(pattern)), _integer

    @operation
    def mle(self, stream: str, *, at: Moment | None = None) -> Call[Figures]:
        """The maximum-likelihood estimate of each parameter."""
        return messages.Mle(stream, seconds(at)), _figures

    @operation
    def map(self, stream: str, *, at: Moment | None = None, prior: Prior | None = None) -> Call[Figures]:
        """The joint mode of the posterior."""
        return messages.Map(stream, seconds(at), as_prior(prior)), _figures

    @operation
    def posterior(self, stream: str, *, at: Moment | None = None, prior: Prior | None = None) -> Call[Posterior]:
        """The conjugate posterior."""
        return messages.GetPosterior(stream, seconds(at), as_prior(prior)), _posterior

    @operation
    def query(
        self, stream: str, level: float = 0.95, *, at: Moment | None = None, prior: Prior | None = None
    ) -> Call[Estimate]:
        """Every estimate of one stream, with central credible intervals at `level`."""
        return messages.Query(stream, seconds(at), as_prior(prior), level), _estimate

    @operation
    def table(
        self,
        pattern: Names = "*",
        fields: Iterable[str] | None = None,
        level: float = 0.95,
        *,
        at: Moment | None = None,
    ) -> Call[dict[str, list[Any]]]:
        """Estimates of many streams, as columns that `pandas.DataFrame` takes."""
        return messages.Table(listed(pattern), listed(fields), level, seconds(at)), _figures

    @operation
    def status(self) -> Call[dict[str, Any]]:
        """The daemon's health and counters."""
        return messages.Status(), _figures
