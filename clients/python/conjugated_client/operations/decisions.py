"""The operations that weigh several streams against each other. docs/decisions.md explains them at more length."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, overload

from ..arguments import Best, Features, Moment, Names, Value, as_parameter, listed
from ..calls import giving
from ..protocol import messages
from ..protocol.encoding import seconds
from ..results import Comparison, Pooled
from .base import Requester

_read_comparison: Callable[[Any], Comparison] = giving(Comparison)
_read_choice: Callable[[Any], str | list[str]] = giving(str | list[str])
_read_probabilities: Callable[[Any], dict[str, float]] = giving(dict[str, float])


class Decisions(Requester):
    """Comparing, choosing among, classifying by and pooling streams."""

    def compare(
        self,
        streams: Names,
        parameter: str | int | None = None,
        best: Best = "max",
        baseline: str | None = None,
        level: float = 0.95,
        *,
        at: Moment | None = None,
    ) -> Comparison:
        """Return each stream's chance of being the best, and its distance from a baseline.

        Args:
            streams: A shell glob, or a list of exact names: from 2 to 1,000 streams.
            parameter: A parameter, label or coefficient. It can be left out for "mean", "p" or "rate".
            best: Whether the largest value is the best, or the smallest.
            baseline: The stream that the others are measured from. The default is the first.
            level: The probability that each central credible interval holds.
            at: For streams that forget, the time to answer for. The default is now.

        Returns:
            For each stream, the probability that it is the best, its expected loss, its difference and its lift.

        Raises:
            UnknownStream: A stream in the list does not exist.
            Refused: There are too few or too many streams, one lacks the parameter, or a posterior is improper.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many(["old", "new"], [False, True])
            >>> comparison = client.compare(["old", "new"])
            >>> round(comparison.p_best["new"], 3)
            0.833
        """
        request = messages.Compare(listed(streams), as_parameter(parameter), best, baseline, level, seconds(at))
        return self.perform(request, _read_comparison)

    @overload
    def choose(
        self,
        streams: Names,
        parameter: str | int | None = None,
        best: Best = "max",
        *,
        n: None = None,
        seed: int | None = None,
        at: Moment | None = None,
    ) -> str: ...

    @overload
    def choose(
        self,
        streams: Names,
        parameter: str | int | None = None,
        best: Best = "max",
        *,
        n: int,
        seed: int | None = None,
        at: Moment | None = None,
    ) -> list[str]: ...

    def choose(
        self,
        streams: Names,
        parameter: str | int | None = None,
        best: Best = "max",
        *,
        n: int | None = None,
        seed: int | None = None,
        at: Moment | None = None,
    ) -> str | list[str]:
        """Choose a stream by Thompson sampling: each is chosen with the probability that it is the best.

        Args:
            streams: A shell glob, or a list of exact names. Among k names, one that does not exist yet or has no
                proper posterior is chosen one time in k.
            parameter: A parameter, label or coefficient. It can be left out for "mean", "p" or "rate".
            best: Whether the largest value is the best, or the smallest.
            n: How many independent choices to make.
            seed: With a seed, the same data gives the same choices.
            at: For streams that forget, the time to answer for. The default is now.

        Returns:
            One stream's name or, with `n`, a list of that many.

        Raises:
            Refused: No stream matches, or one lacks the parameter.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many(["old", "new"], [100, 900], trials=1000)
            >>> client.choose(["old", "new"])
            'new'
            >>> client.choose(["old", "new"], best="min", n=2)
            ['old', 'old']
        """
        request = messages.Choose(listed(streams), as_parameter(parameter), best, n, seed, seconds(at))
        return self.perform(request, _read_choice)

    def classify(
        self,
        streams: Names,
        value: Value,
        priors: Mapping[str, float] | None = None,
        *,
        trials: int | None = None,
        exposure: float | None = None,
        features: Features | None = None,
        at: Moment | None = None,
    ) -> dict[str, float]:
        """Return the probability that a value came from each stream, by Bayes' rule.

        Args:
            streams: A shell glob, or a list of exact names, with one stream for each class.
            value: The value to classify. It is not observed.
            priors: Each stream's prior probability. By default these follow the streams' weights.
            trials: The value's number of trials.
            exposure: The value's exposure.
            features: The value's features.
            at: For streams that forget, the time to answer for. The default is now.

        Returns:
            A probability for each stream. They add up to 1.

        Raises:
            UnknownStream: A stream in the list does not exist.
            Refused: A posterior is improper, or the value does not suit the streams.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many(["spam", "ham"], [7, 1], trials=8)  # How many mails had a link.
            >>> probabilities = client.classify(["spam", "ham"], True)
            >>> round(probabilities["spam"], 2)
            0.8
        """
        class_priors = None if priors is None else dict(priors)
        request = messages.Classify(listed(streams), value, class_priors, trials, exposure, features, seconds(at))
        return self.perform(request, _read_probabilities)

    def pool(
        self,
        pattern: Names,
        method: Literal["empirical", "full"] = "empirical",
        level: float = 0.95,
        *,
        hyperprior: Mapping[str, Mapping[str, Any]] | None = None,
        at: Moment | None = None,
    ) -> Pooled:
        """Fit the prior that similar streams share, and estimate each stream under it.

        This is partial pooling: a stream with little data is drawn towards the others. No stream is changed.

        Args:
            pattern: A shell glob, or a list of exact names: three or more streams of one model.
            method: "empirical" maximises the marginal likelihood, and "full" integrates over the shared prior.
            level: The probability that each central credible interval holds.
            hyperprior: For "full", priors on the "mean" and the "spread", written as for `mcmc`.
            at: For streams that forget, the time to answer for. The default is now.

        Returns:
            The fitted prior, and each stream's mean and interval.

        Raises:
            UnknownStream: A stream in the list does not exist.
            Refused: There are too few or too many streams, or their models differ or cannot be pooled.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many(["shop.a", "shop.b", "shop.c"], [20, 30, 40], trials=100)
            >>> client.observe("shop.new", 2, trials=2)
            >>> pooled = client.pool("shop.*")
            >>> 0.3 < pooled.mean["shop.new"] < 0.5  # Its own data alone would say 1.
            True
        """
        hyperpriors = None if hyperprior is None else dict(hyperprior)
        return self.perform(messages.Pool(listed(pattern), method, level, hyperpriors, seconds(at)), Pooled)
