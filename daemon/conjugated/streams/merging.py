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
from .specs import Kind, Sample, changed
from .store import Streams
from .stream_batches import Parcel, extract
from .table import bytes_for_each

_STEP_BYTES = 2 << 20


def _first_difference(left: Settings, right: Settings, keys: Sequence[str]) -> str | None:
    key = next((key for key in keys if getattr(left, key) != getattr(right, key)), None)
    return key and f"{key} ({brief(getattr(left, key))} and {brief(getattr(right, key))})"


def _check_same_statistic(held: Kind, other: Kind) -> None:
    if held.model.statistic.name != other.model.statistic.name:
        raise Refused(f"{held.model.name} and {other.model.name} keep different statistics")
    if difference := _first_difference(held.settings, other.settings, ("features", "dimension")):
        raise Refused(f"the statistics differ in {difference}")


def reconfigure(streams: Streams, chosen: Codes, changes: dict[str, Any], now: float) -> None:
    """Changes all the chosen streams' settings, or none."""
    plans: list[tuple[Codes, Kind, Kind]] = []
    made: dict[bytes, Kind] = {}  # Many kinds may become one.
    more_bytes = 0
    for number, positions in groups(streams.kind_of.take(chosen)):
        members, held = chosen.take(positions), streams.kinds[number]
        name = streams.names.texts.text(members[0])
        try:
            kind = Kind(changed(held.settings, changes))
            _check_same_statistic(held, kind)
            kind.check_takes_over(held)
        except Refused as error:
            raise Refused(f"stream {brief(name)} cannot take this change: {error}") from None
        if kind.key != held.key:
            more_bytes += 0 if kind.key in made else streams.bytes_to_define(kind)
            more_bytes += _bytes_to_move(streams, members, kind) - streams.bytes_to_undefine(number, members.size)
            streams.check_room(name, more_bytes, for_newcomers=False)
            plans.append((members, held, made.setdefault(kind.key, kind)))
        pause()
    for members, held, kind in plans:
        if kind.table_key == held.table_key:
            streams.retype(members, streams.define(kind))
        else:
            _move(streams, members, kind, now)
        pause()


def _bytes_to_move(streams: Streams, members: Codes, kind: Kind) -> int:
    """How much more these streams of one table would take in another kind's, at most."""
    table = streams.table(int(members[0]))
    if kind.table_key == table.kind.table_key:
        return 0
    series, _ = table.series_of(streams.slot_of.take(members))
    rows = int(table.by_pane.counts(series).sum()) if table.by_pane else series.size
    more = np.subtract(bytes_for_each(kind), bytes_for_each(table.kind))
    return int(more @ [members.size, series.size, rows])


def _move(streams: Streams, members: Codes, kind: Kind, now: float) -> None:
    """To another table, a few at a time. Reads in between find each stream whole, in one table or the other."""
    table = streams.table(int(members[0]))
    size = streams.bytes_of(table, members)
    if not table.by_label:  # Merging matrices takes far longer than copying them.
        size *= table.kind.model.statistic.dimension
    for step in np.array_split(members, min(size // _STEP_BYTES + 1, members.size)):
        ((parcel, _),) = extract(streams, step)
        with uninterrupted():
            if _first_difference(parcel.kind.settings, kind.settings, ("half_life", "window")):
                streams.assign(step, streams.define(kind), now)
                absorb(streams, step, parcel, now)
            else:
                install(streams, replace(parcel, kind=kind), now)
        pause()


def check_merge(kind: Kind, name: str, held_labels: Sequence[str], parcel: Parcel, policy: Policy) -> None:
    """Whether a stream of this kind can absorb a summary."""
    try:
        kind.require_mergeable("a summary")
        _check_same_statistic(kind, parcel.kind)
        difference = _first_difference(kind.settings, parcel.kind.settings, ("half_life", "window"))
        if difference and parcel.kind.memory.forgets:
            raise Refused(f"they forget differently, in {difference}")
        labels = set(parcel.labels.tolist())
        if strangers := kind.settings.categories and labels - set(kind.settings.categories):
            raise Refused(f"label {brief(min(strangers))} is not among its categories")
    except Refused as error:
        raise Refused(f"stream {brief(name)} cannot merge this summary: {error}") from None
    policy.check_labels(name, len(labels.union(held_labels)))


def common_kind(parcels: Sequence[Parcel], keys: Sequence[str], prior: dict[str, Any] | None = None) -> Kind:
    """Refuses streams whose settings differ in any of the keys."""
    if not parcels:
        raise Refused("no stream matches")
    for parcel in parcels[1:]:
        if difference := _first_difference(parcels[0].kind.settings, parcel.kind.settings, keys):
            names = " and ".join(brief(each.names.text(0)) for each in (parcels[0], parcel))
            raise Refused(f"streams {names} differ in {difference}")
    return parcels[0].kind.with_prior(prior)


def combined(parcels: Sequence[Parcel], at: float | None, now: float, prior: dict[str, Any] | None) -> Sample:
    """All the streams' data as one stream's, as of one time."""
    immaterial = {"min", "max", "expire_after", *(["prior"] if prior else [])}
    kind = common_kind(parcels, [key for key in msgspec.structs.asdict(Settings()) if key not in immaterial], prior)
    kind.require_mergeable("part in a total")
    labels = NameIndex()
    targets = [labels.add(p.labels) if kind.model.labelled else np.ones_like(p.owners) for p in parcels]
    total = np.zeros((max(labels.end, 2 - kind.model.labelled), kind.memory.cell_width))
    for parcel, rows in zip(parcels, targets, strict=True):
        kind.model.statistic.merge(total, rows, parcel.cells_at(at, now))
    return kind.sample(total[1:], labels.texts.tolist()[1:])
