"""Cutting observations into batches that the daemon takes quickly.

Observations come in two ways. Single `observe` calls leave pairs in the inbox, which `from_pending` gathers.
`observe_many` passes columns, which `from_arguments` checks. Both make `Columns`, which are cut to size and encoded
as entries for the outbox.
"""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .buffers import copy_of
from .columns import SCALARS, as_column, as_floats, categories, is_column, is_numeric, pack_values, wire_copy
from .jobs import Job
from .native import clock
from .outbox import Entry
from .protocol.encoding import Joined, join, seconds
from .protocol.errors import Refused, refusal
from .protocol.messages import ObserveMany

# A daemon answers queries between batches, so each is a millisecond or two of its work.
ARRAY_VALUES = 1 << 19  # The most numbers in a batch of arrays.
NAMES = 1 << 14  # The most observations in a batch that has a name or a Python object for each.
FEW = 500  # Up to so many values of one `observe_many` call share a batch with other calls.
# Each name may be a row in the daemon's next commit, which holds up queries if it grows large.
_BYTES_FOR_A_NAME = 160
_EXTRAS = ("weight", "at", "trials", "exposure", "features")


class Detailed(NamedTuple):
    """An observation that is more than a value."""

    value: Any
    weight: Any
    at: Any
    trials: Any
    exposure: Any
    features: Any


@dataclass
class Columns:
    """Observations as columns.

    Their streams are given in one of three ways: `one_stream` for all, `codes` that point into `names`, or else a
    name for each observation.
    """

    names: list[Any]
    values: Any  # A list, or an array.
    codes: Any = None
    labels: list[Any] | None = None  # If there are labels, the values are positions in them.
    extras: dict[str, Any] = field(default_factory=dict)  # Each of `_EXTRAS` that is given: a column, or one number.
    feature_names: list[str] | None = None
    one_stream: bool = False
    joined: Joined | None = None  # The encoded names, which all batches that are cut from these columns share.
    some_untimed: bool = False  # None in the `at` column is an observation without `at=`, and not a missing number.

    def __len__(self) -> int:
        return len(self.values)

    @property
    def batch_size(self) -> int:
        """How many of these observations belong in one batch."""
        columns = [self.values, *self.extras.values()]
        numbers_in_a_row = max(map(_width, columns))
        size = ARRAY_VALUES // numbers_in_a_row

        has_many_names = not self.one_stream and (self.codes is None or len(self.names) > NAMES)
        has_lists = any(isinstance(column, list) for column in columns)
        if has_many_names or has_lists:
            size = min(size, NAMES)
        return max(size, 1)

    def cut(self, start: int, end: int) -> "Columns":
        """Return the observations from `start` up to `end`."""
        extras = {name: column[start:end] if is_column(column) else column for name, column in self.extras.items()}
        part = replace(self, values=self.values[start:end], extras=extras)
        if self.one_stream:
            return part
        if self.codes is None:
            part.names = self.names[start:end]
            return part

        # Checked here, a batch at a time, so that the daemon need not wait for a pass over all codes.
        names, codes = _with_codes_in_range(self.names, self.codes[start:end])
        if len(names) > min(NAMES, len(part)):  # A name for each observation is less to send than all the names.
            part.names = _look_up(names, codes)
            part.codes = None
            part.joined = None
            return part
        self.joined = self.joined or join(self.names)
        part.names = names
        part.codes = copy_of(codes, "<u2")
        part.joined = self.joined if names is self.names else None
        return part

    def entries(self, observed: float | None = None) -> Iterator[Entry | Refused]:
        """Yield one entry for the outbox. If that cannot be sent, bisect, and refuse only the observations at fault.

        `observed` is when the observations were made, on `native.clock`. The default is now.
        """
        try:
            yield self._entry(clock() if observed is None else observed)
        except Refused as error:
            if len(self) == 1:
                name = self.names[0 if self.codes is None else self.codes[0]]
                yield refusal(name, self.values[0], f"cannot take this observation ({error})")
            else:
                middle = len(self) // 2
                yield from self.cut(0, middle).entries(observed)
                yield from self.cut(middle, len(self)).entries(observed)

    def request(self, request_type: type[ObserveMany] = ObserveMany) -> ObserveMany:
        """Return a request with copies of these columns."""
        values, labels = self._values_and_labels()
        extras = {name: _pack_extra(name, column) for name, column in self.extras.items()}
        if self.some_untimed:  # The daemon dates each nil as it dates the batch, by its own clock.
            extras["at"] = self.extras["at"]
        names = self.joined or join(self.names)
        return request_type(
            stream=names.names()[0] if self.one_stream else names,
            values=values,
            codes=self.codes,
            labels=labels,
            feature_names=self.feature_names,
            time=time.time(),
            **extras,
        )

    def _values_and_labels(self) -> tuple[Any, list[Any] | None]:
        if isinstance(self.values, list):
            return pack_values(self.values)
        if self.labels is not None and len(self.labels) > min(NAMES, len(self)):  # Only those in use are sent.
            return pack_values([self.labels[code] for code in self.values.tolist()])
        return wire_copy(self.values), self.labels

    def _entry(self, observed: float) -> Entry:
        request = self.request()
        age = clock() - observed
        request.time = time.time() - age
        entry = Entry.of(request, len(self), ordered="features" in self.extras)
        entry.observed = observed
        entry.bytes += _BYTES_FOR_A_NAME * len(self.names)
        # A queued batch keeps its names as bytes, not as an object for each.
        names = request.stream if type(request.stream) is Joined else self.names
        entry.describe = _Describer(names, self.codes, request.values, request.labels, self.one_stream)
        return entry


