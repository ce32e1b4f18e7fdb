"""From streams to their shared prior, and each stream's estimate under it."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from conjugated_client.protocol import messages
from conjugated_client.protocol.errors import OverLimit, Refused

from ...budget import claim
from ...compiled.kernels import Floats
from ...distributions.undefined import INFINITE_MEAN
from ...models.bernoulli import Outcomes
from ...models.normal_known_variance import NormalKnownVariance
from ...models.rates import Events
from ...statistics.base import COUNT, WEIGHT
from ...statistics.moments import Moments
from ...streams.merging import common_spec
from ...streams.names import NameIndex
from ...streams.specs import StreamSpec, SufficientStatistics
from ...streams.texts import Texts
from ..arms import Arms
from ..estimates import plain
from ..packing import pack_numbers
from ..priors import HIGH, LOW, read_priors
from .fitting import Nodes, Surface, fit_empirical, fit_full
from .hierarchies import Hierarchy, KnownVariances, Rates, Shares, UnknownVariances
from .smooth import quantiles

# Streams times labels, and labels.
MOST_ESTIMATES = {"empirical": (10_000_000, 256), "full": (10_000, 20)}
MOST_LABELLED_ESTIMATES = 1_000_000
_BYTES_FOR_A_ESTIMATE = {"empirical": 250, "full": 6000}  # Measured, with some room.
ON_BOUNDARY = "the fit is on the boundary: the streams differ no more than chance would make them"
WIDENED = "the streams may all be alike or not, so the intervals also cover a spread one standard error larger"


def pool(arms: Arms, request: messages.Pool) -> dict[str, Any]:
    spec = common_spec([stream_batch for stream_batch, _ in arms.stream_batches], ["model", "categories"])
    hierarchy, labels = _hierarchy(spec, arms, request.method)
    ends = np.array([1 - request.level, 1 + request.level]) / 2
    if request.method == "full":
        hyperpriors = read_priors(request.hyperprior or {}, ["spread"] if labels else ["mean", "spread"])
        if "mean" in hyperpriors and np.isfinite(hyperpriors["mean"][[LOW, HIGH]]).any():
            raise Refused("the hyperprior on the mean cannot have low or high")
        fitted, means, intervals = _full(Surface(hierarchy, hyperpriors), ends)
    elif request.hyperprior is not None:
        raise Refused("hyperprior= goes with method='full'")
    else:
        fitted, means, intervals = _empirical(Surface(hierarchy, None), ends)
    if not np.isfinite(means).all():
        fitted["notes"].append(f"where a mean is null, {INFINITE_MEAN}")
    names, order = arms.ordered(by_name=isinstance(request.pattern, str))
    estimates: dict[str, Any] = {"mean": means, "interval": intervals.T}
    for name, estimate in estimates.items():
        if labels:
            keys, rows = Texts.of(labels), estimate.reshape(names.size, len(labels), *estimate.shape[1:])[order]
            estimates[name] = {
                stream: pack_numbers(row, keys) for stream, row in zip(names.tolist(), rows, strict=True)
            }
        else:
            estimates[name] = pack_numbers(estimate.take(order, axis=0), names)
    fitted |= {key: plain(fitted[key], key, {}) for key in ("prior", "hyperparameters")}
    return {"model": spec.model.name, "method": request.method, "level": request.level, **fitted, **estimates}


def _hierarchy(spec: StreamSpec, arms: Arms, method: str) -> tuple[Hierarchy, list[str] | None]:
    if not (spec.model.vectorised or spec.model.labelled):
        raise Refused(f"pool does not take {spec.model.name} streams")
    accumulators = np.concatenate(
        [
            stream_batch.accumulators_at(arms.at, arms.now)[:, : spec.model.statistic.width]
            for stream_batch, _ in arms.stream_batches
        ]
    )
    labels = None
    if spec.model.labelled:
        labels, accumulators = _count_matrix(spec, arms, accumulators, method)
    else:
        _check_size(arms.size, 1, method)
    if ((accumulators.sum(axis=1) if labels else accumulators[:, WEIGHT]) > 0).sum() < 3:
        raise Refused("pool needs at least three streams with data")
    data = None if labels else SufficientStatistics(spec, accumulators).data
    if data is None or isinstance(data, Outcomes):
        return Shares(accumulators if data is None else np.array(data).T, labels), labels
    if isinstance(data, Events):
        return Rates(data), None
    assert isinstance(data, Moments)
    if isinstance(spec.model, NormalKnownVariance):
        variances = [
            np.full(stream_batch.names.size, stream_batch.spec.settings.variance)
            for stream_batch, _ in arms.stream_batches
        ]
        return KnownVariances(data, np.concatenate(variances)), None
    return UnknownVariances(data), None


def _check_size(streams: int, labels: int, method: str) -> None:
    estimates, most_labels = MOST_ESTIMATES[method]
    estimates = min(estimates, MOST_LABELLED_ESTIMATES) if labels > 1 else estimates
    if streams * labels > estimates or labels > most_labels:
        raise OverLimit(f"{method} pooling takes at most {most_labels} labels, and {estimates} streams times labels")
    claim(streams * labels * _BYTES_FOR_A_ESTIMATE[method])


def _count_matrix(spec: StreamSpec, arms: Arms, accumulators: Floats, method: str) -> tuple[list[str], Floats]:
    """A row for each stream, and a column for each label in their union."""
    index, seen = NameIndex(), np.flatnonzero(accumulators[:, COUNT]).astype(np.uint32)
    labels, union = (
        Texts.chain([stream_batch.labels for stream_batch, _ in arms.stream_batches]).take(seen),
        NameIndex(),
    )
    union.add(labels)
    index.add(Texts.of([str(label) for label in spec.settings.categories or sorted(union.texts.tolist()[1:])]))
    columns = index.find(labels)
    _check_size(arms.size, index.end - 1, method)
    firsts = np.cumsum([0, *(stream_batch.names.size for stream_batch, _ in arms.stream_batches)])
    owners = np.concatenate(
        [stream_batch.owners + first for (stream_batch, _), first in zip(arms.stream_batches, firsts, strict=False)]
    )
    counts = np.zeros((arms.size, index.end - 1))
    counts[owners[seen], columns - 1] = accumulators[seen, WEIGHT]
    if index.end == 1:
        raise Refused("pool needs at least three streams with data")
    return index.texts.tolist()[1:], counts


def _empirical(surface: Surface, ends: Floats) -> tuple[dict[str, Any], Floats, Floats]:
    hierarchy, fit = surface.hierarchy, fit_empirical(surface)
    location, spread = fit.best.point
    posteriors = hierarchy.posteriors(location, spread)
    intervals = quantiles(posteriors, ends)
    if fit.wider is not None:
        wider = quantiles(hierarchy.posteriors(*fit.wider.point), ends)
        intervals = np.array([np.minimum(intervals[0], wider[0]), np.maximum(intervals[1], wider[1])])
    fitted = {
        # A tighter prior would be worth more than all the data behind it.
        "prior": hierarchy.prior(location, max(spread, hierarchy.tightest)),
        "hyperparameters": {"mean": hierarchy.mean(location)[0], "spread": 0.0 if fit.on_boundary else spread},
        "on_boundary": bool(fit.on_boundary),
        "notes": [ON_BOUNDARY] * bool(fit.on_boundary) + [WIDENED] * (fit.wider is not None),
    }
    return fitted, posteriors.expectation(), intervals


def _average(estimates: Sequence[Any], weights: Floats) -> Any:
    if isinstance(estimates[0], dict):
        return {key: _average([estimate[key] for estimate in estimates], weights) for key in estimates[0]}
    return weights @ np.array(estimates)


def _full(surface: Surface, ends: Floats) -> tuple[dict[str, Any], Floats, Floats]:
    hierarchy, nodes = surface.hierarchy, fit_full(surface)
    locations, spreads = (np.array(column) for column in zip(*nodes.points, strict=True))
    mean, spread = _average([hierarchy.mean(x)[0] for x in locations], nodes.weights), nodes.weights @ spreads
    if nodes.reaches_zero or not isinstance(hierarchy, Shares | Rates):
        prior = hierarchy.prior(nodes.weights @ locations, spread)
        prior |= {"mean": mean} if "mean" in prior else {}
    else:
        prior = _average([hierarchy.prior(*point) for point in nodes.points], nodes.weights)
    fitted = {"prior": prior, "hyperparameters": {"mean": mean, "spread": spread}, "on_boundary": False, "notes": []}
    size = np.size(hierarchy.posteriors(*nodes.points[0]).expectation())
    for_means = nodes.thinned(min(20_000_000 // size, 100_000))
    means: Any = sum(
        weight * hierarchy.posteriors(*point).expectation() for point, weight in zip(*for_means[:2], strict=True)
    )
    return fitted, means, _mixture_quantiles(hierarchy, nodes.thinned(int(np.clip(60_000 // size, 23, 1201))), ends)


def _mixture_quantiles(hierarchy: Hierarchy, nodes: Nodes, ends: Floats) -> Floats:
    from scipy.optimize import elementwise

    each = [hierarchy.posteriors(*point) for point in nodes.points]
    family, fields = type(each[0]), np.array([astuple(posteriors) for posteriors in each]).transpose(1, 2, 0)
    within = family(*fields).quantile(ends[:, None, None])

    def excess(x: Floats, estimate: Any, p: Floats) -> Any:
        return family(*fields[:, estimate]).cdf(x[..., None]) @ nodes.weights - p

    bracket, arguments = (within.min(axis=2), within.max(axis=2)), (np.arange(fields.shape[1]), ends[:, None])
    found = elementwise.find_root(excess, bracket, args=arguments, tolerances={"fatol": 1e-6})
    # It fails only where the bracket has no width.
    return np.asarray(np.where(found.success, found.x, within @ nodes.weights))
