"""Estimates of many streams at once, as columns.

A field such as "mle" gives a column for each parameter that any of the streams has, such as "mle.mean". Columns are
arrays of doubles, with NaN where an estimate is undefined, until a vector or a matrix turns one into objects.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol.errors import OverLimit, Refused, brief

from ..budget import claim
from ..distributions.undefined import Undefined
from ..streams.specs import SufficientStatistics
from ..streams.texts import Texts
from .arms import Arms
from .estimates import ESTIMATES, plain
from .packing import pack_numbers, pack_texts

DEFAULT_FIELDS = ("model", "count", "mle", "mean", "interval")
MOST_CELLS = 25_000_000
_FIELDS = ("stream", "model", "count", "weight", *ESTIMATES)

Column = NDArray[Any]


def check_fields(fields: Sequence[str]) -> None:
    for field in fields:
        if field not in _FIELDS and field.partition(".")[0] not in ESTIMATES:
            raise Refused(f"a field is one of {', '.join(_FIELDS)}, or one column such as mle.mean; got {brief(field)}")


def tabulate(arms: Arms, fields: Sequence[str], level: float, by_name: bool) -> dict[str, Any]:
    """The reply to `table`. A cell is nil where an estimate is undefined, or a stream has no such parameter."""
    batches = arms.batches
    claim(sum(4 * int(batch.names.starts[-1]) + 60 * batch.names.size for batch in batches))
    names, order = arms.ordered(by_name)
    table: dict[str, Any] = {"stream": pack_texts(names)}
    if "model" in fields:
        model_names = Texts.of([batch.spec.model.name for batch in batches])
        batch_of = np.repeat(np.arange(len(batches), dtype=np.uint32), [batch.names.size for batch in batches])
        table["model"] = pack_texts(model_names.take(batch_of.take(order)))

    # Columns that were asked for by name come first, and are there even if no stream has them.
    found = estimate_columns(arms, fields, level)
    named = [field for field in fields if field not in table and field not in ESTIMATES]
    for name in dict.fromkeys([*named, *found]):
        column = found[name].take(order, axis=0) if name in found else np.full(order.size, np.nan)
        table[name] = column.tolist() if column.dtype == object else pack_numbers(column, whole=name == "count")
    return table


def estimate_columns(arms: Arms, fields: Sequence[str], level: float) -> dict[str, Column]:
    """The columns, with the streams in the order of their batches."""
    columns: dict[str, Column] = {}
    size = arms.size
    start = 0
    for positions, stats, as_arrays in arms.groups():
        place = slice(start, start + positions.size) if as_arrays else start
        start += positions.size
        for name, estimate in _estimates(stats, fields, level):
            is_interval = name.startswith("interval.")
            if name not in columns:
                columns[name] = _new_column(name, size, is_interval, len(columns))
            if type(estimate) is Undefined:
                continue
            # For many streams, an interval comes as a row of lows and a row of highs.
            cells = np.transpose(estimate) if as_arrays else plain(estimate, name, {})
            if cells is None:
                continue
            if columns[name].dtype == object or not (as_arrays or _is_numeric(cells, is_interval)):
                claim(stats.accumulators.size * 50)
                columns[name] = _as_objects(columns[name])
                cells = _as_objects(cells) if as_arrays else cells
            columns[name][place] = cells
    return columns


def _new_column(name: str, size: int, is_interval: bool, earlier_columns: int) -> Column:
    if (earlier_columns + 1) * size > MOST_CELLS:
        raise OverLimit(f"a table holds at most {MOST_CELLS} cells: ask for fewer streams or fields")
    claim(size * (80 if is_interval else 40))  # The column, its ordered copy, and that packed twice.
    claim(500 + 3 * len(name))  # Its name and its objects, which matter where each label has a column.
    return np.full((size, 2) if is_interval else size, np.nan)


def _estimates(stats: SufficientStatistics, fields: Sequence[str], level: float) -> Iterator[tuple[str, Any]]:
    """Each column's name and estimate, for one group of streams."""
    model = stats.spec.model
    data = stats.data
    needs_posterior = any(field.startswith(("map", "mean", "interval", "posterior")) for field in fields)
    posterior = model.posterior(data) if needs_posterior else None
    for field in fields:
        kind, _, only = field.partition(".")
        if kind == "count":
            yield kind, np.minimum(stats.count, 2.0**62)  # It is sent as a 64-bit integer.
        elif kind == "weight":
            yield kind, stats.weight
        elif kind in ESTIMATES:
            for name, estimate in ESTIMATES[kind](model, data, posterior, level).items():
                if only in ("", name):
                    yield f"{kind}.{name}", estimate


def _is_numeric(cell: Any, is_interval: bool) -> bool:
    return all(type(item) is float for item in (cell if is_interval else [cell]))


def _as_objects(column: Column) -> Column:
    """The column with a Python object in each cell, which is None where that was not finite."""
    if column.dtype == object:
        return column
    objects = np.fromiter(column.tolist(), object, len(column))
    objects[~np.isfinite(column.reshape(len(column), -1)).all(axis=1)] = None
    return objects
