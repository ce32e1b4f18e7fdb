"""What comes next, and which stream a value came from."""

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
from ..streams.corrections import screen_all
from ..streams.specs import StreamSpec, SufficientStatistics
from .arms import Arms, proper_posterior
from .estimates import plain

Asking = messages.Predict | messages.Classify


@functools.lru_cache(maxsize=256)
def _unbounded(spec: StreamSpec) -> AnyModel:
    """A value outside min and max cannot be observed, but one may ask how surprising it would be."""
    return StreamSpec(msgspec.structs.replace(spec.settings, min=None, max=None)).model


def _read(spec: StreamSpec, stream: str, request: Asking, now: float) -> tuple[Any, Given]:
    """Checks the value and what is given with it, as for an observation."""
    model, value = _unbounded(spec), request.value
    if (
        value is None
        and request.trials is request.exposure is request.features is None
        and "features" not in model.extras
    ):
        return None, Given()
    stand_in = 0 if "trials" in model.extras else 1
    batch = messages.ObserveMany(
        stream, [stand_in if value is None else value], trials=request.trials, exposure=request.exposure
    )
    batch.features = None if request.features is None else [request.features]
    _, encoded = screen_all(model, batch, now)
    given = Given(1.0 if request.trials is None else request.trials, request.exposure or 1.0)
    if "features" in model.extras:
        given = given._replace(features=encoded.values[0, :-1])
    if value is None:
        return None, given
    if encoded.labels is None:
        return np.asarray(value, float)[()], given
    if not encoded.sizes.size:
        return encoded.labels[0], given
    return dict(zip(encoded.labels, np.bincount(encoded.values, encoded.sizes).tolist(), strict=True)), given


def _labels_in(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value) if isinstance(value, dict) else []


def predict(stats: SufficientStatistics, request: messages.Predict, now: float) -> dict[str, Any]:
    value, given = _read(stats.spec, request.stream, request, now)
    stats = stats.with_labels(_labels_in(value))
    model = stats.spec.model
    next_value = model.predictive(proper_posterior(stats, request.stream), given)
    interval: Any = [next_value.quantile((1 + side * request.level) / 2) for side in (-1, 1)]
    estimates = {
        "mean": next_value.expectation(),
        "interval": interval[0] if type(interval[0]) is Undefined else interval,
        "quantiles": [next_value.quantile(p) for p in request.quantiles],
        "quantile_levels": request.quantiles,
    }
    if value is not None:
        estimates |= {"log_density": next_value.log_density(value), "tail_probability": next_value.tail(value)}
    undefined: dict[str, str] = {}
    estimates = {name: plain(estimate, name, undefined) for name, estimate in estimates.items()}
    return {
        "stream": request.stream,
        "level": request.level,
        **estimates,
        "undefined": undefined,
        "notes": model.notes(stats.accumulators),
    }


def classify(arms: Arms, request: messages.Classify, now: float) -> dict[str, float]:
    names = arms.names()
    if request.value is None:
        raise Refused("classify needs a value")
    if len({stream_batch.spec.model.discrete for stream_batch, _ in arms.stream_batches}) > 1:
        raise Refused("some of the streams give probabilities and others densities, which cannot be compared")
    asked = {
        stream_batch.spec: _read(stream_batch.spec, stream_batch.names.text(0), request, now)
        for stream_batch, _ in arms.stream_batches
    }
    logs, shares = np.empty((2, len(names)))
    labels = {label for value, _ in asked.values() for label in _labels_in(value)}
    claim(200 * len(labels) * len(names))
    for position, stats in arms.per_stream(labels, shown=labels):
        value, given = asked[stats.spec]
        next_value = stats.spec.model.predictive(proper_posterior(stats, names[position]), given)
        logs[position], shares[position] = next_value.log_density(value), stats.weight
    if request.priors is not None:
        if request.priors.keys() != set(names) or not 0 < sum(request.priors.values()) < np.inf:
            raise Refused(f"priors must give each of the streams a share, not all 0; got {brief(request.priors)}")
        shares = np.array([request.priors[name] for name in names])
    logs += np.log(shares) if shares.any() else 0
    if not np.isfinite(logs.max()):
        raise Refused("the value is too improbable under every stream for doubles to tell them apart")
    odds = np.exp(logs - logs.max())
    return dict(zip(names, (odds / odds.sum()).tolist(), strict=True))
