"""Turning what producers send as labels (text, integers, maps of counts) into codes for text.

A batch usually repeats a few labels many times, so Python checks only each distinct item, and NumPy does the rest.
"""

from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol.errors import brief
from conjugated_client.protocol.limits import NAME_RULE, is_name

from ..compiled.codes import compress
from ..compiled.kernels import ABSENT, Codes
from ..pacing import paced
from .columns import BOOLEAN, FLOAT, INTEGER, OBJECT, Encoded, Observations


def encode_labels(observations: Observations, allowed: set[str] | None, wrong_value: str) -> Encoded:
    """Refuses what is no label, or not among `allowed`. A map of counts becomes a row for each label."""
    value_types = observations.value_types
    values = observations.values
    observations.refuse(values.ndim == 2 or (value_types == FLOAT) | (value_types == BOOLEAN), wrong_value)
    if values.ndim == 2 or (np.isscalar(value_types) and value_types in (FLOAT, BOOLEAN)):
        return Encoded(np.zeros(len(observations), np.uint32), labels=[""])
    items, codes = _distinct_items(observations)

    outside = f"takes only its categories, {brief(sorted(allowed or ()))}"
    faults: dict[str, list[int]] = {}
    for position, item in paced(enumerate(items)):
        if reason := _fault(item, allowed, wrong_value, outside):
            faults.setdefault(reason, []).append(position)
    for reason, positions in faults.items():
        observations.refuse(np.isin(codes, positions), reason)
        for position in positions:
            items[position] = ""  # Any label will do for a refused observation.

    if not any(type(item) is dict for item in items):
        return Encoded(codes, ABSENT, list(map(str, paced(items))))
    return _expanded([item if type(item) is dict else {item: 1} for item in paced(items)], codes)


def _fault(item: Any, allowed: set[str] | None, wrong_value: str, outside: str) -> str | None:
    """Why a label or a map of counts is refused, if it is."""
    counts = {item: 1} if type(item) in (str, int) else item
    if type(counts) is not dict or not counts:
        return wrong_value
    each: Any = paced if len(counts) > 1000 else iter  # Pacing a small map would cost more than checking it.
    if not all(type(key) in (str, int) and _is_count(count) for key, count in each(counts.items())):
        return wrong_value
    if not all(type(key) is int or is_name(key) for key in each(counts)):
        return f"takes labels of {NAME_RULE}"
    if allowed is not None and not all(str(key) in allowed for key in counts):
        return outside
    return None


def _expanded(maps: list[dict[Any, Any]], codes: Codes) -> Encoded:
    """A row for each label of each observation, of which number i has the counts `maps[codes[i]]`."""
    labels: dict[str, int] = {}
    label_codes = np.array([labels.setdefault(str(key), len(labels)) for key in paced(chain(*maps))], np.uint32)
    counts = np.array([count for each in paced(maps) for count in each.values()], float)
    lengths = np.array(list(map(len, maps)))
    rows_for_each = lengths.take(codes)
    sources = np.repeat(np.arange(codes.size), rows_for_each)
    # Where each row's label stands among the maps laid end to end: its map's start, plus its place in that map.
    shifts = (np.cumsum(lengths) - lengths).take(codes) - (np.cumsum(rows_for_each) - rows_for_each)
    places = np.arange(sources.size) + shifts.take(sources)
    return Encoded(label_codes.take(places), counts.take(places), list(labels), sources)


def _is_count(number: Any) -> bool:
    return type(number) in (int, float) and 0 <= number <= 2**53 and number == int(number)


def _distinct_items(observations: Observations) -> tuple[list[Any], Codes]:
    """The distinct integers and objects among the values, and each observation's position among them."""
    value_types = observations.value_types
    values = observations.values
    objects = observations.objects
    if np.isscalar(value_types):
        integers, codes = _distinct_integers(values)
        items = [objects[index] for index in integers] if value_types == OBJECT else integers
        return items, codes
    # Even keys are integers and odd keys are objects. Floats and booleans, already refused, count as 0.
    is_object = value_types == OBJECT
    keys = 2 * np.where((value_types == INTEGER) | is_object, values, 0).astype(np.int64) + is_object
    distinct, codes = _distinct_integers(keys)
    return [objects[key // 2] if key % 2 else key // 2 for key in paced(distinct)], codes


def _distinct_integers(values: NDArray[Any]) -> tuple[list[int], Codes]:
    """As `numpy.unique` with its inverse, but without sorting where the integers lie close together."""
    low, high = int(values.min()), int(values.max())
    if high - low > 4 * values.size + 1024:
        distinct, inverse = np.unique(values, return_inverse=True)
        return distinct.tolist(), inverse.astype(np.uint32)
    offsets = np.subtract(values, low, dtype=np.int64) if low else values
    used, codes = compress(offsets.astype(np.uint32), high - low + 1)
    return (used.astype(np.int64) + low).tolist(), codes
