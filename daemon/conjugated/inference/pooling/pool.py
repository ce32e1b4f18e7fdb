"""From streams to the prior that they share, and each stream's estimate under it.

The streams' model supplies a `Hierarchy`, and `fitting` fits it. The empirical method then uses the one best prior.
The full method averages over the posterior of priors, so that its intervals also hold the doubt about the prior.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from conjugated_client.protocol import messages
from conjugated_client.protocol.errors import OverLimit, Refused

from ...budget import claim
from ...compiled.kernels import Floats, Rows
from ...distributions.undefined import INFINITE_MEAN
from ...models.hierarchies import Hierarchy, Population
from ...statistics.base import COUNT, WEIGHT
from ...streams.merging import common_spec
from ...streams.names import NameIndex
from ...streams.specs import StreamSpec
from ...streams.texts import Texts
from ..arms import Arms
from ..estimates import plain
from ..packing import pack_numbers
from ..priors import HIGH, LOW, read_priors
from .fitting import Nodes, Surface, fit_empirical, fit_full

# For each method, the most streams times labels, and the most labels.
MOST_ESTIMATES = {"empirical": (10_000_000, 256), "full": (10_000, 20)}
MOST_LABELLED_ESTIMATES = 1_000_000
_BYTES_PER_ESTIMATE = {"empirical": 250, "full": 6000}  # Measured, with some room.
TOO_FEW = "pool needs at least three streams with data"
ON_BOUNDARY = "the fit is on the boundary: the streams differ no more than chance would make them"
WIDENED = "the streams may all be alike or not, so the intervals also cover a spread one standard error larger"


class Pooled(NamedTuple):
    """The result of either method."""

    prior: dict[str, Any]
    hyperparameters: dict[str, Any]
    on_boundary: bool
    notes: list[str]
    means: Floats  # For each stream, or each label of each stream.
    intervals: Rows  # A row of their lows and a row of their highs.


def pool(arms: Arms, request: messages.Pool) -> dict[str, Any]:
    """The reply to `pool`."""
    spec = common_spec(arms.batches, ["model", "categories"])
    if not spec.model.can_pool:
        raise Refused(f"pool does not take {spec.model.name} streams")
    population = _gather(spec, arms, request.method)
    hierarchy = spec.model.hierarchy(population)
    ends = np.array([1 - request.level, 1 + request.level]) / 2
    if request.method == "full":
        hyperpriors = read_priors(request.hyperprior or {}, ["spread"] if population.labels else ["mean", "spread"])
        if "mean" in hyperpriors and np.isfinite(hyperpriors["mean"][[LOW, HIGH]]).any():
            raise Refused("the hyperprior on the mean cannot have low or high")
        pooled = _full(Surface(hierarchy, hyperpriors), ends)
    elif request.hyperprior is not None:
        raise Refused("hyperprior= goes with method='full'")
    else:
        pooled = _empirical(Surface(hierarchy, None), ends)
    if not np.isfinite(pooled.means).all():
        pooled.notes.append(f"where a mean is null, {INFINITE_MEAN}")

    names, order = arms.ordered(by_name=isinstance(request.pattern, str))

    def by_stream(estimates: Floats) -> Any:
        if not population.labels:
            return pack_numbers(estimates.take(order, axis=0), names)
        labels = Texts.of(population.labels)
        rows = estimates.reshape(names.size, labels.size, *estimates.shape[1:])[order]
        return {stream: pack_numbers(row, labels) for stream, row in zip(names.tolist(), rows, strict=True)}

    return {
        "model": spec.model.name,
        "method": request.method,
        "level": request.level,
        "prior": plain(pooled.prior, "prior", {}),
        "hyperparameters": plain(pooled.hyperparameters, "hyperparameters", {}),
        "on_boundary": pooled.on_boundary,
        "notes": pooled.notes,
        "mean": by_stream(pooled.means),
        "interval": by_stream(pooled.intervals.T),
    }


def _gather(spec: StreamSpec, arms: Arms, method: str) -> Population:
    """All the streams' data in one matrix, in the order of their batches."""
    width = spec.model.statistic.width
    rows = np.concatenate([batch.accumulators_at(arms.at, arms.now)[:, :width] for batch in arms.batches])
    labels = None
    if any(batch.labels.size for batch in arms.batches):
        labels, rows = _weights_by_label(spec, arms, rows, method)
        weights = rows.sum(axis=1)
    else:
        _check_size(arms.size, 1, method)
        weights = rows[:, WEIGHT]
    if (weights > 0).sum() < 3:
        raise Refused(TOO_FEW)
    return Population(rows, labels, [(batch.spec.settings, batch.names.size) for batch in arms.batches])


def _check_size(streams: int, labels: int, method: str) -> None:
    most_estimates, most_labels = MOST_ESTIMATES[method]
    if labels > 1:
        most_estimates = min(most_estimates, MOST_LABELLED_ESTIMATES)
    if streams * labels > most_estimates or labels > most_labels:
        raise OverLimit(
            f"{method} pooling takes at most {most_labels} labels, and {most_estimates} streams times labels"
        )
    claim(streams * labels * _BYTES_PER_ESTIMATE[method])


