"""Estimates of many streams at once, as columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conjugated_client.errors import OverLimit, Refused, brief

from ..models.figures import Undefined
from ..streams.kinds import Sample
from ..streams.parcels import Parcel
from .estimates import FIGURES, plain

DEFAULT_FIELDS = ("model", "count", "mle", "mean", "interval")
MOST_CELLS = 25_000_000
_FIELDS = ("stream", "model", "count", "weight", *FIGURES)


def check_fields(fields: Sequence[str]) -> None:
    for field in fields:
        if field not in _FIELDS and field.partition(".")[0] not in FIGURES:
            raise Refused(f"a field is one of {', '.join(_FIELDS)}, or one column such as mle.mean; got {brief(field)}")


def tabulate(
    parcels: Sequence[tuple[Parcel, NDArray[np.intp]]],
    fields: Sequence[str],
    level: float,
    at: float | None,
    now: float,
    by_name: bool,
) -> dict[str, list[Any]]:
    """A column is None wherever a figure is undefined, or a stream has no such parameter."""
    size = sum(positions.size for _, positions in parcels)
    names = np.empty(size, object)
    for parcel, positions in parcels:
        names[positions] = parcel.names.tolist()
    columns: dict[str, NDArray[Any]] = {"stream": names}
    columns |= {field: np.empty(size, object) for field in fields if field not in ("stream", *FIGURES)}
    for parcel, positions in parcels:
        many = parcel.kind.model.vectorised and positions.size > 1
        samples = [Sample(parcel.kind, parcel.cells_at(at, now))] if many else parcel.samples(at, now)
        for sample, place in zip(samples, [positions] if many else positions.tolist(), strict=True):
            for name, figure in _figures(sample, fields, level):
                if name not in columns:
                    if (len(columns) + 1) * size > MOST_CELLS:
                        raise OverLimit(f"a table holds at most {MOST_CELLS} cells: ask for fewer streams or fields")
                    columns[name] = np.empty(size, object)
                if many or isinstance(figure, str | np.integer):
                    columns[name][place] = _column(figure) if many else np.asarray(figure).item()
                else:
                    columns[name][place] = plain(figure, name, {})
    order = np.array(sorted(range(size), key=names.tolist().__getitem__), np.intp) if by_name else slice(None)
    return {name: column[order].tolist() for name, column in columns.items()}


def _figures(sample: Sample, fields: Sequence[str], level: float) -> Iterator[tuple[str, Any]]:
    model, data = sample.kind.model, sample.data
    needs_posterior = any(field.startswith(("map", "mean", "interval", "posterior")) for field in fields)
    posterior = model.posterior(data) if needs_posterior else None
    for field in fields:
        group, _, only = field.partition(".")
        if group in FIGURES:
            figures = FIGURES[group](model, data, posterior, level)
            yield from ((f"{group}.{name}", figure) for name, figure in figures.items() if only in ("", name))
        elif group == "count":
            yield group, np.minimum(sample.count, 2.0**62).astype(np.int64)
        elif group != "stream":
            yield group, model.name if group == "model" else sample.weight


def _column(figure: Any) -> Any:
    """Many streams' figures as Python objects; an interval comes as its two ends."""
    if isinstance(figure, str | Undefined):
        return None if isinstance(figure, Undefined) else figure
    column = figure.astype(object) if figure.ndim == 1 else np.fromiter(figure.T.tolist(), object, figure.shape[1])
    column[~np.isfinite(np.atleast_2d(figure)).all(axis=0)] = None
    return column
