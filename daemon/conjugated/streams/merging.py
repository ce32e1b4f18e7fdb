"""Data that moves: into new settings, into another stream, or into a total over many.

All three rest on the fact that sufficient statistics merge, provided that both sides keep the same statistic.
`reconfigure` changes the settings of streams, `check_merge` says whether a stream can take in a summary, and
`combined` adds streams up for a read.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from conjugated_client.protocol.errors import Refused, brief
from conjugated_client.protocol.messages import Settings

from ..compiled.codes import groups
from ..compiled.kernels import Codes
from ..pacing import pause, uninterrupted
from .installing import absorb, install
from .names import NameIndex
from .rules import Policy
from .specs import StreamSpec, SufficientStatistics, changed
from .store import Streams
from .stream_batches import StreamBatch, extract
from .table import bytes_for_each

_STEP_BYTES = 2 << 20  # How much moves to another table between two pauses.
_RETENTION = ("half_life", "window")


class _Plan(NamedTuple):
    """Streams of one spec, and the spec that they are to get."""

    members: Codes
    held: StreamSpec
    wanted: StreamSpec


def _first_difference(left: Settings, right: Settings, keys: Sequence[str]) -> str | None:
    """Words for the first of these settings that differs, if any does."""
    for key in keys:
        if getattr(left, key) != getattr(right, key):
            return f"{key} ({brief(getattr(left, key))} and {brief(getattr(right, key))})"
    return None


def _check_same_statistic(held: StreamSpec, other: StreamSpec) -> None:
    """Refuses specs whose rows do not mean the same."""
    if held.model.statistic.name != other.model.statistic.name:
        raise Refused(f"{held.model.name} and {other.model.name} keep different statistics")
    if difference := _first_difference(held.settings, other.settings, ("features", "dimension")):
        raise Refused(f"the statistics differ in {difference}")


def reconfigure(streams: Streams, chosen: Codes, changes: dict[str, Any], now: float) -> None:
    """Changes all the chosen streams' settings, or none: everything is checked before the first stream changes."""
    for members, held, wanted in _plan_changes(streams, chosen, changes):
        if wanted.table_key == held.table_key:
            streams.retype(members, streams.define(wanted))
        else:
            _move(streams, members, wanted, now)
        pause()


def _plan_changes(streams: Streams, chosen: Codes, changes: dict[str, Any]) -> list[_Plan]:
    """A plan for each spec that the changes alter. Refuses if any cannot take them, or if memory would run out."""
    plans = []
    made: dict[bytes, StreamSpec] = {}  # Many specs may become one.
    more_bytes = 0
    for number, positions in groups(streams.spec_of.take(chosen)):
        members = chosen.take(positions)
        held = streams.specs[number]
        name = streams.names.texts.text(members[0])
        wanted = _changed_spec(name, held, changes)
        if wanted.key != held.key:
            if wanted.key not in made:
                made[wanted.key] = wanted
                more_bytes += streams.bytes_to_define(wanted)
            more_bytes += _bytes_to_move(streams, members, wanted)
            more_bytes -= streams.bytes_to_undefine(number, members.size)
            streams.check_room(name, more_bytes, for_new=False)
            plans.append(_Plan(members, held, made[wanted.key]))
        pause()
    return plans


def _changed_spec(name: str, held: StreamSpec, changes: dict[str, Any]) -> StreamSpec:
    """The named stream's spec after the changes, which must suit the data that it holds."""
    try:
        spec = StreamSpec(changed(held.settings, changes))
        _check_same_statistic(held, spec)
        spec.check_takes_over(held)
    except Refused as error:
        raise Refused(f"stream {brief(name)} cannot take this change: {error}") from None
    return spec


