"""Parquet files.

A Parquet file grows by being written anew, which changes its bytes throughout. So it is known by its rows: its
`content` is a temporary text with a short hash of each row on a line, which grows as a log would.
"""

import bisect
import itertools
import os
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from conjugated_client.protocol.errors import Refused, brief

from .arrays import ArrowArray, as_floats
from .blocks import BLOCK_VALUES, Block, Position, find_columns
from .content import Content, changed_meanwhile, stamp_of
from .plan import Plan

HASHED_COLUMNS = 16  # Besides the values and the streams' names. More would make wide tables slow.
_LINE_BYTES = 8
_BUFFER_BYTES = 1 << 20
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # The multiplier of Fibonacci hashing.
# Of a hash's eight bytes, the first seven keep six bits each and become printable, and the last becomes a line end.
_KEPT_BITS = np.uint64(0x003F3F3F3F3F3F3F)
_SET_BITS = np.uint64(0x0A40404040404040)


class ParquetFile:
    """A Parquet file, whose row n counts as line n."""

    first_row = Position(0, 0)
    leaves_last_line = False

    def __init__(self, file: IO[bytes], plan: Plan, scratch: IO[bytes]) -> None:
        """`scratch` is an empty file for the rows' hashes."""
        self._file = file
        self._stamp = stamp_of(os.fstat(file.fileno()))
        self._table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES)
        self.header: list[str] = self._table.schema_arrow.names
        positions = find_columns(self.header, plan.columns)
        if positions is None:
            raise Refused(f"the columns are {brief(self.header)}, which lack one of {brief(plan.columns)}")
        self._titles = {name: self.header[at] for name, at in zip(plan.columns, positions, strict=True)}
        metadata = self._table.metadata
        group_sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        self._group_starts = [0, *itertools.accumulate(group_sizes)]

        self._write_hashes(plan, scratch)
        self._check_unchanged()
        self.content = Content(scratch.fileno(), "utf-8")
        self.end = self.content.size

    def _write_hashes(self, plan: Plan, scratch: IO[bytes]) -> None:
        # Not simply the columns that are read: a corrected --time or --weight must not make it another file.
        flat = [field.name for field in self._table.schema_arrow if _is_hashed(field)]
        values = [self._titles[name] for name in plan.values]
        names = [self._titles[plan.stream_column]] if plan.stream_column else []
        # Streams' names repeat, so they are much quicker to read as the dictionary that the file holds.
        reader = pyarrow.parquet.ParquetFile(
            self._file, metadata=self._table.metadata, read_dictionary=names, buffer_size=_BUFFER_BYTES
        )
        for batch in reader.iter_batches(BLOCK_VALUES, columns=sorted({*flat[:HASHED_COLUMNS], *values, *names})):
            scratch.write(_as_lines(batch))
        scratch.flush()

    def _check_unchanged(self) -> None:
        if stamp_of(os.fstat(self._file.fileno())) != self._stamp:
            raise changed_meanwhile()

    def blocks(self, start: Position, end: int) -> Iterator[Block]:
        end_row = end // _LINE_BYTES
        first_group = bisect.bisect_right(self._group_starts, start.line) - 1
        groups = range(first_group, bisect.bisect_left(self._group_starts, end_row))
        if not groups:
            return
        row = self._group_starts[first_group]
        batch_rows = max(BLOCK_VALUES // len(self._titles), 1)
        for batch in self._table.iter_batches(batch_rows, groups, columns=list(self._titles.values())):
            self._check_unchanged()
            first = max(row, start.line)
            last = min(row + len(batch), end_row)
            if first < last:
                columns = {name: batch[title][first - row : last - row] for name, title in self._titles.items()}
                yield Block(columns, range(first + 1, last + 1), [], Position(last * _LINE_BYTES, last))
            row += len(batch)

    def cuts(self, end: int) -> list[int]:
        return [row * _LINE_BYTES for row in self._group_starts if row * _LINE_BYTES < end]

    def closing_fault(self, after: Position) -> None:
        return None


def _is_hashed(field: Any) -> bool:
    """Not lists and structs, which are no observations, nor the index of pandas, which it may number anew."""
    stored = field.type.storage_type if isinstance(field.type, pa.BaseExtensionType) else field.type
    return not pa.types.is_nested(stored) and not field.name.startswith("__index")


def _as_lines(batch: Any) -> bytes:
    """For each row, seven characters of its hash and a line end."""
    hashes = np.zeros(len(batch), np.uint64)
    for column in batch.columns:
        hashes ^= _as_integers(column)
        for _ in range(2):  # Multiplying carries each bit upwards, and shifting brings it down again.
            hashes *= _GOLDEN_RATIO
            hashes ^= hashes >> np.uint64(32)
    characters = (hashes & _KEPT_BITS) | _SET_BITS
    return characters.astype("<u8").tobytes()


def _as_integers(column: ArrowArray) -> Any:
    """64 bits for each cell. They stay the same if a later writer stores integers as floats, or finer times."""
    stored = column.type
    if pa.types.is_timestamp(stored):
        column = column.cast(pa.timestamp("us", stored.tz), safe=False).cast(pa.int64())
    elif pa.types.is_temporal(stored):
        column = column.view(f"int{stored.bit_width}")
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = as_floats(column)
        return np.where(np.isnan(numbers), np.nan, numbers).view(np.uint64)  # NaN has many bit patterns.
    if isinstance(stored, pa.BaseExtensionType):
        return _as_integers(column.storage)
    distinct = column.dictionary_encode()
    checksums = [zlib.crc32(str(cell).encode()) for cell in distinct.dictionary.to_pylist()]
    codes = distinct.indices.cast(pa.int64()).fill_null(len(checksums)).to_numpy()
    checksum_of_null = 1
    return np.array([*checksums, checksum_of_null], np.uint64).take(codes)
