"""What the settings file says to watch for."""

import re
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from conjugated_client.protocol.errors import Refused, brief

from ..inference.arms import scalar
from ..inference.summary_rows import estimate_of
from ..models.base import Given
from ..models.lognormal import LognormalMean
from ..streams.specs import SufficientStatistics, parse_duration

_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_PROBABILITY = re.compile(rf"P\(\s*(.+?)\s*([<>])\s*{_NUMBER}\s*\)\s+above\s+{_NUMBER}", re.IGNORECASE)
_QUANTILE = re.compile(rf"quantile\(\s*{_NUMBER}\s*\)\s+(above|below)\s+{_NUMBER}", re.IGNORECASE)
_SILENCE = re.compile(r"silent for (.+)", re.IGNORECASE)


class Probability(NamedTuple):
    parameter: str
    side: int  # 1 for above the bound, -1 for below.
    bound: float

    def measure(self, stats: SufficientStatistics) -> tuple[Any, Any]:
        """The estimate, and whether the data by itself points that way."""
        model = stats.spec.model
        marginal = scalar(model, stats.posterior, self.parameter)
        if isinstance(marginal, LognormalMean):
            raise Refused("an alert on a lognormal stream takes median, log_mean or log_variance, or a quantile")
        mle = estimate_of(model.mle(stats.data), self.parameter)
        return marginal.sf(self.bound) if self.side > 0 else marginal.cdf(self.bound), self.side * (
            mle - self.bound
        ) > 0


class Quantile(NamedTuple):
    level: float

    def measure(self, stats: SufficientStatistics) -> tuple[Any, Any]:
        model = stats.spec.model
        if not model.vectorised:
            raise Refused(f"{model.name} predicts no single number, so it has no quantile")
        return model.predictive(stats.posterior, Given()).quantile(self.level), True


class Threshold(NamedTuple):
    """Fires beyond one level, and clears only back beyond another."""

    estimate: Probability | Quantile
    side: int
    fire: float
    clear: float


class AlertRule(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    match: str
    when: str
    clear: float | None = None
    min_weight: Annotated[float, msgspec.Meta(ge=0)] = 10
    trust_prior: bool = False

    def condition(self) -> Threshold | float:
        """For silence, its seconds."""
        when = self.when.strip()
        if match := _SILENCE.fullmatch(when):
            return parse_duration(match[1], "silent for")
        if (match := _PROBABILITY.fullmatch(when)) and 0 < (fire := float(match[4])) < 1:
            estimate = Probability(match[1], 1 if match[2] == ">" else -1, float(match[3]))
            threshold = Threshold(estimate, 1, fire, fire / (fire + 4 * (1 - fire)))  # A quarter of the odds.
        elif (match := _QUANTILE.fullmatch(when)) and 0 < float(match[1]) < 1:
            side, fire = 1 if match[2].lower() == "above" else -1, float(match[3])
            threshold = Threshold(Quantile(float(match[1])), side, fire, fire - side * 0.05 * abs(fire))
        else:
            forms = "'P(p > 0.02) above 0.95', 'quantile(0.99) above 0.5' or 'silent for 5m'"
            raise Refused(f"when must be like {forms}; got {brief(self.when)}")
        if self.clear is not None and not threshold.side * (fire - self.clear) >= 0:
            raise Refused(f"clear must be on the quiet side of {fire:g}; got {self.clear:g}")
        return threshold if self.clear is None else threshold._replace(clear=self.clear)


class ChangeRule(msgspec.Struct, forbid_unknown_fields=True):
    match: str
    name: str = "change"
    detector: Literal["page_hinkley", "adwin"] = "page_hinkley"
    alert: bool = True
    restart: bool = False
