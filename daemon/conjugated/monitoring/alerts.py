"""Deciding which alerts fire and clear."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from conjugated_client.protocol.errors import Refused

from ..compiled.codes import distinct
from ..compiled.kernels import Codes, Mask
from ..pacing import pause
from ..statistics.base import WEIGHT
from ..storage.alerts import Alerts
from ..streams.columns import grown
from ..streams.patterns import Glob
from ..streams.specs import StreamSpec, SufficientStatistics
from ..streams.store import Dirty, Streams
from ..streams.stream_batches import StreamBatch, extract
from ..streams.texts import Texts
from .rules import AlertRule, Quantile, Threshold

MOST_FIRING = 10_000


class Verdict(NamedTuple):
    """An alert's new state for one stream, or why it cannot have one."""

    name: str
    stream: str
    state: str
    value: float | None
    message: str


class Watch:
    def __init__(self, rules: Sequence[AlertRule], streams: Streams, now: float) -> None:
        self._rules = {rule.name: (rule, Glob(rule.match), rule.condition()) for rule in rules}
        self._streams = streams
        # When live data last came, if any rule asks. What was there at the start counts as heard then.
        minds_silence = any(isinstance(condition, float) for _, _, condition in self._rules.values())
        self._heard = np.where(streams.spec_of[: streams.names.end] > 0, now, 0.0) if minds_silence else None

    def plan(self, streams: Streams, alerts: Alerts, now: float) -> Callable[[], list[Verdict]] | None:
        """Copies what must be judged: streams that took live data, and those whose alerts are firing."""
        if not self._rules and not alerts.firing:
            return None
        live = self._live(streams, now)
        verdicts: list[Verdict] = []
        firing: dict[str, list[str]] = {}
        for name, stream in alerts.firing:
            firing.setdefault(name, []).append(stream)
        thresholds: list[tuple[AlertRule, Glob, Threshold, Codes]] = []
        for name in firing.keys() | self._rules.keys():
            names = Texts.of(firing.get(name, []))
            held = streams.names.find(names)
            rule, glob, condition = self._rules.get(name, (None, None, None))
            gone = (streams.spec_of[held] == 0) | (~glob.matches(names) if glob else True)
            verdicts += [
                Verdict(name, stream, "cleared", None, "the stream or its rule is gone")
                for stream in names.take(np.flatnonzero(gone).astype(np.uint32)).tolist()
            ]
            if rule and glob and isinstance(condition, Threshold):
                thresholds.append((rule, glob, condition, held[~gone]))
            elif rule and glob and isinstance(condition, float):
                verdicts += self._judge_silence(rule, glob, condition, held[~gone], live, now)
        jobs = _copy_for(thresholds, streams, live) if thresholds else []
        if not jobs and not verdicts:
            return None

        def judge() -> list[Verdict]:
            for rule, threshold, stream_batch, is_chosen, was_firing in jobs:
                own = stream_batch if is_chosen.all() else stream_batch.only(is_chosen)
                verdicts.extend(_judge(rule, threshold, own, was_firing[is_chosen], now))
            return verdicts

        return judge

    def _live(self, streams: Streams, now: float) -> Codes:
        if streams is not self._streams:  # A compaction gave every stream another number.
            renumbered = streams.names.find(self._streams.names.texts)
            streams.flag(renumbered[self._streams.take_dirty(Dirty.LIVE)], Dirty.LIVE)
            if self._heard is not None:
                size = min(self._heard.size, renumbered.size)
                heard, self._heard = self._heard[:size], np.zeros(streams.names.end)
                self._heard[renumbered[:size]] = heard
            self._streams = streams
        live = streams.take_dirty(Dirty.LIVE)
        if self._heard is not None:
            self._heard = grown(self._heard, self._heard.size, streams.names.end)
            self._heard[live] = now
        return live[streams.spec_of[live] > 0]

    def _judge_silence(
        self, rule: AlertRule, glob: Glob, seconds: float, firing: Codes, live: Codes, now: float
    ) -> Iterator[Verdict]:
        assert self._heard is not None
        texts, heard = self._streams.names.texts, self._heard[: self._streams.names.end]
        for stream in texts.take(np.sort(firing[np.isin(firing, live, kind="table")])).tolist():
            yield Verdict(rule.name, stream, "cleared", 0.0, rule.when)
        # Only those that fell silent lately, so that long-dead streams cost nothing.
        quiet = np.flatnonzero((heard > max(now - seconds - 60, 0)) & (heard < now - seconds)).astype(np.uint32)
        quiet = quiet[(self._streams.spec_of[quiet] > 0) & ~np.isin(quiet, firing, kind="table")]
        for number in quiet[glob.matches(texts.take(quiet))][:MOST_FIRING].tolist():
            yield Verdict(rule.name, texts.text(number), "firing", now - float(heard[number]), rule.when)


