"""CSV and its relatives, as spreadsheets save them.

Arrow reads a block whose rows are each one line of the header's width. Python's slower reader takes any other.
"""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from conjugated_client.protocol.errors import Refused, brief

from .blocks import BLOCK_BYTES, LONGEST_ROW_BYTES, TITLE_LINES, Block, OpenQuote, Position, find_columns

BLANK = b"\n,;\t "  # All that a spreadsheet's empty rows consist of.
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # A control character that text does not hold.
_TOTAL = re.compile(rb'^[",;\t]*(grand )?(totals?|sum):?"?[,;\t]', re.IGNORECASE | re.MULTILINE)


class _Header(NamedTuple):
    delimiter: str
    titles: list[str]
    end: Position
    rest: bytes  # What followed it in the last text that was taken.


class Delimited:
    """Finds the header in a file's first lines, and can then read rows from any place behind it."""

    def __init__(self, texts: Iterator[bytes], wanted: list[str]) -> None:
        found = _find_header(texts, wanted)
        self.header = found.titles
        self.first_row = found.end
        self.rest = found.rest
        self._delimiter = found.delimiter
        self._positions = dict(zip(wanted, find_columns(self.header, wanted) or [], strict=True))

    def blocks(self, texts: Iterator[bytes], start: Position) -> Iterator[Block]:
        """The rows of texts that are cut at line ends, and begin at `start`."""
        held = b""  # Text that does not end where a row does, and waits for more.
        for text in filter(None, texts):
            text = held + text
            held = b""
            may_wait = len(text) < 2 * LONGEST_ROW_BYTES
            if not text.endswith(b"\n") or (may_wait and self._ends_inside_quotes(text)):
                held = text
                continue
            block, start = self._block(text, start)
            yield block
        if held:
            yield from self._last_blocks(held, start)

    def _last_blocks(self, text: bytes, start: Position) -> Iterator[Block]:
        """The whole rows of a text that ends within a row, and then that row alone."""
        last_row = self._start_of_last_row(text, start)
        if last_row:
            block, start = self._block(text[:last_row], start)
            yield block
        unended = text[last_row:] + b"\n"
        if self._ends_inside_quotes(unended):
            raise OpenQuote(f"line {start.line + 1} cannot be read: a quote is not closed")
        block, _ = self._block(unended, start)
        yield block._replace(end=None)

    def _block(self, text: bytes, start: Position) -> tuple[Block, Position]:
        """The rows of a text, and the position behind them."""
        table = self._read_with_arrow(text)
        has_quotes = b'"' in text
        # Without quotes each row is a line, which saves a pass over the text.
        lines = text.count(b"\n") if table is None or has_quotes else len(table)
        end = Position(start.offset + len(text), start.line + lines)
        has_padded_quote = has_quotes and f'{self._delimiter} "'.encode() in text  # Arrow would keep those quotes.
        if table is None or len(table) != lines or has_padded_quote:
            return self._read_with_python(text.decode(), start, end), end
        columns = {name: table[str(position)].combine_chunks() for name, position in self._positions.items()}
        return Block(columns, range(start.line + 1, end.line + 1), [], end, self._delimiter), end

    def _read_with_arrow(self, text: bytes) -> Any:
        """A table of texts, whose columns are named by their positions. None if the rows differ in length."""
        names = [str(position) for position in range(len(self.header))]
        kept = {str(position): pa.string() for position in self._positions.values()}
        try:
            return pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=8 * BLOCK_BYTES),
                pyarrow.csv.ParseOptions(delimiter=self._delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=kept, include_columns=list(kept)),
            )
        except pa.ArrowInvalid:
            return None

    def _read_with_python(self, text: str, start: Position, end: Position) -> Block:
        """Rows of other lengths than the header's, or that span lines, which Arrow's reader cannot number."""
        reader = csv.reader(io.StringIO(text), delimiter=self._delimiter, skipinitialspace=True)
        width = len(self.header)
        rows = []
        lines = []
        faults = []
        first_line = start.line + 1  # Of the row that is being read.
        try:
            for row in reader:
                last_line = start.line + reader.line_num
                if any(map(str.strip, row[width:])):
                    faults.append((first_line, f"it has {len(row)} fields, and the header {width}"))
                elif last_line - first_line > 1 and any(map(self._has_swallowed_rows, row)):
                    raise csv.Error("a quote is not closed")
                else:
                    rows.append(row + [""] * (width - len(row)))
                    lines.append(first_line)
                first_line = last_line + 1
        except csv.Error as error:
            raise Refused(f"line {first_line} cannot be read: {error}") from None
        columns = {name: pa.array([row[at] for row in rows], pa.string()) for name, at in self._positions.items()}
        return Block(columns, lines, faults, end, self._delimiter)

    def _has_swallowed_rows(self, field: str) -> bool:
        """Whether a field has a row's worth of delimiters for each of its line ends, as after a stray quote."""
        delimiters_of_rows = field.count("\n") * (len(self.header) - 1)
        return 0 < delimiters_of_rows <= field.count(self._delimiter)

    def _ends_inside_quotes(self, text: bytes) -> bool:
        if b'"' not in text or not text.count(b'"') % 2:
            return False
        # A stray quote, as in 5" disk, opens nothing. So this looks whether a mark behind the text is a row of its own.
        try:
            rows = list(csv.reader(io.StringIO(text.decode() + "\0"), delimiter=self._delimiter))
        except csv.Error:
            return False
        return rows[-1] != ["\0"]

    def _start_of_last_row(self, text: bytes, start: Position) -> int:
        """The offset within the text. A row may span lines, so the text must be parsed from its start."""
        lines = text.splitlines(keepends=True)
        reader = csv.reader(map(bytes.decode, lines), delimiter=self._delimiter)
        row_ends = [0]
        try:
            for _ in reader:
                row_ends.append(reader.line_num)
        except csv.Error as error:
            raise Refused(f"line {start.line + row_ends[-1] + 1} cannot be read: {error}") from None
        return sum(map(len, lines[: row_ends[-2]]))


def _find_header(texts: Iterator[bytes], wanted: list[str]) -> _Header:
    """The first line that has all the wanted columns, by any delimiter. Anything above it is a title."""
    offset = 0
    line = 0
    widest: list[str] = []
    for text in texts:
        lines = io.BytesIO(text)
        while line < TITLE_LINES and (candidate := lines.readline()):
            offset += len(candidate)
            line += 1
            for delimiter, titles in _splits(candidate.decode()):
                if find_columns(titles, wanted) is not None:
                    if len(titles) == 1:  # A lone column's commas are decimal ones.
                        delimiter = _NO_DELIMITER
                    return _Header(delimiter, titles, Position(offset, line), lines.read())
                widest = max(widest, titles, key=len)
        if line >= TITLE_LINES:
            break
    absent = [name for name in wanted if find_columns(widest, [name]) is None]
    raise Refused(f"there is no column {brief((absent or wanted)[0])}; the header seems to be {brief(widest)}")


def _splits(line: str) -> list[tuple[str, list[str]]]:
    """A line's fields by each delimiter, the most fields first."""
    splits = []
    for delimiter in _DELIMITERS:
        # Python's reader refuses a field that is much longer than this.
        reader = csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
        splits.append((delimiter, next(reader, [])))
    return sorted(splits, key=lambda split: -len(split[1]))


def total_row(text: bytes) -> int | None:
    """Where a spreadsheet's closing sum begins: on the last line, and on no other."""
    last_line = text.rstrip(BLANK).rfind(b"\n") + 1
    if _TOTAL.match(text, last_line) and not _TOTAL.search(text, 0, last_line):
        return last_line
    return None
