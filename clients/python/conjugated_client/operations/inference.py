"""The operations that put a question to one stream's posterior. docs/decisions.md explains them at more length."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..arguments import Features, Moment, Prior, Value, as_parameter, as_prior
from ..calls import giving
from ..protocol import messages
from ..protocol.encoding import seconds
from ..results import Chains, Draws, Expectation, Prediction
from ..results.sampling import monte_carlo_mean, read_chains, read_draws
from .base import Requester, read_number

_read_prediction: Callable[[Any], Prediction] = giving(Prediction)


class Inference(Requester):
    """Predictions, probabilities, evidence and draws, for one stream."""

    def predict(
        self,
        stream: str,
        value: Value | None = None,
        level: float = 0.95,
        quantiles: Iterable[float] = (),
        *,
        trials: int | None = None,
        exposure: float | None = None,
        features: Features | None = None,
        at: Moment | None = None,
        prior: Prior | None = None,
    ) -> Prediction:
        """Return the distribution of the next observation, and how surprising a given value would be.

        Args:
            stream: The stream's name.
            value: A value to judge. It is not observed.
            level: The probability that the central interval holds.
            quantiles: The probabilities whose quantiles are wanted.
            trials: The next observation's number of trials.
            exposure: The next observation's exposure.
            features: The next observation's features.
            at: For a stream that forgets, the time to answer for. The default is now.
            prior: A prior to use in place of the stream's own, for this answer only.

        Returns:
            The posterior predictive mean, interval and quantiles. With a value, it also has that value's log
            density and tail probability.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The posterior is improper, or an argument does not suit the model.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", 2, trials=10)
            >>> prediction = client.predict("paid", trials=100)
            >>> round(prediction.mean, 1)
            25.0
        """
        request = messages.Predict(
            stream=stream,
            at=seconds(at),
            prior=as_prior(prior),
            value=value,
            level=level,
            quantiles=list(quantiles),
            trials=trials,
            exposure=exposure,
            features=features,
        )
        return self.perform(request, _read_prediction)

    def probability(
        self,
        stream: str,
        parameter: str | int | None = None,
        above: float | None = None,
        below: float | None = None,
        *,
        at: Moment | None = None,
        prior: Prior | None = None,
    ) -> float | None:
        """Return the posterior probability that a parameter is above one bound, below another, or between them.

        Args:
            stream: The stream's name.
            parameter: A parameter, label or coefficient. It can be left out for "mean", "p" or "rate".
            above: The lower bound.
            below: The upper bound.
            at: For a stream that forgets, the time to answer for. The default is now.
            prior: A prior to use in place of the stream's own, for this answer only.

        Returns:
            The probability, or None if it is undefined. The logger "conjugated_client" then gives the reason.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The model has no such parameter.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", True)
            >>> probability = client.probability("paid", above=0.5)
            >>> round(probability, 2)
            0.75
        """
        request = messages.Probability(stream, seconds(at), as_prior(prior), as_parameter(parameter), above, below)
        return self.perform(request, read_number)

    def evidence(self, stream: str, *, at: Moment | None = None, prior: Prior | None = None) -> float | None:
        """Return the log marginal likelihood of a stream's data.

        Args:
            stream: The stream's name.
            at: For a stream that forgets, the time to answer for. The default is now.
            prior: A prior to use in place of the stream's own, for this answer only.

        Returns:
            The natural logarithm, or None under an improper prior or an open set of labels.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The prior does not suit the stream's model.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe_many("paid", [True, False])
            >>> evidence = client.evidence("paid")
            >>> round(evidence, 4)  # The logarithm of 1/2 × 1/3.
            -1.7918
        """
        return self.perform(messages.Evidence(stream, seconds(at), as_prior(prior)), read_number)

    def log_bayes_factor(
        self, stream: str, favoured: Prior, against: Prior | None = None, *, at: Moment | None = None
    ) -> float | None:
        """Return how much better one prior predicted a stream's data than another.

        Args:
            stream: The stream's name.
            favoured: The prior that a positive result speaks for.
            against: The other prior. The default is the stream's own.
            at: For a stream that forgets, the time to answer for. The default is now.

        Returns:
            The difference of the two log evidences, or None if either is undefined.

        Raises:
            UnknownStream: There is no such stream.
            Refused: A prior does not suit the stream's model.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", True)
            >>> factor = client.log_bayes_factor("paid", {"alpha": 9, "beta": 1})
            >>> round(factor, 4)  # The logarithm of 0.9 / 0.5.
            0.5878
        """
        request = messages.LogBayesFactor(stream, as_prior(favoured), as_prior(against), seconds(at))
        return self.perform(request, read_number)

    def sample(
        self, stream: str, n: int, seed: int | None = None, *, at: Moment | None = None, prior: Prior | None = None
    ) -> Draws:
        """Return independent draws from the joint posterior.

        Args:
            stream: The stream's name.
            n: How many draws to make.
            seed: With a seed, the same data gives the same draws.
            at: For a stream that forgets, the time to answer for. The default is now.
            prior: A prior to use in place of the stream's own, for this answer only.

        Returns:
            A dict with a NumPy array for each parameter, whose first axis runs over the draws.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The posterior is improper, or the draws would be more than ten million numbers.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", 40, trials=100)
            >>> draws = client.sample("paid", 1000, seed=1)
            >>> draws["p"].shape, round(float(draws["p"].mean()), 1)
            ((1000,), 0.4)
        """
        return self.perform(messages.Sample(stream, seconds(at), as_prior(prior), n, seed), read_draws)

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
    ) -> Expectation:
        """Return the posterior mean of a function of the parameters, by Monte Carlo.

        Args:
            stream: The stream's name.
            function: Takes a dict of the parameters, and returns a number or an array. It runs in this process.
            n: How many draws to average over.
            seed: With a seed, the same data gives the same answer.
            vectorised: Whether to call the function only once, with an array of all draws for each parameter.
            at: For a stream that forgets, the time to answer for. The default is now.
            prior: A prior to use in place of the stream's own, for this answer only.

        Returns:
            The mean, and its Monte Carlo standard error.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The posterior is improper, or the function is not finite for every draw.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", 49, trials=99)
            >>> odds = client.expectation("paid", lambda draw: draw["p"] / (1 - draw["p"]), seed=1)
            >>> round(odds.value, 1)
            1.0
        """

        def read_expectation(result: Any) -> Expectation:
            return monte_carlo_mean(function, read_draws(result), vectorised)

        return self.perform(messages.Sample(stream, seconds(at), as_prior(prior), n, seed), read_expectation)

    def mcmc(
        self,
        stream: str,
        priors: Mapping[str, Mapping[str, Any]],
        draws: int = 20_000,
        seed: int = 0,
        level: float = 0.95,
        *,
        at: Moment | None = None,
    ) -> Chains:
        """Return the posterior under priors that are not conjugate, by Markov chain Monte Carlo.

        Args:
            stream: The stream's name.
            priors: A prior for one or more parameters. Each has a "family" ("normal", "cauchy", "student_t" or
                "uniform") and that family's keys, which docs/decisions.md lists.
            draws: How many draws to make, from 100 to 400,000.
            seed: The same seed and data give the same answer.
            level: The probability that each central credible interval holds.
            at: For a stream that forgets, the time to answer for. The default is now.

        Returns:
            Whether the chains converged and, if they did, the estimates and the draws.

        Raises:
            UnknownStream: There is no such stream.
            Refused: The model cannot be sampled this way, or a prior is malformed.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", 40, trials=100)
            >>> chains = client.mcmc("paid", {"p": {"family": "uniform", "low": 0.1, "high": 0.9}})
            >>> chains.converged, round(chains.median["p"], 1)
            (True, 0.4)
        """
        return self.perform(messages.Mcmc(stream, dict(priors), draws, seed, level, seconds(at)), read_chains)
