"""Building pandas data frames. The client does not depend on pandas, so it is imported only when one is asked for."""

import importlib
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame


def import_optional(module: str, method: str) -> ModuleType:
    """Import a module that only `method` needs, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        message = f"{method}() needs {package}, which cannot be imported; install it with `pip install {package}`"
        raise ImportError(message, name=package) from error


def import_pandas() -> ModuleType:
    return import_optional("pandas", "to_pandas")


def data_frame(columns: Mapping[str, Iterable[Any]], **index: Iterable[Any]) -> "DataFrame":
    """Make a frame whose index has a level for each keyword. An undefined number, which is None, becomes NaN."""
    pandas = import_pandas()
    frame = pandas.DataFrame({name: _with_nan(column) for name, column in {**index, **columns}.items()})
    return frame.set_index(list(index)) if index else frame


def _with_nan(column: Iterable[Any]) -> list[Any]:
    """pandas converts None by itself only in a column that also has a number."""
    return [float("nan") if item is None else item for item in column]


def interval_columns(intervals: Iterable[Any], prefix: str = "") -> dict[str, list[Any]]:
    """Split intervals, each a pair or None, into the columns "low" and "high"."""
    pairs = [interval or (None, None) for interval in intervals]
    return {f"{prefix}low": [low for low, _ in pairs], f"{prefix}high": [high for _, high in pairs]}
