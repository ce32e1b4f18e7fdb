"""What comes next, and which stream a value came from. Both are read from the posterior predictive distribution."""

import functools
from typing import Any

import msgspec
import numpy as np

from conjugated_client.protocol import messages
from conjugated_client.protocol.errors import Refused, brief

from ..budget import claim
from ..distributions.undefined import Undefined
from ..models import AnyModel
from ..models.base import Given
from ..observations.columns import Encoded
from ..streams.corrections import screen_all
from ..streams.specs import StreamSpec, SufficientStatistics
from .arms import Arms, proper_posterior
from .estimates import plain_estimates


def predict(stats: SufficientStatistics, request: messages.Predict, now: float) -> dict[str, Any]:
    """The next observation's mean, interval and quantiles and, for a given value, its density and tail."""
    value, given = _read_question(stats.spec, request.stream, request, now)
    stats = stats.with_labels(_labels_in(value))
    model = stats.spec.model
    predictive = model.predictive(proper_posterior(stats, request.stream), given)
    low = predictive.quantile((1 - request.level) / 2)
    high = predictive.quantile((1 + request.level) / 2)
    estimates = {
        "mean": predictive.expectation(),
        "interval": low if type(low) is Undefined else [low, high],
        "quantiles": [predictive.quantile(p) for p in request.quantiles],
        "quantile_levels": request.quantiles,
    }
    if value is not None:
        estimates["log_density"] = predictive.log_density(value)
        estimates["tail_probability"] = predictive.tail(value)
    return {
        "stream": request.stream,
        "level": request.level,
        **plain_estimates(estimates),
        "notes": model.notes(stats.accumulators),
    }


def classify(arms: Arms, request: messages.Classify, now: float) -> dict[str, float]:
    """Bayes's rule over the streams. A stream's prior share is its weight, unless the request gives the shares."""
    names = arms.names()
    if request.value is None:
        raise Refused("classify needs a value")
    if len({batch.spec.model.discrete for batch in arms.batches}) > 1:
        raise Refused("some of the streams give probabilities and others densities, which cannot be compared")
    questions = {batch.spec: _read_question(batch.spec, batch.names.text(0), request, now) for batch in arms.batches}
    labels = {label for value, _ in questions.values() for label in _labels_in(value)}
    claim(200 * len(labels) * len(names))

    log_odds = np.empty(len(names))
    shares = np.empty(len(names))
    for position, stats in arms.per_stream(labels, shown=labels):
        value, given = questions[stats.spec]
        predictive = stats.spec.model.predictive(proper_posterior(stats, names[position]), given)
        log_odds[position] = predictive.log_density(value)
        shares[position] = stats.weight
    if request.priors is not None:
        if request.priors.keys() != set(names) or not 0 < sum(request.priors.values()) < np.inf:
            raise Refused(f"priors must give each of the streams a share, not all 0; got {brief(request.priors)}")
        shares = np.array([request.priors[name] for name in names])
    if shares.any():
        log_odds += np.log(shares)
    if not np.isfinite(log_odds.max()):
        raise Refused("the value is too improbable under every stream for doubles to tell them apart")
    odds = np.exp(log_odds - log_odds.max())
    return dict(zip(names, (odds / odds.sum()).tolist(), strict=True))


def _read_question(
    spec: StreamSpec, stream: str, request: messages.Predict | messages.Classify, now: float
) -> tuple[Any, Given]:
    """The request's value, if it has one, and what is given with it. They are checked as an observation would be."""
    model = _without_bounds(spec)
    needs_features = "features" in model.extras
    parts = (request.value, request.trials, request.exposure, request.features)
    if all(part is None for part in parts) and not needs_features:
        return None, Given()

    value = request.value
    if value is None:  # The checks need some value that the model takes, and there may be no trials to succeed in.
        value = 0 if "trials" in model.extras else 1
    batch = messages.ObserveMany(stream, [value], trials=request.trials, exposure=request.exposure)
    if request.features is not None:
        batch.features = [request.features]
    _, encoded = screen_all(model, batch, now)

    given = Given(1.0 if request.trials is None else request.trials, request.exposure or 1.0)
    if needs_features:
        given = given._replace(features=encoded.values[0, :-1])
    return None if request.value is None else _as_predicted(value, encoded), given


def _as_predicted(value: Any, encoded: Encoded) -> Any:
    """A value as a predictive distribution takes it: a number, a vector, a label, or a map of labels to counts."""
    if encoded.labels is None:
        return np.asarray(value, float)[()]
    if not encoded.sizes.size:
        return encoded.labels[0]
    return dict(zip(encoded.labels, np.bincount(encoded.values, encoded.sizes).tolist(), strict=True))


@functools.lru_cache(maxsize=256)
def _without_bounds(spec: StreamSpec) -> AnyModel:
    """A value outside min and max cannot be observed, but one may ask how surprising it would be."""
    return StreamSpec(msgspec.structs.replace(spec.settings, min=None, max=None)).model


def _labels_in(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value]
    return list(value) if isinstance(value, dict) else []
