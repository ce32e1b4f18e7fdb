"""Finding streams: from a name or a pattern to stream numbers, and from those to specs, tables and rows.

This is the part of the store that only reads. `accounts.py` adds the counting of memory to it, and `store.py` the
changes.
"""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from conjugated_client.protocol.errors import Refused, UnknownStream, brief
from conjugated_client.protocol.limits import NAME_RULE
from conjugated_client.protocol.messages import Pattern

from ..compiled.codes import groups
from ..compiled.kernels import Codes, Floats
from ..pacing import pause
from .children import pairs_of
from .names import NameIndex
from .patterns import Glob, has_wildcard
from .specs import StreamSpec, SufficientStatistics
from .table import Table
from .texts import Texts


class Catalog:
    """A stream is known by its name's number. Its spec is 0 if it does not exist.

    Unknown names have the number 0, whose spec is always 0. So a look-up needs no special case for them.
    """

    def __init__(self) -> None:
        self.names = NameIndex()
        self.spec_of = np.zeros(1, np.uint32)  # For each stream, the number of its spec.
        self.slot_of = np.zeros(1, np.uint32)  # For each stream, its slot in its table.
        self.specs: dict[int, StreamSpec] = {}  # By number, from 1.
        self.tables: dict[int, Table] = {}  # By number, from 1.
        self.table_of_spec = np.zeros(1, np.uint32)  # For each spec, the number of its table.
        self._spec_numbers: dict[bytes, int] = {}  # By `StreamSpec.key`.
        self._table_numbers: dict[bytes, int] = {}  # By `StreamSpec.table_key`.

    def exists(self, name: str) -> bool:
        """Whether there is a stream of this name."""
        return bool(self.spec_of[self.names.find_one(name)])

    def find(self, name: str) -> int:
        """The number of a stream that must exist."""
        stream = self.names.find_one(name)
        if not self.spec_of.item(stream):
            raise UnknownStream(f"there is no stream {brief(name)}")
        return stream

    def select(self, pattern: Pattern) -> Codes:
        """The streams that match a glob or, in their order, those in a list. All in a list must exist."""
        if not isinstance(pattern, str):
            return self._find_all(list(dict.fromkeys(pattern)))
        if not has_wildcard(pattern):
            streams = np.array([self.names.find_one(pattern)], np.uint32)
            return streams[self.spec_of[streams] > 0]
        matches = Glob(pattern).matches(self.names.texts)
        exists = self.spec_of[: self.names.end] > 0
        return np.flatnonzero(matches & exists).astype(np.uint32)

    def _find_all(self, names: list[str]) -> Codes:
        pause()
        streams = self.names.find(Texts.of(names))
        if streams.size != len(names):  # A NUL has split a name in two.
            invalid = next(name for name in names if "\0" in name)
            raise UnknownStream(f"there is no stream {brief(invalid)}")
        specs = self.spec_of[streams]
        if not specs.all():
            raise UnknownStream(f"there is no stream {brief(names[specs.argmin()])}")
        return streams

    def split_known(self, names: list[str]) -> tuple[list[str], list[str]]:
        """The distinct names that are streams, and those that are not."""
        names = list(dict.fromkeys(names))
        texts = Texts.of(names)
        if texts.size != len(names):  # A NUL has split a name in two.
            raise Refused(f"a stream's name is {NAME_RULE}")
        known = self.spec_of[self.names.find(texts)] > 0
        return list(compress(names, known)), list(compress(names, ~known))

    def spec(self, stream: int) -> StreamSpec:
        """The spec of a stream that exists."""
        return self.specs[self.spec_of.item(stream)]

    def table(self, stream: int) -> Table:
        """The table of a stream that exists."""
        return self.tables[self.table_of_spec.item(self.spec_of.item(stream))]

    def by_table(self, streams: Codes) -> Iterator[tuple[Table, Codes]]:
        """Groups streams by their tables, and leaves out those that do not exist."""
        for number, positions in groups(self.table_of_spec[self.spec_of[streams]]):
            if number:
                yield self.tables[number], streams[positions]

    def size(self, stream: int) -> int:
        """How many numbers a stream's answers rest on, once a window's panes are merged."""
        table = self.table(stream)
        width = table.spec.retention.accumulator_width
        if not table.by_label:
            return width
        seen = int(table.series_counts(self.slot_of[stream : stream + 1])[0])
        return width * max(seen, self.spec(stream).model.declared_labels)

    def sufficient_statistics(
        self, stream: int, at: float | None, now: float, prior: dict[str, Any] | None = None
    ) -> SufficientStatistics:
        """One stream's statistics, which may be a view of its table."""
        spec = self.spec(stream).with_prior(prior)
        table = self.table(stream)
        # Most streams are a single row, which can be read where it is.
        if not spec.retention.forgets and not table.by_label:
            return SufficientStatistics(spec, table.rows[self.slot_of.item(stream)], [])
        series, _ = table.series_of(self.slot_of[stream : stream + 1])
        rows, of_series = table.rows_of(series)
        labels = table.labels.texts.take(table.label_numbers(series)).tolist() if table.by_label else []
        accumulators = spec.accumulators_at(table.rows.take(rows, axis=0), of_series, series.size, at, now)
        return spec.sufficient_statistics(accumulators, labels)

    def find_series(self, table: Table, streams: Codes, labels: Texts, codes: Codes) -> Codes:
        """The series of each stream or, in a table with labels, of its label `labels[codes[i]]`; else 0."""
        slots = self.slot_of.take(streams)
        if not table.by_label:
            return slots
        label_numbers = table.labels.find(labels).take(codes)
        return table.by_label.find(pairs_of(slots, label_numbers))

    @staticmethod
    def find_rows(table: Table, series: Codes, times: Floats) -> Codes:
        """The row of each series that holds data of its time; else 0."""
        if not table.by_pane:
            return series
        return table.by_pane.find(table.pane_pairs(series, times))
