"""The operations that put questions to posteriors. docs/decisions.md explains each at more length."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from .calls import Call, giving, operation
from .operations import Moment, Names, Prior, as_prior, listed, number
from .protocol import messages
from .protocol.encoding import seconds
from .results import Chains, Comparison, Draws, Expectation, Pooled, Prediction, read_draws

Best = Literal["max", "min"]
Priors = Mapping[str, Mapping[str, Any]]

_prediction, _comparison, _shares = giving(Prediction), giving(Comparison), giving(dict[str, float])
_anything = giving(Any)


def _label(parameter: str | int | None) -> str | None:
    return None if parameter is None else str(parameter)


class Questions:
    @operation
    def predict(
        self,
        stream: str,
        value: Any = None,
        level: float = 0.95,
        quantiles: Iterable[float] = (),
        *,
        trials: int | None = None,
        exposure: float | None = None,
        features: Any = None,
        at: Moment | None = None,
        prior: Prior | None = None,
    ) -> Call[Prediction]:
        """The distribution of the next observation and, with a value, how surprising that is."""
        asked = value, level, list(quantiles), trials, exposure, features
        return messages.Predict(stream, seconds(at), as_prior(prior), *asked), _prediction

    @operation
    def probability(
        self,
        stream: str,
        parameter: str | int | None = None,
        above: float | None = None,
        below: float | None = None,
        *,
        at: Moment | None = None,
        prior: Prior | None = None,
    ) -> Call[float | None]:
        """That a parameter is above one bound, below another, or between them."""
        return messages.Probability(stream, seconds(at), as_prior(prior), _label(parameter), above, below), number

    @operation
    def evidence(self, stream: str, *, at: Moment | None = None, prior: Prior | None = None) -> Call[float | None]:
        """The log marginal likelihood of the stream's data."""
        return messages.Evidence(stream, seconds(at), as_prior(prior)), number

    @operation
    def log_bayes_factor(
        self, stream: str, favoured: Prior, against: Prior | None = None, *, at: Moment | None = None
    ) -> Call[float | None]:
        """Positive if the `favoured` prior predicted the data better than the other, by default the stream's own."""
        return messages.LogBayesFactor(stream, as_prior(favoured), as_prior(against), seconds(at)), number

    @operation
    def sample(
        self, stream: str, n: int, seed: int | None = None, *, at: Moment | None = None, prior: Prior | None = None
    ) -> Call[Draws]:
        """Independent draws from the joint posterior: an array for each parameter."""
        return messages.Sample(stream, seconds(at), as_prior(prior), n, seed), read_draws

    @operation
    def expectation(
        self,
        stream: str,
        function: Callable[[dict[str, Any]], Any],
        n: int = 10_000,
        seed: int | None = None,
        *,
        vectorised: bool = False,
        at: Moment | None = None,
        prior: Prior | None = None,
    ) -> Call[Expectation]:
        """The posterior mean of a function of the parameters, by Monte Carlo.

        It is called here, with a dict for each draw or, if `vectorised`, once with a dict of arrays.
        """
        request = messages.Sample(stream, seconds(at), as_prior(prior), n, seed)
        return request, lambda result: Expectation.of(function, read_draws(result), vectorised)

    @operation
    def compare(
        self,
        streams: Names,
        parameter: str | int | None = None,
        best: Best = "max",
        baseline: str | None = None,
        level: float = 0.95,
        *,
        at: Moment | None = None,
    ) -> Call[Comparison]:
        """Each stream's chance of being the best, and its distance from the baseline, by default the first."""
        return messages.Compare(listed(streams), _label(parameter), best, baseline, level, seconds(at)), _comparison

    @operation
    def choose(
        self,
        streams: Names,
        parameter: str | int | None = None,
        best: Best = "max",
        *,
        n: int | None = None,
        seed: int | None = None,
        at: Moment | None = None,
    ) -> Call[Any]:
        """One name by Thompson sampling or, with `n`, a list of that many."""
        return messages.Choose(listed(streams), _label(parameter), best, n, seed, seconds(at)), _anything

    @operation
    def classify(
        self,
        streams: Names,
        value: Any,
        priors: Mapping[str, float] | None = None,
        *,
        trials: int | None = None,
        exposure: float | None = None,
        features: Any = None,
        at: Moment | None = None,
    ) -> Call[dict[str, float]]:
        """For each stream, the probability that the value came from it. `priors` default to their weights."""
        shares = None if priors is None else dict(priors)
        return messages.Classify(listed(streams), value, shares, trials, exposure, features, seconds(at)), _shares

    @operation
    def pool(
        self,
        pattern: Names,
        method: Literal["empirical", "full"] = "empirical",
        level: float = 0.95,
        *,
        hyperprior: Priors | None = None,
        at: Moment | None = None,
    ) -> Call[Pooled]:
        """The prior that similar streams share, and each one's estimate under it."""
        stated = None if hyperprior is None else dict(hyperprior)
        return messages.Pool(listed(pattern), method, level, stated, seconds(at)), Pooled

    @operation
    def mcmc(
        self,
        stream: str,
        priors: Priors,
        draws: int = 20_000,
        seed: int = 0,
        level: float = 0.95,
        *,
        at: Moment | None = None,
    ) -> Call[Chains]:
        """The posterior under priors that are not conjugate, one for each parameter named."""
        return messages.Mcmc(stream, dict(priors), draws, seed, level, seconds(at)), Chains.read
