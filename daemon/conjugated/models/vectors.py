"""Vectors and matrices from users: in priors, and as the features of a regression."""

from operator import itemgetter
from typing import Any

import numpy as np

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.limits import DIMENSIONS, LARGEST_VALUE, is_name
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Floats, Rows
from ..observations.columns import Observations, is_vector
from ..pacing import paced
from ..statistics.scatter import triangular
from .base import Finite, Location, NonNegative

# One number serves every item. For a matrix, one number or a list of them is its diagonal.
Vector = Location | list[Location]
Matrix = NonNegative | list[NonNegative | list[Finite]]


def vector(given: Any, length: int, what: str) -> Floats:
    if isinstance(given, list) and len(given) != length:
        raise Refused(f"{what} must be one number, or a list of {length}; got {brief(given)}")
    return np.full(length, given, float)


def matrix_root(given: Any, length: int, what: str) -> tuple[Rows, bool]:
    """A triangular R with R'R the given matrix, and whether that is positive definite."""
    if not isinstance(given, list) or not any(isinstance(row, list) for row in given):
        diagonal = vector(given, length, what)
        return np.diag(np.sqrt(diagonal)), bool(diagonal.all())
    if len(given) != length or not all(isinstance(row, list) and len(row) == length for row in given):
        raise Refused(f"{what} must be a {length} by {length} matrix; got {brief(given)}")
    units = np.sqrt(np.abs(np.diag(given)))
    units[units == 0] = 1
    scaled = np.clip(np.array(given) / units / units[:, None], -2, 2)  # Past 1 it is refused either way.
    sizes, directions = np.linalg.eigh(scaled)
    if np.abs(scaled - scaled.T).max() > 1e-9 or sizes[0] < -1e-9:
        raise Refused(f"{what} must be symmetric and positive semi-definite; got {brief(given)}")
    sizes[sizes < 1e-15 * length] = 0
    return triangular(np.sqrt(sizes)[:, None] * directions.T * units), bool(sizes.all())


class Design:
    """A regression's features, and the names of its coefficients."""

    def __init__(self, settings: Settings) -> None:
        features = settings.features or []
        if not 0 < len(features) < DIMENSIONS or not all(map(is_name, features)):
            raise Refused(
                f"{settings.model} needs features=, 1 to {DIMENSIONS - 1} names; got {brief(settings.features)}"
            )
        if len({*features, "intercept", "variance"}) != len(features) + 2:
            raise Refused(f"features must differ, and none can be named intercept or variance; got {brief(features)}")
        self.features = features
        self.intercept = settings.intercept = settings.intercept is not False
        self.names = ["intercept"] * self.intercept + features

    def named(self, estimates: Any) -> dict[str, Any]:
        return dict(zip(self.names, estimates, strict=True))

    def columns(self, features: Floats) -> Floats:
        """With the intercept's 1 in front."""
        return np.append(1.0, features) if self.intercept else features

    def encode(self, observations: Observations, targets: Floats) -> Rows:
        """A row for each observation: its features in their order, then its target."""
        rows = np.zeros((len(observations), len(self.features) + 1))
        rows[:, -1] = targets
        given, names = observations.features, observations.feature_names
        wrong = f"needs features=, with a number for each of {brief(self.features)}"
        if given is None or (given.ndim == 2 and names is None and given.shape[1] != len(self.features)):
            observations.refuse(True, wrong)
        elif given.ndim == 1:
            self._read_items(observations, rows, wrong)
        elif missing := names is not None and [name for name in self.features if name not in names]:
            observations.refuse(True, f"needs the feature {brief(missing[0])}")
        else:
            in_order = names is None or names == self.features
            rows[:, :-1] = given if in_order else given[:, [(names or []).index(name) for name in self.features]]
        observations.refuse_outside(
            rows, -LARGEST_VALUE, LARGEST_VALUE, f"takes finite features within ±{LARGEST_VALUE:g}"
        )
        return rows

    def _read_items(self, observations: Observations, rows: Rows, wrong: str) -> None:
        assert observations.features is not None
        pick, size = itemgetter(*self.features, self.features[0]), len(self.features)
        faults: dict[str, list[int]] = {}
        for position, item in paced(enumerate(observations.features.tolist()), every=256):
            try:
                numbers = list(pick(item)[:size]) if type(item) is dict else item
            except KeyError as missing:
                faults.setdefault(f"needs the feature {brief(missing.args[0])}", []).append(position)
                continue
            if is_vector(numbers) and len(numbers) == size:
                rows[position, :size] = numbers
            else:
                faults.setdefault(wrong, []).append(position)
        for reason, positions in faults.items():
            observations.refuse(np.isin(np.arange(len(rows)), positions), reason)
