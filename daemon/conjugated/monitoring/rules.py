"""What the settings file says to watch for.

An alert rule's `when` is a threshold on an estimate, or a length of silence. The estimate is a posterior probability
or a quantile of the next value, and knows how to measure itself on a group of streams.
"""

import re
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from conjugated_client.protocol.errors import Refused, brief

from ..distributions.undefined import Real
from ..inference.arms import scalar
from ..inference.summary_rows import estimate_of
from ..models import AnyModel
from ..models.base import Given
from ..streams.specs import SufficientStatistics, parse_duration

ABOVE, BELOW = 1, -1  # Sides, as signs.

_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_PROBABILITY = re.compile(rf"P\(\s*(.+?)\s*([<>])\s*{_NUMBER}\s*\)\s+above\s+{_NUMBER}", re.IGNORECASE)
_QUANTILE = re.compile(rf"quantile\(\s*{_NUMBER}\s*\)\s+(above|below)\s+{_NUMBER}", re.IGNORECASE)
_SILENCE = re.compile(r"silent for (.+)", re.IGNORECASE)


class Probability(NamedTuple):
    """The posterior probability that a parameter is on one side of a bound."""

    parameter: str
    side: int
    bound: float

    @property
    def labels(self) -> list[str]:
        """The parameter may be a label that a stream has not seen yet."""
        return [self.parameter]

    def needs_single_streams(self, model: AnyModel) -> bool:
        return False

    def measure(self, stats: SufficientStatistics) -> tuple[Real, Any]:
        """The probability, and whether the data by itself points that way."""
        model = stats.spec.model
        posterior = stats.posterior
        if self.parameter in model.derived(posterior):  # It has no MLE to say where the data points.
            *others, last = model.leading(posterior)
            choices = f"{', '.join(others)} or {last}" if others else last
            raise Refused(f"an alert on a {model.name} stream takes {choices}, or a quantile")
        marginal = scalar(model, posterior, self.parameter)
        probability = marginal.sf(self.bound) if self.side == ABOVE else marginal.cdf(self.bound)
        mle = estimate_of(model.mle(stats.data), self.parameter)
        return probability, self.side * (mle - self.bound) > 0


class Quantile(NamedTuple):
    """A quantile of the next observation."""

    level: float

    @property
    def labels(self) -> list[str]:
        return []

    def needs_single_streams(self, model: AnyModel) -> bool:
        """A count's quantile is found by a search."""
        return model.discrete

    def measure(self, stats: SufficientStatistics) -> tuple[Real, Any]:
        """The quantile, and True, since it has no MLE that could disagree."""
        model = stats.spec.model
        if not model.univariate:
            raise Refused(f"{model.name} predicts no single number, so it has no quantile")
        return model.predictive(stats.posterior, Given()).quantile(self.level), True


class Threshold(NamedTuple):
    """Fires beyond one level, and clears only back beyond another, so that it does not flap."""

    estimate: Probability | Quantile
    side: int
    fire: float
    clear: float


class AlertRule(msgspec.Struct, forbid_unknown_fields=True):
    """One `[[alerts]]` table."""

    name: str
    match: str
    when: str
    clear: float | None = None
    min_weight: Annotated[float, msgspec.Meta(ge=0)] = 10
    trust_prior: bool = False

    def condition(self) -> Threshold | float:
        """What `when` says: a threshold, or the seconds of silence."""
        if match := _SILENCE.fullmatch(self.when.strip()):
            return parse_duration(match[1], "silent for")
        threshold = _parse_threshold(self.when)
        if self.clear is None:
            return threshold
        if not threshold.side * (threshold.fire - self.clear) >= 0:
            raise Refused(f"clear must be on the quiet side of {threshold.fire:g}; got {self.clear:g}")
        return threshold._replace(clear=self.clear)


def _parse_threshold(when: str) -> Threshold:
    """With the default level for clearing: a quarter of a probability's odds, or 5% back from a quantile's bound."""
    if match := _PROBABILITY.fullmatch(when.strip()):
        parameter, sign, bound, level = match.groups()
        fire = float(level)
        if 0 < fire < 1:
            estimate = Probability(parameter, ABOVE if sign == ">" else BELOW, float(bound))
            return Threshold(estimate, ABOVE, fire, clear=fire / (fire + 4 * (1 - fire)))
    if match := _QUANTILE.fullmatch(when.strip()):
        level, word, bound = match.groups()
        if 0 < float(level) < 1:
            side = ABOVE if word.lower() == "above" else BELOW
            fire = float(bound)
            return Threshold(Quantile(float(level)), side, fire, clear=fire - side * 0.05 * abs(fire))
    forms = "'P(p > 0.02) above 0.95', 'quantile(0.99) above 0.5' or 'silent for 5m'"
    raise Refused(f"when must be like {forms}; got {brief(when)}")


class ChangeRule(msgspec.Struct, forbid_unknown_fields=True):
    """A rule that watches streams for a change of level."""

    match: str
    name: str = "change"
    detector: Literal["page_hinkley", "adwin"] = "page_hinkley"
    alert: bool = True
    restart: bool = False
