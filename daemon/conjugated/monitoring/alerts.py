"""Deciding which alerts fire and clear.

On the daemon's thread, `Watch.plan` copies the streams that need judging: those that took live data, and those whose
alerts are firing. The function that it gives then judges the copies on a worker, and returns the transitions.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from conjugated_client.protocol.errors import Refused

from ..compiled.codes import distinct
from ..compiled.kernels import Codes, Mask
from ..inference.arms import Arms
from ..pacing import pause
from ..storage.alerts import Alerts
from ..streams.columns import grown
from ..streams.patterns import Glob
from ..streams.specs import StreamSpec
from ..streams.store import Dirty, Streams
from ..streams.stream_batches import StreamBatch, extract
from ..streams.texts import Texts
from .rules import AlertRule, Threshold

MOST_FIRING = 10_000
# A silence is noticed only this soon after it passes its limit, so that long-dead streams cost nothing.
_NOTICE_SECONDS = 60


class Transition(NamedTuple):
    """An alert's new state for one stream or, if that is "unsuited", why it cannot have one."""

    name: str
    stream: str
    state: str
    value: float | None
    message: str


class _ThresholdRule(NamedTuple):
    rule: AlertRule
    glob: Glob
    threshold: Threshold
    firing: Codes  # The streams for which it is firing.


class _Job(NamedTuple):
    """One rule, to be judged on the chosen streams of a copy that all rules share."""

    rule: AlertRule
    threshold: Threshold
    batch: StreamBatch
    is_chosen: Mask
    was_firing: Mask


class Watch:
    """The alert rules, and when each stream last took live data."""

    def __init__(self, rules: Sequence[AlertRule], streams: Streams, now: float) -> None:
        self._rules = {rule.name: (rule, Glob(rule.match), rule.condition()) for rule in rules}
        self._streams = streams
        # The times are kept only if some rule is about silence. What was there at the start counts as heard then.
        minds_silence = any(isinstance(condition, float) for _, _, condition in self._rules.values())
        self._heard = np.where(streams.spec_of[: streams.names.end] > 0, now, 0.0) if minds_silence else None

    def plan(self, streams: Streams, alerts: Alerts, now: float) -> Callable[[], list[Transition]] | None:
        """Copies what must be judged, and gives the function that judges it. None if there is nothing."""
        if not self._rules and not alerts.firing:
            return None
        live = self._live(streams, now)
        firing_by_rule: dict[str, list[str]] = {}
        for name, stream in alerts.firing:
            firing_by_rule.setdefault(name, []).append(stream)

        transitions: list[Transition] = []
        thresholds: list[_ThresholdRule] = []
        for name in firing_by_rule.keys() | self._rules.keys():
            if name not in self._rules:
                transitions += _gone(name, firing_by_rule[name])
                continue
            rule, glob, condition = self._rules[name]
            names = Texts.of(firing_by_rule.get(name, []))
            firing = streams.names.find(names)
            is_gone = (streams.spec_of[firing] == 0) | ~glob.matches(names)
            transitions += _gone(name, names.take(np.flatnonzero(is_gone).astype(np.uint32)).tolist())
            if isinstance(condition, Threshold):
                thresholds.append(_ThresholdRule(rule, glob, condition, firing[~is_gone]))
            else:
                transitions += self._judge_silence(rule, glob, condition, firing[~is_gone], live, now)
        jobs = _copy_for(thresholds, streams, live) if thresholds else []
        if not jobs and not transitions:
            return None

        def judge() -> list[Transition]:
            for job in jobs:
                transitions.extend(_judge(job, now))
            return transitions

        return judge

    def _live(self, streams: Streams, now: float) -> Codes:
        """The streams that took live data since the last call, which are noted as heard now."""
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
    ) -> Iterator[Transition]:
        assert self._heard is not None
        texts = self._streams.names.texts
        heard_again = np.sort(firing[np.isin(firing, live, kind="table")])
        for stream in texts.take(heard_again).tolist():
            yield Transition(rule.name, stream, "cleared", 0.0, rule.when)
        heard = self._heard[: self._streams.names.end]
        is_newly_silent = (heard > max(now - seconds - _NOTICE_SECONDS, 0)) & (heard < now - seconds)
        silent = np.flatnonzero(is_newly_silent).astype(np.uint32)
        silent = silent[(self._streams.spec_of[silent] > 0) & ~np.isin(silent, firing, kind="table")]
        for number in silent[glob.matches(texts.take(silent))][:MOST_FIRING].tolist():
            yield Transition(rule.name, texts.text(number), "firing", now - float(heard[number]), rule.when)


def _gone(rule_name: str, streams: list[str]) -> list[Transition]:
    return [Transition(rule_name, stream, "cleared", None, "the stream or its rule is gone") for stream in streams]


def _copy_for(thresholds: list[_ThresholdRule], streams: Streams, live: Codes) -> list[_Job]:
    """Makes one copy of the streams that any rule must judge, and a job for each rule and stream batch."""
    candidates = distinct(np.concatenate([live, *(each.firing for each in thresholds)]))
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
    for batch, positions in extract(streams, candidates[needed]):
        places = needed[positions]
        for rule, threshold, is_chosen, was_firing in choices:
            if is_chosen[places].any():
                jobs.append(_Job(rule, threshold, batch, is_chosen[places], was_firing[places]))
        pause()
    return jobs


def _judge(job: _Job, now: float) -> Iterator[Transition]:
    """Unless the rule trusts the prior, an alert fires only if enough data would make it fire under the default one."""
    rule = job.rule
    estimate, side, fire, clear = job.threshold
    batch = job.batch if job.is_chosen.all() else job.batch.only(job.is_chosen)
    was_firing = job.was_firing[job.is_chosen]
    model = batch.spec.model
    default_spec = _with_default_prior(batch.spec)

    values = np.full(was_firing.size, np.nan)
    weights = np.zeros(was_firing.size)
    is_supported = np.zeros(was_firing.size, bool)
    arms = Arms([(batch, np.arange(was_firing.size))], None, now)
    for positions, stats, _ in arms.groups(singly=estimate.needs_single_streams(model)):
        stats = stats.with_labels(estimate.labels)
        try:
            value, data_agrees = estimate.measure(stats)
            under_default, _ = estimate.measure(stats._replace(spec=default_spec))
        except (Refused, KeyError) as error:
            yield Transition(rule.name, batch.names.text(int(positions[0])), "unsuited", None, str(error))
            break
        values[positions] = np.where(model.improper(stats.posterior), np.nan, value)
        weights[positions] = stats.weight
        is_supported[positions] = data_agrees & (stats.weight >= rule.min_weight) & (side * (under_default - fire) > 0)

    # An undefined value is NaN, which is beyond no level.
    fires = ~was_firing & (side * (values - fire) > 0)
    stays = side * (values - clear) > 0
    if not rule.trust_prior:
        fires &= is_supported
        # Once forgetting or a reset has left little data, a prior must not keep an alert up either.
        stays &= weights >= rule.min_weight / 2
    clears = was_firing & ~stays
    for position in np.flatnonzero(fires | clears)[: 2 * MOST_FIRING].tolist():
        state = "firing" if fires[position] else "cleared"
        value = float(values[position]) if np.isfinite(values[position]) else None
        yield Transition(rule.name, batch.names.text(position), state, value, rule.when)


@functools.lru_cache(maxsize=256)
def _with_default_prior(spec: StreamSpec) -> StreamSpec:
    """A filter's state already holds its prior, so it keeps that one."""
    if not spec.model.statistic.mergeable:
        return spec
    return StreamSpec(msgspec.structs.replace(spec.settings, prior=None))
