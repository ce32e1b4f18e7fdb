"""From a block of rows to batches of observations, a column at a time."""

import functools
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conjugated_client import Client
from conjugated_client.protocol.encoding import join
from conjugated_client.protocol.errors import brief
from conjugated_client.protocol.messages import ObserveMany, Settings

from .arrays import ArrowArray, Codes, Floats, Mask, as_numpy, as_text
from .blocks import Block
from .column_types import Cells, ColumnType, ColumnTypes, TypedRows, with_flags
from .locale_parsing import NearDuplicates, NumberParser
from .plan import Plan
from .scope import ALL_STREAMS, Scope
from .tally import Located, Tally
from .time_parsing import TimeParser


class Period(NamedTuple):
    """The times of the rows to count. With `since`, an earlier import has counted or refused all the other rows."""

    until: float | None
    since: float | None = None


@dataclass
class Batch:
    """A block's observations of one column type, and where each came from."""

    column_type: ColumnType
    request: ObserveMany
    names: list[str]  # What the request's codes stand for.
    block_lines: Sequence[int]
    parts: list[TypedRows]

    @functools.cached_property
    def _rows(self) -> Any:
        """For each observation, its row in the block. Only a refusal needs this."""
        every_row = np.arange(len(self.block_lines))
        return _joined([every_row[part.rows] for part in self.parts])

    def streams(self) -> list[str]:
        """The stream of each observation."""
        return [self.names[code] for code in self.request.codes]

    def describe(self, position: int) -> tuple[str, Located]:
        """An observation's stream, and its value and line, for the report of its refusal."""
        request = self.request
        value = request.values[position].tolist()
        if request.labels:
            value = request.labels[value]
        return self.names[request.codes[position]], Located(value, self.block_lines[self._rows[position]])


