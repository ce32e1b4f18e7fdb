"""Data that moves: into new settings, into another stream, or into a total over many."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from conjugated_client.errors import Refused, brief
from conjugated_client.messages import Settings

from ..models.coding import sequence
from ..models.compiled import Codes
from .kinds import Kind, Sample, changed, reading_time
from .names import NameIndex
from .parcels import Parcel, absorb, extract, install
from .rules import Policy
from .store import Streams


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
    plans = []
    for parcel, positions in extract(streams, chosen):
        try:
            kind = Kind(changed(parcel.kind.settings, changes))
            _check_same_statistic(parcel.kind, kind)
            kind.check_takes_over(parcel.kind)
        except Refused as error:
            raise Refused(f"stream {brief(parcel.names.text(0))} cannot take this change: {error}") from None
        if kind.key != parcel.kind.key:
            plans.append((parcel, chosen[positions], kind))
    for parcel, members, kind in plans:
        if _first_difference(parcel.kind.settings, kind.settings, ("half_life", "window")):
            streams.assign(members, streams.define(kind), now)
            absorb(streams, members, parcel, now)
        else:
            install(streams, replace(parcel, kind=kind), now)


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
    if kind.memory.forgets:
        at = reading_time(max(kind.memory.newest(parcel.rows).max(initial=-np.inf) for parcel in parcels), at, now)
    labels = NameIndex()
    targets = [labels.add(p.labels) if kind.model.labelled else 0 * sequence(len(p.rows)) + 1 for p in parcels]
    total = np.zeros((max(labels.end, 2 - kind.model.labelled), kind.memory.cell_width))
    for parcel, rows in zip(parcels, targets, strict=True):
        kind.model.statistic.merge(total, rows, parcel.cells_at(at, now))
    return kind.sample(total[1:], labels.texts.tolist()[1:])
