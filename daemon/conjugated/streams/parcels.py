"""Parcels: copies of streams, known by name, for slow work and for moving them between stores."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from conjugated_client.limits import NAME_BYTES

from ..models.coding import groups, sequence
from ..models.compiled import Codes, Mask, Rows
from ..models.statistic import COUNT
from .kinds import Kind, Sample, reading_time
from .memory import TIME
from .records import Override
from .store import Streams
from .table import LabelTable
from .texts import Texts

_NO_LABELS = Texts.of([])
_PIECE_BYTES = 32 << 20


@dataclass
class Parcel:
    """Streams of one kind. Rows are in the order of their owners."""

    kind: Kind
    names: Texts
    owners: Codes  # For each row, a position in `names`.
    rows: Rows
    labels: Texts = _NO_LABELS  # For each row, if the model has labels.

    def cells_at(self, at: float | None, now: float) -> Rows:
        memory = self.kind.memory
        if not memory.forgets:
            return self.rows
        newest = np.full(self.names.size, -np.inf)
        np.maximum.at(newest, self.owners, memory.newest(self.rows))
        return memory.at(self.rows, reading_time(newest[self.owners], at, now))

    def samples(self, at: float | None, now: float) -> Iterator[Sample]:
        """One for each stream."""
        cells, labels = self.cells_at(at, now), self.labels.tolist()
        starts = np.searchsorted(self.owners, np.arange(self.names.size + 1)).tolist()
        for start, end in itertools.pairwise(starts):
            yield self.kind.sample(cells[start:end], labels[start:end])

    def only(self, chosen: Mask) -> "Parcel":
        return self._of(np.flatnonzero(chosen), np.flatnonzero(chosen[self.owners]))

    def pieces(self) -> Iterator[tuple["Parcel", bool]]:
        """Parcels that each fit a message, and whether each continues a stream that was too large for one."""
        most_rows = max(_PIECE_BYTES // (8 * self.kind.memory.row_width + 2 * NAME_BYTES), 1)
        starts = np.searchsorted(self.owners, np.arange(self.names.size + 1))
        first = 0
        while first < self.names.size:
            fitting = int(np.searchsorted(starts, starts[first] + most_rows, "right")) - 1
            end = min(max(fitting, first + 1), first + most_rows)
            for row in range(starts[first], max(starts[end], starts[first] + 1), most_rows):
                rows = np.arange(row, min(row + most_rows, starts[end]))
                yield self._of(np.arange(first, end), rows), row > starts[first]
            first = end

    def _of(self, streams: NDArray[np.intp], rows: NDArray[np.intp]) -> "Parcel":
        owners = np.searchsorted(streams, self.owners[rows]).astype(np.uint32)
        labels = self.labels.take(rows.astype(np.uint32)) if self.labels.size else _NO_LABELS
        return Parcel(self.kind, self.names.take(streams.astype(np.uint32)), owners, self.rows[rows], labels)


def extract(streams: Streams, chosen: Codes) -> Iterator[tuple[Parcel, NDArray[np.intp]]]:
    """A parcel for each kind among the chosen streams, with their positions in `chosen`."""
    for number, positions in groups(streams.kind_of.take(chosen)):
        members = chosen.take(positions)
        table = streams.table(int(members[0]))
        rows, owners = table.rows_of(streams.first_row.take(members))
        parcel = Parcel(streams.kinds[number], streams.names.texts.take(members), owners, table.rows.take(rows, axis=0))
        if isinstance(table, LabelTable):
            parcel.labels = table.labels.texts.take(table.labels_of(rows))
        yield parcel, positions


def install(streams: Streams, parcel: Parcel, now: float) -> Codes:
    """Creates or replaces the parcel's streams, exactly as they are in it."""
    members = streams.number(parcel.names)
    streams.assign(members, streams.define(parcel.kind), now)
    fill(streams, members, parcel, now)
    return members


def fill(streams: Streams, members: Codes, parcel: Parcel, now: float) -> None:
    """Writes the rows of the parcel's stream i over those of `members[i]`, which is of its kind."""
    table, owners = streams.table(int(members[0])), members.take(parcel.owners)
    rows = streams.locate(table, owners, parcel.labels, sequence(parcel.labels.size))
    table.rows[rows] = parcel.rows
    streams.mark(table, rows, owners, now)


def absorb(streams: Streams, members: Codes, parcel: Parcel, now: float) -> None:
    """Merges the parcel's stream i into `members[i]`, all of one table. Data without a time counts as of now."""
    table, source = streams.table(int(members[0])), parcel.kind.memory
    memory, statistic = table.kind.memory, table.kind.model.statistic
    owners = members.take(parcel.owners)
    rows = streams.locate(table, owners, parcel.labels, sequence(parcel.labels.size))
    if source.forgets and memory.forgets:
        present = np.flatnonzero(source.current(parcel.rows))
        summaries, codes = source.cells(parcel.rows)[present], (present // source.panes).astype(np.uint32)
        times = summaries[:, TIME].copy()
    else:
        cells = parcel.cells_at(None, now)
        codes = np.flatnonzero(cells[:, COUNT]).astype(np.uint32)
        summaries, times = cells[codes], np.full(codes.size, now)
    if codes.size:
        cells = memory.cells(table.rows)
        targets, codes, factors = memory.admit(cells, rows.take(codes), sequence(codes.size), times)
        if factors.size:
            statistic.scale(summaries, sequence(codes.size), factors)
        statistic.merge(cells, targets.take(codes), summaries)
    streams.mark(table, rows, owners, now)


def compacted(streams: Streams, now: float) -> Streams:
    """The same streams without what deleted and reset ones left behind. All numbers change."""
    fresh = Streams()
    living = streams.select("*")
    for parcel, positions in extract(streams, living):
        members = install(fresh, parcel, now)
        if parcel.kind.settings.expire_after:
            fresh.touched[members] = streams.touched[living[positions]]
    for override in streams.overrides:
        fresh.override(Override(override.pattern, override.changes))
    return fresh
