"""Statistics as named numbers, which any program can read or write: a part for each label and window pane."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.limits import NAME_RULE, is_name

from ..budget import claim
from ..pacing import paced
from .packed import check_possible
from .retention import TIME, Window
from .specs import StreamSpec
from .stream_batches import StreamBatch
from .texts import Texts

Part = dict[str, Any]


def parts_of(stream_batch: StreamBatch, now: float) -> Iterator[list[Part]]:
    """For each of the stream batch's streams."""
    retention, statistic = stream_batch.spec.retention, stream_batch.spec.model.statistic
    present = stream_batch.current(now)
    accumulators, series = stream_batch.rows[present], stream_batch.series[present]
    claim(accumulators.size * 80 + len(accumulators) * 300)  # Each number becomes an object, and each part a map.
    columns: dict[str, list[Any]] = {}
    if stream_batch.spec.model.statistic.by_label:
        columns["label"] = stream_batch.labels.take(series).tolist()
    if retention.forgets:
        columns["time"] = accumulators[:, TIME].tolist()
    for field in statistic.fields:
        columns[field.name] = (
            accumulators[:, statistic.columns[field.name]].reshape(len(accumulators), *field.shape).tolist()
        )
    parts = (dict(zip(columns, estimates, strict=True)) for estimates in zip(*columns.values(), strict=True))
    for size in np.bincount(stream_batch.owners[series], minlength=stream_batch.names.size).tolist():
        yield [next(parts) for _ in range(size)]


def stream_batch_of(spec: StreamSpec, names: Sequence[str], parts_of_each: Sequence[Sequence[Part]]) -> StreamBatch:
    """Refuses parts that could not have come from observations."""
    retention, labelled = spec.retention, spec.model.statistic.by_label
    fields = [(field.name, field.shape, field.optional) for field in spec.model.statistic.fields]
    fields += [("time", (), False)] * retention.forgets
    known = {name for name, _, _ in fields} | ({"label"} if labelled else set())
    series_of: dict[tuple[int, str], int] = {} if labelled else {(owner, ""): owner for owner in range(len(names))}
    accumulators: dict[tuple[int, float], list[float]] = {}  # By series and pane.
    for owner, parts in enumerate(parts_of_each):
        try:
            for part in paced(parts, every=256):
                if not part.keys() <= known:
                    raise Refused(f"has {brief(min(part.keys() - known))}, but its keys are {', '.join(sorted(known))}")
                label = part.get("label", "")
                label = str(label) if type(label) is int else label
                if labelled and not is_name(label):
                    raise Refused(f"needs a label of {NAME_RULE}")
                numbers = [number for field in fields for number in _numbers(part, *field)]
                series = series_of.setdefault((owner, label), len(series_of))
                pane = retention.pane(numbers[TIME]) if isinstance(retention, Window) else 0
                if accumulators.setdefault((series, pane), numbers) is not numbers:
                    raise Refused("repeats another's label and window pane")
        except Refused as error:
            raise Refused(f"a part of the summary for stream {brief(names[owner])} {error}") from None
    owners = np.array([owner for owner, _ in series_of], np.uint32)
    labels = Texts.of([label for _, label in series_of if labelled])
    of_rows = np.array([series for series, _ in accumulators], np.uint32)
    rows = np.array(list(accumulators.values()), float).reshape(-1, retention.accumulator_width)
    if retention.has_panes:
        order = np.argsort(of_rows, kind="stable")
        stream_batch = StreamBatch(spec, Texts.of(names), owners, rows[order], labels, of_rows[order])
    else:
        stream_batch = StreamBatch(
            spec, Texts.of(names), owners, np.zeros((owners.size, retention.accumulator_width)), labels
        )
        stream_batch.rows[of_rows] = rows
    check_possible(stream_batch)
    return stream_batch


def _numbers(part: Part, name: str, shape: tuple[int, ...], optional: bool) -> list[float]:
    given = part.get(name)
    if not shape and type(given) is float and abs(given) < 1e300:
        return [given]
    if optional and name not in part:
        return [0.0] * math.prod(shape)
    numbers: list[Any] = given if shape and type(given) is list else [given]
    if len(numbers) != math.prod(shape) or not all(type(x) in (int, float) and abs(x) < 1e300 for x in numbers):
        raise Refused(f"needs {name} as {f'a list of {shape[0]} numbers' if shape else 'a number'}; got {brief(given)}")
    return numbers
