"""The types of the arguments that operations share, and their conversion to what the protocol takes."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, SupportsFloat

Names = str | Iterable[str]  # A shell glob, or exact names.
Moment = float | datetime  # A number is in Unix seconds.
Duration = float | str | timedelta  # Seconds, or text such as "10m".
Prior = Mapping[str, Any]  # It has the keys of the posterior's `params`.
Best = Literal["max", "min"]

Value = SupportsFloat | str | timedelta | Iterable[Any]  # The iterables are vectors, and maps of labels to counts.
Column = Iterable[Any]  # A list, a NumPy array or a pandas column.
Features = Iterable[Any]  # Numbers in the stream's order of features, or a map from their names.


def listed(names: Any) -> Any:
    """Convert any collection to a list. Text and None stay as they are, for the daemon to judge."""
    if names is None or isinstance(names, str):
        return names
    return list(names)


def as_prior(prior: Any) -> Any:
    """Convert the labels in a Dirichlet prior to text. They may be integers, as in observations."""
    # Most reads have no prior, and comparing with None is much quicker than asking an abstract class.
    if prior is not None and isinstance(prior, Mapping) and isinstance(prior.get("alpha"), Mapping):
        return {**prior, "alpha": {str(label): alpha for label, alpha in prior["alpha"].items()}}
    return prior


def as_parameter(parameter: str | int | None) -> str | None:
    """Convert a parameter's name to text. A label is a parameter too, and may be an integer."""
    return None if parameter is None else str(parameter)