def _copy_for(
    thresholds: list[tuple[AlertRule, Glob, Threshold, Codes]], streams: Streams, live: Codes
) -> list[tuple[AlertRule, Threshold, StreamBatch, Mask, Mask]]:
    """One copy of the streams for all rules. Each job says which of them it judges, and which were firing."""
    candidates = distinct(np.concatenate([live, *(firing for *_, firing in thresholds)]))
    names = streams.names.texts.take(candidates)
    is_live = np.isin(candidates, live, kind="table")
    is_needed = np.zeros(candidates.size, bool)
    choices = []
    for rule, glob, threshold, firing in thresholds:
        pause()
        was_firing = np.isin(candidates, firing, kind="table")
        is_chosen = was_firing | (is_live & glob.matches(names))
        is_needed |= is_chosen
        choices.append((rule, threshold, is_chosen, was_firing))
    needed = np.flatnonzero(is_needed)
    jobs = []
    for stream_batch, positions in extract(streams, candidates[needed]):
        places = needed[positions]
        for rule, threshold, is_chosen, was_firing in choices:
            if is_chosen[places].any():
                jobs.append((rule, threshold, stream_batch, is_chosen[places], was_firing[places]))
        pause()
    return jobs


def _judge(
    rule: AlertRule, threshold: Threshold, stream_batch: StreamBatch, was_firing: Any, now: float
) -> Iterator[Verdict]:
    spec, (estimate, side, fire, clear) = stream_batch.spec, threshold
    many = spec.model.vectorised and not (isinstance(estimate, Quantile) and spec.model.discrete)
    all_stats = (
        [SufficientStatistics(spec, stream_batch.accumulators_at(None, now))]
        if many
        else stream_batch.per_stream(None, now)
    )
    values, supported = np.full(was_firing.size, np.nan), np.zeros(was_firing.size, bool)
    plain_spec = _with_default_prior(spec)
    for position, stats in enumerate(all_stats):
        place = slice(None) if many else position
        stats = stats if isinstance(estimate, Quantile) else stats.with_labels([estimate.parameter])
        try:
            value, agrees = estimate.measure(stats)
            unaided = estimate.measure(stats._replace(spec=plain_spec))[0]
        except (Refused, KeyError) as error:
            yield Verdict(rule.name, stream_batch.names.text(position), "unsuited", None, str(error))
            break
        values[place] = np.where(spec.model.improper(stats.posterior), np.nan, value)
        supported[place] = rule.trust_prior or agrees & (stats.weight >= rule.min_weight) & (
            side * (unaided - fire) > 0
        )
    fires = ~was_firing & supported & (side * (values - fire) > 0)
    # Once forgetting or a reset has left little data, a prior must not keep an alert up either.
    weights = np.bincount(stream_batch.owners, stream_batch.accumulators_at(None, now)[:, WEIGHT], was_firing.size)
    clears = was_firing & (~(side * (values - clear) > 0) | ((weights < rule.min_weight / 2) & (not rule.trust_prior)))
    for position in np.flatnonzero(fires | clears)[: 2 * MOST_FIRING].tolist():
        known = float(values[position]) if np.isfinite(values[position]) else None
        yield Verdict(
            rule.name, stream_batch.names.text(position), "firing" if fires[position] else "cleared", known, rule.when
        )


@functools.lru_cache(maxsize=256)
def _with_default_prior(spec: StreamSpec) -> StreamSpec:
    return StreamSpec(msgspec.structs.replace(spec.settings, prior=None)) if spec.model.statistic.mergeable else spec
