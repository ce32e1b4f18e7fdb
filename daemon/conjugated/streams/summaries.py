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
from .specs import Kind
from .stream_batches import Parcel
from .texts import Texts

Part = dict[str, Any]


def parts_of(parcel: Parcel, now: float) -> Iterator[list[Part]]:
    """For each of the parcel's streams."""
    memory, statistic = parcel.kind.memory, parcel.kind.model.statistic
    present = parcel.current(now)
    cells, series = parcel.rows[present], parcel.series[present]
    claim(cells.size * 80 + len(cells) * 300)  # Each number becomes an object, and each part a map.
    columns: dict[str, list[Any]] = {}
    if parcel.kind.model.labelled:
        columns["label"] = parcel.labels.take(series).tolist()
    if memory.forgets:
        columns["time"] = cells[:, TIME].tolist()
    for field in statistic.fields:
        columns[field.name] = cells[:, statistic.columns[field.name]].reshape(len(cells), *field.shape).tolist()
    parts = (dict(zip(columns, figures, strict=True)) for figures in zip(*columns.values(), strict=True))
    for size in np.bincount(parcel.owners[series], minlength=parcel.names.size).tolist():
        yield [next(parts) for _ in range(size)]


def parcel_of(kind: Kind, names: Sequence[str], parts_of_each: Sequence[Sequence[Part]]) -> Parcel:
    """Refuses parts that could not have come from observations."""
    memory, labelled = kind.memory, kind.model.labelled
    fields = [(field.name, field.shape, field.optional) for field in kind.model.statistic.fields]
    fields += [("time", (), False)] * memory.forgets
    known = {name for name, _, _ in fields} | ({"label"} if labelled else set())
    series_of: dict[tuple[int, str], int] = {} if labelled else {(owner, ""): owner for owner in range(len(names))}
    cells: dict[tuple[int, float], list[float]] = {}  # By series and pane.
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
                pane = memory.pane(numbers[TIME]) if isinstance(memory, Window) else 0
                if cells.setdefault((series, pane), numbers) is not numbers:
                    raise Refused("repeats another's label and window pane")
        except Refused as error:
            raise Refused(f"a part of the summary for stream {brief(names[owner])} {error}") from None
    owners = np.array([owner for owner, _ in series_of], np.uint32)
    labels = Texts.of([label for _, label in series_of if labelled])
    of_rows = np.array([series for series, _ in cells], np.uint32)
    rows = np.array(list(cells.values()), float).reshape(-1, memory.cell_width)
    if memory.has_panes:
        order = np.argsort(of_rows, kind="stable")
        parcel = Parcel(kind, Texts.of(names), owners, rows[order], labels, of_rows[order])
    else:
        parcel = Parcel(kind, Texts.of(names), owners, np.zeros((owners.size, memory.cell_width)), labels)
        parcel.rows[of_rows] = rows
    check_possible(parcel)
    return parcel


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
