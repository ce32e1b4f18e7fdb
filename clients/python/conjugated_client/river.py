"""river's interfaces, with the state in the daemon, so that many processes can share one model."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from river import bandit, base, proba

from .client import Client
from .protocol.errors import Refused, UnknownStream


class ThompsonSampling(bandit.base.Policy):  # type: ignore[misc]
    """Arm `a` is the stream `prefix + str(a)`, which is created with `model` and `settings` when first updated."""

    def __init__(
        self,
        client: Client,
        prefix: str,
        model: str = "bernoulli",
        settings: dict[str, Any] | None = None,
        parameter: str | None = None,
    ) -> None:
        super().__init__()
        self.client, self.prefix, self.model, self.settings, self.parameter = client, prefix, model, settings, parameter
        self._arms: dict[str, Hashable] = {}

    def _pull(self, arm_ids: Sequence[Hashable]) -> Hashable:
        arms = {f"{self.prefix}{arm}": arm for arm in arm_ids}
        return arms[self.client.choose(list(arms), self.parameter)]

    def update(self, arm_id: Hashable, reward: float) -> None:
        stream = f"{self.prefix}{arm_id}"
        if stream not in self._arms:
            self.client.create(stream, self.model, **self.settings or {})
            self._arms[stream] = arm_id
        self.client.observe(stream, reward if self.model == "bernoulli" else float(reward))
        super().update(arm_id, reward)  # river's own tally, of this process's pulls.


class _Regression:
    _model: str

    def __init__(self, client: Client, stream: str, settings: dict[str, Any] | None = None) -> None:
        """Unless `settings` names the features, they are the keys of the first example."""
        self.client, self.stream, self.settings = client, stream, settings
        self._created = False

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        if not self._created:
            self.client.create(self.stream, self._model, **{"features": sorted(map(str, x)), **(self.settings or {})})
            self._created = True
        self.client.observe(self.stream, y, w, features=_named(x))

    def _mean(self, x: dict[Any, Any], before_data: float) -> float:
        try:
            prediction = self.client.predict(self.stream, quantiles=[0.5], features=_named(x))
        except UnknownStream:
            return before_data
        except Refused as error:
            if "improper" not in str(error):
                raise
            return before_data
        return float(prediction.quantiles[0] if prediction.mean is None else prediction.mean)


def _named(x: dict[Any, Any]) -> dict[str, Any]:
    return {str(name): value for name, value in x.items()}


class LinearRegression(_Regression, base.Regressor):  # type: ignore[misc]
    """A `linear` stream. Like river's own, it predicts 0 until it can do better."""

    _model = "linear"

    def predict_one(self, x: dict[Any, Any]) -> float:
        return self._mean(x, 0.0)


class LogisticRegression(_Regression, base.Classifier):  # type: ignore[misc]
    """A `logistic` stream."""

    _model = "logistic"

    def predict_proba_one(self, x: dict[Any, Any]) -> dict[bool, float]:
        probability = self._mean(x, 0.5)
        return {False: 1 - probability, True: probability}


def distribution(client: Client, stream: str) -> Any:
    """A copy of the stream as river would have it: a `proba.Gaussian`, `Beta` or `Multinomial`."""
    estimate = client.query(stream)
    if estimate.model == "bernoulli":
        return proba.Beta(**estimate.posterior.params)
    if estimate.model == "categorical":
        return proba.Multinomial({label: estimate.weight * (share or 0) for label, share in estimate.mle.items()})
    if estimate.model != "normal":
        raise Refused(f"river.proba has no distribution for a {estimate.model} stream")
    gaussian = proba.Gaussian()
    for side in (-1, 1) if estimate.weight else ():  # Two points with the data's weight, mean and variance.
        gaussian.update(estimate.mle["mean"] + side * math.sqrt(estimate.mle["variance"]), estimate.weight / 2)
    return gaussian
