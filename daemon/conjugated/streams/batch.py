"""From a request's columns to observations, with the checks that hold for every model."""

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
from .texts import Texts

_VALUE_TYPE_OF_DTYPE = {"f": FLOAT, "i": INTEGER, "u": INTEGER, "b": BOOLEAN}
_EARLIEST_TIME = -1e11


def read_batch(batch: ObserveMany, now: float) -> tuple[Texts, Observations]:
    """Raises if the columns do not fit together; a bad item only refuses its own observation."""
    columns = batch.stream, batch.values, batch.codes, batch.weight, batch.at, batch.trials, batch.exposure
    # An item of a list takes about as long as copying 100 bytes.
    size = sum(len(column) * (100 if type(column) is list else 1) for column in columns if hasattr(column, "__len__"))
    return aside(size // 2, lambda: _read_batch(batch, now))


def _read_batch(batch: ObserveMany, now: float) -> tuple[Texts, Observations]:
    values, value_types, objects = _values(batch.values, batch.labels)
    size = len(values)
    names = _names(batch.stream)
    # A stamp from a clock that runs ahead is no fault of the data.
    stamp = batch.time if batch.time is not None and _EARLIEST_TIME < batch.time < now else now
    observations = Observations(Rejections(size), _codes(batch, names.size, size), values, value_types, stamp, objects)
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
    if (times := _column(batch.at, "at", size, stamp)) is not None:
        observations.times = float(batch.at) if type(batch.at) in (float, int) else times
        _check_times(observations, times, now)
    return names, observations


def _check_times(observations: Observations, times: NDArray[np.float64], now: float) -> None:
    latest = now + limits.SECONDS_AHEAD
    if not (times.min(initial=now) >= _EARLIEST_TIME and times.max(initial=now) <= latest):
        observations.refuse(~np.isfinite(times) | (times < _EARLIEST_TIME), "takes at= as Unix seconds")
        observations.refuse(times > 1e11, "takes at= in Unix seconds, and this looks like milliseconds or finer")
        observations.refuse(times > latest, "takes no time more than a minute ahead of the daemon's clock")


def _names(given: Any) -> Texts:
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
    if isinstance(given, list) and all(type(item) is int and abs(item) < 2**62 for item in given):
        given = np.array(given, np.int64)
    if not isinstance(given, np.ndarray) or given.dtype.kind not in "iu" or given.shape != (size,):
        raise BadRequest(f"{what} must be {size} integers, one for each observation")
    if size and (given.max() >= choices or (given.dtype.kind == "i" and given.min() < 0)):
        raise BadRequest(f"{what} must be from 0 to {choices - 1}")
    return given


def _values(given: Any, labels: list[Any] | None) -> tuple[NDArray[Any], Any, list[Any]]:
    if not isinstance(given, list | np.ndarray):
        raise BadRequest(f"values must be a list or an array; got {brief(given)}")
    if (size := len(given) if isinstance(given, list) else given.size) > limits.BATCH_VALUES:
        raise OverLimit(f"the batch has {size} values; the limit is {limits.BATCH_VALUES}")
    if labels is not None:
        codes = _indices(given, "with labels, values", len(given), len(labels))
        _check_expansion(codes, labels)
        return codes, OBJECT, labels
    if isinstance(given, np.ndarray):
        value_type = _VALUE_TYPE_OF_DTYPE[given.dtype.kind]
        return np.asarray(given, np.float64) if value_type == FLOAT else given, value_type, []
    types = set(map(type, given))
    if types <= {float}:
        return np.array(given, np.float64), FLOAT, []
    if types == {str}:
        texts = {text: code for code, text in enumerate(dict.fromkeys(given))}
        return np.fromiter(map(texts.__getitem__, given), np.uint32, len(given)), OBJECT, list(texts)
    return _mixed_values(given)


def _check_expansion(codes: NDArray[Any], labels: list[Any]) -> None:
    """A list or a map among the labels is sent once, but is worked through for every value that points at it."""
    if not {list, dict}.isdisjoint(map(type, labels)):
        lengths = np.array([len(label) if type(label) in (list, dict) else 1 for label in labels])
        if (size := lengths.take(codes).sum()) > limits.BATCH_VALUES:
            raise OverLimit(f"the batch's lists and maps hold {size} values; the limit is {limits.BATCH_VALUES}")


def _mixed_values(given: list[Any]) -> tuple[NDArray[Any], Any, list[Any]]:
    by_python_type = {float: FLOAT, int: INTEGER, bool: BOOLEAN}
    value_types = np.array([by_python_type.get(type(value), OBJECT) for value in given], np.uint8)
    items = np.fromiter(given, object, len(given))
    integers = np.flatnonzero(value_types == INTEGER)
    value_types[integers[np.abs(items[integers].astype(np.float64)) >= 2.0**53]] = OBJECT  # Too long for a double.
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
        given = np.array([x if type(x) in (float, int) else default if x is None else np.nan for x in given], float)
    if not isinstance(given, np.ndarray) or given.shape != (size,):
        raise BadRequest(f"{what} must be a number, or {size} numbers, one for each observation")
    return np.asarray(given, np.float64)


def _read_features(batch: ObserveMany, observations: Observations) -> None:
    features, names = batch.features, batch.feature_names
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
    observations.features, observations.feature_names = features, names
