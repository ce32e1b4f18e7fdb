"""The operations that create, change, correct and remove streams. Each returns once its change is on disk."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsFloat

from msgspec import UNSET, UnsetType

from ..arguments import Column, Duration, Features, Moment, Names, Prior, Value, as_prior, listed
from ..batches import from_arguments
from ..calls import giving
from ..protocol import messages
from ..protocol.encoding import seconds
from .base import Requester

_read_flag: Callable[[Any], bool] = giving(bool)
_read_count: Callable[[Any], int] = giving(int)
_read_nothing: Callable[[Any], None] = giving(None)


class Changes(Requester):
    """Creating, changing, correcting and removing streams."""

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
    ) -> bool:
        """Create a stream with a chosen model and settings.

        Observing also creates a stream, but then a rule or the first value decides its model.

        Args:
            stream: The stream's name.
            model: The model's name, such as "normal", "bernoulli" or "poisson". docs/models.md lists them all.
            prior: The prior, with the same keys as the posterior's `params`. Each model has a default.
            variance: The variance of the noise, for "normal_known_variance".
            categories: The only labels that a "categorical" stream takes. By default it takes any.
            features: The names of a regression's features.
            intercept: Whether a regression has an intercept.
            dimension: The length of a "multivariate_normal" stream's vectors.
            min: Smaller values are refused.
            max: Larger values are refused.
            half_life: The time in which an observation loses half its weight: seconds, a timedelta, or text
                such as "10m".
            window: Only observations from this last stretch of time count.
            expire_after: The stream is removed once it has had no data for this long.

        Returns:
            True if the stream is new, and False if it already exists with these settings.

        Raises:
            Refused: The settings do not suit the model, or the stream exists with other settings.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.create("paid", "bernoulli", prior={"alpha": 2, "beta": 98})
            True
            >>> client.create("paid", "bernoulli", prior={"alpha": 2, "beta": 98})
            False
        """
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
        return self.perform(request, _read_flag)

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
        forget: bool = False,
    ) -> int:
        """Change the settings of streams, and keep their data.

        A setting that is left out stays as it is, and None restores its default. A glob also applies to streams that
        are created later.

        Args:
            pattern: A shell glob, or a list of exact names.
            model: Another model that keeps the same statistics: "normal" or "normal_known_variance".
            prior: The prior, with the same keys as the posterior's `params`.
            variance: The variance of the noise, for "normal_known_variance".
            min: Smaller values are refused from now on.
            max: Larger values are refused from now on.
            half_life: The time in which an observation loses half its weight.
            window: Only observations from this last stretch of time count.
            expire_after: A stream is removed once it has had no data for this long.
            forget: Drop all that is remembered for this very glob, so that it no longer shapes new streams.

        Returns:
            How many streams matched.

        Raises:
            UnknownStream: A stream in the list does not exist.
            Refused: A matching stream cannot take the change. Then none is changed.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", 3, trials=10)
            >>> client.configure("paid", prior={"alpha": 2, "beta": 8})
            1
            >>> client.posterior("paid")
            Posterior(family='beta', params={'alpha': 5.0, 'beta': 15.0})
        """
        request = messages.Configure(
            pattern=listed(pattern),
            model=model,
            prior=as_prior(prior),
            variance=variance,
            min=min,
            max=max,
            half_life=seconds(half_life),
            window=seconds(window),
            expire_after=seconds(expire_after),
            forget=forget,
        )
        return self.perform(request, _read_count)

    def retract(
        self,
        stream: str,
        value: Value,
        *,
        weight: float | None = None,
        at: Moment | None = None,
        trials: int | None = None,
        exposure: float | None = None,
        features: Features | None = None,
    ) -> None:
        """Take back an observation.

        The daemon keeps no raw values, so it cannot tell whether a plausible value was ever observed.

        Args:
            stream: The stream's name.
            value: The value that was observed.
            weight: The weight that it had.
            at: The time that it had. A stream that forgets needs this.
            trials: The trials that it had.
            exposure: The exposure that it had.
            features: The features that it had.

        Raises:
            UnknownStream: There is no such stream.
            Refused: What would be left is impossible, or would have too few correct digits.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many("paid", [True, True, False])
            >>> client.retract("paid", True)
            >>> client.mle("paid")
            {'p': 0.5}
        """
        request = messages.Retract(stream, value, weight, seconds(at), trials, exposure, features)
        return self.perform(request, _read_nothing)

    def retract_many(
        self,
        stream: str,
        values: Column,
        *,
        weight: SupportsFloat | Column | None = None,
        at: Moment | Column | None = None,
        trials: SupportsFloat | Column | None = None,
        exposure: SupportsFloat | Column | None = None,
        features: Column | None = None,
    ) -> None:
        """Take back many observations of one stream: all of them, or none.

        Args:
            stream: The stream's name.
            values: The values, as they were given to `observe_many`.
            weight: The weight that they had: one number, or one for each value.
            at: The time or times that they had. A stream that forgets needs this.
            trials: The trials that they had.
            exposure: The exposure that they had.
            features: The features that they had.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The columns differ in length, or what would be left is impossible or too imprecise.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many("paid", [True, True, True, False])
            >>> client.retract_many("paid", [True, True])
            >>> client.mle("paid")
            {'p': 0.5}
        """
        extras = {"weight": weight, "at": at, "trials": trials, "exposure": exposure, "features": features}
        columns = from_arguments(stream, values, None, extras)
        return self.perform(columns.request(messages.RetractMany), _read_nothing)

    def amend(
        self,
        stream: str,
        old: Value,
        new: Value,
        *,
        weight: float | None = None,
        at: Moment | None = None,
        trials: int | None = None,
        exposure: float | None = None,
        features: Features | None = None,
    ) -> None:
        """Replace an observation's value, in one step.

        Args:
            stream: The stream's name.
            old: The value that was observed.
            new: The value that it should have been.
            weight: The weight that the observation had.
            at: The time that it had. A stream that forgets needs this.
            trials: The trials that it had.
            exposure: The exposure that it had.
            features: The features that it had.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The old value cannot be taken back, or the stream does not take the new one.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many("paid", [True, False, False, False])
            >>> client.amend("paid", False, True)
            >>> client.mle("paid")
            {'p': 0.5}
        """
        request = messages.Amend(stream, old, new, weight, seconds(at), trials, exposure, features)
        return self.perform(request, _read_nothing)

    def merge(self, stream: str, summary: Mapping[str, Any]) -> None:
        """Add the data in a summary to a stream.

        Args:
            stream: The stream's name. A new one follows its rule, or else the summary's settings.
            summary: What `summary` returned, on this daemon or another.

        Raises:
            Refused: The summary's model, or its way of forgetting, does not suit the stream.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid.eu", 30, trials=100)
            >>> client.observe("paid.us", 10, trials=100)
            >>> summary = client.summary("paid.eu")
            >>> client.merge("paid.us", summary)
            >>> client.mle("paid.us")
            {'p': 0.2}
        """
        request = messages.Merge(stream, summary)  # type: ignore[arg-type]  # A mapping is encoded as the struct is.
        return self.perform(request, _read_nothing)

    def reset(self, stream: Names | None = None, *, pattern: Names | None = None) -> int:
        """Empty streams, and keep their settings.

        Args:
            stream: One exact name, or a list of them. It is never read as a glob.
            pattern: A shell glob, in place of `stream`.

        Returns:
            How many streams were emptied.

        Raises:
            BadRequest: Neither `stream` nor `pattern` is given.
            UnknownStream: A stream that is named does not exist.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("oven", 183.2)
            >>> client.reset("oven")
            1
            >>> client.table("oven", ["count"])
            {'stream': ['oven'], 'count': [0]}
        """
        return self.perform(messages.Reset(stream=listed(stream), pattern=listed(pattern)), _read_count)

    def delete(self, stream: Names | None = None, *, pattern: Names | None = None) -> int:
        """Remove streams, with their data and their settings.

        Args:
            stream: One exact name, or a list of them. It is never read as a glob.
            pattern: A shell glob, in place of `stream`.

        Returns:
            How many streams were removed.

        Raises:
            BadRequest: Neither `stream` nor `pattern` is given.
            UnknownStream: A stream that is named does not exist.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many(["oven.1", "oven.2", "fridge"], [183.2, 181.9, 4.0])
            >>> client.delete(pattern="oven.*")
            2
        """
        return self.perform(messages.Delete(stream=listed(stream), pattern=listed(pattern)), _read_count)
