"""Cutting observations into batches that the daemon takes quickly."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .buffers import copy_of
from .columns import SCALARS, as_column, as_floats, categories, is_column, owned, typed
from .jobs import Job
from .native import clock
from .outbox import Entry
from .protocol.encoding import Joined, join, seconds
from .protocol.errors import Refused, refusal
from .protocol.messages import ObserveMany

# A daemon answers queries between batches, so each is a millisecond or two of its work.
ARRAY_VALUES = 1 << 19
NAMES = 1 << 14
FEW = 500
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
    """Observations as columns. Without `codes`, there is a name for each, or one for all."""

    names: list[Any]
    values: Any
    codes: Any = None
    labels: list[Any] | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    feature_names: list[str] | None = None
    one_stream: bool = False
    joined: Joined | None = None
    some_untimed: bool = False  # None in the `at` column is an observation without `at=`, and not a missing number.

    def __len__(self) -> int:
        return len(self.values)

    @property
    def batch_size(self) -> int:
        named = not self.one_stream and (self.codes is None or len(self.names) > NAMES)
        columns = [self.values, *self.extras.values()]
        width = max(column.shape[1] if getattr(column, "ndim", 1) == 2 else 1 for column in columns)
        slow = named or any(isinstance(column, list) for column in columns)
        return max(min(NAMES if slow else ARRAY_VALUES, ARRAY_VALUES // width), 1)

    def cut(self, start: int, end: int) -> "Columns":
        extras = {name: column[start:end] if is_column(column) else column for name, column in self.extras.items()}
        part = replace(self, values=self.values[start:end], extras=extras)
        if self.codes is None:
            part.names = self.names if self.one_stream else self.names[start:end]
            return part
        # Checked here, a batch at a time, so that the daemon need not wait for a pass over all codes.
        part.names, codes = _in_range(self.names, self.codes[start:end])
        if len(part.names) > min(NAMES, len(part)):  # Only the names in use are sent.
            part.names, part.codes, part.joined = list(itemgetter(*codes.tolist(), 0)(part.names))[:-1], None, None
        else:
            self.joined = self.joined or join(self.names)
            part.codes, part.joined = copy_of(codes, "<u2"), self.joined if part.names is self.names else None
        return part

    def entries(self, observed: float | None = None) -> Iterator[Entry | Refused]:
        """One entry, unless it cannot be sent whole: then halves, down to the observation at fault.

        `observed` is when the observations were made, on `native.clock`. The default is now.
        """
        try:
            yield self._entry(clock() if observed is None else observed)
        except Refused as error:
            if len(self) == 1:
                name = self.names[0 if self.codes is None else self.codes[0]]
                yield refusal(name, self.values[0], f"cannot take this observation ({error})")
            else:
                yield from self.cut(0, len(self) // 2).entries(observed)
                yield from self.cut(len(self) // 2, len(self)).entries(observed)

    def request(self, shape: type[ObserveMany] = ObserveMany) -> ObserveMany:
        values, labels = typed(self.values) if isinstance(self.values, list) else (owned(self.values), self.labels)
        if self.labels is not None and len(self.labels) > min(NAMES, len(self)):
            values, labels = typed([self.labels[code] for code in values.tolist()])
        extras = {name: _extra(name, column) for name, column in self.extras.items()}
        if self.some_untimed:  # The daemon dates each nil as it dates the batch, by its own clock.
            extras["at"] = self.extras["at"]
        return shape(
            stream=join(self.names)[:-1].decode() if self.one_stream else self.joined or join(self.names),
            values=values,
            codes=self.codes,
            labels=labels,
            feature_names=self.feature_names,
            time=time.time(),
            **extras,
        )

    def _entry(self, observed: float) -> Entry:
        request = self.request()
        request.time = time.time() - (clock() - observed)
        entry = Entry.of(request, len(self), ordered="features" in self.extras)
        entry.observed = observed
        entry.bytes += _BYTES_FOR_A_NAME * len(self.names)
        # A queued batch keeps its names as bytes, not as an object for each.
        names = request.stream if type(request.stream) is Joined else self.names
        entry.describe = _Describer(names, self.codes, request.values, request.labels, self.one_stream)
        return entry


@dataclass
class _Describer:
    names: Any
    codes: Any
    values: Any
    labels: list[Any] | None
    one_stream: bool

    def __call__(self, position: int) -> tuple[Any, Any]:
        if isinstance(self.names, Joined):
            self.names = self.names.names()
        name = self.names[0 if self.one_stream else position if self.codes is None else self.codes[position]]
        value = self.values[position]
        value = value.tolist() if isinstance(self.values, np.ndarray) else value
        return name, value if self.labels is None else self.labels[value]


def _extra(name: str, column: Any) -> Any:
    if isinstance(column, np.ndarray):
        return copy_of(column, "<f8")
    if not isinstance(column, list):
        return column
    if name != "features":  # In a list, None would mean the default; here it is a missing number.
        column = [np.nan if item is None else item for item in column]
    numbers, labels = typed(column)
    return column if labels else numbers


def as_pending(stream: Any, values: Any) -> list[Any] | None:
    """A few plain values, as single `observe` calls would leave them: they are not worth a message of their own."""
    if type(values) is np.ndarray and values.ndim == 1 and values.size <= FEW and values.dtype.kind in "fiub":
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
    """The inbox's pairs as batches, with its jobs in their places between them."""
    if (floats := as_floats(values)) is not None:
        return [Columns(names, floats)]
    types = set(map(type, values))
    if types <= SCALARS:
        return [Columns(names, values)] if values else []
    if types <= SCALARS | {Detailed}:
        return [_as_columns(rows) for rows in _grouped_by_shape(names, values)]
    parts: list[Columns | Job] = []
    start = 0
    for position in [position for position, value in enumerate(values) if isinstance(value, Job)]:
        if start < position:
            parts += from_pending(names[start:position], values[start:position])
        parts.append(values[position])
        start = position + 1
    return parts + from_pending(names[start:], values[start:])


