"""Reading the parameters that a user gives: a prior's, or a point at which to take a likelihood.

A subclass of `Params` lists the keys, and its annotations give their ranges. The ranges stop well short of the
largest double, so that sums and squares of parameters stay finite.
"""

from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.limits import LARGEST_VALUE

from ..compiled.kernels import Floats, Rows
from ..compiled.triangular import triangular

Parsed = TypeVar("Parsed")

Finite = Annotated[float, msgspec.Meta(ge=-1e280, le=1e280)]
Location = Annotated[float, msgspec.Meta(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e280)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e280)]
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
# One number serves every item of a vector. For a matrix, one number or a list of them is its diagonal.
Vector = Location | list[Location]
Matrix = NonNegative | list[NonNegative | list[Finite]]


class Params(msgspec.Struct, forbid_unknown_fields=True):
    """Named numbers from a user."""


def parse(given: Any, shape: type[Parsed], what: str) -> Parsed:
    """Converts what a user gave to `shape`, or refuses it by the name `what`."""
    try:
        return msgspec.convert(given, shape)
    except msgspec.ValidationError as error:
        keys = ", ".join(getattr(shape, "__struct_fields__", ()))
        hint = f" (it takes {keys})" if keys else ""
        raise Refused(f"{what} is not valid{hint}: {error}; got {brief(given)}") from None


def vector(given: Any, length: int, what: str) -> Floats:
    """A `Vector` as an array of this length."""
    if isinstance(given, list) and len(given) != length:
        raise Refused(f"{what} must be one number, or a list of {length}; got {brief(given)}")
    return np.full(length, given, float)


def matrix_root(given: Any, length: int, what: str) -> tuple[Rows, bool]:
    """For a `Matrix`, a triangular R with R'R that matrix, and whether it is positive definite."""
    if not isinstance(given, list) or not any(isinstance(row, list) for row in given):
        diagonal = vector(given, length, what)
        return np.diag(np.sqrt(diagonal)), bool(diagonal.all())
    if len(given) != length or not all(isinstance(row, list) and len(row) == length for row in given):
        raise Refused(f"{what} must be a {length} by {length} matrix; got {brief(given)}")

    # The checks are made on the correlations, so that they do not depend on the items' units.
    units = np.sqrt(np.abs(np.diag(given)))
    units[units == 0] = 1
    correlations = np.clip(np.array(given) / units / units[:, None], -2, 2)  # Past 1 it is refused either way.
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    if np.abs(correlations - correlations.T).max() > 1e-9 or eigenvalues[0] < -1e-9:
        raise Refused(f"{what} must be symmetric and positive semi-definite; got {brief(given)}")
    eigenvalues[eigenvalues < 1e-15 * length] = 0
    root = triangular(np.sqrt(eigenvalues)[:, None] * eigenvectors.T * units)
    return root, bool(eigenvalues.all())