class Converter:
    """Turns a file's blocks, in their order, into observations for the streams of a scope."""

    def __init__(
        self,
        plan: Plan,
        scope: Scope,
        client: Client,
        tally: Tally,
        decimal: str | None = None,
        date_orders: list[str] | None = None,
    ) -> None:
        """`decimal` and `date_orders` are what the file's earlier rows showed. The options overrule them."""
        if plan.date_order:
            date_orders = [plan.date_order]
        self.numbers = NumberParser(plan.decimal or decimal)
        self.times = TimeParser(plan.timezone, date_orders, plan.unix_time)
        self._plan = plan
        self._scope = scope
        self._tally = tally
        # Where a file is read once for each of several scopes, only one reports what concerns whole rows.
        self._row_tally = tally if scope.is_open or not plan.stream_column else Tally()
        self._types = ColumnTypes(plan, client, tally.refuse)
        self._labels = NearDuplicates()

    def batches(self, block: Block, period: Period) -> list[Batch]:
        """The rows within a period, in at most one batch for each column type. If it raises, none is to be sent."""
        plan = self._plan
        if period.since is None:
            for line, cause in block.faults:
                self._row_tally.refuse(line, cause)
        numbers, extras = self._parse(block)
        usable = self._usable_rows(block, numbers, extras, period)
        given_names, codes = self._stream_names(block)

        names: list[str] = []
        parts: dict[ColumnType, list[TypedRows]] = defaultdict(list)
        for key, column in plan.feeding_columns.items():
            own_names = given_names
            if plan.is_wide or not plan.stream_column:  # Otherwise they stay as they are, and there may be many.
                own_names = [plan.stream_name(name, column) for name in given_names]
            values = np.column_stack([numbers[name] for name in plan.values]) if plan.is_vector else numbers[column]
            wanted = self._within_scope(usable, key, own_names, codes)
            cells = Cells(own_names, codes, block.columns[column], values, wanted, block.lines)
            for part in self._types.split(cells):
                parts[part.column_type].append(part._replace(codes=part.codes + np.uint32(len(names))))
            names += own_names
        return [self._batch(parts[column_type], names, extras, block.lines) for column_type in sorted(parts)]

    def _parse(self, block: Block) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """The numbers in each numeric column, and the request's further fields such as `at` and `features`."""
        plan = self._plan
        columns = block.columns
        parsed = self.numbers.read([columns[name] for name in plan.numeric_columns], block.lines, block.delimiter)
        numbers = dict(zip(plan.numeric_columns, parsed, strict=True))
        extras = {key: numbers[name] for key, name in plan.extras.items() if key != "at"}
        if "at" in plan.extras:
            extras["at"] = self.times.read(columns[plan.extras["at"]], block.lines)
            if self.times.assumed_zone:
                self._tally.assumed_zone = self.times.zone
        for name in plan.features:
            numbers[name] = with_flags(numbers[name], columns[name])
        if plan.features:
            extras["features"] = np.column_stack([numbers[name] for name in plan.features])
        return numbers, extras

    def _usable_rows(self, block: Block, numbers: dict[str, Floats], extras: dict[str, Floats], period: Period) -> Mask:
        """Leaves out blank rows, repeated headers and rows outside the period, and refuses those without a time."""
        usable = np.ones(len(block.lines), bool)
        times = extras.get("at")
        # Comparing texts is slow, and a block of clean numbers has neither blank rows nor headers.
        if np.isnan(numbers[self._plan.values[0]]).any() or (times is not None and np.isnan(times).any()):
            usable &= ~_blank_or_header(block)
        if times is None:
            return usable

        if period.since is not None:
            usable &= times >= period.since
        time_column = block.columns[self._plan.extras["at"]]
        for row in np.flatnonzero(usable & np.isnan(times)).tolist():
            self._row_tally.refuse(block.lines[row], f"{brief(time_column[row].as_py())} is no time")
        is_late = usable & (times >= (np.inf if period.until is None else period.until))
        self._row_tally.skipped_late += int(is_late.sum())
        usable &= np.isfinite(times) & ~is_late
        return usable

    def _within_scope(self, usable: Mask, key: str, names: list[str], codes: Codes) -> Mask:
        streams = self._scope.of(key)
        if streams == ALL_STREAMS:
            return usable
        is_wanted = np.array([name in streams for name in names], bool)
        return usable if is_wanted.all() else usable & is_wanted[codes]

    def _stream_names(self, block: Block) -> tuple[list[str], Codes]:
        """The distinct names that --stream or --stream-column gives, and for each row the position of its own."""
        if self._plan.stream_column is None:
            return [self._plan.stream or ""], np.zeros(len(block.lines), np.uint32)
        column = block.columns[self._plan.stream_column]
        if not pa.types.is_string(column.type) or column.null_count:
            column = as_text(column)
        distinct = column.dictionary_encode()
        names = self._normalised(pc.utf8_trim_whitespace(distinct.dictionary))
        return names, as_numpy(distinct.indices).view(np.uint32)

    def _normalised(self, texts: ArrowArray) -> list[str]:
        """An accent can be saved as part of its letter or after it. This makes the two the same."""
        if self._plan.exact_names or pc.all(pc.string_is_ascii(texts)).as_py():
            return list(texts.to_pylist())
        return [unicodedata.normalize("NFC", text) for text in texts.to_pylist()]

    def _batch(
        self, parts: list[TypedRows], names: list[str], extras: dict[str, Floats], lines: Sequence[int]
    ) -> Batch:
        plan = self._plan
        column_type = parts[0].column_type
        labels = None
        if column_type is ColumnType.LABELS:
            distinct = pa.concat_arrays([part.values for part in parts]).dictionary_encode()
            values = distinct.indices.to_numpy()
            labels = self._normalised(distinct.dictionary)
            if not plan.exact_names:
                self._labels.check(labels)
        else:
            values = _joined([part.values for part in parts])
        codes = _joined([part.codes for part in parts])
        fields = {key: _joined([column[part.rows] for part in parts]) for key, column in extras.items()}
        features = plan.features or None
        request = ObserveMany(join(names), values, codes, labels, feature_names=features, **fields)
        if plan.model:
            request.settings = Settings(model=plan.model, features=features)
        return Batch(column_type, request, names, lines, parts)


def _blank_or_header(block: Block) -> Mask:
    """The rows whose cells are all empty, or all repeat their column's name."""
    is_blank = np.ones(len(block.lines), bool)
    is_header = np.ones(len(block.lines), bool)
    for name, column in block.columns.items():
        texts = pc.utf8_lower(as_text(column))
        is_blank &= pc.equal(texts, "").to_numpy(zero_copy_only=False)
        is_header &= pc.equal(texts, name.lower()).to_numpy(zero_copy_only=False)
    return is_blank | is_header


def _joined(arrays: list[Any]) -> Any:
    """One array, without a copy if there is only one."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
