"""The operations on streams. docs/client.md explains each at more length."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from msgspec import UNSET, UnsetType

from .batches import from_arguments
from .calls import Call, giving, operation
from .protocol import messages
from .protocol.encoding import seconds
from .protocol.updates import Alert
from .results import Estimate, Estimates, Posterior
from .subscriptions import alert_state

Names = str | Iterable[str]
Moment = float | datetime
Duration = float | str | timedelta
Prior = Mapping[str, Any]

_figures, _integer, _flag = giving(dict[str, Any]), giving(int), giving(bool)
_nothing, number = giving(None), giving(float | None)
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
    def configure(
        self,
        pattern: Names,
        *,
        model: str | UnsetType = UNSET,
        prior: Prior | UnsetType | None = UNSET,
        variance: float | UnsetType = UNSET,
        min: float | UnsetType | None = UNSET,
        max: float | UnsetType | None = UNSET,
        half_life: Duration | UnsetType | None = UNSET,
        window: Duration | UnsetType | None = UNSET,
        expire_after: Duration | UnsetType | None = UNSET,
    ) -> Call[int]:
        """Changes streams' settings and keeps their data; None restores a default. Gives how many matched."""
        durations = seconds(half_life), seconds(window), seconds(expire_after)
        return messages.Configure(listed(pattern), model, as_prior(prior), variance, min, max, *durations), _integer

    @operation
    def retract(
        self,
        stream: str,
        value: Any,
        *,
        weight: float | None = None,
        at: Moment | None = None,
        trials: int | None = None,
        exposure: float | None = None,
        features: Any = None,
    ) -> Call[None]:
        """Takes back an observation, given as it was observed."""
        return messages.Retract(stream, value, weight, seconds(at), trials, exposure, features), _nothing

    @operation
    def retract_many(self, /, stream: str, values: Any, **columns: Any) -> Call[None]:
        """Takes back one stream's batch, all or none of it, given as it was to `observe_many`."""
        return from_arguments(stream, values, None, columns).request(messages.RetractMany), _nothing

    @operation
    def amend(
        self,
        stream: str,
        old: Any,
        new: Any,
        *,
        weight: float | None = None,
        at: Moment | None = None,
        trials: int | None = None,
        exposure: float | None = None,
        features: Any = None,
    ) -> Call[None]:
        """Replaces an observation's value in one step."""
        return messages.Amend(stream, old, new, weight, seconds(at), trials, exposure, features), _nothing

    @operation
    def summary(self, stream: str) -> Call[dict[str, Any]]:
        """A stream's settings and sufficient statistics, as plain data."""
        return messages.GetSummary(stream), _figures

    @operation
    def merge(self, stream: str, summary: Mapping[str, Any]) -> Call[None]:
        """Adds the data in a summary to a stream."""
        return messages.Merge(stream, summary), _nothing  # type: ignore[arg-type]

    @operation
    def reset(self, stream: Names | None = None, *, pattern: Names | None = None) -> Call[int]:
        """Empties streams, given by exact name or by `pattern`, and keeps their settings. Gives how many."""
        return messages.Reset(stream=listed(stream), pattern=listed(pattern)), _integer

    @operation
    def delete(self, stream: Names | None = None, *, pattern: Names | None = None) -> Call[int]:
        """Removes streams, given by exact name or by `pattern`. Gives how many."""
        return messages.Delete(stream=listed(stream), pattern=listed(pattern)), _integer

    @operation
    def mle(self, stream: str, *, at: Moment | None = None) -> Call[Estimates]:
        """The maximum-likelihood estimate of each parameter."""
        return messages.Mle(stream, seconds(at)), _figures

    @operation
    def map(self, stream: str, *, at: Moment | None = None, prior: Prior | None = None) -> Call[Estimates]:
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
    def combine(
        self, pattern: Names, level: float = 0.95, *, at: Moment | None = None, prior: Prior | None = None
    ) -> Call[Estimate]:
        """As `query`, over the merged data of streams with like settings."""
        return messages.Combine(listed(pattern), level, seconds(at), as_prior(prior)), _estimate

    @operation
    def log_likelihood(self, stream: str, params: Mapping[str, Any], *, at: Moment | None = None) -> Call[float | None]:
        """Of the stream's data, at these values of the parameters."""
        return messages.LogLikelihood(stream, {str(key): value for key, value in params.items()}, seconds(at)), number

    @operation
    def firing(self, stream: str | None = None) -> Call[list[Alert]]:
        """The alerts that are firing now."""
        return messages.Alerts(stream), lambda result: alert_state(result).firing

    @operation
    def history(self, stream: str, parameter: str | None = None, level: float = 0.95) -> Call[dict[str, Any]]:
        """One parameter's recent estimates, as the columns time, mle, map, mean, low and high."""
        return messages.History(stream, parameter, level), _figures

    @operation
    def status(self) -> Call[dict[str, Any]]:
        """The daemon's health and counters."""
        return messages.Status(), _figures
