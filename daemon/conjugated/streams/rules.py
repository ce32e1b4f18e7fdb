"""What a stream becomes when its first observation creates it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from conjugated_client.protocol.errors import OverLimit, Refused, brief
from conjugated_client.protocol.messages import Settings

from ..compiled.codes import groups
from ..distributions.parameters import parse
from ..models import MODELS
from ..pacing import paced, pause
from .patterns import Glob, may_overlap
from .records import Override
from .specs import StreamSpec, changed, model_named
from .texts import Texts

_glob = lru_cache(maxsize=4096)(Glob)


class Rule(Settings, kw_only=True):
    match: str

    @property
    def settings(self) -> Settings:
        return Settings(**{name: getattr(self, name) for name in Settings.__struct_fields__})


@dataclass(frozen=True)
class Policy:
    """What the settings file says about streams."""

    rules: Sequence[Rule] = ()
    auto_create: bool = True
    most_streams: int = 10_000_000
    most_labels: int = 100_000
    has_alerts: bool = False

    def check_room(self, name: str, streams: int) -> None:
        if streams > self.most_streams:
            raise OverLimit(f"stream {brief(name)} {self.no_room}")

    def check_labels(self, name: str, labels: int) -> None:
        if labels > self.most_labels:
            raise OverLimit(f"stream {brief(name)} may have {self.most_labels} labels (limits.labels), not {labels}")

    @property
    def no_room(self) -> str:
        return f"cannot be created: the daemon holds its limit of {self.most_streams} streams (limits.streams)"

    def classify(self, names: Texts, overrides: Sequence[Override]) -> Iterator[tuple["Recipe", NDArray[np.intp]]]:
        """Groups names by the rule and the overrides that match them."""
        rule_of = np.full(names.size, len(self.rules))
        for position, rule in reversed(list(enumerate(self.rules))):
            rule_of[_glob(rule.match).matches(names)] = position
        masks = ((override, _glob(override.pattern).matches(names)) for override in paced(overrides, every=8))
        matched = [(override, mask) for override, mask in masks if mask.any()]
        keys = rule_of
        for _, mask in paced(matched, every=1):
            keys = np.unique(2 * keys + mask, return_inverse=True)[1]
        for _, members in groups(keys):
            position = rule_of[members[0]]
            rule_settings = self.rules[position].settings if position < len(self.rules) else None
            applying = [override for override, mask in matched if mask[members[0]]]
            yield Recipe(rule_settings, applying, self.auto_create), members


@dataclass
class Recipe:
    rule: Settings | None
    overrides: list[Override]
    auto_create: bool

    def settings(self, base: Settings | None = None) -> Settings:
        return reduce(changed, (override.changes for override in self.overrides), base or self.rule or Settings())

    def spec(self, suggested: Settings) -> StreamSpec:
        """`suggested` is what the first value suggests. Refusals continue the sentence "stream 'x' ..."."""
        if self.rule is None and not self.auto_create:
            raise Refused("does not exist, matches no rule, and auto_create is off")
        settings = self.rule or Settings()
        try:
            if settings.model is None:
                said = {key: value for key, value in msgspec.structs.asdict(settings).items() if value is not None}
                settings = changed(suggested, said)
            settings = self.settings(settings)
            spec = StreamSpec(settings) if settings.model else None
        except Refused as error:
            raise Refused(f"cannot be created: {error}") from None
        if spec is None:
            raise Refused("does not exist, and its model cannot be told from this observation: create it first")
        return settle(spec, suggested.dimension)


def checked_override(pattern: str, changes: dict[str, Any]) -> Override:
    """Refuses what could suit no stream. Whether it suits a given stream shows only when that one comes."""
    Glob(pattern)
    given = parse(changes, Settings, "the change")
    causes = []
    for model in [model_named(given.model)] if given.model else MODELS.values():
        settings = msgspec.structs.replace(given, model=model.name)
        if "variance" in model.options and settings.variance is None:
            settings.variance = 1.0
        if "features" in model.options:  # Its prior's size follows from features that are not known yet.
            settings.features, settings.prior = ["x"], None if given.model else settings.prior
        try:
            StreamSpec(settings)
        except Refused as error:
            causes.append(error)
        else:
            return Override(pattern, changes)
    if given.model is None and given.prior is not None:
        raise Refused(f"the prior suits no model, or needs model= beside it; got {brief(given.prior)}")
    raise causes[-1]


def undone_pattern(overrides: Sequence[Override], rules: Sequence[Rule]) -> str | None:
    """A remembered pattern whose settings were all set back to None, and which no longer makes any difference.

    None also cancels what a rule or an earlier pattern says, so a pattern that may do so is never given.
    """
    by_pattern: dict[str, dict[str, Any]] = {}
    for override in overrides:
        by_pattern.setdefault(override.pattern, {}).update(override.changes)
    saying = [(rule.match, msgspec.structs.asdict(rule)) for rule in rules] + list(by_pattern.items())
    # A prior brings its streams' model along. Patterns that have nothing left but that model are the last choice.
    for leftovers in ((), ("model", "variance")):
        for pattern, changes in by_pattern.items():
            ignored = leftovers if "prior" in changes else ()
            if any(value is not None for key, value in changes.items() if key not in ignored):
                continue
            keys = changes.keys() - ignored
            setters = (other for other, said in saying if any(said.get(key) is not None for key in keys))
            if not any(may_overlap(pattern, other) for other in setters):
                return pattern
            pause()
    return None


def settle(spec: StreamSpec, dimension: int | None) -> StreamSpec:
    if spec.settled or dimension is None:
        return spec
    try:
        return StreamSpec(msgspec.structs.replace(spec.settings, dimension=dimension))
    except Refused as error:
        raise Refused(f"cannot take its dimension from this value: {error}") from None
