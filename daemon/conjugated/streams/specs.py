"""Stream specs: checked settings, with the model and the retention that they describe.

Streams with equal settings share one spec, so a million streams need only as many Python objects as there are
distinct settings. A spec never changes: `configure` gives a stream another one. A spec also turns a stream's rows
into `SufficientStatistics`, from which every answer is computed.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.messages import Duration, Settings

from ..compiled.kernels import Codes, Floats, Rows
from ..models import MODELS, AnyModel
from ..statistics.base import COUNT, WEIGHT
from .retention import TIME, HalfLife, Retention, Window

_DURATIONS = ("half_life", "window", "expire_after")
_COMMON = ("model", "prior", *_DURATIONS)  # The settings that every model takes. Its `options` name the others.
_UNITS = {"ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0, "w": 604800.0}
_DURATION = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d|w)?\s*")


def parse_duration(duration: Duration, what: str) -> float:
    """Seconds, from a number or a text such as "10m". `what` names the setting in a refusal."""
    seconds = np.nan
    if not isinstance(duration, str):
        seconds = float(duration)
    elif match := _DURATION.fullmatch(duration):
        seconds = float(match[1]) * _UNITS[match[2] or "s"]
    if not 1e-3 <= seconds <= 1e12:
        raise Refused(f"{what} takes seconds (0.001 to 1e12) or a time such as '90s' or '10m'; got {brief(duration)}")
    return seconds


def model_named(name: str | None) -> type[AnyModel]:
    """The class of the model that users call by this name."""
    if name not in MODELS:
        raise Refused(f"model must be one of {', '.join(sorted(MODELS))}; got {brief(name)}")
    return MODELS[name]


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Settings after `configure`. What belonged to a replaced model, or a replaced retention, goes with it."""
    kept = msgspec.structs.asdict(settings)
    if changes.get("model", settings.model) != settings.model:
        carried = {*_COMMON, *model_named(changes["model"]).options} - {"prior"}
        kept = {name: value for name, value in kept.items() if name in carried}
    if changes.get("half_life") is not None or changes.get("window") is not None:
        kept |= {"half_life": None, "window": None}
    return Settings(**{**kept, **changes})


def _checked_settings(given: Settings, model: type[AnyModel]) -> Settings:
    """A copy with all durations in seconds. Refuses settings that the model does not take, and impossible bounds."""
    settings = msgspec.structs.replace(given)
    for name, value in msgspec.structs.asdict(settings).items():
        if value is None:
            continue
        if name not in (*_COMMON, *model.options):
            raise Refused(f"{name}= does not apply to model {model.name}")
        if name in _DURATIONS:
            setattr(settings, name, parse_duration(value, name))
        if name in ("min", "max") and not np.isfinite(value):
            raise Refused(f"{name} must be a finite number; got {value}")
    if settings.min is not None and settings.max is not None and settings.min > settings.max:
        raise Refused(f"min, {settings.min:g}, is above max, {settings.max:g}")
    return settings


class StreamSpec:
    """Settings that have been checked; making one raises `Refused` if they are not valid.

    Two specs are the same if their `key` is, and share a table if their `table_key` is. `held_bytes` is about what
    the spec itself takes.
    """

    def __init__(self, given: Settings) -> None:
        model = model_named(given.model)
        settings = _checked_settings(given, model)
        self.settings = settings
        self.model = model(settings)
        self.retention = self._retention()
        self.key = msgspec.json.encode(settings, order="sorted")
        # Specs that differ only in what is applied when someone asks take in data alike, and share a table.
        at_ingest = msgspec.structs.replace(settings, prior=None, variance=None)
        self.table_key = msgspec.json.encode(at_ingest) if self.model.statistic.mergeable else self.key
        # The objects above, with the prior's matrices and those that describe the statistic's columns.
        self.held_bytes = 5000 + 16 * len(self.key) + 32 * self.retention.accumulator_width
        # A vector stream that was not told its dimension learns it from its first observation.
        self.settled = "dimension" not in model.options or settings.dimension is not None

    def _retention(self) -> Retention:
        half_life = self.settings.half_life
        window = self.settings.window
        statistic = self.model.statistic
        if half_life is None and window is None:
            return Retention(statistic)
        if half_life is not None and window is not None:
            raise Refused("a stream takes half_life= or window=, not both")
        self.require_mergeable("half_life= or window=")
        return Window(statistic, float(window)) if window else HalfLife(statistic, float(half_life or 0))

    def require_mergeable(self, what: str) -> None:
        if not self.model.statistic.mergeable:
            raise Refused(f"{self.model.name} is approximate and depends on order, so it cannot take {what}")

    def check_takes_over(self, earlier: "StreamSpec") -> None:
        """Refuses if this spec cannot read the data of an earlier one. A filter's state has its prior built in."""
        if self.settings.prior != earlier.settings.prior:
            self.require_mergeable("another prior")

    def with_prior(self, prior: dict[str, Any] | None) -> "StreamSpec":
        """This spec, or for one read the same with another prior."""
        if prior is None:
            return self
        self.require_mergeable("another prior")
        return StreamSpec(msgspec.structs.replace(self.settings, prior=prior))

    def accumulators_at(self, rows: Rows, series: Codes, size: int, at: float | None, now: float) -> Rows:
        """An accumulator for each of `size` series as of `at`, by default now. `series` says whose each row is."""
        if at is not None and at < now and self.retention.forgets:
            newest = rows[rows[:, COUNT] > 0, TIME].max(initial=-np.inf)
            if at < newest:
                raise Refused(f"at= cannot be before the newest observation, at {newest:.6f}; got {at}")
        return self.retention.at(rows, series, size, now if at is None else at)

    def sufficient_statistics(self, accumulators: Rows, labels: Sequence[str] = ()) -> "SufficientStatistics":
        """What one stream has seen."""
        return SufficientStatistics(self, accumulators if self.model.statistic.by_label else accumulators[0], labels)


class SufficientStatistics(NamedTuple):
    """The statistics of one stream at one time or, for a vectorised model, of many."""

    spec: StreamSpec
    accumulators: Floats
    labels: Sequence[str] = ()
    unseen_labels: int = 0  # How many more the streams beside it have.

    @property
    def data(self) -> Any:
        return self.spec.model.read(self.accumulators, self.labels)

    @property
    def posterior(self) -> Any:
        model = self.spec.model
        posterior = model.posterior(self.data)
        return model.with_unseen(posterior, self.unseen_labels) if self.unseen_labels else posterior

    @property
    def known_labels(self) -> Sequence[str]:
        return self.spec.model.known_labels(self.accumulators, self.labels)

    @property
    def count(self) -> Any:
        return self._total(COUNT)

    @property
    def weight(self) -> Any:
        return self._total(WEIGHT)

    def with_labels(self, labels: Collection[str]) -> "SufficientStatistics":
        """As if each label had also been seen, with no weight."""
        if not self.spec.model.statistic.by_label:
            return self
        wanted = set(labels)
        more = sorted(wanted.difference(self.labels))
        accumulators = np.pad(self.accumulators, ((0, len(more)), (0, 0)))
        every = [*self.labels, *more]
        accumulators[:, COUNT] += [label in wanted for label in every]
        return SufficientStatistics(self.spec, accumulators, every)

    def _total(self, column: int) -> Any:
        return self.accumulators[:, column].sum() if self.spec.model.statistic.by_label else self.accumulators.T[column]
