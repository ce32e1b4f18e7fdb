"""river's interfaces, with the state in the daemon, so that many processes can share one model.

This module needs river, which the client does not install. river clones and prints a model by reading the attributes
that are named as its arguments, so each class keeps its arguments unchanged under those names.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from river import bandit, base, proba

from .client import Client
from .protocol.errors import Refused, UnknownStream
from .results import Estimate


class ThompsonSampling(bandit.base.Policy):  # type: ignore[misc]
    """A bandit policy that pulls each arm with the probability that it is the best.

    Args:
        client: The connection to the daemon.
        prefix: Arm `a` is the stream `prefix + str(a)`, which is created when it is first updated.
        model: The model of the rewards.
        settings: Further arguments for `Client.create`, such as a prior.
        parameter: The parameter to maximise, for a model that has no obvious one.
    """

    def __init__(
        self,
        client: Client,
        prefix: str,
        model: str = "bernoulli",
        settings: dict[str, Any] | None = None,
        parameter: str | None = None,
    ) -> None:
        super().__init__()
        self.client = client
        self.prefix = prefix
        self.model = model
        self.settings = settings
        self.parameter = parameter
        self._created: set[str] = set()

    def _pull(self, arm_ids: Sequence[Hashable]) -> Hashable:
        arms = {f"{self.prefix}{arm}": arm for arm in arm_ids}
        chosen = self.client.choose(list(arms), self.parameter)
        return arms[chosen]

    def update(self, arm_id: Hashable, reward: float) -> None:
        """Observe an arm's reward."""
        stream = f"{self.prefix}{arm_id}"
        if stream not in self._created:
            self.client.create(stream, self.model, **(self.settings or {}))
            self._created.add(stream)
        self.client.observe(stream, reward if self.model == "bernoulli" else float(reward))
        super().update(arm_id, reward)  # river's own tally, of this process's pulls.


class _Regression:
    """What the two regressions share."""

    _model: str

    def __init__(self, client: Client, stream: str, settings: dict[str, Any] | None = None) -> None:
        """Use `stream`, which is created with `settings` when the first example is learned.

        Unless `settings` names the features, they are the keys of that example.
        """
        self.client = client
        self.stream = stream
        self.settings = settings
        self._created = False

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        """Observe the target `y`, with the features `x` and the weight `w`."""
        if not self._created:
            settings: dict[str, Any] = {"features": sorted(map(str, x)), **(self.settings or {})}
            self.client.create(self.stream, self._model, **settings)
            self._created = True
        self.client.observe(self.stream, y, w, features=_with_text_keys(x))

    def _predictive_mean(self, x: dict[Any, Any], default: float) -> float:
        """Return the expected target, or `default` until there is enough data for a proper posterior."""
        try:
            prediction = self.client.predict(self.stream, quantiles=[0.5], features=_with_text_keys(x))
        except UnknownStream:
            return default
        except Refused as error:
            if "improper" not in str(error):
                raise
            return default
        if prediction.mean is None:  # With little data, the tails are too heavy for a mean. The median exists.
            return float(prediction.quantiles[0])
        return float(prediction.mean)


def _with_text_keys(x: dict[Any, Any]) -> dict[str, Any]:
    return {str(name): value for name, value in x.items()}


class LinearRegression(_Regression, base.Regressor):  # type: ignore[misc]
    """A regressor on a `linear` stream."""

    _model = "linear"

    def predict_one(self, x: dict[Any, Any]) -> float:
        """Return the expected target. As in river's own regressor, that is 0 until it can do better."""
        return self._predictive_mean(x, default=0.0)


class LogisticRegression(_Regression, base.Classifier):  # type: ignore[misc]
    """A binary classifier on a `logistic` stream."""

    _model = "logistic"

    def predict_proba_one(self, x: dict[Any, Any]) -> dict[bool, float]:
        """Return the probabilities of False and True, which are equal before there is any data."""
        probability = self._predictive_mean(x, default=0.5)
        return {False: 1 - probability, True: probability}


def distribution(client: Client, stream: str) -> Any:
    """Return a copy of a stream as river would have it: a `proba.Gaussian`, `Beta` or `Multinomial`.

    Raises:
        UnknownStream: There is no such stream.
        Refused: The stream's model is not "normal", "bernoulli" or "categorical".
    """
    estimate = client.query(stream)
    if estimate.model == "bernoulli":
        return proba.Beta(**estimate.posterior.params)
    if estimate.model == "categorical":
        counts = {label: estimate.weight * (share or 0) for label, share in estimate.mle.items()}
        return proba.Multinomial(counts)
    if estimate.model == "normal":
        return _gaussian(estimate)
    raise Refused(f"river.proba has no distribution for a {estimate.model} stream")


def _gaussian(estimate: Estimate) -> Any:
    """Two points, a standard deviation to each side of the mean, have the same weight and moments as the data."""
    gaussian = proba.Gaussian()
    if estimate.weight:
        mean = estimate.mle["mean"]
        deviation = math.sqrt(estimate.mle["variance"])
        gaussian.update(mean - deviation, estimate.weight / 2)
        gaussian.update(mean + deviation, estimate.weight / 2)
    return gaussian