@dataclass
class _Describer:
    """Finds the stream and the value at a position in a batch, since the daemon's refusals give only positions."""

    names: Any
    codes: Any
    values: Any
    labels: list[Any] | None
    one_stream: bool

    def __call__(self, position: int) -> tuple[Any, Any]:
        return self._name(position), self._value(position)

    def _name(self, position: int) -> Any:
        if isinstance(self.names, Joined):
            self.names = self.names.names()
        if self.one_stream:
            return self.names[0]
        if self.codes is None:
            return self.names[position]
        return self.names[self.codes[position]]

    def _value(self, position: int) -> Any:
        value = self.values[position]
        if isinstance(self.values, np.ndarray):
            value = value.tolist()
        return value if self.labels is None else self.labels[value]


def _width(column: Any) -> int:
    """Return how many numbers a column has for each observation."""
    return int(column.shape[1]) if getattr(column, "ndim", 1) == 2 else 1


def _with_codes_in_range(names: list[Any], codes: Any) -> tuple[list[Any], Any]:
    """Return the names and codes, with each code that points at no name pointing at None, which the daemon refuses."""
    # Seen as unsigned, negative codes are large, so one pass finds both faults.
    unsigned = codes.view(codes.dtype.str.replace("i", "u"))
    first_invalid = min(len(names), np.iinfo(codes.dtype).max + 1)
    if codes.size == 0 or unsigned.max() < first_invalid:
        return names, codes
    wide = codes.astype(np.int64)
    is_invalid = (wide < 0) | (wide >= len(names))
    return [*names, None], np.where(is_invalid, len(names), wide)


def _look_up(names: list[Any], codes: Any) -> list[Any]:
    """Return each code's name. `itemgetter` loops in C; the spare index makes it return a tuple even for one code."""
    return list(itemgetter(*codes.tolist(), 0)(names))[:-1]


def _pack_extra(name: str, column: Any) -> Any:
    """Return one of `_EXTRAS` as it goes in a request."""
    if isinstance(column, np.ndarray):
        return copy_of(column, "<f8")
    if not isinstance(column, list):
        return column
    if name != "features":  # In a list, None would mean the default; here it is a missing number.
        column = [np.nan if item is None else item for item in column]
    numbers, labels = pack_values(column)
    return column if labels else numbers  # Text stays text, so that the daemon refuses it.


# From single observations


def as_pending(stream: Any, values: Any) -> list[Any] | None:
    """Return a few plain values as the pairs that single `observe` calls would leave, and otherwise None.

    So few are not worth a message of their own.
    """
    if type(values) is np.ndarray and values.ndim == 1 and values.size <= FEW and is_numeric(values):
        values = values.tolist()
    if type(values) is not list or len(values) > FEW or not SCALARS.issuperset(map(type, values)):
        return None
    pairs = [stream, None] * len(values)
    if type(stream) is list and len(stream) == len(values):
        pairs[0::2] = stream
    elif type(stream) is not str:
        return None
    pairs[1::2] = values
    return pairs


def from_pending(names: list[Any], values: list[Any]) -> list[Columns | Job]:
    """Return the inbox's pairs as batches, with its jobs in their places between them."""
    floats = as_floats(values)
    if floats is not None:
        return [Columns(names, floats)]
    types = set(map(type, values))
    if types <= SCALARS:
        return [Columns(names, values)] if values else []
    if types <= SCALARS | {Detailed}:
        return [_as_columns(rows) for rows in _grouped_by_shape(names, values)]

    job_positions = [position for position, value in enumerate(values) if isinstance(value, Job)]
    parts: list[Columns | Job] = []
    start = 0
    for position in job_positions:
        if start < position:
            parts += from_pending(names[start:position], values[start:position])
        parts.append(values[position])
        start = position + 1
    return parts + from_pending(names[start:], values[start:])


