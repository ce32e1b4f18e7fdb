"""Parcels: copies of streams, known by name, for slow work and for moving them between stores."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from conjugated_client.errors import BadRequest, Refused, brief
from conjugated_client.limits import NAME_BYTES, NAME_RULE, is_name
from conjugated_client.messages import Settings

from ..models.coding import groups, sequence
from ..models.compiled import Codes, Mask, Rows
from ..models.statistic import COUNT
from .kinds import Kind, Sample, reading_time
from .memory import TIME
from .names import Texts
from .records import Override
from .store import Streams
from .table import LabelTable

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


class _Packed(msgspec.Struct, array_like=True):
    settings: msgspec.Raw
    names: bytes
    owners: bytes
    rows: bytes
    labels: bytes


def pack(parcel: Parcel) -> bytes:
    settings = msgspec.Raw(msgspec.msgpack.encode(parcel.kind.settings))
    arrays = parcel.owners.tobytes(), parcel.rows.tobytes()
    return msgspec.msgpack.encode(
        _Packed(settings, bytes(parcel.names.joined()), *arrays, bytes(parcel.labels.joined()))
    )


@functools.lru_cache(maxsize=256)
def _kind(settings: bytes) -> Kind:
    return Kind(msgspec.msgpack.decode(settings, type=Settings))


def unpack_trusted(content: bytes) -> Parcel:
    packed = msgspec.msgpack.decode(content, type=_Packed)
    kind, owners = _kind(bytes(packed.settings)), np.frombuffer(packed.owners, np.uint32).copy()
    rows = np.frombuffer(packed.rows).reshape(owners.size, kind.memory.row_width).copy()
    return Parcel(kind, Texts.split(packed.names), owners, rows, Texts.split(packed.labels))


def unpack(content: Any) -> Parcel:
    """Checks everything, since kernels trust what is in a table."""
    try:
        parcel = unpack_trusted(content)
        kind, owners, names, labels = parcel.kind, parcel.owners, parcel.names.tolist(), parcel.labels.tolist()
    except (msgspec.DecodeError, RecursionError, TypeError, ValueError) as error:
        raise BadRequest(f"the parcel is malformed: {error}") from None
    if invalid := [text for text in (*names, *labels) if not is_name(text)]:
        raise Refused(f"names and labels are {NAME_RULE}; got {brief(invalid[0])}")
    if kind.model.labelled:
        in_order = (np.diff(owners.astype(np.int64)) >= 0).all() and (owners < len(names)).all()
        fits = in_order and len(labels) == owners.size == len(set(zip(owners.tolist(), labels, strict=False)))
    else:
        fits = not labels and np.array_equal(owners, sequence(len(names)))
    if not names or len(set(names)) != len(names) or not fits:
        raise BadRequest("the parcel's names, labels and rows do not fit together")
    check_possible(parcel)
    return parcel


def check_possible(parcel: Parcel) -> None:
    kind = parcel.kind
    cells = kind.memory.cells(parcel.rows)
    possible = kind.model.statistic.possible(cells)
    if kind.memory.forgets:
        possible &= (np.abs(cells[:, TIME]) <= 1e11) | (cells[:, COUNT] == 0)
    if not possible.all():
        name = parcel.names.text(parcel.owners[np.argmin(possible) // kind.memory.panes])
        raise Refused(f"the statistics given for stream {brief(name)} cannot come from any observations")
    if strangers := kind.settings.categories and set(parcel.labels.tolist()) - set(kind.settings.categories):
        raise Refused(f"label {brief(min(strangers))} is not among the stream's categories")
