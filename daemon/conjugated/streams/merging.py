"""Data that moves: into new settings, into another stream, or into a total over many."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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

_STEP_BYTES = 2 << 20


def _first_difference(left: Settings, right: Settings, keys: Sequence[str]) -> str | None:
    key = next((key for key in keys if getattr(left, key) != getattr(right, key)), None)
    return key and f"{key} ({brief(getattr(left, key))} and {brief(getattr(right, key))})"


def _check_same_statistic(held: StreamSpec, other: StreamSpec) -> None:
    if held.model.statistic.name != other.model.statistic.name:
        raise Refused(f"{held.model.name} and {other.model.name} keep different statistics")
    if difference := _first_difference(held.settings, other.settings, ("features", "dimension")):
        raise Refused(f"the statistics differ in {difference}")


def reconfigure(streams: Streams, chosen: Codes, changes: dict[str, Any], now: float) -> None:
    """Changes all the chosen streams' settings, or none."""
    plans: list[tuple[Codes, StreamSpec, StreamSpec]] = []
    made: dict[bytes, StreamSpec] = {}  # Many specs may become one.
    more_bytes = 0
    for number, positions in groups(streams.spec_of.take(chosen)):
        members, held = chosen.take(positions), streams.specs[number]
        name = streams.names.texts.text(members[0])
        try:
            spec = StreamSpec(changed(held.settings, changes))
            _check_same_statistic(held, spec)
            spec.check_takes_over(held)
        except Refused as error:
            raise Refused(f"stream {brief(name)} cannot take this change: {error}") from None
        if spec.key != held.key:
            more_bytes += 0 if spec.key in made else streams.bytes_to_define(spec)
            more_bytes += _bytes_to_move(streams, members, spec) - streams.bytes_to_undefine(number, members.size)
            streams.check_room(name, more_bytes, for_new=False)
            plans.append((members, held, made.setdefault(spec.key, spec)))
        pause()
    for members, held, spec in plans:
        if spec.table_key == held.table_key:
            streams.retype(members, streams.define(spec))
        else:
            _move(streams, members, spec, now)
        pause()


def _bytes_to_move(streams: Streams, members: Codes, spec: StreamSpec) -> int:
    """How much more these streams of one table would take in another spec's, at most."""
    table = streams.table(int(members[0]))
    if spec.table_key == table.spec.table_key:
        return 0
    series, _ = table.series_of(streams.slot_of.take(members))
    rows = int(table.by_pane.counts(series).sum()) if table.by_pane else series.size
    more = np.subtract(bytes_for_each(spec), bytes_for_each(table.spec))
    return int(more @ [members.size, series.size, rows])


def _move(streams: Streams, members: Codes, spec: StreamSpec, now: float) -> None:
    """To another table, a few at a time. Reads in between find each stream whole, in one table or the other."""
    table = streams.table(int(members[0]))
    size = streams.bytes_of(table, members)
    if not table.by_label:  # Merging matrices takes far longer than copying them.
        size *= table.spec.model.statistic.dimension
    for step in np.array_split(members, min(size // _STEP_BYTES + 1, members.size)):
        ((stream_batch, _),) = extract(streams, step)
        with uninterrupted():
            if _first_difference(stream_batch.spec.settings, spec.settings, ("half_life", "window")):
                streams.assign(step, streams.define(spec), now)
                absorb(streams, step, stream_batch, now)
            else:
                install(streams, replace(stream_batch, spec=spec), now)
        pause()


def check_merge(
    spec: StreamSpec, name: str, held_labels: Sequence[str], stream_batch: StreamBatch, policy: Policy
) -> None:
    """Whether a stream of this spec can absorb a summary."""
    try:
        spec.require_mergeable("a summary")
        _check_same_statistic(spec, stream_batch.spec)
        difference = _first_difference(spec.settings, stream_batch.spec.settings, ("half_life", "window"))
        if difference and stream_batch.spec.retention.forgets:
            raise Refused(f"they forget differently, in {difference}")
        labels = set(stream_batch.labels.tolist())
        if strangers := spec.settings.categories and labels - set(spec.settings.categories):
            raise Refused(f"label {brief(min(strangers))} is not among its categories")
    except Refused as error:
        raise Refused(f"stream {brief(name)} cannot merge this summary: {error}") from None
    policy.check_labels(name, len(labels.union(held_labels)))


def common_spec(
    stream_batches: Sequence[StreamBatch], keys: Sequence[str], prior: dict[str, Any] | None = None
) -> StreamSpec:
    """Refuses streams whose settings differ in any of the keys."""
    if not stream_batches:
        raise Refused("no stream matches")
    for stream_batch in stream_batches[1:]:
        if difference := _first_difference(stream_batches[0].spec.settings, stream_batch.spec.settings, keys):
            names = " and ".join(brief(each.names.text(0)) for each in (stream_batches[0], stream_batch))
            raise Refused(f"streams {names} differ in {difference}")
    return stream_batches[0].spec.with_prior(prior)


def combined(
    stream_batches: Sequence[StreamBatch], at: float | None, now: float, prior: dict[str, Any] | None
) -> SufficientStatistics:
    """All the streams' data as one stream's, as of one time."""
    immaterial = {"min", "max", "expire_after", *(["prior"] if prior else [])}
    spec = common_spec(
        stream_batches, [key for key in msgspec.structs.asdict(Settings()) if key not in immaterial], prior
    )
    spec.require_mergeable("part in a total")
    labels = NameIndex()
    by_label = spec.model.statistic.by_label
    targets = [labels.add(p.labels) if by_label else np.ones_like(p.owners) for p in stream_batches]
    total = np.zeros((max(labels.end, 2 - by_label), spec.retention.accumulator_width))
    for stream_batch, rows in zip(stream_batches, targets, strict=True):
        spec.model.statistic.merge(total, rows, stream_batch.accumulators_at(at, now))
    return spec.sufficient_statistics(total[1:], labels.texts.tolist()[1:])
