"""From what callers pass (lists, NumPy, pandas) to columns that go on the wire."""

import struct
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from .buffers import copy_of
from .protocol.encoding import encode, seconds
from .protocol.errors import Refused, brief

# Values of these types can wait in a buffer as they are.
SCALARS = frozenset({float, int, bool, str, np.float64})
_TAGGED_FLOAT = np.dtype([("tag", "u1"), ("value", ">f8")])


def frozen(value: Any) -> Any:
    """A copy of a value in plain types. Raises TypeError for what no model could take."""
    if type(value) in SCALARS or value is None:
        return value
    value = seconds(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):
        return {frozen(key): frozen(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [frozen(item) for item in value]
    if isinstance(value, Real | Decimal):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(f"takes no value of type {type(value).__name__}")


def _frozen_or_none(value: Any) -> Any:
    try:
        return frozen(value)
    except (TypeError, ValueError):
        return None  # Such as pandas' missing value. The daemon refuses it, and only it.


def is_column(given: Any) -> bool:
    return hasattr(given, "__iter__") and not isinstance(given, str | bytes) and getattr(given, "ndim", 1) > 0


def as_column(given: Any, what: str) -> Any:
    """A list, or a numeric array, which may still be the caller's own."""
    if type(given) is list:
        return given
    if not is_column(given) or isinstance(given, Mapping):
        raise Refused(f"{what} must be a list, an array or a pandas column; got {brief(given)}")
    if not hasattr(given, "__array__"):
        return list(given)
    if isinstance(given, np.ndarray) and hasattr(given, "mask"):
        return given.tolist()  # Masked items become None.
    is_time = getattr(getattr(given, "dtype", None), "kind", "") == "M"
    array = seconds(np.asarray(given, "datetime64[us]" if is_time else None))
    if array.ndim > 2 or 0 in array.shape[1:]:
        raise Refused(f"{what} must have one dimension, or two for vectors; got shape {array.shape}")
    return array if array.dtype.kind in "fiub" and array.dtype != np.uint64 else array.tolist()


def categories(given: Any) -> tuple[list[Any], Any] | None:
    """The labels and codes of a pandas categorical; a missing item gets the label None."""
    given = getattr(given, "cat", given)
    if not hasattr(given, "categories"):
        return None
    labels = [*given.categories.tolist(), None]
    return labels, np.asarray(given.codes).astype(np.int64) % len(labels)


def owned(array: Any) -> Any:
    """A little-endian copy, in a type that the protocol has."""
    odd_float = array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8)
    return copy_of(array, "<f8" if odd_float else array.dtype.newbyteorder("<"))


def as_floats(values: list[Any]) -> Any:
    """The values as an array if all are floats, else None.

    msgpack writes a float as a tag and eight bytes, five times faster than Python can look at its type.
    """
    if not values or type(values[0]) is not float:
        return None
    try:
        encoded = encode(values)
    except Refused:
        return None
    header = 1 if len(values) < 16 else 3 if len(values) < 1 << 16 else 5
    if len(encoded) != header + 9 * len(values):
        return None
    items = np.frombuffer(encoded, _TAGGED_FLOAT, offset=header)
    return items["value"].astype("<f8") if (items["tag"] == 0xCB).all() else None


def typed(values: list[Any]) -> tuple[Any, list[Any] | None]:
    """An array if the values are of one type, with labels if that is text; else a plain list."""
    if (floats := as_floats(values)) is not None:
        return floats, None
    types = set(map(type, values))
    if not types <= SCALARS:
        values = list(map(_frozen_or_none, values))
        types = set(map(type, values))
    if types <= {float, np.float64}:
        return np.frombuffer(struct.pack(f"<{len(values)}d", *values), "<f8"), None
    if types == {bool}:
        return np.frombuffer(bytes(values), bool), None
    if types == {str}:
        codes = {label: code for code, label in enumerate(dict.fromkeys(values))}
        return np.fromiter(map(codes.__getitem__, values), "<u4", len(values)), list(codes)
    if int in types:
        try:
            if types == {int}:
                return np.frombuffer(struct.pack(f"<{len(values)}q", *values), "<i8"), None
        except struct.error:
            pass
        # msgpack has no longer integers.
        values = [_long(x) if type(x) is int and not -(2**63) <= x < 2**64 else x for x in values]
    return values, None


def _long(integer: int) -> float:
    return float(integer) if integer.bit_length() < 1000 else np.inf