def _grouped_by_shape(names: list[Any], values: list[Any]) -> list[list[tuple[Any, ...]]]:
    """Rows that can share a batch, because they have the same of features, trials and exposure."""
    groups: dict[tuple[int, bool, bool, bool], list[tuple[Any, ...]]] = {}
    latest: dict[str, tuple[int, bool, bool, bool]] = {}  # The group of each stream's last row with features.
    for name, value in zip(names, values, strict=True):
        row = value if type(value) is Detailed else Detailed(value, None, None, None, None, None)
        # Groups are sent in the order of their keys. Trials or an exposure say more about a new stream's model
        # than a bare number does, so they go first.
        key = (0, row.features is None, row.trials is None, row.exposure is None)
        if row.features is not None and isinstance(name, str):
            # Regressions depend on order, so a row that would overtake its stream's last one waits for a later round.
            previous = latest.get(name, key)
            key = (previous[0] + (key[1:] < previous[1:]), *key[1:])
            latest[name] = key
        groups.setdefault(key, []).append((name, *row))
    return [groups[key] for key in sorted(groups)]


def _as_columns(rows: list[tuple[Any, ...]]) -> Columns:
    names, values, *columns = map(list, zip(*rows, strict=True))
    extras = {name: column for name, column in zip(_EXTRAS, columns, strict=True) if column.count(None) < len(column)}
    if "weight" in extras:
        extras["weight"] = [1.0 if weight is None else weight for weight in extras["weight"]]
    return Columns(names, values, extras=extras, some_untimed=None in extras.get("at", ()))


def from_arguments(stream: Any, values: Any, codes: Any, extras: dict[str, Any]) -> Columns:
    """Checks that the arguments of `observe_many` fit together."""
    labels, values = categories(values) or (None, as_column(values, "values"))
    columns = Columns([stream], values, labels=labels, one_stream=isinstance(stream, str) and codes is None)
    if codes is None and (coded := categories(stream)):
        stream, codes = coded
    if not isinstance(stream, str):
        names = as_column(stream, "the names")
        columns.names = names if isinstance(names, list) else names.tolist()
    sized: dict[str, Any] = {"names": columns.names} if codes is None and not columns.one_stream else {}
    if codes is not None:
        sized["codes"] = columns.codes = codes = np.asarray(codes)
        if codes.ndim != 1 or (codes.size and codes.dtype.kind not in "iu"):
            raise Refused(f"codes must be a column of integers; got {codes.dtype} of shape {codes.shape}")
    if (features := extras.get("features")) is not None:
        columns.feature_names, extras["features"] = _features(features)
    for name, given in extras.items():
        if is_column(given):
            sized[name] = columns.extras[name] = as_column(given, name)
        elif given is not None:
            columns.extras[name] = _number(given, name)
    for name, column in sized.items():
        if len(column) != len(values):
            raise Refused(f"there are {len(values)} values but {len(column)} {name}; nothing was observed")
    return columns


def _number(given: Any, what: str) -> float:
    try:
        return float(seconds(given))
    except (TypeError, ValueError):
        raise Refused(f"{what} must be a number, or one for each value; got {given!r}") from None


def _in_range(names: list[Any], codes: Any) -> tuple[list[Any], Any]:
    """A code that points at no name gets None, which the daemon refuses."""
    # Seen as unsigned, negative codes are large, so one pass finds both faults.
    largest = codes.view(codes.dtype.str.replace("i", "u")).max(initial=0)
    if codes.size and largest >= min(len(names), np.iinfo(codes.dtype).max + 1):
        wide = codes.astype(np.int64)
        return [*names, None], np.where((wide < 0) | (wide >= len(names)), len(names), wide)
    return names, codes


def _features(features: Any) -> tuple[list[str] | None, Any]:
    names = None
    try:
        if isinstance(features, Mapping):
            names, features = (list(features), np.array([np.asarray(column, float) for column in features.values()]).T)
        elif hasattr(features, "columns"):
            names, features = list(features.columns), np.asarray(features, float)
    except (TypeError, ValueError) as error:
        raise Refused(f"features must be columns of numbers, all of one length: {error}") from None
    features = as_column(features, "features")
    if isinstance(features, np.ndarray) and features.ndim == 1:
        if names is not None:
            raise Refused("features must have a column, not one number, for each name")
        features = features[:, None]
    return names and [str(name) for name in names], features
