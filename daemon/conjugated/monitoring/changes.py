"""Noticing that a stream's level has changed, with river's detectors on standardised values.

Each stream that matches a rule gets a detector, which sees its values in the order of their arrival. There are two
kinds: the Page-Hinkley test (Page, "Continuous inspection schemes", 1954) and ADWIN (Bifet and Gavaldà, "Learning
from time-changing data with adaptive windowing", 2007). Detectors are not stored, so they warm up again after a
restart.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.codes import groups
from ..compiled.kernels import Codes
from ..observations.columns import Encoded, Observations
from ..pacing import paced
from ..streams.ingest import screen
from ..streams.patterns import Glob
from ..streams.store import Streams
from ..streams.texts import Texts
from .rules import ChangeRule

MOST_WATCHED = 10_000  # Each detector is a Python object. Beyond so many, the longest idle is dropped.
WARM_UP = 30  # The values that give a first mean and deviation, before any is scored.
FARTHEST = 4.0  # Scores are clipped to so many standard deviations: no lone outlier should pass for a change.


def _makers() -> dict[str, Callable[[], Any]]:
    """For each name of a detector, a function that makes a new one. They suit standardised values."""
    from river import drift  # It takes a second to import, so only a daemon with such rules does.

    # Below alpha = 1, Page-Hinkley's sums lose their drift on a long stream, and noise sets it off.
    return {
        "page_hinkley": lambda: drift.PageHinkley(min_instances=1, delta=0.5, threshold=15, alpha=1),
        "adwin": lambda: drift.ADWIN(delta=0.002, clock=8),
    }


class Detector:
    """Standardises by the mean and deviation since the last change, so that units make no difference."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._inner = make()  # River's detector.
        self._size = 0
        self._mean = 0.0
        self._squares = 0.0  # The sum of squared deviations from the mean.

    def changes(self, values: Iterable[float]) -> Iterator[int]:
        """The positions at which it notices a change. It keeps what it has seen only if it is run to the end."""
        # The loop runs for every value, and local variables are quicker than attributes.
        inner, size, mean, squares = self._inner, self._size, self._mean, self._squares
        for position, value in enumerate(values):
            gap = value - mean
            if size >= WARM_UP:
                deviation = math.sqrt(squares / (size - 1))
                if deviation:
                    score = gap / deviation
                elif gap:  # After constant values, any other is as far off as can be.
                    score = math.copysign(FARTHEST, gap)
                else:
                    score = 0.0
                if abs(score) > FARTHEST:  # An outlier is clipped for the mean and deviation too.
                    score = math.copysign(FARTHEST, gap)
                    gap = score * deviation
                inner.update(score)
                if inner.drift_detected:
                    yield position
                    # It starts afresh, with this value as the first of the new level.
                    inner = self._make()
                    size = 0
                    mean = 0.0
                    squares = 0.0
                    gap = value
            elif size == WARM_UP - 1:  # The detector must know the level that the warm-up had.
                for _ in range(WARM_UP):
                    inner.update(0.0)
            # Welford's update (Knuth, The Art of Computer Programming, section 4.2.2).
            size += 1
            mean += gap / size
            squares += gap * gap * (size - 1) / size
        self._inner, self._size, self._mean, self._squares = inner, size, mean, squares


class Change(NamedTuple):
    """A change that a rule noticed, with the value and the time of the observation that revealed it."""

    rule: ChangeRule
    stream: str
    value: float
    time: float
    batch: Observations
    since: NDArray[np.intp]  # The stream's positions in that batch, from the one that revealed the change. A view.


class Changes:
    """The detectors of all the streams that the rules watch."""

    def __init__(self, rules: Sequence[ChangeRule]) -> None:
        self._rules = [(rule, Glob(rule.match)) for rule in rules]
        self._makers = _makers() if rules else {}
        self._detectors: dict[str, Detector] = {}  # The longest idle comes first.

    def forget(self, streams: Streams, chosen: Codes | None = None) -> None:
        """Drops the detectors of the chosen streams, or all."""
        names = list(self._detectors)
        if chosen is not None:
            is_chosen = np.isin(streams.names.find(Texts.of(names)), chosen)
            names = list(compress(names, is_chosen))
        for name in names:
            del self._detectors[name]

    def detect(self, streams: Streams, names: Texts, observations: Observations) -> Iterator[Change]:
        """The changes in a batch that has been applied."""
        rule_of = self._first_rules(names)
        numbers = streams.names.find(names)
        accepted = observations.accepted()
        part = observations if accepted is None else observations.take(accepted)
        part = part.take(np.flatnonzero(rule_of.take(part.codes) >= 0))
        tables = streams.table_of_spec[streams.spec_of[numbers.take(part.codes)]]
        for table, chosen in groups(tables):
            model = streams.tables[table].spec.model
            if not model.univariate:
                continue
            alike, encoded = screen(model, part.take(chosen))
            levels, counted = _levels(alike, encoded)
            times = np.broadcast_to(alike.times, len(alike))
            for _, among_counted in paced(groups(numbers.take(alike.codes[counted])), every=16):
                own = counted[among_counted]  # One stream's positions in `alike`.
                code = alike.codes[own[0]]
                rule, _ = self._rules[rule_of[code]]
                name = names.text(code)
                detector = self._detector_for(name, rule)
                for position in list(detector.changes(paced(levels[own].tolist(), every=512))):
                    first = own[position]
                    yield Change(rule, name, float(alike.values[first]), float(times[first]), alike, own[position:])

    def _first_rules(self, names: Texts) -> NDArray[np.intp]:
        """For each name, the position of the first rule that matches it, or -1."""
        rule_of = np.full(names.size, -1, np.intp)
        for position, (_, glob) in reversed(list(enumerate(self._rules))):
            rule_of[glob.matches(names)] = position
        return rule_of

    def _detector_for(self, name: str, rule: ChangeRule) -> Detector:
        """A stream's detector, which is made if need be. Taking it out and putting it back makes it the newest."""
        detector = self._detectors.pop(name, None) or Detector(self._makers[rule.detector])
        self._detectors[name] = detector
        if len(self._detectors) > MOST_WATCHED:
            longest_idle = next(iter(self._detectors))
            del self._detectors[longest_idle]
        return detector


def _levels(observations: Observations, encoded: Encoded) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Each value for one trial or unit of exposure, and the positions of those that are finite and have weight."""
    levels = encoded.values / encoded.sizes if encoded.sizes.size else encoded.values
    counts = np.isfinite(levels)
    if observations.weights is not None:
        counts &= observations.weights > 0
    return levels, np.flatnonzero(counts)