def _bytes_to_move(streams: Streams, members: Codes, spec: StreamSpec) -> int:
    """How much more these streams of one table would take in another spec's, at most."""
    table = streams.table(int(members[0]))
    if spec.table_key == table.spec.table_key:
        return 0
    series, _ = table.series_of(streams.slot_of.take(members))
    rows = int(table.by_pane.counts(series).sum()) if table.by_pane else series.size
    for_slot, for_label, for_pane = np.subtract(bytes_for_each(spec), bytes_for_each(table.spec))
    return int(for_slot * members.size + for_label * series.size + for_pane * rows)


def _move(streams: Streams, members: Codes, spec: StreamSpec, now: float) -> None:
    """Moves streams to another table, a few at a time. Reads in between find each whole, in one table or the other."""
    table = streams.table(int(members[0]))
    size = streams.bytes_of(table, members)
    if not table.by_label:  # Merging matrices takes far longer than copying them.
        size *= table.spec.model.statistic.dimension
    steps = min(size // _STEP_BYTES + 1, members.size)
    for step in np.array_split(members, steps):
        ((stream_batch, _),) = extract(streams, step)
        with uninterrupted():  # The streams are empty until their data is back, and no read may see that.
            if _first_difference(stream_batch.spec.settings, spec.settings, _RETENTION):
                streams.assign(step, streams.define(spec), now)
                absorb(streams, step, stream_batch, now)
            else:
                install(streams, replace(stream_batch, spec=spec), now)
        pause()


def check_merge(
    spec: StreamSpec, name: str, held_labels: Sequence[str], stream_batch: StreamBatch, policy: Policy
) -> None:
    """Refuses unless the named stream, of this spec and with these labels, can absorb a summary."""
    try:
        spec.require_mergeable("a summary")
        _check_same_statistic(spec, stream_batch.spec)
        difference = _first_difference(spec.settings, stream_batch.spec.settings, _RETENTION)
        if difference and stream_batch.spec.retention.forgets:
            raise Refused(f"they forget differently, in {difference}")
        labels = set(stream_batch.labels.tolist())
        categories = spec.settings.categories
        if categories and (strangers := labels - set(categories)):
            raise Refused(f"label {brief(min(strangers))} is not among its categories")
    except Refused as error:
        raise Refused(f"stream {brief(name)} cannot merge this summary: {error}") from None
    policy.check_labels(name, len(labels.union(held_labels)))


def common_spec(
    stream_batches: Sequence[StreamBatch], keys: Sequence[str], prior: dict[str, Any] | None = None
) -> StreamSpec:
    """The first batch's spec, with any `prior` given. Refuses streams whose settings differ in any of the keys."""
    if not stream_batches:
        raise Refused("no stream matches")
    first, *others = stream_batches
    for other in others:
        if difference := _first_difference(first.spec.settings, other.spec.settings, keys):
            names = " and ".join(brief(each.names.text(0)) for each in (first, other))
            raise Refused(f"streams {names} differ in {difference}")
    return first.spec.with_prior(prior)


def combined(
    stream_batches: Sequence[StreamBatch], at: float | None, now: float, prior: dict[str, Any] | None
) -> SufficientStatistics:
    """All the streams' data as one stream's, as of one time.

    The total has a row for each distinct label, or just one. Row 0 is spare, since labels are numbered from 1.
    """
    may_differ = {"min", "max", "expire_after"}  # These do not bear on what the data means.
    if prior:
        may_differ.add("prior")
    must_agree = [key for key in msgspec.structs.asdict(Settings()) if key not in may_differ]
    spec = common_spec(stream_batches, must_agree, prior)
    spec.require_mergeable("part in a total")
    labels = NameIndex()
    by_label = spec.model.statistic.by_label
    targets = [labels.add(p.labels) if by_label else np.ones_like(p.owners) for p in stream_batches]
    total = np.zeros((max(labels.end, 2 - by_label), spec.retention.accumulator_width))
    for stream_batch, rows in zip(stream_batches, targets, strict=True):
        spec.model.statistic.merge(total, rows, stream_batch.accumulators_at(at, now))
    return spec.sufficient_statistics(total[1:], labels.texts.tolist()[1:])
