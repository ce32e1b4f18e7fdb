"""Estimates of many streams at once, as columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol.errors import OverLimit, Refused, brief

from ..budget import claim
from ..distributions.undefined import Undefined
from ..streams.specs import Sample
from ..streams.texts import Texts
from .arms import Arms
from .estimates import FIGURES, plain
from .packing import pack_numbers, pack_texts

DEFAULT_FIELDS = ("model", "count", "mle", "mean", "interval")
MOST_CELLS = 25_000_000
_FIELDS = ("stream", "model", "count", "weight", *FIGURES)


def check_fields(fields: Sequence[str]) -> None:
    for field in fields:
        if field not in _FIELDS and field.partition(".")[0] not in FIGURES:
            raise Refused(f"a field is one of {', '.join(_FIELDS)}, or one column such as mle.mean; got {brief(field)}")


def figure_columns(arms: Arms, fields: Sequence[str], level: float) -> dict[str, NDArray[Any]]:
    """In the order of the parcels, with NaN where a figure is undefined. Vectors make a column of objects."""
    columns: dict[str, NDArray[Any]] = {}
    size, start = arms.size, 0
    for parcel, positions in arms.parcels:
        many = parcel.kind.model.vectorised
        for sample in (
            [Sample(parcel.kind, parcel.cells_at(arms.at, arms.now))] if many else parcel.samples(arms.at, arms.now)
        ):
            place = slice(start, start + positions.size) if many else start
            start += positions.size if many else 1
            for name, figure in _figures(sample, fields, level):
                shape = (2,) if name.startswith("interval.") else ()
                if name not in columns:
                    if (len(columns) + 1) * size > MOST_CELLS:
                        raise OverLimit(f"a table holds at most {MOST_CELLS} cells: ask for fewer streams or fields")
                    claim(size * (80 if shape else 40))  # The column, its ordered copy, and that packed twice.
                    columns[name] = np.full((size, *shape), np.nan)
                figure = figure if many else plain(figure, name, {})
                if figure is None or type(figure) is Undefined:
                    continue
                if columns[name].dtype != object and (many or _is_numeric(figure, shape)):
                    columns[name][place] = np.transpose(figure) if many else figure
                else:
                    claim(sample.cells.size * 50)
                    columns[name] = _as_objects(columns[name])
                    columns[name][place] = _as_objects(np.transpose(figure)) if many else figure
    return columns


def tabulate(arms: Arms, fields: Sequence[str], level: float, by_name: bool) -> dict[str, Any]:
    """A column is nil wherever a figure is undefined, or a stream has no such parameter."""
    claim(sum(4 * int(parcel.names.starts[-1]) + 60 * parcel.names.size for parcel, _ in arms.parcels))
    names, order = arms.ordered(by_name)
    table: dict[str, Any] = {"stream": pack_texts(names)}
    if "model" in fields:
        models = Texts.of([parcel.kind.model.name for parcel, _ in arms.parcels])
        parcel_of = np.repeat(np.arange(models.size, dtype=np.uint32), [places.size for _, places in arms.parcels])
        table["model"] = pack_texts(models.take(parcel_of.take(order)))
    table |= dict.fromkeys([field for field in fields if field not in (*table, *FIGURES)])
    columns = figure_columns(arms, fields, level)
    columns |= {field: np.full(order.size, np.nan) for field in table if table[field] is None and field not in columns}
    for name, column in columns.items():
        column = column.take(order, axis=0)
        table[name] = column.tolist() if column.dtype == object else pack_numbers(column, whole=name == "count")
    return table


def _figures(sample: Sample, fields: Sequence[str], level: float) -> Iterator[tuple[str, Any]]:
    model, data = sample.kind.model, sample.data
    needs_posterior = any(field.startswith(("map", "mean", "interval", "posterior")) for field in fields)
    posterior = model.posterior(data) if needs_posterior else None
    for field in fields:
        group, _, only = field.partition(".")
        if group in FIGURES:
            figures = FIGURES[group](model, data, posterior, level)
            yield from ((f"{group}.{name}", figure) for name, figure in figures.items() if only in ("", name))
        elif group in ("count", "weight"):
            yield group, np.minimum(sample.count, 2.0**62) if group == "count" else sample.weight


def _is_numeric(figure: Any, shape: tuple[int, ...]) -> bool:
    return all(type(item) is float for item in (figure if shape else [figure]))


def _as_objects(column: NDArray[Any]) -> NDArray[Any]:
    if column.dtype == object:
        return column
    objects = np.fromiter(column.tolist(), object, len(column))
    objects[~np.isfinite(column.reshape(len(column), -1)).all(axis=1)] = None
    return objects
