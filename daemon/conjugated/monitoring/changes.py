"""Noticing that a stream's level has changed, with river's detectors on standardised values."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.codes import groups
from ..compiled.kernels import Codes
from ..observations.columns import Observations
from ..pacing import paced
from ..streams.ingest import screen
from ..streams.patterns import Glob
from ..streams.store import Streams
from ..streams.texts import Texts
from .rules import ChangeRule

MOST_WATCHED = 10_000
WARM_UP, FARTHEST = 30, 4.0  # Values, and standard deviations: no lone outlier should pass for a change.


def _makers() -> dict[str, Callable[[], Any]]:
    from river import drift  # A second to import.

    # Below alpha = 1, Page-Hinkley's sums lose their drift on a long stream, and noise sets it off.
    return {
        "page_hinkley": lambda: drift.PageHinkley(min_instances=1, delta=0.5, threshold=15, alpha=1),
        "adwin": lambda: drift.ADWIN(delta=0.002, clock=8),
    }


class Detector:
    """Standardises by the mean and deviation since the last change, so that units make no difference."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._inner, self._size, self._mean, self._squares = make(), 0, 0.0, 0.0

    def changes(self, values: Iterable[float]) -> Iterator[int]:
        """The positions at which it notices one."""
        inner, size, mean, squares = self._inner, self._size, self._mean, self._squares
        for position, value in enumerate(values):
            gap = value - mean
            if size >= WARM_UP:
                deviation = math.sqrt(squares / (size - 1))
                score = gap / deviation if deviation else math.copysign(FARTHEST, gap) if gap else 0.0
                if abs(score) > FARTHEST:
                    score = math.copysign(FARTHEST, gap)
                    gap = score * deviation
                inner.update(score)
                if inner.drift_detected:
                    yield position
                    inner, size, mean, squares, gap = self._make(), 0, 0.0, 0.0, value
            elif size == WARM_UP - 1:  # The detector must know the level that the warm-up had.
                for _ in range(WARM_UP):
                    inner.update(0.0)
            size += 1
            mean += gap / size
            squares += gap * gap * (size - 1) / size
        self._inner, self._size, self._mean, self._squares = inner, size, mean, squares


class Change(NamedTuple):
    rule: ChangeRule
    stream: str
    value: float
    time: float
    batch: Observations
    since: NDArray[np.intp]  # The stream's positions in that batch, from the one that revealed the change. A view.


class Changes:
    def __init__(self, rules: Sequence[ChangeRule]) -> None:
        self._rules = [(rule, Glob(rule.match)) for rule in rules]
        self._makers = _makers() if rules else {}
        self._detectors: dict[str, Detector] = {}  # The longest idle comes first.

    def forget(self, streams: Streams, chosen: Codes | None = None) -> None:
        """Drops the detectors of the chosen streams, or all."""
        names = list(self._detectors)
        for name in names if chosen is None else compress(names, np.isin(streams.names.find(Texts.of(names)), chosen)):
            del self._detectors[name]

    def detect(self, streams: Streams, names: Texts, observations: Observations) -> Iterator[Change]:
        """In a batch that has been applied. A stream follows the first rule that matches it."""
        rule_of = np.full(names.size, -1)
        for position, (_, glob) in reversed(list(enumerate(self._rules))):
            rule_of[glob.matches(names)] = position
        numbers, accepted = streams.names.find(names), observations.accepted()
        part = observations if accepted is None else observations.take(accepted)
        part = part.take(np.flatnonzero(rule_of.take(part.codes) >= 0))
        for table, chosen in groups(streams.table_of_spec[streams.spec_of[numbers.take(part.codes)]]):
            model = streams.tables[table].spec.model
            if not model.univariate:
                continue
            alike, encoded = screen(model, part.take(chosen))
            levels = encoded.values / encoded.sizes if encoded.sizes.size else encoded.values
            counted = np.flatnonzero(np.isfinite(levels) & (True if alike.weights is None else alike.weights > 0))
            times = np.broadcast_to(alike.times, len(alike))
            for _, own in paced(groups(numbers.take(alike.codes[counted])), every=16):
                own, code = counted[own], alike.codes[counted[own[0]]]
                rule, name = self._rules[rule_of[code]][0], names.text(code)
                self._detectors[name] = detector = self._detectors.pop(name, None) or Detector(
                    self._makers[rule.detector]
                )
                if len(self._detectors) > MOST_WATCHED:
                    del self._detectors[next(iter(self._detectors))]
                for position in list(detector.changes(paced(levels[own].tolist(), every=512))):
                    first = own[position]
                    yield Change(rule, name, float(alike.values[first]), float(times[first]), alike, own[position:])
