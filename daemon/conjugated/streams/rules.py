"""What a stream becomes when its first observation creates it.

Its settings come from three sources, of which each overrules the one before:

  1. What the first observation suggests. This counts only if the rule names no model, or for a vector's dimension.
  2. The first rule in the settings file whose pattern matches the name.
  3. The overrides that `configure` has left for matching patterns, oldest first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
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

_glob = lru_cache(maxsize=4096)(Glob)  # The same patterns are matched for every batch that brings a new name.


class Rule(Settings, kw_only=True):
    """A `[[streams]]` table of the settings file: the settings for new streams whose names match a glob."""

    match: str

    @property
    def settings(self) -> Settings:
        """The rule without its pattern."""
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
        """Refuses to create the named stream if there would then be so many streams."""
        if streams > self.most_streams:
            raise OverLimit(f"stream {brief(name)} {self.no_room}")

    def check_labels(self, name: str, labels: int) -> None:
        """Refuses if the named stream may not have so many labels."""
        if labels > self.most_labels:
            raise OverLimit(f"stream {brief(name)} may have {self.most_labels} labels (limits.labels), not {labels}")

    @property
    def no_room(self) -> str:
        """The reason for refusing a stream beyond the limit. It continues the sentence "stream 'x' ..."."""
        return f"cannot be created: the daemon holds its limit of {self.most_streams} streams (limits.streams)"

    def classify(self, names: Texts, overrides: Sequence[Override]) -> Iterator[tuple["Recipe", NDArray[np.intp]]]:
        """Groups names by the rule and the overrides that match them. Gives each group's recipe and positions."""
        rule_of = np.full(names.size, len(self.rules))  # Beyond the last rule stands for none.
        # Backwards, so that the first rule that matches is the last to be written.
        for position, rule in reversed(list(enumerate(self.rules))):
            rule_of[_glob(rule.match).matches(names)] = position
        masks = ((override, _glob(override.pattern).matches(names)) for override in paced(overrides, every=8))
        matched = [(override, mask) for override, mask in masks if mask.any()]
        # Each override splits every group in two. Renumbering after each split keeps the keys small.
        keys = rule_of
        for _, mask in paced(matched, every=1):
            _, keys = np.unique(2 * keys + mask, return_inverse=True)
        for _, members in groups(keys):
            position = rule_of[members[0]]
            rule_settings = self.rules[position].settings if position < len(self.rules) else None
            applying = [override for override, mask in matched if mask[members[0]]]
            yield Recipe(rule_settings, applying, self.auto_create), members


@dataclass
class Recipe:
    """The rule and the overrides that match a name."""

    rule: Settings | None
    overrides: list[Override]
    auto_create: bool

    def settings(self, base: Settings | None = None) -> Settings:
        """`base`, or else the rule's settings, after all the overrides."""
        settings = base or self.rule or Settings()
        for override in self.overrides:
            settings = changed(settings, override.changes)
        return settings

    def spec(self, suggested: Settings) -> StreamSpec:
        """The spec of a new stream, given what its first value suggests. Refusals continue "stream 'x' ..."."""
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
    Glob(pattern)  # Refuses a pattern that is too long.
    given = parse(changes, Settings, "the change")
    models = [model_named(given.model)] if given.model else MODELS.values()
    causes = []
    for model in models:
        try:
            StreamSpec(_trial_settings(given, model.name))
        except Refused as error:
            causes.append(error)
        else:
            return Override(pattern, changes)
    if given.model is None and given.prior is not None:
        raise Refused(f"the prior suits no model, or needs model= beside it; got {brief(given.prior)}")
    raise causes[-1]


def _trial_settings(given: Settings, model_name: str) -> Settings:
    """The given settings for one model, with stand-ins for what that model needs and a rule may supply later."""
    model = model_named(model_name)
    settings = msgspec.structs.replace(given, model=model.name)
    if "variance" in model.options and settings.variance is None:
        settings.variance = 1.0
    if "features" in model.options:
        settings.features = ["x"]
        if given.model:  # Its prior's size follows from features that are not known yet.
            settings.prior = None
    return settings


def undone_pattern(overrides: Sequence[Override], rules: Sequence[Rule]) -> str | None:
    """A remembered pattern whose settings were all set back to None, and which no longer makes any difference.

    None also cancels what a rule or an earlier pattern says, so a pattern that may do so is never given.
    """
    by_pattern: dict[str, dict[str, Any]] = {}
    for override in overrides:
        by_pattern.setdefault(override.pattern, {}).update(override.changes)
    sources = [(rule.match, msgspec.structs.asdict(rule)) for rule in rules]
    sources += by_pattern.items()
    # A prior brings its streams' model along. Patterns that have nothing left but that model are the last choice.
    for leftovers in ((), ("model", "variance")):
        for pattern, changes in by_pattern.items():
            ignored = leftovers if "prior" in changes else ()
            if any(value is not None for key, value in changes.items() if key not in ignored):
                continue
            keys = changes.keys() - ignored
            # The patterns that give a value to a setting which this one sets to None.
            setters = (other for other, said in sources if any(said.get(key) is not None for key in keys))
            if not any(may_overlap(pattern, other) for other in setters):
                return pattern
            pause()
    return None


def settle(spec: StreamSpec, dimension: int | None) -> StreamSpec:
    """Gives a vector spec that has no dimension yet the one of its first value. Any other spec stays as it is."""
    if spec.settled or dimension is None:
        return spec
    try:
        return StreamSpec(msgspec.structs.replace(spec.settings, dimension=dimension))
    except Refused as error:
        raise Refused(f"cannot take its dimension from this value: {error}") from None
