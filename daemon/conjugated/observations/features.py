"""The features of a regression: their names in the settings, and their values in a batch."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import numpy as np

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.limits import DIMENSIONS, LARGEST_VALUE, is_name
from conjugated_client.protocol.messages import Settings

from ..compiled.kernels import Floats, Rows
from ..pacing import paced
from .columns import Observations, is_vector


class Design:
    """A regression's features, and the names of its coefficients, of which the intercept is the first."""

    def __init__(self, settings: Settings) -> None:
        features = settings.features or []
        if not 0 < len(features) < DIMENSIONS or not all(map(is_name, features)):
            raise Refused(
                f"{settings.model} needs features=, 1 to {DIMENSIONS - 1} names; got {brief(settings.features)}"
            )
        if len({*features, "intercept", "variance"}) != len(features) + 2:
            raise Refused(f"features must differ, and none can be named intercept or variance; got {brief(features)}")
        if settings.intercept is None:
            settings.intercept = True
        self.features = features
        self.intercept = settings.intercept
        self.names = ["intercept", *features] if self.intercept else list(features)

    def named(self, estimates: Iterable[Any]) -> dict[str, Any]:
        """An estimate for each coefficient, by name."""
        return dict(zip(self.names, estimates, strict=True))

    def intercept_last(self, *others: str) -> list[str]:
        """The coefficients and any other parameters, in the order in which people look at them."""
        names = [*self.features, *others]
        return [*names, "intercept"] if self.intercept else names

    def columns(self, features: Floats) -> Floats:
        """One observation's features, with the intercept's 1 in front."""
        return np.append(1.0, features) if self.intercept else features

    def encode(self, observations: Observations, targets: Floats) -> Rows:
        """A row for each observation: its features in their order, then its target."""
        rows = np.zeros((len(observations), len(self.features) + 1))
        rows[:, -1] = targets
        if observations.features is None:
            observations.refuse(True, self._wrong_features())
        elif observations.features.ndim == 1:
            self._read_items(observations, observations.features.tolist(), rows)
        else:
            self._read_matrix(observations, observations.features, rows)
        reason = f"takes finite features within ±{LARGEST_VALUE:g}"
        observations.refuse_outside(rows, -LARGEST_VALUE, LARGEST_VALUE, reason)
        return rows

    def _wrong_features(self) -> str:
        return f"needs features=, with a number for each of {brief(self.features)}"

    def _read_matrix(self, observations: Observations, matrix: Rows, rows: Rows) -> None:
        """Fills in the features from a matrix, whose columns are either named or in the right order."""
        names = observations.feature_names
        if names is None and matrix.shape[1] != len(self.features):
            observations.refuse(True, self._wrong_features())
        elif names is None or names == self.features:
            rows[:, :-1] = matrix
        elif missing := [name for name in self.features if name not in names]:
            observations.refuse(True, f"needs the feature {brief(missing[0])}")
        else:
            rows[:, :-1] = matrix[:, [names.index(name) for name in self.features]]

    def _read_items(self, observations: Observations, items: list[Any], rows: Rows) -> None:
        """Fills in the features from a list or a map for each observation."""
        size = len(self.features)
        pick = itemgetter(*self.features, self.features[0])  # The spare key makes it give a tuple even for one.
        wrong = self._wrong_features()
        faults: dict[str, list[int]] = {}
        for position, item in paced(enumerate(items), every=256):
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
