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
from ...streams.merging import common_kind
from ...streams.names import NameIndex
from ...streams.specs import Kind, Sample
from ...streams.texts import Texts
from ..arms import Arms
from ..estimates import plain
from ..packing import pack_numbers
from ..priors import HIGH, LOW, read_priors
from .fitting import Nodes, Surface, fit_empirical, fit_full
from .hierarchies import Hierarchy, KnownVariances, Rates, Shares, UnknownVariances
from .smooth import quantiles

# Streams times labels, and labels.
MOST_FIGURES = {"empirical": (10_000_000, 256), "full": (10_000, 20)}
MOST_LABELLED_FIGURES = 1_000_000
_BYTES_FOR_A_FIGURE = {"empirical": 250, "full": 6000}  # Measured, with some room.
ON_BOUNDARY = "the fit is on the boundary: the streams differ no more than chance would make them"
WIDENED = "the streams may all be alike or not, so the intervals also cover a spread one standard error larger"


def pool(arms: Arms, request: messages.Pool) -> dict[str, Any]:
    kind = common_kind([parcel for parcel, _ in arms.parcels], ["model", "categories"])
    hierarchy, labels = _hierarchy(kind, arms, request.method)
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
    figures: dict[str, Any] = {"mean": means, "interval": intervals.T}
    for name, figure in figures.items():
        if labels:
            keys, rows = Texts.of(labels), figure.reshape(names.size, len(labels), *figure.shape[1:])[order]
            figures[name] = {stream: pack_numbers(row, keys) for stream, row in zip(names.tolist(), rows, strict=True)}
        else:
            figures[name] = pack_numbers(figure.take(order, axis=0), names)
    fitted |= {key: plain(fitted[key], key, {}) for key in ("prior", "hyperparameters")}
    return {"model": kind.model.name, "method": request.method, "level": request.level, **fitted, **figures}


def _hierarchy(kind: Kind, arms: Arms, method: str) -> tuple[Hierarchy, list[str] | None]:
    if not (kind.model.vectorised or kind.model.labelled):
        raise Refused(f"pool does not take {kind.model.name} streams")
    cells = np.concatenate(
        [parcel.cells_at(arms.at, arms.now)[:, : kind.model.statistic.width] for parcel, _ in arms.parcels]
    )
    labels = None
    if kind.model.labelled:
        labels, cells = _count_matrix(kind, arms, cells, method)
    else:
        _check_size(arms.size, 1, method)
    if ((cells.sum(axis=1) if labels else cells[:, WEIGHT]) > 0).sum() < 3:
        raise Refused("pool needs at least three streams with data")
    data = None if labels else Sample(kind, cells).data
    if data is None or isinstance(data, Outcomes):
        return Shares(cells if data is None else np.array(data).T, labels), labels
    if isinstance(data, Events):
        return Rates(data), None
    assert isinstance(data, Moments)
    if isinstance(kind.model, NormalKnownVariance):
        variances = [np.full(parcel.names.size, parcel.kind.settings.variance) for parcel, _ in arms.parcels]
        return KnownVariances(data, np.concatenate(variances)), None
    return UnknownVariances(data), None


def _check_size(streams: int, labels: int, method: str) -> None:
    figures, most_labels = MOST_FIGURES[method]
    figures = min(figures, MOST_LABELLED_FIGURES) if labels > 1 else figures
    if streams * labels > figures or labels > most_labels:
        raise OverLimit(f"{method} pooling takes at most {most_labels} labels, and {figures} streams times labels")
    claim(streams * labels * _BYTES_FOR_A_FIGURE[method])


def _count_matrix(kind: Kind, arms: Arms, cells: Floats, method: str) -> tuple[list[str], Floats]:
    """A row for each stream, and a column for each label in their union."""
    index, seen = NameIndex(), np.flatnonzero(cells[:, COUNT]).astype(np.uint32)
    labels, union = Texts.chain([parcel.labels for parcel, _ in arms.parcels]).take(seen), NameIndex()
    union.add(labels)
    index.add(Texts.of([str(label) for label in kind.settings.categories or sorted(union.texts.tolist()[1:])]))
    columns = index.find(labels)
    _check_size(arms.size, index.end - 1, method)
    firsts = np.cumsum([0, *(parcel.names.size for parcel, _ in arms.parcels)])
    owners = np.concatenate([parcel.owners + first for (parcel, _), first in zip(arms.parcels, firsts, strict=False)])
    counts = np.zeros((arms.size, index.end - 1))
    counts[owners[seen], columns - 1] = cells[seen, WEIGHT]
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


def _average(figures: Sequence[Any], weights: Floats) -> Any:
    if isinstance(figures[0], dict):
        return {key: _average([figure[key] for figure in figures], weights) for key in figures[0]}
    return weights @ np.array(figures)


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

    def excess(x: Floats, figure: Any, p: Floats) -> Any:
        return family(*fields[:, figure]).below(x[..., None]) @ nodes.weights - p

    bracket, arguments = (within.min(axis=2), within.max(axis=2)), (np.arange(fields.shape[1]), ends[:, None])
    found = elementwise.find_root(excess, bracket, args=arguments, tolerances={"fatol": 1e-6})
    # It fails only where the bracket has no width.
    return np.asarray(np.where(found.success, found.x, within @ nodes.weights))