_Shape = tuple[bool, bool, bool]  # Whether a row lacks features, trials and exposure.
_Group = tuple[int, _Shape]  # A round of batches, and the shape of one of them.


def _grouped_by_shape(names: list[Any], values: list[Any]) -> list[list[tuple[Any, ...]]]:
    """Group the rows that can share a batch, because they have the same of features, trials and exposure.

    The groups are in the order for sending: by round, and then by shape. Trials or an exposure say more about a new
    stream's model than a bare number does, so the shapes that have them go first.
    """
    groups: dict[_Group, list[tuple[Any, ...]]] = {}
    latest: dict[str, _Group] = {}  # The group of each stream's last row with features.
    for name, value in zip(names, values, strict=True):
        row = value if type(value) is Detailed else Detailed(value, None, None, None, None, None)
        shape = (row.features is None, row.trials is None, row.exposure is None)
        group = (0, shape)
        if row.features is not None and isinstance(name, str):
            # Regressions depend on order, so a row that would overtake its stream's last one waits for a later round.
            round_number, previous_shape = latest.get(name, group)
            if shape < previous_shape:
                round_number += 1
            group = (round_number, shape)
            latest[name] = group
        groups.setdefault(group, []).append((name, *row))
    return [groups[group] for group in sorted(groups)]


def _as_columns(rows: list[tuple[Any, ...]]) -> Columns:
    """Transpose rows of a name and a `Detailed`, and leave out the extras that none of them has."""
    names, values, *columns = map(list, zip(*rows, strict=True))
    extras = {name: column for name, column in zip(_EXTRAS, columns, strict=True) if column.count(None) < len(column)}
    if "weight" in extras:
        extras["weight"] = [1.0 if weight is None else weight for weight in extras["weight"]]
    return Columns(names, values, extras=extras, some_untimed=None in extras.get("at", ()))


# From the arguments of `observe_many`


def from_arguments(stream: Any, values: Any, codes: Any, extras: dict[str, Any]) -> Columns:
    """Return the arguments of `observe_many` as columns, or raise `Refused` if they do not fit together."""
    labels = None
    if categorical := categories(values):
        labels, values = categorical
    else:
        values = as_column(values, "values")
    if codes is None and (categorical := categories(stream)):
        stream, codes = categorical
    columns = Columns(_as_names(stream), values, labels=labels)

    lengths = {}  # Of the arguments that must have an item for each value.
    if codes is not None:
        columns.codes = _as_codes(codes)
        lengths["codes"] = len(columns.codes)
    elif isinstance(stream, str):
        columns.one_stream = True
    else:
        lengths["names"] = len(columns.names)

    if extras.get("features") is not None:
        columns.feature_names, extras["features"] = _as_features(extras["features"])
    for name, given in extras.items():
        if is_column(given):
            columns.extras[name] = as_column(given, name)
            lengths[name] = len(columns.extras[name])
        elif given is not None:
            columns.extras[name] = _as_number(given, name)

    for name, length in lengths.items():
        if length != len(values):
            raise Refused(f"there are {len(values)} values but {length} {name}; nothing was observed")
    return columns


def _as_names(stream: Any) -> list[Any]:
    if isinstance(stream, str):
        return [stream]
    names = as_column(stream, "the names")
    return names if isinstance(names, list) else list(names.tolist())


def _as_codes(given: Any) -> Any:
    codes = np.asarray(given)
    if codes.ndim != 1 or (codes.size and codes.dtype.kind not in "iu"):
        raise Refused(f"codes must be a column of integers; got {codes.dtype} of shape {codes.shape}")
    return codes


def _as_number(given: Any, what: str) -> float:
    try:
        return float(seconds(given))
    except (TypeError, ValueError):
        raise Refused(f"{what} must be a number, or one for each value; got {given!r}") from None


def _as_features(features: Any) -> tuple[list[str] | None, Any]:
    """Return the features' names, if they come with any, and a row of them for each observation."""
    names = None
    try:
        if isinstance(features, Mapping):
            names = [str(name) for name in features]
            features = np.array([np.asarray(column, float) for column in features.values()]).T
        elif hasattr(features, "columns"):  # A data frame.
            names = [str(name) for name in features.columns]
            features = np.asarray(features, float)
    except (TypeError, ValueError) as error:
        raise Refused(f"features must be columns of numbers, all of one length: {error}") from None
    features = as_column(features, "features")
    if isinstance(features, np.ndarray) and features.ndim == 1:
        if names is not None:
            raise Refused("features must have a column, not one number, for each name")
        features = features[:, None]
    return names, features
