"""CSV and its relatives, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.csv

from conjugated_client.protocol.errors import Refused, brief

from .blocks import BLOCK_BYTES, LONGEST_ROW_BYTES, TITLE_LINES, Block, OpenQuote, Position, find_columns

_DELIMITERS = ",;\t|"
_TOTAL = re.compile(rb'^[",;\t]*(grand )?(totals?|sum):?"?[,;\t]', re.IGNORECASE | re.MULTILINE)


class Delimited:
    """Finds the header in a file's first lines, and can then read rows from any place behind it."""

    def __init__(self, texts: Iterator[bytes], wanted: list[str]) -> None:
        # `rest` is what followed the header in the last text that was taken.
        self._delimiter, header, self.first_row, self.rest = _find_header(texts, wanted)
        self._names = [str(position) for position in range(len(header))]
        self._positions = dict(zip(wanted, find_columns(header, wanted) or [], strict=True))

    def blocks(self, texts: Iterator[bytes], start: Position) -> Iterator[Block]:
        """The rows of texts that are cut at line ends, and begin at `start`."""
        held = b""
        for text in filter(None, texts):
            text = held + text
            held = b""
            if not text.endswith(b"\n") or (len(text) < 2 * LONGEST_ROW_BYTES and self._ends_inside_quotes(text)):
                held = text
                continue
            block, start = self._block(text, start)
            yield block
        if not held:
            return
        last_row = self._start_of_last_row(held, start)
        if last_row:
            block, start = self._block(held[:last_row], start)
            yield block
        unfinished = held[last_row:] + b"\n"
        if self._ends_inside_quotes(unfinished):
            raise OpenQuote(f"line {start.line + 1} cannot be read: a quote is not closed")
        yield self._block(unfinished, start)[0]._replace(end=None)

    def _block(self, text: bytes, start: Position) -> tuple[Block, Position]:
        delimiter, names, positions = self._delimiter, self._names, self._positions
        kept = {names[position]: pa.string() for position in positions.values()}
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=8 * BLOCK_BYTES),
                pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=kept, include_columns=list(kept)),
            )
        except pa.ArrowInvalid:
            table = None
        has_quotes = b'"' in text
        lines = text.count(b"\n") if table is None or has_quotes else len(table)
        end = Position(start.offset + len(text), start.line + lines)
        if table is None or len(table) != lines or (has_quotes and f'{delimiter} "'.encode() in text):
            return _uneven_block(text.decode(), delimiter, len(names), positions, start.line)._replace(end=end), end
        columns = {name: table[names[position]].combine_chunks() for name, position in positions.items()}
        return Block(columns, range(start.line + 1, end.line + 1), [], end, delimiter), end

    def _ends_inside_quotes(self, text: bytes) -> bool:
        if b'"' not in text or not text.count(b'"') % 2:
            return False
        try:  # A stray quote, as in 5" disk, opens nothing.
            return list(csv.reader(io.StringIO(text.decode() + "\0"), delimiter=self._delimiter))[-1] != ["\0"]
        except csv.Error:
            return False

    def _start_of_last_row(self, text: bytes, start: Position) -> int:
        lines = text.splitlines(keepends=True)
        reader = csv.reader(map(bytes.decode, lines), delimiter=self._delimiter)
        row_ends = [0]
        try:
            for _ in reader:
                row_ends.append(reader.line_num)
        except csv.Error as error:
            raise Refused(f"line {start.line + row_ends[-1] + 1} cannot be read: {error}") from None
        return sum(map(len, lines[: row_ends[-2]]))


def _find_header(texts: Iterator[bytes], wanted: list[str]) -> tuple[str, list[str], Position, bytes]:
    """The delimiter, the header, its end, and what follows it in that text. Anything above it is a title."""
    offset, line, widest = 0, 0, list[str]()
    for text in texts:
        lines = io.BytesIO(text)
        while line < TITLE_LINES and (candidate := lines.readline()):
            offset += len(candidate)
            line += 1
            opening = [candidate.decode()[:100_000]]
            splits = {
                delimiter: next(csv.reader(opening, delimiter=delimiter, skipinitialspace=True), [])
                for delimiter in _DELIMITERS
            }
            for delimiter, header in sorted(splits.items(), key=lambda split: -len(split[1])):
                if find_columns(header, wanted) is not None:
                    # Alone on its line, a word may be a title; and a lone column's commas are decimal ones.
                    return delimiter if len(header) > 1 else "\x1f", header, Position(offset, line), lines.read()
                widest = max(widest, header, key=len)
        if line >= TITLE_LINES:
            break
    absent = [name for name in wanted if find_columns(widest, [name]) is None]
    raise Refused(f"there is no column {brief((absent or wanted)[0])}; the header seems to be {brief(widest)}")


def total_row(text: bytes) -> int | None:
    """Where a spreadsheet's closing sum begins: on the last line, and on no other."""
    start = text.rstrip(b"\n,;\t ").rfind(b"\n") + 1
    return start if _TOTAL.match(text, start) and not _TOTAL.search(text, 0, start) else None


def _uneven_block(text: str, delimiter: str, width: int, positions: dict[str, int], line: int) -> Block:
    """Rows of other lengths than the header's, or that span lines, which Arrow's reader cannot number."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, lines, faults = [], [], []
    start = line + 1
    try:
        for row in reader:
            if any(map(str.strip, row[width:])):
                faults.append((start, f"it has {len(row)} fields, and the header {width}"))
            elif reader.line_num + line - start > 1 and any(
                field.count(delimiter) >= field.count("\n") * (width - 1) > 0 for field in row
            ):
                raise csv.Error("a quote is not closed")
            else:
                rows.append(row + [""] * (width - len(row)))
                lines.append(start)
            start = line + reader.line_num + 1
    except csv.Error as error:
        raise Refused(f"line {start} cannot be read: {error}") from None
    columns = {name: pa.array([row[position] for row in rows], pa.string()) for name, position in positions.items()}
    return Block(columns, lines, faults, None, delimiter)
