"""From what callers pass (lists, NumPy, pandas) to columns that go on the wire.

pandas is recognised by its attributes, so that it need not be imported.
"""

import contextlib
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

# MessagePack writes a float as a tag and eight big-endian bytes.
_FLOAT_TAG = 0xCB
_TAGGED_FLOAT = np.dtype([("tag", "u1"), ("value", ">f8")])


def frozen(value: Any) -> Any:
    """Copy a value into plain types, so that the caller may change it. Raise TypeError if no model could take it."""
    if type(value) in SCALARS or value is None:
        return value
    value = seconds(value)
    if isinstance(value, str):
        return str.__str__(value)  # For an enum of text, `str` would give the member's name.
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
    """Return whether an argument has an item for each observation, and is not one value for all."""
    return hasattr(given, "__iter__") and not isinstance(given, str | bytes) and getattr(given, "ndim", 1) > 0


def is_numeric(array: Any) -> bool:
    """Return whether an array holds floats, integers or booleans."""
    return array.dtype.kind in "fiub"


def as_column(given: Any, what: str) -> Any:
    """Return a list or a numeric array, which may still be the caller's own. `what` names the argument in errors."""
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
    if is_numeric(array) and array.dtype != np.uint64:  # The protocol has no arrays of that type.
        return array
    return array.tolist()


def categories(given: Any) -> tuple[list[Any], Any] | None:
    """Return the labels and codes of a pandas categorical, or None for any other column."""
    given = getattr(given, "cat", given)
    if not hasattr(given, "categories"):
        return None
    # A missing item has the code -1, which wraps around to the label None.
    labels = [*given.categories.tolist(), None]
    return labels, np.asarray(given.codes).astype(np.int64) % len(labels)


def wire_copy(array: Any) -> Any:
    """Return a little-endian copy of an array, in a type that the protocol has."""
    if array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8):
        return copy_of(array, "<f8")
    return copy_of(array, array.dtype.newbyteorder("<"))


def as_floats(values: list[Any]) -> Any:
    """Return the values as an array if all are floats, and otherwise None.

    This encodes the list as MessagePack, which is five times faster than looking at each value's type in Python. If
    all are floats, the encoding is a header and then records of one size, which NumPy checks and reads in one pass.
    """
    if not values or type(values[0]) is not float:
        return None
    try:
        encoded = encode(values)
    except Refused:
        return None
    header_bytes = _list_header_bytes(len(values))
    if len(encoded) != header_bytes + _TAGGED_FLOAT.itemsize * len(values):
        return None
    records = np.frombuffer(encoded, _TAGGED_FLOAT, offset=header_bytes)
    if not (records["tag"] == _FLOAT_TAG).all():
        return None
    return records["value"].astype("<f8")


def _list_header_bytes(length: int) -> int:
    """Return the size of MessagePack's header for a list: a fixarray, an array 16 or an array 32."""
    if length < 16:
        return 1
    if length < 1 << 16:
        return 3
    return 5


def pack_values(values: list[Any]) -> tuple[Any, list[Any] | None]:
    """Return a list's most compact form, and its labels if it has any.

    Values of one type become an array. Text becomes an array of codes, which point into the labels. Values of
    mixed types stay a list.
    """
    floats = as_floats(values)
    if floats is not None:
        return floats, None
    types = set(map(type, values))
    if not types <= SCALARS:
        values = list(map(_frozen_or_none, values))
        types = set(map(type, values))

    # `struct.pack` and `bytes` read a list faster than `np.array` does.
    if types <= {float, np.float64}:
        return np.frombuffer(struct.pack(f"<{len(values)}d", *values), "<f8"), None
    if types == {bool}:
        return np.frombuffer(bytes(values), bool), None
    if types == {str}:
        codes = {label: code for code, label in enumerate(dict.fromkeys(values))}
        return np.fromiter(map(codes.__getitem__, values), "<u4", len(values)), list(codes)
    if types == {int}:
        with contextlib.suppress(struct.error):  # An integer is too long for 64 bits.
            return np.frombuffer(struct.pack(f"<{len(values)}q", *values), "<i8"), None
    if int in types:  # MessagePack has no integers beyond this range.
        values = [_as_float(x) if type(x) is int and not -(2**63) <= x < 2**64 else x for x in values]
    return values, None


def _as_float(integer: int) -> float:
    """Convert a long integer. One that could overflow becomes infinite, which the daemon refuses."""
    return float(integer) if integer.bit_length() < 1000 else np.inf