def _weights_by_label(spec: StreamSpec, arms: Arms, accumulators: Rows, method: str) -> tuple[list[str], Rows]:
    """The union of the streams' labels, and a matrix with a row for each stream and a column for each of those."""
    seen = np.flatnonzero(accumulators[:, COUNT]).astype(np.uint32)
    seen_labels = Texts.chain([batch.labels for batch in arms.batches]).take(seen)
    union = NameIndex()  # It numbers its texts from 1.
    union.add(seen_labels)
    labels = [str(label) for label in spec.settings.categories or sorted(union.texts.tolist()[1:])]
    _check_size(arms.size, len(labels), method)
    if not labels:
        raise Refused(TOO_FEW)
    columns = NameIndex()
    columns.add(Texts.of(labels))

    firsts = np.cumsum([0, *(batch.names.size for batch in arms.batches)])[:-1]
    owners = np.concatenate([batch.owners + first for batch, first in zip(arms.batches, firsts, strict=True)])
    weights = np.zeros((arms.size, len(labels)))
    weights[owners[seen], columns.find(seen_labels) - 1] = accumulators[seen, WEIGHT]
    return labels, weights


def _empirical(surface: Surface, ends: Floats) -> Pooled:
    hierarchy = surface.hierarchy
    fit = fit_empirical(surface)
    location, spread = fit.best.point
    posteriors = hierarchy.posteriors(location, spread)
    intervals = posteriors.quantile_rows(ends)
    notes = [ON_BOUNDARY] if fit.on_boundary else []
    if fit.wider is not None:
        wider = hierarchy.posteriors(*fit.wider.point).quantile_rows(ends)
        intervals = np.array([np.minimum(intervals[0], wider[0]), np.maximum(intervals[1], wider[1])])
        notes.append(WIDENED)
    # A tighter prior would be worth more than all the data behind it.
    prior = hierarchy.prior(location, max(spread, hierarchy.tightest))
    hyperparameters = {"mean": hierarchy.mean(location)[0], "spread": 0.0 if fit.on_boundary else spread}
    return Pooled(prior, hyperparameters, bool(fit.on_boundary), notes, posteriors.expectation(), intervals)


def _full(surface: Surface, ends: Floats) -> Pooled:
    hierarchy = surface.hierarchy
    nodes = fit_full(surface)
    locations = np.array([location for location, _ in nodes.points])
    mean = _average([hierarchy.mean(location)[0] for location in locations], nodes.weights)
    spread = nodes.weights @ np.array([spread for _, spread in nodes.points])
    if hierarchy.averages_priors and not nodes.reaches_zero:
        prior = _average([hierarchy.prior(*point) for point in nodes.points], nodes.weights)
    else:
        prior = hierarchy.prior(nodes.weights @ locations, spread)
        if "mean" in prior:
            prior["mean"] = mean

    # The more estimates there are, the fewer nodes each gets. Quantiles cost far more than means.
    size = np.size(hierarchy.posteriors(*nodes.points[0]).expectation())
    for_means = nodes.thinned(min(20_000_000 // size, 100_000))
    for_quantiles = nodes.thinned(int(np.clip(60_000 // size, 23, 1201)))
    means = np.zeros(size)
    for point, weight in zip(for_means.points, for_means.weights, strict=True):
        means += weight * hierarchy.posteriors(*point).expectation()
    intervals = _mixture_quantiles(hierarchy, for_quantiles, ends)
    return Pooled(prior, {"mean": mean, "spread": spread}, False, [], means, intervals)


def _average(estimates: Sequence[Any], weights: Floats) -> Any:
    """The weighted average of numbers, or of maps key by key."""
    if isinstance(estimates[0], dict):
        return {key: _average([estimate[key] for estimate in estimates], weights) for key in estimates[0]}
    return weights @ np.array(estimates)


def _mixture_quantiles(hierarchy: Hierarchy, nodes: Nodes, ends: Floats) -> Rows:
    """Each stream's quantiles under the mixture of its posteriors at the nodes. They lie among the components'."""
    from scipy.optimize import elementwise  # Slow to import, and needed only here.

    components: list[Any] = [hierarchy.posteriors(*point) for point in nodes.points]
    family = type(components[0])
    # The axes are the distribution's fields, the streams and the nodes.
    fields = np.array([[getattr(each, name) for name in family.__match_args__] for each in components])
    fields = fields.transpose(1, 2, 0)
    quantiles = family(*fields).quantile(ends[:, None, None])

    def excess(x: Floats, stream: Any, p: Floats) -> Any:
        return family(*fields[:, stream]).cdf(x[..., None]) @ nodes.weights - p

    bracket = (quantiles.min(axis=2), quantiles.max(axis=2))
    streams = np.arange(fields.shape[1])
    found = elementwise.find_root(excess, bracket, args=(streams, ends[:, None]), tolerances={"fatol": 1e-6})
    # It fails only where the bracket has no width.
    return np.asarray(np.where(found.success, found.x, quantiles @ nodes.weights))
