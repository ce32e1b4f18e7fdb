"""Estimates of many streams at once, as columns."""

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


def check_fields(fields: Sequence[str]) -> None:
    for field in fields:
        if field not in _FIELDS and field.partition(".")[0] not in ESTIMATES:
            raise Refused(f"a field is one of {', '.join(_FIELDS)}, or one column such as mle.mean; got {brief(field)}")


def estimate_columns(arms: Arms, fields: Sequence[str], level: float) -> dict[str, NDArray[Any]]:
    """In the order of the stream batches, with NaN where an estimate is undefined. Vectors make a column of objects."""
    columns: dict[str, NDArray[Any]] = {}
    size, start = arms.size, 0
    for stream_batch, positions in arms.stream_batches:
        many = stream_batch.spec.model.vectorised
        for stats in (
            [SufficientStatistics(stream_batch.spec, stream_batch.accumulators_at(arms.at, arms.now))]
            if many
            else stream_batch.per_stream(arms.at, arms.now)
        ):
            place = slice(start, start + positions.size) if many else start
            start += positions.size if many else 1
            for name, estimate in _estimates(stats, fields, level):
                shape = (2,) if name.startswith("interval.") else ()
                if name not in columns:
                    if (len(columns) + 1) * size > MOST_CELLS:
                        raise OverLimit(f"a table holds at most {MOST_CELLS} cells: ask for fewer streams or fields")
                    claim(size * (80 if shape else 40))  # The column, its ordered copy, and that packed twice.
                    columns[name] = np.full((size, *shape), np.nan)
                estimate = estimate if many else plain(estimate, name, {})
                if estimate is None or type(estimate) is Undefined:
                    continue
                if columns[name].dtype != object and (many or _is_numeric(estimate, shape)):
                    columns[name][place] = np.transpose(estimate) if many else estimate
                else:
                    claim(stats.accumulators.size * 50)
                    columns[name] = _as_objects(columns[name])
                    columns[name][place] = _as_objects(np.transpose(estimate)) if many else estimate
    return columns


def tabulate(arms: Arms, fields: Sequence[str], level: float, by_name: bool) -> dict[str, Any]:
    """A column is nil wherever an estimate is undefined, or a stream has no such parameter."""
    claim(
        sum(
            4 * int(stream_batch.names.starts[-1]) + 60 * stream_batch.names.size
            for stream_batch, _ in arms.stream_batches
        )
    )
    names, order = arms.ordered(by_name)
    table: dict[str, Any] = {"stream": pack_texts(names)}
    if "model" in fields:
        models = Texts.of([stream_batch.spec.model.name for stream_batch, _ in arms.stream_batches])
        stream_batch_of = np.repeat(
            np.arange(models.size, dtype=np.uint32), [places.size for _, places in arms.stream_batches]
        )
        table["model"] = pack_texts(models.take(stream_batch_of.take(order)))
    table |= dict.fromkeys([field for field in fields if field not in (*table, *ESTIMATES)])
    columns = estimate_columns(arms, fields, level)
    columns |= {field: np.full(order.size, np.nan) for field in table if table[field] is None and field not in columns}
    for name, column in columns.items():
        column = column.take(order, axis=0)
        table[name] = column.tolist() if column.dtype == object else pack_numbers(column, whole=name == "count")
    return table


def _estimates(stats: SufficientStatistics, fields: Sequence[str], level: float) -> Iterator[tuple[str, Any]]:
    model, data = stats.spec.model, stats.data
    needs_posterior = any(field.startswith(("map", "mean", "interval", "posterior")) for field in fields)
    posterior = model.posterior(data) if needs_posterior else None
    for field in fields:
        group, _, only = field.partition(".")
        if group in ESTIMATES:
            estimates = ESTIMATES[group](model, data, posterior, level)
            yield from ((f"{group}.{name}", estimate) for name, estimate in estimates.items() if only in ("", name))
        elif group in ("count", "weight"):
            yield group, np.minimum(stats.count, 2.0**62) if group == "count" else stats.weight


def _is_numeric(estimate: Any, shape: tuple[int, ...]) -> bool:
    return all(type(item) is float for item in (estimate if shape else [estimate]))


def _as_objects(column: NDArray[Any]) -> NDArray[Any]:
    if column.dtype == object:
        return column
    objects = np.fromiter(column.tolist(), object, len(column))
    objects[~np.isfinite(column.reshape(len(column), -1)).all(axis=1)] = None
    return objects
