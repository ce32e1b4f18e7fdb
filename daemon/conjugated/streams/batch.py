"""From a request's columns to observations, with the checks that hold for every model.

A sender may give each column as an array, as a list, or often as one value for all. This module brings them into one
form, `Observations`. Columns that do not fit together fail the whole request, while a bad item refuses only its own
observation. What a value means is checked later, by its stream's model.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol import limits
from conjugated_client.protocol.encoding import Joined
from conjugated_client.protocol.errors import BadRequest, OverLimit, brief
from conjugated_client.protocol.messages import ObserveMany

from ..compiled.codes import sequence
from ..compiled.kernels import Codes
from ..observations.columns import BOOLEAN, FLOAT, INTEGER, OBJECT, Observations, Rejections
from ..pacing import aside
from .records import FARTHEST_TIME
from .texts import Texts

_VALUE_TYPE_OF_DTYPE = {"f": FLOAT, "i": INTEGER, "u": INTEGER, "b": BOOLEAN}
_EARLIEST_TIME = -FARTHEST_TIME
_LIST_ITEM_BYTES = 100  # An item of a list takes about as long as copying this much.


def read_batch(batch: ObserveMany, now: float) -> tuple[Texts, Observations]:
    """The names of a batch's streams, and its observations, whose codes point into those names."""
    size = 0
    for column in (batch.stream, batch.values, batch.codes, batch.weight, batch.at, batch.trials, batch.exposure):
        if type(column) is list:
            size += len(column) * _LIST_ITEM_BYTES
        elif hasattr(column, "__len__"):
            size += len(column)
    return aside(size // 2, lambda: _read_batch(batch, now))


def _read_batch(batch: ObserveMany, now: float) -> tuple[Texts, Observations]:
    values, value_types, objects = _values(batch.values, batch.labels)
    size = len(values)
    names = _names(batch.stream)
    # A stamp from a clock that runs ahead is no fault of the data.
    stamp = batch.time if batch.time is not None and _EARLIEST_TIME < batch.time < now else now
    codes = _codes(batch, names.size, size)
    observations = Observations(Rejections(size), codes, values, value_types, stamp, objects)
    observations.weights = _column(batch.weight, "weight", size, 1.0)
    observations.trials = _column(batch.trials, "trials", size, 1.0)
    observations.exposure = _column(batch.exposure, "exposure", size, 1.0)
    observations.settings = batch.settings
    _read_features(batch, observations)

    if values.dtype.kind == "f":
        reason = f"takes finite numbers within ±{limits.LARGEST_VALUE:g}"
        observations.refuse_outside(values, -limits.LARGEST_VALUE, limits.LARGEST_VALUE, reason)
    if observations.weights is not None:
        reason = f"takes a weight from 0 to {limits.LARGEST_WEIGHT:g}"
        observations.refuse_outside(observations.weights, 0, limits.LARGEST_WEIGHT, reason)
    times = _column(batch.at, "at", size, stamp)
    if times is not None:
        # One time for all stays a single number, which lets later steps work once for each stream.
        observations.times = float(batch.at) if type(batch.at) in (float, int) else times
        _check_times(observations, times, now)
    return names, observations


def _check_times(observations: Observations, times: NDArray[np.float64], now: float) -> None:
    """Refuses impossible times. The extremes are tested first, so that a good batch needs no masks."""
    latest = now + limits.SECONDS_AHEAD
    if not (times.min(initial=now) >= _EARLIEST_TIME and times.max(initial=now) <= latest):
        observations.refuse(~np.isfinite(times) | (times < _EARLIEST_TIME), "takes at= as Unix seconds")
        observations.refuse(
            times > FARTHEST_TIME, "takes at= in Unix seconds, and this looks like milliseconds or finer"
        )
        observations.refuse(times > latest, "takes no time more than a minute ahead of the daemon's clock")


def _names(given: Any) -> Texts:
    """The names, from one string, a list, or a frame of bytes."""
    if isinstance(given, str):
        given = [given]
    if isinstance(given, list):
        try:
            names = Texts.of(given)
            if names.size == len(given):
                return names
        except TypeError:
            pass
        # The empty name is never valid, so these observations are refused one by one.
        return Texts.of([name if limits.is_name(name) else "" for name in given])
    if not isinstance(given, Joined) or given[-1:] not in (b"", b"\0"):
        raise BadRequest("stream must be a name, a list of names, or a frame of names that each end in NUL")
    try:
        given.decode()
    except UnicodeDecodeError as error:
        raise BadRequest(f"the names are not UTF-8: {error}") from None
    return Texts.split(given)


def _codes(batch: ObserveMany, names: int, size: int) -> Codes:
    """For each of `size` observations, the position of its stream among so many names."""
    if names > limits.BATCH_VALUES:
        raise OverLimit(f"the batch has {names} names; the limit is {limits.BATCH_VALUES}")
    if batch.codes is not None:
        return _indices(batch.codes, "codes", size, names).astype(np.uint32)
    if isinstance(batch.stream, str):
        return np.zeros(size, np.uint32)
    if names != size:
        raise BadRequest(f"the batch has {names} names and {size} values, and no codes to pair them")
    return sequence(size)


def _indices(given: Any, what: str, size: int, choices: int) -> NDArray[Any]:
    """Checks that a column holds `size` positions in a list of `choices` items."""
    # An integer too long for an array stays in its list, and is refused below.
    if isinstance(given, list) and all(type(item) is int and abs(item) < 2**62 for item in given):
        given = np.array(given, np.int64)
    if not isinstance(given, np.ndarray) or given.dtype.kind not in "iu" or given.shape != (size,):
        raise BadRequest(f"{what} must be {size} integers, one for each observation")
    if size and (given.max() >= choices or (given.dtype.kind == "i" and given.min() < 0)):
        raise BadRequest(f"{what} must be from 0 to {choices - 1}")
    return given


def _values(given: Any, labels: list[Any] | None) -> tuple[NDArray[Any], Any, list[Any]]:
    """The values as an array, their type (one for all, or one for each), and a list of the objects among them.

    A value that is no number or boolean has the type OBJECT, and the array holds its position in that list.
    """
    if not isinstance(given, list | np.ndarray):
        raise BadRequest(f"values must be a list or an array; got {brief(given)}")
    size = len(given) if isinstance(given, list) else given.size
    if size > limits.BATCH_VALUES:
        raise OverLimit(f"the batch has {size} values; the limit is {limits.BATCH_VALUES}")
    if labels is not None:
        codes = _indices(given, "with labels, values", len(given), len(labels))
        _check_expansion(codes, labels)
        return codes, OBJECT, labels
    if isinstance(given, np.ndarray):
        value_type = _VALUE_TYPE_OF_DTYPE[given.dtype.kind]
        values = np.asarray(given, np.float64) if value_type == FLOAT else given
        return values, value_type, []
    types = set(map(type, given))
    if types <= {float}:
        return np.array(given, np.float64), FLOAT, []
    if types == {str}:
        code_of_text = {text: code for code, text in enumerate(dict.fromkeys(given))}
        codes = np.fromiter(map(code_of_text.__getitem__, given), np.uint32, len(given))
        return codes, OBJECT, list(code_of_text)
    return _mixed_values(given)


def _check_expansion(codes: NDArray[Any], labels: list[Any]) -> None:
    """A list or a map among the labels is sent once, but is worked through for every value that points at it."""
    if not {list, dict}.isdisjoint(map(type, labels)):
        lengths = np.array([len(label) if type(label) in (list, dict) else 1 for label in labels])
        if (size := lengths.take(codes).sum()) > limits.BATCH_VALUES:
            raise OverLimit(f"the batch's lists and maps hold {size} values; the limit is {limits.BATCH_VALUES}")


def _mixed_values(given: list[Any]) -> tuple[NDArray[Any], Any, list[Any]]:
    """As `_values`, for a list whose items may each have another type."""
    by_python_type = {float: FLOAT, int: INTEGER, bool: BOOLEAN}
    value_types = np.array([by_python_type.get(type(value), OBJECT) for value in given], np.uint8)
    items = np.fromiter(given, object, len(given))
    integers = np.flatnonzero(value_types == INTEGER)
    too_long_for_a_double = np.abs(items[integers].astype(np.float64)) >= 2.0**53
    value_types[integers[too_long_for_a_double]] = OBJECT
    others = np.flatnonzero(value_types == OBJECT)
    objects = items[others].tolist()
    items[others] = np.arange(others.size)
    return items.astype(np.float64), value_types, objects


def _column(given: Any, what: str, size: int, default: float) -> NDArray[np.float64] | None:
    """One number for all, or one for each. In a list, nil is the default and any other item NaN."""
    if given is None:
        return None
    if type(given) in (float, int):
        return np.full(size, given, np.float64)
    if isinstance(given, list):
        given = np.array([item if type(item) in (float, int) else _stand_in(item, default) for item in given], float)
    if not isinstance(given, np.ndarray) or given.shape != (size,):
        raise BadRequest(f"{what} must be a number, or {size} numbers, one for each observation")
    return np.asarray(given, np.float64)


def _stand_in(item: Any, default: float) -> float:
    """The number for an item that is none. NaN has its observation refused by the checks that follow."""
    return default if item is None else np.nan


def _read_features(batch: ObserveMany, observations: Observations) -> None:
    """Checks the shape of a regression's features, and attaches them to the observations."""
    features = batch.features
    names = batch.feature_names
    if features is None:
        return
    if isinstance(features, list):
        features = np.fromiter(features, object, len(features))
    elif not isinstance(features, np.ndarray) or features.ndim != 2:
        raise BadRequest("features must be a matrix, or a list with a map or a list for each observation")
    elif features.size > limits.BATCH_VALUES:
        raise OverLimit(f"the batch has {features.size} feature values; the limit is {limits.BATCH_VALUES}")
    if len(features) != len(observations):
        raise BadRequest(f"the batch has {len(observations)} values and features for {len(features)}")
    if names is not None and (features.shape[1:] != (len(names),) or len(set(names)) != len(names)):
        raise BadRequest("feature_names must name each column of a features matrix once")
    observations.features = features
    observations.feature_names = names
