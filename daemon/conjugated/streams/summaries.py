"""Statistics as named numbers, which any program can read or write: a part for each label and window pane.

A *part* is one accumulator as a map, such as `{"count": 2, "weight": 2, "mean": 2.0, "squares": 2.0}`. Its keys are
the statistic's fields, with `label` if the model has labels and `time` if the stream forgets. `parts_of` writes a
stream batch in this form, and `stream_batch_of` reads it back.
"""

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
_Field = tuple[str, tuple[int, ...], bool]  # A key of a part, the shape of its numbers, and whether it is optional.
_LARGEST_NUMBER = 1e300  # Leaves room to add parts up without overflow. NaN fails a comparison with it too.


def parts_of(stream_batch: StreamBatch, now: float) -> Iterator[list[Part]]:
    """The parts of each of the batch's streams, in their order. Accumulators without data are left out."""
    retention = stream_batch.spec.retention
    statistic = stream_batch.spec.model.statistic
    present = stream_batch.current(now)
    accumulators = stream_batch.rows[present]
    series = stream_batch.series[present]
    # Each number becomes an object, and each part a map.
    claim(accumulators.size * 80 + len(accumulators) * 300 + 4 * int(stream_batch.labels.starts[-1]))
    columns: dict[str, list[Any]] = {}
    if stream_batch.spec.model.statistic.by_label:
        columns["label"] = stream_batch.labels.take(series).tolist()
    if retention.forgets:
        columns["time"] = accumulators[:, TIME].tolist()
    for field in statistic.fields:
        numbers = accumulators[:, statistic.columns[field.name]]
        columns[field.name] = numbers.reshape(len(accumulators), *field.shape).tolist()
    parts = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    parts_per_stream = np.bincount(stream_batch.owners[series], minlength=stream_batch.names.size)
    for size in parts_per_stream.tolist():
        yield [next(parts) for _ in range(size)]


def stream_batch_of(spec: StreamSpec, names: Sequence[str], parts_of_each: Sequence[Sequence[Part]]) -> StreamBatch:
    """Refuses parts that could not have come from observations."""
    retention, labelled = spec.retention, spec.model.statistic.by_label
    fields = [(field.name, field.shape, field.optional) for field in spec.model.statistic.fields]
    if retention.forgets:
        fields.append(("time", (), False))
    known = {name for name, _, _ in fields}
    if labelled:
        known.add("label")
    # Series are numbered by their stream and label. Without labels each stream has one, even if it has no parts.
    series_of: dict[tuple[int, str], int] = {} if labelled else {(owner, ""): owner for owner in range(len(names))}
    accumulators: dict[tuple[int, float], list[float]] = {}  # By series and pane.
    for owner, parts in enumerate(parts_of_each):
        try:
            for part in paced(parts, every=256):
                label, numbers = _read_part(part, fields, known)
                series = series_of.setdefault((owner, label), len(series_of))
                pane = retention.pane(numbers[TIME]) if isinstance(retention, Window) else 0
                if (series, pane) in accumulators:
                    raise Refused("repeats another's label and window pane")
                accumulators[series, pane] = numbers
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
        row_of_each_series = np.zeros((owners.size, retention.accumulator_width))
        row_of_each_series[of_rows] = rows
        stream_batch = StreamBatch(spec, Texts.of(names), owners, row_of_each_series, labels)
    check_possible(stream_batch)
    return stream_batch


def _read_part(part: Part, fields: Sequence[_Field], known: set[str]) -> tuple[str, list[float]]:
    """A part's label, which is empty if the model has none, and its accumulator. `known` holds the allowed keys."""
    if not part.keys() <= known:
        raise Refused(f"has {brief(min(part.keys() - known))}, but its keys are {', '.join(sorted(known))}")
    label = part.get("label", "")
    if type(label) is int:
        label = str(label)
    if "label" in known and not is_name(label):
        raise Refused(f"needs a label of {NAME_RULE}")
    return label, [number for field in fields for number in _numbers(part, *field)]


def _numbers(part: Part, name: str, shape: tuple[int, ...], optional: bool) -> list[float]:
    """The numbers of one field of a part. An optional field that is missing is zero."""
    given = part.get(name)
    if not shape and type(given) is float and abs(given) < _LARGEST_NUMBER:  # The usual case, made quick.
        return [given]
    if optional and name not in part:
        return [0.0] * math.prod(shape)
    numbers: list[Any] = given if shape and type(given) is list else [given]
    are_numbers = (type(number) in (int, float) and abs(number) < _LARGEST_NUMBER for number in numbers)
    if len(numbers) != math.prod(shape) or not all(are_numbers):
        expected = f"a list of {shape[0]} numbers" if shape else "a number"
        raise Refused(f"needs {name} as {expected}; got {brief(given)}")
    return numbers
